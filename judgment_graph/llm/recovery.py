"""Why a model call gave no verdict, and what to change before the next call."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from langchain_core.messages import AIMessage

from judgment_graph._util.effects import DeadlinePassed
from judgment_graph._util.text import clip, encodable, one_line
from judgment_graph.llm.errors import classify, http_status, is_too_long
from judgment_graph.llm.models import Endpoint, Endpoints, hit_token_cap, refusal_in, reply_text

MAX_CALLS = 3
"""For one answer from a model, repairs and retries included."""
_ECHOED_REPLY_CHARS = 600

Recovery = Literal["repair", "wait", "less_evidence", "plain_text", "no_temperature", "none"]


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


def failure_from(error: Exception, model: Endpoints, endpoint: Endpoint) -> CallFailure:
    # By name, since the OpenAI client is optional. It raises these two in place of returning the reply.
    name = type(error).__name__
    if name == "LengthFinishReasonError":
        return _token_cap(error)
    refused = any(kind.__name__ == "ModelRefusalError" for kind in type(error).__mro__)  # New in langchain-core 1.7.5.
    if name == "ContentFilterFinishReasonError" or refused:
        return _refusal(str(error), error)
    if isinstance(error, DeadlinePassed):
        reason = f"The judge timed out after {model.timeout:g} s. Raise the timeout of LLMJudge."
        return CallFailure(reason, "wait", error)
    classified = classify(error)
    text, retry_after = classified["text"], classified["retry_after"]
    if is_too_long(error):
        reason = f"The request is too long for the judge's model. Lower max_evidence_chars. {text}"
        return CallFailure(reason, "less_evidence", error)
    rejected, bad_request = f"The judge's model rejected the call. {text}", http_status(error) in (400, 422)
    if model.without_temperature and "temperature" in text.lower() and (bad_request or isinstance(error, ValueError)):
        return CallFailure(rejected, "no_temperature", error)
    if isinstance(error, TimeoutError) or "Timeout" in name:
        return CallFailure(f"The judge timed out. Raise the timeout of its model client. {text}", "wait", error)
    if classified["kind"] == "rate_limited":
        return CallFailure(f"The judge hit a rate limit. {text}", "wait", error, retry_after)
    if classified["kind"] == "transient":
        return CallFailure(f"The call to the judge's model failed. {text}", "wait", error, retry_after)
    # Many gateways and local servers answer 400 to a response format or a forced tool.
    unsupported = endpoint is model.native and (bad_request or isinstance(error, NotImplementedError))
    return CallFailure(rejected, "plain_text" if unsupported else "none", error)


def simpler(model: Endpoints, failure: CallFailure) -> Endpoints | None:
    """The same model, to be asked without what it has just refused. `None` if that was not the trouble."""
    spare = model.without_temperature
    if failure.recovery == "plain_text":
        return replace(model, native=None, without_temperature=spare and replace(spare, native=None))
    return spare if failure.recovery == "no_temperature" else None
