"""The replay gate: its rule, its baseline, its budget, and the ready replay."""

import asyncio
import math
import random
import subprocess
import sys
import threading
from collections import Counter
from itertools import product

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from scipy import stats

from benchmarks import gate as simulation
from judgment_graph import Check, LLMJudge, Verdict, agent_replay, goal_loop, refinement_graph
from judgment_graph.refining.significance import GateRule, Outcome, Trial, log_e_value, rank_sum_p_value
from judgment_graph.testing import ScriptedModel, tool_call
from tests.refinery import CASES, FINDINGS, PROMPT, Shop, by_rule, edit, request
from tests.ways import call, costing, done, shared_rows, thread


@pytest.fixture
def shop(workspace, tmp_path, mode):
    return lambda **options: Shop(workspace, tmp_path, mode, **options)


def edited(files):
    return files["prompt.md"] != PROMPT


def test_a_fair_coin_earns_nothing_on_average():
    assert sum(math.exp(log_e_value(signs)) for signs in product((1, 0, -1), repeat=7)) == pytest.approx(3**7)


def test_the_rank_test_agrees_with_scipy():
    coins = random.Random(0)
    for old, new in [(6, 0), (9, 4), (3, 8), (10, 10)]:
        exact = stats.fisher_exact([[new, 10 - new], [old, 10 - old]], "less").pvalue
        assert rank_sum_p_value(*([n < passes for n in range(10)] for passes in (old, new))) == pytest.approx(exact)
    before, after = ([coins.random() for _ in range(9)] for _ in range(2))
    assert rank_sum_p_value(before, after) == pytest.approx(
        stats.mannwhitneyu(after, before, alternative="less", method="exact").pvalue
    )


def share_passing(before, after, candidates=1, trials=200):
    coins, rule, passes = random.Random(1), GateRule(0.025, 0.05, False), 0
    for _ in range(trials):
        sides, wanted = [{n: [] for n in range(len(before))} for _ in range(2)], list(range(len(before))) * rule.screen
        while wanted:
            for (side, rates), n in product(zip(sides, (before, after), strict=True), wanted):
                side[n].append(Outcome(coins.random() < rates[n]))
            standing = rule.assess({n: Trial(sides[0][n], sides[1][n], 0.05) for n in sides[0]}, candidates)
            wanted = standing.replay_next
        passes += standing.passed
    return passes / trials


def test_the_rule_meets_its_targets_at_the_recorded_pass_rates():
    shared_rows("data/dev/trajectories_terminal.jsonl.gz")
    rates = simulation.terminal_rates()
    good, useless, harmful = (change(rates) for change, _, _ in list(simulation.EDITS.values())[:3])
    assert share_passing(rates, good) >= 0.95
    assert max(share_passing(rates, useless), share_passing(rates, harmful)) <= 0.05
    passed, cost = simulation.ours(rates, good, "seed")
    assert (passed, cost <= 10) == (True, True)


def test_each_of_several_candidates_needs_more_evidence():
    trials = {"a": Trial([Outcome(False)] * 8, [Outcome(True)] * 8, 0.05)}
    alone, among_eight = (GateRule(0.025, 0.05, False).assess(trials, candidates) for candidates in (1, 8))
    assert (alone.passed, among_eight.passed, among_eight.replay_next) == (True, False, ["a"])
    assert share_passing([0.5] * 8, [0.5] * 8, trials=400) <= 0.025


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("REFUND", "awaiting_approval", "Improved, with no regression. Ahead in 1 case."),
        ("Nothing.", "rejected", "No improvement was shown."),
        ("REFUND, RUDE", "rejected", "1 regression: greeting (pass→fail)"),
    ],
)
def test_an_edit_must_help_and_do_no_harm(shop, deterministic, text, status, reason):
    made = shop(deterministic=deterministic)
    run = made.gate(edit(text))
    assert (run["status"], run["gate"]["reason"], made.texts) == (status, reason, [PROMPT] * 2)
    counts = Counter(case for _, case in made.replayed)
    assert counts["hours"] == (2 if deterministic else 6)
    assert (counts["refund"] > counts["hours"]) == (not deterministic and "REFUND" in text)


