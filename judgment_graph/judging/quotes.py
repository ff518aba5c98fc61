"""Checking that what a judge quotes is really there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence_items import of_case
from judgment_graph.judging.verdict import Verdict

NOT_FOUND = "[quote not found]"
_QUOTE = re.compile(r"""`+([^`]+)`+|"([^"]+)"|“([^”]+)”|(?<!\w)['‘]((?:[^'‘’]|(?<=\w)['’](?=\w))+)['’](?!\w)""")
_ELLIPSIS = re.compile(r"\[?(?:\.\.\.|…)\]?")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_WORD = re.compile(r"[0-9]+|[^\W_0-9]+")
# A shorter quotation would be found in any transcript, so it supports nothing.
_MIN_SUPPORT_CHARS = 4


def _words(text: str) -> str:
    """Letters and figures alone: a model changes case, spacing and escapes as it copies."""
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text.replace("&lt;", " "))
    return " ".join(_WORD.findall(plain.casefold()))


def _occurs_in(quote: str, source: str) -> bool:
    position = 0
    for piece in filter(None, map(_words, _ELLIPSIS.split(quote))):
        # Whole words, or "1 passed" would be found in "41 passed". Scripts with no spaces have no such edge.
        edged = f"{' ' * piece[0].isascii()}{piece}{' ' * piece[-1].isascii()}"
        if (at := source.find(edged, position)) < 0:
            return False
        position = at + len(edged) - 1
    return True


def _quotes(point: str) -> list[str]:
    return [quote for found in _QUOTE.findall(point) if _words(quote := "".join(found))]


class _Sources:
    """Built only when there is a quotation to look up."""

    def __init__(self, case: Case, inspected: Sequence[str]) -> None:
        self._case, self._inspected = case, inspected

    @cached_property
    def task(self) -> str:
        return f" {_words(' '.join([self._case.goal, *self._case.criteria]))} "

    @cached_property
    def record(self) -> str:
        """The whole transcript, and not only the part that was shown. A bare question is its own record."""
        items, task = of_case(self._case, ""), self.task.strip()
        said = (_words(f"{item.tool} {item.text}") for item in items if item.tag != "feedback")
        texts = [*(text for text in said if text != task), *map(_words, self._inspected)]
        return f" {' | '.join(texts)} " if self._case.messages or texts else self.task


def check_quotes(verdict: Verdict, case: Case, inspected: Sequence[str], *, require_support: bool) -> Verdict:
    """Mark each point whose quotation is nowhere to be found. With `require_support`, a pass needs a real one."""
    sources = _Sources(case, inspected)

    def marked(point: str) -> str:
        found = all(_occurs_in(quote, sources.record) or _occurs_in(quote, sources.task) for quote in _quotes(point))
        return point if found else f"{NOT_FOUND} {point}"

    affirm, deny = list(map(marked, verdict.affirm_evidence)), list(map(marked, verdict.deny_evidence))
    if affirm != verdict.affirm_evidence or deny != verdict.deny_evidence:
        verdict = replace(verdict, affirm_evidence=affirm, deny_evidence=deny)
    if not (verdict and require_support):
        return verdict
    quotes = (quote for point in affirm if not point.startswith(NOT_FOUND) for quote in _quotes(point))
    if any(len(_words(quote)) >= _MIN_SUPPORT_CHARS and _occurs_in(quote, sources.record) for quote in quotes):
        return verdict
    reason = f"The judge said met, but quoted nothing in favour that is in the transcript. {verdict.reason}"
    return replace(verdict, status="undecided", reason=reason.strip())
