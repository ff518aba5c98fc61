"""Gemini CLI's saved chats: one JSON document, or in later versions a log of changes to one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from langchain_core.messages import BaseMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    as_json,
    blocks_of,
    call,
    call_ids,
    dated,
    exited,
    mapping,
    result,
    text_in,
    transcript,
    with_rewound,
    without,
)
from judgment_graph.llm.transcripts.user_role import user_said

_KINDS = ("user", "gemini", "info", "error", "warning")
_EXIT = re.compile(r"^Exit Code: (-?\d{1,10})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*\s*\Z", re.M)
_FILES_FOLLOW = "--- Content from referenced files ---"
_AFTER_SUMMARY = "Got it. Thanks for the additional context!"


@dataclass
class _Chat:
    header: Record
    entries: dict[object, Record] = field(default_factory=dict)
    rewound: list[Record] = field(default_factory=list)


def matches(record: Record) -> bool:
    entries = record.get("messages", [])
    is_chat = "sessionId" in record and ("projectHash" in record or "startTime" in record) and isinstance(entries, list)
    return is_chat and all(mapping(entry).get("type") in _KINDS and "role" not in entry for entry in entries)


def _chats(records: Sequence[Record]) -> list[_Chat]:
    """An entry is written again as it changes. A new history only adds: it lacks what was compressed or masked."""
    chats: list[_Chat] = []
    for record in records:
        if "sessionId" in record and not (chats and chats[-1].header["sessionId"] == record["sessionId"]):
            chats.append(_Chat(without(record, "messages")))
        entries = chats[-1].entries
        if "$rewindTo" in record:
            kept = list(entries).index(record["$rewindTo"]) if record["$rewindTo"] in entries else 0
            chats[-1].rewound += [entries.pop(id) for id in list(entries)[kept:]]
        elif record.get("type") in _KINDS:
            entries[record.get("id", len(entries))] = record
        for entry in record.get("$set", record).get("messages", ()):
            entries.setdefault(entry.get("id", len(entries)), entry)
    return chats


def _result(id: str, name: object, parts: object, status: object = None) -> BaseMessage:
    """A command that exits with an error still has the status `success`. `parts` may answer other calls too."""
    answers = [part["functionResponse"] for part in blocks_of(parts) if "functionResponse" in part]
    own = (answer.get("response") for answer in answers if answer.get("id", id) == id or len(answers) == 1)
    response = mapping(next(own, None))
    said = response.get("error") or response.get("output", response or "")
    text = "\n".join(filter(None, [said if isinstance(said, str) else as_json(said), text_in(parts)]))
    text = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if name == "run_shell_command" and (ended := _EXIT.search(text)):
        return exited(id, text[: ended.start()].removesuffix("Error: (none)\n"), int(ended[1]))
    return result(id, text, bool(response.get("error")) or status in ("error", "cancelled"))


def _words(parts: Sequence[Record]) -> list[Record]:
    """Files that a prompt names with `@` follow it."""
    own = (part for part in parts if not part.keys() & {"functionCall", "functionResponse"})
    return list(takewhile(lambda part: text_in(part).strip() != _FILES_FOLLOW, own))


def _of_entry(entry: Record, called: set[str], answered: set[str]) -> Iterator[BaseMessage]:
    """A call may be both in `toolCalls` and a part of the content, and so may its result."""
    parts = blocks_of(entry.get("content"))
    in_content = (part["functionCall"] for part in parts if "functionCall" in part)
    calls = entry.get("toolCalls") or [made for made in in_content if made.get("id") not in called]
    new = {made.get("id") or f"call_{number}": made for number, made in enumerate(calls, len(called))}
    called.update(new)
    answers = [part for part in parts if "functionResponse" in part]
    if entry["type"] == "gemini":
        yield from agent_said(_words(parts), [call(id, made["name"], made.get("args")) for id, made in new.items()])
    elif entry["type"] == "user" and not answers:
        yield from user_said(_words(parts))
    for id, made in new.items():
        if made.get("result") or made.get("status") in ("success", "error", "cancelled"):
            answered.add(id)
            yield _result(id, made["name"], made.get("result") or made.get("resultDisplay"), made.get("status"))
    for part in answers:
        if (id := part["functionResponse"].get("id", "")) not in answered:
            answered.add(id)
            yield _result(id, part["functionResponse"].get("name"), part)


def _messages(entries: Iterable[Record]) -> list[BaseMessage]:
    """After a summary, the latest turns are saved once more under new ids."""
    messages: list[BaseMessage] = []
    called: set[str] = set()
    answered: set[str] = set()
    said, copying = {"", _AFTER_SUMMARY}, False
    for entry in entries:
        new = list(_of_entry(entry, called, answered))
        copying = copying and all(message.text in said and not call_ids([message]) for message in new)
        if not copying:
            messages += dated(new, entry.get("timestamp"))
            said.update(message.text for message in new)
            copying = any(message.additional_kwargs.get("lc_source") == "summarization" for message in new)
    return messages


def read(records: Sequence[Record]) -> Iterator[Transcript]:
    for chat in _chats(records):
        if (messages := _messages(chat.entries.values())) or chat.rewound:
            yield from with_rewound(
                transcript(messages, chat.header, id=chat.header["sessionId"]), _messages(chat.rewound)
            )
