"""No thread stops a worker or runs for ever, whatever it raises. Agents and judges are scripted."""

import asyncio
import signal
import sys
from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

import judgment_graph as jg
from judgment_graph import ResumeFailed, goal_loop
from judgment_graph.graphs.resume.tries import MOST_TRIES
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import tool_call
from judgment_graph.workspace import questions_of
from tests.graphs.resume.test_worker import answer_all, answered, cancelled, told_to_go
from tests.lessons import KEY
from tests.ways import Driver, call, done, quick, status, thread


class Death(BaseException):
    """Stands for the death of a worker."""


def poll(mode, graph, workspace, times, **options):
    """As a worker does. Returns the last status of each thread that went on."""
    results = {}
    for _ in range(times):
        try:
            results |= call(mode, jg, "resume_answered", graph, workspace, **options)
        except ResumeFailed as failed:
            results |= failed.results
    return {name: status(out) for name, out in results.items()}


def delivering(workspace, deliver):
    """Two answered threads, `bad` and `good`, whose loop is followed by a node that calls `deliver` for the first."""

    def last(state):
        return deliver() if state["judgment"]["goal"] == "bad" else None

    loop = goal_loop(done, judge=told_to_go, workspace=workspace)
    graph = StateGraph(JudgmentState).add_sequence([("loop", loop), last]).add_edge(START, "loop")
    graph = graph.compile(InMemorySaver())
    for name in ("bad", "good"):
        graph.invoke({"goal": name}, thread(name), durability="sync")
    answer_all(workspace)
    return graph


@pytest.mark.both_back_ends
@pytest.mark.parametrize("action", ["retry", "abort"])
def test_a_step_that_keeps_failing_is_put_to_a_person(workspace, mode, action):
    tries = []

    def deliver():
        tries.append(1)
        if len(tries) <= MOST_TRIES + 1:
            raise KeyError(f"no table for {KEY}")

    graph = delivering(workspace, deliver)
    assert (poll(mode, graph, workspace, MOST_TRIES + 3), len(tries)) == ({"good": "satisfied"}, MOST_TRIES)
    [asked] = workspace.inbox.pending()
    assert (asked.thread_id, "no table for [REDACTED]" in asked.reason) == ("bad", True)
    workspace.inbox.answer(asked.id, action)
    assert poll(mode, graph, workspace, 4) == ({"bad": "satisfied"} if action == "retry" else {})
    assert (len(tries), questions_of(workspace).open()) == (MOST_TRIES + 1 + (action == "retry"), [])


@pytest.mark.parametrize(("max_attempts", "expected"), [(1, 2), (2, 2), (3, 3)])
def test_an_attempt_that_cannot_be_recorded_is_not_repeated_past_the_budget(workspace, mode, max_attempts, expected):
    runs = []

    def agent(state):
        return runs.append(1) if state["messages"][-1].text == "Go." else done(state)

    policy = quick(max_attempts=max_attempts)
    loop = goal_loop(agent, judge=told_to_go, policy=policy, workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Pay"}, thread(), durability="sync")
    answer_all(workspace)
    assert (poll(mode, loop, workspace, 8), len(runs), len(workspace.inbox.pending())) == ({}, expected, 1)


@pytest.mark.parametrize("at_once", [1, 2])
@pytest.mark.parametrize(
    "error",
    [SystemExit(3), asyncio.CancelledError(), StopIteration(), BaseExceptionGroup("", [SystemExit()])],
    ids=lambda error: type(error).__name__,
)
def test_what_looks_like_an_exit_is_one_threads_failure(workspace, mode, error, at_once):
    def deliver():
        raise error

    with pytest.raises(ResumeFailed) as raised:
        call(mode, jg, "resume_answered", delivering(workspace, deliver), workspace, max_concurrency=at_once)
    assert (list(raised.value.failures), list(raised.value.results)) == (["bad"], ["good"])


def test_a_thread_that_kills_its_workers_is_set_aside_and_can_be_aborted(workspace, mode):
    runs = []

    def work(name):
        runs.append(name)
        if name == "0":
            raise Death

    loop = answered(workspace, work, 2)
    for _ in range(MOST_TRIES + 3):
        with suppress(Death):
            call(mode, jg, "resume_answered", loop, workspace)
    assert (runs[:2], runs.count("0")) == (["0", "1"], MOST_TRIES + 1), "its first try got as far as the agent"
    out = call(mode, jg, "resume", loop, workspace, "0", {"action": "abort", "by": "ops"})
    assert (status(out), out["judgment"]["reason"], len(runs)) == ("aborted", "ops cancelled the goal.", MOST_TRIES + 2)


def test_an_exit_in_an_async_tool_does_not_end_the_event_loop(workspace):
    async def parse() -> str:
        """Parse the arguments."""
        sys.exit(2)

    script = [lambda messages: tool_call("parse") if messages[-1].text == "Go." else "Done."]
    loop = Driver("goal_loop", "async", script, tools=[parse], judge=told_to_go, policy=quick(), workspace=workspace)
    loop.start()
    answer_all(workspace)
    [error] = [entry for entry in loop.resume_answered()["t1"]["judgment"]["history"] if entry["attempt"] == 2]
    assert (error["status"], "SystemExit: 2" in error["reason"]) == ("agent_error", True)


def test_a_cancelled_try_is_not_counted(workspace):
    begun, ready = [], []

    async def agent(state):
        if state["messages"][-1].text == "Go." and not ready:
            begun.append(1)
            await asyncio.Event().wait()
        return done(state)

    async def main():
        await loop.ainvoke({"goal": "Ship."}, thread(), durability="sync")
        answer_all(workspace)
        for number in range(MOST_TRIES + 2):
            await cancelled("asyncio", lambda: jg.aresume_answered(loop, workspace), lambda n=number: len(begun) > n)
        ready.append(1)
        return await jg.aresume_answered(loop, workspace)

    loop = goal_loop(agent, judge=told_to_go, workspace=workspace, checkpointer=InMemorySaver())
    assert status(asyncio.run(main())["t1"]) == "satisfied"


def test_an_exit_from_a_signals_handler_still_stops_the_worker(workspace):
    loop = answered(workspace, lambda name: signal.raise_signal(signal.SIGTERM), 2)
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    try:
        with pytest.raises(SystemExit, match="7"):
            jg.resume_answered(loop, workspace)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(request.status for request in questions_of(workspace).open()) == ["answered", "claimed"]
