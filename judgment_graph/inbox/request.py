"""A question as the inbox stores it."""

from __future__ import annotations

import hashlib
import uuid
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, model_validator

from judgment_graph.errors import AlreadyAnswered
from judgment_graph.inbox.answers import Answer, read_answer

FORMAT = 1
EXPIRY = "expiry"
"""Who answers a question that is past its deadline."""
URGENCIES = ("high", "medium", "low")


def thread_prefix(thread_id: str) -> str:
    """How the ids of a thread's questions start, so that finding them reads no other question."""
    return hashlib.sha256(thread_id.encode("utf-8", "surrogatepass")).hexdigest()[:6] + "-"


def new_request_id(thread_id: str) -> str:
    return thread_prefix(thread_id) + uuid.uuid4().hex[-12:]


class Request(BaseModel):
    """One question for a person.

    `status` moves from `pending` through `answered` and `claimed` (a worker is continuing the thread)
    to `done`. It becomes `withdrawn` if the thread moves on first.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    id: str
    kind: Literal["escalation", "approval"]
    status: Literal["pending", "answered", "claimed", "done", "withdrawn"] = "pending"
    created: AwareDatetime
    thread_id: str
    loop: str
    domain: str
    cause: str
    urgency: Literal["high", "medium", "low"]
    reason: str
    goal: str
    criteria: list[str] = []
    actions: list[str]
    attempts: int = 0
    failed_checks: list[dict[str, Any]] = []
    history: list[dict[str, Any]] = []
    verdict: dict[str, Any] | None = None
    best: dict[str, Any] | None = None
    last_reply: str = ""
    evidence: dict[str, str] = {}
    """The last attempt's work by name, as it was judged. Long texts keep both ends."""
    caveats: list[str] = []
    """What the verdict did not verify."""
    recommendation: dict[str, Any] | None = None
    """For an approval: the fix, with its diff. `goal` then holds the fix's text."""
    refinement: dict[str, Any] | None = None
    """For an approval of gated edits: the run's id, the edits, their diff, the findings and the gate's report."""
    deadline: AwareDatetime | None = None
    on_deadline: Literal["abort", "skip", "reject"] = "abort"
    answer: Answer | None = None
    answered_at: AwareDatetime | None = None
    forgotten: bool = False
    """The answer's message is dropped once the question is closed."""
    path: list[str]
    """The nodes from the root graph down to the gate."""
    checkpoint_id: str
    """The root graph's checkpoint while the question is open."""
    served_by: dict[str, str] | None = None
    """On an Agent Server: the `graph_id` and `assistant_id` of the run that asked."""

    @model_validator(mode="after")
    def _answer_fits_status(self) -> Self:
        if self.answer is not None:
            read_answer(self.answer.to_json(), self.form)
        if self.status != "withdrawn" and (self.answer is None) != (self.status == "pending"):
            raise ValueError(f"status is {self.status}, but there is {'no' if self.answer is None else 'an'} answer")
        return self

    @property
    def form(self) -> str:
        """Which rules its answer must meet."""
        return self.kind if self.refinement is None else "refinement"

    def overdue(self, now: datetime) -> bool:
        return self.status == "pending" and self.deadline is not None and now >= self.deadline

    @property
    def closed(self) -> bool:
        return self.status in ("done", "withdrawn")

    def with_answer(self, answer: Answer, now: datetime) -> Request:
        return self.model_copy(update={"answer": answer, "answered_at": now, "status": "answered"})

    def with_status(self, status: str) -> Request:
        return self.model_copy(update={"status": status})

    def refuse_second_answer(self) -> None:
        if self.answer is not None:
            at = self.answered_at.isoformat(timespec="seconds") if self.answered_at else "an unknown time"
            raise AlreadyAnswered(self.id, self.answer.action, self.answer.message, self.answer.by, at)
