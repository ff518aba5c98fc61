"""Claude Code's session files, and its output under `--output-format stream-json`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from judgment_graph.llm.transcripts.anthropic import from_blocks
from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    blocks_of,
    content_of,
    dated,
    mapping,
    note,
    summary,
    transcript,
    with_rewound,
)
from judgment_graph.llm.transcripts.user_role import user_said


def matches(record: Record) -> bool:
    kind = record.get("type")
    if kind in ("user", "assistant"):
        return "content" in mapping(record.get("message")) and "content" not in record
    return kind in ("file-history-snapshot", "queue-operation") or (kind == "summary" and "leafUuid" in record)


def _chains(records: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """The records of each session and subagent, each once: resuming and branching write them again."""
    chains: dict[tuple[str, str], list[Record]] = {}
    agents: dict[tuple[str, object], str] = {}
    session = ""
    for record in records:
        session = record.get("sessionId") or record.get("session_id") or session
        uuid, agent = record.get("uuid"), record.get("parent_tool_use_id") or ""
        if uuid and (session, uuid) in agents:
            continue
        if record.get("isSidechain"):  # Older versions name no agent, so the first record of its chain does.
            agent = record.get("agentId") or agents.get((session, record.get("parentUuid"))) or uuid or "subagent"
        if uuid:
            agents[session, uuid] = agent
        chains.setdefault((session, agent), []).append(record)
    return chains


def _new_blocks(content: object, seen: set[tuple[str, str]]) -> Iterator[Record]:
    for block in blocks_of(content):
        id = block.get("tool_use_id") or block.get("id")
        if not id or (block["type"], id) not in seen:
            yield block
        if id:
            seen.add((block["type"], id))


def _messages(record: Record, seen: set[tuple[str, str]]) -> list[BaseMessage]:
    kind, message, attached = record.get("type"), mapping(record.get("message")), mapping(record.get("attachment"))
    if attached.get("type") == "queued_command":  # What arrived while the agent was at work.
        return (user_said if attached.get("commandMode", "prompt") == "prompt" else note)(attached.get("prompt"))
    if kind not in ("user", "assistant"):
        return []
    blocks = list(_new_blocks(message["content"], seen))
    if record.get("isCompactSummary"):
        return summary(blocks)
    if record.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
        return note(blocks)
    if record.get("isMeta"):
        return list(from_blocks(kind, blocks, lambda blocks: []))
    is_typed = mapping(record.get("origin")).get("kind", "human") == "human" and not record.get("isSynthetic")
    return list(from_blocks(kind, blocks, user_said if is_typed else note))


def _joined(first: AIMessage, second: AIMessage) -> AIMessage:
    return AIMessage(
        content_of([*blocks_of(first.content), *blocks_of(second.content)]),
        tool_calls=first.tool_calls + second.tool_calls,
        invalid_tool_calls=first.invalid_tool_calls + second.invalid_tool_calls,
        additional_kwargs=first.additional_kwargs,
    )


def _conversation(records: Sequence[Record]) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The messages, and those that were rewound. A prompt with the same parent as an earlier one replaces it."""
    messages: list[BaseMessage] = []
    rewound: list[BaseMessage] = []
    prompts: dict[str, int] = {}
    seen: set[tuple[str, str]] = set()
    reply = None
    for record in records:
        if not (new := dated(_messages(record, seen), record.get("timestamp"))):
            continue
        parent, id = record.get("parentUuid"), mapping(record.get("message")).get("id")
        if parent and record["type"] == "user" and isinstance(new[0], HumanMessage):
            if (start := prompts.get(parent)) is not None:
                rewound += messages[start:]
                del messages[start:]
                prompts = {key: position for key, position in prompts.items() if position < start}
            prompts[parent] = len(messages)
        if id and id == reply and isinstance(last := messages[-1], AIMessage) and isinstance(new[0], AIMessage):
            messages[-1] = _joined(last, new[0])  # Each block of a reply has a record of its own.
            del new[0]
        messages += new
        reply = id
    return messages, rewound


def _error(records: Sequence[Record]) -> object:
    last = next((record for record in reversed(records) if record.get("type") == "result"), {})
    return last.get("is_error") and (last.get("result") or last.get("subtype"))


def read(records: Sequence[Record]) -> Iterator[Transcript]:
    for (session, agent), chain in sorted(_chains(records).items(), key=lambda item: bool(item[0][1])):
        messages, rewound = _conversation(chain)
        if messages:
            id, whole = f"{session}/{agent}" if agent else session, {"part_of": session} if agent else {}
            yield from with_rewound(transcript(messages, whole, id=id, error=_error(chain)), rewound)
