"""A small record of each finished goal, for the overview. It holds no text of the goal's or the agent's."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, TypedDict

from judgment_graph.errors import refuse_newer
from judgment_graph.storage.store import Store

if TYPE_CHECKING:
    from judgment_graph.deciding.judgment import Judgment

FORMAT = 1
GOALS, GOAL_IDS = "goals", "goal-ids"
MAX_READ = 20_000


class Summary(TypedDict):
    format: int
    id: str
    finished: str
    """In ISO form, UTC."""
    loop: str
    domain: str
    status: str
    attempts: int
    tokens: int
    seconds: float
    reviewed: int
    """How often a person's answer said whether a verdict of met or unmet was right."""
    overruled: int
    """How often it said that the verdict was wrong."""


def keep_summary(store: Store, judgment: Judgment, now: datetime) -> None:
    """Store a finished goal's summary: once, however often its last step runs."""
    run, usage = judgment["run"], judgment["usage"]
    reviewed, overruled = run.get("reviews", (0, 0))
    summary = Summary(
        format=FORMAT,
        id=run["id"],
        finished=now.isoformat(timespec="seconds"),
        loop=judgment["name"],
        domain=judgment["domain"],
        status=judgment["status"],
        attempts=judgment["attempts"],
        tokens=usage["total_tokens"],
        seconds=round(usage["seconds"], 3),
        reviewed=reviewed,
        overruled=overruled,
    )
    with store.rows(f"goal {run['id']}") as rows:
        key = rows.get(GOAL_IDS, run["id"]) or f"{summary['finished']}/{run['id']}"
        rows.put(GOAL_IDS, run["id"], key)
        rows.put(GOALS, key, summary)


def latest_summaries(store: Store, limit: int = MAX_READ) -> list[Summary]:
    """The latest summaries, newest first."""
    with store.rows() as rows:
        found: list[Summary] = list(rows.scan(GOALS, limit=limit).values())
    refuse_newer("A goal's summary", max((summary["format"] for summary in found), default=FORMAT), FORMAT)
    return found
