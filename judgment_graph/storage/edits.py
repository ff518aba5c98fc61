"""Editing a user's text file: only one that is allowed, keeping its encoding, line ends and mode."""

from __future__ import annotations

import difflib
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from judgment_graph.storage.files import decode_text
from judgment_graph.storage.yaml_files import Damaged, dump_yaml, parse_yaml

MAX_FILE_BYTES = 200_000
_YAML = (".yaml", ".yml")
LINE_END = re.compile(r"\r\n?|\n")
Root = str | os.PathLike[str] | None
"""The folder that an allow-list is under, or `None` for the default."""


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[n:], pattern[1:]) for n in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _decoded(data: bytes) -> tuple[str, str]:
    """What is not Unicode is taken for Windows-1252, or else Latin-1. Either gives the same bytes back."""
    try:
        text, encoding = decode_text(data)
    except UnicodeDecodeError:
        encoding = "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", data) else "cp1252"
        text = data.decode(encoding)
    if "\0" in text:
        raise ValueError("it is binary")
    return text, encoding


@dataclass(frozen=True)
class Editable:
    """The files under `root` that match a name or glob in `files`, and are not in the workspace."""

    root: Path
    files: Sequence[str]
    workspace: Path | None

    def _listed(self, name: Path) -> bool:
        return any(name == Path(pattern) or _matches(name.parts, Path(pattern).parts) for pattern in self.files)

    def allows(self, name: str) -> bool:
        """Where a link leads must be allowed too."""
        root = Path(os.path.realpath(self.root))
        if "\0" in name or not self._listed(Path(name)):
            return False
        target = Path(os.path.realpath(root / name))
        ours = self.workspace is not None and target.is_relative_to(self.workspace.resolve())
        inside = target.is_relative_to(root) and not ours
        return inside and self._listed(target.relative_to(root)) and os.path.isfile(target)

    def names(self) -> list[str]:
        """Every file that may be edited."""
        globs = (f"{pattern}/*" if pattern.endswith("**") else pattern for pattern in self.files)
        found = (path.relative_to(self.root) for pattern in globs for path in self.root.glob(pattern))
        names = {path.as_posix() for path in (*map(Path, self.files), *found)}
        return sorted(name for name in names if not name.endswith(".judgment.tmp") and self.allows(name))

    def open(self, name: str) -> TextFile:
        if not self.allows(name):
            raise ValueError(
                f"{name!r} is not an existing file under {self.root} on the allow-list {list(self.files)}."
            )
        path = (self.root / name).resolve()
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes.")
        try:
            text, encoding = _decoded(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot read {name} as text: {error}.") from error
        return TextFile(name, path, text, encoding)


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    text: str
    encoding: str

    @property
    def newline(self) -> str:
        """The commonest line end."""
        return str(Counter(LINE_END.findall(self.text) or ["\n"]).most_common(1)[0][0])

    def with_addition(self, addition: str) -> str:
        """A paragraph at the end or, in YAML, an item under `lessons`. Raises `ValueError` if it would not parse."""
        if self._has(addition):
            return self.text
        newline = self.newline
        text = self.text + (newline if self.text and not self.text.endswith(("\n", "\r")) else "")
        if self.path.suffix.lower() not in _YAML:
            return self.checked(text + (("\n" if text else "") + addition + "\n").replace("\n", newline))
        text = re.sub(r"(?m)^lessons: *\[ *\]", "lessons:", text)
        if not re.search(r"^lessons:", text, re.M):
            text += f"lessons:{newline}"
        spot = re.search(r"^lessons:.*\n(?: *(?:#.*)?\r?\n)*(?=( *)- |)", text, re.M)
        at, indent = (spot.end(), spot[1] or "") if spot else (len(text), "")
        item = "".join(f"{indent}{line}{newline}" for line in dump_yaml([addition]).splitlines())
        return self.checked(text[:at] + item + text[at:])

    def _has(self, addition: str) -> bool:
        lines = [line.strip() for line in self.text.splitlines()]
        forms = ([line.strip() for line in text.splitlines()] for text in (addition, dump_yaml([addition])))
        return any(lines[at : at + len(form)] == form for form in forms for at in range(len(lines)))

    def checked(self, text: str) -> str:
        """The text, if it could be written in place of this file's."""
        try:
            if len(self.encoded(text)) > MAX_FILE_BYTES:
                raise ValueError(f"{self.name} would be over the limit of {MAX_FILE_BYTES:,} bytes.")
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.name} is in {self.encoding}, which has no {error.object[error.start]!a}."
            ) from error
        if "\0" in text:
            raise ValueError(f"{self.name} would no longer be text.")
        problem = self._parse_error(text)
        if problem and not (self.text.strip() and self._parse_error(self.text)):  # A template may never have parsed.
            raise ValueError(f"{self.name} would no longer parse: {problem}")
        return text

    def _parse_error(self, text: str) -> str | None:
        try:
            if self.path.suffix.lower() in _YAML:
                parse_yaml(text, self.name)
            elif self.path.suffix.lower() == ".json":
                json.loads(text)
        except (Damaged, ValueError, RecursionError) as error:
            return str(error)
        return None

    def diff(self, text: str) -> str:
        names = f"a/{self.name}", f"b/{self.name}"
        return "\n".join(difflib.unified_diff(self.text.splitlines(), text.splitlines(), *names, lineterm=""))

    def encoded(self, text: str) -> bytes:
        return text.encode(self.encoding) if "16" not in self.encoding else f"\ufeff{text}".encode(self.encoding)
