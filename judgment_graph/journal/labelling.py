"""Labelling attempts: which to put before a person next, and keeping what they say with the case."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from judgment_graph._util.redaction import redacted
from judgment_graph._util.text import count
from judgment_graph.inbox.answers import ACTIONS, Answer
from judgment_graph.inbox.request import Request, thread_prefix
from judgment_graph.journal.journal import Journal, Query
from judgment_graph.journal.records import AttemptRecord, GoalHead
from judgment_graph.judging.labels import LABELS, Label, put_label, stored_labels, votes_in
from judgment_graph.storage.typed import read_record

POOL = 1000
"""The queue draws from so many of the latest goals."""
ONE_IN = 5
"""How often it offers an attempt that the judge was unsure of, if there is one, in place of a random one."""


class Offer(NamedTuple):
    """An attempt that is waiting for a label."""

    goal: GoalHead
    attempt: AttemptRecord
    cause: str

    @property
    def id(self) -> str:
        return label_id(self.goal.id, self.attempt.number)

    @property
    def case(self) -> dict[str, Any]:
        return case_of(self.goal, self.attempt) or {}


def label_id(goal_id: str, attempt: int) -> str:
    return f"{goal_id}-{attempt}"


def _plain_case(goal: str, criteria: list[str], said: list[tuple[str, str]], work: dict[str, str]) -> dict[str, Any]:
    messages = [{"type": kind, "data": {"content": text}} for kind, text in said if text]
    return {
        "goal": goal,
        "criteria": criteria,
        "messages": messages,
        "evidence": work,
        "is_attempt": True,
        "is_whole": False,
    }


def case_of(goal: GoalHead, attempt: AttemptRecord) -> dict[str, Any] | None:
    """The attempt's case. If it had no verdict, or a crash lost the case, what the record still has."""
    if attempt.case or attempt.shortened:
        return attempt.case
    return _plain_case(goal.goal, goal.criteria, [("human", goal.message or ""), ("ai", attempt.reply)], attempt.work)


def _group(goal: GoalHead) -> str:
    return thread_prefix(goal.thread_id) if goal.message and goal.thread_id else goal.id


def _is_for_a_judge(verdict: dict[str, Any] | None) -> bool:
    """Whether a judge gave this verdict. None is asked about an attempt that has failed a required check."""
    return verdict is not None and all(check["status"] == "passed" for check in verdict["checks"] if check["required"])


def label_attempt(
    journal: Journal, goal: GoalHead, number: int | None, gold: bool, by: str | None, cause: str
) -> Label:
    """Store a label. A second replaces the first, and keeps its cause: how the attempt was picked has not changed."""
    journal.store.require_person()
    with journal.reading() as tables:
        attempt = tables.attempt(goal.id, number or goal.last_attempt) if (number or 0) <= goal.last_attempt else None
    if attempt is None:
        has = f"has {count(goal.last_attempt, 'recorded attempt')}"
        raise ValueError(f"Goal {goal.id} {has}, so there is {f'no attempt {number}' if number else 'none'} to label.")
    earlier = read_record(journal.store, LABELS, id := label_id(goal.id, attempt.number), Label)
    label = Label(
        id=id,
        created=journal.clock(),
        loop=goal.loop,
        domain=goal.domain,
        group=_group(goal),
        cause=earlier.cause if earlier and cause != "sampled" else cause,
        gold=gold,
        votes=votes_in(attempt.verdict),
        verdict=attempt.status,
        by=by,
        goal_id=goal.id,
        attempt=attempt.number,
        case=case_of(goal, attempt),
    )
    put_label(journal.store, label)
    return label


