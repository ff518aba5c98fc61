"""The listener that keeps the journal.

A goal takes one write when it starts, one for each attempt or answer, and with a checkpointer one when its run ends.
"""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from concurrent import futures
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from langgraph.errors import GraphInterrupt, ParentCommand

from judgment_graph._util import effects, run_ends
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.inbox.request import Request
from judgment_graph.journal import changes, events
from judgment_graph.journal.changes import Heard
from judgment_graph.journal.events import Event, Listener
from judgment_graph.journal.journal import Journal, with_calls
from judgment_graph.journal.recording import Change, Recording, Where, forget_false_starts, overtake
from judgment_graph.journal.records import OPEN, GoalHead
from judgment_graph.journal.tables import Tables, writing
from judgment_graph.judging.verifier import JudgeEnded

_PAUSED = "Its run stopped before it had ended: at an interrupt that is not our question, or at the end of its graph."
_log = logging.getLogger("judgment_graph")
_RECORDINGS: dict[tuple[int, UUID | None], dict[str, Recording]] = {}
"""By process and outermost run, and then by goal. Nodes that are built apart so share one, workspace or not."""
_JOURNALS = WeakValueDictionary[str, Journal]()


def known_as(journal: Journal, loop: str) -> str:
    """A short name for a goal to carry, by which the nodes that were given no workspace find its journal."""
    name = hashlib.sha256(ascii([journal.store.location, loop]).encode()).hexdigest()[:8]
    _JOURNALS[name] = journal
    return name


def location_of(judgment: Judgment) -> str | None:
    """That journal's workspace."""
    journal = _JOURNALS.get(judgment["run"].get("journal", ""))
    return journal.store.location if journal else None


def _standing(recording: Recording) -> Change:
    judgment, now, clean = recording.judgment, recording.journal.clock(), recording.clean
    return Change(lambda _, head: changes.standing(head, judgment, now, clean))


def _spent(recording: Recording) -> Change:
    usage = dict(recording.judgment["usage"])
    return Change(lambda _, head: head.model_copy(update={"usage": usage}))


def _attempt(recording: Recording, decision: events.DecisionMade | None) -> Change:
    heard, recording.heard, now = recording.heard, Heard(), recording.journal.clock()
    fields = changes.attempt_fields(recording.judgment, heard, decision, recording.clean)
    return Change(partial(changes.with_attempt, fields=fields, now=now), changes.attempts_read(fields["number"]))


def _release(recording: Recording, error: BaseException | None, has_run_ended: bool) -> Change:
    """The change that lets go of the goal.

    One left in the middle keeps its `run`, for a worker. So does one whose worker has yet to hand over the result.
    """
    raised = [error] if error else recording.step.errors() if recording.step else []
    failures = [each for each in raised if not isinstance(each, GraphInterrupt | ParentCommand)]
    has_failed, was_caught, error = bool(failures), error is None, next(iter(failures), None)
    said = recording.clean.text(describe(error), 500) if isinstance(error, Exception) else ""
    reason = f"Its run raised {said}" if said else "Its run was stopped."
    is_owed = has_run_ended and recording.run.is_takeover
    calls, thread_id = list[Request](), recording.where.thread_id
    if thread_id and recording.status == "active" and not has_failed:
        _safely(lambda: calls.extend(recording.journal.waiting_calls(thread_id)))

    def apply(_: Tables, head: GoalHead) -> GoalHead | None:
        if not head.goal:  # The record has been removed.
            return None
        fields: dict[str, Any] = {"run": None}
        if has_failed and was_caught and head.status == "active":  # Its thread went on without it.
            fields["place"] = None
        elif has_failed and not was_caught and head.place and (head.status in OPEN or is_owed):
            fields["run"] = recording.run.ended(has_returned=False)
        elif is_owed:
            fields["run"] = recording.run.ended(has_returned=True)
        if head.status == "active" and calls:
            head = with_calls(head, calls)
            fields |= {"status": "awaiting_human", "reason": head.questions[-1].reason, "finding": ""}
        elif head.status == "active":
            fields |= (
                {"status": "interrupted", "reason": reason} if has_failed else {"status": "paused", "reason": _PAUSED}
            )
        return head.model_copy(update=fields)

    return Change(apply)


