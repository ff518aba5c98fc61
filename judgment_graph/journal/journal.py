"""The library's own access to the journal: finding goals, and how they stand at this moment."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from typing import cast

from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import encodable, one_line
from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.journal import index, presence, summaries
from judgment_graph.journal.records import MOST_QUESTIONS, OPEN, Answered, Asked, GoalHead, GoalRecord
from judgment_graph.journal.tables import JOURNAL, LESSONS, WRITES, Tables, id_in, reading, turn_of, writing

TAKEOVER = "goal-"
"""How the claim starts with which a worker continues an interrupted goal."""
_ID = re.compile(r"[0-9a-f]{12}")
_PAGE, _MOST_NAMES, _MOST_SUMMED, _REASON_CHARS = 200, 500, 200, 2_000
_log = logging.getLogger("judgment_graph")


@dataclass(frozen=True)
class Query:
    status: str | None = None
    loop: str | None = None
    domain: str | None = None
    since: datetime | None = None
    """With `until`, by when a goal began."""
    until: datetime | None = None
    words: str = ""
    figure: str | None = None
    """One of `index.figures`, to which the goal adds."""
    older_than: str | None = None
    """The `index.order_of` the last goal on the page before."""

    @property
    def bounds(self) -> tuple[str, str]:
        stops = [index.moment_key(self.until) if self.until else None, self.older_than, "\x7f"]
        return index.moment_key(self.since) if self.since else "", min(filter(None, stops))

    @property
    def texts(self) -> list[str]:
        return [*self.words.casefold().split()[:20], *([index.figure_mark(self.figure)] if self.figure else [])]

    def fits(self, goal: GoalHead) -> bool:
        start, stop = self.bounds
        named = self.status in (None, goal.status) and self.loop in (None, goal.loop)
        return named and self.domain in (None, goal.domain) and start <= index.order_of(goal) < stop


def ended_as(head: GoalHead, status: str, reason: str, now: datetime) -> GoalHead:
    return head.model_copy(update={"status": status, "reason": reason, "ended": now, "updated": now})


def _answer_to(request: Request) -> Answered | None:
    if not (request.answer and request.answered_at):
        return None
    said = {key: getattr(request.answer, key) for key in ("action", "message", "goal", "criteria", "args", "by")}
    return Answered(**said, at=request.answered_at)


def with_calls(head: GoalHead, calls: Sequence[Request]) -> GoalHead:
    """The head with these questions about tool calls, as they stand. Those that still wait come last."""
    questions = {asked.id: asked for asked in head.questions}
    for call in calls:
        known = questions.get(call.id) or Asked(
            id=call.id,
            attempt=head.last_attempt + 1,
            cause=call.cause,
            reason=one_line(f"The call {call.goal} needs a person. {call.reason}", _REASON_CHARS),
            created=call.created,
        )
        questions[call.id] = known.model_copy(update={"answer": known.answer or _answer_to(call)})
    in_order = sorted(questions.values(), key=lambda asked: asked.answer is None)
    return head.model_copy(update={"questions": in_order[-MOST_QUESTIONS:]})


def _with_question(head: GoalHead, request: Request) -> GoalHead:
    """The head with what the inbox knows before the goal's run does: an answer, or that none is wanted any more."""
    if answer := _answer_to(request):
        last = head.questions[-1].model_copy(update={"answer": answer})
        head = head.model_copy(update={"questions": [*head.questions[:-1], last]})
    if not request.passed_over:
        return head
    status = "aborted" if answer and answer.action == "abort" else "superseded"
    return ended_as(head, status, "Its question was withdrawn, since its thread has moved on or is gone.", head.updated)


