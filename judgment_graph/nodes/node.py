"""The base of our nodes: one `steps` method serves `invoke` and `ainvoke`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from judgment_graph._util import effects, run_ends
from judgment_graph._util.effects import Steps
from judgment_graph.nodes.one_goal import at_work
from judgment_graph.nodes.state import as_mapping

Update = dict[str, Any]


class Node(RunnableLambda[Any, Update]):
    """A node that is written once, as `steps`, for `invoke` and `ainvoke`.

    It is a `RunnableLambda`, because LangGraph looks for subgraphs in the `deps` of one.
    """

    precondition: Callable[[Mapping[str, Any]], Steps[None]] | None = None
    """Raises if the node must not run on this state."""

    def __init__(self, name: str) -> None:
        super().__init__(self.invoke, afunc=self.ainvoke, name=name)

    @abstractmethod
    def steps(self, state: Mapping[str, Any]) -> Steps[Update]: ...

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return []

    def _checked_steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        if self.precondition:
            yield from self.precondition(state)
        return (yield from at_work(state.get("judgment"), self.steps(state)))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        return effects.run(self._checked_steps(as_mapping(input)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        arun = run_ends.arun_agents_work if self.name == "agent" else effects.arun
        return await arun(self._checked_steps(as_mapping(input)))

    def __repr__(self) -> str:
        return f"{self.name}_node()"


class AskingNode(Node):
    """A step of a graph that asks, and that knows the name which its questions carry."""

    def __init__(self, name: str, loop: str) -> None:
        super().__init__(name)
        self.loop = loop
