"""Anthropic's messages, in which calls and their results are blocks of content."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby

from langchain_core.messages import BaseMessage, HumanMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    agent_said,
    blocks_of,
    call,
    content_of,
    mapping,
    result,
    written_blocks,
)

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


def _is_result(block: Record) -> bool:
    return str(block.get("type")).endswith("tool_result")


def _result(block: Record) -> BaseMessage:
    """A tool that the provider runs tells of a failure inside its content."""
    content = block.get("content", block.get("output"))
    inner = mapping(content)
    failed = block.get("is_error") or inner.get("return_code") or str(inner.get("type")).endswith("_error")
    return result(block.get("tool_use_id", block.get("tool_call_id")), content, bool(failed))


def _as_written(blocks: object) -> list[BaseMessage]:
    return [HumanMessage(said)] if (said := content_of(blocks)) else []


def from_blocks(
    role: str, content: object, user_said: Callable[[object], list[BaseMessage]] = _as_written
) -> Iterator[BaseMessage]:
    for are_results, group in groupby(blocks_of(content), _is_result):
        blocks = list(group)
        if are_results:
            yield from map(_result, blocks)
        elif role == "assistant":
            calls = [call(b.get("id"), b["name"], b.get("input")) for b in blocks if b.get("type") in _CALLS]
            yield from agent_said([block for block in blocks if block.get("type") not in _CALLS], calls)
        else:
            yield from user_said(blocks)


def matches(item: Record) -> bool:
    if item.get("role") not in ("user", "assistant") or item.get("tool_calls"):
        return False
    return any(block.get("type") in _CALLS or _is_result(block) for block in written_blocks(item))


def read(item: Record) -> Iterator[BaseMessage]:
    return from_blocks(item["role"], item["content"])
