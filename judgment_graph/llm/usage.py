"""Counting tokens and dollars. A call that reports no usage is estimated, never taken as free."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from typing_extensions import TypedDict

from judgment_graph._util import effects
from judgment_graph.llm import prices
from judgment_graph.llm.prices import UNNAMED, Asked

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


def typical(parts: Sequence[Usage]) -> Usage:
    """An estimate for one more call like these."""
    spent, calls = total(parts), len(parts)
    cost = None if spent["cost"] is None else spent["cost"] / calls
    return tokens(spent["input_tokens"] // calls, spent["output_tokens"] // calls, 1, cost)


def estimated_tokens(chars: int) -> int:
    """About how many tokens a text of this length has, and at least one."""
    return chars // _CHARS_PER_TOKEN + 1


def _chars(message: BaseMessage) -> int:
    content = message.content
    size = len(content if isinstance(content, str) else message.text)
    if not isinstance(content, str):  # An image's base64 is far longer than what the image costs.
        others = (block for block in content if isinstance(block, dict) and block.get("type") != "text")
        size += sum(min(len(str(block)), _CHARS_PER_MEDIA_BLOCK) for block in others)
    calls = vars(message).get("tool_calls")
    return size + (len(str(calls)) if calls else 0)


def _reported(reply: BaseMessage) -> tuple[int, int] | None:
    usage = vars(reply).get("usage_metadata") or {}
    sent, received, both = (max(usage.get(f"{key}_tokens") or 0, 0) for key in ("input", "output", "total"))
    # Some gateways fill in zeros, and no real call is free.
    return (sent, max(received, both - sent)) if sent or received or both else None


def from_cache(reply: BaseMessage) -> bool:
    """Whether LangChain's own cache gave this reply, so that no provider was called."""
    return (vars(reply).get("usage_metadata") or {}).get("total_cost") == 0


def _of_call(sent_chars: int, reply: BaseMessage, asked: Asked = UNNAMED) -> Usage:
    reported = _reported(reply)
    sent, received = reported or (estimated_tokens(sent_chars), estimated_tokens(_chars(reply)))
    cost = 0.0 if from_cache(reply) else prices.price_of(reply, sent, received, asked)
    return tokens(sent, received, int(reported is None), cost)


def of_reply(prompt: Sequence[BaseMessage], reply: BaseMessage, asked: Asked = UNNAMED) -> Usage:
    return _of_call(0 if _reported(reply) else sum(map(_chars, prompt)), reply, asked)


def of_replies(earlier: Sequence[BaseMessage], new: Sequence[BaseMessage], meter: Meter | None = None) -> Usage:
    """The cost of the model replies among `new`, apart from those that `meter` has counted."""
    counted = set(meter.reply_ids) if meter else set()
    replies = [(n, m) for n, m in enumerate(new) if isinstance(m, AIMessage) and m.id not in counted]
    # An agent may reword what its model said. Such a message reports nothing, and is counted already.
    reworded = len(counted - {message.id for message in new})
    unreported = [(n, m) for n, m in replies if _reported(m) is None][reworded:]
    before = list(accumulate(map(_chars, new), initial=sum(map(_chars, earlier)))) if unreported else []
    return total(
        [*(_of_call(0, m) for _, m in replies if _reported(m)), *(_of_call(before[n], m) for n, m in unreported)]
    )


def _reply_in(response: LLMResult) -> BaseMessage | None:
    if not response.generations or not response.generations[0]:
        return None
    first = response.generations[0][0]
    return first.message if isinstance(first, ChatGeneration) else AIMessage(first.text)


def _withheld(error: BaseException) -> AIMessage | None:
    """The reply that OpenAI's client raises over, when it is cut by the cap or filtered. It is billed all the same."""
    completion: Any = getattr(error, "completion", None)
    if not hasattr(completion, "choices"):
        return None
    said = completion.model_dump(warnings=False)
    used, text = said["usage"] or {}, "".join(choice["message"]["content"] or "" for choice in said["choices"])
    return AIMessage(
        text,
        response_metadata={"model_name": said["model"], "service_tier": said.get("service_tier")},
        usage_metadata={
            "input_tokens": used.get("prompt_tokens") or 0,
            "output_tokens": used.get("completion_tokens") or 0,
            "total_tokens": used.get("total_tokens") or 0,
            "input_token_details": {"cache_read": (used.get("prompt_tokens_details") or {}).get("cached_tokens") or 0},
        },
    )


