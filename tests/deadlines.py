"""Holds a time limit back until the work that it is for hangs, so that a slow machine cannot change the outcome."""

import asyncio
import math
import time
from types import SimpleNamespace

from judgment_graph._util import effects
from tests.worker import wait_until


def hold_clock(monkeypatch, module, hangs):
    """For a module that polls `time.monotonic`, time passes only while `hangs()`."""
    passed, last = 0.0, time.monotonic()

    def monotonic():
        nonlocal passed, last
        before, last = last, time.monotonic()
        passed += last - before if hangs() else 0
        return passed

    monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"monotonic": monotonic}))


def hold_deadlines(monkeypatch, hangs):
    """The seconds of each `effects.within` begin only once `hangs()`."""
    wait_for = effects._wait_for

    def blocking(future, seconds=math.inf):
        wait_until(lambda: seconds == math.inf or future.done() or hangs())
        return wait_for(future, seconds)

    async def awaiting(tasks, timeout):  # noqa: ASYNC109 - It stands in for `asyncio.wait`.
        async with asyncio.timeout(120):
            while not (timeout is None or all(task.done() for task in tasks) or hangs()):
                await asyncio.wait(tasks, timeout=0.005)
        return await asyncio.wait(tasks, timeout=timeout)

    monkeypatch.setattr(effects, "_wait_for", blocking)
    monkeypatch.setattr(effects, "asyncio", SimpleNamespace(**vars(asyncio) | {"wait": awaiting}))
