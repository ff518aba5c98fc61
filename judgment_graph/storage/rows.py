"""Run-time records that need transactions and ordered reads: JSON values under ASCII keys, in collections."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from judgment_graph.errors import StorageError, refuse_newer
from judgment_graph.storage.files import sqlite_file

FORMAT = 1
AFTER_ALL = "\x7f"
"""It sorts after every key."""
_SCHEMA = "CREATE TABLE records (collection TEXT, key TEXT, body TEXT, PRIMARY KEY (collection, key))"
_NO_LIMIT = 2**62
_AT_ONCE = 300
"""Rows in one statement. Older SQLite takes 999 values."""
_WRITING: defaultdict[tuple[int, Path], threading.Lock] = defaultdict(threading.Lock)
"""SQLite's own waiting is a poll, in which a thousand threads would starve each other."""
Execute = Callable[[str, Sequence[Any]], Sequence[Any]]


def _parsed(body: str, collection: str, key: str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"The row {collection}/{key} is damaged: {error}.") from error


def _batches(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    """The keys in sorted batches, so that two writers lock the same rows in the same order."""
    keys = sorted(keys)
    return (keys[at : at + _AT_ONCE] for at in range(0, len(keys), _AT_ONCE))


class Rows:
    """Reads and writes one table of records.

    The SQL suits SQLite and PostgreSQL alike, and every statement uses the primary key.
    """

    def __init__(self, execute: Execute, table: str = "records", writes_if: str = "1 = 1") -> None:
        """`writes_if` is SQL for a condition without which no write has any effect."""
        self._sql, self._table, self._writes_if = execute, table, writes_if
        self._one = f"FROM {table} WHERE collection = ? AND key = ?"
        self._range = f"FROM {table} WHERE collection = ? AND key >= ? AND key < ?"

    def _among(self, keys: Sequence[str]) -> str:
        return f"FROM {self._table} WHERE collection = ? AND key IN ({', '.join('?' * len(keys))})"

    def _bodies(self, collection: str, keys: Sequence[str]) -> dict[str, str]:
        """The stored text of each of these rows that there is."""
        found = (self._sql(f"SELECT key, body {self._among(some)}", (collection, *some)) for some in _batches(keys))
        return {key: body for rows in found for key, body in rows}

    def get(self, collection: str, key: str) -> Any:
        return self.get_many(collection, [key]).get(key)

    def get_many(self, collection: str, keys: Sequence[str]) -> dict[str, Any]:
        return {key: _parsed(body, collection, key) for key, body in self._bodies(collection, keys).items()}

    def _upsert(self, collection: str, bodies: Mapping[str, str], new_body: str) -> None:
        for keys in _batches(list(bodies)):
            self._sql(
                f"INSERT INTO {self._table} (collection, key, body) "
                f"SELECT * FROM (VALUES {', '.join(['(?, ?, ?)'] * len(keys))}) AS given WHERE {self._writes_if} "
                f"ON CONFLICT (collection, key) DO UPDATE SET body = {new_body}",
                [part for key in keys for part in (collection, key, bodies[key])],
            )

    def _put_bodies(self, collection: str, bodies: Mapping[str, str]) -> None:
        self._upsert(collection, bodies, "excluded.body")

    def _delete(self, rows: str, values: Sequence[str]) -> None:
        self._sql(f"DELETE {rows} AND {self._writes_if}", values)

    def put(self, collection: str, key: str, value: object) -> None:
        self.put_many(collection, {key: value})

    def put_many(self, collection: str, values: Mapping[str, object]) -> None:
        self._put_bodies(collection, {key: json.dumps(value) for key, value in values.items()})

    def add(self, collection: str, amounts: Mapping[str, int]) -> None:
        """Add to whole numbers. Writers need not take turns for this."""
        total = f"CAST({self._table}.body AS BIGINT) + CAST(excluded.body AS BIGINT)"
        self._upsert(collection, {key: str(amount) for key, amount in amounts.items()}, f"CAST({total} AS TEXT)")

    def delete_many(self, collection: str, keys: Sequence[str]) -> None:
        for some in _batches(keys):
            self._delete(self._among(some), (collection, *some))

    def delete(self, collection: str, key: str) -> None:
        self._delete(self._one, (collection, key))

    def move(self, source: str, target: str, key: str) -> None:
        self._sql(
            f"INSERT INTO {self._table} (collection, key, body) SELECT ?, key, body {self._one} "
            f"AND {self._writes_if} ON CONFLICT (collection, key) DO UPDATE SET body = excluded.body",
            (target, source, key),
        )
        self.delete(source, key)

    def keys(self, collection: str, prefix: str = "", below: str = AFTER_ALL) -> list[str]:
        stop = min(prefix + AFTER_ALL, below)
        return [key for (key,) in self._sql(f"SELECT key {self._range} ORDER BY key", (collection, prefix, stop))]

    def unparsed(self, collection: str, prefix: str, limit: int | None) -> dict[str, Callable[[], Any]]:
        """For each key in order, a function that gives its value, so that one damaged row hides no other."""
        values = collection, prefix, prefix + AFTER_ALL, limit or _NO_LIMIT
        found = self._sql(f"SELECT key, body {self._range} ORDER BY key LIMIT ?", values)
        return {key: partial(_parsed, body, collection, key) for key, body in found}

    def scan(
        self,
        collection: str,
        prefix: str = "",
        limit: int | None = None,
        *,
        start: str = "",
        stop: str = AFTER_ALL,
        holding: Sequence[str] = (),
    ) -> dict[str, Any]:
        """The values under a prefix, from the highest key down. What follows the prefix is from `start`, below `stop`.

        `holding` are texts that must each be in the value as it is stored.
        """
        texts = [json.dumps(text)[1:-1] for text in holding]
        values = (collection, prefix + start, prefix + stop, *texts, min(limit or _NO_LIMIT, _NO_LIMIT))
        holds = " AND replace(body, ?, '') <> body" * len(texts)
        found = self._sql(f"SELECT key, body {self._range}{holds} ORDER BY key DESC LIMIT ?", values)
        return {key: _parsed(body, collection, key) for key, body in found}

    def count_each(
        self, collection: str, prefixes: Sequence[str], start: str = "", stop: str = AFTER_ALL
    ) -> dict[str, int]:
        """How many keys start with each prefix, of those that have any. `start` and `stop` are as for `scan`."""
        counts: dict[str, int] = {}
        for some in _batches(prefixes):
            selects = " UNION ALL ".join(f"SELECT {at}, count(*) {self._range}" for at in range(len(some)))
            values = [value for prefix in some for value in (collection, prefix + start, prefix + stop)]
            counts |= {some[at]: size for at, size in self._sql(selects, values) if size}
        return counts

    def drop(self, collection: str, prefix: str) -> None:
        self._delete(self._range, (collection, prefix, prefix + AFTER_ALL))

    def drop_zeros(self, collection: str, prefix: str) -> None:
        self._delete(f"{self._range} AND body = '0'", (collection, prefix, prefix + AFTER_ALL))

    def collections(self) -> list[str]:
        return sorted(name for (name,) in self._sql(f"SELECT DISTINCT collection FROM {self._table}", ()))


@contextmanager
def sqlite_rows(path: Path, *, write: bool) -> Iterator[Rows]:
    """Open a SQLite file for one transaction.

    Each has a connection of its own, so that threads, forks and a replaced folder need no care.
    """
    if not write and not path.exists():
        yield Rows(lambda *_: [])
        return
    try:
        with (
            _WRITING[os.getpid(), path] if write else nullcontext(),
            closing(sqlite3.connect(sqlite_file(path), timeout=60, isolation_level=None)) as connection,
        ):
            connection.execute("PRAGMA secure_delete = ON")  # What is forgotten must not stay in a free page.
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            [version] = connection.execute("PRAGMA user_version").fetchone()
            refuse_newer(path, version, FORMAT)
            if write and not version:
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            yield Rows(lambda sql, values: connection.execute(sql, values).fetchall() if write or version else [])
            connection.commit()
    except sqlite3.Error as error:
        raise StorageError(f"Cannot {'write' if write else 'read'} {path}: {error}.") from error
