"""`judgment serve` as a command, and how it continues threads. Agents and judges are scripted."""

import asyncio
import os
import re
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from langchain.agents.middleware import AgentMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from typer.testing import CliRunner

from judgment_graph import Policy, Workspace, goal_loop
from judgment_graph.cli import app
from judgment_graph.nodes import JudgmentState
from judgment_graph.runner.job import Jobs
from judgment_graph.testing import ScriptedJudge
from judgment_graph.web import background
from judgment_graph.workspace import store_of
from tests.lessons import KEY, Clock
from tests.review import TOKEN, Client, serving
from tests.ways import Driver, ask, done, question, thread
from tests.worker import wait_until

both_back_ends = pytest.mark.both_back_ends
no_checkpointer = goal_loop(done, judge=lambda case: True)


@pytest.fixture(autouse=True)
def _looking_often(monkeypatch):
    monkeypatch.setattr(background, "LOOK_SECONDS", 0.05)


def paused(workspace, work, *goals, **policy):
    """A graph with a question for each goal. Once one is answered, the node after its loop calls `work(goal)`."""

    def judge(case):
        return sum(message.type == "ai" for message in case.messages) > 1

    loop = goal_loop(done, None, judge, Policy(max_attempts=1, **policy), workspace=workspace)
    steps = [("loop", loop), ("deliver", lambda state: work(state["judgment"]["goal"]))]
    graph = StateGraph(JudgmentState).add_sequence(steps).add_edge(START, "loop").compile(InMemorySaver())
    asked = [question(graph.invoke({"goal": goal}, thread(goal)))["id"] for goal in goals]
    return graph, *map(workspace.inbox.get, asked)


@both_back_ends
def test_answers_from_elsewhere_and_deadlines_are_picked_up(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    loop, answered, late = paused(workspace, print, "job-a", "job-b", answer_within=60)
    with serving(workspace, loop) as client:
        Workspace(location, clock).inbox.answer(answered.id, "retry")
        client.wait_for("satisfied", answered)
        clock.skip(1)
        client.wait_for("aborted", late)


@both_back_ends
def test_a_long_thread_holds_up_no_other_and_few_run_at_once(workspace, monkeypatch):
    monkeypatch.setattr(background, "AT_ONCE", 2)
    go, begun = threading.Event(), []

    def work(goal):
        begun.append(goal)
        assert "quick" in goal or go.wait(120)

    loop, slow, quick, slower, last = paused(workspace, work, "slow-a", "quick-a", "slow-b", "quick-b")
    with serving(workspace, loop) as client:
        client.answer(slow, "retry")
        client.answer(quick, "retry")
        client.wait_for("satisfied", quick)
        client.answer(slower, "retry")
        wait_until(lambda: len(begun) == 3)
        client.answer(last, "retry")
        assert ("about to go on" in client.read(f"/questions/{last.id}"), len(begun)) == (True, 3)
        go.set()
        for request in (slow, slower, last):
            client.wait_for("satisfied", request)
    assert len(begun) == 4


@pytest.mark.parametrize(("waits", "tries", "promise"), [((600,), 1, "is tried again"), ((0, 0), 3, "failed 3 times")])
def test_a_failing_thread_is_shown_and_waits(workspace, monkeypatch, waits, tries, promise):
    monkeypatch.setattr(background, "RETRY_SECONDS", waits)
    calls = []

    def work(goal):
        if goal == "failing" and len(calls) < tries:
            calls.append(goal)
            raise KeyError(f"no table for {KEY}")

    loop, failing, other = paused(workspace, work, "failing", "another")
    with serving(workspace, loop) as client:
        client.answer(failing, "retry")
        client.wait_for(promise, failing)
        client.answer(other, "retry")
        client.wait_for("satisfied", other)
        assert "failed failing KeyError: 'no table for [REDACTED]'" in client.read()
        client.answer(failing, "continue")
        client.wait_for("satisfied", failing)


@both_back_ends
def test_threads_that_others_hold_are_left_to_them(workspace):
    (loop, ours), (_, foreign) = ask(workspace), ask(workspace, "in-another-checkpointer")
    lock = store_of(workspace).try_lock("thread t1")
    with serving(workspace, loop) as client:
        client.answer(foreign, "retry")
        client.wait_for("resume_answered()", foreign)
        client.answer(ours, "retry")
        client.wait_for("Another process has the thread", ours)
        lock.release()
        client.wait_for("satisfied", ours)
    assert workspace.inbox.get(foreign.id).status == "answered"


@contextmanager
def command(location, *options):
    words = [sys.executable, "-P", "-m", "judgment_graph.cli", "serve", "--port=0", "--by=ops", *options]
    environment = os.environ | {"JUDGMENT_WORKSPACE": str(location), "JUDGMENT_TOKEN": TOKEN}
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            with Client(re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]) as client:
                yield client
        finally:
            server.terminate()
            assert (TOKEN in server.communicate()[0], server.returncode) == (False, 0)


