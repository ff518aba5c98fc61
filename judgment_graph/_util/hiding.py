"""Doing part of a step out of the caller's sight.

A `nostream` tag still shows a call to `astream_events`. A graph that runs inside the step, such as a judge that is an
agent, streams its state and stores it in the thread. So the work gets a config that lacks those ways out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from langchain_core.callbacks import (
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
    UsageMetadataCallbackHandler,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import LangChainTracer
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.pregel.protocol import StreamProtocol

_HIDDEN = ContextVar[tuple[RunnableConfig, RunnableConfig] | None]("judgment_graph_hidden", default=None)
"""The config that the work is given, and the step's own."""


def step_config() -> RunnableConfig:
    """The config of the step that is running, even where its work is hidden. Outside a graph it is empty."""
    config, hidden = var_child_runnable_config.get() or {}, _HIDDEN.get()
    return hidden[1] if hidden and hidden[0] is config else config


def audience(config: RunnableConfig) -> Sequence[BaseCallbackHandler]:
    """The handlers that may pass a model's words on to the caller. That is any that we do not know.

    LangSmith's tracer and the counters of tokens hear everything, as do those that LangChain adds to every call.
    """
    manager = config.get("callbacks")
    handlers = manager.inheritable_handlers if isinstance(manager, BaseCallbackManager) else manager or []
    everywhere = CallbackManager.configure().handlers
    return [
        handler
        for handler in handlers
        if not isinstance(handler, LangChainTracer | UsageMetadataCallbackHandler)
        and not type(handler).__module__.startswith("judgment_graph.")
        and not any(handler is other for other in everywhere)
    ]


@contextmanager
def hidden() -> Iterator[None]:
    """Keep the model calls and the graphs that run in this scope out of every stream and checkpoint."""
    config = step_config()
    callbacks, shut_out = config.get("callbacks"), audience(config)
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        for handler in shut_out:
            callbacks.remove_handler(handler)
    else:
        callbacks = [handler for handler in callbacks or [] if handler not in shut_out]
    configurable = {
        key: value
        for key, value in config.get("configurable", {}).items()
        if key != CONFIG_KEY_CHECKPOINTER and not isinstance(value, StreamProtocol)
    }
    quiet: RunnableConfig = {**config, "callbacks": callbacks, "configurable": configurable}
    first, second = var_child_runnable_config.set(quiet), _HIDDEN.set((quiet, config))
    try:
        yield
    finally:
        with suppress(ValueError):  # An abandoned generator is closed in another context.
            _HIDDEN.reset(second)
            var_child_runnable_config.reset(first)
