"""Fitting, on seeded simulated votes and on recorded ones."""

import json
import random
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benchmarks import voting
from judgment_graph import Panel
from judgment_graph.cli import app
from tests.ways import shared_rows

ACCURACY = {"sharp": 0.9, "fair": 0.8, "contrary": 0.2, "coin": 0.5}


def simulate(count, accuracy=ACCURACY, seed=0):
    rng = random.Random(seed)
    labels = [rng.random() < 0.5 for _ in range(count)]
    return [({name: gold == (rng.random() < chance) for name, chance in accuracy.items()}, gold) for gold in labels]


def replaying(names=ACCURACY):
    return {name: lambda case, name=name: case.state["votes"][name] for name in names}


def judged(panel, examples, **options):
    return panel.batch([{"goal": "Done?", "votes": votes} for votes, _ in examples], **options)


def error_and_share(panel, examples):
    pairs = zip(judged(panel, examples), examples, strict=True)
    wrong = [verdict.satisfied != gold for verdict, (_, gold) in pairs if verdict.status != "undecided"]
    return sum(wrong) / len(wrong), len(wrong) / len(examples)


@pytest.fixture(scope="module")
def plain():
    return Panel.fit(replaying(), simulate(400))


@pytest.fixture(scope="module")
def banded():
    return Panel.fit(replaying(), simulate(400), max_error=0.03)


def test_it_learns_whom_to_trust_and_whom_to_invert(plain):
    weights = plain.weights
    assert weights["sharp"] > weights["fair"] > abs(weights.get("coin", 0))
    assert weights["contrary"] < 0
    error, share = error_and_share(plain, simulate(1500, seed=1))
    assert (error < 0.1, share) == (True, 1)


def test_the_limit_holds_on_unseen_cases_although_scores_fall_in_clumps():
    """It is promised at 85% confidence, so one fit may miss it; their mean may not."""
    panels = [Panel.fit(replaying(), simulate(400, seed=seed), max_error=0.03) for seed in range(5)]
    errors = sorted(error_and_share(panel, simulate(1000, seed=99))[0] for panel in panels)
    assert max(errors[-2], sum(errors) / len(errors)) <= 0.03
    assert all(panel.calibration["error_bound"] <= 0.03 for panel in panels)


def test_a_fitted_panel_stops_early_and_does_not_guess_a_missing_vote(plain):
    agreed = {"sharp": True, "fair": True, "contrary": False, "coin": True}
    clear, missing = judged(plain, [(agreed, True), (agreed | {"sharp": None, "contrary": True}, True)])
    assert (clear.status, len(clear.votes), missing.status) == ("met", 2, "undecided")


def test_a_threshold_is_a_probability_unless_it_would_void_the_limit(plain, banded):
    split = [({"sharp": True, "fair": False, "contrary": False, "coin": True}, True)]
    assert [judged(plain, split, threshold=threshold)[0].status for threshold in (0.5, 0.99)] == ["met", "unmet"]
    with pytest.raises(ValueError, match="max_error"):
        judged(banded, split, threshold=0.5)


def test_more_examples_do_not_bring_more_judges():
    many = {f"j{number}": 0.65 for number in range(20)}
    assert len(Panel.fit(replaying(many), simulate(1500, many), max_judges=5).weights) == 5


