"""Learning whom to trust, and when to abstain. Needs the `calibrate` extra.

An elastic net's path picks a few judges, and a logistic regression weighs them. Both are redone in
every fold, so the predictions that choose the band come from fits that never saw those examples.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from judgment_graph._util.validation import fraction, whole_number
from judgment_graph.judging.voting.examples import Examples
from judgment_graph.judging.voting.fitted import FittedPanel

try:
    import numpy as np
    from numpy.typing import NDArray
    from scipy.stats import beta
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, lars_path
    from sklearn.model_selection import StratifiedGroupKFold
except ImportError as error:
    raise ImportError("Fitting a panel needs the extra `calibrate`: install judgment-graph[calibrate].") from error

Array = NDArray[Any]
Weigher = Callable[[Array, Array], tuple[Array, float]]
"""From votes and labels to a weight for each judge, and the bias."""
_FOLDS, _REPEATS = 5, 3
_STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0)
# The ridge part of the net, for each example. Judges agree closely, and without it the pick among them is luck.
_RIDGE = 0.3
DIGITS = 4
_TAKES_ALPHA = "alpha" in LogisticRegression().get_params()  # It replaces C from scikit-learn 1.10.


@dataclass(frozen=True)
class Table:
    """Examples as arrays. A vote is 1 for yes, -1 for no and 0 for an abstention."""

    names: list[str]
    votes: Array
    gold: Array
    groups: Array
    folds: list[tuple[int, Array, Array]]
    """The repeat, the examples to fit and those held out. No group is on both sides."""

    def named(self, weights: Array) -> dict[str, float]:
        """The weights that count, heaviest first."""
        return {self.names[n]: float(weights[n]) for n in np.argsort(-np.abs(weights)) if weights[n]}


def _table(examples: Examples) -> Table:
    columns = np.argsort(examples.names)  # By name, so that the order in which judges are listed cannot change the fit.
    votes = np.array([[{True: 1.0, False: -1.0, None: 0.0}[vote] for vote in row] for row in examples.votes])
    gold, groups = np.array(examples.gold), np.array(examples.groups)
    folds = [
        (repeat, train, test)
        for repeat in range(_REPEATS)
        for train, test in StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=repeat).split(votes, gold, groups)
    ]
    return Table([examples.names[n] for n in columns], votes[:, columns], gold, groups, folds)


def _pick(votes: Array, gold: Array, size: int) -> Array:
    """The first `size` judges to enter the path."""
    count, judges = votes.shape
    if judges <= size:
        return np.arange(judges)
    data = np.vstack([votes - votes.mean(0), np.sqrt(_RIDGE * count) * np.eye(judges)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Twins end the path early.
        _, active, _ = lars_path(data, np.r_[gold - gold.mean(), np.zeros(judges)], method="lar", max_iter=size)
    return np.array(sorted(active[:size]) or [0])


def weigh(votes: Array, gold: Array, picked: Array, strength: float) -> tuple[Array, float]:
    weights = np.zeros(votes.shape[1])
    if gold.all() or not gold.any():
        return weights, 0.0
    penalty = {"alpha": 1 / strength} if _TAKES_ALPHA else {"C": strength}
    model = LogisticRegression(**penalty, max_iter=1000).fit(votes[:, picked], gold)
    weights[picked] = model.coef_[0]
    return weights.round(DIGITS), round(float(model.intercept_[0]), DIGITS)


def _predict(votes: Array, weights: Array, bias: float) -> tuple[Array, Array]:
    """The log-odds, and how far from zero they stay whatever the abstainers would have said."""
    odds = votes @ weights + bias
    return odds, np.abs(odds) - (votes == 0) @ np.abs(weights)


@dataclass(frozen=True)
class _Trial:
    """One setting's out-of-fold predictions: a row for each repeat, and a column for each example."""

    size: int
    strength: float
    odds: Array
    clearance: Array

    def weigh(self, votes: Array, gold: Array) -> tuple[Array, float]:
        return weigh(votes, gold, _pick(votes, gold, self.size), self.strength)

    def loss(self, gold: Array) -> float:
        return float(np.logaddexp(0, np.where(gold, -self.odds, self.odds)).mean())


def _trials(table: Table, max_judges: int) -> Iterator[_Trial]:
    votes, gold, folds = table.votes, table.gold, table.folds
    most = min(max_judges, votes.shape[1])
    for size in sorted({1, min(3, most), most}):
        picks = [_pick(votes[train], gold[train], size) for _, train, _ in folds]
        for strength in _STRENGTHS:
            odds, clearance = np.zeros((2, _REPEATS, len(gold)))
            for (repeat, train, test), picked in zip(folds, picks, strict=True):
                model = weigh(votes[train], gold[train], picked, strength)
                odds[repeat, test], clearance[repeat, test] = _predict(votes[test], *model)
            yield _Trial(size, strength, odds, clearance)


