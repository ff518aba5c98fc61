"""Run-time records that need transactions and ordered reads: JSON values under ASCII keys, in collections."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from judgment_graph.errors import StorageError, refuse_newer

FORMAT = 1
_AFTER_ALL = "\x7f"
_SCHEMA = "CREATE TABLE records (collection TEXT, key TEXT, body TEXT, PRIMARY KEY (collection, key))"
Execute = Callable[[str, Sequence[Any]], Sequence[Any]]


def _parsed(body: str, collection: str, key: str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"The row {collection}/{key} is damaged: {error}.") from error


class Rows:
    """The SQL suits SQLite and PostgreSQL alike, and every statement uses the primary key."""

    def __init__(self, execute: Execute, table: str = "records") -> None:
        self._sql, self._table = execute, table
        self._one = f"FROM {table} WHERE collection = ? AND key = ?"
        self._range = f"FROM {table} WHERE collection = ? AND key >= ? AND key < ?"

    def get(self, collection: str, key: str) -> Any:
        found = self._sql(f"SELECT body {self._one}", (collection, key))
        return _parsed(found[0][0], collection, key) if found else None

    def put(self, collection: str, key: str, value: object) -> None:
        self._sql(
            f"INSERT INTO {self._table} (collection, key, body) VALUES (?, ?, ?) "
            "ON CONFLICT (collection, key) DO UPDATE SET body = excluded.body",
            (collection, key, json.dumps(value)),
        )

    def delete(self, collection: str, key: str) -> None:
        self._sql(f"DELETE {self._one}", (collection, key))

    def keys(self, collection: str, prefix: str = "") -> list[str]:
        found = self._sql(f"SELECT key {self._range} ORDER BY key", (collection, prefix, prefix + _AFTER_ALL))
        return [key for (key,) in found]

    def scan(self, collection: str, prefix: str = "", limit: int | None = None) -> dict[str, Any]:
        """From the highest key down."""
        values = (collection, prefix, prefix + _AFTER_ALL, min(limit or 2**62, 2**62))
        found = self._sql(f"SELECT key, body {self._range} ORDER BY key DESC LIMIT ?", values)
        return {key: _parsed(body, collection, key) for key, body in found}

    def drop(self, collection: str, prefix: str) -> None:
        self._sql(f"DELETE {self._range}", (collection, prefix, prefix + _AFTER_ALL))

    def collections(self) -> list[str]:
        return sorted(name for (name,) in self._sql(f"SELECT DISTINCT collection FROM {self._table}", ()))


@contextmanager
def sqlite_rows(path: Path, *, write: bool) -> Iterator[Rows]:
    """A connection for each transaction, so that threads, forks and a replaced folder need no care."""
    if not write and not path.exists():
        yield Rows(lambda *_: [])
        return
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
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
