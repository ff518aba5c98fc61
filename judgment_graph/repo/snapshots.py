"""One goal's snapshots: its files at the start and after each attempt, their diffs, and the way back to one."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import BaseModel

from judgment_graph._util.redaction import redact
from judgment_graph._util.text import encodable, printable
from judgment_graph.errors import StorageError
from judgment_graph.repo import git
from judgment_graph.repo.diffs import DIFF_CHARS, Diff
from judgment_graph.repo.digests import CACHES, in_use
from judgment_graph.repo.objects import Change, Index, Objects, snapshots_folder
from judgment_graph.storage.files import Notes, replace_file, reporting, state_folder
from judgment_graph.storage.typed import as_model

FORMAT = 1
UNCHANGED = "It passed, but no file has changed since the goal began."
FAILED_BEFORE = "It passed on the same files with which it failed before, so the pass may be luck."
_NEVER = {".git", ".judgment", *CACHES}
# A new `.gitignore` is always seen, or one could hide itself with all that is beside it.
_RULES = ("!.gitignore", *sorted(_NEVER), "node_modules/", ".venv/")
_ADDRESS = re.compile(r"[0-9a-f]{16}/[0-9a-f]{12}")


class Record(BaseModel):
    """What is stored of a goal's snapshots. Each snapshot is the id of a git tree."""

    format: int = FORMAT
    root: str
    folder: str
    """Where the work is, from `root`."""
    thread_id: str | None
    started: float
    start: str
    last: str
    """The latest snapshot of any kind. The next has its files, even if a rule ignores them by then."""
    checked: str
    """The files as the last checks left them."""
    attempts: dict[int, str] = {}
    bases: dict[int, str] = {}
    """What each attempt started from."""
    starts: dict[int, str] = {}
    """For the attempts from before `start_again`: the goal's start as it then was."""
    best: str | None = None
    best_findings: str = ""
    """What was still wrong with it, as the agent was told."""
    saved: list[str] = []
    """What each restore replaced."""
    failed: list[str] = []
    """The `Taken.work` of each that has failed."""
    by_checks: dict[str, dict[str, str | None]] = {}
    """For each file that checks wrote: from each version that they left, or "" for none, to the agent's before it."""


@dataclass(frozen=True)
class Taken:
    """An attempt's snapshot, and how it compares with the earlier ones."""

    tree: str
    work: str
    """A hash of what the agent has changed, or "" if that is nothing. What checks wrote is no part of it."""
    caveats: list[str]
    """For a pass."""
    base: str
    """The snapshot that the attempt started from."""


class Restored(NamedTuple):
    changed: list[str]
    left: list[str]
    """Files that differ and stay as they are, since one of the two snapshots could not keep them."""
    saved: str | None
    """The name of the snapshot of what was replaced."""


def _under(name: str, folders: Collection[str]) -> bool:
    """Whether it is one of these, or lies in one."""
    while name and name not in folders:
        name = name.rpartition("/")[0]
    return bool(name)


def _is_ours(name: str) -> bool:
    """Whether it belongs to git, a workspace or a cache, and so is nobody's work."""
    return not _NEVER.isdisjoint(name.split("/"))


def _as_the_agent_left(record: Record, name: str, entry: str | None) -> str | None:
    """The agent's own version of a file, if `entry` is what a check made of it, and otherwise `entry`."""
    return record.by_checks.get(name, {}).get(entry or "", entry)


