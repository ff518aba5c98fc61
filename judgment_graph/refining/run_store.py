"""Where runs are stored. Each change is one transaction with its indexes, and no read depends on how many there are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from judgment_graph.errors import NoSuchRun
from judgment_graph.ledger.values import digest, stamp
from judgment_graph.refining.run import RefinementRun
from judgment_graph.storage.rows import Rows
from judgment_graph.storage.store import Store
from judgment_graph.storage.typed import as_model

RUNS, INDEX = "runs", "runs-index"
WRITING = "writing"
"""Listed like a status: the runs whose files are being written."""
Extras = Mapping[tuple[str, str], Any]
"""Other rows to write in the same transaction, by collection and key."""


def key_of(*names: object) -> str:
    """A key with a hash of each name, since any text can be an id and a key is short ASCII."""
    return "".join(f"{digest(name)[:24]}/" for name in names)


def _index_keys(run: RefinementRun) -> set[str]:
    lists = ["all/", f"agent/{key_of(run.agent_id)}", f"status/{run.status}/"]
    if run.writing:
        lists.append(f"status/{WRITING}/")
    return {f"{name}{run.started_at}/{run.serial:09}" for name in lists}


def _read(rows: Rows, id: str) -> RefinementRun | None:
    record = rows.get(RUNS, key_of(id))
    return None if record is None else as_model(record, f"The run {id}", RefinementRun)


def _get(rows: Rows, id: str) -> RefinementRun:
    if (run := _read(rows, id)) is None:
        raise NoSuchRun(f"There is no refinement run with the id {id!r}.")
    return run


def _save(rows: Rows, before: RefinementRun | None, after: RefinementRun, extras: Extras | None) -> RefinementRun:
    old, new = _index_keys(before) if before else set(), _index_keys(after)
    rows.put(RUNS, key_of(after.id), after.model_dump())
    for key in old - new:
        rows.delete(INDEX, key)
    for key in new - old:
        rows.put(INDEX, key, after.id)
    for (collection, key), value in (extras or {}).items():
        rows.put(collection, key, value)
    return after


def add_to(rows: Rows, run: RefinementRun, extras: Extras | None = None) -> RefinementRun:
    if rows.get(RUNS, key_of(run.id)) is not None:
        raise ValueError(f"There is a run with the id {run.id!r} already.")
    latest = next(iter(rows.scan(INDEX, f"all/{run.started_at}/", 1)), "/0")
    return _save(rows, None, run.changed(serial=int(latest.rpartition("/")[2]) + 1), extras)


class RunStore:
    def __init__(self, store: Store, clock: Callable[[], datetime]) -> None:
        self.store, self.clock = store, clock

    @property
    def now(self) -> str:
        return stamp(self.clock())

    def find(self, id: str) -> RefinementRun | None:
        with self.store.rows() as rows:
            return _read(rows, str(id))

    def get(self, id: str) -> RefinementRun:
        with self.store.rows() as rows:
            return _get(rows, str(id))

    def newest(
        self, limit: int | None, *, agent_id: str | None = None, status: str | None = None
    ) -> list[RefinementRun]:
        name = f"status/{status}/" if status else "all/" if agent_id is None else f"agent/{key_of(agent_id)}"
        with self.store.rows() as rows:
            runs = [_get(rows, id) for id in rows.scan(INDEX, name, limit).values()]
        return [run for run in runs if agent_id in (None, run.agent_id)]

    def add(self, run: RefinementRun, extras: Extras | None = None) -> RefinementRun:
        with self.store.rows("new run") as rows:
            return add_to(rows, run, extras)

    def change(
        self, id: str, change: Callable[[RefinementRun], RefinementRun], extras: Extras | None = None
    ) -> RefinementRun:
        with self.store.rows(f"run {id}") as rows:
            before = _get(rows, str(id))
            after = change(before)
            return before if after is before else _save(rows, before, after, extras)

    def row(self, collection: str, key: str) -> Any:
        with self.store.rows() as rows:
            return rows.get(collection, key)
