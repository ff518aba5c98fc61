"""How an agent's real goals ended before an applied edit, and after it."""

from __future__ import annotations

import math
from datetime import datetime, timedelta

from judgment_graph._util.text import count
from judgment_graph.journal import index
from judgment_graph.journal.journal import Journal
from judgment_graph.journal.tables import JOURNAL
from judgment_graph.judging.evaluating.rates import wilson
from judgment_graph.refining.faults import UNVERIFIED
from judgment_graph.refining.refinements import Refinements
from judgment_graph.refining.run import Json, RefinementRun

BEFORE = timedelta(days=30)
_WAITING = "awaiting_human"


def _moments(run: RefinementRun) -> list[str]:
    """When its files were written, and put back, as the journal orders goals. A run of 0.1.0 has only its decisions."""
    events = (("written", run.decision if run.status == "applied" else None), ("undone", run.rollback))
    plan = run.plan or {}
    return [plan.get(key) or index.moment_key(datetime.fromisoformat(said["at"])) for key, said in events if said]


def _side(journal: Journal, run: RefinementRun, start: str, stop: str) -> Json:
    """The share of the goals that began between two moments and ended unverified, and how many still wait."""
    domain = (run.plan or {}).get("domain")
    lists = {status: index.list_of(status, run.agent_id, domain) for status in ("satisfied", *UNVERIFIED)}
    with journal.reading() as tables:
        found = tables.rows.count_each(JOURNAL, list(lists.values()), start, stop)
    sizes = {status: found.get(prefix, 0) for status, prefix in lists.items()}
    waiting, ended = sizes.pop(_WAITING), sum(sizes.values())
    rate = wilson(ended - sizes["satisfied"], ended).to_json() if ended else {"count": 0, "of": 0}
    return rate | {"waiting": waiting}


def _if_waiting(side: Json, *, fail: bool) -> Json:
    """A side's share if all its waiting goals end one way. Left out, they would flatter the side that has more."""
    return wilson(side["count"] + fail * side["waiting"], side["of"] + side["waiting"]).to_json()


def _interval(before: Json, after: Json) -> tuple[float, float]:
    """Newcombe's interval for a difference, from the two Wilson intervals."""
    rise = after["rate"] - before["rate"]
    return (
        rise - math.hypot(after["rate"] - after["low"], before["high"] - before["rate"]),
        rise + math.hypot(after["high"] - after["rate"], before["rate"] - before["low"]),
    )


def effect_of(journal: Journal, runs: Refinements, run: RefinementRun) -> Json | None:
    """The share of goals that ended unverified on each side, with 95% intervals, or `None` if it was not applied.

    A goal counts on the side on which it began. Each side ends at the agent's neighbouring edit or rollback.
    """
    if not (own := _moments(run)):
        return None
    applied, changes = own[0], [at for other in runs.for_agent(run.agent_id) for at in _moments(other)]
    earliest = index.moment_key(datetime.fromisoformat(applied.partition("/")[0] + "Z") - BEFORE)
    before = _side(journal, run, max([earliest, *(at for at in changes if at < applied)]), applied)
    after = _side(journal, run, applied, min((at for at in changes if at > applied), default="~"))
    change = None
    if before["of"] and after["of"]:
        low = _interval(_if_waiting(before, fail=True), _if_waiting(after, fail=False))[0]
        high = _interval(_if_waiting(before, fail=False), _if_waiting(after, fail=True))[1]
        change = {"rate": after["rate"] - before["rate"], "low": low, "high": high}
    return {"loop": run.agent_id, "before": before, "after": after, "change": change}


def _as_text(label: str, side: Json) -> str:
    waiting = f" {count(side['waiting'], 'other')} still waiting for a person." if side["waiting"] else ""
    if not side["of"]:
        return f"{label}: no goal has ended.{waiting}"
    share = f"{side['rate']:.0%} (95% interval {side['low']:.0%} to {side['high']:.0%})"
    return f"{label}: {side['count']:,} of {count(side['of'], 'goal')} ended unverified, {share}.{waiting}"


def effect_as_text(effect: Json) -> list[str]:
    before, after, change = effect["before"], effect["after"], effect["change"]
    if not any(side["of"] or side["waiting"] for side in (before, after)):
        return [f"The journal has no goal of a loop named {effect['loop']!r} from just before or after it."]
    lines = [_as_text("Before", before), _as_text("After", after)]
    if change:
        rise, low, high = (f"{100 * change[key]:+.0f}" for key in ("rate", "low", "high"))
        points = f"{rise} points (95% interval {low} to {high})"
        lines += [f"The change is {points}{', which may be chance' if change['low'] <= 0 <= change['high'] else ''}."]
    return lines
