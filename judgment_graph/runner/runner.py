"""Starting a job, and taking one up again after an answer, an interruption or a reboot."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph._util import effects
from judgment_graph.agents.command import CommandAgent, without_old_diffs
from judgment_graph.deciding.policy import Policy
from judgment_graph.errors import StorageError
from judgment_graph.graphs.loop import goal_loop
from judgment_graph.graphs.resume.continuation import Continuations
from judgment_graph.graphs.resume.local import LocalThreads, with_lock_check
from judgment_graph.inbox.notifications import webhook
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check, run_check
from judgment_graph.judging.llm_judge import LLMJudge
from judgment_graph.judging.verdict import Verdict
from judgment_graph.repo.git import WorkingTree
from judgment_graph.runner.job import LOOP, Job, Jobs
from judgment_graph.runner.progress import Progress
from judgment_graph.runner.protection import Protection
from judgment_graph.storage.store import Lock
from judgment_graph.workspace import Workspace, questions_if_active, questions_of, store_of, with_callback

_FOLLOW_SECONDS = 0.5


@dataclass(frozen=True)
class JobOutcome:
    """Where a job stands when it can go no further for now."""

    thread_id: str
    judgment: dict[str, Any]

    @property
    def question_id(self) -> str | None:
        return str(self.judgment["question"]["id"]) if self.judgment["status"] == "awaiting_human" else None


class Runner:
    """Building one refuses a bad job, and writes nothing."""

    def __init__(self, job: Job, workspace: Workspace, progress: Progress) -> None:
        self.job, self._progress, self._jobs = job, progress, Jobs(workspace)
        self.workspace = with_callback(workspace, webhook(job.webhook)) if job.webhook else workspace
        notes = self._jobs.notes(job.thread_id)
        self._protection, self._changes = Protection(job, self._jobs), WorkingTree(job.cwd, notes)
        self._agent = CommandAgent(job, notes, self._changes, progress)
        checks = [self._shown(command) for command in dict.fromkeys(job.checks)]
        checks += [Check("protected files", self._protected)] if job.protect else []
        self._judge = LLMJudge(job.judge) if job.judge else None
        options: dict[str, Any] = {"workspace": self.workspace, "domain": job.domain, "name": LOOP}
        self._loop = goal_loop(
            self._attempt, checks, self._judged if job.judge else None, Policy(**job.policy), **options
        )
        self._config: RunnableConfig = {"configurable": {"thread_id": job.thread_id}}

    def _attempt(self, state: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._agent(state)
        finally:
            if self.job.protect:
                self._protection.note_changes()

    def _shown(self, command: str) -> Check:
        job = self.job
        check = Check.command(command, job.cwd, job.check_timeout, env=job.environment)

        def run(case: Case) -> tuple[bool, str]:
            with self._protection.around_a_check() if job.protect else nullcontext(), self._progress.working(command):
                result = effects.run(run_check(check, case, {}))
            self._progress.result(check.name, result.status, result.detail)
            if result.status == "error":
                raise OSError(result.detail)
            return result.passed, result.detail

        return Check(check.name, run)

    def _protected(self, case: Case) -> tuple[bool, str]:
        passed, detail = self._protection.verdict()
        self._progress.result("protected files", "passed" if passed else "failed", detail)
        return passed, detail

    def _judged(self, case: Case) -> Verdict:
        assert self._judge is not None
        with self._progress.working("Judging"):
            verdict = self._judge.invoke(replace(case, messages=without_old_diffs(case.messages)))
        self._progress.result("judge", verdict.status, verdict.reason)
        return verdict

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """The file may have come with a clone, so it may be no link, and may name no class to load."""
        if (path := self._jobs.checkpointer).is_symlink():
            raise StorageError(f"{path} is a link, and could lead out of the workspace.")
        store_of(self.workspace).require_writable("runs")
        try:
            with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as connection:
                saver = SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
                with store_of(self.workspace).holding("the checkpointer's set-up"):
                    saver.setup()
                yield self._loop.copy({"checkpointer": saver})
        except sqlite3.Error as error:
            raise StorageError(f"Cannot use {path}: {error}.") from error

    def prepare(self, *, as_is: bool = False) -> None:
        """Note the files as they are before the agent's first attempt."""
        self._jobs.prepare()
        for pattern in self._protection.begin(as_is) if self.job.protect else ():
            self._progress.say(f"--protect {pattern!r} matches no file now, and keeps one from being added.", "yellow")
        if (self.job.judge or self.job.policy.get("confirm_done")) and not self._changes.begin():
            self._progress.say("Git does not follow this folder, so there will be no diff.", "yellow")

    def _lost(self) -> StorageError:
        """To start again would ignore its answers and its spent budget, so the job ends here."""
        if questions := questions_if_active(self.workspace):
            for request in questions.on_thread(self.job.thread_id):
                questions.close(request.id)
        self._jobs.remove(self.job.thread_id)
        return StorageError(f"{self._jobs.checkpointer} was deleted, so {self.job.thread_id} has ended unverified.")

    def _go_on(self, loop: Any, lock: Lock) -> dict[str, Any]:
        job, questions = self.job, questions_of(self.workspace)
        asked = [
            questions.expire_if_due(request) for request in questions.on_thread(job.thread_id) if not request.closed
        ]
        for request in (request for request in asked if request.answer):
            effects.run(Continuations(LocalThreads(loop, None, None), questions).finish(request, lock))
        state = loop.get_state(self._config)
        if state.created_at is None and self._agent.has_run():
            raise self._lost()
        judgment = state.values.get("judgment")
        waits = state.interrupts and questions.find(judgment["question"]["id"])
        if state.created_at is None or (state.tasks and not waits):
            given = None if state.created_at else {"goal": job.goal, "criteria": job.criteria}
            judgment = loop.invoke(given, with_lock_check(self._config, lock), durability="sync")["judgment"]
        return dict(judgment)

    def follow(self) -> JobOutcome | None:
        """`advance`, for a run that someone is watching: if another process has it, wait and see where it stops."""
        told = False
        while (stop := self.advance()) is None:
            if self.job.thread_id not in self._jobs.ids():
                with self._opened() as loop:
                    judgment = loop.get_state(self._config).values.get("judgment")
                ended = judgment and judgment["status"] not in ("active", "awaiting_human")
                return JobOutcome(self.job.thread_id, judgment) if ended else None
            if not told:
                self._progress.say("Another process has taken the run on. Waiting for it.", "dim")
            told = True
            time.sleep(_FOLLOW_SECONDS)
        return stop

    def advance(self, *, new: bool = False) -> JobOutcome | None:
        """Run until the goal ends or a person must answer. `None` if another process has the job, or has ended it."""
        thread_id = self.job.thread_id
        with ExitStack() as held:
            if (own := self._jobs.try_lock(thread_id)) is None:
                return None
            held.callback(own.release)
            if (lock := store_of(self.workspace).try_lock(f"thread {thread_id}")) is None:
                return None
            held.callback(lock.release)
            if new:
                self._jobs.add(self.job)
            elif self._jobs.find(thread_id) is None:
                return None
            self._agent.end_leftover()
            with self._opened() as loop:
                stop = JobOutcome(thread_id, self._go_on(loop, lock))
            if stop.judgment["status"] == "accepted":
                self._protection.forget_changes()
            if stop.question_id is None:
                self._jobs.remove(thread_id)
            elif not self._jobs.checkpointer.exists():
                raise self._lost()
            return stop
