"""Starting a job, and taking one up again after an answer, an interruption or a reboot."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import psutil
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import kill_family
from judgment_graph._util.redaction import command_line, redact
from judgment_graph._util.text import count, describe, one_line
from judgment_graph.agents.acp import AcpAgent
from judgment_graph.agents.base import Attempt, AttemptResult
from judgment_graph.agents.command import CommandAgent
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.plans import Step, open_questions
from judgment_graph.deciding.policy import Policy
from judgment_graph.errors import JudgmentError, StorageError
from judgment_graph.graphs.loop import build_loop
from judgment_graph.graphs.plan import build_plan
from judgment_graph.graphs.resume.continuation import Continuations
from judgment_graph.graphs.resume.local import LocalThreads, with_lock_check
from judgment_graph.inbox.notifications import each_of, webhook
from judgment_graph.inbox.services import Services
from judgment_graph.journal import wording
from judgment_graph.journal.events import AttemptStarted, CommandStarted, Event, Listener
from judgment_graph.journal.records import GoalRecord
from judgment_graph.judging.checks import Check, command_check
from judgment_graph.judging.commands import Command, hidden_exit_code
from judgment_graph.judging.llm_judge import LLMJudge
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.repo import Repo, with_late_start
from judgment_graph.repo import git
from judgment_graph.repo.snapshots import Snapshots
from judgment_graph.runner.job import LOOP, Job, Jobs
from judgment_graph.runner.neighbours import Neighbours
from judgment_graph.runner.progress import Progress
from judgment_graph.runner.protection import CHECK_NAME, Protection
from judgment_graph.storage.files import Notes, sqlite_file
from judgment_graph.storage.store import Lock
from judgment_graph.workspace import Workspace, journal_of, questions_if_active, questions_of, store_of, with_callback

_FOLLOW_SECONDS = 0.5


@dataclass(frozen=True)
class JobOutcome:
    """Where a job stands when it can go no further for now."""

    thread_id: str
    values: Mapping[str, Any]
    """Its thread's state."""

    @property
    def plan(self) -> Any:
        return self.values.get("plan")

    @property
    def result(self) -> Any:
        """The plan or the judgment, either of which has a `status` and a `reason`."""
        return self.plan or self.values.get("judgment")

    @property
    def question_ids(self) -> list[str]:
        if self.plan or self.result["status"] != "awaiting_human":
            return open_questions(self.plan)
        return [self.result["question"]["id"]]

    @property
    def question_id(self) -> str | None:
        return next(iter(self.question_ids), None)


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


class _ChangedFiles(Listener):
    """Lists the changed files under the command's reply, for a person and for the next attempt's prompt."""

    wants, blocks = AttemptStarted, True

    def __init__(self, repo: Repo | None) -> None:
        self._repo = repo
        self._address: str | None = None

    def on_event(self, event: Event, judgment: Judgment) -> None:
        self._address = with_late_start(judgment, self._repo)["run"].get("repo")

    def as_text(self) -> str:
        with suppress(StorageError):  # The verdict says so.
            if snapshots := self._address and Snapshots(self._address):
                return f"[From git, since the start of the goal:]\n{snapshots.diff(snapshots.take()).summary}"
        return ""


class _Checks:
    """A job's checks. One command is one check, however many steps of a plan name it."""

    def __init__(self, job: Job) -> None:
        self._job, self._made = job, dict[tuple[str, str], Check]()

    def _one(self, kind: str, text: str) -> Check:
        job = self._job
        where, env = (job.cwd, job.check_timeout), job.environment
        if kind != "tests":
            return command_check(Command.checked(text, *where, env), hidden=kind == "hidden", repeat=job.repeat)
        options: dict[str, Any] = {
            "report": job.report,
            "files": job.test_files,
            "only_regressions": job.only_regressions,
        }
        if text not in job.tests and text in (*job.checks, *job.hidden_checks):  # A step's, beside the job's plain one.
            options |= {"name": one_line(f"tests: {text}", 200), "hidden": text in job.hidden_checks}
        return Check.tests(text, *where, env=env, repeat=job.repeat, **options)

    def of(self, tests: Sequence[str], checks: Sequence[str], hidden: Sequence[str] = ()) -> list[Check]:
        kinds = dict.fromkeys(tests, "tests") | {text: "check" for text in checks if text not in tests}
        named = [(kind, text) for text, kind in (kinds | dict.fromkeys(hidden, "hidden")).items()]
        self._made |= {key: self._one(*key) for key in named if key not in self._made}
        return [self._made[key] for key in named]

    def steps(self) -> list[Step]:
        """The plan's steps, less the checks that the job runs at every step. A plain check never replaces `tests`."""
        job, common = self._job, {*self._job.tests, *self._job.checks, *self._job.hidden_checks}
        return [
            Step(
                step.id,
                step.goal,
                self.of(
                    tests=[text for text in step.tests if text not in job.tests],
                    checks=[text for text in step.check if text not in common],
                ),
                [*job.criteria, *step.criteria],
                step.needs,
                Policy(**job.policy | step.policy),
            )
            for step in job.plan
        ]


