"""Cancelling a goal from any process. A thread keeps its last cancellation; a goal notes the one it began with."""

from __future__ import annotations

import hashlib
import uuid
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from judgment_graph._util.validation import thread_name
from judgment_graph.errors import AlreadyAnswered, NoSuchQuestion, StorageError
from judgment_graph.inbox.answers import read_answer
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.storage.store import Store

FORMAT = 1
CANCELLED = "inbox/cancelled"
Cancellation = dict[str, Any]
"""Its `id`, when it was made (`at`), and its `message` and `by`."""


def _key(thread_id: str) -> str:
    return hashlib.sha256(thread_id.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def last_cancellation(store: Store, thread_id: str) -> Cancellation | None:
    record = store.read(CANCELLED, _key(thread_id))
    if record is not None and not (isinstance(record, dict) and "id" in record):
        raise StorageError(f"{store.where(CANCELLED, _key(thread_id))} is damaged: it has no id.")
    return record


def drop_if_cancelled(questions: QuestionStore, request: Request) -> bool:
    """Close a question if its thread was cancelled. The thread is gone, and will never meet that cancellation."""
    record = last_cancellation(questions.store, request.thread_id)
    if cancelled := bool(record and datetime.fromisoformat(record["at"]) >= request.created):
        questions.close(request.id)
    return cancelled


def cancel(questions: QuestionStore, thread: object, message: str | None, by: str | None) -> list[Request]:
    """Cancel the thread's goal, and end its open questions. Returns those that this has answered.

    The cancellation is written before the questions are listed. A node that asks files its question and then looks
    for a cancellation, so in a race one sees the other.
    """
    questions.store.require_person()
    thread_id, answered = thread_name(thread), []
    answer = read_answer({"action": "abort", "message": message, "by": by})
    said = questions.without_secrets({"message": answer.message, "by": answer.by})
    record = {"format": FORMAT, "id": uuid.uuid4().hex[-12:], "at": questions.clock().isoformat(), **said}
    questions.store.write(CANCELLED, _key(thread_id), record)
    for request in questions.open_on(thread_id):
        if request.kind != "approval":
            ending = replace(answer, action="reject") if request.kind == "tool_call" else answer
            with suppress(AlreadyAnswered, NoSuchQuestion):  # The goal then meets the record when it goes on.
                answered.append(questions.answer(request.id, ending))
    return answered
