"""One handle on a `.judgment/` folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from judgment_graph.inbox.inbox import Inbox
from judgment_graph.inbox.records import Questions
from judgment_graph.judging.labels import Labels
from judgment_graph.storage.folder import FolderStore
from judgment_graph.validation import nonblank

FOLDER_NAME = ".judgment"


class Workspace:
    """Opens the folder at `path`. `clock` returns an aware `datetime`.

    Until the folder exists the workspace is dormant: graphs run and write nothing, and direct calls
    raise `NotInitialized`.
    """

    def __init__(self, path: str | os.PathLike[str] = FOLDER_NAME, clock: Callable[[], datetime] | None = None) -> None:
        location = os.fspath(path)
        if not location.strip():
            raise ValueError("The workspace's path is blank.")
        if url := re.match(r"[a-z][a-z0-9+]+://", location):
            raise ValueError(f"A workspace is a folder, and cannot be opened from a {url[0]} URL.")
        self.path = Path(location).expanduser().absolute()
        self._clock = clock
        self._store = FolderStore(self.path)
        self._questions = Questions(self._store, self._now)
        self.inbox = Inbox(self._questions)
        self.labels = Labels(self._store)

    @classmethod
    def init(
        cls,
        path: str | os.PathLike[str] = FOLDER_NAME,
        domains: Iterable[str] = (),
        clock: Callable[[], datetime] | None = None,
    ) -> Self:
        """Create the folder, its config and a stub baseline for each domain. Overwrites nothing."""
        from judgment_graph.ledger.scaffold import scaffold  # Only this needs YAML, which is slow to import.

        if isinstance(domains, str):
            raise ValueError(f"domains must be a list of names, such as [{domains!r}].")
        names = [nonblank("A domain", domain) for domain in domains]
        workspace = cls(path, clock)
        now = workspace._now()
        workspace._store.create()
        scaffold(workspace.path, names, now)
        return workspace

    def _now(self) -> datetime:
        now = self._clock() if self._clock else datetime.now(UTC)
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise ValueError(f"clock must return a datetime with a time zone, got {now!r}.")
        return now.astimezone(UTC)

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"


def checked_workspace(value: object) -> Workspace:
    if not isinstance(value, Workspace):
        raise TypeError(f"workspace must be a Workspace, such as Workspace('.judgment'), got {value!r}.")
    return value


def questions_of(workspace: Workspace) -> Questions:
    """The library's own access to the inbox. Raises `NotInitialized` for a dormant workspace."""
    workspace._store.require()
    return workspace._questions


def questions_if_active(workspace: Workspace) -> Questions | None:
    return questions_of(workspace) if workspace._store.exists() else None
