"""Continuing one thread with its stored answer, in a way that can be killed and done again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.current_run import CLAIM
from judgment_graph._util.effects import Steps
from judgment_graph.errors import NoSuchQuestion
from judgment_graph.graphs.resume.local import Threads
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.nodes.payload import question_in
from judgment_graph.storage.store import Lock


def _interrupt_for(request: Request, interrupts: Iterable[Interrupt]) -> Interrupt | None:
    return next((item for item in interrupts if (question_in(item.value) or {}).get("id") == request.id), None)


def checkpoint_of(state: StateSnapshot) -> str | None:
    checkpoint_id: str | None = state.config["configurable"].get("checkpoint_id")
    return checkpoint_id


def _holds(state: StateSnapshot, request: Request) -> bool:
    judgment = state.values.get("judgment") if isinstance(state.values, dict) else None
    question = judgment.get("question") if isinstance(judgment, dict) else None
    return bool(question and question["id"] == request.id)


def _still_ours(state: StateSnapshot, request: Request) -> bool:
    """Whether the thread stands at the question, or wherever this question's continuation took it."""
    metadata: dict[str, Any] = dict(state.metadata or {})
    if checkpoint_of(state) == request.checkpoint_id or metadata.get(CLAIM) == request.id:
        return True
    # `update_state` on a paused thread moves its checkpoint, and leaves the question in its state.
    return metadata.get("source") == "update" and _holds(state, request)


class Continuations:
    def __init__(self, threads: Threads, questions: QuestionStore) -> None:
        self.threads, self.questions = threads, questions

    def try_lock(self, thread_id: str) -> Steps[Lock | None]:
        """A server's run outlives a killed caller and its lock, so the thread must be idle as well."""
        if (lock := (yield from effects.acquire(self.questions.store.try_lock, f"thread {thread_id}"))) is None:
            return None
        idle = False
        try:
            idle = not (yield from self.threads.busy(thread_id))
        finally:
            if not idle:
                yield from effects.release(lock)
        return lock if idle else None

    def _go_on(self, request: Request, state: StateSnapshot, lock: Lock) -> Steps[Any]:
        """A killed worker got past the gate, or the asker was killed before its interrupt was stored."""
        if not state.tasks and _holds(state, request):
            # `update_state` drops the jump to the middleware's approval node, and so ends the thread unanswered.
            yield from self.threads.update(request.thread_id, {"jump_to": "end"}, request.path[0])
        elif (result := (yield from self.threads.outcome(request, state))) is not None:
            return result
        return (yield from self.threads.run(request, lock, None))

    def finish(self, request: Request, lock: Lock) -> Steps[Any | None]:
        """The thread's state at its next stop, or `None` if there is nothing to continue. `lock` is the thread's."""
        state, position = (yield from self.threads.state(request.thread_id)), {}
        if not _still_ours(state, request):
            position = {"checkpoint_id": request.checkpoint_id}
            input_was_refused = _holds(state, request) and any(task.error for task in state.tasks)
            state = yield from self.threads.state(request.thread_id, **position)
            if state.created_at is None:  # It is another checkpointer's thread.
                return None
            if not input_was_refused:
                yield from effects.offload(self.questions.close, request.id)
                if request.status == "claimed":
                    return None
                raise NoSuchQuestion(
                    f"Thread {request.thread_id!r} moved on before the answer to question {request.id} could be "
                    "applied. The question is now withdrawn."
                )
        yield from self.threads.context_of(request)  # A refusal leaves the answer unclaimed.
        yield from self.threads.wait_for_clock(request.thread_id, state)
        if request.answer is None or not (yield from effects.offload(self.questions.claim, request.id)):
            return None

        pending = _interrupt_for(request, state.interrupts)
        if pending is None:
            result = yield from self._go_on(request, state, lock)
            pending = _interrupt_for(request, (yield from self.threads.state(request.thread_id)).interrupts)
        if pending is not None:
            result = yield from self.threads.run(
                request, lock, Command(resume={pending.id: request.answer.to_json()}), **position
            )
        yield from effects.offload(self.questions.close, request.id)
        return result
