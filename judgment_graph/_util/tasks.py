"""Running several operations at once: in threads under `effects.run`, and as asyncio tasks under `effects.arun`."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Collection, Sequence
from concurrent import futures
from typing import Any, Generic, TypeVar

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps

T = TypeVar("T")
_CLEANUP_SECONDS = 0.1


class Task(Generic[T]):
    def __init__(self, future: futures.Future[T] | asyncio.Future[T], stop: threading.Event | None) -> None:
        self.future, self._stop, self._cancelled = future, stop, False
        self.in_thread = stop is not None
        # An unneeded task's failure is nobody's to read, and asyncio would log it.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> T:
        return self.future.result()

    def cancel(self) -> None:
        """An asyncio task is cancelled at once. A thread finishes the call that it is in, and starts no other."""
        if self._stop:
            self._stop.set()
        elif not self._cancelled:
            self.future.cancel()
        self._cancelled = True


def start(steps: Steps[T], *, in_thread: bool = False) -> Steps[Task[T]]:
    stop = threading.Event()

    def run() -> T:
        return effects.run(steps, stop)

    async def awaiting() -> Task[T]:
        if in_thread:
            return Task(asyncio.wrap_future(effects.spawn_from_loop(run)), stop)
        return Task(asyncio.create_task(effects.arun(steps)), None)

    return effects.call(lambda: Task(effects.spawn(run), stop), awaiting)


def wait_for_any(tasks: Collection[Task[Any]], seconds: float) -> Steps[Any]:
    pending: list[Any] = [task.future for task in tasks]
    return effects.call(
        lambda: futures.wait(pending, max(seconds, 0), futures.FIRST_COMPLETED),
        lambda: asyncio.wait(pending, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED),
    )


def cancel_all(tasks: Collection[Task[Any]]) -> Steps[None]:
    for task in tasks:
        task.cancel()
    cancelled: list[Any] = [task.future for task in tasks if not task.in_thread]

    async def cleanup() -> None:
        await asyncio.wait(cancelled, timeout=_CLEANUP_SECONDS)

    if cancelled:
        yield from effects.call(lambda: None, cleanup, always=True)


def together(operations: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Run them all at once. A single one stays in the caller's thread, to which a connection may be tied."""
    if len(operations) == 1:
        return [(yield from operations[0])]
    running: list[Task[T]] = []
    try:
        for steps in operations:
            running.append((yield from start(steps)))
        while unfinished := [task for task in running if not task.done()]:
            yield from wait_for_any(unfinished, 3600)
    finally:
        yield from cancel_all([task for task in running if not task.done()])
    return [task.result() for task in running]
