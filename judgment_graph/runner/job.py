"""What `judgment run` was asked to do. It is kept in the user's own state folder, and never in the project.

A project's folder can be cloned from anyone, so nothing that is in it may name a command to run.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from judgment_graph.errors import StorageError
from judgment_graph.storage.files import replace_file, reporting
from judgment_graph.storage.folder import FolderStore
from judgment_graph.storage.store import Lock
from judgment_graph.storage.typed import as_model
from judgment_graph.workspace import Workspace, store_of

FORMAT = 1
LOOP = "command"
"""The name of the loop, which its questions and lessons carry."""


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

    @property
    def environment(self) -> dict[str, str]:
        """Changes for the command and the checks. Our URLs hold secrets that they have no use for."""
        secret = (name for name in ("JUDGMENT_WORKSPACE", "JUDGMENT_WEBHOOK") if "://" in os.environ.get(name, ""))
        return {"PATH": self.search_path, **dict.fromkeys(secret, "")}


def _machine() -> str:
    """This machine's id, since a home folder may be shared between machines."""
    with suppress(OSError):
        if known := Path("/etc/machine-id").read_text().strip():
            return known
    return socket.gethostname()


class Notes:
    """One folder of small JSON files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> Any:
        with reporting("read", path := self.folder / f"{name}.json"):
            try:
                return json.loads(path.read_bytes())
            except FileNotFoundError:
                return None
            except ValueError as error:
                raise StorageError(f"{path} is damaged: {error}.") from error

    def write(self, name: str, value: object) -> None:
        replace_file(self.folder / f"{name}.json", json.dumps(value))

    def delete(self, name: str) -> None:
        with reporting("delete", path := self.folder / f"{name}.json"):
            path.unlink(missing_ok=True)

    def names(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"{prefix}*.json"))


class Jobs:
    """The unfinished runs that this user started on this machine, in one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        given = Path(os.environ.get("XDG_STATE_HOME", ""))
        where = str(workspace.path.resolve()) if workspace.path else store_of(workspace).location
        name = hashlib.sha256(ascii([_machine(), where]).encode()).hexdigest()[:24]
        self.folder = (given if given.is_absolute() else Path.home() / ".local/state") / "judgment" / name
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
