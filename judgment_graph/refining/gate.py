"""The replay gate: rounds of replays, taken in turn by every candidate, until the rule has its answer for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from judgment_graph._util.effects import Steps
from judgment_graph.refining import reports
from judgment_graph.refining.candidates import CheckedCandidate, FileSet
from judgment_graph.refining.memory import NO_COST
from judgment_graph.refining.replays import Replays, ReplayTask
from judgment_graph.refining.run import Json
from judgment_graph.refining.significance import GateRule, Outcome, Trial

NOTHING_PASSES = "No case passes with the files as they are, so a regression could not be seen. Add one that does."
Counts = dict[str, int]


class Gate:
    """Replays the cases with each candidate and without, and reports on each.

    The rounds follow from the outcomes alone, so after a restart saved replays lead through the same rounds.
    """

    def __init__(self, baseline: FileSet, cases: Sequence[str], rule: GateRule, replays: Replays) -> None:
        self._baseline, self._cases, self._rule, self._replays = baseline, list(cases), rule, replays

    def _why_incomplete(self, files: FileSet, counts: Counts) -> str | None:
        return self._replays.why_incomplete(
            files, counts, "without the edit" if files is self._baseline else "with the edit"
        )

    def screened(self) -> dict[str, list[Outcome]]:
        """Each case's outcomes with the files as they are, once `measure_baseline` has run."""
        return {case: self._replays.outcomes(self._baseline, case, self._rule.screen) for case in self._cases}

    def measure_baseline(self) -> Steps[str | None]:
        """Screen the files as they are. Returns why no edit could be gated against them, if none could."""
        screen = self._rule.screen
        yield from self._replays.run(ReplayTask(self._baseline, case, n) for n in range(screen) for case in self._cases)
        if gap := self._why_incomplete(self._baseline, dict.fromkeys(self._cases, screen)):
            return gap
        outcomes = self.screened()
        self._cases = [case for case in self._cases if any(o.passed is not None for o in outcomes[case])]
        return None if any(o.passed for each in outcomes.values() for o in each) else NOTHING_PASSES

    def _replay_tasks(self, files: FileSet, counts: Counts, cases: Sequence[str]) -> Iterator[ReplayTask]:
        for case in cases:
            yield from (ReplayTask(side, case, n) for n in range(counts[case]) for side in (self._baseline, files))

    def _trial(self, files: FileSet, case: str, count: int) -> Trial:
        before, after = (self._replays.outcomes(side, case, count) for side in (self._baseline, files))
        return Trial(before, after, self._rule.tolerance)

    def _after_round(self, files: FileSet, counts: Counts, candidates: int) -> Json | list[str]:
        """The report, or the cases to replay once more."""
        if gap := self._why_incomplete(self._baseline, counts) or self._why_incomplete(files, counts):
            return reports.undecided(gap)
        trials = {case: self._trial(files, case, count) for case, count in counts.items()}
        if unscored := [case for case, trial in trials.items() if trial.lost_its_score]:
            return reports.undecided(f"The baseline has scores for {unscored[0]!r}, and this replay gave none.")
        assessment = self._rule.assess(trials, candidates)
        return assessment.replay_next or reports.report(assessment, trials, self._rule)

    def _with_id_and_cost(self, one: CheckedCandidate, report: Json) -> Json:
        version = one.edited.version
        cost, retries = self._replays.costs.get(version, NO_COST), self._replays.retries.get(version, 0)
        spent = {"tokens": cost["spent"], "cached": cost["cached"], "retries": retries}
        return {"candidate_id": one.candidate["id"], **report, **spent}

    def judge(self, contenders: Sequence[CheckedCandidate]) -> Steps[list[Json]]:
        """A report for each candidate."""
        if problem := (yield from self.measure_baseline()):
            return [self._with_id_and_cost(one, reports.undecided(problem)) for one in contenders]
        counts = [dict.fromkeys(self._cases, self._rule.screen) for _ in contenders]
        unclear, done = dict.fromkeys(range(len(contenders)), self._cases), {}
        while unclear:
            turns = zip_longest(
                *(self._replay_tasks(contenders[n].edited, counts[n], cases) for n, cases in unclear.items())
            )
            yield from self._replays.run(replay_task for turn in turns for replay_task in turn if replay_task)
            for n in list(unclear):
                result = self._after_round(contenders[n].edited, counts[n], len(contenders))
                if isinstance(result, list):
                    unclear[n] = result
                    counts[n] |= {case: counts[n][case] + 1 for case in result}
                else:
                    done[n] = self._with_id_and_cost(contenders[n], result)
                    del unclear[n]
        return [done[n] for n in range(len(contenders))]
