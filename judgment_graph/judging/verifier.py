"""One verdict on an attempt: the checks first, and the judge only if they leave it open."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import one_line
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


@dataclass(frozen=True)
class CheckStarted:
    """A check is about to run."""

    name: str


@dataclass(frozen=True)
class CheckEnded:
    """That check has run."""

    result: CheckResult


class JudgeStarted:
    """The judge is about to be asked."""


@dataclass(frozen=True)
class JudgeEnded:
    """The judge has given its own verdict, which a failed check still outranks."""

    verdict: Verdict


VerifierEvent: TypeAlias = CheckStarted | CheckEnded | JudgeStarted | JudgeEnded
Evidence: TypeAlias = Callable[[Case], Any]


def _ignore_event(event: VerifierEvent) -> Steps[None]:
    yield from ()


class Verifier:
    """Checks and a judge, as one. Raises `ValueError` if they could never verify anything."""

    def __init__(
        self,
        checks: Sequence[Check] | None,
        judge: JudgeLike | None,
        spot_blockers: bool,
        evidence: Evidence | None = None,
    ) -> None:
        self.checks, self._spot_blockers, self._evidence = checked_checks(checks), spot_blockers, evidence
        self.judge = None if judge is None else as_judge(judge)
        if self.judge is None and not any(check.required for check in self.checks):
            raise ValueError("There is no required check and no judge, so nothing could verify a goal.")

    def verify(
        self, case: Case, snapshots: Mapping[str, Any], emit: Callable[[VerifierEvent], Steps[None]] = _ignore_event
    ) -> Steps[Verdict]:
        """Run every check, and then the judge if it is needed. `emit` is told as each starts and ends."""
        results = list(case.checks)
        with metering() as meter:
            for check in self.checks:
                yield from emit(CheckStarted(check.name))
                results.append((yield from run_check(check, case, snapshots)))
                yield from emit(CheckEnded(results[-1]))
        verdict, spent = verdict_of_checks(results), [meter.usage]
        if self.judge and (verdict or (self._spot_blockers and verdict.status == "unmet")):
            evidence = (yield from effects.user_call(self._evidence, case)) if self._evidence else {}
            yield from emit(JudgeStarted())
            shown = replace(case, checks=tuple(results), evidence=evidence) if results or evidence else case
            opinion = yield from self.judge.steps(shown)
            yield from emit(JudgeEnded(opinion))
            spent.append(opinion.usage)
            if not results:
                return opinion
            if verdict or opinion.status in ("blocked", "waiting"):
                verdict = opinion
        return replace(verdict, checks=results, usage=total(spent))
