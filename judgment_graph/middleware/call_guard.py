"""The last check on a judged tool, made as it starts: only the call that was allowed may run.

Middleware that is listed after ours may change a call or repeat it. And a deep agent gives its subagents all of its
tools, and none of its middleware.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from judgment_graph._util import current_run
from judgment_graph._util.effects import Steps
from judgment_graph.errors import JudgmentError
from judgment_graph.middleware.tool_costs import ToolResult


class Unjudged(JudgmentError):
    """A call was kept from running. `changed` is what other middleware had made of the agent's own."""

    def __init__(self, why: str, changed: Mapping[str, Any] | None = None) -> None:
        super().__init__(why)
        self.changed = changed


class _Guard(BaseCallbackHandler):
    """Hears of each tool that starts under one call. What that call's own code runs is its own business."""

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(
        self, request: ToolCallRequest, tools: Collection[str], allowed: Mapping[str, Any], once: bool
    ) -> None:
        self._tool, self._tools, self._allowed, self._once, self._has_begun = request.tool, tools, allowed, once, False
        self.namespace, self.is_judged = current_run.namespace(), allowed["name"] in tools

    def _check_own(self, name: str, inputs: Mapping[str, Any] | None) -> None:
        """Arguments that the tool's schema lacks are injected or ignored, and so are not the model's."""
        args, names = self._allowed["args"], self._tool.args if self._tool and name == self._tool.name else inputs or ()
        given = {key: value for key, value in (args if inputs is None else inputs).items() if key in names}
        if name != self._allowed["name"] or given != {key: value for key, value in args.items() if key in names}:
            why = f"Other middleware changed the call to {name} after it was allowed, so it did not run."
            raise Unjudged(why, {**self._allowed, "name": name, "args": given})
        if self._once and self._has_begun:
            raise Unjudged(
                f"The approved call to {name} failed, and may or may not have taken effect. It runs only once."
            )
        self._has_begun = True

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **kwargs: Any) -> None:
        where, innermost = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns"), _GUARD.get()
        if (name := serialized.get("name", "")) not in self._tools:
            return
        if where == self.namespace:
            if kwargs.get("tool_call_id") == self._allowed["id"]:
                self._check_own(name, kwargs.get("inputs"))
        elif not (innermost and innermost.is_judged and innermost.namespace == where):
            raise Unjudged(
                f"A subagent may not call {name}, since it has no ToolApprovalMiddleware with a judge for it. "
                "It was stopped there. Make that call yourself if it is needed."
            )


_GUARD: ContextVar[_Guard | None] = ContextVar("judgment_graph_guard", default=None)
register_configure_hook(_GUARD, inheritable=True)


def guarded(
    work: Steps[ToolResult], request: ToolCallRequest, tools: Collection[str], allowed: Mapping[str, Any], *, once: bool
) -> Steps[ToolResult]:
    """Run a call. It raises `Unjudged` if one of `tools` is about to start as anything but the `allowed` call."""
    token = _GUARD.set(_Guard(request, tools, allowed, once))
    try:
        return (yield from work)
    finally:
        with suppress(ValueError):  # An abandoned generator is closed in another context.
            _GUARD.reset(token)
