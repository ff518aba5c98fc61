"""Helpers for the refinement tests.

The agent is a rule: a case passes if the files hold the word that it needs, and not the one that it fears.
"""

import os
import signal
import sys

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import judgment_graph as jg
from judgment_graph import AlreadyAnswered, Workspace, refinement_graph
from tests.ways import call, thread

PROMPT = "You are the shop's assistant.\nBe polite.\n" + "".join(
    f"Rule {n}: answer in plain words.\n" for n in range(30)
)
CASES = [{"id": "refund", "needs": "REFUND"}, {"id": "greeting", "fears": "RUDE"}, {"id": "hours"}]
FINDINGS = [{"key": "refunds", "title": "Refunds go wrong", "count": 4, "sessions": ["s1"]}]


def edit(after="Mind the REFUND policy.", file="prompt.md", **fields):
    op = "replace" if "before" in fields else "append"
    return {"file": file, "op": op, "after": after, "addresses": ["refunds"]} | fields


def by_rule(files, case):
    text = "".join(files.values())
    return case.get("needs", "") in text and case.get("fears", "\0") not in text


def request(*edits, **input):
    return {"findings": FINDINGS, "candidate": {"edits": list(edits or [edit()])}} | input


class Shop:
    def __init__(self, workspace, root, mode="sync", replay=by_rule, **options):
        self.workspace, self.root, self.way, self.store = workspace, root, mode, workspace.refinements
        self.prompt, self.replayed = root / "prompt.md", []
        for name in ("prompt.md", "tools.md"):
            if not (root / name).exists():
                (root / name).write_text(PROMPT)

        def counted(files, case):
            self.replayed.append((files, case["id"]))
            return replay(files, case)

        usual = {
            "files": ["prompt.md", "tools.md"],
            "cases": CASES,
            "deterministic": True,
            "checkpointer": InMemorySaver(),
        }
        options = usual | {"mode": options.pop("graph_mode", "propose")} | options
        self.graph = refinement_graph("shop", workspace=workspace, root=root, replay=counted, **options)

    def send(self, input, thread_id="t1"):
        options = {"durability": "sync"} if self.graph.checkpointer else {}
        return call(self.way, self.graph, "invoke", input, thread(thread_id), **options)["refinement"]

    def gate(self, *edits, thread_id="t1", **input):
        return self.send(request(*edits, **input), thread_id)

    def answer(self, action, **fields):
        return self.send(Command(resume={"action": action, **fields}))

    def resume_answered(self):
        results = call(self.way, jg, "resume_answered", self.graph, self.workspace)
        return [state["refinement"]["status"] for state in results.values()]

    @property
    def question(self):
        [waiting] = self.workspace.inbox.pending()
        return waiting

    @property
    def texts(self):
        return [(self.root / name).read_text() for name in ("prompt.md", "tools.md")]


BOTH = (edit(), edit("Use the REFUND tool.", "tools.md"))
APPLIED = [f"{PROMPT}\nMind the REFUND policy.\n", f"{PROMPT}\nUse the REFUND tool.\n"]


def die_at_write(number):
    """Before the process's nth durable step: a staged file, a rename, or a use of the run store."""
    left = [number]

    def audit(event, args):
        if event in ("os.rename", "os.chmod") or (event == "sqlite3.connect" and "runs" in str(args[0])):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def take(folder, step, moment=0):
    with SqliteSaver.from_conn_string(str(folder / "threads.sqlite")) as saver:
        shop = Shop(Workspace(folder / ".judgment"), folder, checkpointer=saver, max_concurrency=1)
        run = shop.store.latest_for("shop")
        if moment:
            die_at_write(moment)
        if step == "gate":
            return shop.gate(*BOTH)["status"]
        if step == "continue":
            return shop.send(None)["status"]
        if step == "resume":
            return shop.resume_answered()
        if step == "rollback":
            return shop.store.rollback(run.id, "ops").status
        try:
            return shop.store.resolve(run.id, step, "ops").status
        except AlreadyAnswered:
            return "told"
