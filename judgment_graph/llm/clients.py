"""Building a chat model from its name, and giving `model_options` to one in the terms that its client takes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import ValidationError

_TIMEOUT_SETTINGS = ("timeout", "request_timeout", "default_request_timeout")
_CLIENT_SETTINGS = {"max_retries", "base_url", "api_key", "request_timeout", "default_request_timeout"}
_TOKEN_CAPS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_REASONING_MODEL = re.compile(r"o\d+(-|$)")  # OpenAI's, for which LangChain has no profile.


def _field(chat: BaseChatModel, option: str) -> str | None:
    """The client's own name for an option, or `None` if it has no such setting."""
    fields = type(chat).model_fields
    aliased = (name for name, field in fields.items() if field.alias == option)
    names = (option, *aliased, *(_TOKEN_CAPS if option == "max_tokens" else ()))
    return next((name for name in names if name in fields), None)


def _is_remote(client: object) -> bool:
    return any(hasattr(client, name) for name in (*_TIMEOUT_SETTINGS, "base_url"))


def lacks_timeout(model: object) -> bool:
    """Whether this is a remote client with no limit of its own on a call."""
    client = getattr(model, "runnable", None) or getattr(model, "bound", model)  # Inside fallbacks or retries.
    return _is_remote(client) and not any(getattr(client, name, None) for name in _TIMEOUT_SETTINGS)


def _limits(chat: BaseChatModel, options: Mapping[str, Any], timeout: float | None) -> dict[str, Any]:
    """Stop a client's own retries, which would multiply ours, and have it hang up on a call that we abandon."""
    limits: dict[str, Any] = {"max_retries": 0, "timeout": timeout and math.ceil(timeout) + 1}
    if type(chat).__module__.startswith("langchain_google_genai"):  # It counts tries, and refuses a short deadline.
        limits = {"max_retries": 1, "timeout": timeout and max(limits["timeout"], 10)}
    chosen = {_field(chat, option) for option in options}
    if "config" in chosen:  # Botocore's, which holds both settings.
        return {}
    return {
        key: value for key, value in limits.items() if value is not None and _field(chat, key) not in {None, *chosen}
    }


def load_model(name: str, options: Mapping[str, Any], timeout: float | None = None) -> BaseChatModel:
    """Build a `provider:model`. Raises `ValueError` that says what to install or set."""
    from langchain.chat_models import init_chat_model

    try:
        model: BaseChatModel = init_chat_model(name, **options)
        # Only now is the client known, since a name need not say its provider.
        if limits := _limits(model, options, timeout):
            model = init_chat_model(name, **options, **limits)
    except Exception as error:
        extra = " Install the extra: judgment-graph[openai]." if "langchain-openai" in str(error) else ""
        raise ValueError(f"Cannot load the model {name!r}: {error}{extra}") from error
    # A constructor ignores a cap that it calls something else, and does not consult the model's profile.
    again = {key: options[key] for key in ("max_tokens", "temperature") if key in options}
    return _changed(model, {field: value for key, value in again.items() if (field := _field(model, key))})


def _takes_temperature(chat: BaseChatModel) -> bool:
    on_bedrock = getattr(chat, "additional_model_request_fields", None) or {}
    thinking = getattr(chat, "thinking", None) or on_bedrock.get("thinking")
    return not (
        (chat.profile or {}).get("temperature") is False
        or (isinstance(thinking, Mapping) and thinking.get("type") in ("enabled", "adaptive"))
        or _REASONING_MODEL.match(str(getattr(chat, "model_name", "")))
    )


def _validated(chat: BaseChatModel, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as the client's constructor leaves them. A local model would load its weights again to tell us."""
    if not _is_remote(chat):
        return settings
    own = {name: getattr(chat, name) for name in chat.model_fields_set}
    try:
        rebuilt = type(chat)(**own | settings)
    except Exception as error:
        try:
            type(chat)(**own)
        except Exception:  # Its constructor does not take its own fields back, so the settings are not to blame.
            return settings
        said = "; ".join(item["msg"] for item in error.errors()) if isinstance(error, ValidationError) else error
        raise ValueError(f"{type(chat).__name__} refuses the model_options {', '.join(settings)}: {said}") from None
    return {name: getattr(rebuilt, name) for name in settings}


def _changed(chat: BaseChatModel, settings: dict[str, Any]) -> BaseChatModel:
    if not settings:
        return chat
    chat = chat.model_copy(update=_validated(chat, settings))
    if settings.get("temperature") is not None and not _takes_temperature(chat):
        return chat.model_copy(update={"temperature": None})
    return chat


def refuse_client_settings(options: Mapping[str, Any]) -> None:
    if fixed := sorted(options.keys() & _CLIENT_SETTINGS):
        raise ValueError(f"model_options cannot change {fixed[0]} on a model that is built already. Set it there.")


def with_options(model: Runnable[Any, Any], options: Mapping[str, Any]) -> tuple[Runnable[Any, Any], dict[str, Any]]:
    """A copy of the model that has the options for which it has a setting, and the rest, to pass with each call."""
    if options and isinstance(model, BaseChatModel):
        named = {option: _field(model, option) for option in options}
        # A timeout is fixed once the client is built, but a call may bring its own.
        fields = {option: None if field in _CLIENT_SETTINGS else field for option, field in named.items()}
        settings = {field: options[option] for option, field in fields.items() if field}
        rest = {option: options[option] for option, field in fields.items() if not field}
        if "temperature" in rest and (rest["temperature"] is None or not _takes_temperature(model)):
            del rest["temperature"]
        return _changed(model, settings), rest
    if options and isinstance(model, RunnableWithFallbacks):
        (first, *others), rests = zip(*(with_options(each, options) for each in model.runnables), strict=True)
        rest = {option: value for each in rests for option, value in each.items()}
        return model.model_copy(update={"runnable": first, "fallbacks": others}), rest
    if options and isinstance(model, RunnableBindingBase):  # From `bind`, `with_config` or `with_retry`.
        bound, rest = with_options(model.bound, options)
        kwargs = {key: value for key, value in model.kwargs.items() if key not in options}
        return model.model_copy(update={"bound": bound, "kwargs": kwargs}), rest
    return model, {key: value for key, value in options.items() if (key, value) != ("temperature", None)}
