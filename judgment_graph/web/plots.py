"""The geometry of a bar plot. Places are percentages, so that it fits any width and its text keeps its size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

_ALL_LABELS, _SOME_LABELS = 10, 4


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    values: Sequence[int]
    links: Sequence[str]
    """For each value, where the goals behind it are listed."""


@dataclass(frozen=True)
class Plot:
    title: str
    summary: str
    """What the plot shows, in a sentence."""
    across: str
    labels: Sequence[str]
    series: Sequence[Series]

    @property
    def highest(self) -> int:
        return max(map(sum, zip(*(series.values for series in self.series), strict=True)), default=0)

    @property
    def ticks(self) -> range:
        """Whole, round steps, at most four, that reach the highest bar."""
        top = max(self.highest, 1)
        unit = 10 ** max(math.floor(math.log10(top / 4)), 0)
        step = next(unit * factor for factor in (1, 2, 5, 10) if 4 * unit * factor >= top)
        return range(0, top + step, step)

    def lines(self) -> list[tuple[int, float]]:
        ticks = self.ticks
        return [(tick, round(100 - 100 * tick / ticks[-1], 2)) for tick in ticks]

    def bars(self) -> list[Mapping[str, object]]:
        slot, scale = 100 / len(self.labels), 100 / self.ticks[-1]
        return [
            {
                "x": round(slot * (at + 0.15), 2),
                "y": round(100 - scale * top, 2),
                "width": round(slot * 0.7, 2),
                "height": round(scale * series.values[at], 2),
                "colour": series.colour,
                "link": series.links[at],
                "says": f"{self.across} {label}, {series.name.lower()}: {series.values[at]:,}",
            }
            for at, label in enumerate(self.labels)
            for series, top in zip(self.series, accumulate(s.values[at] for s in self.series), strict=True)
            if series.values[at]
        ]

    def marks(self) -> list[tuple[str, float]]:
        """As many labels as fit a phone, ending with the last."""
        size = len(self.labels)
        fits = size <= _ALL_LABELS and max(map(len, self.labels)) <= 3
        every = 1 if fits else math.ceil(size / _SOME_LABELS)
        return [(self.labels[at], round(100 * (at + 0.5) / size, 2)) for at in range(size - 1, -1, -every)]
