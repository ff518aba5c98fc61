"""Several judges over labelled cases. The judges are scripted, and the votes for the intervals are simulated."""

import asyncio
import json
import random
import re
import subprocess
import sys
import threading

import pytest
from langchain_core.prompts import ChatPromptTemplate

from judgment_graph import LLMJudge, Panel, Verdict, Workspace, aevaluate, evaluate
from judgment_graph.judging.evaluating.identity import identity
from judgment_graph.judging.evaluating.rates import holm, p_value, rate_of
from judgment_graph.testing import ScriptedModel
from tests.commands import judgment
from tests.journal.test_labels import observed
from tests.provider import Reply
from tests.ways import costing

EXAMPLES = [(f"Case {n}", n % 2 == 0) for n in range(40)]


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("judges", None)


def number(case):
    return int(case.goal.split()[-1])


def perfect(case):
    return number(case) % 2 == 0


def flawed(case):
    if number(case) in (4, 5):
        raise RuntimeError("It is down.")
    return {1: True, 3: True, 2: Verdict("blocked", "Help."), 6: None, 7: None}.get(number(case), perfect(case))


def test_an_error_or_an_abstention_is_never_right(mode):
    judges = {"perfect": perfect, "flawed": flawed, "lenient": lambda case: True}
    result = evaluate(judges, EXAMPLES) if mode == "sync" else asyncio.run(aevaluate(judges, EXAMPLES))
    score = result.scores["flawed"]
    assert (score.accuracy, score["false_pass_rate"], score.false_failure_rate, score.undecided, score.errors) == (
        33 / 40,
        0.1,
        0.05,
        0.1,
        2,
    )
    assert ([miss.index for miss in score.wrong], [miss.id for miss in score.unsettled]) == (
        [1, 3, 2],
        ["5", "6", "7", "8"],
    )
    assert score.false_pass_rate.low < 0.1 < score.false_pass_rate.high
    real = {(each.first, each.second, each.measure) for each in result.differences if each.is_real}
    assert (("perfect", "lenient", "false_pass_rate") in real, ("perfect", "flawed", "false_pass_rate") in real) == (
        True,
        False,
    )
    assert result.votes[4] == ({"perfect": True, "flawed": None, "lenient": True}, True)
    assert json.loads(json.dumps(result.to_json()))["scores"]["flawed"]["accuracy"]["count"] == 33
    assert [
        part
        for part in ("False pass on 2:", "It failed 2 times", "They really differ", "could be chance")
        if part not in str(result)
    ] == []


def test_its_votes_feed_a_panel():
    pytest.importorskip("sklearn", reason="needs the extra `calibrate`")
    judges = {"perfect": perfect, "flawed": flawed}
    result = evaluate(judges, EXAMPLES, [n // 2 for n in range(40)])
    assert (
        evaluate({"panel": Panel.fit(judges, result.votes, groups=result.groups)}, EXAMPLES)
        .scores["panel"]
        .false_pass_rate
        == 0
    )


def test_cost_and_tokens_are_counted():
    said = costing(1000, json.dumps({"status": "met", "reason": "Yes."}))
    priced = said.model_copy(update={"response_metadata": {"model_name": "gpt-4o-mini", "model_provider": "openai"}})
    scores = evaluate(
        {name: LLMJudge(ScriptedModel([reply])) for name, reply in (("a", said), ("b", priced))}, EXAMPLES[:4]
    ).scores
    assert (scores["a"].tokens, scores["a"].cost, scores["b"].cost > 0) == (4000, None, True)


def test_copies_within_a_group_add_no_certainty():
    outcomes = [(n, n % 5 == 0) for n in range(30)]
    once, copied, apart = rate_of(outcomes), rate_of(outcomes * 10), rate_of(enumerate(hit for _, hit in outcomes * 10))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))
    assert (once.low, once.high) == pytest.approx((0.0951, 0.3731), abs=1e-3)  # Wilson's, for 6 of 30.
    assert apart.high - apart.low < (once.high - once.low) / 2
    assert rate_of([(n, False) for n in range(30)] * 10).high == pytest.approx(
        rate_of((n, False) for n in range(30)).high
    )


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_intervals_cover_the_truth_and_equal_judges_seldom_differ(share):
    draw, covered, differing = random.Random(0), 0, 0
    for _ in range(300):
        rates = [[draw.betavariate(share, 1 - share) for _ in range(40)] for _ in range(2)]
        first, second = (
            [(g, draw.random() < rate) for g, rate in enumerate(each) for _ in range(1 + g % 8)] for each in rates
        )
        rate = rate_of(first)
        covered += rate.low <= share <= rate.high
        differing += p_value((group, a - b) for (group, a), (_, b) in zip(first, second, strict=True)) < 0.05
    assert (covered / 300 > 0.9, differing / 300 < 0.07) == (True, True)


