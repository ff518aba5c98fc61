"""Why a model call gave no verdict, and what to change before the next call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage

from judgment_graph._util.effects import DeadlinePassed
from judgment_graph._util.text import clip, encodable, one_line
from judgment_graph.llm.errors import classify, http_status
from judgment_graph.llm.models import hit_token_cap, refusal_in, reply_text

MAX_CALLS = 3
"""For one answer from a model, repairs and retries included."""
_ECHOED_REPLY_CHARS = 600

Recovery = Literal["repair", "wait", "less_evidence", "plain_text", "none"]


@dataclass(frozen=True)
class CallFailure:
    reason: str
    recovery: Recovery
    cause: BaseException | None = None
    retry_after: float | None = None
    complaint: str = ""
    """For `repair`: what to tell the model."""


def echo_of(reply: AIMessage) -> AIMessage:
    """Shorten an unusable reply to plain text, to show the model what it must repair."""
    return AIMessage(clip(encodable(reply_text(reply)), _ECHOED_REPLY_CHARS) or "(nothing)")


def _token_cap(cause: BaseException | None = None) -> CallFailure:
    reason = "The judge's reply was cut off by the token cap. Raise max_tokens in model_options."
    return CallFailure(reason, "repair", cause, complaint="it was cut off by the token cap")


def _refusal(words: str, cause: BaseException | None = None) -> CallFailure:
    return CallFailure(f"The judge's model refused to answer (refusal: {one_line(words, 300)})", "none", cause)


def failure_in(reply: AIMessage) -> CallFailure | None:
    if (words := refusal_in(reply)) is not None:
        return _refusal(words)
    return _token_cap() if hit_token_cap(reply) else None


def failure_from(error: Exception, *, native: bool, timeout: float | None) -> CallFailure:
    # By name, since the OpenAI client is optional. It raises these two in place of returning the reply.
    name = type(error).__name__
    if name == "LengthFinishReasonError":
        return _token_cap(error)
    refused = any(kind.__name__ == "ModelRefusalError" for kind in type(error).__mro__)  # New in langchain-core 1.7.5.
    if name == "ContentFilterFinishReasonError" or refused:
        return _refusal(str(error), error)
    if isinstance(error, DeadlinePassed):
        return CallFailure(f"The judge timed out after {timeout:g} s. Raise the timeout of LLMJudge.", "wait", error)
    classified = classify(error)
    text, retry_after = classified["text"], classified["retry_after"]
    if isinstance(error, ContextOverflowError):
        reason = f"The request is too long for the judge's model. Lower max_evidence_chars. {text}"
        return CallFailure(reason, "less_evidence", error)
    if isinstance(error, TimeoutError) or "Timeout" in name:
        return CallFailure(f"The judge timed out. Raise the timeout of its model client. {text}", "wait", error)
    if classified["kind"] == "rate_limited":
        return CallFailure(f"The judge hit a rate limit. {text}", "wait", error, retry_after)
    if classified["kind"] == "transient":
        return CallFailure(f"The call to the judge's model failed. {text}", "wait", error, retry_after)
    # Many gateways and local servers answer 400 to a response format or a forced tool.
    unsupported = native and (http_status(error) in (400, 422) or isinstance(error, NotImplementedError))
    return CallFailure(f"The judge's model rejected the call. {text}", "plain_text" if unsupported else "none", error)
