"""Counting the tries at one continuation, and asking a person when they lead nowhere.

The policy bounds what a goal records. A step that raises, or that kills its worker, records nothing.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from langgraph.types import StateSnapshot

from judgment_graph._util.text import describe
from judgment_graph.errors import JudgmentError, StorageError
from judgment_graph.inbox.cancellations import cancel
from judgment_graph.inbox.notes import (
    ABOUT,
    HAS_RETURNED,
    MAX_ATTEMPTS,
    TRIES,
    ends_goal,
    following_id,
    noted,
    with_note,
)
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore

MOST_TRIES = 5


class NotTried(JudgmentError):
    """The caller was refused before any of the thread's work had run."""


def tries_of(request: Request) -> dict[str, Any]:
    return {"count": 0, "at": None, "error": None, "round": 0, **(noted(request, TRIES) or {})}


def next_try(request: Request, checkpoint_id: str) -> dict[str, Any]:
    """The record of the try that is about to begin. The count starts again if a dead worker had got further."""
    last = tries_of(request)
    got_further = last["at"] != checkpoint_id and not last["error"]
    return last | {"count": 1 if got_further else last["count"] + 1, "at": checkpoint_id, "error": None}


def _is_in_goal(request: Request, state: StateSnapshot) -> bool:
    if len(request.path) > 1:
        return any(task.name == request.path[0] for task in state.tasks)
    return bool((state.values.get("judgment") or {}).get("status") == "active")


def is_spent(request: Request, this_try: dict[str, Any], state: StateSnapshot) -> bool:
    """Whether this try is one too many.

    A try that raised within the goal may have run the agent, so those get only the goal's attempts, but at least two.
    """
    attempts = noted(request, MAX_ATTEMPTS) if tries_of(request)["error"] and _is_in_goal(request, state) else None
    return bool(this_try["count"] > min(MOST_TRIES, max(2, attempts or MOST_TRIES)))


def note_failure(questions: QuestionStore, request: Request, this_try: dict[str, Any], error: BaseException) -> None:
    """Count a try that raised. One that was cancelled, refused or failed by the workspace is given back."""
    is_own = isinstance(error, Exception) and not isinstance(error, StorageError | NotTried)
    with suppress(JudgmentError):  # The thread's own error says more.
        if is_own and this_try.get("is_last"):
            questions.close(request.id)
        else:
            tries = this_try | {"error": describe(error)} if is_own else tries_of(request)
            questions.claim(request.id, **{TRIES: tries})


def ask_whether_to_go_on(questions: QuestionStore, request: Request, checkpoint_id: str) -> None:
    """File a question in place of the one whose answer leads nowhere. That answer is kept for a `retry`."""
    tries, now = tries_of(request), questions.clock()
    cause = tries["error"] or "its worker stopped each time, and left no error"
    fields = request.model_dump(
        include={"thread_id", "loop", "domain", "goal", "criteria", "attempts", "path", "served_by"}
    )
    asking = Request(
        **fields,
        **{key: value for key, value in (request.model_extra or {}).items() if key not in (TRIES, HAS_RETURNED)},
        id=following_id(request, f"round {tries['round']}"),
        kind="escalation",
        created=now,
        cause="blocked",
        urgency="high",
        reason=f"The thread was answered, and {tries['count']} tries to go on have failed: {cause}. "
        "Retry to try again, or abort to give it up.",
        actions=["retry", "abort"],
        deadline=request.deadline and now + (request.deadline - request.created),
        checkpoint_id=checkpoint_id,
    )
    questions.add(with_note(asking, ABOUT, request.id))
    questions.close(request.id)


def take_up_again(questions: QuestionStore, asking: Request) -> Request | None:
    """Act on the answer to `ask_whether_to_go_on`, and return the question to continue after, if there is one.

    A goal that is given up is cancelled, and has one more try, in which it does no work and only ends.
    """
    request, said = questions.get(noted(asking, ABOUT)), asking.answer
    assert said is not None
    fresh, again = {"round": tries_of(request)["round"] + 1}, None
    if not ends_goal(asking):
        again = questions.reopen(request.id, **{TRIES: fresh})
    elif not ends_goal(request) and request.kind != "approval":
        cancel(questions, request.thread_id, said.message, said.by)
        again = questions.reopen(request.id, **{TRIES: fresh | {"is_last": True}})
    questions.claim(asking.id)
    questions.close(asking.id)
    return again
