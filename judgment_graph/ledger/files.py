"""The ledger's files: where each lives, and every write to one."""

from __future__ import annotations

import logging
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph.errors import StorageError
from judgment_graph.ledger.file_store import FileStore, Name
from judgment_graph.ledger.records import Entry, read_entry
from judgment_graph.ledger.settings import Settings, new_baseline, new_config, read_settings
from judgment_graph.ledger.values import STATES, as_list, as_mapping, as_text, digest, slug, stamp, stamp_of
from judgment_graph.ledger.view import FOLDERS
from judgment_graph.storage.yaml_files import MAX_BYTES, Damaged, dump_yaml, parse_yaml

Document = dict[str, Any]
_log = logging.getLogger("judgment_graph")
_ID = re.compile(r"[^/\\\x00.][^/\\\x00]*")
_MAX_ID_BYTES = 240
CONFIG = Name("config.yaml")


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

    def _content(self, name: Name, data: Document) -> bytes:
        """Encode a document, and raise `ValueError` for one that we would refuse to read back."""
        text = dump_yaml(data)
        try:
            if len(content := text.encode("utf-8", "replace")) > MAX_BYTES:
                raise Damaged(name, 1, f"it would be over the limit of {MAX_BYTES:,} bytes")
            parse_yaml(text, name)
        except Damaged as error:
            raise ValueError(f"Cannot write {name.name}: {error.problem}.") from error
        return content

    def create(self, folder: str, id: str, data: Document) -> bool:
        name = self.name(folder, id)
        return self.file_store.create(name, self._content(name, data))

    def write(self, folder: str, id: str, data: Document) -> None:
        """Replace a document, if that changes anything. A damaged file raises here, and so is never overwritten."""
        if self.read(folder, id) != data:
            name = self.name(folder, id)
            self.file_store.replace(name, self._content(name, data))

    def update(self, folder: str, id: str, **changes: Any) -> None:
        if (data := self.read(folder, id)) is not None:
            self.write(folder, id, data | changes)

    def delete(self, folder: str, id: str) -> None:
        self.file_store.delete(self.name(folder, id))

    def find(self, id: str, states: Iterable[str] = STATES) -> tuple[Entry, Document]:
        """Read an entry and its document. IVD can leave one id in several states, so `states` are tried first."""
        for state in dict.fromkeys((*states, *STATES)):
            if (data := self.read(f"ledger/{state}", id)) is not None:
                try:
                    return read_entry(data, id, state), data
                except ValueError as error:
                    raise Damaged(self.file_store.where(self.name(f"ledger/{state}", id)), 1, str(error)) from error
        raise ValueError(f"There is no entry with the id {id!r}.")

    def logged(self, data: Document, change: str) -> Document:
        """The document with a line added to its changelog."""
        return data | {"changelog": [*as_list(data.get("changelog")), {"date": self.now[:10], "change": change}]}

    def move(self, entry: Entry, data: Document, state: str, change: str) -> Entry:
        """Save an entry in a state. It is rewritten in place and then renamed, so there is always one file."""
        source, folder, id = self.name(f"ledger/{entry.state}", entry.id), f"ledger/{state}", entry.id
        if state != entry.state and self.has(folder, id):
            id = f"{id}_{uuid.uuid4().hex[:6]}"
        data = self.logged(data, change) | {"id": id, "state": state}
        self.write(f"ledger/{entry.state}", entry.id, data)
        self.file_store.move(source, self.name(folder, id))
        return read_entry(data, id, state)

    def _baseline(self, domain: str) -> tuple[str, Document]:
        """Find the id and the document of a domain's baseline.

        Domains can share a slug: all those with no ASCII letter or digit do. The later ones add a hash.
        """
        plain, marked = f"{slug(domain)}_baseline", f"{slug(domain)}-{digest(domain)[:8]}_baseline"
        if self.has("baselines", marked):
            return marked, self._lenient(self.name("baselines", marked))
        data = self._lenient(self.name("baselines", plain))
        return (plain, data) if as_text(data.get("domain")) in (None, domain) else (marked, {})

    def baseline_id(self, domain: str) -> str:
        return self._baseline(domain)[0]

    def has_baseline(self, domain: str) -> bool:
        return self.has("baselines", self.baseline_id(domain))

    def require_baseline(self, domain: str) -> None:
        if not self.has_baseline(domain):
            raise ValueError(f"The domain {domain!r} has no baseline. Create one with `judgment init --domain`.")

    def add_baseline(self, domain: str, when: str | None = None) -> None:
        """Create a stub baseline, unless the domain has one.

        With no time given it takes the config's, so that two branches that both add it write the same file.
        """
        created = as_mapping(self.config().get("judgment_phase")).get("created")
        while not self.has_baseline(domain):
            stub = new_baseline(domain, when or stamp_of(created) or self.now, self.settings().half_life_days)
            self.create("baselines", self.baseline_id(domain), stub)

    def domains(self) -> list[str]:
        return [str(data.get("domain") or data.get("domain_id") or data["id"]) for data in self.each("baselines")]

    def settings(self, domain: str | None = None, problems: list[str] | None = None) -> Settings:
        baseline = {} if domain is None else self._baseline(domain)[1]
        return read_settings(self.config(), baseline, [] if problems is None else problems)

    def scaffold(self, domains: Iterable[str]) -> None:
        """Create whatever is missing, and overwrite nothing."""
        for folder in ("baselines", "recommendations", *FOLDERS):
            self.file_store.make_folder(folder)
        self.file_store.create(CONFIG, dump_yaml(new_config(self.now)).encode())
        for domain in domains:
            self.add_baseline(domain, self.now)
