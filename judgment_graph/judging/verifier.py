"""One verdict on an attempt: the checks first, and the judge only if they leave it open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from judgment_graph._util.effects import Steps
from judgment_graph._util.text import one_line
from judgment_graph._util.validation import flag
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check, checked_checks, run_check
from judgment_graph.judging.judge import JudgeLike, as_judge
from judgment_graph.judging.verdict import CheckResult, CheckStatus, Status, Verdict
from judgment_graph.llm.usage import metering, total

# A check that says why others fail comes before them. A real failure comes before a crash, which the
# agent's next attempt may cure.
_PRECEDENCE: tuple[tuple[CheckStatus, Status, str], ...] = (
    ("blocked", "blocked", "Blocked"),
    ("waiting", "waiting", "Waiting"),
    ("failed", "unmet", "Failed"),
    ("error", "error", "A check could not run"),
)


def verdict_of_checks(results: Sequence[CheckResult]) -> Verdict:
    for check_status, status, label in _PRECEDENCE:
        if found := [result for result in results if result.required and result.status == check_status]:
            said = (
                f"{r.name} ({one_line(r.detail, 300)})" if status != "unmet" and r.detail else r.name for r in found
            )
            return Verdict(status, f"{label}: {'; '.join(said)}")
    return Verdict("met", "Every required check passed.")


class Verifier:
    def __init__(self, checks: Sequence[Check] | None, judge: JudgeLike | None, spot_blockers: bool) -> None:
        self.checks = checked_checks(checks)
        self.judge = None if judge is None else as_judge(judge)
        self._spot_blockers = flag("spot_blockers", spot_blockers)
        if self.judge is None and not any(check.required for check in self.checks):
            raise ValueError("There is no required check and no judge, so nothing could verify a goal.")

    def verify(self, case: Case, snapshots: Mapping[str, Any]) -> Steps[Verdict]:
        if self.judge and not self.checks and not case.checks:
            return (yield from self.judge.steps(case))
        results = []
        with metering() as meter:
            for check in self.checks:
                results.append((yield from run_check(check, case, snapshots)))
        verdict = verdict_of_checks(results)
        spent = [meter.usage]
        if self.judge and (verdict or (self._spot_blockers and verdict.status == "unmet")):
            opinion = yield from self.judge.steps(replace(case, checks=(*case.checks, *results)) if results else case)
            spent.append(opinion.usage)
            if verdict or opinion.status in ("blocked", "waiting"):
                verdict = opinion
        return replace(verdict, checks=[*case.checks, *results], usage=total(spent))
