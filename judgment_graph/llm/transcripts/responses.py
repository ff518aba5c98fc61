"""Items of OpenAI's Responses API, which are also what Codex saves."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    agent_said,
    as_json,
    call,
    content_of,
    exited,
    mapping,
    note,
    result,
    role_of,
    text_in,
    written_blocks,
)
from judgment_graph.llm.transcripts.user_role import user_said

_SILENT = (
    *("reasoning", "compaction", "compaction_summary", "context_compaction", "ghost_snapshot", "item_reference"),
    *("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "additional_tools"),
)
_ROLES = ("system", "developer", "user", "assistant")
_FAILED = ("failed", "incomplete")
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time)[^\n]*\n)*(?:Exit code:|Process exited with code) (-?\d{1,10})\n"
    r"(?:[^\n]*\n){0,4}?Output:\n?"
)
_REFUSAL = re.compile(
    r"Script (?:failed|terminated)|(?:Wall time[^\n]*\n)?aborted(?: by user|\Z)|execution error:|unsupported call:"
    r"|(?:apply_patch verification|exec_command|write_stdin|tool call) (?:failed|error)"
    r"|failed (?:in sandbox|to parse function arguments)|(?:exec command|patch) rejected"
)


def _parsed(text: object) -> Record:
    try:
        return mapping(json.loads(text)) if isinstance(text, str) and text.startswith("{") else {}
    except (ValueError, RecursionError):
        return {}


def codex_result(id: object, output: object, failed: bool | None = None) -> ToolMessage:
    """A tool's result from Codex, which saves no status. The exit code is in the output, as JSON or in a header."""
    wrapped = _parsed(output)
    if type(code := mapping(wrapped.get("metadata")).get("exit_code")) is int and "output" in wrapped:
        return exited(id, str(wrapped["output"]), code)
    if isinstance(output, str) and (header := _HEADER.match(output)):
        return exited(id, output[header.end() :], int(header[1]))
    return result(id, output, True if _REFUSAL.match(text_in(output)) else failed)


def _output(item: Record) -> ToolMessage:
    id, output = item.get("call_id") or item.get("id"), item.get("output", item.get("tools"))
    if item["type"] == "shell_call_output":
        text = "\n".join(filter(None, (run.get(key) for run in output for key in ("stdout", "stderr"))))
        codes = [run["outcome"].get("exit_code") for run in output]
        if None in codes:
            return result(id, f"{text}\nCommand timed out".lstrip(), True)
        return exited(id, text, next(filter(None, codes), 0))
    if isinstance(output, Mapping) and output.keys() == {"content", "success"}:
        return codex_result(id, output["content"], output["success"] is False or None)
    return codex_result(id, output, item.get("status") in _FAILED or None)


def _arguments(item: Record) -> Any:
    if "arguments" in item:
        return item["arguments"]
    given = item.get("action") or item.get("operation")
    keys = ("input", "code", "queries", "actions", "revised_prompt")
    return given if isinstance(given, Mapping) else {key: item[key] for key in keys if key in item}


def _call(item: Record) -> Iterator[BaseMessage]:
    """A tool that the provider runs has its outcome in the same item."""
    kind, id = item["type"].removesuffix("_call"), item.get("call_id") or item.get("id")
    yield from agent_said("", [call(id, item.get("name") or kind, _arguments(item))])
    failed = bool(item.get("error")) or item.get("status") == "failed"
    outcome = next(filter(None, map(item.get, ("error", "output", "outputs", "results"))), "")
    if outcome or (failed and "call_id" not in item):
        yield result(id, outcome if isinstance(outcome, str) else as_json(outcome), failed)


def _is_call(kind: str) -> bool:
    return kind.endswith("_call")


def _is_output(kind: str) -> bool:
    return kind.endswith("_call_output") or kind == "tool_search_output"


def matches(item: Record) -> bool:
    kind = str(item.get("type"))
    if "role" in item:
        blocks = written_blocks(item)
        is_plain = item.get("tool_calls") or item["role"] not in _ROLES
        return not is_plain and any(block.get("type") in ("input_text", "output_text") for block in blocks)
    is_response = item.get("object") == "response" and isinstance(item.get("output"), list)
    has_id = "call_id" in item or "id" in item or "status" in item or "name" in item
    return is_response or kind in _SILENT or (has_id and (_is_call(kind) or _is_output(kind)))


def read(item: Record) -> Iterator[BaseMessage]:
    kind, role = str(item.get("type")), item.get("role")
    if item.get("object") == "response":
        for inner in item["output"]:
            yield from read(inner)
    elif _is_call(kind):
        yield from _call(item)
    elif _is_output(kind):
        yield _output(item)
    elif role == "user":
        yield from user_said(item["content"])
    elif role == "assistant":
        yield from agent_said(item["content"])
    elif role and role_of(item, *_ROLES):
        yield SystemMessage(content_of(item["content"]))
    elif kind == "agent_message":
        yield from note(text_in(item.get("content")), "another agent")
