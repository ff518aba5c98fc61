"""Which failing cases a proposer may see. An edit can be fitted to those, so the others must prove its gain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from judgment_graph._util.text import clip
from judgment_graph.ledger.values import digest
from judgment_graph.refining.run import Json
from judgment_graph.refining.settings import ReplayCase
from judgment_graph.refining.significance import Outcome

ENOUGH, MOST_SHOWN = 4, 10
"""With fewer failing tasks, none is held out."""
_TEXT_CHARS, _REASONS = 600, 2


class Split(NamedTuple):
    shown: list[str]
    held_out: list[str]


def split_cases(cases: Mapping[str, ReplayCase], outcomes: Mapping[str, Sequence[Outcome]]) -> Split:
    """Deal the failing cases out in turn, the worst first. Those of one `task` stay together."""
    failures = {id: sum(outcome.passed is False for outcome in each) for id, each in outcomes.items()}
    by_task = defaultdict(list)
    for id in (id for id, failed in failures.items() if failed):
        by_task[str(cases[id].get("task") or id)].append(id)
    tasks = sorted(by_task.values(), key=lambda ids: (-max(failures[id] for id in ids), digest(ids)))
    seen = tasks[1::2][:MOST_SHOWN] if len(tasks) >= ENOUGH else tasks
    return Split([id for ids in seen for id in ids], [id for ids in tasks if ids not in seen for id in ids])


def _last_request(case: ReplayCase) -> object:
    if not isinstance(messages := case.get("messages"), list):
        return None
    users = (m for m in reversed(messages) if isinstance(m, Mapping) and m.get("role") == "user")
    return next((message.get("content") for message in users), None)


def as_shown(id: str, case: ReplayCase, outcomes: Sequence[Outcome], reasons: Sequence[str]) -> Json:
    """A failing case as a proposer sees it. Its other fields may hold its expected answer, and stay out."""
    asked = {"goal": case.get("goal"), "user": _last_request(case)}
    return {
        "id": id,
        **{key: clip(text, _TEXT_CHARS) for key, text in asked.items() if isinstance(text, str)},
        "passed": f"{sum(bool(outcome.passed) for outcome in outcomes)} of {len(outcomes)}",
        "why_it_failed": list(dict.fromkeys(reasons))[:_REASONS],
    }


def without_held_out(findings: Sequence[Json], split: Split) -> list[Json]:
    """The findings, less what they quote from the conversations that held-out cases were made from."""

    def kept(finding: Json) -> Json:
        is_theirs = finding["kind"] == "task_failed" and any(id in split.held_out for id in finding["sessions"])
        examples = [example for example in finding.get("examples", ()) if example.get("session") not in split.held_out]
        return finding | {"examples": examples} | ({"detail": None} if is_theirs else {})

    return list(map(kept, findings))
