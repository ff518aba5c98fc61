"""What a person, or a program that acts for one, can do with questions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from judgment_graph.inbox.answers import ActionName, read_answer
from judgment_graph.inbox.request import URGENCIES, Request
from judgment_graph.inbox.store import OnDamaged, QuestionStore


class Inbox:
    """A workspace's questions, as `workspace.inbox`."""

    def __init__(self, questions: QuestionStore) -> None:
        self._questions = questions

    def pending(self, *, on_damaged: OnDamaged | None = None) -> list[Request]:
        """List the unanswered questions.

        Args:
            on_damaged: Called as `on_damaged(id, error)` for each record that cannot be read, instead of raising.

        Returns:
            The most urgent first, and then the oldest.

        Raises:
            StorageError: A record is damaged, and there is no `on_damaged`.
        """
        self._questions.store.require()
        now = self._questions.clock()
        waiting = (r for r in self._questions.open(on_damaged) if r.status == "pending" and not r.overdue(now))
        return sorted(waiting, key=lambda request: URGENCIES.index(request.urgency))

    def get(self, id: str) -> Request:
        """Read one question, open or settled.

        Args:
            id: The question's id.

        Returns:
            The question, with its answer if it has one.

        Raises:
            NoSuchQuestion: No question has that id.
        """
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
        remember: bool | None = None,
        fix: str | None = None,
        file: str | None = None,
        edits: Sequence[Mapping[str, Any]] | None = None,
        args: Mapping[str, Any] | None = None,
        enforce: bool = False,
    ) -> Request:
        """Store the answer durably. `resume_answered` then continues the thread.

        Args:
            id: The question's id.
            action: One of the question's `actions`. A goal has `retry`, `edit`, `accept`, `skip` and `abort`, and with
                tests or protected files `allow`. A standing goal or a held reply also has `reply`. An approval and a
                tool call have `approve`, `edit` and `reject`.
            message: What the person says. With `retry`, or `reject` of a call, the agent is told it. With `reply`,
                it is the reply.
            goal: With `edit`, the new goal.
            criteria: With `edit`, the new criteria.
            by: Who answers.
            remember: Keep the message of a `retry` as a lesson. By default, the loop's setting.
            fix: With `edit` of an approval, the new wording of the fix.
            file: With `edit` of an approval, the file that it goes in.
            edits: With `edit` of a refinement, the edits that replace those proposed.
            args: With `edit` of a tool call, all the arguments with which it runs.
            enforce: Keep the message of a `retry` as a lesson to which the judge holds this goal and later ones.

        Returns:
            The question, with its answer.

        Raises:
            AlreadyAnswered: Someone was first.
            NoSuchQuestion: No question has that id.
            ValueError: The answer is not valid. The question stays open.
        """
        given: dict[str, Any] = {"action": action, "message": message, "goal": goal, "criteria": criteria, "fix": fix}
        given |= {"file": file, "edits": edits, "args": args, "by": by, "remember": remember, "enforce": enforce}
        self._questions.store.require()
        with self._questions.store.reading_ahead(lambda: self._questions.find(id)):
            request = self._questions.get(id)
            return self._questions.answer(id, read_answer(given, request.form, dict(request)))
