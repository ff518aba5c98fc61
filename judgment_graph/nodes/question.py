"""What a person is shown about a goal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from langchain_core.messages import BaseMessage

from judgment_graph._util import current_run
from judgment_graph._util.text import clip, one_line, printable, shares
from judgment_graph.deciding.judgment import Judgment, Question, checks_of, is_for_a_reader
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.arguments import call_as_text
from judgment_graph.inbox.request import Request
from judgment_graph.llm.messages import origin_of
from judgment_graph.nodes.case import reply_of
from judgment_graph.nodes.repo import can_allow
from judgment_graph.nodes.state import messages_of
from judgment_graph.workspace import Workspace, now_in

WORK_CHARS, WORK_ITEMS = 8000, 20
CONVERSATION_CHARS, CONVERSATION_ITEMS = 12_000, 20
_ROLES = {"human": "user", "ai": "agent", "tool": "tool"}


def excerpts(work: Mapping[str, str]) -> dict[str, str]:
    """As much of the work as a question holds. Short pieces come whole, and long ones share the rest."""
    names = list(work)[:WORK_ITEMS]
    limits = shares([work[name] for name in names], WORK_CHARS)
    shown = {one_line(name, 200): printable(clip(work[name], most)) for name, most in zip(names, limits, strict=True)}
    if rest := list(work)[WORK_ITEMS:]:
        shown[f"{len(rest)} more, not shown"] = one_line(", ".join(rest), 500)
    return shown


def conversation_of(messages: Sequence[BaseMessage]) -> list[dict[str, str]]:
    """The end of a conversation, with its tool calls, and without what the loop or a summarizer added."""
    said: list[tuple[str, str]] = []
    for message in messages[-2 * CONVERSATION_ITEMS :]:
        is_added = message.type == "human" and (origin_of(message) or "lc_source" in message.additional_kwargs)
        if message.type in _ROLES and not is_added:
            said += [(_ROLES[message.type], message.text)] if message.text.strip() else []
            said += [("call", call_as_text(call)) for call in getattr(message, "tool_calls", ())]
    said = said[-CONVERSATION_ITEMS:]
    limits = shares([text for _, text in said], CONVERSATION_CHARS)
    return [
        {"role": role, "text": printable(clip(text, most))} for (role, text), most in zip(said, limits, strict=True)
    ]


def with_deadline(request: Request, workspace: Workspace | None, seconds: float | None, answer: str) -> Request:
    """The request with its deadline. The inbox keeps the one from when the question was first filed."""
    if workspace is None or seconds is None:
        return request
    deadline = (now := now_in(workspace)) + timedelta(seconds=min(seconds, 1e10))
    return request.model_copy(update={"created": now, "deadline": deadline, "on_deadline": answer})


def request_for(
    judgment: Judgment, question: Question, state: Mapping[str, Any], position: current_run.ThreadPosition
) -> Request:
    """The goal's open question, as the inbox and the interrupt have it."""
    for_reader = is_for_a_reader(judgment)
    actions = ACTIONS["reply" if for_reader else "escalation"]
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
        actions=[name for name, action in actions.items() if not action.allows or can_allow(judgment)],
        attempts=judgment["attempts"],
        failed_checks=[check for check in checks_of(judgment) if check["status"] != "passed"],
        history=[dict(entry) for entry in judgment["history"]],
        verdict=judgment["verdict"],
        best=dict(judgment["best"]) if judgment["best"] else None,
        last_reply=reply_of(state, judgment)[1],
        evidence=judgment["run"].get("work", {}),
        caveats=judgment["caveats"],
        conversation=conversation_of(messages_of(state)) if for_reader else [],
        path=current_run.node_path(),
        checkpoint_id=position.checkpoint_id,
        served_by=position.served_by,
    )
