"""A worker's pass: many threads at once, and cancellation. Agents and judges are scripted."""

import asyncio
import threading

import anyio
import pytest
from langgraph.checkpoint.memory import InMemorySaver

import judgment_graph as jg
from judgment_graph import ResumeFailed, Verdict, aresume_answered, goal_loop
from judgment_graph.testing import tool_call
from judgment_graph.workspace import store_of
from tests.ways import Driver, call, done, status, thread
from tests.worker import wait_until

both_back_ends = pytest.mark.both_back_ends


def told_to_go(case):
    return any(message.text == "Go." for message in case.messages) or Verdict("blocked", "May I?")


def answer_all(workspace):
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry", "Go.", remember=False)


def answered(workspace, work, threads):
    """A loop with so many answered threads, each of which calls `work(thread_id)` when it goes on."""

    def agent(state, config):
        if state["messages"][-1].text == "Go.":
            work(config["configurable"]["thread_id"])
        return done(state)

    loop = goal_loop(agent, judge=told_to_go, workspace=workspace, checkpointer=InMemorySaver())
    for number in range(threads):
        loop.invoke({"goal": "Ship."}, thread(str(number)), durability="sync")
    answer_all(workspace)
    return loop


@both_back_ends
@pytest.mark.parametrize(("threads", "at_once"), [(32, 32), (6, 3)])
def test_so_many_threads_go_on_at_once_and_no_more(workspace, mode, threads, at_once):
    barrier, inside, most = threading.Barrier(at_once, timeout=60), set(), []

    def work(name):
        inside.add(name)
        barrier.wait()
        most.append(len(inside))
        inside.remove(name)

    loop = answered(workspace, work, threads)
    results = call(mode, jg, "resume_answered", loop, workspace, max_concurrency=at_once)
    assert [(name, status(out)) for name, out in results.items()] == [(str(n), "satisfied") for n in range(threads)]
    assert (len(most), max(most)) == (threads, at_once)


def test_no_thread_is_skipped_for_want_of_a_connection(database, monkeypatch):
    monkeypatch.setattr("judgment_graph.storage.database.LONG_LIVED_LOCKS", 2)
    monkeypatch.setattr("judgment_graph.storage.postgres.PostgresStore.most_locks", 2)
    workspace, barrier = jg.Workspace.init(database), threading.Barrier(2, timeout=60)
    loop = answered(workspace, lambda name: barrier.wait(), 6)
    assert len(jg.resume_answered(loop, workspace, max_concurrency=100)) == 6


@pytest.mark.parametrize("bad", [0, True, 1.5, None])
def test_max_concurrency_is_a_whole_number(workspace, mode, bad):
    with pytest.raises(ValueError, match="max_concurrency must be a whole number"):
        call(mode, jg, "resume_answered", answered(workspace, print, 0), workspace, max_concurrency=bad)


def test_each_part_of_a_failure_keeps_the_results(workspace):
    def context_for(request):
        if error := {"0": KeyError(), "1": ExceptionGroup("two", [KeyError(), OSError()])}.get(request.thread_id):
            raise error

    parts = []
    try:
        jg.resume_answered(answered(workspace, str, 3), workspace, context_for=context_for, max_concurrency=3)
    except* OSError as part:
        parts.append(part)
    except* KeyError as part:
        parts.append(part)
    assert [(type(part), list(part.results), sorted(part.failures)) for part in parts] == [
        (ResumeFailed, ["2"], ["1"]),
        (ResumeFailed, ["2"], ["0", "1"]),
    ]


async def cancelled(library, work, when):
    """Run `work()` until `when()` holds."""

    async def waiting():
        await asyncio.to_thread(wait_until, when)

    if library == "anyio":
        async with anyio.create_task_group() as group:
            group.start_soon(work)
            await waiting()
            group.cancel_scope.cancel()
        return
    task = asyncio.create_task(work())
    await waiting()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def is_free(workspace, thread_id):
    lock = store_of(workspace).try_lock(f"thread {thread_id}")
    return lock and (lock.release() or True)


@both_back_ends
@pytest.mark.parametrize("library", ["asyncio", "anyio"])
@pytest.mark.parametrize(("way", "at_once"), [("goal_loop", 1), ("middleware", 2)])
def test_a_cancelled_worker_holds_a_thread_until_its_tool_has_ended(workspace, library, way, at_once):
    begun, go_on = [], threading.Event()

    def deploy() -> str:
        """Deploy."""
        begun.append(1)
        assert go_on.wait(60)
        return "Deployed."

    script = [lambda messages: tool_call("deploy") if messages[-1].text == "Go." else "Done."]
    loop, names = Driver(way, "sync", script, tools=[deploy], judge=told_to_go, workspace=workspace), "ab"[:at_once]
    for name in names:
        loop.start(thread_id=name)
    answer_all(workspace)

    def work():
        return aresume_answered(loop.graph, workspace, max_concurrency=at_once)

    async def main():
        await cancelled(library, work, lambda: len(begun) == at_once)
        meanwhile = await work(), len(begun)
        go_on.set()
        await asyncio.to_thread(wait_until, lambda: all(is_free(workspace, name) for name in names))
        return meanwhile, [status(out) for out in (await work()).values()]

    assert asyncio.run(main()) == (({}, at_once), ["satisfied"] * at_once)


@both_back_ends
@pytest.mark.parametrize("library", ["asyncio", "anyio"])
def test_a_lock_that_comes_after_the_cancellation_is_given_back(workspace, library, monkeypatch):
    loop, store, taken, go_on = answered(workspace, str, 1), store_of(workspace), [], threading.Event()

    def slowly(name, take=store.try_lock):
        taken.append(take(name))
        assert go_on.wait(60)
        return taken[-1]

    with monkeypatch.context() as patch:
        patch.setattr(store, "try_lock", slowly)
        asyncio.run(cancelled(library, lambda: aresume_answered(loop, workspace), lambda: taken))
    go_on.set()
    wait_until(lambda: is_free(workspace, "0"))
    assert status(jg.resume_answered(loop, workspace)["0"]) == "satisfied"
