"""Running the user's agent for one attempt."""

from __future__ import annotations

import inspect
import reprlib
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, get_args

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable, ensure_config
from langgraph.pregel import Pregel
from langgraph.types import Durability
from pydantic import BaseModel

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import flag
from judgment_graph.agents import history
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import read_judgment
from judgment_graph.llm import usage
from judgment_graph.llm.errors import classify, is_control_flow
from judgment_graph.llm.messages import to_messages
from judgment_graph.nodes.cancellation import CancellationWatcher
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.state import LOOP_KEYS, messages_of
from judgment_graph.prompts import Prompts, PromptSource

Agent: TypeAlias = Runnable[Any, Any] | Callable[..., Any]
_NOT_SHARED = (*LOOP_KEYS, "messages", "__interrupt__")


def read_output(output: object) -> tuple[list[BaseMessage], Mapping[str, Any]]:
    values = dict(output) if isinstance(output, BaseModel) else output
    if not isinstance(values, Mapping) or "messages" not in values:
        raise TypeError(f'The agent must return {{"messages": [...]}}, got {reprlib.repr(output)}.')
    return to_messages(values["messages"]), values


def _takes_config(function: Callable[..., Any]) -> bool:
    try:
        return list(inspect.signature(function).parameters)[1:2] == ["config"]
    except ValueError:
        return False


class _Written:
    def __init__(self) -> None:
        self.output: object = {"messages": []}
        self.results: list[BaseMessage] = []
        """From the step in progress. Of tools that run together, some may finish before another raises."""

    def see(self, mode: Any, chunk: Any) -> None:
        if mode == "values":
            self.output, self.results = chunk, []
            return
        for update in chunk.values():
            messages = update.get("messages") if isinstance(update, dict) else None
            self.results += [m for m in messages if isinstance(m, ToolMessage)] if isinstance(messages, list) else []


class AgentNode(Node):
    def __init__(
        self, agent: Agent, share_state: bool, durability: Durability, prompts: PromptSource, watch: CancellationWatcher
    ) -> None:
        super().__init__("agent")
        if isinstance(agent, BaseLanguageModel) or not (isinstance(agent, Runnable) or callable(agent)):
            raise TypeError(
                'The agent is a compiled graph, a Runnable or a function, with {"messages": [...]} in and out, '
                f"such as create_agent(model). Got {type(agent).__name__}."
            )
        if durability not in get_args(Durability):
            raise ValueError(f"The agent's durability is one of {get_args(Durability)}, got {durability!r}.")
        self._agent, self._durability = agent, durability
        self._wants_config = not isinstance(agent, Runnable) and _takes_config(agent)
        self._share_state = flag("share_state", share_state)
        self._prompts, self._watch = Prompts(prompts), watch

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return [self._agent] if isinstance(self._agent, Runnable) else []

    def _call(self, given: dict[str, Any], written: _Written) -> Steps[None]:
        """A graph is streamed, so that we have seen what it wrote if it then raises."""
        agent = self._agent
        if not isinstance(agent, Pregel):
            if isinstance(agent, Runnable):
                written.output = yield from effects.invoke(agent, given)
            else:
                written.output = yield from effects.user_call(
                    agent, given, *([ensure_config()] if self._wants_config else [])
                )
            return
        options: dict[str, Any] = {"stream_mode": ["values", "updates"], "output_keys": agent.output_channels}
        if current_run.checkpointer() and agent.checkpointer is not False:
            options["durability"] = self._durability
        # The agent's own limit would otherwise replace the caller's, which is the only guard within an attempt.
        if limits := [
            limit for limit in (current_run.recursion_limit(), (agent.config or {}).get("recursion_limit")) if limit
        ]:
            options["config"] = {"recursion_limit": min(limits)}

        def blocking() -> None:
            for item in agent.stream(given, **options):
                written.see(*item)

        async def awaiting() -> None:
            async for item in agent.astream(given, **options):
                written.see(*item)

        yield from effects.call(blocking, awaiting)

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment, earlier = read_judgment(state.get("judgment")), messages_of(state)
        active = judgment["status"] == "active"
        if active and (yield from self._watch.cancellation(judgment)):
            return {}
        given = list(earlier)
        if active and (brief := history.brief(self._prompts, judgment, earlier)):
            given = history.with_system(earlier, SystemMessage(brief, id=history.BRIEF_ID))
        shared = {key: value for key, value in state.items() if self._share_state and key not in _NOT_SHARED}

        written = _Written()
        error, began = None, time.monotonic()
        with usage.metering() as meter:
            try:
                yield from self._call({**shared, "messages": list(given)}, written)
            except Exception as raised:
                if is_control_flow(raised) or not active:
                    raise
                error = classify(raised)
        seconds = time.monotonic() - began

        returned, values = read_output(written.output)
        returned += written.results if error else []
        new = history.new_messages(given, returned)
        update: Update = {"messages": new}
        if self._share_state:
            whole = isinstance(self._agent, Pregel)
            update = {
                key: value
                for key, value in values.items()
                if key not in _NOT_SHARED and not (whole and key in shared and _same(value, shared[key]))
            }
            update["messages"] = history.rewritten(earlier, returned, new, whole=whole)
        if error:
            update["messages"] = [*update["messages"], *history.unanswered_calls(new)]
        if active:
            # The meter misses replies from before an interrupt, and those of a client that is not LangChain's.
            unmetered = usage.of_replies(given, new, meter)
            update["judgment"] = transitions.worked(judgment, usage.total([meter.usage, unmetered]), seconds, error)
        return update


def _same(left: object, right: object) -> bool:
    return left is right or (left == right) is True


def agent_node(
    agent: Agent, *, share_state: bool = True, durability: Durability = "exit", prompts: PromptSource = None
) -> Runnable[Any, Update]:
    """Runs the agent with the goal before it, counts its time and tokens, and hands its errors to the policy.

    Args:
        agent: A compiled graph, a Runnable or a function, with `{"messages": [...]}` in and out.
        share_state: Pass the graph's other keys to the agent, and take back its changes to them and
            to the history. With `False`, only new messages cross.
        durability: How a compiled agent checkpoints. `"exit"` stores far less, and after a crash
            repeats the attempt in progress; `"sync"` repeats only the step in progress.
    """
    return AgentNode(agent, share_state, durability, prompts, CancellationWatcher(None))
