"""Codex's session files, which it calls rollouts: Responses items among events and settings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from judgment_graph.llm.transcripts import responses
from judgment_graph.llm.transcripts.codex_exec import call_and_result, has_failed, item_of_event
from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    dated,
    mapping,
    note,
    summary,
    text_in,
    transcript,
    with_rewound,
)

_ACTIONS = {"CommandExecution": "command_execution", "FileChange": "file_change", "McpToolCall": "mcp_tool_call"}
_MAY_BE_INJECTED = re.compile(r"\s*(?:<|Warning:)")


def _is_old_header(record: Record) -> bool:
    return {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git"}


def matches(record: Record) -> bool:
    if "payload" in record:
        return record.get("type") in ("session_meta", "response_item", "event_msg")
    is_document = "id" in mapping(record.get("session")) and isinstance(record.get("items"), list)
    return is_document or record.get("record_type") == "state" or (_is_old_header(record) and "instructions" in record)


def _lines(records: Sequence[Record]) -> Iterator[Record]:
    """The two older layouts have bare items: under `items`, or one on each line after a header."""
    for record in records:
        if "payload" in record:
            yield record
        elif "session" in record or _is_old_header(record):
            yield {"type": "session_meta", "payload": record.get("session", record)}
            yield from _lines(record.get("items", ()))
        else:
            yield {"type": "response_item", "payload": record}


def _sessions(records: Sequence[Record]) -> list[tuple[Record, list[Record]]]:
    """A fork's own header is followed at once by its parent's, and a subagent's by a copy of its parent's history."""
    sessions: list[tuple[Record, list[Record]]] = []
    for line in _lines(records):
        header, lines = sessions[-1] if sessions else ({}, [])
        if line["type"] != "session_meta":
            if not sessions:
                sessions.append((header, lines))
            if "ordinal" not in line or line["ordinal"] >= (header.get("subagent_history_start_ordinal") or 0):
                lines.append(line)
        elif not sessions or (lines and line["payload"].get("id") != header.get("id")):
            sessions.append((line["payload"], []))
    return sessions


def _action(event: Record) -> Record:
    """The agent's command, patch or MCP call whose end an event tells of, if any."""
    item = mapping(event.get("item"))
    if (item or event).get("source") == "user_shell":
        return {}
    if event.get("type") == "item_completed" and item.get("type") in _ACTIONS:
        return {**item, "type": _ACTIONS[item["type"]]}
    return item_of_event(event) if str(event.get("type")).endswith("_end") and "query" not in event else {}


def _typed(event: Record) -> str | None:
    item = mapping(event.get("item"))
    if event.get("type") == "user_message":
        return text_in(event.get("message")).strip()
    return text_in(item.get("content")).strip() if item.get("type") == "UserMessage" else None


def _of_item(item: Record, typed: set[str], failed: set[str]) -> Iterator[BaseMessage]:
    """Events say what the user typed and which calls failed. The items alone do not."""
    for message in responses.read(item) if item.get("role") not in ("developer", "system") else ():
        if isinstance(message, ToolMessage) and message.tool_call_id in failed:
            message.status = "error"
        is_doubtful = isinstance(message, HumanMessage) and typed and _MAY_BE_INJECTED.match(message.text)
        yield from note(message.content) if is_doubtful and message.text.strip() not in typed else [message]


def _conversation(lines: Sequence[Record]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The messages, and those that were rolled back."""
    events = [line["payload"] for line in lines if line["type"] == "event_msg"]
    typed = {text for text in map(_typed, events) if text is not None}
    failed = {action["id"] for action in map(_action, events) if has_failed(action)}
    called = {line["payload"].get("call_id") for line in lines if line["type"] == "response_item"}
    messages: list[BaseMessage] = []
    rewound: list[BaseMessage] = []
    for number, line in enumerate(lines):
        kind, payload, at = line["type"], mapping(line["payload"]), line.get("timestamp")
        if kind == "response_item":  # A web search is saved with no id.
            messages += dated(_of_item({**payload, "id": payload.get("id") or f"item_{number}"}, typed, failed), at)
        elif kind == "compacted":
            messages += dated(summary(payload.get("message")), at)
        elif (action := _action(payload)) and action["id"] not in called:  # A script made this call.
            called.add(action["id"])
            messages += dated(call_and_result(action["id"], action), at)
        elif payload.get("type") == "thread_rolled_back" and payload["num_turns"]:
            turns = [position for position, message in enumerate(messages) if isinstance(message, HumanMessage)]
            start = min(turns[-payload["num_turns"] :], default=len(messages))
            rewound += messages[start:]
            del messages[start:]
    return messages, rewound


def read(records: Sequence[Record]) -> Iterator[Transcript]:
    for header, lines in _sessions(records):
        messages, rewound = _conversation(lines)
        if messages or rewound:
            yield from with_rewound(transcript(messages, id=header.get("id")), rewound)
