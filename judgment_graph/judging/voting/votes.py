"""Collecting a panel's votes, under one limit and no longer than needed, and merging them into one verdict."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from langchain_core.runnables import RunnableConfig

from judgment_graph._util import tasks
from judgment_graph._util.effects import Steps
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import Judge, hold_to_criteria
from judgment_graph.judging.lessons import is_lesson
from judgment_graph.judging.verdict import CriterionResult, Verdict, Vote
from judgment_graph.judging.voting.tally import Ballot, VoteRule, as_vote
from judgment_graph.llm.usage import Usage, total, typical

Strategy = Literal["fewest_calls", "lowest_latency", "all"]


@dataclass(frozen=True)
class PanelMember:
    judge: Judge
    timeout: float


@dataclass(eq=False)
class Poll:
    """One case's votes, as they come in."""

    case: Case
    config: RunnableConfig | None
    rule: VoteRule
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


def collect_votes(polls: Sequence[Poll], members: Mapping[str, PanelMember], limit: int) -> Steps[None]:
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
                judge = members[name].judge
                task = yield from tasks.start(judge.steps(poll.case, poll.config), in_thread=judge.blocks)
                calls[task] = _Call(poll, name, time.monotonic() + members[name].timeout)

            yield from tasks.wait_for_any(calls, min(call.deadline for call in calls.values()) - time.monotonic())
            for task, call in list(calls.items()):
                finished = task.done()
                if not finished and time.monotonic() < call.deadline:
                    continue
                del calls[task]
                if not finished:
                    task.cancel()
                if not call.poll.done:
                    late = Verdict("error", f"The voter timed out after {members[call.name].timeout:g} s.")
                    call.poll.abandoned += not finished
                    call.poll.hear(call.name, task.result() if finished else late)
            for task, call in calls.items():
                if call.poll.done:
                    task.cancel()
            active = [poll for poll in active if not poll.done]
    finally:
        yield from tasks.cancel_all(calls)


def _distinct(points: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(points))


def _answers(criteria: Sequence[str], verdict: Verdict) -> list[CriterionResult]:
    """A voter's answers under the case's own wording. Those that it reworded are matched by their order."""
    exact = [item for item in verdict.criteria if item.criterion in criteria]
    reworded = [item for item in verdict.criteria if item.criterion not in criteria]
    missing = [text for text in criteria if all(item.criterion != text for item in exact) and not is_lesson(text)]
    if len(reworded) != len(missing) and not verdict:  # In a pass they all say yes, so the order cannot matter.
        return exact
    return exact + [replace(item, criterion=text) for text, item in zip(missing, reworded, strict=False)]


def _criteria(criteria: Sequence[str], winners: Sequence[Verdict], heard: Sequence[Verdict]) -> list[CriterionResult]:
    """Of the answers that the winning side gave to each criterion, a "no" comes first.

    A lesson that none of them has read is left to the voters that have.
    """
    answers = [item for verdict in winners for item in _answers(criteria, verdict)]
    unread = set(filter(is_lesson, criteria)) - {item.criterion for item in answers if item.met is not None}
    answers += [item for verdict in heard for item in verdict.criteria if item.criterion in unread]
    merged = [
        min(
            (item for item in answers if item.criterion == text),
            key=lambda item: (False, True, None).index(item.met),
            default=CriterionResult(text, None),
        )
        for text in criteria
    ]
    has_own = any(not is_lesson(item.criterion) for item in answers)
    return [item for item in merged if has_own or (is_lesson(item.criterion) and item.met is not None)]


def _usage(poll: Poll) -> Usage:
    """What the votes cost. A call that was abandoned may well be billed, and is taken to cost what the others did."""
    spent = [verdict.usage for verdict in poll.heard.values()]
    billed = [usage for usage in spent if usage["total_tokens"]]
    return total([*spent, *([typical(billed)] * poll.abandoned if billed else [])])


def _summary(votes: Sequence[Vote]) -> str:
    counts = (
        (sum(vote.vote is side for vote in votes), label)
        for side, label in ((True, "for"), (False, "against"), (None, "abstained"))
    )
    return ", ".join(f"{number} {label}" for number, label in counts if number)


def panel_verdict(poll: Poll) -> Verdict:
    rule, ballot = poll.rule, poll.ballot
    status, weights = rule.status(ballot), rule.weights
    outcome = as_vote(status)
    votes = [
        Vote(name, float(weight), verdict.status, as_vote(verdict.status), verdict.reason)
        for name, weight in weights.items()
        if (verdict := poll.heard.get(name)) is not None
    ]
    # The winning side first, and the heaviest within it, since what is stored and shown is cut from the end.
    ranked = sorted(votes, key=lambda vote: (vote.status != status, -vote.weight))
    verdicts = [poll.heard[vote.name] for vote in ranked]
    winners = [verdict for verdict in verdicts if verdict.status == status]
    if outcome is None:
        silent = "".join(f" {vote.name}: {vote.reason}" for vote in ranked if vote.vote is None and vote.reason)
        reason = f"The panel is undecided ({_summary(votes)}).{silent}"
    else:
        # With no count in it, since a count varies with who answered first, and would hide a stall.
        reason = next((verdict.reason for verdict in winners if verdict.reason), f"The panel says {status}.")

    def weight_of(side: bool | None) -> float:
        return float(sum(weights[vote.name] for vote in votes if vote.vote is side))

    unasked = float(sum(weight for name, weight in weights.items() if name not in ballot))
    merged = Verdict(
        status,
        reason=reason,
        issue=next((verdict.issue for verdict in verdicts if verdict.issue), ""),
        affirm_evidence=_distinct(point for verdict in verdicts for point in verdict.affirm_evidence),
        deny_evidence=_distinct(point for verdict in verdicts for point in verdict.deny_evidence),
        criteria=[] if outcome is None else _criteria(poll.case.criteria, winners, verdicts),
        usage=_usage(poll),
        votes=votes,
        tally={"for": weight_of(True), "against": weight_of(False), "abstained": weight_of(None), "unasked": unasked},
        margin=float(rule.margin(ballot)),
        dissent=[vote.name for vote in votes if None not in (outcome, vote.vote) and vote.vote is not outcome],
        caveats=_distinct(caveat for verdict in winners or verdicts for caveat in verdict.caveats),
    )
    return hold_to_criteria(merged, poll.case.criteria)
