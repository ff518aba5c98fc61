"""One verdict on an attempt: the checks first, and the judge only if they leave it open."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import one_line
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check, checked_checks, run_check
from judgment_graph.judging.judge import JudgeLike, to_judge, unstreamed
from judgment_graph.judging.shown import collecting
from judgment_graph.judging.verdict import CHECKS_PASSED, HELD_BACK, CheckResult, CheckStatus, Status, Verdict, failure
from judgment_graph.judging.work import Work, read_work
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.usage import metering, total

# A check that says why others fail comes before them. A real failure comes before a crash, which the
# agent's next attempt may cure.
_PRECEDENCE: tuple[tuple[CheckStatus, Status, str], ...] = (
    ("blocked", "blocked", "Blocked"),
    ("waiting", "waiting", "Waiting"),
    ("failed", "unmet", "Failed"),
    ("error", "error", "A check could not run"),
)


def for_prompts(results: Sequence[CheckResult]) -> tuple[CheckResult, ...]:
    """The results as a model may know them. Of a hidden check that is only that a required one did not pass."""
    held_back = dict.fromkeys(r.status for r in results if r.hidden and r.required and not r.passed)
    return (*(r for r in results if not r.hidden), *(CheckResult(HELD_BACK, status) for status in held_back))


def verdict_of_checks(results: Sequence[CheckResult]) -> Verdict:
    for check_status, status, label in _PRECEDENCE:
        if found := [result for result in results if result.required and result.status == check_status]:
            said = (
                f"{r.name} ({one_line(r.detail, 300)})" if status != "unmet" and r.detail else r.name for r in found
            )
            return Verdict(status, f"{label}: {'; '.join(said)}")
    return Verdict("met", CHECKS_PASSED)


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
    case: Case
    shown: Sequence[tuple[str, str]]
    """The name and the request of each model that was asked."""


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
        self.judge = None if judge is None else to_judge(judge)
        if self.judge is None and not any(check.required for check in self.checks):
            raise ValueError("There is no required check and no judge, so nothing could verify a goal.")
        if evidence is not None and not callable(evidence):
            raise TypeError(f"evidence must be a function of a Case, got {reprlib.repr(evidence)}.")

    def _work(self, case: Case, files: Work) -> Steps[Work]:
        """What the user's function gives, and then the files and what the case has already."""
        work = Work()
        if self._evidence:
            with unstreamed():
                given = yield from effects.user_call(self._evidence, case)
            work = yield from effects.offload(read_work, given)
        own = set(work.texts.values())
        more = {**files.texts, **case.evidence}
        texts = work.texts | {name: text for name, text in more.items() if name not in work.texts and text not in own}
        return Work(texts, [*work.caveats, *files.caveats])

    def verify(self, case: Case, snapshots: Mapping[str, Any], lessons: Sequence[str] = ()) -> Steps[Verdict]:
        """`examine`, for the verdict alone."""
        return (yield from self.examine(case, snapshots, _ignore_event, lessons=lessons))[0]

    def examine(
        self,
        case: Case,
        snapshots: Mapping[str, Any],
        emit: Callable[[VerifierEvent], Steps[None]],
        files: Work | None = None,
        lessons: Sequence[str] = (),
    ) -> Steps[tuple[Verdict, Mapping[str, str]]]:
        """Run every check, read the work, and ask the judge if it is needed. Return the verdict and that work.

        `emit` is told as each check and the judge starts and ends. `files` is work that has been read already.
        `lessons` are more criteria, for the judge alone.
        """
        results = list(case.checks)
        with metering() as meter:
            for check in self.checks:
                yield from emit(CheckStarted(check.name))
                results.append((yield from run_check(check, case, snapshots)))
                yield from emit(CheckEnded(results[-1]))
            case = replace(case, checks=for_prompts(results)) if results else case
            verdict = verdict_of_checks(case.checks)
            try:
                work = yield from self._work(case, files or Work())
            except Exception as error:
                if is_control_flow(error):
                    raise
                # As with a check that crashes, a real failure comes first: the next attempt may cure both.
                unread = failure("The evidence could not be read", error)
                verdict = replace(unread if verdict else verdict, checks=results, usage=meter.usage)
                return verdict, {**case.evidence, "evidence": f"[{unread.reason}]"}
        spent = [meter.usage]
        if self.judge and (verdict or (self._spot_blockers and verdict.status == "unmet")):
            yield from emit(JudgeStarted())
            if work.texts or lessons:
                case = replace(case, evidence=work.texts, criteria=[*case.criteria, *lessons])
            with collecting() as shown:
                opinion = yield from self.judge.steps(case)
            yield from emit(JudgeEnded(opinion, case, shown))
            spent.append(opinion.usage)
            if verdict or opinion.status in ("blocked", "waiting"):
                verdict = replace(opinion, caveats=[*opinion.caveats, *work.caveats])
        return replace(verdict, checks=results or verdict.checks, usage=total(spent)), work.texts
