"""A running goal's contact with its workspace: it looks for a cancellation, and leaves a summary when it ends."""

from __future__ import annotations

import logging
import time
from typing import Any

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.errors import StorageError
from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.cancellations import last_cancellation
from judgment_graph.journal.summaries import keep_summary
from judgment_graph.workspace import Workspace, checked_workspace, now_in, store_of

_POLL_SECONDS = 1.0
_log = logging.getLogger("judgment_graph")


class CancellationWatcher:
    def __init__(self, workspace: Workspace | None) -> None:
        self._workspace = workspace
        self._store = None if workspace is None else store_of(checked_workspace(workspace))

    def last_cancellation(self) -> Steps[dict[str, Any] | None]:
        store, thread_id = self._store, self._store and current_run.thread_id()
        if store is None or not isinstance(thread_id, str):
            return None
        return (yield from effects.offload(lambda: last_cancellation(store, thread_id) if store.exists() else None))

    def cancellation(self, judgment: Judgment) -> Steps[Answer | None]:
        """Work goes on through a database's restart. The next step looks again."""
        try:
            record = yield from self.last_cancellation()
        except StorageError as error:
            _log.warning("Could not look for a cancellation: %s", error)
            return None
        if record is None or record["id"] == judgment["run"].get("cancellation"):
            return None
        return Answer("abort", record.get("message"), by=record.get("by"))

    def sleep(self, judgment: Judgment, seconds: float) -> Steps[Answer | None]:
        """Cut short by a cancellation, which it returns."""
        end, left = time.monotonic() + seconds, seconds
        while self._store and left > _POLL_SECONDS:
            yield from effects.sleep(_POLL_SECONDS)
            if said := (yield from self.cancellation(judgment)):
                return said
            left = min(left - _POLL_SECONDS, end - time.monotonic())
        yield from effects.sleep(max(left, 0))
        return (yield from self.cancellation(judgment))

    def _keep_summary(self, workspace: Workspace, judgment: Judgment) -> None:
        try:
            if store_of(workspace).exists():
                keep_summary(store_of(workspace), judgment, now_in(workspace))
        except StorageError as error:  # The result matters more than the overview.
            _log.warning("The goal's summary was not kept: %s", error)

    def note_end(self, judgment: Judgment | None) -> Steps[None]:
        if self._workspace and judgment and judgment["status"] not in ("active", "awaiting_human"):
            yield from effects.offload(self._keep_summary, self._workspace, judgment)
