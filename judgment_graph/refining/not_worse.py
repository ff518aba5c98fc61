"""The rule of `judgment refine check`: whether changed prompts are worse, with no claim that they are better.

Cases are replayed in rounds, a pair each. Two bets are made on each pair's difference: that it is above minus the
margin, and that it is below zero. A bet that is wrong about the mean over all cases returns `1 / level` times its stake
with a chance of at most `level`, at whichever round we stop. That holds however the cases differ, since a round has
each case once, and the product of its expected returns is at most their mean to that power.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from judgment_graph.refining.significance import FALSE_REGRESSION, MAX_PAIRS, SCREEN_PAIRS, Trial

MARGIN = 0.1
FALSE_PASS, FALSE_ALARM = 0.05, 0.025
"""The highest chances of ruling out a drop of the margin, and of finding a drop where there is none."""
_STAKES = (0.15, 0.3, 0.5, 0.75, 0.95)
"""A bet is split among these shares of its wealth, since the best one depends on how flaky the cases are."""
_HALF = 0.5
Result = Literal["not worse", "worse", "undecided"]


def differences(trial: Trial) -> list[float]:
    """For each pair that the base did not skip: 1 or -1 if only one side passes, or else the change in score."""
    pairs = ((old, new) for old, new in zip(trial.before, trial.after, strict=True) if old.passed is not None)
    return [new.value - old.value if old.passed == bool(new.passed) else 1 if new.passed else -1 for old, new in pairs]


def _no_longer_passes(trial: Trial) -> bool:
    return any(old.passed for old in trial.before) and not any(new.passed for new in trial.after)


def _wealth(returns: Sequence[float]) -> float:
    """What one unit grows to when it is bet on each return in turn. Each return is at least -1."""
    return fmean(math.exp(min(sum(math.log1p(stake * each) for each in returns), 50)) for stake in _STAKES)


class Standing(NamedTuple):
    result: Result | None
    """`None` until these cases have been replayed again."""
    reason: str = ""
    replay_next: Sequence[str] = ()
    broken: Sequence[str] = ()
    doubts: Sequence[str] = ()


@dataclass(frozen=True)
class NotWorse:
    """The rule, with the drop that must be ruled out and the most pairs that a case may take."""

    margin: float = MARGIN
    max_pairs: int = MAX_PAIRS
    deterministic: bool = False

    @property
    def screen(self) -> int:
        """How many pairs every case gets before any is assessed."""
        return 1 if self.deterministic else min(SCREEN_PAIRS, self.max_pairs)

    def _overall(self, pairs: Iterable[float]) -> Result | None:
        pairs = list(pairs)
        if _wealth([(each + self.margin) / (1 - self.margin) for each in pairs]) >= 1 / FALSE_PASS:
            return "not worse"
        return "worse" if _wealth([-each for each in pairs]) >= 1 / FALSE_ALARM else None

    def assess(self, trials: Mapping[str, Trial]) -> Standing:
        """The result, or which cases to replay next.

        Whole rounds go on until the total is clear. After that, only cases that are behind are replayed.
        """
        drops = {id: -fmean(differences(trial) or [0]) for id, trial in trials.items()}
        losing = (id for id, trial in trials.items() if trial.lean == -1)
        behind = [id for id in losing if self.deterministic or drops[id] > self.margin]
        broken = [
            id for id in behind if self.deterministic or trials[id].drop_p_value <= FALSE_REGRESSION / len(trials)
        ]
        doubts, points = [id for id in behind if id not in broken], f"{100 * self.margin:g} points"
        if broken:
            return Standing("worse", f"{len(broken)} of the {len(trials)} cases broke.", (), broken, doubts)
        if self.deterministic:
            return Standing("not worse", "No case is broken, and the replays are deterministic.")
        rounds = min(len(trial.before) for trial in trials.values())
        whole = (Trial(trial.before[:rounds], trial.after[:rounds], trial.tolerance) for trial in trials.values())
        overall = self._overall(each for trial in whole for each in differences(trial))
        if overall == "worse":
            return Standing(
                "worse", "Over all cases together, there is a drop that chance does not explain.", doubts=doubts
            )
        wanted = doubts if overall else [id for id, trial in trials.items() if len(trial.before) == rounds]
        if again := [id for id in wanted if len(trials[id].before) < self.max_pairs]:
            return Standing(None, replay_next=again)
        if overall is None:
            why = (
                f"A drop of {points} is neither shown nor ruled out. It takes more cases, more pairs or a wider margin."
            )
            return Standing("undecided", why, doubts=doubts)
        if any(drops[id] >= _HALF or _no_longer_passes(trials[id]) for id in doubts):
            why = "A case has fallen a long way, which may be chance. It takes more pairs."
            return Standing("undecided", why, doubts=doubts)
        return Standing(
            "not worse", f"A drop of {points} over all cases is ruled out, and no case is broken.", doubts=doubts
        )