def test_groups_keep_copies_from_vouching_for_each_other():
    coins = {f"j{number}": 0.5 for number in range(40)}
    examples = [example for example in simulate(24, coins) for _ in range(10)]
    assert Panel.fit(replaying(coins), examples, max_error=0.05).calibration["decided"] > 0.5
    with pytest.raises(ValueError, match="No band meets"):
        Panel.fit(replaying(coins), examples, max_error=0.05, groups=[number // 10 for number in range(240)])


@pytest.mark.parametrize(
    ("examples", "options", "cause"),
    [
        (simulate(19), {}, "too few examples: 19"),
        ([(votes, True) for votes, _ in simulate(50)], {}, "only one class"),
        (simulate(50), {"groups": [1, 2] * 25}, "too few examples labelled"),
        (simulate(50), {"groups": [1]}, "50 examples and 1 groups"),
        (simulate(50, {"sharp": 0.9}), {}, "'fair' has no vote"),
        ([*simulate(50), ({"sharp": "yes"}, True)], {}, "Example 51: A vote"),
        ([*simulate(50), ({}, None)], {}, "Example 51: gold"),
        ([*simulate(50), {"votes": {}}], {}, "Example 51 must be"),
        (simulate(50), {"max_error": 5}, "max_error"),
        (simulate(50), {"max_error": float("nan")}, "max_error"),
        (simulate(50), {"max_judges": 0}, "max_judges"),
        (simulate(30), {"max_error": 0.01}, "No band meets max_error=0.01. The lowest limit"),
        (simulate(400, dict.fromkeys(ACCURACY, 0.5)), {"max_error": 0.1}, "No band meets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fit_that_could_not_be_trusted_is_refused(examples, options, cause):
    with pytest.raises(ValueError, match=cause):
        Panel.fit(replaying(), examples, **options)


def test_a_saved_panel_is_small_and_runs_without_the_extra(banded, tmp_path):
    banded.save(path := tmp_path / "panel.json")
    examples = simulate(60, seed=2)
    loaded = Panel.load(path, replaying())
    assert [v.status for v in judged(loaded, examples)] == [v.status for v in judged(banded, examples)]
    assert (path.stat().st_size < 1000, loaded.calibration) == (True, banded.calibration)
    code = (
        "import sys; sys.modules.update(sklearn=None, scipy=None, numpy=None)\n"
        "from judgment_graph import Panel\n"
        f"judges = {{name: lambda case, name=name: name != 'contrary' for name in {list(ACCURACY)}}}\n"
        "print(Panel.load(sys.argv[1], judges).invoke('Done?').status)\n"
        "Panel.fit(judges, [])"
    )
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert run.stdout == "met\n"
    assert "judgment-graph[calibrate]" in run.stderr


SAVED = {"format": 1, "weights": {"sharp": 1.5}, "bias": 0, "band": 0.5}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SAVED | {"weights": {"sharp": 1, "gone": 1}}, "missing: 'gone'"),
        (SAVED | {"weights": {"sharp": float("nan")}}, "weights.sharp"),
        (SAVED | {"weights": {"sharp": 0}}, "every weight is zero"),
        (SAVED | {"band": -1}, "band"),
        (SAVED | {"format": 2}, "format 2"),
        ([SAVED], "not a saved panel"),
    ],
)
def test_a_bad_saved_panel_is_refused_by_name(tmp_path, saved, cause):
    (path := tmp_path / "panel.json").write_text(json.dumps(SAVED), "utf-16")
    assert Panel.load(path, replaying()).weights == {"sharp": 1.5}
    path.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match=cause):
        Panel.load(path, replaying())


def calibrate(tmp_path, examples, *args):
    rows = (json.dumps({"votes": votes, "gold": gold}) for votes, gold in examples)
    (tmp_path / "votes.jsonl").write_text("\n".join(rows))
    return CliRunner().invoke(
        app, ["calibrate", str(tmp_path / "votes.jsonl"), *map(str, args)], catch_exceptions=False
    )


def test_calibrate_prints_judges_and_the_curve_and_saves_the_panel(tmp_path, banded):
    result = calibrate(tmp_path, simulate(400), "--max-error", 0.03, "--out", tmp_path / "panel.json")
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("False success", "contrary", "100% decided", "###"))
    assert Panel.load(tmp_path / "panel.json", replaying()).weights == banded.weights


def test_calibrate_scores_the_judges_even_when_it_cannot_fit(tmp_path):
    examples = [({"a": True}, True)] * 6 + [({"a": True}, False), ({"a": False}, False), ({"a": None}, False)]
    result = calibrate(tmp_path, examples, "--json", "--out", tmp_path / "panel.json")
    [score] = json.loads(result.stdout)["judges"]
    assert (score["votes"], score["false_success"]["rate"]) == (8, 0.5)
    assert score["accuracy"] == pytest.approx({"rate": 7 / 8, "low": 0.4735, "high": 0.9968}, abs=1e-4)
    assert (result.exit_code, "too few" in result.stderr, (tmp_path / "panel.json").exists()) == (1, True, False)
    assert calibrate(tmp_path, [([], True)]).exit_code == 2


def test_on_recorded_votes_it_meets_its_limit_and_beats_the_best_judge():
    rows = shared_rows("data/dev/votes_llmbar.jsonl")
    careful = voting.score(voting.fitted(0.05), rows, seed=0)
    assert careful["Wrong among decided %"] <= 5
    assert careful["Decided %"] >= 50  # One split. The target of 55 is for the mean, which the benchmark prints.
    assert careful["Judges asked"] <= 10
    best = max(sum(row["votes"][name] is row["gold"] for row in rows) for name in rows[0]["votes"]) / len(rows)
    assert voting.score(voting.fitted(None), rows, seed=0)["Right among all %"] >= 100 * best
