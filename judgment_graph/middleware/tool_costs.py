"""How the middleware carries a tool call's cost and error to the next step.

Tool calls run in parallel and cannot all write one state key, so each notes its own on its result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.llm.errors import ClassifiedError
from judgment_graph.llm.usage import Usage, total
from judgment_graph.nodes.state import LOOP_KEYS, last_id

_NOTE = "judgment"
_GRAVITY = {"limit": 1, "permanent": 2, "blocked": 3}
ToolResult = ToolMessage | Command[Any]


def with_message(result: ToolResult, call_id: str | None, change: Callable[[ToolMessage], ToolMessage]) -> ToolResult:
    """The result with its message changed, wherever a `Command` has put that."""

    def changed_if_ours(message: Any) -> Any:
        return change(message) if isinstance(message, ToolMessage) and message.tool_call_id == call_id else message

    if not isinstance(result, Command):
        return changed_if_ours(result)  # type: ignore[no-any-return]
    if isinstance(result.update, dict) and isinstance(messages := result.update.get("messages"), list):
        return replace(result, update={**result.update, "messages": list(map(changed_if_ours, messages))})
    return result


def with_metadata(message: ToolMessage, key: str, value: object) -> ToolMessage:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, key: value}})


def with_cost(
    result: ToolResult, call_id: str | None, usage: Usage, seconds: float, error: ClassifiedError | None
) -> ToolResult:
    """The result, with the call's cost and error in its metadata."""
    cost = {"usage": usage, "seconds": seconds, "error": error}
    return with_message(result, call_id, lambda message: with_metadata(message, _NOTE, cost))


def without_loop_keys(result: ToolResult) -> ToolResult:
    """Drop the goal and judgment of a deep agent's subagent, which hands back all its public keys."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        return replace(result, update={key: value for key, value in result.update.items() if key not in LOOP_KEYS})
    return result


def with_tool_costs(judgment: Judgment, messages: Sequence[BaseMessage]) -> Judgment:
    """Charge the results since the last reply, once."""
    costs = []
    for message in reversed(messages):
        if isinstance(message, AIMessage) or message.id == judgment["run"]["cursor"]:
            break
        if isinstance(message, ToolMessage) and _NOTE in message.response_metadata:
            costs.append(message.response_metadata[_NOTE])
    if not costs:
        return judgment
    errors = [cost["error"] for cost in costs if cost["error"]]
    worst = max(errors, key=lambda error: _GRAVITY.get(error["kind"], 0), default=None)
    usage, seconds = total(cost["usage"] for cost in costs), max(cost["seconds"] for cost in costs)
    return changed(transitions.worked(judgment, usage, seconds, worst), run={"cursor": last_id(messages)})
