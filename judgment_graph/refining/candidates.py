"""Trying a candidate's edits on a copy of the files. A bad edit is dropped with its reason, and the rest survive."""

from __future__ import annotations

import math
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from judgment_graph._util.redaction import Redactor, redact, restored
from judgment_graph._util.text import clip, encodable, one_line
from judgment_graph.inbox.answers import Answer
from judgment_graph.ledger.values import digest
from judgment_graph.refining.run import Json, RefinementRun
from judgment_graph.storage.edits import Editable, TextFile, text_hash
from judgment_graph.storage.strings import LINE_END, NoSuchString

MAX_TOTAL_CHARS = 400_000
CHANGES = "changes"
"""In a person's edit: the number of the proposed edit that it changes, from which it takes all that it leaves out."""
_MAX_LISTED_EDITS = 100
_PARAGRAPH_BYTES = 3
"""The most line ends that `append` puts around its text."""
_ANY_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
Objection = Callable[[list[Json]], str | None]
"""Why these edits may not be proposed, if they may not."""


_PLACEHOLDER = re.compile(
    r"\{\{[^{}\n]{1,200}\}\}|\{%.{1,200}?%\}|\$?\{[\w.\[\]-]*(?:[!:][^{}\n\"']{0,50})?\}|\$[^\W\d]\w*"
    r"|%\(\w+\)[-+#\d.]*[a-z]|%[-+#\d.]*[sdifr](?![A-Za-z])"
)
_BY_POSITION = re.compile(r"\{[!:}]|%[^(]")


def _placeholders(text: str) -> set[tuple[str, int]]:
    """Each placeholder, with how often the text has it if it is filled by its position."""
    found = Counter(_PLACEHOLDER.findall(text))
    return {(each, times if _BY_POSITION.match(each) else 1) for each, times in found.items()}


def _composed(text: str) -> str:
    """A model writes an accented letter as one character, and a file or its name may have it as two."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Limits:
    max_edits: int
    max_bytes: int
    max_total_growth: float
    max_total_shrink: float
    room_for_one_edit: bool = False
    """However short a file is, it may grow by `max_bytes`."""


@dataclass(frozen=True)
class FileSet:
    """The allow-listed files at one moment. Edits are looked up here, so no name in one ever reaches the disk."""

    files: Mapping[str, TextFile]

    @staticmethod
    def of(editable: Editable, *, lenient: bool = False) -> FileSet:
        """Read every allow-listed file.

        A string that its file lacks is left out if a glob found that file, or if `lenient`.
        """
        files, size = dict[str, TextFile](), 0
        for name in editable.names():
            try:
                files[name] = editable.open(name)
            except NoSuchString:
                if name in editable.files and not lenient:
                    raise
                continue
            if (size := size + len(files[name].text)) > MAX_TOTAL_CHARS:
                raise ValueError(f"The files {list(editable.files)} are over {MAX_TOTAL_CHARS:,} characters in all.")
        places = {file.place for file in files.values()}
        if both := [name for name, file in files.items() if file.key and (file.path, None) in places]:
            raise ValueError(f"files has {both[0]}, and also its whole file, in which anything could change. List one.")
        return FileSet(files)

    @cached_property
    def texts(self) -> dict[str, str]:
        """As a replay or a proposer gets them: with `\\n` for every line end."""
        return {name: LINE_END.sub("\n", file.text) for name, file in self.files.items()}

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: text_hash(file.text) for name, file in self.files.items()}

    @cached_property
    def version(self) -> str:
        return digest(self.texts)

    def with_text(self, file: TextFile, text: str) -> FileSet:
        """A copy in which this file has a new text. Links to one file change together."""
        return FileSet({name: replace(f, text=text) if f.place == file.place else f for name, f in self.files.items()})

    def changes(self, edited: FileSet) -> dict[str, list[str]]:
        """The text before and after, for each file that differs in `edited`."""
        names = {file.place: name for name, file in self.files.items() if edited.files[name].text != file.text}
        return {name: [self.files[name].text, edited.files[name].text] for name in names.values()}

    def placeholders_changed(self, edited: FileSet) -> list[str]:
        """Those that an edit removes from a file or adds to it. No case need cover what the program fills in."""
        pairs = self.changes(edited).values()
        return sorted({each for old, new in pairs for each, _ in _placeholders(old) ^ _placeholders(new)})

    def diff(self, edited: FileSet) -> str:
        return "\n".join(self.files[name].diff(after) for name, (_, after) in self.changes(edited).items())


@dataclass(frozen=True)
class CheckedCandidate:
    """A candidate whose edits were tried, with the files as they leave them."""

    candidate: Json
    edited: FileSet
    proposers: list[str]

    def row(self, report: Json | None = None) -> Json:
        return {"candidate": self.candidate, "proposers": self.proposers, "gate": report}


def read_candidate(value: object, proposer: str = "operator") -> Json:
    """Check a candidate's shape, and fill in its defaults. Each edit is checked when it is tried."""
    edits = value.get("edits") if isinstance(value, Mapping) else None
    if not isinstance(value, Mapping) or not isinstance(edits, list | tuple):
        raise ValueError(f'A candidate needs a list under "edits", got {reprlib.repr(value)}.')
    if len(edits) > _MAX_LISTED_EDITS:
        raise ValueError(f"The candidate has {len(edits):,} edits; at most {_MAX_LISTED_EDITS} are read.")
    return {
        "id": one_line(str(value.get("id") or ""), 100),
        "proposer": one_line(str(value.get("proposer") or proposer), 100),
        "rationale": clip(redact(encodable(str(value.get("rationale") or ""))), 2000),
        "edits": list(edits),
        "dropped": [],
    }


