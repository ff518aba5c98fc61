"""Telling a dead goal from a slow one, and finishing it once. The models are scripted."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from judgment_graph import JudgmentError, ResumeFailed, StorageError, Verdict, goal_loop, resume_answered
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.journal import presence
from judgment_graph.journal.records import MOST_TAKEOVERS
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import tool_call
from judgment_graph.workspace import store_of
from tests.journal.first_run import open_loop
from tests.journal.loops import own_node, statuses
from tests.ways import WAYS, Driver, as_subgraph, call, done, quick, status, thread
from tests.worker import wait_until

both = pytest.mark.both_back_ends


ROOT = Path(__file__).parents[2]


@pytest.fixture
def short_silence(workspace, monkeypatch):
    if workspace.path is None:
        monkeypatch.setattr("judgment_graph.storage.heartbeat.SILENT_SECONDS", 0.0)


def turns(folder):
    return sorted((folder / "turns").read_text().splitlines()) if (folder / "turns").exists() else []


@contextmanager
def held_in_second_attempt(folder, location, way, *threads):
    (folder / "hold").touch()
    words = [sys.executable, "-m", "tests.journal.first_run", folder, location, way, *threads]
    with subprocess.Popen(list(map(str, words)), cwd=ROOT) as child:
        try:
            wait_until(lambda: len(turns(folder)) == 2 * len(threads) or child.poll())
            yield child
        finally:
            child.kill()


@both
@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
def test_a_slow_or_suspended_goal_is_left_alone_and_a_killed_one_goes_on_once(
    workspace, location, tmp_path, way, short_silence
):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
        loop = open_loop(tmp_path, workspace, way, saver, waits=False)
        with held_in_second_attempt(tmp_path, location, way, "a", "b") as child:
            child.send_signal(signal.SIGSTOP)
            assert (statuses(workspace), resume_answered(loop, workspace, interrupted=True)) == (["active"] * 2, {})
        assert (statuses(workspace, status="interrupted"), statuses(workspace, status="active")) == (
            ["interrupted"] * 2,
            [],
        )
        assert resume_answered(loop, workspace) == {}
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: resume_answered(loop, workspace, interrupted=True), range(3)))
    assert sorted((name, status(out)) for result in results for name, out in result.items()) == [
        ("a", "satisfied"),
        ("b", "satisfied"),
    ]
    assert turns(tmp_path) == ["a 1", "a 2", "a 2", "b 1", "b 2", "b 2"]
    assert [(goal.status, len(goal.attempts), goal.run) for goal in workspace.goals.list()] == [
        ("satisfied", 2, None)
    ] * 2


@both
def test_a_process_on_another_machine_is_heard_through_the_workspace_alone(workspace, location, tmp_path, monkeypatch):
    monkeypatch.setattr(presence, "_host", lambda: "elsewhere")
    with held_in_second_attempt(tmp_path, location, "goal_loop", *"abcdefghijklmnopqrst"):
        assert statuses(workspace) == ["active"] * 20
        if workspace.path is None:
            assert len(store_of(workspace).keys("processes")) == 1
            monkeypatch.setattr("judgment_graph.storage.heartbeat.SILENT_SECONDS", 0.0)
    assert statuses(workspace) == ["interrupted"] * 20


def test_a_process_beats_for_as_long_as_it_has_a_goal(database, monkeypatch):
    from judgment_graph import Workspace

    monkeypatch.setattr("judgment_graph.storage.heartbeat.BEAT_SECONDS", 0.01)
    store = store_of(Workspace.init(database))
    sign = store.announce("me")
    store.delete("processes", "me")
    wait_until(lambda: store.present(["me", "you"]) == {"me"})
    sign.release()
    wait_until(lambda: all(each.name != "judgment_graph heartbeat" for each in threading.enumerate()))


@both
@pytest.mark.parametrize("dies_again", [False, True])
def test_new_input_is_refused_while_a_worker_goes_on_with_an_interrupted_goal(workspace, tmp_path, dies_again):
    goals, path = [], str(tmp_path / "threads.sqlite")

    def intrude():
        with SqliteSaver.from_conn_string(path) as other, pytest.raises(JudgmentError, match="one goal at a time"):
            loop.copy({"checkpointer": other}).invoke({"goal": "Other"}, thread(), durability="sync")

    def agent(state):
        goals.append(state["messages"][0].text)
        if len(goals) == 2:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(intrude).result()
        if len(goals) <= 1 + dies_again:
            raise KeyboardInterrupt
        return {"messages": [("ai", "Done.")]}

    with SqliteSaver.from_conn_string(path) as saver:
        loop = goal_loop(agent, judge=lambda case: True, workspace=workspace, checkpointer=saver)
        with pytest.raises(KeyboardInterrupt):
            loop.invoke({"goal": "First"}, thread(), durability="sync")
        with suppress(KeyboardInterrupt):
            resume_answered(loop, workspace, interrupted=True)
        resume_answered(loop, workspace, interrupted=True)
    assert (len(goals), len(set(goals))) == (2 + dies_again, 1)
    assert [(goal.goal, goal.status) for goal in workspace.goals.list()] == [("First", "satisfied")]


def test_a_run_that_was_taken_for_dead_stops_at_its_next_write(workspace, monkeypatch):
    calls = []

    def agent(state):
        calls.append(1)
        if len(calls) == 1:
            with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
                patch.setattr(presence, "alive", lambda store, processes: set())
                assert (
                    status(pool.submit(resume_answered, loop, workspace, interrupted=True).result()["t1"])
                    == "satisfied"
                )
        return done(state)

    loop = goal_loop(agent, judge=lambda case: len(calls) > 1, workspace=workspace, checkpointer=InMemorySaver())
    with pytest.raises(StorageError, match="taken over"):
        loop.invoke({"goal": "Go."}, thread(), durability="sync")
    assert (statuses(workspace), len(calls)) == (["satisfied"], 2)


@both
def test_an_exception_in_the_users_own_node_interrupts_the_goal_though_its_process_lives(workspace, mode):
    loop, other = own_node(workspace, OSError("The disk is full.")), own_node(workspace, name="other")
    with pytest.raises(OSError, match="disk"):
        call(mode, loop, "invoke", {"goal": "Go."}, thread())
    goal, asked = workspace.goals.get("t1"), []
    assert (goal.status, goal.reason) == ("interrupted", "Its run raised OSError: The disk is full.")
    other.checkpointer = loop.checkpointer
    assert (
        resume_answered(other, workspace, interrupted=True)
        == resume_answered(own_node(workspace), workspace, interrupted=True)
        == {}
    )
    out = resume_answered(loop, workspace, interrupted=True, context_for=asked.append)
    assert (status(out["t1"]), statuses(workspace)) == ("satisfied", ["satisfied"])
    assert [(request.thread_id, request.cause, request.domain) for request in asked] == [
        ("t1", "interrupted", "default")
    ]


def test_a_goal_that_fails_at_every_takeover_is_left_for_a_person(workspace):
    loop = own_node(workspace, *[OSError("Again.")] * 99)
    with suppress(OSError):
        loop.invoke({"goal": "Go."}, thread())
    for _ in range(MOST_TAKEOVERS):
        with pytest.raises(ResumeFailed):
            resume_answered(loop, workspace, interrupted=True)
    assert (resume_answered(loop, workspace, interrupted=True), statuses(workspace)) == ({}, ["interrupted"])
    workspace.cancel("t1", "Give up.", by="ops")
    assert (statuses(workspace), workspace.goals.get("t1").reason) == (["aborted"], "ops cancelled the goal: Give up.")


@pytest.mark.parametrize("way", WAYS)
def test_a_cancelled_task_and_an_abandoned_stream_are_interrupted(workspace, way):
    waits, judging = [True], asyncio.Event()

    async def judge(case):
        if waits:
            judging.set()
            await asyncio.Event().wait()
        return True

    async def cancelled():
        task = asyncio.create_task(loop.graph.ainvoke({"goal": "Go."}, thread(), durability="sync"))
        await judging.wait()
        task.cancel()
        await asyncio.wait([task])

    loop = Driver(way, "async", ["Done."], judge=judge, workspace=workspace)
    asyncio.run(cancelled()), waits.clear()
    for _ in (stream := loop.graph.stream({"goal": "Go."}, thread("t2"), durability="sync", subgraphs=True)):
        if len(statuses(workspace)) == 2:
            break
    stream.close()
    wait_until(lambda: "active" not in statuses(workspace), 20)
    assert workspace.goals.get("t1").status == "interrupted"
    loop.resume_answered(interrupted=True)
    assert statuses(workspace) == ["satisfied"] * 2


def test_a_goal_that_died_before_its_question_was_filed_asks_it(workspace, monkeypatch):
    loop = Driver("goal_loop", "sync", ["Help."], judge=lambda case: Verdict("blocked", "No key."), workspace=workspace)
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(QuestionStore, "add", lambda *_: 1 / 0)
        loop.start()
    assert (statuses(workspace), workspace.inbox.pending()) == (["interrupted"], [])
    assert status(loop.resume_answered(interrupted=True)["t1"]) == "awaiting_human"
    assert (statuses(workspace), len(workspace.inbox.pending()), loop.turns) == (["awaiting_human"], 1, 1)
    assert loop.resume_answered(interrupted=True) == {}


def test_a_thread_that_has_had_new_input_is_not_continued(workspace):
    ran, loop = [], goal_loop(lambda state: sys.exit(), judge=lambda case: True, policy=quick(), workspace=workspace)
    graph = StateGraph(JudgmentState).add_node("loop", loop).add_node("chat", lambda state: ran.append(1))
    graph.add_conditional_edges(START, lambda state: "chat" if state.get("messages") else "loop")
    graph = graph.compile(checkpointer=InMemorySaver(), interrupt_before=["chat"])
    with suppress(SystemExit):
        graph.invoke({"goal": "Go."}, thread(), durability="sync")
    graph.invoke({"messages": ["Hello."]}, thread())
    assert (resume_answered(graph, workspace, interrupted=True), ran, statuses(workspace)) == ({}, [], ["superseded"])


def test_a_goal_with_no_checkpointer_is_interrupted_for_good(workspace):
    with suppress(OSError):
        as_subgraph(own_node(workspace, OSError(), checkpointer=False), None).invoke({"goal": "Go."})
    assert (statuses(workspace), resume_answered(own_node(workspace), workspace, interrupted=True)) == (
        ["interrupted"],
        {},
    )
    assert len(workspace.prune("now").goals) == 1


def test_a_goal_whose_error_a_parent_caught_is_interrupted_and_needs_nobody(workspace):
    inner = own_node(workspace, OSError("The disk is full."), checkpointer=False)

    def careful(state):
        with suppress(OSError):
            inner.invoke({"goal": "Go."})

    StateGraph(JudgmentState).add_node(careful).add_edge(START, "careful").compile(InMemorySaver()).invoke({}, thread())
    goal = workspace.goals.get("t1")
    assert (goal.status, "disk is full" in goal.reason, goal.place) == ("interrupted", True, None)


def test_another_checkpointers_thread_of_the_same_name_says_nothing_of_a_goal(workspace):
    ours, theirs = own_node(workspace, OSError()), own_node(None)
    with suppress(OSError):
        ours.invoke({"goal": "Go."}, thread())
    theirs.invoke({"goal": "Other."}, thread())
    assert (resume_answered(theirs, workspace, interrupted=True), workspace.goals.get("t1").place.is_missing) == (
        {},
        True,
    )
    assert status(resume_answered(ours, workspace, interrupted=True)["t1"]) == "satisfied"


def test_the_attempt_that_a_cancellation_cut_off_is_recorded(make, workspace):
    make(
        [lambda messages: workspace.cancel("t1") or "Half done."], judge=lambda case: True, workspace=workspace
    ).start()
    assert [(a.number, a.decision, a.reply) for a in workspace.goals.get("t1").attempts] == [(1, "abort", "Half done.")]


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_cancelled_run_is_not_taken_over_while_its_tool_is_still_at_work(workspace, way):
    working, go = threading.Event(), threading.Event()

    def work() -> str:
        """Work."""
        working.set(), go.wait()
        return "Worked."

    async def cancel_and_look():
        task = asyncio.create_task(loop.graph.ainvoke({"goal": "Go."}, thread(), durability="sync"))
        try:
            await asyncio.to_thread(working.wait)
            task.cancel()
            await asyncio.wait([task])
            return statuses(workspace)
        finally:
            go.set()

    loop = Driver(
        way, "async", [tool_call("work"), "Done."], tools=[work], judge=lambda case: True, workspace=workspace
    )
    assert asyncio.run(cancel_and_look()) == ["active"]
    wait_until(lambda: statuses(workspace) == ["interrupted"], 20)
