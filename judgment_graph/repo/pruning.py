"""Removing goals' snapshots, and then the files that no other snapshot has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from judgment_graph.errors import StorageError
from judgment_graph.repo.objects import Objects
from judgment_graph.repo.snapshots import Snapshots


def _trees_in_use(objects: Objects) -> Iterator[str]:
    for snapshots in Snapshots.in_project(objects):
        if snapshots.exist():  # Or it is just beginning.
            record = snapshots.read()
            yield from (record.start, record.last, record.checked, *record.saved, *filter(None, [record.best]))
            yield from (*record.attempts.values(), *record.bases.values(), *record.starts.values())
        if tests := snapshots.notes.read("tests"):
            yield from (part["tree"] for part in (tests, tests.get("owed")) if part)


def remove_snapshots(goals: Sequence[Sequence[str]], *, dry_run: bool) -> int:
    """Remove the snapshots of these goals, each given as its addresses. Returns how many goals had any here."""
    found = [[snapshots for snapshots in map(Snapshots, addresses) if snapshots.exist()] for addresses in goals]
    if not dry_run:
        roots = set()
        for snapshots in chain.from_iterable(found):
            with suppress(StorageError):
                roots.add(snapshots.read().root)
            snapshots.discard()
        for objects in (Objects(Path(root)) for root in roots):
            objects.keep_only(_trees_in_use(objects))
    return sum(map(bool, found))
