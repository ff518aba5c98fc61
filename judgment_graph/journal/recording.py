"""One run's hold on one goal's record: its writes, in order, and never in the goal's way."""

from __future__ import annotations

import atexit
import hashlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from judgment_graph._util import current_run, effects, run_ends
from judgment_graph._util.text import describe, encodable
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.errors import LockLost, StorageError
from judgment_graph.journal import presence
from judgment_graph.journal.changes import Cleaner, Heard
from judgment_graph.journal.erasing import kept_erased
from judgment_graph.journal.journal import TAKEOVER, Journal, ended_as
from judgment_graph.journal.records import GoalHead, Place, Run
from judgment_graph.journal.tables import LESSONS, Tables, attempt_key, head_key, writing
from judgment_graph.storage.store import Lock

PATIENCE_SECONDS = 15.0
"""How long a goal waits for a write. After that, or after a failure, its writes go on in the background."""
RETRY_SECONDS = (1, 2, 5, 10, *[30] * 20)
_MOST_WAITING = 100
_log = logging.getLogger("judgment_graph")
_IN_PROGRESS: dict[futures.Future[bool], tuple[int, str, float]] = {}
"""For each write, its process, its workspace and when it began."""


@atexit.register
def _finish_writing() -> None:
    futures.wait([write for write, about in _IN_PROGRESS.copy().items() if about[0] == os.getpid()], PATIENCE_SECONDS)


class Change(NamedTuple):
    apply: Callable[[Tables, GoalHead], GoalHead | None]
    """It returns `None` to remove the record."""
    attempts: Sequence[int] = ()
    """Those that it reads."""
    reads_lessons: bool = False


@dataclass(frozen=True)
class Where:
    """Where a step stands, read while it is running."""

    thread_id: str | None
    place: Place | None
    claim: str | None

    @classmethod
    def now(cls) -> Where:
        if (at := current_run.position()) is None:
            return cls(current_run.thread_id(), None, None)
        path, task = current_run.node_path(), current_run.namespace()
        place = Place(path=path, task=task, checkpoint_id=at.checkpoint_id, served_by=at.served_by)
        return cls(at.thread_id, place, at.claim)


def overtake(tables: Tables, where: Where, loop: str, new_id: str | None, now: datetime) -> None:
    """Close the records of the open goals that new input has left behind.

    Parallel branches share a checkpoint, and a loop may be nested in another of its name, so those stay open.
    """
    if where.place is None or where.thread_id is None:
        return
    for old in tables.open_on(where.thread_id):
        if old.place is None or old.loop != loop or old.id == new_id:
            continue
        if old.place.task == where.place.task and not old.last_attempt:  # The same first step, run again.
            tables.remove(old.id)
        elif old.place.checkpoint_id != where.place.checkpoint_id and len(old.place.path) == len(where.place.path):
            replaced = ended_as(old, "superseded", "New input on its thread replaced it.", now)
            tables.put(replaced.model_copy(update={"run": None}))


def forget_false_starts(tables: Tables, head: GoalHead) -> None:
    """Remove the records of this step of a plan that a crash cut off before its beginning was checkpointed."""
    for old in tables.open_on(head.thread_id) if head.thread_id else ():
        if (old.loop, old.step) == (head.loop, head.step) and old.id != head.id and not old.last_attempt:
            tables.remove(old.id)


