"""Marianne's offline rules, unchanged. `Policy` is what keeps their weaknesses from doing harm."""

from __future__ import annotations

from dataclasses import dataclass

from judgment_graph._util.validation import fraction, whole_number
from judgment_graph.deciding.advisors.protocol import JudgmentQuery, JudgmentResponse


@dataclass(frozen=True)
class LocalJudgmentClient:
    """An advisor that decides by fixed thresholds on the query's confidence, with no network.

    Args:
        proceed_threshold: From this confidence up, it says `proceed`.
        retry_threshold: From this confidence up, it says `retry`. Below it, `escalate`.
        max_retries: After so many it says `completion` if half of the checks pass, and otherwise `escalate`.

    Raises:
        ValueError: A value is not valid, or `retry_threshold` is above `proceed_threshold`.
    """

    proceed_threshold: float = 0.7
    retry_threshold: float = 0.4
    max_retries: int = 3

    def __post_init__(self) -> None:
        fraction("proceed_threshold", self.proceed_threshold, ends=True)
        fraction("retry_threshold", self.retry_threshold, ends=True)
        whole_number("max_retries", self.max_retries, 0)
        if self.retry_threshold > self.proceed_threshold:
            raise ValueError(
                f"retry_threshold {self.retry_threshold} is above proceed_threshold {self.proceed_threshold}, "
                "so nothing would ever be retried."
            )

    async def get_judgment(self, query: JudgmentQuery) -> JudgmentResponse:
        confidence, results, step = query.confidence, query.validation_results, f"Step {query.sheet_num}"
        pass_rate = sum(bool(result.get("passed")) for result in results) / len(results) if results else 0.0
        if confidence >= self.proceed_threshold:
            return JudgmentResponse("proceed", 0.8, f"Confidence {confidence:.2f} reaches {self.proceed_threshold}.")
        if query.retry_count >= self.max_retries:
            spent = f"{query.retry_count} of {self.max_retries} retries are used, and {pass_rate:.0%} of checks pass."
            if pass_rate >= 0.5:
                return JudgmentResponse("completion", 0.6, spent, patterns_learned=["max_retries_with_partial_success"])
            return JudgmentResponse(
                "escalate",
                0.7,
                spent,
                escalation_urgency="medium",
                human_question=f"{step} has failed {query.retry_count + 1} times, and {pass_rate:.0%} of its checks "
                "pass. Continue, skip or abort?",
                patterns_learned=["max_retries_exceeded"],
            )
        if confidence >= self.retry_threshold:
            return JudgmentResponse("retry", 0.6, f"Confidence {confidence:.2f} reaches {self.retry_threshold}.")
        return JudgmentResponse(
            "escalate",
            0.5,
            f"Confidence {confidence:.2f} is below {self.retry_threshold}.",
            escalation_urgency="high" if confidence < 0.2 else "medium" if confidence < 0.3 else "low",
            human_question=f"{step} has confidence {confidence:.0%} after attempt {query.retry_count + 1}. "
            "How should it go on?",
            patterns_learned=["low_confidence_escalation"],
        )
