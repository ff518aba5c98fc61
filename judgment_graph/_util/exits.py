"""Telling a request that this process stop from users' code that only raises what looks like one."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

from judgment_graph._util.text import describe

_EXITS = (SystemExit, asyncio.CancelledError, GeneratorExit)
_GUARDED = ContextVar("judgment_graph_guarded", default=False)
T = TypeVar("T")


def _is_handler(frame: FrameType) -> bool:
    """Python calls a signal's handler with the frame that it interrupted."""
    names, more, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names] + list(values.get(more or "", ()))
    return frame.f_back is not None and any(value is frame.f_back for value in given)


def _task_is_cancelled() -> bool:
    try:
        return bool((task := asyncio.current_task()) and task.cancelling())
    except RuntimeError:
        return False


def is_from_outside(error: BaseException) -> bool:
    """Whether it is Ctrl-C, the work of a signal's handler, or the cancellation of the task that we are in."""
    if isinstance(error, KeyboardInterrupt) or _task_is_cancelled():
        return True
    return any(_is_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def exits_as_errors(exits: tuple[type[BaseException], ...] = _EXITS) -> Iterator[None]:
    """Turn a `sys.exit()`, or a cancellation that nobody asked for, into an ordinary `RuntimeError`."""
    try:
        yield
    except BaseException as error:
        ordinary: tuple[type[BaseException], ...] = (Exception, *exits)
        is_group = isinstance(error, BaseExceptionGroup) and error.split(ordinary)[1] is None
        if isinstance(error, Exception) or not (is_group or isinstance(error, exits)) or is_from_outside(error):
            raise
        raise RuntimeError(f"Your code raised {describe(error)}") from error


class _GuardedTasks:
    """A loop's task factory. A `sys.exit()` in any task ends the whole loop, so it must be caught inside that task.

    Tasks that are started outside `guarded` are made as they were before.
    """

    def __init__(self, before: Callable[..., asyncio.Future[Any]] | None) -> None:
        self._before = before

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> asyncio.Future[Any]:
        async def inside(work: Coroutine[Any, Any, T]) -> T:
            with exits_as_errors((SystemExit,)):
                return await work

        work = inside(coro) if _GUARDED.get() and inspect.iscoroutine(coro) else coro
        task = self._before(loop, work, **options) if self._before else asyncio.Task(work, loop=loop, **options)
        if work is not coro:  # It may be cancelled before its first line.
            task.add_done_callback(lambda _: coro.close())
        return task


async def guarded(work: Callable[[], Awaitable[T]]) -> T:
    """Await work under `exits_as_errors`, and with it every task that it starts."""
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _GuardedTasks):
        loop.set_task_factory(_GuardedTasks(factory))
    token = _GUARDED.set(True)
    try:
        with exits_as_errors():
            return await work()
    finally:
        _GUARDED.reset(token)
