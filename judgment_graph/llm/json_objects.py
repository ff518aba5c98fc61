"""Finding the top-level JSON objects in prose, in one pass and with no repair."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

MAX_REPLY_CHARS = 200_000
"""The longest reply that is searched."""

_THINK = "think|thinking|thoughts?|reasoning|reflection|scratchpad"
# A brace starts an object when a key follows it. Any other brace is prose.
_LANDMARK = re.compile(rf"""<(?P<closing>/?)(?P<tag>{_THINK})>|\{{(?=\s*(?:["']|\w{{1,40}}\s*:|\Z))""", re.I)
_THINK_END = re.compile(rf"</(?:{_THINK})>", re.I)
_UP_TO_A_BRACE = re.compile(r'(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")*+([{}])', re.S)


@dataclass
class JsonScan:
    objects: list[dict[str, Any]] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Each object as it was written."""
    broken: list[tuple[str, str]] = field(default_factory=list)
    """Each balanced stretch that is not JSON, with the reason."""
    prose: list[str] = field(default_factory=list)
    cut_off: bool = False


def _end_of_object(text: str, start: int) -> int | None:
    depth, position = 0, start
    while brace := _UP_TO_A_BRACE.match(text, position):
        depth, position = depth + (1 if brace[1] == "{" else -1), brace.end()
        if depth == 0:
            return position
    return None


def _one_value_per_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if data.setdefault(key, value) != value or type(data[key]) is not type(value):
            raise ValueError(f"the key {key!r} has two values")
    return data


def find_objects(text: str) -> JsonScan:
    """Split a reply into its JSON objects and its prose. A think block is only a draft, and is passed over."""
    found, position, recovered = JsonScan(), 0, False
    while mark := _LANDMARK.search(text, position):
        found.prose.append(text[position : mark.start()])
        if mark["closing"]:  # The chat template opened the block, so everything so far was thinking.
            found, position = JsonScan(), mark.end()
            continue
        end = None if mark["tag"] else _end_of_object(text, mark.start())
        if end is not None:
            source, position = text[mark.start() : end], end
            try:
                found.objects.append(json.loads(source, strict=False, object_pairs_hook=_one_value_per_key))
                found.sources.append(source)
            except (ValueError, RecursionError) as error:
                found.broken.append((source, str(error)))
            continue
        closing = _THINK_END.search(text, mark.end())
        if closing is None or (recovered and not mark["tag"]):
            found.cut_off = True
            break
        position = closing.end() if mark["tag"] else closing.start()
        recovered = recovered or not mark["tag"]
    found.prose.append(text[position:])
    return found
