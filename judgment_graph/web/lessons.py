"""The ledger's page: capture, codify, merge, patterns, and what an agent will be told."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from fastapi import Response

from judgment_graph.ledger.merges import merges_in
from judgment_graph.ledger.values import FIVE_FIELDS, SUBTYPES, as_texts, cause_key, first_line
from judgment_graph.web.rendering import page, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import ledger_files

LISTED = 30
_DONE = {
    "capture": "Captured. The next related goal starts out knowing it.",
    "codify": "Codified.",
    "merge": "Merged. The two now count as one cause.",
    "unmerge": "The merge is undone.",
    "detect": "The patterns are up to date.",
}


def _known_causes(site: Site, domain: str) -> list[str]:
    with ledger_files(site.workspace)[0].view() as view:
        return sorted({cause_key(cause): first_line(cause) for cause in reversed(view.causes(domain))}.values())


def _codifying(site: Site, id: str, status: int, **values: Any) -> Response:
    ledger = site.workspace.ledger
    entry = ledger.get(id)
    text = entry.raw_correction or "\n".join(entry.hypotheses)
    near = ledger.similar(text[:4000], entry.domain) if text else []
    known = {"near": near, "causes": _known_causes(site, entry.domain), "subtypes": SUBTYPES}
    return page(site, "codify", status, entry=entry, text=text, **known, **values)


def lessons(site: Site, query: Form, typed: Form | None = None, error: str | None = None) -> Response:
    status, values = 400 if error else 200, {"typed": typed or Form(), "error": error, "query": query}
    if id := query.text("codify"):
        return _codifying(site, id, status, **values)
    ledger, files = site.workspace.ledger, ledger_files(site.workspace)[0]
    with files.view() as view:
        in_use, damaged = view.domains(), view.damaged()
    domain = query.text("domain") or next(iter(in_use or files.domains()), "default")
    entries = ledger.entries(domain)
    return page(
        site,
        "lessons",
        status,
        domain=domain,
        domains=sorted({"default", domain, *in_use, *files.domains()}),
        damaged=[f"{path}, line {line}: {problem}" for path, line, problem in damaged],
        done=None if error else _DONE.get(query.text("done")),
        raw=[e for e in reversed(entries) if e.state == "raw" or (e.state == "paired" and not e.cause)],
        patterns=ledger.patterns(domain),
        threshold=files.settings(domain).threshold,
        causes=_known_causes(site, domain),
        candidates=ledger.merge_candidates(domain),
        merges=[merge | {"causes": as_texts(merge.get("causes"))} for merge in merges_in(files, domain)],
        told=ledger.context(domain, query.optional("agent"), query.optional("goal")),
        listed=LISTED,
        **values,
    )


def _codify(site: Site, domain: str, form: Form) -> None:
    fields: dict[str, Any] = {key: form.optional(key) for key in (*FIVE_FIELDS, "capability_subtype")}
    entry = site.workspace.ledger.codify(form.text("id"), by=site.by, **fields)
    if ledger_files(site.workspace)[0].has_baseline(entry.domain):
        site.workspace.ledger.detect(entry.domain)


_STEPS: dict[str, Callable[[Site, str, Form], object]] = {
    "capture": lambda site, domain, form: site.workspace.ledger.capture(
        form.text("text"), domain, agent=form.optional("agent")
    ),
    "codify": _codify,
    "merge": lambda site, domain, form: site.workspace.ledger.merge(
        form.text("cause"), form.text("other"), domain, by=site.by
    ),
    "unmerge": lambda site, domain, form: site.workspace.ledger.unmerge(form.text("id")),
    "detect": lambda site, domain, form: site.workspace.ledger.detect(domain),
}


def change(site: Site, form: Form) -> Response:
    step, domain = form.text("step"), form.text("domain") or "default"
    if step not in _STEPS:
        raise ValueError(f"step is one of {', '.join(_STEPS)}.")
    try:
        _STEPS[step](site, domain, form)
    except ValueError as error:
        return lessons(site, Form(domain=domain, codify=form.text("id") if step == "codify" else ""), form, str(error))
    return redirect(f"/lessons?{urlencode({'domain': domain, 'done': step})}")
