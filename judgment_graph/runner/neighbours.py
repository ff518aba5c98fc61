"""Which other runs are at work on the same files. They may belong to any workspace."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from judgment_graph.runner.job import Job
from judgment_graph.storage.files import Notes, state_folder

FORMAT = 1
_KEPT_SECONDS = 7 * 86_400


def _is_alive(note: dict[str, Any]) -> bool:
    with suppress(psutil.Error):
        return note["ended"] is None and psutil.Process(note["pid"]).create_time() == note["started"]
    return False


class Neighbours:
    """The runs in, above or below a job's folder. Each leaves a note in the user's state folder."""

    def __init__(self, job: Job) -> None:
        self._job, self._notes = job, Notes(state_folder() / "working")

    def _others(self) -> Iterator[tuple[str, dict[str, Any]]]:
        here = Path(self._job.cwd)
        for name in self._notes.names(""):
            if name == self._job.thread_id or (note := self._notes.read(name)) is None:
                continue
            if not _is_alive(note) and (note["ended"] or note["started"]) < time.time() - _KEPT_SECONDS:
                self._notes.delete(name)
            elif here.is_relative_to(note["cwd"]) or Path(note["cwd"]).is_relative_to(here):
                yield name, note

    def any_since(self, moment: float) -> bool:
        """Whether another run has been at work here since then."""
        return any(_is_alive(note) or (note["ended"] or 0) >= moment for _, note in self._others())

    @contextmanager
    def working(self) -> Iterator[None]:
        """Be known to the others. Raises `ValueError` if one would undo this run's work, or this run that one's."""
        restores, started = bool(self._job.policy.get("keep_best")), psutil.Process().create_time()
        note = {"format": FORMAT, "cwd": self._job.cwd, "pid": os.getpid(), "started": started, "restores": restores}
        self._notes.write(self._job.thread_id, note | {"ended": None})
        try:
            for name, other in self._others():
                if _is_alive(other) and (restores or other["restores"]):
                    raise ValueError(
                        f"{name} is at work in {other['cwd']}, and with --keep-best one run would undo the other's "
                        "changes. Wait for it, or use another working tree."
                    )
            yield
        finally:
            self._notes.write(self._job.thread_id, note | {"ended": time.time()})
