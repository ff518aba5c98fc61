"""The overview: how goals went, from the journal's totals for each day. Every figure leads to its goals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from fastapi import Response

from judgment_graph._util.text import count
from judgment_graph.journal import index, wording
from judgment_graph.refining.candidates import files_edited
from judgment_graph.refining.effect import effect_as_text, effect_of
from judgment_graph.refining.run import RefinementRun
from judgment_graph.web.goals import address
from judgment_graph.web.plots import Plot, Series
from judgment_graph.web.rendering import page
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import journal_of, now_in, resolver_of

_EDITS = 10
PERIODS = {
    "this-week": "This week",
    "last-week": "Last week",
    "7": "7 days",
    "30": "30 days",
    "91": "13 weeks",
    "364": "52 weeks",
}
_DAY, _WEEK = timedelta(days=1), timedelta(days=7)
_COLOURS = {
    "satisfied": "good",
    "accepted": "info",
    "active": "teal",
    "awaiting_human": "warn",
    "paused": "sand",
    "interrupted": "plum",
    "exhausted": "bad",
    "blocked": "rose",
    "judge_error": "brown",
    "aborted": "plain",
    "skipped": "pale",
    "superseded": "slate",
    "unjudged": "olive",
}


def _bounds(period: str, today: date) -> tuple[date, date]:
    """Its first and last day. A week starts on Monday."""
    monday = today - today.weekday() * _DAY
    if period in ("this-week", "last-week"):
        return (monday, monday + _WEEK - _DAY) if period == "this-week" else (monday - _WEEK, monday - _DAY)
    return today - (int(period) - 1) * _DAY, today


@dataclass(frozen=True)
class Figures:
    """The totals of some days, for one choice of loop and domain."""

    first: date
    last: date
    days: Mapping[date, Counter[str]]
    filters: Mapping[str, str | None]

    def sum(self) -> Counter[str]:
        return sum((totals for day, totals in self.days.items() if self.first <= day <= self.last), Counter())

    def link(self, name: str = "goals") -> str:
        """To the goals that add to the figure of this name."""
        status = name.removeprefix("status-")
        which = {"status": status} if status != name else {} if name == "goals" else {"figure": name}
        return address(since=f"{self.first}T00:00Z", until=f"{self.last + _DAY}T00:00Z", **self.filters, **which)

    @property
    def is_weekly(self) -> bool:
        return (self.last - self.first).days > 30

    def parts(self) -> list[Figures]:
        """Days, or calendar weeks."""
        days = [self.first + offset * _DAY for offset in range((self.last - self.first).days + 1)]
        starts = [day for day in days if not self.is_weekly or day == self.first or day.weekday() == 0]
        ends = [*(start - _DAY for start in starts[1:]), self.last]
        return [Figures(start, end, self.days, self.filters) for start, end in zip(starts, ends, strict=True)]


def _attempts(figures: Figures, totals: Counter[str]) -> Plot:
    had = [n for n in range(index.MOST_ATTEMPTS + 1) if totals[f"took-{n}"]]
    numbers = range(min([1, *had]), max([4, *had]) + 1)
    labels, names = [f"{n}{'+' * (n == index.MOST_ATTEMPTS)}" for n in numbers], [f"took-{n}" for n in numbers]
    series = Series("Goals", "info", [totals[name] for name in names], list(map(figures.link, names)))
    summary = f"{totals['took-1']:,} of the {count(totals['ended'], 'goal')} that ended took one attempt."
    return Plot("Attempts per goal", summary, "Attempts", labels, [series])


def _spending(totals: Counter[str]) -> str:
    said = f"{count(totals['tokens'], 'token')} in all, open and replaced goals included."
    said = said if totals["tokens"] else "No model reported its usage."
    if totals["estimated"]:
        said += f" For {count(totals['estimated'], 'goal')}, some are estimated from the text."
    return f"{said} What a command spends cannot be seen, and is left out." if totals["commands"] else said


def _plots(figures: Figures, totals: Counter[str]) -> list[Plot]:
    parts, across = figures.parts(), "Week from" if figures.is_weekly else "Day"
    labels, sums = [f"{part.first.day} {part.first:%b}" for part in parts], [part.sum() for part in parts]

    def series(label: str, colour: str, name: str) -> Series:
        return Series(label, colour, [each[name] for each in sums], [part.link(name) for part in parts])

    outcomes = [series(wording.outcome(s), c, f"status-{s}") for s, c in _COLOURS.items() if totals[f"status-{s}"]]
    verified = f"{totals['status-satisfied']:,} of the {count(totals['ended'], 'goal')} that ended are verified."
    reviewed = totals["agreed"] + totals["overruled"]
    reviews = f"People overruled {totals['overruled']:,} of the {count(reviewed, 'verdict')} that they answered."
    no_reviews = "Nobody has answered retry or accept to a judge's verdict."
    people = [series("Agreed", "good", "agreed"), series("Overruled", "warn", "overruled")]
    return [
        Plot("Goals by outcome", verified, across, labels, outcomes),
        _attempts(figures, totals),
        Plot("Tokens", _spending(totals), across, labels, [series("Tokens", "info", "tokens")]),
        Plot("People and the judge", reviews if reviewed else no_reviews, across, labels, people),
    ]


def _edits(site: Site, loop: str | None) -> list[tuple[RefinementRun, list[str], list[str]]]:
    """The latest applied edits, each with its files and how its loop's goals have ended since."""
    store, journal = site.workspace.refinements, journal_of(site.workspace)
    # A limit would count other loops' runs too.
    applied = resolver_of(site.workspace).run_store.newest(None if loop else _EDITS, agent_id=loop, status="applied")
    effects = ((run, effect_of(journal, store, run)) for run in applied[:_EDITS])
    return [(run, files_edited(run.candidate or {}), effect_as_text(effect)) for run, effect in effects if effect]


def overview(site: Site, query: Form) -> Response:
    journal, period = journal_of(site.workspace), query.text("days") if query.text("days") in PERIODS else "30"
    first, last = _bounds(period, now_in(site.workspace).date())
    loop, domain = query.get("loop") or None, query.get("domain") or None
    figures = Figures(first, last, journal.totals(loop, domain, first, last), {"loop": loop, "domain": domain})
    totals = figures.sum()
    return page(
        site,
        "overview",
        query=query,
        period=period,
        periods=PERIODS,
        loops=journal.names("loop"),
        domains=journal.names("domain"),
        figures=figures,
        totals=totals,
        statuses=[status for status in _COLOURS if totals[f"status-{status}"]],
        plots=totals["goals"] and _plots(figures, totals),
        edits=_edits(site, loop),
    )
