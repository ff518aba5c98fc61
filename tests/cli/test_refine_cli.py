"""`judgment refine`."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from typer.testing import CliRunner

from judgment_graph import goal_loop
from judgment_graph.cli import app
from tests.commands import judgment
from tests.refinery import APPLIED, FINDINGS, PROMPT, Shop, edit
from tests.test_docs import ROOT
from tests.ways import done, thread

FAULT = [{"role": "user", "content": "Refund me"}, {"role": "tool", "name": "refund", "content": "Error: [red]no"}]
KEY = "tool_error:refund:Error: [red]no"


@pytest.fixture(autouse=True)
def _in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refine(*words, code=0):
    result = CliRunner().invoke(app, ["refine", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize(
    "values",
    [[FAULT], FAULT, [[FAULT]], [{"messages": FAULT}], [[{"id": "a", "messages": FAULT}]], [FAULT, FAULT[:1]]],
)
def test_report_reads_every_shape_of_file_and_writes_nothing(tmp_path, values):
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, values)))
    assert [finding["key"] for finding in json.loads(refine("report", "log.jsonl", "--json"))["findings"]] == [KEY]
    assert ("[red]no" in refine("report", "log.jsonl"), os.listdir()) == (True, ["log.jsonl"])


def test_report_reads_a_checkpointer(tmp_path):
    with SqliteSaver.from_conn_string("my threads?.sqlite") as saver:
        goal_loop(done, judge=lambda case: False, checkpointer=saver).invoke({"goal": "Go."}, thread())
    assert "task_failed" in refine("report", "--threads", "my threads?.sqlite")
    assert "Cannot read" in refine("report", "--threads", "missing.sqlite", code=2)
    assert "nothing to read" in refine("report", code=2)


def test_list_show_approve_and_roll_back(workspace, tmp_path):
    made = Shop(workspace, tmp_path)
    other, id = made.gate(edit("REFUND?"), thread_id="t2")["id"], made.gate()["id"]
    assert refine("list", "--limit", 1).count("awaiting_approval") == 2
    assert "2  tested edits to approve" in CliRunner().invoke(app, ["status"]).output
    assert "+Mind the REFUND policy." in refine("show", id[:8])
    refine("approve", id[:8], "--by", "ops")
    assert (made.texts[0], "applied already, by ops" in refine("reject", id, code=1)) == (APPLIED[0], True)
    assert "changed after" in refine("approve", other, code=1)
    refine("reject", other, "-m", "Too vague")
    refine("rollback", id)
    assert (made.texts[0], "rolled back" in refine("list"), "Too vague" in refine("show", other)) == (
        PROMPT,
        True,
        True,
    )
    assert sorted(made.resume_answered()) == ["applied", "rejected"]
    assert (made.texts[0], "No run has" in refine("show", "zzz", code=2)) == (PROMPT, True)


def test_run_shows_progress_and_a_coloured_diff_on_a_terminal(workspace, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\nfrom judgment_graph import Workspace\nfrom tests.refinery import Shop, by_rule\n"
        "import time\ngraph = Shop(Workspace(), Path(), replay=lambda *a: time.sleep(0.2) or by_rule(*a)).graph\n"
    )
    (tmp_path / "log.json").write_text(json.dumps(FAULT))
    (tmp_path / "edit.json").write_text(json.dumps({"edits": [edit(addresses=[KEY])]}))
    terminal, theirs = pty.openpty()
    command = [sys.executable, "-m", "judgment_graph.cli", "refine", "run", "--graph", "mine:graph", "log.json"]
    environment = {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*command, "--candidate", "edit.json"], stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    assert (process.returncode, b"Replaying" in shown, b"\x1b[32m  | +Mind the REFUND" in shown) == (0, True, True), (
        shown
    )
    assert "Cannot load nowhere:graph" in refine("run", "--graph", "nowhere:graph", code=2)


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_run_from_the_command_line_leaves_no_answer_waiting(workspace, tmp_path, monkeypatch, decision):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(graph=Shop(workspace, tmp_path).graph, __spec__=None))
    (tmp_path / "edit.json").write_text(json.dumps({"edits": [edit()], "findings": FINDINGS}))
    refine("run", "--graph", "mine:graph", "--candidate", "edit.json")
    id = workspace.refinements.recent()[0].id
    question = workspace.inbox.pending()[0].id
    said = CliRunner().invoke(app, ["answer", question, decision]).output
    if decision == "approve":
        assert f"judgment refine approve {id[:8]}" in said
        refine("approve", id[:8])
        refine("rollback", id)
    assert "Nothing needs attention" in CliRunner().invoke(app, ["status"]).output
    assert (workspace.inbox.get(question).status, "Cannot roll back" in refine("rollback", id, code=1)) == (
        "done",
        True,
    )


@pytest.fixture
def own_edit(workspace, tmp_path, monkeypatch):
    """The words that gate an edit to `prompt.md`."""
    (tmp_path / "shop_gate.py").write_text(
        "from pathlib import Path\nfrom judgment_graph import Workspace\nfrom tests.refinery import Shop\n"
        "graph = Shop(Workspace('.judgment'), Path.cwd(), checkpointer=None).graph\n"
    )
    (tmp_path / "edit.json").write_text(json.dumps({"findings": FINDINGS, "edits": [edit()]}, indent=1))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield "run", "--graph", "shop_gate:graph", "--candidate", "edit.json"
    sys.modules.pop("shop_gate", None)


def gated(*words):
    return judgment("refine", *words, "--json")["id"]


def follow(advice):
    """Run the command that a message names, and return the id of the run."""
    words = re.search(r"judgment refine (run [\w -]+)", advice)[1].replace("YOUR_GRAPH", "shop_gate:graph").split()
    return gated(*words)


def test_after_a_rollback_every_refusal_names_a_command_that_brings_the_edit_back(own_edit, tmp_path):
    refine("approve", id := gated(*own_edit))
    said = [refine("rollback", id), refine("show", id), refine("approve", id, code=1), refine(*own_edit, code=2)]
    assert all("rolled back" in text.lower() and f"--again {id}" in text for text in said), said
    refine("approve", follow(said[-1]))
    assert (tmp_path / "prompt.md").read_text() == APPLIED[0]


def test_the_command_that_a_stale_approval_names_runs(own_edit, tmp_path):
    id = gated(*own_edit)
    (tmp_path / "prompt.md").write_text(f"New.\n{PROMPT}")
    refine("approve", follow(refine("approve", id, code=1)))


def test_a_refused_rollback_says_why_and_what_to_do(own_edit, tmp_path):
    refine("approve", id := gated(*own_edit))
    (tmp_path / "prompt.md").write_text("New.")
    assert re.search("has changed, so .* by hand", refine("rollback", id, code=1))
    (tmp_path / "prompt.md").unlink()
    assert re.search("is missing .* --root", refine("rollback", id, code=1))


def test_a_run_with_no_edit_to_gate_is_listed_as_such_and_briefly(own_edit, tmp_path):
    (tmp_path / "prompt.md").write_text("Short.")
    assert "no edit to gate" in refine(*own_edit, code=2)
    listed = refine("list")
    assert ("completed, nothing gated" in listed, max(map(len, listed.splitlines())) < 170) == (True, True)
