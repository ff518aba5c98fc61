"""Putting one question to a person, and getting its one answer. LangGraph runs this anew on every resume."""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import PendingWrite
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt
from pydantic import ValidationError

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.errors import NoSuchQuestion, StorageError
from judgment_graph.inbox.answers import Answer, read_answer
from judgment_graph.inbox.notes import (
    ASKED_ASYNC,
    FIRST_ID,
    IN_PLAN,
    STALE,
    TAKEN_UP_AT,
    following_id,
    noted,
    with_note,
)
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.nodes.payload import answer_to, interrupt_value, question_in, schema_for
from judgment_graph.workspace import Workspace, questions_if_active, store_of

_NO_TASK = str(uuid.UUID(int=0))
"""The task under which LangGraph stores an answer that names no interrupt."""
_log = logging.getLogger("judgment_graph")


def _root(position: current_run.ThreadPosition) -> RunnableConfig:
    place = {"thread_id": position.thread_id, "checkpoint_ns": "", "checkpoint_id": position.checkpoint_id}
    return {"configurable": place}


def _root_writes(position: current_run.ThreadPosition) -> Steps[list[PendingWrite]]:
    """What tasks have written on the root graph's checkpoint, where a subgraph's interrupts are too."""
    if (saver := current_run.checkpointer()) is None:
        return []
    saved = yield from effects.call(lambda: saver.get_tuple(_root(position)), lambda: saver.aget_tuple(_root(position)))
    return (saved.pending_writes or []) if saved else []


def _shown(writes: Sequence[PendingWrite]) -> list[dict[str, Any]]:
    """Our questions, among the last interrupt of each task."""
    values = (item.value for _, channel, items in writes if channel == INTERRUPT for item in items)
    return list(filter(None, map(question_in, values)))


def _forget_bare_answer(position: current_run.ThreadPosition, unless_meant_for: str | None = None) -> Steps[bool]:
    """Clear an answer that came without an interrupt id, and say whether there was one.

    LangGraph stores such an answer on the root graph's checkpoint. That checkpoint stays current while a subgraph
    runs, so a later run would hand the same answer to the subgraph's next question. A refused answer is stored there
    too, and raises again. An answer can be meant only for a question that has been shown.
    """
    saver, root, writes = current_run.checkpointer(), _root(position), (yield from _root_writes(position))
    is_there = any((task, channel) == (_NO_TASK, RESUME) and value is not None for task, channel, value in writes)
    if saver is None or not is_there or any(question["id"] == unless_meant_for for question in _shown(writes)):
        return False
    blank = [(RESUME, None)]
    yield from effects.call(
        lambda: saver.put_writes(root, blank, _NO_TASK), lambda: saver.aput_writes(root, blank, _NO_TASK)
    )
    return True


@dataclass(frozen=True)
class ReceivedAnswer:
    """The answer to act on, and the store that has its question."""

    answer: Answer
    overruled: bool
    """The run was resumed with another answer, but this one was first."""
    questions: QuestionStore | None
    request: Request
    """The question as it was put, which after a replay has a new id."""


def _is_async() -> Steps[bool]:
    return effects.call(lambda: False, lambda: asyncio.sleep(0, True))


def _is_spent(known: Request, request: Request) -> bool:
    """Whether the question comes with the id of one that cannot take its answer, as in a replay or a copy."""
    used_at = noted(known, TAKEN_UP_AT) if noted(request, IN_PLAN) else known.checkpoint_id
    elsewhere = known.passed_over or (known.closed and used_at not in (None, request.checkpoint_id))
    return request.kind != "approval" and (known.thread_id != request.thread_id or elsewhere)


class _IsCopy(NoSuchQuestion, ValueError):
    """There is one fix to decide, so a copy gets no question. An Agent Server shows the words of a `ValueError`."""


def unspent(questions: QuestionStore, request: Request) -> tuple[Request, Answer | None]:
    """The question under an id of its own, and its answer if that has been acted on before."""
    first = request.id
    own = questions.find(first) if request.kind == "approval" else None
    if own and own.thread_id != request.thread_id and own.status != "done":
        raise _IsCopy(f"Thread {request.thread_id!r} is a copy. Question {first} belongs to {own.thread_id!r}.")
    while (known := questions.find(request.id)) and _is_spent(known, request):
        request = with_note(request, FIRST_ID, first).model_copy(update={"id": following_id(request, "again")})
    if request.id != first and request.deadline:  # It is asked anew, so its time starts anew.
        now = questions.clock()
        request = request.model_copy(update={"created": now, "deadline": now + (request.deadline - request.created)})
    return request, known.answer if known and known.status == "done" else None


def _close_overtaken(questions: QuestionStore, request: Request) -> None:
    """Of the questions of runs that raced on one thread, keep the latest checkpoint's: LangGraph goes on from it."""
    for other in questions.passed(request.thread_id, request.loop, request.checkpoint_id, None):
        questions.close(
            request.id if other.status == "pending" and other.checkpoint_id > request.checkpoint_id else other.id
        )


