"""Editing a user's text file, or one string in it: only what is allowed, keeping its encoding, line ends and mode."""

from __future__ import annotations

import ast
import difflib
import hashlib
import io
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from tokenize import detect_encoding

from judgment_graph.storage import strings
from judgment_graph.storage.files import decode_text
from judgment_graph.storage.strings import LINE_END, NoSuchString
from judgment_graph.storage.yaml_files import Damaged, dump_yaml, parse_yaml

MAX_FILE_BYTES = 200_000
_YAML = (".yaml", ".yml")
_PARSERS: dict[str, Callable[[str], object]] = {".json": json.loads, ".py": ast.parse, ".toml": tomllib.loads}
_CODE = re.compile(
    r"\.(?:py[iw]?|ipynb|json[c5l]?|ndjson|toml|ini|cfg|conf|env|properties|hcl|tf|[ct]sv|[cm]?[jt]sx?|vue|svelte|s?css"
    r"|go|rs|java|kts?|scala|groovy|cs|fs|vb|rb|php|pl|lua|r|jl|exs?|erl|hs|clj|dart|swift|[ch](?:pp)?|cc|mm?|zig"
    r"|(?:ba|z|fi)?sh|ps1|bat|sql|graphql|gql|proto|baml|ya?ml)(?:\.(?:j2|jinja2?|te?mpl|tpl|template|hbs|mustache))?$",
    re.I,
)
"""The name of a program or of data, or of a template for one."""
_MACROS = re.compile(r"\{%[-+]?\s*macro\b.*?endmacro\s*[-+]?%\}", re.S)
_NO_OUTPUT = re.compile(r"\{#.*?#\}|\{%[-+]?\s*(?:import|from|set)\b.*?%\}", re.S)
_STRING_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, strings.SUFFIXES))}))#(.+)", re.I)
Root = str | os.PathLike[str] | None
"""The folder that an allow-list is under, or `None` for the default."""


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[n:], pattern[1:]) for n in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _leads_into(folder: Sequence[str], pattern: Sequence[str]) -> bool:
    if not folder or not pattern or pattern[0] == "**":
        return bool(pattern)
    return fnmatchcase(folder[0], pattern[0]) and _leads_into(folder[1:], pattern[1:])


def _glob(folder: Path, pattern: str) -> Iterator[Path]:
    return folder.glob(f"{pattern}/*" if pattern.endswith("**") else pattern)


def _behind_links(folder: Path, pattern: str) -> Iterator[Path]:
    """What the pattern would also find if `**` went into linked folders."""
    parts = Path(pattern).parts
    for at in (at for at, part in enumerate(parts) if part == "**"):
        for link in filter(Path.is_symlink, _glob(folder, "/".join(parts[: at + 1]))):
            yield from _glob(link, "/".join(parts[at:]))


def _declared_encoding(path: Path, data: bytes) -> str | None:
    """The encoding that a Python file's coding line gives, unless it is UTF-8."""
    with suppress(SyntaxError):
        if path.suffix.lower() == ".py" and "utf-8" not in (name := detect_encoding(io.BytesIO(data).readline)[0]):
            return name
    return None


def _decoded(path: Path, data: bytes) -> tuple[str, str]:
    """A file's text and its encoding.

    What is not Unicode must read as Windows-1252. Other encodings cannot be told apart well enough to write in.
    """
    if declared := _declared_encoding(path, data):
        return data.decode(declared), declared
    try:
        text, encoding = decode_text(data)
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        telling = b"\n".join(line for line in data.splitlines() if not line.isascii())
        if not from_bytes(telling, cp_isolation=["cp1252"], enable_fallback=False):
            raise ValueError("it is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8") from None
        text, encoding = data.decode("cp1252"), "cp1252"
    if "\0" in text:
        raise ValueError("it is binary")
    return text, encoding


