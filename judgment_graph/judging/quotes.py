"""Checking that what a judge quotes is really there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence_items import of_case
from judgment_graph.judging.verdict import Verdict
from judgment_graph.judging.words import LETTER, Words, length

NOT_FOUND = "[quote not found]"
# Each is an opening mark, and then the marks that may close it.
_PAIRS = (
    "“”",
    "„“”",
    '„"',
    "‟”",
    "⹂”“",
    "«»",
    "‹›",
    "「」",
    "『』",
    "｢｣",
    "﹁﹂",
    "﹃﹄",
    "《》",
    "〈〉",
    "〝〞〟",
    "❝❞",
    "＂＂",
)
# Most languages close with these. Some open with them, and then a word follows at once.
_REVERSED = ("»«»", "›‹›", "””“„")
_ALPHANUMERIC = rf"(?:{LETTER}|\d)"
_SINGLE, _APOSTROPHE = "'‘’‚‛＇", rf"(?<={_ALPHANUMERIC})['’](?={_ALPHANUMERIC})"
_ABBREVIATION = r"""(?<=[א-ת])["״](?=[א-ת](?![א-ת]))"""  # Hebrew marks one with a double quote before its last letter.


def _between(opening: str, closing: str) -> str:
    """It may hold one level of the same marks. Giving up at any other opening mark keeps the search linear."""
    other = f"[^{opening}{closing}]"
    nested = "" if opening in closing else f"|{opening}{other}*+[{closing}]"
    return f"{opening}((?:{other}{nested})++)[{closing}]"


_QUOTE = re.compile(
    "|".join(
        (
            r"(?<!`)`++([^`]++)`++",
            rf"""(?!{_ABBREVIATION})["״]((?:[^"״]|{_ABBREVIATION})++)["״]""",
            *(_between(pair[0], pair[1:]) for pair in _PAIRS),
            *(rf"(?<!\w)(?=.\S){_between(pair[0], pair[1:])}" for pair in _REVERSED),
            rf"(?<!{_ALPHANUMERIC})[{_SINGLE}]((?:[^{_SINGLE}]|{_APOSTROPHE})++)['’‘＇](?!{_ALPHANUMERIC})",
        )
    )
)
_ELLIPSIS = re.compile(r"\[?(?:\.\.\.|…|⋯)\]?")
# A shorter quotation would be found in any transcript, so it supports nothing.
_MIN_SUPPORT_CHARS = 4
# What sets the task may repeat its criteria. In a reply or a result, a criterion's words may be the very proof.
_ASKING = ("user", "system", "other")


def _quotes(point: str) -> list[str]:
    return [quote for found in _QUOTE.finditer(point) if length(quote := found[found.lastindex or 0])]


def _occurs_in(quote: str, source: Words) -> bool:
    return source.has(map(Words.of, filter(length, _ELLIPSIS.split(quote))), capitals=quote.isupper())


class _Sources:
    """Where a quotation may come from. Each is built only when there is a quotation to look up."""

    def __init__(self, case: Case, inspected: Sequence[str]) -> None:
        self._case, self._inspected = case, inspected

    @cached_property
    def _asked(self) -> list[Words]:
        return [Words.of(text) for text in (self._case.goal, *self._case.criteria)]

    @cached_property
    def _said(self) -> list[tuple[str, Words]]:
        """All of this goal's transcript and work, by tag, and not only the part that was shown."""
        items = (item for item in of_case(self._case) if item.tag != "feedback" and not item.background)
        said = [(item.tag, f"{item.tool} {item.text}") for item in items]
        return [(tag, Words.of(text)) for tag, text in (*said, *(("result", text) for text in self._inspected))]

    @cached_property
    def _task(self) -> Words:
        names = (*self._case.evidence, *(check.name for check in self._case.checks))
        return Words.joined([*self._asked, *map(Words.of, names)])

    @cached_property
    def _record(self) -> Words:
        return Words.joined(words for _, words in self._said)

    @cached_property
    def _answered(self) -> Words:
        return Words.joined(words for tag, words in self._said if tag not in _ASKING)

    @cached_property
    def _unprompted(self) -> Words:
        """The record, less the places that only repeat the task."""
        asked = self._asked
        return Words.joined(words.without(asked if tag in _ASKING else asked[:1]) for tag, words in self._said)

    def has(self, quote: str) -> bool:
        return _occurs_in(quote, self._record) or _occurs_in(quote, self._task)

    def supports(self, quote: str) -> bool:
        if length(quote) < _MIN_SUPPORT_CHARS:
            return False
        if not (self._case.messages or self._said):  # A bare question is its own record.
            return _occurs_in(quote, self._task)
        if _occurs_in(quote, self._unprompted):
            return True
        return not _occurs_in(quote, self._task) and _occurs_in(quote, self._answered)


def check_quotes(verdict: Verdict, case: Case, inspected: Sequence[str], *, require_support: bool) -> Verdict:
    """Mark each point whose quotation is nowhere to be found. With `require_support`, a pass needs a real one."""
    sources = _Sources(case, inspected)

    def marked(point: str) -> str:
        return point if all(map(sources.has, set(_quotes(point)))) else f"{NOT_FOUND} {point}"

    affirm, deny = list(map(marked, verdict.affirm_evidence)), list(map(marked, verdict.deny_evidence))
    if affirm != verdict.affirm_evidence or deny != verdict.deny_evidence:
        verdict = replace(verdict, affirm_evidence=affirm, deny_evidence=deny)
    if not (verdict and require_support):
        return verdict
    quotes = {quote for point in affirm if not point.startswith(NOT_FOUND) for quote in _quotes(point)}
    if any(map(sources.supports, quotes)):
        return verdict
    reason = f"The judge said met, but quoted nothing in favour that is in the transcript. {verdict.reason}"
    return replace(verdict, status="undecided", reason=reason.strip())


def true_quotes(quotes: Iterable[str], case: Case) -> list[str]:
    """Those that would support a judge's pass: they are in the transcript, and long enough to mean something."""
    sources = _Sources(case, ())
    return [quote for quote in dict.fromkeys(quotes) if sources.supports(quote)]
