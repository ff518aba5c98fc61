import json
import os
import pickle
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import yaml
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import (
    AlreadyAnswered,
    NoSuchQuestion,
    NotInitialized,
    Policy,
    StorageError,
    Workspace,
    goal_loop,
    resume_answered,
)
from judgment_graph.testing import ScriptedJudge
from tests.ways import ask, question, status, thread

pytestmark = pytest.mark.both_back_ends
NOON = datetime(2026, 1, 5, 13, tzinfo=timezone(timedelta(hours=1)))


def test_init_writes_the_ledger_format_and_overwrites_nothing(tmp_path):
    root = Workspace.init(tmp_path / "a/.judgment", domains=["SQL Reports"], clock=lambda: NOON).path
    config = yaml.safe_load((root / "config.yaml").read_text())["judgment_phase"]
    assert (config["version"], config["created"], config["pattern_promotion_threshold"]) == (
        "1.0",
        "2026-01-05T12:00:00Z",
        3,
    )
    path = root / "baselines/sql-reports_baseline.yaml"
    baseline = yaml.safe_load(path.read_text())
    assert (baseline["domain_id"], baseline["changelog"][0]["date"]) == ("sql-reports", "2026-01-05")
    assert baseline["goal_calibration"]["qualitative"].startswith("TODO")
    assert {folder.name for folder in (root / "ledger").iterdir()} == {
        "raw",
        "codified",
        "paired",
        "resolved",
        "archived",
    }
    path.write_text("domain_depth: expert\n")
    Workspace.init(root, domains=["SQL Reports"])
    assert [file.read_text() for file in (root / "baselines").iterdir()] == ["domain_depth: expert\n"]


def test_domains_are_data_and_each_gets_a_baseline(tmp_path):
    domains = ["../../out", "/etc/x", "日本語", "中文", "x" * 200]
    for _ in range(2):
        root = Workspace.init(tmp_path / "a/b/.judgment", domains=domains).path
    assert {yaml.safe_load(file.read_bytes())["domain"] for file in (root / "baselines").iterdir()} == set(domains)
    assert len(list(tmp_path.rglob("*_baseline.yaml"))) == len(domains)


@pytest.mark.parametrize("thread_id", ["../../../out", "a/b\\c:d|e", "x" * 5000, "線\n程", "CON"])
def test_thread_ids_are_data(tmp_path, workspace, thread_id):
    loop, request = ask(workspace, thread_id)
    assert request.thread_id == thread_id
    workspace.inbox.answer(request.id, "skip")
    assert list(resume_answered(loop, workspace)) == [thread_id]
    assert list(tmp_path.iterdir()) == ([workspace.path] if workspace.path else [])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda path: Workspace.init(path, domains="coding"), "list of names"),
        (lambda path: Workspace.init(path, domains=[" "]), "blank"),
        (lambda path: Workspace.init(path, clock=datetime.now), "time zone"),
        (lambda path: Workspace(""), "blank"),
        (lambda path: Workspace("s3://user:secret@host"), "starts with postgresql://"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, build, cause):
    with pytest.raises(ValueError, match=cause):
        build(tmp_path / ".judgment")
    assert list(tmp_path.iterdir()) == []


def test_a_dormant_workspace_refuses_direct_calls_until_its_folder_exists(tmp_path):
    workspace = Workspace(tmp_path / ".judgment")
    for attempt in (
        workspace.inbox.pending,
        lambda: workspace.inbox.get("a"),
        lambda: workspace.inbox.answer("a", "skip"),
    ):
        with pytest.raises(NotInitialized, match="judgment init"):
            attempt()
    workspace.path.mkdir()
    assert workspace.inbox.pending() == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("ours", [True, False], ids=["our folder", "another tool's folder"])
def test_run_time_files_stay_out_of_git(tmp_path, ours):
    def untracked():
        return subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path, text=True)

    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / ".judgment").mkdir()
    workspace = (Workspace.init if ours else Workspace)(tmp_path / ".judgment")
    before = untracked()
    ask(workspace)
    assert (untracked(), "config.yaml" in before) == (before, ours)


def test_pending_puts_the_urgent_first_and_then_the_oldest(workspace):
    for thread_id, verdict in (("a", "error"), ("b", "blocked"), ("c", "error"), ("d", "blocked")):
        ask(workspace, thread_id, verdict)
    assert [request.thread_id for request in workspace.inbox.pending()] == ["b", "d", "a", "c"]


