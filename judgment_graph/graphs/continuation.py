"""Continuing one thread with its stored answer, in a way that can be killed and done again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.errors import NoSuchQuestion
from judgment_graph.graphs.fencing import fenced
from judgment_graph.graphs.ownership import Graph
from judgment_graph.inbox.records import Questions
from judgment_graph.inbox.request import Request
from judgment_graph.nodes.payload import question_in
from judgment_graph.nodes.running import CLAIM
from judgment_graph.storage.store import Lock

_POSITION_KEYS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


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
    def __init__(self, graph: Graph, questions: Questions, config: RunnableConfig | None, context: Any) -> None:
        if not isinstance(graph, Pregel):
            raise TypeError(f"graph must be a compiled graph, got {type(graph).__name__}.")
        if not graph.checkpointer or graph.checkpointer is True:
            raise ValueError("The graph has no checkpointer. Give it the one that holds the paused threads.")
        self.graph, self.questions = graph, questions
        self._config, self._context = config or {}, context

    def _on(self, thread_id: str, **position: str) -> RunnableConfig:
        given = {k: v for k, v in self._config.get("configurable", {}).items() if k not in _POSITION_KEYS}
        return {**self._config, "configurable": {**given, "thread_id": thread_id, **position}}

    def state(self, thread_id: str, **position: str) -> Steps[StateSnapshot]:
        config = self._on(thread_id, **position)
        return effects.call(lambda: self.graph.get_state(config), lambda: self.graph.aget_state(config))

    def try_lock(self, thread_id: str) -> Steps[Lock | None]:
        return effects.offload(self.questions.store.try_lock, f"thread {thread_id}")

    def _invoke(self, request: Request, lock: Lock, input: Command[Any] | None, **position: str) -> Steps[Any]:
        config = self._on(request.thread_id, **position)
        config["metadata"] = {**config.get("metadata", {}), CLAIM: request.id}
        return effects.invoke(self.graph, input, fenced(config, lock), context=self._context, durability="sync")

    def _back_to_gate(self, request: Request) -> Steps[Any]:
        """`update_state` drops the jump that leads to the middleware's gate, and so ends the thread unanswered."""
        update = (self._on(request.thread_id), {"jump_to": "end"}, request.path[0])
        return effects.call(lambda: self.graph.update_state(*update), lambda: self.graph.aupdate_state(*update))

    def finish(self, request: Request, lock: Lock) -> Steps[Any | None]:
        """The thread's state at its next stop, or `None` if there is nothing to continue. `lock` is the thread's."""
        state, position = (yield from self.state(request.thread_id)), {}
        if not _still_ours(state, request):
            position = {"checkpoint_id": request.checkpoint_id}
            input_was_refused = _holds(state, request) and any(task.error for task in state.tasks)
            state = yield from self.state(request.thread_id, **position)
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
        if request.answer is None or not (yield from effects.offload(self.questions.claim, request.id)):
            return None

        pending = _interrupt_for(request, state.interrupts)
        if pending is None:
            # A killed worker got past the gate, or the asker was killed before its interrupt was stored.
            if not state.tasks and _holds(state, request):
                yield from self._back_to_gate(request)
            result = yield from self._invoke(request, lock, None)
            pending = _interrupt_for(request, (yield from self.state(request.thread_id)).interrupts)
        if pending is not None:
            result = yield from self._invoke(
                request, lock, Command(resume={pending.id: request.answer.to_json()}), **position
            )
        yield from effects.offload(self.questions.close, request.id)
        return result