def _safely(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        _log.warning("The goal goes on, but its record was not written: %s", describe(error))


def _close(recording: Recording, error: BaseException | None = None, *, has_run_ended: bool = False) -> None:
    last = list(recording.held)
    if recording.heard.verdicts:  # It stopped between the verdict and the decision.
        _safely(lambda: last.extend([_attempt(recording, None), _standing(recording)]))
    elif recording.status == recording.judgment["status"] == "active":  # For what it has spent since the last write.
        _safely(lambda: last.append(_spent(recording)))
    recording.write(*last, _release(recording, error, has_run_ended), is_last=True)


def _close_after(running: list[futures.Future[Any]], recording: Recording, error: BaseException | None) -> None:
    futures.wait(running)
    _close(recording, error, has_run_ended=True)


def _close_all(key: tuple[int, UUID | None], error: BaseException | None) -> None:
    for recording in _RECORDINGS.pop(key, {}).values():
        left = recording.step.outermost.left_running if recording.step else []
        if running := [call for work in left for call in work.running()]:  # No worker may start a second beside them.
            effects.spawn(partial(_close_after, running, recording, error), watch=False)
        else:
            _close(recording, error, has_run_ended=True)


class Recorder(Listener):
    """Writes a goal's events to the journal.

    With no `journal`, it writes to the one in which the goal began, if this process has built that node.
    """

    wants = (
        events.StepStarted
        | events.GoalStarted
        | events.GoalRefused
        | events.TurnStarted
        | events.LessonsChosen
        | events.AttemptStarted
        | events.AttemptEnded
        | JudgeEnded
        | events.VerdictReached
        | events.DecisionMade
        | events.AnswerReceived
        | events.GoalEnded
    )

    def __init__(self, journal: Journal | None, about: Mapping[str, str]) -> None:
        self._journal, self._about = journal, about
        if journal:
            run_ends.watch()

    def _open(self, run: UUID | None, judgment: Judgment) -> Recording | None:
        key, id = (os.getpid(), run), judgment["run"]["id"]
        journal = self._journal or _JOURNALS.get(judgment["run"].get("journal", ""))
        if (known := _RECORDINGS.get(key, {}).get(id)) or journal is None:
            return known
        fresh: dict[str, Recording] = {}
        if _RECORDINGS.setdefault(key, fresh) is fresh and run and not run_ends.at_end(run, partial(_close_all, key)):
            _RECORDINGS.pop(key, None)
        return _RECORDINGS.get(key, fresh).setdefault(id, Recording(journal, judgment, self._about))

    def hear(self, event: Event, judgment: Judgment) -> Steps[None]:
        if self._journal is None and not _RECORDINGS and "journal" not in judgment["run"]:
            return
        if isinstance(event, events.TurnStarted):
            yield from effects.offload(_safely, partial(self._overtake, Where.now(), judgment["name"]))
            return
        run = step.outermost.id if (step := run_ends.current()) else None
        if recording := self._open(run, judgment):
            recording.judgment, recording.step = judgment, step
            if self._note(recording, event):
                recording.where = Where.now()
                yield from effects.offload(self._write, event, recording, run)
            if recording.lost:
                raise recording.lost

    def _note(self, recording: Recording, event: Event) -> bool:
        """Keep what needs no write yet, and say whether one is due."""
        heard = recording.heard
        match event:
            case events.AttemptStarted():
                recording.heard = heard = Heard()
                _safely(lambda: setattr(heard, "started", recording.journal.clock()))
            case events.AttemptEnded(said):
                recording.heard = Heard(heard.started, said)
            case JudgeEnded():
                heard.opinions.append(event)
                heard.shown += [event] if self._journal else []
            case events.VerdictReached():
                heard.verdicts.append(event)
            case events.StepStarted():
                pass
            case _:
                return True
        return recording.status is None

    def _overtake(self, where: Where, loop: str) -> None:
        if (journal := self._journal) and where.place and where.thread_id and journal.store.exists():
            with writing(journal.store, where.thread_id) as tables:
                overtake(tables, where, loop, None, journal.clock())

    def _changes(self, event: Event, recording: Recording) -> list[Change]:
        now, clean, where = recording.journal.clock(), recording.clean, recording.where

        def starting(message: str | None, tables: Tables, head: GoalHead) -> GoalHead:
            if head.step is None:
                overtake(tables, where, head.loop, head.id, now)
            else:  # A plan's steps share their thread.
                forget_false_starts(tables, head)
            return changes.opened_by(head, message, clean)

        match event:
            case events.GoalRefused():
                return [Change(lambda *_: None)]
            case events.GoalStarted(message):
                first = [Change(partial(starting, message))]
            case events.LessonsChosen(lessons):
                first = [Change(partial(changes.with_told, told=lessons, clean=clean), reads_lessons=True)]
            case events.DecisionMade() if not event.is_cancellation or recording.heard.started:
                first = [_attempt(recording, event)]
            case events.AnswerReceived(id=id, answer=answer):
                first = [Change(lambda _, head: changes.answered(head, id, answer, now, clean))]
            case _:
                first = []
        until = event.until if isinstance(event, events.DecisionMade) else None
        waiting = {"waiting_until": until and datetime.fromtimestamp(until, UTC)}
        return [*first, _standing(recording), Change(lambda _, head: head.model_copy(update=waiting))]

    def _write(self, event: Event, recording: Recording, run: UUID | None) -> None:
        _safely(lambda: recording.held.extend(self._changes(event, recording)))
        status = recording.status = recording.judgment["status"]
        if status not in OPEN and not isinstance(event, events.GoalEnded):
            return
        of_run = _RECORDINGS.get((os.getpid(), run), {})
        # With no checkpointer there is nothing left to continue, and with no run no end will be heard of.
        is_over = (status not in OPEN and recording.where.place is None) or (status != "active" and run is None)
        if is_over or isinstance(event, events.GoalRefused):
            _close(of_run.pop(recording.judgment["run"]["id"], recording))
            return
        due, recording.held = recording.held, []
        recording.write(*due)
        if isinstance(event, events.GoalStarted):  # This goal's record now shows where the run is.
            over = [id for id, other in of_run.copy().items() if other.status not in (None, *OPEN) and not other.held]
            for id in over:
                if ended := of_run.pop(id, None):
                    _close(ended)
