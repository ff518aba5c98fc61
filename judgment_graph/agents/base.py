"""The interface between the loop and whatever does the work: run one attempt."""

from __future__ import annotations

import reprlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from judgment_graph._util.effects import Steps
from judgment_graph.agents import history
from judgment_graph.journal.events import Event
from judgment_graph.llm.errors import ClassifiedError, classify, is_control_flow
from judgment_graph.llm.messages import to_messages
from judgment_graph.llm.usage import Usage, metering, of_replies, tokens, total


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What an agent is given for one attempt."""

    brief: str | None
    """The lessons, and the goal unless one of the messages states it."""
    messages: list[BaseMessage]
    """The conversation, which ends with the goal, the feedback or a person's words."""
    state: Mapping[str, Any] | None = None
    """The graph's other keys. `None` says that only new messages cross."""
    handle: Any = None
    """What this agent's last attempt at the goal returned as its `handle`."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Set when the work must stop as soon as it safely can."""
    emit: Callable[[Event], None] = lambda event: None
    """Tells the loop's listeners of progress. It may block."""


@dataclass(frozen=True, kw_only=True)
class AttemptResult:
    """What came of one attempt. One that failed still has what the agent did before its error."""

    messages: list[BaseMessage]
    """The new messages and, if the attempt had a `state`, any changes to the earlier ones, for `add_messages`."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """The other keys that it changed."""
    usage: Usage = field(default_factory=tokens)
    error: ClassifiedError | None = None
    cause: Exception | None = None
    """The exception behind `error`, which a turn with no goal raises."""
    handle: Any = None
    """Small JSON for its next attempt, such as a conversation's id. It is checkpointed, so it survives a restart."""


class Agent(ABC):
    """Anything that can work on a goal. One agent serves many threads at once, so what it must remember is a handle."""

    runnable: Runnable[Any, Any] | None = None
    """What LangGraph should search for subgraphs."""

    @abstractmethod
    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        """Make one attempt. The agent's own failure is the result's `error`, and only an interrupt is raised."""

    def close(self) -> None:  # noqa: B027
        """Free whatever is kept between attempts. Whoever made the agent calls this, and may do so twice."""


def read_output(output: object) -> tuple[list[BaseMessage], Mapping[str, Any]]:
    """The messages that an agent returned, and all its keys. Raises `TypeError` if it returned no state."""
    values = dict(output) if isinstance(output, BaseModel) else output
    if not isinstance(values, Mapping) or "messages" not in values:
        raise TypeError(f'The agent must return {{"messages": [...]}}, got {reprlib.repr(output)}.')
    return to_messages(values["messages"]), values


@dataclass
class Output:
    """What an agent has written so far, which outlives its exception."""

    state: object = field(default_factory=lambda: {"messages": []})
    results: list[BaseMessage] = field(default_factory=list)
    """From the step in progress. Of tools that run together, some may finish before another raises."""


class StateAgent(Agent):
    """An agent with `{"messages": [...]}` in and out. This gives it the brief, meters it, and works out what is new."""

    returns_whole_state = False
    """Whether what it leaves out of its output was removed, and not merely left alone."""

    @abstractmethod
    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        """Run the agent on `state`, and put what it returns in `output`."""

    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        given, shared, output, cause = attempt.messages, attempt.state or {}, Output(), None
        if attempt.brief:
            given = history.with_system(given, SystemMessage(attempt.brief, id=history.BRIEF_ID))
        with metering() as meter:
            try:
                yield from self.call({**shared, "messages": list(given)}, attempt, output)
            except Exception as error:
                if is_control_flow(error):
                    raise
                cause = error
        returned, values = read_output(output.state)
        returned += output.results if cause is not None else []
        messages = new = history.new_messages(given, returned)
        whole = self.returns_whole_state
        if attempt.state is not None:
            messages = history.rewritten(attempt.messages, returned, new, whole=whole)
        return AttemptResult(
            messages=[*messages, *(history.unanswered_calls(new) if cause is not None else ())],
            state={k: v for k, v in values.items() if not (whole and k in shared and _same(v, shared[k]))},
            # The meter misses replies from before an interrupt, and those of a client that is not LangChain's.
            usage=total([meter.usage, of_replies(given, new, meter)]),
            error=None if cause is None else classify(cause),
            cause=cause,
        )


def _same(left: object, right: object) -> bool:
    return left is right or (left == right) is True
