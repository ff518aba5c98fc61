"""Why a model call gave no verdict, and what to change before the next call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from langchain_core.exceptions import ContextOverflowError, ModelRefusalError
from langchain_core.messages import AIMessage

from judgment_graph._util.effects import DeadlinePassed
from judgment_graph._util.text import one_line
from judgment_graph.llm.errors import classify, http_status
from judgment_graph.llm.models import hit_token_cap, refusal_in

MAX_CALLS = 3
"""For one answer from a model, repairs and retries included."""

Remedy = Literal["repair", "wait", "less_evidence", "plain_text", "none"]


@dataclass(frozen=True)
class Mishap:
    reason: str
    remedy: Remedy
    cause: BaseException | None = None
    retry_after: float | None = None
    complaint: str = ""
    """For `repair`: what to tell the model."""


def _token_cap(cause: BaseException | None = None) -> Mishap:
    reason = "The judge's reply was cut off by the token cap. Raise max_tokens in model_options."
    return Mishap(reason, "repair", cause, complaint="it was cut off by the token cap")


def _refusal(words: str, cause: BaseException | None = None) -> Mishap:
    return Mishap(f"The judge's model refused to answer (refusal: {one_line(words, 300)})", "none", cause)


def of_reply(reply: AIMessage) -> Mishap | None:
    if (words := refusal_in(reply)) is not None:
        return _refusal(words)
    return _token_cap() if hit_token_cap(reply) else None


def of_error(error: Exception, *, native: bool, timeout: float | None) -> Mishap:
    # By name, since the OpenAI client is optional. It raises these two in place of returning the reply.
    name = type(error).__name__
    if name == "LengthFinishReasonError":
        return _token_cap(error)
    if name == "ContentFilterFinishReasonError" or isinstance(error, ModelRefusalError):
        return _refusal(str(error), error)
    if isinstance(error, DeadlinePassed):
        return Mishap(f"The judge timed out after {timeout:g} s. Raise the timeout of LLMJudge.", "wait", error)
    failure = classify(error)
    text, retry_after = failure["text"], failure["retry_after"]
    if isinstance(error, ContextOverflowError):
        reason = f"The request is too long for the judge's model. Lower max_evidence_chars. {text}"
        return Mishap(reason, "less_evidence", error)
    if isinstance(error, TimeoutError) or "Timeout" in name:
        return Mishap(f"The judge timed out. Raise the timeout of its model client. {text}", "wait", error)
    if failure["kind"] == "rate_limited":
        return Mishap(f"The judge hit a rate limit. {text}", "wait", error, retry_after)
    if failure["kind"] == "transient":
        return Mishap(f"The call to the judge's model failed. {text}", "wait", error, retry_after)
    # Many gateways and local servers answer 400 to a response format or a forced tool.
    unsupported = native and (http_status(error) in (400, 422) or isinstance(error, NotImplementedError))
    return Mishap(f"The judge's model rejected the call. {text}", "plain_text" if unsupported else "none", error)
