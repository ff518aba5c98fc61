"""What becomes of a thread's open questions when new input starts another turn."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment, is_for_a_reader, read_judgment
from judgment_graph.errors import StorageError
from judgment_graph.inbox.cancellations import Cancellation, last_cancellation
from judgment_graph.inbox.notes import ends_goal, first_id, waits_for
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore, skip_damaged
from judgment_graph.nodes.approval import apply_answer
from judgment_graph.nodes.drafts import REPLIED
from judgment_graph.nodes.interrupts import ReceivedAnswer
from judgment_graph.nodes.one_goal import busy, refuse_if_busy
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.workspace import Workspace, journal_of, questions_if_active

_IN_TURN = threading.Lock()
"""Parallel branches of one run would otherwise take each other for a worker that has the thread."""


def _passed(options: LoopOptions, questions: QuestionStore, position: current_run.ThreadPosition) -> list[Request]:
    if options.policy.ask_human:
        questions.require_writable()  # Better now than when the question comes, hours from now.
    return questions.passed(position.thread_id, options.name, position.checkpoint_id, position.claim)


def leave_behind(
    questions: QuestionStore, passed: Sequence[Request], position: current_run.ThreadPosition
) -> list[Request]:
    """Close overtaken questions, and return those with answers. One that ends its goal is claimed instead.

    The answered come first, so that input which is refused for a worker's sake withdraws nothing.
    """
    answered: list[Request] = []
    with ExitStack() as held:
        for listed in sorted(passed, key=lambda request: request.answer is None):
            questions.withdraw(questions.expire_if_due(listed).id)
            if (request := questions.get(listed.id)).closed:
                continue
            if not answered and not position.claim:
                held.enter_context(_IN_TURN)
                if (lock := questions.try_lock_thread(position.thread_id)) is None:
                    raise busy(position.thread_id)
                held.callback(lock.release)
            if ends_goal(request):
                questions.claim(request.id)
            else:
                questions.close(request.id)
            answered.append(request)
    return answered


def leave_old_questions(
    options: LoopOptions, workspace: Workspace, position: current_run.ThreadPosition
) -> tuple[QuestionStore | None, list[Request]]:
    """`leave_behind` for the questions that this loop's thread has passed."""
    if (questions := questions_if_active(workspace)) is None:
        return None, []
    with questions.store.reading_ahead(reads := partial(_passed, options, questions, position)):
        passed = reads()
    return questions, leave_behind(questions, passed, position)


def _is_taken_over(workspace: Workspace, position: current_run.ThreadPosition) -> bool:
    """Whether a live worker is going on with an interrupted goal on the thread. That has no answer to show for it."""
    with suppress(StorageError):  # The journal never stands in a goal's way.
        if not position.claim and questions_if_active(workspace):
            return journal_of(workspace).is_taken_over(position.thread_id)
    return False


def require_free_thread(options: LoopOptions, position: current_run.ThreadPosition) -> Steps[None]:
    """Refuse new input while a run of this process, or a worker's takeover, has a goal on the thread."""
    refuse_if_busy(position)
    if options.workspace and (yield from effects.offload(_is_taken_over, options.workspace, position)):
        raise busy(position.thread_id)


def paused_judgment(request: Request) -> Steps[Judgment | None]:
    """Find the question's judgment in the checkpointer, since a paused subgraph's state has not reached its parent."""
    saver = current_run.checkpointer()
    thread: RunnableConfig = {"configurable": {"thread_id": request.thread_id}}
    assert saver is not None

    def judgment_in(saved: CheckpointTuple) -> Any:
        return saved.checkpoint["channel_values"].get("judgment")

    async def awaiting() -> list[Any]:
        return [judgment_in(saved) async for saved in saver.alist(thread)]

    stored = yield from effects.call(lambda: list(map(judgment_in, saver.list(thread))), awaiting)
    return next((read_judgment(judgment) for judgment in stored if waits_for(judgment, request)), None)


