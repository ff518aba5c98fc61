"""What a verdict says of the goal's enforced lessons."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from judgment_graph._util.text import count, one_line
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.judging.lessons import is_lesson, lesson_in
from judgment_graph.judging.verdict import Verdict
from judgment_graph.ledger.catalog import wording
from judgment_graph.ledger.records import Entry

_UNREAD = "No judge ruled on "
_ANSWER_ID = re.compile("[0-9a-f]{12}")
"""The end of a question's id, which is also part of the id of its answer's lesson."""


def lesson_name(text: str, by: str | None, given: str) -> str:
    """How a judge, the feedback and a question name a lesson."""
    return f"Lesson from {one_line(by or 'a person', 60)}{f' ({given[:10]})' if given else ''}: {text}"


def named(lesson: Entry) -> str:
    return lesson_name(wording(lesson), lesson.by or lesson.enforced_by, lesson.happened)


def enforced_in(judgment: Judgment) -> dict[str, str]:
    """The name of each lesson that the goal is held to, by its id, oldest first."""
    return dict(judgment["run"].get("enforced", ()))


def with_broken_named(judgment: Judgment) -> Judgment:
    """In the stored verdict, give each broken lesson its id, for the question and the journal."""
    if not (ids := {name: id for id, name in enforced_in(judgment).items()}) or not (verdict := judgment["verdict"]):
        return judgment
    criteria = [
        item | {"lesson": ids[item["criterion"]]} if item["criterion"] in ids else item for item in verdict["criteria"]
    ]
    return changed(judgment, verdict=verdict | {"criteria": criteria})


def unread_caveat(lessons: Sequence[str], why: str = "") -> str:
    listed = "; ".join(one_line(lesson, 200) for lesson in lessons[:3]) + "; and more" * (len(lessons) > 3)
    return f"{_UNREAD}{count(len(lessons), 'enforced lesson')}{why}: {listed}"


def held_to(judgment: Judgment, id: str, name: str) -> Judgment:
    """Hold the goal to one more enforced lesson, unless it has one whose id contains this id."""
    known = judgment["run"].get("enforced", [])
    if any(id in other for other, _ in known):
        return judgment
    return changed(judgment, run={"enforced": [*known, [id, name]]})


def held_by_answers(judgment: Judgment, marked: Collection[str]) -> list[list[str]]:
    """The lessons that `held_to` has added, and of which the ledger knows nothing."""
    from_answers = ([id, name] for id, name in enforced_in(judgment).items() if _ANSWER_ID.fullmatch(id))
    return [lesson for lesson in from_answers if not any(lesson[0] in id for id in marked)]


def with_lessons_read(judgment: Judgment, verdict: Verdict, *, again: bool) -> tuple[Judgment, Verdict]:
    """Keep only the broken lessons among the verdict's criteria, and give it a caveat for those with no answer.

    To keep a lesson that may not even apply is no progress. With `again`, an earlier judge's answers count too.
    """
    run, names = judgment["run"], enforced_in(judgment)
    if not names and "unread_lessons" not in run:
        return judgment, verdict
    answers = [
        replace(item, criterion=lesson_in(item.criterion)) for item in verdict.criteria if is_lesson(item.criterion)
    ]
    broken = [item for item in answers if item.met is False]
    met = {item.criterion for item in answers if item.met}
    upheld = [id for id, name in names.items() if name in met or (again and id in run.get("upheld", ()))]
    unread = [name for id, name in names.items() if id not in upheld]
    verdict = replace(
        verdict,
        criteria=[*(item for item in verdict.criteria if not is_lesson(item.criterion)), *broken],
        caveats=[
            *filter(None, [unread_caveat(unread) if unread else None, run.get("unread_lessons")]),
            *verdict.caveats,
        ],
    )
    if broken and verdict.status == "unmet":
        more = f" (and {count(len(broken) - 1, 'other')})" if broken[1:] else ""
        why = f" The judge: {why}" if (why := verdict.reason or broken[0].reason) else ""
        verdict = replace(verdict, reason=f"Broken{more}: {one_line(broken[0].criterion, 300)}{why}")
    earlier = [caveat for caveat in judgment["caveats"] if not caveat.startswith(_UNREAD)]
    return changed(judgment, caveats=earlier, run={"upheld": upheld}), verdict
