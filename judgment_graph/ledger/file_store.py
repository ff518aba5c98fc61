"""Where the ledger's files lie: in a folder, or as rows in PostgreSQL. A file is named by its path inside."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from judgment_graph.errors import StorageError
from judgment_graph.ledger.index import Index, ProgressBar
from judgment_graph.ledger.records import MARKS
from judgment_graph.ledger.view import COLUMNS, FOLDERS, NO_COLUMNS, View, columns_of
from judgment_graph.storage.files import create_file, replace_file, reporting, sync_folder
from judgment_graph.storage.store import Reads
from judgment_graph.storage.yaml_files import read_bytes, to_mapping

if TYPE_CHECKING:
    from judgment_graph.storage.database import Database

Name = PurePosixPath
KEEP = ".gitkeep"


class FileStore(ABC):
    """The bytes of the ledger's files, wherever they are kept."""

    location: str
    folder: Path | None = None
    progress: ProgressBar = staticmethod(iter)

    @abstractmethod
    def where(self, name: Name) -> object:
        """The file's location, for messages."""

    @abstractmethod
    def content(self, name: Name) -> bytes | None:
        """The file's bytes, or `None` if there is no such file."""

    @abstractmethod
    def has(self, name: Name) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def create(self, name: Name, content: bytes) -> bool:
        """Write the file unless it exists, and say whether we did."""

    @abstractmethod
    def replace(self, name: Name, content: bytes) -> None: ...

    @abstractmethod
    def move(self, source: Name, target: Name) -> None:
        """Rename a file atomically: there is exactly one of the two at every moment."""

    @abstractmethod
    def delete(self, name: Name) -> None: ...

    @abstractmethod
    def view(self) -> AbstractContextManager[View]:
        """Open the entries and patterns for queries, as they are now."""

    @abstractmethod
    def everything(self, skipping: Collection[str] = ()) -> list[Name]:
        """The name of every file, but for those under these folders at the top."""

    def make_folder(self, folder: str) -> None:  # noqa: B027
        """Create an empty folder, where there are folders, so that a person can see where files go."""

    def scrub(self) -> None:  # noqa: B027
        """Remove what a cache has kept of deleted files."""

    def reading_ahead(self, reads: Reads) -> AbstractContextManager[None]:
        """See `Store.reading_ahead`."""
        return nullcontext()

    def mapping(self, name: Name) -> dict[str, Any] | None:
        """The file's YAML, or `None` if there is no such file. Raises `Damaged` if it is not a sound mapping."""
        return to_mapping(self.content(name), self.where(name))


class FolderFileStore(FileStore):
    """Files in a folder. People edit these by hand, so the index is checked against them at every query."""

    def __init__(self, root: Path) -> None:
        self.folder = self._root = root
        self.location, self._index = str(root), Index(root)

    def where(self, name: Name) -> Path:
        path = self._root / name
        if any(parent.is_symlink() for parent in path.parents[: len(name.parts) - 1]):
            raise StorageError(f"{path.parent} is a link, and could lead out of the workspace.")
        return path

    def content(self, name: Name) -> bytes | None:
        return read_bytes(self.where(name))

    def has(self, name: Name) -> bool:
        return self.where(name).exists()

    def names(self, folder: str) -> list[str]:
        with suppress(OSError):
            return sorted(os.listdir(self._root / folder))
        return []

    def create(self, name: Name, content: bytes) -> bool:
        return create_file(self.where(name), content)

    def replace(self, name: Name, content: bytes) -> None:
        replace_file(self.where(name), content)

    def move(self, source: Name, target: Name) -> None:
        # If a branch emptied the folder, git would take it for renamed, and move other branches' new files too.
        create_file(self.where(source).with_name(KEEP), "")
        with reporting("move", self.where(source)):
            (path := self.where(target)).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self.where(source), path)
            sync_folder(path.parent)

    def delete(self, name: Name) -> None:
        with reporting("delete", path := self.where(name)):
            path.unlink(missing_ok=True)

    def view(self) -> AbstractContextManager[View]:
        return self._index.view(self.progress)

    def everything(self, skipping: Collection[str] = ()) -> list[Name]:
        tops = [top for top in self._root.glob("*") if top.name not in skipping]
        paths = (path for top in tops for path in (top, *(() if top.is_symlink() else top.rglob("*"))))
        found = (path for path in paths if path.is_symlink() or not path.is_dir())
        return sorted(Name(path.relative_to(self._root).as_posix()) for path in found)

    def make_folder(self, folder: str) -> None:
        with reporting("create", self._root / folder):
            self.where(Name(folder, "any")).parent.mkdir(parents=True, exist_ok=True)

    def scrub(self) -> None:
        self._index.discard()  # SQLite keeps deleted rows in its free pages.


