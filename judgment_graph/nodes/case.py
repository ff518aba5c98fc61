"""A graph's state as the case that checks and judges are asked about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from judgment_graph.deciding.judgment import Judgment
from judgment_graph.judging.case import Case
from judgment_graph.nodes.state import messages_of


def boundary(state: Mapping[str, Any], earlier: Judgment | None) -> dict[str, Any]:
    """The fields of a new goal's `run` that tell its work from what came before."""
    return {"after": next((m.id for m in reversed(messages_of(state)) if m.type not in ("human", "system")), None)}


def case_of(state: Mapping[str, Any], goal: str, criteria: list[str]) -> Case:
    """The state as checks and judges see it."""
    others = {key: value for key, value in state.items() if key not in ("messages", "goal", "criteria")}
    return Case(goal, criteria=criteria, messages=messages_of(state), state=others)
