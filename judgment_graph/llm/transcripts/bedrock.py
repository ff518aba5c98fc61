"""Messages of Amazon Bedrock's Converse API, whose blocks are named by a key."""

from __future__ import annotations

from collections.abc import Iterator

from langchain_core.messages import BaseMessage

from judgment_graph.llm.transcripts.anthropic import from_blocks
from judgment_graph.llm.transcripts.parts import Record, as_json, blocks_of, result, written_blocks


def _as_anthropic(block: Record) -> Record:
    if made := block.get("toolUse"):
        return {"type": "tool_use", "id": made.get("toolUseId"), "name": made["name"], "input": made.get("input")}
    if got := block.get("toolResult"):
        content = [as_json(part["json"]) if "json" in part else part for part in blocks_of(got.get("content"))]
        failed = got.get("status", result("", content).status) == "error"  # Only some models take a status.
        return {"type": "tool_result", "tool_use_id": got.get("toolUseId"), "content": content, "is_error": failed}
    return block


def matches(item: Record) -> bool:
    if item.get("role") not in ("user", "assistant") or item.get("tool_calls"):
        return False
    blocks = written_blocks(item)
    return any("type" not in block and block.keys() & {"text", "toolUse", "toolResult"} for block in blocks)


def read(item: Record) -> Iterator[BaseMessage]:
    return from_blocks(item["role"], [_as_anthropic(block) for block in blocks_of(item["content"])])
