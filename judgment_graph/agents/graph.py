"""A compiled graph as the agent."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.pregel import Pregel
from langgraph.types import Durability

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents.base import Attempt, Output, StateAgent


def _note(output: Output, mode: Any, chunk: Any) -> None:
    if mode == "values":
        output.state, output.results = chunk, []
        return
    for update in chunk.values():
        messages = update.get("messages") if isinstance(update, dict) else None
        output.results += [m for m in messages if isinstance(m, ToolMessage)] if isinstance(messages, list) else []


class GraphAgent(StateAgent):
    """Streams the graph, so that we have seen what it wrote if it then raises."""

    returns_whole_state = True
    runnable: Pregel[Any, Any, Any, Any]

    def __init__(self, graph: Pregel[Any, Any, Any, Any], durability: Durability) -> None:
        self.runnable, self._durability = graph, durability

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        graph = self.runnable
        options: dict[str, Any] = {"stream_mode": ["values", "updates"], "output_keys": graph.output_channels}
        if current_run.checkpointer() and graph.checkpointer is not False:
            options["durability"] = self._durability
        # The agent's own limit would otherwise replace the caller's, which is the only guard within an attempt.
        if limits := list(filter(None, (current_run.recursion_limit(), (graph.config or {}).get("recursion_limit")))):
            options["config"] = {"recursion_limit": min(limits)}

        def blocking() -> None:
            for item in graph.stream(state, **options):
                _note(output, *item)

        async def awaiting() -> None:
            async for item in graph.astream(state, **options):
                _note(output, *item)

        return effects.call(blocking, awaiting)
