"""What `judgment run` was asked to do. It is kept in the user's own state folder, and never in the project.

A project's folder can be cloned from anyone, so nothing that is in it may name a command to run.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from judgment_graph.storage.files import Notes, reporting, state_folder
from judgment_graph.storage.folder import FolderStore
from judgment_graph.storage.store import Lock
from judgment_graph.storage.typed import as_model
from judgment_graph.workspace import Workspace, store_of

FORMAT = 2
_MACHINE_ID = Path("/etc/machine-id")
LOOP = "command"
"""The name of the loop, which its questions and lessons carry."""


class PlannedStep(BaseModel):
    """A step, as a job stores it."""

    id: str
    goal: str
    check: list[str] = []
    tests: list[str] = []
    criteria: list[str] = []
    needs: list[str] = []
    policy: dict[str, Any] = {}


class Job(BaseModel):
    """One `judgment run`, with all that is needed to go on with it."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    thread_id: str
    goal: str
    criteria: list[str]
    command: list[str]
    checks: list[str]
    protect: list[str]
    judge: str | None
    domain: str
    policy: dict[str, Any]
    timeout: float
    check_timeout: float
    cwd: str
    search_path: str
    """The PATH that it was started with, since a virtual environment is not active after a reboot."""
    webhook: str | None
    tests: list[str] = []
    report: str | None = None
    test_files: list[str] = []
    only_regressions: bool = False
    hidden_checks: list[str] = []
    repeat: int = 1
    notify: list[str] = []
    acp: bool = False
    permissions: Literal["all"] | None = None
    plan: list[PlannedStep] = []

    @property
    def environment(self) -> dict[str, str]:
        """Changes for the command and the checks. Our URLs hold secrets that they have no use for."""
        ours = {"JUDGMENT_WORKSPACE", "JUDGMENT_WEBHOOK", "JUDGMENT_NOTIFY"}
        secret = (
            name
            for name, value in os.environ.items()
            if (name in ours and "://" in value) or any(url in value for url in self.notify)
        )
        return {"PATH": self.search_path, **dict.fromkeys(secret, "")}


def _machine() -> str:
    """This machine's id, since a home folder may be shared between machines. Not all have one."""
    with suppress(OSError):
        return _MACHINE_ID.read_text().strip()
    return ""


def _folder_of(machine: str, workspace: str) -> Path:
    return state_folder() / hashlib.sha256(ascii([machine, workspace]).encode()).hexdigest()[:24]


class Jobs:
    """The unfinished runs that this user started on this machine, in one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        where = str(workspace.path.resolve()) if workspace.path else store_of(workspace).location
        self.folder = _folder_of(machine := _machine(), where)
        if not machine:
            # 0.1.0 went by the host's name, which macOS changes with the network.
            with suppress(OSError):
                _folder_of(socket.gethostname(), where).rename(self.folder)
        # That folder ignores itself in git, so an agent's `git clean` or `git stash -u` leaves it alone.
        self.checkpointer = (workspace.path / "runs" if workspace.path else self.folder) / "threads.sqlite"
        self.shared = Notes(self.folder)

    def notes(self, thread_id: str) -> Notes:
        return Notes(self.folder / thread_id)

    def prepare(self) -> None:
        with reporting("create", self.folder):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)

    def try_lock(self, thread_id: str) -> Lock | None:
        """Take the job's own lock, which unlike the workspace's outlasts a deleted folder and a lost connection."""
        return FolderStore(self.folder / thread_id).try_lock("job")

    def add(self, job: Job) -> None:
        self.notes(job.thread_id).write("job", job.model_dump())

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self.folder.glob("*/job.json"))

    def find(self, thread_id: str) -> Job | None:
        record = self.notes(thread_id).read("job") if thread_id in self.ids() else None
        return None if record is None else as_model(record, self.folder / thread_id / "job.json", Job)

    def remove(self, thread_id: str) -> None:
        shutil.rmtree(self.folder / thread_id, ignore_errors=True)
