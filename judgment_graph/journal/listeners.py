"""The listeners that every loop has: LangGraph's custom stream, and the workspace's summaries."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import datetime

from judgment_graph._util import current_run
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.errors import StorageError
from judgment_graph.journal.events import (
    AdviceReceived,
    AnswerReceived,
    DecisionMade,
    Event,
    GoalEnded,
    Listener,
    VerdictReached,
)
from judgment_graph.journal.summaries import keep_summary
from judgment_graph.storage.store import Store

_STREAMED = {VerdictReached: "verdict", AdviceReceived: "advice", DecisionMade: "decision", AnswerReceived: "answer"}
_log = logging.getLogger("judgment_graph")


class StreamListener(Listener):
    """Writes to `stream_mode="custom"`. Programs rely on these four events and their fields, and on no others."""

    wants = VerdictReached | AdviceReceived | DecisionMade | AnswerReceived

    def on_event(self, event: Event, judgment: Judgment) -> None:
        details = {"verdict": judgment["verdict"]} if isinstance(event, VerdictReached) else vars(event)
        current_run.send(_STREAMED[type(event)], name=judgment["name"], attempts=judgment["attempts"], **details)


class SummaryListener(Listener):
    """Keeps a summary of each finished goal, unless the workspace is dormant."""

    wants, blocks = GoalEnded, True

    def __init__(self, store: Store, clock: Callable[[], datetime]) -> None:
        self._store, self._clock = store, clock

    def on_event(self, event: Event, judgment: Judgment) -> None:
        try:
            if self._store.exists():
                keep_summary(self._store, judgment, self._clock())
        except StorageError as error:  # The result matters more than the overview.
            _log.warning("The goal's summary was not kept: %s", error)