class LeftOver(NamedTuple):
    """What a turn that was overtaken still owes the conversation."""

    reply: Sequence[BaseMessage] = ()
    """A person gave or accepted it, and it had not gone out."""
    said: Sequence[list[str]] = ()
    """If the user still has no reply: what people have told the agent about it."""


def _hints(request: Request) -> list[list[str]]:
    """What a person told the agent about a held reply, which the next turn still has to give."""
    said = request.answer.message if request.answer and request.drafts is not None and not ends_goal(request) else None
    return [[request.id, said]] if said else []


def _left_over(options: LoopOptions, questions: QuestionStore, public: Judgment) -> Steps[LeftOver]:
    """What the last turn still owes. It is read from the closed question, and so is the same if this step reruns."""
    if not is_for_a_reader(public) or "released" in public["run"]:
        return LeftOver()
    judgment, drafts = yield from options.drafts.open(public)
    if judgment["status"] in REPLIED:
        return LeftOver(drafts.latest)
    said = judgment["run"].get("said", []) if "held" in judgment["run"] else []
    asked: list[Request] = []
    if judgment["question"]:
        asked = yield from effects.offload(questions.on_thread, current_run.thread_id() or "", skip_damaged)
    for request in reversed([request for request in asked if waits_for(judgment, request)]):
        if (answer := request.answer) and ends_goal(request):
            return LeftOver(drafts.reply_after(answer, first_id(request)))
        if hints := _hints(request):
            return LeftOver(said=[*said, *hints])
    return LeftOver(said=said)


def _settle(
    options: LoopOptions, earlier: Judgment | None, questions: QuestionStore, answered: Sequence[Request]
) -> Steps[LeftOver]:
    """Apply the overtaken answers that end their goals, and return what is still owed."""
    reply: list[BaseMessage] = []
    for request in filter(ends_goal, answered):
        assert request.answer is not None
        if paused := earlier if waits_for(earlier, request) else (yield from paused_judgment(request)):
            paused, drafts = yield from options.drafts.open(paused)
            received = ReceivedAnswer(request.answer, False, questions, request)
            yield from apply_answer(options, paused, received, None)
            reply += drafts.reply_after(request.answer, first_id(request))
        yield from effects.offload(questions.close, request.id)
    if earlier and not reply and len(current_run.node_path()) <= 1:
        return (yield from _left_over(options, questions, earlier))
    return LeftOver(reply, [hint for request in answered for hint in _hints(request)])


def _make_way(
    options: LoopOptions, workspace: Workspace, position: current_run.ThreadPosition
) -> tuple[QuestionStore | None, list[Request], Cancellation | None]:
    """`leave_old_questions` if the thread is free, and its last cancellation. A database answers all in one go."""
    if (questions := questions_if_active(workspace)) is None:
        return None, [], None

    def reads() -> tuple[bool, Cancellation | None]:
        return _is_taken_over(workspace, position), last_cancellation(questions.store, position.thread_id)

    with questions.store.reading_ahead(lambda: (reads(), _passed(options, questions, position))):
        is_taken_over, cancellation = reads()
        if is_taken_over:
            raise busy(position.thread_id)
        return *leave_old_questions(options, workspace, position), cancellation


def take_over(options: LoopOptions, earlier: Judgment | None) -> Steps[tuple[LeftOver, Cancellation | None]]:
    """Close the questions that this turn has overtaken. An answer that ends the old goal is applied to it first.

    Also returns the thread's last cancellation, which is not meant for this turn.
    Raises `JudgmentError`, and changes nothing, while another goal is running on the thread.
    """
    if position := current_run.position():
        refuse_if_busy(position)
    if position is None or options.workspace is None:
        return LeftOver(), (yield from options.cancellation.latest())
    questions, answered, cancellation = yield from effects.offload(_make_way, options, options.workspace, position)
    left = (yield from _settle(options, earlier, questions, answered)) if questions else LeftOver()
    return left, cancellation
