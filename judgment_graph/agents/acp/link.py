"""An agent's process and the SDK's connection to it, for callers in any thread.

The SDK carries the messages, and they are read as plain JSON: its models drop fields that real agents send, such as a
prompt's `usage`. Each link has an event loop of its own, since it outlasts the call and the loop that started it.
"""

from __future__ import annotations

import asyncio
import queue
from collections.abc import Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import PIPE
from typing import Any, cast

import psutil

from judgment_graph._util import effects
from judgment_graph._util.process import kill_family
from judgment_graph._util.text import printable

Json = dict[str, Any]
_LINE_BYTES, _STDERR_BYTES = 1 << 26, 4000
_EXIT_SECONDS = 1.0
"""How long it has to save its conversation, once its input is closed."""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


@dataclass
class Request:
    """The agent's request for permission, which it is waiting to have answered."""

    params: Json
    outcome: futures.Future[Json] = field(default_factory=futures.Future)

    def option(self, kind: str) -> Json | None:
        return next((item for item in as_objects(self.params.get("options")) if item.get("kind") == kind), None)

    def answer(self, option: Json | None) -> None:
        chosen = {"outcome": "selected", "optionId": option.get("optionId")} if option else {"outcome": "cancelled"}
        with suppress(futures.InvalidStateError):  # The agent has withdrawn it.
            self.outcome.set_result({"outcome": chosen})


class Link:
    """One agent's process, and the connection to it. Making one starts the process, or raises `OSError`."""

    def __init__(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        self.heard: queue.SimpleQueue[Json | Request | None] = queue.SimpleQueue()
        """The params of each update, and each request, in order. `None` says that a reply has come."""
        self.session: str | None = None
        self.can_load = self.in_use = False
        self._stderr, self._family = b"", set[psutil.Process]()
        started: futures.Future[None] = futures.Future()
        self._serving = effects.spawn(lambda: asyncio.run(self._serve(command, cwd, env, started)), watch=False)
        futures.wait([started, self._serving], return_when=futures.FIRST_COMPLETED)
        if not started.done():
            self._serving.result()

    async def _serve(
        self, command: Sequence[str], cwd: str, env: Mapping[str, str], started: futures.Future[None]
    ) -> None:
        from acp.connection import Connection

        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        self.process = process = await asyncio.create_subprocess_exec(
            *command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=_LINE_BYTES, start_new_session=True
        )
        stdin, stdout = cast(asyncio.StreamWriter, process.stdin), cast(asyncio.StreamReader, process.stdout)
        reading = asyncio.create_task(self._keep_stderr(cast(asyncio.StreamReader, process.stderr)))
        try:
            self._connection = Connection(self._handle, stdin, stdout, observers=[self._observe])
            started.set_result(None)
            await self._closing.wait()
            self.note_family()
            stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
        finally:
            kill_family(process.pid, alive=process.returncode is None)
            for member in self._family.copy():
                with suppress(psutil.Error):
                    member.kill()
        with suppress(OSError):  # A broken pipe, or one that a daemon holds open.
            await asyncio.wait_for(self._connection.close(), _EXIT_SECONDS)
        with suppress(OSError):
            await asyncio.wait_for(asyncio.gather(reading, stdout.read(), process.wait()), _EXIT_SECONDS)

    async def _keep_stderr(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(1 << 16):
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]

    def _observe(self, event: Any) -> None:
        """Queue each update. Unlike a handler, an observer hears of one before the reply that follows it."""
        if event.direction == "incoming" and event.message.get("method") == "session/update":
            self.heard.put(as_object(event.message.get("params")))

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        from acp import RequestError

        if is_notification:
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        self.heard.put(request := Request(as_object(params)))
        return await asyncio.wrap_future(request.outcome)

    def send(self, method: str, params: Json, *, wants_reply: bool = True) -> futures.Future[Any]:
        if self._serving.done():
            raise ConnectionError("Connection closed")
        send = self._connection.send_request if wants_reply else self._connection.send_notification
        reply = asyncio.run_coroutine_threadsafe(send(method, params), self._loop)
        reply.add_done_callback(lambda _: self.heard.put(None))
        return reply

    def note_family(self) -> None:
        """Remember its children. One that has left its process group cannot be found once the agent is gone."""
        if self.is_alive:
            with suppress(psutil.Error):
                children = psutil.Process(self.process.pid).children(recursive=True)
                self._family = {*children, *(member for member in self._family if member.is_running())}

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None and not self._serving.done()

    @property
    def stderr(self) -> str:
        """The end of its standard error."""
        return printable(self._stderr.decode("utf-8", "replace")).strip()

    def close(self) -> None:
        """End the process and all that it started. It may be called twice."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._closing.set)
        self._serving.result()
