"""Noticing that protected files were changed, added or removed."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from judgment_graph._util.text import count, encodable

_NO_WORK = re.compile(r"(?:\.(?:git|gitignore|judgment|venv|claude|codex|gemini|opencode|aider.*)|node_modules)\Z")
"""What a coding agent writes merely by starting, and what is too large to look through."""
_MOST_FILES = 200_000
CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"}
# The snapshot is stored at every step, so past this many files it holds only one digest of them all.
MAX_LISTED_FILES = 100
_NAMES_SHOWN = 20


def _matches(root: Path, pattern: str) -> Iterator[Path]:
    """The paths that a glob stands for. Links to folders are not followed down, since two can make a walk endless."""
    anchor = Path(Path(pattern).anchor)
    if os.path.lexists(root / pattern):  # A real name such as `app/[id].py` is not a pattern.
        found = [root / pattern]
    else:
        relative = Path(pattern).relative_to(anchor)
        # A trailing `**` matches other things in each version of Python, and its parent gives the same files.
        relative = relative.parent if relative.name == "**" else relative
        found = list((root / anchor).glob(str(relative))) if relative.parts else [root / anchor]
    for path in found:
        yield path
        for folder, folders, files in os.walk(path):
            yield from (Path(folder, name) for name in (*folders, *files))


def digests_of(root: Path, globs: Sequence[str]) -> dict[str, str]:
    """The SHA-256 of each file that matches, by name, without caches."""
    digests = {}
    for path in sorted({path for pattern in globs for path in _matches(root, pattern)}):
        name = path.relative_to(root) if path.is_relative_to(root) else path
        if not CACHES.isdisjoint(name.parts):
            continue
        if path.is_file():
            with path.open("rb") as file:
                digests[name.as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
        elif path.is_symlink():
            digests[name.as_posix()] = hashlib.sha256(os.fsencode(path.readlink())).hexdigest()
    return digests


def _overall(digests: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(digests.items())).encode()).hexdigest()


def _listing(digests: Mapping[str, str]) -> dict[str, str]:
    """Short digests, which only tell which files changed. Whether any did is decided by the overall one."""
    return {encodable(name): digest[:8] for name, digest in digests.items()}


def take_snapshot(root: Path, globs: Sequence[str]) -> dict[str, Any]:
    """Small JSON by which `compare` can tell a change. Raises `ValueError` if no file matches."""
    if not (snapshot := _snapshot(root, globs))["count"]:
        raise ValueError(f"no file in {root} matches {', '.join(globs)}")
    return snapshot


def taken_again(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot of the same files as they are now."""
    return _snapshot(Path(snapshot["root"]), snapshot["globs"])


def _snapshot(root: Path, globs: Sequence[str]) -> dict[str, Any]:
    digests = digests_of(root, globs)
    files = _listing(digests) if len(digests) <= MAX_LISTED_FILES else None
    about = {"built_in": "unchanged", "root": encodable(str(root)), "globs": list(globs)}
    return about | {"digest": _overall(digests), "count": len(digests), "files": files, "taken": time.time()}


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        f"{'added' if name not in before else 'changed' if name in now else 'removed'}: {encodable(name)}"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name)
    ]


def refusal(changes: Sequence[str]) -> str:
    more = [f"and {len(changes) - _NAMES_SHOWN} more"] if len(changes) > _NAMES_SHOWN else []
    return "\n".join(["Protected files differ. Put them back as they were.", *changes[:_NAMES_SHOWN], *more])


def compare(root: Path, globs: Sequence[str], snapshot: Mapping[str, Any]) -> tuple[bool, str]:
    """Whether the files are as in the snapshot, and the words for the agent."""
    digests = digests_of(root, globs)
    if _overall(digests) == snapshot["digest"]:
        return True, f"{count(len(digests), 'file')} unchanged"
    before, now = snapshot["files"], _listing(digests)
    if before is None:
        # File systems stamp with a coarser clock than time.time().
        changes = [
            f"written: {encodable(n)}" for n in digests if (root / n).lstat().st_mtime > snapshot["taken"] - 0.02
        ]
        if len(now) != snapshot["count"]:
            changes.insert(0, f"there were {snapshot['count']} files, and now there are {len(now)}")
    else:
        changes = differences(before, now)
    return False, refusal(changes)


def in_use() -> Iterator[Path]:
    """The files that this process writes, such as its log and its checkpointer, which are no agent's work."""
    with suppress(psutil.Error):
        for file in psutil.Process().open_files():
            if getattr(file, "mode", "w") != "r":
                yield from (Path(file.path + ending) for ending in ("", "-wal", "-shm", "-journal"))


def file_times(folder: Path) -> int | None:
    """A number that differs once a file under the folder has been written, or `None` if there are too many to tell."""
    found, ours = set(), set(map(str, in_use()))
    for at, folders, files in os.walk(folder.resolve()):
        folders[:] = [name for name in folders if name not in CACHES and not _NO_WORK.match(name)]
        for path in (os.path.join(at, name) for name in files if not _NO_WORK.match(name)):
            with suppress(OSError):
                found.add(None if path in ours else (path, os.lstat(path).st_ctime_ns))
        if len(found) > _MOST_FILES:
            return None
    return hash(frozenset(found - {None}))
