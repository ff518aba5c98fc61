"""A finding: one thing that went wrong, how often, and where. It is plain JSON."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph._util.text import printable
from judgment_graph._util.validation import json_value, nonblank, whole_number

Finding = dict[str, Any]
"""With the keys `kind`, `key`, `title`, `count`, `severity`, `sessions` and `detail`. A `cause` also has `examples`."""

SEVERITIES = {
    "tool_error": 3,
    "task_failed": 3,
    "cause": 3,
    "pattern": 3,
    "lesson_broken": 3,
    "repetition": 2,
    "safe_reply": 2,
    "tool_unused": 1,
}
MAX_SESSIONS = 5
MAX_FINDINGS = 1000
KEY_CHARS, TITLE_CHARS, DETAIL_CHARS = 500, 300, 1000
_FIELDS = ("kind", "key", "title", "count", "severity", "sessions", "detail", "examples")
_MAX_NUMBER = 10**9


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def excerpt(text: str, limit: int, redactor: Redactor) -> str:
    """The start of a text, on one line. It is redacted first, since half a secret is no longer recognised."""
    return cut(" ".join(redactor(printable(text.replace("\r", "\n"))).split()), limit)


def ranked(findings: Iterable[Finding], limit: int) -> list[Finding]:
    return sorted(findings, key=lambda f: (-f["count"] * f["severity"], f["kind"], f["key"]))[:limit]


def _text(name: str, value: object, limit: int, redactor: Redactor) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, got {reprlib.repr(value)}.")
    return excerpt(value, limit, redactor)


def _number(name: str, value: object) -> int:
    if (number := whole_number(name, value)) > _MAX_NUMBER:
        raise ValueError(f"{name} is above the limit of {_MAX_NUMBER:,}.")
    return number


def _examples(value: object, redactor: Redactor) -> list[dict[str, Any]]:
    examples = json_value("examples", value)
    if not isinstance(examples, list) or not all(isinstance(example, dict) for example in examples):
        raise ValueError(f"examples must be a list of mappings, got {reprlib.repr(value)}.")
    return list(redacted(examples[:MAX_SESSIONS], redactor))


def _checked(value: object, redactor: Redactor) -> Finding:
    if not isinstance(value, Mapping):
        raise ValueError(f"It must be a mapping with a key, got {reprlib.repr(value)}.")
    if unknown := [name for name in value if name not in _FIELDS]:
        raise ValueError(f"It has the unknown field {reprlib.repr(unknown[0])}. The fields are {', '.join(_FIELDS)}.")
    given = {name: item for name, item in value.items() if item is not None}
    if "key" not in given:
        raise ValueError("It has no key.")
    key = given["key"]
    nonblank("key", key, KEY_CHARS)
    if len(key) > KEY_CHARS or printable(key) != key or any(char.isspace() and char != " " for char in key):
        raise ValueError(f"key must be one printable line of at most {KEY_CHARS} characters, got {reprlib.repr(key)}.")
    kind = _text("kind", given.get("kind", key.partition(":")[0]), TITLE_CHARS, redactor) or "other"
    sessions = given.get("sessions", [])
    if not isinstance(sessions, list | tuple) or not all(isinstance(id, str | int) for id in sessions):
        raise ValueError(f"sessions must be a list of ids, got {reprlib.repr(sessions)}.")
    return {
        "kind": kind,
        "key": key,
        "title": _text("title", given.get("title", ""), TITLE_CHARS, redactor) or excerpt(key, TITLE_CHARS, redactor),
        "count": _number("count", given.get("count", 1)),
        "severity": _number("severity", given.get("severity", SEVERITIES.get(kind, 1))),
        "sessions": [excerpt(str(id), KEY_CHARS, redactor) for id in sessions[:MAX_SESSIONS]],
        "detail": _text("detail", given.get("detail", ""), DETAIL_CHARS, redactor) or None,
    } | ({"examples": _examples(given["examples"], redactor)} if "examples" in given else {})


def checked_findings(value: object, redactor: Redactor) -> list[Finding]:
    """Findings that a caller supplies, with their defaults filled in. Only `key` is needed."""
    if not isinstance(value, list | tuple):
        raise ValueError(f"findings must be a list, got {reprlib.repr(value)}.")
    if len(value) > MAX_FINDINGS:
        raise ValueError(f"There are {len(value):,} findings; the limit is {MAX_FINDINGS:,}.")
    findings: dict[str, Finding] = {}
    for number, item in enumerate(value, 1):
        try:
            finding = _checked(item, redactor)
        except ValueError as error:
            raise ValueError(f"Finding {number} cannot be read. {error}") from error
        if findings.setdefault(finding["key"], finding) is not finding:
            raise ValueError(f"Finding {number} has the same key as an earlier one: {finding['key']!r}.")
    return list(findings.values())
