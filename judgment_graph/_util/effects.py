"""Write an operation once, and run it with or without an event loop.

An operation is a generator of `Call`s, each holding both forms of one piece of I/O. `run` makes the
blocking call and `arun` awaits the other; results and exceptions go back into the generator.

A cancelled operation gets one `CancelledError`, and the calls that it makes after that are its clean-up. A thread
cannot be cancelled, so it is left to finish: `acquire`, `releasing` and `has_stopped` are for when that matters.
"""

from __future__ import annotations

import asyncio
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent import futures
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from judgment_graph._util import threads
from judgment_graph._util.threads import spawn as spawn
from judgment_graph._util.threads import watching as watching

T = TypeVar("T")
_CLEANUP_SECONDS = 2.0
"""How long a cancelled caller waits for one piece of clean-up, which then goes on without it."""
_POLL_SECONDS = 0.02

_STOP = ContextVar[threading.Event | None]("judgment_graph_stop", default=None)
"""What stops the operation that `run` is in."""
_LOOP = ContextVar[Callable[[], asyncio.AbstractEventLoop] | None]("judgment_graph_loop", default=threads.lasting_loop)
"""Where blocking code has a coroutine run. `None` in that coroutine, whose loop the blocking code would hold up."""
_TASKS: set[asyncio.Future[Any]] = set()
"""A loop holds its tasks only weakly."""


class Call(NamedTuple):
    blocking: Callable[[], Any]
    awaiting: Callable[[], Awaitable[Any]]
    always: bool = False
    """It is made even if the operation has just been told to stop."""


Steps: TypeAlias = Generator[Call, Any, T]


class DeadlinePassed(TimeoutError):
    """`within` gave up waiting."""


class _Stopped(asyncio.CancelledError):
    """`run` was told to stop."""


def _as_failure(error: BaseException) -> BaseException:
    """A `CancelledError` from a call that we did not cancel is that call's failure, and must not end others."""
    if not isinstance(error, asyncio.CancelledError):
        return error
    failure = RuntimeError(f"the call ended in {error!r}, though its caller had not cancelled it")
    failure.__cause__ = error
    return failure


class Held(Protocol):
    def release(self) -> object: ...


H = TypeVar("H", bound=Held | None)


def run(steps: Steps[T], stop: threading.Event | None = None) -> T:
    """Once `stop` is set, the next call is not made, and `CancelledError` is raised in its place."""
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    token = _STOP.set(stop)
    try:
        while True:
            try:
                step = resume(value)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
            try:
                if not step.always:
                    _raise_if_stopped()
                resume, value = steps.send, step.blocking()
            except _Stopped as error:
                _STOP.set(None)  # What follows is the operation's clean-up.
                resume, value = steps.throw, error
            except BaseException as error:
                resume, value = steps.throw, _as_failure(error)
    finally:
        _STOP.reset(token)


def _raise_if_stopped() -> None:
    if (stop := _STOP.get()) is not None and stop.is_set():
        raise _Stopped


async def arun(steps: Steps[T], stop: threading.Event | None = None) -> T:
    """`stop` is as for `run`. Clean-up is shielded, since anyio cancels again at every `await`."""
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    task, cleaning_up = asyncio.current_task(), False
    while True:
        try:
            step = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            if stop is not None and stop.is_set() and not (cleaning_up or step.always):
                cleaning_up = True
                raise asyncio.CancelledError
            threads.watch_executor()
            resume, value = steps.send, await (_shielded(step) if cleaning_up else step.awaiting())
        except BaseException as error:
            cleaning_up |= isinstance(error, asyncio.CancelledError) and (task is None or task.cancelling() > 0)
            resume, value = steps.throw, error if cleaning_up else _as_failure(error)


def _start(awaiting: Callable[[], Awaitable[T]], outcome: futures.Future[T]) -> asyncio.Future[None]:
    """Start a task that ends in `outcome`. It raises nothing itself, since a task's `SystemExit` stops the loop."""

    async def settle() -> None:
        try:
            outcome.set_result(await awaiting())
        except BaseException as error:
            outcome.set_exception(error)

    def forget(task: asyncio.Future[None]) -> None:
        _TASKS.discard(task)
        if not outcome.done():  # It was cancelled before its first line.
            outcome.set_exception(asyncio.CancelledError())

    task = asyncio.ensure_future(settle())
    _TASKS.add(task)
    task.add_done_callback(forget)
    return task


async def _outlast(task: asyncio.Future[None]) -> None:
    """Give a task time to clean up, however often we are cancelled. The caller has a cancellation to raise already."""
    deadline = time.monotonic() + _CLEANUP_SECONDS
    while not task.done() and (left := deadline - time.monotonic()) > 0:
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=left)


async def _shielded(step: Call) -> Any:
    outcome = threads.watched(futures.Future[Any]())
    await _outlast(_start(step.awaiting, outcome))
    if not outcome.done():
        raise asyncio.CancelledError
    return outcome.result()


async def _in_task(steps: Steps[T], seconds: float | None = None) -> T:
    """Run an operation in a task that is cancelled only once, so that what it awaits can clean up in peace."""
    outcome, stop = threads.watched(futures.Future[T]()), threading.Event()
    task = _start(lambda: arun(steps, stop), outcome)
    try:
        await asyncio.wait([task], timeout=seconds)
    except asyncio.CancelledError:
        task.cancel()
        stop.set()
        await _outlast(task)
        raise
    if task.cancel():
        stop.set()  # The call that it is in may swallow the cancellation.
        await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
        raise DeadlinePassed
    return outcome.result()


