"""`judgment resume` must finish the runs that `judgment run` of 0.1.0 left cut off at any step."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from judgment_graph import Workspace
from judgment_graph.cli import app
from judgment_graph.runner.job import Jobs
from tests.stored.cuts import cuts_of, restore
from tests.stored.stories import CALLS, JOB_ANSWERS

SATISFIED, WAITING = 0, 3


@pytest.fixture
def cut(request, tmp_path, monkeypatch):
    monkeypatch.chdir(restore(request.param, tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(tmp_path / "jobs", Jobs(Workspace()).folder)
    return request.param


def each(cuts):
    return pytest.mark.parametrize("cut", cuts, indirect=True, ids=str)


def judgment(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def resumed(exit_code):
    result = judgment("resume", "--json")
    assert result.exit_code == exit_code, result.output
    return [stop["judgment"] for stop in json.loads(result.stdout)]


@each(cuts_of("job"))
def test_a_job_is_finished_and_no_attempt_is_repeated(cut):
    inbox = Workspace().inbox
    for answer in JOB_ANSWERS[cut.answers :]:
        resumed(WAITING)
        [request] = inbox.pending()
        if answer["action"] == "accept":  # Only the diff from the stored start names this new file.
            shown = judgment("inbox", request.id).output
            assert (request.cause, "footprints" in shown) == ("confirm", True), shown
        inbox.answer(request.id, **answer)
    [ended] = resumed(SATISFIED)
    assert (ended["status"], ended["attempts"]) == ("satisfied", 3)
    assert [check["status"] for check in ended["verdict"]["checks"]] == ["passed", "passed"]
    assert (CALLS.read_text().split(), Path("place.txt").read_text()) == (["outside", "outside", "inside"], "inside\n")
    assert (inbox.pending(), resumed(SATISFIED)) == ([], [])


@each([cut for cut in cuts_of("job") if cut.answers == 1 and cut.node in ("agent", "judge")])
def test_a_protected_file_is_compared_with_the_stored_start(cut):
    Path("rules.md").write_text("Break anything.\n")
    [stopped] = resumed(WAITING)
    [failed] = (check for check in stopped["verdict"]["checks"] if check["status"] == "failed")
    assert "rules.md" in failed["detail"]
