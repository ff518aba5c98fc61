"""What earlier versions stored must open whole and resume, in a folder and in PostgreSQL."""

import shutil
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from typer.testing import CliRunner

from judgment_graph import Workspace, resume, resume_answered
from judgment_graph.cli import app
from judgment_graph.runner.job import Jobs
from tests.refinery import APPLIED, Shop, edit
from tests.stored.project import COMMAND_THREAD, HERE, learning_of, loop_of
from tests.ways import WAYS, status

pytestmark = pytest.mark.both_back_ends


@pytest.fixture(params=["format-1"])
def workspace(request, location, tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / f"{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    if not isinstance(location, Path):
        with psycopg.connect(location) as connection:
            connection.execute(Path("postgres.sql").read_text())
    return Workspace(location)


def test_it_opens_whole(workspace):
    ledger, [label], [summary] = workspace.ledger, workspace.labels.all(), workspace.goals.list()
    assert (len(ledger.entries()), ledger.patterns()[0].member_count, len(ledger.recommendations())) == (3, 3, 1)
    assert [problem for problem in ledger.validate() if problem.severity == "error"] == []
    assert (label.gold, workspace.inbox.get(label.id).answer.by, summary.status) == (True, "ops", "accepted")
    assert {r.thread_id for r in workspace.inbox.pending()} == {*WAYS, "learning", "refinement", COMMAND_THREAD}
    assert [run.status for run in workspace.refinements.recent()] == ["awaiting_approval", "rejected"]


def test_every_paused_thread_resumes(workspace, location):
    for request in workspace.inbox.pending():
        if request.kind == "escalation":
            workspace.inbox.answer(request.id, "retry", "Use the side door.")
    with SqliteSaver.from_conn_string(".judgment/threads.sqlite") as saver:
        for way in WAYS:
            out = resume_answered(loop_of(way, workspace, saver), workspace)[way]
            assert (status(out), out["judgment"]["attempts"], len(out["messages"])) == ("satisfied", 3, 7)
        resume(learning_of(workspace, saver), workspace, "learning", "approve")
        shop = Shop(workspace, Path(), checkpointer=saver)
        with pytest.raises(ValueError, match="no new evidence"):
            shop.gate(edit("Be RUDE."))
        resume(shop.graph, workspace, "refinement", "approve")
    assert (shop.texts[0], shop.replayed, "Look the policy up." in Path("notes.md").read_text()) == (
        APPLIED[0],
        [],
        True,
    )

    shutil.copytree("job", (jobs := Jobs(workspace)).folder / COMMAND_THREAD)
    if not workspace.path:
        shutil.copy(".judgment/runs/threads.sqlite", jobs.checkpointer)
    result = CliRunner().invoke(app, ["resume", "--workspace", str(location)], catch_exceptions=False)
    assert (result.exit_code, "satisfied, after 2 attempts" in result.output) == (0, True), result.output
