"""Labelled votes, checked and made ready for fitting."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from judgment_graph._util.validation import plain_bool
from judgment_graph.judging.voting.tally import read_vote

MIN_EXAMPLES, MIN_PER_CLASS = 20, 5
Example = tuple[Mapping[str, Any], bool]


@dataclass(frozen=True)
class Examples:
    names: list[str]
    votes: list[list[bool | None]]
    gold: list[bool]
    groups: list[int]

    def require_enough(self) -> None:
        if len(self.gold) < MIN_EXAMPLES:
            raise ValueError(f"There are too few examples: {len(self.gold)}, and a fit needs {MIN_EXAMPLES}.")
        if len(set(self.gold)) == 1:
            raise ValueError(f"The examples have only one class: every label is {self.gold[0]}. A fit needs both.")
        for label in (True, False):
            groups = {group for group, gold in zip(self.groups, self.gold, strict=True) if gold is label}
            if len(groups) < MIN_PER_CLASS:
                raise ValueError(
                    f"There are too few examples labelled {label}: {len(groups)}, counting each group once, "
                    f"and a fit needs {MIN_PER_CLASS}."
                )
        for column, name in enumerate(self.names):
            if all(row[column] is None for row in self.votes):
                raise ValueError(f"The judge {name!r} has no vote in any example.")


def read_examples(names: Sequence[str], examples: Iterable[Example], groups: Iterable[Hashable] | None) -> Examples:
    """Check `(votes, gold)` pairs. A judge that one leaves out has abstained, and other judges' votes are ignored."""
    votes, labels = [], []
    for number, example in enumerate(examples, 1):
        if not isinstance(example, tuple | list) or len(example) != 2 or not isinstance(example[0], Mapping):
            raise ValueError(f"Example {number} must be (votes by name, gold), got {reprlib.repr(example)}.")
        if not isinstance(gold := plain_bool(example[1]), bool):
            raise ValueError(f"Example {number}: gold is True or False, got {reprlib.repr(gold)}.")
        try:
            votes.append([read_vote(example[0].get(name)) for name in names])
        except ValueError as error:
            raise ValueError(f"Example {number}: {error}") from error
        labels.append(gold)
    keys = list(range(len(labels)) if groups is None else groups)
    if len(keys) != len(labels):
        raise ValueError(f"There are {len(labels)} examples and {len(keys)} groups. Give one for each example.")
    numbers: dict[Hashable, int] = {}
    return Examples(list(names), votes, labels, [numbers.setdefault(key, len(numbers)) for key in keys])
