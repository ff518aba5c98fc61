"""`workspace.refinements`, with runs that the caller gates."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from judgment_graph import AlreadyAnswered, NoSuchRun, NotInitialized, StorageError, Workspace

pytestmark = pytest.mark.both_back_ends
FOUND, CANDIDATE, PASS = [{"key": "k"}], {"id": "c1", "edits": []}, {"candidate_id": "c1", "passed": True}
STEPS = {
    "complete": lambda store, id: store.complete(id, FOUND),
    "fail": lambda store, id: store.fail(id, "broken"),
    "gating": lambda store, id: store.gating(id, CANDIDATE),
    "gated": lambda store, id: store.gated(id, PASS),
    "resolve": lambda store, id: store.resolve(id, "applied"),
    "reject": lambda store, id: store.resolve(id, "rejected"),
    "nothing": lambda store, id: store.complete(id, []),
}
WAITING = ["complete", "gating", "gated"]
ROUTES = {
    "collecting": ([], {"complete", "fail", "nothing"}),
    "completed": (["complete"], {"gating"}),
    "no_findings": (["nothing"], set()),
    "failed": (["fail"], set()),
    "gating": (["complete", "gating"], {"gated", "fail"}),
    "awaiting_approval": (WAITING, {"resolve", "reject", "gating"}),
    "applied": ([*WAITING, "resolve"], set()),
    "rejected": ([*WAITING, "reject"], set()),
}


@pytest.fixture
def store(workspace):
    return workspace.refinements


def run_in(store, status, agent="shop", **options):
    run = store.create(agent, **options)
    for step in ROUTES[status][0]:
        run = STEPS[step](store, run.id)
    return run


@pytest.mark.parametrize("status", ROUTES)
def test_only_the_listed_moves_are_made(store, status):
    for step, move in STEPS.items():
        run = run_in(store, status)
        assert (run.status, run.finished_at is None) == (
            status,
            status in ("collecting", "gating", "awaiting_approval"),
        )
        if step in ROUTES[status][1]:
            assert move(store, run.id) == store.find(run.id) != run
        else:
            with pytest.raises(ValueError, match=status):
                move(store, run.id)
            assert store.find(run.id) == run


def test_what_each_move_records(store):
    run = store.create("shop", {"last_sessions": 5}, "r1", datetime(2026, 3, 1, 9, 30, 5, 999, tzinfo=UTC))
    assert (run.id, run.window, run.started_at) == ("r1", {"last_sessions": 5}, "2026-03-01T09:30:05Z")
    assert store.complete("r1", FOUND, excluded=2).excluded == 2
    other = {"candidate": {"id": "c2"}, "proposers": ["a", "b"]}
    rows = store.gating("r1", candidates=[CANDIDATE, other]).candidates
    assert rows == [{"candidate": CANDIDATE, "proposers": ["operator"], "gate": None}, other | {"gate": None}]
    run = store.gated("r1", {"candidate_id": "c2", "passed": True}, cost={"spent": 9})
    assert (run.candidate, run.cost, run.candidates) == ({"id": "c2"}, {"spent": 9}, rows)
    run = store.gating("r1", CANDIDATE)
    assert (run.candidate, run.gate) == (None, None)
    run = store.gated("r1", PASS | {"passed": False, "reason": "1 regression"})
    assert (run.status, run.decision) == ("rejected", {"by": "gate", "at": run.finished_at, "note": "1 regression"})
    decision = store.resolve(run_in(store, "awaiting_approval").id, "applied", note="  ").decision
    assert (decision["by"], "note" in decision) == ("operator", False)


def test_bad_arguments(store):
    waiting, completed = run_in(store, "awaiting_approval", id="r1"), run_in(store, "completed")
    for move, cause in [
        (lambda: store.create(" "), "agent_id is blank"),
        (lambda: store.create("a:b"), "':'"),
        (lambda: store.create("shop", id="r1"), "already"),
        (lambda: store.create("shop", at="noon"), "ISO"),
        (lambda: store.create("shop", {"since": object()}), "JSON"),
        (lambda: store.resolve(waiting.id, "approved"), "'applied' or 'rejected'"),
        (lambda: store.gating(completed.id, []), "no candidate"),
        (lambda: store.recent(0), "limit"),
        (lambda: store.rollback(run_in(store, "applied").id), "wrote no files"),
    ]:
        with pytest.raises(ValueError, match=cause):
            move()
    assert store.find("../r1") is None
    for move in STEPS.values():
        with pytest.raises(NoSuchRun, match="nope"):
            move(store, "nope")


def test_reads_are_newest_first_and_hide_no_waiting_run(store):
    waiting = run_in(store, "awaiting_approval", at="2020-01-01")
    ids = [store.create(f"agent {n % 2}", at="2026-01-01T00:00:00Z").id for n in range(230)]
    store.create("agent 1", at="2025-01-01T00:00:00+05:00", id="earlier")
    assert [run.id for run in store.recent()] == ids[:-21:-1]
    assert [run.id for run in store.for_agent("agent 1")] == [*ids[::-2], "earlier"]
    assert (store.latest_for("agent 0").id, store.latest_for("agent")) == (ids[-2], None)
    assert store.awaiting_approval() == [waiting]


def test_of_simultaneous_decisions_one_wins_and_the_rest_are_told(store):
    run = run_in(store, "awaiting_approval")

    def decide(number):
        try:
            return store.resolve(run.id, ("applied", "rejected")[number % 2], f"person {number}").decision["by"], True
        except AlreadyAnswered as error:
            return error.by, False

    with ThreadPoolExecutor(8) as pool:
        names, won = zip(*pool.map(decide, range(8)), strict=True)
    assert (set(names), sum(won)) == ({store.find(run.id).decision["by"]}, 1)


def test_a_missing_folder_a_damaged_file_and_a_newer_format(tmp_path):
    with pytest.raises(NotInitialized):
        Workspace(tmp_path / "none").refinements.recent()
    store = Workspace.init(tmp_path / "w").refinements
    assert (store.recent(), (tmp_path / "w/runs").exists()) == ([], False)
    store.create("shop")
    with closing(sqlite3.connect(path := tmp_path / "w/runs/runs.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="has format 2"):
        store.recent()
    path.write_text("not a database" * 100)
    with pytest.raises(StorageError, match=r"runs\.sqlite"):
        store.create("shop")
    assert path.read_text().startswith("not a database")
