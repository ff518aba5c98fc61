"""The folder back end: JSON records in collections, and locks that die with their holder."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from judgment_graph.errors import NotInitialized, StorageError, refuse_newer
from judgment_graph.storage.files import create_file, replace_file, reporting, sync_folder
from judgment_graph.storage.rows import AFTER_ALL
from judgment_graph.storage.store import (
    KEY,
    LONG_LOCK_SECONDS,
    SHORT_LOCK_SECONDS,
    Lock,
    Reads,
    Store,
    still_held,
)

if TYPE_CHECKING:
    from judgment_graph.storage.rows import Rows

FORMAT = 1
MAX_RECORD_BYTES = 5_000_000
_CLOCK_GRAIN_SECONDS = 2
_RUN_TIME = ("inbox", "locks", "runs")
GITIGNORE = """\
# Run-time files. Commit everything else in this folder.
/cache/
/inbox/
/locks/
/runs/
*.sqlite
*.sqlite-*
*.tmp
"""


def _stem(name: str) -> str:
    """The name of a lock's file, without its suffix."""
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:32]


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)

    def create(self) -> None:
        if self.exists():
            self.require()
        create_file(self.root / "FORMAT", f"{FORMAT}\n")
        create_file(self.root / ".gitignore", GITIGNORE)
        self.has_existed = True

    def exists(self) -> bool:
        with reporting("open", self.root):
            if self.root.is_file():
                raise StorageError(f"{self.root} is a file, and a workspace is a folder.")
            found = self.root.is_dir()
        self.has_existed |= found
        return found

    def require(self) -> None:
        if not self.exists():
            raise NotInitialized(f"There is no workspace at {self.root}. Run `judgment init` or Workspace.init().")
        path = self.root / "FORMAT"
        version = self._load(path)
        if version is not None and type(version) is not int:
            raise StorageError(f"{path} is damaged: it should hold a version number, such as {FORMAT}.")
        refuse_newer(self.root, version or FORMAT, FORMAT)

    def require_writable(self, collection: str) -> None:
        with reporting("write in", self.root / collection):
            tempfile.TemporaryFile(dir=self._folder(collection)).close()

    def where(self, collection: str, key: str) -> Path:
        return self.root / collection / f"{key}.json"

    def read(self, collection: str, key: str) -> Any:
        return self._load(self.where(collection, key)) if KEY.fullmatch(str(key)) else None

    def write(self, collection: str, key: str, record: Mapping[str, Any]) -> None:
        if not KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not a record key.")
        self._folder(collection)
        replace_file(self.where(collection, key), json.dumps(record, ensure_ascii=False, indent=1) + "\n")

    def move(self, source: str, target: str, key: str) -> None:
        with reporting("move", self.where(source, key)):
            folder = self._folder(target)
            os.replace(self.where(source, key), self.where(target, key))
            sync_folder(folder)

    def keys(self, collection: str, prefix: str = "", below: str = AFTER_ALL) -> list[str]:
        with reporting("list", self.root / collection):
            try:
                names = os.listdir(self.root / collection)
            except FileNotFoundError:
                return []
        stems = (name[:-5] for name in names if name.startswith(prefix) and name < below and name.endswith(".json"))
        return sorted(filter(KEY.fullmatch, stems))

    def delete(self, collection: str, key: str) -> None:
        with reporting("delete", self.where(collection, key)):
            self.where(collection, key).unlink(missing_ok=True)

    def rows(self, *changing: str) -> AbstractContextManager[Rows]:
        from judgment_graph.storage.rows import sqlite_rows

        self.require()
        folder = self._folder("runs") if changing else self.root / "runs"
        return sqlite_rows(folder / "runs.sqlite", write=bool(changing))

    def changing(self, key: str, reads: Reads = lambda: None) -> AbstractContextManager[None]:
        """Keys share 256 lock files."""
        return self._held(_stem(key)[:2], key, SHORT_LOCK_SECONDS)

    def holding(self, name: str) -> AbstractContextManager[None]:
        return self._held(_stem(name), name, LONG_LOCK_SECONDS)

    def _wait_for(self, stem: str, name: str, timeout: float) -> Lock:
        if (lock := self._acquire(stem, timeout)) is None:
            raise still_held(name, timeout)
        return lock

    @contextmanager
    def _held(self, stem: str, name: str, timeout: float) -> Iterator[None]:
        lock = self._wait_for(stem, name, timeout)
        try:
            yield
        finally:
            lock.release()

    def try_lock(self, name: str) -> Lock | None:
        return self._acquire(_stem(name), 0)

    def _lock_file(self, stem: str) -> Path:
        return self.root / "locks" / f"{stem}.lock"

    def _drop(self, stem: str, lock: Lock) -> None:
        """Remove a lock's file, and release it.

        Only a holder may remove the file. Whoever was waiting on it notices, and makes another.
        """
        with suppress(OSError):
            self._lock_file(stem).unlink()
        lock.release()

    def announce(self, name: str) -> Lock:
        stem = _stem(name)
        lock = self._wait_for(stem, name, SHORT_LOCK_SECONDS)
        return Lock(lambda: self._drop(stem, lock))

    def _is_held(self, stem: str) -> bool:
        """Whether a process holds this lock.

        A reader who may not write cannot tell, and must not call a living process dead.
        """
        if not self._lock_file(stem).exists():
            return False
        with suppress(StorageError):
            if lock := self._acquire(stem, 0):
                self._drop(stem, lock)
                return False
        return True

    def present(self, names: Collection[str]) -> set[str]:
        return {name for name in names if self._is_held(_stem(name))}

    def drop_locks(self, older_than: float, *, dry_run: bool) -> int:
        dropped = 0
        for path in (self.root / "locks").glob("*.lock"):
            with suppress(FileNotFoundError):
                was = path.stat()
                if time.time() - was.st_mtime > older_than and (lock := self._acquire(path.stem, 0)):
                    dropped += 1
                    if dry_run:
                        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))  # Taking it has touched it.
                        lock.release()
                    else:
                        self._drop(path.stem, lock)
        return dropped

    def version(self, collection: str) -> object:
        """Every write is a rename, which touches the folder. A second one within the clock's grain would not show."""
        with reporting("list", folder := self.root / collection), suppress(FileNotFoundError):
            touched = folder.stat().st_mtime
            return touched if abs(time.time() - touched) > _CLOCK_GRAIN_SECONDS else time.monotonic_ns()
        return None

    def versions(self, collection: str) -> dict[str, object]:
        found: dict[str, object] = {}
        with reporting("list", folder := self.root / collection):
            for key in self.keys(collection):
                with suppress(FileNotFoundError):
                    file = os.stat(f"{folder}/{key}.json")
                    found[key] = file.st_ino, file.st_mtime_ns, file.st_size
        return found

    def _acquire(self, stem: str, timeout: float) -> Lock | None:
        import filelock  # Slow to import, and listing questions takes no lock.

        self._folder("locks")
        path = self._lock_file(stem)
        # A soft lock would outlive a killed holder. Async callers acquire and release in different threads.
        lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
        with reporting("lock", path):
            try:
                lock.acquire(timeout=timeout, poll_interval=0.005)
            except filelock.Timeout:
                return None
        return Lock(lock.release)

    def _folder(self, collection: str) -> Path:
        folder = self.root / collection
        with reporting("write in", folder):
            if not folder.is_dir():
                if (top := collection.split("/")[0]) in _RUN_TIME:  # In a folder that another tool created, too.
                    create_file(self.root / top / ".gitignore", "*\n")
                folder.mkdir(exist_ok=True)
        return folder

    def _load(self, path: Path) -> Any:
        with reporting("read", path):
            try:
                with path.open("rb") as file:
                    data = file.read(MAX_RECORD_BYTES + 1)
            except FileNotFoundError:
                return None
        if len(data) > MAX_RECORD_BYTES:
            raise StorageError(f"{path} is damaged: it is over the limit of {MAX_RECORD_BYTES:,} bytes.")
        try:
            value = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise StorageError(f"{path} is damaged: {error}.") from error
        if value is None:
            raise StorageError(f"{path} is damaged: it holds only null.")
        return value
