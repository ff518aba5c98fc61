"""The interrupt as clients see it: LangChain's review request, and the schema of an answer."""

import re
from types import GenericAlias
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model, model_validator

from judgment_graph.inbox.answers import ACTIONS, DECISIONS, EDITABLE, read_answer
from judgment_graph.inbox.display import as_text
from judgment_graph.inbox.request import Request

_ACTION_NAMES = {"escalation": "review_goal", "approval": "review_fix", "refinement": "review_edits"}
_GUIDES = {
    "escalation": "Respond to retry with your message, edit the goal, approve to accept the work, or reject to abort.",
    "approval": "Approve to apply this fix, edit it to be asked again, or reject it.",
    "refinement": "Approve to apply these edits, change them to have them gated again, or reject them.",
}
_LISTS = {"criteria": list[str], "edits": list[dict[str, Any]]}
_CHANGING_FIELDS = {"created", "status", "answer", "answered_at", "checkpoint_id"}


def _schema(form: str) -> type[BaseModel]:
    def model(title: str, /, **fields: Any) -> Any:
        fields = {name: field if isinstance(field, tuple) else (field, ...) for name, field in fields.items()}
        return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)

    text, one_of = (str | None, None), cast(Any, Literal).__getitem__
    editable = {key: (_LISTS.get(key, str) | None, None) for key in EDITABLE[form]}
    action = model(
        "Action", action=one_of(tuple(ACTIONS[form])), message=text, **editable, by=text, remember=(bool, True)
    )
    edited = model("EditedAction", name=(str, _ACTION_NAMES[form]), args=model("Args", **editable))
    decision = model("Decision", type=one_of(tuple(DECISIONS[form])), message=text, edited_action=(edited | None, None))
    decisions = model("Decisions", decisions=(GenericAlias(list, decision), Field(min_length=1, max_length=1)))

    class Answer(RootModel[action | decisions]):  # type: ignore[valid-type]
        """An action, or one LangChain decision."""

        @model_validator(mode="before")
        @classmethod
        def _every_rule(cls, value: object) -> object:
            # LangGraph stores an answer that passes the schema, so a rule checked later would poison the thread.
            return read_answer(value, form).to_json()

    return Answer


SCHEMAS = {form: _schema(form) for form in ACTIONS}


def interrupt_value(request: Request) -> dict[str, Any]:
    """A question in the form that LangChain's chat UIs draw, with our own fields under `question`."""
    text = as_text(request)
    # Chat UIs draw the description as Markdown, and the agent wrote parts of it.
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    name, editable = _ACTION_NAMES[request.form], request.refinement or request.recommendation or dict(request)
    return {
        "action_requests": [
            {
                "name": name,
                "args": {key: editable[key] for key in EDITABLE[request.form] if key in editable},
                "description": f"{ticks}text\n{text}\n{ticks}\n\n{_GUIDES[request.form]}",
            }
        ],
        "review_configs": [{"action_name": name, "allowed_decisions": list(DECISIONS[request.form])}],
        "question": request.model_dump(mode="json", exclude=_CHANGING_FIELDS),
    }


def question_in(value: object) -> dict[str, Any] | None:
    """Our question, if that is what an interrupt's value is."""
    question = value.get("question") if isinstance(value, dict) and "action_requests" in value else None
    return question if isinstance(question, dict) and "id" in question else None
