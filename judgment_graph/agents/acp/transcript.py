"""What an agent says and does in one turn, as messages of a bounded size."""

from __future__ import annotations

import json
import re
import uuid
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from judgment_graph._util.text import clip, count, encodable, one_line
from judgment_graph.agents.acp.link import Json, as_object, as_objects
from judgment_graph.agents.history import cut_short

MAX_CALLS, ARGUMENT_CHARS, RESULT_CHARS, REPLY_CHARS = 200, 2000, 4000, 12_000
_MAX_ARGUMENTS = 10


def _text(value: object, limit: int) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return encodable(clip(text, limit)).replace("\0", "")


def _argument(value: object) -> Any:
    is_small = value is None or isinstance(value, bool) or (isinstance(value, int) and abs(value) < 2**53)
    return value if is_small else _text(value, ARGUMENT_CHARS)


@dataclass
class ToolCall:
    """One call, of which each update replaces some fields."""

    preamble: str = ""
    """What the agent said before it."""
    fields: Json = field(default_factory=dict)
    printed: str = ""
    """What its terminal showed. Codex reports a command's output only so."""
    status: str | None = None
    """`completed`, `failed` or `refused`, once it has ended."""
    refusal: str = ""

    @property
    def title(self) -> str:
        return one_line(str(self.fields.get("title") or self.fields.get("kind") or "a tool"), 300)

    def update(self, update: Json) -> None:
        self.fields |= {key: value for key, value in update.items() if value is not None}
        meta = as_object(update.get("_meta"))
        for key in ("terminal_output", "terminal_output_delta"):
            self.printed = clip(self.printed + str(as_object(meta.get(key)).get("data", "")), RESULT_CHARS)
        if code := as_object(meta.get("terminal_exit")).get("exit_code"):
            self.printed += f"\n[It exited with code {code}.]"

    def _result(self) -> str:
        parts = [
            f"Changed {item.get('path')}" if item.get("type") == "diff" else as_object(item.get("content")).get("text")
            for item in as_objects(self.fields.get("content"))
        ]
        raw, shown = self.fields.get("rawOutput"), "\n".join(str(part) for part in (*parts, self.printed) if part)
        return _text(self.refusal or (raw if isinstance(raw, str) and raw else shown or raw or ""), RESULT_CHARS)

    def messages(self) -> list[BaseMessage]:
        """The call and its result. The id is ours, since an agent may number its calls afresh in each turn."""
        id, named = f"call_{uuid.uuid4().hex}", self.fields.get("name") or self.fields.get("kind") or "tool"
        name = re.sub(r"[^\w-]", "_", str(named), flags=re.ASCII)[:64]
        given = list(as_object(self.fields.get("rawInput")).items())[:_MAX_ARGUMENTS]
        args = {"title": self.title} | {_text(key, 100): _argument(value) for key, value in given}
        asked = AIMessage(self.preamble, tool_calls=[{"name": name, "args": args, "id": id}], id=str(uuid.uuid4()))
        if self.status is None:
            return [asked, cut_short(id, name)]
        status = "success" if self.status == "completed" else "error"
        return [asked, ToolMessage(self._result(), tool_call_id=id, name=name, status=status, id=str(uuid.uuid4()))]


class Transcript:
    """Keeps the last `MAX_CALLS` calls of a turn, and the words after them."""

    def __init__(self) -> None:
        self.calls: deque[ToolCall] = deque(maxlen=MAX_CALLS)
        self.reply = ""
        self._made = 0

    def say(self, text: str) -> None:
        self.reply = _text(self.reply + text, REPLY_CHARS)

    def call_for(self, update: Json) -> ToolCall:
        """The call that an update or a request is about, brought up to date."""
        id, is_new = update.get("toolCallId"), update.get("sessionUpdate") != "tool_call_update"
        call = next((call for call in reversed(self.calls) if call.fields.get("toolCallId") == id), None)
        if call is None or (is_new and call.status):
            self.calls.append(call := ToolCall(clip(self.reply.strip(), RESULT_CHARS)))
            self.reply, self._made = "", self._made + 1
        call.update(update)
        return call

    def messages(self, reply: str) -> list[BaseMessage]:
        left_out = self._made - len(self.calls)
        note = f"[{count(left_out, 'earlier tool call')} of this turn not kept.]"
        return [
            *([AIMessage(note, id=str(uuid.uuid4()))] if left_out else []),
            *(message for call in self.calls for message in call.messages()),
            *([AIMessage(reply, id=str(uuid.uuid4()))] if reply else []),
        ]
