"""Whether the process that has a goal in hand is alive. Each process shows that once, for all of its goals."""

from __future__ import annotations

import hashlib
import os
import socket
import threading
import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import cache

import psutil

from judgment_graph.storage.store import Lock, Store

_NAMES: dict[int, str] = {}


@cache
def _host() -> str:
    return hashlib.sha256(socket.gethostname().encode("utf-8", "replace")).hexdigest()[:8]


def _identity(pid: int) -> str:
    """The start time tells a process from another with the same id."""
    return f"{_host()}-{pid}-{round(psutil.Process(pid).create_time() * 100)}"


def this_process() -> str:
    """Its name. Threads that ask together get the same."""
    pid = os.getpid()
    return _NAMES.get(pid) or _NAMES.setdefault(pid, f"{_identity(pid)}-{uuid.uuid4().hex[-8:]}")


def is_on_this_host(process: str) -> bool:
    return process.startswith(f"{_host()}-")


def _is_seen_here(process: str) -> bool:
    """Whether the process runs on this machine. One that is not seen may live in another container of the same name."""
    with suppress(psutil.Error, ValueError, IndexError):
        pid = int(process.split("-")[1])
        return process.startswith(f"{_identity(pid)}-") and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def alive(store: Store, processes: Collection[str]) -> set[str]:
    """Those that this machine runs, even if suspended or cut off from the workspace, and those that it hears."""
    here = {process for process in processes if process == this_process() or _is_seen_here(process)}
    return here | (store.present(others) if (others := set(processes) - here) else set())


class _Presence:
    """This process's sign of life in one workspace."""

    def __init__(self) -> None:
        self._guard, self._holders = threading.Lock(), 0
        self._sign: Lock | None = None

    def hold(self, store: Store) -> Lock:
        with self._guard:
            self._sign = self._sign or store.announce(this_process())
            self._holders += 1
        return Lock(self._release)

    def _release(self) -> None:
        with self._guard:
            self._holders -= 1
            if not self._holders and self._sign:
                sign, self._sign = self._sign, None
                sign.release()


_PRESENCES: dict[tuple[int, str], _Presence] = {}


def hold(store: Store) -> Lock:
    """Show that this process lives, until the last holder has released that."""
    return _PRESENCES.setdefault((os.getpid(), store.location), _Presence()).hold(store)
