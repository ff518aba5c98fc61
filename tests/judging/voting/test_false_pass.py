"""`max_false_pass`, on seeded simulated votes and on recorded ones."""

import json
import random
import re
import statistics

import numpy as np
import pytest

from benchmarks import voting
from judgment_graph import Panel
from judgment_graph.judging.voting.false_pass import score_range
from judgment_graph.judging.voting.fitted import FittedPanel
from tests.judging.voting.test_fitting import ACCURACY, error_and_share, judged, replaying, simulate
from tests.ways import shared_rows


def lone_judge(good, failed, fooled=0):
    """It passes all the good examples, and `fooled` of the failed."""
    return [({"a": True}, True)] * good + [({"a": number < fooled}, False) for number in range(failed)]


def fit(examples, limit=0.05, **options):
    return Panel.fit(replaying(examples[0][0]), examples, max_false_pass=limit, **options)


def pairs(runs):
    return [(run["votes"], run["gold"]) for run in runs]


def shares_met(panel, examples):
    met = [
        (verdict.status == "met", gold) for verdict, (_, gold) in zip(judged(panel, examples), examples, strict=True)
    ]
    return [statistics.mean(passed for passed, gold in met if gold is label) for label in (False, True)]


@pytest.fixture(scope="module")
def runs():
    return voting.simulated_runs(1400, seed=0)


@pytest.fixture(scope="module")
def panel(runs):
    return voting.fit(runs[:1000], None, 0.05)


def test_the_limit_holds_on_unseen_tasks_and_good_work_passes():
    """At 85% confidence some fits miss it a little; their mean may not. The benchmark counts them."""
    worlds = [voting.simulated_runs(4000, seed) for seed in range(5)]
    shares = [voting.shares_passed(voting.fit(runs[:1000], None, 0.05), runs[1000:]) for runs in worlds]
    failed, good = zip(*shares, strict=True)
    assert max(statistics.median(failed), statistics.mean(failed)) <= 0.05
    assert statistics.mean(good) >= 0.3


def test_the_report_is_no_better_than_what_the_live_panel_does_on_the_examples(panel, runs):
    report, (failed, good) = panel.calibration, shares_met(panel, pairs(runs[:1000]))
    assert round(failed, 4) <= report["false_pass"] < report["false_pass_bound"] <= report["max_false_pass"] == 0.05
    assert round(good, 4) >= report["passed"] > good - 0.1
    assert (failed, good) == voting.shares_passed(panel, runs[:1000])
    assert len(panel.weights) <= 12


@pytest.mark.parametrize("seed", range(20))
def test_scores_give_the_outcome_of_the_exact_rule_with_ties_and_abstentions(seed):
    rng = random.Random(seed)
    weights = {name: rng.choice([0.1, 0.2, 0.3, -0.1, 0.0]) for name in "bcd"} | {"a": 0.3}
    bias, band = rng.choice([-1.0, -0.2, 0.0, 0.1, 1.0]), rng.choice([0.0, 0.1, 0.3])
    rule = FittedPanel(weights=weights, bias=bias, band=band).rule()
    votes = np.array([[rng.choice([1, -1, 0]) for _ in weights] for _ in range(150)] + [[0] * 4], dtype=float)
    status = {1: "met", -1: "unmet", 0: "undecided"}
    for row, least, most in zip(votes, *score_range(votes, np.array(list(weights.values())), bias), strict=True):
        outcome = rule.outcome({name: status[vote] for name, vote in zip(weights, row, strict=True)})
        assert outcome is (True if least >= band else False if most < -band else None)


def test_what_is_likely_met_and_does_not_pass_is_undecided():
    examples = [({"a": True, "b": True}, True)] * 100 + [({"a": False, "b": False}, False)] * 200
    examples += [({"a": True, "b": False}, number < 120) for number in range(150)]
    ballots = [({"a": a, "b": b}, True) for a, b in [(True, True), (True, False), (True, None), (False, False)]]
    assert [v.status for v in judged(fit(examples), ballots)] == ["met", "undecided", "undecided", "unmet"]
    assert [v.status for v in judged(fit(examples, 0.2), ballots)] == ["met", "met", "met", "unmet"]


def test_a_loose_limit_is_not_spent_where_it_passes_no_more_good_work():
    assert shares_met(fit(examples := lone_judge(50, 50), 0.9), examples) == [0, 1]


