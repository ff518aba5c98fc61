"""A LangChain `Runnable` that is no graph, such as a chain or a `RemoteGraph`, as the agent."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel.protocol import PregelProtocol

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents.base import Attempt, Output, StateAgent


class RunnableAgent(StateAgent):
    """Invokes the runnable, which finds the run's config in the context."""

    def __init__(self, runnable: Runnable[Any, Any]) -> None:
        self.runnable = runnable

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        output.state = yield from effects.invoke(self.runnable, state)
        output.is_whole = isinstance(self.runnable, PregelProtocol)
