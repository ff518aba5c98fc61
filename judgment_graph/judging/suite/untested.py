"""Changes to the original side that a goal's own tests did not cover, for later goals that run other tests.

A goal that runs one file's tests can weaken another's, and the next goal would take the result for the original.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from pydantic import BaseModel

from judgment_graph.judging.suite.original import TEST_FILE, last_part
from judgment_graph.judging.suite.reports import Test
from judgment_graph.judging.suite.rules import FirstRun
from judgment_graph.repo.objects import Change, Objects
from judgment_graph.repo.snapshots import Snapshots
from judgment_graph.storage.typed import as_model

FORMAT = 1
_NOTE = "left-untested"
_CODE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rb|rs|bats)$")


class Note(BaseModel):
    """What one goal changed, kept beside its snapshots."""

    format: int = FORMAT
    files: dict[str, tuple[str | None, str | None]]
    """Each file's entry before and after."""
    passed_by: list[str]
    """The test commands that have passed with the files as they were."""


class Owed(BaseModel):
    """The tests that failed, as they were before earlier goals changed them, when a goal began. It must pass them."""

    tree: str
    """The original side as it then was."""
    failing: FirstRun
    files: list[str]
    notes: list[str]
    """The addresses of those earlier goals."""


def _dotted(name: str) -> list[str]:
    return name.replace("/", ".").split(".")


def not_run(files: Iterable[str], tests: Iterable[Test]) -> set[str] | None:
    """Those test files from which no test was reported, or `None` if the report names no file at all."""
    labels = (_dotted(label) for label in {test.group or test.name for test in tests})
    starts = {tuple(parts[:end]) for parts in labels for end in range(1, len(parts) + 1)}
    paths = {name: _dotted(name)[:-1] for name in files if TEST_FILE.match(last_part(name)) and _CODE.search(name)}
    left = {name for name, parts in paths.items() if not any(tuple(parts[at:]) in starts for at in range(len(parts)))}
    return None if len(left) == len(paths) else left


def _read(snapshots: Snapshots) -> Note | None:
    found = snapshots.notes.read(_NOTE)
    return None if found is None else as_model(found, snapshots.notes.folder / f"{_NOTE}.json", Note)


def leave(snapshots: Snapshots, changes: Mapping[str, Change], passed_by: Collection[str] = ()) -> None:
    """Note a goal's changes for later goals, in the place of any earlier note of its own."""
    if files := {name: tuple(change) for name, change in changes.items() if change.is_kept}:
        snapshots.notes.write(_NOTE, {"format": FORMAT, "files": files, "passed_by": list(passed_by)})
    else:
        forget([snapshots.address])


def forget(addresses: Iterable[str]) -> None:
    """Let these goals' changes stand, since a person has allowed them."""
    for address in addresses:
        Snapshots(address).notes.delete(_NOTE)


def note_pass(addresses: Iterable[str], command: str) -> None:
    """Spare this command's later goals the earlier versions, which it has now passed."""
    for snapshots in map(Snapshots, addresses):
        if (note := _read(snapshots)) and command not in note.passed_by:
            snapshots.notes.write(_NOTE, note.model_dump() | {"passed_by": [*note.passed_by, command]})


def earlier_versions(
    objects: Objects, command: str, is_original: Callable[[str], bool]
) -> tuple[dict[str, str | None], list[str]]:
    """The entries that undo the changes that this command has yet to pass, and the addresses of their goals.

    Goals are undone newest first. One whose files somebody has edited since is left, as that person has seen them.
    """
    notes = [(earlier, note) for earlier in Snapshots.in_project(objects) if (note := _read(earlier))]
    if all(command in note.passed_by for _, note in notes):
        return {}, []
    names = {name for _, note in notes for name in note.files if is_original(name)}
    now = objects.entries(objects.tree_of([name for name in names if os.path.lexists(objects.root / name)]))
    undone, needed, addresses = dict[str, str | None](), dict[str, str | None](), []
    for earlier, note in sorted(notes, key=lambda each: each[0].read().started, reverse=True):
        files = {name: change for name, change in note.files.items() if name in names}
        if files and all(undone.get(name, now.get(name)) == after for name, (_, after) in files.items()):
            undone |= {name: before for name, (before, _) in files.items()}
            if command not in note.passed_by:
                needed = dict(undone)
                addresses.append(earlier.address)
    return needed, addresses