def test_p_values():
    assert p_value((n, 1) for n in range(6)) == 2 / 2**6
    assert p_value((0, 1) for _ in range(50)) == 1
    assert p_value((n, 1 if n < 120 else -1) for n in range(200)) == pytest.approx(
        0.00569, rel=0.05
    )  # The sign test's.
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])


def test_calls_run_together_and_report_progress():
    together, steps = threading.Barrier(4, timeout=30), []
    result = evaluate(
        {"waits": lambda case: together.wait() >= 0},
        EXAMPLES[:8],
        max_concurrency=4,
        progress=lambda *at: steps.append(at),
    )
    assert (result.scores["waits"].errors, steps[0], max(steps)) == (0, (0, 8), (8, 8))


def test_a_run_that_was_cut_short_pays_only_for_the_rest_and_a_finished_one_starts_afresh():
    calls, log, times = 0, [], {}

    def counted(case):
        nonlocal calls
        calls += 1
        log.append(case)
        times[case.goal] = calls
        if calls == 16:
            raise KeyboardInterrupt
        return perfect(case)

    with pytest.raises(KeyboardInterrupt):
        evaluate({"judge": counted}, EXAMPLES, max_concurrency=1)
    result = evaluate({"judge": counted}, EXAMPLES[::-1])
    assert (calls, result.reused, result.scores["judge"].accuracy) == (41, 15, 1)
    assert (evaluate({"judge": counted}, EXAMPLES).reused, calls) == (0, 81)


def test_a_cache_keeps_all_but_errors_and_only_for_the_same_judge_and_case(tmp_path):
    def reused(judge, examples=EXAMPLES):
        return evaluate({"judge": judge}, examples, cache=tmp_path / "cache").reused

    assert [
        reused(flawed),
        reused(flawed),
        reused(perfect),
        reused(flawed, [({"goal": "Case 1", "messages": ["Hi"]}, False)]),
    ] == [0, 38, 0, 0]


