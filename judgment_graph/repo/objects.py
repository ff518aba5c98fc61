"""A project's files as git trees, in a repository of our own.

It shares no setting, index or object with the user's. So a file is kept byte for byte whatever their filters and index
flags say, a nested repository is a folder like any other, and their `git gc` removes nothing of ours.
"""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from judgment_graph._util.text import encodable
from judgment_graph.errors import StorageError
from judgment_graph.repo import git
from judgment_graph.repo.diffs import Diff, fit_diff
from judgment_graph.storage.files import create_file, replace_file, reporting, state_folder

MAX_FILE_BYTES = 10_000_000
NO_CHANGE = "No file has changed, of those that git does not ignore."
_NOT_KEPT, _ABSENT = "160000", "0 " + "0" * 40
"""The first is the mode of a submodule, whose id git never looks up. It stands in for a file that is not kept."""
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
_SETTINGS = {
    "core.bare": "false",
    "core.protectNTFS": "false",
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.fsync": "loose-object",
    "core.fsyncMethod": "batch",
    "core.compression": "1",
}
_AS_ONE_PACK, _FILES_NAMED, _MOST_PATHS = 1000, 12, 1000
_ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def snapshots_folder() -> Path:
    return state_folder() / "snapshots"


class Change(NamedTuple):
    """A file in two trees, each as its mode and id, or `None` where it is absent."""

    before: str | None
    after: str | None

    @property
    def is_kept(self) -> bool:
        return not any(entry and entry.startswith(_NOT_KEPT) for entry in self)

    @property
    def is_restorable(self) -> bool:
        return not (self.before or "").startswith(_NOT_KEPT)


class Objects:
    """The repository that holds the snapshots of the project at `root`. Files are named from there, with `/`."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, snapshots_folder() / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]

    def create(self) -> None:
        with reporting("create", self.folder):
            snapshots_folder().mkdir(0o700, parents=True, exist_ok=True)
            for name in ("objects", "refs"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
        create_file(self.folder / "info/attributes", _ATTRIBUTES)
        create_file(self.folder / "HEAD", "ref: refs/heads/none\n")

    def git(
        self, *arguments: str, index: Path | None = None, given: Iterable[str] = (), env: Mapping[str, str] = {}
    ) -> str:
        variables = {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(self.root), "GIT_OPTIONAL_LOCKS": "0"}
        variables |= {**_ALONE, **env}
        variables["GIT_INDEX_FILE"] = str(index or self.folder / "no-index")
        settings = (word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}"))
        return git.run(self.root, *settings, *arguments, env=variables, given=given)

    @contextmanager
    def index_at(self, tree: str | None) -> Iterator[Index]:
        """The project's one lasting index, set to `tree` if given. It knows the files' times, so few are read."""
        path, mark = self.folder / "index", self.folder / "index-tree"
        with reporting("write", path), FileLock(self.folder / "lock"):
            holds = mark.read_text() if mark.exists() else None
            for stale in (mark, self.folder / "index.lock", *([] if holds else [path])):  # Its last user was cut off.
                stale.unlink(missing_ok=True)
            index = Index(self, path, tree)
            if tree not in (None, holds):
                index.git("read-tree", "--reset", "-i", str(tree))
            yield index
            mark.write_text(index.tree())

    @contextmanager
    def _empty_index(self) -> Iterator[Index]:
        with tempfile.TemporaryDirectory() as scratch:
            yield Index(self, Path(scratch, "index"), None)

    def tree_of(self, names: Collection[str], instead: Mapping[str, str | None] = {}) -> str:
        """A tree of just these files, but for the entries in `instead`. Each is read, whatever its times say."""
        with self._empty_index() as index:
            index.update(names)
            index.set(instead)
            return index.tree()

    def entries(self, tree: str) -> dict[str, str]:
        """Each file's mode and id."""
        lines = (line.partition("\t") for line in git.names_in(self.git("ls-tree", "-r", "-z", tree)))
        return {name: " ".join(about.split()[::2]) for about, _, name in lines}

    def adopt(self, objects: Path, tree: str) -> None:
        """Copy a tree from another folder of git objects."""
        elsewhere = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects)}
        self.git("pack-objects", "-q", "--revs", str(self.folder / "objects/pack/pack"), given=[tree], env=elsewhere)

    def goal_folders(self) -> list[Path]:
        return [path for path in self.folder.glob("goals/*") if path.is_dir()]

    def keep_only(self, trees: Iterable[str]) -> None:
        """Remove the objects that none of these trees has. Recent ones stay, for a snapshot that is being taken."""
        with reporting("clean up", self.folder), FileLock(self.folder / "lock"):
            for name in ("index-tree", "index"):  # It may name objects that go.
                (self.folder / name).unlink(missing_ok=True)
            kept, grace = sorted(set(trees)), "1.hour.ago" if self.goal_folders() else "now"
            replace_file(self.folder / "packed-refs", "".join(f"{tree} refs/kept/{tree}\n" for tree in kept))
            git.run(self.folder, "gc", "--quiet", f"--prune={grace}", env=_ALONE | {"GIT_DIR": str(self.folder)})

    def names(self, tree: str) -> list[str]:
        return git.names_in(self.git("ls-tree", "-r", "-z", "--name-only", tree))

    def content(self, entry: str) -> bytes:
        return os.fsencode(self.git("cat-file", "blob", entry.split()[1]))

    def changes(self, before: str, after: str) -> dict[str, Change]:
        lines = [] if before == after else git.names_in(self.git("diff-tree", "-r", "-z", before, after))
        found = {}
        for about, name in zip(lines[::2], lines[1::2], strict=True):
            old_mode, new_mode, old, new, _ = about.removeprefix(":").split()
            sides = ((old_mode, old), (new_mode, new))
            found[name] = Change(*(f"{mode} {id}" if int(mode) else None for mode, id in sides))
        return found

    def diff(self, before: str, after: str, budget: int | None, named: Collection[str]) -> Diff:
        """The changes to these files, cut to `budget` characters if given. Those that were not kept are named."""
        changes = self.changes(before, after)
        shown = {name for name in named if changes[name].is_kept}
        why = f"is unreadable or over {MAX_FILE_BYTES // 10**6} MB"
        gaps = "".join(f"[... {encodable(name)!r} changed, and {why} ...]\n" for name in sorted({*named} - shown))
        if not shown:
            return Diff(gaps.rstrip() or NO_CHANGE, gaps)
        paths = [f":(exclude,literal){name}" for name in changes if name not in shown][:_MOST_PATHS]
        command = ("diff-tree", "-r", "-M", before, after)
        summary = self.git(*command, "--stat=120", f"--stat-count={_FILES_NAMED}", "--", *paths)
        with tempfile.TemporaryDirectory() as scratch:  # It may not fit in memory.
            self.git(*command, "--binary" if budget is None else "-p", f"--output={scratch}/diff", "--", *paths)
            with Path(scratch, "diff").open(encoding="utf-8", errors="surrogateescape", newline="\n") as lines:
                patches = "".join(lines) if budget is None else fit_diff(lines, budget)
        return Diff((summary + gaps).rstrip(), patches + gaps)

    def merge(self, base: str, theirs: str, ours: str, changes: Mapping[str, Change]) -> str | None:
        """`ours` with these changes from `base` to `theirs`, or `None` if they collide with its own."""
        others = self.changes(base, ours)
        both = [f":(literal){name}" for name, change in changes.items() if others.get(name, change) != change]
        with self._empty_index() as index, tempfile.TemporaryDirectory() as scratch:
            index.git("read-tree", ours)
            index.set({name: change.after for name, change in changes.items() if name not in others})
            if both:
                self.git("diff-tree", "-r", "--binary", f"--output={scratch}/patch", base, theirs, "--", *both)
                try:
                    index.git("apply", "--cached", "--3way", "--whitespace=nowarn", f"{scratch}/patch")
                except StorageError:
                    return None
            return index.tree()

    def write_out(self, entries: Mapping[str, str], folder: Path) -> None:
        """Write files under `folder`, in the place of what is there. Git never writes through a link."""
        with self._empty_index() as index:
            index.set(entries)
            index.git("checkout-index", "--all", "--force", f"--prefix={folder}/")


