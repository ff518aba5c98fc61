"""What verdicts on labelled cases show about each judge, and about each pair."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import combinations
from typing import Any

from judgment_graph.judging.evaluating.rates import CONFIDENCE, Rate, holm, p_value, rate_of
from judgment_graph.judging.verdict import Status
from judgment_graph.judging.voting.tally import as_vote
from judgment_graph.llm.usage import Usage, total


@dataclass(frozen=True)
class Item:
    """What is known of a case before any judge has seen it."""

    id: str
    gold: bool
    group: Hashable
    is_biased: bool = False
    is_whole: bool = True


@dataclass(frozen=True)
class Heard:
    """One judge's verdict on one case."""

    status: Status
    reason: str
    usage: Usage
    seconds: float

    @property
    def vote(self) -> bool | None:
        return as_vote(self.status)


@dataclass(frozen=True)
class Miss:
    """A case that a judge did not get right.

    Attributes:
        index: Its position among the examples, from 0.
        id: Its label's or record's id, or else its position from 1.
        gold: What the person said.
        status: The judge's verdict.
        reason: Its reason.
    """

    index: int
    id: str
    gold: bool
    status: str
    reason: str


@dataclass(frozen=True)
class Score:
    """How one judge did. Each share is a float that also has `count`, `of`, and its interval's `low` and `high`.

    Attributes:
        accuracy: The share of all cases that it got right. An error or an abstention is not right.
        false_pass_rate: The share of the failed work that it called met. `None` if no case is of failed work.
        false_failure_rate: The share of the good work that it called unmet, blocked or waiting, or `None`.
        undecided: The share of all cases with no verdict, errors included.
        errors: In how many of those the judge itself failed.
        cost: The US dollars for all its verdicts, or `None` if a price is unknown.
        tokens: The tokens for them.
        seconds: The mean time for one.
        wrong: The false passes, and then the false failures.
        unsettled: The cases with no verdict.
    """

    accuracy: Rate
    false_pass_rate: Rate | None
    false_failure_rate: Rate | None
    undecided: Rate
    errors: int
    cost: float | None
    tokens: int
    seconds: float
    wrong: list[Miss]
    unsettled: list[Miss]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def to_json(self) -> dict[str, Any]:
        """Convert to plain JSON.

        Returns:
            The attributes, with each share as its `rate`, `count`, `of`, `low` and `high`.
        """
        values = {field.name: self[field.name] for field in fields(self)}
        lists = {name: list(map(asdict, self[name])) for name in ("wrong", "unsettled")}
        return {name: value.to_json() if isinstance(value, Rate) else value for name, value in values.items()} | lists


@dataclass(frozen=True)
class Difference:
    """Two judges on the same cases.

    Attributes:
        first: One judge's name.
        second: The other's.
        measure: `accuracy` or `false_pass_rate`.
        difference: The first's share less the second's.
        p_value: How likely so large a difference is by chance, allowing for groups and for the other comparisons.
        is_real: Whether that is below 5%.
    """

    first: str
    second: str
    measure: str
    difference: float
    p_value: float
    is_real: bool


_MEASURES: dict[str, Callable[[Item, Heard], bool | None]] = {
    "accuracy": lambda item, heard: heard.vote is item.gold,
    "false_pass_rate": lambda item, heard: None if item.gold else heard.vote is True,
    "false_failure_rate": lambda item, heard: heard.vote is False if item.gold else None,
    "undecided": lambda item, heard: heard.vote is None,
}
"""Whether a case counts towards each share, or `None` if the share is not of such cases."""


def _hits(measure: str, items: Sequence[Item], verdicts: Sequence[Heard]) -> list[tuple[Hashable, bool]]:
    hits = ((item.group, _MEASURES[measure](item, heard)) for item, heard in zip(items, verdicts, strict=True))
    return [(group, hit) for group, hit in hits if hit is not None]


def score_of(items: Sequence[Item], verdicts: Sequence[Heard]) -> Score:
    rates: dict[str, Any] = {measure: rate_of(_hits(measure, items, verdicts)) for measure in _MEASURES}
    pairs, spent = list(enumerate(zip(items, verdicts, strict=True))), total(heard.usage for heard in verdicts)
    misses = [
        (h.vote, Miss(n, item.id, item.gold, h.status, h.reason)) for n, (item, h) in pairs if h.vote is not item.gold
    ]
    return Score(
        **rates,
        errors=sum(heard.status == "error" for heard in verdicts),
        cost=spent["cost"],
        tokens=spent["total_tokens"],
        seconds=sum(heard.seconds for heard in verdicts) / len(verdicts),
        wrong=[miss for said in (True, False) for vote, miss in misses if vote is said],
        unsettled=[miss for vote, miss in misses if vote is None],
    )


def differences(items: Sequence[Item], verdicts: Mapping[str, Sequence[Heard]]) -> list[Difference]:
    """Each pair of judges, on accuracy and on false passes."""
    found: list[Difference] = []
    for measure in ("accuracy", "false_pass_rate"):
        hits = {name: _hits(measure, items, heard) for name, heard in verdicts.items()}
        pairs = [(first, second) for first, second in combinations(hits, 2) if hits[first]]
        gaps = [[(group, a - b) for (group, a), (_, b) in zip(hits[x], hits[y], strict=True)] for x, y in pairs]
        for pair, gap, p in zip(pairs, gaps, holm(list(map(p_value, gaps))), strict=True):
            found.append(Difference(*pair, measure, sum(each for _, each in gap) / len(gap), p, p < 1 - CONFIDENCE))
    return found
