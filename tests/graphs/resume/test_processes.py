"""One answer and one continuation, with real processes on SQLite. The model is scripted."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import resume_answered
from tests.ways import status, thread
from tests.worker import open_loop, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs kill -9")


class Scene:
    def __init__(self, folder, way, saver):
        self.folder, self.way, self.processes = folder, way, []
        self.loop, self.workspace = open_loop(folder, way, saver)

    def spawn(self, *args, die_at=""):
        command = [sys.executable, "-m", "tests.worker", self.folder, self.way, *args]
        env = os.environ | {"DIE_AT": die_at}
        self.processes.append(subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, env=env))
        return self.processes[-1]

    def ask(self):
        self.loop.invoke({"goal": "Fix it."}, thread(), durability="sync")

    def answer(self):
        [request] = self.workspace.inbox.pending()
        return self.workspace.inbox.answer(request.id, "retry", message="from ops").id

    def resumed(self):
        return {name: status(out) for name, out in resume_answered(self.loop, self.workspace).items()}

    def kill_in_the_agents_turn(self):
        (self.folder / "hold").touch()
        worker = self.spawn("resume")
        wait_until(lambda: self.turns)
        assert self.resumed() == {}, "a live worker's thread must be left alone"
        worker.kill()
        worker.wait()
        (self.folder / "hold").unlink()

    @property
    def turns(self):
        path = self.folder / "turns"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def texts(self):
        return [message.text for message in self.loop.get_state(thread()).values["messages"]]


@pytest.fixture(params=["goal_loop", "middleware", "subgraph"])
def scene(request, tmp_path, workspace):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
        scene = Scene(tmp_path, request.param, saver)
        yield scene
    for process in scene.processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("scene", ["goal_loop"], indirect=True)
def test_eight_processes_give_one_answer_and_one_continuation(scene):
    scene.ask()
    racers = [scene.spawn("race", str(number)) for number in range(8)]
    wait_until(lambda: len(list(scene.folder.glob("ready-*"))) == 8)
    (scene.folder / "go").touch()
    reports = [json.loads(racer.stdout.read()) for racer in racers]
    [winner] = {report["first"] for report in reports}
    assert sum(report["continued"] for report in reports) == 1
    assert scene.turns == [f"from {winner}"]
    assert scene.loop.get_state(thread()).values["judgment"]["status"] == "satisfied"


def test_a_continuation_killed_in_the_agents_turn_is_finished_by_the_next_call(scene):
    scene.ask()
    scene.answer()
    scene.kill_in_the_agents_turn()
    assert (scene.resumed(), scene.resumed()) == ({"t1": "satisfied"}, {})
    assert (scene.texts.count("from ops"), scene.texts.count("Fixed.")) == (1, 1)


@pytest.mark.parametrize("moment", ["after claim", "after accept_answer", "before close"])
def test_a_kill_around_any_write_to_the_inbox_loses_and_repeats_nothing(scene, moment):
    scene.ask()
    request_id = scene.answer()
    assert scene.spawn("resume", die_at=moment).wait() == -signal.SIGKILL
    assert scene.resumed() == {"t1": "satisfied"}
    assert (scene.turns, scene.workspace.inbox.get(request_id).status) == (["from ops"], "done")


def test_a_question_filed_just_before_a_kill_can_be_answered(scene):
    assert scene.spawn("start", die_at="after add").wait() == -signal.SIGKILL
    scene.answer()
    assert (scene.resumed(), scene.turns) == ({"t1": "satisfied"}, ["from ops"])


@pytest.mark.parametrize("scene", ["goal_loop"], indirect=True)
def test_a_killed_workers_claim_gives_no_right_to_a_thread_that_moved_on(scene):
    scene.ask()
    request_id = scene.answer()
    scene.kill_in_the_agents_turn()
    running = scene.loop.stream(None, thread(), durability="sync")  # Its owner takes over by hand.
    next(running), next(running)
    assert (scene.resumed(), scene.workspace.inbox.get(request_id).status) == ({}, "done")
    list(running)
    assert scene.texts.count("Fixed.") == 1
