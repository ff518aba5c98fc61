"""Connections to PostgreSQL: transactions from one pool, and locks from another.

Nothing outlives a transaction on the server, neither a lock nor a setting nor a prepared statement, so all of
it works behind a transaction-pooling proxy.
"""

from __future__ import annotations

import hashlib
import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from judgment_graph._util.text import encodable, one_line
from judgment_graph.errors import LockLost, StorageError
from judgment_graph.storage.address import Address
from judgment_graph.storage.store import Lock, still_held

Connection = psycopg.Connection[Any]
# A lock keeps its connection. With one pool, holders could take every connection and leave none to work with.
WORK_CONNECTIONS, LOCK_CONNECTIONS = 10, 50
LONG_LIVED_LOCKS = 40
"""How many threads one process continues at once. The other lock connections are for their work."""
_WAIT_SECONDS, _TRIES = 3, 4
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_KEEP_HOLDING = (
    "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0; "
    "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3; "
    # From PostgreSQL 17 on.
    "SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL"
)
OUR_SCHEMA = (
    "(SELECT nspname FROM pg_namespace n JOIN pg_class c ON n.oid = relnamespace "
    "WHERE c.oid = to_regclass('judgment_format'))"
)
"""As SQL: the first along the search path that has our tables."""
_PATH_IN_FORCE = """
SELECT path, current_schema(), (parse_ident(first))[1]
FROM current_setting('search_path') path, nullif(nullif(btrim(split_part(path, ',', 1)), '"$user"'), '$user') first
"""


def _lock_key(name: str) -> str:
    """As SQL. Advisory locks belong to the whole database, and a workspace to one schema."""
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
    return f"hashtextextended(coalesce({OUR_SCHEMA}, current_schema(), '') || '{digest}', 0)"


def _close(pools: dict[tuple[int, int], ConnectionPool[Connection]]) -> None:
    """A forked child leaves its parent's connections alone."""
    for key in [key for key in list(pools) if key[0] == os.getpid()]:
        if pool := pools.pop(key, None):
            pool.close(timeout=0.2)


_OPEN = weakref.WeakSet[Connection]()


def _let_go_after_fork() -> None:
    """A child's copy of a socket would keep a lock alive after its holder's death. Closing it would end the session."""
    if inherited := [connection for connection in _OPEN if not connection.closed]:
        with open(os.devnull, "rb") as nothing:
            for connection in inherited:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
    _OPEN.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_after_fork)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.locks: list[Lock] = []


