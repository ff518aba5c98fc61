"""What a held turn lets out of a model's response, and how a reply is streamed once it may be."""

from __future__ import annotations

import json
import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.hiding import audience, step_config
from judgment_graph.judging.blocks import CALLS, is_unseen

_METADATA = (
    "model_name",
    "model",
    "model_id",
    "model_provider",
    "finish_reason",
    "stop_reason",
    "token_usage",
    "usage",
)
"""Other keys may hold the words again, as `logprobs` does."""
_NEED_REASONING = ("function_call", "tool_call", "web_search_call", "file_search_call", "code_interpreter_call")


def _bare(message: AIMessage, content: Any, calls: Sequence[ToolCall]) -> AIMessage:
    return AIMessage(
        content,
        id=message.id or str(uuid.uuid4()),
        name=message.name,
        tool_calls=list(calls),
        usage_metadata=message.usage_metadata,
        response_metadata={key: value for key, value in message.response_metadata.items() if key in _METADATA},
    )


def calls_in(result: Sequence[BaseMessage]) -> tuple[AIMessage, AIMessage | None] | None:
    """If the response has tool calls to run: a message with only those, and the whole of it if its provider needs that.

    A call that has its result already is a structured response, which is a draft like any other.
    """
    answered = {message.tool_call_id for message in result if isinstance(message, ToolMessage)}
    for message in reversed(result):
        if isinstance(message, AIMessage) and (calls := [c for c in message.tool_calls if c["id"] not in answered]):
            blocks = [] if isinstance(message.content, str) else [b for b in message.content if isinstance(b, dict)]
            has_more = any(block.get("type") not in ("text", *CALLS) for block in blocks) or any(
                value for key, value in message.additional_kwargs.items() if key not in ("tool_calls", "function_call")
            )
            bare, is_whole = _bare(message, "", calls), len(calls) == len(message.tool_calls)
            return bare, message.model_copy(update={"id": bare.id}) if has_more and is_whole else None
    return None


def as_draft(message: BaseMessage) -> BaseMessage:
    """The message as it is judged and sent. No judge reads its reasoning, which may quote an earlier draft."""
    if not isinstance(message, AIMessage):
        return message.model_copy(update={"id": message.id or str(uuid.uuid4())})
    content = message.content
    if isinstance(content, list) and any(map(is_unseen, content)):
        # OpenAI refuses a block's id that comes back without the reasoning that led to it. `tool_calls` has the calls.
        kept = [
            b for b in content if not is_unseen(b) and not (isinstance(b, dict) and b.get("type") in _NEED_REASONING)
        ]
        content = [
            {k: v for k, v in b.items() if k != "id"} if isinstance(b, dict) and b.get("type") == "text" else b
            for b in kept
        ]
    return _bare(message, content, message.tool_calls)


def _streams(model: object) -> bool:
    """Whether its replies come as chunks. These two are the methods that LangChain documents for subclasses."""
    if not isinstance(model, BaseChatModel):
        return True
    has_own = any(getattr(type(model), name) is not getattr(BaseChatModel, name) for name in ("_stream", "_astream"))
    return has_own and model.disable_streaming is not True


def _as_chunk(message: AIMessage) -> ChatGenerationChunk:
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"], default=str), id=call["id"], index=index)
        for index, call in enumerate(message.tool_calls)
    ]
    fields = {key: getattr(message, key) for key in ("content", "id", "name", "usage_metadata", "response_metadata")}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, tool_call_chunks=calls, chunk_position="last"))


def announce(model: Any, conversation: Sequence[BaseMessage], message: AIMessage) -> Steps[None]:
    """Tell the handlers that were shut out of the model's calls of one call, which gave this message.

    A client may read only `on_chat_model_stream`, or only chunks, and a message that a node returns is neither.
    """
    config = step_config()
    if not (handlers := list(audience(config))):
        return
    tags = [*getattr(config.get("callbacks"), "inheritable_tags", ()), *(getattr(model, "tags", None) or ())]
    metadata = {**config.get("metadata", {}), **(getattr(model, "metadata", None) or {})}
    options: dict[str, Any] = {"parent_run_id": getattr(config.get("callbacks"), "parent_run_id", None)}
    options |= {"handlers": handlers, "tags": tags, "metadata": metadata}
    name = model.get_name()
    start: dict[str, Any] = {"serialized": {"name": name}, "messages": [list(conversation)], "name": name}
    chunks = [_as_chunk(message)] if _streams(model) else []
    result = LLMResult(generations=[[ChatGeneration(message=message)]])

    def blocking() -> None:
        [run] = CallbackManager(**options).on_chat_model_start(**start)
        for chunk in chunks:
            run.on_llm_new_token(message.text, chunk=chunk)
        run.on_llm_end(result)

    async def awaiting() -> None:
        [run] = await AsyncCallbackManager(**options).on_chat_model_start(**start)
        for chunk in chunks:
            await run.on_llm_new_token(message.text, chunk=chunk)
        await run.on_llm_end(result)

    yield from effects.call(blocking, awaiting)
