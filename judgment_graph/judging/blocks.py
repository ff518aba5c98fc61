"""The text that a model read in a message's content blocks, in any provider's shape. Media become markers."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from judgment_graph._util.text import escape, one_line, opening

LEFT_OUT = "[binary data]"
CALLS = ("tool_use", "tool_call", "function_call", "server_tool_use", "server_tool_call")
_UNSEEN = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningContent", "cachePoint")
_MEDIA = re.compile(r"(?:input_|output_)?(?:image|audio|video|media)(?:_url)?|(?:inline|file)_?[dD]ata")
_HOLDERS = ("search_result", "searchResult", "document", "file", "input_file", "resource", "text-plain", "content")
_LABELS = ("title", "name", "source", "url", "context")
_PAYLOAD_KEY = re.compile(r"data|bytes|base64|blob|b64|encrypted|signature|image|url|result", re.I)
_PAYLOAD = re.compile(r"(?:data:[^,]{0,100};base64,)?[\w+/=\n-]{200,}", re.A)


def is_result(block: object) -> bool:
    return isinstance(block, Mapping) and str(block.get("type")).endswith("tool_result")


def content_of_result(block: Mapping[str, Any]) -> object:
    return block.get("content", block.get("output", ""))


def _marker(kind: object) -> str:
    return opening("gap", block=one_line(str(kind), 30))[:-1] + "/>"


def without_payloads(value: object, key: str = "") -> object:
    if isinstance(value, Mapping):
        return {str(name): without_payloads(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_payloads(item, key) for item in value]
    encoded = isinstance(value, str) and _PAYLOAD_KEY.search(key) and _PAYLOAD.fullmatch(value)
    return LEFT_OUT if encoded or isinstance(value, bytes | bytearray) else value


def _held_text(kind: str, block: Mapping[str, Any]) -> str:
    """A document's or a search result's labels and text. One that is a file in another format gets a marker."""
    inner = next((block[key] for key in ("source", "resource") if isinstance(block.get(key), Mapping)), block)
    held = inner.get("data") if inner.get("type") == "text" else inner.get("content", inner.get("text"))
    labels = [escape(block[key]) for key in _LABELS if isinstance(block.get(key), str) and len(block[key]) < 2000]
    return "\n".join([*labels, _marker(kind) if held is None else text_of(held)])


def _kind_and_body(block: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    if block.get("type") is not None:
        return block["type"], block
    # Bedrock and Gemini name a block by its key.
    return next(((k, v) for k, v in block.items() if isinstance(v, Mapping) and len(block) <= 2), ("", block))


def is_unseen(block: object) -> bool:
    """Whether it is a model's reasoning, or something else that is no part of what it said."""
    return isinstance(block, Mapping) and (_kind_and_body(block)[0] in _UNSEEN or block.get("thought") is True)


def _block_text(block: object) -> str:
    if not isinstance(block, Mapping):
        return escape(str(block))
    if is_unseen(block):
        return ""
    kind, body = _kind_and_body(block)
    if isinstance(text := block.get("text", block.get("refusal")), str):
        return escape(text)
    if kind == "non_standard":
        return text_of(block.get("value", ""))
    if is_result(block):
        return text_of(content_of_result(block))
    is_block = "type" in block or any(key in body for key in ("source", "mime_type", "mimeType"))
    if is_block and _MEDIA.fullmatch(str(kind)):
        return _marker(kind)
    if is_block and kind in _HOLDERS:
        return _held_text(kind, body)
    return escape(json.dumps(without_payloads(block), ensure_ascii=False, default=str))


def text_of(content: object) -> str:
    """The escaped text of a string, a block or a list of either."""
    if isinstance(content, str):
        return escape(content.strip())
    blocks = content if isinstance(content, list) else [content]
    return "\n".join(filter(None, map(_block_text, blocks))).strip()
