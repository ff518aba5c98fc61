"""Telling whether two failures are the same one, when timings and ids differ and counts do not."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from judgment_graph._util.text import GAP, clip
from judgment_graph.judging.verdict import Verdict

_GAP = re.compile(re.escape(GAP).replace(re.escape("{}"), r"\d+"))
_NOISE = re.compile(
    "|".join(
        (
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",  # UUIDs
            r"\b\d{4}[-/]\d\d[-/]\d\d(?:t|\b)",  # dates
            r"(?<![\d:])\d{1,2}:\d\d(?::\d\d|\.\d+)(?:[.,]\d+)?z?",  # times of day, and stopwatches
            r"\b(?:\d+[hm] ?)*\d+(?:[.,]\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|mins?|minutes?)\b",
            r"\b(?:duration|elapsed|time|took)\w{0,8}\W{1,4}\d[\d.]*",
            r"(?:/tmp|/var/folders|\\temp)[/\\]\S+?(?=[/\\][\w-]+\.\w+\b|[\s'\":]|$)",  # scratch folders
            r"\b(?:\w{0,20}_id|id|pid|port|seed|run|job|request|trace|thread|worker|session)[\s=:#'\"_-]{1,4}\w*\d[\w-]*",
            r"(?:localhost|\b\d{1,3}(?:\.\d{1,3}){3}):\d+",  # ports
            r"\b0x[0-9a-f]+\b",  # addresses
            r"\b(?=\d{0,40}[a-f])(?=[a-f]{0,40}\d)[0-9a-f]{6,}\b",  # hashes
            r"(?<![a-z0-9])(?=[a-z0-9]{0,40}\d[a-z]+\d)[a-z0-9]{8,}\b",  # random tokens
            r"\b\d{8,}(?:\.\d+)?\b",  # timestamps
            r"([=_*-])\1{2,}",  # divider lines, whose length follows that of the timing between them
        )
    )
)


def _without_noise(text: str) -> str:
    lowered = text.lower()
    cleaned = " ".join(_NOISE.sub("#", _GAP.sub("", lowered)).split())
    # Where a long output was cut moves with the noise in it, so stay clear of the cut.
    return cleaned[:1000] + cleaned[-2000:] if _GAP.search(lowered) else cleaned


def signature(*texts: str) -> str:
    return hashlib.sha256(ascii([_without_noise(clip(text, 20_000)) for text in texts]).encode()).hexdigest()[:8]


def signature_of(verdict: Verdict) -> str:
    if failed := [check for check in verdict.checks if check.required and check.status == "failed"]:
        return signature(*(text for check in failed for text in (check.name, check.detail)))
    if unmet := [f"criterion {n}" for n, item in enumerate(verdict.criteria) if item.met is False]:
        # A model words the same complaint anew each time, so only the figures in it can show progress.
        return signature(*unmet, *re.findall(r"\d+", _without_noise(verdict.reason)))
    return signature(verdict.reason)


def is_stalled(recent: Sequence[str], times: int) -> bool:
    """Whether the last of these failures has come so many times."""
    return bool(recent) and recent.count(recent[-1]) >= times
