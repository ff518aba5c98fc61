"""Turning messages, in the forms that people save them in, into LangChain messages."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.messages.tool import invalid_tool_call, tool_call

from judgment_graph._util.text import describe

_MARK = "judgment"
Origin = Literal["goal", "feedback", "person"]


def our_message(origin: Origin, text: str, id: str | None = None) -> HumanMessage:
    """A user-role message that the loop wrote. Providers are not sent the mark."""
    return HumanMessage(text, id=id, additional_kwargs={_MARK: origin})


def origin_of(message: BaseMessage) -> str | None:
    return message.additional_kwargs.get(_MARK) if isinstance(message, HumanMessage) else None


def with_calls(content: Any, calls: Sequence[Mapping[str, Any]], id: str | None) -> AIMessage:
    """Make a reply with calls in OpenAI's shape. Broken arguments make an invalid call, where LangChain raises."""
    valid, invalid = [], []
    for call in calls:
        name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
        try:
            args = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            args = None
        if isinstance(args, dict):
            valid.append(tool_call(name=name, args=args, id=call.get("id")))
        else:
            invalid.append(invalid_tool_call(name=name, args=str(arguments), id=call.get("id")))
    return AIMessage(content, tool_calls=valid, invalid_tool_calls=invalid, id=id)


def _from_mapping(item: Mapping[str, Any]) -> BaseMessage:
    if isinstance(item.get("data"), Mapping) and "type" in item:  # From messages_to_dict.
        item = {**item["data"], "type": item["type"]}
    if item.get("type") == "function_call":  # This and the next two are items of OpenAI's Responses API.
        return with_calls("", [{"id": item.get("call_id"), "function": item}], None)
    if item.get("type") == "function_call_output":
        return ToolMessage(item["output"], tool_call_id=item["call_id"])
    if item.get("type") == "reasoning":
        return AIMessage("")
    if "lc" in item:
        return convert_to_messages([dict(item)])[0]
    fields = {key: value for key, value in item.items() if value is not None}
    role = fields.pop("role", None) or fields.get("type")
    if not isinstance(role, str):
        raise ValueError("it has no 'role' or 'type'")
    fields.pop("type", None)
    role = role.strip().lower().removesuffix("messagechunk")
    if role not in ("assistant", "ai") and "content" not in item:
        raise ValueError("it has no 'content'")
    content = fields.pop("content", fields.get("refusal", ""))
    if not isinstance(content, str) and not (
        isinstance(content, list) and all(isinstance(block, str | dict) for block in content)
    ):
        content = json.dumps(content, ensure_ascii=False, default=str)
    calls = fields.get("tool_calls") or ([{"function": fields["function_call"]}] if "function_call" in fields else [])
    if role in ("assistant", "ai"):
        if calls and all("function" in call for call in calls):
            return with_calls(content, calls, fields.get("id"))
        return AIMessage(content, **{key: value for key, value in fields.items() if key in AIMessage.model_fields})
    if role == "tool":
        fields.setdefault("tool_call_id", "")
    return convert_to_messages([{**fields, "role": role, "content": content}])[0]


def to_message(item: Any) -> BaseMessage:
    if isinstance(item, BaseMessage):
        return item
    return _from_mapping(item) if isinstance(item, Mapping) else convert_to_messages([item])[0]


@contextmanager
def unreadable(number: int, item: object) -> Iterator[None]:
    """Turn a failure to convert an item into a `ValueError` that names it."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
        cause = describe(error, 300).partition(" For troubleshooting")[0]
        raise ValueError(f"Message {number} cannot be read ({cause}): {reprlib.repr(item)}") from error


def to_messages(items: object) -> list[BaseMessage]:
    """Convert a list of messages, one message or `None`. Raises `ValueError` naming the first that is unreadable."""
    if items is None:
        return []
    if isinstance(items, str | BaseMessage | Mapping):
        items = [items]
    if not isinstance(items, list | tuple):
        raise ValueError(f"messages must be a list, got {reprlib.repr(items)}.")
    messages = []
    for number, item in enumerate(items, 1):
        if BaseMessage in type(item).__mro__:  # Every step passes its history, and pydantic's `isinstance` is slow.
            messages.append(item)
            continue
        with unreadable(number, item):
            messages.append(to_message(item))
    return messages


def last_reply(messages: Sequence[BaseMessage]) -> AIMessage | None:
    """The agent's last message that has any text."""
    return next((m for m in reversed(messages) if isinstance(m, AIMessage) and m.content and m.text.strip()), None)
