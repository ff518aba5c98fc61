"""One goal at a time on a thread. LangGraph has no lock, and the checkpoints of two runs would hide each other."""

from __future__ import annotations

import os
import threading
from typing import Any, NamedTuple, TypeVar

from judgment_graph._util import current_run
from judgment_graph._util.effects import Steps
from judgment_graph.errors import JudgmentError

T = TypeVar("T")
REFUSED = "takes one goal at a time, and another is running on it."
"""Part of the error, by which a worker knows the checkpoints that a refused run has left."""


class _Step(NamedTuple):
    checkpoint_id: str
    """Nested loops and parallel branches are of one run, and share this."""
    goal_id: str


_AT_WORK: dict[tuple[int, str], dict[object, _Step]] = {}
"""This process's steps in progress, by checkpointer and thread."""
_GUARD = [threading.RLock()]  # The collector may end an abandoned step in a thread that holds it.


def _forget_after_fork() -> None:
    _AT_WORK.clear()
    _GUARD[0] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def busy(thread_id: str) -> JudgmentError:
    return JudgmentError(
        f"Thread {thread_id!r} {REFUSED} Send this input again once that has stopped, or end it with `cancel`."
    )


def _key(position: current_run.ThreadPosition) -> tuple[int, str]:
    return id(current_run.checkpointer()), position.thread_id


def refuse_if_busy(position: current_run.ThreadPosition, goal_id: str | None = None) -> None:
    """Raise if another run in this process is working on another goal. A worker's run has the right of way."""
    steps = _AT_WORK.get(_key(position), {}).copy().values()
    if not position.claim and any(s.checkpoint_id != position.checkpoint_id and s.goal_id != goal_id for s in steps):
        raise busy(position.thread_id)


def at_work(judgment: Any, step: Steps[T]) -> Steps[T]:
    """Do one step of an active goal with its thread marked as busy. Of two that began together, one is refused here."""
    is_active = isinstance(judgment, dict) and judgment.get("status") == "active" and "run" in judgment
    if not is_active or "observed" in judgment["run"] or (position := current_run.position()) is None:
        return (yield from step)
    key, token = _key(position), object()
    with _GUARD[0]:
        refuse_if_busy(position, judgment["run"]["id"])
        _AT_WORK.setdefault(key, {})[token] = _Step(position.checkpoint_id, judgment["run"]["id"])
    try:
        return (yield from step)
    finally:
        with _GUARD[0]:
            _AT_WORK.get(key, {}).pop(token, None)
            if not _AT_WORK.get(key):
                _AT_WORK.pop(key, None)
