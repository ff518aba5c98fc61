"""A question as the inbox stores it."""

from __future__ import annotations

import hashlib
import uuid
from dataclasses import replace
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
    to `done`. It becomes `withdrawn` if the thread moves on first, or `superseded` if it is about a reply or a
    tool call.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    id: str
    kind: Literal["escalation", "approval", "tool_call"]
    status: Literal["pending", "answered", "claimed", "done", "withdrawn", "superseded"] = "pending"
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
    conversation: list[dict[str, str]] = []
    """For a reply or a tool call: the latest messages, each with its `role` and `text`."""
    drafts: list[dict[str, Any]] | None = None
    """For a held reply: each draft's `attempt`, `text`, `status` and `reason`. Only the inbox has them."""
    tool_call: dict[str, Any] | None = None
    """The call that waits: its `id`, `name` and `args`, and the tool's JSON `schema`. `goal` then holds it as text."""
    remember: bool = True
    """Whether a retry's message becomes a lesson, if the answer does not say."""
    deadline: AwareDatetime | None = None
    on_deadline: Literal["abort", "skip", "reject"] = "abort"
    answer: Answer | None = None
    answered_at: AwareDatetime | None = None
    forgotten: bool = False
    """The answer's message is dropped once the question is closed."""
    path: list[str]
    """The nodes from the root graph down to the one that asks."""
    checkpoint_id: str
    """The root graph's checkpoint while the question is open."""
    served_by: dict[str, str] | None = None
    """On an Agent Server: the `graph_id` and `assistant_id` of the run that asked and, with auth, its `user`."""

    @model_validator(mode="after")
    def _answer_fits_status(self) -> Self:
        if self.answer is not None:
            read_answer(self.answer.to_json(), self.form)
        if not self.passed_over and (self.answer is None) != (self.status == "pending"):
            raise ValueError(f"status is {self.status}, but there is {'no' if self.answer is None else 'an'} answer")
        return self

    @property
    def form(self) -> str:
        """Which rules its answer must meet."""
        return "refinement" if self.refinement is not None else "reply" if "reply" in self.actions else self.kind

    @property
    def title(self) -> str:
        """What tells it from others in a list. All the turns of a standing goal have one goal."""
        said = (message["text"] for message in reversed(self.conversation) if message["role"] == "user")
        return next(said, self.goal) if self.form == "reply" else self.goal

    @property
    def broken_lessons(self) -> list[dict[str, Any]]:
        """The verdict's answers on the enforced lessons that the last attempt broke, each with its id as `lesson`."""
        return [item for item in (self.verdict or {}).get("criteria", []) if "lesson" in item]

    def overdue(self, now: datetime) -> bool:
        return self.status == "pending" and self.deadline is not None and now >= self.deadline

    @property
    def closed(self) -> bool:
        return self.status == "done" or self.passed_over

    @property
    def passed_over(self) -> bool:
        """Whether its thread has moved on without it."""
        return self.status in ("withdrawn", "superseded")

    def completed(self, answer: Answer) -> Answer:
        """The answer, with the loop's setting for what it leaves open."""
        return answer if answer.remember is not None else replace(answer, remember=answer.enforce or self.remember)

    def require_action(self, answer: Answer) -> None:
        if answer.action not in self.actions:
            raise ValueError(f"This question has no action {answer.action!r}. It has {', '.join(self.actions)}.")
        if self.drafts is not None and answer.action == "accept" and answer.message:
            raise ValueError("accept sends the last draft, and takes no message. To send your own words, answer reply.")

    def with_answer(self, answer: Answer, now: datetime) -> Request:
        return self.model_copy(update={"answer": self.completed(answer), "answered_at": now, "status": "answered"})

    def left_behind(self) -> Request:
        return self.with_status("superseded" if self.form in ("reply", "tool_call") else "withdrawn")

    def with_status(self, status: str) -> Request:
        return self.model_copy(update={"status": status})

    def refuse_second_answer(self) -> None:
        if self.answer is not None:
            at = self.answered_at.isoformat(timespec="seconds") if self.answered_at else "an unknown time"
            raise AlreadyAnswered(self.id, self.answer.action, self.answer.message, self.answer.by, at)