_ONE = "FROM judgment_files WHERE folder = ? AND name = ?"
_WRITTEN = ("content", *COLUMNS)
_INSERT = f"INSERT INTO judgment_files (folder, name, {', '.join(_WRITTEN)}) VALUES (?, ?{', ?' * len(_WRITTEN)})"


def _key(name: Name) -> tuple[str, str]:
    return str(name.parent), name.name


class DatabaseFileStore(FileStore):
    """Files as rows in PostgreSQL. Nobody edits these by hand, so a file is indexed when it is written."""

    def __init__(self, database: Database, location: str) -> None:
        self._database, self._sql, self.location = database, database.sql, location

    def _row(self, name: Name, content: bytes) -> tuple[Any, ...]:
        folder, file = _key(name)
        indexed = folder in FOLDERS and name.suffix == ".yaml" and not file.startswith(".")
        columns = columns_of(name, folder, lambda: to_mapping(content, name)) if indexed else None
        return folder, file, content, *(columns or NO_COLUMNS)

    def where(self, name: Name) -> Name:
        return name

    def content(self, name: Name) -> bytes | None:
        return next((bytes(content) for (content,) in self._sql(f"SELECT content {_ONE}", _key(name))), None)

    def has(self, name: Name) -> bool:
        return bool(self._sql(f"SELECT 1 {_ONE}", _key(name)))

    def names(self, folder: str) -> list[str]:
        return [name for (name,) in self._sql("SELECT name FROM judgment_files WHERE folder = ? ORDER BY 1", [folder])]

    def create(self, name: Name, content: bytes) -> bool:
        return self._database.insert_once(_INSERT, self._row(name, content))

    def replace(self, name: Name, content: bytes) -> None:
        changes = ", ".join(f"{column} = excluded.{column}" for column in _WRITTEN)
        self._sql(f"{_INSERT} ON CONFLICT (folder, name) DO UPDATE SET {changes}", self._row(name, content))

    def move(self, source: Name, target: Name) -> None:
        with self._database.transaction():
            for (content,) in self._sql(f"DELETE {_ONE} RETURNING content", _key(source)):
                self.replace(target, bytes(content))

    def delete(self, name: Name) -> None:
        self._sql(f"DELETE {_ONE}", _key(name))

    def reading_ahead(self, reads: Reads) -> AbstractContextManager[None]:
        return self._database.reading_ahead(reads)

    def _version(self, domain: str) -> Hashable:
        """`xmin` is the transaction that last wrote a row."""
        wanted = f"domain = ? OR problem IS NOT NULL OR (folder = '{MARKS}' AND domain IS NULL)"
        return tuple(
            self._sql(f"SELECT count(*), sum(xmin::text::bigint) FROM judgment_files WHERE {wanted}", [domain])
        )

    @contextmanager
    def view(self) -> Iterator[View]:
        yield View(self._sql, "judgment_files", self._version)

    def everything(self, skipping: Collection[str] = ()) -> list[Name]:
        names = (Name(*row) for row in self._sql("SELECT folder, name FROM judgment_files"))
        return sorted(name for name in names if name.parts[0] not in skipping)
