"""Operations are cancelled safely, and share no bottleneck."""

import asyncio
import threading
from contextlib import suppress
from typing import TypedDict

import anyio
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from judgment_graph import Verdict, Workspace, goal_loop
from judgment_graph._util import effects
from tests.deadlines import hold_deadlines

LONG = 20
both_modes = pytest.mark.parametrize("drive", [effects.run, lambda steps: asyncio.run(effects.arun(steps))])


class Lock:
    def __init__(self):
        self.released = threading.Event()
        self.release = self.released.set


class Hang:
    """A blocking call that lasts until it is let go."""

    def __init__(self, result=None):
        self.entered, self.go, self._result = threading.Event(), threading.Event(), result

    def __call__(self, *args):
        self.entered.set()
        assert self.go.wait(LONG)
        return self._result


async def until(event):
    async with asyncio.timeout(LONG):
        while not event.is_set():  # noqa: ASYNC110 - A thread sets it.
            await asyncio.sleep(0.005)


async def by_asyncio(steps, when):
    task = asyncio.create_task(effects.arun(steps))
    await until(when)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_anyio(steps, when):
    async with anyio.create_task_group() as group:
        group.start_soon(effects.arun, steps)
        await until(when)
        group.cancel_scope.cancel()


cancellers = pytest.mark.parametrize("cancel", [by_asyncio, by_anyio])


@cancellers
def test_every_clean_up_step_of_a_cancelled_operation_runs(cancel):
    hang, done = Hang(), []

    def steps():
        try:
            yield from effects.offload(hang)
            done.append("later")
        finally:
            yield from effects.sleep(0.01)
            yield from effects.offload(done.append, "first")
            yield from effects.offload(done.append, "second")

    asyncio.run(cancel(steps(), hang.entered))
    hang.go.set()
    assert done == ["first", "second"]


@cancellers
def test_a_lock_that_arrives_after_the_cancellation_is_released(cancel):
    lock = Lock()
    take = Hang(lock)
    asyncio.run(cancel(effects.acquire(take), take.entered))
    take.go.set()
    assert lock.released.wait(LONG)


def plain_node(hang):
    graph = StateGraph(TypedDict("State", {"n": int})).add_node("work", lambda state: hang()).add_edge(START, "work")
    return effects.invoke(graph.compile(), {"n": 1})


@cancellers
@pytest.mark.parametrize("work", [effects.offload, plain_node])
def test_a_lock_is_held_until_the_thread_of_cancelled_work_has_ended(cancel, work):
    lock, hang = Lock(), Hang()

    async def main():
        await cancel(effects.releasing(lock, work(hang)), hang.entered)
        await asyncio.sleep(0.1)
        early = lock.released.is_set()
        hang.go.set()
        return early

    assert not asyncio.run(main())
    assert lock.released.wait(LONG)


@cancellers
def test_async_work_cleans_up_before_its_lock_is_released(cancel):
    lock, entered, seen = Lock(), threading.Event(), []

    async def work():
        try:
            entered.set()
            await asyncio.sleep(LONG)
        finally:
            await asyncio.sleep(0.02)
            seen.append(lock.released.is_set())

    asyncio.run(cancel(effects.releasing(lock, effects.user_call(work)), entered))
    assert (seen, lock.released.is_set()) == ([False], True)


def test_a_request_to_stop_does_not_take_the_place_of_a_release():
    lock, stop = Lock(), threading.Event()
    effects.run(effects.releasing(lock, effects.offload(stop.set)), stop)
    assert lock.released.is_set()


@both_modes
@pytest.mark.parametrize("inner", [None, LONG])
def test_only_clean_up_follows_a_deadline(drive, inner, monkeypatch):
    hang, done = Hang(), []
    hold_deadlines(monkeypatch, hang.entered.is_set)

    def late():
        try:
            yield from effects.offload(hang)
            yield from effects.offload(done.append, "later")
        finally:
            yield from effects.offload(done.append, "clean-up")

    def steps():
        with effects.watching() as work, pytest.raises(effects.DeadlinePassed):
            yield from effects.within(0.2, effects.within(inner, late()))
        assert not (yield from effects.has_stopped(work, 0.1))
        hang.go.set()
        assert (yield from effects.has_stopped(work, LONG))

    drive(steps())
    assert done == ["clean-up"]


@both_modes
def test_a_deadline_cancels_an_async_function(drive):
    def steps():
        with effects.watching() as work, pytest.raises(effects.DeadlinePassed):
            yield from effects.within(0.05, effects.user_call(asyncio.sleep, 3 * LONG))
        return (yield from effects.has_stopped(work, LONG))

    assert drive(steps())


@both_modes
def test_a_call_that_swallows_its_cancellation_is_the_last(drive):
    done = []

    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(LONG)

    def late():
        yield from effects.user_call(stubborn)
        yield from effects.offload(done.append, "later")

    def steps():
        with effects.watching() as work, pytest.raises(effects.DeadlinePassed):
            yield from effects.within(0.05, late())
        return (yield from effects.has_stopped(work, LONG))

    assert (drive(steps()), done) == (True, [])


def test_an_async_function_may_itself_block_on_an_operation():
    async def outer():
        return effects.run(effects.within(LONG, effects.user_call(asyncio.sleep, 0, "inner")))

    assert effects.run(effects.user_call(outer)) == "inner"


def test_an_async_notice_runs_on_the_callers_loop(tmp_path):
    loops = []

    async def notice(request):
        loops.append(asyncio.get_running_loop())

    loop = goal_loop(
        lambda state: {"messages": [("ai", "Done.")]},
        judge=lambda case: Verdict("blocked", "May I?"),
        workspace=Workspace.init(tmp_path / ".judgment", on_question=notice),
        checkpointer=InMemorySaver(),
    )

    async def main():
        output = await loop.ainvoke({"goal": "g"}, {"configurable": {"thread_id": "t"}})
        assert (output["judgment"]["status"], loops) == ("awaiting_human", [asyncio.get_running_loop()])

    asyncio.run(main())
