"""A row of the table that `python -m benchmarks` prints, and timing in alternating rounds."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

HEADER = ("Measure", "Ours", "Against", "Ratio", "Target", "Result")


class Row(NamedTuple):
    measure: str
    ours: str = ""
    against: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""


def result(met: bool) -> str:
    return "met" if met else "missed"


def _figure(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
    return f"{digits} {unit}".strip()


def compared(measure: str, ours: float, other: float, who: str, unit: str = "", limit: float | None = None) -> Row:
    """`limit` is the highest ratio that meets the target."""
    row = Row(measure, _figure(ours, unit), f"{_figure(other, unit)}, {who}", f"{ours / other:#.3g}")
    return row if limit is None else row._replace(target=f"≤ {limit:.3g}", result=result(ours / other <= limit))


def skipped(measure: str) -> Row:
    return Row(measure, result="skipped: JUDGMENT_TEST_POSTGRES is not set")


@contextmanager
def settled_heap() -> Iterator[None]:
    """Collecting what the imports left takes longer than most rounds, and would land on one side by chance."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def milliseconds(
    sides: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float] = time.process_time
) -> list[list[float]]:
    """Each side's times. The sides take turns, so that a busy machine slows them alike, after one untimed turn."""
    for side in sides:
        side()
    times: list[list[float]] = [[] for _ in sides]
    with settled_heap():
        for _ in range(rounds):
            for side, taken in zip(sides, times, strict=True):
                gc.collect()
                gc.freeze()  # Scripted models keep every call.
                began = clock()
                side()
                taken.append(1000 * (clock() - began))
    return times
