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

from judgment_graph.errors import StorageError
from judgment_graph.ledger.index import FOLDERS, Index
from judgment_graph.ledger.records import Entry, read_entry
from judgment_graph.ledger.settings import Settings, new_baseline, new_config, read_settings
from judgment_graph.ledger.values import STATES, as_list, as_mapping, as_text, digest, slug, stamp, stamp_of
from judgment_graph.redaction import Redactor, redacted
from judgment_graph.storage.files import create_file, replace_file, reporting, sync_folder
from judgment_graph.storage.yaml_files import MAX_BYTES, Damaged, dump_yaml, parse_yaml, read_mapping

Document = dict[str, Any]
_log = logging.getLogger("judgment_graph")
_ID = re.compile(r"[^/\\\x00.][^/\\\x00]*")
_MAX_ID_BYTES = 240


class Files:
    def __init__(self, root: Path, clock: Callable[[], datetime], redactor: Redactor) -> None:
        self.root, self.clock, self._redactor, self.index = root, clock, redactor, Index(root)

    @property
    def now(self) -> str:
        return stamp(self.clock())

    def clean(self, value: Any) -> Any:
        """Text from outside passes through here once, before an id is made of it or it is written."""
        return redacted(value, self._redactor)

    def path(self, folder: str, id: str) -> Path:
        if not isinstance(id, str) or not _ID.fullmatch(id) or len(os.fsencode(id)) > _MAX_ID_BYTES:
            raise ValueError(f"{id!r} is not an id.")
        parent = self.root / folder
        if any(part.is_symlink() for part in (parent, parent.parent) if part != self.root):
            raise StorageError(f"{parent} is a link, and could lead out of the workspace.")
        return parent / f"{id}.yaml"

    def read(self, folder: str, id: str) -> Document | None:
        return read_mapping(self.path(folder, id))

    def ids(self, folder: str) -> list[str]:
        return sorted(path.stem for path in (self.root / folder).glob("[!.]*.yaml"))

    def each(self, folder: str) -> Iterator[Document]:
        """The sound files of a small folder, each with its file's name as its `id`."""
        for id in self.ids(folder):
            if data := self._lenient(self.root / folder / f"{id}.yaml"):
                yield data | {"id": id}

    def _lenient(self, path: Path) -> Document:
        try:
            return read_mapping(path) or {}
        except StorageError as error:
            _log.warning("Skipping %s", error)
            return {}

    def config(self) -> Document:
        return self._lenient(self.root / "config.yaml")

    def _text(self, path: Path, data: Document) -> str:
        """We never write what we would refuse to read."""
        text = dump_yaml(data)
        try:
            if len(text.encode()) > MAX_BYTES:
                raise Damaged(path, 1, f"it would be over the limit of {MAX_BYTES:,} bytes")
            parse_yaml(text, path)
        except Damaged as error:
            raise ValueError(f"Cannot write {path.name}: {error.problem}.") from error
        return text

    def create(self, folder: str, id: str, data: Document) -> bool:
        path = self.path(folder, id)
        return create_file(path, self._text(path, data))

    def write(self, folder: str, id: str, data: Document) -> None:
        """Only if it changes anything. A damaged file raises here, and so is never overwritten."""
        if self.read(folder, id) != data:
            path = self.path(folder, id)
            replace_file(path, self._text(path, data))

    def update(self, folder: str, id: str, **changes: Any) -> None:
        if (data := self.read(folder, id)) is not None:
            self.write(folder, id, data | changes)

    def delete(self, folder: str, id: str) -> None:
        with reporting("delete", path := self.path(folder, id)):
            path.unlink(missing_ok=True)

    def find(self, id: str, states: Iterable[str] = STATES) -> tuple[Entry, Document]:
        """IVD can leave one id in several states, so those that the caller can act on come first."""
        for state in dict.fromkeys((*states, *STATES)):
            if (data := self.read(f"ledger/{state}", id)) is not None:
                try:
                    return read_entry(data, id, state), data
                except ValueError as error:
                    raise Damaged(self.path(f"ledger/{state}", id), 1, str(error)) from error
        raise ValueError(f"There is no entry with the id {id!r}.")

    def logged(self, data: Document, change: str) -> Document:
        return data | {"changelog": [*as_list(data.get("changelog")), {"date": self.now[:10], "change": change}]}

    def move(self, entry: Entry, data: Document, state: str, change: str) -> Entry:
        """Rewritten in place and then renamed, so there is exactly one file at every moment."""
        source, folder, id = self.path(f"ledger/{entry.state}", entry.id), f"ledger/{state}", entry.id
        if state != entry.state and self.path(folder, id).exists():
            id = f"{id}_{uuid.uuid4().hex[:6]}"
        data = self.logged(data, change) | {"id": id, "state": state}
        self.write(f"ledger/{entry.state}", entry.id, data)
        with reporting("move", source):
            (target := self.path(folder, id)).parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
            sync_folder(target.parent)
        return read_entry(data, id, state)

    def _baseline(self, domain: str) -> tuple[str, Document]:
        """Domains can share a slug: all those with no ASCII letter or digit do. The later ones add a hash."""
        plain, marked = f"{slug(domain)}_baseline", f"{slug(domain)}-{digest(domain)[:8]}_baseline"
        if (path := self.path("baselines", marked)).exists():
            return marked, self._lenient(path)
        data = self._lenient(self.path("baselines", plain))
        return (plain, data) if as_text(data.get("domain")) in (None, domain) else (marked, {})

    def baseline_id(self, domain: str) -> str:
        return self._baseline(domain)[0]

    def has_baseline(self, domain: str) -> bool:
        return self.path("baselines", self.baseline_id(domain)).exists()

    def require_baseline(self, domain: str) -> None:
        if not self.has_baseline(domain):
            raise ValueError(f"The domain {domain!r} has no baseline. Create one with `judgment init --domain`.")

    def add_baseline(self, domain: str, when: str | None = None) -> None:
        """With no time given it takes the config's, so that two branches that both add it write the same file."""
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
            with reporting("create", self.root / folder):
                self.path(folder, "any").parent.mkdir(parents=True, exist_ok=True)
        create_file(self.root / "config.yaml", dump_yaml(new_config(self.now)))
        for domain in domains:
            self.add_baseline(domain, self.now)
