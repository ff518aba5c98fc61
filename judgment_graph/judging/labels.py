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
    """A person's answer on whether a goal was met, with the panel's votes. `Panel.fit` can learn from these.

    Attributes:
        format: The version of the stored record.
        id: The id of the question that was answered.
        created: When the label was made.
        loop: The name of the loop that asked.
        domain: The goal's domain.
        group: An id that is the same for all attempts at one goal.
        cause: Why the person was asked. `audit` marks the random sample.
        gold: What the person said: `True` for `accept` or `approve`, and `False` for `retry`, `reply`, `reject` or
            the `edit` of a call.
        votes: The vote of each voter that was heard, by name. `None` is an abstention.
        tool: For an answer about a tool call, the tool whose judge asked.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    id: str
    created: AwareDatetime
    loop: str
    domain: str
    group: str
    cause: str
    gold: StrictBool
    votes: dict[str, StrictBool | None]
    tool: str | None = None


class Labels:
    """A workspace's labels, as `workspace.labels`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self, loop: str | None = None, domain: str | None = None) -> list[Label]:
        """List the labels.

        Args:
            loop: Only those of the loop with this name.
            domain: Only those of this domain.

        Returns:
            The labels, oldest first.

        Raises:
            NotInitialized: The workspace does not exist.
            StorageError: A label cannot be read. The message names it.
        """
        self._store.require()
        found = (read_record(self._store, LABELS, key, Label) for key in self._store.keys(LABELS))
        wanted = (x for x in found if x and loop in (None, x.loop) and domain in (None, x.domain))
        return sorted(wanted, key=lambda label: label.created)


def keep_label(store: Store, fields: Mapping[str, Any]) -> None:
    """Store a label unless its question has one, since the approval node may run more than once."""
    label = Label(**fields)
    if store.read(LABELS, label.id) is None:
        store.write(LABELS, label.id, label.model_dump(mode="json"))