@pytest.mark.parametrize(
    ("before", "after", "options", "reason"),
    [
        (0.95, 0.9, {}, "1 regression: hours (score-drop)"),
        (0.95, 0.91, {}, "Improved"),
        (0.95, 0.8, {"tolerance": 0.2}, "Improved"),
        (0.7, 0.69, {}, "1 regression: hours (pass→fail)"),
        (True, None, {}, "1 regression: hours (pass→skipped)"),
        (None, False, {}, "Improved"),
        (0.9, True, {}, "The baseline has scores"),
        (Verdict("met"), Verdict("blocked"), {}, "1 regression: hours (pass→fail)"),
        (
            True,
            Verdict("undecided"),
            {},
            "The replay of 'hours' with the edit raised ValueError: The verdict is undecided",
        ),
        (True, "yes", {}, "The replay of 'hours' with the edit raised ValueError: A replay returns"),
        (math.nan, True, {}, "The replay of 'hours' without the edit raised"),
    ],
)
def test_scores_skips_and_verdicts(shop, before, after, options, reason):
    made = shop(
        replay=lambda files, case: (before, after)[edited(files)] if case["id"] == "hours" else by_rule(files, case)
    )
    assert made.gate(**options)["gate"]["reason"].startswith(reason)


def test_a_better_score_is_a_gain_and_picks_the_winner(shop):
    def score(files, case):
        return 0.75 + 0.1 * files["prompt.md"].count("!")

    proposals = [[edit("One!")], [edit("Two!"), edit("More!")], [edit("Two!!")]]
    run = shop(replay=score, deterministic=False, proposers=[ScriptedModel([{"edits": e}]) for e in proposals]).send(
        {"findings": FINDINGS}
    )
    assert [row["gate"]["passed"] for row in run["candidates"]] == [True] * 3
    assert [item["after"] for item in run["candidate"]["edits"]] == ["Two!!"]


def test_an_error_is_tried_again_and_is_never_a_failed_case(shop):
    errors = [ConnectionError("reset")] * 2

    def flaky(files, case):
        if errors and edited(files) and case["id"] == "hours":
            raise errors.pop()
        return by_rule(files, case)

    made = shop(replay=flaky)
    assert made.gate()["gate"]["retries"] == 2
    errors += [ConnectionError("reset")] * 3
    gate = made.gate(edit("REFUND again."))["gate"]
    assert (gate["passed"], gate["regressions"], "raised ConnectionError" in gate["reason"]) == (False, [], True)
    assert made.gate(edit("REFUND again."))["status"] == "awaiting_approval"


def test_a_replay_that_hangs_is_an_error(workspace, tmp_path):
    never = threading.Event()
    run = Shop(workspace, tmp_path, replay=lambda files, case: never.wait(30), replay_timeout=0.01).gate()
    never.set()
    assert "ran past replay_timeout" in run["gate"]["reason"]


def test_the_baseline_is_reused_while_the_files_and_cases_hold(shop):
    def baseline_replays(made, text, **input):
        made.replayed.clear()
        made.gate(edit(text), **input)
        return sorted(case for files, case in made.replayed if text not in files["prompt.md"])

    made, everything = shop(), ["greeting", "hours", "refund"]
    assert baseline_replays(made, "One.") == everything
    assert baseline_replays(made, "REFUND it.") == []
    made.answer("approve")
    assert baseline_replays(made, "Two.") == []
    assert made.store.recent()[0].gate["report"][0]["before"]["passed"] == 1
    assert baseline_replays(shop(cases=[*CASES[:2], {"id": "hours", "needs": "GateRule"}]), "Three.") == ["hours"]
    assert baseline_replays(made, "Four.", fresh=True) == everything
    (made.root / "tools.md").write_text("Other tools.")
    assert baseline_replays(made, "Five.") == everything


def test_replays_run_together_up_to_the_limit(shop):
    together, running, most = threading.Barrier(3), [], []

    def replay(files, case):
        running.append(case)
        together.wait(20)
        most.append(len(running))
        together.wait(20)
        running.pop()
        files.clear(), case.clear()
        return True

    assert shop(replay=replay, max_concurrency=3).gate()["gate"]["decided"]
    assert (set(most), len(CASES[0])) == ({3}, 2)


