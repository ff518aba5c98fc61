"""Notices to Slack, ntfy, mail and other services, through Apprise. A service's URL is its secret."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from judgment_graph._util.text import one_line
from judgment_graph.inbox.notifications import OnQuestion

if TYPE_CHECKING:
    from judgment_graph.inbox.request import Request

_LOGGERS = ("apprise", *(f"urllib3.{name}" for name in ("connection", "connectionpool", "poolmanager", "util.retry")))
_IS_SENDING = ContextVar("judgment_graph_sending", default=False)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _IS_SENDING.get()


@contextmanager
def _unlogged() -> Iterator[None]:
    """Keep what Apprise and its HTTP client log out of the log, since it has the URLs. Others' use of them stays in."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_not_ours)
    token = _IS_SENDING.set(True)
    try:
        yield
    finally:
        _IS_SENDING.reset(token)


def _inert(text: str) -> str:
    """Defuse chat markup. An agent's <!channel> would call everybody, and its link would hide where it leads."""
    return text.replace("<", "\u2039").replace("@", "@\u200b").replace("](", "] (")


def _scheme(url: str) -> str:
    return found[0] if (found := re.match(r"\w{1,20}://", url)) else "no scheme"


class Services:
    """Sends notices to Apprise URLs. An invalid one raises `ValueError`, which names only its place and scheme."""

    def __init__(self, urls: Sequence[str]) -> None:
        if not urls or not all(isinstance(url, str) for url in urls):
            raise ValueError("Give one or more Apprise URLs, each as text, such as 'ntfy://my-topic'.")
        try:
            import apprise
        except ImportError as error:
            raise ImportError("Notices need the extra `notify`: install judgment-graph[notify].") from error

        self._services = []
        with _unlogged():
            for number, url in enumerate(map(str.strip, urls), 1):
                service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, app_id="Judgment"))
                if not service.add(url):
                    raise ValueError(
                        f"Apprise cannot read notification URL number {number} ({_scheme(url)}). "
                        "Its manual has each service's form, such as ntfy://TOPIC or slack://A/B/C."
                    )
                self._services.append((f"number {number} ({_scheme(url)})", service))

    def send(self, title: str, lines: Sequence[str]) -> None:
        """Try every service, and then raise `ConnectionError` if any failed."""
        title, body = _inert(title), "\n".join(map(_inert, lines))
        with _unlogged():
            failed = [name for name, service in self._services if not service.notify(body, title, body_format="text")]
        if failed:
            raise ConnectionError(f"The notice was not delivered to URL {' and '.join(failed)}.")

    def __call__(self, request: Request) -> None:
        lines = [f"About: {one_line(request.title, 200)}", f"Why: {one_line(request.reason, 300)}"]
        lines += [f"Answer by {request.deadline:%Y-%m-%d %H:%M} UTC."] if request.deadline else []
        self.send(f"A question is waiting ({request.urgency})", [*lines, f"judgment inbox {request.id}"])


def notify(*urls: str) -> OnQuestion:
    """Make an `on_question` that sends each question to Slack, ntfy, mail or any other service that Apprise knows.

    Args:
        *urls: Apprise URLs, such as `ntfy://my-topic`. They reach no log and no error message.

    Returns:
        A function of a `Request`. It tries every URL, and then raises `ConnectionError` if one failed.

    Raises:
        ValueError: There is no URL, or one is not valid.
        ImportError: The extra `notify` is not installed.
    """
    return Services(urls)
