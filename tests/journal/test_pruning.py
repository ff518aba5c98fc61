"""What `prune` removes, and what it leaves. The models are scripted."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Check, NoSuchQuestion, Workspace, goal_loop, resume, resume_answered
from judgment_graph.workspace import store_of
from tests.commands import judgment
from tests.journal.test_record import finish
from tests.lessons import Clock
from tests.projects import CALC, FIX, PYTEST, Editor, contents, repository
from tests.ways import ask, quick, status, thread


@pytest.mark.both_back_ends
def test_only_what_is_old_and_finished_goes(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    old = finish(workspace, "old")["run"]["id"]
    loop, settled = ask(workspace, "settled")
    resume(loop, workspace, "settled", {"action": "retry", "message": "Use the side door."})
    late_loop, _ = ask(workspace, "ended late")
    waiting_loop, waiting = ask(workspace, "waiting")
    answered_loop, answered = ask(workspace, "answered")
    workspace.inbox.answer(answered.id, "retry"), workspace.cancel("gone")
    clock.skip(40)
    resume(late_loop, workspace, "ended late", "accept"), finish(workspace, "new")
    gone = [workspace.goals.get("settled").id, old]

    dry = workspace.prune("30d", dry_run=True)
    assert (dry.goals, dry.questions, len(workspace.goals.list())) == (gone, [settled.id], 6)
    assert str(dry).startswith("Would remove 2 finished goals, 1 settled question")
    pruned = workspace.prune("30d")
    assert (pruned.goals, pruned.questions, str(pruned)[:7]) == (gone, [settled.id], "Removed")
    assert [goal.thread_id for goal in workspace.goals.list()] == [None, "answered", "waiting", "ended late"]
    with pytest.raises(NoSuchQuestion):
        workspace.inbox.get(settled.id)
    assert (len(workspace.ledger.entries()), workspace.prune("30d").goals) == (1, [])
    assert status(resume(waiting_loop, workspace, "waiting", "retry", request_id=waiting.id)) == "satisfied"
    assert status(resume_answered(answered_loop, workspace)["answered"]) == "satisfied"

    clock.skip(1), workspace.prune("now")
    with store_of(workspace).rows() as rows:
        assert {key.partition("/")[0] for key in rows.keys("journal")} == {"loop", "domain", "writes"}


def test_a_lock_goes_only_if_it_is_old_and_free(workspace):
    store = store_of(workspace)
    held, _ = store.try_lock("held"), store.try_lock("free").release()
    for path in (workspace.path / "locks").glob("*.lock"):
        os.utime(path, (0, 0))
    store.try_lock("recent").release()
    had = len(list((workspace.path / "locks").glob("*.lock")))
    assert workspace.prune("1d", dry_run=True).locks == workspace.prune("1d").locks == had - 2
    assert (len(list((workspace.path / "locks").glob("*.lock"))), store.try_lock("held")) == (2, None)
    held.release()


def test_snapshots_go_with_their_goal_and_an_open_goal_keeps_its_own(workspace, tmp_path, monkeypatch, lean_python):
    monkeypatch.setenv("XDG_STATE_HOME", str(state := tmp_path / "state"))
    monkeypatch.chdir(folder := repository(tmp_path / "shop", CALC))
    options = {"workspace": workspace, "repo": folder, "checkpointer": InMemorySaver(), "policy": quick(max_attempts=1)}
    loop = goal_loop(
        Editor(folder, {"a": "one"}, {"a": "two"}, {"calc.py": FIX}), [Check.tests(PYTEST, folder)], **options
    )
    loop.invoke({"goal": "Go."}, thread("done")), resume(loop, workspace, "done", "skip")
    loop.invoke({"goal": "Go."}, thread("open"))
    assert (workspace.prune(datetime.now(UTC)).snapshots, len(list(state.glob("*/snapshots/*/goals/*")))) == (1, 2)
    assert ("+two" in judgment("diff", "open"), "has snapshots" in judgment("diff", "done", code=2)) == (True, True)
    assert status(resume(loop, workspace, "open", "retry")) == "satisfied"
    workspace.prune("now")
    assert [
        name
        for name in contents(state)
        if "/goals/" in name or (Path(name).parent.parent.name == "objects" and "/info/" not in name)
    ] == []
