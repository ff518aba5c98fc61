"""How a running goal learns that it has been cancelled."""

from __future__ import annotations

import logging
import time

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.errors import StorageError
from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.cancellations import Cancellation, last_cancellation
from judgment_graph.workspace import Workspace, store_of

_POLL_SECONDS = 1.0
_log = logging.getLogger("judgment_graph")


class CancellationWatcher:
    """Reads the current thread's cancellations from the workspace. With no workspace it finds none."""

    def __init__(self, workspace: Workspace | None) -> None:
        self._store = None if workspace is None else store_of(workspace)

    def latest(self) -> Steps[Cancellation | None]:
        """The thread's last cancellation, which may have been meant for an earlier goal."""
        if (store := self._store) is None or (thread_id := current_run.thread_id()) is None:
            return None
        return (yield from effects.offload(lambda: last_cancellation(store, thread_id) if store.exists() else None))

    def find(self, judgment: Judgment) -> Steps[Answer | None]:
        """The cancellation of this goal, as an `abort` answer, if there is one."""
        return self.since(judgment["run"].get("cancellation"))

    def since(self, known: str | None) -> Steps[Answer | None]:
        """The thread's last cancellation, unless it has this id.

        A storage error counts as none, so that work goes on through a database's restart. The next step looks again.
        """
        try:
            record = yield from self.latest()
        except StorageError as error:
            _log.warning("Could not look for a cancellation: %s", error)
            return None
        if record is None or record["id"] == known:
            return None
        return Answer("abort", record.get("message"), by=record.get("by"))

    def sleep(self, judgment: Judgment, seconds: float) -> Steps[Answer | None]:
        """Wait, until the time is up or the goal is cancelled. Returns the cancellation."""
        end, left = time.monotonic() + seconds, seconds
        while self._store and left > _POLL_SECONDS:
            yield from effects.sleep(_POLL_SECONDS)
            if said := (yield from self.find(judgment)):
                return said
            left = min(left - _POLL_SECONDS, end - time.monotonic())
        yield from effects.sleep(max(left, 0))
        return (yield from self.find(judgment))
