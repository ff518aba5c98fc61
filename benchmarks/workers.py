"""Worker processes that share the answered threads of one PostgreSQL workspace and checkpointer."""

import multiprocessing
import time
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing.managers import SyncManager
from threading import Barrier
from typing import NamedTuple

from benchmarks.cost import Curves
from benchmarks.measure import Row, result, skipped
from benchmarks.typical import desk_in_postgres
from judgment_graph.workspace import questions_of
from tests.postgres import scratch_schema

SLEEP = 0.2
_WAIT_SECONDS = 300


class Outcome(NamedTuple):
    exactly_once: int
    """Threads whose agent ran once, and that one worker reported as satisfied."""
    left_open: int
    per_second: float


def _prepare(url: str, threads: list[str]) -> None:
    with desk_in_postgres(url, attempts=1) as desk:
        for question in [desk.ask(thread) for thread in threads]:
            desk.answer(question)


def _work(url: str, sleep: float, start: Barrier) -> tuple[list[str], list[str]]:
    with desk_in_postgres(url, attempts=1, sleep=sleep) as desk:
        start.wait(_WAIT_SECONDS)
        return desk.resume()


class Crew:
    """The processes serve every run, so that no run's time includes their imports."""

    def __init__(self, server: str, pool: Executor, size: int, manager: SyncManager) -> None:
        self._server, self._pool, self._size, self._manager = server, pool, size, manager

    def run(self, workers: int, threads: int, sleep: float = 0) -> Outcome:
        names = [f"thread {number}" for number in range(threads)]
        with scratch_schema(self._server) as url, desk_in_postgres(url, attempts=1, create=True) as desk:
            list(self._pool.map(_prepare, [url] * self._size, [names[n :: self._size] for n in range(self._size)]))
            start = self._manager.Barrier(workers + 1)
            working = [self._pool.submit(_work, url, sleep, start) for _ in range(workers)]
            start.wait(_WAIT_SECONDS)
            began = time.perf_counter()
            reports = [future.result() for future in working]
            seconds = time.perf_counter() - began
            left_open = len(questions_of(desk.workspace).open())
        ran, satisfied = (Counter(name for part in parts for name in part) for parts in zip(*reports, strict=True))
        return Outcome(sum(ran[name] == satisfied[name] == 1 for name in names), left_open, threads / seconds)


def worker_rows(
    url: str | None, threads: int = 2_000, counts: tuple[int, ...] = (1, 2, 4, 8), sample: int = 160
) -> tuple[list[Row], Curves]:
    """The most workers get `threads`. Each point of the curves gets `sample`, or fewer if the agent sleeps."""
    most = max(counts)
    measure = f"**{most} workers**, {threads:,} answered threads, PostgreSQL"
    if not url:
        return [skipped(measure)], {}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(most, context) as pool, context.Manager() as manager:
        crew = Crew(url, pool, most, manager)
        whole = crew.run(most, threads)
        sizes = {"instant agent": (0, dict.fromkeys(counts, sample))}
        sizes[f"agent takes {SLEEP:g} s"] = (SLEEP, {count: sample * count // most for count in counts})
        curves: Curves = {name: {} for name in sizes}
        met = whole[:2] == (threads, 0)
        for count in counts:
            for name, (sleep, size) in sizes.items():
                outcome = crew.run(count, size[count], sleep)
                curves[name][count] = outcome.per_second
                met &= outcome[:2] == (size[count], 0)
    rows = [
        Row(measure, f"{whole.exactly_once:,} continued once", target="all", result=result(met)),
        Row("… threads a second", f"{whole.per_second:.0f}"),
    ]
    for name, curve in curves.items():
        figures = " / ".join(f"{rate:.1f}" for rate in curve.values())
        rows.append(Row(f"… at {' / '.join(map(str, counts))} workers, {name}", figures))
    return rows, curves
