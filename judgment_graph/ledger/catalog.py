"""All that a domain's agents could be told, ready to be ranked. It is kept between reads until a file changes."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.ranking import WordRanking
from judgment_graph.ledger.records import MARKS, Entry, Pattern, failed_fixes, resolved_at
from judgment_graph.ledger.values import cause_key, digest
from judgment_graph.ledger.view import View

_DOMAINS_KEPT, _AGENTS_KEPT = 32, 8
_CHECKED_FOR_NEWER = 3
ENFORCED = "Enforced: "
_STOPS, _DIGITS = re.compile(r"(?<=\w)(?:[.!。]+(?=\s|$)|。)"), re.compile(r"\d+")
Lines = tuple[tuple[str, str], ...]
"""Each as a label and a text."""


class Item(NamedTuple):
    """One thing that an agent can be told."""

    id: str
    tag: str
    lines: Lines
    age: tuple[str, int]
    """When it was given, and its place among those of the same second."""
    diagnosis: Lines = ()
    """Lines that many corrections share, and that need be told only once."""
    goal: str = ""


def _filled(*lines: tuple[str, str | None]) -> Lines:
    return tuple([(label, text) for label, text in lines if text])


def own_words(entry: Entry) -> str | None:
    """What a person said. A program's words are never told."""
    return entry.raw_correction if entry.from_a_person else None


def _diagnosis(entry: Entry, is_out: Callable[[str], bool] = lambda _: False) -> Lines:
    fields = {} if entry.state == "raw" else entry.codified or {}
    fix = fields.get("proposed_fix")
    return _filled(
        ("Expected: ", fields.get("expected_result")),
        ("Cause: ", fields.get("diagnosed_cause")),
        ("Fix: ", None if fix and is_out(fix) else fix),
    )


def wording(entry: Entry) -> str:
    """A lesson in one text: a person's words, or else its diagnosis."""
    return own_words(entry) or " ".join(label + text for label, text in _diagnosis(entry))


def cased_key(text: str) -> str:
    """The same for texts that differ only in spacing and the stops that end their sentences."""
    return " ".join(_STOPS.sub(" ", unicodedata.normalize("NFC", text)).split())


def lesson_key(text: str) -> str:
    """As `cased_key`, whatever the letter case."""
    return cased_key(text.lower())


class Layer:
    """Distinct items of one kind, newest or strongest first."""

    def __init__(self, items: Iterable[Item]) -> None:
        distinct: dict[str, Item] = {}
        for item in items:
            distinct.setdefault(lesson_key(" ".join([text for _, text in item.lines])), item)
        self.items, self._keys = list(distinct.values()), list(distinct)
        said = ([text for _, text in (*item.lines, *item.diagnosis)] for item in self.items)
        self._ranking = WordRanking(
            [" ".join([*texts, item.goal]) for texts, item in zip(said, self.items, strict=True)]
        )
        newest: dict[str, int] = {}
        self._newest_alike = [newest.setdefault(_DIGITS.sub("0", key), n) for n, key in enumerate(self._keys)]
        self._kinds = len(newest)

    def ranked(self, query: Sequence[str], ids: Sequence[str] | None = None) -> Iterator[Item]:
        """The most relevant first. `ids` chooses some of the items, and their order among equals."""
        numbers = {item.id: number for number, item in enumerate(self.items)} if ids else {}
        among = None if ids is None else [numbers[id] for id in ids]
        return (self.items[number] for number in self._ranking.order(query, among))

    def varied(self, query: Sequence[str]) -> Iterator[Item]:
        """`ranked`, with two changes for a list that will be cut short.

        Of items that differ only in their numbers, the best and the newest come at their place and the others last.
        And the first few each bring the closest newer item, which may well overrule them.
        """
        given, put_off, kinds = set[int](), [], set[int]()
        for number in (order := self._ranking.order(query)):
            if (newest := self._newest_alike[number]) in kinds:
                put_off.append(number)
                continue
            is_checked = query and len(kinds) < _CHECKED_FOR_NEWER
            kinds.add(newest)
            closest_newer = self._ranking.close_to(self._keys[number], newest)[:1] if is_checked else []
            for each in (number, newest, *closest_newer):
                if each not in given:
                    given.add(each)
                    yield self.items[each]
            if len(kinds) == self._kinds:
                break
        yield from (self.items[number] for number in chain(put_off, order) if number not in given)


@dataclass(frozen=True)
class Scope:
    """What one agent could be told. `enforced` are newest first, each with its entry."""

    enforced: list[tuple[Item, Entry]]
    patterns: Layer
    corrections: Layer
    ruled_out: Layer
    what_works: Layer


