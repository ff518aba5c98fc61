"""What every reader builds a conversation from."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from judgment_graph.llm.messages import with_calls
from judgment_graph.llm.tool_results import error_in

Record = Mapping[str, Any]
Transcript = dict[str, Any]

_TEXT = (None, "text", "input_text", "output_text")
_REASONING = ("thinking", "redacted_thinking", "reasoning")


def mapping(value: object) -> Record:
    return value if isinstance(value, Mapping) else {}


def without(record: Record, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


def role_of(record: Record, *known: str, key: str = "role") -> str:
    """Return a message's role, or raise `ValueError` if it is not `known`.

    A guess could lose the message's calls, or put a tool's output in the user's mouth.
    """
    if (role := record.get(key)) not in known:
        raise ValueError(f"A message's {key} is {reprlib.repr(role)}, which is none of {', '.join(known)}.")
    return str(role)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def blocks_of(content: object) -> list[Record]:
    """Any content as a list of blocks, in which every provider's text has LangChain's shape."""
    blocks: list[Record] = []
    for block in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(block, Mapping):
            block = {"text": block if isinstance(block, str) else as_json(block)}
        if block.get("type") in _REASONING or block.get("thought") or block.keys() & {"reasoningContent", "cachePoint"}:
            continue
        is_text = block.get("type") in _TEXT and isinstance(block.get("text"), str)
        blocks.append({"type": "text", "text": block["text"]} if is_text else block)
    return blocks


def written_blocks(item: Record) -> list[Record]:
    """A message's blocks just as they were saved, by which its format is told. Plain text has none."""
    content = item.get("content")
    return list(map(mapping, content)) if isinstance(content, list) else []


def text_in(content: object) -> str:
    return "\n".join(block["text"] for block in blocks_of(content) if block.get("type") == "text" and block["text"])


def content_of(content: object) -> str | list[Any]:
    """A string, unless there are blocks other than text. A model's reasoning is left out."""
    blocks = blocks_of(content)
    return text_in(blocks) if all(block.get("type") == "text" for block in blocks) else blocks


def call(id: object, name: object, arguments: object) -> Record:
    """A call for `agent_said`. The arguments are a mapping, or JSON text."""
    return {"id": str(id or ""), "function": {"name": str(name), "arguments": arguments}}


def agent_said(content: object, calls: Sequence[Record] = ()) -> list[BaseMessage]:
    said = content_of(content)
    return [with_calls(said, calls, None)] if said or calls else []


def call_ids(messages: Iterable[BaseMessage]) -> list[str]:
    return [id for id, _ in _calls(messages)]


def _calls(messages: Iterable[BaseMessage]) -> list[tuple[str, str | None]]:
    replies = (message for message in messages if isinstance(message, AIMessage))
    return [(made["id"] or "", made["name"]) for m in replies for made in (*m.tool_calls, *m.invalid_tool_calls)]


def result(id: object, content: object, failed: bool | None = None) -> ToolMessage:
    """A tool's output. Where the file does not say whether it `failed`, the text decides."""
    if failed is None:
        failed = error_in(text_in(content) if not isinstance(content, Mapping) else as_json(content), False) is not None
    said = as_json(content) if isinstance(content, Mapping) and "type" not in content else content_of(content)
    return ToolMessage(said, tool_call_id=str(id or ""), status="error" if failed else "success")


def exited(id: object, output: str, code: int) -> ToolMessage:
    """A command's output and its exit code, in one layout, so that the same failure reads the same from any agent."""
    return result(id, f"{output.rstrip()}\nExit code: {code}".lstrip("\n"), code != 0)


def note(content: object, source: str = "harness") -> list[BaseMessage]:
    """What neither the user nor a called tool wrote. `lc_source` is LangChain's mark for that, and judges read it."""
    said = content_of(content)
    return [SystemMessage(said, additional_kwargs={"lc_source": source})] if said else []


def summary(content: object) -> list[BaseMessage]:
    """The model's own account of earlier turns, which a judge must not take for evidence."""
    return note(content, "summarization")


def dated(messages: Iterable[BaseMessage], at: object) -> list[BaseMessage]:
    listed = list(messages)
    for message in listed if at else ():
        message.additional_kwargs["timestamp"] = at
    return listed


def name_results(messages: Iterable[BaseMessage]) -> None:
    """Give each result the name of the latest call with its id."""
    names: dict[str, str | None] = {}
    for message in messages:
        names.update(_calls([message]))
        if isinstance(message, ToolMessage):
            message.name = message.name or names.get(message.tool_call_id)


def transcript(messages: list[BaseMessage], kept: Record | None = None, **found: object) -> Transcript:
    """Make a conversation's dict. The keys that were `kept` from the file win over those that the reader `found`."""
    name_results(messages)
    return {key: value for key, value in found.items() if value} | dict(kept or {}) | {"messages": messages}


def with_rewound(main: Transcript, rewound: list[BaseMessage]) -> list[Transcript]:
    """The conversation, and a second one of the turns that the user took back, if those made calls: they did run."""
    if not call_ids(rewound):
        return [main]
    return [main, transcript(rewound, id=f"{main.get('id', '')}/rewound") | {"part_of": main.get("id")}]
