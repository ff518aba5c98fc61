"""The graphs whose paused threads are in the stored archives. Their models are scripted.

`python -m tests.postgres python -m tests.stored.project NAME` writes a new archive, as this version stores things.
Never write an old one anew: every later version must open it as it is.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import Panel, Policy, Voter, Workspace, learning_graph, resume
from judgment_graph.cli.workspace_copy import copy_workspace
from judgment_graph.runner.job import Job, Jobs
from judgment_graph.runner.progress import Progress
from judgment_graph.runner.runner import Runner
from judgment_graph.testing import ScriptedModel
from tests import postgres
from tests.lessons import Clock, pattern_of
from tests.refinery import Shop, edit
from tests.ways import WAYS, build, thread

HERE = Path(__file__).parent
COMMAND_THREAD = "run-1"


def loop_of(way, workspace, saver):
    model = ScriptedModel([lambda messages: "Fixed." if messages[-1].text == "Use the side door." else "Stuck."])
    judge = Panel([Voter(lambda case: case.messages[-1].text == "Fixed.", name="only")])
    return build(
        way, model, checkpointer=saver, judge=judge, policy=Policy(max_attempts=2), workspace=workspace, name=way
    )


def learning_of(workspace, saver):
    return learning_graph(workspace, root=".", files=["notes.md"], checkpointer=saver)


def fill():
    workspace = Workspace.init(".judgment", clock=Clock())
    Path("notes.md").write_text("Be kind.\n")
    pattern_of(workspace.ledger)
    workspace.cancel("goal_loop")
    with SqliteSaver.from_conn_string(".judgment/threads.sqlite") as saver:
        for way in WAYS:
            loop_of(way, workspace, saver).invoke({"goal": "Get in."}, thread(way), durability="sync")
        (settled := loop_of("goal_loop", workspace, saver)).invoke({"goal": "Get in."}, thread("settled"))
        resume(settled, workspace, "settled", {"action": "accept", "by": "ops"})
        learning_of(workspace, saver).invoke({}, thread("learning"), durability="sync")
        shop = Shop(workspace, Path(), checkpointer=saver)
        shop.gate(edit("Be RUDE."), thread_id="rejected")
        shop.gate(thread_id="refinement")
    texts = {
        "goal": "Make it.",
        "domain": "default",
        "cwd": ".",
        "search_path": os.defpath,
        "judge": None,
        "webhook": None,
    }
    commands = {
        "command": ["sh", "-c", "grep -q door && touch made"],
        "checks": ["test -f made"],
        "protect": ["tools.md"],
    }
    job = Job(
        thread_id=COMMAND_THREAD,
        criteria=[],
        policy={"max_attempts": 1},
        timeout=60,
        check_timeout=60,
        **texts,
        **commands,
    )
    (runner := Runner(job, workspace, Progress())).prepare()
    runner.advance(new=True)
    shutil.copytree(
        Jobs(workspace).folder / COMMAND_THREAD, "job", ignore=shutil.ignore_patterns("process.json", "locks")
    )
    return workspace


def dump(workspace):
    """The same workspace in PostgreSQL, as SQL for any schema."""
    with postgres.scratch_schema(os.environ[postgres.VARIABLE]) as url:
        copy_workspace(workspace, Workspace(url))
        schema = url.rpartition("%3D")[2]
        text = subprocess.check_output(
            [postgres.program("pg_dump"), "--inserts", "--no-owner", "-n", schema, url], text=True
        )
    return re.sub(r"(?m)^(--|SET |SELECT |CREATE SCHEMA|\\).*\n", "", text).replace(f"{schema}.", "")


if __name__ == "__main__":
    time.time_ns = lambda: int(Clock().now.timestamp() * 1e9)  # No machine may find these threads in its future.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as state:
        os.chdir(folder)
        os.environ["XDG_STATE_HOME"] = state
        Path("postgres.sql").write_text(dump(fill()))
        for run_time in ("locks", "cache"):
            shutil.rmtree(Path(".judgment", run_time))
        print(shutil.make_archive(str(HERE / sys.argv[1]), "zip", folder))
