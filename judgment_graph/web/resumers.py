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

from judgment_graph._util.exit_codes import BAD_INPUT, UNSETTLED
from judgment_graph.errors import JudgmentError
from judgment_graph.inbox.request import Request
from judgment_graph.runner.job import LOOP, Jobs
from judgment_graph.workspace import Workspace

_GRACE_SECONDS, _TAIL_BYTES = 10, 4000


class Resumer(Protocol):
    def can_resume(self, request: Request) -> bool: ...

    def resume(self, request: Request) -> object:
        """Continue the thread and return its state, or `None` if it was not this resumer's after all."""

    def stop(self) -> None: ...


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return output.read().decode("utf-8", "replace").strip().rpartition("\n")[2].removeprefix("judgment: ")


def _outcome_in(output: IO[bytes]) -> Mapping[str, Any] | None:
    output.seek(0)
    with suppress(ValueError):
        if isinstance(outcomes := json.load(output), list) and outcomes:
            return dict(outcomes[0])
    return None


class JobResumer:
    """Continues the threads of `judgment run` with `judgment resume` in a child process.

    `location` may hold a password, so it goes into the child's environment and not onto its command line.
    """

    def __init__(self, workspace: Workspace, location: str) -> None:
        self._jobs, self._location = Jobs(workspace), location
        self._children: set[subprocess.Popen[bytes]] = set()
        self._starting, self._stopped = threading.Lock(), False

    def can_resume(self, request: Request) -> bool:
        return request.loop == LOOP and request.thread_id in self._jobs.ids()

    def resume(self, request: Request) -> object:
        # Files and not pipes, which a process that the agent left behind would keep open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            with self._starting:
                if self._stopped:
                    return None
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "judgment_graph.cli", "resume", request.thread_id, "--json"],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=os.environ | {"JUDGMENT_WORKSPACE": self._location},
                    start_new_session=True,
                )
                self._children.add(child)
            code = child.wait()
            with self._starting:
                self._children.discard(child)
            # An unknown thread is bad input, and its own terminal may have finished it.
            overtaken = code == BAD_INPUT and not self.can_resume(request)
            # With no outcome, UNSETTLED says that another process has the thread.
            if (outcome := _outcome_in(stdout)) is None and code not in (0, UNSETTLED) and not overtaken:
                raise JudgmentError(f"`judgment resume` exited with {code}. {_last_line(stderr)}".strip())
            return outcome

    def stop(self) -> None:
        with self._starting:
            self._stopped, children = True, list(self._children)
        for child in children:
            child.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(deadline - time.monotonic(), 0))
