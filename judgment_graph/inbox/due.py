"""An index of the open questions that need a worker, now or at their deadline, so that a poll reads no others.

An entry is written before its question and removed after it. So a crash can leave one too many, and never one too few.
"""

from __future__ import annotations

import math
from datetime import datetime, timedelta

from judgment_graph.inbox.request import Request
from judgment_graph.storage.store import Store

FORMAT = 1
DUE = "inbox/due"
SWEEP_EVERY = timedelta(minutes=10)
"""0.1.0 keeps no index, and a file can be put back by hand. So every open question is read this often."""
_SWEPT = "swept"


def _seconds(moment: datetime) -> int:
    return max(0, math.floor(moment.timestamp()))


def key_of(request: Request | None) -> str | None:
    """Its entry, if it needs one. Entries sort by when they are due, and an answered question is due at once."""
    if request is None or request.closed:
        return None
    if request.answer:
        return f"{0:012}-{request.id}"
    return f"{_seconds(request.deadline):012}-{request.id}" if request.deadline else None


def add(store: Store, key: str) -> None:
    store.write(DUE, key, {"format": FORMAT})


def entries(store: Store, now: datetime) -> dict[str, str]:
    """The question's id for each entry that is due within this second."""
    return {key: key.partition("-")[2] for key in store.keys(DUE, below=f"{_seconds(now) + 1:012}")}


def needs_sweep(store: Store, now: datetime) -> bool:
    last = (abs(int(key.partition("-")[2]) - _seconds(now)) for key in store.keys(DUE, f"{_SWEPT}-"))
    return min(last, default=math.inf) >= SWEEP_EVERY.total_seconds()


def note_sweep(store: Store, requests: list[Request], began: datetime) -> None:
    """Give each of the open questions its entry, if it lacks one."""
    known = set(store.keys(DUE))
    for key in set(filter(None, map(key_of, requests))) - known:
        add(store, key)
    for key in known:
        if key.startswith(_SWEPT):
            store.delete(DUE, key)
    add(store, f"{_SWEPT}-{_seconds(began)}")
