"""What one typical goal costs on PostgreSQL: three attempts, one question, and one answer that becomes a lesson."""

import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from benchmarks.typical import Desk, desk_in_postgres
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

    with ExitStack() as files, patch.object(psycopg.Connection, "connect", tracing), desk_in_postgres(url, 2) as desk:
        yield desk
        for number, (connection, file) in enumerate(traces):
            connection.pgconn.untrace()
            file.seek(0)
            trace = file.read()
            counts = {name: len(re.findall(pattern, trace)) for name, pattern in _MESSAGES.items()}
            costs["workspace" if number else "checkpointer"].update(counts)  # The workspace connects on first use.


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
