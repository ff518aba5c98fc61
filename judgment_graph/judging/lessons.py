"""Enforced lessons as a judge meets them: criteria that may not apply, and that it may leave open."""

from __future__ import annotations

from collections.abc import Sequence

from judgment_graph._util.validation import MAX_CRITERIA, MAX_GOAL_CHARS

_HOW_TO_READ = (
    " [Met unless the work breaks it. So also met if it does not apply here, or a later lesson overrules it.]"
)


def is_lesson(criterion: str) -> bool:
    """Whether it is an enforced lesson. The wording tells, as that survives a wrapped judge, a panel and storage."""
    return criterion.endswith(_HOW_TO_READ)


def as_criteria(lessons: Sequence[str], own: Sequence[str]) -> list[str]:
    """A criterion for each lesson that fits beside the goal's own. The lessons are oldest first, and the newest win."""
    fitting, left = list[str](), MAX_GOAL_CHARS - sum(map(len, own))
    for criterion in (lesson + _HOW_TO_READ for lesson in reversed(lessons)):
        if len(own) + len(fitting) < MAX_CRITERIA and len(criterion) <= left:
            fitting.append(criterion)
            left -= len(criterion)
    return fitting[::-1]


def lesson_in(criterion: str) -> str:
    return criterion.removesuffix(_HOW_TO_READ)
