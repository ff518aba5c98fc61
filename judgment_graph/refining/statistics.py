"""The two tests that the gate's rule rests on. Both are exact, so they hold for a handful of replays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any


def log_evidence(signs: Iterable[int]) -> float:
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


def chance_of_so_low(before: Sequence[Any], after: Sequence[Any]) -> float:
    """The one-sided p-value of the rank-sum test. On passes and failures it is Fisher's exact test."""
    pooled = sorted([*before, *after])
    doubled_rank = {value: 2 * pooled.index(value) + pooled.count(value) for value in pooled}
    sums = _rank_sums(tuple(doubled_rank[value] for value in pooled), len(after))
    seen = sum(doubled_rank[value] for value in after)
    return sum(number for total, number in sums.items() if total <= seen) / sums.total()
