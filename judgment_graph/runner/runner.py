"""Starting a job, and taking one up again after an answer, an interruption or a reboot."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import psutil
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import kill_family
from judgment_graph.agents.base import Attempt, AttemptResult
from judgment_graph.agents.command import CommandAgent
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.errors import StorageError
from judgment_graph.graphs.loop import build_loop
from judgment_graph.graphs.resume.continuation import Continuations
from judgment_graph.graphs.resume.local import LocalThreads, with_lock_check
from judgment_graph.inbox.notifications import webhook
from judgment_graph.journal.events import CommandStarted, Event, Listener
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check
from judgment_graph.judging.llm_judge import LLMJudge
from judgment_graph.judging.work import Work
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.repo.git import Diff, WorkingTree
from judgment_graph.runner.job import LOOP, Job, Jobs, Notes
from judgment_graph.runner.progress import Progress
from judgment_graph.runner.protection import CHECK_NAME, Protection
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


class _ProcessRecord(Listener):
    """Notes the command's process, which may still be at work if we are killed outright."""

    wants, blocks = CommandStarted, True

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def on_event(self, event: Event, judgment: Judgment) -> None:
        pid = cast(CommandStarted, event).pid
        with suppress(psutil.Error):
            self._notes.write("process", {"pid": pid, "started": psutil.Process(pid).create_time()})

    def end_leftover(self) -> None:
        """Kill the noted process with its children. Its start time tells it from another with the same id."""
        if known := self._notes.read("process"):
            with suppress(psutil.Error):
                if (process := psutil.Process(known["pid"])).create_time() == known["started"]:
                    kill_family(process.pid, alive=True)


class _UnpricedCommand(CommandAgent):
    """A command under `max_cost`. What it spends cannot be seen, so the limit is on the judge alone."""

    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        result = yield from super().run(attempt)
        return replace(result, usage={**result.usage, "cost": 0.0})


class Runner:
    """Runs one job. Building it refuses a bad job, and writes nothing."""

    def __init__(self, job: Job, workspace: Workspace, progress: Progress) -> None:
        self.job, self._progress, self._jobs = job, progress, Jobs(workspace)
        self.workspace = with_callback(workspace, webhook(job.webhook)) if job.webhook else workspace
        self._notes, self._protection = self._jobs.notes(job.thread_id), Protection(job, self._jobs)
        self._tree, self._process = WorkingTree(job.cwd, self._notes.folder), _ProcessRecord(self._notes)
        agent = _UnpricedCommand if job.policy.get("max_cost") else CommandAgent
        self._agent = agent(job.command, job.cwd, job.timeout, job.environment, job.protect, self._changed_files)
        checks = [Check.command(c, job.cwd, job.check_timeout, env=job.environment) for c in dict.fromkeys(job.checks)]
        options = LoopOptions(
            checks=[*checks, Check(CHECK_NAME, self._protection.verdict)] if job.protect else checks,
            judge=LLMJudge(job.judge) if job.judge else None,
            evidence=self._evidence,
            policy=Policy(**job.policy),
            workspace=self.workspace,
            domain=job.domain,
            name=LOOP,
            listeners=[self._process, *([self._protection] if job.protect else []), progress],
        )
        self._loop = build_loop(self._agent, options)
        self._config: RunnableConfig = {"configurable": {"thread_id": job.thread_id}}

    def _diff(self) -> Diff | None:
        return self._tree.diff(start) if (start := self._notes.read("tree")) else None

    def _changed_files(self) -> str:
        """For the reply, since that is what a person is shown."""
        return f"[From git, since the start of the goal:]\n{diff.summary}" if (diff := self._diff()) else ""

    def _evidence(self, case: Case) -> Work:
        if (diff := self._diff()) is None:
            return Work()
        caveats = [] if diff.is_whole else ["The judge did not see the whole diff."]
        return Work({"git_diff, since the start of the goal": diff.patches or diff.summary}, caveats)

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
        if start := self._tree.snapshot():
            self._notes.write("tree", start)
        elif self.job.judge or self.job.policy.get("confirm_done"):
            self._progress.say("Git does not follow this folder, so there will be no diff.", "yellow")

    def _lost(self) -> StorageError:
        """Close the questions of a job whose checkpointer is gone, and delete it. A restart would reset its budget."""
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
        if state.created_at is None and self._notes.read("process"):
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
            self._process.end_leftover()
            with self._opened() as loop, closing(self._agent), closing(self._protection), closing(self._progress):
                try:
                    stop = JobOutcome(thread_id, self._go_on(loop, lock))
                except StorageError:
                    if self._jobs.checkpointer.exists():
                        raise
                    raise self._lost() from None
            if stop.judgment["status"] == "accepted":
                self._protection.forget_changes()
            if stop.question_id is None:
                self._jobs.remove(thread_id)
            elif not self._jobs.checkpointer.exists():
                raise self._lost()
            return stop
