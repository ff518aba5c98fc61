"""Running the user's agent for one attempt."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.types import Durability

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import flag
from judgment_graph.agents import history
from judgment_graph.agents.adapters import AgentLike, as_agent
from judgment_graph.agents.base import Agent, Attempt
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import changed, read_judgment
from judgment_graph.journal.events import AttemptStarted
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import LOOP_KEYS, messages_of
from judgment_graph.prompts import PromptSource

_NOT_SHARED = (*LOOP_KEYS, "messages", "__interrupt__")


def _shared(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key not in _NOT_SHARED}


class AgentNode(Node):
    """Gives an `Agent` its attempt, and turns the result into an update."""

    def __init__(self, agent: Agent, options: LoopOptions, *, share_state: bool) -> None:
        super().__init__("agent")
        self._agent, self._options, self._share_state = agent, options, flag("share_state", share_state)

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return [] if self._agent.runnable is None else [self._agent.runnable]

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment, messages, options = read_judgment(state.get("judgment")), messages_of(state), self._options
        if active := judgment["status"] == "active":
            if (yield from options.cancellation.find(judgment)):
                return {}
            yield from options.events.emit(judgment, AttemptStarted())
        attempt = Attempt(
            brief=history.brief(options.prompts, judgment, messages) if active else None,
            messages=messages,
            state=_shared(state) if self._share_state else None,
            handle=judgment["run"].get("handle"),
            emit=lambda event: effects.run(options.events.emit(judgment, event)),
        )
        began = time.monotonic()
        try:
            result = yield from self._agent.run(attempt)
        finally:
            attempt.stop.set()  # Work in a thread outlives a cancelled task.
        update: Update = {**(_shared(result.state) if self._share_state else {}), "messages": result.messages}
        if not active and result.error:
            raise result.cause or RuntimeError(result.error["text"])
        if not active:
            return update
        judgment = transitions.worked(judgment, result.usage, time.monotonic() - began, result.error)
        handle = {} if result.handle is None else {"handle": result.handle}
        return update | {"judgment": changed(judgment, run=handle)}


def agent_node(
    agent: AgentLike, *, share_state: bool = True, durability: Durability = "exit", prompts: PromptSource = None
) -> Runnable[Any, Update]:
    """Make the node that runs one attempt. It shows the goal, counts time and tokens, and hands errors to the policy.

    Args:
        agent: A compiled graph, a Runnable or a function, with `{"messages": [...]}` in and out.
        share_state: Pass the graph's other keys to the agent, and take back its changes to them and
            to the history. With `False`, only new messages cross.
        durability: How a compiled agent checkpoints. `"exit"` stores far less, and after a crash
            repeats the attempt in progress; `"sync"` repeats only the step in progress.
        prompts: A replacement for the prompt `brief`.

    Returns:
        A node for `add_node`.

    Raises:
        TypeError: `agent` is a bare model, or cannot be called.
        ValueError: An option is not valid.
    """
    return AgentNode(as_agent(agent, durability), LoopOptions(prompts=prompts), share_state=share_state)
