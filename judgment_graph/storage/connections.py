"""Pools of connections to one PostgreSQL address, which last through restarts and forks."""

from __future__ import annotations

import os
import re
import selectors
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from judgment_graph._util.text import one_line
from judgment_graph.errors import StorageError
from judgment_graph.storage.address import Address

Connection = psycopg.Connection[Any]
Statement = tuple[str, Sequence[Any]]
"""SQL with `%s` for each value, and the values."""
Results = list[list[Any]]
"""The rows of each statement."""
_WAIT_SECONDS, _TRIES = 3, 4
_IN_FORCE = """
SELECT current_setting('role'), current_setting('search_path'), current_schema(),
    EXISTS (SELECT FROM pg_namespace WHERE nspname = %s)
"""


def _close(pools: dict[tuple[int, int], ConnectionPool[Connection]]) -> None:
    """Close this process's pools. A forked child leaves its parent's connections alone."""
    for key in [key for key in list(pools) if key[0] == os.getpid()]:
        if pool := pools.pop(key, None):
            pool.close(timeout=0.2)


_OPEN = weakref.WeakSet[Connection]()


def _let_go_after_fork() -> None:
    """Point a forked child's inherited sockets at the null device.

    A child's copy of a socket would keep a lock alive after its holder's death. Closing it would end the session.
    """
    if inherited := [connection for connection in _OPEN if not connection.closed]:
        with open(os.devnull, "rb") as nothing:
            for connection in inherited:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
    _OPEN.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_after_fork)


class Borrowed(NamedTuple):
    """A connection, until it is given back to its pool."""

    pool: ConnectionPool[Connection]
    connection: Connection
    is_resent: bool = False
    """Its first statements had been sent before, on a connection that died."""

    def send(self, statements: Sequence[Statement]) -> Results:
        """Run statements in one round trip. The server binds values only for a single one, so libpq quotes them."""
        with psycopg.ClientCursor(self.connection) as cursor:
            cursor.execute("; ".join([cursor.mogrify(sql, values or None) for sql, values in statements]))
            results = [cursor.fetchall() if cursor.rownumber is not None else []]
            while cursor.nextset():
                results.append(cursor.fetchall() if cursor.rownumber is not None else [])
        return results

    def is_quiet(self) -> bool:
        """Whether the server has sent nothing unasked, as it does when it ends a session. This takes no round trip."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection.fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    def give_back(self) -> None:
        with suppress(psycopg.Error):
            self.connection.rollback()
        self.pool.putconn(self.connection)


class Pools:
    """One pool of each size, in each process."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._options: dict[str, Any] = address.settings | {"autocommit": True, "prepare_threshold": None}
        self._pools: dict[tuple[int, int], ConnectionPool[Connection]] = {}
        weakref.finalize(self, _close, self._pools)

    def close(self) -> None:
        _close(self._pools)

    def failure(self, error: Exception) -> StorageError:
        return StorageError(f"Cannot use {self._address.shown}: {self._address.scrubbed(one_line(str(error), 500))}")

    def _probe(self) -> None:
        """Connect once, and check the connection. A pool that cannot connect only times out, and never says why."""
        with closing(psycopg.connect(**self._options)) as connection:
            self._require_options(connection)

    def _require_options(self, connection: Connection) -> None:
        """Refuse a connection that is not in the schema that was asked for, or two teams would share a workspace."""
        address, first = self._address, self._address.first_schema
        if not (asked := {name: value for name in ("role", "search_path") if (value := address.option(name))}):
            return
        role, path, schema, exists = connection.execute(_IN_FORCE, [first]).fetchall()[0]
        for name, value in {"role": role, "search_path": path}.items():
            if re.sub(r'[\s"]', "", asked.get(name, value)) != re.sub(r'[\s"]', "", value):
                raise StorageError(
                    f"Cannot use {address.shown}: it asks for the {name} {asked[name]}, and the server has {value}. "
                    f"A pooler may ignore `options`. Connect directly, or log in as a role that has this {name}."
                )
        if first and schema != first and (schema or exists):  # With no schema at all, the workspace is dormant.
            raise StorageError(
                f"Cannot use {address.shown}: the schema {first} does not exist, or this role may not use it."
            )

    def _on_connect(self) -> Callable[[Connection], None]:
        """What checks each new connection, since the address may come to lead elsewhere. It keeps no pool alive."""
        require = weakref.WeakMethod(self._require_options)

        def configure(connection: Connection) -> None:
            _OPEN.add(connection)
            if check := require():
                check(connection)

        return configure

    def _pool(self, size: int) -> ConnectionPool[Connection]:
        """This process's pool of that size, opened on first use.

        It takes no lock, which a fork could inherit while held. In a race, the loser's pool is never opened.
        """
        if (pool := self._pools.get(key := (os.getpid(), size))) is None:
            self._probe()
            limits: dict[str, Any] = {"min_size": 0, "max_size": size, "max_idle": 60, "reconnect_timeout": 2}
            limits |= {"num_workers": 1, "open": False}
            pool = self._pools.setdefault(
                key, ConnectionPool(kwargs=self._options, configure=self._on_connect(), **limits)
            )
        pool.open()
        return pool

    def begin(self, size: int, statements: Sequence[Statement]) -> tuple[Borrowed, Results]:
        """A connection that has run its first statements. One that died while idle, as in a restart, is replaced.

        So they may run twice, and must commit no write that could take effect twice.
        """
        is_resent = False
        for left in reversed(range(_TRIES)):
            try:
                borrowed = Borrowed(pool := self._pool(size), pool.getconn(_WAIT_SECONDS), is_resent)
            except PoolClosed:  # By another workspace on this URL.
                continue
            except PoolTimeout:
                self._probe()
                continue
            try:
                is_resent |= borrowed.is_quiet()  # Otherwise the server had ended the session, and runs nothing.
                return borrowed, borrowed.send(statements)
            except BaseException as error:
                dead = borrowed.connection.broken and isinstance(error, psycopg.Error)
                borrowed.give_back()
                if not (dead and left):
                    raise
                pool.check()
        raise PoolTimeout(f"all {size} of this process's connections stayed busy")
