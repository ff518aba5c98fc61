"""The gate's rule: which cases to replay again, and whether an edit has shown a gain and no regression.

Replay `n` of a case with the edit is paired with replay `n` without it. docs/refining.md states the rule.
Both of its tests are exact, so they hold for a handful of replays.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple


def log_e_value(signs: Iterable[int]) -> float:
    """The log of what a gambler makes of one unit by betting that a case's next pair is a win (+1), not a loss (-1).

    The stake depends only on earlier pairs. So if wins are no likelier than losses, the product over all
    cases ever reaches `k` with a chance of at most `1/k` (Ville's inequality), whichever cases are replayed
    and whenever we stop.
    """
    total, lead, decided = 0.0, 0, 0
    for sign in signs:
        total += math.log1p(sign * max(lead, 0) / (decided + 1))
        lead, decided = lead + sign, decided + abs(sign)
    return total


@lru_cache(maxsize=4096)
def _rank_sums(ranks: tuple[int, ...], size: int) -> Counter[int]:
    """How many ways there are to get each sum from `size` of these ranks."""
    ways: list[Counter[int]] = [Counter({0: 1}), *(Counter() for _ in range(size))]
    for rank in ranks:
        for taken in range(size, 0, -1):
            for total, number in ways[taken - 1].items():
                ways[taken][total + rank] += number
    return ways[size]


def rank_sum_p_value(before: Sequence[Any], after: Sequence[Any]) -> float:
    """The one-sided p-value of the rank-sum test. On passes and failures it is Fisher's exact test."""
    pooled = sorted([*before, *after])
    doubled_rank = {value: 2 * pooled.index(value) + pooled.count(value) for value in pooled}
    sums = _rank_sums(tuple(doubled_rank[value] for value in pooled), len(after))
    seen = sum(doubled_rank[value] for value in after)
    return sum(number for total, number in sums.items() if total <= seen) / sums.total()


SCREEN_PAIRS, MAX_PAIRS = 3, 24
FALSE_REGRESSION = 0.02
"""The level of the regression test, shared between the cases."""
_ROUNDING = 1e-9


class Outcome(NamedTuple):
    passed: bool | None
    """`None` when the case was skipped."""
    score: float | None = None

    @property
    def value(self) -> float:
        return float(bool(self.passed)) if self.score is None else self.score


@dataclass(frozen=True)
class Trial:
    """One case's replays, as many on each side."""

    before: Sequence[Outcome]
    after: Sequence[Outcome]
    tolerance: float

    def _sign(self, before: Outcome, after: Outcome) -> int:
        if before.passed is None:
            return 0
        if before.passed != bool(after.passed):
            return 1 if after.passed else -1
        change = 0.0 if before.score is None or after.score is None else after.score - before.score
        return 0 if abs(change) < max(self.tolerance - _ROUNDING, _ROUNDING) else 1 if change > 0 else -1

    @cached_property
    def signs(self) -> list[int]:
        return [self._sign(*pair) for pair in zip(self.before, self.after, strict=True)]

    @property
    def lost_its_score(self) -> bool:
        scored = all(outcome.score is not None for outcome in self.before)
        return scored and all(outcome.score is None and outcome.passed for outcome in self.after)

    @cached_property
    def lean(self) -> int:
        """+1 or -1 if wins outnumber losses, or the reverse, by a quarter of the pairs."""
        lead = sum(self.signs)
        return 0 if 4 * abs(lead) < len(self.signs) else 1 if lead > 0 else -1

    @cached_property
    def screened_change(self) -> float:
        """From the screen alone: later replays go to chosen cases, and would bias a total."""
        pairs = zip(self.before[:SCREEN_PAIRS], self.after, strict=False)
        return sum(new.value - old.value for old, new in pairs if old.passed is not None)

    @cached_property
    def drop_p_value(self) -> float:
        before, after = ([(bool(o.passed), o.score or 0.0) for o in side] for side in (self.before, self.after))
        return rank_sum_p_value(before, after)


@dataclass(frozen=True)
class Assessment:
    """Where one candidate stands after a round."""

    evidence: float
    needed: float
    gains: list[str]
    regressions: list[str]
    worse_overall: bool
    doubts: list[str]
    """Cases that are behind, but not clearly enough to count."""
    replay_next: list[str]

    @property
    def improved(self) -> bool:
        return self.evidence >= self.needed

    @property
    def passed(self) -> bool:
        return self.improved and not (self.regressions or self.worse_overall or self.replay_next)


@dataclass(frozen=True)
class GateRule:
    false_pass_rate: float
    tolerance: float
    deterministic: bool
    shown: Collection[str] = ()
    held_out: Collection[str] = ()
    """If failing cases were kept from the proposer, those that it was `shown` count against an edit, and not for it."""

    @property
    def screen(self) -> int:
        """How many pairs every case gets before any is assessed."""
        return 1 if self.deterministic else SCREEN_PAIRS

    def assess(self, trials: Mapping[str, Trial], candidates: int) -> Assessment:
        ahead, behind = ([id for id, trial in trials.items() if trial.lean == lean] for lean in (1, -1))
        proving = {id: trial for id, trial in trials.items() if not (self.held_out and id in self.shown)}
        if self.deterministic:
            return Assessment(float(any(id in proving for id in ahead)), 1.0, ahead, behind, False, [], [])
        # Each candidate is another try at being lucky, so each needs that much more evidence.
        needed = candidates / self.false_pass_rate
        gain = math.exp(min(sum(log_e_value(trial.signs) for trial in proving.values()), 50))
        regressions = [id for id in behind if trials[id].drop_p_value <= FALSE_REGRESSION / len(trials)]
        worse = sum(trial.screened_change for trial in trials.values()) < -_ROUNDING
        doubts = [id for id in behind if id not in regressions]
        unclear = (
            [] if regressions else [*doubts, *(id for id in ahead if id in proving and gain < needed and not worse)]
        )
        again = [id for id in unclear if len(trials[id].signs) < MAX_PAIRS]
        return Assessment(gain, needed, ahead, regressions, worse, doubts, again)
