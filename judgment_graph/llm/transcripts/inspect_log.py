"""Inspect's evaluation logs, as JSON or as an `.eval` archive. Each sample is a conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    blocks_of,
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

ARCHIVED = re.compile(r"header\.json|_journal/start\.json|samples/.*_epoch_\d+\.json", re.S)
_REFERENCE = re.compile(r"(?:attachment|tc)://(\w+)")
_BULK = ("id", "events", "events_data", "timelines", "attachments", "output", "store")


def matches(record: Record) -> bool:
    return "task" in mapping(record.get("eval")) and "messages" not in record


def log_of_archive(files: Mapping[str, Any]) -> Record:
    """A run that has not ended has no header yet. Samples are saved in the order in which they end."""
    samples = [mapping(value) for name, value in files.items() if name.startswith("samples/")]
    samples.sort(key=lambda sample: (str(sample.get("epoch")).zfill(20), str(sample.get("id")).zfill(20)))
    return {**mapping(files.get("header.json") or files.get("_journal/start.json")), "samples": samples}


def _resolved(value: Any, attachments: Record) -> Any:
    if isinstance(value, Mapping):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return attachments.get(reference[1], value) if reference else value


def _reply(message: Record) -> Iterator[BaseMessage]:
    """A tool that the provider ran is a block of the content, with its result."""
    words: list[Record] = []
    for block in blocks_of(message.get("content")):
        if block.get("type") == "tool_use":
            yield from agent_said(words, [call(block["id"], block["name"], block.get("arguments"))])
            yield result(block["id"], block.get("error") or block.get("result"), bool(block.get("error")))
            words = []
        else:
            words.append(block)
    calls = [call(made["id"], made["function"], made.get("arguments")) for made in message.get("tool_calls") or ()]
    yield from agent_said(words, calls)


def _messages(message: Record) -> Iterator[BaseMessage]:
    role = role_of(message, "system", "user", "assistant", "tool")
    content, id = message.get("content"), message.get("tool_call_id")
    if role == "assistant":
        yield from _reply(message)
    elif role == "tool" and (error := message.get("error") or message.get("tool_error")):
        yield result(id, [text_in(content), mapping(error).get("message", error)], True)
    elif role == "tool":
        yield result(id, content)  # The `bash` tool records no exit code.
    elif id:  # A tool's images, for a model that takes them only from the user.
        yield from note(content, "tool")
    else:
        yield (HumanMessage if role == "user" else SystemMessage)(content_of(content))


def read(record: Record) -> Iterator[Transcript]:
    task, run = record["eval"]["task"], record["eval"].get("eval_id") or record["eval"].get("run_id")
    for saved in record.get("samples") or ():
        sample = _resolved(without(saved, *_BULK), mapping(saved.get("attachments")))
        yield transcript(
            [message for item in sample.get("messages") or () for message in _messages(item)],
            sample | {"sample_id": saved["id"]},
            id="/".join(str(part) for part in (task, saved["id"], saved.get("epoch"), run) if part is not None),
            task=task,
            goal=sample.get("input") if isinstance(sample.get("input"), str) else None,
            at=sample.get("completed_at") or record["eval"].get("created"),
        )