def _with_secrets(edit: Json, shown: list[Json], redactor: Redactor) -> Json:
    """Put the secrets back in an edit.

    A person edits the inbox's redacted copy, and its marks must not reach the file.
    """
    own = [old for number, old in enumerate(shown) if edit.get(CHANGES) == number]
    texts = {
        key: restored(edit[key], [old[key] for old in own or shown if old.get(key)], redactor)
        for key in ("before", "after")
        if isinstance(edit.get(key), str)
    }
    return (own[0] if own else edit) | texts


def as_edited(run: RefinementRun, answer: Answer, redactor: Redactor) -> Json:
    """The row of the candidate that a person's `edit` answer makes.

    `fix` alone is a new `after` for the first edit. An edit that names no finding is for the same ones.
    """
    shown = (run.candidate or {})["edits"]
    edits = [{"addresses": [finding["key"] for finding in run.addressed]} | edit for edit in answer.edits or shown]
    edits[0] |= {"after": answer.fix} if answer.fix else {}
    edits, by = [_with_secrets(edit, shown, redactor) for edit in edits], answer.by or "operator"
    candidate = read_candidate({"edits": edits, "rationale": answer.message or (run.candidate or {})["rationale"]}, by)
    return {"candidate": candidate, "proposers": [by]}


def _size(text: str) -> int:
    return len(LINE_END.sub("\n", text).encode("utf-8", "replace"))


def _replaced(file: TextFile, before: object, after: str) -> str:
    if not isinstance(before, str) or not before:
        raise ValueError("before is empty")
    forms = (before, _composed(before), unicodedata.normalize("NFD", before))
    before = next((form for form in forms if LINE_END.sub("\n", form) in LINE_END.sub("\n", file.text)), before)
    if len(before) > len(file.text):
        raise ValueError("before is not in the file")
    pattern = re.compile(_ANY_LINE_END.join(map(re.escape, LINE_END.split(before))))
    if (found := pattern.search(file.text)) is None:
        raise ValueError("before is not in the file")
    if pattern.search(file.text, found.start() + 1):
        raise ValueError("before is in the file more than once")
    return file.text[: found.start()] + after + file.text[found.end() :]


def _appended(file: TextFile, after: str) -> str:
    file.require_renders_its_end()
    body, newline = file.text.rstrip("\r\n"), file.newline
    missing = max(2 - len(LINE_END.findall(file.text[len(body) :])), 0) if body else 0
    return file.text + newline * missing + after.strip("\r\n") + newline


def _require_room(original: TextFile, growth: int, limits: Limits) -> None:
    size, said = _size(original.text), f"the file would grow by {growth:,} bytes"
    if not original.text.strip():
        if growth > limits.max_bytes + 1:
            raise ValueError(f"{said}, and an empty file may take max_bytes ({limits.max_bytes:,})")
        return
    most = math.ceil(round(size * limits.max_total_growth, 6))
    if limits.room_for_one_edit:
        most = max(most, limits.max_bytes + _PARAGRAPH_BYTES)
    if growth > most:
        raise ValueError(
            f"{said}, and may grow by {most:,}. The option max_total_growth is a fraction of the file's size: "
            f"raise it to {math.ceil(100 * growth / size) / 100} or more"
        )


