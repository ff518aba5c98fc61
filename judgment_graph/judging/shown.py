"""What each model that judges was sent, for the journal. A judge may be inside a panel, or inside a user's function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_REQUESTS = ContextVar[list[tuple[str, str]] | None]("judgment_graph_shown", default=None)


@contextmanager
def collecting() -> Iterator[list[tuple[str, str]]]:
    """Yields the list that gets each judge's name and request."""
    requests: list[tuple[str, str]] = []
    token = _REQUESTS.set(requests)
    try:
        yield requests
    finally:
        with suppress(ValueError):  # An abandoned generator is closed in another context.
            _REQUESTS.reset(token)


def note(judge: str, request: str) -> None:
    if (requests := _REQUESTS.get()) is not None:
        requests.append((judge, request))
