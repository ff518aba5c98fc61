"""Running the user's agent for one attempt."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.errors import ParentCommand
from langgraph.types import Command, Durability

from judgment_graph._util import effects, inside
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import flag
from judgment_graph.agents.adapters import AgentLike, as_agent
from judgment_graph.agents.base import Agent, Attempt, AttemptResult
from judgment_graph.agents.brief import Brief, brief_of, with_said
from judgment_graph.agents.prebuilt import filtered_goal_message
from judgment_graph.agents.supervision import Limits
from judgment_graph.deciding import budgets, transitions
from judgment_graph.deciding.judgment import Judgment, changed, read_judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.journal.events import AttemptStarted
from judgment_graph.journal.recorder import location_of
from judgment_graph.nodes.attempt import beginning
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.observing import record_failure
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import KEPT, LOOP_KEYS, messages_of
from judgment_graph.prompts import PromptSource

KEPT_CHARS = 4000
"""The most JSON that one of an agent's own keys may take in a `judgment`."""
_NOT_SHARED = (*LOOP_KEYS, KEPT, "messages", "__interrupt__")


def shared_keys(state: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that pass between a graph and its agent, beside the messages."""
    return {key: value for key, value in state.items() if key not in _NOT_SHARED}


def _is_small_json(value: object) -> bool:
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return len(text) <= KEPT_CHARS and json.loads(text) == value


class AgentNode(Node):
    """Gives an `Agent` its attempt, and turns the result into an update for a graph whose schema it cannot see."""

    def __init__(self, agent: Agent, options: LoopOptions, *, share_state: bool) -> None:
        super().__init__("agent")
        self._agent, self._options, self._share_state = agent, options, flag("share_state", share_state)

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return [] if self._agent.runnable is None else [self._agent.runnable]

    def _given(self, state: Mapping[str, Any], judgment: Judgment) -> dict[str, Any]:
        """The fields of the `Attempt` that say what state the agent gets."""
        if not self._share_state:
            return {}
        shared = shared_keys(state)
        return {"state": shared, "kept": judgment["run"].get("kept"), "needs_messages": not shared}

    def _taken(self, state: Mapping[str, Any], judgment: Judgment, result: AttemptResult) -> tuple[Update, Judgment]:
        """What is stored of the state that it returned. The schema may lack its own keys, so the judgment has them."""
        if not self._share_state:
            return {}, judgment
        own = {
            **judgment["run"].get("kept", {}),
            **{k: v for k, v in result.state.items() if k in self._agent.own_keys},
        }
        kept = {key: value for key, value in own.items() if key not in state and _is_small_json(value)}
        return shared_keys(result.state), changed(judgment, run={"kept": kept} if own else {})

    def _handed_off(self, command: Command[Any], judgment: Judgment) -> Steps[Update]:
        """Pass the agent's hand-off on as it is. It leads to another node of the user's graph, with the goal open."""
        yield from ()
        raise ParentCommand(command)

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment, messages, options = read_judgment(state.get("judgment")), messages_of(state), self._options
        mended: list[BaseMessage] = []
        is_open = judgment["status"] == "active"
        if is_open and (options.policy.observe or "observed" in judgment["run"]):
            judgment = changed(judgment, run={"observed": True})
            yield from options.events.emit(judgment, AttemptStarted())
        if active := is_open and "observed" not in judgment["run"]:
            if "recheck" in judgment["run"] or (yield from options.cancellation.find(judgment)):
                return {}
            judgment, blocked = beginning(with_said(judgment, messages), self._agent.filters)
            yield from options.events.emit(judgment, AttemptStarted())
            if blocked:
                return {"judgment": transitions.with_error(judgment, blocked)}
            if mended := filtered_goal_message(judgment, messages, self._agent.filters):
                messages = [*messages[:-2], *mended, messages[-1]]
        attempt = Attempt(
            brief=brief_of(options.prompts, judgment) if active else Brief(),
            messages=messages,
            limits=Limits(options.policy, judgment) if active else None,
            handle=judgment["run"].get("handle"),
            emit=lambda event: effects.run(options.events.emit(judgment, event)),
            is_cancelled=lambda: active and effects.run(options.cancellation.find(judgment)) is not None,
            workspace=options.location or location_of(judgment),
            **self._given(state, judgment),
        )
        began = time.monotonic()
        try:
            with inside.working_for(attempt.workspace):
                result = yield from self._agent.run(attempt)
        except ParentCommand as signal:
            return (yield from self._handed_off(signal.args[0], judgment))
        if not active and result.error:
            if is_open:
                yield from record_failure(options.events, judgment, result.error)
            raise result.cause or RuntimeError(result.error["text"])
        update, after = self._taken(state, judgment, result)
        update["messages"] = [*mended, *result.messages]
        if not is_open:
            return update | ({} if after is judgment else {"judgment": after})
        after = transitions.worked(after, result.usage, time.monotonic() - began, result.error)
        after = transitions.refused(after, result.refused)
        budgets.require_price(options.policy, after, result.unpriced)
        return update | {"judgment": changed(after, run={} if result.handle is None else {"handle": result.handle})}


def agent_node(
    agent: AgentLike,
    *,
    share_state: bool = True,
    durability: Durability = "exit",
    prompts: PromptSource = None,
    policy: Policy | None = None,
) -> Runnable[Any, Update]:
    """Make the node that runs one attempt. It shows the goal, counts time and tokens, and hands errors to the policy.

    Args:
        agent: A compiled graph, a Runnable or a function, with `{"messages": [...]}` in and out.
        share_state: Pass the graph's other keys to the agent, and take back its changes to them and
            to the history. With `False`, only new messages cross.
        durability: How a compiled agent checkpoints. `"exit"` stores far less, and after a crash
            repeats the attempt in progress; `"sync"` repeats only the step in progress.
        prompts: A replacement for the prompt `brief`.
        policy: The one that `decide_node` has, if it sets `attempt_timeout`, `hard_limits` or `max_cost`.

    Returns:
        A node for `add_node`.

    Raises:
        TypeError: `agent` is a bare model, or cannot be called.
        ValueError: An option is not valid.
    """
    return AgentNode(as_agent(agent, durability), LoopOptions.among(locals()), share_state=share_state)
