"""Sorting an exception by what is worth doing about it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NotRequired

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelRateLimitError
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
    rf"|(?:invalid|incorrect|missing|expired|bad)[ _](?:x-)?api[ _-]?key|unable to locate credentials|{_CODE}40[13]\b",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window|limit)|maximum model length|(?:prompt|input) is too long|request too large", re.I
)
_GOOGLE_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")


class ClassifiedError(TypedDict):
    kind: Kind
    text: str
    retry_after: float | None
    at: NotRequired[float]
    """When a usage limit was met. Its wait counts from then, however often the run is resumed, and grows if untimed."""


def error_of(kind: Kind, text: str) -> ClassifiedError:
    """Make an error that names no time to try again."""
    return ClassifiedError(kind=kind, text=text, retry_after=None)


class Refused(Exception):
    """An agent's provider has refused it, in a way that is known."""

    def __init__(self, error: ClassifiedError) -> None:
        super().__init__(error["text"])
        self.error = error


def is_control_flow(error: BaseException) -> bool:
    """An interrupt, a refused answer to one, or a lost lock. These must reach LangGraph."""
    return isinstance(error, GraphBubbleUp | LockLost) or is_invalid_resume(error)


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and its first few causes, since LangChain wraps what a provider's client raises."""
    link: BaseException | None = error
    for _ in range(5):
        if link is None:
            return
        yield link
        link = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__cause__


def _response(error: BaseException) -> tuple[int | None, Any]:
    """The status and headers of the failed HTTP response behind an error."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping) and isinstance(about := response.get("ResponseMetadata"), Mapping):  # Botocore's.
        statuses, headers = [about.get("HTTPStatusCode")], about.get("HTTPHeaders")
    else:
        googles = getattr(error, "code", None) if hasattr(error, "response") else None
        statuses = [getattr(error, "status_code", None), getattr(response, "status_code", None), googles]
        headers = getattr(response, "headers", None)
    return next((status for status in statuses if isinstance(status, int) and 400 <= status < 600), None), headers


def _codes(error: BaseException) -> str:
    """The provider's names for the failure, which its client may leave out of the error's text."""
    response = getattr(error, "response", None)
    aws = response.get("Error") if isinstance(response, Mapping) else None
    codes = [getattr(error, "code", None), getattr(error, "type", None), isinstance(aws, Mapping) and aws.get("Code")]
    return " ".join(code for code in codes if isinstance(code, str))


def http_status(error: BaseException) -> int | None:
    return next((status for link in _chain(error) if (status := _response(link)[0])), None)


def is_too_long(error: BaseException) -> bool:
    """Whether a model refused a request for its size. LangChain knows only some servers' ways of saying so."""
    status = http_status(error)
    if status == 429:  # Waiting never helps a request that alone exceeds a minute's tokens.
        return "request too large" in str(error).lower()
    said = (f"{_codes(link)} {link}" for link in _chain(error))
    return status == 413 or isinstance(error, ContextOverflowError) or any(map(_TOO_LONG.search, said))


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
    if delay := _GOOGLE_DELAY.search(str(getattr(error, "details", ""))):
        return _seconds(delay[1])
    headers = _response(error)[1]
    if headers is None or not hasattr(headers, "get"):
        return _seconds(getattr(error, "retry_after", None))
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    return _seconds(headers.get("retry-after") or headers.get("Retry-After"))


def _declared_kind(error: BaseException) -> Kind | None:
    status, codes = _response(error)[0], _codes(error)
    limited = status == 429 or isinstance(error, ModelRateLimitError) or "throttling" in codes.lower()
    if _NO_CREDIT.search(f"{codes} {error}" if limited else codes):
        return "permanent"
    if limited:
        return "rate_limited"
    if status is not None:
        return "transient" if status >= 500 or status in (408, 409, 425) else "permanent"
    if isinstance(error, ModelError):
        return "transient" if error.is_retryable else "permanent"
    if isinstance(error, PermissionError | ImportError | NotImplementedError):
        return "permanent"
    return "transient" if isinstance(error, TimeoutError | ConnectionError) else None


def _kind_by_wording(text: str) -> Kind:
    if _RATE_LIMIT.search(text):
        return "rate_limited"
    return "permanent" if _ACCESS.search(text) else "transient"


def classify(error: BaseException) -> ClassifiedError:
    """Sort an exception by its type or HTTP status, along the chain of causes, and only then by its wording."""
    if isinstance(error, Refused):
        return error.error
    text = describe(error)
    kind = next(filter(None, map(_declared_kind, _chain(error))), None) or _kind_by_wording(text)
    retry_after = next((seconds for seconds in map(_retry_after, _chain(error)) if seconds is not None), None)
    return ClassifiedError(kind=kind, text=text, retry_after=retry_after)


def backoff(first: float, number: int, longest: float) -> float:
    """The wait before try `number + 1`: it doubles each time."""
    return min(first * 2.0 ** min(number - 1, 64), longest)