def test_the_budget_is_kept_and_shared_in_turns(shop):
    def replay(files, case):
        usage = {"input_tokens": 60, "output_tokens": 10, "total_tokens": 70, "input_token_details": {"cache_read": 20}}
        ScriptedModel([AIMessage("Hi", usage_metadata=usage)]).invoke("Hi")
        return LLMJudge(ScriptedModel([costing(30, '{"status": "met"}')])).invoke("Fine?") and by_rule(files, case)

    models = [ScriptedModel([{"edits": [edit(f"REFUND {n}")]}]) for n in range(3)]
    run = shop(replay=replay, proposers=models, deterministic=False, max_tokens=5000).send({"findings": FINDINGS})
    shares, cost = [row["gate"]["tokens"] for row in run["candidates"]], run["cost"]
    assert (run["status"], run["gate"]["reason"]) == ("rejected", "Not gated: the budget of max_tokens is spent.")
    assert (4900 < cost["spent"] <= cost["tokens"] == 5000, cost["unmetered"]) == (True, 3)
    assert (max(shares) - min(shares) <= 100 <= min(shares), cost["cached"]) == (True, 20 * (9 + sum(shares) // 100))


def test_a_replayed_graph_leaves_our_thread_and_stream_alone(workspace, tmp_path):
    loop, saver = (
        goal_loop(create_agent(ScriptedModel(["Done."])), judge=lambda case: Verdict("blocked")),
        InMemorySaver(),
    )

    async def replay(files, case):
        return (await loop.ainvoke({"goal": "Go."}))["judgment"]["status"] == "blocked" and by_rule(files, case)

    made = Shop(workspace, tmp_path, replay=replay, checkpointer=saver)

    async def streamed():
        return [item async for item in made.graph.astream(request(), thread(), stream_mode="messages", subgraphs=True)]

    assert (asyncio.run(streamed()), made.question.kind) == ([], "approval")
    assert {saved.config["configurable"]["checkpoint_ns"] for saved in saver.list(None)} == {""}


def test_the_ready_replay_runs_the_real_agent_and_its_tools(workspace, tmp_path, mode):
    refunds = []

    def refund(order: str) -> str:
        """Refund an order."""
        refunds.append(order)
        return "Refunded."

    def think(messages):
        should = "REFUND" in messages[0].text and "money" in messages[-1].text
        return tool_call("refund", order="7") if should else "Anything else?"

    def build(files):
        return create_agent(ScriptedModel([think]), [refund], system_prompt=files["prompt.md"])

    check = Check("calls", lambda case: sum(m.type == "tool" for m in case.messages) == case.state["case"]["calls"])
    cases = [
        {"id": "refund", "goal": "The order is refunded.", "messages": [("user", "I want my money.")], "calls": 1},
        {"id": "hello", "goal": "Say hello.", "calls": 0},
    ]
    (tmp_path / "prompt.md").write_text(PROMPT)
    replay = agent_replay(build, [check], LLMJudge(ScriptedModel([costing(9, '{"status": "met"}')])))
    options = {"root": tmp_path, "files": ["prompt.md"], "mode": "propose", "replay": replay, "deterministic": True}
    run = call(mode, refinement_graph("shop", workspace=workspace, cases=cases, **options), "invoke", request())[
        "refinement"
    ]
    assert (run["status"], refunds, run["cost"]["spent"] > 27) == ("awaiting_approval", ["7"], True)
    assert agent_replay(lambda files: done, judge=lambda case: len(case.messages) == 2)({}, cases[1]).satisfied
    with pytest.raises(ValueError, match='needs a "goal"'):
        refinement_graph("shop", workspace=workspace, cases=CASES, **options)


def test_a_cases_hash_follows_what_it_holds_and_not_the_process():
    program = (
        "from judgment_graph import Check; from judgment_graph.refining.settings import Settings\n"
        "from langchain_core.messages import HumanMessage\n"
        "def has(word): return lambda text: word in text\n"
        "parts = [set('abcdef'), object(), HumanMessage('a'), HumanMessage('b'), has('a'), has('b'),\n"
        "    lambda: 1, lambda: 2, Check('c', has('a')), Check('c', has('b'))]\n"
        "for part in parts: print(Settings(agent_id='a', cases=[{'id': 1, 'part': part}]).suite_hash)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", program]).split() for _ in range(2))
    assert (first, len(set(first))) == (second, 10)
