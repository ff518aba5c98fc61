"""`workspace.lessons`: finding what agents are told, and correcting it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from judgment_graph._util.validation import MAX_GOAL_CHARS, flag, nonblank, whole_number
from judgment_graph.ledger import entries, marks
from judgment_graph.ledger.catalog import lesson_key, wording
from judgment_graph.ledger.detection import recount
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.injection import told_since, warning_about
from judgment_graph.ledger.ranking import WordRanking
from judgment_graph.ledger.records import Entry, read_pattern, resolved_at
from judgment_graph.ledger.similarity import folded
from judgment_graph.ledger.values import SOURCES, choice
from judgment_graph.storage.store import Store

STATUSES = ("live", "enforced", "retired")
_OFFERED = 3
_log = logging.getLogger("judgment_graph")


@dataclass(frozen=True)
class Lesson:
    """A correction as agents are told it. One that was said several times is one lesson.

    Attributes:
        id: The id of its newest entry, or of the newest that is enforced.
        ids: Those of all its entries.
        text: A person's words, or else the codified fields.
        domain: The kind of work that it is about.
        agent: The loop that it is for, or `None` for all in the domain.
        created: When it was given, in UTC and ISO form.
        by: Who gave it, if they were named.
        goal: The goal that it answered, if it came from a question.
        enforced: Whether the judge holds goals to it, unless it is retired.
        retired: Whether it has been taken back or replaced.
        replaced_by: The id of the lesson that superseded it.
        told: How many of the journal's goals were told it.
        broken: In how many of them a judge found it broken. Only an enforced lesson is put to a judge.
    """

    id: str
    ids: list[str]
    text: str
    domain: str
    agent: str | None
    created: str
    by: str | None
    goal: str | None
    enforced: bool
    retired: bool
    replaced_by: str | None
    told: int = 0
    broken: int = 0


Counts = Callable[[Collection[str]], Mapping[str, tuple[int, int]]]
"""By the id of each of these entries, in how many goals it was told, and broken."""
_Lessons = list[Lesson]
"""For annotations inside `Lessons`, where `list` is a method."""


def _lesson(copies: Sequence[Entry]) -> Lesson:
    """One lesson from its entries, which come oldest first."""
    entry = max(reversed(copies), key=lambda copy: copy.enforced)
    about = {
        key: getattr(entry, key) for key in ("domain", "agent", "by", "goal", "enforced", "retired", "replaced_by")
    }
    return Lesson(entry.id, [copy.id for copy in copies], wording(entry), created=entry.happened, **about)


def _has_status(lesson: Lesson, status: str | None) -> bool:
    return status is None or (lesson.retired == (status == "retired") and (lesson.enforced or status != "enforced"))


def _found(lessons: _Lessons, query: str) -> _Lessons:
    """Those that hold every word, and then those that share some stems, the most relevant first."""
    texts = [" ".join(filter(None, (each.text, each.goal, each.by, each.agent))) for each in lessons]
    words = folded(query).split()
    whole = [n for n, text in enumerate(map(folded, texts)) if all(word in text for word in words)]
    by_id = [n for n, lesson in enumerate(lessons) if query in lesson.ids]
    return [lessons[n] for n in by_id or dict.fromkeys([*whole, *WordRanking(texts).matching([query])])]


class Lessons:
    """Lists the lessons, and changes which of them hold. Get it as `workspace.lessons`.

    Every method raises `NotInitialized` if the workspace is dormant. Those that change something raise `JudgmentError`
    in a process that the workspace's own agent or check started.
    """

    def __init__(self, files: LedgerFiles, store: Store, counts: Counts) -> None:
        self._files, self._store, self._counts = files, store, counts

    @contextmanager
    def _changing(self, by: str | None) -> Iterator[str | None]:
        """Hold the ledger for a person, and give their name as it is stored."""
        self._store.require()
        self._store.require_person()
        self._files.require_settings()
        name = self._files.clean(entries.optional("by", by))
        with self._store.holding("ledger"):
            yield name

    def _all(self, domain: str | None) -> _Lessons:
        """Newest first, and not yet counted."""
        self._store.require()
        with self._files.view() as view:
            known = view.by_age(domain)
        since = told_since(self._files.settings(), self._files.clock())
        known = [entry for entry in known if entry.enforced or entry.retired or (resolved_at(entry) or "~") > since]
        return [_lesson(copies[::-1]) for copies in marks.repeats(reversed(known))]

    def _counted(self, lessons: _Lessons) -> _Lessons:
        counts = self._counts([id for lesson in lessons for id in lesson.ids])

        def total(lesson: Lesson, at: int) -> int:
            return sum(counts[id][at] for id in lesson.ids if id in counts)

        return [replace(lesson, told=total(lesson, 0), broken=total(lesson, 1)) for lesson in lessons]

    def _entry(self, id: str) -> Entry:
        self._store.require()
        entry = self._files.find(id)[0]
        if not marks.could_be_told(entry):
            why = "is a pair" if entry.runs else "is archived" if entry.cause else "is a program's, and not codified"
            raise ValueError(f"{id} is no lesson: it {why}.")
        return entry

    def list(
        self, domain: str | None = None, query: str | None = None, status: str | None = "live", limit: int | None = 50
    ) -> _Lessons:
        """List or search the lessons.

        Args:
            domain: Only this domain's. By default, all.
            query: Only those that share words with this, or that have it as an id.
            status: `live` for those that are told, `enforced` or `retired` for only those, or `None` for all.
            limit: At most so many. `None` gives all.

        Returns:
            The lessons: the best match first, or with no `query` the newest.

        Raises:
            ValueError: `status` or `limit` is not valid, or `query` is too long.
        """
        wanted = None if status is None else choice("status", status, STATUSES)
        found = [lesson for lesson in self._all(domain) if _has_status(lesson, wanted)]
        if query and query.strip():
            found = _found(found, nonblank("query", query, MAX_GOAL_CHARS))
        return self._counted(found[: None if limit is None else whole_number("limit", limit)])

    def get(self, id: str) -> Lesson:
        """Look up one lesson, live or retired.

        Args:
            id: The id of any of its entries.

        Returns:
            The lesson.

        Raises:
            ValueError: There is no such entry, or agents could not be told it.
        """
        return self._counted([_lesson(marks.copies_of(self._files, self._entry(id)))])[0]

    def _is_enforced(self, entry: Entry) -> bool:
        """Whether goals are held to its lesson, through it or one of its repeats."""
        return not entry.retired and _lesson(marks.copies_of(self._files, entry)).enforced

    def _close_to(self, id: str) -> _Lessons:
        new = self._entry(id)
        others = [
            lesson
            for lesson in self._all(new.domain)
            if not lesson.retired
            and lesson.created <= new.happened
            and (None in (new.agent, lesson.agent) or new.agent == lesson.agent)
            if lesson_key(lesson.text) != lesson_key(wording(new))
        ]
        closest = WordRanking([lesson.text for lesson in others]).close_to(wording(new))
        return self._counted([others[number] for number in closest[:_OFFERED]])

    def enforce(self, id: str, enforced: bool = True, *, by: str | None = None) -> Lesson:
        """Have the judge hold every goal in a lesson's scope to it, or stop that.

        Args:
            id: The lesson's id.
            enforced: `False` makes it an ordinary lesson again.
            by: Who decides.

        Returns:
            The lesson.

        Raises:
            ValueError: There is no such lesson, or it is retired.
        """
        with self._changing(by) as name:
            entry = self._entry(id)
            if flag("enforced", enforced) and entry.retired:
                raise ValueError(f"{id} is retired. Restore it first.")
            for copy in [entry] if enforced else marks.copies_of(self._files, entry):
                marks.enforce(self._files, copy, enforced, name)
        return self.get(id)

    def reword(self, id: str, text: str, *, by: str | None = None) -> Lesson:
        """Replace a lesson with new words, for the same agents and enforced if it was.

        Args:
            id: The lesson's id.
            text: What agents are to be told instead, and in place of any codified fields.
            by: Who rewords it.

        Returns:
            The new lesson. The old one is kept, as replaced.

        Raises:
            ValueError: There is no such lesson, it is retired or replaced, or `text` is blank or too long.
        """
        files = self._files
        with self._changing(by) as name:
            if (old := marks.replaceable(files, id, self._entry(id).domain)).retired:
                raise ValueError(f"{id} is retired. Restore it first.")
            new = self._reworded(old, text, name)
        if warning := warning_about(files, new):
            _log.warning("%s", warning)
        return self.get(new.id)

    def _reworded(self, old: Entry, text: str, by: str | None) -> Entry:
        files, about = self._files, {"agent": old.agent, "model": old.model, "scope": old.scope, "by": by or old.by}
        fields = entries.correction(
            files, text, old.domain, SOURCES[0], old.depth, old.originated_from_tool, "regression", **about
        )
        if old.goal:
            fields["goal"] = old.goal
        new = entries.add_correction(files, fields, enforce=self._is_enforced(old))
        recount(files, marks.retire(files, old, by, new.id))
        return new

    def retire(self, id: str, *, replaced_by: str | None = None, by: str | None = None) -> None:
        """Take a lesson or a pattern back. It is kept, and no longer told or enforced.

        Args:
            id: The lesson's or the pattern's id.
            replaced_by: The id of a live lesson that takes its place: for all the loops that this one was for, and
                enforced if this one was.
            by: Who decides.

        Raises:
            ValueError: There is no such lesson or pattern, or `replaced_by` is no other live lesson of its domain.
        """
        with self._changing(by) as name:
            if replaced_by is None:
                if not self._set_pattern(id, retired=True):
                    recount(self._files, marks.retire(self._files, self._entry(id), name))
                return
            old, new = self._entry(id), self._entry(replaced_by)
            heir = self._entry(old.replaced_by) if old.replaced_by else None
            if heir and not heir.retired and new.id != id and wording(heir) == wording(new):
                return
            if new.retired or new.id == id:
                raise ValueError(f"Only another live lesson can replace {id}, and {replaced_by} is not one.")
            self._replace(marks.replaceable(self._files, id, new.domain), new, name)

    def _replace(self, old: Entry, new: Entry, by: str | None) -> None:
        """Put the new words in force for the old lesson's loops, and change nothing for any other loop."""
        was_enforced, is_enforced = self._is_enforced(old), self._is_enforced(new)
        if new.agent == old.agent or (new.agent is None and (is_enforced or not was_enforced)):
            if was_enforced:
                marks.enforce(self._files, new, True, by)
            recount(self._files, marks.retire(self._files, old, by, new.id))
            return
        twin = self._reworded(old, wording(new), new.by or by)
        if old.agent is None and (twin.enforced or not is_enforced):  # It says nothing more than its twin.
            recount(self._files, marks.retire(self._files, new, by, twin.id))

    def restore(self, id: str, *, by: str | None = None) -> None:
        """Bring back a lesson or a pattern that was retired or replaced, as it was. What replaced it stays too.

        Args:
            id: The lesson's or the pattern's id.
            by: Who decides.

        Raises:
            ValueError: There is no such lesson or pattern.
        """
        with self._changing(by) as name:
            if not self._set_pattern(id, retired=False):
                recount(self._files, marks.restore(self._files, self._entry(id), name))

    def _set_pattern(self, id: str, *, retired: bool) -> bool:
        """Retire or restore the pattern with this id, and say whether there is one."""
        if (data := self._files.read("patterns", id)) is None:
            return False
        was = read_pattern(data, id).status
        if retired and was != "retired":
            self._files.write("patterns", id, data | {"status": "retired", "before_retiring": was})
        elif not retired and was == "retired":
            self._files.write("patterns", id, data | {"status": data.get("before_retiring") or "active"})
        return True


def close_to(lessons: Lessons, id: str) -> list[Lesson]:
    """Up to three older, live lessons that this one may be meant to replace, for the terminal and the page to offer.

    They are those that some of the same agents are told, and that share the most words with it.
    """
    return lessons._close_to(id)
