"""The socket, the web server and the background work, started and stopped together."""

from __future__ import annotations

import os
import re
import secrets
import socket
from collections.abc import Sequence
from urllib.parse import quote

import uvicorn

from judgment_graph.web.app import make_app
from judgment_graph.web.background import BackgroundResumer
from judgment_graph.web.guard import Guard
from judgment_graph.web.resumers import Resumer
from judgment_graph.web.site import Site
from judgment_graph.workspace import Workspace

HOST = "127.0.0.1"


def checked_token(given: str | None) -> str:
    if given and not re.fullmatch(r"[!-~]{16,500}", given):
        raise ValueError("JUDGMENT_TOKEN must have 16 to 500 ASCII characters, and no space.")
    return given or secrets.token_urlsafe(24)


def _listening(port: int) -> socket.socket:
    try:
        listening = socket.create_server((HOST, port))
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        raise ValueError(f"Cannot listen on port {port}: {why}. Give another --port, or 0 for a free one.") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a page may wait 40 ms for an acknowledgement.
    return listening


class Server:
    """It listens from the moment that it is made, so `url` works as soon as it is shown."""

    def __init__(self, workspace: Workspace, resumers: Sequence[Resumer], port: int, token: str, by: str | None):
        self._socket, self._background = _listening(port), BackgroundResumer(workspace, resumers)
        port = self._socket.getsockname()[1]
        self.url = f"http://{HOST}:{port}/?token={quote(token, safe='')}"
        config = uvicorn.Config(
            Guard(make_app(Site(workspace, self._background, by)), token, port),
            # A log of requests or of WebSocket handshakes would hold the token.
            access_log=False,
            ws="none",
            log_config=None,
            log_level="warning",
            lifespan="off",
            loop="asyncio",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        self._background.start()
        try:
            self._server.run([self._socket])
        finally:
            self._background.stop()
            self._socket.close()

    def stop(self) -> None:
        self._server.should_exit = True
