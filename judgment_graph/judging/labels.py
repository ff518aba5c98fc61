"""People's word on whether work was good, kept with the case and with what its judge had said."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, StrictBool

from judgment_graph._util.validation import flag
from judgment_graph.errors import StorageError
from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import read_record

if TYPE_CHECKING:
    from judgment_graph.judging.case import Case

FORMAT = 1
LABELS = "labels"
RANDOM = ("audit", "sampled")
"""The causes of the labels whose attempts were drawn at random."""


class Label(BaseModel):
    """A person's word on whether an attempt met its goal. `evaluate` and `Panel.fit` work from these.

    Attributes:
        format: The version of the stored record.
        id: The id of the question that was answered, or else the goal's with the attempt's number.
        created: When the label was made.
        loop: The loop's name.
        domain: The goal's domain.
        group: An id that is the same for all attempts at one goal, and for all turns and calls of one conversation.
        cause: How it came about: `sampled` or `audit` for an attempt that was drawn at random, `chosen` or `unsure`
            for one that a person or the queue picked, and otherwise the cause of the question.
        gold: What the person said: `True` for `accept` or `approve`, and `False` for `retry`, `reply`, `reject` or
            the `edit` of a call.
        votes: For a panel, the vote of each voter that was heard, by name. `None` is an abstention.
        tool: For an answer about a tool call, the tool whose judge asked.
        verdict: The status of the verdict at the time.
        by: Who said so.
        goal_id: The goal, in the journal.
        attempt: The attempt's number.
        case: The case as JSON, redacted. A label from 0.1.0 has none.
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
    verdict: str | None = None
    by: str | None = None
    goal_id: str | None = None
    attempt: int | None = None
    case: dict[str, Any] | None = None

    @property
    def biased(self) -> bool:
        """Whether its attempt was not drawn at random. A question is asked only about work that went badly."""
        return self.cause not in RANDOM


class Examples(list[tuple["Case", bool]]):
    """`(case, gold)` pairs that know their `labels`, from which `evaluate` takes ids and groups."""

    def __init__(self, pairs: Iterable[tuple[Case, bool]] = (), labels: Iterable[Label] = ()) -> None:
        super().__init__(pairs)
        self._labels = {id(case): label for (case, _), label in zip(self, labels, strict=False)}
        self._cases = [case for case, _ in self]  # Or the id of one that is removed could come to mean another.

    @property
    def labels(self) -> list[Label | None]:
        """The label behind each pair, however the list has been shuffled or added to."""
        return [self._labels.get(id(case)) for case, _ in self]


def _latest(labels: Iterable[Label]) -> list[Label]:
    """One for each attempt: a person may label it, and also answer its question."""
    last = {
        (x.goal_id, x.attempt) if x.attempt else x.id: x
        for x in sorted(labels, key=lambda x: (not x.biased, x.created))
    }
    return sorted(last.values(), key=lambda label: label.created)


def stored_labels(store: Store, prefix: str = "") -> list[Label]:
    return [label for key in store.keys(LABELS, prefix) if (label := read_record(store, LABELS, key, Label))]


class Labels:
    """A workspace's labels, as `workspace.labels`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self, loop: str | None = None, domain: str | None = None) -> list[Label]:
        """List the labels, one for each attempt.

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
        return _latest(x for x in stored_labels(self._store) if loop in (None, x.loop) and domain in (None, x.domain))

    def examples(self, loop: str | None = None, domain: str | None = None, *, random_only: bool = False) -> Examples:
        """Give the labelled cases, for `evaluate`.

        Args:
            loop: Only those of the loop with this name.
            domain: Only those of this domain.
            random_only: Leave out those that were not drawn at random, such as answers to questions.

        Returns:
            A list of `(case, gold)`, oldest first. Labels that have no case are left out.

        Raises:
            NotInitialized: The workspace does not exist.
            StorageError: A label cannot be read. The message names it.
        """
        from judgment_graph.judging.kept_case import restored

        labels = [x for x in self.all(loop, domain) if x.case and not (flag("random_only", random_only) and x.biased)]
        pairs = []
        for label in labels:
            try:
                pairs.append((restored(label.case or {}), label.gold))
            except ValueError as error:
                raise StorageError(f"{self._store.where(LABELS, label.id)} is damaged: {error}.") from error
        return Examples(pairs, labels)


def votes_in(verdict: Mapping[str, Any] | None) -> dict[str, bool | None]:
    return {vote["name"]: vote["vote"] for vote in (verdict or {}).get("votes", [])}


def put_label(store: Store, label: Label) -> None:
    store.write(LABELS, label.id, label.model_dump(mode="json"))
