"""What becomes of a thread's open questions when new input starts another turn."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment, read_judgment
from judgment_graph.errors import StorageError
from judgment_graph.inbox.notes import ends_goal, first_id
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.nodes.approval import apply_answer
from judgment_graph.nodes.interrupts import ReceivedAnswer
from judgment_graph.nodes.one_goal import busy, refuse_if_busy
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.workspace import Workspace, journal_of, questions_if_active


def _leave_old_questions(
    options: LoopOptions, workspace: Workspace, position: current_run.ThreadPosition
) -> tuple[QuestionStore | None, list[Request]]:
    """Close the overtaken questions, but for those whose answers end their goals, which are claimed and returned."""
    if (questions := questions_if_active(workspace)) is None:
        return None, []
    if options.policy.ask_human:
        questions.require_writable()  # Better now than when the question comes, hours from now.
    passed = questions.passed(position.thread_id, options.name, position.checkpoint_id, position.claim)
    for request in passed:
        questions.withdraw(questions.expire_if_due(request).id)
    if not (answered := [request for r in passed if not (request := questions.get(r.id)).closed]):
        return questions, []
    lock = None if position.claim else questions.store.try_lock(f"thread {position.thread_id}")
    if lock is None and not position.claim:
        raise busy(position.thread_id)
    try:
        endings = list(filter(ends_goal, answered))
        for request in answered:
            (questions.claim if request in endings else questions.close)(request.id)
        return questions, endings
    finally:
        if lock:
            lock.release()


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


def _asks(judgment: Any, request: Request) -> bool:
    return isinstance(judgment, dict) and (judgment.get("question") or {}).get("id") == first_id(request)


def _paused_judgment(request: Request) -> Steps[Judgment | None]:
    """Look in the checkpointer, since a paused subgraph's state has not reached its parent."""
    saver = current_run.checkpointer()
    thread: RunnableConfig = {"configurable": {"thread_id": request.thread_id}}
    assert saver is not None

    def judgment_in(saved: CheckpointTuple) -> Any:
        return saved.checkpoint["channel_values"].get("judgment")

    async def awaiting() -> list[Any]:
        return [judgment_in(saved) async for saved in saver.alist(thread)]

    stored = yield from effects.call(lambda: list(map(judgment_in, saver.list(thread))), awaiting)
    return next((read_judgment(judgment) for judgment in stored if _asks(judgment, request)), None)


def take_over(options: LoopOptions, earlier: Judgment | None) -> Steps[None]:
    """Close the questions that this turn has overtaken. An answer that ends the old goal is applied to it first.

    Raises `JudgmentError`, and changes nothing, while another goal is running on the thread.
    """
    if (position := current_run.position()) is None:
        return
    yield from require_free_thread(options, position)
    if options.workspace is None:
        return
    questions, endings = yield from effects.offload(_leave_old_questions, options, options.workspace, position)
    for request in endings:
        assert questions is not None
        assert request.answer is not None
        if paused := earlier if _asks(earlier, request) else (yield from _paused_judgment(request)):
            yield from apply_answer(
                options, paused, ReceivedAnswer(request.answer, False, questions, request), can_verify=False
            )
        yield from effects.offload(questions.close, request.id)
