"""The interface between the loop and whatever does the work: run one attempt."""

from __future__ import annotations

import reprlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from langgraph.errors import ParentCommand
from langgraph.types import Command

from judgment_graph._util.effects import Steps
from judgment_graph.agents import history, inner_graphs, values
from judgment_graph.agents.brief import Brief, with_brief, without_brief
from judgment_graph.agents.supervision import Limits, supervise
from judgment_graph.journal.events import Event
from judgment_graph.llm.errors import ClassifiedError
from judgment_graph.llm.messages import to_messages
from judgment_graph.llm.prices import ready_for
from judgment_graph.llm.usage import Usage, of_replies, tokens, total


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What an agent is given for one attempt."""

    brief: Brief = field(default_factory=Brief)
    """The lessons, the goal and people's words, of which the messages may state some."""
    messages: list[BaseMessage]
    """The conversation, which ends with the goal, the feedback or a person's words."""
    state: Mapping[str, Any] | None = None
    """The graph's other keys. `None` says that only new messages cross."""
    original: Mapping[str, Any] | None = None
    """What `state` was copied from, if it was. It shows what the agent has changed in place."""
    needs_messages: bool = True
    """Whether output with no `messages` is a mistake. It is not where other keys hold the work."""
    kept: Mapping[str, Any] | None = None
    """The agent's `own_keys`, as its last attempt on this thread left them."""
    limits: Limits | None = None
    """What `supervise` holds the work to. A turn with no goal has none."""
    handle: Any = None
    """What this agent's last attempt at the goal returned as its `handle`."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Set when the work must stop as soon as it safely can."""
    emit: Callable[[Event], None] = lambda event: None
    """Tells the loop's listeners of progress. It may block."""
    is_cancelled: Callable[[], bool] = lambda: False
    """Whether a person has cancelled the goal. It blocks, to read the workspace."""
    workspace: str | None = None
    """Where the goal's records are kept."""


@dataclass(frozen=True, kw_only=True)
class AttemptResult:
    """What came of one attempt. One that failed still has what the agent did before its error."""

    messages: list[BaseMessage]
    """The new messages and, if the attempt had a `state`, any changes to the earlier ones, for `add_messages`."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """The other keys that it changed, its own among them."""
    whole: frozenset[str] = frozenset()
    """Those of them that hold a key's whole value. The rest are updates, as a node's are."""
    unpriced: frozenset[str] = frozenset()
    """The models that it called and that have no known price."""
    usage: Usage = field(default_factory=tokens)
    error: ClassifiedError | None = None
    cause: Exception | None = None
    """The exception behind `error`, which a turn with no goal raises."""
    handle: Any = None
    """Small JSON for its next attempt, such as a conversation's id. It is checkpointed, so it survives a restart."""
    refused: Sequence[str] = ()
    """The calls for which it asked permission in vain."""


class Agent(ABC):
    """Anything that can work on a goal. One agent serves many threads at once, so what it must remember is a handle."""

    runnable: Runnable[Any, Any] | None = None
    """What LangGraph should search for subgraphs."""
    own_keys: Sequence[str] = ()
    """The keys of its state that it needs back at its next attempt, such as its middleware's counters."""
    filters: Sequence[Any] = ()
    """Its middleware that filters what a user says, and so must filter the goal."""

    @abstractmethod
    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        """Make one attempt. The agent's own failure is the result's `error`, and only an interrupt is raised."""

    def close(self) -> None:  # noqa: B027
        """Free whatever is kept between attempts. Whoever made the agent calls this, and may do so twice."""


def read_output(output: object, *, needs_messages: bool = True) -> tuple[list[BaseMessage], Mapping[str, Any]]:
    """The messages that an agent returned, and all its keys. Raises `TypeError` if it returned no state."""
    keys = values.fields_of(output)
    if keys is None or (needs_messages and not {"messages", "structured_response"} & keys.keys()):
        raise TypeError(
            f'The agent must return {{"messages": [...]}}, or keys of a state_schema, got {reprlib.repr(output)}.'
        )
    return to_messages(keys.get("messages")), keys


