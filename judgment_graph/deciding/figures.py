"""Telling the figures in an output from its noise, and a figure that is on its way from one that only jitters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from judgment_graph._util.text import ANY_GAP

_NOISE = re.compile(
    "|".join(
        (
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",  # UUIDs
            r"\b\d{4}[-/]\d\d[-/]\d\d(?:t|\b)",  # dates
            r"(?<![\d:])\d{1,2}:\d\d(?::\d\d|\.\d+)(?:[.,]\d+)?z?",  # times of day, and stopwatches
            r"(?P<span>\b(?:\d+[hm] ?){0,3}\d+(?:[.,]\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|mins?|minutes?)\b)",
            r"(?P<took>\b(?:duration|elapsed|time|took)\w{0,8}\W{1,4}\d[\d.]*)",
            r"(?:/tmp|/var/folders|\\temp)[/\\]\S+?(?=[/\\][\w-]+\.\w+\b|[\s'\":]|$)",  # scratch folders
            r"\b(?:\w{0,20}_id|id|pid|port|seed|run|job|request|trace|thread|worker|session)[\s=:#'\"_-]{1,4}\w*\d[\w-]*",
            r"(?:localhost|\b\d{1,3}(?:\.\d{1,3}){3}):\d+",  # ports
            r"\b0x[0-9a-f]+\b",  # addresses
            r"\b(?=\d{0,40}[a-f])(?=[a-f]{0,40}\d)[0-9a-f]{6,}\b",  # hashes
            r"(?<![a-z0-9])(?=[a-z0-9]{0,40}\d[a-z]+\d)[a-z0-9]{8,}\b",  # random tokens
            r"(?P<long>\b\d{8,}(?:\.\d+)?\b)",  # timestamps
            r"={3,}|_{3,}|\*{3,}|-{3,}",  # divider lines, whose length follows that of the timing between them
        )
    )
)
_COUNTER = re.compile(r"\b(?:attempt|try|retry|round|iteration)[\s=:#]{1,3}\d+(?![.,]?\d)")
# How long the tests took says nothing of how they went.
_TEST_TIME = re.compile(r"\b(?:passed|failed|skipped|deselected|errors?|warnings?|tests?);? (?:finished )?in \Z")
_SPAN = re.compile(r"(\d+(?:[.,]\d+)?) ?(h|min|m(?![si])|mill|ms|[uµ]|n|)")
_SECONDS = {"h": 3600, "min": 60, "m": 60, "mill": 1e-3, "ms": 1e-3, "u": 1e-6, "µ": 1e-6, "n": 1e-9, "": 1}
NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,18})(?:\.\d{1,18})?(?!\.?\d)")
MOST = 12
"""How many of a text's last figures are followed."""
CLEARLY = 0.05
"""The share by which a measurement must change to be more than jitter."""


def without_noise(text: str) -> str:
    """The text in lower case, with `#` for each timing, date, id, address and scratch folder."""
    lowered = text.lower()
    cleaned = " ".join(_NOISE.sub("#", ANY_GAP.sub("", lowered)).split())
    # Where a long output was cut moves with the noise in it, so stay clear of the cut.
    return cleaned[:1000] + cleaned[-2000:] if ANY_GAP.search(lowered) else cleaned


def gist(text: str) -> str:
    """`without_noise`, and without a count of the attempts, which rises whatever the agent does."""
    return _COUNTER.sub("#", without_noise(text))


def value_of(number: str) -> float:
    return float(number.replace(",", ""))


def figures_in(text: str) -> list[float]:
    return [value_of(number) for number in NUMBER.findall(gist(text))[-MOST:]]


def timings_in(text: str) -> list[float]:
    """What `without_noise` drops and may yet be the point of the work: seconds, and numbers as long as a timestamp."""
    lowered, found = text.lower(), []
    for noise in _NOISE.finditer(lowered):
        if noise.lastgroup and not _TEST_TIME.search(lowered, max(noise.start() - 30, 0), noise.start()):
            spans = _SPAN.findall(noise[0][:40])
            found.append(sum(float(number.replace(",", ".")) * _SECONDS[unit] for number, unit in spans))
    return found[-MOST:]


def is_near(a: float, b: float) -> bool:
    return abs(a - b) <= CLEARLY * max(a, b)


def moves_one_way(values: Sequence[float], *, at_each_step: bool) -> bool:
    """Whether a figure only rises or only falls. Which way is better cannot be known."""
    steps = {(a < b) - (a > b) for a, b in pairwise(values)}
    return (steps if at_each_step else steps - {0}) in ({1}, {-1})


def clearly_falls(values: Sequence[float]) -> bool:
    return all(b < a and not is_near(a, b) for a, b in pairwise(values))
