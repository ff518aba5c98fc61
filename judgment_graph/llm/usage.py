"""Counting tokens. A call that reports no usage is estimated, never taken as free."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from typing_extensions import TypedDict

_CHARS_PER_TOKEN = 4
_CHARS_PER_MEDIA_BLOCK = 4_000


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    estimated_calls: int
    """Calls that reported no usage. The totals hold an estimate for each."""
    cost: float | None
    """In US dollars. `None` if the price of any call is unknown."""


def tokens(sent: int = 0, received: int = 0, estimated_calls: int = 0, cost: float | None = None) -> Usage:
    return Usage(
        input_tokens=sent,
        output_tokens=received,
        total_tokens=sent + received,
        estimated_calls=estimated_calls,
        cost=cost if sent or received else cost or 0.0,
    )


def total(parts: Iterable[Usage]) -> Usage:
    sent = received = estimated = 0
    cost: float | None = 0.0
    for part in parts:
        sent += part["input_tokens"]
        received += part["output_tokens"]
        estimated += part["estimated_calls"]
        price = part.get("cost", None if part["total_tokens"] else 0.0)  # A stored or a user's usage may lack it.
        cost = None if cost is None or price is None else cost + price
    return tokens(sent, received, estimated, cost)


def _chars(message: BaseMessage) -> int:
    content = message.content
    size = len(content if isinstance(content, str) else message.text)
    if not isinstance(content, str):  # An image's base64 is far longer than what the image costs.
        others = (block for block in content if isinstance(block, dict) and block.get("type") != "text")
        size += sum(min(len(str(block)), _CHARS_PER_MEDIA_BLOCK) for block in others)
    calls = vars(message).get("tool_calls")
    return size + (len(str(calls)) if calls else 0)


def _estimate(sent_chars: int, reply: BaseMessage) -> Usage:
    return tokens(sent_chars // _CHARS_PER_TOKEN + 1, _chars(reply) // _CHARS_PER_TOKEN + 1, estimated_calls=1)


def _reported(reply: BaseMessage) -> Usage | None:
    usage = reply.usage_metadata if isinstance(reply, AIMessage) else None
    # Some gateways fill in zeros, and no real call is free.
    if not usage or not (usage["total_tokens"] or usage["input_tokens"] or usage["output_tokens"]):
        return None
    sent = max(usage["input_tokens"], 0)
    return tokens(sent, max(usage["output_tokens"], usage["total_tokens"] - sent, 0))


def of_reply(prompt: Sequence[BaseMessage], reply: BaseMessage) -> Usage:
    return _reported(reply) or _estimate(sum(map(_chars, prompt)), reply)


def of_replies(earlier: Sequence[BaseMessage], new: Sequence[BaseMessage], meter: Meter | None = None) -> Usage:
    """The cost of the model replies among `new`, apart from those that `meter` has counted."""
    counted = meter.reply_ids if meter else set()
    replies = [(n, m) for n, m in enumerate(new) if isinstance(m, AIMessage) and m.id not in counted]
    # An agent may reword what its model said. Such a message reports nothing, and is counted already.
    reworded = len(counted - {message.id for message in new})
    unreported = [(n, m) for n, m in replies if _reported(m) is None][reworded:]
    return total(
        [*filter(None, (_reported(m) for _, m in replies)), *(of_reply([*earlier, *new[:n]], m) for n, m in unreported)]
    )


class Meter(BaseCallbackHandler):
    """Adds up every LangChain model call in its scope, those of tools and subagents included."""

    run_inline = True

    def __init__(self, outer: Meter | None) -> None:
        self._outer = outer
        self._prompts: dict[UUID, Sequence[BaseMessage]] = {}
        self._calls: dict[UUID, Usage] = {}
        self.reply_ids: set[str] = set()
        self.unpriced: set[str] = set()
        """The models whose calls have no known price."""
        self.cached = 0
        """Input tokens that a provider read from its cache. The totals hold them too."""

    @property
    def usage(self) -> Usage:
        return total(list(self._calls.values()))

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._prompts[run_id] = messages[0]

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self._prompts[run_id] = [HumanMessage(prompts[0])]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        prompt = self._prompts.pop(run_id, ())
        if response.generations and response.generations[0]:
            first = response.generations[0][0]
            reply = first.message if isinstance(first, ChatGeneration) else AIMessage(first.text)
            self._add(run_id, of_reply(prompt, reply), reply.id)
            details = (vars(reply).get("usage_metadata") or {}).get("input_token_details") or {}
            self.cached += details.get("cache_read") or 0

    def _add(self, run_id: UUID, usage: Usage, reply_id: str | None) -> None:
        self._calls[run_id] = usage
        if reply_id:
            self.reply_ids.add(reply_id)
        if self._outer is not None:
            self._outer._add(run_id, usage, reply_id)


# LangChain's get_usage_metadata_callback skips replies that have no usage, and adds a hook at every use.
_METER: ContextVar[Meter | None] = ContextVar("judgment_graph_meter", default=None)
register_configure_hook(_METER, inheritable=True)


@contextmanager
def metering() -> Iterator[Meter]:
    meter = Meter(_METER.get())
    token = _METER.set(meter)
    try:
        yield meter
    finally:
        _METER.reset(token)