class _UnpricedCommand(CommandAgent):
    """A command under `max_cost`. What it spends cannot be seen, so the limit is on the judge alone."""

    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        result = yield from super().run(attempt)
        return replace(result, usage={**result.usage, "cost": 0.0})


class Runner:
    """Runs one job. Building it refuses a bad job, and writes nothing."""

    def __init__(self, job: Job, workspace: Workspace, progress: Progress) -> None:
        self.job, self._progress, self._jobs = job, progress, Jobs(workspace)
        self._services = Services(job.notify) if job.notify else None
        callbacks = [call for call in (webhook(job.webhook) if job.webhook else None, self._services) if call]
        self.workspace = with_callback(workspace, each_of(callbacks)) if callbacks else workspace
        self._notes, self._protection = self._jobs.notes(job.thread_id), Protection(job, self._jobs)
        self._repo = Repo(Path(job.cwd).resolve(), above=True) if job.plan or git.following(job.cwd) else None
        self._process, changed_files = _ProcessRecord(self._notes), _ChangedFiles(self._repo)
        if job.policy.get("keep_best") and self._repo is None:
            raise ValueError(f"--keep-best needs a git repository, and none follows {job.cwd}.")
        has_cost_limit = any(policy.get("max_cost") for policy in (job.policy, *(step.policy for step in job.plan)))
        agent = _UnpricedCommand if has_cost_limit else CommandAgent
        how = (job.command, job.cwd, job.timeout, job.environment, job.protect, changed_files.as_text)
        self._agent = AcpAgent(*how, job.permissions) if job.acp else agent(*how)
        made = _Checks(job)
        checks = made.of(job.tests, job.checks, job.hidden_checks)
        options = LoopOptions(
            checks=[*checks, Check(CHECK_NAME, self._protection.verdict)] if job.protect else checks,
            judge=LLMJudge(job.judge) if job.judge else None,
            repo=self._repo,
            policy=Policy(**job.policy),
            workspace=self.workspace,
            domain=job.domain,
            name=LOOP,
            listeners=[self._process, changed_files, *([self._protection] if job.protect else []), progress],
            about={"folder": job.cwd, "command": command_line(job.command, redact)},
        )
        self._loop: Any = (
            build_plan(self._agent, made.steps(), options) if job.plan else build_loop(self._agent, options)
        )
        self._config: RunnableConfig = {"configurable": {"thread_id": job.thread_id}}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Yield the loop with its checkpointer open.

        The file may have come with a clone, so it must be no link, and no class that it names is loaded.
        """
        if (path := self._jobs.checkpointer).is_symlink():
            raise StorageError(f"{path} is a link, and could lead out of the workspace.")
        store_of(self.workspace).require_writable("runs")
        try:
            with closing(sqlite3.connect(sqlite_file(path), timeout=60, check_same_thread=False)) as connection:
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
        for warning in filter(None, map(hidden_exit_code, (*self.job.checks, *self.job.hidden_checks))):
            self._progress.say(f"Warning: {warning}", "yellow")
        if self._repo is None and (self.job.judge or self.job.policy.get("confirm_done")):
            self._progress.say("Git does not follow this folder, so there will be no diff.", "yellow")

    def _bring_first_snapshot_over(self, judgment: Judgment | None) -> None:
        """Move a job's first snapshot from the job's folder, where 0.1.0 kept it, to the goal's snapshots."""
        if judgment and self._repo and (tree := self._notes.read("tree")) and "repo" not in judgment["run"]:
            with suppress(StorageError):  # It leant on the user's own objects, which may be gone.
                if not self._repo.snapshots(id := judgment["run"]["id"]).exist():
                    self._repo.begin(id, self.job.thread_id, [], (self._notes.folder / "objects", tree))

    def _before_the_goal(self) -> None:
        if self.job.tests or any(step.tests for step in self.job.plan or ()):
            self._progress.say("Running the tests once, to learn which there are.", "dim")
        if self.job.tests and self.job.protect:
            self._protection.expect_check()

    def _lost(self) -> StorageError:
        """Close the questions of a job whose checkpointer is gone, and delete it. A restart would reset its budget."""
        if questions := questions_if_active(self.workspace):
            for request in questions.on_thread(self.job.thread_id):
                questions.close(request.id)
            with suppress(StorageError):
                journal_of(self.workspace).give_up(
                    self.job.thread_id, "Its checkpointer was deleted.", waiting_too=True
                )
        self._jobs.remove(self.job.thread_id)
        return StorageError(f"{self._jobs.checkpointer} was deleted, so {self.job.thread_id} has ended unverified.")

    def _go_on(self, loop: Any, lock: Lock) -> JobOutcome:
        """Take up any answers, and then start or continue the thread unless it has ended or waits for a person."""
        job, questions = self.job, questions_of(self.workspace)
        asked = [
            questions.expire_if_due(request) for request in questions.on_thread(job.thread_id) if not request.closed
        ]
        if self._notes.read("tree"):
            self._bring_first_snapshot_over(loop.get_state(self._config).values.get("judgment"))
        # A plan takes up all its answers at once, so each is read again.
        for request in (questions.get(request.id) for request in asked if request.answer):
            if not request.closed:
                effects.run(Continuations(LocalThreads(loop, None, None), questions).finish(request, lock))
        state = loop.get_state(self._config)
        if state.created_at is None and self._notes.read("process"):
            raise self._lost()
        stop = JobOutcome(job.thread_id, state.values)
        waits = state.interrupts and all(map(questions.find, stop.question_ids))
        if state.created_at is None or (state.tasks and not waits):
            first_input = {} if job.plan else {"goal": job.goal, "criteria": job.criteria}
            given = None if state.created_at else first_input
            if stop.result is None:
                self._before_the_goal()
            try:
                values = loop.invoke(given, with_lock_check(self._config, lock), durability="sync")
            except ValueError:
                if not loop.get_state(self._config).values.get("judgment"):  # It was refused, and always would be.
                    self._protection.close()
                    self._jobs.remove(job.thread_id)
                raise
            return JobOutcome(job.thread_id, values)
        return stop

    def record(self) -> GoalRecord | None:
        """The goal as the journal has it, if it does."""
        with suppress(JudgmentError):
            return self.workspace.goals.get(self.job.thread_id)
        return None

    def _tell_of_end(self, outcome: str, reason: str) -> None:
        if self._services is None:
            return
        lines = [f"Goal: {one_line(redact(self.job.goal), 200)}", f"Why: {one_line(redact(reason), 300)}"]
        if not self.job.plan and (goal := self.record()):
            lines += [f"Caveat: {one_line(caveat, 200)}" for caveat in goal.caveats[:3]]
            lines += [f"{count(goal.attempt_count, 'attempt')}, {wording.spending(goal)}."]
        try:
            self._services.send(
                f"A run has ended: {outcome}",
                [*lines, f"judgment goals {'' if self.job.plan else self.job.thread_id}".strip()],
            )
        except ConnectionError as error:
            self._progress.say(str(error), "yellow")

    @contextmanager
    def _telling_of_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._tell_of_end("interrupted", describe(error) if isinstance(error, Exception) else "It was stopped.")
            raise

    def follow(self) -> JobOutcome | None:
        """`advance`, for a run that someone is watching: if another process has it, wait and see where it stops."""
        told = False
        while (stop := self.advance()) is None:
            if self.job.thread_id not in self._jobs.ids():
                with self._opened() as loop:
                    stop = JobOutcome(self.job.thread_id, loop.get_state(self._config).values)
                return stop if stop.result and stop.result["status"] not in ("active", "awaiting_human") else None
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
            if (lock := questions_of(self.workspace).try_lock_thread(thread_id)) is None:
                return None
            held.callback(lock.release)
            try:
                held.enter_context(Neighbours(self.job).working())
            except ValueError:
                if new:
                    self._jobs.remove(thread_id)
                raise
            if new:
                self._jobs.add(self.job)
            elif self._jobs.find(thread_id) is None:
                return None
            self._process.end_leftover()
            held.enter_context(self._telling_of_errors())
            with self._opened() as loop, closing(self._agent), closing(self._protection), closing(self._progress):
                try:
                    stop = self._go_on(loop, lock)
                except StorageError:
                    if self._jobs.checkpointer.exists():
                        raise
                    raise self._lost() from None
            if stop.result["status"] == "accepted":
                self._protection.forget_changes()
            if stop.question_id is None:
                self._tell_of_end(wording.ending(stop.result["status"]), stop.result["reason"])
                self._jobs.remove(thread_id)
            elif not self._jobs.checkpointer.exists():
                raise self._lost()
            return stop
