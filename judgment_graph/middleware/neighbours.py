"""The agent's other middleware, some of which bears on what is judged."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langgraph.graph import add_messages
from langgraph.types import Command, Overwrite

from judgment_graph.llm.messages import last_reply
from judgment_graph.middleware.state import stored
from judgment_graph.nodes.state import messages_of
from judgment_graph.nodes.work import RESPONSE, work_in

_GUARDED = "judgment_guarded"


def being_listed() -> Sequence[Any]:
    """The `middleware` argument of the `create_agent` call that we are in. LangChain tells no middleware of others."""
    frame, code = inspect.currentframe(), inspect.unwrap(create_agent).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return list(frame.f_locals["middleware"]) if frame else ()


def _verified(state: Mapping[str, Any], judgment: Any) -> tuple[str, dict[str, str]]:
    reply = last_reply(messages_of(state))
    return reply.text if reply else "", work_in(state, judgment)


def _guard(name: str, state: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A function that passes a hook's result on, unless it changes work that was verified."""
    judgment = stored(state)
    if not judgment or judgment["status"] != "satisfied":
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


def guard_verdict(other: AgentMiddleware[Any, Any, Any]) -> None:
    """Make a middleware that is listed before ours, and so finishes after it, raise if it rewrites a verified reply.

    Most such hooks only log or clean up, so the order alone is not refused.
    """
    kind, blocking, awaiting = type(other), other.after_agent, other.aafter_agent
    if _GUARDED in vars(other):
        return

    @wraps(blocking)
    def after_agent(state: Any, *args: Any, **kwargs: Any) -> Any:
        return _guard(other.name, state)(blocking(state, *args, **kwargs))

    @wraps(awaiting)
    async def aafter_agent(state: Any, *args: Any, **kwargs: Any) -> Any:
        return _guard(other.name, state)(await awaiting(state, *args, **kwargs))

    for name, hook in (("after_agent", after_agent), ("aafter_agent", aafter_agent)):
        if getattr(kind, name) is not getattr(AgentMiddleware, name):
            vars(other).update({name: hook, _GUARDED: True})
