"""The overview: how finished goals went, from their summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from statistics import fmean

from fastapi import Response

from judgment_graph._util.text import count
from judgment_graph.journal.summaries import MAX_READ, Summary, latest_summaries
from judgment_graph.web.plots import Plot, Series
from judgment_graph.web.rendering import page
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import now_in, store_of

PERIODS = {"7": "7 days", "30": "30 days", "91": "13 weeks", "364": "52 weeks"}
_OUTCOMES = {"Verified": "good", "Accepted": "info", "Skipped or aborted": "plain", "Unverified": "warn"}
_ENDINGS = {"satisfied": "good", "accepted": "info", "skipped": "plain", "aborted": "plain"}
_MOST_ATTEMPTS = 8


def _day(goal: Summary) -> date:
    return date.fromisoformat(goal["finished"][:10])


def _outcome(goal: Summary) -> str:
    return _ENDINGS.get(goal["status"], "warn")


def _attempts(goals: Sequence[Summary]) -> Plot:
    sizes = Counter(min(goal["attempts"], _MOST_ATTEMPTS) for goal in goals)
    numbers = range(min(1, *sizes), max(4, *sizes) + 1)
    labels = [f"{number}{'+' * (number == _MOST_ATTEMPTS)}" for number in numbers]
    summary = f"{sizes[1]:,} of {count(len(goals), 'goal')} took one attempt."
    return Plot(
        "Attempts per goal", summary, "Attempts", labels, [Series("Goals", "info", [sizes[n] for n in numbers])]
    )


def _plots(goals: Sequence[Summary], first: date, days: int) -> list[Plot]:
    step, across = (1, "Day") if days <= 30 else (7, "Week from")
    starts = [first + timedelta(days=offset) for offset in range(0, days, step)]
    labels = [f"{start.day} {start:%b}" for start in starts]
    slots = [min((_day(goal) - first).days // step, len(starts) - 1) for goal in goals]

    def over_time(name: str, colour: str, measure: Callable[[Summary], int]) -> Series:
        values = [0] * len(starts)
        for slot, goal in zip(slots, goals, strict=True):
            values[slot] += measure(goal)
        return Series(name, colour, values)

    def ending(name: str, colour: str) -> Series:
        return over_time(name, colour, lambda goal: _outcome(goal) == colour)

    outcomes = [ending(name, colour) for name, colour in _OUTCOMES.items()]
    tokens = over_time("Tokens", "info", lambda goal: goal["tokens"])
    agreed = over_time("Agreed", "good", lambda goal: goal["reviewed"] - goal["overruled"])
    overruled = over_time("Overruled", "warn", lambda goal: goal["overruled"])
    spent, wrong, reviewed = sum(tokens.values), sum(overruled.values), sum(goal["reviewed"] for goal in goals)
    cost = f"{count(spent, 'token')} in all, and {round(spent / len(goals)):,} for a goal on average."
    cost += " Where no usage is reported, it is estimated from the text."
    reviews = f"People overruled {wrong:,} of the {count(reviewed, 'verdict')} that they answered."
    no_reviews = "Nobody has answered retry or accept to a verdict of met or not met."
    verified = f"{sum(outcomes[0].values):,} of {count(len(goals), 'goal')} ended verified."
    return [
        Plot("Goals by outcome", verified, across, labels, outcomes),
        _attempts(goals),
        Plot("Cost in tokens", cost if spent else "No model reported its usage.", across, labels, [tokens]),
        Plot("People and the judge", reviews if reviewed else no_reviews, across, labels, [agreed, overruled]),
    ]


def overview(site: Site, query: Form) -> Response:
    period = query.text("days") if query.text("days") in PERIODS else "30"
    first = now_in(site.workspace).date() - timedelta(days=int(period) - 1)
    read = latest_summaries(store_of(site.workspace), MAX_READ)
    loop, domain = query.optional("loop"), query.optional("domain")
    goals = [g for g in read if _day(g) >= first and loop in (None, g["loop"]) and domain in (None, g["domain"])]
    totals = goals and {
        "goals": len(goals),
        "verified": sum(goal["status"] == "satisfied" for goal in goals),
        "attempts": fmean(goal["attempts"] for goal in goals),
        "tokens": sum(goal["tokens"] for goal in goals),
        "reviewed": sum(goal["reviewed"] for goal in goals),
        "overruled": sum(goal["overruled"] for goal in goals),
    }
    return page(
        site,
        "overview",
        query=query,
        period=period,
        periods=PERIODS,
        loops=sorted({goal["loop"] for goal in read}),
        domains=sorted({goal["domain"] for goal in read}),
        cut=(len(read), _day(read[-1])) if len(read) >= MAX_READ and _day(read[-1]) >= first else None,
        totals=totals,
        plots=goals and _plots(goals, first, int(period)),
    )
