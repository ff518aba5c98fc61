"""Write an operation once, and run it with or without an event loop.

An operation is a generator of `Call`s, each holding both forms of one piece of I/O. `run` makes the
blocking call and `arun` awaits the other; results and exceptions go back into the generator.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent import futures
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Call(NamedTuple):
    blocking: Callable[[], Any]
    awaiting: Callable[[], Awaitable[Any]]


Steps: TypeAlias = Generator[Call, Any, T]


class DeadlinePassed(TimeoutError):
    """`within` gave up waiting."""


def run(steps: Steps[T], stop: threading.Event | None = None) -> T:
    """Once `stop` is set, the next call is not made, and `CancelledError` is raised in its place."""
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            if stop is not None and stop.is_set():
                stop = None  # What follows is the operation's cleanup.
                raise asyncio.CancelledError
            resume, value = steps.send, step.blocking()
        except BaseException as error:
            resume, value = steps.throw, error


async def arun(steps: Steps[T]) -> T:
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = steps.send, await step.awaiting()
        except BaseException as error:
            resume, value = steps.throw, error


def call(blocking: Callable[[], T], awaiting: Callable[[], Awaitable[T]]) -> Steps[T]:
    result: T = yield Call(blocking, awaiting)
    return result


def invoke(runnable: Any, *args: Any, **kwargs: Any) -> Steps[Any]:
    return call(lambda: runnable.invoke(*args, **kwargs), lambda: runnable.ainvoke(*args, **kwargs))


def sleep(seconds: float) -> Steps[None]:
    return call(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def offload(function: Callable[..., T], *args: Any, **kwargs: Any) -> Steps[T]:
    """Call a function that may block: directly, or in a worker thread when there is an event loop."""

    def guarded() -> T:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # An asyncio future refuses this one, and then never completes.
            raise RuntimeError(f"{function!r} raised StopIteration") from error

    return call(guarded, lambda: asyncio.to_thread(guarded))


def user_call(function: Callable[..., Any], *args: Any) -> Steps[Any]:
    """Call a user's function, which may be plain or async whichever way we are run."""
    result = function(*args) if inspect.iscoroutinefunction(function) else (yield from offload(function, *args))
    if not inspect.isawaitable(result):
        return result

    async def finish() -> Any:
        return await result

    # A thread of its own, because this one may be running a loop already, as in a notebook.
    return (yield from call(lambda: spawn(lambda: asyncio.run(finish())).result(), finish))


class _Workers:
    """Daemon threads, so that a call that hangs cannot keep the process from exiting.

    The standard pool joins its threads at exit. Idle ones are reused, since starting a thread costs
    as much as the rest of a verdict's bookkeeping.
    """

    _IDLE_SECONDS = 5.0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work_item: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="judgment_graph", daemon=True).start()
        self._queue.put(work_item)

    def _work(self) -> None:
        while True:
            try:
                work_item = self._queue.get(timeout=self._IDLE_SECONDS)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                work_item()
                del work_item
                self._idle.release()


_WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WORKERS.reset)


def spawn(function: Callable[[], T]) -> futures.Future[T]:
    """Start a call at once in a daemon thread, with this thread's context variables."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def work_item() -> None:
        try:
            future.set_result(context.run(function))
        except BaseException as error:
            future.set_exception(error)

    _WORKERS.submit(work_item)
    return future


def within(seconds: float | None, steps: Steps[T]) -> Steps[T]:
    """Raise `DeadlinePassed` after `seconds`. An async call is cancelled; a blocking one is abandoned."""
    if seconds is None:
        return steps

    def blocking() -> T:
        future = spawn(lambda: run(steps))
        try:
            future.exception(seconds)
        except TimeoutError:
            raise DeadlinePassed from None
        return future.result()

    async def awaiting() -> T:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await arun(steps)
        except TimeoutError:
            if limit.expired():
                raise DeadlinePassed from None
            raise

    return call(blocking, awaiting)
