"""Choosing the adapter for what a user passes as the agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, get_args

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.types import Durability

from judgment_graph.agents.base import Agent
from judgment_graph.agents.function import FunctionAgent
from judgment_graph.agents.graph import GraphAgent
from judgment_graph.agents.runnable import RunnableAgent

AgentLike: TypeAlias = Agent | Runnable[Any, Any] | Callable[..., Any]


def as_agent(
    agent: AgentLike, durability: Durability = "exit", *, store: BaseStore | None = None, schema: type | None = None
) -> Agent:
    """Wrap a graph, a Runnable or a function. Raises `TypeError` for anything else, a bare model included.

    `schema` is the loop's `state_schema`. With one, a graph's own keys last across attempts, as a prebuilt agent's do.
    """
    if isinstance(agent, BaseLanguageModel) or not (isinstance(agent, Agent | Runnable) or callable(agent)):
        raise TypeError(
            'The agent is a compiled graph, a Runnable or a function, with {"messages": [...]} in and out, '
            f"such as create_agent(model). Got {type(agent).__name__}."
        )
    if durability not in get_args(Durability):
        raise ValueError(f"The agent's durability is one of {get_args(Durability)}, got {durability!r}.")
    if isinstance(agent, Pregel):
        return GraphAgent(agent, durability, store, keeps_state=schema is not None)
    if isinstance(agent, Runnable):
        return RunnableAgent(agent)
    return agent if isinstance(agent, Agent) else FunctionAgent(agent, schema)
