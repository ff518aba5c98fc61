"""What a request must pass before any page sees it, and the headers on every response."""

from __future__ import annotations

import hmac
from contextlib import suppress
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from judgment_graph.web.rendering import problem, redirect
from judgment_graph.web.site import read_form

MAX_BODY_BYTES = 2_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a browser sends our own forms with `Origin: null`.
    "Cache-Control": "no-store",
}


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode("utf-8", "replace"), secret.encode())


def _is_cross_origin(request: Request) -> bool:
    """Another port on localhost is the same site, so the cookie comes with its posts: the origin must match."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin is None and site is None:
        return "cookie" in request.headers and "authorization" not in request.headers
    return origin not in (None, f"http://{request.headers['host']}") or site not in (None, "same-origin", "none")


async def _body(request: Request) -> bytes | None:
    """`None` if it is too large. What arrives is counted, since a chunked body declares no length."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


class Guard:
    """A request that passes has its whole body in `request.state.body`."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token, self._port = app, token, port
        self._hosts = {name + ("" if port == 80 else f":{port}") for name in ("127.0.0.1", "localhost")}
        self._cookie = f"judgment_{port}"
        # A browser sends a cookie to every port of a host, so the token itself is not put in it.
        self._session = hmac.new(token.encode(), self._cookie.encode(), "sha256").hexdigest()

    def _is_authenticated(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _same(given.strip(), self._token)
        return _same(request.cookies.get(self._cookie, ""), self._session)

    def _signed_in(self, request: Request) -> Response:
        rest = request.scope["query_string"].decode()
        # A path that starts with two slashes would name another host.
        response = redirect(f"/{quote(request.scope['path'].lstrip('/'))}{'?' if rest else ''}{rest}")
        response.set_cookie(self._cookie, self._session, httponly=True, samesite="strict")
        return response

    def _unauthorized(self, request: Request, body: bytes) -> Response:
        typed, path = None, request.scope["path"]
        with suppress(ValueError):
            typed = read_form(body)
        advice = "Open the address that `judgment serve` printed, or paste its token here."
        if path.startswith("/api/"):
            advice = "Send it as `Authorization: Bearer TOKEN`."
        title = "That token is not this server's" if "token" in request.query_params else "A token is needed"
        linked = request.headers.get("sec-fetch-site") == "cross-site" and "token" not in request.query_params
        response = problem(path, 401, title, advice, typed, linked=linked)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _handler(self, request: Request) -> ASGIApp:
        path, reads = request.scope["path"], request.method in ("GET", "HEAD")
        if "token" in request.query_params:  # The web server logs from the scope, should anyone turn its log on.
            rest = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
            request.scope["query_string"] = urlencode(rest).encode()
        if request.headers.get("host", "").lower() not in self._hosts:
            return problem(path, 421, "Wrong address", f"This server answers only at 127.0.0.1:{self._port}.")
        if not reads and _is_cross_origin(request):
            return problem(path, 403, "Refused", "This was not sent from the review page, so nothing was changed.")
        if (body := await _body(request)) is None:
            advice = f"The limit is {MAX_BODY_BYTES:,} bytes. Nothing was changed: go back, and send less."
            return problem(path, 413, "That is too much text", advice)
        if reads and "token" in request.query_params:
            right = _same(request.query_params["token"].strip(), self._token)
            return self._signed_in(request) if right else self._unauthorized(request, b"")
        if not (self._is_authenticated(request) or (reads and path.startswith("/static/"))):
            return self._unauthorized(request, b"" if reads else body)
        request.state.body = body
        return self._app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        with suppress(ClientDisconnect):
            await (await self._handler(Request(scope, receive)))(scope, receive, with_headers)
