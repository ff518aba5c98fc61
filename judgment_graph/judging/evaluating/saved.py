"""Verdicts that have been paid for, a line each, so that a run which is cut short can go on."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from filelock import FileLock, Timeout

from judgment_graph.errors import StorageError
from judgment_graph.judging.evaluating.scores import Heard
from judgment_graph.storage.files import state_folder

FORMAT = 1
KEPT_DAYS = 7
"""What a run has left is not trusted after this: the model behind a judge's name may have changed."""


class Saved:
    """One judge's verdicts, by case. With no file it keeps none."""

    def __init__(self, path: Path | None = None, file: TextIO | None = None) -> None:
        self._path, self._file, self._guard = path, file, threading.Lock()
        self.known: dict[str, Heard] = {}
        for line in file or ():
            with suppress(ValueError, KeyError, TypeError):  # A kill may have cut it short.
                if (record := json.loads(line))["format"] == FORMAT:
                    self.known[record["case"]] = Heard(**record["heard"])

    def add(self, case: str, heard: Heard) -> None:
        """Append a verdict to the file. An error is not kept, so that the next run asks again."""
        line = json.dumps({"format": FORMAT, "case": case, "heard": asdict(heard)})
        with self._guard, suppress(OSError, ValueError):  # The disk is full, or the run has ended without this call.
            if self._file and heard.status != "error":
                print(f"\n{line}", end="", file=self._file, flush=True)

    def discard(self) -> None:
        if self._path and self._file:
            self._file.close()
            self._path.unlink(missing_ok=True)


@contextmanager
def saved_for(judge: str, folder: Path | None) -> Iterator[Saved]:
    """Open the file of the judge with this identity, in the user's `folder` or else in their state folder."""
    path = (folder or state_folder() / "verdicts") / f"{judge}.jsonl"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if folder is None:  # What another run is still writing is its own.
                stack.enter_context(FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False))
                if path.exists() and time.time() - path.stat().st_mtime > KEPT_DAYS * 86_400:
                    path.unlink()
            file = stack.enter_context(path.open("a+", encoding="ascii", errors="replace"))
            file.seek(0)
            saved = Saved(path, file)
        except (OSError, Timeout) as error:
            if folder:
                raise StorageError(f"Verdicts cannot be kept in {folder}: {error}.") from error
            saved = Saved()
        yield saved
