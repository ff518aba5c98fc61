"""Times, numbers and states in the words that the pages use."""

from __future__ import annotations

from datetime import UTC, datetime

from judgment_graph._util.text import count
from judgment_graph.deciding.policy import NO_LONGER_VERIFIED
from judgment_graph.inbox.notes import ABOUT, noted
from judgment_graph.inbox.request import Request

CAUSES = {
    "exhausted": "Out of budget",
    "stalled": "Stuck on one failure",
    "blocked": "Blocked",
    "judge_error": "No verdict",
    "confirm": "Confirm the result",
    "audit": "Spot check",
    "advised": "The advisor asks",
    "approval": "Approve a fix",
    "refinement": "Approve tested edits",
    "changed": "Changed since verified",
    "failing": "Keeps failing",
    "tool_call": "Approve a call",
}
_STATES = {"awaiting_human": "asked again", "unmet": "not met"}
_TONES = {
    "good": ("met", "passed", "satisfied", "accepted", "applied", "ahead", "fresh", "addressed", "ran"),
    "bad": ("high", "unmet", "failed", "error", "agent_error", "judge_error", "regression", "not applied"),
    "warn": ("medium", "blocked", "waiting", "undecided", "exhausted", "rate_limited", "behind", "aging", "re-emerged"),
}


def cause_of(request: Request) -> str:
    """A question's label. A tool call has its own, as do two kinds that programs see as `blocked`."""
    if request.tool_call:
        return CAUSES["tool_call"]
    if request.reason.startswith(NO_LONGER_VERIFIED):
        return CAUSES["changed"]
    return CAUSES["failing"] if noted(request, ABOUT) else CAUSES.get(request.cause, request.cause)


def state(name: object) -> str:
    return _STATES.get(str(name), str(name).replace("_", " "))


def tone(name: object) -> str:
    return next((tone for tone, names in _TONES.items() if name in names), "plain")


def span(seconds: float) -> str:
    minutes = int(max(seconds, 0) // 60)
    if minutes < 120:
        return f"{minutes} min" if minutes else "under a minute"
    return f"{minutes // 60} h" if minutes < 2880 else count(minutes // 1440, "day")


def ago(moment: datetime, now: datetime) -> str:
    seconds = (now - moment).total_seconds()
    return "just now" if seconds < 60 else f"{span(seconds)} ago"


def exact(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def short(number: float) -> str:
    """1,250,000 is 1.25M."""
    rounded = float(f"{number:.3g}")
    size, mark = next(((n, mark) for n, mark in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if rounded >= n), (1, ""))
    return f"{rounded / size:g}{mark}"


def is_diff(text: str) -> bool:
    return any(kind == "file" for kind, _ in diff_lines(text))


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each line with its kind. A file's names are known by their place, since a changed line may look like them."""
    lines = diff.split("\n")
    starts = [at for at in range(len(lines) - 2) if [line[:3] for line in lines[at : at + 3]] == ["---", "+++", "@@ "]]
    names, kinds = {at + n for at in starts for n in (0, 1)}, {"+": "added", "-": "removed", "@": "hunk"}
    return [("file" if at in names else kinds.get(line[:1], "same"), line) for at, line in enumerate(lines)]
