"""What one model call costs in US dollars, by the list prices that genai-prices ships with. Nothing is fetched."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

_GATEWAY_CLIENTS = ("openai", "anthropic")
_LOCAL_CLIENTS = ("ollama", "llamacpp", "huggingface")


@dataclass(frozen=True)
class Asked:
    """Whom a call went to, as far as its client says."""

    model: str | None = None
    provider: str | None = None
    url: str | None = None


UNNAMED = Asked()
_read = threading.Event()


def loaded() -> bool:
    """Whether the price list is in memory. Reading it takes a third of a second, so it waits for a named model."""
    return _read.is_set()


def _price_list() -> DataSnapshot:
    from genai_prices.data_snapshot import get_snapshot

    price_list = get_snapshot()
    _read.set()
    return price_list


def model_names(reply: BaseMessage, asked: Asked) -> list[str]:
    """The model's names, the reply's own first: the one asked for may be an alias, or the name of a deployment."""
    said = [reply.response_metadata.get(key) for key in ("model_name", "model", "model_id")]
    return list(dict.fromkeys(name for name in (*said, asked.model) if name and isinstance(name, str)))


def ready_for(replies: Iterable[BaseMessage], asked: Asked = UNNAMED) -> Steps[None]:
    """Read the price list now if these replies will need it, so that pricing them blocks no event loop."""
    if not loaded() and any(model_names(reply, asked) for reply in replies):
        yield from effects.offload(_price_list)


def input_detail(reply: BaseMessage, kind: str) -> int:
    """The input tokens of one kind. On OpenAI's flex and priority tiers, the tier's name comes before the kind."""
    details = (vars(reply).get("usage_metadata") or {}).get("input_token_details") or {}
    return sum(count or 0 for key, count in details.items() if key.endswith(kind))


def _sellers(reply: BaseMessage, asked: Asked) -> Iterator[Mapping[str, Any]]:
    """Whose prices to look in, the likeliest first. An empty mapping stands for the model's maker."""
    price_list = _price_list()
    provider = str(asked.provider or reply.response_metadata.get("model_provider") or "")
    if asked.url:
        yield {"provider_api_url": asked.url}
    if provider in _LOCAL_CLIENTS:
        return
    with suppress(LookupError):
        yield {"provider_id": price_list.find_provider(None, provider, None).id}
        if provider not in _GATEWAY_CLIENTS:  # Only these two clients also reach services that resell any model.
            return
    yield {}


def price_of(reply: BaseMessage, sent: int, received: int, asked: Asked) -> float | None:
    """The dollars for one call, or `None` if no price is listed. `sent` includes the tokens that were cached."""
    if not (names := model_names(reply, asked)):
        return None
    import genai_prices

    for_an_hour = input_detail(reply, "ephemeral_1h_input_tokens")
    written = (input_detail(reply, "ephemeral_5m_input_tokens") + for_an_hour) or input_detail(reply, "cache_creation")
    read, tier = input_detail(reply, "cache_read"), reply.response_metadata.get("service_tier")
    for seller in _sellers(reply, asked):
        for name in names:
            with suppress(LookupError, ValueError):  # No such seller or model, or counts that make no sense.
                used = genai_prices.Usage(
                    # Some gateways leave the cached tokens out of the input.
                    input_tokens=sent if read + written <= sent else sent + read + written,
                    output_tokens=received,
                    cache_read_tokens=read,
                    cache_write_tokens=written,
                    cache_write_1h_tokens=for_an_hour,
                )
                context = {"service_tier": tier} if tier else None
                price = genai_prices.calc_price(used, name.removeprefix("models/"), price_context=context, **seller)
                return float(price.total_price) or None
    return None
