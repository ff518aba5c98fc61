"""`judgment calibrate --max-false-pass`, and which labels count as random. The votes are simulated."""

import json

import pytest
from typer.testing import CliRunner

from judgment_graph import Panel
from judgment_graph.cli import app
from tests.judging.voting.test_fitting import replaying, simulate

ROWS = [{"votes": votes, "gold": gold, "group": n // 2} for n, (votes, gold) in enumerate(simulate(300))]


@pytest.fixture
def calibrate(tmp_path):
    def run(rows, *args):
        (path := tmp_path / "votes.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return CliRunner().invoke(app, ["calibrate", str(path), *map(str, args)], catch_exceptions=False)

    return run


def test_it_fits_as_the_library_does_and_shows_what_passes(calibrate, tmp_path):
    examples, groups = [(row["votes"], row["gold"]) for row in ROWS], [row["group"] for row in ROWS]
    found = Panel.fit(replaying(), examples, 0.1, groups, max_false_pass=0.05).calibration
    limits = ("--max-false-pass", 0.05, "--max-error", 0.1)
    said = calibrate(ROWS, *limits, "--out", tmp_path / "panel.json").stdout
    assert Panel.load(tmp_path / "panel.json", replaying()).calibration == found
    assert f"passes {found['passed']:.0%} of good work, and {found['false_pass']:.1%} of failed work" in said
    assert f"at most {found['false_pass_bound']:.1%}" in said
    report = json.loads(calibrate(ROWS, *limits, "--json").stdout)
    assert report["panel"]["calibration"] == found
    passed = [point["passed"] for point in report["pass_curve"]]
    assert passed == sorted(passed)
    assert found["passed"] in passed


def test_a_refusal_says_how_many_more_and_saves_nothing(calibrate, tmp_path):
    result = calibrate(ROWS[:40], "--max-false-pass", 0.05, "--out", tmp_path / "panel.json")
    assert (result.exit_code, (tmp_path / "panel.json").exists()) == (1, False)
    assert "more failed examples" in result.stderr
    assert "Its bound" in result.stdout


def test_a_limit_that_is_no_share_is_a_usage_error(calibrate):
    result = calibrate(ROWS, "--max-false-pass", 5)
    assert (result.exit_code, "--max-false-pass must be" in result.stderr) == (2, True)


def test_audited_and_sampled_labels_are_the_random_ones(calibrate):
    rows = [row | {"cause": cause} for row, cause in zip(ROWS, ["audit", "sampled", "chosen", "blocked"], strict=False)]
    assert "2 of 4 labels were escalated or chosen, a biased sample" in calibrate(rows).stderr
    result = calibrate(rows, "--audits-only", "--json")
    assert (json.loads(result.stdout)["examples"], "biased" in result.stderr) == (2, False)
