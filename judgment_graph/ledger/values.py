"""The format's small parts: slugs, times, fixed values, and when two causes are one."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

ENGINE_VERSION = "0.1.0"
STATES = ("raw", "codified", "paired", "resolved", "archived")
DEPTHS = ("expert", "practitioner", "adjacent", "novice")
SOURCES = ("author_intuition", "audience", "runtime", "peer_review", "automated_test")
FIX_TYPES = ("prompt_patch", "intent_revision", "capability_addition", "domain_reassessment")
SUBTYPES = ("build", "buy", "hire", "partner")
FIVE_FIELDS = ("expected_result", "detected_via", "diagnosed_cause", "proposed_fix", "fix_action_type")
_DAY_SECONDS = 86_400


def slug(text: str, length: int = 40) -> str:
    return (re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:length] or "entry").strip("-")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def first_line(text: str) -> str:
    return next(iter(text.strip().splitlines()), "")


def cause_key(cause: str) -> str:
    """The whole first line, in any script, apart from letter case, spacing and punctuation. 1.5 is not 15."""
    line = unicodedata.normalize("NFKC", first_line(cause)).casefold()
    kept = (
        char
        for at, char in enumerate(line)
        if unicodedata.category(char)[0] not in "PZC"
        or (char in ".," and line[at - 1 : at].isdigit() and line[at + 1 : at + 2].isdigit())
    )
    return "".join(kept) or line


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def moment_of(value: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def stamp_of(value: object) -> str:
    """A time in the stored form, or empty if the value is no time."""
    return stamp(moment) if (moment := moment_of(value)) else ""


def days_since(value: object, now: datetime) -> float:
    return (now - (moment_of(value) or now)).total_seconds() / _DAY_SECONDS


def as_text(value: object) -> str | None:
    return None if value is None or isinstance(value, Mapping | list) else str(value).strip() or None


def as_fixed(value: object) -> str | None:
    """A fixed value, as people type it: `Prompt Patch` is `prompt_patch`."""
    return re.sub(r"[\s-]+", "_", text.lower()) if (text := as_text(value)) else None


def as_mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def as_texts(value: object) -> list[str]:
    return [text for item in as_list(value) if (text := as_text(item))]


def as_notes(value: object) -> list[str]:
    """A line with a colon in it reads as a mapping, though the person meant text."""
    items = as_list(value)
    return as_texts([", ".join(f"{k}: {v}" for k, v in i.items()) if isinstance(i, dict) else i for i in items])


def as_positive(value: object) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return (int(number) if number.is_integer() else number) if 0 < number < float("inf") else None


def as_flag(value: object) -> bool | None:
    return {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}.get(as_fixed(value) or "")


def choice(name: str, value: object, allowed: Sequence[str]) -> str:
    if (fixed := as_fixed(value)) not in allowed:
        raise ValueError(f"{name} is one of {', '.join(allowed)}, got {value!r}.")
    return str(fixed)
