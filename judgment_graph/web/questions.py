"""The inbox, and the page of one question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from fastapi import Response

from judgment_graph.errors import AlreadyAnswered, NoSuchQuestion, StorageError
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.arguments import as_typed
from judgment_graph.inbox.notes import NO_MODEL, noted
from judgment_graph.inbox.request import EXPIRY, URGENCIES, Request, thread_prefix
from judgment_graph.journal.journal import Query
from judgment_graph.refining.candidates import CHANGES
from judgment_graph.refining.effect import effect_as_text, effect_of
from judgment_graph.web.lessons import offer_after
from judgment_graph.web.question_view import QuestionView, views_of
from judgment_graph.web.rendering import page, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.web.wording import is_diff
from judgment_graph.workspace import journal_of, now_in, questions_of

LISTED, _RECENT = 100, 5
_TEXTS = ("before", "after")


def _waiting(requests: Iterable[Request], now: datetime) -> list[Request]:
    waiting = (request for request in requests if request.status == "pending" and not request.overdue(now))
    return sorted(waiting, key=lambda request: URGENCIES.index(request.urgency))


def inbox(site: Site, query: Form) -> Response:
    listed, damaged, _ = site.background.questions.listing()
    words, now = query.text("q"), now_in(site.workspace)
    waiting = _waiting(listed, now)
    found = [view.request for view in views_of(site, waiting) if view.matches(words)] if words else waiting
    settled = views_of(site, (request for request in listed if request.answer or request.overdue(now)))
    answered = sorted((view for view in settled if view.matches(words)), key=lambda view: view.stage != "failed")
    decided = [view for view in reversed(answered) if view.stage == "done"]
    answered = [view for view in answered if view.stage != "done"]
    ours = filter(None, (_still_stored(site, request) for request in site.background.recent()[:_RECENT]))
    recent = [view for view in views_of(site, ours) if view.matches(words)]
    shown = {
        "questions": views_of(site, found[:LISTED]),
        "answered": answered[:LISTED],
        "decided": decided[:_RECENT],
        "recent": recent,
    }
    totals = {"waiting": len(waiting), "found": len(found), "unfinished": len(answered)}
    with suppress(StorageError):
        stopped = journal_of(site.workspace).needing_a_person(Query("interrupted"), LISTED)
        totals["interrupted"] = len(stopped)
    return page(site, "inbox", 200, query=query, damaged=list(map(str, damaged)), **shown, **totals)


def _still_stored(site: Site, request: Request) -> Request | None:
    """It may have been forgotten or damaged since it was continued."""
    with suppress(StorageError):
        return questions_of(site.workspace).find(request.id)
    return None


def _next(site: Site, request: Request) -> Request | None:
    """The same thread's next question, or else the most urgent one."""
    waiting = _waiting(site.background.questions.listing().requests, now_in(site.workspace))
    return min(waiting, key=lambda other: not other.id.startswith(thread_prefix(request.thread_id)), default=None)


def _unused_wording(view: QuestionView) -> Form | None:
    """The fields as they were filled in last time, if that rewording did not become the edit or the fix."""
    request, last = view.request, view.last_time
    if not view.waiting or last is None or last.answer is None or last.answer.action != "edit":
        return None
    if request.refinement and last.refinement and request.refinement["edits"] == last.refinement["edits"]:
        sent = {edit.get(CHANGES, at): edit for at, edit in enumerate(last.answer.edits or request.refinement["edits"])}
        typed = {f"{key}_{at}": edit[key] for at, edit in sent.items() for key in _TEXTS if edit.get(key) is not None}
        typed |= {f"drop_{at}": "on" for at in range(len(request.refinement["edits"])) if at not in sent}
        return Form(typed | ({"after_0": last.answer.fix} if last.answer.fix else {}))
    return Form(fix=last.answer.fix) if request.recommendation and last.answer.fix not in (None, request.goal) else None


def question(site: Site, id: str, typed: Form | None = None, error: str | None = None, status: int = 200) -> Response:
    [view] = views_of(site, [request := site.workspace.inbox.get(id)])
    following, unused = None if view.waiting else _next(site, request), _unused_wording(view)
    if typed and typed.get("action") == "restore":
        typed = Form(unused or {}, action="edit")
    values: dict[str, Any] = {
        "q": request,
        "view": view,
        "following": following,
        "typed": typed or Form(),
        "error": error,
        "unused": unused,
        "diffs": [name for name, text in request.evidence.items() if is_diff(text)],
        "lesson": offer_after(site, request),
        "boxes": _boxes(request.tool_call) if request.tool_call else {},
    }
    if request.refinement and (run := site.workspace.refinements.find(request.refinement["id"])):
        effect = effect_of(journal_of(site.workspace), site.workspace.refinements, run)
        values["effect"] = effect and effect_as_text(effect)
    return page(site, request.form, status, actions=ACTIONS[request.form].values(), **values)


