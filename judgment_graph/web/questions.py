"""The inbox, and the page of one question."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import Response

from judgment_graph.errors import AlreadyAnswered, NoSuchQuestion, StorageError
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.request import EXPIRY, URGENCIES, Request, thread_prefix
from judgment_graph.runner.job import LOOP
from judgment_graph.web.background import ResumeStatus
from judgment_graph.web.rendering import page, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import now_in, questions_of

LISTED, _RECENT = 100, 5


@dataclass(frozen=True)
class QuestionView:
    """A question, and what is becoming of its thread."""

    request: Request
    overdue: bool
    resumable: bool
    resume_status: ResumeStatus | None

    @property
    def waiting(self) -> bool:
        return self.request.status == "pending" and not self.overdue

    @property
    def of_a_command(self) -> bool:
        return self.request.loop == LOOP

    @property
    def stage(self) -> str:
        """Once it no longer waits: one of the states of a `ResumeStatus`, `withdrawn` or `stranded`."""
        state = self.resume_status.state if self.resume_status else None
        if self.request.closed:
            return "running" if state == "running" else self.request.status
        return (state or "queued") if self.resumable else "stranded"


def _view_of(site: Site, request: Request) -> QuestionView:
    overdue, background = request.overdue(now_in(site.workspace)), site.background
    return QuestionView(
        request, overdue, not request.closed and background.can_resume(request), background.status_of(request)
    )


def _matches(request: Request, words: str) -> bool:
    text = f"{request.goal} {request.reason} {request.loop} {request.domain} {request.thread_id} {request.id}"
    return all(word in text.casefold() for word in words.casefold().split())


def inbox(site: Site, query: Form) -> Response:
    damaged: dict[str, StorageError] = {}
    now, listed = now_in(site.workspace), questions_of(site.workspace).open(damaged.__setitem__)
    waiting = [request for request in listed if request.status == "pending" and not request.overdue(now)]
    found = sorted((r for r in waiting if _matches(r, query.text("q"))), key=lambda r: URGENCIES.index(r.urgency))
    answered = [_view_of(site, request) for request in listed if request.answer or request.overdue(now)]
    answered.sort(key=lambda view: view.stage != "failed")
    recent = [_view_of(site, request) for request in site.background.recent()[:_RECENT]]
    shown = {"questions": found[:LISTED], "answered": answered[:LISTED], "recent": recent}
    totals = {"waiting": len(waiting), "found": len(found), "unfinished": len(answered)}
    return page(site, "inbox", 200, query=query, damaged=list(map(str, damaged.values())), **shown, **totals)


def _next(site: Site, request: Request) -> Request | None:
    """The same thread's next question, or else the most urgent one."""
    waiting = site.workspace.inbox.pending(on_damaged=lambda *_: None)
    return min(waiting, key=lambda other: not other.id.startswith(thread_prefix(request.thread_id)), default=None)


def question(site: Site, id: str, typed: Form | None = None, error: str | None = None, status: int = 200) -> Response:
    view = _view_of(site, request := site.workspace.inbox.get(id))
    following = None if view.waiting else _next(site, request)
    values = {"q": request, "view": view, "following": following, "typed": typed or Form(), "error": error}
    return page(site, request.form, status, actions=ACTIONS[request.form].values(), **values)


def _new_edits(edits: list[dict[str, Any]], form: Form) -> list[dict[str, Any]] | None:
    new = []
    for number, edit in enumerate(edits):
        typed = {key: form.changed(f"{key}_{number}", edit.get(key)) for key in ("before", "after")}
        if f"drop_{number}" not in form:
            new.append(edit | {key: text for key, text in typed.items() if text is not None})
    if not new:
        raise ValueError("That would leave no edit. To turn them all down, choose Reject.")
    return None if new == edits else new


def _changes(request: Request, form: Form) -> dict[str, Any]:
    changes: dict[str, Any]
    if request.refinement is not None:
        changes = {"edits": _new_edits(request.refinement["edits"], form)}
    elif request.recommendation is not None:
        changes = {key: form.changed(key, request.recommendation.get(key)) for key in ("fix", "file")}
    else:
        lines = form.changed("criteria", "\n".join(request.criteria))
        criteria = None if lines is None else [line for line in lines.splitlines() if line.strip()]
        changes = {"goal": form.changed("goal", request.goal), "criteria": criteria}
    return {key: value for key, value in changes.items() if value is not None}


def _store_answer(site: Site, request: Request, form: Form) -> None:
    request.refuse_second_answer()
    action, message, changes = form.text("action"), form.optional("message"), _changes(request, form)
    if (chosen := ACTIONS[request.form].get(action)) is None:
        raise ValueError(f"Unknown action {action!r}. The actions are {', '.join(ACTIONS[request.form])}.")
    if changes and not chosen.edits:
        raise ValueError(f"You changed the {' and the '.join(changes)}. Choose “Send the edit”, or undo the change.")
    if chosen.edits and not changes and not (message and chosen.or_message):
        raise ValueError("An edit needs a change, and nothing was changed.")
    site.workspace.inbox.answer(request.id, chosen.name, message, by=site.by, remember="remember" in form, **changes)


def answer(site: Site, id: str, form: Form) -> Response:
    request = site.workspace.inbox.get(id)
    try:
        if form.text("action") == "continue":
            site.background.try_again(request)
        else:
            _store_answer(site, request, form)
    except AlreadyAnswered as first:
        said = (first.action, first.message, first.by) == (form.text("action"), form.optional("message"), site.by)
        if not said or first.action == "edit":  # Or it was a double click.
            late = "The deadline passed first" if first.by == EXPIRY else f"{first.by or 'Someone'} answered first"
            return question(site, id, form, f"{late}, so your answer was not used.", 409)
    except NoSuchQuestion:
        return question(site, id, form, "The question was withdrawn, so your answer was not used.", 409)
    except ValueError as error:
        return question(site, id, form, str(error), 400)
    site.background.wake()
    return redirect(f"/questions/{quote(id)}")
