"""Counting weighted votes, in exact arithmetic."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

from judgment_graph._util.validation import plain_bool
from judgment_graph.judging.verdict import Status, Verdict

Ballot = Mapping[str, Status]
"""The status of each voter that has been heard, by name."""

_NO: tuple[Status, ...] = ("unmet", "blocked", "waiting")


def exact(name: str, value: object) -> Fraction:
    """Convert to the fraction that was meant: 0.1 is a tenth and 5/6 is five sixths, however the float rounded."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    if isinstance(value, int | Fraction):
        return Fraction(value)
    simple = Fraction(float(value)).limit_denominator(10**6)
    return simple if float(simple) == value else Fraction(repr(float(value)))


def checked_weight(name: str, value: object) -> Fraction:
    if (weight := exact(name, value)) < 0:
        raise ValueError(f"{name} is negative: {value!r}.")
    return weight


def checked_threshold(value: object) -> Fraction:
    if not 0 <= (threshold := exact("threshold", value)) <= 1:
        raise ValueError(f"threshold must lie between 0 and 1, got {value!r}.")
    return threshold


def as_vote(status: Status) -> bool | None:
    """Return `True` for met, `False` for unmet, blocked or waiting, and `None` for an abstention."""
    return True if status == "met" else False if status in _NO else None


def read_vote(vote: object) -> bool | None:
    """Read a user's vote: a bool, `None` or a `Verdict`."""
    if isinstance(vote, Verdict):
        return as_vote(vote.status)
    vote = plain_bool(vote)
    if vote is None or isinstance(vote, bool):
        return vote
    raise ValueError(f"A vote is True, False or None, got {vote!r}.")


@dataclass(frozen=True)
class VoteRule:
    """How a ballot becomes an outcome.

    The score is the weight of those who say met. From `high` up it is met, and below `low` it is not.
    A voter who abstains could have said either, so a ballot gives a range of scores. It has an outcome
    only if the whole range has the same one.
    """

    weights: Mapping[str, Fraction]
    low: Fraction
    high: Fraction

    @staticmethod
    def share(weights: Mapping[str, Fraction], threshold: object) -> VoteRule:
        """Make the rule that is met when `threshold` of all the weight says so."""
        if not weights:
            raise ValueError("The panel is empty: it needs at least one voter.")
        if not any(weights.values()):
            raise ValueError("The total weight is zero, so no vote would count.")
        line = checked_threshold(threshold) * sum(weights.values())
        return VoteRule(weights, line, line)

    @property
    def order(self) -> list[str]:
        """Those whose vote counts, heaviest first."""
        return sorted(filter(self.weights.__getitem__, self.weights), key=lambda name: -abs(self.weights[name]))

    def _range(self, ballot: Ballot) -> tuple[Fraction, Fraction]:
        least = most = Fraction(0)
        for name, weight in self.weights.items():
            vote = as_vote(ballot.get(name, "undecided"))
            if vote or (vote is None and weight < 0):
                least += weight
            if vote or (vote is None and weight > 0):
                most += weight
        return least, most

    def outcome(self, ballot: Ballot) -> bool | None:
        """Whether the ballot passes, or `None` if the missing votes could change that."""
        if not any(self.weights[name] and as_vote(status) is not None for name, status in ballot.items()):
            return None  # Not even a threshold of 0 passes on no vote at all.
        least, most = self._range(ballot)
        return True if least >= self.high else False if most < self.low else None

    def margin(self, ballot: Ballot) -> Fraction:
        """The share of all weight by which the outcome is clear."""
        (least, most), outcome = self._range(ballot), self.outcome(ballot)
        clear = Fraction(0) if outcome is None else least - self.high if outcome else self.low - most
        return clear / sum(map(abs, self.weights.values()))

    def _all_for(self, names: Sequence[str], outcome: bool) -> dict[str, Status]:
        return {name: "met" if (self.weights[name] > 0) == outcome else "unmet" for name in names}

    def _against(self, ballot: Ballot) -> dict[Status, Fraction]:
        """The weight that pulls the score down, by what it said."""
        against = dict.fromkeys(_NO, Fraction(0))
        for name, status in ballot.items():
            weight = self.weights[name]
            if weight > 0 and status in _NO:
                against[status] += weight
            elif weight < 0 and status == "met":
                against["unmet"] -= weight
        return against

    def _enough_to_refuse(self, against: Fraction) -> bool:
        return self._range({})[1] - against < self.low

    def status(self, ballot: Ballot) -> Status:
        """The panel's status. A "no" takes the first kind that is enough alone, or else the heaviest.

        A tie for heaviest goes to `blocked`.
        """
        if (outcome := self.outcome(ballot)) is not False:
            return "met" if outcome else "undecided"
        against = self._against(ballot)
        alone = (kind for kind in _NO if self._enough_to_refuse(against[kind]))
        return next(alone, None) or max(_NO, key=lambda kind: (against[kind], kind == "blocked"))

    def is_settled(self, ballot: Ballot) -> bool:
        """Whether the status is the same whatever those not yet heard say. So order can never matter."""
        unheard = [name for name, weight in self.weights.items() if weight and name not in ballot]
        outcome = self.outcome(ballot)
        if outcome or not unheard:
            return True
        if outcome is None:
            return all(self.outcome({**ballot, **self._all_for(unheard, side)}) is None for side in (True, False))
        against, rest = self._against(ballot), sum(abs(self.weights[name]) for name in unheard)
        first = next((kind for kind in _NO if self._enough_to_refuse(against[kind] + rest)), None)
        return first is not None and self._enough_to_refuse(against[first])

    def could_settle(self, ballot: Ballot, asking: Sequence[str]) -> bool:
        """Whether some answers from `asking` would make every further voter unnecessary."""
        others: tuple[Status, ...] = ("undecided", "blocked", "waiting")
        answers = [self._all_for(asking, side) for side in (True, False)]
        answers += [dict.fromkeys(asking, status) for status in others]
        return any(self.is_settled({**ballot, **answer}) for answer in answers)


def resolve_pass(
    weights: Sequence[float], votes: Sequence[bool | Verdict | None], threshold: float = 0.5
) -> bool | None:
    """Count weighted votes that you have already, by the rule that a `Panel` uses.

    Args:
        weights: Each voter's weight: 0 or more.
        votes: Each voter's vote, in the same order: a bool, a `Verdict`, or `None` to abstain.
        threshold: The share of all weight that must vote true, from 0 to 1. A tie passes.

    Returns:
        Whether the vote passes, or `None` if the abstainers' weight could change that, or nobody voted.

    Raises:
        ValueError: The lists are empty or differ in length, every weight is zero, or a weight, a vote or
            the threshold is not valid.
    """
    if len(weights) != len(votes):
        raise ValueError(f"There are {len(weights)} weights and {len(votes)} votes.")
    rule = VoteRule.share({str(n): checked_weight(f"Weight {n + 1}", w) for n, w in enumerate(weights)}, threshold)
    cast = ((str(n), read_vote(vote)) for n, vote in enumerate(votes))
    return rule.outcome({name: "met" if vote else "unmet" for name, vote in cast if vote is not None})