def test_a_refused_answer_leaves_the_question_open(workspace):
    _, request = ask(workspace)
    for action, fields, cause in [
        ("approve", {}, "Unknown action 'approve'"),
        ("edit", {}, "needs a new value for goal"),
        ("edit", {"goal": "x" * 20_001}, "20,000"),
        ("edit", {"criteria": "Short."}, "list"),
        ("retry", {"goal": "New."}, "Only edit"),
        ("retry", {"message": 5}, "message must be text"),
    ]:
        with pytest.raises(ValueError, match=cause):
            workspace.inbox.answer(request.id, action, **fields)
    for wrong in ("nope", f"../open/{request.id}", ""):
        with pytest.raises(NoSuchQuestion):
            workspace.inbox.answer(wrong, "skip")
    assert workspace.inbox.pending() == [request]


def test_already_answered_crosses_process_boundaries(workspace):
    _, request = ask(workspace)
    workspace.inbox.answer(request.id, "skip", by="ops")
    with pytest.raises(AlreadyAnswered) as raised:
        workspace.inbox.answer(request.id, "skip")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.by, copy.action, str(copy)) == ("ops", "skip", str(raised.value))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda record: "", "Expecting value"),
        (lambda record: json.dumps(record)[:50], "line 1"),
        (lambda record: "null", "only null"),
        (lambda record: "[]", "the record"),
        (lambda record: "[" * 100_000, "recursion"),
        (lambda record: " " * 5_000_001, "over the limit"),
        (lambda record: json.dumps(record | {"urgency": 9}), "urgency"),
        (lambda record: json.dumps(record | {"status": "answered"}), "no answer"),
        (lambda record: json.dumps(record | {"status": "answered", "answer": {"action": "yes"}}), "Unknown action"),
        (lambda record: json.dumps(record | {"id": "other"}), "holds the id"),
        (lambda record: json.dumps(record | {"format": 2}), "format 2"),
    ],
)
@pytest.mark.folder_only
def test_a_damaged_question_is_named_kept_and_hides_no_other(workspace, damage, cause):
    (_, bad), (_, good) = ask(workspace, "bad"), ask(workspace, "good")
    path = workspace.path / f"inbox/open/{bad.id}.json"
    path.write_text(text := damage(json.loads(path.read_text())))
    for attempt in (workspace.inbox.pending, lambda: workspace.inbox.answer(bad.id, "skip")):
        with pytest.raises(StorageError, match=f"{bad.id}.*{cause}"):
            attempt()
    damaged = {}
    assert workspace.inbox.pending(on_damaged=damaged.__setitem__) == [good]
    assert (list(damaged), path.read_text()) == ([bad.id], text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.folder_only
def test_a_question_saved_by_an_editor_still_opens_and_keeps_unknown_keys(workspace, encoding):
    _, request = ask(workspace)
    path = workspace.path / f"inbox/open/{request.id}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ticket": 7}, indent=2), encoding, newline="\r\n")
    workspace.inbox.answer(request.id, "skip")
    assert json.loads(path.read_text())["ticket"] == 7


@pytest.mark.folder_only
def test_a_folder_from_a_later_release_is_refused(workspace):
    (workspace.path / "FORMAT").write_text("2\n")
    for attempt in (workspace.inbox.pending, lambda: Workspace.init(workspace.path)):
        with pytest.raises(StorageError, match="format 2"):
            attempt()


@contextmanager
def read_only(root):
    """Root may write anywhere, so it steps down meanwhile."""
    folders = [root, *(path for path in root.rglob("*") if path.is_dir())]
    user = os.geteuid()
    for folder in folders:
        folder.chmod(0o555)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        for folder in folders:
            folder.chmod(0o755)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_read_only_folder_is_named_and_nothing_is_lost():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace.init(Path(folder) / ".judgment")
        loop, request = ask(workspace)
        options = {"judge": ScriptedJudge([True]), "workspace": workspace, "checkpointer": InMemorySaver()}
        observer = goal_loop(lambda state: state, policy=Policy(ask_human=False), **options)
        with read_only(Path(folder)):
            for attempt in (
                lambda: workspace.inbox.answer(request.id, "skip"),
                lambda: loop.invoke({"goal": "Go."}, thread("t2")),
                lambda: Workspace.init(Path(folder) / "other"),
            ):
                with pytest.raises(StorageError, match="read-only"):
                    attempt()
            assert workspace.inbox.pending() == [request]
            assert status(observer.invoke({"goal": "Go."}, thread("t3"))) == "satisfied"
        assert question(loop.invoke(None, thread()))["id"] == workspace.inbox.answer(request.id, "skip").id
