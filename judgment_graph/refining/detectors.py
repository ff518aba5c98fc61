"""Each sign of trouble in one conversation."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, FunctionMessage, HumanMessage, ToolMessage

from judgment_graph._util.redaction import Redactor
from judgment_graph.ledger.similarity import words_of
from judgment_graph.llm.messages import origin_of
from judgment_graph.llm.tool_results import error_in, error_line, error_message
from judgment_graph.refining.findings import DETAIL_CHARS, excerpt
from judgment_graph.refining.sessions import Session
from judgment_graph.refining.tool_errors import SIGNATURE_CHARS, signature

_EXAMPLE_CHARS = 160
_LEAST_WORDS, _LEAST_OVERLAP = 3, 0.6
_TAG = re.compile(r"<[A-Za-z][\w:.-]{0,100}(?:\s[^<>]{0,500})?/?>")


class Symptom(NamedTuple):
    kind: str
    key: str
    title: str
    detail: str | None = None


def _blocks(message: BaseMessage, kind: str) -> list[Mapping[str, Any]]:
    blocks = [] if isinstance(message.content, str) else message.content
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if content.get("type") in (None, "json"):  # A tool's structured output.
        return json.dumps(content.get("json", content), ensure_ascii=False, default=str, skipkeys=True)
    return _text(content.get("text"))


def _calls(message: BaseMessage) -> dict[str, str]:
    """Tools' names, by the id of the call."""
    if not isinstance(message, AIMessage):
        return {}
    calls: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls, *_blocks(message, "tool_use")]
    return {str(call.get("id") or call["name"]): str(call["name"]) for call in calls if call.get("name")}


def _results(session: Session) -> Iterator[tuple[str, str, bool]]:
    """The tool, the text, and whether it is marked as an error."""
    tools: dict[str, str] = {}
    for position, message in enumerate(session.messages):
        tools |= _calls(message)
        if position < session.old:
            continue
        if isinstance(message, ToolMessage | FunctionMessage):
            tool = message.name or tools.get(getattr(message, "tool_call_id", ""), "unknown")
            yield tool, _text(message.content), getattr(message, "status", None) == "error"
        for block in _blocks(message, "tool_result"):
            tool = tools.get(str(block.get("tool_use_id")), "unknown")
            yield tool, _text(block.get("content")), bool(block.get("is_error"))


def tools_called(session: Session) -> set[str]:
    asked = {tool for message in session.messages[session.old :] for tool in _calls(message).values()}
    return asked | {tool for tool, _, _ in _results(session)}


def turns(session: Session) -> int:
    """How often the agent was set to work. The loop's feedback continues a turn."""
    asked = (m for m in session.messages[session.old :] if isinstance(m, HumanMessage) and m.text)
    return max(sum(origin_of(message) in (None, "goal") for message in asked), 1)


def _tool_errors(session: Session, redactor: Redactor) -> Iterator[Symptom]:
    for name, result, flagged in _results(session):
        if (error := error_in(result, flagged)) is not None:
            tool, signed = excerpt(name, SIGNATURE_CHARS, redactor), signature(error, redactor)
            yield Symptom("tool_error", f"tool_error:{tool}:{signed}", f"{tool} failed: {signed}")


def _failures(session: Session, redactor: Redactor) -> Iterator[Symptom]:
    for fault in session.faults:
        cause = fault.cause
        signed = excerpt(cause, SIGNATURE_CHARS, redactor) if fault.named else signature(error_message(cause), redactor)
        example = excerpt(error_line(fault.example) or fault.example, _EXAMPLE_CHARS, redactor)
        title = f"Not completed: {signed}" + (f" ({example})" if example else "")
        yield Symptom(
            "task_failed", f"task_failed:{signed}", title, excerpt(session.notes, DETAIL_CHARS, redactor) or None
        )


def _is_users_own(message: BaseMessage, text: str) -> bool:
    declared = message.additional_kwargs.get("origin")
    return declared in (None, "customer") and origin_of(message) is None and not _TAG.match(text.lstrip())


def _resembles(words: set[str], earlier: set[str]) -> bool:
    if min(len(words), len(earlier)) < _LEAST_WORDS:
        return False
    return len(words & earlier) / len(words | earlier) >= _LEAST_OVERLAP


def _dialogue(session: Session, safe_replies: Collection[str], redactor: Redactor) -> Iterator[Symptom]:
    replies = 0
    previous: dict[str | None, tuple[set[str], int]] = {}
    for position, message in enumerate(session.messages):
        text, is_new = str(message.text), position >= session.old
        if isinstance(message, AIMessage):
            origin = message.additional_kwargs.get("origin")
            if origin != "engine" and text not in safe_replies:
                replies += origin in (None, "agent") and bool(text.strip())
            elif is_new:
                example = excerpt(text, _EXAMPLE_CHARS, redactor) or None
                yield Symptom("safe_reply", "safe_reply", "A canned reply took the place of an answer", example)
        elif isinstance(message, HumanMessage) and text.strip() and _is_users_own(message, text):
            words = set(words_of(text, len(text)))
            earlier, replies_then = previous.get(message.name, (set(), replies))
            if is_new and replies > replies_then and _resembles(words, earlier):
                example = excerpt(text, _EXAMPLE_CHARS, redactor)
                yield Symptom("repetition", "repetition", "A user said the same again after a reply", example)
            previous[message.name] = words, replies


def symptoms(session: Session, safe_replies: Collection[str], redactor: Redactor) -> Iterator[Symptom]:
    yield from _tool_errors(session, redactor)
    yield from _failures(session, redactor)
    yield from _dialogue(session, safe_replies, redactor)