class Recording:
    """One run's writes to one goal's record. `about` are fields that the head starts with."""

    def __init__(self, journal: Journal, judgment: Judgment, about: Mapping[str, str]) -> None:
        self.journal, self.clean, self.heard = journal, Cleaner(journal.redactor), Heard()
        self.judgment, self.where, self._about = judgment, Where.now(), about
        self.status: str | None = None
        """The goal's, at the last write."""
        self.held: list[Change] = []
        """Changes that wait for the goal's end, which follows at once, so as to share its write."""
        claim = self.where.claim or ""
        token = claim if claim.startswith(TAKEOVER) else uuid.uuid4().hex[-12:]
        self.run = Run(token=token, process=presence.this_process(), is_takeover=token == claim)
        self.step: run_ends.Run | None = None
        """The run of the last step that was heard of."""
        self.lost: LockLost | None = None
        self._waiting: list[Change] = []
        self._writing, self._is_behind = threading.Lock(), False
        self._presence: Lock | None = None
        self._is_closed = self._has_written = False

    def _ids(self) -> tuple[str, str]:
        """The goal's own, and the one that it has on a copy of its thread."""
        own = self.judgment["run"]["id"]
        return own, hashlib.sha256(ascii([own, self.where.thread_id]).encode()).hexdigest()[:12]

    def _head(self, tables: Tables, changes: Sequence[Change]) -> GoalHead:
        (own, copied), thread_id = self._ids(), self.where.thread_id and encodable(self.where.thread_id)
        attempts = (attempt_key(own, number) for change in changes for number in change.attempts)
        lessons = (LESSONS + own for change in changes if change.reads_lessons)
        tables.fetch([head_key(own), head_key(copied), *attempts, *lessons])
        head = tables.head(copied) or tables.head(own)
        if head and thread_id in (head.thread_id, None):
            return head
        about = {key: self.clean.text(text, 2000) for key, text in self._about.items()}
        names: dict[str, Any] = {
            "loop": self.judgment["name"],
            "domain": self.judgment["domain"],
            "thread_id": thread_id,
            **about,
        }
        names["step"], now = self.judgment["run"].get("step"), self.journal.clock()
        return GoalHead(id=copied if head else own, started=now, updated=now, tick=time.time_ns(), **names)

    def _in_hand(self, head: GoalHead) -> GoalHead:
        """The head with this run as its holder. Raises `LockLost` if a worker has taken it for dead."""
        other = head.run if head.run and head.run.token != self.run.token else None
        is_taken = other and other.is_takeover and head.status == "active" and not self._has_written
        if head.taken_from == self.run.token or (is_taken and not self.journal.dead([head])):
            raise LockLost(f"A worker has taken over the goal on thread {head.thread_id!r}, so this run stops.")
        place = self.where.place
        if place and head.place:
            place = place.model_copy(update={"path": head.place.path, "task": head.place.task})
        return head.model_copy(update={"run": self.run, "place": place or head.place})

    def _apply(self, changes: Sequence[Change]) -> None:
        with writing(self.journal.store, self.where.thread_id or self._ids()[0]) as tables:
            head = self._in_hand(self._head(tables, changes))
            for change in changes:
                if (after := change.apply(tables, head)) is None:
                    tables.remove(head.id)
                    return
                head = after
            tables.put(kept_erased(tables, head))

    def _commit(self, changes: Sequence[Change]) -> None:
        store = self.journal.store
        if not store.exists():
            return
        self._presence = self._presence or presence.hold(store)
        store.guessing(lambda: self._apply(changes))
        self._has_written = True

    def _try(self) -> bool:
        """Write all that waits, and say whether that is over with."""
        with self._writing:
            changes = list(self._waiting)
            try:
                if changes and not self.lost:
                    self._commit(changes)
            except LockLost as error:
                self.lost = error
            except Exception as error:
                if not self._is_behind:
                    _log.warning("The goal goes on, but its record was not written: %s", describe(error))
                if isinstance(error, StorageError):
                    return False
            del self._waiting[: len(changes)]
            self._let_go()
            return True

    def _let_go(self) -> None:
        if self._is_closed and self._presence and not self._waiting:
            held, self._presence = self._presence, None
            held.release()

    def _catch_up(self) -> None:
        for pause in RETRY_SECONDS:
            time.sleep(pause)
            if self._try() and not self._waiting:
                break
        with self._writing:
            self._is_behind = False
            if self._is_closed:
                self._waiting.clear()
                self._let_go()
        if self._waiting:
            self.write()

    def write(self, *changes: Change, is_last: bool = False) -> None:
        """Write the changes in one transaction. It blocks, and never raises."""
        if len(self._waiting) < _MOST_WAITING or is_last:
            self._waiting += changes
        self._is_closed |= is_last
        if self._is_behind:
            return
        here, now = (os.getpid(), self.journal.store.location), time.monotonic()
        oldest = min((about[2] for about in _IN_PROGRESS.copy().values() if about[:2] == here), default=now)
        _IN_PROGRESS[trying := effects.spawn(self._try, watch=False)] = (*here, now)
        trying.add_done_callback(_IN_PROGRESS.pop)
        if not futures.wait([trying], 0 if now - oldest >= PATIENCE_SECONDS else PATIENCE_SECONDS).done:
            _log.warning("The goal goes on, but its record is late: the workspace does not answer.")
        elif trying.result():
            return
        self._is_behind = True
        effects.spawn(self._catch_up, watch=False)
