"""Asking a person about a goal: one question, one `interrupt()`, one answer."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.errors import GraphInterrupt

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.deciding import feedback, transitions
from judgment_graph.deciding.enforcement import held_to, lesson_name
from judgment_graph.deciding.judgment import Judgment, Question, changed, read_judgment
from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.notes import MAX_ATTEMPTS, with_note
from judgment_graph.inbox.request import Request
from judgment_graph.journal.changes import Cleaner
from judgment_graph.journal.events import AnswerReceived, GoalEnded
from judgment_graph.journal.labelling import label_answer
from judgment_graph.judging.case import Case
from judgment_graph.judging.kept_case import kept
from judgment_graph.judging.verdict import CHECKS_PASSED
from judgment_graph.nodes.context import with_later_lessons_as_caveat, with_lessons_chosen_again
from judgment_graph.nodes.domains import refuse_other_domain
from judgment_graph.nodes.drafts import REPLIED, Drafts
from judgment_graph.nodes.interrupts import ReceivedAnswer, ask_human
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.payload import question_in
from judgment_graph.nodes.question import request_for, with_deadline
from judgment_graph.nodes.repo import accepted, allowed, have_moved
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace, journal_of, questions_of, redactor_of

_log = logging.getLogger("judgment_graph")


def keep_label(workspace: Workspace, reply: ReceivedAnswer, goal_id: str | None, case: Case | None = None) -> None:
    """Keep what the answer says of the verdict, if a judge gave that. `case` is a tool call's."""
    if (reply.request.verdict or {}).get("reason") == CHECKS_PASSED:
        return
    try:
        stored = kept(case, Cleaner(redactor_of(workspace)).data) if case else None
        label_answer(journal_of(workspace), reply.request, reply.answer, goal_id, stored)
    except Exception as error:  # The answer matters more than the label.
        _log.warning("The label for question %s was not kept: %s", reply.request.id, describe(error))


def apply_answer(
    options: LoopOptions, before: Judgment, reply: ReceivedAnswer, state: Mapping[str, Any] | None
) -> Steps[Judgment]:
    """The judgment after the answer to its open question, of which the listeners have been told.

    With no `state`, the goal is being left behind: nothing is verified again, and no lessons are chosen.
    """
    answer, request = reply.answer, reply.request
    assert before["question"] is not None
    if reply.questions and options.workspace:
        yield from effects.offload(keep_label, options.workspace, reply, before["run"]["id"])
    question: Question = {**before["question"], "id": request.id}
    action, moved = GOAL_ACTIONS[answer.action], False
    if (action.says_met or not action.ends) and ("repo" in before["run"] or before["run"]["snapshots"]):
        moved = yield from effects.offload(have_moved, before)
    if action.allows:
        before = yield from effects.offload(allowed, before, moved=moved)
    elif action.says_met and before["run"]["snapshots"]:
        yield from effects.offload(accepted, before)
    judgment = transitions.answered(before, question, answer, time.time(), moved=moved, can_verify=state is not None)
    if judgment["status"] == "satisfied" and state is not None:
        judgment = yield from with_later_lessons_as_caveat(options, state, before, judgment)
    if judgment["status"] == "active" and (said := (yield from options.cancellation.find(judgment))):
        judgment = transitions.cancelled(judgment, said)
    yield from options.events.emit(
        judgment, AnswerReceived(request.id, answer.action, answer.by, reply.overruled, answer)
    )
    if judgment["status"] != "active":
        yield from options.events.emit(judgment, GoalEnded())
    elif state is not None:
        if answer.enforce and answer.message:  # In case no ledger has kept it. One that has decides.
            judgment = held_to(judgment, request.id[-12:], lesson_name(answer.message, answer.by, ""))
        judgment = yield from with_lessons_chosen_again(options, state, judgment)
    return judgment


class ApprovalNode(Node):
    """Asks the goal's open question, and applies the answer.

    LangGraph runs this from its first line on every resume, so all that precedes the interrupt is idempotent.
    """

    def __init__(self, options: LoopOptions, *, knows_domain: bool = True) -> None:
        super().__init__("ask")
        self._options, self._workspace, self._knows_domain = options, options.workspace, knows_domain

    def request(self, state: Mapping[str, Any], judgment: Judgment, position: current_run.ThreadPosition) -> Request:
        question = judgment["question"]
        assert question is not None
        request = request_for(judgment, question, state, position).model_copy(
            update={"remember": self._options.remember}
        )
        request = with_deadline(
            request, self._workspace, question.get("answer_within"), question.get("on_deadline", "")
        )
        return with_note(request, MAX_ATTEMPTS, question["max_attempts"])

    def _ask(self, judgment: Judgment, request: Request, position: current_run.ThreadPosition) -> Steps[ReceivedAnswer]:
        try:
            return (yield from ask_human(request, position, self._workspace))
        except GraphInterrupt as paused:
            # A cancellation that came just before the question was filed found none to answer.
            if self._workspace is None or not (said := (yield from self._options.cancellation.find(judgment))):
                raise
            shown = question_in(paused.args[0][0].value) or {}
        questions = yield from effects.offload(questions_of, self._workspace)
        answer = yield from effects.offload(questions.accept_answer, shown["id"], said, position.claim)
        return ReceivedAnswer(answer, False, questions, request.model_copy(update={"id": shown["id"]}))

    def settle(
        self, state: Mapping[str, Any], before: Judgment, drafts: Drafts
    ) -> Steps[tuple[Judgment, list[BaseMessage]]]:
        """Ask, and return the judgment after the answer, with what the agent is told or else what the user is."""
        if (position := current_run.position()) is None:
            raise ValueError("approval_node needs a checkpointer, or its question could never be answered.")
        request = self.request(state, before, position)
        if "held" in before["run"]:
            request = drafts.shown_in(request)
        if self._knows_domain:  # An answer by `Command` has been through no resume function.
            refuse_other_domain(request, self._options.domain, current_run.run_context())
        reply = yield from self._ask(before, request, position)
        answer, judgment = reply.answer, (yield from apply_answer(self._options, before, reply, state))
        if judgment["status"] != "active":
            return judgment, drafts.reply_after(answer, request.id) if judgment["status"] in REPLIED else []
        return feedback.after_answer(self._options.prompts, before, judgment, answer)

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        before = read_judgment(state.get("judgment"))
        if before["question"] is None:
            return {}
        judgment, messages = yield from self.settle(state, before, Drafts())
        if messages and judgment["status"] != "active":
            judgment = changed(judgment, run={"cursor": messages[-1].id})
        return {"judgment": judgment} | ({"messages": messages} if messages else {})


def approval_node(workspace: Workspace | None = None, *, prompts: PromptSource = None) -> Runnable[Any, Update]:
    """Make the node that asks a person through `interrupt()`, and acts on the answer. The graph needs a checkpointer.

    Args:
        workspace: Where to file the question too, so that any process can answer it.
        prompts: Replacements for the texts that reopen the goal.

    Returns:
        A node for `add_node`, to be followed by `route`.

    Raises:
        ValueError: A prompt is not valid.
        TypeError: `workspace` is not a `Workspace`.
    """
    return ApprovalNode(LoopOptions.among(locals()), knows_domain=False)
