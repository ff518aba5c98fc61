"""The Agent Trajectory Interchange Format, which Harbor writes."""

from __future__ import annotations

from collections.abc import Iterator

from langchain_core.messages import BaseMessage, SystemMessage

from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    call,
    content_of,
    dated,
    exited,
    mapping,
    note,
    role_of,
    text_in,
    transcript,
    without,
)
from judgment_graph.llm.transcripts.responses import codex_result
from judgment_graph.llm.transcripts.user_role import user_said


def matches(record: Record) -> bool:
    return str(record.get("schema_version")).startswith("ATIF") and "steps" in record


def _result(id: str, observed: Record, step: Record) -> BaseMessage:
    """A call's result. The format has no field for a failure, so Harbor's converters put that under `extra`."""
    shared, content = mapping(step.get("extra")), observed.get("content")
    extra = {**shared, **mapping(mapping(shared.get("tool_call_details")).get(id)), **mapping(observed.get("extra"))}
    holders = (extra, *(mapping(extra.get(key)) for key in ("metadata", "tool_metadata", "tool_result_metadata")))
    if (code := next((h["exit_code"] for h in holders if type(h.get("exit_code")) is int), None)) is not None:
        return exited(id, text_in(content), code)
    flags = (holder.get(key) for holder in holders for key in ("tool_result_is_error", "is_error"))
    return codex_result(id, content, next((bool(flag) for flag in flags if flag is not None), None))


def _messages(step: Record, number: int) -> Iterator[BaseMessage]:
    said, results = step.get("message"), mapping(step.get("observation")).get("results") or []
    calls = [call(c["tool_call_id"], c["function_name"], c.get("arguments")) for c in step.get("tool_calls") or ()]
    if (source := role_of(step, "system", "user", "agent", key="source")) == "agent":
        yield from agent_said(said, calls)
    elif source == "user":
        yield from (note if mapping(step.get("extra")).get("is_sidechain") else user_said)(said)
    elif said:
        yield SystemMessage(content_of(said))
    named = {observed.get("source_call_id") for observed in results}
    unanswered = [made["id"] for made in calls if made["id"] not in named]
    unnamed = sum(not observed.get("source_call_id") for observed in results)
    waiting = unanswered[-unnamed:]  # One screen of a terminal may answer several commands.
    for observed in results:
        if id := observed.get("source_call_id") or (waiting and waiting.pop(0)):
            yield _result(id, observed, step)
        elif source == "agent" and observed.get("content"):
            yield _result(f"step_{number}", observed, step)
        else:
            yield from note(observed.get("content"))


def read(record: Record) -> Iterator[Transcript]:
    steps = enumerate(record["steps"], 1)
    messages = [message for n, step in steps for message in dated(_messages(step, n), step.get("timestamp"))]
    id = record.get("trajectory_id") or record.get("session_id")
    yield transcript(messages, without(record, "steps", "subagent_trajectories"), id=id)
    for inner in record.get("subagent_trajectories") or ():
        yield from ({"part_of": id} | found for found in read(inner))
