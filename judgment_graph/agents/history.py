"""What an agent is given, and which of the messages that it returns are new."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from judgment_graph.deciding import feedback
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.prompts import Prompts

BRIEF_ID = "judgment-brief"


def brief(prompts: Prompts, judgment: Judgment, messages: Sequence[BaseMessage]) -> str | None:
    """The system text: the lessons, and the goal unless a message that the agent will see states it."""
    stated_in, lessons = judgment["run"]["goal_message"], (judgment["context"] or {}).get("text")
    is_stated = stated_in and any(message.id == stated_in for message in messages)
    goal = None if is_stated else feedback.goal_statement(prompts, "brief", judgment)
    return "\n\n".join(filter(None, (lessons, goal))) or None


def with_system(messages: Sequence[BaseMessage], system: BaseMessage) -> list[BaseMessage]:
    """Add a system message after any that lead the history. Some providers take them nowhere else."""
    at = next((n for n, message in enumerate(messages) if message.type != "system"), len(messages))
    return [*messages[:at], system, *messages[at:]]


def _without_echo(given: Sequence[BaseMessage], returned: list[BaseMessage]) -> list[BaseMessage]:
    """Drop the given messages, which an agent that converts them to another format returns under other ids."""
    echoed = len(returned) >= len(given) and all(
        (new.type, new.text) == (old.type, old.text) for old, new in zip(given, returned, strict=False)
    )
    return returned[len(given) :] if echoed else returned


def new_messages(given: Sequence[BaseMessage], returned: list[BaseMessage]) -> list[BaseMessage]:
    """Those of the returned messages that the agent wrote, each with an id."""
    known = {BRIEF_ID, *(message.id for message in given)}
    return [
        message if message.id else message.model_copy(update={"id": str(uuid.uuid4())})
        for message in _without_echo(given, returned)
        if not isinstance(message, RemoveMessage) and (message.id is None or message.id not in known)
    ]


def rewritten(
    history: Sequence[BaseMessage], returned: list[BaseMessage], new: list[BaseMessage], *, whole: bool
) -> list[BaseMessage]:
    """The update that carries over an agent's changes to `history`, and its new messages.

    `whole` says that `returned` is the agent's entire history, so that what it lacks was removed.
    """
    old = {message.id: message for message in history}
    kept = [message for message in returned if message.id in old]
    cleared = any(message.id == REMOVE_ALL_MESSAGES for message in returned)
    if cleared or (whole and 0 < len(kept) < len(old)):
        wanted = {message.id for message in (*kept, *new)}
        ordered = [m for m in returned if (m.id is None or m.id in wanted) and not isinstance(m, RemoveMessage)]
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *ordered]
    return [*(message for message in kept if message != old[message.id]), *new]


def unanswered_calls(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A result for each tool call that an error cut short. Providers refuse a history without them."""
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    last = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    return [
        cut_short(call["id"], call["name"])
        for call in (last.tool_calls if last else [])
        if call["id"] and call["id"] not in answered
    ]


def cut_short(call_id: str, tool: str) -> ToolMessage:
    """The result of a tool call that never returned."""
    text = "Error: the run stopped during this call. It may or may not have taken effect."
    return ToolMessage(text, tool_call_id=call_id, name=tool, status="error", id=str(uuid.uuid4()))
