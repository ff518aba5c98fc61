"""Watching an agent while it works: metering it, holding it to its limits, and keeping the brief before its model."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tracers.context import register_configure_hook

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.threads import Work
from judgment_graph.agents.brief import Brief, restore
from judgment_graph.deciding import budgets, transitions
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.llm.errors import ClassifiedError, classify, error_of, is_control_flow
from judgment_graph.llm.usage import Meter, metering, of_replies, total

SHORTEST_GRACE, LONGEST_GRACE = 5.0, 60.0
"""Work that has timed out gets as long again to stop, within these bounds."""
_UNSTOPPED: dict[tuple[str, str], list[Work]] = {}
"""The work that outlived its grace period in this process, by thread and loop."""


@dataclass(frozen=True)
class Limits:
    """What is left to a piece of an agent's work: a whole attempt or, under the middleware, one call."""

    policy: Policy
    judgment: Judgment
    """How the goal stands as the work begins."""
    elapsed: float = 0.0
    """The seconds that the attempt has taken so far."""
    meters: list[Meter] = field(default_factory=list)
    """Those of the work, which for tools that run together is all of them."""

    def reached(self, seconds: float, unmetered: Sequence[BaseMessage] = ()) -> str | None:
        """Which budget stops the work now, if any does. `unmetered` replies are charged too."""
        if self.policy.max_cost is None and not self.policy.hard_limits:
            return None
        used = total([*(meter.usage for meter in self.meters), of_replies([], unmetered)])
        judgment = transitions.charged(self.judgment, used, seconds)
        return budgets.spent_within_attempt(self.policy, judgment)


class _Stop(BaseException):
    """Ends the work at a call. It is no `Exception`, or middleware would retry it or show it to the model."""


class _Watcher(BaseCallbackHandler):
    """Hears of every LangChain model and tool call under the agent, those of subagents included."""

    run_inline = True
    ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(
        self, limits: Limits | None, brief: Brief, given: Sequence[BaseMessage], stop: threading.Event
    ) -> None:
        self.limits, self._brief, self._given, self._stop = limits, brief, {m.id for m in given if m.id}, stop
        self._began, self._namespace, self._is_first = time.monotonic(), current_run.namespace(), True
        self._resumed_from: list[BaseMessage] = []
        """What this attempt had said before an interrupt, which no meter has seen."""
        self.limit: str | None = None
        self.failure: Exception | None = None
        """The error of `create_agent`'s latest model call."""

    def _check(self, *_: Any, **__: Any) -> None:
        if self.limits and not self.limit:
            self.limit = self.limits.reached(time.monotonic() - self._began, self._resumed_from)
        if self.limit or self._stop.is_set():
            raise _Stop

    on_tool_start = on_llm_start = _check

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        if self._stop.is_set():
            raise _Stop

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        where = kwargs.get("metadata") or {}
        namespace = where.get("langgraph_checkpoint_ns", "")
        # A summarizer may have left none of the given messages, and then only its place tells the agent's own call.
        is_own = self._namespace in (namespace, namespace.rpartition("|")[0]) and where.get("langgraph_node") == "model"
        if "lc_source" not in where and (any(m.id in self._given for m in messages[0]) or (is_own and self._is_first)):
            if self._is_first and self.limits:
                self._resumed_from = self._unmetered(messages[0], self.limits.meters)
            self._is_first = False
            restore(self._brief, messages[0])
        self._check()

    def _unmetered(self, sent: Sequence[BaseMessage], meters: Sequence[Meter]) -> list[BaseMessage]:
        last = max((n for n, message in enumerate(sent) if message.id in self._given), default=len(sent))
        return [m for m in sent[last + 1 :] if m.id and not any(m.id in meter.reply_ids for meter in meters)]

    def on_llm_end(self, *_: Any, **__: Any) -> None:
        self.failure = None

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        if isinstance(error, Exception) and current_run.in_model_node():
            self.failure = error


_WATCHER: ContextVar[_Watcher | None] = ContextVar("judgment_graph_watcher", default=None)
register_configure_hook(_WATCHER, inheritable=True)


