"""A person's word on a lesson: that it is enforced, retired or replaced.

It has a file of its own, which never moves. An entry's file moves from state to state, so a change to it would conflict
with another branch's codifying.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from judgment_graph.ledger.catalog import cased_key, catalog_of, lesson_key, wording
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.records import MARKS, MARKS_FORMAT, Entry
from judgment_graph.ledger.values import digest

_BATCH = "batch"
"""The same in the marks of repeats that were retired together."""


def _mark(
    files: LedgerFiles, entry: Entry, change: str, by: str | None, batch: str | None = None, **fields: Any
) -> Entry:
    if (marked := replace(entry, **fields)) != entry:
        old = files.read(MARKS, entry.id) or {"format": MARKS_FORMAT, "id": entry.id, "domain": entry.domain}
        new = old | fields | ({_BATCH: batch} if batch else {})
        files.write(MARKS, entry.id, files.logged(new, f"{change} by {by}" if by else change))
    return marked


def could_be_told(entry: Entry) -> bool:
    """Whether it is a lesson, or would be if it were not retired."""
    return replace(entry, retired=False).is_lesson if entry.retired else entry.is_lesson


def repeats(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The entries that are one lesson, said several times, for each lesson. They keep their order.

    Enforced lessons that differ only in letter case are several, since that may be the very point of them.
    """
    alike = defaultdict(list)
    for entry in filter(could_be_told, entries):
        alike[entry.domain, entry.agent, lesson_key(wording(entry)), entry.retired].append(entry)
    lessons: list[list[Entry]] = []
    for group in alike.values():
        if len({cased_key(wording(entry)) for entry in group if entry.enforced}) < 2:
            lessons.append(group)
        else:
            keys = dict.fromkeys(cased_key(wording(entry)) for entry in group)
            lessons += [[entry for entry in group if cased_key(wording(entry)) == key] for key in keys]
    return lessons


def copies_of(files: LedgerFiles, entry: Entry) -> list[Entry]:
    """It and its repeats, oldest first. To act on one alone would leave the others to be told."""
    lessons = repeats(catalog_of(files, entry.domain).entries)
    return next((copies for copies in lessons if any(copy.id == entry.id for copy in copies)), [entry])


def _in_step_with(files: LedgerFiles, entry: Entry) -> list[Entry]:
    """It and its repeats, less those retired at another time. It comes last, so a killed call can be repeated."""

    def batch(copy: Entry) -> object:
        return copy.retired and (files.read(MARKS, copy.id) or {}).get(_BATCH)

    own = batch(entry)
    return sorted((copy for copy in copies_of(files, entry) if batch(copy) == own), key=lambda c: c.id == entry.id)


def enforce(files: LedgerFiles, entry: Entry, is_on: bool, by: str | None) -> Entry:
    if is_on == entry.enforced:
        return entry
    change = "enforced" if is_on else "no longer enforced"
    return _mark(files, entry, change, by, enforced=is_on, enforced_by=by if is_on else None)


def retire(files: LedgerFiles, entry: Entry, by: str | None, replaced_by: str | None = None) -> list[Entry]:
    """Take a lesson back, and return its entries. The caller holds the ledger's lock."""
    copies = [copy for copy in _in_step_with(files, entry) if copy.id != replaced_by]
    change, batch = "replaced" if replaced_by else "retired", None if entry.retired else digest(entry.id)
    for copy in copies:
        _mark(files, copy, change, by, batch, retired=True, replaced_by=replaced_by or copy.replaced_by)
    return copies


def restore(files: LedgerFiles, entry: Entry, by: str | None) -> list[Entry]:
    """Undo `retire`. The caller holds the ledger's lock."""
    copies = _in_step_with(files, entry)
    for copy in copies:
        _mark(files, copy, "restored", by, retired=False, replaced_by=None)
    return copies


def replaceable(files: LedgerFiles, id: str, domain: str) -> Entry:
    """The lesson with this id. Raises `ValueError` unless one in `domain` can take its place."""
    old = files.find(id)[0]
    if old.kind != "correction":
        raise ValueError(f"{id} is a pair, and only a correction can be replaced.")
    if old.domain != domain:
        raise ValueError(f"{id} is in the domain {old.domain!r}, and cannot be replaced from {domain!r}.")
    if old.replaced_by:
        raise ValueError(f"{id} is replaced already, by {old.replaced_by}. Replace that one.")
    return old