@dataclass(frozen=True)
class Editable:
    """The files under `root` that match a name or glob in `files`, and are not in the workspace.

    `FILE#KEY` allows one string in a file, and nothing else there.
    """

    root: Path
    files: Sequence[str]
    workspace: Path | None

    def split(self, name: str) -> tuple[str, str | None]:
        """A name's file, and its key if it has one. A file may have a `#` in its own name."""
        found = _STRING_NAME.fullmatch(name)
        return (found[1], found[2]) if found and not os.path.lexists(self.root / name) else (name, None)

    def lists(self, file: Path, key: str | None = None) -> bool:
        """Whether the allow-list has this file whole, or this string in it."""
        patterns = (Path(pattern) for pattern, only in map(self.split, self.files) if only in (None, key))
        return any(file == pattern or _matches(file.parts, pattern.parts) for pattern in patterns)

    def reaches(self, folder: Path) -> bool:
        """Whether the allow-list could have a file under this folder."""
        return any(_leads_into(folder.parts, Path(self.split(entry)[0]).parts) for entry in self.files)

    def allows(self, name: str) -> bool:
        """Whether the name is on the allow-list, and its file exists. Where a link leads must be allowed too."""
        if "\0" in name:
            return False
        root, (file, key) = Path(os.path.realpath(self.root)), self.split(name)
        if not self.lists(Path(file), key):
            return False
        target = Path(os.path.realpath(root / file))
        ours = self.workspace is not None and target.is_relative_to(self.workspace.resolve())
        inside = target.is_relative_to(root) and not ours
        return inside and self.lists(target.relative_to(root), key) and os.path.isfile(target)

    def _matching(self, find: Callable[[Path, str], Iterator[Path]] = _glob) -> list[str]:
        names = set()
        for pattern, key in map(self.split, self.files):
            paths = (Path(pattern), *(path.relative_to(self.root) for path in find(self.root, pattern)))
            names |= {path.as_posix() + (f"#{key}" if key else "") for path in paths}
        return sorted(name for name in names if not name.endswith(".judgment.tmp"))

    def names(self) -> list[str]:
        """Every file that may be edited, and every string that may be if its file has it."""
        return list(filter(self.allows, self._matching()))

    def links_out(self) -> list[str]:
        """The files that are listed, and left out of `names` because they lead to one that is not."""
        root = Path(os.path.realpath(self.root))
        names = sorted({*self._matching(), *self._matching(_behind_links)})
        files = (self.split(name)[0] for name in names if not self.allows(name))
        return [file for file in files if os.path.isfile(path := root / file) and path != path.resolve()]

    def unmatched(self, names: Collection[str]) -> list[str]:
        """The entries of `files` that none of these names comes under."""
        found = [(Path(file), key) for file, key in map(self.split, names)]
        return [entry for entry in self.files if not any(replace(self, files=[entry]).lists(*each) for each in found)]

    def open(self, name: str) -> TextFile:
        """Read a file, or one string in it. Raises `ValueError` if it may not be edited or is not text."""
        if not self.allows(name):
            raise ValueError(
                f"{name!r} is not an existing file under {self.root} on the allow-list {list(self.files)}."
            )
        file, key = self.split(name)
        path = (self.root / file).resolve()
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes.")
        try:
            whole = TextFile(file, path, *_decoded(path, path.read_bytes()))
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot read {file} as text: {error}.") from error
        if not key:
            return whole
        try:
            return replace(
                whole, name=name, text=strings.find(whole.text, path.suffix, key).value, key=key, whole=whole
            )
        except ValueError as error:
            kind = NoSuchString if isinstance(error, NoSuchString) else ValueError
            raise kind(f"Cannot use {name}: {error}.") from error


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def text_hash(text: str) -> str:
    """A hash that is the same whatever the line ends, which git may change from one clone to the next."""
    return _hash(LINE_END.sub("\n", text))


def has_hash(text: str, known: str | None) -> bool:
    """Whether a stored hash is this text's. 0.1.0 hashed a text with its line ends."""
    return known in (text_hash(text), _hash(text), _hash(LINE_END.sub("\r\n", text)))


@dataclass(frozen=True)
class TextFile:
    """A file's text or, with a `key`, that of one string in the file `whole`."""

    name: str
    path: Path
    text: str
    encoding: str
    key: str | None = None
    whole: TextFile | None = None

    @property
    def place(self) -> tuple[Path, str | None]:
        """The same for two names of one text."""
        return self.path, self.key

    @property
    def kind(self) -> str:
        """The suffix that says how the text must parse. A string in a file is plain text."""
        return "" if self.key else self.path.suffix.lower()

    @property
    def literal(self) -> str:
        """A string as it is written in its file."""
        if not (self.whole and self.key):
            return ""
        found = strings.find(self.whole.text, self.path.suffix, self.key)
        return self.whole.text[found.start : found.end]

    def within(self, whole: str | None, text: str, literal: str = "") -> str:
        """The whole file with this text. For a string, `whole` is the file with other strings' changes, if any."""
        if not (self.whole and self.key):
            return text
        how = {"newline": self.whole.newline, "encoding": self.encoding, "literal": literal}
        return strings.replaced(whole or self.whole.text, self.path.suffix, self.key, text, **how)

    def require_prose_at_end(self) -> None:
        """Raise `ValueError` if a paragraph at the end would break the file, or would never reach the agent."""
        if not self.key and (_CODE.search(self.path.name) or self.text.startswith("#!/")):
            hint = f" Name one string in it, as {self.name}#NAME." if self.kind in strings.SUFFIXES else ""
            raise ValueError(f"{self.name} is not prose, so no text can be added at its end.{hint}")
        self.require_renders_its_end()

    def require_renders_its_end(self) -> None:
        if re.search(r"\{%[-+]?\s*extends\b", self.text):
            raise ValueError(f"{self.name} extends another template, so text at its end would never be rendered.")
        if _MACROS.search(self.text) and not _NO_OUTPUT.sub("", _MACROS.sub("", self.text)).strip():
            raise ValueError(f"{self.name} has only macros, so text at its end would never be rendered.")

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
        if self.kind not in _YAML:
            self.require_prose_at_end()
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
            if len(self.encoded(self.within(None, text))) > MAX_FILE_BYTES:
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
            if self.kind in _YAML:
                parse_yaml(text, self.name)
            elif self.kind in _PARSERS:
                _PARSERS[self.kind](text)
        except (Damaged, ValueError, SyntaxError, RecursionError) as error:
            return str(error)
        return None

    def diff(self, text: str) -> str:
        names = f"a/{self.name}", f"b/{self.name}"
        return "\n".join(difflib.unified_diff(self.text.splitlines(), text.splitlines(), *names, lineterm=""))

    def encoded(self, text: str) -> bytes:
        return (f"\ufeff{text}" if self.encoding.startswith("utf-16") else text).encode(self.encoding)
