"""One string inside a YAML, JSON or Python file: finding it, and changing it and no other byte. Nothing is run."""

from __future__ import annotations

import ast
import io
import json
import re
import tokenize
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import yaml

from judgment_graph._util.text import describe

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
LINE_END = re.compile(r"\r\n?|\n")
_JSON_GAP = re.compile(r"[\s,:]*")
_YAML_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PYTHON_OPENING = re.compile(r"""(\w*)("{3}|'{3}|"|')(\\\r?\n)?""")
_LONGEST_COMPARED = 5_000


class NoSuchString(ValueError):
    """The file is sound, and has nothing under that name."""


class Found(NamedTuple):
    value: str
    start: int
    end: int
    """With `start`, where its literal is in the file."""


def _along(top: Any, key: str, children: Callable[[Any], Sequence[tuple[str, Any]]]) -> list[Any]:
    """The nodes that a dotted key leads through. A key may have dots of its own, and of two alike the last counts."""
    for name, child in reversed(children(top)):
        if key == name:
            return [child]
        if key.startswith(f"{name}."):
            with suppress(NoSuchString):
                return [child, *_along(child, key[len(name) + 1 :], children)]
    raise NoSuchString("there is no such key")


def _yaml_children(node: yaml.Node | None) -> list[tuple[str, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        return [(str(name.value), value) for name, value in node.value]
    return [(str(at), item) for at, item in enumerate(node.value)] if isinstance(node, yaml.SequenceNode) else []


def _with_merged(node: yaml.Node | None) -> list[tuple[str, yaml.Node]]:
    """A node's children, after those that it takes from other mappings through `<<`."""
    sources = [node]
    for source in sources:
        for value in (value for name, value in _yaml_children(source) if name == "<<"):
            merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
            sources += [each for each in merged if each not in sources]
    return [child for source in reversed(sources) for child in _yaml_children(source)]


def _in_yaml(text: str, key: str) -> Found:
    path = _along(top := yaml.compose(text, yaml.SafeLoader), key, _with_merged)
    uses, unvisited = Counter[yaml.Node](), [top]
    while unvisited:
        for _, child in _yaml_children(unvisited.pop()):
            uses[child] += 1
            if uses[child] == 1:
                unvisited.append(child)
    if not isinstance(node := path[-1], yaml.ScalarNode) or node.tag != "tag:yaml.org,2002:str":
        raise ValueError("it is not a string")
    is_merged = any(child not in dict(_yaml_children(parent)).values() for parent, child in pairwise([top, *path]))
    if is_merged or any(uses[each] > 1 for each in path):
        raise ValueError("an alias shares it with another key, which an edit would change too")
    source = text[node.start_mark.index : node.end_mark.index]
    properties = _YAML_PROPERTIES.match(source)
    start, blank = properties.end() if properties else 0, re.search(r"[\r\n]\s*\Z", source)
    return Found(node.value, node.start_mark.index + start, node.end_mark.index - (len(blank[0]) if blank else 0))


def _as_yaml(text: str, old: Found, value: str) -> Iterator[str]:
    """Ways to write the value in YAML: first in the style that it had, if that can hold it."""
    source, line = text[old.start : old.end], re.split(r"[\r\n]", text[: old.start])[-1]
    header = re.match(r"([|>])[-+\d]*([^\r\n]*)", source)
    if header or "\n" in value:
        body = re.search(r"[\r\n]( +)\S", source) if header else None
        indent = body[1] if body else " " * (len(line) - len(line.lstrip(" -")) + 2)
        for style in dict.fromkeys([header[1] if header else "|", "|"]):
            dumped = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=max(100 - len(indent), 40))
            first, *lines = dumped.removesuffix("...\n").removesuffix("\n").split("\n")
            if first.startswith(style):
                yield "\n".join([first + (header[2] if header else ""), *(x and indent + x[2:] for x in lines)])
        # PyYAML writes no block that has a tab, or a space at a line's end, though it reads one.
        first = ("|" if value.endswith("\n") else "|-") + (header[2] if header else "")
        yield "\n".join([first, *(x and indent + x for x in value.removesuffix("\n").split("\n"))])
    for style, as_is in ((source[:1] if source[:1] in ("'", '"') else None, True), ('"', True), ('"', False)):
        dumped = yaml.safe_dump(value, default_style=style, allow_unicode=as_is, width=2**31)
        if "\n" not in (dumped := dumped.removesuffix("...\n").removesuffix("\n")):
            yield dumped + (header[2] if header else "")


def _in_json(text: str, key: str) -> Found:
    decode = json.JSONDecoder().raw_decode

    def after_gap(at: int) -> int:
        return gap.end() if (gap := _JSON_GAP.match(text, at)) else at

    def children(start: int) -> list[tuple[str, int]]:
        found, at = list[tuple[str, int]](), after_gap(start + 1)
        while text[start] in "{[" and text[at] not in "}]":
            name, at = decode(text, at) if text[start] == "{" else (len(found), at)
            found.append((str(name), at := after_gap(at)))
            at = after_gap(decode(text, at)[1])
        return found

    json.loads(text)
    value, end = decode(text, start := _along(after_gap(0), key, children)[-1])
    if not isinstance(value, str):
        raise ValueError("it is not a string")
    return Found(value, start, end)


def _as_json(text: str, old: Found, value: str) -> Iterator[str]:
    yield json.dumps(value, ensure_ascii=text[old.start : old.end].isascii() and not old.value.isascii())
    yield json.dumps(value)


def _module_names(node: ast.AST) -> Iterator[str]:
    """Each name that is assigned outside a function or a class, as often as it is."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _module_names(child)


def _in_python(text: str, name: str) -> Found:
    if not (times := list(_module_names(module := ast.parse(text))).count(name)):
        raise NoSuchString("the module has no such constant")
    assignments = [node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    own = [node.value for node in assignments if list(_module_names(node)) == [name]]
    if times > 1 or not own:
        raise ValueError("it must be assigned once, alone and at the top level")
    if not isinstance(node := own[0], ast.Constant) or not isinstance(node.value, str):
        raise ValueError("it must be a plain string, and not an f-string, a call or a sum")
    lines = _LINE.findall(text)

    def offset(line: int, column: int) -> int:
        return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())

    return Found(
        node.value, offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)
    )


def _python_literal(source: str, value: str, as_ascii: bool) -> str:
    """With the quotes of `source`, and raw if it was and can be."""
    opening = _PYTHON_OPENING.match(source)
    assert opening is not None
    prefix, quote = opening[1], opening[2]
    if "r" in prefix.lower() and not as_ascii:
        with suppress(SyntaxError, ValueError):
            if ast.literal_eval(raw := f"{prefix}{quote}{value}{quote}") == value:
                return raw
    kept = "\n\t" if len(quote) == 3 else ""
    shown = (
        c if c in kept or (c.isprintable() and c != "\\" and (c.isascii() or not as_ascii)) else ascii(c)[1:-1]
        for c in value
    )
    ending = f"{quote[0]}(?={quote[0]}|\\Z)" if len(quote) == 3 else quote
    body = re.sub(ending, lambda found: f"\\{found[0]}", "".join(shown))
    return quote + ("\\\n" if opening[3] and "r" not in prefix.lower() else "") + body + quote


def _shared(one: str, other: str) -> int:
    """How many characters both begin with."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _moved(offsets: Sequence[int], old: str, new: str) -> list[int]:
    """Where each of these places in `old` is in `new`."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    is_short = len(before) + len(after) < _LONGEST_COMPARED
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks() if is_short else []
    same = [
        (0, 0, head),
        *((a + head, b + head, size) for a, b, size in blocks),
        (len(old) - tail, len(new) - tail, tail),
    ]
    return [next(b + max(at - a, 0) for a, b, size in same if at <= a + size) for at in offsets]


def _as_python(text: str, old: Found, value: str) -> Iterator[str]:
    """Ways to write the value in Python.

    Of adjacent literals only those that change are written anew, so the comments between them stay.
    """
    source = re.sub(r"\r\n?", "\n", f"({text[old.start : old.end]})")
    starts = [0, *accumulate(map(len, _LINE.findall(source)))]
    tokens = [
        token for token in tokenize.generate_tokens(io.StringIO(source).readline) if token.type == tokenize.STRING
    ]
    pieces = [ast.literal_eval(token.string) for token in tokens]
    cuts = [0, *_moved(list(accumulate(map(len, pieces)))[:-1], old.value, value), len(value)]
    for as_ascii in (False, True):
        written = source
        for token, piece, (first, last) in reversed(list(zip(tokens, pieces, pairwise(cuts), strict=True))):
            if value[first:last] != piece:
                at = starts[token.start[0] - 1] + token.start[1]
                literal = _python_literal(token.string, value[first:last], as_ascii)
                written = written[:at] + literal + written[at + len(token.string) :]
        yield written[1:-1]


_FORMATS = {
    ".yaml": (_in_yaml, _as_yaml),
    ".yml": (_in_yaml, _as_yaml),
    ".json": (_in_json, _as_json),
    ".py": (_in_python, _as_python),
}
SUFFIXES = tuple(_FORMATS)


def find(text: str, suffix: str, key: str) -> Found:
    """Locate the string with this key.

    Raises `ValueError` if the file does not parse, or what has that name is no string that can be edited alone.
    """
    locate, _ = _FORMATS[suffix.lower()]
    try:
        return locate(text, key)
    except (yaml.YAMLError, json.JSONDecodeError, SyntaxError, RecursionError) as error:
        raise ValueError(f"the file does not parse: {describe(error, 300)}") from error


def replaced(text: str, suffix: str, key: str, value: str, *, newline: str, encoding: str, literal: str = "") -> str:
    """The file with a new value. Each way to write it is read back, and the first that is right is taken.

    `literal` is tried first: it is how the value was written before, if it is an earlier one.
    """
    old = find(text, suffix, key)
    if value == old.value:
        return text
    _, spell = _FORMATS[suffix.lower()]
    ways = [LINE_END.sub(newline, way) for way in (literal, *spell(text, old, value))]
    if set(LINE_END.findall(literal)) <= set(LINE_END.findall(text)):  # Unless git has changed them since.
        ways.insert(0, literal)
    for written in filter(None, ways):
        new = text[: old.start] + written + text[old.end :]
        with suppress(ValueError):
            written.encode(encoding)
            found = find(new, suffix, key)
            if (found.value, found.start) == (value, old.start) and found.end <= old.start + len(written):
                return new
    raise ValueError("the new text cannot be written in that place")
