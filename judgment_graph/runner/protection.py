"""`--protect`: telling what the agent did to protected files from what the checks did."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from judgment_graph._util.text import count, one_line
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.journal.events import AnswerReceived, AttemptStarted, CommandEnded, Event, Listener
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import protection_result
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.judging.verifier import CheckEnded, CheckStarted
from judgment_graph.repo import git
from judgment_graph.repo.digests import differences, digests_of, refusal
from judgment_graph.runner.job import Job, Jobs
from judgment_graph.runner.neighbours import Neighbours
from judgment_graph.workspace import FOLDER_NAME

FORMAT = 1
_NOT_THE_AGENTS = {".git", FOLDER_NAME}
CHECK_NAME = "protected files"
_LEFT = "left-changed-"


class Protection(Listener):
    """Watches a job's protected files around its command and each of its checks.

    A file becomes the checks' own when one creates it, or rewrites one that git ignores or a check once made.
    Any other change counts, even one made while a check runs, since the checks run the agent's code.
    So does every change during a check while another run is at work in the folder, since it may be that agent's.
    """

    wants = AttemptStarted | CommandEnded | CheckStarted | CheckEnded | AnswerReceived
    blocks = True

    def __init__(self, job: Job, jobs: Jobs) -> None:
        self._job, self._notes, self._shared = job, jobs.notes(job.thread_id), jobs.shared
        self._seen: list[str] = []
        self._when_done: Callable[[], None] | None = None
        self._error: OSError | None = None

    def _made_by_checks(self) -> set[str]:
        return set(self._notes.read("made-by-checks") or ())

    def _credit_to_checks(self, made: set[str], rewritten: set[str]) -> None:
        """Store which of the files that a check has just written are the checks' own, for this run and later ones."""
        cwd, by_folder = self._job.cwd, self._shared.read("made-by-checks") or {}
        earlier = {name for name in by_folder.get(cwd, ()) if Path(cwd, name).exists()} - git.tracked(cwd)
        theirs = self._made_by_checks() | made | (rewritten & earlier) | git.ignored(cwd, rewritten)
        self._notes.write("made-by-checks", sorted(theirs))
        self._shared.write("made-by-checks", by_folder | {cwd: sorted(earlier | made)})

    def _digests(self) -> dict[str, str]:
        found = digests_of(Path(self._job.cwd), self._job.protect)
        return {name: digest for name, digest in found.items() if _NOT_THE_AGENTS.isdisjoint(PurePath(name).parts)}

    def _note_left(self, start: dict[str, str], now: dict[str, str]) -> None:
        """Tell later runs what differs, or they would take the files as the agent left them for the right ones."""
        if left := {name: now.get(name) for name in start | now if start.get(name) != now.get(name)}:
            self._shared.write(_LEFT + self._job.thread_id, {"format": FORMAT, "cwd": self._job.cwd, "files": left})
        else:
            self.forget_changes()

    def forget_changes(self) -> None:
        self._shared.delete(_LEFT + self._job.thread_id)

    def _refuse_earlier_changes(self, as_is: bool) -> None:
        """Raise `ValueError` if protected files are still as an earlier run changed them, unless `as_is`."""
        for name in self._shared.names(_LEFT):
            if not (left := self._shared.read(name)) or left["cwd"] != self._job.cwd:
                continue
            now = digests_of(Path(self._job.cwd), [f for f in left["files"] if os.path.lexists(Path(left["cwd"], f))])
            if not as_is and (still := sorted(f for f, digest in left["files"].items() if now.get(f) == digest)):
                raise ValueError(
                    f"{count(len(still), 'protected file')} changed during {name.removeprefix(_LEFT)}, and stayed so: "
                    f"{one_line(', '.join(still), 500)}. Undo that, or give --protect-as-is if you want it."
                )
            self._shared.delete(name)

    def begin(self, as_is: bool) -> list[str]:
        """Note the files, and return the patterns that match nothing yet. If all are such, it is taken for a slip."""
        self._refuse_earlier_changes(as_is)
        unmatched = [pattern for pattern in self._job.protect if not digests_of(Path(self._job.cwd), [pattern])]
        if unmatched == self._job.protect:
            raise ValueError(f"--protect {unmatched[0]!r} matches no file in {self._job.cwd}.")
        self._notes.write("protected", self._digests())
        return unmatched

    def _compared(self, now: dict[str, str]) -> list[dict[str, str]]:
        """The files at the start and these, both without the checks' own."""
        theirs, start = self._made_by_checks(), self._notes.read("protected")
        return [{name: files[name] for name in files.keys() - theirs} for files in (start, now)]

    def on_event(self, event: Event, judgment: Judgment) -> None:
        try:
            self.close()
            if isinstance(event, AttemptStarted):  # Before the command, which a signal may stop at once.
                self._when_done = lambda: self._note_left(*self._compared(self._digests()))
            elif isinstance(event, CheckStarted) and event.name != CHECK_NAME:
                self.expect_check()
            elif isinstance(event, AnswerReceived) and event.action == "allow":
                self._notes.write("protected", self._digests())
                self.forget_changes()
        except OSError as error:
            self._error = error

    def expect_check(self) -> None:
        """Take what happens from now until the next event for a check's doing."""
        self._when_done = partial(self._after_a_check, self._digests(), time.time())

    def close(self) -> None:
        """Account for the command or check that has just run, even if it was interrupted."""
        step, self._when_done = self._when_done, None
        if step:
            step()

    def _after_a_check(self, before: dict[str, str], began: float) -> None:
        after, start = self._digests(), self._notes.read("protected")
        touched = {name for name in before if before[name] != after.get(name)}
        made = after.keys() - before.keys() - start.keys()
        if (made | touched) - self._made_by_checks() and not Neighbours(self._job).any_since(began):
            self._credit_to_checks(made, touched)
        # The agent's code could put a file back once it has served.
        self._seen += differences(*self._compared(before))

    def verdict(self, case: Case) -> CheckResult:
        """The check itself, which runs last. It has no result if the files could not be read around another check."""
        error, self._error = self._error, None
        if error:
            raise error
        compared = self._compared(now := self._digests())
        self._note_left(*compared)
        changes, self._seen = sorted({*self._seen, *differences(*compared)}), []
        return protection_result(not changes, refusal(changes) if changes else f"{count(len(now), 'file')} unchanged")
