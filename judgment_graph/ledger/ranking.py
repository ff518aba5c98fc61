"""Ordering thousands of lessons by the words that they share with a goal, in a few milliseconds."""

from __future__ import annotations

import heapq
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from judgment_graph.ledger.similarity import folded, words_of

CLOSE = 0.4
"""Two texts are close when they share this much of their words, weighed by rarity."""
_STEM_CHARS, _STEMS_KEPT = 5, 5_000
_FEW, _COMPARED = 200, 10


def _stem(word: str) -> str:
    """A word's beginning. A Korean one has its endings after about two characters, each of them a syllable."""
    return word[: 2 if "\uac00" <= word[0] <= "\ud7a3" else _STEM_CHARS]


def _stems(texts: Iterable[str]) -> list[str]:
    words = (word for text in texts for word in words_of(text))
    return list(dict.fromkeys(_stem(word) for word in words if len(word) > 2 or not word.isascii()))


class WordRanking:
    """Scores each of some texts by the rarity of the query's word stems that it holds. Texts go by their numbers."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._known: dict[str, Sequence[int]] = {}

    @cached_property
    def _vocabulary(self) -> tuple[str, list[int], list[list[int]]]:
        """Each distinct word on a line, where the lines end, and the texts that hold each."""
        holders: defaultdict[str, list[int]] = defaultdict(list)
        for number, text in enumerate(self._texts):
            for word in set(folded(text).split()):
                holders[word].append(number)
        return "\n".join(holders), list(accumulate(len(word) + 1 for word in holders)), list(holders.values())

    @cached_property
    def _brevity(self) -> list[float]:
        """A text of over twice the usual length holds more stems by chance, so each counts for less."""
        long = 2 * sum(map(len, self._texts)) / len(self._texts) or 1
        return [1 / math.sqrt(max(len(text) / long, 1)) for text in self._texts]

    def _holders(self, stem: str) -> Sequence[int]:
        if (found := self._known.get(stem)) is None:
            lines, ends, holders = self._vocabulary
            lists = [holders[bisect_right(ends, hit.start())] for hit in re.finditer(re.escape(stem), lines)]
            found = lists[0] if len(lists) == 1 else list(set().union(*lists))
            if len(self._known) >= _STEMS_KEPT:
                self._known = {}
            self._known[stem] = found
        return found

    def _rarity(self, stem: str) -> float:
        return math.log((len(self._texts) + 1) / (len(self._holders(stem)) + 0.5))

    def _scores(self, stems: Iterable[str], share: float) -> dict[int, float]:
        """Score each text that holds some of the stems.

        Stems in more than `share` of many texts are passed over: they take most of the time, and say least.
        """
        scores: defaultdict[int, float] = defaultdict(float)
        for stem in stems:
            if len(holders := self._holders(stem)) <= max(_FEW, share * len(self._texts)):
                rarity = self._rarity(stem)
                for number in holders:
                    scores[number] += rarity
        return scores

    def matching(self, query: Iterable[str]) -> list[int]:
        """Only the texts that share a stem with the query, the most relevant first."""
        scores = self._scores(_stems(query), 1 / 2)
        return self._by_score(sorted(scores), scores)

    def _by_score(self, numbers: list[int], scores: dict[int, float]) -> list[int]:
        return sorted(numbers, key=lambda number: -scores[number] * self._brevity[number])

    def order(self, query: Iterable[str], among: Sequence[int] | None = None) -> Iterator[int]:
        """The texts, or those `among` them, the most relevant first. Equally relevant ones keep their order."""
        scores = self._scores(_stems(query), 1 / 2) if len(self._texts) > 1 else {}
        found = sorted(scores) if among is None else [number for number in among if number in scores]
        yield from self._by_score(found, scores)
        yield from (number for number in (range(len(self._texts)) if among is None else among) if number not in scores)

    def close_to(self, text: str, before: int | None = None) -> list[int]:
        """The texts that are close to this one, closest first. With `before`, only those of a lower number."""
        own = {stem: 1 + self._rarity(stem) for stem in _stems([text])}
        scores, shares = self._scores(own, 1 / 20), {}
        candidates = sorted(number for number in scores if before is None or number < before)
        for number in heapq.nlargest(_COMPARED, candidates, key=scores.__getitem__):
            other = {stem: 1 + self._rarity(stem) for stem in _stems([self._texts[number]])}
            shared = sum(weight for stem, weight in own.items() if stem in other)
            shares[number] = 2 * shared / (sum(own.values()) + sum(other.values()))
        return sorted((number for number, share in shares.items() if share >= CLOSE), key=lambda n: -shares[n])
