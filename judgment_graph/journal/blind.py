"""A stored case as a person reads it before they label it. Nothing here says what its judge made of it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from judgment_graph.inbox.arguments import call_as_text


class Passage(NamedTuple):
    role: str
    text: str
    is_background: bool = False


def _text(content: Any) -> str:
    blocks = [content] if isinstance(content, str) else content
    return "\n".join(
        b if isinstance(b, str) else str(b.get("text") or json.dumps(b, ensure_ascii=False)) for b in blocks
    )


def _role(kind: str, data: Mapping[str, Any]) -> str:
    marks = data.get("additional_kwargs", {})
    if kind == "human" and marks:
        return {"goal": "Goal", "feedback": "Feedback", "person": "Person"}.get(marks.get("judgment"), "Added")
    if kind == "tool":
        return "Tool, failed" if data.get("status") == "error" else "Tool"
    return {"human": "User", "ai": "Agent"}.get(kind, kind.capitalize())


def passages(case: Mapping[str, Any]) -> Iterator[Passage]:
    """The conversation, with each tool call."""
    for at, message in enumerate(case["messages"]):
        data, is_background = message["data"], at < case.get("background", 0)
        if (role := _role(message["type"], data)) == "Feedback":  # It has the verdict on an attempt that may come next.
            yield Passage(role, "The agent was told to try again.", is_background)
        elif (text := _text(data["content"])).strip():
            yield Passage(role, text, is_background)
        yield from (Passage("Call", call_as_text(call), is_background) for call in data.get("tool_calls", ()))
