"""How alike two texts are: TF-IDF over words and pieces of words, or the user's embeddings."""

from __future__ import annotations

import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol

Vector = dict[str, float]
# Thai, Lao, Myanmar, Khmer, kana and Han are written with no spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+)")
_TEXT_CHARS = 2_000
# Only rare features propose a pair, which keeps the search for pairs linear.
_RARE_FEATURES, _RARE_LIMIT, _PAIRS_SCORED = 20, 30, 5


class Embeddings(Protocol):
    """The part of LangChain's `Embeddings` that we call, so that the ledger need not import LangChain."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...

    def embed_query(self, text: str) -> list[float]: ...


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str, chars: int = _TEXT_CHARS) -> list[str]:
    """The words that it starts with. Of a script with no spaces, each character and each pair."""
    words: list[str] = []
    for unspaced, word in _TOKEN.findall(folded(text[:chars])):
        words += [word] if word else [*unspaced, *map("".join, pairwise(unspaced))]
    return words


def _features(text: str) -> Iterator[str]:
    for word in words_of(text):
        padded = f" {word} "
        yield f"={word}"
        yield from (padded[at : at + size] for size in (3, 4, 5) for at in range(len(padded) - size + 1))


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector.values()) or 1.0
    return {key: value / length for key, value in vector.items()}


def _dot(left: Vector, right: Vector) -> float:
    return sum(value * right.get(key, 0.0) for key, value in left.items())


class Neighbours:
    """Cosine similarity among a fixed list of texts."""

    def __init__(self, texts: Sequence[str], embeddings: Embeddings | None = None) -> None:
        counts = [Counter(_features(text)) for text in texts]
        spread = Counter(feature for each in counts for feature in each)
        self._rarity = {feature: 1 + math.log((1 + len(texts)) / (1 + n)) for feature, n in spread.items()}
        self._unseen = 1 + math.log(1 + len(texts))
        self._vectors = [self._weighed(each) for each in counts]
        self._postings: defaultdict[str, list[int]] = defaultdict(list)
        for number, vector in enumerate(self._vectors):
            for feature in vector:
                self._postings[feature].append(number)
        self._embeddings = embeddings
        self._dense = embeddings.embed_documents(list(texts)) if embeddings and texts else []

    def _weighed(self, counts: Counter[str]) -> Vector:
        return _unit({key: (1 + math.log(n)) * self._rarity.get(key, self._unseen) for key, n in counts.items()})

    @staticmethod
    def _cosine(left: Sequence[float], right: Sequence[float]) -> float:
        length = math.hypot(*left) * math.hypot(*right)
        return sum(a * b for a, b in zip(left, right, strict=True)) / length if length else 0.0

    def nearest(self, text: str, count: int) -> list[tuple[int, float]]:
        scores: defaultdict[int, float] = defaultdict(float)
        if self._embeddings and self._dense:
            query = self._embeddings.embed_query(text)
            scores.update(enumerate(self._cosine(query, vector) for vector in self._dense))
        else:
            for feature, weight in self._weighed(Counter(_features(text))).items():
                for number in self._postings.get(feature, ()):
                    scores[number] += weight * self._vectors[number][feature]
        return heapq.nlargest(count, scores.items(), key=lambda item: (item[1], -item[0]))

    def pairs(self) -> dict[tuple[int, int], float]:
        """Likely pairs and their scores. A pair must share some rare wording, even under embeddings."""
        found = {}
        for number, vector in enumerate(self._vectors):
            shared = (feature for feature in vector if 1 < len(self._postings[feature]) <= _RARE_LIMIT)
            rarest = heapq.nlargest(_RARE_FEATURES, shared, key=vector.__getitem__)
            others = Counter(other for feature in rarest for other in self._postings[feature] if other != number)
            for other, _ in others.most_common(_PAIRS_SCORED):
                dense = self._dense and self._cosine(self._dense[number], self._dense[other])
                found[min(number, other), max(number, other)] = dense or _dot(vector, self._vectors[other])
        return found
