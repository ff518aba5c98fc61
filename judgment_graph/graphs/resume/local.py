"""What a continuation needs from the graph that holds the threads, and how a graph in this process gives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base.id import uuid6
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import Command, StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.current_run import CLAIM
from judgment_graph._util.effects import Steps
from judgment_graph._util.exits import exits_as_errors, guarded
from judgment_graph.errors import StorageError
from judgment_graph.graphs.resume.ownership import Graph, asked_by, domain_options
from judgment_graph.inbox.request import Request
from judgment_graph.nodes.domains import refuse_other_domain
from judgment_graph.nodes.options import Domain
from judgment_graph.storage.store import Lock

_SKEW_SECONDS = 2
POSITION_KEYS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")
ContextFor = Callable[[Request], Any]


class _LockCheck(BaseCallbackHandler):
    """No node, model or tool starts without the lock, and a step that ends without it makes no checkpoint."""

    raise_error = True

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        self._check()

    on_chain_end = on_chat_model_start = on_llm_start = on_tool_start = on_chain_start


def with_lock_check(config: RunnableConfig, lock: Lock) -> RunnableConfig:
    """The config, with a callback that stops the run once the lock is lost."""
    return config if lock.check is None else merge_configs(config, {"callbacks": [_LockCheck(lock.check)]})


class Threads(ABC):
    """Reads and runs a graph's threads, for a continuation."""

    poll_seconds = 0.05
    """How often to try a thread that another holds."""

    def __init__(
        self,
        graph: PregelProtocol[Any, Any, Any, Any],
        config: RunnableConfig | None,
        context: Any,
        context_for: ContextFor | None,
    ) -> None:
        if context_for is not None and not callable(context_for):
            raise TypeError(f"context_for must be a function of the question, got {type(context_for).__name__}.")
        if context_for is not None and context is not None:
            raise ValueError("Pass context or context_for, and not both.")
        self._graph, self._config, self._context, self._context_for = graph, config or {}, context, context_for
        self._contexts: dict[str, Any] = {}

    def context_of(self, request: Request) -> Steps[Any]:
        """The runtime context for the question's thread. `context_for` is asked once, and may be async."""
        if request.id not in self._contexts:
            context = (yield from effects.user_call(self._context_for, request)) if self._context_for else self._context
            self._check_context(request, context)
            self._contexts[request.id] = context
        return self._contexts[request.id]

    @abstractmethod
    def _check_context(self, request: Request, context: Any) -> None:
        """Raise `ValueError` if the thread must not go on with this context."""

    def _on(self, thread_id: str, **position: str) -> RunnableConfig:
        given = {k: v for k, v in self._config.get("configurable", {}).items() if k not in POSITION_KEYS}
        return {**self._config, "configurable": {**given, "thread_id": thread_id, **position}}

    def state(self, thread_id: str, **position: str) -> Steps[StateSnapshot]:
        config = self._on(thread_id, **position)
        return effects.call(lambda: self._graph.get_state(config), lambda: self._graph.aget_state(config))

    def update(self, thread_id: str, values: dict[str, Any], as_node: str) -> Steps[Any]:
        update = (self._on(thread_id), values, as_node)
        return effects.call(lambda: self._graph.update_state(*update), lambda: self._graph.aupdate_state(*update))

    @abstractmethod
    def asked(self, request: Request, name: str | None) -> bool:
        """Whether the question is this graph's."""

    @abstractmethod
    def run(self, request: Request, lock: Lock, input: Command[Any] | None, **position: str) -> Steps[Any]:
        """Run the thread to its next stop, in checkpoints that name the question."""

    @abstractmethod
    def result_in(self, state: StateSnapshot) -> Any:
        """What the run that stopped at this state has returned. To run it again would take it past a breakpoint."""

    def would_see(self, request: Request) -> bool:
        """Whether a thread that is not found must be gone. A server says the same of one that it hides."""
        return True

    def require_graph(self) -> Steps[None]:
        """Raise if the graph is only a name, and names nothing."""
        yield from ()

    def busy(self, thread_id: str) -> Steps[bool]:
        """Whether a run that holds no lock is known to be on the thread."""
        yield from ()
        return False

    def wait_for_clock(self, thread_id: str, state: StateSnapshot) -> Steps[None]:
        """Until this machine may write after the thread's last checkpoint."""
        yield from ()

    def outcome(self, request: Request, state: StateSnapshot) -> Steps[Any | None]:
        """The result of a continuation that reached its stop after its caller had gone."""
        yield from ()
        return None


class LocalThreads(Threads):
    _graph: Graph

    def __init__(
        self, graph: Graph, config: RunnableConfig | None, context: Any, context_for: ContextFor | None = None
    ) -> None:
        if not isinstance(graph, Pregel):
            raise TypeError(f"graph must be a compiled graph or a RemoteGraph, got {type(graph).__name__}.")
        if not graph.checkpointer or graph.checkpointer is True:
            raise ValueError("The graph has no checkpointer. Give it the one that holds the paused threads.")
        super().__init__(graph, config, context, context_for)

    @cached_property
    def _domains(self) -> dict[str, Domain]:
        return domain_options(self._graph)

    def _check_context(self, request: Request, context: Any) -> None:
        if context is not None:
            refuse_other_domain(request, self._domains.get(request.loop), context)

    def asked(self, request: Request, name: str | None) -> bool:
        return asked_by(self._graph, request, name)

    def result_in(self, state: StateSnapshot) -> Any:
        paused = {"__interrupt__": list(state.interrupts)} if state.interrupts else {}
        if isinstance(keys := self._graph.output_channels, str):  # An `entrypoint` returns any one value.
            return paused or state.values
        return {key: value for key, value in state.values.items() if key in keys} | paused

    def run(self, request: Request, lock: Lock, input: Command[Any] | None, **position: str) -> Steps[Any]:
        config = self._on(request.thread_id, **position)
        config["metadata"] = {**config.get("metadata", {}), CLAIM: request.id}
        config, context = with_lock_check(config, lock), (yield from self.context_of(request))

        def blocking() -> Any:
            with exits_as_errors():
                return self._graph.invoke(input, config, context=context, durability="sync")

        def awaiting() -> Any:
            return guarded(lambda: self._graph.ainvoke(input, config, context=context, durability="sync"))

        return (yield from effects.call(blocking, awaiting))

    def wait_for_clock(self, thread_id: str, state: StateSnapshot) -> Steps[None]:
        """LangGraph orders checkpoints by the clock, so it would never read those of a worker that is behind."""
        for _ in range(round(_SKEW_SECONDS / self.poll_seconds)):
            if str(uuid6()) > state.config["configurable"].get("checkpoint_id", ""):
                return
            yield from effects.sleep(self.poll_seconds)
        raise StorageError(
            f"Thread {thread_id!r} was last written at {state.created_at}, which this machine's clock has not "
            "reached. The answer is kept. Set the clock right, and resume again."
        )
