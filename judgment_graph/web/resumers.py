"""The two things that can take an answered question's thread to its next stop: a graph, and `judgment resume`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, Protocol

from judgment_graph.errors import JudgmentError
from judgment_graph.inbox.request import Request
from judgment_graph.runner.job import LOOP, Jobs
from judgment_graph.workspace import Workspace

_GRACE_SECONDS, _TAIL_BYTES = 10, 4000
_NO_SUCH_RUN = 2
_WAITS = 3
"""With no result, this exit code says that another process has the run."""


class Resumer(Protocol):
    def can_resume(self, request: Request) -> bool: ...

    def resume(self, request: Request) -> object:
        """The thread's state, or `None` if it was not this carrier's to continue after all."""

    def stop(self) -> None: ...


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return output.read().decode("utf-8", "replace").strip().rpartition("\n")[2].removeprefix("judgment: ")


def _stop_in(output: IO[bytes]) -> Mapping[str, Any] | None:
    output.seek(0)
    with suppress(ValueError):
        if isinstance(stops := json.load(output), list) and stops:
            return dict(stops[0])
    return None


class JobResumer:
    """`location` may hold a password, so it goes into the child's environment and not onto its command line."""

    def __init__(self, workspace: Workspace, location: str) -> None:
        self._jobs, self._location = Jobs(workspace), location
        self._children: set[subprocess.Popen[bytes]] = set()
        self._starting, self._stopped = threading.Lock(), False

    def can_resume(self, request: Request) -> bool:
        return request.loop == LOOP and request.thread_id in self._jobs.ids()

    def resume(self, request: Request) -> object:
        # Files and not pipes, which a process that the agent left behind would keep open.
        with tempfile.TemporaryFile() as said, tempfile.TemporaryFile() as warned:
            with self._starting:
                if self._stopped:
                    return None
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "judgment_graph.cli", "resume", request.thread_id, "--json"],
                    stdin=subprocess.DEVNULL,
                    stdout=said,
                    stderr=warned,
                    env=os.environ | {"JUDGMENT_WORKSPACE": self._location},
                    start_new_session=True,
                )
                self._children.add(child)
            code = child.wait()
            with self._starting:
                self._children.discard(child)
            overtaken = code == _NO_SUCH_RUN and not self.can_resume(request)  # Its own terminal may have finished it.
            if (stop := _stop_in(said)) is None and code not in (0, _WAITS) and not overtaken:
                raise JudgmentError(f"`judgment resume` exited with {code}. {_last_line(warned)}".strip())
            return stop

    def stop(self) -> None:
        with self._starting:
            self._stopped, children = True, list(self._children)
        for child in children:
            child.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(deadline - time.monotonic(), 0))
