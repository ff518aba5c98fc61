"""Where a project's own files are, and a copy of them in which other tests can run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from judgment_graph.repo.digests import CACHES
from judgment_graph.repo.objects import MAX_FILE_BYTES

MAX_IGNORED_FILES = 1000
"""A folder that git ignores, with more files than this, is taken for data or a build, and is not copied."""
_ENVIRONMENTS, _MARKS = {"node_modules", ".tox", ".nox"}, ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_NOT_THE_PROJECTS = {".git", ".judgment"}


def folders_of(names: Collection[str]) -> set[str]:
    """The folders that hold these files, at any depth."""
    nearest = {name.rpartition("/")[0] for name in names}
    return {str(folder) for name in nearest for folder in (PurePosixPath(name), *PurePosixPath(name).parents)}


def is_large(folder: Path) -> bool:
    files = (name for _, _, names in os.walk(folder) for name in names)
    return next(islice(files, MAX_IGNORED_FILES, None), None) is not None


class Layout(BaseModel):
    """Which folders under `root` hold the project's own files. The rest are its surroundings, and are only linked."""

    root: Path
    folder: str
    """Where the command runs, from `root`."""
    own: set[str] = set()
    """Those that held files at the start. No mark that appears later makes an environment of one."""
    shared: set[str] = set()

    def _is_own(self, name: str, holds_tests: Callable[[str], bool]) -> bool:
        last = name.rpartition("/")[2]
        if name in self.own or f"{self.folder}/".startswith(f"{name}/"):
            return True
        if last in _NOT_THE_PROJECTS or name in self.shared:
            return False
        if holds_tests(name) and not (self.root / name / "pyvenv.cfg").exists() and last not in _ENVIRONMENTS:
            return True
        is_environment = last in _ENVIRONMENTS or any(os.path.lexists(self.root / name / mark) for mark in _MARKS)
        return not is_environment and (self.folder == "." or name.startswith(f"{self.folder}/"))

    def walk(self, holds_tests: Callable[[str], bool]) -> tuple[list[str], list[str]]:
        """The project's files, whatever git ignores, and the folders beside them that are not its own."""
        files, others, ahead = [], [], [""]
        while ahead:
            with suppress(PermissionError, FileNotFoundError), os.scandir(self.root / (at := ahead.pop())) as entries:
                for entry in entries:
                    if entry.name in CACHES:
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        files.append(at + entry.name)
                    elif self._is_own(at + entry.name, holds_tests):
                        ahead.append(f"{at}{entry.name}/")
                    else:
                        others.append(at + entry.name)
        return files, others

    def above(self) -> Iterator[Path]:
        """What lies in the folders above the project. Runners look there for their settings and packages."""
        for parent in self.root.parents:
            with suppress(PermissionError):
                yield from (path for path in parent.iterdir() if not self.root.is_relative_to(path))

    def drop_bytecode(self, folders: Collection[str], since: float) -> None:
        """Delete the `.pyc` files written since then.

        Python trusts a cached module by its source's size and second, so it can outlive an edit, or be forged.
        """
        for folder in folders:
            for cached in (self.root / folder).glob("__pycache__/*.pyc"):
                with suppress(OSError):
                    if cached.stat().st_ctime >= since - 1:
                        cached.unlink()

    def copy_into(self, moved: Path, files: Collection[str], linked: Collection[Path]) -> None:
        """Fill in the project's copy, which has its whole path under `moved`. What is there already stays."""

        @cache
        def has_made(folder: str) -> bool:
            """Whether the copy now has this folder, and not a file or a link in its place."""
            with suppress(FileExistsError, NotADirectoryError):
                os.makedirs(folder, exist_ok=True)
                return os.path.realpath(folder) == folder
            return False

        def place(path: Path) -> Path | None:
            target = f"{moved}{path}"
            return Path(target) if has_made(os.path.dirname(target)) and not os.path.lexists(target) else None

        for path in (self.root / name for name in files):
            if (target := place(path)) is None:
                continue
            if path.is_symlink():
                to = path.readlink()
                target.symlink_to(moved / to.relative_to(to.anchor) if to.is_relative_to(self.root) else to)
            elif path.is_file() and path.stat().st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK):
                shutil.copy2(path, target)
            else:
                target.symlink_to(path)
        for path in linked:
            if target := place(path):
                target.symlink_to(path)
