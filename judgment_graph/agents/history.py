"""What an agent did to the conversation, as an update that leaves it valid for a provider."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES


def with_new_id(message: BaseMessage) -> BaseMessage:
    """A copy that `add_messages` will append."""
    return message.model_copy(update={"id": str(uuid.uuid4())})


def _calls(message: BaseMessage) -> list[str | None]:
    if not isinstance(message, AIMessage):
        return []
    return [call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)]


def _with_own_ids(given: Sequence[BaseMessage], returned: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The returned messages, in which an id that was given means that message, and every other has one of its own.

    An agent that converts messages to another format returns them under other ids. Another numbers its replies
    afresh at each call, and they would take the places of earlier ones.
    """
    if len(returned) >= len(given) > 0 and all(
        (new.type, new.text) == (old.type, old.text) for old, new in zip(given, returned, strict=False)
    ):
        start = len(given)
        earlier = [new if new.id == old.id else old for old, new in zip(given, returned, strict=False)]
    else:
        start = next((n + 1 for n, message in enumerate(returned) if given and message.id == given[-1].id), 0)
        earlier = [message if message.id else with_new_id(message) for message in returned[:start]]
    known = {message.id: message for message in given}
    last = next((message for message in reversed(returned[start:]) if isinstance(message, AIMessage)), None)
    may_edit = not start and (last is None or last.id not in known)
    seen, own = {message.id for message in earlier}, []
    for message in returned[start:]:
        old = known.get(message.id)
        is_ours = old is not None and message.type == old.type and message.type in ("human", "system")
        is_edit = old is not None and may_edit and message.type == old.type and _calls(message) == _calls(old)
        is_edit &= getattr(message, "tool_call_id", None) == getattr(old, "tool_call_id", None)
        clashes = message.id in seen or (old is not None and not is_ours and not is_edit)
        own.append(with_new_id(message) if message.type != "remove" and (clashes or not message.id) else message)
        seen.add(message.id)
    return [*earlier, *own]


def in_order(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The conversation with each tool result directly after its call, as providers demand."""
    groups: list[list[BaseMessage]] = []
    callers: dict[str | None, list[BaseMessage]] = {}
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in callers:
            callers[message.tool_call_id].append(message)
        else:
            groups.append([message])
            callers |= dict.fromkeys(_calls(message), groups[-1])
    return [message for group in groups for message in group]


def with_every_result(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The conversation, with a result for each call that a run left behind when it was dropped."""
    answered, whole = {m.tool_call_id for m in messages if isinstance(m, ToolMessage)}, []
    for message in messages:
        calls = message.tool_calls if isinstance(message, AIMessage) else ()
        whole += [message, *(cut_short(c["id"], c["name"]) for c in calls if c["id"] and c["id"] not in answered)]
    return whole


def after_attempt(
    given: Sequence[BaseMessage], returned: Sequence[BaseMessage], *, whole: bool = False, removed: bool = False
) -> list[BaseMessage]:
    """The conversation as the agent left it.

    Args:
        given: What it was given.
        returned: What it returned: all the messages, or only its new ones.
        whole: If `returned` has any of the given messages, it has all that the agent kept.
        removed: The agent is known to have removed messages, perhaps every one that it was given.
    """
    returned, known = _with_own_ids(given, returned), {message.id: message for message in given}
    cleared = any(message.id == REMOVE_ALL_MESSAGES for message in returned)
    gone = {message.id for message in returned if isinstance(message, RemoveMessage)}
    returned = [message for message in returned if not isinstance(message, RemoveMessage)]
    kept = {message.id: message for message in returned if message.id in known}
    summarized = bool(kept) and returned[0].id not in known and given[-1].id in kept
    if cleared or summarized or (whole and (kept or removed)):
        return returned
    earlier = [kept.get(message.id, message) for message in given if message.id not in gone]
    return [*earlier, *(message for message in returned if message.id not in known)]


def new_in(after: Sequence[BaseMessage], before: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The messages that an attempt added."""
    known = {message.id for message in before}
    return [message for message in after if message.id not in known]


def update_for(before: Sequence[BaseMessage], after: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The shortest update for `add_messages` that turns one conversation into the other."""
    remaining = {message.id for message in after}
    kept = [message for message in before if message.id in remaining]
    if [message.id for message in after[: len(kept)]] != [message.id for message in kept]:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *after]
    removals = [RemoveMessage(message.id) for message in before if message.id and message.id not in remaining]
    edits = [new for old, new in zip(kept, after, strict=False) if new is not old and new != old]
    return [*removals, *edits, *after[len(kept) :]]


def unanswered_calls(messages: Sequence[BaseMessage], *, stopped: bool) -> list[BaseMessage]:
    """Results for the last reply's malformed calls and, if the agent was `stopped`, for those that never returned."""
    at = next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), None)
    if at is None or not isinstance(last := messages[at], AIMessage):
        return []
    answered = {None, "", *(message.tool_call_id for message in messages[at:] if isinstance(message, ToolMessage))}
    malformed = "Error: the arguments of this call were malformed, so it was not made."
    return [
        *(cut_short(c["id"] or "", c["name"]) for c in last.tool_calls if stopped and c["id"] not in answered),
        *(_failure(c["id"] or "", c["name"], malformed) for c in last.invalid_tool_calls if c["id"] not in answered),
    ]


def _failure(call_id: str, tool: str | None, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call_id, name=tool, status="error", id=str(uuid.uuid4()))


def cut_short(call_id: str, tool: str) -> ToolMessage:
    """The result of a tool call that never returned."""
    return _failure(call_id, tool, "Error: the run stopped during this call. It may or may not have taken effect.")