class _Filed(NamedTuple):
    request: Request
    """The question, under an id of its own."""
    questions: QuestionStore | None = None
    stored: Request | None = None
    """What the inbox had under that id."""
    settled: Answer | None = None
    """Its answer, if that has been acted on before."""


def _file(workspace: Workspace, request: Request, claim: str | None, is_async: bool) -> _Filed:
    """Put the question in the inbox, once."""
    if (questions := questions_if_active(workspace)) is None:
        if (store := store_of(workspace)).has_existed:
            raise StorageError(
                f"The workspace at {store.location} has been deleted, so the question cannot be filed. Create it "
                "again, and `invoke(None, config)` will ask."
            )
        return _Filed(request)
    with questions.store.reading_ahead(partial(questions.find, request.id)):
        request, settled = unspent(questions, request)
        known = questions.find(request.id)
    is_filed = known and (known.closed or known.checkpoint_id == request.checkpoint_id)
    if not is_filed and questions.add(with_note(request, ASKED_ASYNC, True) if is_async else request):
        # A new question ends the continuation that led to it, and takes over the care of the thread.
        _close_overtaken(questions, request)
        if claim and questions.find(claim):
            questions.close(claim)
    return _Filed(request, questions, known, settled)


def _later_values() -> list[Any]:
    """The resume values after the first. On an answered checkpoint, LangGraph hands out old ones before this run's."""
    values = []
    with suppress(GraphInterrupt):
        while True:
            values.append(interrupt(None))
    return values


def _as_answer(request: Request, value: object) -> Answer:
    request.require_action(answer := read_answer(value, request.form, dict(request)))
    return request.completed(answer)


def _later_offers(request: Request) -> list[Answer]:
    offers = []
    with suppress(ValueError):
        for value in _later_values():
            offers.append(_as_answer(request, value))
    return offers


def _own_offer(filed: _Filed, position: current_run.ThreadPosition, first: Answer) -> Steps[Answer]:
    """The answer that this run came with. A copy of a thread also has the resume values of the original."""
    if filed.questions is None or filed.stored:
        return first
    if call := filed.request.tool_call:  # Unless our question was its last interrupt, the later values are the tool's.
        calls = (question.get("tool_call") for question in _shown((yield from _root_writes(position))))
        if not any(other and other["id"] == call["id"] for other in calls):
            return first
    if not (later := _later_values()):
        return first
    offer = _as_answer(filed.request, later[-1])
    yield from effects.offload(filed.questions.rewrite, filed.request.id, lambda r: with_note(r, STALE, len(later)))
    return offer


def _ask(request: Request, position: current_run.ThreadPosition) -> Steps[Answer]:
    value, nested = interrupt_value(request), len(request.path) > 1
    if nested and (yield from _forget_bare_answer(position, unless_meant_for=request.id)):
        # This run has loaded the old answer already, and `interrupt()` would return it. So we pause as it would.
        schema = schema_for(request).model_json_schema()
        raise GraphInterrupt((Interrupt.from_ns(value, current_run.namespace(), response_schema=schema),))
    try:
        given = interrupt(value, response_schema=schema_for(request))
    except (GraphInterrupt, ValidationError) as paused:
        if nested or isinstance(paused, ValidationError):
            yield from _forget_bare_answer(position)
        raise
    if nested:
        yield from _forget_bare_answer(position)
    return request.completed(answer_to(request, given))


def ask_human(
    request: Request,
    position: current_run.ThreadPosition,
    workspace: Workspace | None,
    guard: Callable[[Any], Any] = lambda file: file,
) -> Steps[ReceivedAnswer]:
    """File the question if there is a workspace, interrupt, and return the first answer that anyone gave.

    `guard` wraps the filing, as a `contextmanager` can.
    """
    filed = _Filed(request)
    if workspace:
        filed = yield from effects.offload(guard(_file), workspace, request, position.claim, (yield from _is_async()))
    request, questions, stored, settled = filed
    try:
        for _ in range((stored and noted(stored, STALE)) or 0):
            interrupt(interrupt_value(request))
        answer = offered = yield from _own_offer(filed, position, (yield from _ask(request, position)))
    except GraphInterrupt:
        if settled is None:
            raise
        answer = offered = settled  # Nobody could answer it a second time.
        settled = None
    if questions:
        answer = yield from effects.offload(questions.accept_answer, request.id, offered, position.claim, stored)
    # A tool may have interrupts of its own, whose answers come next.
    offers = [offered, *(_later_offers(request) if settled and not request.tool_call else ())]
    overruled = any(replace(offer, by=None) != replace(answer, by=None) for offer in offers)
    if overruled:
        _log.warning("Question %s was already answered %r; continuing with that.", request.id, answer.action)
    if questions and (answer.goal or answer.criteria or answer.args):
        answer = yield from effects.offload(questions.with_secrets, answer, request)
    return ReceivedAnswer(answer, overruled, questions, request)
