"""What a person is shown about a goal."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from judgment_graph._util import current_run
from judgment_graph._util.text import clip, encodable
from judgment_graph.deciding.judgment import Judgment, Question
from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.request import Request
from judgment_graph.llm.messages import last_reply
from judgment_graph.nodes.decide import REPLY_CHARS
from judgment_graph.nodes.state import messages_of


def request_for(
    judgment: Judgment, question: Question, state: Mapping[str, Any], position: current_run.ThreadPosition
) -> Request:
    """The goal's open question, as the inbox and the interrupt have it."""
    reply, verdict = last_reply(messages_of(state)), judgment["verdict"]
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
        actions=list(GOAL_ACTIONS),
        attempts=judgment["attempts"],
        failed_checks=[check for check in (verdict or {}).get("checks", []) if check["status"] != "passed"],
        history=[dict(entry) for entry in judgment["history"]],
        verdict=verdict,
        best=dict(judgment["best"]) if judgment["best"] else None,
        last_reply=clip(encodable(reply.text), REPLY_CHARS) if reply else "",
        path=current_run.node_path(),
        checkpoint_id=position.checkpoint_id,
        served_by=position.served_by,
    )