def test_it_finds_the_judge_that_stops_what_the_most_accurate_ones_pass():
    rng, examples = random.Random(0), []
    for number in range(600):
        gold = number % 2 == 0
        looks_good = gold or rng.random() < 0.12
        examples.append(({"a": looks_good, "b": looks_good, "picky": gold and rng.random() < 0.5}, gold))
    assert "picky" not in Panel.fit(replaying(examples[0][0]), examples, max_judges=1).weights
    strict = fit(examples, max_judges=1)
    assert (list(strict.weights), shares_met(strict, examples)) == (["picky"], pytest.approx([0, 0.5], abs=0.05))


def test_both_limits_hold_together(runs, panel):
    both = voting.fit(runs[:1000], 0.12, 0.05)
    assert both.calibration["error_bound"] <= 0.12 < panel.calibration["error"]
    assert both.calibration["false_pass_bound"] <= 0.05
    error, decided = error_and_share(both, pairs(runs[:1000]))
    failed, good = voting.shares_passed(both, runs[:1000])
    assert (error <= 0.12, decided >= 0.3, failed <= 0.05, good >= 0.2) == (True,) * 4


def test_the_lowest_max_error_that_a_refusal_names_is_accepted():
    with pytest.raises(ValueError, match=r"No band meets max_error=0\.001 and passes good work") as refusal:
        fit(simulate(300), max_error=0.001)
    lowest = float(re.search(r"with it is (0\.\d+)", str(refusal.value))[1])
    assert fit(simulate(300), max_error=lowest).calibration["passed"] > 0


@pytest.mark.parametrize(("failed", "fooled"), [(3, 0), (20, 0), (50, 1)])
def test_as_many_more_failed_examples_as_it_asks_for_are_enough(failed, fooled):
    with pytest.raises(ValueError, match="more failed examples") as refusal:
        fit(lone_judge(60, failed, fooled))
    total = failed + int(re.search(r"(\d+) more failed", str(refusal.value))[1])
    assert fit(lone_judge(60, total, total * fooled // failed)).calibration["passed"] == 1
    if not fooled:
        with pytest.raises(ValueError, match="1 more failed example "):
            fit(lone_judge(60, total - 1))


def test_copies_of_a_few_failed_examples_do_not_support_a_limit():
    examples = lone_judge(100, 100)
    assert fit(examples).calibration["false_pass_bound"] < 0.02
    with pytest.raises(ValueError, match=r"100 in 10 groups.*270 more failed examples in new groups"):
        fit(examples, groups=[number // 10 for number in range(200)])


@pytest.mark.parametrize(
    ("examples", "options", "cause"),
    [
        (lone_judge(200, 200, fooled=25), {}, r"12\.5% of the failed ones.*more examples would not help"),
        (lone_judge(60, 10, fooled=2), {}, "at least 27 more failed examples.*stricter judges too"),
        (lone_judge(60, 0), {}, "only one class.*at least 37 more failed examples"),
        (lone_judge(2, 60), {}, "too few examples labelled True: 2.*needs 5.$"),
        (simulate(2000, dict.fromkeys(ACCURACY, 0.5)), {}, "No threshold meets.*would not help"),
        (simulate(50), {"limit": 0}, "max_false_pass must be"),
        (simulate(50), {"limit": True}, "max_false_pass must be"),
        (simulate(50), {"limit": float("nan")}, "max_false_pass must be"),
        (simulate(10), {"confidence": 2}, "confidence must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_that_cannot_be_kept_is_refused(examples, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(examples, **options)


def test_a_saved_panel_keeps_its_lines_in_the_first_format(panel, runs, tmp_path):
    panel.save(path := tmp_path / "panel.json")
    saved = json.loads(path.read_text())
    assert (saved["format"], set(saved)) == (1, {"format", "weights", "bias", "band", "calibration"})
    loaded, unseen = Panel.load(path, replaying(runs[0]["votes"]), strategy="all"), pairs(runs[1000:1100])
    assert [v.status for v in judged(loaded, unseen)] == [v.status for v in judged(panel, unseen)]
    assert loaded.calibration == panel.calibration


def test_a_threshold_may_not_void_the_limit_even_without_a_band():
    fitted = FittedPanel(weights={"a": 1.0}, bias=0.0, band=0.0, calibration={"max_false_pass": 0.05})
    with pytest.raises(ValueError, match="max_false_pass takes no threshold"):
        fitted.rule(0.1)


def test_on_recorded_votes_it_keeps_its_limit_and_passes_good_work():
    scores = voting.score(voting.fitted(None, 0.05), shared_rows("data/dev/votes_llmbar.jsonl"), seed=0)
    assert scores["False success %"] <= 5
    assert scores["Good work passed %"] >= 30
