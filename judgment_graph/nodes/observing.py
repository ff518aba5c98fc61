"""A goal that is only observed. Its agent's errors are its caller's, and ours are nobody's."""

from __future__ import annotations

import logging
import time
from typing import TypeVar

from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.policy import OBSERVING
from judgment_graph.journal.events import DecisionMade, Events, GoalEnded
from judgment_graph.llm.errors import ClassifiedError, classify, error_of, is_control_flow

T = TypeVar("T")
_log = logging.getLogger("judgment_graph")


def note_trouble(error: Exception) -> None:
    _log.warning("The agent goes on, but its turn could not be observed: %s", describe(error))


def record_failure(events: Events, judgment: Judgment, error: ClassifiedError) -> Steps[None]:
    """End the goal's record, since the error is about to end its run. No worker then takes it for interrupted."""
    error = error_of("permanent", error["text"])
    judgment = transitions.failed(transitions.with_error(judgment, error), error)
    decision = OBSERVING.decide(judgment)
    judgment = transitions.decided(judgment, decision, OBSERVING, reply_id=None, question_id=None, now=time.time())
    yield from events.emit(judgment, DecisionMade(decision.action, "aborted", decision.reason, 0.0, lambda: ("", [])))
    yield from events.emit(judgment, GoalEnded())


def with_failure_recorded(events: Events, judgment: Judgment, work: Steps[T]) -> Steps[T]:
    """Do some of the agent's work, and raise whatever it does."""
    try:
        return (yield from work)
    except Exception as error:
        if not is_control_flow(error):
            yield from record_failure(events, judgment, classify(error))
        raise
