"""A worker's poll among more open questions than it reads whole. The agent is a rule."""

from datetime import UTC, datetime, timedelta

import pytest

from judgment_graph import Policy, Workspace, resume_answered
from judgment_graph.inbox.due import DUE, SWEEP_EVERY
from judgment_graph.inbox.store import OPEN
from judgment_graph.workspace import questions_of, store_of
from tests.ways import ask

pytestmark = pytest.mark.both_back_ends


@pytest.fixture
def desk(workspace, location, monkeypatch):
    """A workspace with three open questions, which counts as long, and its clock's time."""
    monkeypatch.setattr("judgment_graph.inbox.store._FEW", 2)
    now = [datetime.now(UTC)]
    workspace = Workspace(location, lambda: now[0])
    for thread in "abc":
        ask(workspace, thread)
    return workspace, now


def due(workspace, damaged=None):
    return [request.thread_id for request in questions_of(workspace).for_a_worker(damaged)]


def test_an_answer_is_found_without_reading_the_others_and_leaves_no_entry(desk):
    (workspace, _), store = desk, store_of(desk[0])
    loop, request = ask(workspace, "mine")
    assert resume_answered(loop, workspace) == {}
    store.write(OPEN, "never-read", {"damaged": True})
    workspace.inbox.answer(request.id, "abort")
    assert list(resume_answered(loop, workspace)) == ["mine"]
    assert [key for key in store.keys(DUE) if not key.startswith("swept")] == []


def test_a_deadline_is_found_when_it_passes(desk):
    workspace, now = desk
    assert due(workspace) == []
    ask(workspace, "late", policy=Policy(max_attempts=1, answer_within=60))
    now[0] += timedelta(seconds=59)
    assert due(workspace) == []
    now[0] += timedelta(seconds=1)
    assert due(workspace) == ["late"]


@pytest.mark.parametrize("has_polled", [False, True])
def test_an_answer_with_no_entry_as_from_an_older_release_is_found(desk, has_polled):
    (workspace, now), store = desk, store_of(desk[0])
    assert not has_polled or due(workspace) == []
    request = workspace.inbox.answer(workspace.inbox.pending()[0].id, "abort")
    store.delete(DUE, store.keys(DUE)[0])
    now[0] += SWEEP_EVERY * has_polled
    assert due(workspace) == due(workspace) == [request.thread_id]


def test_an_entry_that_a_crash_left_is_dropped(desk):
    (workspace, _), store = desk, store_of(desk[0])
    due(workspace)
    store.write(DUE, key := f"{0:012}-abcdef-gone", {})
    assert (due(workspace), key in store.keys(DUE)) == ([], False)
