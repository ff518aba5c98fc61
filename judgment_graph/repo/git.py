"""What has changed in a git working tree since a run began. The repository's own index and objects are not written."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from judgment_graph._util.redaction import redact
from judgment_graph._util.text import GAP, count, printable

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


_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", "-c", "core.quotePath=false")
_SECONDS, _FILES_NAMED, _ANY_NAME = 120, 12, "any-new-file"
_FAILED = "The diff could not be made."
_FAILURES = (OSError, subprocess.SubprocessError)


def _git(cwd: str, *arguments: str, env: Mapping[str, str] | None = None, given: bytes = b"") -> str:
    command, variables = [*_GIT, *arguments], os.environ | dict(env or {})
    done = subprocess.run(
        command, input=given, cwd=cwd, env=variables, capture_output=True, timeout=_SECONDS, check=True
    )
    return os.fsdecode(done.stdout)


def ignored(cwd: str, names: Collection[str]) -> set[str]:
    """Those of `names` that git ignores."""
    with suppress(*_FAILURES):  # It exits with 1 if none is.
        return set(_git(cwd, "check-ignore", "-z", "--stdin", given=os.fsencode("\0".join(names))).split("\0")) - {""}
    return set()


def tracked(cwd: str) -> set[str]:
    """The files under `cwd` that git tracks."""
    with suppress(*_FAILURES):
        return set(_git(cwd, "ls-files", "-z").split("\0")) - {""}
    return set()


class Diff(NamedTuple):
    summary: str
    patches: str

    @property
    def is_whole(self) -> bool:
        """Whether it shows every change. No line of git's own starts as the mark of a gap does."""
        return self.summary != _FAILED and "\n[... " not in self.patches


class WorkingTree:
    """Snapshots and diffs of a folder in a repository, kept in `scratch`.

    Commits, edits and new files all show, and what was uncommitted before the run does not. Above the folder
    only tracked files are read, since the repository may be a whole home folder.
    """

    def __init__(self, cwd: str, scratch: Path) -> None:
        self._cwd, self._scratch = cwd, scratch

    def _tree(self) -> tuple[str, dict[str, str]]:
        """The working tree as a git tree, and the environment in which git can find it."""
        found = _git(self._cwd, "rev-parse", "--git-path", "objects", "--git-path", "index").splitlines()
        (objects, index), ours = (Path(self._cwd, name).resolve() for name in found), self._scratch
        (ours / "objects/info").mkdir(parents=True, exist_ok=True)
        (ours / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        (ours / "index.lock").unlink(missing_ok=True)
        if index.exists():  # With its times, git reads only the files that have changed.
            shutil.copy2(index, ours / "index")
        env = {"GIT_OBJECT_DIRECTORY": str(ours / "objects"), "GIT_INDEX_FILE": str(ours / "index")}
        for which, where in (("--update", ":/"), ("--all", ".")):
            with suppress(subprocess.CalledProcessError):  # An unreadable file is left out, and the rest are added.
                _git(self._cwd, "add", which, "--ignore-errors", "--", where, env=env)
        return _git(self._cwd, "write-tree", env=env).strip(), env

    def snapshot(self) -> str | None:
        """The id of the tree as it is now, or `None` where git would wrongly say later that nothing changed."""
        with suppress(*_FAILURES):  # There is no repository here, or no git.
            if not ignored(self._cwd, [_ANY_NAME]) or tracked(self._cwd):
                return self._tree()[0]
        return None

    def _diff(self, start: str) -> Diff:
        (now, env), file = self._tree(), self._scratch / "diff"
        command = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", start, now)
        paths = ("--", ":/", ":(top,exclude,glob)**/.judgment/**", ":(top,exclude,glob)**/__pycache__/**")
        stat = _git(self._cwd, *command, "--stat=120", f"--stat-count={_FILES_NAMED}", *paths, env=env).rstrip()
        _git(self._cwd, *command, f"--output={file}", *paths, env=env)  # It may not fit in memory.
        with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            return Diff(stat or "No file has changed, of those that git does not ignore.", fit_diff(lines))

    def diff(self, start: str) -> Diff:
        """What has changed since that snapshot, redacted and cut to a budget."""
        try:
            return Diff(*(redact(printable(part)) for part in self._diff(start)))
        except _FAILURES:
            return Diff(_FAILED, "")
