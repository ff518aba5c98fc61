"""Telling a request that this process stop from users' code that only raises what looks like one."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from judgment_graph._util.text import describe

_EXITS = (SystemExit, asyncio.CancelledError, GeneratorExit)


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
def exits_as_errors() -> Iterator[None]:
    """Turn a `sys.exit()`, or a cancellation that nobody asked for, into an ordinary `RuntimeError`."""
    try:
        yield
    except BaseException as error:
        is_group = isinstance(error, BaseExceptionGroup) and error.split((Exception, *_EXITS))[1] is None
        if isinstance(error, Exception) or not (is_group or isinstance(error, _EXITS)) or is_from_outside(error):
            raise
        raise RuntimeError(f"The thread's own code raised {describe(error)}") from error
