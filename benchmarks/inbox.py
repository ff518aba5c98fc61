"""Listing questions among many settled ones, a poll among many open ones, and how soon `judgment inbox` is done."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.measure import Row, compared, milliseconds, skipped
from benchmarks.typical import Desk
from judgment_graph import Workspace
from judgment_graph.inbox.request import new_request_id
from judgment_graph.inbox.store import CLOSED, OPEN
from judgment_graph.workspace import store_of
from tests.postgres import scratch_schema


def _copy(workspace: Workspace, location: str, collection: str, original: str, copies: int) -> None:
    """In bulk, because a durable write of each would take minutes."""
    store = store_of(workspace)
    text = json.dumps(store.read(collection, original))
    records = ((key, text.replace(original, key)) for key in map(new_request_id, map(str, range(copies))))
    if workspace.path:
        for key, body in records:
            store.where(collection, key).write_text(body)
        return
    import psycopg

    with psycopg.connect(location) as connection, connection.cursor().copy("COPY judgment_records FROM STDIN") as rows:
        for key, body in records:
            rows.write_row((collection, key, body))


@contextmanager
def filled(url: str | None, pending: int, settled: int) -> Iterator[Workspace]:
    """A scratch workspace: in PostgreSQL if there is a URL, and otherwise a folder."""
    scratch = scratch_schema(url) if url else tempfile.TemporaryDirectory()
    with scratch as location, closing(Workspace.init(location)) as workspace:
        desk = Desk(workspace, InMemorySaver(), attempts=1)
        desk.answer(first := desk.ask("settled"))
        desk.resume()
        _copy(workspace, location, CLOSED, first, settled - 1)
        for number in range(pending):
            desk.ask(f"pending {number}")
        yield workspace


def _listing(url: str | None, measure: str, pending: int, sizes: tuple[int, int], rounds: int) -> Row:
    with ExitStack() as stack:
        listings = [stack.enter_context(filled(url, pending, settled)).inbox.pending for settled in sizes]
        if (found := [len(listing()) for listing in listings]) != [pending, pending]:
            raise RuntimeError(f"Expected {pending} pending questions, and found {found}.")
        times = map(statistics.median, milliseconds(listings, rounds, time.perf_counter))
    return compared(measure, *times, f"among {sizes[1]:,}", "ms", 2)


def pending_rows(
    url: str | None, pending: int = 50, sizes: tuple[int, int] = (100_000, 1_000), rounds: int = 100
) -> list[Row]:
    in_folder, in_postgres = f"**{pending} pending questions** among {sizes[0]:,}, folder", "… in PostgreSQL"
    return [
        _listing(None, in_folder, pending, sizes, rounds),
        _listing(url, in_postgres, pending, sizes, rounds) if url else skipped(in_postgres),
    ]


def _poll(url: str | None, measure: str, sizes: tuple[int, int], rounds: int) -> Row:
    times: list[list[float]] = [[], []]
    with ExitStack() as stack:
        desks = []
        for size in sizes:
            location = stack.enter_context(scratch_schema(url) if url else tempfile.TemporaryDirectory())
            workspace = stack.enter_context(closing(Workspace.init(location)))
            desks.append(desk := Desk(workspace, InMemorySaver(), attempts=1))
            _copy(workspace, location, OPEN, desk.ask("waiting"), size - 2)
        for thread in map("thread {}".format, range(rounds + 1)):
            for desk, taken in zip(desks, times, strict=True):
                desk.answer(desk.ask(thread))
                began = time.perf_counter()
                if desk.resume() != ([thread], [thread]):
                    raise RuntimeError(f"The poll did not continue {thread} exactly once.")
                taken.append(1000 * (time.perf_counter() - began))
    many, few = (statistics.median(taken[1:]) for taken in times)
    return compared(measure, many, few, f"among {sizes[1]:,}", "ms", 2)


def poll_rows(url: str | None, sizes: tuple[int, int] = (10_000, 100), rounds: int = 20) -> list[Row]:
    in_folder, in_postgres = f"**A poll** for one answer among {sizes[0]:,} open questions, folder", "… in PostgreSQL"
    return [
        _poll(None, in_folder, sizes, rounds),
        _poll(url, in_postgres, sizes, rounds) if url else skipped(in_postgres),
    ]


def start_up_rows(pending: int = 50, rounds: int = 7) -> list[Row]:
    with filled(None, pending, 1) as workspace, tempfile.TemporaryDirectory() as cache:
        # Both sides get compiled bytecode, whether or not their installer wrote any.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        commands = [
            ["-m", "judgment_graph.cli", "inbox", "--workspace", str(workspace.path)],
            ["-c", "import langchain.agents"],
        ]
        run = partial(subprocess.run, env=env, check=True, stdout=subprocess.DEVNULL)
        times = milliseconds([partial(run, [sys.executable, *each]) for each in commands], rounds, time.perf_counter)
    return [compared("**`judgment inbox`**, start to exit", *map(min, times), "`import langchain.agents`", "ms", 1 / 3)]
