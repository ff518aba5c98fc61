"""Copying a whole workspace, between a folder and a database or between two of a kind."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from judgment_graph.errors import StorageError
from judgment_graph.inbox.cancellations import CANCELLED
from judgment_graph.inbox.due import DUE
from judgment_graph.inbox.sealed import DRAFTS
from judgment_graph.inbox.store import CLOSED, OPEN
from judgment_graph.journal.tables import JOURNAL, head_key
from judgment_graph.judging.labels import LABELS
from judgment_graph.ledger.file_store import Name
from judgment_graph.ledger.settings import HALF_LIFE_DAYS, new_baseline, new_config
from judgment_graph.ledger.values import as_mapping
from judgment_graph.storage.folder import GITIGNORE
from judgment_graph.storage.store import PROCESSES
from judgment_graph.storage.yaml_files import dump_yaml, to_mapping
from judgment_graph.workspace import Workspace, create, files_of, store_of

_RECORDS = (OPEN, CLOSED, CANCELLED, DRAFTS, LABELS)
# Copied as records, or made anew by the target.
_NOT_FILES = re.compile(
    r"(inbox|locks|cache)/.*|labels/[^/]+\.json|runs/(runs\.sqlite.*|\.gitignore)|FORMAT|.*\.(tmp|gitkeep)"
)
_CHECKPOINTER = re.compile(r".*\.(sqlite3?|db)(-\w+)?")
_Address = tuple[str, str, str]
"""Its kind (`file`, `record` or `row`), its folder or collection, and its name or key."""


@dataclass(frozen=True)
class Copied:
    counts: dict[str, int]
    left_behind: list[str]
    """Checkpointers and other databases in the folder, which are not the workspace's own."""


def _contents(workspace: Workspace) -> tuple[dict[_Address, Any], list[str]]:
    store, file_store = store_of(workspace), files_of(workspace).file_store
    found: dict[_Address, Any] = {}
    names = [name for name in file_store.everything() if not _NOT_FILES.fullmatch(str(name))]
    for name in names:
        if name.is_absolute() or ".." in name.parts:
            raise StorageError(f"{store.location} is damaged: it has a file named {name}.")
        if not _CHECKPOINTER.fullmatch(str(name)):
            found["file", str(name.parent), name.name] = file_store.content(name)
    for collection in _RECORDS:
        found |= {("record", collection, key): store.read(collection, key) for key in store.keys(collection)}
    with store.rows() as rows:
        for collection in set(rows.collections()) - {*_RECORDS, PROCESSES, DUE}:
            found |= {("row", collection, key): value for key, value in rows.scan(collection).items()}
    present = {address: value for address, value in found.items() if value is not None}
    return present, [str(name) for name in names if _CHECKPOINTER.fullmatch(str(name))]


def _is_stub(address: _Address, content: Any) -> bool:
    """Whether it is a file just as `init` wrote it, so that to replace it loses nothing."""
    if address[0] != "file":
        return False
    if (name := Name(*address[1:])) == Name(".gitignore"):
        return bool(content == GITIGNORE.encode())
    with suppress(StorageError):
        data = to_mapping(content, name) or {}
        created = str(as_mapping(data.get("judgment_phase", data)).get("created"))
        stubs = new_config(created), new_baseline(str(data.get("domain")), created, HALF_LIFE_DAYS)
        return content in [dump_yaml(stub).encode() for stub in stubs]
    return False


def _same(first: Any, second: Any) -> bool:
    return bool(first == second or (not isinstance(first, bytes) and json.dumps(first) == json.dumps(second)))


def copy_workspace(source: Workspace, target: Workspace) -> Copied:
    """Copy all that `source` holds.

    The target is new, or just initialised, or holds part of this same copy. The source is not changed.
    """
    if source.path and source.path.is_dir() and not any((source.path / name).exists() for name in ("FORMAT", "ledger")):
        raise ValueError(f"{source.path} is not a workspace. Name the .judgment folder itself.")
    store, (wanted, left_behind) = store_of(target), _contents(source)
    if source.path and target.path and target.path.resolve().is_relative_to(source.path.resolve()):
        raise ValueError(f"{target.path} is the workspace that would be copied, or is inside it.")
    there = _contents(target)[0] if store.exists() else {}
    if others := [
        address
        for address, value in there.items()
        if not _same(value, wanted.get(address)) and not _is_stub(address, value)
    ]:
        raise StorageError(
            f"{store.location} has data of its own, such as {'/'.join(others[0][1:])}, so nothing was copied."
        )
    create(target)
    file_store = files_of(target).file_store
    new = {address: value for address, value in wanted.items() if not _same(value, there.get(address))}
    for (kind, folder, name), value in new.items():
        if kind == "file":
            file_store.replace(Name(folder, name), value)
        elif kind == "record":
            store.write(folder, name, value)
    with store.rows("a copy") as rows:
        for (kind, collection, key), value in new.items():
            if kind == "row":
                rows.put(collection, key, value)
    labels = {OPEN: "questions", CLOSED: "questions", LABELS: "labels", "runs": "runs"}
    counts = Counter("files" if kind == "file" else labels.get(folder) for kind, folder, _ in wanted)
    counts["goals"] = sum(name.startswith(head_key("")) for _, folder, name in wanted if folder == JOURNAL)
    return Copied({name: counts[name] for name in ("files", "goals", "questions", "labels", "runs")}, left_behind)
