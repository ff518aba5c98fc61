"""A person's answer, read from our own form or from LangChain's `decisions`."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from judgment_graph.validation import MAX_GOAL_CHARS, criteria_list, flag, goal_text, nonblank

ACTIONS = {"escalation": ("retry", "edit", "accept", "skip", "abort"), "approval": ("approve", "edit", "reject")}
DECISIONS = {
    "escalation": {"respond": "retry", "edit": "edit", "approve": "accept", "reject": "abort"},
    "approval": {action: action for action in ACTIONS["approval"]},
}
EDITABLE = {"escalation": ("goal", "criteria"), "approval": ("fix", "file")}


@dataclass(frozen=True)
class Answer:
    action: str
    message: str | None = None
    goal: str | None = None
    criteria: list[str] | None = None
    by: str | None = None
    fix: str | None = None
    file: str | None = None
    remember: bool = True

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None and value is not True}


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


def _from_decisions(value: Mapping[str, Any], kind: str) -> dict[str, Any]:
    decisions = _fields(value, "An answer with decisions", ("decisions",))["decisions"]
    if not isinstance(decisions, list | tuple) or len(decisions) != 1:
        raise ValueError(f"decisions must be a list of exactly one decision, got {reprlib.repr(decisions)}.")
    decision = _fields(decisions[0], "A decision", ("type", "message", "edited_action"))
    chosen = decision.get("type")
    if not isinstance(chosen, str) or chosen not in DECISIONS[kind]:
        raise ValueError(f"Unknown decision type {chosen!r}. The types are {list(DECISIONS[kind])}.")
    answer = {"action": DECISIONS[kind][chosen], "message": decision.get("message")}
    if chosen == "edit" or decision.get("edited_action") is not None:
        edited = _fields(decision.get("edited_action"), "edited_action", ("name", "args"))
        args = _fields(edited.get("args"), "edited_action's args", EDITABLE[kind])
        answer |= {key: _typed_criteria(item) if key == "criteria" else item for key, item in args.items()}
    return answer


def _optional(name: str, value: object, limit: int) -> str | None:
    return None if value is None or (isinstance(value, str) and not value.strip()) else nonblank(name, value, limit)


def read_answer(value: object, kind: str = "escalation") -> Answer:
    """Apply every rule that an answer to this kind of question must meet. `ValueError` names the one it breaks."""
    if isinstance(value, str):
        value = {"action": value}
    elif isinstance(value, Mapping) and "decisions" in value:
        value = _from_decisions(value, kind)
    if isinstance(value, Mapping):
        value = {key: item for key, item in value.items() if item is not None}
    given = _fields(value, "An answer", ("action", "message", *EDITABLE[kind], "by", "remember"))
    if (action := given.get("action")) not in ACTIONS[kind]:
        raise ValueError(f"Unknown action {reprlib.repr(action)}. The actions are {', '.join(ACTIONS[kind])}.")
    answer = Answer(
        action=str(action),
        message=_optional("message", given.get("message"), MAX_GOAL_CHARS),
        goal=goal_text(given["goal"]) if "goal" in given else None,
        criteria=criteria_list(given["criteria"]) if "criteria" in given else None,
        by=_optional("by", given.get("by"), 200),
        fix=_optional("fix", given.get("fix"), 4000),
        file=_optional("file", given.get("file"), 4000),
        remember=flag("remember", given.get("remember", True)),
    )
    first, second = EDITABLE[kind]
    edits = any(getattr(answer, key) is not None for key in EDITABLE[kind])
    if action == "edit" and not edits and not (kind == "approval" and answer.message):
        raise ValueError(f"edit needs a new {first} or new {second}{', or a message' * (kind == 'approval')}.")
    if action != "edit" and edits:
        raise ValueError(f"Only edit takes a {first} or {second}, and the action is {action}.")
    return answer
