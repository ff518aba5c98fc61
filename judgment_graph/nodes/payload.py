"""The interrupt as clients see it: LangChain's review request, and the schema of an answer."""

from collections.abc import Callable
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model, model_validator

from judgment_graph.deciding.withheld import public_reason
from judgment_graph.inbox.answers import (
    ACTIONS,
    ARGUMENTS,
    DECISIONS,
    EDITABLE,
    HINT,
    INBOX_TYPES,
    REPLY,
    Answer,
    read_answer,
)
from judgment_graph.inbox.display import as_text, backticks
from judgment_graph.inbox.request import Request

_ACTION_NAMES = {
    "escalation": "review_goal",
    "approval": "review_fix",
    "refinement": "review_edits",
    "reply": "review_reply",
}
_GUIDES = {
    "escalation": (
        "To retry, fill in the hint and submit, or respond with a message. You may also edit the goal. "
        "Approve accepts the work as it is. Reject aborts the goal, whatever reason you give."
    ),
    "reply": (
        "To retry, fill in the hint. To send your own words, fill in the reply. "
        "Approve accepts the agent's last reply as it is. Reject aborts the goal."
    ),
    "tool_call": "Approve to run this call, edit its arguments to run it with those, or reject it.",
    "approval": "Approve to apply this fix, edit it to be asked again, or reject it.",
    "refinement": "Approve to apply these edits, change them to have them gated again, or reject them.",
}
_LISTS = {"criteria": list[str], "edits": list[dict[str, Any]], "args": dict[str, Any]}
_CHANGING_FIELDS = {"created", "status", "answer", "answered_at", "checkpoint_id"}
_HARMLESS_FIELDS = {
    *("id", "kind", "created", "thread_id", "loop", "domain", "cause", "urgency", "goal", "criteria", "actions"),
    *("attempts", "remember", "deadline", "on_deadline", "path", "checkpoint_id", "served_by"),
}


@cache
def _schema(form: str, actions: tuple[str, ...]) -> Any:
    def model(title: str, /, **fields: Any) -> Any:
        fields = {name: field if isinstance(field, tuple) else (field, ...) for name, field in fields.items()}
        return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)

    text, one_of = (str | None, None), cast(Any, Literal).__getitem__
    arguments = {key: (_LISTS.get(key, str) | None, None) for key in ARGUMENTS[form]}
    editable = {key: arguments[key] for key in EDITABLE[form]}
    teaches = any(action.teaches for action in ACTIONS[form].values())
    flags = dict.fromkeys(["remember", "enforce"] if teaches else ["remember"], (bool | None, None))
    action = model("Action", action=one_of(actions), message=text, **editable, by=text, **flags)
    args = dict[str, Any] if form == "tool_call" else model("Args", **arguments)
    edited = model("EditedAction", name=(str, _ACTION_NAMES.get(form, "")), args=args)
    decision = model("Decision", type=one_of(tuple(DECISIONS[form])), message=text, edited_action=(edited | None, None))
    only_one = Field(min_length=1, max_length=1)
    decisions = model("Decisions", decisions=(GenericAlias(list, decision), only_one))
    types = tuple(name for name, means in INBOX_TYPES.items() if means in (None, *DECISIONS[form]))
    response = model("Response", type=one_of(types), args=(str | dict[str, Any] | None, None))
    responses = cast(Any, Annotated)[GenericAlias(list, response), only_one]

    class Answer(RootModel[action | decisions | responses]):  # type: ignore[valid-type]
        """An action, one LangChain decision, or one response from Agent Inbox."""

        _sent: object = None
        asked: ClassVar[Request | None] = None

        @model_validator(mode="wrap")
        @classmethod
        def _every_rule(cls, value: object, validate: Callable[[object], Any]) -> Any:
            # LangGraph stores an answer that passes the schema, so a rule checked later would poison the thread.
            given = read_answer(value, form, dict(cls.asked or {}))
            if cls.asked:
                cls.asked.require_action(given)
            answer = validate(given.to_json())
            answer._sent = value
            return answer

    return Answer


def schema_for(request: Request) -> type[BaseModel]:
    """The schema of its answer. The rules for a reply or a tool call depend on the question itself."""
    actions = (name for name, action in ACTIONS[request.form].items() if not action.allows or name in request.actions)
    schema: type[BaseModel] = _schema(request.form, tuple(actions))
    if request.form not in ("reply", "tool_call"):
        return schema
    return type(schema.__name__, (schema,), {"asked": request, "__doc__": schema.__doc__, "__module__": __name__})


def _without_drafts(request: Request) -> Request:
    """A held reply's question with only the harmless fields, since its interrupt goes to the caller."""
    return Request(
        **request.model_dump(include=_HARMLESS_FIELDS),
        reason=f"{public_reason('awaiting_human')} Its drafts are in the inbox.",
        drafts=[],
    )


def answer_to(request: Request, given: Any) -> Answer:
    """What an answer that has passed the schema means for this question."""
    return read_answer(given._sent, request.form, dict(request))


def interrupt_value(request: Request) -> dict[str, Any]:
    """A question in the form that LangChain's chat UIs draw, with our own fields under `question`."""
    request = request if request.drafts is None else _without_drafts(request)
    text = as_text(request)
    # Chat UIs draw the description as Markdown, and the agent wrote parts of it.
    ticks = backticks(text, 3)
    config: dict[str, Any] = {"allowed_decisions": list(DECISIONS[request.form])}
    if call := request.tool_call:
        name, args = call["name"], call["args"]
        config |= {"args_schema": call["schema"]} if call["schema"] else {}
    else:
        editable = request.refinement or request.recommendation or dict(request) | {HINT: "", REPLY: ""}
        name = _ACTION_NAMES[request.form]
        args = {key: editable[key] for key in ARGUMENTS[request.form] if key in editable}
    return {
        "action_requests": [
            {"name": name, "args": args, "description": f"{ticks}text\n{text}\n{ticks}\n\n{_GUIDES[request.form]}"}
        ],
        "review_configs": [{"action_name": name, **config}],
        "question": request.model_dump(mode="json", exclude={*_CHANGING_FIELDS, *(request.model_extra or ())}),
    }


def question_in(value: object) -> dict[str, Any] | None:
    """Our question, if that is what an interrupt's value is."""
    question = value.get("question") if isinstance(value, dict) and "action_requests" in value else None
    return question if isinstance(question, dict) and "id" in question else None
