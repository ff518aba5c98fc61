"""Where blocking calls and stray coroutines run, and how to know that those which were given up on have ended."""

from __future__ import annotations

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class _Workers:
    """Daemon threads, as many as there are calls, so that one that hangs holds up neither others nor the exit.

    The standard pool is bounded, and joins its threads at exit. Idle ones are reused, since starting a thread costs
    as much as the rest of a verdict's bookkeeping.
    """

    _IDLE_SECONDS = 5.0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting_loop = threading.Lock()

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

    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop for callers that have none. It lasts, since a client's connections belong to one loop."""

        def serve(loop: asyncio.AbstractEventLoop) -> None:
            while True:
                with suppress(SystemExit, KeyboardInterrupt):  # One from any task ends `run_forever`.
                    loop.run_forever()

        with self._starting_loop:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=serve, args=[loop], name="judgment_graph loop", daemon=True).start()
                self._loop = loop
            return self._loop


_WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WORKERS.reset)
lasting_loop = _WORKERS.loop


class Work:
    """The calls that were started under `watching`, and have not ended."""

    def __init__(self) -> None:
        self._running: set[futures.Future[Any]] = set()

    def add(self, future: futures.Future[Any]) -> None:
        self._running.add(future)
        future.add_done_callback(self._running.discard)

    def running(self) -> list[futures.Future[Any]]:
        return [future for future in self._running.copy() if not future.done()]


_WATCHERS = contextvars.ContextVar[tuple[Work, ...]]("judgment_graph_watchers", default=())


def watched(future: futures.Future[T]) -> futures.Future[T]:
    """Count a call as part of the work of whoever is `watching`."""
    for work in _WATCHERS.get():
        work.add(future)
    return future


class _WatchedExecutor:
    """A loop's `run_in_executor`, which also tells whoever is `watching` when a call has really ended.

    LangChain runs plain tools and nodes there. Once their task is cancelled, asyncio keeps no sign of the thread.
    """

    def __init__(self, run_in_executor: Callable[..., asyncio.Future[Any]]) -> None:
        self._run_in_executor = run_in_executor

    def __call__(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        if not _WATCHERS.get() or not isinstance(executor, futures.ThreadPoolExecutor | None):
            return self._run_in_executor(executor, func, *args)
        ended: futures.Future[None] = futures.Future()

        def call() -> Any:
            if not ended.set_running_or_notify_cancel():
                return None
            try:
                return func(*args)
            finally:
                ended.set_result(None)

        awaited = self._run_in_executor(executor, call)
        awaited.add_done_callback(lambda _: ended.cancel())  # That succeeds only if the call never began.
        watched(ended)
        return awaited


def watch_executor() -> None:
    """Let `watching` see the running loop's executor. Calls from outside a `watching` pass through untouched."""
    loop = asyncio.get_running_loop()
    if _WATCHERS.get() and not isinstance(loop.run_in_executor, _WatchedExecutor):
        with suppress(AttributeError):  # A loop that is written in C may take no attributes.
            loop.run_in_executor = _WatchedExecutor(loop.run_in_executor)  # type: ignore[method-assign,assignment]


@contextmanager
def watching() -> Iterator[Work]:
    """Keep track of the threads and tasks that are started inside, however deep."""
    work, before = Work(), _WATCHERS.get()
    _WATCHERS.set((*before, work))
    try:
        yield work
    finally:
        _WATCHERS.set(before)


def spawn(function: Callable[[], T], *, watch: bool = True) -> futures.Future[T]:
    """Start a call at once in a daemon thread, with this thread's context variables.

    With `watch=False`, nobody who is `watching` waits for it, or for what it starts.
    """
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    if not watch:
        context.run(_WATCHERS.set, ())

    def work_item() -> None:
        try:
            future.set_result(context.run(function))
        except BaseException as error:
            future.set_exception(error)

    _WORKERS.submit(work_item)
    return watched(future) if watch else future