class Journal:
    def __init__(self, questions: QuestionStore, redactor: Redactor) -> None:
        self.questions, self.store, self.redactor = questions, questions.store, redactor
        self.clock: Callable[[], datetime] = questions.clock

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        with reading(self.store) as tables:
            if not summaries.are_left(tables):
                yield tables
                return
        try:
            summaries.bring_over(self.store)
        except StorageError as error:
            _log.warning("The goals that 0.1.0 finished are left out until this can be written: %s", error)
        with reading(self.store) as tables:
            yield tables

    def dead(self, heads: Sequence[GoalHead]) -> list[GoalHead]:
        """Those whose run has raised, or has died with its process."""
        living = presence.alive(self.store, {head.run.process for head in heads if head.run and head.run.process})
        return [head for head in heads if head.run and head.run.process not in living]

    def any_alive(self, heads: Sequence[GoalHead]) -> bool:
        return len(self.dead(heads)) < len(heads)

    def open_question(self, head: GoalHead) -> Request | None:
        """What the goal waits for, if that is in the inbox."""
        with suppress(StorageError):  # The inbox reports a damaged one.
            if head.status == "awaiting_human" and head.questions:
                return self.questions.find(head.questions[-1].id)
        return None

    def waiting_calls(self, thread_id: str) -> list[Request]:
        """The thread's questions about tool calls that no run has taken up yet."""
        calls = (r for r in self.questions.open_on(thread_id) if r.kind == "tool_call" and r.status != "claimed")
        return list(map(self.questions.as_stored, calls))

    def note_answered_call(self, call: Request) -> None:
        """Put the answer in the record of the goal that waits for this call, if one does."""
        with writing(self.store, thread_id := encodable(call.thread_id)) as tables:
            for head in tables.open_on(thread_id):
                if any(asked.id == call.id and not asked.answer for asked in head.questions):
                    tables.put(with_calls(head, [self.questions.as_stored(call)]))

    def as_they_stand(self, heads: Sequence[GoalHead]) -> list[GoalHead]:
        """The stored heads, brought up to date with the inbox and with processes that have died."""
        cut_off = [head for head in heads if head.status in OPEN and head.run and not head.run.has_returned]
        dead = {head.id for head in self.dead(cut_off)}

        def seen(head: GoalHead) -> GoalHead:
            if request := self.open_question(head):
                return _with_question(head, self.questions.as_stored(request))
            if head.id in dead and head.status != "interrupted":
                return head.model_copy(update={"status": "interrupted", "reason": "Its process has died."})
            return head

        return list(map(seen, heads))

    def _keys(self, tables: Tables, query: Query, stop: str, limit: int) -> list[str]:
        """The `index.order_of` each goal that may fit, going by its stored status."""
        prefix = index.list_of() if query.texts else index.list_of(query.status, query.loop, query.domain)
        keys = tables.rows.scan(JOURNAL, prefix, limit, start=query.bounds[0], stop=stop, holding=query.texts)
        return [key.removeprefix(prefix) for key in keys]

    def _stored(self, query: Query, page: int) -> Iterator[GoalHead]:
        """Each page is a transaction, so that a long search holds up no writer."""
        stop = query.bounds[1]
        while True:
            with self.reading() as tables:
                heads = tables.heads(list(map(id_in, keys := self._keys(tables, query, stop, page))))
            yield from self.as_they_stand(heads)
            if len(keys) < page:
                return
            stop, page = keys[-1], _PAGE

    def in_hand(self) -> list[GoalHead]:
        """The goals that some run has, or had when it was cut off, as they are stored."""
        with self.reading() as tables:
            return tables.listed(index.RUNNING)

    def is_taken_over(self, thread_id: str) -> bool:
        with reading(self.store) as tables:
            heads = tables.open_on(encodable(thread_id))
        return self.any_alive([head for head in heads if head.run and head.run.is_takeover])

    def _died(self) -> list[tuple[GoalHead, GoalHead]]:
        """The goals that could not record that they were interrupted: as stored, and as they stand."""
        dead = [head for head in self.dead(self.in_hand()) if head.status != "interrupted"]
        return [pair for pair in zip(dead, self.as_they_stand(dead), strict=True) if pair[1].status == "interrupted"]

    def find(self, query: Query, limit: int | None) -> list[GoalHead]:
        """Newest first."""
        found = list(islice(filter(query.fits, self._stored(query, min(limit or _PAGE, _PAGE))), limit))
        if query.status != "interrupted" or query.texts:  # A search reads every status.
            return found
        found += [head for _, head in self._died() if query.fits(head)]
        return sorted({head.id: head for head in found}.values(), key=index.order_of, reverse=True)[:limit]

    def needing_a_person(self, query: Query, limit: int) -> list[GoalHead]:
        """Those that go no further by themselves, and that could."""
        statuses = [status for status in ("awaiting_human", "interrupted", "paused") if query.status in (None, status)]
        found = (head for status in statuses for head in self.find(replace(query, status=status), limit))
        return [head for head in found if head.place][:limit]

    def head(self, name: str) -> GoalHead | None:
        """The goal with this id, or else the latest on this thread."""
        with self.reading() as tables:
            own = tables.heads([name] if _ID.fullmatch(name) else [])
            heads = own or tables.listed(index.thread_list(encodable(name)), 1)
        return next(iter(self.as_they_stand(heads)), None)

    def on_thread(self, thread_id: str, limit: int) -> list[GoalHead]:
        """A thread's latest goals as they are stored, newest first."""
        with self.reading() as tables:
            return tables.listed(index.thread_list(encodable(thread_id)), limit)

    def of_question(self, request: Request) -> GoalHead | None:
        """The goal that asked it."""
        with self.reading() as tables:
            id = tables.rows.get(JOURNAL, index.question_key(request.id))
        head = self.head(id or request.thread_id) if request.kind == "escalation" else None
        return head if head and (id or (head.status, head.loop) == ("awaiting_human", request.loop)) else None

    def whole(self, heads: Sequence[GoalHead]) -> list[GoalRecord]:
        with self.reading() as tables:
            tables.fetch(LESSONS + head.id for head in heads)
            return [
                GoalRecord(
                    **dict(head),
                    attempts=[attempt for attempt in tables.attempts(head.id) if attempt.number <= head.last_attempt],
                    lessons=tables.lessons(head.id),
                )
                for head in heads
            ]

    def totals(self, loop: str | None, domain: str | None, first: date, last: date) -> dict[date, Counter[str]]:
        """The sum of `index.figures` for each day. It takes as long however many goals there are."""
        days: dict[date, Counter[str]] = defaultdict(Counter)
        start, stop = first.isoformat(), (last + timedelta(days=1)).isoformat()
        with self.reading() as tables:
            rows = tables.rows.scan(JOURNAL, index.totals_of(loop, domain), start=start, stop=stop)
        for key, value in rows.items():
            day, name = key.split("/")[-2:]
            days[date.fromisoformat(day)][name] = value
        for stored, _ in self._died():
            if first <= (day_of := stored.started.date()) <= last and Query(None, loop, domain).fits(stored):
                days[day_of].update({f"status-{stored.status}": -1, "status-interrupted": 1})
        return days

    def sum_of(self, query: Query) -> Counter[str] | None:
        """The figures of all that a query finds, or `None` if that would mean reading many goals.

        Whole days come from their totals, where those can answer it.
        """
        if query.status or query.texts or query.until:
            with self.reading() as tables:
                if len(self._keys(tables, query, query.bounds[1], _MOST_SUMMED + 1)) > _MOST_SUMMED:
                    return None
            return sum(map(index.figures, self.find(query, None)), Counter())
        first, found = date.min, cast(Counter[str] | None, Counter())
        if query.since and query.since.date() < date.max:
            first = query.since.date() + timedelta(days=1)
            found = self.sum_of(replace(query, until=datetime.combine(first, time(), UTC)))
        days = self.totals(query.loop, query.domain, first, date.max - timedelta(days=1))
        return None if found is None else sum(days.values(), found)

    def names(self, kind: str) -> list[str]:
        """The loops or the domains that have had a goal, up to 500."""
        with self.reading() as tables:
            return sorted(tables.rows.scan(JOURNAL, f"{kind}/", _MOST_NAMES).values())

    def version(self) -> object:
        """Differs whenever anything has been written."""
        with self.reading() as tables:
            return tables.rows.get(JOURNAL, WRITES)

    def give_up(self, thread_id: str, reason: str, *, waiting_too: bool = False) -> None:
        """End the thread's goals that are not running, and so will take no step at which to record that."""
        with self.reading() as tables:
            heads = tables.open_on(encodable(thread_id))
        stopped = ("interrupted", "paused", *(["awaiting_human"] if waiting_too else []))
        for stored, head in zip(heads, self.as_they_stand(heads), strict=True):
            if head.status in stopped:
                with writing(self.store, turn_of(head)) as tables:
                    tables.replace(stored, ended_as(stored, "aborted", one_line(reason, 1000), self.clock()))
