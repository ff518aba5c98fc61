"""Checks on arguments. Each error says what was received and what is wanted."""

from __future__ import annotations

import json
import math
import re
import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from judgment_graph._util.text import encodable

if TYPE_CHECKING:
    import httpx

MAX_GOAL_CHARS = 20_000
MAX_CRITERIA = 100
MAX_NAME_CHARS = 200
MAX_JSON_CHARS = 500_000


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum:,}, got {value!r}.")
    return value


def duration(name: str, value: object, *, zero: bool = False) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not math.isfinite(value)
        or value < 0
        or (value == 0 and not zero)
    ):
        least = "0 or more" if zero else "above 0"
        raise ValueError(f"{name} must be a finite number of seconds, {least}, got {value!r}.")
    return float(value)


def fraction(name: str, value: object, *, ends: bool = False) -> float:
    """A number between 0 and 1, which may be one of them if `ends` is set."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not (0 < value < 1 or (ends and value in (0, 1)))
    ):
        raise ValueError(f"{name} must be a number {'from 0 to' if ends else 'above 0 and below'} 1, got {value!r}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return value


def nonblank(name: str, value: object, limit: int = MAX_NAME_CHARS) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, got {type(value).__name__} {reprlib.repr(value)}.")
    trimmed = value.strip()
    if not trimmed:
        raise ValueError(f"{name} is blank.")
    if len(trimmed) > limit:
        raise ValueError(f"{name} has {len(trimmed):,} characters; the limit is {limit:,}.")
    return encodable(trimmed)


def texts(name: str, value: object, limit: int = MAX_NAME_CHARS) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{name} must be a list of texts, got {reprlib.repr(value)}.")
    return tuple(nonblank(f"An item of {name}", item, limit) for item in value)


def http_url(value: str) -> httpx.URL | None:
    """Parse an HTTP or HTTPS URL, or return `None`. The caller's error must not quote it: it may hold a secret."""
    import httpx

    try:
        url = httpx.URL(value)
    except (httpx.InvalidURL, TypeError):
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def http_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        # Refused here, because the HTTP library's own error would quote the secret.
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]+(?: +[!-~]+)*", value):
            raise ValueError(f"The header {name!r} must be printable ASCII, with no space or line break at its ends.")
    return dict(headers)


def json_value(name: str, value: object) -> Any:
    """Plain JSON from a value, or from the JSON text that a form or a chat UI sends for it."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, allow_nan=False)
        parsed = json.loads(nonblank(name, text, MAX_JSON_CHARS))
        # Text can spell what no store keeps: NaN, or half of a surrogate pair.
        return json.loads(encodable(json.dumps(parsed, allow_nan=False, ensure_ascii=False)))
    except (TypeError, json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{name} must be JSON: {error}.") from error


def goal_text(value: object) -> str:
    return nonblank("The goal", value, MAX_GOAL_CHARS)


def criteria_list(value: object) -> list[str]:
    if value is None:
        return []
    if not isinstance(value, list | tuple):
        raise ValueError(f"criteria must be a list of sentences, got {reprlib.repr(value)}.")
    if len(value) > MAX_CRITERIA:
        raise ValueError(f"There are {len(value):,} criteria; the limit is {MAX_CRITERIA}.")
    criteria = [nonblank(f"Item {n} of criteria", item, MAX_GOAL_CHARS) for n, item in enumerate(value, 1)]
    if (size := sum(map(len, criteria))) > MAX_GOAL_CHARS:
        raise ValueError(f"The criteria have {size:,} characters in all; the limit is {MAX_GOAL_CHARS:,}.")
    return criteria


def loop_name(value: object) -> str:
    name = nonblank("name", value)
    if "|" in name or ":" in name:
        raise ValueError(f"name may not hold '|' or ':', which LangGraph reserves, got {name!r}.")
    return name


def thread_name(value: object) -> str:
    """LangGraph takes numbers and UUIDs as thread ids too, and stores their text."""
    if value is None or not str(value).strip():
        raise ValueError(f"thread_id is empty: got {value!r}.")
    return str(value)


def dollars(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a number of US dollars above zero, got {value!r}.")
    return value


def plain_bool(value: object) -> object:
    """A NumPy boolean, as a comparison of scores gives, becomes Python's. Anything else is returned as it is."""
    is_numpy_bool = getattr(getattr(value, "dtype", None), "kind", None) == "b" and getattr(value, "size", None) == 1
    return bool(value) if is_numpy_bool else value
