"""Where a goal's own messages begin, even after a summarizer has rewritten the history."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.config import get_config

from judgment_graph.deciding.judgment import Bounds, Judgment, changed
from judgment_graph.llm.messages import origin_of
from judgment_graph.nodes.state import messages_of

# Summarizers keep the start of a history, its end, or both. A mark for every message would grow with the thread.
_FIRST, _LAST = 4, 8


def _mark(message: BaseMessage, position: int) -> str:
    return hashlib.sha256(ascii(message.id or position).encode()).hexdigest()[:10]


def _marks(messages: Sequence[BaseMessage], end: int) -> list[str]:
    return [_mark(messages[n], n) for n in sorted({*range(min(_FIRST, end)), *range(max(end - _LAST, 0), end)})]


def _step() -> int:
    try:
        return int(get_config().get("metadata", {}).get("langgraph_step", 0))
    except RuntimeError:  # A node that is called outside a graph.
        return 0


def _is_input(message: BaseMessage) -> bool:
    return message.type in ("human", "system") and origin_of(message) is None


def boundary(state: Mapping[str, Any], earlier: Judgment | None) -> dict[str, Any]:
    """The fields of a new goal's `run` that tell its work from what came before."""
    messages, cursor = messages_of(state), earlier["run"]["cursor"] if earlier else None
    backwards = range(len(messages), 0, -1)
    judged = next((n for n in backwards if cursor and messages[n - 1].id == cursor), 0)
    end = next((n for n in backwards if n <= judged or not _is_input(messages[n - 1])), 0)
    bounds = Bounds(
        before=_marks(messages, end),
        opening=messages[end].id if end < len(messages) else None,
        step=_step(),
        unjudged=end - judged if judged or not earlier else 0,
    )
    return {"bounds": bounds}


def own_start(messages: Sequence[BaseMessage], judgment: Judgment) -> int:
    """How many of the first messages are from before this goal."""
    run = judgment["run"]
    bounds = run.get("bounds")  # A goal that 0.1.0 started has none.
    before = bounds["before"] if bounds else []
    if not before and (bounds or run["number"] <= 1):
        return 0
    start = 0
    for position in range(len(messages) - 1, -1, -1) if before else ():
        if (mark := _mark(messages[position], position)) == before[-1]:
            # The earlier turn's calls may have got their results only since.
            return next((n for n in range(position + 1, len(messages)) if messages[n].type != "tool"), len(messages))
        if mark in before:
            start = position + 1
            break
    # The last earlier message is gone. A summary in its place may tell of earlier goals, so it is background too.
    openings = {run["goal_message"], bounds and bounds["opening"]} - {None}
    rest = range(start, len(messages))
    opened = next((n for n in rest if messages[n].id in openings), None)
    if opened is not None or not bounds:
        return opened or 0
    return next((n for n in rest if not _is_input(messages[n])), len(messages))


def with_handed_work(judgment: Judgment, messages: Sequence[BaseMessage]) -> Judgment:
    """If no node has run since the goal began, the messages that came with it are the work to be judged."""
    bounds = judgment["run"].get("bounds")
    if not bounds or judgment["history"] or judgment["run"]["clock"] is None or _step() != bounds["step"] + 1:
        return judgment
    before = _marks(messages, max(own_start(messages, judgment) - bounds["unjudged"], 0))
    return changed(judgment, run={"bounds": {**bounds, "before": before, "handed": True}})
