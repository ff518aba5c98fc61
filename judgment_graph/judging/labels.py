"""People's answers, kept beside the votes that they confirm or overrule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, StrictBool

from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import read_record

FORMAT = 1
LABELS = "labels"


class Label(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    id: str
    """The id of the question that was answered."""
    created: AwareDatetime
    loop: str
    domain: str
    group: str
    """The same for all attempts at one goal."""
    cause: str
    """Why the person was asked. `audit` marks the random sample."""
    gold: StrictBool
    votes: dict[str, StrictBool | None]


class Labels:
    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self, loop: str | None = None, domain: str | None = None) -> list[Label]:
        """Oldest first. A damaged file raises `StorageError`, which names it."""
        self._store.require()
        found = (read_record(self._store, LABELS, key, Label) for key in self._store.keys(LABELS))
        wanted = (x for x in found if x and loop in (None, x.loop) and domain in (None, x.domain))
        return sorted(wanted, key=lambda label: label.created)


def keep_label(store: Store, fields: Mapping[str, Any]) -> None:
    """Once for each question, however often its node runs."""
    label = Label(**fields)
    if store.read(LABELS, label.id) is None:
        store.write(LABELS, label.id, label.model_dump(mode="json"))
