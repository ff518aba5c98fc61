"""Bringing over the summaries that 0.1.0 kept of finished goals. They hold numbers, and no text."""

from __future__ import annotations

from datetime import datetime, timedelta

from pydantic import BaseModel

from judgment_graph.journal.records import OPEN, GoalHead
from judgment_graph.journal.tables import Tables, head_key, writing
from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import as_model

GOALS, GOAL_IDS = "goals", "goal-ids"
_AT_ONCE = 1000


class Summary(BaseModel):
    format: int = 1
    id: str
    finished: datetime
    loop: str
    domain: str
    status: str
    attempts: int
    tokens: int
    seconds: float
    reviewed: int
    overruled: int


def _head_of(summary: Summary, known: GoalHead | None) -> GoalHead:
    """`known` is the record of a goal that this release began, and 0.1.0 ended."""
    is_command = summary.loop == "command"
    usage = {"total_tokens": summary.tokens, "seconds": summary.seconds, "estimated_calls": int(is_command)}
    fields = summary.model_dump(include={"id", "loop", "domain", "status", "reviewed", "overruled"}) | {
        "reason": "Release 0.1.0 ended it, and kept only these numbers.",
        "ended": summary.finished,
        "updated": summary.finished,
        "usage": usage | {"cost": None if summary.tokens else 0.0},
        "attempt_count": summary.attempts,
    }
    if known:
        return known.model_copy(update=fields | {"run": None}) if known.status in OPEN else known
    started = summary.finished - timedelta(seconds=summary.seconds)
    return GoalHead.model_validate(fields | {"started": started, "command": "" if is_command else None})


def are_left(tables: Tables) -> bool:
    return bool(tables.rows.scan(GOALS, limit=1))


def bring_over(store: Store) -> None:
    """Each becomes a goal's record, in the transaction that removes it. 0.1.0 may still be adding more."""
    while True:
        with writing(store, "the summaries") as tables:
            found = tables.rows.scan(GOALS, limit=_AT_ONCE)
            summaries = [as_model(stored, f"The summary {key}", Summary) for key, stored in found.items()]
            tables.fetch(head_key(summary.id) for summary in summaries)
            for summary in summaries:
                tables.put(_head_of(summary, tables.head(summary.id)))
            tables.rows.delete_many(GOALS, list(found))
            tables.rows.delete_many(GOAL_IDS, [summary.id for summary in summaries])
        if len(found) < _AT_ONCE:
            return