def _new_edits(edits: list[dict[str, Any]], form: Form) -> list[dict[str, Any]] | None:
    """Those that are kept, each with only the texts that were changed."""
    new, changed = [], False
    for number, edit in enumerate(edits):
        typed = {key: text for key in _TEXTS if (text := form.changed(f"{key}_{number}", edit.get(key))) is not None}
        changed = changed or bool(typed) or f"drop_{number}" in form
        if f"drop_{number}" not in form:
            new.append({CHANGES: number, "file": edit["file"], **typed})
    if not new:
        raise ValueError("That would leave no edit. To turn them all down, choose Reject.")
    return new if changed else None


def _new_criteria(criteria: list[str], form: Form) -> list[str] | None:
    """Each has a field of its own, since it may have several lines. New ones are a line each."""
    typed = (form.changed(f"criterion_{number}", old) for number, old in enumerate(criteria))
    new = [old if text is None else text for old, text in zip(criteria, typed, strict=True)]
    new = [text for text in (*new, *form.text("criteria").splitlines()) if text.strip()]
    return None if new == criteria else new


def _boxes(call: Mapping[str, Any]) -> dict[str, str]:
    """The text of each argument that the call has or could have."""
    return dict.fromkeys(call["schema"].get("properties", ()), "") | {k: as_typed(v) for k, v in call["args"].items()}


def _new_arguments(call: Mapping[str, Any], form: Form) -> dict[str, Any] | None:
    """An argument whose box is emptied is left out."""
    boxes = _boxes(call)
    typed = {name: form.changed(f"argument_{number}", boxes[name]) for number, name in enumerate(boxes)}
    new = {name: text.strip() for name, text in typed.items() if text is not None}
    return {name: value for name, value in (call["args"] | new).items() if new.get(name) != ""} if new else None


def _changes(request: Request, form: Form) -> dict[str, Any]:
    changes: dict[str, Any]
    if request.refinement is not None:
        changes = {"edits": _new_edits(request.refinement["edits"], form)}
    elif request.recommendation is not None:
        changes = {key: form.changed(key, request.recommendation.get(key)) for key in ("fix", "file")}
    elif request.tool_call is not None:
        changes = {"args": _new_arguments(request.tool_call, form)}
    else:
        changes = {"goal": form.changed("goal", request.goal), "criteria": _new_criteria(request.criteria, form)}
    return {key: value for key, value in changes.items() if value is not None}


def _store_answer(site: Site, request: Request, form: Form) -> None:
    request.refuse_second_answer()
    action, message, changes = form.text("action"), form.optional("message"), _changes(request, form)
    if (chosen := ACTIONS[request.form].get(action)) is None:
        raise ValueError(f"Unknown action {action!r}. The actions are {', '.join(ACTIONS[request.form])}.")
    if bool(form.text("reply")) != chosen.replies:  # A note for the agent must never go out as the reply.
        raise ValueError(
            "Write the reply first." if chosen.replies else "You wrote a reply. Choose “Reply” to send it, or clear it."
        )
    message = form.text("reply") or message
    if changes and not chosen.edits:
        raise ValueError(f"You changed the {' and the '.join(changes)}. Choose “Send the edit”, or undo the change.")
    if chosen.edits and not changes and not (message and chosen.or_message):
        raise ValueError("An edit needs a change, and nothing was changed.")
    if chosen.edits and not changes and noted(request, NO_MODEL):
        raise ValueError("There is no model to redraft the fix from a note. Write the new wording under “Fix”.")
    enforce = "enforce" in form
    changes |= {"remember": "remember" in form or enforce, "enforce": enforce}
    site.workspace.inbox.answer(request.id, chosen.name, message, by=site.by, **changes)


def answer(site: Site, id: str, form: Form) -> Response:
    if form.text("action") == "restore":
        return question(site, id, form)
    request = site.workspace.inbox.get(id)
    try:
        if form.text("action") == "continue":
            site.background.try_again(request)
        else:
            _store_answer(site, request, form)
    except AlreadyAnswered as first:
        sent = form.text("action"), form.optional("reply") or form.optional("message"), site.by
        is_double_click = first.action != "edit" and sent == (first.action, first.message, first.by)
        if not is_double_click:
            late = "The deadline passed first" if first.by == EXPIRY else f"{first.by or 'Someone'} answered first"
            return question(site, id, form, f"{late}, so your answer was not used.", 409)
    except NoSuchQuestion:
        return question(site, id, form, "The question was withdrawn, so your answer was not used.", 409)
    except ValueError as error:
        return question(site, id, form, str(error), 400)
    site.background.wake()
    return redirect(f"/questions/{quote(id)}")
