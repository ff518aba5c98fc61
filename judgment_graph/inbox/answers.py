"""The actions that answer a question, and reading an answer from our own form or from one of LangChain's."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from judgment_graph._util.validation import MAX_GOAL_CHARS, criteria_list, flag, goal_text, json_value, nonblank
from judgment_graph.inbox.arguments import read_arguments

ActionName = Literal["retry", "edit", "accept", "skip", "abort", "approve", "reject", "allow", "reply"]


@dataclass(frozen=True)
class Action:
    """One answer that a person can give: what it takes, what it does, and how it is shown."""

    name: ActionName
    effect: str = ""
    """What its button on the review page says. An edit has a form instead."""
    decision: str | None = None
    """The LangChain decision that means it."""
    edits: tuple[str, ...] = ()
    """The fields that it changes, of which it needs one."""
    or_message: bool = False
    """Whether a message will do in place of those fields."""
    ends: str | None = None
    """The status with which it ends a goal. Without one, the agent goes on with a fresh budget."""
    says_met: bool | None = None
    """What it says of the work, for labels and the overview. Said of verified work, `True` ends it as satisfied."""
    allows: bool = False
    """Whether it takes the tests and protected files as they now are. Only a goal that has such files offers it."""
    replies: bool = False
    """Whether its message becomes the reply, word for word."""
    teaches: bool = False
    """Whether its message becomes a lesson."""
    key: str | None = None
    style: Literal["", "primary", "danger"] = ""
    if_verified: str = ""
    """Its effect when the work is verified. It is then the primary button."""
    if_held: str = ""
    """Its effect when the reply is held."""
    asks: Mapping[str, str] = field(default_factory=dict)
    """What the terminal asks next, by the field that it fills."""


_TABLE: dict[str, tuple[Action, ...]] = {
    "escalation": (
        Action(
            "retry",
            "Go on with a fresh budget",
            "respond",
            says_met=False,
            teaches=True,
            key="r",
            style="primary",
            asks={"message": "What should the agent know? (Enter for nothing) "},
        ),
        Action("edit", decision="edit", edits=("goal", "criteria"), asks={"goal": "The new goal: "}),
        Action(
            "accept",
            "Take the work as it is",
            "approve",
            ends="accepted",
            says_met=True,
            key="a",
            if_verified="Confirm that it is done",
            if_held="Send the last draft",
        ),
        Action("skip", "Move on without it", ends="skipped", key="s", if_held="Send the fallback"),
        Action(
            "abort",
            "Stop this goal",
            "reject",
            ends="aborted",
            key="x",
            style="danger",
            if_held="Stop, and send the fallback",
        ),
        Action("allow", "Take the tests and protected files as they are now, and verify again", allows=True),
    ),
    "approval": (
        Action("approve", "Apply the fix", "approve", key="a", style="primary"),
        Action("edit", decision="edit", edits=("fix", "file"), or_message=True),
        Action("reject", "Not until the cause recurs", "reject", key="x", style="danger"),
    ),
    "refinement": (
        Action("approve", "Write it to the files", "approve", key="a", style="primary"),
        Action("edit", decision="edit", edits=("edits", "fix")),
        Action("reject", "Leave the files as they are", "reject", key="x", style="danger"),
    ),
    "tool_call": (
        Action("approve", "Run the call", "approve", says_met=True, key="a", style="primary"),
        Action("edit", decision="edit", edits=("args",), says_met=False, asks={"args": "All the arguments, as JSON: "}),
        Action(
            "reject",
            "Do not run it",
            "reject",
            says_met=False,
            key="x",
            style="danger",
            asks={"message": "What should the agent know? (Enter for nothing) "},
        ),
    ),
}
"""By the form of the question: about a goal, a ledger's fix, edits that passed the replay gate, or a tool call."""
_TABLE["reply"] = (
    *_TABLE["escalation"],
    Action(
        "reply", "Send your own words", ends="accepted", says_met=False, replies=True, asks={"message": "Your reply: "}
    ),
)
"""About a standing goal or a held reply, where someone is waiting for words."""

