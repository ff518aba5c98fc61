"""The agent's other middleware, some of which bears on what is judged."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langgraph.channels import UntrackedValue
from langgraph.graph import StateGraph, add_messages
from langgraph.runtime import get_runtime
from langgraph.types import Command, Overwrite

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents import prebuilt
from judgment_graph.llm.messages import last_reply
from judgment_graph.middleware.hook_costs import meter_hooks, overrides
from judgment_graph.middleware.state import stored
from judgment_graph.nodes.state import messages_of
from judgment_graph.nodes.work import RESPONSE, work_in

_GUARDED = "judgment_guarded"


def being_listed(argument: str = "middleware") -> Sequence[Any]:
    """The `middleware` or `tools` of the `create_agent` call that we are in. LangChain tells no middleware of them."""
    frame, code = inspect.currentframe(), inspect.unwrap(create_agent).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return list(frame.f_locals[argument] or ()) if frame else ()


def _resources(other: AgentMiddleware[Any, Any, Any]) -> set[str]:
    """The keys that a middleware fills as a run starts, frees as it ends, and never stores, such as a shell session."""
    if not all(overrides(other, hook) or overrides(other, f"a{hook}") for hook in ("before_agent", "after_agent")):
        return set()
    return {
        key for key, channel in StateGraph(other.state_schema).channels.items() if isinstance(channel, UntrackedValue)
    }


def _reopen(other: AgentMiddleware[Any, Any, Any], state: Any) -> Steps[Any]:
    runtime = get_runtime()
    if not overrides(other, "abefore_agent"):
        return effects.offload(other.before_agent, state, runtime)
    return effects.call(lambda: other.before_agent(state, runtime), lambda: other.abefore_agent(state, runtime))


def _verified(state: Mapping[str, Any], judgment: Any) -> tuple[str, dict[str, str]]:
    reply = last_reply(messages_of(state))
    return reply.text if reply else "", work_in(state, judgment)


def _guard(name: str, state: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A function that passes a hook's result on, unless it changes work that was verified."""
    judgment = stored(state)
    if not judgment or judgment["status"] != "satisfied" or "observed" in judgment["run"]:
        return lambda result: result
    before = _verified(state, judgment)

    def check(result: Any) -> Any:
        update = result.update if isinstance(result, Command) else result
        update = update if isinstance(update, Mapping) else {}
        written: Any = update.get("messages") or []
        messages = written.value if isinstance(written, Overwrite) else add_messages(state["messages"], written)
        after = {**state, "messages": messages, RESPONSE: update.get(RESPONSE, state.get(RESPONSE))}
        if "jump_to" not in update and _verified(after, judgment) != before:
            raise ValueError(
                f"{name} changed the reply after it was verified. List JudgmentMiddleware first: "
                "`after_agent` hooks run from last to first, so it then judges the final text."
            )
        return result

    return check


def _guard_verdict(other: AgentMiddleware[Any, Any, Any]) -> None:
    """Make a middleware that is listed before ours, and so finishes after it, raise if it rewrites a verified reply.

    Most such hooks only log or clean up, so the order alone is not refused.
    """
    blocking, awaiting = other.after_agent, other.aafter_agent
    if _GUARDED in vars(other):
        return

    @wraps(blocking)
    def after_agent(state: Any, *args: Any, **kwargs: Any) -> Any:
        return _guard(other.name, state)(blocking(state, *args, **kwargs))

    @wraps(awaiting)
    async def aafter_agent(state: Any, *args: Any, **kwargs: Any) -> Any:
        return _guard(other.name, state)(await awaiting(state, *args, **kwargs))

    for name, hook in (("after_agent", after_agent), ("aafter_agent", aafter_agent)):
        if overrides(other, name):
            vars(other).update({name: hook, _GUARDED: True})


class Neighbours:
    """What our middleware must do about the others of its agent."""

    def __init__(self) -> None:
        self.filters: list[Any] = []
        """Those that filter what a user says."""
        self.read_replies = False
        """Whether any has an `after_model` hook, which would take the thread's last reply for a new one."""
        self._holders: dict[int, tuple[Any, set[str]]] = {}

    def meet(self, ours: object) -> None:
        """Learn who they are, while `create_agent` is building the agent."""
        if ours not in (listed := being_listed()):
            return
        self.filters += [other for other in prebuilt.input_filters(listed) if other not in self.filters]
        before, after = listed[: listed.index(ours)], listed[listed.index(ours) + 1 :]
        self.read_replies |= any(overrides(other, hook) for other in listed for hook in ("after_model", "aafter_model"))
        meter_hooks(before, after)
        for other in before:
            _guard_verdict(other)
        for other in after:
            if keys := _resources(other):
                self._holders[id(other)] = other, keys

    def reopen(self, state: Mapping[str, Any]) -> Steps[dict[str, Any]]:
        """Get resources for a further attempt. Those listed after us freed theirs, since the run seemed to be over."""
        update: dict[str, Any] = {}
        for other, keys in self._holders.values():
            opened = yield from _reopen(other, {key: value for key, value in state.items() if key not in keys})
            update |= {key: opened[key] for key in keys if isinstance(opened, Mapping) and key in opened}
        return update
