"""A question as the pages show it: its labels, where it came from, and what is becoming of its thread."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from judgment_graph._util.redaction import command_line
from judgment_graph.errors import StorageError
from judgment_graph.inbox.notes import NO_MODEL, noted
from judgment_graph.inbox.request import Request
from judgment_graph.journal.records import GoalHead
from judgment_graph.runner.job import LOOP, Job, Jobs
from judgment_graph.storage.typed import as_model
from judgment_graph.web import wording
from judgment_graph.web.endings import CONTINUED, Ending, ending_of, neighbours
from judgment_graph.web.site import Site
from judgment_graph.workspace import journal_of, now_in, redactor_of

_STAGES = {"running": "continuing", "elsewhere": "continuing", "stranded": "not continued"}
_ASKED_AGAIN = "Asked again"
_LABELS = {
    label.casefold()
    for label in (*wording.CAUSES.values(), *_STAGES.values(), _ASKED_AGAIN, "not applied", "not applied yet")
}


class QuestionView:
    """One question, for a template.

    Each part is read when it is first wanted, since a full inbox shows only some of its questions.
    """

    def __init__(self, site: Site, request: Request, jobs: Jobs, job_ids: Collection[str]) -> None:
        self._site, self._jobs, self._job_ids = site, jobs, job_ids
        self.request, self.resume_status = request, site.background.status_of(request)
        self.overdue = request.overdue(now_in(site.workspace))
        self.waiting = request.status == "pending" and not self.overdue
        self.of_a_command = request.loop == LOOP
        self.cause = wording.cause_of(request)
        self.asked_again = any(turn.get("action") == "escalate" for turn in request.history[:-1])
        self.can_redraft = not noted(request, NO_MODEL)

    @cached_property
    def resumable(self) -> bool:
        return not self.request.closed and self._site.background.can_resume(self.request)

    @cached_property
    def job(self) -> dict[str, str]:
        """The `folder` and `command` of an unfinished `judgment run` of this user's, on this machine."""
        thread_id, redactor = self.request.thread_id, redactor_of(self._site.workspace)
        if self.of_a_command and thread_id in self._job_ids:
            with suppress(StorageError):  # Continuing it says what is wrong.
                job = as_model(self._jobs.notes(thread_id).read("job"), "The job", Job)
                return {"folder": redactor(job.cwd), "command": command_line(job.command, redactor)}
        return {}

    @cached_property
    def goal(self) -> GoalHead | None:
        with suppress(StorageError):  # The question can be shown without it.
            return journal_of(self._site.workspace).of_question(self.request)
        return None

    @cached_property
    def _neighbours(self) -> tuple[Request | None, Request | None]:
        return neighbours(self._site.workspace, self.request)

    @property
    def last_time(self) -> Request | None:
        return self._neighbours[0]

    @cached_property
    def ending(self) -> Ending | None:
        closed = self.request.closed
        with suppress(StorageError):  # The question can be shown without it.
            if ending := ending_of(self._site.workspace, self.request, self._neighbours[1] if closed else None):
                return ending
        return CONTINUED if closed else None

    @property
    def stage(self) -> str:
        """Once it no longer waits: one of the states of a `ResumeStatus`, how it was closed, or `stranded`."""
        state = self.resume_status.state if self.resume_status else None
        if self.request.closed:
            return "running" if state == "running" else self.request.status
        if self.resumable:
            return "running" if state == "done" else state or "queued"
        return "done" if self.ending else "stranded"

    @property
    def outcome(self) -> str:
        """The stage in a word or two, or at the end how it ended."""
        if self.stage == "done" and self.ending:
            return self.ending.status
        if self.stage == "stranded" and self.request.answer and self.request.answer.action == "approve":
            return "not applied yet"
        return _STAGES.get(self.stage, self.stage)

    def matches(self, query: str) -> bool:
        """Whether it has each of the words, in its text or its labels. A whole label is looked for as it stands."""
        if not (words := query.casefold().split()):
            return True
        request = self.request
        parts = [
            request.goal,
            request.title,
            request.reason,
            request.loop,
            request.domain,
            request.thread_id,
            request.id,
        ]
        parts += [self.cause, *self.job.values(), _ASKED_AGAIN * self.asked_again]
        parts += [f"{request.urgency} urgency" if self.waiting else wording.state(self.outcome)]
        text, phrase = "\n".join(parts).casefold(), " ".join(words)
        return phrase in text if phrase in _LABELS else all(word in text for word in words)


def views_of(site: Site, requests: Iterable[Request]) -> list[QuestionView]:
    jobs = Jobs(site.workspace)
    ids = set(jobs.ids())
    return [QuestionView(site, request, jobs, ids) for request in requests]
