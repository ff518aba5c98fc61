"""Why a task failed, in words that are the same each time that it fails that way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

UNVERIFIED = ("exhausted", "blocked", "judge_error", "aborted", "accepted", "skipped", "awaiting_human")
_CHECK_OUTCOMES = {"failed": "failed", "blocked": "blocked", "waiting": "still waiting", "error": "could not run"}


@dataclass(frozen=True)
class Fault:
    cause: str
    at: datetime | None = None
    """By default, the time of its session."""
    named: bool = False
    """The cause names a task, a check or a criterion, so its digits tell it from others."""
    example: str = ""
    """What a check or a judge said this time."""
    is_label: bool = field(default=False, repr=False)
    """It says only that the task failed, and not why."""
    is_ruling: bool = field(default=False, repr=False)
    """A check or a judge found the work wanting, and nothing broke."""


def goal_faults(judgment: Mapping[str, Any], at: datetime | None = None) -> list[Fault]:
    """Why a goal stopped unverified, if it did. A verified result that waits to be confirmed is no fault."""
    status, verdict = judgment.get("status"), judgment.get("verdict") or {}
    met = verdict.get("status") == "met"
    if status not in UNVERIFIED or (met and status == "awaiting_human"):
        return []
    if met:
        return [Fault("a person turned down a verified result", at, example=str(judgment.get("reason", "")))]
    checks = [
        Fault(
            f"check {outcome}: {check['name']}",
            at,
            named=True,
            example=str(check.get("detail", "")),
            is_ruling=outcome == "failed",
        )
        for check in verdict.get("checks", [])
        if check.get("required", True) and (outcome := _CHECK_OUTCOMES.get(check["status"]))
    ]
    criteria = [
        Fault(
            f"criterion not met: {item['criterion']}",
            at,
            named=True,
            example=str(item.get("reason", "")),
            is_ruling=True,
        )
        for item in verdict.get("criteria", [])
        if item["met"] is False
    ]
    # The judgment's own reason comes last: it opens with the limit that was reached, or with a person's answer.
    error = (judgment.get("run") or {}).get("error") or {}
    cause = error.get("text") or verdict.get("reason") or judgment.get("reason") or f"the goal ended as {status}"
    return checks or criteria or [Fault(str(cause), at, is_ruling=not error and verdict.get("status") == "unmet")]
