"""What the loop needs to know about the agents of `create_agent` and deepagents, and about their middleware."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from judgment_graph._util.current_run import DEEP_AGENT, LANGCHAIN_AGENT
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.deciding.tool_calls import NOTE

Graph = CompiledStateGraph[Any, Any, Any, Any]
_REJECTION = "User rejected the tool call"


def _maker(graph: Graph) -> object:
    return (graph.config or {}).get("metadata", {}).get("ls_integration")


def _function_of(graph: Graph, node: str) -> Any:
    return getattr(graph.builder.nodes[node].runnable, "func", None)


def is_prebuilt(graph: Graph) -> bool:
    """Whether `create_agent` or `create_deep_agent` made this graph."""
    return _maker(graph) in (LANGCHAIN_AGENT, DEEP_AGENT)


def has_system_prompt(graph: Graph) -> bool:
    """Whether the graph is known to put a system message of its own before the conversation."""
    if _maker(graph) != LANGCHAIN_AGENT or not inspect.isfunction(model := _function_of(graph, "model")):
        return _maker(graph) == DEEP_AGENT
    return any(isinstance(value, SystemMessage) for value in inspect.getclosurevars(model).nonlocals.values())


def middleware_of(graph: Graph) -> list[Any]:
    """Those of an agent's middleware that have a node, in the order in which they were listed."""
    owners = (getattr(_function_of(graph, node), "__self__", None) for node in graph.builder.nodes)
    return list({id(owner): owner for owner in owners if owner is not None}.values())


def input_filters(middleware: Iterable[Any]) -> list[Any]:
    """The `PIIMiddleware`s that filter what a user says."""
    from langchain.agents.middleware import PIIMiddleware  # Slow to load, unless such an agent has loaded it.

    return [item for item in middleware if isinstance(item, PIIMiddleware) and item.apply_to_input]


def filtered_text(filters: Sequence[Any], text: str) -> str:
    """A user's words after the agent's filters. Raises whatever one raises to block them."""
    for item in filters:
        if messages := (item.before_model({"messages": [HumanMessage(text)]}, Runtime()) or {}).get("messages"):
            text = messages[-1].text
    return text


def filtered_goal_message(
    judgment: Judgment, messages: Sequence[BaseMessage], filters: Sequence[Any]
) -> list[BaseMessage]:
    """The replacement for an edited goal's message that a person's own follows. Older filters read only the last."""
    waiting = [m for m in messages[-2:-1] if m.id == judgment["run"]["goal_message"] and messages[-1].type == "human"]
    return [
        m.model_copy(update={"content": text}) for m in waiting if (text := filtered_text(filters, m.text)) != m.text
    ]


def filtered(judgment: Judgment, filters: Sequence[Any]) -> Judgment:
    """The goal, criteria, lessons and people's words, after the agent's filters, which see only stored messages.

    Raises whatever a filter raises to block a text.
    """
    if not filters:
        return judgment
    clean = partial(filtered_text, filters)
    context, run = judgment["context"], judgment["run"]
    return changed(
        judgment,
        goal=clean(judgment["goal"]),
        criteria=[clean(criterion) for criterion in judgment["criteria"]],
        context={**context, "text": clean(context["text"])} if context and context.get("text") else context,
        run={
            key: [[id, clean(text)] for id, text in texts]
            for key, texts in (("said", run.get("said")), ("enforced", run.get("enforced")))
            if texts
        },
    )


def rejected_tool(messages: Sequence[BaseMessage]) -> str | None:
    """The tool that a person refused to let the agent call, through any approval middleware, in the last attempt."""
    for message in reversed(messages):
        if message.type == "human":
            break
        if isinstance(message, ToolMessage) and message.status == "error":
            is_decision = message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"
            if is_decision or message.response_metadata.get(NOTE) == "rejected" or message.text.startswith(_REJECTION):
                return message.name or "a tool"
    return None
