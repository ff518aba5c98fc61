"""Drawing a panel's lines so that little failed work passes. Needs the `calibrate` extra.

A ballot is met if its least score reaches the high line, and unmet if its greatest is below the low one,
as in `VoteRule`. As with a band, each line is read out of fold and on the final fit, and the worse counts.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from judgment_graph._util.text import count
from judgment_graph.judging.voting import grouped
from judgment_graph.judging.voting.examples import Examples
from judgment_graph.judging.voting.fitted import FittedPanel
from judgment_graph.judging.voting.fitting import DIGITS, Array, Study, Table, Weigher, interval
from judgment_graph.judging.voting.strict import weigh_strictly

_STEP = 10.0**-DIGITS
# With `max_error` the lines are tried in pairs, so each is taken from no more than this many.
_MOST_LINES = 200


def score_range(votes: Array, weights: Array, bias: float) -> Array:
    """Each ballot's least and greatest log-odds, whatever the abstainers would have said.

    They are rounded as the weights are, so that ballots which tie in the exact rule tie here.
    """
    odds, doubt = votes @ weights + bias, (votes == 0) @ np.abs(weights)
    doubt[~votes[:, weights != 0].any(1)] = np.inf  # With no vote at all, there is no outcome.
    return np.array([odds - doubt, odds + doubt]).round(DIGITS)


@dataclass(frozen=True)
class _Candidate:
    """One way of weighing the judges, and what each high line would give, from the strictest down."""

    weights: Array
    bias: float
    readings: list[Array]
    """Out of fold, and on the final fit: the least and the greatest score, by repeat and example."""
    lines: Array
    passed: Array
    false_pass: grouped.Rates
    bound: Array

    def point(self, index: int) -> dict[str, float]:
        columns = {"passed": self.passed, "false_pass": self.false_pass.rate, "false_pass_bound": self.bound}
        return {name: round(float(column[index]), DIGITS) for name, column in columns.items()}

    def within(self, limit: float) -> Array:
        """The lines that keep the limit, and pass good work more often than they might pass failed work."""
        return np.flatnonzero((self.bound <= limit) & (self.passed > self.bound))

    def useful(self, limit: float) -> Array:
        """The lines that pass more of the good work than of the failed, and than a lottery within the limit would."""
        return np.flatnonzero(self.passed > np.maximum(limit, self.false_pass.rate))


def _candidate(table: Table, weigher: Weigher, confidence: float) -> _Candidate:
    votes, gold = table.votes, table.gold
    held_out = np.zeros((2, table.folds[-1][0] + 1, len(gold)))
    for repeat, train, test in table.folds:
        held_out[:, repeat, test] = score_range(votes[test], *weigher(votes[train], gold[train]))
    weights, bias = weigher(votes, gold)
    readings = [held_out, score_range(votes, weights, bias)[:, None]]
    scores = np.concatenate([least.ravel() for least, _ in readings])
    scores = np.unique(scores[np.isfinite(scores)])[::-1]
    lines = np.r_[scores.max(initial=0) + 1, scores]  # The first passes nothing.
    passed = [grouped.reaching(least[:, gold], lines) / least[:, gold].size for least, _ in readings]
    failed = [grouped.rates(least[:, ~gold], table.groups[~gold], lines) for least, _ in readings]
    bounds = np.array([rates.bound(confidence) for rates in failed])
    false_pass = grouped.Rates(
        np.max([rates.rate for rates in failed], axis=0),
        np.choose(bounds.argmax(0), [rates.unrelated for rates in failed]),
    )
    # A lower line passes all that a higher one does, so its bound may not be less.
    bound = np.maximum.accumulate(bounds.max(0))
    return _Candidate(weights, bias, readings, lines, np.min(passed, axis=0), false_pass, bound)


def _errors(candidate: _Candidate, gold: Array, lows: Array, highs: Array, confidence: float) -> dict[str, Array]:
    """For each pair of lines: the share decided, the error among those, and its bound."""
    counts = []
    for least, most in candidate.readings:
        decided = grouped.reaching(least, highs) + most.size - grouped.reaching(most, lows)
        wrong = grouped.reaching(least[:, ~gold], highs) + most[:, gold].size - grouped.reaching(most[:, gold], lows)
        counts.append((decided / len(least), wrong / len(least)))
    return {
        "decided": np.min([decided for decided, _ in counts], axis=0) / len(gold),
        "error": np.max([wrong / np.maximum(decided, 1e-9) for decided, wrong in counts], axis=0),
        "error_bound": np.max([interval(wrong, decided, confidence)[1] for decided, wrong in counts], axis=0),
    }


def _thinned(values: Array) -> Array:
    return np.asarray(values[np.linspace(0, len(values) - 1, min(len(values), _MOST_LINES)).round().astype(int)])


def _low_lines(candidate: _Candidate) -> Array:
    """From even odds down to a line that calls nothing unmet."""
    scores = np.concatenate([most.ravel() for _, most in candidate.readings])
    return _thinned(np.unique(np.r_[0, scores[scores < 0], scores[scores < 0] + _STEP].round(DIGITS))[::-1])


def _too_few(failed_groups: Array, limit: float, confidence: float) -> str | None:
    """What to say if not even judges that pass no failed example could keep the limit."""
    more = grouped.more_needed_at_best(failed_groups, limit, confidence)
    if more == 0:
        return None
    needed = "over a million more" if more is None else f"at least {count(more, 'more failed example')}"
    return (
        f"There are too few failed examples for max_false_pass={limit:g}: {_described(failed_groups)}. "
        f"It takes {needed}{_from_where(failed_groups)}, even if none of them passes."
    )


def _described(groups: Array) -> str:
    distinct = len(np.unique(groups))
    return f"{len(groups):,}" + (f" in {count(distinct, 'group')}" if distinct < len(groups) else "")


def _from_where(groups: Array) -> str:
    return " in new groups" if len(np.unique(groups)) < len(groups) else ""


def require_enough(examples: Examples, limit: float, confidence: float) -> None:
    """Refuse examples that are too few for any fit, and say what the limit needs as well."""
    try:
        examples.require_enough()
    except ValueError as error:
        groups = [group for group, gold in zip(examples.groups, examples.gold, strict=True) if not gold]
        if too_few := _too_few(np.array(groups, dtype=int), limit, confidence):
            raise ValueError(f"{error} {too_few}") from error
        raise


@dataclass(frozen=True)
class PassStudy:
    """A fit, before its lines are drawn."""

    table: Table
    candidates: list[_Candidate]
    confidence: float

    def points(self, limit: float) -> list[dict[str, float]]:
        """The best line within this limit, and within some stricter and looser ones."""
        best = (self._within(limit * times) for times in (0.5, 0.75, 1, 1.5, 2, 3, 4))
        points = [candidate.point(index) for candidate, index in filter(None, best)]
        return list({point["passed"]: point for point in points}.values())

    def _within(self, limit: float) -> tuple[_Candidate, int] | None:
        return self._best([(each, each.within(limit)) for each in self.candidates])

    @staticmethod
    def _best(allowed: list[tuple[_Candidate, Array]]) -> tuple[_Candidate, int] | None:
        """The most good work. A tie goes to the first candidate, and to its stricter line."""
        best = [(each, int(lines[each.passed[lines].argmax()])) for each, lines in allowed if lines.size]
        return max(best, key=lambda choice: choice[0].passed[choice[1]], default=None)

    def _refusal(self, limit: float) -> str:
        groups = self.table.groups[~self.table.gold]
        useful = [(each, index) for each in self.candidates for index in each.useful(limit)]
        start, too_few = f"No threshold meets max_false_pass={limit:g}.", _too_few(groups, limit, self.confidence)
        if not useful:
            return too_few or f"{start} These judges cannot tell good work, so more examples would not help."
        each, index = min(useful, key=lambda line: (line[0].false_pass.rate[line[1]], -line[0].passed[line[1]]))
        rate, unrelated = float(each.false_pass.rate[index]), float(each.false_pass.unrelated[index])
        strictest = (
            f"The strictest useful one passes {each.passed[index]:.0%} of the good examples, and {rate:.1%} of the "
            f"failed ones ({_described(groups)}), with a bound of {each.bound[index]:.1%}."
        )
        more = grouped.more_needed(rate, len(groups), unrelated, limit, self.confidence)
        at_best = grouped.more_needed_at_best(groups, limit, self.confidence)
        if more is not None and at_best is not None:
            needed = count(max(more, at_best, 1), "more failed example") + _from_where(groups)
            return f"{start} {strictest} About {needed} would do. Add them, or raise max_false_pass."
        if too_few:
            return f"{too_few} {strictest} If that rate stays, it takes stricter judges too."
        return (
            f"{start} {strictest} At that rate more examples would not help. "
            "Add stricter judges, or raise max_false_pass."
        )

    def _both_limits(self, limit: float, max_error: float) -> tuple[_Candidate, int, float]:
        """The high line that passes the most good work, and then the low line that decides the most."""
        allowed, lows, least = [], {}, 1.0
        for each in self.candidates:
            if not (indexes := _thinned(each.within(limit))).size:
                continue
            highs = each.lines[indexes][:, None]
            pairs = np.minimum(_low_lines(each), highs)
            bounds = _errors(each, self.table.gold, pairs, highs, self.confidence)["error_bound"]
            meeting, least = bounds <= max_error, min(least, bounds.min())
            allowed.append((each, indexes[meeting.any(1)]))
            lows[id(each)] = dict(zip(indexes, np.where(meeting, pairs, -np.inf).max(1), strict=True))
        if (best := self._best(allowed)) is None:
            raise ValueError(
                f"No band meets max_error={max_error:g} and passes good work within max_false_pass={limit:g}. The "
                f"lowest max_error that these {len(self.table.gold)} examples support with it is "
                f"{np.ceil(least * 1000) / 1000:.3f}. Add examples or better judges, or raise max_error."
            )
        return *best, float(lows[id(best[0])][best[1]])

    def fitted(self, max_false_pass: float, max_error: float | None) -> FittedPanel:
        if (best := self._within(max_false_pass)) is None:
            raise ValueError(self._refusal(max_false_pass))
        candidate, index, low = (*best, 0.0) if max_error is None else self._both_limits(max_false_pass, max_error)
        high = float(candidate.lines[index])
        low = min(low, high)
        errors = _errors(candidate, self.table.gold, np.array(low), np.array(high), self.confidence)
        given = {"max_error": max_error, "max_false_pass": max_false_pass, "confidence": self.confidence}
        measured = {name: round(float(value), DIGITS) for name, value in errors.items()} | candidate.point(index)
        # Two lines are a band around their middle. So the file needs no new field that a reader could overlook.
        return FittedPanel(
            weights=self.table.named(candidate.weights),
            bias=round(candidate.bias - (high + low) / 2, DIGITS + 1),
            band=round((high - low) / 2, DIGITS + 1),
            calibration={"examples": len(self.table.gold)} | given | measured,
        )


def study_passes(study: Study, max_judges: int) -> PassStudy:
    """Try the usual weights and the strict ones, each redone in every fold."""
    weighers: list[Weigher] = [study.weigher, partial(weigh_strictly, size=max_judges)]
    return PassStudy(
        study.table, [_candidate(study.table, each, study.confidence) for each in weighers], study.confidence
    )
