"""Acting on what the ledger's pages send."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import Response

from judgment_graph.journal.lesson_use import loops_near, unknown_loop
from judgment_graph.ledger.values import FIVE_FIELDS
from judgment_graph.storage.yaml_files import Damaged
from judgment_graph.web.lessons import lessons, warnings_on
from judgment_graph.web.receipts import Receipt
from judgment_graph.web.rendering import redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import files_of, journal_of


class _UnknownLoop(ValueError):
    pass


def _domain(form: Form) -> str:
    return form.text("domain") or "default"


def _page_of(form: Form) -> dict[str, str]:
    """The query of the page that sent the form."""
    return {"id": form.text("id")} if form.text("back") else {"domain": _domain(form)}


def _capture(site: Site, form: Form) -> Receipt:
    journal, agent = journal_of(site.workspace), form.optional("agent")
    if agent and agent != form.text("new_loop") and (near := loops_near(journal, agent)):
        raise _UnknownLoop(
            f"No goal has run in a loop named {agent!r}. Is it {' or '.join(map(repr, near))}? Correct the name, or "
            "capture again to keep it."
        )
    about: dict[str, Any] = {"agent": agent, "enforce": "enforce" in form, "by": site.by}
    entry = site.workspace.ledger.capture(form.text("text"), _domain(form), **about)
    warnings = [*filter(None, [agent and unknown_loop(journal, agent)]), *warnings_on(site, entry.id)]
    notice = f"Captured in {entry.domain}. The next related goal starts out knowing it."
    return Receipt(notice, _page_of(form), warnings, new=entry.id, saved="")


def _codify(site: Site, form: Form) -> None:
    fields: dict[str, Any] = {key: form.optional(key) for key in (*FIVE_FIELDS, "capability_subtype")}
    entry = site.workspace.ledger.codify(form.text("id"), by=site.by, **fields)
    if files_of(site.workspace).has_baseline(entry.domain):
        site.workspace.ledger.detect(entry.domain)


def _reword(site: Site, form: Form) -> Receipt:
    if form.changed("text", site.workspace.lessons.get(id := form.text("id")).text) is None:
        raise ValueError("The wording is as it was. Change it first.")
    new = site.workspace.lessons.reword(id, form.text("text"), by=site.by)
    return Receipt("Reworded. The old wording is kept, and no longer told.", {"id": new.id}, saved=id)


def _replace(site: Site, form: Form) -> Receipt:
    site.workspace.lessons.retire(form.text("id"), replaced_by=form.text("new"), by=site.by)
    successor = site.workspace.lessons.get(form.text("id")).replaced_by or form.text("new")
    return Receipt("Replaced. The older lesson is kept, and no longer told.", {"id": successor})


def _saying(notice: str, act: Callable[[Site, Form], object]) -> Callable[[Site, Form], Receipt]:
    """A step that acts, and then shows a fixed notice on the page that sent the form."""

    def step(site: Site, form: Form) -> Receipt:
        act(site, form)
        return Receipt(notice, _page_of(form))

    return step


_STEPS: dict[str, Callable[[Site, Form], Receipt]] = {
    "capture": _capture,
    "codify": _saying("Codified.", _codify),
    "merge": _saying(
        "Merged. The two now count as one cause.",
        lambda site, form: site.workspace.ledger.merge(
            form.text("cause"), form.text("other"), _domain(form), by=site.by
        ),
    ),
    "unmerge": _saying("The merge is undone.", lambda site, form: site.workspace.ledger.unmerge(form.text("id"))),
    "detect": _saying("The patterns are up to date.", lambda site, form: site.workspace.ledger.detect(_domain(form))),
    "reword": _reword,
    "replace": _replace,
    "retire": _saying(
        "Retired. It is kept, and no longer told.",
        lambda site, form: site.workspace.lessons.retire(form.text("id"), by=site.by),
    ),
    "restore": _saying("Restored.", lambda site, form: site.workspace.lessons.restore(form.text("id"), by=site.by)),
    "enforce": _saying(
        "Enforced. The judge holds later goals to it.",
        lambda site, form: site.workspace.lessons.enforce(form.text("id"), by=site.by),
    ),
    "relax": _saying(
        "It is still told, and no longer enforced.",
        lambda site, form: site.workspace.lessons.enforce(form.text("id"), False, by=site.by),
    ),
}


def change(site: Site, form: Form) -> Response:
    """Carry out the form's `step`.

    The step `show` changes nothing: it draws the page for another domain, search or preview, with what was typed.
    """
    step = form.text("step")
    shown = Form(_page_of(form), agent=form.text("loop"), **{key: form.text(key) for key in ("goal", "q", "status")})
    if step == "show":
        return lessons(site, shown, form)
    if step not in _STEPS:
        raise ValueError(f"step is one of {', '.join(_STEPS)}.")
    try:
        key, receipt = site.receipts.once(form, lambda: _STEPS[step](site, form))
    except (ValueError, Damaged) as error:
        if step == "codify":
            shown["codify"] = form.text("id")
        if isinstance(error, _UnknownLoop):
            shown["new_loop"] = form.text("agent")
        return lessons(site, shown, form, str(error))
    return redirect("/lessons", **receipt.address, done=key)
