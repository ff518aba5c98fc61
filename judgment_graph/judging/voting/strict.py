"""Weights for a panel that seldom passes failed work. Needs the `calibrate` extra.

No line is stricter than "all say yes". The judges that are most often right tend to be fooled by the
same runs, so even that can pass too much. These are picked to stop what the others let through.
"""

from __future__ import annotations

import numpy as np

from judgment_graph.judging.voting.fitting import DIGITS, Array, weigh

# What an example still counts for, in the next pick, once a picked judge has stopped it.
_STOPPED = 0.2
# For each example. Few failed runs score near the line, so weights that follow them closely are noise.
_RIDGE = 0.5
# Of the heaviest weight. Every picked judge keeps a say, so that the strictest line needs them all.
_LEAST_WEIGHT = 0.02


def _pick(yes: Array, gold: Array, size: int) -> Array:
    """One at a time, the judge that lets the least failed work through for the good work that it keeps."""
    free = np.asarray(yes[gold].any(0) & ~yes[~gold].all(0))
    counts, picked = np.ones(len(gold)), []
    for _ in range(min(size, free.sum())):
        judges = np.flatnonzero(free)
        cost = (counts * ~gold) @ yes[:, judges] / np.sqrt((counts * gold) @ yes[:, judges])
        picked.append(best := judges[cost.argmin()])
        free[best] = False
        counts = counts * np.where(yes[:, best], 1, _STOPPED)
    return np.array(sorted(picked), dtype=int)


def weigh_strictly(votes: Array, gold: Array, size: int) -> tuple[Array, float]:
    """Return a weight for each judge, none negative and at most `size` above zero, and the bias.

    An abstention is read as a no, which is what it is to a pass.
    """
    yes, shares = votes > 0, np.zeros(votes.shape[1])
    signs, picked = np.where(yes, 1.0, -1.0), _pick(yes, gold, size)
    if not picked.size:
        return shares, 0.0
    weights, _ = weigh(signs, gold, picked, 1 / (_RIDGE * len(gold)))
    if weights.max() <= 0:
        return shares, 0.0
    shares[picked] = np.maximum(weights[picked], _LEAST_WEIGHT * weights.max())
    shares /= shares.sum()
    # So heavy a ridge keeps the order and loses the scale. This makes the scores log-odds again.
    [scale], bias = weigh((signs @ shares)[:, None], gold, np.array([0]), 1.0)
    return (shares * max(scale, 0)).round(DIGITS), bias
