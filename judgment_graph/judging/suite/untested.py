"""Changes to the original side that a goal's own tests did not cover, for later goals that run other tests.

A goal that runs one file's tests can weaken another's, and the next goal would take the result for the original.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from pydantic import BaseModel

from judgment_graph.judging.suite.original import TEST_FILE, OriginalSide, last_part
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
    tree: str
    """What it began with."""
    files: dict[str, tuple[str | None, str | None]]
    """Each file's entry before and after."""
    passed_by: list[str]
    """The test commands that have passed with the files as they were."""
    is_covered: bool = False
    """Every original test has."""
    is_in_plan: bool = False
    """Its plan is still going. Nobody has seen the change, so each later step is held to the files as they were."""


class Owed(BaseModel):
    """The tests as they were before earlier goals changed them, which a goal must pass beside its own."""

    tree: str
    """The original side as it then was."""
    first: FirstRun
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


def leave(
    snapshots: Snapshots, tree: str, changes: Mapping[str, Change], passed_by: list[str], *, is_covered: bool
) -> None:
    """Note a goal's changes for later goals, in the place of any earlier note of its own."""
    if files := {name: (change.before, change.after) for name, change in changes.items() if change.is_kept}:
        note = Note(tree=tree, files=files, passed_by=passed_by, is_covered=is_covered)
        snapshots.notes.write(_NOTE, note.model_dump())
    else:
        forget([snapshots.address])


def _update(addresses: Iterable[str], fields: Callable[[Note], dict[str, object]]) -> None:
    for snapshots in map(Snapshots, addresses):
        if note := _read(snapshots):
            snapshots.notes.write(_NOTE, note.model_dump() | fields(note))


def set_in_plan(addresses: Iterable[str], is_in_plan: bool) -> None:
    _update(addresses, lambda note: {"is_in_plan": is_in_plan})


def forget(addresses: Iterable[str]) -> None:
    """Let these goals' changes stand, since a person has allowed them."""
    for address in addresses:
        Snapshots(address).notes.delete(_NOTE)


def note_pass(addresses: Iterable[str], command: str) -> None:
    """Spare this command's later goals the earlier versions, which it has now passed."""
    _update(addresses, lambda note: {"passed_by": sorted({*note.passed_by, command})})


def _binds(notes: Sequence[Note], command: str) -> bool:
    """Whether the command must pass without a change. Each test check of one goal has a note of it."""
    is_tested = any(note.is_covered or command in note.passed_by for note in notes)
    return any(note.is_in_plan for note in notes) or not is_tested


def earlier_versions(
    objects: Objects, command: str, side: OriginalSide, present: Callable[[], list[str]]
) -> tuple[str, list[str], list[str]] | None:
    """The original side before the changes that this command must pass without, their files, and their goals.

    Goals are undone newest first. One whose files somebody has edited since is left, as that person has seen them.
    `present` lists the original side as it is, which walks the project. Of those files, tests that are newer than
    those goals are taken out, since they may need what is undone.
    """
    notes = [(earlier, note) for earlier in Snapshots.in_project(objects) if (note := _read(earlier))]
    if not any(_binds([note], command) for _, note in notes):
        return None
    names = {name for _, note in notes for name in note.files if side.has(name, objects.root)}
    now = objects.entries(objects.tree_of([name for name in names if os.path.lexists(objects.root / name)]))
    undone, needed, addresses = dict[str, str | None](), dict[str, str | None](), list[str]()
    for _, note in sorted(notes, key=lambda each: each[0].read().started, reverse=True):
        files = {name: change for name, change in note.files.items() if name in names}
        if files and all(undone.get(name, now.get(name)) == after for name, (_, after) in files.items()):
            undone |= {name: before for name, (before, _) in files.items()}
            could_weaken = any(before or side.steers_the_runner(name) for name, (before, _) in files.items())
            alike = {each.address: other for each, other in notes if other.files == note.files}
            if could_weaken and _binds(list(alike.values()), command):
                needed, oldest = dict(undone), note.tree
                addresses += alike
    if not needed:
        return None
    then, on_the_side = objects.entries(oldest), present()
    entries = {name: None for name in on_the_side if name not in then and TEST_FILE.match(last_part(name))} | needed
    return objects.tree_of(on_the_side, entries), sorted(entries), addresses
