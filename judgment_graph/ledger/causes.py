"""The known causes of a domain, and those that are near a text or near each other."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.merges import Causes
from judgment_graph.ledger.similarity import Embeddings, Neighbours
from judgment_graph.ledger.values import cause_key, first_line

_LIKELY_WORDS, _LIKELY_EMBEDDINGS = 0.4, 0.7
_DOMAINS_CACHED = 8


@dataclass(frozen=True)
class KnownCause:
    """A cause that entries already have, as `ledger.similar` finds it.

    Attributes:
        cause: Its first line.
        score: Its cosine similarity to the text that was searched for. 1 is the same.
        count: How many entries have this wording.
    """

    cause: str
    score: float
    count: int


@dataclass(frozen=True)
class MergeCandidate:
    """Two causes that are likely one, for a person to pass to `ledger.merge`.

    Attributes:
        domain: The domain of both.
        causes: The two wordings.
        score: Their cosine similarity. 1 is the same.
    """

    domain: str
    causes: tuple[str, str]
    score: float


class CauseFinder:
    """Searches a domain's causes by similarity. It keeps the vectors of a few domains between calls."""

    def __init__(self, files: LedgerFiles, embeddings: Embeddings | None) -> None:
        self._files, self._embeddings = files, embeddings
        self._built: dict[str, tuple[list[str], Neighbours]] = {}

    def wordings(self, domain: str) -> Counter[str]:
        """How many entries have each cause, under the first spelling of it that was recorded."""
        with self._files.view() as view:
            lines = list(map(first_line, view.causes(domain)))
        first: dict[str, str] = {}
        spelled = {line: first.setdefault(cause_key(line), line) for line in dict.fromkeys(lines)}
        return Counter(spelled[line] for line in lines)

    def _neighbours(self, domain: str, texts: list[str]) -> Neighbours:
        built = self._built.get(domain)
        if built is None or built[0] != texts:
            built = texts, Neighbours(texts, self._embeddings)
            self._built = dict(list(self._built.items())[1 - _DOMAINS_CACHED :]) | {domain: built}
        return built[1]

    def similar(self, text: str, domain: str, count: int) -> list[KnownCause]:
        wordings = self.wordings(domain)
        texts = sorted(wordings)
        nearest = self._neighbours(domain, texts).nearest(text, count)
        return [KnownCause(texts[number], round(score, 3), wordings[texts[number]]) for number, score in nearest]

    def merge_candidates(self, domain: str) -> list[MergeCandidate]:
        texts, causes = sorted(self.wordings(domain)), Causes(self._files, domain)
        likely = _LIKELY_EMBEDDINGS if self._embeddings else _LIKELY_WORDS
        return [
            MergeCandidate(domain, (texts[a], texts[b]), round(score, 3))
            for (a, b), score in self._neighbours(domain, texts).pairs().items()
            if score >= likely and causes.of(texts[a]) != causes.of(texts[b])
        ]
