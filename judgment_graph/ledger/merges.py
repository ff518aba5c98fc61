"""A person's word that two causes are one. Each merge is a file of its own, and no entry is reworded."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.values import as_text, as_texts, cause_key, digest


def merge_id(domain: str, causes: tuple[str, str]) -> str:
    return f"merge_{digest([domain, *sorted(map(cause_key, causes))])[:12]}"


def merges_in(files: LedgerFiles, domain: str) -> list[Document]:
    return [merge for merge in files.each("merges") if as_text(merge.get("domain")) == domain]


class Causes:
    """Gives every wording of a cause, and of all that were merged with it, one key."""

    def __init__(self, files: LedgerFiles, domain: str) -> None:
        self._parents: dict[str, str] = {}
        self._key: Callable[[str], str] = cache(cause_key)
        for merge in merges_in(files, domain):
            first, *others = sorted({self.of(cause) for cause in as_texts(merge.get("causes"))}) or [""]
            self._parents |= dict.fromkeys(others, first)

    def root(self, key: str) -> str:
        """The key that stands for this key and all that were merged with it."""
        while key in self._parents:
            key = self._parents[key]
        return key

    def of(self, cause: str) -> str:
        """The key that stands for this wording and all that were merged with it."""
        return self.root(self._key(cause))
