"""The events that `codex exec --json` prints."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    call,
    exited,
    mapping,
    result,
    transcript,
)

_STARTS = ("thread.started", "session.created")
_ITEMS = ("item.started", "item.updated", "item.completed")
_ARGUMENTS = {
    "command_execution": ("command",),
    "file_change": ("changes",),
    "mcp_tool_call": (),
    "collab_tool_call": ("prompt", "receiver_thread_ids"),
    "web_search": ("query", "action"),
}
_OLD_KINDS = {"exec_command": "command_execution", "patch_apply": "file_change"}
_STEP = re.compile(r"(exec_command|patch_apply|mcp_tool_call|web_search)_(begin|end)")


@dataclass
class _Thread:
    items: dict[str, Record] = field(default_factory=dict)
    error: object = None


def matches(record: Record) -> bool:
    return record.get("type") in (*_STARTS, *_ITEMS, "turn.started") or (
        record.keys() == {"id", "msg"} and "type" in mapping(record["msg"])
    )


def item_of_event(event: Record) -> Record:
    """The beginning or the end of a call, as Codex told of it before it had items. Any other event gives nothing."""
    if not (step := _STEP.fullmatch(str(event.get("type")))):
        return {}
    outcome = mapping(event.get("result"))
    failed = event.get("success") is False or "Err" in outcome
    return {
        "status": "in_progress" if step[2] == "begin" else "failed" if failed else "completed",
        **event,
        **mapping(event.get("invocation")),
        "id": event.get("call_id"),
        "type": _OLD_KINDS.get(step[1], step[1]),
        "result": outcome.get("Ok"),
        "error": outcome.get("Err"),
    }


def has_failed(item: Record) -> bool:
    outcome = mapping(item.get("result"))
    told = item.get("exit_code") or item.get("error") or outcome.get("isError") or outcome.get("is_error")
    return bool(told) or item.get("status") in ("failed", "declined")


def _output(item: Record) -> Any:
    outcome, error = mapping(item.get("result")), item.get("error")
    streams = "\n".join(filter(None, map(item.get, ("stdout", "stderr"))))
    given = item.get("aggregated_output") or streams or outcome.get("content") or outcome.get("structured_content")
    return mapping(error).get("message") or error or given or item.get("agents_states") or ""


def call_and_result(id: str, item: Record) -> Iterator[BaseMessage]:
    """Nothing, if the item is not a call. One that has not ended has no result."""
    if (keys := _ARGUMENTS.get(item["type"])) is None:
        return
    arguments = item.get("arguments") or {key: item[key] for key in keys if item.get(key)}
    yield from agent_said("", [call(id, item.get("tool") or item["type"], arguments)])
    if item.get("exit_code") is not None:
        yield exited(id, _output(item), item["exit_code"])
    elif item.get("status") != "in_progress":
        yield result(id, _output(item) or item.get("status"), has_failed(item))


def _threads(records: Sequence[Record]) -> dict[str, _Thread]:
    """Each item as it last stood. A resumed thread numbers its items from the start again."""
    threads: dict[str, _Thread] = {}
    name, run = "", ""
    for number, record in enumerate(records):
        event = mapping(record.get("msg")) or record
        kind = event.get("type")
        if kind in _STARTS:
            name = event.get("thread_id") or event.get("session_id") or ""
            run = f"{number}-" if name in threads else ""
        thread = threads.setdefault(name, _Thread())
        item = event["item"] if kind in _ITEMS else item_of_event(event)
        if item:
            id = f"{run}{item.get('id', number)}"
            thread.items[id] = {"type": item.get("item_type"), **thread.items.get(id, {}), **item}
        elif kind == "agent_message" or event.keys() == {"prompt"}:
            thread.items[f"#{number}"] = {"type": kind or "prompt", "text": event.get("message", event.get("prompt"))}
        elif kind in ("error", "turn.failed", "turn.completed"):
            thread.error = mapping(event.get("error", event)).get("message")
    return threads


def _messages(id: str, item: Record) -> list[BaseMessage]:
    if item["type"] in ("agent_message", "assistant_message", "plan"):
        return agent_said(item["text"])
    return [HumanMessage(item["text"])] if item["type"] == "prompt" else list(call_and_result(id, item))


def read(records: Sequence[Record]) -> Iterator[Transcript]:
    for name, thread in _threads(records).items():
        messages = [message for id, item in thread.items.items() for message in _messages(id, item)]
        if messages or thread.error:
            yield transcript(messages, id=name, error=thread.error)