def limits_in_force() -> Limits | None:
    """Those of the goal whose work is calling this, if there is one."""
    watcher = _WATCHER.get()
    return watcher.limits if watcher else None


@dataclass
class Outcome:
    """How a piece of work ended."""

    meter: Meter
    error: ClassifiedError | None = None
    cause: Exception | None = None
    """The exception behind `error`, if the agent raised one."""
    failure: Exception | None = None
    """The error of the last model call, even if the agent's middleware caught it."""

    def is_outage(self, reply: BaseMessage | None) -> bool:
        """Whether the last model call failed and middleware wrote `reply` in its place. If so, that is the error."""
        if self.error or not self.failure or not isinstance(reply, AIMessage) or reply.id in self.meter.reply_ids:
            return False
        self.error = classify(self.failure)
        return True


def _in_time(work: Steps[None], limits: Limits, timeout: float, stop: threading.Event) -> Steps[ClassifiedError | None]:
    """Do the work unless time runs out first, and never beside work of the same thread that could not be stopped."""
    key = (current_run.thread_id() or limits.judgment["run"]["id"], limits.judgment["name"])
    grace = min(max(timeout, SHORTEST_GRACE), LONGEST_GRACE)
    for earlier in _UNSTOPPED.get(key, []):
        if not (yield from effects.has_stopped(earlier, grace)):
            why = "An earlier attempt that timed out may still be running, so no other was started."
            return error_of("blocked", why)
    timed_out = f"The attempt timed out after {timeout:g} s"
    if limits.elapsed >= timeout:
        return error_of("transient", f"{timed_out}, and was stopped.")
    try:
        with effects.watching() as started:
            yield from effects.within(timeout - limits.elapsed, work)
    except effects.DeadlinePassed:
        stop.set()
    else:
        return None
    if (yield from effects.has_stopped(started, grace)):
        return error_of("transient", f"{timed_out}, and was stopped.")
    for other, works in list(_UNSTOPPED.items()):
        if not any(earlier.running() for earlier in works):
            _UNSTOPPED.pop(other, None)
    _UNSTOPPED.setdefault(key, []).append(started)
    return error_of("blocked", f"{timed_out}, and did not stop in {grace:g} s more. It may still be running.")


def supervise(
    work: Steps[None],
    limits: Limits | None,
    brief: Brief,
    given: Sequence[BaseMessage] = (),
    stop: threading.Event | None = None,
) -> Steps[Outcome]:
    """Do some of an agent's work. Its failure is the outcome's `error`, and only LangGraph's own signals are raised.

    Args:
        work: The work, which keeps what it has done so far somewhere that outlives an error.
        limits: `None` on a turn with no goal.
        brief: What each model call on the conversation must include.
        given: That conversation.
        stop: Is set when the work must stop, for work that makes no LangChain calls.
    """
    stop = stop or threading.Event()
    watcher = _Watcher(limits, brief, given, stop)
    with metering() as meter:
        outcome, token = Outcome(meter), _WATCHER.set(watcher)
        try:
            if limits:
                limits.meters.append(meter)
            if limits and limits.policy.attempt_timeout is not None:
                outcome.error = yield from _in_time(work, limits, limits.policy.attempt_timeout, stop)
            else:
                yield from work
        except Exception as error:
            if is_control_flow(error):
                raise
            outcome.error, outcome.cause = classify(error), error
        except BaseException as error:
            stop.set()  # Work in a thread outlives a cancelled task.
            stopped = error.subgroup(_Stop) if isinstance(error, BaseExceptionGroup) else isinstance(error, _Stop)
            if not (stopped and watcher.limit):  # Or else it is for a loop around this one.
                raise
        finally:
            _WATCHER.reset(token)
    if watcher.limit and (outcome.error is None or outcome.error["kind"] != "blocked"):
        outcome.error, outcome.cause = error_of("limit", watcher.limit), None
    outcome.failure = watcher.failure
    return outcome
