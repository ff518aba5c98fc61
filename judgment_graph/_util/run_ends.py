"""Learning that the outermost run around a node has ended, however it ended.

A node sees neither the exception of another node, nor a breakpoint, nor a caller that stops reading the stream.
LangChain tells callbacks of them all, and its configure hook adds ours to graphs that we did not build.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.hiding import step_config
from judgment_graph._util.threads import Work

T = TypeVar("T")
AtEnd = Callable[[BaseException | None], None]


@dataclass
class Run:
    id: UUID
    parent: Run | None
    error: BaseException | None = None
    left_running: list[Work] = field(default_factory=list)
    """For the outermost: what its cancelled steps had started in threads, which cannot be stopped."""

    @property
    def outermost(self) -> Run:
        return self.parent.outermost if self.parent else self

    def errors(self) -> list[BaseException]:
        """What it and the runs around it have raised, of which a run further out may have caught some."""
        return [*filter(None, [self.error]), *(self.parent.errors() if self.parent else ())]


_IN_PROGRESS: dict[UUID | None, Run] = {}
_AT_END: dict[UUID, list[AtEnd]] = {}
_DUE: dict[UUID, Callable[[], None]] = {}
"""What is to be done for runs that have ended on an event loop."""


def _has_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


class _Handler(BaseCallbackHandler):
    run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True


class _Tracker(_Handler):
    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any) -> None:
        _IN_PROGRESS[run_id] = Run(run_id, _IN_PROGRESS.get(parent_run_id))

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self.on_chain_error(None, run_id=run_id)

    def on_chain_error(self, error: BaseException | None, *, run_id: UUID, **_: Any) -> None:
        if run := _IN_PROGRESS.pop(run_id, None):
            run.error = error
        if (functions := _AT_END.pop(run_id, None)) is None:
            return

        def call() -> None:
            for function in functions:
                function(error)

        if isinstance(error, GeneratorExit):  # Perhaps from the garbage collector, in a thread that holds any lock.
            effects.spawn(call, watch=False)
        elif _has_loop():
            _DUE[run_id] = call
        else:
            call()

    on_tool_start, on_tool_end, on_tool_error = on_chain_start, on_chain_end, on_chain_error


class _Awaiter(_Handler):
    """Hears nothing until something is due, since a sync run starts an event loop for each call of an async handler."""

    ignore_chain = ignore_agent = property(lambda self: not _DUE)

    async def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if call := _DUE.pop(run_id, None):
            await effects.result_of(effects.spawn(call, watch=False))

    on_chain_error = on_tool_end = on_tool_error = on_chain_end


@cache
def watch() -> None:
    """Follow the runs that start in this process from now on."""
    for handler in (_Tracker(), _Awaiter()):
        register_configure_hook(ContextVar("judgment_graph_runs", default=handler), inheritable=True)


def current() -> Run | None:
    """The innermost run, if there is one and it is followed."""
    return _IN_PROGRESS.get(getattr(step_config().get("callbacks"), "parent_run_id", None))


async def arun_agents_work(steps: Steps[T]) -> T:
    """`effects.arun`, for work that may go on in a thread after its run has been cancelled."""
    if (run := current()) is None:
        return await effects.arun(steps)
    with effects.watching() as work:
        run.outermost.left_running.append(work)
        result = await effects.arun(steps)
    run.outermost.left_running.remove(work)
    return result


def at_end(run: UUID, function: AtEnd) -> bool:
    """Have a function called with the run's exception or `None`, off the event loop. False if it has ended already."""
    _AT_END.setdefault(run, []).append(function)
    return run in _IN_PROGRESS or _AT_END.pop(run, None) is None
