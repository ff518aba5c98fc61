"""Forking workers, watching which phase each is in, and killing them."""

import os
import random
import select
import signal
import threading
import time
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager

from tests.crashes.jobs import PHASES, Jobs
from tests.crashes.site import Site

_LONGEST_LIFE = 20


@contextmanager
def jobs_at(place, worker, enter=lambda phase: None):
    with place.saver() as saver:
        yield Jobs(Site(place, saver, worker, enter))


def fork(function):
    assert threading.active_count() == 1, "a fork would copy locks that other threads hold"
    if pid := os.fork():
        return pid
    try:
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def in_child(function):
    """Connections bring threads, and the parent must have none."""
    if os.waitpid(fork(function), 0)[1]:
        raise RuntimeError("A step of the harness failed.")


class Worker:
    def __init__(self, place, number, dead, aim):
        self.number, self.dead, self.aim = number, dead, aim
        self._random = random.Random(f"{place.seed} kill {number}")
        self.phase, self.since = "between", time.monotonic()
        self.due = self.latest = self.since + _LONGEST_LIFE
        self._pipe, writing = os.pipe()

        def enter(phase):
            os.write(writing, f"{phase} {time.monotonic()}".ljust(64).encode())

        def work():
            os.close(self._pipe)
            with jobs_at(place, number, enter) as jobs:
                jobs.work(dead, aim)

        self._pid = fork(work)
        os.close(writing)

    def fileno(self):
        return self._pipe

    def listen(self, lengths):
        """The kill is due at a random moment within the longest of its phase's last runs, or waits for the next."""
        heard = os.read(self._pipe, 64 * 1024).decode().split()
        for phase, at in zip(heard[::2], map(float, heard[1::2]), strict=True):
            if phase != self.phase:
                lengths[self.phase].append(at - self.since)
                self.phase, self.since, self.due = phase, at, self.latest
                if phase == self.aim and lengths[phase]:
                    self.due = at + self._random.uniform(0, max(lengths[phase][-8:]))
        return bool(heard)

    def kill(self, lengths, journal):
        """Say whether it was still alive. The entry comes first, since another may take its place at once."""
        journal.add("killed", worker=self.number)
        os.kill(self._pid, signal.SIGKILL)
        status = os.waitpid(self._pid, 0)[1]
        while self.listen(lengths):
            pass
        os.close(self._pipe)
        return os.waitstatus_to_exitcode(status) == -signal.SIGKILL


class Killer:
    def __init__(self, seed, workers):
        self.landed, self._at_once = Counter(), workers
        self._random, self._lengths, self._aims = random.Random(seed), defaultdict(list), []

    def _spawn(self, place, number, dead):
        self._aims = self._aims or self._random.sample(PHASES, len(PHASES))
        return Worker(place, number, dead, self._aims.pop())

    def _next_due(self, living):
        while (left := (first := min(living, key=lambda worker: worker.due)).due - time.monotonic()) > 0:
            for worker in select.select(living, [], [], left)[0]:
                if not worker.listen(self._lengths):
                    return worker
        return first

    def run(self, place, kills):
        """Every worker ends in a kill, and its successor takes over the first runs of its line."""
        numbers, living = iter(range(kills)), []
        try:
            for _, number in zip(range(self._at_once), numbers, strict=False):
                living.append(self._spawn(place, number, []))
            while living:
                living.remove(worker := self._next_due(living))
                if not worker.kill(self._lengths, place.journal):
                    raise RuntimeError(f"Worker {worker.number} ended by itself.")
                self.landed[worker.phase] += 1
                if (number := next(numbers, None)) is not None:
                    living.append(self._spawn(place, number, [*worker.dead, worker.number]))
        finally:
            for worker in living:
                worker.kill(self._lengths, place.journal)
