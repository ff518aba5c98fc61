"""A disposable SQLite index of the entries and patterns. The YAML is the truth, and every read checks it for edits."""

from __future__ import annotations

import hashlib
import os
import sqlite3
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from judgment_graph._util.text import encodable
from judgment_graph.errors import StorageError
from judgment_graph.ledger.view import COLUMNS, FOLDERS, NO_COLUMNS, View, columns_of
from judgment_graph.storage.files import create_file, reporting, sqlite_file
from judgment_graph.storage.yaml_files import read_bytes, to_mapping

ProgressBar = Callable[[Sequence[str]], Iterable[str]]
# Raise the number in the name whenever the schema or the reading of a file changes.
_FILE = "index-3.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS folders (folder TEXT PRIMARY KEY, digest TEXT);
CREATE TABLE IF NOT EXISTS files (
    folder TEXT, name TEXT, stamp TEXT, problem TEXT, line INTEGER,
    role TEXT, domain TEXT, agent TEXT, rank TEXT, resolved_at TEXT, note INTEGER, cause TEXT, data TEXT,
    PRIMARY KEY (folder, name)
);
CREATE INDEX IF NOT EXISTS by_role ON files (domain, role, rank);
CREATE INDEX IF NOT EXISTS problems ON files (folder) WHERE problem IS NOT NULL;
"""
# Any write sets a file's change time, and no editor can put that back. Windows has only the modification time.
_changed = attrgetter("st_ctime_ns" if os.name == "posix" else "st_mtime_ns")


def _info(folder: Path, name: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.lstat(os.path.join(folder, name))
    return None


def _names(folder: Path) -> list[bytes]:
    with reporting("list", folder), suppress(FileNotFoundError):
        return os.listdir(os.fsencode(folder))
    return []


def _digest(folder: Path, names: list[bytes]) -> str:
    """Hash every name and its change time, or give "" if that cannot be had. This is most of the cost of a read."""
    times = []
    try:
        if names and os.stat in os.supports_dir_fd:
            descriptor, lstat = os.open(folder, os.O_RDONLY), os.lstat
            try:
                times = [_changed(lstat(name, dir_fd=descriptor)) for name in names]
            finally:
                os.close(descriptor)
        else:
            times = [_changed(os.lstat(folder / os.fsdecode(name))) for name in names]
    except OSError:  # A file went away meanwhile.
        return ""
    return hashlib.sha256(b"/".join(names) + array("q", times).tobytes()).hexdigest()


def _stamp(info: os.stat_result, now_ns: int) -> str:
    """Sum up a file's metadata, so that an edit shows.

    It is empty for a file so new that a second edit, within one tick of the file system's clock, would not show.
    """
    changed = _changed(info)
    tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
    return "" if abs(now_ns - changed) < tick else f"{changed} {info.st_size} {info.st_ino}"


def _columns(path: Path, folder: str) -> tuple[Any, ...] | None:
    return columns_of(path, folder, lambda: to_mapping(read_bytes(path), path))


class Index:
    """Keeps the SQLite index in step with a folder's YAML, and opens it for queries."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / "cache" / _FILE

    def discard(self) -> None:
        for file in self._path.parent.glob("index-*"):
            file.unlink(missing_ok=True)

    def _refresh(self, connection: sqlite3.Connection, progress: ProgressBar) -> None:
        known = dict(connection.execute("SELECT folder, digest FROM folders"))
        for folder in FOLDERS:
            path, now = self._root / folder, time.time_ns()
            digest = _digest(path, names := _names(path))
            if digest and digest == known.get(folder):
                continue
            wanted = (name for name in map(os.fsdecode, names) if name.endswith(".yaml") and name[0] != ".")
            with reporting("list", path):
                stamps = {name: _stamp(info, now) for name in wanted if (info := _info(path, name))}
            stored = dict(connection.execute("SELECT name, stamp FROM files WHERE folder = ?", (folder,)))
            gone = stored.keys() - map(encodable, stamps)
            connection.executemany("DELETE FROM files WHERE folder = ? AND name = ?", ((folder, n) for n in gone))
            for name in progress([name for name, stamp in stamps.items() if not stamp or stored.get(name) != stamp]):
                columns = _columns(path / name, folder)
                digest = digest if columns and stamps[name] else ""
                row = (folder, encodable(name), stamps[name] if columns else "", *(columns or NO_COLUMNS))
                connection.execute(f"INSERT OR REPLACE INTO files VALUES (?, ?, ?{', ?' * len(COLUMNS)})", row)
            connection.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (folder, digest))

    def _open(self, target: Path | str, progress: ProgressBar) -> sqlite3.Connection:
        connection = sqlite3.connect(target, timeout=60, isolation_level=None)
        try:
            connection.executescript(f"{_SCHEMA} BEGIN IMMEDIATE;")
            self._refresh(connection, progress)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self, progress: ProgressBar) -> sqlite3.Connection:
        """Open the index, up to date. A damaged one is built anew, and one that cannot be written, in memory."""
        for _ in range(2):
            try:
                create_file(self._path.parent / ".gitignore", "*\n")
                if self._path.is_symlink() or self._path.parent.is_symlink():
                    break
                return self._open(sqlite_file(self._path), progress)
            except (sqlite3.DatabaseError, StorageError) as error:
                if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                    break
                with suppress(OSError):
                    self.discard()
        return self._open(":memory:", progress)

    @contextmanager
    def view(self, progress: ProgressBar) -> Iterator[View]:
        with closing(self._connect(progress)) as connection:
            try:
                digests = tuple(
                    digest for (digest,) in connection.execute("SELECT digest FROM folders ORDER BY folder")
                )
                version = digests if all(digests) else None
                yield View(lambda sql, values: connection.execute(sql, values).fetchall(), "files", lambda _: version)
            except sqlite3.DatabaseError as error:
                self.discard()
                raise StorageError(f"The index {self._path} was damaged, and is now discarded. Try again.") from error
            finally:
                with suppress(sqlite3.DatabaseError):
                    connection.commit()
