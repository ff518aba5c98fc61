"""What a person, or a program that acts for one, can do with questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from judgment_graph.inbox.answers import ActionName, read_answer
from judgment_graph.inbox.request import URGENCIES, Request
from judgment_graph.inbox.store import OnDamaged, QuestionStore


class Inbox:
    def __init__(self, questions: QuestionStore) -> None:
        self._questions = questions

    def pending(self, *, on_damaged: OnDamaged | None = None) -> list[Request]:
        """Unanswered questions: the most urgent first, and then the oldest.

        A damaged file raises `StorageError`, unless `on_damaged(id, error)` is given to be told instead.
        """
        self._questions.store.require()
        now = self._questions.clock()
        waiting = (r for r in self._questions.open(on_damaged) if r.status == "pending" and not r.overdue(now))
        return sorted(waiting, key=lambda request: URGENCIES.index(request.urgency))

    def get(self, id: str) -> Request:
        """One question, open or settled. Raises `NoSuchQuestion`."""
        self._questions.store.require()
        return self._questions.get(id)

    def answer(
        self,
        id: str,
        action: ActionName,
        message: str | None = None,
        *,
        goal: str | None = None,
        criteria: Sequence[str] | None = None,
        by: str | None = None,
        remember: bool = True,
        fix: str | None = None,
        file: str | None = None,
        edits: Sequence[Mapping[str, Any]] | None = None,
    ) -> Request:
        """Store the answer durably. `resume_answered` then continues the thread.

        The message of a `retry` becomes a lesson, unless `remember` is false. `fix` and `file` edit an approval,
        and `edits` replaces those of a refinement. Raises `AlreadyAnswered` if someone was first.
        A refused answer leaves the question open.
        """
        given = {"action": action, "message": message, "goal": goal, "criteria": criteria, "fix": fix, "file": file}
        more = {"edits": edits, "by": by, "remember": remember}
        return self._questions.answer(id, read_answer(given | more, self.get(id).form))
