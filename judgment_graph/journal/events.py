"""Everything that happens to a goal, from its start to its end, and the one place that tells listeners of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import ClassVar, TypeAlias

from langchain_core.messages import BaseMessage

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Action, Judgment
from judgment_graph.inbox.answers import Answer
from judgment_graph.judging.case import Case
from judgment_graph.judging.verdict import Verdict
from judgment_graph.judging.verifier import VerifierEvent

Said: TypeAlias = tuple[str, Sequence[BaseMessage]]
"""An attempt's reply, and all its messages. Events carry a function that finds them, since few listeners ask."""


class StepStarted:
    """A step is about to work on an open goal. It may be the first in a resumed run, or come before `GoalStarted`."""


@dataclass(frozen=True)
class GoalStarted:
    """A goal has begun. Under a standing goal, `message` is what the user said."""

    message: str | None = None


@dataclass(frozen=True)
class StepReopened:
    """A person's `action` has become a retry: the step's changes collide with a finished step's, or break it."""

    action: str
    collides: bool


@dataclass(frozen=True)
class StepTakenUp:
    """A plan begins this step, or goes on with it after an answer."""

    id: str


class GoalRefused:
    """The goal of the last `StepStarted` could not begin after all."""


class TurnStarted:
    """Input with no goal may have replaced an open one."""


@dataclass(frozen=True)
class LessonsChosen:
    """The agent will be told these texts, which are by their ids in the ledger."""

    lessons: Mapping[str, str]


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
class ToolUsed:
    """An agent that is a command has told of a tool call, which has `completed`, `failed` or been `refused`."""

    title: str
    status: str


@dataclass(frozen=True)
class CommandEnded:
    """The process has ended. `exit_code` is `None` if it was killed, and `detail` then says why, in place of output."""

    exit_code: int | None
    detail: str


@dataclass(frozen=True)
class AttemptEnded:
    """The agent has stopped working. If it failed, the error is in `judgment["run"]["error"]`."""

    said: Callable[[], Said]


@dataclass(frozen=True)
class VerdictReached:
    """The attempt has its verdict, of which `judgment["verdict"]` is the short form."""

    verdict: Verdict
    work: Mapping[str, str]
    files: Callable[[int], tuple[dict[str, str], str]] | None
    """With a `repo`: how this attempt changed each file, and the patch, cut to so many characters."""
    case: Case


class AttemptUndone:
    """`keep_best` has put the files back to the best attempt's."""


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
    said: Callable[[], Said]
    feedback: str = ""
    is_cancellation: bool = False
    until: float | None = None
    """When the wait ends, as `time.time()` has it."""


@dataclass(frozen=True)
class AnswerReceived:
    """A person's answer to question `id` has been applied. With `already_answered`, an earlier one was used."""

    id: str
    action: str
    by: str | None
    already_answered: bool
    answer: Answer = field(repr=False)


class GoalEnded:
    """The goal has its final status."""


Event: TypeAlias = (
    StepStarted
    | GoalStarted
    | StepReopened
    | StepTakenUp
    | GoalRefused
    | TurnStarted
    | LessonsChosen
    | AttemptStarted
    | CommandStarted
    | CommandOutput
    | ToolUsed
    | CommandEnded
    | AttemptEnded
    | VerifierEvent
    | VerdictReached
    | AttemptUndone
    | AdviceReceived
    | DecisionMade
    | AnswerReceived
    | GoalEnded
)


class Listener:
    """Hears a goal's events, in order.

    LangGraph runs a step at least once, so an event may come again after a crash. An exception stops the goal's
    step, so a listener that the goal can do without catches its own.
    """

    wants: ClassVar[type | UnionType] = Event
    """The kinds of event that it is told of."""
    blocks = False
    """Whether it waits for a disk or a network, and so needs a worker thread when there is an event loop."""

    def on_event(self, event: Event, judgment: Judgment) -> None:
        """Handle one event. `judgment` is the goal as it then stands, and must not be changed."""

    def hear(self, event: Event, judgment: Judgment) -> Steps[None]:
        """Call `on_event`. A listener that blocks for only some events overrides this instead."""
        if self.blocks:
            yield from effects.offload(self.on_event, event, judgment)
        else:
            self.on_event(event, judgment)


class Events:
    """A loop's listeners."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners

    def emit(self, judgment: Judgment, event: Event) -> Steps[None]:
        """Tell each listener that wants this event."""
        for listener in self._listeners:
            if isinstance(event, listener.wants):
                yield from listener.hear(event, judgment)