@dataclass
class Output:
    """What an agent has written so far, which outlives its exception."""

    state: object = field(default_factory=lambda: {"messages": []})
    results: list[BaseMessage] = field(default_factory=list)
    """From the step in progress. Of tools that run together, some may finish before another raises."""
    written: set[str] = field(default_factory=set)
    """The keys that it is known to have written, though a value changed in place may look the same."""
    is_whole: bool = False
    """Whether its keys are known to hold whole values, and not updates."""
    removed: bool = False
    """Whether it is known to have removed messages."""
    reply: AIMessage | None = None
    """The last reply that it is known to have written."""


def _handing_off(signal: ParentCommand) -> ParentCommand:
    """Take the brief out of a hand-off, which often carries the agent's whole conversation."""
    command = signal.args[0]
    if not isinstance(command.update, dict) or not isinstance(messages := command.update.get("messages"), list):
        return signal
    return ParentCommand(replace(command, update={**command.update, "messages": without_brief(to_messages(messages))}))


class StateAgent(Agent):
    """An agent with `{"messages": [...]}` in and out. This briefs and supervises it, and works out what it changed."""

    returns_whole_state = False
    """Whether what it leaves out of its output was removed, and not merely left alone."""
    has_system_prompt = False
    """Whether it is known to have one. Otherwise the first model call shows it."""

    @abstractmethod
    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        """Run the agent on `state`, and put what it returns in `output`."""

    def _conversation(self, given: list[BaseMessage], returned: list[BaseMessage], output: Output) -> list[BaseMessage]:
        """The conversation as the agent left it, without the brief."""
        old = {message.id: message for message in given}
        if (
            (reply := output.reply)
            and reply.id in old
            and not any(m.type == "ai" for m in history.new_in(returned, given))
        ):
            # The graph's own reducer put a reply whose id was used before in the earlier one's place.
            returned = [*(old[m.id] if m.id == reply.id else m for m in returned), history.with_new_id(reply)]
        return without_brief(
            history.after_attempt(given, returned, whole=self.returns_whole_state, removed=output.removed)
        )

    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        before, shared, writing = attempt.messages, attempt.state or {}, Output()
        given = with_brief(history.in_order(before), attempt.brief, has_system_prompt=self.has_system_prompt)
        try:
            work = self.call({**shared, "messages": list(given)}, attempt, writing)
            with inner_graphs.watching({} if self.returns_whole_state else attempt.original or {}) as graphs:
                outcome = yield from supervise(work, attempt.limits, attempt.brief, given, attempt.stop)
            output = replace(writing)  # Work that did not stop may write on.
            if isinstance(command := output.state, Command):
                if command.graph == Command.PARENT:
                    raise ParentCommand(command)
                output.state = command.update
        except ParentCommand as signal:
            raise _handing_off(signal) from None
        returned, keys = read_output(output.state, needs_messages=attempt.needs_messages)
        after = self._conversation(given, [*returned, *(output.results if outcome.error else ())], output)
        if attempt.limits and outcome.is_outage(next(reversed(history.new_in(after, before)), None)):
            after.pop()
        new = history.new_in(after, before)
        after += history.unanswered_calls(new, stopped=outcome.error is not None)
        yield from ready_for(new)

        old = {**(attempt.kept or {}), **shared}
        # An agent that returns the messages it was given is taken to return its whole state, and not an update.
        echoes = bool(given) and any(message.id == given[-1].id for message in returned)
        whole = {
            key
            for key, value in keys.items()
            if self.returns_whole_state
            or output.is_whole
            or graphs.is_whole(key, value)
            or (echoes and key in old and (value is old[key] or values.extends(old[key], value)))
        }
        if attempt.original is not None and not self.returns_whole_state:
            old = {key: value for key, value in attempt.original.items() if not values.hides_changes(value)}
        unchanged = {key for key in whole - output.written if key in old and values.same(keys[key], old[key])}
        return AttemptResult(
            messages=history.new_in(after, before) if attempt.state is None else history.update_for(before, after),
            state={key: value for key, value in keys.items() if key not in unchanged},
            whole=frozenset(whole),
            # The meter misses replies from before an interrupt, and those of a client that is not LangChain's.
            usage=total([outcome.meter.usage, of_replies(given, new, outcome.meter)]),
            unpriced=outcome.meter.unpriced,
            error=outcome.error,
            cause=outcome.cause,
        )
