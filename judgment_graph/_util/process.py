"""Running a command with bounded time and memory, and leaving none of its processes behind."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from typing import IO, cast

import psutil

from judgment_graph._util import effects, inside
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import GAP, printable

_HEAD_BYTES, _TAIL_BYTES = 4_000, 8_000
_POLL_SECONDS, _DISCARD_SECONDS = 0.05, 0.5


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """`None` if it ran out of time."""
    output: str
    """Both ends of its standard output and error."""


class _OutputBuffer:
    def __init__(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0
        self.wanted = True

    def drain(self, pipe: BufferedReader, on_output: Callable[[bytes], None]) -> None:
        """Read to the end. Once it is not wanted, a trickle keeps a daemon alive, and costs nothing if it floods."""
        with pipe:
            while chunk := pipe.read1(1 << 20):
                if not self.wanted:
                    time.sleep(_DISCARD_SECONDS)
                    continue
                room = _HEAD_BYTES - len(self._head)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:][-_TAIL_BYTES:])[-_TAIL_BYTES:]
                self._size += len(chunk)
                on_output(chunk)

    def text(self) -> str:
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n{GAP.format(missing)}\n".encode() if missing else b""
        return printable((self._head + gap + self._tail).decode("utf-8", "replace")).strip()


def kill_family(pid: int, *, alive: bool) -> None:
    """The process group catches orphans, and the tree catches children that left the group."""
    family: list[psutil.Process] = []
    if alive:
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            family = [leader, *leader.children(recursive=True)]
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()


@contextmanager
def _standard_input(text: str | None) -> Iterator[IO[bytes] | int]:
    """A file, and not a pipe, so that a command that never reads cannot block us."""
    if text is None:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        yield file


def run_command(
    command: str | Sequence[str],
    cwd: str | None,
    timeout: float,
    env: Mapping[str, str] | None = None,
    *,
    input: str | None = None,
    on_start: Callable[[int], None] = lambda pid: None,
    on_output: Callable[[bytes], None] = lambda chunk: None,
    stop: threading.Event | None = None,
) -> Steps[Finished]:
    """Run a command to its end, or kill it after `timeout` seconds or once `stop` is set.

    A string runs through the shell, and a list does not. Raises `OSError` if it cannot start.
    """
    cancelled = stop or threading.Event()

    def blocking() -> Finished:
        with _standard_input(input) as stdin:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=cwd,
                env=os.environ | dict(env or {}) | inside.variables(),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        output, deadline, exit_code = _OutputBuffer(), time.monotonic() + timeout, None
        reading = None
        try:
            reading = effects.spawn(lambda: output.drain(cast(BufferedReader, process.stdout), on_output), watch=False)
            on_start(process.pid)
            while exit_code is None and time.monotonic() < deadline and not cancelled.is_set():
                with suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(_POLL_SECONDS)
        finally:
            kill_family(process.pid, alive=process.poll() is None)
            process.wait()
            if reading:
                futures.wait([reading], timeout=2)  # A daemon that it started may hold the pipe open for ever.
            output.wanted = False
        if reading.done():
            reading.result()
        return Finished(exit_code, output.text())

    async def awaiting() -> Finished:
        running = asyncio.wrap_future(effects.spawn(blocking))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.wait([running])
            raise

    return effects.call(blocking, awaiting)
