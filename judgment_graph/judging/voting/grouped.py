"""An upper bound on a rate, from examples that come in groups. Needs the `calibrate` extra.

Runs of one task fool the judges together, so they say less than as many unrelated runs. The bound is
Clopper-Pearson's, on the number of unrelated examples that would give the same variance.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np

from judgment_graph.judging.voting.fitting import Array, interval

# With few hits, nothing shows how alike a group's examples are. So half a hit is added that takes its whole group.
_PRIOR = 0.5
_MOST_NEEDED = 10**6


@dataclass(frozen=True)
class Rates:
    """A rate for each of several lines, and how many unrelated examples each rests on."""

    rate: Array
    unrelated: Array

    def bound(self, confidence: float) -> Array:
        return interval(self.rate * self.unrelated, self.unrelated, confidence)[1]


def reaching(scores: Array, lines: Array) -> Array:
    """How many scores are at or above each line."""
    return np.searchsorted(np.sort(-scores, axis=None), -lines, side="right")


def _running_squares(keys: Array) -> Array:
    """After 0, 1, 2 and so on of the keys: the sum of the square of each key's count."""
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys))
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return np.asarray(np.r_[0, (2 * earlier + 1).cumsum()])


def rates(scores: Array, groups: Array, lines: Array) -> Rates:
    """The share of examples that reach each line. `scores` has a row for each repeat, and these are averaged.

    The variance between groups is taken from running sums, since a table of lines by groups is quadratic.
    """
    (repeats, count), sizes = scores.shape, np.bincount(groups)
    ranked, hits = np.argsort(-scores, axis=None) % count, reaching(scores, lines)
    rate, squares = hits / scores.size, float(sizes @ sizes)
    apart = _running_squares(ranked)[hits] / repeats**2 - count * rate**2
    weighted = np.r_[0, sizes[groups[ranked]].cumsum()][hits] / repeats
    together = _running_squares(groups[ranked])[hits] / repeats**2 - 2 * rate * weighted + rate**2 * squares
    return Rates(rate, count / np.maximum(1, (together + _PRIOR * squares / count) / (apart + _PRIOR)))


def more_needed(rate: float, count: int, unrelated: float, limit: float, confidence: float) -> int | None:
    """How many more examples bring the bound within `limit`, if the rate and the groups stay alike.

    `count` examples are worth `unrelated` unrelated ones. The answer is `None` if no sensible number would do.
    """
    worth = unrelated / count if count else 1.0

    def enough(more: int) -> bool:
        return bool(Rates(np.array(rate), np.array((count + more) * worth)).bound(confidence) <= limit)

    return bisect.bisect_left(range(_MOST_NEEDED), True, key=enough) if enough(_MOST_NEEDED) else None


def more_needed_at_best(groups: Array, limit: float, confidence: float) -> int | None:
    """The same for a rate of zero, when a group is worth one example."""
    sizes = np.bincount(groups)
    return more_needed(0, len(groups), len(groups) ** 2 / max(float(sizes @ sizes), 1), limit, confidence)
