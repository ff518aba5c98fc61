"""The judgment protocol's query and response, with the fields of Marianne's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, get_args

from judgment_graph._util.text import one_line
from judgment_graph._util.validation import fraction, whole_number
from judgment_graph.deciding.judgment import Action, Urgency


@dataclass
class JudgmentQuery:
    """What an advisor is asked about: one attempt at one step of a job.

    Attributes:
        job_id: The job's name. A loop sends its thread's id.
        sheet_num: The step's number. A loop sends how many goals the thread has had.
        validation_results: Each required check and criterion, with `passed`, `rule_type` and `description`,
            and `failure_reason` if it failed.
        execution_history: Recent attempts, each with `success`, `exit_code`, `duration_seconds`, `has_stdout`
            and `has_stderr`.
        error_patterns: The distinct reasons why recent attempts failed.
        retry_count: The retries so far within the present budget.
        confidence: How good the attempt looks, from 0 to 1. A loop sends the share of results that passed.

    Raises:
        ValueError: A value is of the wrong type, a count is negative, or the confidence is not from 0 to 1.
    """

    job_id: str
    sheet_num: int
    validation_results: list[dict[str, Any]]
    execution_history: list[dict[str, Any]]
    error_patterns: list[str]
    retry_count: int
    confidence: float

    def __post_init__(self) -> None:
        if not isinstance(self.job_id, str):
            raise ValueError(f"job_id must be text, got {self.job_id!r}.")
        whole_number("sheet_num", self.sheet_num, 0)
        whole_number("retry_count", self.retry_count, 0)
        fraction("confidence", self.confidence, ends=True)
        for name, kind in (("validation_results", Mapping), ("execution_history", Mapping), ("error_patterns", str)):
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(isinstance(item, kind) for item in items):
                raise ValueError(f"{name} must be a list of {'texts' if kind is str else 'mappings'}.")


@dataclass
class JudgmentResponse:
    """An advisor's advice. A loop lets it stop the goal sooner or steer the next attempt, and never pass work.

    Attributes:
        recommended_action: `proceed`, `retry`, `completion` (finish what is missing), `escalate` or `abort`.
        confidence: How sure the advisor is, from 0 to 1.
        reasoning: Why it advises this.
        prompt_modifications: Hints for the agent's next attempt.
        escalation_urgency: With `escalate`: `low`, `medium` or `high`.
        human_question: With `escalate`: what to ask the person.
        patterns_learned: Names for what the advisor noticed. A loop keeps them in `judgment["patterns_learned"]`.
        fallback: The service gave no usable reply, and this stands in for one.
        problem: Names an unknown action, or an error that asking again will not cure.
    """

    recommended_action: Action
    confidence: float
    reasoning: str
    prompt_modifications: list[str] | None = None
    escalation_urgency: Urgency | None = None
    human_question: str | None = None
    patterns_learned: list[str] = field(default_factory=list)
    fallback: bool = False
    problem: str | None = None


class Advisor(Protocol):
    """What `Policy(advisor=...)` takes: any object with this method."""

    async def get_judgment(self, query: JudgmentQuery) -> JudgmentResponse: ...


def _confidence(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.5
    return min(max(number, 0.0), 1.0) if math.isfinite(number) else 0.5


def read_response(body: object) -> JudgmentResponse:
    """Read a reply field by field, so that one bad field spoils no other. Raises `ValueError` if it is unreadable."""
    if not isinstance(body, Mapping):
        raise ValueError(f"the reply is {type(body).__name__}, not an object")
    action, urgency = body.get("recommended_action", "retry"), body.get("escalation_urgency")
    if isinstance(action, list | Mapping):
        raise ValueError("recommended_action is not text")
    known = action in get_args(Action)
    reasoning, question = body.get("reasoning"), body.get("human_question")
    changes, patterns = body.get("prompt_modifications"), body.get("patterns_learned")
    return JudgmentResponse(
        recommended_action=action if known else "retry",
        confidence=_confidence(body.get("confidence")),
        reasoning="No reasoning was given." if reasoning is None else str(reasoning),
        prompt_modifications=[item for item in changes if isinstance(item, str)] if isinstance(changes, list) else None,
        escalation_urgency=urgency if urgency in get_args(Urgency) else None,
        human_question=question if isinstance(question, str) else None,
        patterns_learned=[str(item) for item in patterns if item] if isinstance(patterns, list) else [],
        problem=None if known else f"Unknown action {one_line(repr(action), 100)}.",
    )