class Catalog:
    """One domain's entries and patterns, as they were at one moment."""

    def __init__(self, view: View, domain: str) -> None:
        self.entries, self.patterns, marks = view.by_age(domain), view.patterns(domain), view.marks(domain)
        damaged = [PurePosixPath(path) for path, _, _ in view.damaged()]
        own = {entry.id for entry in self.entries}
        held = {id for id, marked in marks.items() if marked["enforced"] and not marked["retired"]}
        held -= {entry.id for entry in self.entries if entry.enforced and entry.is_lesson}
        self.unreadable = sorted(
            held | {path.stem for path in damaged if path.parent.name == MARKS and path.stem in own}
        )
        """The ids of enforced lessons that are damaged or missing, and of lessons whose marks are damaged."""
        self.revision = digest([marks, self.unreadable])[:12] if marks or self.unreadable else ""
        """Differs once a lesson has been enforced, retired or restored."""
        self.marked = frozenset(marks)
        """The ids of the lessons that have ever been enforced or retired."""
        self._resolved = sorted(filter(None, map(resolved_at, self.entries)))
        self._scopes: dict[tuple[str | None, int], Scope] = {}

    def scope(self, agent: str | None, since: str) -> Scope:
        """What this agent could be told.

        Entries that were resolved before `since` are left out, unless they are enforced.
        """
        if (scope := self._scopes.get(key := (agent, bisect_right(self._resolved, since)))) is None:
            scope = self._scope(agent, since)
            self._scopes = dict(list(self._scopes.items())[1 - _AGENTS_KEPT :]) | {key: scope}
        return scope

    def _scope(self, agent: str | None, since: str) -> Scope:
        current = [
            (entry, (entry.happened, number))
            for number, entry in reversed(list(enumerate(self.entries)))
            if not entry.retired and (agent is None or entry.agent in (None, agent))
            if entry.enforced or (entry.state != "archived" and (resolved_at(entry) or "~") > since)
        ]
        failed = failed_fixes(self.entries, self.patterns)
        retired = {member for pattern in self.patterns if pattern.status == "retired" for member in pattern.members}
        has_failed = lru_cache(None)(lambda fix: bool(failed) and cause_key(fix) in failed)

        def correction(entry: Entry, age: tuple[str, int]) -> Item:
            said, diagnosis = own_words(entry), _diagnosis(entry, lambda fix: entry.id in retired or has_failed(fix))
            if said:
                return Item(entry.id, "correction", (("", said),), age, diagnosis, entry.goal or "")
            return Item(entry.id, "correction", diagnosis, age, goal=entry.goal or "")

        def hypotheses(status: str, tag: str) -> Iterator[Item]:
            """Of a pair that no person wrote, only the codified cause."""
            for pair, age in current:
                if pair.injection_status == status:
                    for text in pair.hypotheses if pair.from_a_person else filter(None, [pair.cause]):
                        yield Item(pair.id, tag, (("", text),), age)

        lessons = [(entry, age) for entry, age in current if entry.is_lesson]
        enforced: dict[str, tuple[Item, Entry]] = {}
        held = {wording(entry): entry for entry, _ in reversed(lessons) if entry.enforced}  # Letter case may matter.
        for entry, age in lessons if held else ():  # Each is as new as the last time that it was said.
            if (text := wording(entry)) in held:
                enforced.setdefault(text, (Item(held[text].id, "correction", ((ENFORCED, text),), age), held[text]))
        others = ((entry, age) for entry, age in lessons if not enforced or wording(entry) not in enforced)
        did_not_hold = (
            Item(entry.id, "ruled_out", (("This fix did not hold: ", fix),), (resolved_at(entry), age[1]))
            for entry, age in current
            if (fix := entry.failed_fix)
        )
        active = [pattern for pattern in self.patterns if pattern.status == "active" and pattern.is_for(agent)]
        did_harm = (
            Item(p.id, "ruled_out", (("This fix did harm when it was tested: ", fix),), (p.last_member_added, -1))
            for p in active
            for fix in p.ruled_out or ()
        )
        return Scope(
            enforced=list(enforced.values()),
            patterns=Layer(_pattern(pattern, has_failed) for pattern in active),
            corrections=Layer(correction(entry, age) for entry, age in others),
            ruled_out=Layer([*hypotheses("rejected", "ruled_out"), *did_not_hold, *did_harm]),
            what_works=Layer(hypotheses("corroborated", "what_works")),
        )


def _pattern(pattern: Pattern, has_failed: Callable[[str], bool]) -> Item:
    fix = pattern.recommended_fix
    lines = _filled(
        (f"Seen {pattern.member_count} times: ", pattern.diagnosed_cause),
        ("Fix: ", None if fix and has_failed(fix) else fix),
        ("Never: ", "; ".join(pattern.never)),
        ("Related files: ", ", ".join(pattern.related_files)),
    )
    return Item(pattern.id, "pattern", lines, (pattern.last_member_added, -1))


@lru_cache(_DOMAINS_KEPT)
def _kept(location: str, domain: str) -> dict[Hashable, Catalog]:
    """The latest catalog by its version. Handles share it, since some programs open one for each goal."""
    return {}


def catalog_of(files: LedgerFiles, domain: str) -> Catalog:
    """The domain as it is now."""
    kept = _kept(files.file_store.location, domain)
    with files.view() as view:
        if (catalog := kept.get(version := view.version(domain))) is None:
            with files.file_store.reading_ahead(lambda: Catalog(view, domain)):
                catalog = Catalog(view, domain)
            kept.clear()
            if version is not None:
                kept[version] = catalog
    return catalog