class Index:
    """A git index: the files of the next tree."""

    def __init__(self, objects: Objects, path: Path, tree: str | None) -> None:
        self._objects, self._path, self._tree = objects, path, tree

    def git(self, *arguments: str, given: Iterable[str] = ()) -> str:
        return self._objects.git(*arguments, index=self._path, given=given)

    def tree(self) -> str:
        self._tree = self._tree or self.git("write-tree").strip()
        return self._tree

    def names(self) -> list[str]:
        return git.names_in(self.git("ls-files", "-z"))

    def set(self, entries: Mapping[str, str | None]) -> None:
        """Give each name a mode and id, or with `None` take it out."""
        if entries:
            lines = (f"{entry or _ABSENT}\t{name}" for name, entry in entries.items())
            self.git("update-index", "--replace", "-z", "--index-info", given=lines)
            self._tree = None

    def update(self, names: Iterable[str]) -> None:
        """Bring these files up to date. One that is too large or unreadable is known by its size and times alone."""
        readable, others, root = [], dict[str, str | None](), str(self._objects.root)
        real_folders: dict[str, bool] = {}
        for name in names:
            path, found = os.path.join(root, name), None
            if (folder := os.path.dirname(path)) not in real_folders:
                real_folders[folder] = os.path.realpath(folder) == folder
            with suppress(OSError):
                found = os.lstat(path) if real_folders[folder] else None
            if found is None or not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
                others[name] = None
            elif stat.S_ISLNK(found.st_mode) or (found.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK)):
                readable.append(name)
            else:
                facts = ascii([found.st_size, found.st_mtime_ns, found.st_ctime_ns]).encode()
                others[name] = f"{_NOT_KEPT} {hashlib.sha256(facts).hexdigest()[:40]}"
        self.set(others)
        if readable:
            packed = ("-c", "core.bigFileThreshold=1") if len(readable) > _AS_ONE_PACK else ()
            self.git(*packed, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=readable)
            self._tree = None

    def modified(self) -> list[str]:
        """The files that may differ from what the index has."""
        return git.names_in(self.git("diff-files", "-z", "--name-only"))

    def unknown(self, options: Iterable[str], wanted: Callable[[str], bool]) -> list[str]:
        """The `wanted` files that the index lacks, by these options of `git ls-files`.

        Git names a nested repository and does not look inside, unless the index has a file there. So it is given one.
        """
        command, stand_ins = ("ls-files", "-z", "--others", *options), dict[str, str | None]()
        while True:
            found = list(filter(wanted, git.names_in(self.git(*command))))
            nested = {f"{name}.judgment-stand-in": f"100644 {'1' * 40}" for name in found if name.endswith("/")}
            if nested.keys() <= stand_ins.keys():
                self.set(dict.fromkeys(stand_ins))
                return found
            self.set(nested)
            stand_ins |= nested

    def ignored(self, rules: Path, folder: str) -> list[str]:
        """The files and whole folders under `folder` that a rule ignores."""
        options = ("--porcelain", "-z", "--ignored=matching", "--untracked-files=all", "--no-renames")
        lines = self.git("-c", f"core.excludesFile={rules}", "status", *options, "--", f":(literal){folder}")
        return [line[3:].rstrip("/") for line in git.names_in(lines) if line.startswith("!! ")]
