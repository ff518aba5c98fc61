"""The HTTP client of a judgment service."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Self

import httpx

from judgment_graph._util import effects
from judgment_graph._util.text import describe
from judgment_graph._util.validation import duration, http_headers, http_url, whole_number
from judgment_graph.deciding.advisors.protocol import Advisor, JudgmentQuery, JudgmentResponse, read_response

_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
ROUTE = "/api/marianne/judgment"
_WORTH_REPEATING = (408, 409, 425, 429)


class _NoAdvice(Exception):
    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


def _checked_url(endpoint: str) -> str:
    if (url := http_url(endpoint)) is None or url.query or url.fragment:
        raise ValueError("endpoint must be an http:// or https:// URL with no query.")  # It may hold a password.
    return endpoint.rstrip("/") + ROUTE


class JudgmentClient:
    """Posts a query to `{endpoint}/api/marianne/judgment`, once, following no redirect.

    It never raises for a bad reply. In its place comes a response marked `fallback`: a `retry` at
    confidence 0.3, or the answer of the `fallback` client.

    Args:
        endpoint: The server's URL.
        timeout: Seconds for the whole exchange.
        headers: Sent with each request, such as `Authorization`.
        fallback: The advisor to ask when the server gives no usable reply.
        max_reply_bytes: A longer reply is not usable.

    Raises:
        ValueError: The URL, a header or a limit is not valid.
        TypeError: `fallback` has no `get_judgment` method.
    """

    def __init__(
        self,
        endpoint: str,
        timeout: float = 30.0,
        *,
        headers: Mapping[str, str] | None = None,
        fallback: Advisor | None = None,
        max_reply_bytes: int = 1_000_000,
    ) -> None:
        self._url, self._headers = _checked_url(endpoint), _HEADERS | http_headers(headers or {})
        self.endpoint, self.timeout = endpoint.rstrip("/"), duration("timeout", timeout)
        if fallback is not None and not callable(getattr(fallback, "get_judgment", None)):
            raise TypeError(f"fallback must have a get_judgment method, got {fallback!r}.")
        self._fallback, self._max_bytes = fallback, whole_number("max_reply_bytes", max_reply_bytes)
        self._certificates: ssl.SSLContext | None = None

    async def close(self) -> None:
        """Safe to repeat, and the client can be used again. No connection outlives its call."""
        self._certificates = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    async def _post(self, body: str) -> bytes:
        # A connection belongs to one event loop, and one client may be asked from several.
        self._certificates = self._certificates or await effects.arun(effects.offload(httpx.create_ssl_context))
        async with (
            httpx.AsyncClient(verify=self._certificates, timeout=None) as client,
            client.stream("POST", self._url, content=body, headers=self._headers) as response,
        ):
            if (status := response.status_code) != 200:
                raise _NoAdvice(f"HTTP {status}", permanent=300 <= status < 500 and status not in _WORTH_REPEATING)
            reply = bytearray()
            async for chunk in response.aiter_bytes():
                reply += chunk
                if len(reply) > self._max_bytes:
                    raise _NoAdvice(f"the reply is over {self._max_bytes:,} bytes")
            return bytes(reply)

    async def _ask(self, query: JudgmentQuery) -> JudgmentResponse:
        try:
            body = json.dumps(
                {field.name: getattr(query, field.name) for field in fields(JudgmentQuery)}, allow_nan=False
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise _NoAdvice(f"the query is not JSON ({describe(error)})", permanent=True) from error
        try:
            async with asyncio.timeout(self.timeout):
                return read_response(json.loads(await self._post(body)))
        except TimeoutError as error:
            raise _NoAdvice(f"it timed out after {self.timeout:g} s") from error
        except (httpx.HTTPError, OSError, ValueError, RecursionError) as error:
            raise _NoAdvice(describe(error)) from error

    async def get_judgment(self, query: JudgmentQuery) -> JudgmentResponse:
        try:
            return await self._ask(query)
        except _NoAdvice as failure:
            cause, permanent = f"The judgment service gave no advice: {failure}.", failure.permanent
        stand_in = await self._fallback.get_judgment(query) if self._fallback else JudgmentResponse("retry", 0.3, "")
        reasoning = f"{cause} {stand_in.reasoning}".strip()
        return replace(stand_in, reasoning=reasoning, fallback=True, problem=cause if permanent else None)
