"""A disposable SQLite index of the entries and patterns. The YAML is the truth, and every read checks it for edits."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sqlite3
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from judgment_graph.errors import StorageError
from judgment_graph.ledger.records import Entry, Pattern, Record, read_entry, read_pattern, restored
from judgment_graph.ledger.values import STATES, as_text
from judgment_graph.storage.files import create_file, reporting
from judgment_graph.storage.yaml_files import Damaged, read_mapping
from judgment_graph.text import encodable

Progress = Callable[[Sequence[str]], Iterable[str]]
FOLDERS = (*(f"ledger/{state}" for state in STATES), "patterns")
_log = logging.getLogger("judgment_graph")
# Raise the number in the name whenever the schema or the reading of a file changes.
_FILE = "index-1.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS folders (folder TEXT PRIMARY KEY, digest TEXT);
CREATE TABLE IF NOT EXISTS files (
    folder TEXT, name TEXT, stamp TEXT, problem TEXT, line INTEGER,
    role TEXT, domain TEXT, agent TEXT, rank TEXT, resolved_at TEXT, note INTEGER, data TEXT,
    PRIMARY KEY (folder, name)
);
CREATE INDEX IF NOT EXISTS by_role ON files (domain, role, rank, agent, resolved_at);
CREATE INDEX IF NOT EXISTS notes ON files (domain) WHERE note;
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
    """Of every name and its change time, or empty if that cannot be had. This is most of the cost of a read."""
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
    """Empty for a file so new that a second edit, within one tick of the file system's clock, would not show."""
    changed = _changed(info)
    tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
    return "" if abs(now_ns - changed) < tick else f"{changed} {info.st_size} {info.st_ino}"


def _columns(path: Path, folder: str) -> tuple[Any, ...] | None:
    try:
        if (data := read_mapping(path)) is None:
            return None
        if encodable(path.name) != path.name:
            raise ValueError("its name is not UTF-8")
        if folder == "patterns":
            pattern = read_pattern(data, path.stem)
            role = "pattern" if pattern.status == "active" else "hidden"
            return None, 0, role, pattern.domain, pattern.agent_class, path.stem, "", False, json.dumps(vars(pattern))
        entry = read_entry(data, path.stem, path.parent.name)
    except (StorageError, ValueError) as error:
        line, problem = (error.line, error.problem) if isinstance(error, Damaged) else (1, str(error))
        _log.warning("Skipping %s, line %d: %s", path, line, problem)
        return encodable(problem), line, *[None] * 7
    is_note = entry.state != "archived" and bool(entry.failed_fix or entry.injection_status not in (None, "plausible"))
    resolved_at = (entry.resolution or {}).get("resolved_at", "") if entry.state == "resolved" else ""
    role, rank = "lesson" if entry.is_lesson else "entry", f"{entry.created} {as_text(data.get('serial'))} {entry.id}"
    return None, 0, role, entry.domain, entry.agent, rank, resolved_at, is_note, json.dumps(vars(entry))


def _records(kind: type[Record], rows: Iterable[Sequence[Any]]) -> list[Record]:
    """From each row's first column, parsed together since that is faster."""
    return [restored(kind, fields) for fields in json.loads(f"[{','.join([row[0] for row in rows])}]")]


class View:
    """The ledger as it stood when it was opened."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def entries(self, domain: str | None = None) -> list[Entry]:
        """In IVD's order: by state, and then by file name."""
        rows = self._sql(
            "SELECT data FROM files WHERE role IN ('lesson', 'entry') AND (?1 IS NULL OR domain = ?1)", (domain,)
        )
        return sorted(_records(Entry, rows), key=lambda e: (STATES.index(e.state), e.id))

    def patterns(self, domain: str | None = None) -> list[Pattern]:
        rows = self._sql(
            "SELECT data FROM files WHERE folder = 'patterns' AND problem IS NULL AND (?1 IS NULL OR domain = ?1)",
            (domain,),
        )
        return sorted(_records(Pattern, rows), key=lambda pattern: pattern.id)

    def for_agent(self, domain: str, agent: str | None, since: str, limit: int) -> tuple[list[Entry], list[Entry]]:
        """The latest lessons, and the entries that rule something out or in, unless resolved before `since`."""
        wanted = "domain = ?1 AND coalesce(agent = ?2, true) AND (resolved_at = '' OR resolved_at > ?3)"
        values = (domain, agent, since)
        latest = self._sql(
            f"SELECT data FROM files WHERE role = 'lesson' AND {wanted} ORDER BY rank DESC LIMIT ?4", (*values, limit)
        ).fetchall()
        notes = self._sql(f"SELECT data, rank FROM files INDEXED BY notes WHERE note AND {wanted}", values).fetchall()
        notes.sort(key=lambda row: row[1], reverse=True)
        return _records(Entry, latest), _records(Entry, notes)

    def causes(self, domain: str) -> list[str]:
        """Each codified entry's cause, without the cost of restoring the entry."""
        rows = self._sql(
            "SELECT json_extract(data, '$.codified.diagnosed_cause') FROM files "
            "WHERE domain = ? AND role IN ('lesson', 'entry') AND folder != 'ledger/raw' ORDER BY rank",
            (domain,),
        )
        return [cause for (cause,) in rows if cause]

    def domains(self) -> list[str]:
        return sorted(domain for (domain,) in self._sql("SELECT DISTINCT domain FROM files WHERE domain IS NOT NULL"))

    def damaged(self) -> list[tuple[str, int, str]]:
        rows = self._sql("SELECT folder || '/' || name, line, problem FROM files WHERE problem IS NOT NULL")
        return sorted(rows)


class Index:
    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / "cache" / _FILE
        self.progress: Progress = iter

    def discard(self) -> None:
        for file in self._path.parent.glob("index-*"):
            file.unlink(missing_ok=True)

    def _refresh(self, connection: sqlite3.Connection) -> None:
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
            for name in self.progress(
                [name for name, stamp in stamps.items() if not stamp or stored.get(name) != stamp]
            ):
                columns = _columns(path / name, folder)
                digest = digest if columns and stamps[name] else ""
                row = (folder, encodable(name), stamps[name] if columns else "", *(columns or [None] * 9))
                connection.execute(f"INSERT OR REPLACE INTO files VALUES ({', '.join('?' * 12)})", row)
            connection.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (folder, digest))

    def _open(self, target: Path | str) -> sqlite3.Connection:
        connection = sqlite3.connect(target, timeout=60, isolation_level=None)
        try:
            connection.executescript(f"{_SCHEMA} BEGIN IMMEDIATE;")
            self._refresh(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self) -> sqlite3.Connection:
        """A damaged index is built anew, and one that cannot be written is built in memory."""
        for _ in range(2):
            try:
                create_file(self._path.parent / ".gitignore", "*\n")
                if self._path.is_symlink() or self._path.parent.is_symlink():
                    break
                return self._open(self._path)
            except (sqlite3.DatabaseError, StorageError) as error:
                if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                    break
                with suppress(OSError):
                    self.discard()
        return self._open(":memory:")

    @contextmanager
    def view(self) -> Iterator[View]:
        with closing(self._connect()) as connection:
            try:
                yield View(connection)
            except sqlite3.DatabaseError as error:
                self.discard()
                raise StorageError(f"The index {self._path} was damaged, and is now discarded. Try again.") from error
            finally:
                with suppress(sqlite3.DatabaseError):
                    connection.commit()
