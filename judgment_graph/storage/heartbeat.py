"""A sign of life in PostgreSQL. A lock would keep a connection, which behind a pooler is one of a few."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress

from judgment_graph.errors import StorageError
from judgment_graph.storage.database import Database
from judgment_graph.storage.store import PROCESSES, Lock

BEAT_SECONDS, SILENT_SECONDS = 5.0, 30.0
_NOW = "extract(epoch FROM clock_timestamp())"
"""The server's clock is the only one that all processes share."""
_BEAT = (
    f"INSERT INTO judgment_records VALUES ('{PROCESSES}', ?, {_NOW}::text) "
    "ON CONFLICT (collection, key) DO UPDATE SET body = excluded.body"
)
_AGE = f"collection = '{PROCESSES}' AND CASE WHEN collection = '{PROCESSES}' THEN {_NOW} - body::numeric END"
_LAST_BEAT: dict[tuple[int, str, str], float] = {}


def announce(database: Database, location: str, name: str) -> Lock:
    """Beat until the result is released. Short goals in a row share a beat."""
    stopped, key = threading.Event(), (os.getpid(), location, name)

    def beat_if_due() -> None:
        if time.monotonic() - _LAST_BEAT.get(key, -math.inf) >= BEAT_SECONDS:
            database.sql(_BEAT, [name])
            _LAST_BEAT[key] = time.monotonic()

    def keep_beating() -> None:
        while not stopped.wait(BEAT_SECONDS / 5):
            with suppress(StorageError):
                beat_if_due()

    beat_if_due()
    threading.Thread(target=keep_beating, name="judgment_graph heartbeat", daemon=True).start()
    return Lock(stopped.set)


def present(database: Database, names: Collection[str]) -> set[str]:
    query = f"SELECT key FROM judgment_records WHERE key = ANY(?) AND {_AGE} < ?"
    return {name for (name,) in database.sql(query, [list(names), SILENT_SECONDS])}


def drop_silent(database: Database, seconds: float, *, dry_run: bool) -> int:
    """Remove the rows of processes that have been silent for so long, and count them."""
    rows = f"FROM judgment_records WHERE {_AGE} > ?"
    statement = f"SELECT 1 {rows}" if dry_run else f"DELETE {rows} RETURNING 1"
    return len(database.sql(statement, [max(seconds, SILENT_SECONDS)]))
