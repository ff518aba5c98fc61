"""What a person is shown about a goal."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from judgment_graph._util import current_run
from judgment_graph._util.text import clip, one_line, printable, shares
from judgment_graph.deciding.judgment import Judgment, Question
from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.request import Request
from judgment_graph.nodes.case import reply_of
from judgment_graph.nodes.repo import can_allow

WORK_CHARS, WORK_ITEMS = 8000, 20


def excerpts(work: Mapping[str, str]) -> dict[str, str]:
    """As much of the work as a question holds. Short pieces come whole, and long ones share the rest."""
    names = list(work)[:WORK_ITEMS]
    limits = shares([work[name] for name in names], WORK_CHARS)
    shown = {one_line(name, 200): printable(clip(work[name], most)) for name, most in zip(names, limits, strict=True)}
    if rest := list(work)[WORK_ITEMS:]:
        shown[f"{len(rest)} more, not shown"] = one_line(", ".join(rest), 500)
    return shown


def request_for(
    judgment: Judgment, question: Question, state: Mapping[str, Any], position: current_run.ThreadPosition
) -> Request:
    """The goal's open question, as the inbox and the interrupt have it."""
    verdict = judgment["verdict"]
    return Request(
        id=question["id"],
        kind="escalation",
        created=datetime.now(UTC),
        thread_id=position.thread_id,
        loop=judgment["name"],
        domain=judgment["domain"],
        cause=question["cause"],
        urgency=question["urgency"],
        reason=judgment["reason"],
        goal=judgment["goal"],
        criteria=judgment["criteria"],
        actions=[name for name, action in GOAL_ACTIONS.items() if not action.allows or can_allow(judgment)],
        attempts=judgment["attempts"],
        failed_checks=[check for check in (verdict or {}).get("checks", []) if check["status"] != "passed"],
        history=[dict(entry) for entry in judgment["history"]],
        verdict=verdict,
        best=dict(judgment["best"]) if judgment["best"] else None,
        last_reply=reply_of(state, judgment)[1],
        evidence=judgment["run"].get("work", {}),
        caveats=judgment["caveats"],
        path=current_run.node_path(),
        checkpoint_id=position.checkpoint_id,
        served_by=position.served_by,
    )
