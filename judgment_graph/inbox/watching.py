"""The open questions, for a process that asks for them again and again. Only what has changed is read."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import OPEN, QuestionStore
from judgment_graph.storage.typed import read_record

_TRUSTED_SECONDS = 20
"""A file that someone edits in place does not change its folder's version."""


class Listing(NamedTuple):
    requests: list[Request]
    """Oldest first."""
    damaged: list[StorageError]
    number: int
    """It rises with each change."""


class OpenQuestions:
    def __init__(self, questions: QuestionStore) -> None:
        self._store, self._guard = questions.store, threading.Lock()
        self._version: object = None
        self._trusted_until, self._listing = 0.0, Listing([], [], 0)
        self._known: dict[str, tuple[object, Request | StorageError | None]] = {}

    def _read(self, key: str, version: object) -> tuple[object, Request | StorageError | None]:
        known = self._known.get(key)
        if known and known[0] == version and isinstance(known[1], Request):
            return known
        try:
            return version, read_record(self._store, OPEN, key, Request)
        except StorageError as error:
            return version, error

    def listing(self) -> Listing:
        self._store.require()
        with self._guard:
            version = self._store.version(OPEN)
            if version != self._version or time.monotonic() >= self._trusted_until:
                self._known = {key: self._read(key, each) for key, each in self._store.versions(OPEN).items()}
                self._version, self._trusted_until = version, time.monotonic() + _TRUSTED_SECONDS
                found = [record for _, record in self._known.values()]
                requests = sorted(
                    (r for r in found if isinstance(r, Request) and not r.closed), key=lambda r: (r.created, r.id)
                )
                damaged = [record for record in found if isinstance(record, StorageError)]
                is_same = requests == self._listing.requests and len(damaged) == len(self._listing.damaged)
                self._listing = Listing(requests, damaged, self._listing.number + (not is_same))
            return self._listing
