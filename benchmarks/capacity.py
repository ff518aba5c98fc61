"""What one typical goal costs: three attempts, one question, and one answer that becomes a lesson."""

import os
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.typical import Desk, desk_in_postgres
from judgment_graph import Workspace
from tests.postgres import scratch_schema

Costs = dict[str, Counter[str]]
_TABLES = {
    "checkpointer": ("checkpoints", "checkpoint_blobs", "checkpoint_writes"),
    "workspace": ("judgment_records", "judgment_files"),
}
# The server's messages in libpq's trace. "I" says that no transaction is open any longer.
_MESSAGES = {
    "statements": rb"\tB\t\d+\tCommandComplete\t",
    "round trips": rb"\tB\t\d+\tReadyForQuery\t",
    "transactions": rb"\tB\t\d+\tReadyForQuery\t I",
}


def _pursue(desk: Desk, threads: range) -> None:
    for thread in map(str, threads):
        desk.answer(desk.ask(thread))
        if desk.resume() != ([thread], [thread]):
            raise RuntimeError(f"Thread {thread} was not continued exactly once.")


def _stored(url: str, part: str) -> Counter[str]:
    import psycopg

    sizes: Counter[str] = Counter()
    with psycopg.connect(url) as connection:
        for table in _TABLES[part]:
            [(rows, disk)] = connection.execute(
                f"SELECT coalesce(sum(pg_column_size(t.*)), 0), pg_total_relation_size('{table}') FROM {table} t"
            )
            sizes.update({"bytes in rows": rows, "bytes on disk": disk})
    return sizes


@contextmanager
def _traced(url: str, costs: Costs) -> Iterator[Desk]:
    """Counts on our own connections, since the server's statistics would include its other clients."""
    import psycopg

    connect, traces = psycopg.Connection.connect, []

    def tracing(*args: Any, **options: Any) -> Any:
        connection = connect(*args, **options)
        file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        connection.pgconn.trace(file.fileno())
        traces.append((connection, file))
        return connection

    def counted() -> Costs:
        found: Costs = {part: Counter() for part in _TABLES}
        for number, (connection, file) in enumerate(traces):
            connection.pgconn.untrace()  # Which flushes it.
            trace = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
            counts = {name: len(re.findall(pattern, trace)) for name, pattern in _MESSAGES.items()}
            found["workspace" if number else "checkpointer"].update(counts)  # The workspace connects on first use.
        return found

    with ExitStack() as files, patch.object(psycopg.Connection, "connect", tracing), desk_in_postgres(url, 2) as desk:
        _pursue(desk, range(-1, 0))  # Connecting is paid once in a process, and not for each goal.
        before = counted()
        for connection, file in traces:
            connection.pgconn.trace(file.fileno())
        yield desk
        costs |= {part: counts - before[part] for part, counts in counted().items()}


def typical_costs(server: str, goals: int = 200) -> tuple[float, Costs]:
    """CPU milliseconds in this process, and what the checkpointer and the workspace each do and store, for one goal."""
    with scratch_schema(server) as url:
        with desk_in_postgres(url, attempts=2, create=True) as desk:
            _pursue(desk, range(1))
            before, began = {part: _stored(url, part) for part in _TABLES}, time.process_time()
            _pursue(desk, range(1, goals + 1))
            cpu = 1000 * (time.process_time() - began) / goals
        sizes = {part: _stored(url, part) - before[part] for part in _TABLES}
        costs: Costs = {part: Counter() for part in _TABLES}
        if sys.platform == "linux":  # psycopg traces nowhere else.
            with _traced(url, costs) as desk:
                _pursue(desk, range(goals + 1, goals + 2))
    for part, size in sizes.items():
        costs[part].update({name: total // goals for name, total in size.items()})
    return cpu, costs


def capacity_lines(url: str | None, goals: int = 200) -> list[str]:
    if not url:
        return ["A typical goal on PostgreSQL: skipped, because JUDGMENT_TEST_POSTGRES is not set."]
    cpu, costs = typical_costs(url, goals)
    return [
        "A typical goal on PostgreSQL (three attempts, one question, one answer):\n",
        f"- CPU in the worker: {cpu:.0f} ms",
        *(
            f"- The {part}: {', '.join(f'{value:,} {name}' for name, value in cost.items())}"
            for part, cost in costs.items()
        ),
    ]


def folder_lines(goals: int = 200) -> list[str]:
    """The same goal with a folder workspace and `SqliteSaver`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, threads = Path(scratch, ".judgment"), Path(scratch, "threads.sqlite")
        with closing(sqlite3.connect(threads, check_same_thread=False)) as connection:
            _pursue(desk := Desk(Workspace.init(folder), SqliteSaver(connection), attempts=2), range(1))
            began, cpu = time.perf_counter(), time.process_time()
            _pursue(desk, range(1, goals + 1))
            wall, cpu = (1000 * spent / goals for spent in (time.perf_counter() - began, time.process_time() - cpu))
        sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
        return [
            "The same goal with a folder workspace and `SqliteSaver`:\n",
            f"- CPU: {cpu:.0f} ms, in {wall:.0f} ms of wall time",
            f"- The checkpointer: {threads.stat().st_size // (goals + 1):,} bytes",
            f"- The workspace: {sum(sizes) // (goals + 1):,} bytes, in {len(sizes) / (goals + 1):.1f} files",
        ]
