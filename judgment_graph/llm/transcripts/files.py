"""Finding out which format a file is in, and handing it to that format's reader."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from judgment_graph._util.text import describe
from judgment_graph.llm.messages import to_messages
from judgment_graph.llm.transcripts import (
    atif,
    claude_code,
    codex_exec,
    codex_rollout,
    gemini_cli,
    inspect_log,
    langgraph_thread,
    mini_swe_agent,
    responses,
    swe_agent,
)
from judgment_graph.llm.transcripts.message_lists import is_message, read_messages
from judgment_graph.llm.transcripts.parts import Record, Transcript, mapping
from judgment_graph.storage.json_files import json_values, read_bytes, zipped_json

Found = Transcript | ValueError
"""A conversation, or why it cannot be read. One that is broken does not keep a caller from choosing another."""

_LOGS = {  # Many records make a conversation.
    "Claude Code": (claude_code.matches, claude_code.read),
    "Codex rollouts": (codex_rollout.matches, codex_rollout.read),
    "codex exec --json": (codex_exec.matches, codex_exec.read),
    "Gemini CLI": (gemini_cli.matches, gemini_cli.read),
    "LangGraph threads": (langgraph_thread.matches, langgraph_thread.read),
}
_DOCUMENTS = {  # One record holds whole conversations.
    "ATIF": (atif.matches, atif.read),
    "Inspect": (inspect_log.matches, inspect_log.read),
    "SWE-agent": (swe_agent.matches, swe_agent.read),
    "mini-swe-agent": (mini_swe_agent.matches, mini_swe_agent.read),
}
_FORMATS = (
    f"The formats are {', '.join([*_LOGS, *_DOCUMENTS])}, and messages of LangChain, OpenAI (chat or Responses), "
    "Anthropic or Bedrock Converse: in a list, one on each line, or under `messages`."
)


def _guarded(read: Callable[[Any], Iterable[Transcript]], value: object, failure: str) -> list[Found]:
    try:
        return list(read(value))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = str(error) if type(error) is ValueError else f"A field is missing or wrong ({describe(error, 300)})."
        return [ValueError(f"{failure} {cause}")]


def _log_formats(items: Sequence[object]) -> list[str]:
    records = [item for item in items if isinstance(item, Mapping)]
    return [name for name, (matches, _) in _LOGS.items() if any(map(matches, records))]


def _is_written_live(items: Sequence[object]) -> bool:
    return any(name != "LangGraph threads" for name in _log_formats(items))


def _plain(record: Record) -> Iterator[Transcript]:
    items = record["messages"]
    yield {**record, "messages": read_messages(items) if isinstance(items, list) else to_messages(items)}


def _of_record(item: object, where: str) -> list[Found]:
    record = mapping(item)
    for name, (matches, read) in _DOCUMENTS.items():
        if matches(record):
            return _guarded(read, record, f"{where} cannot be read as {name}.")
    if "messages" in record:
        return _guarded(_plain, record, f"{where} cannot be read.")
    return [ValueError(f"{where} is in no known format: {reprlib.repr(item)}. {_FORMATS}")]


def _is_conversation(item: object) -> bool:
    if isinstance(item, Mapping):
        return "messages" in item or any(matches(item) for matches, _ in _DOCUMENTS.values())
    return isinstance(item, list) and not is_message(item)


def _of_list(items: list[Any], where: str, nested: bool = False) -> list[Found]:
    if names := _log_formats(items):
        matches, read = _LOGS[names[0]]
        if names[1:] or any(_is_conversation(item) and not matches(mapping(item)) for item in items):
            return [ValueError(f"{where} mixes {names[0]} with another format. Give each a file of its own.")]
        return _guarded(read, items, f"{where} cannot be read as {names[0]}.")
    if not nested and any(map(_is_conversation, items)):
        found: list[Found] = []
        for number, item in enumerate(items, 1):
            place = f"{where}, record {number}," if len(items) > 1 else where
            if isinstance(item, list):
                found += _of_list(item, place, nested=True) if item else [{"messages": []}]
            else:
                found += _of_record(item, place)
        return found
    if not any(is_message(item) or responses.matches(mapping(item)) for item in items):
        return [ValueError(f"{where} is in no known format: {reprlib.repr(items[0])}. {_FORMATS}")]
    found = _of_record({"messages": items}, where)
    return [ValueError(f"{one} {_FORMATS}") if isinstance(one, ValueError) else one for one in found]


def transcripts_in(path: str) -> list[Found]:
    """What a file holds, which is nothing for an empty list or a session in which nothing was said."""
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        if not inspect_log.matches(log := inspect_log.log_of_archive(zipped_json(data, path, inspect_log.ARCHIVED))):
            raise ValueError(f"{path} is a zip archive, but not one of Inspect's. {_FORMATS}")
        return _of_record(log, path)
    try:
        values = json_values(data, path, _is_written_live)
    except ValueError as error:
        raise ValueError(f"{error} {_FORMATS}") from error
    items = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return _of_list(items, path) if items else []


def readable(found: Found) -> Transcript:
    if isinstance(found, ValueError):
        raise found
    return found


def read_transcripts(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Read each conversation in a file, whichever agent or harness saved it.

    The format is told from the content. It may be Claude Code, Codex, Gemini CLI, SWE-agent, mini-swe-agent, ATIF,
    Inspect, a LangGraph thread, or messages in the shape of LangChain, OpenAI, Anthropic or Bedrock.

    Args:
        path: A JSON or JSON Lines file, or Inspect's `.eval`, of at most 200 MB unpacked. `-` is standard input.

    Returns:
        One dict or more, each with LangChain `messages` and the record's other keys. A call is in an `AIMessage`'s
        `tool_calls`, and its output is a `ToolMessage`, whose `status` is `"error"` if it failed. A subagent's
        conversation comes later in the list than its parent's, whose id it has under `part_of`.

    Raises:
        ValueError: The file cannot be read, is in no known format, or holds no conversation.
    """
    if not (found := transcripts_in(name := os.fspath(path))):
        raise ValueError(f"{name} holds no messages. {_FORMATS}")
    return list(map(readable, found))
