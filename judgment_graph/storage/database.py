"""Transactions and locks in PostgreSQL, in as few round trips as they allow.

Nothing outlives a transaction on the server, neither a lock nor a setting nor a prepared statement, so all of
it works behind a transaction-pooling proxy.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psycopg

from judgment_graph._util.text import encodable
from judgment_graph.errors import LockLost
from judgment_graph.storage.address import Address
from judgment_graph.storage.connections import Borrowed, Pools, Results, Statement
from judgment_graph.storage.store import Lock, Reads, still_held

T = TypeVar("T")
# A lock keeps its connection. With one pool, holders could take every connection and leave none to work with.
WORK_CONNECTIONS, LOCK_CONNECTIONS = 10, 50
LONG_LIVED_LOCKS = 40
"""How many threads one process continues at once. The other lock connections are for their work."""
_PING_SECONDS = 1.0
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
_WRONG = "judgment.wrong_guess"
NO_WRONG_GUESS = f"current_setting('{_WRONG}', true) IS DISTINCT FROM 'yes'"
"""As SQL: all that this transaction has assumed is so."""


def _lock_key(name: str) -> str:
    """SQL for a name's advisory lock key.

    It includes the schema, since advisory locks belong to the whole database, and a workspace to one schema.
    """
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
    return f"hashtextextended(coalesce({OUR_SCHEMA}, current_schema(), '') || '{digest}', 0)"


def _plain(*sql: str) -> list[Statement]:
    return [(each, ()) for each in sql]


def _statement(text: str, values: Sequence[Any]) -> Statement:
    # A text column holds neither a NUL nor a lone surrogate.
    values = [encodable(v).replace("\0", "\ufffd") if isinstance(v, str) else v for v in values]
    return text.replace("?", "%s"), values


@dataclass
class _Transaction:
    unsent: list[Statement] = field(default_factory=lambda: _plain(_BEGIN))
    """Those whose results nobody needs. They go with the next read, or with the commit."""
    borrowed: Borrowed | None = None
    has_failed: bool = False
    guesses: bool = False
    is_over: bool = False
    """It has been committed or given up, before the end of its block."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.transaction: _Transaction | None = None
        self.locks: list[Lock] = []
        self.checks: dict[str, Callable[[list[Any]], None]] = {}
        self.rehearsed: dict[str, Statement] | None = None
        self.read_ahead: dict[str, list[Any]] = {}


