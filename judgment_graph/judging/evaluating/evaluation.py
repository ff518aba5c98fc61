"""The result of `evaluate`, and its report in plain text."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from judgment_graph._util.text import count, one_line, some
from judgment_graph.inbox.display import as_dollars
from judgment_graph.judging.evaluating.rates import Rate
from judgment_graph.judging.evaluating.scores import Difference, Heard, Item, Score, differences, score_of

LISTED = 10
"""How many of a judge's wrong cases, and how many differences, the text has."""
_MEASURES = {"accuracy": "accuracy", "false_pass_rate": "false passes"}


def rate_as_text(rate: Rate | None) -> str:
    return "-" if rate is None else f"{rate:.1%} ({rate.low:.1%} to {rate.high:.1%})"


def _judge_lines(name: str, score: Score) -> Iterator[str]:
    yield f"\n{one_line(name, 100)}"
    rates = {
        "Accuracy": (score.accuracy, "cases"),
        "False passes": (score.false_pass_rate, "failed cases"),
        "False failures": (score.false_failure_rate, "good cases"),
        "Undecided": (score.undecided, "cases"),
    }
    for label, (rate, of) in rates.items():
        counts = "" if rate is None else f"{rate.count} of {rate.of} {of}"
        yield f"  {label:<16}{rate_as_text(rate):<28}{counts}".rstrip()
    cost = "an unknown price" if score.cost is None else as_dollars(score.cost) if score.cost else "$0"
    yield f"  {'Cost':<16}{cost} for {count(score.tokens, 'token')}, and {score.seconds:.2f} s a verdict"
    if error := next((miss for miss in score.unsettled if miss.status == "error"), None):
        yield f"  It failed {count(score.errors, 'time')}, first with: {one_line(error.reason, 300)}"
    for miss in score.wrong[:LISTED]:
        yield f"  False {'failure' if miss.gold else 'pass'} on {one_line(miss.id, 60)}: {one_line(miss.reason, 160)}"
    if len(score.wrong) > LISTED:
        yield f"  And {len(score.wrong) - LISTED:,} more."


def _difference_line(each: Difference) -> str:
    first, second = (one_line(name, 60) for name in (each.first, each.second))
    gap = f"{abs(each.difference) * 100:.1f} points {'higher' if each.difference > 0 else 'lower'} for {first}"
    ending = "They really differ" if each.is_real else "That could be chance"
    return f"{first} and {second}, {_MEASURES[each.measure]}: " + (
        f"{gap}. {ending} (p = {each.p_value:.2g})." if each.difference else "the same."
    )


class Evaluation:
    """How some judges did on the same labelled cases. As text, it is a report.

    Attributes:
        scores: Each judge's `Score`, by name.
        differences: For each pair of judges, whether their accuracy and their false passes really differ.
        votes: `(votes_by_name, gold)` for each case, as `Panel.fit` takes them.
        groups: Each case's group, for the same.
        caveats: Plain sentences on what these figures may not show.
        reused: How many verdicts came from an earlier run, and were not paid for again.
    """

    def __init__(self, items: Sequence[Item], verdicts: Mapping[str, Sequence[Heard]], reused: int) -> None:
        self.scores = {name: score_of(items, heard) for name, heard in verdicts.items()}
        self.differences, self.reused = differences(items, verdicts), reused
        self.votes = [
            ({name: heard[n].vote for name, heard in verdicts.items()}, item.gold) for n, item in enumerate(items)
        ]
        self.groups: list[Hashable] = [item.group for item in items]
        self.caveats = []
        if biased := sum(item.is_biased for item in items):
            why = "so these shares may not hold for all of your agent's work"
            self.caveats.append(f"{biased:,} of {count(len(items), 'label')} were not drawn at random, {why}.")
        if cut := [item.id for item in items if not item.is_whole]:
            lost = "lack long texts or large keys of the state, which a judge may have needed"
            self.caveats.append(f"The labels of {count(len(cut), 'case')} {lost}: {some(cut)}.")
        if all(item.gold for item in items):
            self.caveats.append("No case is of failed work, so nothing is known about false passes.")

    def to_json(self) -> dict[str, Any]:
        """Convert to plain JSON, as `judgment eval --json` prints it.

        Returns:
            `scores`, `differences`, `caveats` and `reused`, and the number of `examples` and of `groups`.
        """
        return {
            "examples": len(self.votes),
            "groups": len(set(self.groups)),
            "scores": {name: score.to_json() for name, score in self.scores.items()},
            "differences": list(map(asdict, self.differences)),
            "caveats": self.caveats,
            "reused": self.reused,
        }

    def __str__(self) -> str:
        failed, groups = sum(not gold for _, gold in self.votes), count(len(set(self.groups)), "group")
        lines = [f"{count(len(self.votes), 'case')} in {groups}, {failed:,} of them failed work. Intervals are at 95%."]
        if self.reused:
            lines.append(f"{count(self.reused, 'verdict')} came from an earlier run.")
        lines += [line for name, score in self.scores.items() for line in _judge_lines(name, score)]
        if surest := sorted(self.differences, key=lambda each: each.p_value):
            lines += ["", *map(_difference_line, surest[:LISTED])]
        if rest := surest[LISTED:]:
            lines.append(f"Of {len(rest):,} more comparisons, {sum(each.is_real for each in rest):,} are real.")
        return "\n".join([*lines, *(f"Caveat: {caveat}" for caveat in self.caveats)])
