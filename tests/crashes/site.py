"""One round's workspace, checkpointer and graphs, as a worker opens them."""

import random
import sqlite3
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiosqlite
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_config

from judgment_graph import Check, Policy, Verdict, Workspace, refinement_graph
from judgment_graph.llm.messages import origin_of
from judgment_graph.testing import ScriptedModel, tool_call
from tests.crashes import support
from tests.crashes.journal import Journal
from tests.refinery import CASES, by_rule
from tests.ways import build

WAYS = ("goal_loop", "middleware")
MAX_ATTEMPTS = 2
GOOD = "good"
OUTCOMES = (GOOD, "fails its check", "fails the judge", "raises", "blocked", "breaks the judge")
FILES = ("prompt.md", "tools.md", "style.md")


@dataclass(frozen=True)
class Place:
    folder: Path
    seed: str
    url: str | None = None

    @property
    def journal(self):
        return Journal(self.folder / "journal")

    @property
    def location(self):
        return self.url or self.folder / ".judgment"

    @contextmanager
    def saver(self):
        if self.url:
            from langgraph.checkpoint.postgres import PostgresSaver

            with PostgresSaver.from_conn_string(self.url) as saver:
                yield saver
        else:
            with closing(sqlite3.connect(self.folder / "threads.sqlite", 120, check_same_thread=False)) as connection:
                yield SqliteSaver(connection)

    @asynccontextmanager
    async def async_saver(self):
        if self.url:
            from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

            async with AsyncPostgresSaver.from_conn_string(self.url) as saver:
                yield saver
        else:
            async with aiosqlite.connect(self.folder / "threads.sqlite", timeout=120) as connection:
                yield AsyncSqliteSaver(connection)

    def create(self):
        Workspace.init(self.location)
        with self.saver() as saver:
            saver.setup()


def outcome_of(seed, thread_id, turn):
    """The same however often an attempt is repeated. A thread's first attempt never passes."""
    return random.Random(f"{seed} {thread_id} {turn}").choice(OUTCOMES[turn == 1 :])


class Site:
    def __init__(self, place, saver, worker, enter):
        self.place, self.saver, self.worker, self.enter = place, saver, worker, enter
        self.workspace, self.journal, self._graphs = Workspace(place.location), place.journal, {}
        self.batch = None
        """Names the async call in progress, whose attempts run side by side."""
        self.in_tool = []
        """What the next tool call does, given its thread."""

    def _attempt(self, messages):
        thread_id, told = get_config()["configurable"]["thread_id"], [m for m in messages if m.type == "human"]
        is_last = [origin_of(m) for m in told[1 - MAX_ATTEMPTS :]] == ["feedback"] * (MAX_ATTEMPTS - 1)
        return thread_id, len(told), outcome_of(self.place.seed, thread_id, len(told)), is_last

    def _reply(self, messages):
        thread_id, turn, outcome, is_last = self._attempt(messages)
        self.enter("attempt")
        if isinstance(messages[-1], HumanMessage):
            where = {"thread": thread_id, "worker": self.worker, "batch": self.batch}
            self.journal.add("attempt", **where, turn=turn, told=origin_of(messages[-1]))
            return tool_call("work")
        if outcome == "raises" and is_last:
            self.enter("question")
        return ConnectionError("The model is down.") if outcome == "raises" else outcome

    def _check(self, case):
        outcome, is_last = self._attempt(case.messages)[2:]
        if outcome in ("blocked", "breaks the judge") or (is_last and outcome != GOOD):
            self.enter("question")
        said = case.messages[-1].text
        return Verdict("blocked", "Help.") if said == "blocked" else said != "fails its check"

    @staticmethod
    def _judge(case):
        if (said := case.messages[-1].text) == "breaks the judge":
            raise RuntimeError("The judge is down.")
        return said != "fails the judge"

    def _loop(self, way):
        def work() -> str:
            """Do the work."""
            where = {"thread": get_config()["configurable"]["thread_id"], "worker": self.worker}
            self.journal.add("tool began", **where)
            with suppress(IndexError):
                self.in_tool.pop()(where["thread"])
            time.sleep(0.002)
            self.journal.add("tool ended", **where)
            return "Worked."

        return build(
            way,
            ScriptedModel([self._reply]),
            [work],
            checkpointer=self.saver,
            checks=[Check("tests", self._check)],
            judge=self._judge,
            policy=Policy(max_attempts=MAX_ATTEMPTS, stall_after=None, backoff_seconds=0.001),
            workspace=self.workspace,
            name=way,
        )

    def graph(self, name):
        """A way into the loop, the support chat, or one agent's refinement, whose folder has its name."""
        if name not in self._graphs:
            self._graphs[name] = (
                support.graph(self)
                if name == support.NAME
                else self._loop(name)
                if name in WAYS
                else self._refinement(name)
            )
        return self._graphs[name]

    def _refinement(self, name):
        gate = {"files": FILES, "cases": CASES, "replay": by_rule, "deterministic": True, "mode": "propose"}
        where = {"workspace": self.workspace, "root": self.place.folder / name, "checkpointer": self.saver}
        return refinement_graph(name, name=name, **where, **gate)
