"""Editing a user's text file: only one that is allowed, keeping its encoding, line ends and mode."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from judgment_graph.storage.files import decode_text, replace_file
from judgment_graph.storage.yaml_files import Damaged, dump_yaml, parse_yaml

MAX_FILE_BYTES = 200_000
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Editable:
    """The files under `root` that match a name or glob in `files`, and are not in the workspace."""

    root: Path
    files: Sequence[str]
    workspace: Path

    def _listed(self, name: Path) -> bool:
        return any(
            name == Path(pattern)
            or (len(name.parts) == len(Path(pattern).parts) and all(map(fnmatchcase, name.parts, Path(pattern).parts)))
            for pattern in self.files
        )

    def allows(self, name: str) -> bool:
        """Where a link leads must be allowed too."""
        root = self.root.resolve()
        target = (root / name).resolve()
        inside = target.is_relative_to(root) and not target.is_relative_to(self.workspace.resolve())
        return inside and self._listed(Path(name)) and self._listed(target.relative_to(root)) and target.is_file()

    def open(self, name: str) -> TextFile:
        if not self.allows(name):
            raise ValueError(
                f"{name!r} is not an existing file under {self.root} on the allow-list {list(self.files)}."
            )
        path = (self.root / name).resolve()
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes.")
        try:
            text, encoding = decode_text(path.read_bytes())
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"Cannot read {name} as UTF-8 or UTF-16 text: {error}") from error
        return TextFile(name, path, text, encoding)


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    text: str
    encoding: str

    def with_addition(self, addition: str) -> str:
        """A paragraph at the end or, in YAML, an item under `lessons`. Raises `ValueError` if it would not parse."""
        if self._has(addition):
            return self.text
        newline = "\r\n" if "\r\n" in self.text else "\n"
        text = self.text + (newline if self.text and not self.text.endswith("\n") else "")
        if self.path.suffix.lower() not in _YAML:
            return self._checked(text + (("\n" if text else "") + addition + "\n").replace("\n", newline))
        text = re.sub(r"(?m)^lessons: *\[ *\]", "lessons:", text)
        if not re.search(r"^lessons:", text, re.M):
            text += f"lessons:{newline}"
        spot = re.search(r"^lessons:.*\n(?: *(?:#.*)?\r?\n)*(?=( *)- |)", text, re.M)
        at, indent = (spot.end(), spot[1] or "") if spot else (len(text), "")
        item = "".join(f"{indent}{line}{newline}" for line in dump_yaml([addition]).splitlines())
        return self._checked(text[:at] + item + text[at:])

    def _has(self, addition: str) -> bool:
        lines = [line.strip() for line in self.text.splitlines()]
        forms = ([line.strip() for line in text.splitlines()] for text in (addition, dump_yaml([addition])))
        return any(lines[at : at + len(form)] == form for form in forms for at in range(len(lines)))

    def _checked(self, text: str) -> str:
        try:
            if self.path.suffix.lower() in _YAML:
                parse_yaml(text, self.name)
            elif self.path.suffix.lower() == ".json":
                json.loads(text)
        except (Damaged, ValueError) as error:
            raise ValueError(f"{self.name} would no longer parse: {error}") from error
        return text

    def diff(self, text: str) -> str:
        names = f"a/{self.name}", f"b/{self.name}"
        return "\n".join(difflib.unified_diff(self.text.splitlines(), text.splitlines(), *names, lineterm=""))

    def write(self, text: str) -> None:
        mark = "\ufeff" if self.encoding.startswith("utf-16") else ""
        replace_file(self.path, (mark + text).encode(self.encoding), self.path.stat().st_mode)
