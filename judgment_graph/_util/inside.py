"""Marking the processes that an agent or a check starts, so that their workspace does not take them for a person."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

VARIABLE = "JUDGMENT_INSIDE"
_WORKSPACE = ContextVar[str | None]("judgment_graph_inside", default=None)


def _mark(location: str) -> str:
    """It does not say where the workspace is."""
    name = location if "://" in location else os.path.realpath(location)
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:16]


@contextmanager
def working_for(location: str | None) -> Iterator[None]:
    """What is started in here is an agent or a check of that workspace's."""
    token = _WORKSPACE.set(location or _WORKSPACE.get())
    try:
        yield
    finally:
        with suppress(ValueError):  # An abandoned generator is closed in another context.
            _WORKSPACE.reset(token)


def variables() -> dict[str, str]:
    """For the environment of a process that is about to start. A run inside a run keeps the outer one's mark."""
    location = _WORKSPACE.get()
    return {VARIABLE: f"{os.environ.get(VARIABLE, '')} {_mark(location)}".strip()} if location else {}


def is_inside(location: str) -> bool:
    marks = os.environ.get(VARIABLE, "").split()
    return bool(marks) and _mark(location) in marks
