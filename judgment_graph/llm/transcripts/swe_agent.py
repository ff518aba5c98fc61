"""SWE-agent's `.traj` files: `history` is what the model was sent, and `trajectory` is what ran."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    call,
    content_of,
    mapping,
    note,
    result,
    role_of,
    text_in,
    transcript,
    without,
)

_ROLES = ("system", "user", "assistant", "tool")
_FAILURE = re.compile(
    r"\s*(?:Your proposed edit has introduced new syntax error|EXECUTION TIMED OUT|Your bash command contained syntax"
    r"|The command '.{0,5000}?' was cancelled because it took more than)",
    re.S,
)


def matches(record: Record) -> bool:
    if "messages" in record:
        return False
    has_agent = isinstance(record.get("history"), list) and any("agent" in mapping(e) for e in record["history"])
    return has_agent or (
        isinstance(record.get("trajectory"), list) and bool(record.keys() & {"history", "environment"})
    )


def _action(entry: Record) -> str:
    return str(entry.get("action") or "").strip()


def _turn(reply: Record, step: Record, answers: Sequence[Record], id: str) -> Iterator[BaseMessage]:
    """Without function calling, the action is part of the reply's text, and its output is in the user's role."""
    calls = reply.get("tool_calls") or ([call(id, "bash", {"command": _action(reply)})] if _action(reply) else [])
    yield from agent_said(reply.get("thought") or reply.get("content"), calls)
    outputs = [answer.get("content") for answer in answers]
    if len(calls) == 1 and step.get("observation") is not None:  # The history's copy is cut, and wrapped in a prompt.
        outputs[:1] = [step["observation"] or next(iter(outputs), "")]
    for made, output in zip(calls, outputs, strict=False):
        yield result(made["id"], output, bool(_FAILURE.match(text_in(output))) or None)
    for output in outputs[len(calls) :]:
        yield from note(output)


def _turns(history: Sequence[Record], steps: list[Record]) -> Iterator[tuple[Record, Record, Sequence[Record]]]:
    """Each reply, its step and what answered it. A step that the history lacks stands in for its reply."""
    starts = [position for position, entry in enumerate(history) if role_of(entry, *_ROLES) == "assistant"]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        action = _action(history[start])
        skipped = next((n for n, step in enumerate(steps) if _action(step) == action), 0)
        yield from ((step, step, ()) for step in steps[:skipped])
        yield history[start], steps[skipped] if steps else {}, history[start + 1 : end]
        steps = steps[skipped + 1 :]
    yield from ((step, step, ()) for step in steps)


def read(record: Record) -> Iterator[Transcript]:
    history = [entry for entry in record.get("history") or () if not entry.get("is_demo")]
    messages: list[BaseMessage] = [
        (SystemMessage if entry["role"] == "system" else HumanMessage)(content_of(entry["content"]))
        for entry in takewhile(lambda entry: entry["role"] != "assistant", history)
    ]
    for number, turn in enumerate(_turns(history, record.get("trajectory") or []), 1):
        messages += _turn(*turn, f"step_{number}")
    outcome = mapping(record.get("info")).get("exit_status")
    kept = without(record, "history", "trajectory", "replay_config", "attempts")
    yield transcript(messages, kept, outcome=outcome, error=outcome != "submitted" and outcome)