def test_a_judge_is_known_by_its_settings_in_any_process(server):
    def over(limit):
        return lambda case: number(case) > limit

    def holding(setting):
        return lambda case: any(setting for _ in case.goal)

    class Counting:
        def __init__(self, limit):
            self.limit, self.asked, self.log = limit, 0, []

        def __call__(self, case):
            self.asked += 1
            self.log.append(case)
            return number(case) > self.limit

    model, used = "openai:gpt-4o-mini", Counting(1)
    evaluate({"judge": used}, EXAMPLES[:2])
    assert identity("judge", used) == identity("judge", Counting(1))
    judges = [
        LLMJudge(model),
        LLMJudge("openai:gpt-4o"),
        LLMJudge(model, prompts={"judge": "Be strict."}),
        LLMJudge(model, model_options={"temperature": 0.5}),
        LLMJudge(model, max_evidence_chars=2000),
        *(Panel([LLMJudge(model), over(n)], share) for n, share in ((1, 0.5), (1, 1), (2, 1))),
        over(1),
        over(2),
        *(holding(each) for each in (re.compile("a"), re.compile("b"), ["a"], ["b"], {"a": 1}, {"a": 2}, {"a"}, {"b"})),
        *(lambda case, *, limit=n: number(case) > limit for n in (1, 2)),
        *(Counting(n) for n in (1, 2)),
        *(ChatPromptTemplate([("user", text)]) | ScriptedModel(["Yes."]) for text in ("Is it?", "Is it not?")),
    ]
    assert len({identity("judge", judge) for judge in judges}) == len(judges)
    program = "from judgment_graph import LLMJudge; from judgment_graph.judging.evaluating.identity import identity; "
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", f"{program}print(identity('judge', LLMJudge({model!r})))"], text=True
    )
    judges[0].invoke("Is it so?")
    assert elsewhere.strip() == identity("judge", judges[0])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (([perfect], EXAMPLES), "mapping"),
        (({"a": "openai:gpt-4o"}, EXAMPLES), "LLMJudge"),
        (({"a": lambda *, inputs, outputs: True}, EXAMPLES), "as_judge"),
        (({"a": perfect}, []), "no examples"),
        (({"a": perfect}, [("Case 1", "yes")]), "Example 1 must be"),
        (({"a": perfect}, [*EXAMPLES, ({"messages": []}, True)]), "Example 41"),
        (({"a": perfect}, EXAMPLES, [1]), "40 examples and 1 groups"),
    ],
)
def test_bad_input_is_refused(arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        evaluate(*arguments)


JUDGES = """
def strict(case): return "good" in case.messages[-1].text
def lenient(case): return True
def down(case): raise ConnectionError("It is down.")
both = {"one": strict, "two": lenient}
"""


def test_the_command_on_the_workspaces_labels(tmp_path):
    (tmp_path / "judges.py").write_text(JUDGES)
    observed(workspace := Workspace.init(), 30, reply=lambda n: "good" if n % 2 else "bad")
    for n in range(30):
        workspace.goals.label(f"t{n}", bool(n % 2), sampled=n > 2)
    said = judgment("eval", "--judge", "judges.py:strict", "--max-false-pass", "0.05", "--votes", "votes.jsonl")
    assert [
        part
        for part in (
            "30 cases in 30 groups, 15 of them failed",
            "3 of 30 labels were not drawn",
            "within the limit",
            "may be up to",
        )
        if part not in said
    ] == []
    assert "judgment eval" in judgment("calibrate", code=2)
    assert judgment("calibrate", "votes.jsonl", "--json")["judges"][0]["name"] == "strict"
    assert "two passes 100.0% of the failed work, which is over" in judgment(
        "eval", "--judge", "judges:both", "--max-false-pass", "0.05", code=1
    )
    assert "could hide more" in judgment(
        "eval", "--judge", "judges.py:down", "--judge", "judges.py:strict", "--max-false-pass", "0.05", code=3
    )
    report = judgment("eval", "--judge", "mine=judges.py:lenient", "--random-only", "--json")
    assert (report["examples"], report["caveats"], report["scores"]["mine"]["wrong"][0]["id"][-2:]) == (27, [], "-1")
    for words, problem in [
        ([], "Name a judge"),
        (["--judge", "judges.py:nobody"], "Cannot load"),
        (["--loop", "other"], "no examples"),
    ]:
        assert problem in judgment("eval", *words, code=2)


def test_the_command_on_a_file_asks_again_only_for_what_failed(tmp_path, server):
    rows = [
        {
            "id": f"run-{n}",
            "task": n // 2,
            "goal": "Go.",
            "success": n > 1,
            "messages": [{"role": "assistant", "content": f"Done {n}."}],
        }
        for n in range(4)
    ]
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    met = Reply('{"status": "met", "reason": "Yes."}')
    server.replies = [met, met, met, Reply(status=401), met]
    words = ["eval", "runs.jsonl", "--judge", "openai:gpt-4o-mini", "--max-concurrency", "1"]
    assert "1 verdict failed" in judgment(*words)
    report = judgment(*words, "--json")
    score = report["scores"]["openai:gpt-4o-mini"]
    assert (len(server.requests), report["reused"], report["groups"], [miss["id"] for miss in score["wrong"]]) == (
        5,
        3,
        2,
        ["run-0", "run-1"],
    )
    (tmp_path / "runs.jsonl").write_text(json.dumps(rows[0] | {"success": "maybe"}))
    assert 'record 1: it needs "gold"' in judgment(*words, code=2)
    (tmp_path / "runs.jsonl").write_text(json.dumps(rows[0] | {"label": True}))
    assert "success and label disagree" in judgment(*words, code=2)
    (tmp_path / "runs.jsonl").write_text(json.dumps({"goal": "Go.", "gold": True}))
    assert 'needs "messages"' in judgment(*words, code=2)