class Snapshots:
    """The snapshots at an `address`, which is short enough for a checkpoint."""

    def __init__(self, address: str) -> None:
        if not _ADDRESS.fullmatch(address):
            raise StorageError(f"{address!r} is not the address of a goal's snapshots.")
        project, self.id = address.split("/")
        self.address, self.notes = address, Notes(snapshots_folder() / project / "goals" / self.id)

    @classmethod
    def of(cls, root: Path, id: str) -> Snapshots:
        return cls(f"{Objects(root).folder.name}/{id}")

    @classmethod
    def in_project(cls, objects: Objects) -> list[Snapshots]:
        """Those of every goal and check in one project, even of one that is just beginning."""
        return [cls.of(objects.root, folder.name) for folder in objects.goal_folders()]

    @classmethod
    def all(cls) -> Iterator[tuple[Snapshots, Record]]:
        """Every goal's, and not those of a check, whose record is beside its tests. One that is damaged is left out."""
        for path in snapshots_folder().glob("*/goals/*/snapshots.json"):
            with suppress(StorageError):
                if not path.with_name("tests.json").exists():
                    yield (snapshots := cls(f"{path.parts[-4]}/{path.parts[-2]}")), snapshots.read()

    def exist(self) -> bool:
        return self.notes.read("snapshots") is not None

    def read(self) -> Record:
        if (stored := self.notes.read("snapshots")) is None:
            raise StorageError(f"The goal's snapshots are not in {self.notes.folder}. Did it begin on another machine?")
        return as_model(stored, self.notes.folder / "snapshots.json", Record)

    @contextmanager
    def _changing(self) -> Iterator[Record]:
        before = self.read()
        yield (record := before.model_copy(deep=True))
        if record != before:
            self.notes.write("snapshots", record.model_dump())

    @cached_property
    def objects(self) -> Objects:
        return Objects(Path(self.read().root))

    @cached_property
    def left_out(self) -> set[str]:
        """What was ignored at the start. It stays out, so an edit of `.gitignore` shows no secret and loses no file."""
        return set(self.notes.read("left-out"))

    def _catch_up(self, index: Index, folder: str, left_out: Collection[str], also: Iterable[str] = ()) -> str:
        """Bring the index up to date with the files, and return its tree. `also` are taken even if ignored."""
        rules = [f"--exclude-from={self.notes.folder / 'rules'}", *(f"--exclude={rule}" for rule in _RULES)]
        options = ("--exclude-per-directory=.gitignore", *rules, "--", f":(literal){folder}")
        modified, new = index.modified(), index.unknown(options, lambda name: not _under(name.rstrip("/"), left_out))
        index.update({*modified, *new, *also})
        return index.tree()

    def begin(
        self,
        root: Path,
        folder: Path,
        *,
        above: bool,
        thread_id: str | None = None,
        leave_out: Iterable[Path] = (),
        start: tuple[Path, str] | None = None,
    ) -> None:
        """Take the first snapshot, of `folder` and with `above` of the files that git tracks anywhere under `root`.

        `start` is a tree that was taken elsewhere, with its folder of objects, to stand as the first instead.
        """
        (objects := Objects(root)).create()
        inside, is_followed = folder.relative_to(root).as_posix(), git.following(folder) == root
        known = {name for name in git.tracked(root) if not _is_ours(name)} if is_followed else set()
        known = known if above or folder == root else {name for name in known if _under(name, {inside})}
        paths = (path.resolve() for path in (state_folder(), *leave_out, *in_use()))
        left_out = {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)} - known
        known = {name for name in known if not _under(name, left_out)} if left_out else known
        replace_file(self.notes.folder / "rules", git.private_rules(root) if is_followed else b"")
        with objects.index_at(None) as index:
            had = set(index.names())
            index.set(dict.fromkeys(had - known))
            index.update(known - had)
            tree = self._catch_up(index, inside, left_out)
            left_out |= set(index.ignored(self.notes.folder / "rules", inside))
        if start:
            objects.adopt(*start)
        self.notes.write("left-out", sorted(left_out))
        first, now = start[1] if start else tree, time.time()
        record = Record(
            root=str(root), folder=inside, thread_id=thread_id, started=now, start=first, last=tree, checked=tree
        )
        self.notes.write("snapshots", record.model_dump())

    def discard(self) -> None:
        shutil.rmtree(self.notes.folder, ignore_errors=True)

    def _take(self, record: Record, also: Iterable[str] = ()) -> str:
        with self.objects.index_at(record.last) as index:
            record.last = self._catch_up(index, record.folder, self.left_out, also)
        return record.last

    def take(self) -> str:
        """A snapshot of the files as they are."""
        with self._changing() as record:
            return self._take(record)

    def _agents_changes(self, record: Record, before: str, after: str) -> dict[str, Change]:
        return {
            name: change
            for name, change in self.objects.changes(before, after).items()
            if not _is_ours(name) and _as_the_agent_left(record, name, change.after) != change.before
        }

    def before_checks(self, attempt: int | None) -> Taken:
        """Snapshot what is about to be verified, and keep it under the attempt's number if it has one."""
        with self._changing() as record:
            tree = self._take(record)
            changed = [
                (name, _as_the_agent_left(record, name, change.after))
                for name, change in self._agents_changes(record, record.start, tree).items()
            ]
            if attempt is not None:
                record.attempts[attempt] = tree
            base = record.bases.setdefault(attempt or max(record.attempts, default=1), record.checked)
        if not changed:
            return Taken(tree, "", [UNCHANGED], base)
        work = hashlib.sha256(ascii(changed).encode()).hexdigest()[:16]
        return Taken(tree, work, [FAILED_BEFORE] if work in record.failed else [], base)

    def after_checks(self, taken: Taken | None, *, failed: bool = False) -> None:
        """Note what the checks wrote since `taken`, or since the start. A verdict stands until these files change."""
        with self._changing() as record:
            before = taken.tree if taken else record.start
            record.checked = self._take(record)
            for name, change in self.objects.changes(before, record.checked).items():
                theirs = _as_the_agent_left(record, name, change.before)
                record.by_checks.setdefault(name, {})[change.after or ""] = theirs
            if taken and failed and taken.work not in record.failed:
                record.failed.append(taken.work)

    def have_moved(self) -> bool:
        """Whether the files differ from those that were last verified."""
        return self.take() != self.read().checked

    def forget_failures(self) -> None:
        """For when a person has changed what counts as a pass."""
        with self._changing() as record:
            record.failed = []

    def mark_best(self, tree: str, findings: str) -> None:
        with self._changing() as record:
            record.best, record.best_findings = tree, findings

    def diff(self, tree: str, *, since: str | None = None, budget: int | None = DIFF_CHARS) -> Diff:
        """What the agent had changed in `tree` since the start or another snapshot. With a budget it is redacted."""
        record = self.read()
        since = since or record.start
        whole = self.objects.diff(since, tree, budget, self._agents_changes(record, since, tree))
        return whole if budget is None else Diff(*(redact(printable(encodable(part))) for part in whole))

    def agents_changes(self, before: str, after: str) -> dict[str, Change]:
        """The changes between two snapshots, less those that checks made."""
        return self._agents_changes(self.read(), before, after)

    def start_again(self, tree: str) -> None:
        """Measure the goal's changes from here on, since other goals have worked on the files."""
        with self._changing() as record:
            record.starts = {number: record.starts.get(number, record.start) for number in record.attempts}
            record.start, record.checked, record.best = tree, tree, None

    def changes(self, taken: Taken, budget: int) -> tuple[dict[str, str], str]:
        """Whether its attempt `added`, `changed` or `removed` each file, and the patch."""
        changes = self.agents_changes(taken.base, taken.tree)
        files = {
            name: "changed" if change.before and change.after else "added" if change.after else "removed"
            for name, change in changes.items()
        }
        return files, self.objects.diff(taken.base, taken.tree, budget, files).patches if files else ""

    def restore(self, tree: str, *, as_checked: bool = False, only: Collection[str] | None = None) -> Restored:
        """Make the files those of a snapshot. What it replaces is saved first, even where git ignores it."""
        root = self.objects.root
        with self._changing() as record:
            wanted = [name for name, c in self.objects.changes(self._take(record), tree).items() if not c.before]
            places = {str(place) for name in wanted for place in (name, *PurePosixPath(name).parents[:-1])}
            now = self._take(record, [name for name in places if (root / name).is_symlink() or (root / name).is_file()])
            changes = {name: c for name, c in self.objects.changes(now, tree).items() if not _is_ours(name)}
            changes = changes if only is None else {name: changes[name] for name in only if name in changes}
            left = {name for name, change in changes.items() if not change.is_kept}
            if changes := {name: change for name, change in changes.items() if not _under(name, left)}:
                record.saved.append(now)
        with reporting("restore files in", root):
            left |= _replace(self.objects, changes)
        if as_checked:
            with self._changing() as record:
                record.checked = self._take(record)
        return Restored(sorted(changes.keys() - left), sorted(left), f"saved-{len(record.saved)}" if changes else None)


def _replace(objects: Objects, changes: dict[str, Change]) -> set[str]:
    """Carry out the changes, and return the files that stay unwritten because a folder with other files is there."""
    root, written, modes = objects.root, {name: c.after for name, c in changes.items() if c.after}, {}
    for name, change in changes.items():
        if change.after is None:
            (root / name).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in PurePosixPath(name).parents[:-1]:
                    if root / folder != Path.cwd():
                        (root / folder).rmdir()
        elif change.before and change.before[:6] == change.after[:6] and not (root / name).is_symlink():
            modes[name] = stat.S_IMODE((root / name).stat().st_mode)  # Git knows only whether a file is executable.
    blocked = {name for name in written if (root / name).is_dir() and not (root / name).is_symlink()}
    blocked = {name for name in blocked if os.listdir(root / name)}
    objects.write_out({name: entry for name, entry in written.items() if name not in blocked}, root)
    for name, mode in modes.items():
        (root / name).chmod(mode)
    return blocked
