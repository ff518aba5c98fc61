"""Run-time records that need transactions and ordered reads: JSON values under ASCII keys, in collections."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from judgment_graph.errors import StorageError

FORMAT = 1
_AFTER_ALL = "\x7f"
_SCHEMA = "CREATE TABLE records (collection TEXT, key TEXT, body TEXT, PRIMARY KEY (collection, key))"
_RANGE = "FROM records WHERE collection = ? AND key >= ? AND key < ?"
Execute = Callable[[str, Sequence[Any]], Sequence[Any]]


class Rows:
    """One transaction. Its SQL suits SQLite and PostgreSQL alike, and every statement uses the primary key."""

    def __init__(self, execute: Execute) -> None:
        self._sql = execute

    def get(self, collection: str, key: str) -> Any:
        found = self._sql("SELECT body FROM records WHERE collection = ? AND key = ?", (collection, key))
        return json.loads(found[0][0]) if found else None

    def put(self, collection: str, key: str, value: object) -> None:
        self._sql(
            "INSERT INTO records (collection, key, body) VALUES (?, ?, ?) "
            "ON CONFLICT (collection, key) DO UPDATE SET body = excluded.body",
            (collection, key, json.dumps(value, allow_nan=False)),
        )

    def delete(self, collection: str, key: str) -> None:
        self._sql("DELETE FROM records WHERE collection = ? AND key = ?", (collection, key))

    def scan(self, collection: str, prefix: str = "", limit: int | None = None) -> dict[str, Any]:
        """From the highest key down."""
        values = (collection, prefix, prefix + _AFTER_ALL, min(limit or 2**62, 2**62))
        found = self._sql(f"SELECT key, body {_RANGE} ORDER BY key DESC LIMIT ?", values)
        return {key: json.loads(body) for key, body in found}

    def drop(self, collection: str, prefix: str) -> None:
        self._sql(f"DELETE {_RANGE}", (collection, prefix, prefix + _AFTER_ALL))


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
            if version > FORMAT:
                raise StorageError(
                    f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade judgment-graph."
                )
            if write and not version:
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            yield Rows(lambda sql, values: connection.execute(sql, values).fetchall() if write or version else [])
            connection.commit()
    except sqlite3.Error as error:
        raise StorageError(f"Cannot {'write' if write else 'read'} {path}: {error}.") from error
