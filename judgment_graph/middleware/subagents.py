"""Keeping a judged tool from a subagent that has no judge for it. A deep agent gives its subagents all of its tools."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook

from judgment_graph._util import current_run
from judgment_graph._util.effects import Steps
from judgment_graph.errors import JudgmentError
from judgment_graph.middleware.tool_costs import ToolResult

_log = logging.getLogger("judgment_graph")


class _Unjudged(JudgmentError):
    def __init__(self, tool: str) -> None:
        super().__init__(f"A subagent may not call {tool}, since it has no ToolApprovalMiddleware with a judge for it.")


class _Guard(BaseCallbackHandler):
    """Hears of each tool that starts under one call. What that call's own code runs is its own business."""

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(self, tools: Collection[str], *, is_judged: bool) -> None:
        self._tools, self.namespace, self.is_judged = tools, current_run.namespace(), is_judged

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **kwargs: Any) -> None:
        where, innermost = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns"), _GUARD.get()
        is_judged = innermost is not None and innermost.is_judged and innermost.namespace == where
        if serialized.get("name") in self._tools and where != self.namespace and not is_judged:
            raise _Unjudged(serialized["name"])


_GUARD: ContextVar[_Guard | None] = ContextVar("judgment_graph_guard", default=None)
register_configure_hook(_GUARD, inheritable=True)


def guarded(work: Steps[ToolResult], call: Mapping[str, Any], tools: Collection[str]) -> Steps[ToolResult]:
    """Run a call. If a subagent within it tries one of `tools` unjudged, that ends it, and the agent is told why."""
    token = _GUARD.set(_Guard(tools, is_judged=call["name"] in tools))
    try:
        return (yield from work)
    except _Unjudged as error:
        _log.warning("%s Add one to its middleware, or take the tool from it.", error)
        text = f"{error} It was stopped there. Make that call yourself if it is needed."
        return ToolMessage(text, tool_call_id=call["id"] or "", name=call["name"], status="error")
    finally:
        with suppress(ValueError):  # An abandoned generator is closed in another context.
            _GUARD.reset(token)
