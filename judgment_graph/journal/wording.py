"""A goal's outcome, time and cost in words, for the terminal, Markdown and the review page alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from judgment_graph._util.text import count
from judgment_graph.inbox.display import as_dollars
from judgment_graph.journal import index
from judgment_graph.journal.records import MOST_TAKEOVERS, OPEN, AttemptRecord, GoalHead

OUTCOMES = {
    "awaiting_human": ("Waiting", "warn"),
    "interrupted": ("Interrupted", "bad"),
    "paused": ("Paused", "warn"),
    "active": ("Running", "info"),
    "satisfied": ("Verified", "good"),
    "accepted": ("Accepted", "info"),
    "exhausted": ("Exhausted", "bad"),
    "blocked": ("Blocked", "bad"),
    "judge_error": ("No verdict", "bad"),
    "aborted": ("Aborted", "plain"),
    "skipped": ("Skipped", "plain"),
    "superseded": ("Replaced", "plain"),
    "unjudged": ("Handed off", "plain"),
}
"""Each status's name and tone."""


def name(goal: GoalHead) -> str:
    said = goal.message or goal.goal or "A goal that release 0.1.0 ended"
    return f"{goal.step}: {said}" if goal.step else said


def outcome(status: str) -> str:
    return OUTCOMES.get(status, (status, ""))[0]


def ending(status: str) -> str:
    """Its outcome, with the status too where that is another word."""
    said = outcome(status).lower()
    return said if said == status else f"{said} ({status})"


def tone(status: str) -> str:
    return OUTCOMES.get(status, (status, "plain"))[1]


def local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{1 if seconds < 9.95 else 0}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def money(dollars: float, is_whole: bool) -> str:
    if not dollars:
        return "$0" if is_whole else "unknown"
    return as_dollars(dollars) + ("" if is_whole else "+")


def goal_cost(goal: GoalHead) -> str:
    """A goal's cost in words. A `+` marks one of which only a part is known."""
    _, dollars, is_whole = index.counted_usage(goal)
    return money(dollars, is_whole and goal.status != "interrupted")


def total_cost(totals: Mapping[str, int]) -> str:
    return money(totals["cost"] / index.NANO, not totals["unpriced"])


def _spending(goal: GoalHead, usage: Mapping[str, Any], judged: Mapping[str, Any]) -> str:
    tokens, dollars, is_whole = index.counted_usage(goal.model_copy(update={"usage": usage, "judge_usage": judged}))
    if goal.command is not None and not is_whole:
        judge = f"the judge took {count(tokens, 'token')} and {as_dollars(dollars)}, and " if dollars else ""
        return f"{judge}what the command spent is not known"
    said = ("about " if usage.get("estimated_calls") else "") + count(tokens, "token")
    return f"{said}, {money(dollars, is_whole)}" if dollars or is_whole else f"{said} at an unknown price"


def spending(goal: GoalHead, attempt: AttemptRecord | None = None) -> str:
    """The time, tokens and cost of a goal, or of one of its attempts."""
    usage, judged = (attempt or goal).usage, (attempt or goal).judge_usage
    return f"{duration(usage.get('seconds', 0))}, {_spending(goal, usage, judged)}"


def is_answered(goal: GoalHead) -> bool:
    return goal.status == "awaiting_human" and bool(goal.questions and goal.questions[-1].answer)


def label(goal: GoalHead) -> str:
    return "Answered" if is_answered(goal) else outcome(goal.status)


def next_step(goal: GoalHead) -> str:
    """What a person can do for a goal that goes no further by itself. Commands are between backticks."""
    if goal.status == "awaiting_human":
        if is_answered(goal):
            resume = "`judgment resume`" if goal.command else "`resume_answered()`"
            return f"It is answered, and its thread goes on at the next {resume}."
        return f"Answer it: `judgment inbox {goal.questions[-1].id}`" if goal.questions else ""
    if goal.status not in OPEN or goal.status == "active":
        return ""
    if goal.place is None:
        return "No checkpoint holds it any more, so it cannot go on."
    if goal.place.is_missing:
        return 'A worker found no checkpoint of it, as after a crash under `durability="exit"`. Send its input again.'
    if goal.status == "paused":
        return "It goes on when your program resumes its thread."
    if goal.tries >= MOST_TAKEOVERS and not goal.command:
        return f"A worker has failed {goal.tries} times to go on. Mend the cause and invoke its thread, or cancel it."
    resume = "`judgment resume`" if goal.command else "`resume_answered(interrupted=True)`"
    return f"It goes on at the next {resume}."


def cause(goal: GoalHead) -> str:
    """Why it is not verified, in a line."""
    if goal.status in ("active", "interrupted") and goal.waiting_until:
        waiting = f"Waiting until {local(goal.waiting_until)}. {goal.finding}"
        return waiting if goal.status == "active" else f"{goal.reason} {waiting}"
    if goal.status in ("satisfied", "active"):
        return "" if goal.status == "satisfied" else goal.finding
    if goal.status in ("exhausted", "awaiting_human", "blocked", "judge_error"):
        return goal.finding or goal.reason
    return goal.reason if goal.finding in goal.reason else f"{goal.reason.rstrip('.')}. Last attempt: {goal.finding}"


def totals_line(totals: Counter[str]) -> str:
    """One line on the outcomes and cost of some goals, from the sum of their `index.figures`."""
    sizes = [(totals[f"status-{status}"], outcome(status).lower()) for status in ("satisfied", *OUTCOMES)]
    outcomes = ", ".join(f"{size:,} {how}" for size, how in dict.fromkeys(sizes) if size)
    dollars, unpriced = totals["cost"] / index.NANO, totals["unpriced"]
    cost = f"Cost: {as_dollars(dollars) if dollars else '$0'}"
    if unpriced:
        cost = f"{cost}, and more that is not known for {count(unpriced, 'goal')}" if dollars else "Cost: not known"
    return f"{count(totals['goals'], 'goal')}: {outcomes}. {cost}."
