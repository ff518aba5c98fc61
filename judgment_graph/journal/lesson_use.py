"""In which goals each lesson was told, and broken: the lists that `index.lesson_rows` keeps."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta
from difflib import get_close_matches
from typing import NamedTuple

from judgment_graph._util.text import some
from judgment_graph.journal import index
from judgment_graph.journal.journal import Journal
from judgment_graph.journal.records import GoalHead
from judgment_graph.journal.tables import JOURNAL, id_in
from judgment_graph.ledger.lessons import Lesson, Lessons

OFTEN, LATELY = 3, timedelta(days=30)
"""A lesson keeps being broken if that has happened in so many goals, within this time."""


class Broken(NamedTuple):
    lesson: Lesson
    goals: list[str]
    """The ids of those that broke it lately, newest first."""


def counts(journal: Journal, ids: Collection[str]) -> dict[str, tuple[int, int]]:
    """In how many goals each was told, and broken."""
    lists = {id: (index.lesson_list(id), index.lesson_list(id, broken=True)) for id in ids}
    with journal.reading() as tables:
        sizes = tables.rows.count_each(JOURNAL, [prefix for both in lists.values() for prefix in both])
    return {id: (sizes.get(told, 0), sizes.get(broken, 0)) for id, (told, broken) in lists.items()}


def goals_of(journal: Journal, lesson: Lesson, limit: int, *, broken: bool = False) -> list[GoalHead]:
    """The latest goals in which it was told, or broken."""
    with journal.reading() as tables:
        used = tables.rows.count_each(JOURNAL, [index.lesson_list(id, broken=broken) for id in lesson.ids])
        orders = {key.removeprefix(prefix) for prefix in used for key in tables.rows.scan(JOURNAL, prefix, limit)}
        heads = tables.heads([id_in(order) for order in sorted(orders, reverse=True)[:limit]])
    return journal.as_they_stand(heads)


def often_broken(
    journal: Journal, lessons: Lessons, domain: str | None = None, loop: str | None = None
) -> list[Broken]:
    """The live lessons that keep being broken, the worst first. With `loop`, only its goals count."""
    with journal.reading() as tables:
        rows = tables.rows.scan(JOURNAL, index.BROKEN)
    start, orders = index.moment_key(journal.clock() - LATELY), dict[str, set[str]]()
    for key, about in rows.items():
        order = key.removeprefix(index.lesson_list(about["id"], broken=True))
        if order >= start and domain in (None, about["domain"]) and loop in (None, about["loop"]):
            orders.setdefault(about["id"], set()).add(order)
    found = []
    for lesson in lessons.list(domain, limit=None) if orders else ():
        own = sorted({order for id in lesson.ids for order in orders.get(id, ())}, reverse=True)
        found += [Broken(lesson, list(map(id_in, own)))] if len(own) >= OFTEN else []
    return sorted(found, key=lambda broken: -len(broken.goals))


def loops_near(journal: Journal, name: str) -> list[str]:
    """The loops that a lesson for this name may have been meant for, if none of that name has had a goal."""
    known = journal.names("loop")
    near = get_close_matches(name.casefold(), [loop.casefold() for loop in known], cutoff=0.7)
    return [] if name in known else [loop for like in dict.fromkeys(near) for loop in known if loop.casefold() == like]


def unknown_loop(journal: Journal, name: str) -> str | None:
    """What to tell the writer of a lesson for a loop that has had no goal, where others have."""
    if not (known := journal.names("loop")) or name in known:
        return None
    return f"This is only for the loop {name!r}, in which no goal has run. The known loops are {some(known, 10)}."