ACTIONS: dict[str, dict[str, Action]] = {form: {a.name: a for a in actions} for form, actions in _TABLE.items()}
GOAL_ACTIONS = ACTIONS["reply"]
DECISIONS = {form: {a.decision: a.name for a in actions if a.decision} for form, actions in _TABLE.items()}
EDITABLE = {form: tuple(dict.fromkeys(key for a in actions for key in a.edits)) for form, actions in _TABLE.items()}
HINT, REPLY = "hint", "reply"
"""Empty arguments in a goal's review request. Agent Chat UI has a box for each, and cannot send `respond`."""
ARGUMENTS = EDITABLE | {"escalation": (*EDITABLE["escalation"], HINT), "reply": (*EDITABLE["reply"], HINT, REPLY)}
INBOX_TYPES = {"accept": "approve", "edit": "edit", "response": "respond", "ignore": None}
"""The answers of Agent Inbox, and the decision that each means."""


@dataclass(frozen=True)
class Answer:
    action: str
    message: str | None = None
    goal: str | None = None
    criteria: list[str] | None = None
    by: str | None = None
    fix: str | None = None
    file: str | None = None
    remember: bool | None = None
    """`None` leaves it to the loop. A stored answer has the loop's setting in its place."""
    edits: list[dict[str, Any]] | None = None
    args: dict[str, Any] | None = None
    enforce: bool | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


