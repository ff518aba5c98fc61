"""What a judge or a check is asked about."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from langchain_core.messages import BaseMessage

from judgment_graph._util.validation import criteria_list, goal_text
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.llm.messages import to_messages


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a judge or a check is asked about: a goal, and the work that was done for it.

    Attributes:
        goal: What must be achieved, or a yes-or-no question.
        criteria: Sentences that must each hold for the goal to be met.
        messages: The transcript. Messages given as OpenAI or LangChain mappings are converted.
        state: The graph's other keys, read-only.
        checks: For a judge: the results of the checks that ran before it.
        snapshot: For a check: what its `snapshot` function returned when the goal started.
        evidence: For a judge: the work itself, such as a diff, as text by name.
        background: How many of the first messages are from before this goal. They prove nothing about it.

    Raises:
        ValueError: The goal or a criterion is blank, too long or not text, there are too many criteria,
            or a message cannot be read.
    """

    goal: str = field(kw_only=False)
    criteria: list[str] = field(default_factory=list)
    messages: list[BaseMessage] = field(default_factory=list)
    state: Mapping[str, Any] = field(default_factory=dict)
    checks: Sequence[CheckResult] = ()
    snapshot: Any = None
    evidence: Mapping[str, str] = field(default_factory=dict)
    background: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "goal", goal_text(self.goal))
        object.__setattr__(self, "criteria", criteria_list(self.criteria))
        object.__setattr__(self, "messages", to_messages(self.messages))
        object.__setattr__(self, "state", MappingProxyType(dict(self.state)))


class AttemptCase(Case):
    """The case of an agent's attempt in a loop. Unlike a bare question, it cannot be judged with no work in sight."""


def to_case(value: object) -> Case:
    """Turn a judge's input into a `Case`. A mapping's keys other than the goal, criteria and messages are state."""
    if isinstance(value, Case):
        return value
    if isinstance(value, str):
        return Case(value)
    if not isinstance(value, Mapping) or "goal" not in value:
        raise ValueError(f"A judge takes a question, or a mapping with a 'goal', got {reprlib.repr(value)}.")
    given = {key: value[key] for key in ("criteria", "messages") if key in value}
    others = {key: item for key, item in value.items() if key != "goal" and key not in given}
    # As a wrapped judge, such as `judge.with_retry()`, is handed them. Anything else under these names is only state.
    if isinstance(work := value.get("evidence"), Mapping) and all(isinstance(text, str) for text in work.values()):
        given["evidence"] = work
    if type(value.get("background")) is int:
        given["background"] = value["background"]
    return (AttemptCase if "background" in given else Case)(value["goal"], state=others, **given)
