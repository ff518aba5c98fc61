"""mini-swe-agent's trajectories. Without tool calling, a command is in the reply, and its output in the user's role."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from judgment_graph.llm.transcripts.message_lists import read_messages
from judgment_graph.llm.transcripts.parts import (
    Record,
    Transcript,
    agent_said,
    call,
    call_ids,
    content_of,
    dated,
    mapping,
    note,
    result,
    role_of,
    text_in,
    transcript,
    without,
)

_COMMAND = re.compile(
    r"```(?:bash|mswea_bash_command)[ \t\r]*\n(.*?)(?:\n```|\Z)|<mswea_bash_command>(.*?)(?:</mswea_bash_command>|\Z)",
    re.S,
)
_CODE = re.compile(
    r"\s*(?:<exception>.*?</exception>\s*)?<returncode>(-?\d{1,10})<|Observation: \{.*'returncode': (-?\d{1,10})[,}]",
    re.S,
)
_TIMED_OUT = "The last command <command>"
_FROM_USER = ("Interrupted by user:", "The user added a new task:", "Command not executed. The user rejected")


def _is_own(message: Record) -> bool:
    extra = mapping(message.get("extra"))
    is_output = message.get("role") == "user" and _CODE.match(text_in(message.get("content")))
    return bool(is_output or extra.keys() & {"actions", "raw_output", "exit_status"})


def matches(record: Record) -> bool:
    if not isinstance(record.get("messages"), list):
        return False
    is_named = str(record.get("trajectory_format")).startswith("mini-swe-agent")
    return is_named or any(_is_own(mapping(message)) for message in record["messages"][1:])


def _reply(item: Record, number: int) -> list[BaseMessage]:
    if "role" not in item or item.get("tool_calls"):
        return read_messages([without(item, "extra", "created_at")])
    if "actions" in (extra := mapping(item.get("extra"))):
        commands = [action["command"] for action in extra["actions"]]
    else:  # A reply with several commands is refused, and none of them runs.
        commands = ["".join(found).strip() for found in _COMMAND.findall(text_in(item.get("content")))]
        commands = commands if len(commands) == 1 else []
    calls = [call(f"step_{number}_{n}", "bash", {"command": command}) for n, command in enumerate(commands)]
    return agent_said(item.get("content"), calls)


def _answer(item: Record, waiting: list[str]) -> list[BaseMessage]:
    """What follows a reply. `waiting` holds the ids of its calls that have no result yet."""
    extra, content = mapping(item.get("extra")), item.get("content", item.get("output"))
    text, id = text_in(content), item.get("tool_call_id") or item.get("call_id")
    stated = _CODE.match(text)
    code = extra.get("returncode", stated and int(stated[1] or stated[2]))
    if str(extra.get("interrupt_type")).startswith("User") or "actions" in extra or text.startswith(_FROM_USER):
        waiting.clear()
        return [HumanMessage(content_of(content))]
    is_output = waiting and "interrupt_type" not in extra and extra.get("exit_status", "Submitted") == "Submitted"
    if not (id or is_output or code is not None):
        return note(content)
    id = id or next(iter(waiting), "")
    waiting[:] = [other for other in waiting if other != id]
    return [result(id, content, bool(code) if code is not None else text.startswith(_TIMED_OUT) or None)]


def _messages(items: Sequence[Record]) -> Iterator[BaseMessage]:
    waiting: list[str] = []
    begun = False
    for number, item in enumerate(items, 1):
        role = "role" in item and role_of(item, "system", "developer", "user", "assistant", "tool", "exit")
        if role == "assistant" or item.get("object") == "response":
            new, begun = _reply(item, number), True
            waiting = call_ids(new)
        elif begun or item.get("extra"):
            new = _answer(item, waiting)
        else:
            new = read_messages([item])
        yield from dated(new, mapping(item.get("extra")).get("timestamp") or item.get("timestamp"))


def read(record: Record) -> Iterator[Transcript]:
    outcome = mapping(record.get("info")).get("exit_status")
    messages = list(_messages(record["messages"]))
    yield transcript(messages, record, outcome=outcome, error=outcome != "Submitted" and outcome)
