"""YAML files that people edit by hand: read tolerantly and within limits, and written for small diffs."""

from __future__ import annotations

import io
import os
import re
import stat
from collections.abc import Callable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml

from judgment_graph._util.text import describe
from judgment_graph.errors import StorageError
from judgment_graph.storage.files import decode_text, reporting

MAX_BYTES, MAX_DEPTH, MAX_ALIASES, MAX_NODES = 1_000_000, 32, 100, 200_000


class Damaged(StorageError):
    def __init__(self, path: object, line: int, problem: str) -> None:
        super().__init__(path, line, problem)
        self.path, self.line, self.problem = path, line, problem

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: {self.problem}"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _AsTyped(str):
    """A value such as 01234, 12:30, 1.10 or NO, which YAML 1.1 would change. It is written back as it was typed."""

    tag: str


def _faithful(loader: Any, node: yaml.ScalarNode) -> Any:
    value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    if str(value).lower() == node.value.lower():
        return value
    typed = _AsTyped(node.value)
    typed.tag = node.tag
    return typed


for _kind in ("int", "float", "bool"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _faithful)
_Dumper.add_representer(_AsTyped, lambda dumper, typed: dumper.represent_scalar(typed.tag, str(typed)))
# An unquoted date stays the text that was typed, and is quoted when it is written again.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def _check_shape(text: str, path: object) -> None:
    """Raise `Damaged` for YAML that is too deep or too large, or that has a key twice.

    It reads the events alone, before anything is built. An alias counts as all that it stands for.
    """
    sizes: dict[str, int] = {}
    open_nodes: list[tuple[str | None, int, list[str | None] | None]] = []
    nodes = aliases = 0
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, start, _ = open_nodes.pop()
            sizes[anchor or ""] = nodes - start
        elif isinstance(event, yaml.NodeEvent):
            if open_nodes and (items := open_nodes[-1][2]) is not None:
                key = event.value if len(items) % 2 == 0 and isinstance(event, yaml.ScalarEvent) else None
                problem = f"the key {key!r} stands twice" if key and len(items) < 2000 and key in items else None
                items.append(key)
            if isinstance(event, yaml.AliasEvent):
                nodes, aliases = nodes + sizes.get(event.anchor or "", MAX_NODES), aliases + 1
            elif isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, nodes, [] if isinstance(event, yaml.MappingStartEvent) else None))
            else:
                sizes[event.anchor or ""] = 1
            nodes += 1
        if len(open_nodes) > MAX_DEPTH:
            problem = f"it is nested more than {MAX_DEPTH} deep"
        if aliases > MAX_ALIASES or nodes > MAX_NODES:
            problem = (
                f"it is over the limit of {MAX_ALIASES} aliases, or of {MAX_NODES:,} values once they are expanded"
            )
        if problem:
            raise Damaged(path, event.start_mark.line + 1 if event.start_mark else 1, problem)


def parse_yaml(text: str, path: object) -> Any:
    try:
        _check_shape(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise Damaged(path, error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem)) from error
    except Damaged:
        raise
    except Exception as error:  # PyYAML lets all kinds escape from a value with a tag that does not fit it.
        line = text.encode()[: getattr(error, "position", 0)].count(b"\n") + 1
        raise Damaged(path, line, describe(error, 200)) from error


def read_bytes(path: Path) -> bytes | None:
    """A plain file's bytes, or `None` if there is no such file."""
    with reporting("read", path):
        try:
            if not stat.S_ISREG(path.lstat().st_mode):
                raise Damaged(path, 1, "it is a link or a folder, and not a plain file")
            with path.open("rb", buffering=0) as file:
                data = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if len(data) > MAX_BYTES:
        raise Damaged(path, 1, f"it is over the limit of {MAX_BYTES:,} bytes")
    return data


def to_text(content: bytes, path: object) -> str:
    try:
        return decode_text(content)[0]
    except UnicodeDecodeError as error:
        raise Damaged(path, content.count(b"\n", 0, error.start) + 1, "it is not UTF-8 or UTF-16") from error


def to_mapping(content: bytes | None, path: object) -> dict[str, Any] | None:
    if content is None:
        return None
    data = parse_yaml(to_text(content, path), path)
    if not isinstance(data, dict):
        raise Damaged(path, 1, "it is empty" if data is None else "it should be a mapping of keys to values")
    return data


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _with_changes(kept: Any, old: Any, new: Any, parse: Callable[[Any], Any]) -> Any:
    """`kept` is `old` with its comments. Change only the values in which `new` differs."""
    if old == new:
        return kept
    if isinstance(old, dict) and isinstance(new, dict) and old and new and len(kept) == len(old):
        names = dict(zip(old, kept, strict=True)) if kept.keys() != old.keys() else {key: key for key in old}
        for key in old.keys() - new.keys():
            kept.pop(names[key])
        for key, value in new.items():
            if key not in old:
                kept.update(parse({key: value}))
            elif value != old[key]:
                kept[names[key]] = _with_changes(kept[names[key]], old[key], value, parse)
        return kept
    if isinstance(old, list) and isinstance(new, list) and old and new:
        for kind, start, stop, first, last in reversed(
            SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False).get_opcodes()
        ):
            for at in reversed(range(start, stop)) if kind != "equal" else ():
                del kept[at]
            for item in reversed(new[first:last]) if kind != "equal" else ():
                kept.insert(start, parse([item])[0])
        return kept
    return parse([new])[0]


def rewritten(text: str, old: Any, new: Any) -> str:
    """The YAML of `new`, with the comments of `text`, which is that of `old`."""
    if "#" not in text:
        return dump_yaml(new)
    from ruamel.yaml import YAML

    (editor := YAML()).preserve_quotes = True
    header = re.match(r"(?:(?:[ \t]*(?:#.*)?\n)*---[ \t]*(?:#.*)?\n)?", text := text.replace("\r\n", "\n"))
    above = header[0] if header else ""  # The library drops what stands above a document's start.
    kept = editor.load(text[len(above) :])
    editor.dump(_with_changes(kept, old, new, lambda value: editor.load(dump_yaml(value))), output := io.StringIO())
    return above + output.getvalue()
