"""Sorting an exception by what is worth doing about it."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from langchain_core.exceptions import ModelError, ModelRateLimitError
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from typing_extensions import TypedDict

from judgment_graph._util.text import describe
from judgment_graph.errors import LockLost

Kind = Literal["rate_limited", "transient", "permanent", "blocked", "limit"]
"""The last two are the loop's own: only a person can help, or one of the policy's budgets stopped the attempt."""

_CODE = r"\b(?:status|code|http|error)\W{1,4}"
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)
# Whole phrases, since a file or a key may well be named rate_limit or authentication.
_RATE_LIMIT = re.compile(
    rf"rate[ _-]?limit[ _]?(?:error|exceeded|reached|hit)|rate[ -]limited|too many requests|{_CODE}429\b", re.I
)
_ACCESS = re.compile(
    r"authentication[ _]?(?:error|fail|required)|\bunauthori[sz]ed\b(?![./_]\w)|permission denied"
    rf"|(?:invalid|incorrect|missing|expired|bad)[ _](?:x-)?api[ _-]?key|{_CODE}40[13]\b",
    re.I,
)


class ClassifiedError(TypedDict):
    kind: Kind
    text: str
    retry_after: float | None


def is_control_flow(error: BaseException) -> bool:
    """An interrupt, a refused answer to one, or a lost lock. These must reach LangGraph."""
    return isinstance(error, GraphBubbleUp | LockLost) or is_invalid_resume(error)


def http_status(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) and status >= 400 else None


def _seconds(value: object) -> float | None:
    try:
        seconds = float(str(value))
    except ValueError:
        try:
            moment = parsedate_to_datetime(str(value))
        except ValueError:
            return None
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None)
    if headers is None or not hasattr(headers, "get"):
        return _seconds(getattr(error, "retry_after", None))
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    return _seconds(headers.get("retry-after") or headers.get("Retry-After"))


def _declared_kind(error: BaseException) -> Kind | None:
    status = http_status(error)
    if status == 429 or isinstance(error, ModelRateLimitError):
        return "permanent" if _NO_CREDIT.search(str(error)) else "rate_limited"
    if status is not None:
        return "transient" if status >= 500 or status in (408, 409, 425) else "permanent"
    if isinstance(error, ModelError):
        return "transient" if error.is_retryable else "permanent"
    if isinstance(error, PermissionError | ImportError | NotImplementedError):
        return "permanent"
    return "transient" if isinstance(error, TimeoutError | ConnectionError) else None


def classify(error: BaseException) -> ClassifiedError:
    """By type or HTTP status, along the chain of causes, and only then by wording."""
    text = describe(error)
    link: BaseException | None = error
    for _ in range(5):
        if link is None:
            break
        if kind := _declared_kind(link):
            return ClassifiedError(kind=kind, text=text, retry_after=_retry_after(link))
        link = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__cause__
    kind = "rate_limited" if _RATE_LIMIT.search(text) else "permanent" if _ACCESS.search(text) else "transient"
    return ClassifiedError(kind=kind, text=text, retry_after=_retry_after(error))


def backoff(first: float, number: int, longest: float) -> float:
    """The wait before try `number + 1`: it doubles each time."""
    return min(first * 2.0 ** min(number - 1, 64), longest)
