"""A compiled graph as the agent, with the store, context and state that it has when it runs alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Durability
from pydantic import BaseModel

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents import prebuilt
from judgment_graph.agents.base import Attempt, Output, StateAgent
from judgment_graph.agents.values import replacing

_NEVER_KEPT = ("messages", "structured_response", "goal", "criteria", "judgment", "_judgment", "_judgment_refusal")


def _note(output: Output, mode: Any, chunk: Any) -> None:
    """Put one item of the graph's stream in `output`."""
    if mode == "values":
        output.state, output.results = chunk, []
        return
    for updates in chunk.values():
        for update in updates if isinstance(updates, list) else [updates]:
            if isinstance(update, dict):
                output.written |= update.keys()
                messages = update.get("messages")
                messages = messages if isinstance(messages, list) else [messages]
                output.results += [message for message in messages if isinstance(message, ToolMessage)]
                output.removed |= any(isinstance(message, RemoveMessage) for message in messages)
                if len(messages) == 1 and isinstance(messages[0], AIMessage):
                    output.reply = messages[0]


def _context_for(schema: Any) -> Any:
    """The run's context, for LangGraph to turn into the agent's own class. It may hold more, such as our `domain`."""
    context = current_run.run_context()
    if not isinstance(context, dict) or not isinstance(schema, type):
        return None
    if dataclasses.is_dataclass(schema):
        names = {field.name for field in dataclasses.fields(schema)}
    elif issubclass(schema, BaseModel):
        names = context.keys() - ({"domain"} - schema.model_fields.keys())
    else:
        return None
    return {name: value for name, value in context.items() if name in names} or None


def _config_for(graph: Pregel[Any, Any, Any, Any], store: BaseStore | None) -> RunnableConfig:
    config: RunnableConfig = {}
    # The agent's own limit would otherwise replace the caller's.
    if limits := list(filter(None, (current_run.recursion_limit(), (graph.config or {}).get("recursion_limit")))):
        config["recursion_limit"] = min(limits)
    if store is not None:  # LangGraph gives a subgraph its parent's store, even when that is none.
        config["configurable"] = {
            key: value.override(store=store) if isinstance(value, Runtime) and value.store is None else value
            for key, value in ensure_config()["configurable"].items()
        }
    return config


class GraphAgent(StateAgent):
    """Streams the graph, so that we have seen what it wrote if it then raises."""

    returns_whole_state = True
    runnable: Pregel[Any, Any, Any, Any]

    def __init__(
        self, graph: Pregel[Any, Any, Any, Any], durability: Durability, store: BaseStore | None, *, keeps_state: bool
    ) -> None:
        self.runnable, self._durability, self._store = graph, durability, store or graph.store
        self._lasting: list[str] = []
        """The keys that outlast a run when the graph has a thread of its own."""
        self._public: set[str] = set()
        if not isinstance(graph, CompiledStateGraph) or isinstance(graph.output_channels, str):
            return
        builder = graph.builder
        self._lasting = [
            key
            for key, channel in builder.channels.items()
            if isinstance(channel, LastValue | BinaryOperatorAggregate | DeltaChannel) and key not in _NEVER_KEPT
        ]
        self._public = {*builder.schemas[builder.input_schema], *graph.output_channels}
        # Input may then be written straight to a channel, private or not, beside what goes through `START`.
        self._open = graph.copy({"input_channels": [START, *self._lasting]})
        if prebuilt.is_prebuilt(graph):
            self.has_system_prompt = prebuilt.has_system_prompt(graph)
            self.filters = prebuilt.input_filters(prebuilt.middleware_of(graph))
            self._public |= set(self._lasting)
        if (keeps_state or prebuilt.is_prebuilt(graph)) and graph.checkpointer is not True:  # Or it keeps them itself.
            self.own_keys = self._lasting

    def _input(self, state: dict[str, Any], kept: Mapping[str, Any]) -> tuple[Pregel[Any, Any, Any, Any], Any]:
        """The graph to run and its input. Lasting keys are written straight to their channels, past any reducer."""
        given = {key: value for key, value in state.items() if key in self._public or key in self.own_keys}
        direct = {key: value for key, value in {**kept, **given}.items() if key in self._lasting}
        if not direct:
            return self.runnable, state
        writes = {key: replacing(self.runnable.channels[key], value) for key, value in direct.items()}
        return self._open, {START: {key: value for key, value in state.items() if key not in direct}, **writes}

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        graph, given = self._input(state, attempt.kept or {})
        keys = graph.output_channels
        options: dict[str, Any] = {
            "config": _config_for(graph, self._store),
            "context": _context_for(graph.context_schema),
            "stream_mode": ["values", "updates"],
            "output_keys": list({*keys, *self.own_keys}) if self.own_keys else keys,
        }
        if current_run.checkpointer() and graph.checkpointer is not False:
            options["durability"] = self._durability

        def blocking() -> None:
            for item in graph.stream(given, **options):
                _note(output, *item)
                if attempt.stop.is_set():  # Between steps, for a graph that calls no LangChain model or tool.
                    return

        async def awaiting() -> None:
            async for item in graph.astream(given, **options):
                _note(output, *item)

        return effects.call(blocking, awaiting)