def _decided(odds: Array, clearance: Array, gold: Array, bands: Array) -> tuple[Array, Array]:
    """For each band: how many examples clear it, and how many of those are wrong. Repeats are averaged."""
    wrong, repeats = ((odds >= 0) != gold).ravel(), odds.size / gold.size
    order = np.argsort(-clearance.ravel(), kind="stable")
    counts = np.searchsorted(-clearance.ravel()[order], -bands, side="right")
    return counts / repeats, np.r_[0, wrong[order].cumsum()][counts] / repeats


def interval(hits: Any, count: Any, confidence: float) -> tuple[Array, Array]:
    """Clopper-Pearson bounds on a rate, each one-sided at `confidence`."""
    low = beta.ppf(1 - confidence, hits, count - hits + 1)
    high = beta.ppf(confidence, hits + 1, count - hits)
    return np.nan_to_num(low, nan=0.0), np.nan_to_num(high, nan=1.0)


@dataclass(frozen=True)
class Curve:
    """What each band would give, from the narrowest to the widest."""

    bands: Array
    decided: Array
    error: Array
    bound: Array

    def point(self, index: int) -> dict[str, float]:
        columns = {"decided": self.decided, "error": self.error, "error_bound": self.bound}
        return {name: round(float(column[index]), DIGITS) for name, column in columns.items()}

    def points(self, count: int = 10) -> list[dict[str, float]]:
        shares = np.linspace(1 / count, 1, count)
        points = (self.point(abs(self.decided - share).argmin()) for share in shares)
        nearest = {point["decided"]: point for point in points}
        return [point for share, point in nearest.items() if share]


def _curve(trial: _Trial, final: tuple[Array, Array], gold: Array, confidence: float) -> Curve:
    """Score each band out of fold and on the final fit, and keep the worse reading.

    With few judges, scores fall in clumps. The folds' fits scatter a clump across a band's edge, while the final fit
    takes it whole.
    """
    edges = np.floor(np.r_[0, trial.clearance.ravel(), final[1]] * 10**DIGITS) / 10**DIGITS
    bands = np.unique(edges[edges >= 0])
    readings = [_decided(trial.odds, trial.clearance, gold, bands), _decided(*final, gold, bands)]
    return Curve(
        bands,
        decided=np.min([count for count, _ in readings], axis=0) / len(gold),
        error=np.max([errors / np.maximum(count, 1e-9) for count, errors in readings], axis=0),
        bound=np.max([interval(errors, count, confidence)[1] for count, errors in readings], axis=0),
    )


@dataclass(frozen=True)
class Study:
    """A fit, before its band is chosen."""

    weights: dict[str, float]
    bias: float
    curve: Curve
    table: Table
    weigher: Weigher
    confidence: float

    def fitted(self, max_error: float | None) -> FittedPanel:
        curve, index, examples = self.curve, 0, len(self.table.gold)
        if max_error is not None:
            meeting = np.flatnonzero(curve.bound <= fraction("max_error", max_error))
            if not meeting.size:
                best = curve.point(int(curve.bound.argmin()))
                raise ValueError(
                    f"No band meets max_error={max_error:g}. The lowest limit that these {examples} examples "
                    f"support is {best['error_bound']:.3f}, with {best['decided']:.0%} decided. "
                    "Add examples or better judges, or raise max_error."
                )
            index = int(meeting[0])
        calibration = {"examples": examples, "max_error": max_error, "confidence": self.confidence}
        band = float(curve.bands[index])
        return FittedPanel(
            weights=self.weights, bias=self.bias, band=band, calibration=calibration | curve.point(index)
        )


def study(examples: Examples, max_judges: int, confidence: float) -> Study:
    whole_number("max_judges", max_judges)
    fraction("confidence", confidence)
    examples.require_enough()
    table = _table(examples)
    best = min(_trials(table, max_judges), key=lambda trial: trial.loss(table.gold))
    weights, bias = best.weigh(table.votes, table.gold)
    if not (named := table.named(weights)):
        raise ValueError("No judge's votes say anything about the labels.")
    curve = _curve(best, _predict(table.votes, weights, bias), table.gold, confidence)
    return Study(named, bias, curve, table, best.weigh, confidence)


def judge_scores(examples: Examples) -> list[dict[str, Any]]:
    """Each judge's accuracy, and how often it passed a case that was not met, with 95% intervals."""

    def rate(outcomes: list[bool]) -> dict[str, float] | None:
        if not outcomes:
            return None
        low, high = interval(sum(outcomes), len(outcomes), 0.975)
        return {"rate": sum(outcomes) / len(outcomes), "low": float(low), "high": float(high)}

    scores: list[dict[str, Any]] = []
    for column, name in enumerate(examples.names):
        cast = [(row[column], gold) for row, gold in zip(examples.votes, examples.gold, strict=True)]
        cast = [(vote, gold) for vote, gold in cast if vote is not None]
        accuracy = rate([vote is gold for vote, gold in cast])
        false_success = rate([bool(vote) for vote, gold in cast if not gold])
        scores.append({"name": name, "votes": len(cast), "accuracy": accuracy, "false_success": false_success})
    return sorted(scores, key=lambda score: -(score["accuracy"] or {"rate": -1})["rate"])
