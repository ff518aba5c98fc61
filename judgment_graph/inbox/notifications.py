"""Telling people that a question is waiting."""

from __future__ import annotations

import html
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from judgment_graph._util.redaction import redact
from judgment_graph._util.text import describe, one_line
from judgment_graph._util.validation import duration, http_headers, http_url

if TYPE_CHECKING:
    from judgment_graph.inbox.request import Request

OnQuestion = Callable[["Request"], Any]
WAIT_SECONDS = 10
_log = logging.getLogger("judgment_graph")


def send_notice(callback: OnQuestion, request: Request) -> None:
    """Call `on_question`, and log its failure or delay. The question is stored already, so only the notice is lost."""
    from judgment_graph._util import effects  # It imports asyncio, which listing questions does not need.

    notice = effects.spawn(lambda: effects.run(effects.user_call(callback, request)), watch=False)
    try:  # Not `within`, which would cancel a notice that is only slow.
        error = notice.exception(WAIT_SECONDS)
    except TimeoutError:
        _log.warning("on_question has taken over %d seconds for question %s; going on.", WAIT_SECONDS, request.id)
        return
    if error is not None:
        _log.warning("on_question failed for question %s: %s", request.id, redact(describe(error)))


def each_of(callbacks: Sequence[OnQuestion]) -> OnQuestion:
    """One callback for several, of which none can keep another from being called."""

    def call(request: Request) -> None:
        with ExitStack() as calls:
            for callback in reversed(callbacks):
                calls.callback(callback, request)

    return call


def webhook(url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 5.0) -> OnQuestion:
    """Make an `on_question` that posts each question as JSON, once, following no redirect.

    Args:
        url: Where to post. The body's `text` suits chat webhooks.
        headers: Sent with each request, such as `Authorization`.
        timeout: The seconds to wait for the server.

    Returns:
        A function of a `Request`. It raises `ConnectionError` if the post fails.

    Raises:
        ValueError: The URL, a header or the timeout is not valid.
    """
    import httpx

    if (address := http_url(url)) is None:
        raise ValueError("A webhook's URL starts with http:// or https://.")  # The rest of it is often the secret.
    sent, seconds = http_headers(headers or {}), duration("timeout", timeout)

    def post(request: Request) -> None:
        fields = request.model_dump(mode="json", include={"id", "kind", "urgency", "thread_id", "loop", "deadline"})
        goal, reason = one_line(request.title, 200), one_line(request.reason, 300)
        # In a chat's markup, an agent's <!channel> would call everybody.
        text = html.escape(f"Question {request.id} is waiting ({request.urgency}): {goal} Why: {reason}", quote=False)
        body = fields | {"goal": goal, "reason": reason, "text": text}
        try:
            with httpx.stream("POST", address, headers=sent, json=body, timeout=seconds) as reply:
                pass  # Its body is not read, however long it is.
        except httpx.HTTPError as error:
            raise ConnectionError(f"{address.host}: {type(error).__name__}") from None
        if not reply.is_success:
            raise ConnectionError(f"{address.host} answered {reply.status_code}")

    return post
