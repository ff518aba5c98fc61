"""What the library notes on a stored question for its own use. No interrupt shows these."""

from __future__ import annotations

from typing import Any

from judgment_graph.inbox.request import Request

ASKED_ASYNC = "asked_async"
"""The run that asked was under `ainvoke`."""


def noted(request: Request, name: str) -> Any:
    return (request.model_extra or {}).get(name)


def with_note(request: Request, name: str, value: object) -> Request:
    return request.model_copy(update={name: value})