@both_back_ends
def test_runs_of_commands_go_on_in_children_that_end_with_the_server(location, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    helped = "grep -q please || exit 0; "
    agents = {
        "quick": f'{helped} echo "$JUDGMENT_TOKEN" > done',
        "slow": f"{helped} echo $$ > id; mv id pid; exec sleep 600",
        "damaged": "true",
    }
    for name, script in agents.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        options = ["--check", "test -f done", "--max-attempts=1", "--workspace", str(location)]
        assert CliRunner().invoke(app, ["run", name, *options, "--", "sh", "-c", script]).exit_code == 3
    monkeypatch.chdir(tmp_path)
    Path("typer.py").write_text("raise SystemExit('The current folder was imported.')")
    workspace = Workspace(location)
    asked = {request.goal: request for request in workspace.inbox.pending()}
    Jobs(workspace).notes(asked["damaged"].thread_id).write("job", {})
    options = {"workspace": workspace, "checkpointer": InMemorySaver(), "name": "command"}
    cloned = goal_loop(done, None, lambda case: False, **options).invoke({"goal": "Go"}, thread())["judgment"]
    with command(location) as client:
        assert "runs judgment resume" in client.read(f"/questions/{cloned['question']['id']}")
        for request in asked.values():
            client.answer(request, "retry", message="please")
        client.wait_for("satisfied", asked["quick"])
        client.wait_for("job.json is damaged", asked["damaged"])
        wait_until(Path("slow/pid").exists)
        agent = psutil.Process(int(Path("slow/pid").read_text()))
        assert not any(str(location) in word for parent in agent.parents()[:2] for word in parent.cmdline())
    wait_until(lambda: not agent.is_running())
    assert (Path("quick/done").read_text(), workspace.inbox.get(asked["slow"].id).status) == ("\n", "claimed")


ASYNC_GRAPH = """
from contextlib import asynccontextmanager
from pathlib import Path
import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from judgment_graph import Policy, Workspace, goal_loop

async def work(state):
    return {"messages": [("ai", "Done.")]}

def build(saver, name):
    agent = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile()
    options = {"workspace": Workspace(), "checkpointer": saver, "name": name}
    return goal_loop(agent, None, lambda case: len(case.messages) > 2, Policy(max_attempts=1), **options)

async def made():
    return build(AsyncSqliteSaver(await aiosqlite.connect("threads.sqlite")), "made")

@asynccontextmanager
async def held():
    async with AsyncSqliteSaver.from_conn_string("threads.sqlite") as saver:
        yield build(saver, "held")
    Path("closed").touch()
"""


def test_async_graphs_are_served_from_a_coroutine_or_a_context_manager(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("served.py").write_text(ASYNC_GRAPH)

    async def ask_both(build):
        async with AsyncSqliteSaver.from_conn_string("threads.sqlite") as saver:
            for name in ("made", "held"):
                await build(saver, name).ainvoke({"goal": "Go."}, thread(name), durability="sync")

    asyncio.run(ask_both(runpy.run_path("served.py")["build"]))
    with command(workspace.path, "--graph=served.py:made", "--graph=served.py:held") as client:
        first, second = workspace.inbox.pending()
        for request in (first, second):
            client.answer(request, "retry")
            client.wait_for("satisfied", request)
    assert Path("closed").exists()


def test_a_thread_goes_on_as_it_was_begun(workspace, mode):
    class Blocking(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request)

    class Awaiting(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request)

    options = {"judge": ScriptedJudge(["blocked", True]), "middleware": [Blocking() if mode == "sync" else Awaiting()]}
    loop = Driver("goal_loop", mode, ["Done."], workspace=workspace, **options)
    request = workspace.inbox.get(question(loop.start())["id"])
    with serving(workspace, loop.graph) as client:
        client.answer(request, "retry")
        wait_until(lambda: workspace.inbox.get(request.id).closed)
    assert loop.paused_judgment["status"] == "satisfied"


def closed_checkpointer():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        return goal_loop(done, judge=bool, checkpointer=saver)


def test_what_cannot_start_says_why(workspace, location, monkeypatch):
    def refusal(*words, **environment):
        result = CliRunner().invoke(app, ["serve", "--port=0", "--workspace", str(location), *words], env=environment)
        assert result.exit_code == 2
        return result.output

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in refusal("--port", str(taken.getsockname()[1]))
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert "has no checkpointer" in refusal("--graph", f"{__name__}:no_checkpointer")
    assert "Is it still open" in refusal("--graph", f"{__name__}:closed_checkpointer")
    assert "Cannot load" in refusal("--graph", "no_such_module:graph")
    assert "16 to 500" in refusal(JUDGMENT_TOKEN="short")
    assert "judgment init" in refusal("--workspace", str(location / "nothing"))
    program = "import sys; sys.modules['fastapi'] = None; from judgment_graph.cli import main; main()"
    without = subprocess.run([sys.executable, "-c", program, "serve"], capture_output=True, text=True, check=False)
    assert (without.returncode, "judgment-graph[web]" in without.stderr) == (2, True)