def _fields(value: object, what: str, allowed: tuple[str, ...]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a mapping with the keys {list(allowed)}, got {reprlib.repr(value)}.")
    if unknown := [key for key in value if key not in allowed]:
        raise ValueError(f"{what} has the unknown key {unknown[0]!r}. Its keys are {list(allowed)}.")
    return value


def _typed_criteria(value: object) -> object:
    """Chat UIs edit every argument in a text box, and send back a JSON list or lines."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, list) else [line for line in value.splitlines() if line.strip()]


def _edits(value: object) -> list[dict[str, Any]]:
    """Whether each edit fits its file is for the gate to say."""
    edits = json_value("edits", value)
    if not isinstance(edits, list) or not edits or not all(isinstance(edit, dict) for edit in edits):
        raise ValueError(f"edits must be a list of at least one mapping, got {reprlib.repr(value)}.")
    return edits


def _with_hint(answer: dict[str, Any], shown: Mapping[str, Any]) -> dict[str, Any]:
    """An edit that fills in the hint, and leaves the rest as it was shown, is a retry. Likewise for a reply."""
    hint, reply = (_optional(box, answer.pop(box, None), MAX_GOAL_CHARS) for box in (HINT, REPLY))
    if hint is None and reply is None:
        return answer
    if answer["message"] or answer["action"] != "edit":
        raise ValueError(f"A {HINT if hint else REPLY} comes in an edit, and takes the place of its message.")
    if hint and reply:
        raise ValueError(f"Fill in the {HINT}, which is for the agent, or the {REPLY}, which is sent, and not both.")
    if reply:
        return {"action": "reply", "message": reply}
    changed = {key: answer[key] for key in EDITABLE["escalation"] if answer.get(key) not in (None, shown.get(key))}
    return {"action": "edit" if changed else "retry", "message": hint, **changed}


def _from_inbox(value: Sequence[Any], form: str) -> dict[str, Any]:
    if len(value) != 1:
        raise ValueError(f"An answer that is a list must hold exactly one response, got {reprlib.repr(value)}.")
    response = _fields(value[0], "A response", ("type", "args"))
    types = [name for name, decision in INBOX_TYPES.items() if decision in (None, *DECISIONS[form])]
    if (chosen := response.get("type")) not in types:
        raise ValueError(f"Unknown response type {reprlib.repr(chosen)}. The types are {types}.")
    if chosen == "ignore":
        return {"action": "skip" if "skip" in ACTIONS[form] else "reject"}
    decision: dict[str, Any] = {"type": INBOX_TYPES[chosen]}
    if chosen == "response":
        decision["message"] = response.get("args")
    elif chosen == "edit":
        decision["edited_action"] = {
            "args": _fields(response.get("args"), "An edit's args", ("action", "args")).get("args")
        }
    return {"decisions": [decision]}


def _from_decisions(value: Mapping[str, Any], form: str, call: Mapping[str, Any]) -> dict[str, Any]:
    decisions = _fields(value, "An answer with decisions", ("decisions",))["decisions"]
    if not isinstance(decisions, list | tuple) or len(decisions) != 1:
        raise ValueError(f"decisions must be a list of exactly one decision, got {reprlib.repr(decisions)}.")
    decision = _fields(decisions[0], "A decision", ("type", "message", "edited_action"))
    chosen = decision.get("type")
    if not isinstance(chosen, str) or chosen not in DECISIONS[form]:
        raise ValueError(f"Unknown decision type {chosen!r}. The types are {list(DECISIONS[form])}.")
    answer = {"action": DECISIONS[form][chosen], "message": decision.get("message")}
    if chosen == "edit" or decision.get("edited_action") is not None:
        edited = _fields(decision.get("edited_action"), "edited_action", ("name", "args"))
        if form == "tool_call":
            if edited.get("name") not in (None, call.get("name", edited.get("name"))):
                raise ValueError(f"An edit changes the arguments of {call['name']!r}, and cannot name another tool.")
            return answer | {"args": edited.get("args")}
        args = _fields(edited.get("args"), "edited_action's args", ARGUMENTS[form])
        answer |= {key: _typed_criteria(item) if key == "criteria" else item for key, item in args.items()}
    return answer


def _optional(name: str, value: object, limit: int) -> str | None:
    return None if value is None or (isinstance(value, str) and not value.strip()) else nonblank(name, value, limit)


def read_answer(value: object, form: str = "escalation", shown: Mapping[str, Any] | None = None) -> Answer:
    """Apply every rule that an answer to this form of question must meet. `ValueError` names the one it breaks.

    `shown` holds the question's fields. A chat UI sends its `goal` and `criteria` back even if they were left alone,
    and new arguments must suit its `tool_call`.
    """
    call = (shown or {}).get("tool_call") or {}
    if isinstance(value, str):
        value = {"action": value}
    elif isinstance(value, list | tuple):
        value = _from_inbox(value, form)
    if isinstance(value, Mapping) and "decisions" in value:
        value = _with_hint(_from_decisions(value, form, call), shown or {})
    if isinstance(value, Mapping):
        value = {key: item for key, item in value.items() if item is not None}
    given = _fields(value, "An answer", ("action", "message", *EDITABLE[form], "by", "remember", "enforce"))
    if not isinstance(action := given.get("action"), str) or action not in ACTIONS[form]:
        offered = (shown or {}).get("actions") or ACTIONS[form]
        raise ValueError(f"Unknown action {reprlib.repr(action)}. The actions are {', '.join(offered)}.")
    answer = Answer(
        action=action,
        message=_optional("message", given.get("message"), MAX_GOAL_CHARS),
        goal=goal_text(given["goal"]) if "goal" in given else None,
        criteria=criteria_list(given["criteria"]) if "criteria" in given else None,
        by=_optional("by", given.get("by"), 200),
        fix=_optional("fix", given.get("fix"), 4000),
        file=_optional("file", given.get("file"), 4000),
        remember=flag("remember", given["remember"]) if "remember" in given else None,
        edits=_edits(given["edits"]) if "edits" in given else None,
        args=read_arguments(given["args"], call) if "args" in given else None,
        enforce=flag("enforce", given.get("enforce", False)) or None,
    )
    chosen, edited = ACTIONS[form][answer.action], {key for key in EDITABLE[form] if getattr(answer, key) is not None}
    if chosen.edits and not edited and not (chosen.or_message and answer.message):
        raise ValueError(
            f"{action} needs a new value for {' or '.join(chosen.edits)}{', or a message' * chosen.or_message}."
        )
    if chosen.replies and not answer.message:
        raise ValueError(f"{action} needs a message, which becomes the reply.")
    if answer.enforce and not (chosen.teaches and answer.message):
        raise ValueError("Only the message of a retry can be enforced as a lesson.")
    if answer.enforce and answer.remember is False:
        raise ValueError("A lesson that is not remembered cannot be enforced.")
    if edited - set(chosen.edits):
        raise ValueError(f"Only edit takes {' or '.join(EDITABLE[form])}, and the action is {action}.")
    return answer
