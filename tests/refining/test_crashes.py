"""Refinement runs that are killed or abandoned."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from judgment_graph import Workspace
from tests.refinery import APPLIED, BOTH, CASES, PROMPT, Shop, by_rule, edit, request, take
from tests.ways import thread

pytestmark = pytest.mark.both_back_ends
UNTOUCHED = [PROMPT] * 2


def killed_at(moment, folder, step):
    """Whether the step lived long enough to be killed. A fork spares each of many kills the imports."""
    if (child := os.fork()) == 0:
        try:
            take(folder, step, moment)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_everywhere(folder, step):
    """In a process of its own, which has no other threads to fork."""
    Workspace.init((start := folder / "start") / ".judgment")
    if step != "gate":
        take(start, "gate")
    if step == "resume":
        inbox = Workspace(start / ".judgment").inbox
        inbox.answer(inbox.pending()[0].id, "approve", by="ops")
    if step == "rollback":
        take(start, "applied")
    moment, mixed = 1, 0
    while killed_at(moment, copy := shutil.copytree(start, folder / str(moment)), step):
        made = Shop(Workspace(copy / ".judgment"), copy)
        mixed += made.texts not in (APPLIED, UNTOUCHED)
        if step == "gate":
            take(copy, "continue")
            assert made.store.recent()[0].cost["unmetered"] == 2 * len(CASES)  # No saved replay was run again.
            take(copy, "applied")
        elif step != "rollback" or not made.store.recent()[0].rollback:
            take(copy, step)
        take(copy, "resume")
        [run] = made.store.recent()
        assert (run.status, run.writing, bool(run.rollback)) == ("applied", None, step == "rollback"), moment
        assert (made.texts, list(copy.glob(".*.tmp"))) == (UNTOUCHED if step == "rollback" else APPLIED, []), moment
        assert len(made.store.versions("shop", "tools.md")) == 1 + (step == "rollback")
        moment += 1
    assert moment > 8
    assert bool(mixed) == (step != "gate")


@pytest.mark.parametrize("step", ["gate", "applied", "resume", "rollback"])
def test_a_kill_at_any_step_is_finished_once(tmp_path, step):
    program = f"import pathlib, sys, {__name__} as t; t.kill_everywhere(pathlib.Path(sys.argv[1]), sys.argv[2])"
    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path, step], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("also", [{}, {"candidate": {"edits": [edit()]}}], ids=["as it was", "with a candidate"])
def test_an_abandoned_gating_is_failed_by_the_next_run_which_reuses_its_replays(workspace, tmp_path, also):
    def stopped(files, case):
        if "REFUND" in files["prompt.md"] and case["id"] == "hours":
            raise KeyboardInterrupt
        return by_rule(files, case)

    with pytest.raises(KeyboardInterrupt):
        Shop(workspace, tmp_path, replay=stopped, max_concurrency=1).gate()
    made = Shop(workspace, tmp_path)
    assert made.store.recent()[0].status == "gating"
    made.gate()
    new, old = made.store.recent()
    assert (new.status, old.status, [case for _, case in made.replayed]) == ("awaiting_approval", "failed", ["hours"])
    assert made.send({"run": old.id} | also, "t2")["status"] == "awaiting_approval"


def test_an_approval_that_was_killed_before_the_question_is_finished_by_the_thread(workspace, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    made = Shop(workspace, tmp_path)
    run = made.graph.invoke(request(*BOTH), thread(), interrupt_before=["ask"])["refinement"]
    with monkeypatch.context() as patch:
        patch.setattr("judgment_graph.storage.changes.swap", killed)
        with pytest.raises(KeyboardInterrupt):
            made.store.resolve(run["id"], "applied", "ops")
    run = made.send(None)
    assert (run["status"], run["decision"]["by"], made.texts, workspace.inbox.pending()) == (
        "applied",
        "ops",
        APPLIED,
        [],
    )
