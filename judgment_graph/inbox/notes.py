"""What the library notes on a stored question for its own use. No interrupt shows these."""

from __future__ import annotations

import hashlib
from typing import Any

from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.request import Request, thread_prefix

ASKED_ASYNC = "asked_async"
"""The run that asked was under `ainvoke`."""
FIRST_ID = "first_id"
"""For a question that a replay or a copy of its thread has asked again: the id that the thread's state has for it."""
TRIES = "tries"
"""Of continuing the thread: their `count`, the checkpoint that the last began `at`, and its `error` if it had one."""
HAS_RETURNED = "has_returned"
"""The run that went on with its answer has returned, and only the result is left to hand over."""
MAX_ATTEMPTS = "max_attempts"
"""The budget that an answer grants, which also bounds the tries that raise."""
IN_PLAN = "step"
"""For a plan's question, which is filed while its thread goes on: the id of its step."""
TAKEN_UP_AT = "taken_up_at"
"""For a plan's question: the checkpoint at which its answer was applied. It may be closed well before that."""
WITHIN = "within"
"""For a tool call that was made for a goal: the name of that goal's loop."""
STALE = "stale"
"""How many of its step's resume values were copied from another thread, and so are not meant for it."""
ABOUT = "about"
"""For a question on whether to try a continuation again: the id of the question whose answer that was."""
ENDING = "ending"
"""Where its answer led: a `status`, and a `reason` that may quote the answer's message."""
RAN = "ran"
"""For an approved tool call that has begun: its `result` and whether it `failed`, once it has returned."""
NO_MODEL = "no_model"
"""For a fix: the graph that asks has no model, and so cannot redraft it from a message."""


def noted(request: Request, name: str) -> Any:
    return (request.model_extra or {}).get(name)


def with_note(request: Request, name: str, value: object) -> Request:
    return request.model_copy(update={name: value})


def ends_goal(request: Request) -> bool:
    return (
        request.kind == "escalation" and request.answer is not None and bool(GOAL_ACTIONS[request.answer.action].ends)
    )


def first_id(request: Request) -> str:
    return str(noted(request, FIRST_ID) or request.id)


def waits_for(judgment: object, request: Request) -> bool:
    """Whether a state's `judgment`, which may be anything, has this as its open question."""
    return isinstance(judgment, dict) and (judgment.get("question") or {}).get("id") == first_id(request)


def following_id(request: Request, purpose: str) -> str:
    """The id of a question that follows from this one. It is the same however often it is worked out."""
    return thread_prefix(request.thread_id) + hashlib.sha256(f"{purpose} {request.id}".encode()).hexdigest()[:12]
