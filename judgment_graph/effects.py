"""Write an operation once, and run it with or without an event loop.

An operation is a generator of `Call`s, each holding both forms of one piece of I/O. `run` makes the
blocking call and `arun` awaits the other; results and exceptions go back into the generator.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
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


def run(steps: Steps[T]) -> T:
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, value = steps.send, step.blocking()
        except BaseException as error:
            resume, value = steps.throw, error


async def arun(steps: Steps[T]) -> T:
    resume: Callable[[Any], Call] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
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


def spawn(function: Callable[[], T]) -> futures.Future[T]:
    """Start a call in a daemon thread, so that one that hangs cannot keep the process from exiting."""
    future: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


def within(seconds: float | None, steps: Steps[T]) -> Steps[T]:
    """Raise `DeadlinePassed` after `seconds`. An async call is cancelled; a blocking one is abandoned."""
    if seconds is None:
        return steps

    def blocking() -> T:
        future = spawn(lambda: run(steps))
        if not futures.wait([future], seconds).done:
            raise DeadlinePassed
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
