"""Asking voters about a batch of cases: under one limit, each with a timeout, and no longer than needed."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from langchain_core.runnables import RunnableConfig

from judgment_graph import tasks
from judgment_graph.effects import Steps
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import Judge
from judgment_graph.judging.tally import Ballot, Rule
from judgment_graph.judging.verdict import Verdict

Strategy = Literal["fewest_calls", "lowest_latency", "all"]


@dataclass(frozen=True)
class Seat:
    judge: Judge
    timeout: float


@dataclass(eq=False)
class Poll:
    """One case's votes, as they come in."""

    case: Case
    config: RunnableConfig | None
    rule: Rule
    strategy: Strategy
    heard: dict[str, Verdict] = field(default_factory=dict)
    asking: list[str] = field(default_factory=list)
    abandoned: int = 0
    """Calls that were started and never finished."""
    done: bool = False

    def __post_init__(self) -> None:
        self._unasked = deque(self.rule.weights if self.strategy == "all" else self.rule.order)

    @property
    def ballot(self) -> Ballot:
        return {name: verdict.status for name, verdict in self.heard.items()}

    def next_voter(self) -> str | None:
        if self.done or not self._unasked:
            return None
        # Those who would be asked whatever the others say are asked together.
        if self.strategy == "fewest_calls" and self.asking and self.rule.could_settle(self.ballot, self.asking):
            return None
        self.asking.append(self._unasked.popleft())
        return self.asking[-1]

    def hear(self, name: str, verdict: Verdict) -> None:
        self.asking.remove(name)
        self.heard[name] = verdict
        if self.strategy == "all":
            self.done = not self.asking and not self._unasked
        elif self.rule.is_settled(self.ballot):
            self.done, self.abandoned = True, self.abandoned + len(self.asking)


@dataclass(frozen=True)
class _Call:
    poll: Poll
    name: str
    deadline: float


def conduct(polls: Sequence[Poll], seats: Mapping[str, Seat], limit: int) -> Steps[None]:
    """Fill in every poll. A thread cannot be cancelled, so it keeps its place until it ends or times out."""
    waiting, active = deque(polls), list[Poll]()
    calls: dict[tasks.Task[Verdict], _Call] = {}
    try:
        while waiting or active:
            position = 0
            while len(calls) < limit and (position < len(active) or waiting):
                if position == len(active):
                    active.append(waiting.popleft())
                poll = active[position]
                if (name := poll.next_voter()) is None:
                    position += 1
                    continue
                judge = seats[name].judge
                task = yield from tasks.start(judge.steps(poll.case, poll.config), in_thread=judge.blocks)
                calls[task] = _Call(poll, name, time.monotonic() + seats[name].timeout)

            yield from tasks.wait_for_any(calls, min(call.deadline for call in calls.values()) - time.monotonic())
            for task, call in list(calls.items()):
                finished = task.done()
                if not finished and time.monotonic() < call.deadline:
                    continue
                del calls[task]
                if not finished:
                    task.cancel()
                if not call.poll.done:
                    late = Verdict("error", f"The voter timed out after {seats[call.name].timeout:g} s.")
                    call.poll.abandoned += not finished
                    call.poll.hear(call.name, task.result() if finished else late)
            for task, call in calls.items():
                if call.poll.done:
                    task.cancel()
            active = [poll for poll in active if not poll.done]
    finally:
        yield from tasks.cancel_all(calls)