class Database:
    def __init__(self, address: Address) -> None:
        self._address, self._thread = address, _ThreadState()
        self._lock_slots: dict[int, threading.Semaphore] = {}
        self._options: dict[str, Any] = address.settings | {"autocommit": True, "prepare_threshold": None}
        self._pools: dict[tuple[int, int], ConnectionPool[Connection]] = {}
        weakref.finalize(self, _close, self._pools)

    def close(self) -> None:
        _close(self._pools)

    def _failure(self, error: Exception) -> StorageError:
        return StorageError(f"Cannot use {self._address.shown}: {self._address.scrubbed(one_line(str(error), 500))}")

    def _probe(self) -> None:
        """A pool that cannot connect only times out, and never says why."""
        with closing(psycopg.connect(**self._options)) as connection:
            if asked := self._address.search_path:
                self._require_schema(asked, *connection.execute(_PATH_IN_FORCE).fetchall()[0])

    def _require_schema(self, asked: str, path: str, schema: str | None, first: str | None) -> None:
        """In any other schema, two teams would share one workspace."""
        if re.sub(r'[\s"]', "", asked) != re.sub(r'[\s"]', "", path):
            raise StorageError(
                f"Cannot use {self._address.shown}: it asks for the search_path {asked}, and the server has {path}. "
                "A pooler may ignore `options`. Connect directly, or use a role that has this search_path."
            )
        if schema and first and schema != first:
            raise StorageError(
                f"Cannot use {self._address.shown}: the schema {first} does not exist, or this role may not use it."
            )

    def _pool(self, size: int) -> ConnectionPool[Connection]:
        """With no lock of ours, which a fork could inherit while held. In a race, the loser's pool is never opened."""
        if (pool := self._pools.get(key := (os.getpid(), size))) is None:
            self._probe()
            limits: dict[str, Any] = {"min_size": 0, "max_size": size, "max_idle": 60, "reconnect_timeout": 2}
            pool = self._pools.setdefault(
                key, ConnectionPool(kwargs=self._options, configure=_OPEN.add, num_workers=1, open=False, **limits)
            )
        pool.open()
        return pool

    def _begin(
        self, size: int, sql: str, values: Sequence[Any] = ()
    ) -> tuple[ConnectionPool[Connection], Connection, psycopg.Cursor[Any]]:
        """A connection that has run its first statement. One that died while idle, as in a restart, is replaced."""
        for left in reversed(range(_TRIES)):
            try:
                connection = (pool := self._pool(size)).getconn(_WAIT_SECONDS)
            except PoolClosed:  # By another workspace on this URL.
                continue
            except PoolTimeout:
                self._probe()
                continue
            try:
                return pool, connection, connection.execute(sql, values or None)
            except BaseException as error:
                dead = connection.broken and isinstance(error, psycopg.Error)
                _give_back(pool, connection)
                if not (dead and left):
                    raise
                pool.check()
        raise PoolTimeout(f"all {size} of this process's connections stayed busy")

    @contextmanager
    def transaction(self, *changing: str, write: bool = False) -> Iterator[Connection]:
        """One inside another, in the same thread, joins it. A write commits only while this thread has its locks."""
        thread = self._thread
        take = "; ".join(f"SELECT pg_advisory_xact_lock({_lock_key(name)})" for name in changing)
        try:
            if thread.connection is not None:
                if changing:
                    thread.connection.execute(take)
                yield thread.connection
                return
            lock = f"; SET LOCAL lock_timeout = '30s'; {take}"
            pool, thread.connection, _ = self._begin(WORK_CONNECTIONS, _BEGIN + (lock if changing else ""))
            try:
                yield thread.connection
                for held in thread.locks if changing or write else ():
                    if held.check:
                        held.check()
                if thread.connection.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS:
                    raise psycopg.OperationalError("a statement failed, so its transaction was not committed")
                thread.connection.commit()
            finally:
                connection, thread.connection = thread.connection, None
                _give_back(pool, connection)
        except psycopg.Error as error:
            raise self._failure(error) from None

    def sql(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """With `?` for each value. It joins this thread's transaction, or is one by itself."""
        statement, reads = statement.replace("?", "%s"), statement.startswith("SELECT")
        # A text column holds neither a NUL nor a lone surrogate.
        values = [encodable(v).replace("\0", "\ufffd") if isinstance(v, str) else v for v in values]
        if reads and self._thread.connection is None:
            return self._read(statement, values)
        with self.transaction(write=not reads) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def _read(self, statement: str, values: Sequence[Any]) -> list[Any]:
        """One round trip, where BEGIN and COMMIT would make it three."""
        try:
            pool, connection, cursor = self._begin(WORK_CONNECTIONS, statement, values)
            try:
                return cursor.fetchall()
            finally:
                _give_back(pool, connection)
        except psycopg.Error as error:
            raise self._failure(error) from None

    def lock(self, name: str, wait: float) -> Lock | None:
        """Held by a transaction that stays open, so that the server lets go when the holder's connection ends."""
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        start = f"{_BEGIN}; {_KEEP_HOLDING}; SET LOCAL lock_timeout = '{wait}s'; SELECT {function}({_lock_key(name)})"
        try:
            pool, connection, results = self._begin(LOCK_CONNECTIONS, start)
        except psycopg.errors.LockNotAvailable:
            raise still_held(name, wait) from None
        except psycopg.Error as error:
            raise self._failure(error) from None
        while results.nextset():
            pass
        if results.fetchone() == (False,):
            _give_back(pool, connection)
            return None

        def check() -> None:
            try:
                connection.execute("SELECT 1")
            except psycopg.Error as error:
                raise LockLost(f"The lock on {name} was lost, so this work stops. {self._failure(error)}") from None

        return Lock(lambda: _give_back(pool, connection), check)

    def try_lock(self, name: str) -> Lock | None:
        """With too many held here, every lock counts as taken. To wait would tie up the threads that holders need."""
        room = self._lock_slots.setdefault(os.getpid(), threading.Semaphore(LONG_LIVED_LOCKS))
        with ExitStack() as held:
            if not room.acquire(blocking=False):
                return None
            held.callback(room.release)
            if (lock := self.lock(name, 0)) is None:
                return None
            held.callback(lock.release)
            return Lock(held.pop_all().close, lock.check)

    @contextmanager
    def holding(self, name: str, wait: float) -> Iterator[None]:
        lock = self.lock(name, wait)
        assert lock is not None
        self._thread.locks.append(lock)
        try:
            yield
        finally:
            self._thread.locks.remove(lock)
            lock.release()


def _give_back(pool: ConnectionPool[Connection], connection: Connection) -> None:
    with suppress(psycopg.Error):
        connection.rollback()
    pool.putconn(connection)


_SHARED: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()


def shared_database(address: Address) -> Database:
    """Workspaces on one URL share their pools, so opening many does not use up the server's connections."""
    return _SHARED.setdefault(repr(sorted(address.settings.items())), Database(address))
