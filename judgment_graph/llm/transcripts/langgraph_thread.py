"""Threads and their states, as LangGraph's server and SDK return them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from judgment_graph.llm.transcripts.message_lists import read_messages
from judgment_graph.llm.transcripts.parts import Record, Transcript, mapping, transcript, without


def matches(record: Record) -> bool:
    if "messages" in record or "values" not in record:
        return False
    return "messages" in mapping(record["values"]) or "thread_id" in record or "checkpoint" in record


def _thread_id(record: Record) -> object:
    holders = (record, record.get("checkpoint"), mapping(record.get("config")).get("configurable"))
    return next(filter(None, (mapping(holder).get("thread_id") for holder in holders)), None)


def read(records: Sequence[Record]) -> Iterator[Transcript]:
    """A thread's history holds each of its states, and only the newest is read."""
    newest: dict[object, Record] = {}
    for number, record in enumerate(records):
        key = ("thread_id" not in record and _thread_id(record)) or number
        if key not in newest or (record.get("created_at") or "") > (newest[key].get("created_at") or ""):
            newest[key] = record
    for record in newest.values():
        state = {"messages": record["values"]} if isinstance(record["values"], list) else mapping(record["values"])
        if state.get("messages"):
            kept = {**state, **without(record, "values")}
            yield transcript(read_messages(state["messages"]), kept, id=_thread_id(record))
