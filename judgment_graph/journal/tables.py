"""The journal's rows in a transaction: heads, attempts and lessons, with the index that follows from the heads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from judgment_graph.journal import index
from judgment_graph.journal.records import AttemptRecord, GoalHead, GoalLesson
from judgment_graph.storage.rows import Rows
from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import as_model

JOURNAL = "journal"
"""All is in one collection, so that one statement writes a goal's rows of every kind."""
WRITES = "writes"
"""A count, by which a page knows that nothing has changed."""
LESSONS = "lessons/"


def head_key(id: str) -> str:
    return f"goal/{id}"


def attempt_key(id: str, number: int | None = None) -> str:
    return f"attempt/{id}/" + ("" if number is None else f"{number:09}")


def id_in(key: str) -> str:
    return key.rpartition("/")[2]


class Tables:
    """Reads are remembered, and writes wait for `flush`, so that a transaction takes few round trips."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._stored: dict[str, Any] = {}
        self._new: dict[str, Any] = {}
        """`None` deletes."""

    def fetch(self, keys: Iterable[str]) -> None:
        wanted = [key for key in keys if key not in self._stored]
        self._stored |= dict.fromkeys(wanted) | self.rows.get_many(JOURNAL, wanted)

    def _get(self, key: str) -> Any:
        if key in self._new:
            return self._new[key]
        self.fetch([key])
        return self._stored[key]

    def head(self, id: str) -> GoalHead | None:
        return _head(self._get(head_key(id)), id)

    def heads(self, ids: Sequence[str]) -> list[GoalHead]:
        self.fetch(map(head_key, ids))
        return [head for id in ids if (head := self.head(id))]

    def listed(self, prefix: str, limit: int | None = None) -> list[GoalHead]:
        """The goals of one of the index's lists, newest first."""
        return self.heads([id_in(key) for key in self.rows.scan(JOURNAL, prefix, limit)])

    def open_on(self, thread_id: str) -> list[GoalHead]:
        """A thread's open goals, newest first."""
        keys = self.rows.keys(JOURNAL, index.thread_list(thread_id, only_open=True))
        return self.heads([id_in(key) for key in reversed(keys)])

    def attempt(self, id: str, number: int) -> AttemptRecord | None:
        stored = self._get(attempt_key(id, number))
        return None if stored is None else as_model(stored, f"Attempt {number} of goal {id}", AttemptRecord)

    def attempts(self, id: str) -> list[AttemptRecord]:
        """Oldest first. After a replay, some may be beyond the head's `last_attempt`."""
        self._stored |= (found := self.rows.scan(JOURNAL, attempt_key(id)))
        return [attempt for key in reversed(found) if (attempt := self.attempt(id, int(id_in(key))))]

    def lessons(self, id: str) -> list[GoalLesson]:
        return _lessons(self._get(LESSONS + id))

    def put(self, head: GoalHead) -> None:
        self.fetch([head_key(head.id)])
        self._new[head_key(head.id)] = head.model_dump(mode="json", exclude_none=True)

    def replace(self, old: GoalHead, new: GoalHead) -> bool:
        """Put a head, unless the stored one has changed since `old` was read."""
        stored = self.head(old.id)
        if is_same := stored is not None and stored.model_dump() == old.model_dump():
            self.put(new)
        return is_same

    def put_attempt(self, id: str, attempt: AttemptRecord) -> None:
        self._new[attempt_key(id, attempt.number)] = attempt.model_dump(mode="json")

    def put_lessons(self, id: str, lessons: Sequence[GoalLesson]) -> None:
        self.fetch([head_key(id), LESSONS + id])
        self._new[LESSONS + id] = [lesson.model_dump(exclude_defaults=True) for lesson in lessons] or None

    def remove(self, id: str) -> None:
        self.fetch([head_key(id), LESSONS + id])
        self._new |= dict.fromkeys([head_key(id), LESSONS + id, *self.rows.keys(JOURNAL, attempt_key(id))])

    def flush(self) -> None:
        new = {key: value for key, value in self._new.items() if key not in self._stored or value != self._stored[key]}
        if not new:
            return
        totals = Counter({WRITES: 1})
        for key in [key for key in new if key.startswith(head_key(""))]:
            before, after = _head(self._stored[key], id_in(key)), _head(new[key], id_in(key))
            new |= _difference(index.index_rows(before), index.index_rows(after))
            new |= index.name_rows(after) if after and not before else {}
            totals.update(index.total_rows(after))
            totals.subtract(index.total_rows(before))
        for key in [key for key in new if key.startswith(LESSONS)]:
            if head := self.head(id := id_in(key)) or _head(self._stored[head_key(id)], id):
                new |= _difference(*(index.lesson_rows(head, _lessons(rows[key])) for rows in (self._stored, new)))
        self.rows.delete_many(JOURNAL, [key for key, value in new.items() if value is None])
        self.rows.put_many(JOURNAL, {key: value for key, value in new.items() if value is not None})
        self.rows.add(JOURNAL, {key: value for key, value in totals.items() if value})  # Last: all writers share them.


def _difference(had: Mapping[str, object], has: Mapping[str, object]) -> dict[str, object]:
    """The writes that lead from some rows to others."""
    return dict.fromkeys(had.keys() - has.keys()) | {key: value for key, value in has.items() if had.get(key) != value}


def _lessons(stored: Any) -> list[GoalLesson]:
    return [GoalLesson.model_validate(lesson) for lesson in stored or ()]


def _head(stored: object, id: str) -> GoalHead | None:
    return None if stored is None else as_model(stored, f"The record of goal {id}", GoalHead)


@contextmanager
def reading(store: Store) -> Iterator[Tables]:
    with store.rows() as rows:
        yield Tables(rows)


@contextmanager
def writing(store: Store, *threads: str) -> Iterator[Tables]:
    """One transaction. Name each goal's thread, or its id if it has none: the goals of a thread take turns."""
    with store.rows(*sorted({f"journal {thread}" for thread in threads})) as rows:
        yield (tables := Tables(rows))
        tables.flush()


def turn_of(goal: GoalHead) -> str:
    """Its name for `writing`."""
    return goal.thread_id or goal.id
