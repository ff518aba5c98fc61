"""Running a command with bounded time and memory, and leaving none of its processes behind."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from typing import cast

import psutil

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.text import GAP, printable

_HEAD_BYTES, _TAIL_BYTES = 4_000, 8_000
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """`None` if it ran out of time."""
    output: str
    """Both ends of its standard output and error."""


class _Ends:
    def __init__(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0

    def drain(self, pipe: BufferedReader) -> None:
        with pipe:
            while chunk := pipe.read1(1 << 20):
                room = _HEAD_BYTES - len(self._head)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:][-_TAIL_BYTES:])[-_TAIL_BYTES:]
                self._size += len(chunk)

    def text(self) -> str:
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n{GAP.format(missing)}\n".encode() if missing else b""
        return printable((self._head + gap + self._tail).decode("utf-8", "replace")).strip()


def _kill_family(process: subprocess.Popen[bytes]) -> None:
    """The process group catches orphans, and the tree catches children that left the group."""
    family: list[psutil.Process] = []
    if process.poll() is None:
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    process.wait()


def run_command(
    command: str | Sequence[str], cwd: str | None, timeout: float, env: Mapping[str, str] | None = None
) -> Steps[Finished]:
    """A string runs through the shell, and a list does not. Raises `OSError` if it cannot start."""
    cancelled = threading.Event()

    def blocking() -> Finished:
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env=None if env is None else os.environ | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        ends, deadline, exit_code = _Ends(), time.monotonic() + timeout, None
        reading = effects.spawn(lambda: ends.drain(cast(BufferedReader, process.stdout)))
        try:
            while exit_code is None and time.monotonic() < deadline and not cancelled.is_set():
                with suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(_POLL_SECONDS)
        finally:
            _kill_family(process)
        with suppress(TimeoutError):  # A daemon that it started may hold the pipe open for ever.
            reading.result(timeout=2)
        return Finished(exit_code, ends.text())

    async def awaiting() -> Finished:
        # A thread of its own: a long command must not occupy one of the loop's few workers.
        running = asyncio.wrap_future(effects.spawn(blocking))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.wait([running])
            raise

    return effects.call(blocking, awaiting)
