"""Shares with their intervals, and whether two differ, where cases come in groups that tend to go the same way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import Any, Self

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_MOST_EXACT = 100
"""With more groups that differ, their sum is as good as normal."""


class Rate(float):
    """A share, as a float, that also has its `count`, what that is `of`, and the `low` and `high` of a 95% interval."""

    count: int
    of: int
    low: float
    high: float

    def __new__(cls, count: int, of: int, low: float, high: float) -> Self:
        rate = super().__new__(cls, count / of)
        rate.count, rate.of, rate.low, rate.high = count, of, low, high
        return rate

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.count, self.of, self.low, self.high

    def to_json(self) -> dict[str, float]:
        return {"rate": float(self), "count": self.count, "of": self.of, "low": self.low, "high": self.high}


def _effective_size(hits: Counter[Hashable], sizes: Counter[Hashable]) -> float:
    """How many independent cases these are worth, from how much more the groups vary than chance would have them.

    A few hits say little about how alike a group is. So one more group is imagined, which goes wholly one way.
    """
    total = sizes.total()
    share, typical = hits.total() / total, sum(size**2 for size in sizes.values()) / total
    spread = sum((hits[group] - share * size) ** 2 for group, size in sizes.items())
    return total / max(1.0, (spread + typical**2) / (total * share * (1 - share) + typical))


def rate_of(outcomes: Iterable[tuple[Hashable, bool]]) -> Rate | None:
    """The share of hits among `(group, hit)`, if there are any, with Wilson's interval at the effective size."""
    pairs = list(outcomes)
    if not pairs:
        return None
    hits = Counter(group for group, hit in pairs if hit)
    return wilson(hits.total(), len(pairs), _effective_size(hits, Counter(group for group, _ in pairs)))


def wilson(hits: int, total: int, size: float | None = None) -> Rate:
    """The share with Wilson's interval. `size` is what the cases are worth, if they are not independent."""
    size, share = size or total, hits / total
    centre, scale = share + _Z**2 / (2 * size), 1 + _Z**2 / size
    half = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    low, high = (centre - half) / scale, (centre + half) / scale
    return Rate(hits, total, max(0.0, min(low, share)), min(1.0, max(high, share)))


def p_value(differences: Iterable[tuple[Hashable, int]]) -> float:
    """How often two equal judges would be this far apart: each group's difference is as likely with either sign."""
    sums = Counter[Hashable]()
    for group, difference in differences:
        sums[group] += difference
    steps, seen = [abs(each) for each in sums.values() if each], abs(sums.total())
    if len(steps) > _MOST_EXACT:
        spread = math.sqrt(sum(step**2 for step in steps))
        return min(1.0, 2 * NormalDist().cdf(-(seen - math.gcd(*steps)) / spread))
    chances = {0: 1.0}
    for step in steps:
        after = dict.fromkeys((at + sign * step for at in chances for sign in (1, -1)), 0.0)
        chances = {at: (chances.get(at - step, 0.0) + chances.get(at + step, 0.0)) / 2 for at in after}
    return min(1.0, sum(chance for at, chance in chances.items() if abs(at) >= seen))


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, raised to allow for the others: of many pairs of equal judges, some would look different."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[at] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[at]))
    return adjusted
