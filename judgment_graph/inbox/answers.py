"""A person's answer, read from our own form or from LangChain's `decisions`."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from judgment_graph.validation import MAX_GOAL_CHARS, criteria_list, goal_text, nonblank

ACTIONS = ("retry", "edit", "accept", "skip", "abort")
DECISIONS = {"respond": "retry", "edit": "edit", "approve": "accept", "reject": "abort"}


@dataclass(frozen=True)
class Answer:
    action: str
    message: str | None = None
    goal: str | None = None
    criteria: list[str] | None = None
    by: str | None = None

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


def _from_decisions(value: Mapping[str, Any]) -> dict[str, Any]:
    decisions = _fields(value, "An answer with decisions", ("decisions",))["decisions"]
    if not isinstance(decisions, list | tuple) or len(decisions) != 1:
        raise ValueError(f"decisions must be a list of exactly one decision, got {reprlib.repr(decisions)}.")
    decision = _fields(decisions[0], "A decision", ("type", "message", "edited_action"))
    kind = decision.get("type")
    if not isinstance(kind, str) or kind not in DECISIONS:
        raise ValueError(f"Unknown decision type {kind!r}. The types are {list(DECISIONS)}.")
    answer = {"action": DECISIONS[kind], "message": decision.get("message")}
    if kind == "edit" or decision.get("edited_action") is not None:
        edited = _fields(decision.get("edited_action"), "edited_action", ("name", "args"))
        args = _fields(edited.get("args"), "edited_action's args", ("goal", "criteria"))
        answer |= {"goal": args.get("goal"), "criteria": _typed_criteria(args.get("criteria"))}
    return answer


def _optional(name: str, value: object, limit: int) -> str | None:
    return None if value is None or (isinstance(value, str) and not value.strip()) else nonblank(name, value, limit)


def read_answer(value: object) -> Answer:
    """Apply every rule that an answer must meet. Raises `ValueError` naming the one it breaks."""
    if isinstance(value, str):
        value = {"action": value}
    elif isinstance(value, Mapping) and "decisions" in value:
        value = _from_decisions(value)
    given = _fields(value, "An answer", ("action", "message", "goal", "criteria", "by"))
    action, goal, criteria = given.get("action"), given.get("goal"), given.get("criteria")
    if action not in ACTIONS:
        raise ValueError(f"Unknown action {reprlib.repr(action)}. The actions are {', '.join(ACTIONS)}.")
    changes_goal = goal is not None or criteria is not None
    if action == "edit" and not changes_goal:
        raise ValueError("edit needs a new goal or new criteria.")
    if action != "edit" and changes_goal:
        raise ValueError(f"Only edit takes a goal or criteria, and the action is {action}.")
    return Answer(
        action=action,
        message=_optional("message", given.get("message"), MAX_GOAL_CHARS),
        goal=None if goal is None else goal_text(goal),
        criteria=None if criteria is None else criteria_list(criteria),
        by=_optional("by", given.get("by"), 200),
    )
