"""Reading the journal among few goals and among many, what a goal writes, and an idle tab's poll."""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any
from unittest.mock import patch

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import inbox
from benchmarks.measure import HEADER, Row, compared, milliseconds, result, skipped
from benchmarks.table import print_table
from judgment_graph import Policy, Workspace, goal_loop
from judgment_graph.journal.tables import head_key, reading, writing
from judgment_graph.testing import ScriptedJudge
from judgment_graph.workspace import store_of
from tests.postgres import VARIABLE, scratch_schema
from tests.review import serving

_DAYS, _RARE = 90, 50


def _pursue(workspace: Workspace, attempts: int) -> str:
    policy = Policy(max_attempts=attempts, stall_after=None, backoff_seconds=0.001)
    judge, options = ScriptedJudge([False] * (attempts - 1) + [True]), {"checkpointer": InMemorySaver()}
    loop = goal_loop(lambda state: {"messages": [("ai", "Done.")]}, None, judge, policy, workspace=workspace, **options)
    return str(
        loop.invoke({"goal": "Write the report."}, {"configurable": {"thread_id": "t"}})["judgment"]["run"]["id"]
    )


@contextmanager
def filled(url: str | None, goals: int) -> Iterator[Workspace]:
    """Copies of a real goal's record, over 90 days. The oldest 50 are blocked, and of a loop of their own."""
    scratch, chance = scratch_schema(url) if url else tempfile.TemporaryDirectory(), random.Random(0)
    with scratch as location, closing(Workspace.init(location)) as workspace:
        id = _pursue(workspace, 1)
        with reading(store_of(workspace)) as tables:
            head, [attempt] = tables.heads([id])[0], tables.attempts(id)
        for first in range(1, goals, 2000):
            numbers = range(first, min(first + 2000, goals))
            with writing(store_of(workspace), "copies") as tables:
                tables.fetch(head_key(f"{number:012x}") for number in numbers)
                for number in numbers:
                    is_rare, id = number >= goals - _RARE, f"{number:012x}"
                    status = "blocked" if is_rare else chance.choice(["satisfied"] * 4 + ["exhausted"])
                    names = {
                        "loop": "rare" if is_rare else chance.choice("abc"),
                        "domain": f"tenant {chance.randrange(20)}",
                    }
                    when = dict.fromkeys(("started", "ended"), head.started - timedelta(days=_DAYS * number / goals))
                    tables.put(head.model_copy(update={"id": id, "thread_id": id, "status": status, **names, **when}))
                    tables.put_attempt(id, attempt)
        yield workspace


def _row(measure: str, sides: Sequence[Callable[[], object]], other: str, rounds: int) -> Row:
    return compared(measure, *map(statistics.median, milliseconds(sides, rounds, time.perf_counter)), other, "ms", 2)


def _reading_rows(url: str | None, sizes: tuple[int, int, int], rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        many, some, few = (stack.enter_context(filled(url, goals)) for goals in sizes)
        filters: dict[str, dict[str, Any]] = {
            f"**The latest 50 goals** among {sizes[0]:,}": {},
            "… with a rare status": {"status": "blocked"},
            "… with a rare loop, and a status": {"loop": "rare", "status": "blocked"},
        }
        for measure, given in filters.items():
            sides = [partial(workspace.goals.list, **given) for workspace in (many, few)]
            if [len(side()) for side in sides] != [_RARE, _RARE]:
                raise RuntimeError(f"{measure} did not find {_RARE} goals.")
            yield _row(measure, sides, f"among {sizes[2]:,}", rounds)
        clients = [stack.enter_context(serving(workspace)) for workspace in (many, some)]
        pages = {"The Goals page": "/goals", "… of the last 12 hours": "/goals?since=12h", "The Overview": "/overview"}
        for measure, address in pages.items():
            sides = [partial(lambda client, at: client.get(at).raise_for_status(), each, address) for each in clients]
            yield _row(measure, sides, f"at {sizes[1]:,}", rounds)


def _writes_row(url: str | None) -> Row:
    with filled(url, 1) as workspace, patch.object(store := store_of(workspace), "rows", wraps=store.rows) as rows:
        counts = []
        for attempts in (1, 11):
            rows.reset_mock(), _pursue(workspace, attempts)
            counts.append(sum(bool(call.args) for call in rows.call_args_list))  # A read names nothing that it changes.
    each = (counts[1] - counts[0]) / 10
    return Row(
        "Writes for each attempt",
        f"{each:g}, and {counts[0] - 1} for a goal",
        target="1",
        result=result(each == 1),
    )


def _polling_row(url: str | None, questions: int, rounds: int) -> Row:
    with inbox.filled(url, 1, 1) as workspace:
        store, [first] = store_of(workspace), workspace.inbox.pending()
        for id in (f"{number:06x}-0" for number in range(questions - 1)):
            store.write("inbox/open", id, first.model_dump(mode="json") | {"id": id})
        time.sleep(2)  # A folder that has just changed is not trusted.
        with serving(workspace) as client, patch("judgment_graph.web.app.REDRAW_SECONDS", 10**12):
            poll = partial(client.get, "/", headers={"If-None-Match": client.get("/").headers["ETag"]})
            if poll().status_code != 304:
                raise RuntimeError("The page was drawn again, though nothing had changed.")
            times = map(statistics.median, milliseconds([poll, workspace.inbox.pending], rounds, time.perf_counter))
    return compared(f"An idle tab's poll, {questions:,} questions", *times, "reading them", "ms")


def journal_rows(
    url: str | None, sizes: tuple[int, int, int] = (100_000, 10_000, 1_000), questions: int = 5_000, rounds: int = 30
) -> list[Row]:
    """For a folder, or with a URL for PostgreSQL."""
    return [*_reading_rows(url, sizes, rounds), _writes_row(url), _polling_row(url, questions, rounds)]


if __name__ == "__main__":
    argparse.ArgumentParser("python -m benchmarks.journal", description=__doc__).parse_args()
    print_table(HEADER, journal_rows(None))
    print_table(HEADER, journal_rows(url) if (url := os.environ.get(VARIABLE)) else [skipped("In PostgreSQL")])