def _edited(edit: Mapping[str, Any], file: TextFile, original: TextFile, limits: Limits) -> str:
    op, after = edit.get("op"), edit.get("after")
    if not isinstance(after, str) or (op == "append" and not after.strip()):
        raise ValueError("after is blank")
    if _size(after) > limits.max_bytes:
        raise ValueError(f"after has {_size(after):,} bytes, over max_bytes ({limits.max_bytes:,})")
    after = file.newline.join(LINE_END.split(after))
    text = _appended(file, after) if op == "append" else _replaced(file, edit.get("before"), after)
    if LINE_END.split(text) == LINE_END.split(file.text):
        raise ValueError("it changes nothing")
    size, growth = _size(original.text), _size(text) - _size(original.text)
    _require_room(original, growth, limits)
    if -growth > (most := math.ceil(round(size * limits.max_total_shrink, 6))):
        raise ValueError(f"the file would shrink by {-growth:,} bytes, and max_total_shrink allows {most:,}")
    return original.checked(text)


def _file_of(edit: object, files: FileSet, allowed: Collection[str]) -> TextFile:
    if not isinstance(edit, Mapping):
        raise ValueError("an edit is a mapping")
    name = PurePath(str(edit.get("file"))).as_posix()
    name = name if name in files.files else next((n for n in files.files if _composed(n) == _composed(name)), name)
    if name not in files.files and name not in allowed:
        raise ValueError("the file is not on the allow-list")
    if edit.get("op") not in ("replace", "append"):
        raise ValueError("unknown op: it is replace or append")
    if name not in files.files:
        raise ValueError("the file is absent, or is a link that leaves the allow-list")
    return files.files[name]


def _kept(edit: Mapping[str, Any], name: str, findings: Collection[str]) -> Json:
    named = edit.get("addresses")
    keys = named if isinstance(named, list | tuple) else [named]
    if not (known := [key for key in keys if isinstance(key, str) and key in findings]):
        raise ValueError(f"addresses names no finding of this run, whose first key is {next(iter(findings), None)!r}")
    anchor = one_line(str(edit.get("anchor") or ""), 200) or None
    texts = {"before": edit.get("before") if edit["op"] == "replace" else None, "after": edit["after"]}
    return {"file": name, "op": edit["op"], "anchor": anchor, **texts, "addresses": list(dict.fromkeys(known))}


def try_edits(
    candidate: Json,
    files: FileSet,
    allowed: Collection[str],
    findings: Collection[str],
    limits: Limits,
    objection: Objection = lambda edits: None,
) -> CheckedCandidate:
    """Apply a candidate's edits to a copy of the files, each to the text that the ones before it left."""
    kept: list[Json] = []
    current, dropped = files, list(candidate["dropped"])

    def drop(edit: object, reason: object) -> None:
        given = edit if isinstance(edit, Mapping) else {}
        names = {key: one_line(str(given.get(key) or ""), 200) for key in ("file", "op")}
        dropped.append(names | {"reason": one_line(str(reason), 400)})

    for edit in candidate["edits"]:
        try:
            if len(kept) >= limits.max_edits:
                raise ValueError(f"max_edits ({limits.max_edits}) are kept already")
            file = _file_of(edit, current, allowed)
            text = _edited(edit, file, files.files[file.name], limits)
            checked = _kept(edit, file.name, findings)
            if reason := objection([checked]):
                raise ValueError(reason)
            kept.append(checked)
            current = current.with_text(file, text)
        except ValueError as error:
            drop(edit, error)
    if kept and (reason := "the edits undo each other" if current.version == files.version else objection(kept)):
        for edit in kept:
            drop(edit, reason)
        kept, current = [], files
    fields = {"id": candidate["id"] or current.version[:12], "edits": kept, "dropped": dropped}
    return CheckedCandidate(candidate | fields, current, [candidate["proposer"]])


def merged(tried: Iterable[CheckedCandidate]) -> list[CheckedCandidate]:
    """Candidates that leave the same files are one, whatever their labels. Those with no edit left are gone."""
    by_result: dict[str, CheckedCandidate] = {}
    for one in (one for one in tried if one.candidate["edits"]):
        first = by_result.get(one.edited.version)
        by_result[one.edited.version] = replace(first, proposers=first.proposers + one.proposers) if first else one
    return list(by_result.values())


def files_edited(*candidates: Json) -> list[str]:
    """The names of the files that these candidates edit, sorted."""
    return sorted({edit["file"] for candidate in candidates for edit in candidate.get("edits", [])})


def why_dropped(candidate: Json) -> str:
    reasons = (f"{item['op']} in {item['file']!r}: {item['reason']}" for item in candidate["dropped"])
    return "; ".join(reasons) or "it made no edit"
