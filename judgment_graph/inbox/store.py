"""Every read of a question and every change to one. Each change is atomic across processes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from judgment_graph._util.redaction import Redactor, redact, redacted, restored
from judgment_graph.errors import NoSuchQuestion, StorageError
from judgment_graph.inbox import due
from judgment_graph.inbox.answers import ACTIONS, Answer
from judgment_graph.inbox.arguments import with_secrets
from judgment_graph.inbox.notes import ENDING, IN_PLAN, RAN, TRIES, WITHIN, noted, with_note
from judgment_graph.inbox.notifications import OnQuestion, send_notice
from judgment_graph.inbox.request import EXPIRY, Request, thread_prefix
from judgment_graph.storage.store import Lock, Store
from judgment_graph.storage.typed import as_record, read_record

# Settled questions live apart, so that their number does not slow the listing of open ones.
OPEN, CLOSED = "inbox/open", "inbox/closed"
_FEW = 100
"""With no more open questions than this, a poll reads them all."""
_FREE_TEXT_FIELDS = {
    *("reason", "goal", "criteria", "failed_checks", "history", "verdict", "best", "last_reply", "recommendation"),
    *("refinement", "message", "fix", "evidence", "caveats", "conversation", "drafts", "tool_call", "args"),
    *(TRIES, ENDING, RAN),
}
_log = logging.getLogger("judgment_graph")
OnDamaged = Callable[[str, StorageError], None]


def skip_damaged(id: str, error: StorageError) -> None:
    """An `on_damaged` for work that a damaged record must not stop. Listing the inbox reports it."""


def _still_to_send(request: Request) -> dict[str, Any]:
    """The parts of an answer that are not redacted yet. A reply or arguments must arrive as they were given."""
    if (answer := request.answer) is None or request.passed_over:
        return {}
    if answer.args is not None and not noted(request, RAN):
        return {"args": answer.args}
    return {"message": answer.message} if ACTIONS[request.form][answer.action].replies and not request.closed else {}


class QuestionStore:
    """A workspace's questions. `on_answer` hears of each answer at least once, and its failure loses nothing."""

    def __init__(
        self,
        store: Store,
        clock: Callable[[], datetime],
        redactor: Redactor,
        on_answer: Callable[[Request], None],
        on_question: OnQuestion | None,
    ) -> None:
        self._on_question = on_question
        self.store, self.clock, self._redactor, self._on_answer = store, clock, redactor, on_answer

    def _after_answer(self, request: Request) -> Request:
        try:
            self._on_answer(request)
        except Exception as error:
            _log.warning(
                "The answer to question %s is stored, but was not kept as a lesson or decision: %s", request.id, error
            )
        return request

    def require_writable(self) -> None:
        self.store.require_writable(OPEN)

    def try_lock_thread(self, thread_id: str) -> Lock | None:
        """Take the lock under which a thread is continued, unless another holds it."""
        return self.store.try_lock(f"thread {thread_id}")

    def find(self, request_id: str) -> Request | None:
        with self.store.reading_ahead(reads := partial(self._either, request_id)):
            return reads()

    def _either(self, request_id: str) -> Request | None:
        return self._read(OPEN, request_id) or self._read(CLOSED, request_id)

    def _changing(self, request_id: str) -> AbstractContextManager[None]:
        return self.store.changing(request_id, partial(self._either, request_id))

    def get(self, request_id: str) -> Request:
        if (request := self.find(request_id)) is None:
            raise NoSuchQuestion(f"There is no question with the id {request_id!r}.")
        return request

    def open(self, on_damaged: OnDamaged | None = None, prefix: str = "") -> list[Request]:
        """Questions that are not settled, oldest first."""
        return [request for request in self._list(OPEN, prefix, on_damaged) if not request.closed]

    def open_on(self, thread_id: str) -> list[Request]:
        """A thread's questions that are not settled, oldest first, less any that are damaged."""
        return [r for r in self.open(skip_damaged, thread_prefix(thread_id)) if r.thread_id == thread_id]

    def for_a_worker(self, on_damaged: OnDamaged, prefix: str = "") -> list[Request]:
        """The open questions that are answered or overdue, oldest first."""
        self.store.require()
        now = self.clock()
        if (few := self.store.records(OPEN, prefix, None if prefix else _FEW)) is not None:
            found = self._parsed(OPEN, few, on_damaged)
        elif due.needs_sweep(self.store, now):
            due.note_sweep(self.store, found := self.open(on_damaged), now)
        else:
            indexed = {id: partial(self._indexed, key, id) for key, id in due.entries(self.store, now).items()}
            found = self._parsed(OPEN, indexed, on_damaged)
        return [request for request in found if not request.closed and (request.answer or request.overdue(now))]

    def _indexed(self, key: str, request_id: str) -> Any:
        """The record that an entry of the index names. If there is none, the entry is dropped."""
        if (record := self.store.read(OPEN, request_id)) is None:
            with self._changing(request_id):  # It may be just about to be written.
                if (record := self.store.read(OPEN, request_id)) is None:
                    self.store.delete(due.DUE, key)
        return record

    def open_ids(self, prefix: str) -> list[str]:
        return self.store.keys(OPEN, prefix)

    def on_thread(self, thread_id: str, on_damaged: OnDamaged | None = None) -> list[Request]:
        """All of a thread's questions, oldest first."""
        found = {r.id: r for where in (OPEN, CLOSED) for r in self._list(where, thread_prefix(thread_id), on_damaged)}
        return sorted(
            (r for r in found.values() if r.thread_id == thread_id),
            key=lambda r: (r.created, r.checkpoint_id, r.attempts),
        )

    def add(self, request: Request) -> bool:
        """Store a question unless it is there already, and say whether it was new."""

        def file() -> bool:
            with self._changing(request.id):
                known = self.find(request.id)
                if known is None:
                    self._save(request.model_copy(update={"created": self.clock()}), None)
                elif not known.closed and known.checkpoint_id != request.checkpoint_id:
                    self._save(known.model_copy(update={"checkpoint_id": request.checkpoint_id}), known)
                return known is None

        is_new = self.store.guessing(file)
        if is_new and self._on_question:
            send_notice(self._on_question, self.get(request.id))
        return is_new

    def expire_if_due(self, request: Request) -> Request:
        """The question, with the answer that its deadline gives if that has passed."""

        def change(request: Request) -> Request:
            answer = Answer(request.on_deadline, "Nobody answered before the deadline.", by=EXPIRY)
            return request.with_answer(answer, self.clock()) if request.overdue(self.clock()) else request

        return self._after_answer(self._change(request.id, change)) if request.overdue(self.clock()) else request

    def answer(self, request_id: str, answer: Answer) -> Request:
        def change(request: Request) -> Request:
            request.refuse_second_answer()
            if request.closed:
                raise NoSuchQuestion(f"Question {request_id} was {request.status}, because its thread moved on.")
            request.require_action(answer)
            return request.with_answer(answer, self.clock())

        self.store.require_person()
        self.expire_if_due(self.get(request_id))
        return self._after_answer(self._change(request_id, change))

    def accept_answer(self, request_id: str, offered: Answer, claim: str | None, seen: Request | None = None) -> Answer:
        """The answer that a gate must act on: the first one, or else the one that it was resumed with.

        Unless the run holds the claim on this question, it came by `Command` and its sender now owns
        the continuation. The question is then closed, so that no worker continues it as well.
        `seen` is the question as the caller has just read it, which will do if it has its answer.
        """

        def change(request: Request) -> Request:
            if request.answer is not None and (request.closed or claim == request_id):
                return request
            if request.answer is None:
                self.store.require_person()
            return (request if request.answer else request.with_answer(offered, self.clock())).with_status("done")

        known = seen if seen and seen.answer else self.expire_if_due(self.get(request_id))
        is_settled = known.answer is not None and (known.closed or claim == request_id)
        first = self._after_answer(known if is_settled else self._change(request_id, change)).answer
        # What is stored is redacted. If it is this same answer, the agent gets the words as they were said.
        if first is None or self.without_secrets(first.to_json()) == self.without_secrets(offered.to_json()):
            return offered
        return first

    def with_secrets(self, answer: Answer, asked: Request) -> Answer:
        """A goal, criteria or arguments that were edited in a redacted copy, with the secrets of `asked` put back."""

        def as_filed(text: str) -> str:
            return str(self.without_secrets({"goal": text})["goal"])

        if answer.args is not None and asked.tool_call:
            real = asked.tool_call["args"]
            shown = self.without_secrets({"args": real})["args"]
            return replace(answer, args=with_secrets(answer.args, shown, real, as_filed))
        unused = list(asked.criteria)

        def criterion(text: str) -> str:
            # Criteria that differ only in a secret look alike, so each is matched once, in order.
            same = next((at for at, whole in enumerate(unused) if as_filed(whole) == text), None)
            return restored(text, unused, as_filed) if same is None else unused.pop(same)

        goal = answer.goal and restored(answer.goal, [asked.goal], as_filed)
        return replace(answer, goal=goal, criteria=answer.criteria and list(map(criterion, answer.criteria)))

    def note_ending(self, request_id: str, status: str, reason: str) -> None:
        """Keep where an answer led with its question, if that is still stored."""
        self.rewrite(request_id, lambda r: with_note(r, ENDING, {"status": status, "reason": reason}))

    def begin_call(self, request_id: str) -> dict[str, Any] | None:
        """Note that the approved call is about to run. If it has begun before, return what is known of that."""
        earlier = []

        def change(request: Request) -> Request:
            earlier.append(noted(request, RAN))
            return request if earlier[-1] is not None else with_note(request, RAN, {})

        self._change(request_id, change)
        return earlier[-1]  # type: ignore[no-any-return]

    def end_call(self, request_id: str, ran: dict[str, Any] | None) -> None:
        """Note how it ended. `None` says that it has only paused, and may go on."""
        self._change(request_id, lambda request: with_note(request, RAN, ran))

    def erase_message(self, request_id: str) -> None:
        """Forget an answer's message. It is no lesson any more, and is dropped once the question is closed."""

        def change(request: Request) -> Request:
            answer = request.answer and replace(request.answer, remember=False, enforce=None)
            return request.model_copy(update={"answer": answer, "forgotten": True})

        self.rewrite(request_id, change)

    def rewrite(self, request_id: str, change: Callable[[Request], Request]) -> None:
        """Change a question, if it is still stored."""
        if self.find(request_id):
            self._change(request_id, change)

    def erase_about(self, recommendation_id: str) -> None:
        for collection in (OPEN, CLOSED):
            for request in self._list(collection, "", skip_damaged):
                if (request.recommendation or {}).get("id") == recommendation_id:
                    self.store.delete(collection, request.id)

    def without_secrets(self, fields: dict[str, Any]) -> dict[str, Any]:
        prose = {key: value for key, value in fields.items() if key in _FREE_TEXT_FIELDS}
        try:
            return fields | dict(redacted(prose, self._redactor))
        except Exception as error:  # A question or an answer matters more, and the inbox is not committed.
            _log.warning("The redactor failed, so only common key formats are removed: %s", type(error).__name__)
            return fields | dict(redacted(prose, redact))

    def as_stored(self, request: Request) -> Request:
        """The question with its answer redacted, as it will be stored once the answer has been used."""
        answer = request.answer and Answer(**self.without_secrets(request.answer.to_json()))
        return request.model_copy(update={"answer": answer})

    def claim(self, request_id: str, **notes: object) -> bool:
        """Mark an answered question as being continued. The caller holds the thread's lock."""

        def change(request: Request) -> Request:
            is_ours = request.status in ("answered", "claimed")
            return request.model_copy(update={"status": "claimed", **notes}) if is_ours else request

        return self._change(request_id, change).status == "claimed"

    def reopen(self, request_id: str, **notes: object) -> Request:
        """Claim an answered question again, though it was closed."""
        return self._change(request_id, lambda request: request.model_copy(update={"status": "claimed", **notes}))

    def close(self, request_id: str, **notes: object) -> None:
        """Nothing is left to continue: a claimed question is done, and any other is withdrawn."""

        def change(request: Request) -> Request:
            if not request.closed:
                request = request.with_status("done") if request.status == "claimed" else request.left_behind()
            return request.model_copy(update=notes)

        self._change(request_id, change)

    def withdraw(self, request_id: str | None) -> None:
        """Close a question that has no answer, if there is one."""
        if request_id and self.find(request_id):
            self._change(request_id, lambda r: r.left_behind() if r.status == "pending" else r)

    def passed(
        self, thread_id: str, loop: str, checkpoint_id: str, claim: str | None, *, of_plan: bool = False
    ) -> list[Request]:
        """The open questions that this thread has left behind, now that it runs at `checkpoint_id`.

        Parallel branches share a checkpoint, so they keep each other's questions. A tool call's is also left behind
        by its goal's loop. A damaged file is reported by listing, and must not keep a thread from starting new work.
        A plan goes on past its steps' questions, so those come only with `of_plan`, and alone.
        """
        ours = (r for r in self.open_on(thread_id) if bool(noted(r, IN_PLAN)) == of_plan)
        ours = (r for r in ours if loop in (r.loop, noted(r, WITHIN)))
        return [r for r in ours if r.checkpoint_id != checkpoint_id and r.id != claim]

    def close_passed(self, thread_id: str, loop: str, checkpoint_id: str, claim: str | None) -> None:
        for request in self.passed(thread_id, loop, checkpoint_id, claim):
            self.close(request.id)

    def _change(self, request_id: str, change: Callable[[Request], Request]) -> Request:
        """Store what `change` makes of a question. It may be called twice, and its last call counts."""

        def transaction() -> Request:
            with self._changing(request_id):
                before = self.get(request_id)
                after = change(before)
                if after != before:
                    self._save(after, before)
                return after

        return self.store.guessing(transaction)

    def _save(self, request: Request, before: Request | None) -> None:
        if request.closed and request.forgotten and request.answer:
            request = request.model_copy(update={"answer": replace(request.answer, message=None)})
            if ending := noted(request, ENDING):
                request = with_note(request, ENDING, ending | {"reason": ""})
        # A kill between these leaves one file, whose status says that it is closed.
        record = self.without_secrets(request.model_dump(mode="json"))
        answer = record["answer"] and self.without_secrets(record["answer"]) | _still_to_send(request)
        entry, old_entry = due.key_of(request), due.key_of(before)
        if entry and entry != old_entry:
            due.add(self.store, entry)
        self.store.write(OPEN, request.id, record | {"answer": answer})
        if request.closed:
            self.store.move(OPEN, CLOSED, request.id)
        if old_entry and old_entry != entry:
            self.store.delete(due.DUE, old_entry)

    def _list(self, collection: str, prefix: str, on_damaged: OnDamaged | None) -> list[Request]:
        return self._parsed(collection, self.store.records(collection, prefix) or {}, on_damaged)

    def _parsed(
        self, collection: str, records: Mapping[str, Callable[[], Any]], on_damaged: OnDamaged | None
    ) -> list[Request]:
        requests = []
        for key, read in records.items():
            try:
                if request := as_record(read(), self.store.where(collection, key), key, Request):
                    requests.append(request)
            except StorageError as error:
                if on_damaged is None:
                    raise
                on_damaged(key, error)
        return sorted(requests, key=lambda request: request.created)

    def _read(self, collection: str, key: str) -> Request | None:
        return read_record(self.store, collection, key, Request)
