"""Everything that happens to a goal, from its start to its end, and the one place that tells listeners of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from types import UnionType
from typing import ClassVar, TypeAlias

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Action, Judgment
from judgment_graph.judging.verifier import VerifierEvent


class GoalStarted:
    """A goal has been taken from the input."""


class AttemptStarted:
    """The agent is about to work. A user's own node that stands in for `agent_node` sends none."""


@dataclass(frozen=True)
class CommandStarted:
    """An agent that is a command has started its process."""

    command: Sequence[str]
    pid: int


@dataclass(frozen=True)
class CommandOutput:
    """The next piece of that process's output. It comes from another thread."""

    chunk: bytes


@dataclass(frozen=True)
class CommandEnded:
    """The process has ended. `exit_code` is `None` if it was killed, and `detail` then says why, in place of output."""

    exit_code: int | None
    detail: str


class AttemptEnded:
    """The agent has stopped working. If it failed, the error is in `judgment["run"]["error"]`."""


class VerdictReached:
    """The attempt has its verdict, which is in `judgment["verdict"]`."""


@dataclass(frozen=True)
class AdviceReceived:
    """The policy's advisor has answered, or has failed to."""

    action: Action | None
    fallback: bool
    problem: str | None


@dataclass(frozen=True)
class DecisionMade:
    """The policy has said what comes next. An `escalate` that leaves the goal open is a question for a person."""

    action: Action
    status: str
    reason: str
    wait: float


@dataclass(frozen=True)
class AnswerReceived:
    """A person's answer to question `id` has been applied. With `already_answered`, an earlier one was used."""

    id: str
    action: str
    by: str | None
    already_answered: bool


class GoalEnded:
    """The goal has its final status."""


Event: TypeAlias = (
    GoalStarted
    | AttemptStarted
    | CommandStarted
    | CommandOutput
    | CommandEnded
    | AttemptEnded
    | VerifierEvent
    | VerdictReached
    | AdviceReceived
    | DecisionMade
    | AnswerReceived
    | GoalEnded
)


class Listener(ABC):
    """Hears a goal's events, in order.

    LangGraph runs a step at least once, so an event may come again after a crash. An exception stops the goal's
    step, so a listener that the goal can do without catches its own.
    """

    wants: ClassVar[type | UnionType] = Event
    """The kinds of event that it is told of."""
    blocks = False
    """Whether it waits for a disk or a network, and so needs a worker thread when there is an event loop."""

    @abstractmethod
    def on_event(self, event: Event, judgment: Judgment) -> None:
        """Handle one event. `judgment` is the goal as it then stands, and must not be changed."""


class Events:
    """A loop's listeners."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners

    def emit(self, judgment: Judgment, event: Event) -> Steps[None]:
        """Tell each listener that wants this event."""
        for listener in self._listeners:
            if not isinstance(event, listener.wants):
                continue
            if listener.blocks:
                yield from effects.offload(listener.on_event, event, judgment)
            else:
                listener.on_event(event, judgment)
