"""What a back end offers: JSON records in collections, transactions, and locks that die with their holder."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from judgment_graph._util.inside import is_inside
from judgment_graph.errors import JudgmentError, StorageError
from judgment_graph.storage.rows import AFTER_ALL, Rows

T = TypeVar("T")
KEY = re.compile(r"[0-9a-z][0-9a-z-]{0,99}")
"""A key that could be a path matches no record."""
SHORT_LOCK_SECONDS, LONG_LOCK_SECONDS = 30, 300
PROCESSES = "processes"
"""Where signs of life are kept."""
Reads = Callable[[], object]
"""A function that only reads from the store, and works when it finds nothing."""


@dataclass(frozen=True)
class Lock:
    release: Callable[[], None]
    check: Callable[[], None] | None = None
    """Raises `StorageError` once the lock is lost. It is `None` for a lock that only death can take away."""


def still_held(name: str, seconds: float) -> StorageError:
    return StorageError(f"Another process has held the lock on {name} for {seconds} seconds.")


class Store(ABC):
    location: str
    """For messages, and so with no password."""
    has_existed = False
    """Whether this handle has seen the workspace, which tells a deleted one from a dormant one."""
    most_locks: int | None = None
    """How many long-lived locks one process can hold, if there is a limit."""
    seconds_to_be_heard = 0.0
    """How long a living process may need to be `present` again, after the workspace could not be reached."""

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def require(self) -> None:
        """Refuse a workspace that is missing, or that a later release wrote."""

    @abstractmethod
    def require_writable(self, collection: str) -> None: ...

    @abstractmethod
    def where(self, collection: str, key: str) -> object:
        """A record's location, for messages."""

    @abstractmethod
    def read(self, collection: str, key: str) -> Any:
        """The record, or `None` if there is none."""

    @abstractmethod
    def write(self, collection: str, key: str, record: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def move(self, source: str, target: str, key: str) -> None: ...

    @abstractmethod
    def keys(self, collection: str, prefix: str = "", below: str = AFTER_ALL) -> list[str]:
        """The keys that start with `prefix` and sort before `below`, in order."""

    def records(
        self, collection: str, prefix: str = "", most: int | None = None
    ) -> dict[str, Callable[[], Any]] | None:
        """For each key, a function that gives its record as `read` does. `None` if there are more than `most`."""
        keys = self.keys(collection, prefix)
        return None if most and len(keys) > most else {key: partial(self.read, collection, key) for key in keys}

    def reading_ahead(self, reads: Reads) -> AbstractContextManager[None]:
        """Where a read is a round trip, make those of `reads` in one. They hold in the block, until it writes."""
        return nullcontext()

    @abstractmethod
    def delete(self, collection: str, key: str) -> None: ...

    @abstractmethod
    def rows(self, *changing: str) -> AbstractContextManager[Rows]:
        """Open the run-time rows.

        To write, name what is changed. That makes a transaction, and those with one name take turns.
        """

    @abstractmethod
    def changing(self, key: str, reads: Reads = lambda: None) -> AbstractContextManager[None]:
        """Exclude others during one short read and write of a record, and read ahead. Never nest these."""

    def guessing(self, change: Callable[[], T]) -> T:
        """Call a function that is one transaction on records, and has no other effect.

        Where a read is a round trip, its reads are first answered from memory, and checked as it commits. If one was
        wrong, or if the function raises, nothing is written, and it is called again with real reads.
        """
        return change()

    @abstractmethod
    def holding(self, name: str) -> AbstractContextManager[None]:
        """Wait for a lock, for longer work in this thread. Each write under it is durable by itself."""

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None:
        """Take a long-lived lock if it is free. Any thread may release it."""

    @abstractmethod
    def announce(self, name: str) -> Lock:
        """Show that this process lives, until the result is released. It keeps no connection."""

    @abstractmethod
    def present(self, names: Collection[str]) -> set[str]:
        """Those of these names that living processes have announced."""

    @abstractmethod
    def drop_locks(self, older_than: float, *, dry_run: bool) -> int:
        """Remove what is left of locks and signs of life that are so many seconds old and not held, and count them."""

    @abstractmethod
    def version(self, collection: str) -> object:
        """Differs whenever a record has been written or removed. It reads none."""

    @abstractmethod
    def versions(self, collection: str) -> dict[str, object]:
        """The same for each record, by its key."""

    def require_person(self) -> None:
        """Refuse a process that one of this workspace's own agents or checks has started."""
        if is_inside(self.location):
            raise JudgmentError(
                "Only a person can answer, approve, cancel or rule on a lesson here, and this was started by the "
                "workspace's own agent or check. Say in your reply what you need."
            )

    def close(self) -> None:  # noqa: B027
        """Give up idle connections, if there are any."""
