"""A process that runs one step of a loop on SQLite: `python -m tests.worker FOLDER WAY STEP [WHO]`.

The model is scripted. Each of its turns after the answer adds a line to `turns`, and then waits
for as long as the file `hold` exists. The environment's DIE_AT names a moment to be killed at.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import AlreadyAnswered, Check, Verdict, Workspace, resume, resume_answered
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.testing import ScriptedModel
from tests.ways import build, status, thread


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def open_loop(folder, way, saver):
    def reply(messages):
        if not messages[-1].text.startswith("from "):
            return "I need help."
        with (folder / "turns").open("a") as file:
            file.write(messages[-1].text + "\n")
        wait_until(lambda: not (folder / "hold").exists())
        return "Fixed."

    check = Check("fixed", lambda case: case.messages[-1].text == "Fixed." or Verdict("blocked", "Help."))
    workspace = Workspace(folder / ".judgment")
    return build(way, ScriptedModel([reply]), checks=[check], workspace=workspace, checkpointer=saver), workspace


def die_at(moment):
    """`before NAME` or `after NAME`, where NAME is one of the inbox's writes."""
    when, name = moment.split()
    original = getattr(QuestionStore, name)

    def dying(*args, **notes):
        if when == "after":
            original(*args, **notes)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(QuestionStore, name, dying)


def race(folder, loop, workspace, who):
    [request] = workspace.inbox.pending()
    (folder / f"ready-{who}").touch()
    wait_until((folder / "go").exists)
    report = {"who": who, "first": who, "continued": 0}
    try:
        if int(who) % 2:
            resume(loop, workspace, "t1", {"action": "retry", "message": f"from {who}", "by": who})
            report["continued"] += 1
        else:
            workspace.inbox.answer(request.id, "retry", message=f"from {who}", by=who)
    except AlreadyAnswered as error:
        report["first"] = error.by
    report["continued"] += len(resume_answered(loop, workspace))
    return report


def main(folder, way, step, who=None):
    folder = Path(folder)
    if moment := os.environ.get("DIE_AT"):
        die_at(moment)
    with SqliteSaver.from_conn_string(str(folder / "threads.sqlite")) as saver:
        loop, workspace = open_loop(folder, way, saver)
        if step == "start":
            result = status(loop.invoke({"goal": "Fix it."}, thread(), durability="sync"))
        elif step == "race":
            result = race(folder, loop, workspace, who)
        else:
            result = {name: status(out) for name, out in resume_answered(loop, workspace).items()}
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
