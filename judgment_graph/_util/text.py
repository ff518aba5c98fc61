"""Shortening and fencing text that someone else wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
GAP = "[... {} characters left out ...]"
ANY_GAP = re.compile(re.escape(GAP).replace(re.escape("{}"), r"\d+"))


def printable(text: str) -> str:
    """Drop what could drive a terminal, reorder a line, or fail to encode."""
    return text if text.isprintable() else _CONTROLS.sub("", _TERMINAL_CODES.sub("", text))


def encodable(text: str) -> str:
    """Replace lone surrogates, which JSON allows and UTF-8 does not."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode("utf-8")


def clip(text: str, limit: int, gap: str = GAP) -> str:
    """At most `limit` characters, from both ends: conclusions and test totals come last."""
    if len(text) <= limit:
        return text
    keep = limit - len(gap.format(len(text)))
    if keep < 2:
        return text[: max(limit - 1, 0)] + "…"
    head = keep // 2
    return text[:head] + gap.format(len(text) - keep) + text[head - keep :]


def shares(texts: Sequence[str], budget: int) -> list[int]:
    """How many characters each text may keep. Short ones come whole, and long ones share the rest."""
    limits = [0] * len(texts)
    for done, at in enumerate(sorted(range(len(texts)), key=lambda at: len(texts[at]))):
        limits[at] = budget // (len(texts) - done)
        budget -= min(len(texts[at]), limits[at])
    return limits


def some(names: Iterable[str], most: int = 5, chars: int = 120) -> str:
    """The first few names in order, and how many more there are."""
    found = sorted(names)
    more = f" and {len(found) - most} more" if len(found) > most else ""
    return ", ".join(one_line(name, chars) for name in found[:most]) + more


def one_line(text: str, limit: int) -> str:
    line = " ".join(printable(clip(text, 4 * limit, " … ")).split())
    return clip(line, limit, " … ")


def escape(text: str) -> str:
    """With no `<` left in it, text can neither open nor close a tag."""
    return encodable(text).replace("<", "&lt;")


def opening(tag: str, **attributes: object) -> str:
    quoted = {
        name: escape(one_line(str(value), 100)).replace('"', "&quot;").replace(">", "&gt;")
        for name, value in attributes.items()
        if value is not None
    }
    return f"<{tag}" + "".join(f' {name}="{value}"' for name, value in quoted.items()) + ">"


def fence(tag: str, text: str, **attributes: object) -> str:
    return f"{opening(tag, **attributes)}{escape(text)}</{tag}>"


def tagged_json(tag: str, fields: object) -> str:
    """As JSON with no `<` in it, so that a text can be copied exactly and nothing in it can close the tag."""
    return f"<{tag}>" + encodable(json.dumps(fields, ensure_ascii=False)).replace("<", "\\u003c") + f"</{tag}>"


def describe(error: BaseException, limit: int = 500) -> str:
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": "), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
