"""A diff as a judge or a person reads it: cut to a budget, with every gap marked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from judgment_graph._util.text import GAP, count

DIFF_CHARS = 8_000
_LEAST_CHARS = 400


def _by_file(lines: Iterable[str], most: int) -> Iterator[tuple[int, str]]:
    """Each file's whole size, and its first `most` characters."""
    size, kept = 0, ""
    for line in lines:
        if size and line.startswith("diff --git "):
            yield size, kept
            size, kept = 0, ""
        size, kept = size + len(line), kept + line[: most - len(kept)]
    if size:
        yield size, kept


def fit_diff(lines: Iterable[str], budget: int = DIFF_CHARS) -> str:
    """Cut a diff to a budget. The smallest patches come first and whole, so a lock file cannot push out a small fix."""
    patches, parts = sorted(_by_file(lines, budget)), list[str]()
    for size, text in patches:
        left = len(patches) - len(parts)
        if budget < min(size, _LEAST_CHARS):
            return "".join([*parts, f"[... the patches of {count(left, 'file')} left out ...]\n"])
        share = max(budget // left, _LEAST_CHARS)
        parts.append(text if size <= share else f"{text[:share]}\n{GAP.format(size - share)}\n")
        budget -= len(parts[-1])
    return "".join(parts)


class Diff(NamedTuple):
    summary: str
    """The files, and how much of each changed."""
    patches: str

    @property
    def is_whole(self) -> bool:
        """Whether it shows every change. A file's own lines start with a sign or a space, so none can pose as these."""
        return not any(mark in f"\n{self.patches}" for mark in ("\n[... ", "\nBinary files "))
