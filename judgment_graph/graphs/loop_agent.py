"""The agent's node in `goal_loop`, where the graph exists only for the agent and must be invisible to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_type_hints

from langchain_core.messages import RemoveMessage
from langgraph.errors import ParentCommand
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from judgment_graph._util import current_run
from judgment_graph._util.effects import Steps
from judgment_graph.agents import values
from judgment_graph.agents.base import Agent, AttemptResult
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.graphs.loop_state import KEPT_FORMAT, defaults_of
from judgment_graph.graphs.pruning import mark_of
from judgment_graph.journal.events import GoalEnded
from judgment_graph.llm.errors import error_of
from judgment_graph.nodes.agent import AgentNode, shared_keys
from judgment_graph.nodes.attempt import destination, handing_off
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import KEPT, messages_of
from judgment_graph.nodes.work import RESPONSE


class LoopAgentNode(AgentNode):
    """Knows the loop's channels, so it stores all of the agent's state, as changes, and passes a hand-off on."""

    def __init__(self, agent: Agent, options: LoopOptions, channels: Mapping[str, object], schema: type | None) -> None:
        super().__init__(agent, options, share_state=True)
        self._channels, self._defaults, self._needs_messages = channels, defaults_of(schema), schema is None
        declared = get_type_hints(schema) if schema else {}
        # An agent with a `judgment` is itself a loop, and would take these for a goal of its own.
        self._reads = [key for key in ("goal", "criteria") if key in declared and "judgment" not in declared]

    def _given(self, state: Mapping[str, Any], judgment: Judgment) -> dict[str, Any]:
        shared = {key: make() for key, make in self._defaults.items()} | shared_keys(state)
        shared.pop(RESPONSE, None)
        shared |= {key: value for key, value in judgment.items() if key in self._reads}
        kept = values.copied(state.get(KEPT) or {})
        return {
            "state": values.copied(shared),
            "original": shared,
            "kept": kept,
            "needs_messages": self._needs_messages,
        }

    def _taken(self, state: Mapping[str, Any], judgment: Judgment, result: AttemptResult) -> tuple[Update, Judgment]:
        update = {key: make() for key, make in self._defaults.items() if key not in state}
        if state.get(RESPONSE) is not None:  # It belongs to the attempt before.
            update[RESPONSE] = None
        for key, value in shared_keys(result.state).items():
            if key in self._channels:
                is_whole = key in result.whole
                update[key] = values.write_for(self._channels[key], state.get(key), value) if is_whole else value
        kept = state.get(KEPT) or {}
        own = {key: result.state[key] for key in self._agent.own_keys if key in result.state.keys() - self._channels}
        if changes := list(values.changes(kept, {**kept, **own})):
            update[KEPT] = {"format": KEPT_FORMAT, "changes": changes}
        removed = {message.id for message in result.messages if isinstance(message, RemoveMessage)}
        earlier = [] if REMOVE_ALL_MESSAGES in removed else messages_of(state)
        first = next((m for m in (*earlier, *result.messages) if m.id not in removed), None)
        return update, changed(judgment, run={"first": mark_of(first)}) if first else judgment

    def _handed_off(self, command: Command[Any], judgment: Judgment) -> Steps[Update]:
        if command.graph not in (Command.PARENT, current_run.namespace(), "|".join(current_run.node_path())):
            raise ParentCommand(command)
        if len(current_run.node_path()) <= 1:
            text = f"It made a hand-off to {destination(command)}, and this loop is in no parent graph."
            if judgment["status"] != "active":
                raise ValueError(f"The agent cannot go on. {text}")
            error = error_of("blocked", text)
            return {"judgment": transitions.with_error(judgment, error)}
        command, ended = handing_off(command, judgment)
        if judgment["status"] == "active":
            yield from self._options.events.emit(ended, GoalEnded())
        raise ParentCommand(command)
