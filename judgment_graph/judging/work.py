"""Reading the work itself: what an `evidence=` function returns, as text by name."""

from __future__ import annotations

import json
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from charset_normalizer import from_bytes
from pydantic_core import to_jsonable_python

from judgment_graph._util.text import count, describe, one_line

MAX_FILE_BYTES = 1_000_000
MAX_FOLDER_FILES = 100
# In order. Left to choose, even between these, the library misreads short texts and coloured logs in UTF-8.
_ENCODINGS = (["utf_8"], ["utf_16", "utf_32", "cp1252"])


def _files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth, less hidden ones, caches and links, which are seldom the work and may hold secrets."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.name != "__pycache__" and not path.is_symlink():
            yield from _files_in(path) if path.is_dir() else [path]


def _are_paths(items: Sequence[object]) -> bool:
    found = [item for item in items if item is not None]
    return bool(found) and all(isinstance(item, os.PathLike) for item in found)


def _holds_path(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_path, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, os.PathLike)


def _both_ends(path: Path) -> bytes:
    """Read the start and the end of a large file, in whole lines so that no character is cut in two."""
    with path.open("rb") as file:
        head = file.read(MAX_FILE_BYTES // 2)
        file.seek(-MAX_FILE_BYTES // 2, os.SEEK_END)
        tail = file.read()
    return (head.rpartition(b"\n")[0] or head) + b"".join(tail.partition(b"\n")[1:] if b"\n" in tail else [tail])


@dataclass
class Work:
    """The work as text by name, and sentences on the parts that could not be had whole."""

    texts: dict[str, str] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)

    def add(self, name: str, value: object) -> None:
        if isinstance(value, Iterator | Set):  # Such as a glob, whose order is the file system's.
            value = sorted(items, key=str) if _are_paths(items := list(value)) else items
        if isinstance(value, os.PathLike):
            self._add_path(name, Path(value))
        elif isinstance(value, list | tuple) and _are_paths(value):
            for path in self._first_files(name, filter(None, value)):
                self._add_path(f"{name}: {os.fspath(path)}", Path(path))
        elif isinstance(value, bytes):
            self._add_bytes(name, value, len(value))
        elif isinstance(value, str):
            self.texts[name] = value
        else:
            try:
                self.texts[name] = json.dumps(to_jsonable_python(value), ensure_ascii=False)
            except ValueError as error:
                raise TypeError(f"{name!r} is not text, JSON or a Path ({describe(error, 200)})") from error
            if _holds_path(value):
                self.caveats.append(f"The judge saw only the names of the files inside {one_line(name, 100)}.")

    def _first_files(self, name: str, paths: Iterable[Path]) -> list[Path]:
        files = list(islice(paths, MAX_FOLDER_FILES + 1))
        if len(files) > MAX_FOLDER_FILES:
            self.caveats.append(f"Only the first {MAX_FOLDER_FILES} files of {one_line(name, 100)} were read.")
        return files[:MAX_FOLDER_FILES]

    def _add_path(self, name: str, path: Path) -> None:
        if path.is_dir():
            self._add_folder(name, path)
        elif not path.is_file():
            self.texts[name] = f"[{path} is not a regular file.]" if path.exists() else f"[The file {path} is missing.]"
        else:
            size = path.stat().st_size
            self._add_bytes(name, _both_ends(path) if size > MAX_FILE_BYTES else path.read_bytes(), size)

    def _add_folder(self, name: str, folder: Path) -> None:
        if not (files := self._first_files(name, _files_in(folder))):
            self.texts[name] = f"[The folder {folder} is empty.]"
        for file in files:
            self._add_path(f"{name.rstrip('/')}/{file.relative_to(folder).as_posix()}", file)

    def _add_bytes(self, name: str, data: bytes, size: int) -> None:
        readings = (from_bytes(data, cp_isolation=names, preemptive_behaviour=False) for names in _ENCODINGS)
        text = next(chain.from_iterable(readings), None)
        if text is None:
            self.texts[name] = f"[{count(size, 'byte')} that are not text in Unicode or Windows-1252.]"
            self.caveats.append(f"The judge could not read {one_line(name, 100)}, which is not UTF-8 text.")
        elif size > len(data):
            self.texts[name] = f"[Both ends of a file of {count(size, 'byte')}.]\n{text}"
            self.caveats.append(f"Only both ends of {one_line(name, 100)} were read: it has {count(size, 'byte')}.")
        else:
            self.texts[name] = str(text) or "[The file is empty.]"


def read_work(given: object) -> Work:
    """Read an `evidence=` function's result. Raises `TypeError` for a wrong one, and `OSError` for a refused file."""
    if not isinstance(given, Mapping):
        raise TypeError(f"it must return a mapping from names to text, JSON or a Path, got {reprlib.repr(given)}")
    work = Work()
    for name, value in given.items():
        work.add(str(name), value)
    return work
