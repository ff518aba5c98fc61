"""The ledger's pages: all of a domain's lessons, one lesson, and codifying. `lesson_forms` acts on what they send."""

from __future__ import annotations

import uuid
from contextlib import suppress
from typing import Any

from fastapi import Response

from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import Request
from judgment_graph.journal.lesson_use import goals_of, often_broken
from judgment_graph.ledger.entries import lesson_id
from judgment_graph.ledger.injection import warning_about
from judgment_graph.ledger.lessons import Lesson, close_to
from judgment_graph.ledger.merges import merges_in
from judgment_graph.ledger.values import SUBTYPES, as_texts, cause_key, first_line
from judgment_graph.web.rendering import page, problem, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import files_of, journal_of

LISTED = 30
_STATUSES = {"live": "Those told", "enforced": "Enforced", "broken": "Often broken", "retired": "Retired", "all": "All"}


def _offer(site: Site, id: str) -> dict[str, Any]:
    """A lesson's id, and the older ones that it could replace."""
    lessons = site.workspace.lessons
    return {"id": id, "close": [] if lessons.get(id).retired else close_to(lessons, id)}


def offer_after(site: Site, request: Request) -> dict[str, Any] | None:
    """The same for the lesson that a question's answer has made, if there is one."""
    with suppress(StorageError, ValueError):
        if id := lesson_id(files_of(site.workspace), request):
            return _offer(site, id)
    return None


def warnings_on(site: Site, id: str) -> list[str]:
    warning = warning_about(files_of(site.workspace), site.workspace.ledger.get(id))
    return [warning] if warning else []


def _known_causes(site: Site, domain: str) -> list[str]:
    with files_of(site.workspace).view() as view:
        return sorted({cause_key(cause): first_line(cause) for cause in reversed(view.causes(domain))}.values())


def _codifying(site: Site, id: str, status: int, **values: Any) -> Response:
    ledger = site.workspace.ledger
    entry = ledger.get(id)
    text = entry.raw_correction or "\n".join(entry.hypotheses)
    near = ledger.similar(text[:4000], entry.domain) if text else []
    known = {"near": near, "causes": _known_causes(site, entry.domain), "subtypes": SUBTYPES}
    return page(site, "codify", status, entry=entry, text=text, **known, **values)


def _one(site: Site, id: str, status: int, **values: Any) -> Response:
    """The page of one lesson.

    A goal's record links to its patterns and pairs in this way too, and those are on their domain's page.
    """
    workspace, journal = site.workspace, journal_of(site.workspace)
    try:
        lesson = workspace.lessons.get(id)
    except ValueError as error:
        others = {each.id: each.domain for each in workspace.ledger.patterns()}
        others |= {each.id: each.domain for each in workspace.ledger.entries()}
        if id in others and not values["error"]:
            return redirect("/lessons", domain=others[id])
        return problem("/lessons", 404, "No such lesson", f"{error} It may have been forgotten.", values["typed"])
    goals = {"told": goals_of(journal, lesson, LISTED), "broken": goals_of(journal, lesson, LISTED, broken=True)}
    more = {"offer": _offer(site, lesson.id), "warnings": warnings_on(site, lesson.id)}
    return page(site, "lesson", status, lesson=lesson, **goals, **more, **values)


def _found(site: Site, domain: str, query: Form) -> list[Lesson]:
    lessons, status = site.workspace.lessons, query.text("status") or "live"
    if status == "broken":
        return [each.lesson for each in often_broken(journal_of(site.workspace), lessons, domain)]
    return lessons.list(domain, query.optional("q"), None if status == "all" else status, LISTED + 1)


def lessons(site: Site, query: Form, typed: Form | None = None, error: str | None = None) -> Response:
    values: dict[str, Any] = {"typed": typed or Form(), "error": error, "query": query, "once": uuid.uuid4().hex}
    if receipt := site.receipts.take(query.text("done")):
        values["receipt"] = vars(receipt) | {"offer": receipt.new and _offer(site, receipt.new)}
    status = 400 if error else 200
    if id := query.text("codify"):
        return _codifying(site, id, status, **values)
    if id := query.text("id"):
        return _one(site, id, status, **values)
    ledger, files = site.workspace.ledger, files_of(site.workspace)
    with files.view() as view:
        in_use, damaged = view.domains(), view.damaged()
    domain = query.text("domain") or next(iter(in_use or files.domains()), "default")
    entries = [entry for entry in reversed(ledger.entries(domain)) if not entry.retired]
    return page(
        site,
        "lessons",
        status,
        domain=domain,
        domains=sorted({"default", domain, *in_use, *files.domains()}),
        loops=journal_of(site.workspace).names("loop"),
        new_loop=query.text("new_loop"),
        damaged=[f"{path}, line {line}: {problem}" for path, line, problem in damaged],
        found=_found(site, domain, query),
        statuses=_STATUSES,
        raw=[e for e in entries if e.state == "raw" or (e.state == "paired" and not e.cause)],
        patterns=ledger.patterns(domain),
        threshold=files.settings(domain).threshold,
        causes=_known_causes(site, domain),
        candidates=ledger.merge_candidates(domain),
        merges=[merge | {"causes": as_texts(merge.get("causes"))} for merge in merges_in(files, domain)],
        told=ledger.context(domain, query.optional("agent"), query.optional("goal")),
        listed=LISTED,
        **values,
    )
