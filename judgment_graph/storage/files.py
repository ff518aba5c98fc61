"""File writes that either happen whole or do not happen, and that survive a power cut."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from judgment_graph.errors import StorageError


@contextmanager
def reporting(verb: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that names the path."""
    try:
        yield
    except OSError as error:
        hint = " Is the folder read-only?" if isinstance(error, PermissionError) else ""
        raise StorageError(f"Cannot {verb} {path}: {error.strerror or error}.{hint}") from error


def decode_text(data: bytes) -> tuple[str, str]:
    """The text of a file in UTF-8 or UTF-16, without its byte order mark, and its encoding."""
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be", b"\xef\xbb": "utf-8-sig"}.get(data[:2], "utf-8")
    return data.decode(encoding).removeprefix("\ufeff"), encoding


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _staged(path: Path, text: str | bytes) -> Iterator[Path]:
    staged = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with reporting("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged.open("xb") as file:
                file.write(text if isinstance(text, bytes) else text.encode("utf-8", "replace"))
                file.flush()
                os.fsync(file.fileno())
            yield staged
            sync_folder(path.parent)
        finally:
            staged.unlink(missing_ok=True)


def replace_file(path: Path, text: str | bytes) -> None:
    with _staged(path, text) as staged:
        os.replace(staged, path)


def create_file(path: Path, text: str | bytes) -> bool:
    """Write the file unless it exists, and say whether we did."""
    with reporting("write", path):
        if path.exists():
            return False
    with _staged(path, text) as staged:
        try:
            os.link(staged, path)
        except FileExistsError:
            return False
        except OSError:  # The file system has no hard links.
            os.replace(staged, path)
    return True


def sqlite_file(path: Path) -> Path:
    """Create it empty if it is missing. SQLite would make it unwritable for the group, whatever the umask allows."""
    with suppress(OSError):  # If it is not there, SQLite says why.
        if not path.exists():
            staged = path.with_name(f".{uuid.uuid4().hex}.tmp")
            staged.touch()
            try:
                os.link(staged, path)  # Closing a descriptor of the real file would drop this process's locks on it.
            finally:
                staged.unlink()
    return path


def state_folder() -> Path:
    """Where this user's jobs and snapshots are kept, outside every project."""
    given = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (given if given.is_absolute() else Path.home() / ".local/state") / "judgment"


class Notes:
    """One folder of small JSON files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> Any:
        with reporting("read", path := self.folder / f"{name}.json"):
            try:
                return json.loads(path.read_bytes())
            except FileNotFoundError:
                return None
            except ValueError as error:
                raise StorageError(f"{path} is damaged: {error}.") from error

    def write(self, name: str, value: object) -> None:
        replace_file(self.folder / f"{name}.json", json.dumps(value))

    def delete(self, name: str) -> None:
        with reporting("delete", path := self.folder / f"{name}.json"):
            path.unlink(missing_ok=True)

    def names(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"{prefix}*.json"))