def label_answer(
    journal: Journal, request: Request, answer: Answer, goal_id: str | None, case: dict[str, Any] | None
) -> None:
    """Keep what an answer says of a judge's verdict, once. A goal's case is in the journal, and a call's is given."""
    gold, verdict = ACTIONS[request.form][answer.action].says_met, request.verdict
    if gold is None or not verdict or not _is_for_a_judge(verdict):
        return

    def reads() -> object:
        """Make the reads that follow, so that a database can answer them together."""
        with journal.reading() as tables:
            if goal_id and request.history:
                tables.head(goal_id)
                tables.attempt(goal_id, request.history[-1]["attempt"])
        return journal.store.read(LABELS, request.id), journal.of_question(request), journal.questions.find(request.id)

    with journal.store.reading_ahead(reads):
        if not journal.store.read(LABELS, request.id):
            _label(journal, request, answer, goal_id, case)


def _label(
    journal: Journal, request: Request, answer: Answer, goal_id: str | None, case: dict[str, Any] | None
) -> None:
    gold, verdict = ACTIONS[request.form][answer.action].says_met, request.verdict or {}
    fields: dict[str, Any] = {"group": goal_id or thread_prefix(request.thread_id), "case": case}
    if request.tool_call:
        fields["tool"] = request.tool_call["name"]
    else:
        goal, number = journal.of_question(request), request.history[-1]["attempt"]
        with journal.reading() as tables:
            attempt = goal and tables.attempt(goal.id, number)
        known = _plain_case(request.goal, request.criteria, [("ai", request.last_reply)], request.evidence)
        fields |= {
            "goal_id": goal.id if goal else goal_id,
            "attempt": number,
            "group": _group(goal) if goal else goal_id,
        }
        fields["case"] = (attempt and attempt.case) or redacted(known, journal.redactor)
    fields |= request.model_dump(include={"id", "loop", "domain", "cause"})
    said: dict[str, Any] = {"gold": gold, "by": answer.by, "votes": votes_in(verdict), "verdict": verdict["status"]}
    label, store = Label(**fields, **said, created=journal.clock()), journal.store
    store.guessing(lambda: None if store.read(LABELS, label.id) else put_label(store, label))


def _shuffled(goals: Collection[GoalHead]) -> list[tuple[GoalHead, int]]:
    """Their attempts in a random order that stays the same, so that a page which is reloaded shows the same one."""
    attempts = [(goal, number) for goal in goals for number in range(1, goal.last_attempt + 1)]
    return sorted(attempts, key=lambda pair: hashlib.sha256(label_id(pair[0].id, pair[1]).encode()).digest())


def _offers(
    journal: Journal, attempts: list[tuple[GoalHead, int]], done: Collection[str], cause: str
) -> Iterator[Offer]:
    for goal, number in attempts:
        if label_id(goal.id, number) not in done:
            with journal.reading() as tables:
                attempt = tables.attempt(goal.id, number)
            if attempt and not attempt.shortened and _is_for_a_judge(attempt.verdict):
                yield Offer(goal, attempt, cause)


def drawn(journal: Journal, loop: str | None, domain: str | None) -> Iterator[Offer]:
    """Unlabelled attempts at random. One whose question was answered stays in, or the sample would lack such work."""
    goals = journal.find(Query(None, loop, domain), POOL)
    return _offers(journal, _shuffled(goals), set(journal.store.keys(LABELS)), "sampled")


def next_offer(journal: Journal, loop: str | None, domain: str | None, skipped: Collection[str] = ()) -> Offer | None:
    """The queue's next attempt. An unsure one says more about a judge's faults, and nothing about their rate."""
    goals, done = journal.find(Query(None, loop, domain), POOL), {*journal.store.keys(LABELS), *skipped}
    if hashlib.sha256(str(len(done)).encode()).digest()[0] % ONE_IN == 0:
        doubtful = [goal for goal in goals if goal.status in ("judge_error", "blocked") or goal.caveats]
        last = [(goal, number) for goal, number in _shuffled(doubtful) if number == goal.last_attempt]
        if offer := next(_offers(journal, last, done, "unsure"), None):
            return offer
    return next(_offers(journal, _shuffled(goals), done, "sampled"), None)


def labels_of(journal: Journal, goal: GoalHead) -> dict[int, Label]:
    """What people have said of its attempts outside any question, by their numbers."""
    return {label.attempt or 0: label for label in stored_labels(journal.store, f"{goal.id}-")}
