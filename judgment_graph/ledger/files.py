"""The ledger's files: where each lives, and every write to one."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph.errors import StorageError
from judgment_graph.ledger.file_store import FileStore, Name
from judgment_graph.ledger.records import MARKS, Entry, Record, counted_once, read_entry, read_marks
from judgment_graph.ledger.settings import Settings, new_baseline, new_config, read_settings
from judgment_graph.ledger.values import STATES, as_list, as_mapping, as_text, as_texts, digest, slug, stamp, stamp_of
from judgment_graph.storage.edits import Editable, Root
from judgment_graph.storage.yaml_files import MAX_BYTES, Damaged, dump_yaml, parse_yaml, rewritten, to_mapping, to_text

Document = dict[str, Any]
_log = logging.getLogger("judgment_graph")
_ID = re.compile(r"[^/\\\x00.][^/\\\x00]*")
_MAX_ID_BYTES = 240
CONFIG = Name("config.yaml")
GUARD, _GUARD_CHARS = "rename_guard", 512


def guard_for(name: str, chars: int = 0) -> str:
    """Filler that keeps git from taking an entry's file for another's new name, which it would merge changes into."""
    return hashlib.shake_256(name.encode("utf-8", "replace")).hexdigest(max(chars, _GUARD_CHARS) // 2)


class _Copy(NamedTuple):
    folder: str
    entry: Entry
    data: Document


class LedgerFiles:
    """Reads and writes the ledger's YAML documents, by folder and id."""

    def __init__(self, file_store: FileStore, clock: Callable[[], datetime], redactor: Redactor) -> None:
        self.file_store, self.clock, self._redactor, self.view = file_store, clock, redactor, file_store.view

    @property
    def home(self) -> Path:
        """The project's folder, from which editable files are named. For a database it is the current one."""
        return Path.cwd() if self.file_store.folder is None else self.file_store.folder.parent

    @property
    def now(self) -> str:
        return stamp(self.clock())

    def editable(self, root: Root, allowed: Sequence[str] | None) -> Editable:
        """What a fix may edit: by default, the config's `editable_files` in the project's folder."""
        names = self.settings().files if allowed is None else as_texts(allowed)
        return Editable(self.home if root is None else Path(root).absolute(), names, self.file_store.folder)

    def clean(self, value: Any) -> Any:
        """Remove secrets. Text from outside passes through here once, before it is written or made into an id."""
        return redacted(value, self._redactor)

    def name(self, folder: str, id: str) -> Name:
        """A document's path. Raises `ValueError` for an id that is no safe file name."""
        if not isinstance(id, str) or not _ID.fullmatch(id) or len(os.fsencode(id)) > _MAX_ID_BYTES:
            raise ValueError(f"{id!r} is not an id.")
        return Name(folder, f"{id}.yaml")

    def has(self, folder: str, id: str) -> bool:
        return self.file_store.has(self.name(folder, id))

    def read(self, folder: str, id: str) -> Document | None:
        return self.file_store.mapping(self.name(folder, id))

    def ids(self, folder: str) -> list[str]:
        return sorted(name[:-5] for name in self.file_store.names(folder) if name.endswith(".yaml") and name[0] != ".")

    def each(self, folder: str) -> Iterator[Document]:
        """The sound files of a small folder, each with its file's name as its `id`."""
        for id in self.ids(folder):
            if data := self._lenient(Name(folder, f"{id}.yaml")):
                yield data | {"id": id}

    def _lenient(self, name: Name) -> Document:
        """Read a file, or log it and give `{}` if it is damaged or unreadable. A database that is down raises."""
        try:
            return self.file_store.mapping(name) or {}
        except StorageError as error:
            if self.file_store.folder is None and not isinstance(error, Damaged):
                raise
            _log.warning("Skipping %s", error)
            return {}

    def config(self) -> Document:
        return self._lenient(CONFIG)

    def require_settings(self, domain: str | None = None) -> None:
        """Raise `Damaged` unless the config and the domain's baseline can be read.

        A read can make do with the defaults. What a write did with them would last.
        """
        problems: list[str] = []
        read_settings(self.file_store.mapping(CONFIG) or {}, {}, problems)
        if problems:
            raise Damaged(self.file_store.where(CONFIG), self.line_of(CONFIG, problems[0].split()[0]), problems[0])
        if domain is not None:
            self.read("baselines", self.baseline_id(domain))

    def text(self, name: Name) -> str:
        """A file as it is written, or empty if there is none."""
        return to_text(self.file_store.content(name) or b"", self.file_store.where(name))

    def line_of(self, name: Name, key: str) -> int:
        found = re.search(rf"^[ \t]*{re.escape(key)}:", text := self.text(name), re.M)
        return text.count("\n", 0, found.start()) + 1 if found else 1

    def _content(self, name: Name, text: str) -> bytes:
        """Encode a document, and raise `ValueError` for one that we would refuse to read back."""
        try:
            if len(content := text.encode("utf-8", "replace")) > MAX_BYTES:
                raise Damaged(name, 1, f"it would be over the limit of {MAX_BYTES:,} bytes")
            parse_yaml(text, name)
        except Damaged as error:
            raise ValueError(f"Cannot write {name.name}: {error.problem}.") from error
        return content

    def create(self, folder: str, id: str, data: Document) -> bool:
        name = self.name(folder, id)
        return self.file_store.create(name, self._content(name, dump_yaml(data)))

    def write(self, folder: str, id: str, data: Document) -> None:
        """Replace a document, if that changes anything. A damaged file raises here, and so is never overwritten."""
        content = self.file_store.content(name := self.name(folder, id))
        if (old := to_mapping(content, where := self.file_store.where(name))) != data:
            text = rewritten(to_text(content, where), old, data) if content and old else dump_yaml(data)
            self.file_store.replace(name, self._content(name, text))

    def update(self, folder: str, id: str, **changes: Any) -> None:
        if (data := self.read(folder, id)) is not None:
            self.write(folder, id, data | changes)

    def delete(self, folder: str, id: str) -> None:
        self.file_store.delete(self.name(folder, id))

    def _copies(self, id: str) -> list[_Copy]:
        """Each file with this id. IVD, or a merge in git, can leave several."""
        found, damage = [], []
        for state in STATES:
            try:
                if (data := self.read(folder := f"ledger/{state}", id)) is not None:
                    found.append(
                        _Copy(folder, self._understood(folder, id, partial(read_entry, data, id, state)), data)
                    )
            except Damaged as error:
                damage.append(error)
        if not found:
            raise damage[0] if damage else ValueError(f"There is no entry with the id {id!r}.")
        return found

    def _understood(self, folder: str, id: str, read: Callable[[], Record]) -> Record:
        try:
            return read()
        except ValueError as error:
            raise Damaged(self.file_store.where(self.name(folder, id)), 1, str(error)) from error

    def _marked(self, entry: Entry) -> Entry:
        return replace(
            entry, **self._understood(MARKS, entry.id, partial(read_marks, self.read(MARKS, entry.id) or {}))
        )

    def find(self, id: str, states: Iterable[str] = STATES) -> tuple[Entry, Document]:
        """Read an entry and its document. IVD can give one id to several entries, so `states` are tried first."""
        copies, order = self._copies(id), [*states, *STATES]
        entry = min(counted_once(copy.entry for copy in copies), key=lambda entry: order.index(entry.state))
        return self._marked(entry), next(copy.data for copy in copies if copy.entry is entry)

    def folders_of(self, entry: Entry) -> list[str]:
        """Where it is kept, and then where any outdated copies of it are."""
        own = [copy for copy in self._copies(entry.id) if copy.entry.created == entry.created]
        return [copy.folder for copy in sorted(own, key=lambda copy: copy.entry.state != entry.state)]

    def update_entry(self, entry: Entry, **changes: Any) -> None:
        usual = f"ledger/{entry.state}"
        self.update(usual if self.has(usual, entry.id) else self.folders_of(entry)[0], entry.id, **changes)

    def logged(self, data: Document, change: str) -> Document:
        """The document with a line added to its changelog."""
        return data | {"changelog": [*as_list(data.get("changelog")), {"date": self.now[:10], "change": change}]}

    def move(self, entry: Entry, data: Document, state: str, change: str) -> Entry:
        """Save an entry in a state. It is rewritten in place and then renamed, so there is always one file."""
        (source, *outdated), target, id = self.folders_of(entry), f"ledger/{state}", entry.id
        for folder in outdated:
            self.delete(folder, id)
        if source != target and self.has(target, id):
            id = f"{id}_{uuid.uuid4().hex[:6]}"
        data = self.logged(data, change) | {"id": id, "state": state}
        if entry.state == "raw" and GUARD in data:  # Git refuses a file that two branches rename to different states.
            data[GUARD] = guard_for(f"{id} codified", len(dump_yaml(data | {"codified": "", GUARD: ""}).encode()))
        self.write(source, entry.id, data)
        self.file_store.move(self.name(source, entry.id), self.name(target, id))
        return self._marked(read_entry(data, id, state))

    def _baseline(self, domain: str) -> tuple[str, Document]:
        """Find the id and the document of a domain's baseline.

        Domains can share a slug, and the later ones add a hash. All with no ASCII letter or digit would, so each of
        those has a hash from the start, or two branches would give two of them one file.
        """
        plain, marked = f"{slug(domain)}_baseline", f"{slug(domain)}-{digest(domain)[:8]}_baseline"
        if self.has("baselines", marked):
            return marked, self._lenient(self.name("baselines", marked))
        data = self._lenient(self.name("baselines", plain))
        is_free = as_text(data.get("domain")) in (None, domain)
        takes_it = is_free and (re.search("[A-Za-z0-9]", domain) or self.has("baselines", plain))
        return (plain, data) if takes_it else (marked, {})

    def baseline_id(self, domain: str) -> str:
        return self._baseline(domain)[0]

    def has_baseline(self, domain: str) -> bool:
        return self.has("baselines", self.baseline_id(domain))

    def require_baseline(self, domain: str) -> None:
        if not self.has_baseline(domain):
            raise ValueError(f"The domain {domain!r} has no baseline. Create one with `judgment init --domain`.")

    def add_baseline(self, domain: str) -> None:
        """Create a stub baseline, unless the domain has one.

        It is dated as the config is, so that two branches that both add it write the same file.
        """
        created = as_mapping(self.config().get("judgment_phase")).get("created")
        while not self.has_baseline(domain):
            self.require_settings()
            stub = new_baseline(domain, stamp_of(created) or self.now, self.settings().half_life_days)
            self.create("baselines", self.baseline_id(domain), stub)

    def domains(self) -> list[str]:
        return [str(data.get("domain") or data.get("domain_id") or data["id"]) for data in self.each("baselines")]

    def settings(self, domain: str | None = None, problems: list[str] | None = None) -> Settings:
        baseline = {} if domain is None else self._baseline(domain)[1]
        return read_settings(self.config(), baseline, [] if problems is None else problems)

    def scaffold(self, domains: Iterable[str]) -> None:
        """Create whatever is missing, and overwrite nothing."""
        for folder in ("baselines", "recommendations", "patterns", *(f"ledger/{state}" for state in STATES)):
            self.file_store.make_folder(folder)
        self.file_store.create(CONFIG, dump_yaml(new_config(self.now)).encode())
        for domain in domains:
            self.add_baseline(domain)
