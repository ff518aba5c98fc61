"""Charging a goal for the model calls of other middleware, such as a summarizer's, which our own hooks never see."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langgraph.types import Command

from judgment_graph.deciding import transitions
from judgment_graph.llm.usage import Meter, Usage, metering, tokens
from judgment_graph.middleware.state import active

_STEP_HOOKS = ("before_model", "after_model", "abefore_model", "aafter_model")
_AROUND: ContextVar[Meter | None] = ContextVar("judgment_graph_around", default=None)


def overrides(other: object, hook: str) -> bool:
    """Whether a middleware has this hook, as `create_agent` tells."""
    return getattr(type(other), hook) is not getattr(AgentMiddleware, hook)


def spent_on_the_way() -> Usage:
    """What the middleware that wraps ours has spent on this model call so far."""
    meter = _AROUND.get()
    return meter.usage if meter else tokens()


@contextmanager
def _step(state: Mapping[str, Any]) -> Iterator[Callable[[Any], Any]]:
    """Meter a hook that is a step of its own, and give the function that adds the cost to its result."""

    def charge(result: Any) -> Any:
        if not meter.usage["total_tokens"] or (judgment := active(state)) is None:
            return result
        ours = {"_judgment": transitions.charged(judgment, meter.usage, 0.0)}
        if isinstance(result, Command):
            return replace(result, update={**(result.update or {}), **ours})
        return {**(result or {}), **ours}

    with metering() as meter:
        yield charge


@contextmanager
def _around(request: object) -> Iterator[Callable[[Any], Any]]:
    with metering() as meter:
        token = _AROUND.set(meter)
        try:
            yield lambda result: result
        finally:
            _AROUND.reset(token)


def _within(scope: Callable[[Any], Any], other: Any, name: str) -> None:
    """Run the middleware's hook in the scope from now on, if it has that hook."""
    hook = getattr(other, name)
    if not overrides(other, name) or hasattr(hook, "judgment_metered"):
        return

    @wraps(hook)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with scope(next(iter((*args, *kwargs.values())))) as finish:
            return finish(hook(*args, **kwargs))

    @wraps(hook)
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        with scope(next(iter((*args, *kwargs.values())))) as finish:
            return finish(await hook(*args, **kwargs))

    metered = awaiting if inspect.iscoroutinefunction(hook) else blocking
    vars(metered).update(judgment_metered=True, __self__=other)
    vars(other)[name] = metered


def meter_hooks(before: Sequence[Any], after: Sequence[Any]) -> None:
    """Meter the middleware that is listed before and after ours. On a turn with no goal, nothing is charged."""
    for other in (*before, *after):
        for name in _STEP_HOOKS:
            _within(_step, other, name)
    for name in ("wrap_model_call", "awrap_model_call"):
        wrapping = (other for other in before if overrides(other, name))
        if outermost := next(wrapping, None):
            _within(_around, outermost, name)
