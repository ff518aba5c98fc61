"""The block of lessons that an agent is given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from judgment_graph._util.text import fence, one_line
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.records import Entry, Pattern
from judgment_graph.ledger.similarity import relevance
from judgment_graph.ledger.values import ENGINE_VERSION, cause_key, digest, stamp
from judgment_graph.prompts import Prompts

CORRECTIONS = 5
CANDIDATES = 200
"""How many items of a layer, the latest or the strongest, are ranked against the goal."""
_TEXT_CHARS = 600


@dataclass(frozen=True)
class LessonBlock:
    """One domain's lessons, as text for an agent's input.

    Attributes:
        text: The block. It is empty when there is nothing to say.
        omitted: How many items did not fit the budget.
        injection_hash: A hash of the domain and the text, which tells whether two runs were given the same lessons.
        ids: The patterns and entries that are in it.
        approx_tokens: The estimated size of `text`.
        engine_version: The version of the ledger's rules that built it.
    """

    text: str
    omitted: int
    injection_hash: str
    ids: list[str]
    approx_tokens: int
    engine_version: str = ENGINE_VERSION


_Parts = tuple[tuple[str, str], ...]
"""Lines, each as a label and a text."""


class _Item(NamedTuple):
    id: str
    tag: str
    parts: _Parts
    about: str = ""

    def text(self) -> str:
        return "\n".join(f"{label}{one_line(text, _TEXT_CHARS)}" for label, text in self.parts)


def estimate_tokens(text: str) -> int:
    """Guess a text's tokens: one for every four ASCII characters, and one for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 4) + len(text) - plain


def _filled_parts(*parts: tuple[str, str | None]) -> _Parts:
    return tuple([(label, text) for label, text in parts if text])


def _unless_failed(fix: str | None, failed: set[str]) -> str | None:
    return None if fix and failed and cause_key(fix) in failed else fix


def _pattern(pattern: Pattern, failed: set[str]) -> _Item:
    text = _filled_parts(
        (f"Seen {pattern.member_count} times: ", pattern.diagnosed_cause),
        ("Fix: ", _unless_failed(pattern.recommended_fix, failed)),
        ("Never: ", "; ".join(pattern.never)),
        ("Related files: ", ", ".join(pattern.related_files)),
    )
    return _Item(pattern.id, "pattern", text)


def _correction(entry: Entry, failed: set[str]) -> _Item:
    fields = {} if entry.state == "raw" else entry.codified or {}
    text = _filled_parts(
        ("", entry.raw_correction if entry.from_a_person else None),
        ("Expected: ", fields.get("expected_result")),
        ("Cause: ", fields.get("diagnosed_cause")),
        ("Fix: ", _unless_failed(fields.get("proposed_fix"), failed)),
    )
    return _Item(entry.id, "correction", text, entry.goal or "")


def _hypotheses(notes: Sequence[Entry], status: str, tag: str) -> list[_Item]:
    """The hypotheses of the pairs with this status. Of a pair that no person wrote, only the codified cause."""
    return [
        _Item(pair.id, tag, _filled_parts(("", text)))
        for pair in notes
        if pair.injection_status == status
        for text in (pair.hypotheses if pair.from_a_person else filter(None, [pair.cause]))
    ]


def _ranked(items: Sequence[_Item], query: str | None) -> list[_Item]:
    """Order the items by relevance to the query, without repeats. Equally relevant items keep their order."""
    distinct: dict[_Parts, _Item] = {}
    for item in items[:CANDIDATES]:
        distinct.setdefault(item.parts, item)
    kept = list(distinct.values())
    if not query or len(kept) < 2:
        return kept
    scores = relevance(query, [" ".join([item.about, *[text for _, text in item.parts]]) for item in kept])
    return [kept[number] for number in sorted(range(len(kept)), key=lambda number: -scores[number])]


def build_block(
    files: LedgerFiles, prompts: Prompts, domain: str, agent: str | None, query: str | None, token_budget: int | None
) -> tuple[LessonBlock, dict[str, str]]:
    """Fill the token budget with patterns, then corrections, then what is ruled out, then what works.

    Returns the block, and what it says for each of its ids.
    """
    settings, now = files.settings(domain), files.clock()
    since = stamp(now - timedelta(days=min(settings.archive_after_days, 100_000)))
    with files.view() as view:
        known = view.patterns(domain)
        latest, notes = view.for_agent(domain, agent, since, CANDIDATES if query else 4 * CORRECTIONS)
    mine = (p for p in known if p.status == "active" and (agent is None or p.agent_class in (None, agent)))
    current = [p for p in (settings.as_of(p, now) for p in mine) if p.freshness in ("fresh", "aging")]
    current.sort(key=lambda pattern: (-pattern.weighted_confidence, -pattern.member_count))
    failed = {cause_key(fix) for entry in notes if (fix := entry.failed_fix)}
    ruled_out = [
        *_hypotheses(notes, "rejected", "ruled_out"),
        *(
            _Item(e.id, "ruled_out", _filled_parts(("This fix did not hold: ", e.failed_fix)))
            for e in notes
            if e.failed_fix
        ),
    ]
    works = _hypotheses(notes, "corroborated", "what_works") if settings.include_what_works else []
    items = [
        *_ranked([_pattern(pattern, failed) for pattern in current[:CANDIDATES]], query),
        *_ranked([_correction(entry, failed) for entry in latest], query)[:CORRECTIONS],
        *_ranked(ruled_out, query),
        *_ranked(works, query),
    ]
    left = (token_budget or settings.token_budget) - estimate_tokens(prompts.render("lessons", lessons=""))
    lines, told = [], dict[str, str]()
    for item in items:
        might_fit = sum([len(label) + min(len(text), _TEXT_CHARS) for label, text in item.parts]) < 4 * left
        if might_fit and (cost := estimate_tokens(f"{(line := fence(item.tag, said := item.text()))}\n")) <= left:
            left -= cost
            lines.append(line)
            told[item.id] = f"{told.get(item.id, '')}\n{'Ruled out: ' * (item.tag == 'ruled_out')}{said}".strip()
    text = prompts.render("lessons", lessons="\n".join(lines)) if lines else ""
    omitted = len(items) - len(lines) + max(len(current) - CANDIDATES, 0)
    hashed = digest({"domain_filter": domain, "context": text, "engine_version": ENGINE_VERSION})
    return LessonBlock(text, omitted, hashed, list(told), estimate_tokens(text)), told
