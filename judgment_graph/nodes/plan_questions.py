"""A plan's questions in the inbox. Several may be open at once, and the plan goes on past them."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from judgment_graph._util import effects
from judgment_graph._util.current_run import ThreadPosition
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.plans import Plan
from judgment_graph.inbox.answers import GOAL_ACTIONS, Answer
from judgment_graph.inbox.notes import ABOUT, TAKEN_UP_AT, ends_goal, noted, waits_for
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.nodes.approval import apply_answer
from judgment_graph.nodes.interrupts import ReceivedAnswer, unspent
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.takeover import leave_behind, paused_judgment
from judgment_graph.repo.aside import Aside

_log = logging.getLogger("judgment_graph")


class Filed(NamedTuple):
    """A parked step's question, under an id of its own."""

    questions: QuestionStore
    request: Request
    answer: Answer | None = None
    is_begun: bool = False
    """A run that was cut off had begun to take up its answer at this checkpoint."""


def asked_at(position: ThreadPosition, parked: Mapping[str, Any]) -> Request:
    """A parked step's question, as it is asked here. The thread may be a copy of the one that parked it."""
    here = {key: getattr(position, key) for key in ("thread_id", "checkpoint_id", "served_by")}
    return Request.model_validate(parked["question"] | here)


def file(questions: QuestionStore, request: Request) -> Filed:
    """Put a question in the inbox, unless it is there."""
    request, _ = unspent(questions, request)
    if known := questions.find(request.id):
        is_begun = noted(known, TAKEN_UP_AT) == request.checkpoint_id
        return Filed(questions, request, questions.expire_if_due(known).answer, is_begun)
    questions.add(request)
    return Filed(questions, request)


def next_answered(filed: Mapping[str, Filed]) -> str | None:
    """The step to take up next.

    One that is begun comes first. Its changes may be in the tree, and at a later checkpoint its answer counts as used.
    """
    answered = (id for id, each in filed.items() if each.answer)
    return max(answered, key=lambda id: filed[id].is_begun, default=None)


def _open(questions: QuestionStore, loop: str, position: ThreadPosition) -> list[Request]:
    """The plan's open questions, less the one that this run has taken up and its worker will close."""
    passed = questions.passed(position.thread_id, loop, position.checkpoint_id, None, of_plan=True)
    return [each for each in passed if each.id != position.claim or not noted(each, TAKEN_UP_AT)]


def withdraw_all_but(questions: QuestionStore, loop: str, position: ThreadPosition, live: Collection[str]) -> None:
    """Withdraw the questions that no step waits for, as after a replay. What a worker has to finish is left to it."""
    for request in _open(questions, loop, position):
        is_for_a_worker = request.status == "claimed" or (request.answer and noted(request, ABOUT))
        if request.id not in live and not is_for_a_worker:
            questions.close(request.id)


def _put_back(judgment: Judgment) -> bool:
    """Put a parked step's changes back, and say whether they went in."""
    if not (address := judgment["run"].get("repo")) or not (question := judgment["question"]):
        return True
    (aside := Aside(address, question["id"])).clear_the_way()
    return aside.put_back()


def take_over(
    options: LoopOptions, earlier: Plan | None, questions: QuestionStore, position: ThreadPosition
) -> Steps[bool]:
    """Close the last plan's questions for new input, and say whether it had any.

    An answer that ends its step is applied first. Raises `JudgmentError` while a worker has the thread.
    """
    asked = yield from effects.offload(_open, questions, options.name, position)
    for request in filter(ends_goal, (yield from effects.offload(leave_behind, questions, asked, position))):
        assert request.answer is not None
        if earlier:
            parked = next((each for each in earlier["steps"].values() if waits_for(each, request)), None)
        else:
            parked = yield from paused_judgment(request)
        is_accepted = GOAL_ACTIONS[request.answer.action].says_met
        if parked and is_accepted and not (yield from effects.offload(_put_back, parked)):
            _log.warning(
                "An accepted step's changes collide and stay out: see `judgment diff %s`.", parked["run"]["id"]
            )
        elif parked:
            yield from apply_answer(options, parked, ReceivedAnswer(request.answer, False, questions, request), None)
        yield from effects.offload(questions.close, request.id)
    return bool(asked)
