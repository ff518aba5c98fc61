"""The PostgreSQL back end. Needs the `postgres` extra."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from judgment_graph.errors import NotInitialized, refuse_newer
from judgment_graph.storage.rows import AFTER_ALL, Rows
from judgment_graph.storage.store import KEY, LONG_LOCK_SECONDS, Lock, Reads, Store

try:
    from judgment_graph.storage import heartbeat
    from judgment_graph.storage.address import Address
    from judgment_graph.storage.database import LONG_LIVED_LOCKS, OUR_SCHEMA, shared_database
    from judgment_graph.storage.guesses import GuessingRows
except ImportError as error:
    raise ImportError("A PostgreSQL workspace needs the extra `postgres`: install judgment-graph[postgres].") from error

T = TypeVar("T")
FORMAT = 1
# In the connection's current schema. A ledger file is kept as its bytes; the later columns are read from those.
_SCHEMA = f"""
CREATE TABLE judgment_records (
    collection text COLLATE "C", key text COLLATE "C", body text NOT NULL, PRIMARY KEY (collection, key)
);
CREATE TABLE judgment_files (
    folder text COLLATE "C", name text COLLATE "C", content bytea NOT NULL,
    problem text, line integer, role text, domain text, agent text, rank text COLLATE "C",
    resolved_at text COLLATE "C", note boolean, cause text, data text,
    PRIMARY KEY (folder, name)
);
CREATE INDEX judgment_files_by_role ON judgment_files (domain, role, rank);
CREATE INDEX judgment_files_notes ON judgment_files (domain) WHERE note;
CREATE INDEX judgment_files_problems ON judgment_files (folder) WHERE problem IS NOT NULL;
CREATE TABLE judgment_format (version integer PRIMARY KEY);
INSERT INTO judgment_format VALUES ({FORMAT});
"""
_VERSION = "SELECT coalesce(max(version), 0) FROM judgment_format"
_IS_CREATED = f"SELECT 1 WHERE {OUR_SCHEMA} IS NOT NULL"
# A schema that was put first on purpose gets tables of its own. One that is there only as the role's does not.
_IS_IN_PLACE = f"""{_IS_CREATED}
AND ({OUR_SCHEMA} = current_schema() OR current_setting('search_path') ~ '^\\s*"{{0,1}}[$]user')"""


class PostgresStore(Store):
    most_locks = LONG_LIVED_LOCKS
    seconds_to_be_heard = 10.0

    def __init__(self, url: str) -> None:
        address = Address.of(url)
        self.location, self.database = address.shown, shared_database(address)
        self._rows, self._was_readable = GuessingRows(self.database), False

    def create(self) -> None:
        """In one transaction, and one worker at a time."""
        self.database.check_with_next(_VERSION, None)
        with self.database.transaction("the schema"):
            if not self.database.sql(_IS_IN_PLACE):
                self.database.sql(_SCHEMA)
            self.require()

    def exists(self) -> bool:
        if not self.has_existed:
            self.database.check_with_next(_VERSION, None)  # The tables may have been dropped since.
            self.has_existed = bool(self.database.sql(_IS_CREATED))
        return self.has_existed

    def _refuse_newer(self, rows: list[Any]) -> None:
        self._was_readable = False
        refuse_newer(f"The schema in {self.location}", rows[0][0], FORMAT)
        self._was_readable = True

    def require(self) -> None:
        """After the first time, the version is read in the same round trip as whatever comes next."""
        if not self.exists():
            raise NotInitialized(f"There is no workspace in {self.location}. Run `judgment init` or Workspace.init().")
        if self.database.is_guessing:  # The server must check it, since the commit does not wait for us.
            self.database.check_with_next(_VERSION, None)
            self.database.assume(f"({_VERSION}) <= {FORMAT}")
        elif self._was_readable:
            self.database.check_with_next(_VERSION, self._refuse_newer)
        else:
            self._refuse_newer(self.database.sql(_VERSION))

    def require_writable(self, collection: str) -> None:
        self.database.sql("SELECT 1 FROM judgment_records WHERE false FOR UPDATE")

    def where(self, collection: str, key: str) -> str:
        return f"The row {collection}/{key} of judgment_records in {self.location}"

    def read(self, collection: str, key: str) -> Any:
        return self._rows.get(collection, key) if KEY.fullmatch(str(key)) else None

    def write(self, collection: str, key: str, record: Mapping[str, Any]) -> None:
        if not KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not a record key.")
        self._rows.put(collection, key, record)

    def move(self, source: str, target: str, key: str) -> None:
        with self.database.transaction():
            self._rows.move(source, target, key)

    def keys(self, collection: str, prefix: str = "", below: str = AFTER_ALL) -> list[str]:
        return self._rows.keys(collection, prefix, below) if not prefix or KEY.fullmatch(prefix) else []

    def records(
        self, collection: str, prefix: str = "", most: int | None = None
    ) -> dict[str, Callable[[], Any]] | None:
        if prefix and not KEY.fullmatch(prefix):
            return {}
        found = self._rows.unparsed(collection, prefix, most + 1 if most else None)
        return None if most and len(found) > most else found

    def reading_ahead(self, reads: Reads) -> AbstractContextManager[None]:
        if not self._was_readable:  # A rehearsal would find no tables.
            self.require()
        return self.database.reading_ahead(reads)

    def delete(self, collection: str, key: str) -> None:
        self._rows.delete(collection, key)

    @contextmanager
    def rows(self, *changing: str) -> Iterator[Rows]:
        self.require()
        with self.database.transaction(*(f"rows {name}" for name in changing)) if changing else nullcontext():
            yield self._rows

    @contextmanager
    def changing(self, key: str, reads: Reads = lambda: None) -> Iterator[None]:
        with self.database.transaction(f"record {key}"), self.database.reading_ahead(reads):
            yield

    def guessing(self, change: Callable[[], T]) -> T:
        def checked() -> T:
            self.require()
            return change()

        return self.database.guessing(checked) if self._was_readable else change()

    def holding(self, name: str) -> AbstractContextManager[None]:
        return self.database.holding(name, LONG_LOCK_SECONDS)

    def try_lock(self, name: str) -> Lock | None:
        return self.database.try_lock(name)

    def announce(self, name: str) -> Lock:
        return heartbeat.announce(self.database, self.location, name)

    def present(self, names: Collection[str]) -> set[str]:
        return heartbeat.present(self.database, names)

    def drop_locks(self, older_than: float, *, dry_run: bool) -> int:
        return heartbeat.drop_silent(self.database, older_than, dry_run=dry_run)

    def version(self, collection: str) -> object:
        """`xmin` is the transaction that last wrote a row."""
        query = "SELECT count(*), sum(xmin::text::bigint) FROM judgment_records WHERE collection = ?"
        return self.database.sql(query, [collection])[0]

    def versions(self, collection: str) -> dict[str, object]:
        return dict(
            self.database.sql("SELECT key, xmin::text FROM judgment_records WHERE collection = ?", [collection])
        )

    def close(self) -> None:
        self.database.close()