async def result_of(future: futures.Future[T]) -> T:
    """Wait for a thread. Unlike `asyncio.wrap_future`, this hands on any exception as it is."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()
    return future.result()


def _wait_for(future: futures.Future[T], seconds: float = math.inf) -> T:
    """Block until there is a result, the time is up, or the operation is told to stop."""
    deadline, longest = time.monotonic() + seconds, 3600 if _STOP.get() is None else _POLL_SECONDS
    while not futures.wait([future], max(0, min(deadline - time.monotonic(), longest))).done:
        _raise_if_stopped()
        if time.monotonic() >= deadline:
            raise DeadlinePassed
    return future.result()


def call(blocking: Callable[[], T], awaiting: Callable[[], Awaitable[T]], *, always: bool = False) -> Steps[T]:
    result: T = yield Call(blocking, awaiting, always)
    return result


def invoke(runnable: Any, *args: Any, **kwargs: Any) -> Steps[Any]:
    return call(lambda: runnable.invoke(*args, **kwargs), lambda: runnable.ainvoke(*args, **kwargs))


def sleep(seconds: float) -> Steps[None]:
    return call(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def spawn_from_loop(function: Callable[[], T]) -> futures.Future[T]:
    """Start a call in a thread, whose coroutines come back to the running loop for as long as that runs."""
    loop = asyncio.get_running_loop()

    def in_thread() -> T:
        _LOOP.set(lambda: loop if loop.is_running() else threads.lasting_loop())
        return function()

    return spawn(in_thread)


def offload(function: Callable[..., T], *args: Any, **kwargs: Any) -> Steps[T]:
    """Call a function that may block: directly, or in a thread of its own when there is an event loop."""

    def guarded() -> T:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # A generator or coroutine would hide which function raised it.
            raise RuntimeError(f"{function!r} raised StopIteration") from error

    return call(guarded, lambda: result_of(spawn_from_loop(guarded)))


def user_call(function: Callable[..., Any], *args: Any) -> Steps[Any]:
    """Call a user's function, which may be plain or async whichever way we are run."""
    if inspect.iscoroutinefunction(function):
        return (yield from _awaited(lambda: function(*args)))
    result = yield from offload(function, *args)
    return (yield from _awaited(lambda: result)) if inspect.isawaitable(result) else result


def _awaited(awaiting: Callable[[], Awaitable[T]]) -> Steps[T]:
    async def elsewhere() -> T:
        _LOOP.set(None)
        threads.watch_executor()
        return await awaiting()

    def blocking() -> T:
        if (find_loop := _LOOP.get()) is None:
            return _wait_for(spawn(lambda: asyncio.run(elsewhere())))
        loop, outcome, started = find_loop(), futures.Future[T](), list[asyncio.Future[None]]()
        loop.call_soon_threadsafe(lambda: started.append(_start(elsewhere, outcome)))
        try:
            return _wait_for(threads.watched(outcome))
        finally:
            if not outcome.done():
                loop.call_soon_threadsafe(lambda: started[0].cancel())

    return call(blocking, awaiting)


def within(seconds: float | None, steps: Steps[T]) -> Steps[T]:
    """Raise `DeadlinePassed` after `seconds`.

    An async call is cancelled. A blocking one is left to finish, and then only the operation's clean-up follows.
    """
    if seconds is None:
        return steps

    def blocking() -> T:
        stop = threading.Event()
        try:
            return _wait_for(spawn(lambda: run(steps, stop)), seconds)
        finally:
            stop.set()

    return call(blocking, lambda: _in_task(steps, seconds))


def has_stopped(work: threads.Work, seconds: float) -> Steps[bool]:
    """Wait up to `seconds` for all that was started under `watching`, and say whether it has ended."""
    deadline = time.monotonic() + seconds
    while work.running() and time.monotonic() < deadline:
        yield from sleep(_POLL_SECONDS)
    return not work.running()


def acquire(take: Callable[..., H], *args: Any) -> Steps[H]:
    """`offload` a function that returns a lock or `None`. A lock that comes after a cancellation is released."""

    def give_back(taking: futures.Future[H]) -> None:
        if taking.exception() is None and (lock := taking.result()) is not None:
            lock.release()

    async def awaiting() -> H:
        taking = spawn(lambda: take(*args))
        try:
            return await result_of(taking)
        except asyncio.CancelledError:
            spawn(lambda: give_back(taking))
            raise

    return call(lambda: take(*args), awaiting)


def release(lock: Held) -> Steps[object]:
    """Release a lock from a `finally`, where a request to stop must not take the call's place."""
    return call(lock.release, lambda: result_of(spawn(lock.release)), always=True)


def releasing(lock: Held, steps: Steps[T]) -> Steps[T]:
    """Run an operation, and then release its lock.

    If it is cancelled, the caller goes on at once, but the lock is held until what it left in threads has ended.
    """
    work, cancelled = threads.Work(), False

    def release_later() -> None:
        run(has_stopped(work, math.inf))
        lock.release()

    try:
        with watching() as work:
            return (yield from call(lambda: run(steps, _STOP.get()), lambda: _in_task(steps)))
    except BaseException as error:
        cancelled = not isinstance(error, Exception)
        raise
    finally:
        if cancelled and work.running():
            spawn(release_later)
        else:
            yield from release(lock)
