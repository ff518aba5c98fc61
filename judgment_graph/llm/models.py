"""Getting a chat model from what a user passes, and its unparsed reply in a given shape."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from pydantic import BaseModel

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.llm.clients import lacks_timeout, load_model, refuse_client_settings, with_options

ModelLike: TypeAlias = Runnable[Any, Any] | str | Callable[[str], "Runnable[Any, Any] | str"]

DEFAULT_TIMEOUT = 120.0
_REFUSALS = {"refusal", "content_filter", "content_filtered", "guardrail_intervened", "safety", "prohibited_content"}


@dataclass(frozen=True)
class Endpoint:
    """One way to call a model. It returns the reply unparsed, because LangChain's parsers accept too much."""

    runnable: Runnable[Any, Any]
    options: Mapping[str, Any]

    @staticmethod
    def of(runnable: Any, options: Mapping[str, Any]) -> Endpoint:
        if isinstance(runnable, RunnableBinding) and not runnable.config and not runnable.config_factories:
            return Endpoint(runnable.bound, {**runnable.kwargs, **options})
        return Endpoint(runnable, options)

    def call(self, prompt: Sequence[BaseMessage], config: RunnableConfig) -> Steps[Any]:
        return effects.invoke(self.runnable, prompt, config, **self.options)


@dataclass(frozen=True)
class Endpoints:
    """The ways to call one model: for plain text, for its native structured output, and with tools."""

    text: Endpoint
    native: Endpoint | None
    with_tools: Endpoint | None
    timeout: float | None
    """The limit that we enforce: the user's, or the default for a remote client that has none of its own."""
    without_temperature: Endpoints | None = None
    """For a model that turns out to refuse the temperature in our options."""


def name_of(model: object) -> str:
    names = (getattr(model, key, None) for key in ("name", "model_name", "model"))
    return next(name for name in (model, *names, type(model).__name__) if isinstance(name, str) and name)


def object_schema(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _native(model: Any, schema: dict[str, Any]) -> Runnable[Any, Any] | None:
    profile = getattr(model, "profile", None) or {}
    if profile.get("structured_output") is False and profile.get("tool_calling") is False:
        return None
    try:
        chain = model.with_structured_output(schema)
        separable = isinstance(chain, RunnableSequence) and isinstance(chain.first, RunnableBinding)
        native: Runnable[Any, Any] = (
            chain.first if separable else model.with_structured_output(schema, include_raw=True)
        )
    except (NotImplementedError, AttributeError):
        return None
    return native


def _with_tools(model: Any, tools: Sequence[Any]) -> Any:
    try:
        return model.bind_tools(tools)
    except (NotImplementedError, AttributeError) as error:
        raise ValueError(f"The judge has tools, but its model {type(model).__name__} cannot call any.") from error


def endpoints(
    model: object,
    options: Mapping[str, Any],
    schema: dict[str, Any] | None,
    timeout: float | None,
    tools: Sequence[Any],
) -> Endpoints:
    """Load the model if it is a name, give it its options, and bind the reply's schema and the tools to it."""
    has_temperature = options.get("temperature") is not None
    if isinstance(model, str):
        timeout = timeout or (None if "timeout" in options else DEFAULT_TIMEOUT)
        model, options = load_model(model, options, timeout), {}
    if not isinstance(model, Runnable):
        raise TypeError(f"A model is a chat model or a 'provider:model' string, got {reprlib.repr(model)}.")
    refuse_client_settings(options)
    limit = timeout or (DEFAULT_TIMEOUT if lacks_timeout(model) else None)

    def built(given: Endpoint, without_temperature: Endpoints | None = None) -> Endpoints:
        chat, per_call = with_options(given.runnable, given.options)
        native = None if schema is None else _native(chat, schema)
        return Endpoints(
            text=Endpoint(chat, per_call),
            native=Endpoint.of(native, per_call) if native else None,
            with_tools=Endpoint.of(_with_tools(chat, tools), per_call) if tools else None,
            timeout=limit,
            without_temperature=without_temperature,
        )

    spare = built(Endpoint.of(model, {**options, "temperature": None})) if has_temperature else None
    return built(Endpoint.of(model, options), spare)


def as_reply(output: object) -> AIMessage:
    if isinstance(output, Mapping) and "raw" in output:
        raw, parsed = output["raw"], output.get("parsed")
        output = raw if isinstance(raw, AIMessage) and (reply_text(raw) or parsed is None) else parsed
    if isinstance(output, AIMessage):
        return output
    if isinstance(output, BaseModel):
        output = output.model_dump(mode="json")
    return AIMessage(output if isinstance(output, str) else json.dumps(output, default=str))


def reply_text(reply: AIMessage) -> str:
    """The text and the arguments of every tool call, so that two answers that conflict are both seen."""
    calls = [json.dumps(call["args"], ensure_ascii=False) for call in reply.tool_calls]
    text = reply.content if isinstance(reply.content, str) else reply.text
    return "\n".join([text, *calls, *(call["args"] or "" for call in reply.invalid_tool_calls)]).strip()


def _finish_reasons(reply: AIMessage) -> set[str]:
    keys = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
    return {str(reply.response_metadata.get(key)).lower() for key in keys}


def hit_token_cap(reply: AIMessage) -> bool:
    return bool(_finish_reasons(reply) & {"length", "max_tokens", "context_exceeded"})


def refusal_in(reply: AIMessage) -> str | None:
    content = [] if isinstance(reply.content, str) else reply.content
    blocks = [block for block in content if isinstance(block, dict) and block.get("type") == "refusal"]
    said = reply.additional_kwargs.get("refusal") or (blocks[0].get("refusal") if blocks else None)
    if said or blocks or _finish_reasons(reply) & _REFUSALS:
        return str(said or reply.text or "it gave no reason")
    return None