@dataclass(frozen=True)
class _Call:
    prompt: Sequence[BaseMessage] = ()
    asked: Asked = UNNAMED
    client: str = "a model"


class Meter(BaseCallbackHandler):
    """Adds up every LangChain model call in its scope, those of tools and subagents included.

    Any thread may read its attributes at any time, at no cost.
    """

    run_inline = True

    def __init__(self, outer: Meter | None) -> None:
        self._outer = outer
        self._lock = threading.Lock()
        self._started: dict[UUID, _Call] = {}
        self._counted: set[UUID] = set()
        self.usage = tokens()
        self.reply_ids: set[str] = set()
        self.unpriced: frozenset[str] = frozenset()
        """The models whose calls have no known price."""
        self.cached = 0
        """Input tokens that a provider read from its cache. The totals hold them too."""
        self.opened_from_cache = False
        """Whether the first reply came from LangChain's own cache."""

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        said, client = kwargs.get("metadata") or {}, serialized or {}
        url = (client.get("kwargs") or {}).get("openai_api_base")
        asked = Asked(said.get("ls_model_name"), said.get("ls_provider") if said.get("ls_model_name") else None, url)
        self._started[run_id] = _Call(messages[0], asked, client.get("name") or _Call.client)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompts[0])]], run_id=run_id, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> Any:
        self._count(run_id, _reply_in(response))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> Any:
        self._count(run_id, _withheld(error))

    def _count(self, run_id: UUID, reply: BaseMessage | None) -> None:
        call = self._started.pop(run_id, _Call())
        if reply is not None and run_id not in self._counted:
            name = next(iter(prices.model_names(reply, call.asked)), call.client)
            self._add(run_id, of_reply(call.prompt, reply, call.asked), reply, name)

    def _add(self, run_id: UUID, usage: Usage, reply: BaseMessage, name: str) -> None:
        with self._lock:
            if run_id in self._counted:  # An outer meter hears of a call from LangChain, and from the inner one.
                return
            self.opened_from_cache |= not self._counted and from_cache(reply)
            self._counted.add(run_id)
            if usage["cost"] is None:  # First, so that whoever reads an unknown cost finds the name.
                self.unpriced |= {name}
            self.usage = total([self.usage, usage])
            self.cached += prices.input_detail(reply, "cache_read")
            if reply.id:
                self.reply_ids.add(reply.id)
        if self._outer is not None:
            self._outer._add(run_id, usage, reply, name)


class _AwaitingMeter(Meter):
    """For an event loop, while the price list is unread: it waits for the list without blocking the loop."""

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        await self._count_when_ready(run_id, _reply_in(response))

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        await self._count_when_ready(run_id, _withheld(error))

    async def _count_when_ready(self, run_id: UUID, reply: BaseMessage | None) -> None:
        if reply is not None:
            await effects.arun(prices.ready_for([reply], self._started.get(run_id, _Call()).asked))
        self._count(run_id, reply)


def _new_meter(outer: Meter | None) -> Meter:
    with suppress(RuntimeError):  # There is no event loop.
        if not prices.loaded() and asyncio.get_running_loop():
            return _AwaitingMeter(outer)
    return Meter(outer)


# LangChain's get_usage_metadata_callback skips replies that have no usage, and adds a hook at every use.
_METER: ContextVar[Meter | None] = ContextVar("judgment_graph_meter", default=None)
register_configure_hook(_METER, inheritable=True)


@contextmanager
def metering() -> Iterator[Meter]:
    meter = _new_meter(_METER.get())
    token = _METER.set(meter)
    try:
        yield meter
    finally:
        _METER.reset(token)
