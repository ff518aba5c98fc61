"""Faults of the machine, and each operation under them. These change the whole process, so they run in a child.

The model is scripted.
"""

import os
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import ResumeFailed, Workspace
from tests.lessons import pattern_of
from tests.refinery import APPLIED, BOTH, PROMPT, Shop
from tests.ways import Driver, status, thread

NOBODY = 65534
ADVICE = "Use the other table. " * 60


@contextmanager
def full_disk(size):
    """No file can grow past `size` bytes. A write is cut short there and then fails, as on a full disk."""
    import resource

    before, sys.dont_write_bytecode = resource.getrlimit(resource.RLIMIT_FSIZE), True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(top, part):
    """Root ignores a file's mode, so it hands the files to another user and acts as that one."""
    is_root, paths = os.geteuid() == 0, [top, *top.rglob("*")]
    modes = {path: path.stat().st_mode for path in paths if path.is_relative_to(top / part)}
    for path in paths if is_root else ():
        os.chown(path, NOBODY, -1)
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    os.seteuid(NOBODY if is_root else os.geteuid())
    try:
        yield
    finally:
        os.seteuid(os.getuid())
        for path, mode in modes.items():
            path.chmod(mode)


class Scene:
    """`act` is done under the fault, and `again` after it if that failed. `facts` are what must come of both."""

    def __init__(self, folder):
        self.folder, self.workspace = folder, Workspace.init(folder / ".judgment")
        self.ledger, self.inbox, self.project = self.workspace.ledger, self.workspace.inbox, folder / "project"
        self.project.mkdir()
        self.prepare()

    def prepare(self):
        pass

    def again(self):
        self.act()

    def is_whole(self):
        return True

    @property
    def corrections(self):
        return [entry.raw_correction for entry in self.ledger.entries()]


class Capture(Scene):
    def act(self):
        self.ledger.capture(ADVICE)

    def facts(self):
        return self.corrections


def judge(case):
    return case.messages[-2].text == ADVICE.strip() or None


class Goal(Scene):
    way = "goal_loop"

    def prepare(self):
        self.ledger.capture("Be brief.")
        self.loop = Driver(self.way, "sync", ["Done."], judge=judge, workspace=self.workspace)

    def act(self):
        self.loop.start()

    def again(self):
        self.loop.send(None)

    def facts(self):
        return len(self.inbox.pending()), self.loop.turns, "Be brief." in self.loop.told()


class GoalInMiddleware(Goal):
    way = "middleware"


class Answer(Goal):
    def prepare(self):
        super().prepare()
        self.loop.start()
        [self.asked] = self.inbox.pending()

    def act(self):
        self.inbox.answer(self.asked.id, "retry", ADVICE)

    again = act

    def facts(self):
        self.loop.resume_answered()
        state = self.loop.graph.get_state(thread()).values
        heard = [message.text for message in state["messages"]].count(ADVICE.strip())
        return (
            state["judgment"]["status"],
            self.loop.turns,
            heard,
            self.corrections,
            self.inbox.get(self.asked.id).status,
        )


class Cancel(Answer):
    def act(self):
        self.workspace.cancel("t1", "Stop.")

    again = act


class Resume(Answer):
    def prepare(self):
        super().prepare()
        super().act()

    def act(self):
        self.loop.resume_answered()

    again = act


class ResumeInMiddleware(Resume):
    way = "middleware"


class Fix(Scene):
    def prepare(self):
        (self.project / "prompt.md").write_text(PROMPT * 4)
        self.where = {"root": self.project, "files": ["prompt.md"]}
        self.id = self.ledger.approve(self.ledger.recommend(pattern_of(self.ledger).id, **self.where).id).id

    def act(self):
        self.ledger.apply(self.id, **self.where)

    def is_whole(self):
        return (self.project / "prompt.md").read_text() in (PROMPT * 4, f"{PROMPT * 4}\nLook the policy up.\n")

    def facts(self):
        states = [item.state for item in (*self.ledger.recommendations(), *self.ledger.entries())]
        return (self.project / "prompt.md").read_text(), states, len(list(self.workspace.path.glob("versions/*")))


class Run(Scene):
    def prepare(self):
        self.shop = Shop(self.workspace, self.project)

    def act(self):
        self.shop.gate(*BOTH)

    def again(self):
        self.shop.send(None)

    def is_whole(self):
        return self.shop.texts in (APPLIED, [PROMPT] * 2)

    def facts(self):
        runs = [(run.status, bool(run.rollback), run.writing) for run in self.shop.store.recent()]
        return runs, self.shop.texts, len(self.inbox.pending()), len(self.shop.store.versions("shop", "tools.md"))


class Apply(Run):
    def prepare(self):
        super().prepare()
        self.id = self.shop.gate(*BOTH)["id"]

    def act(self):
        self.shop.store.resolve(self.id, "applied", "ops")

    again = act


class Rollback(Apply):
    def prepare(self):
        super().prepare()
        super().act()

    def act(self):
        self.shop.store.rollback(self.id, "ops")

    again = act


SCENES = (Capture, Goal, GoalInMiddleware, Answer, Cancel, Resume, ResumeInMiddleware, Fix, Run, Apply, Rollback)


def play(kind, size=None, part=None):
    """With a full disk, a read-only part of the folder, or no fault."""
    with tempfile.TemporaryDirectory() as name:
        scene, errors = kind(folder := Path(name)), []
        with full_disk(size) if size is not None else read_only(folder, part) if part else nullcontext():
            try:
                scene.act()
            except Exception as error:
                errors = list(error.exceptions) if isinstance(error, ResumeFailed) else [error]
            scene.inbox.pending(), scene.ledger.entries(), scene.workspace.refinements.recent()
        whole = scene.is_whole()
        if errors:
            scene.again()
        problems = [str(problem) for problem in scene.ledger.validate() if problem.severity == "error"]
        return {
            "errors": [(type(error).__name__, str(error).replace(name, "FOLDER")) for error in errors],
            "harm": [*problems, *map(str, folder.rglob("*.tmp")), *["a half-written file"] * (not whole)],
            "facts": scene.facts(),
        }


@contextmanager
def stored_loop(folder, verdict):
    with closing(sqlite3.connect(folder / "threads.sqlite", check_same_thread=False)) as connection:
        workspace = Workspace.init(folder / ".judgment")
        yield Driver("goal_loop", "sync", ["Done."], SqliteSaver(connection), judge=verdict, workspace=workspace)


def resume_with_a_full_checkpointer(folder, room):
    """The inbox's small files can be written, and the checkpointer's log can grow by `room` bytes."""
    with stored_loop(folder, judge) as loop:
        loop.start()
        loop.workspace.inbox.answer(loop.workspace.inbox.pending()[0].id, "retry", ADVICE)
        failed = False
        with full_disk((folder / "threads.sqlite-wal").stat().st_size + room):
            try:
                loop.resume_answered()
            except ResumeFailed:
                failed = True
        loop.resume_answered()
        state = loop.graph.get_state(thread()).values
        return failed, status(state), [message.text for message in state["messages"]].count(ADVICE.strip())


def ask_with_a_fast_clock(folder, seconds):
    """LangGraph's ids never go back within a process, so this one is of no use afterwards."""
    real = time.time_ns
    time.time_ns = lambda: real() + seconds * 10**9
    with stored_loop(folder, judge) as loop:
        loop.start()
