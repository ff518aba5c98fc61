"""Putting one question to a person, and getting its one answer. LangGraph runs this anew on every resume."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt
from pydantic import ValidationError

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.inbox.answers import Answer, read_answer
from judgment_graph.inbox.records import Questions
from judgment_graph.inbox.request import Request
from judgment_graph.nodes import running
from judgment_graph.nodes.payload import SCHEMAS, interrupt_value
from judgment_graph.nodes.stale_answers import forget_bare_answer
from judgment_graph.workspace import Workspace, questions_if_active

_log = logging.getLogger("judgment_graph")


@dataclass(frozen=True)
class Reply:
    answer: Answer
    overruled: bool
    """The run was resumed with another answer, but this one was first."""
    questions: Questions | None


def _file(workspace: Workspace, request: Request, claim: str | None) -> Questions | None:
    questions = questions_if_active(workspace)
    if questions and questions.file(request):
        # A new question ends the continuation that led to it, and takes over the care of the thread.
        questions.close_passed(request.thread_id, request.loop, request.checkpoint_id, None)
        if claim and questions.find(claim):
            questions.close(claim)
    return questions


def _ask(request: Request, place: running.Place) -> Steps[Answer]:
    value, nested = interrupt_value(request), len(request.path) > 1
    if nested and (yield from forget_bare_answer(place, unless_meant_for=request.id)):
        # This run has loaded the old answer already, and `interrupt()` would return it. So we pause as it would.
        schema = SCHEMAS[request.form].model_json_schema()
        raise GraphInterrupt((Interrupt.from_ns(value, running.namespace(), response_schema=schema),))
    try:
        given = interrupt(value, response_schema=SCHEMAS[request.form])
    except (GraphInterrupt, ValidationError) as paused:
        if nested or isinstance(paused, ValidationError):
            yield from forget_bare_answer(place)
        raise
    if nested:
        yield from forget_bare_answer(place)
    return read_answer(given.model_dump(), request.form)


def put_question(request: Request, place: running.Place, workspace: Workspace | None) -> Steps[Reply]:
    questions = (yield from effects.offload(_file, workspace, request, place.claim)) if workspace else None
    answer = offered = yield from _ask(request, place)
    if questions:
        answer = yield from effects.offload(questions.take, request.id, offered, place.claim)
    overruled = replace(answer, by=None) != replace(offered, by=None)
    if overruled:
        _log.warning("Question %s was already answered %r; continuing with that.", request.id, answer.action)
    return Reply(answer, overruled, questions)
