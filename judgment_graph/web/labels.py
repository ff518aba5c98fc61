"""The queue of attempts to label. A verdict is shown only after its label, or it would sway the person."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from fastapi import Response

from judgment_graph.journal import blind, labelling
from judgment_graph.judging.labels import LABELS, Label
from judgment_graph.storage.typed import read_record
from judgment_graph.web.goals import required_goal
from judgment_graph.web.rendering import page, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import journal_of

_MOST_SKIPPED = 100
_GOLD = {"met": True, "unmet": False}


def _address(form: Form, **more: str) -> str:
    query = {name: form.text(name) for name in ("loop", "domain", "skipped")} | more
    return f"/label?{urlencode({name: value for name, value in query.items() if value})}".rstrip("?")


def queue(site: Site, form: Form) -> Response:
    journal, skipped = journal_of(site.workspace), form.text("skipped").split()
    offer = labelling.next_offer(journal, form.optional("loop"), form.optional("domain"), skipped)
    last, reason = read_record(journal.store, LABELS, form.text("last"), Label), ""
    if last and last.goal_id and last.attempt:
        with journal.reading() as tables:
            reason = attempt.reason if (attempt := tables.attempt(last.goal_id, last.attempt)) else ""
    return page(
        site,
        "label",
        query=form,
        offer=offer,
        passages=list(blind.passages(offer.case)) if offer else [],
        skip=offer and _address(form, skipped=" ".join([*skipped, offer.id][-_MOST_SKIPPED:])),
        last=last,
        last_reason=reason,
        labelled=len(journal.store.keys(LABELS)),
        loops=journal.names("loop"),
        domains=journal.names("domain"),
    )


def label(site: Site, form: Form) -> Response:
    """Save a label from the queue, which gives a `cause`, or from a goal's own page."""
    journal, cause = journal_of(site.workspace), form.text("cause")
    if (
        form.text("gold") not in _GOLD
        or not form.text("attempt").isdecimal()
        or cause not in ("", "sampled", "unsure", "chosen")
    ):
        raise ValueError("A label says met or unmet, of one attempt.")
    goal = required_goal(site, form.text("goal"))
    given = labelling.label_attempt(
        journal, goal, int(form["attempt"]), _GOLD[form.text("gold")], site.by, cause or "chosen"
    )
    return redirect(_address(form, last=given.id) if cause else f"/goals/{quote(goal.id)}#attempt-{given.attempt}")