class Database:
    def __init__(self, address: Address) -> None:
        self._pools, self._thread = Pools(address), _ThreadState()
        self._lock_slots: dict[int, threading.Semaphore] = {}

    def close(self) -> None:
        self._pools.close()

    def check_with_next(self, query: str, check: Callable[[list[Any]], None] | None) -> None:
        """Send a query before this thread's next statement, and give its rows to `check`. `None` takes it back."""
        self._thread.checks.pop(query, None)
        if check:
            self._thread.checks[query] = check

    def _send(self, *statements: Statement) -> Results:
        """One round trip, which also carries all that was waiting for one."""
        thread, transaction = self._thread, self._thread.transaction
        checks, thread.checks = thread.checks, {}
        batch = [*(transaction.unsent if transaction else ()), *_plain(*checks), *statements]
        try:
            if transaction is None:
                borrowed, results = self._pools.begin(WORK_CONNECTIONS, batch)
                borrowed.give_back()
            elif transaction.borrowed is None:
                transaction.borrowed, results = self._pools.begin(WORK_CONNECTIONS, batch)
            else:
                results = transaction.borrowed.send(batch)
            results = results[len(results) - len(checks) - len(statements) :]
            for check, rows in zip(checks.values(), results, strict=False):
                check(rows)
        except BaseException as error:
            if transaction:
                transaction.has_failed = True
            raise (self._pools.failure(error) if isinstance(error, psycopg.Error) else error) from None
        if transaction:
            transaction.unsent.clear()
        return results[len(checks) :]

    def _commit(self, transaction: _Transaction, proof: Statement | None = None) -> list[Any]:
        """Commit, and return the rows of `proof`: a last statement, which has some only if the writes took effect.

        A first round trip is sent again if its connection turns out to be dead. So the commit goes with that one
        only if there is a proof, whose writes cannot take effect twice.
        """
        thread = self._thread
        if transaction.has_failed:
            raise self._pools.failure(psycopg.Error("a statement failed, so its transaction was not committed"))
        if (transaction.borrowed is None and not proof) or thread.checks or thread.locks:
            self._send()
        for held in thread.locks:
            if held.check:
                held.check()
        is_first = transaction.borrowed is None
        rows = self._send(*([proof] if proof else []), *_plain("COMMIT"))[0]
        transaction.is_over = True
        if is_first and not rows and transaction.borrowed and transaction.borrowed.is_resent:
            raise self._pools.failure(psycopg.Error("the connection was lost, and a write may have been committed"))
        return rows

    @contextmanager
    def transaction(self, *changing: str) -> Iterator[_Transaction]:
        """For writing. One inside another, in the same thread, joins it.

        The locks on `changing` are taken before its first statement. It commits only while this thread has the
        locks that it is `holding`.
        """
        thread, is_outermost = self._thread, self._thread.transaction is None
        transaction = thread.transaction = thread.transaction or _Transaction()
        thread.read_ahead.clear()
        if changing:
            locks = (f"SELECT pg_advisory_xact_lock({_lock_key(name)})" for name in changing)
            transaction.unsent += _plain("SET LOCAL lock_timeout = '30s'", *locks)
        try:
            yield transaction
            if is_outermost and not transaction.is_over:
                self._commit(transaction)
        finally:
            if is_outermost:
                thread.transaction = None
                if transaction.borrowed:
                    transaction.borrowed.give_back()

    @property
    def is_guessing(self) -> bool:
        return self._thread.transaction is not None and self._thread.transaction.guesses

    def assume(self, condition: str, values: Sequence[Any] = ()) -> None:
        """While `is_guessing`: unless this SQL is true when its turn comes, the guess was wrong."""
        assert self._thread.transaction is not None
        marking = f"SELECT set_config('{_WRONG}', 'yes', true) WHERE NOT ({condition})"
        self._thread.transaction.unsent.append(_statement(marking, values))

    def guessing(self, change: Callable[[], T]) -> T:
        """See `Store.guessing`. Its writes have `NO_WRONG_GUESS` as their condition."""
        if self._thread.transaction is None:
            with self.transaction() as transaction:
                transaction.guesses = True
                try:
                    result = change()
                except Exception:
                    if transaction.has_failed:
                        raise
                    transaction.is_over = True  # A wrong guess may be the cause.
                else:
                    if self._commit(transaction, (f"SELECT 1 WHERE {NO_WRONG_GUESS}", ())):
                        return result
        return change()

    def insert_once(self, insert: str, values: Sequence[Any]) -> bool:
        """Insert a row unless its key is taken, and say whether we did."""
        insert += " ON CONFLICT DO NOTHING RETURNING 1"
        if self._thread.transaction:
            return bool(self.sql(insert, values))
        with self.transaction() as transaction:
            return bool(self._commit(transaction, _statement(insert, values)))

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run SQL that has `?` for each value. It joins this thread's transaction, or is one by itself."""
        thread, statement = self._thread, _statement(text, values)
        if not text.startswith("SELECT"):
            with self.transaction() as transaction:
                if transaction.guesses and NO_WRONG_GUESS not in text:
                    raise RuntimeError("This write would take effect even after a wrong guess.")
                if " RETURNING " in text and text.startswith(("INSERT", "DELETE")):
                    return self._send(statement)[0]
                transaction.unsent.append(statement)
                return []
        if thread.rehearsed is not None:
            thread.rehearsed[repr(statement)] = statement
            return []
        known = thread.read_ahead.get(repr(statement))
        return self._send(statement)[0] if known is None else list(known)

    @contextmanager
    def reading_ahead(self, reads: Reads) -> Iterator[None]:
        """See `Store.reading_ahead`. A rehearsal, in which every query finds nothing, shows what to send."""
        thread = self._thread
        if thread.rehearsed is not None or self.is_guessing:
            yield
            return
        thread.rehearsed = {}
        try:
            reads()
            wanted = {key: statement for key, statement in thread.rehearsed.items() if key not in thread.read_ahead}
        finally:
            thread.rehearsed = None
        if wanted or (thread.transaction and thread.transaction.unsent):
            thread.read_ahead |= zip(wanted, self._send(*wanted.values()), strict=True)
        try:
            yield
        finally:
            for key in wanted:
                thread.read_ahead.pop(key, None)

    def lock(self, name: str, wait: float) -> Lock | None:
        """Take an advisory lock. If it is held, wait `wait` seconds and raise, or with no `wait` return `None`.

        Its transaction stays open, so that the server lets go when the holder's connection ends.
        """
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        start = _BEGIN, _KEEP_HOLDING, f"SET LOCAL lock_timeout = '{wait}s'", f"SELECT {function}({_lock_key(name)})"
        try:
            borrowed, results = self._pools.begin(LOCK_CONNECTIONS, _plain(*start))
        except psycopg.errors.LockNotAvailable:
            raise still_held(name, wait) from None
        except psycopg.Error as error:
            raise self._pools.failure(error) from None
        if results[-1] == [(False,)]:
            borrowed.give_back()
            return None
        answered = time.time()  # Unlike the monotonic clock, this one goes on while the machine sleeps.

        def check() -> None:
            """A server that ends the session says so. One that has vanished is found by asking, once a second."""
            nonlocal answered
            try:
                if abs(time.time() - answered) > _PING_SECONDS or not borrowed.is_quiet():
                    borrowed.send(_plain("SELECT 1"))
                    answered = time.time()
            except psycopg.Error as error:
                why = self._pools.failure(error)
                raise LockLost(f"The lock on {name} was lost, so this work stops. {why}") from None

        return Lock(borrowed.give_back, check)

    def try_lock(self, name: str) -> Lock | None:
        """Take a long-lived lock if it is free.

        With too many held here, every lock counts as taken. To wait would tie up the threads that holders need.
        """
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
        self._thread.read_ahead.clear()
        try:
            yield
        finally:
            self._thread.locks.remove(lock)
            lock.release()


_SHARED: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()


def shared_database(address: Address) -> Database:
    """Workspaces on one URL share their pools, so opening many does not use up the server's connections."""
    return _SHARED.setdefault(repr(sorted(address.settings.items())), Database(address))
