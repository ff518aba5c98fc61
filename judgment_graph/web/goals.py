"""The list of goals, and the page of one."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from urllib.parse import quote, urlencode

from fastapi import Response

from judgment_graph._util.moments import moment
from judgment_graph._util.text import count
from judgment_graph.errors import NoSuchGoal
from judgment_graph.inbox.cancellations import last_cancellation
from judgment_graph.journal import index, labelling, story, wording
from judgment_graph.journal.goals import checked_status
from judgment_graph.journal.journal import Query
from judgment_graph.journal.records import OPEN, GoalHead
from judgment_graph.web.rendering import page, redirect
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import journal_of, now_in

LISTED = 50
PERIODS = {"12h": "12 hours", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
_FIGURES = {
    "ended": "that have ended",
    "tokens": "that used tokens",
    "cost": "with a known cost",
    "unpriced": "whose cost is not wholly known",
    "caveats": "that are verified with a caveat",
    "agreed": "where a person agreed with the judge",
    "overruled": "where a person overruled the judge",
    **{f"took-{n}": f"that ended after {count(n, 'attempt')}" for n in range(index.MOST_ATTEMPTS)},
    f"took-{index.MOST_ATTEMPTS}": f"that ended after {index.MOST_ATTEMPTS} attempts or more",
}


def address(**query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"/goals?{given}" if given else "/goals"


def _query(form: Form, now: datetime) -> Query:
    since, until = (moment(name, form[name], now) if form.text(name) else None for name in ("since", "until"))
    named = checked_status(form.optional("status")), form.get("loop") or None, form.get("domain") or None
    figure = form.text("figure") if form.text("figure") in _FIGURES else None
    return Query(*named, since, until, form.text("q"), figure, form.optional("older"))


def goals(site: Site, form: Form) -> Response:
    journal, query = journal_of(site.workspace), _query(form, now_in(site.workspace))
    latest = journal.find(query, LISTED + 1)
    needing = [] if query.status or query.older_than else journal.needing_a_person(query, LISTED)
    earlier = replace(query, since=None, until=query.since)
    return page(
        site,
        "goals",
        query=form,
        filters=query,
        needing=needing,
        others=[goal for goal in latest[:LISTED] if all(goal.id != other.id for other in needing)],
        older=len(latest) > LISTED and address(**form | {"older": index.order_of(latest[LISTED - 1])}),
        earlier=journal.needing_a_person(earlier, LISTED) if query.since and not query.until else [],
        totals=journal.sum_of(replace(query, older_than=None)),
        figure=_FIGURES.get(query.figure or ""),
        is_filtered=query != Query(),
        statuses={status: wording.outcome(status) for status in wording.OUTCOMES},
        periods=PERIODS | ({} if form.text("since") in ("", *PERIODS) else {form["since"]: form["since"][:10]}),
        loops=sorted({*journal.names("loop"), *filter(None, [query.loop])}),
        domains=sorted({*journal.names("domain"), *filter(None, [query.domain])}),
        link=lambda **more: address(**{name: value for name, value in form.items() if name != "older"} | more),
    )


def required_goal(site: Site, id: str) -> GoalHead:
    if (head := journal_of(site.workspace).head(id)) is None:
        raise NoSuchGoal(f"No goal {id!r} is recorded.")
    return head


def _is_being_cancelled(site: Site, head: GoalHead) -> bool:
    if head.status not in OPEN or not head.thread_id:
        return False
    said = last_cancellation(journal_of(site.workspace).store, head.thread_id)
    return bool(said and datetime.fromisoformat(said["at"]) > head.started)


def goal(site: Site, id: str, error: str | None = None, status: int = 200) -> Response:
    journal, head = journal_of(site.workspace), required_goal(site, id)
    [record] = journal.whole([head])
    values = {"g": record, "steps": story.in_order(record), "question": journal.open_question(head), "error": error}
    values["labels"] = labelling.labels_of(journal, head)
    return page(site, "goal", status, is_open=head.status in OPEN, cancelling=_is_being_cancelled(site, head), **values)


def cancel(site: Site, id: str, form: Form) -> Response:
    """Cancel this goal if it is still open. Its thread may have begun another since the page was drawn."""
    head = required_goal(site, id)
    if form.text("action") != "cancel":
        raise ValueError(f"Unknown action {form.text('action')!r}. A goal can only be cancelled.")
    if head.status in OPEN and head.thread_id:
        site.workspace.cancel(head.thread_id, form.optional("message"), by=site.by)
        site.background.wake()
    elif head.status != "aborted":  # Or it was a double click.
        why = "It has no thread by which to reach it" if head.status in OPEN else "It has ended already"
        return goal(site, head.id, f"{why}, so nothing was cancelled.", 409)
    return redirect(f"/goals/{quote(head.id)}")
