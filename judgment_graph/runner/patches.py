"""Fitting a diff into a budget, so that a lock file cannot push out a two-line fix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from judgment_graph.text import GAP, count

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


def fitted(lines: Iterable[str], budget: int = DIFF_CHARS) -> str:
    """The smallest patches come first and whole, and the others share what is left."""
    patches, parts = sorted(_by_file(lines, budget)), list[str]()
    for size, text in patches:
        left = len(patches) - len(parts)
        if budget < min(size, _LEAST_CHARS):
            return "".join([*parts, f"[... the patches of {count(left, 'file')} left out ...]\n"])
        share = max(budget // left, _LEAST_CHARS)
        parts.append(text if size <= share else f"{text[:share]}\n{GAP.format(size - share)}\n")
        budget -= len(parts[-1])
    return "".join(parts)
