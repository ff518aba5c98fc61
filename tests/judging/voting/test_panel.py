"""Panels. The judges are scripted, and threads are ordered by events and not by timing."""

import asyncio
import json
import threading
import time
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.types import Command, interrupt

from judgment_graph import CriterionResult, LLMJudge, Panel, Policy, Verdict, Voter, Workspace, resolve_pass
from judgment_graph.judging.voting.tally import as_vote
from judgment_graph.nodes import decide_node, goal_node, judge_node, vote_node
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.ways import call, chain, costing, done, is_plain_json, question, scripted_check, status

STRATEGIES = ("fewest_calls", "lowest_latency", "all")
PATIENCE = 30


def saying(*steps):
    return [ScriptedJudge([step]) for step in steps]


def test_the_verdict_carries_votes_tally_margin_dissent_evidence_and_usage(mode):
    def model(status, point):
        reply = {"status": status, "reason": f"Says {status}.", "affirm_evidence": ["shared"], "deny_evidence": [point]}
        return LLMJudge(ScriptedModel([costing(100, json.dumps(reply))]))

    voters = [Voter(model("unmet", "x"), 1, "a"), Voter(model("met", "y"), 3, "b"), Voter(lambda case: 1 / 0, 1, "c")]
    verdict = call(mode, Panel(voters, strategy="all"), "invoke", "Done?")
    assert (verdict.status, verdict.reason, verdict.dissent, verdict.margin) == ("met", "Says met.", ["a"], 0.1)
    assert [(vote.name, vote.weight, vote.vote) for vote in verdict.votes] == [
        ("a", 1, False),
        ("b", 3, True),
        ("c", 1, None),
    ]
    assert verdict.tally == {"for": 3, "against": 1, "abstained": 1, "unasked": 0}
    assert (verdict.affirm_evidence, verdict.deny_evidence, verdict.usage["total_tokens"]) == (
        ["shared"],
        ["y", "x"],
        200,
    )
    assert is_plain_json(verdict.to_json())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_lost_voter_leaves_a_split_undecided_in_every_order(mode, strategy):
    for order in permutations([True, ConnectionError("down"), False]):
        verdict = call(mode, Panel(saying(*order), strategy=strategy), "invoke", "Done?")
        assert (verdict.status, bool(verdict)) == ("undecided", False)
        assert "down" in verdict.reason


VOTERS = st.lists(
    st.tuples(st.sampled_from(["met", "met", "unmet", "blocked", "waiting", "undecided", "error"]), st.integers(1, 4)),
    min_size=1,
    max_size=6,
)


@given(VOTERS, st.sampled_from([0, 0.3, 0.5, 2 / 3, 1]), st.data())
def test_order_and_strategy_never_matter(voters, threshold, data):
    def verdict(order, **options):
        return Panel([Voter(ScriptedJudge([said]), weight) for said, weight in order], threshold, **options).invoke(
            "Done?"
        )

    full = verdict(voters, strategy="all")
    assert as_vote(full.status) is resolve_pass(
        [w for _, w in voters], [Verdict(said) for said, _ in voters], threshold
    )
    shuffled = data.draw(st.permutations(voters))
    assert {verdict(shuffled, strategy=strategy).status for strategy in STRATEGIES} == {full.status}
    assert len(verdict(voters).votes) == len(verdict(voters, max_concurrency=1).votes)


@pytest.mark.parametrize(
    ("said", "status"),
    [
        (["blocked", "blocked", "unmet"], "blocked"),
        (["unmet", "waiting", "waiting"], "waiting"),
        (["blocked", "unmet", "unmet"], "unmet"),
        (["blocked", "met", "met"], "met"),
        (["met", "unmet", "blocked"], "blocked"),
        (["error", "error", "undecided"], "undecided"),
    ],
)
def test_blocked_and_waiting_keep_their_meaning(said, status):
    assert Panel(saying(*said)).invoke("Done?").status == status


@pytest.mark.parametrize(
    ("weights", "said", "threshold", "asked"),
    [
        ([1, 1, 1], [True, True, False], 0.5, [1, 1, 0]),
        ([1, 1, 1], [True, False, False], 0.5, [1, 1, 1]),
        ([1, 5, 1], [True, False, True], 0.5, [0, 1, 0]),
        ([1, 1, 1], [False, True, True], 1, [1, 0, 0]),
        ([1, 1, 1], [None, None, True], 0.5, [1, 1, 0]),
        ([0, 1], [True, None], 0.5, [0, 1]),
    ],
)
def test_by_default_no_voter_is_asked_in_vain(mode, weights, said, threshold, asked):
    judges = saying(*said)
    call(mode, Panel(list(map(Voter, judges, weights)), threshold), "invoke", "Done?")
    assert [len(judge.calls) for judge in judges] == asked


@pytest.mark.parametrize(("strategy", "together"), [("fewest_calls", 6), ("lowest_latency", 12)])
def test_voters_run_at_the_same_time(mode, strategy, together):
    meeting = threading.Barrier(together, timeout=PATIENCE)
    panel = Panel([lambda case: meeting.wait() >= 0] * 12, strategy=strategy)
    assert call(mode, panel, "invoke", "Done?")


def test_the_fast_strategy_does_not_wait_for_a_voter_that_it_does_not_need(mode):
    released, finished = threading.Event(), []
    panel = Panel(
        [lambda case: finished.append(released.wait(PATIENCE)), *saying(True, True)], strategy="lowest_latency"
    )
    assert (call(mode, panel, "invoke", "Done?").status, finished) == ("met", [])
    released.set()


def test_running_async_calls_are_cancelled_and_their_cost_is_not_taken_as_zero():
    async def slow(case):
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    async def main():
        verdict = await Panel([slow, fast, fast], strategy="lowest_latency").ainvoke("Done?")
        return verdict, list(cancelled)

    cancelled, fast = [], LLMJudge(ScriptedModel([costing(100, '{"status": "met"}')]))
    verdict, cancelled_by_then = asyncio.run(main())
    assert (verdict.status, cancelled_by_then) == ("met", [True])
    assert (verdict.usage["total_tokens"], verdict.usage["estimated_calls"]) == (300, 1)


def test_an_abandoned_thread_makes_no_further_call():
    started, released = threading.Event(), threading.Event()
    model = ScriptedModel([lambda _: (started.set(), released.wait(PATIENCE)) and "nonsense"])
    assert Panel([LLMJudge(model), Voter(lambda case: started.wait(PATIENCE), 9)], strategy="lowest_latency").invoke(
        "Done?"
    )
    released.set()
    time.sleep(0.2)
    assert len(model.calls) == 1


def test_a_voter_that_times_out_abstains(mode):
    async def never(case):
        await asyncio.sleep(PATIENCE)

    released = threading.Event()
    voters = [Voter(lambda case: released.wait(PATIENCE), timeout=0.05), Voter(never, timeout=0.05), *saying(True)]
    verdict = call(mode, Panel(voters, max_concurrency=1), "invoke", "Done?")
    released.set()
    assert verdict.status == "undecided"
    assert [vote.reason for vote in verdict.votes] == ["The voter timed out after 0.05 s."] * 2


class Gauge:
    def __init__(self):
        self.now, self.peak, self.lock = 0, 0, threading.Lock()

    def __call__(self, case):
        with self.lock:
            self.now += 1
            self.peak = max(self.peak, self.now)
        time.sleep(0.005)
        with self.lock:
            self.now -= 1
        return 1 / int(case.goal) > 0


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_batch_shares_one_limit_keeps_its_order_and_contains_a_failure(mode, strategy):
    gauge = Gauge()
    panel = Panel([gauge] * 3, strategy=strategy, max_concurrency=4)
    verdicts = call(mode, panel, "batch", ["1", "-1", "0", " "] * 6)
    assert [verdict.status for verdict in verdicts] == ["met", "unmet", "undecided", "error"] * 6
    assert 1 < gauge.peak <= 4
    assert call(mode, panel, "batch", []) == []


def test_a_single_judges_batch_keeps_its_order_and_contains_a_failure(mode):
    def reply(messages):
        return (
            ValueError("bad key: invalid api key")
            if "Boom" in messages[1].text
            else {"satisfied": "Yes" in messages[1].text}
        )

    verdicts = call(mode, LLMJudge(ScriptedModel([reply])), "batch", ["Yes?", "Boom?", "No?", ""] * 5)
    assert [verdict.status for verdict in verdicts] == ["met", "error", "unmet", "error"] * 5


def test_a_call_may_pass_its_own_threshold(mode):
    panel = Panel(saying(True, False, False))
    verdicts = [call(mode, panel, "invoke", "Done?", threshold=threshold) for threshold in (None, 1 / 3, 0.0)]
    assert [verdict.status for verdict in verdicts] == ["unmet", "met", "met"]
    assert all(call(mode, panel, "batch", ["A?", "B?"], threshold=0.2))
    with pytest.raises(ValueError, match="threshold"):
        call(mode, panel, "invoke", "Done?", threshold=2)


def test_a_panel_can_vote(mode):
    assert call(mode, Panel([Panel(saying(True, True, False)), Panel(saying(None)), *saying(True)]), "invoke", "Done?")


def test_criteria_come_from_the_winning_side():
    def answers(status, *met):
        return Verdict(status, criteria=[CriterionResult(text, value) for text, value in zip("AB", met, strict=True)])

    case = {"goal": "Go.", "criteria": ["A", "B"]}
    yes, no = answers("met", True, True), answers("unmet", True, False)
    for said, expected in (((no, yes, yes), [True, True]), ((yes, no, no), [True, False])):
        assert [item.met for item in Panel(saying(*said)).invoke(case).criteria] == expected


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda judge: Panel([]), "empty"),
        (lambda judge: Panel([Voter(judge, 0)]), "total weight is zero"),
        (lambda judge: Voter(judge, -1, "strict"), "'strict' is negative"),
        (lambda judge: Voter(judge, float("nan"), "strict"), "'strict' must be a finite"),
        (lambda judge: Panel([Voter(judge, name="a"), Voter(judge, name="a")]), "duplicate name 'a'"),
        (lambda judge: Panel([judge], threshold=-0.1), "threshold"),
        (lambda judge: Panel([judge], strategy="fast"), "strategy"),
        (lambda judge: Panel([judge], max_concurrency=0), "max_concurrency"),
        (lambda judge: Panel([judge], timeout=0), "timeout"),
        (lambda judge: Panel({"a": judge}), "must be a list"),
        (lambda judge: Voter("openai:gpt-5"), "LLMJudge"),
    ],
)
def test_a_bad_panel_is_refused_at_construction(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build(lambda case: True)


def test_vote_node_follows_the_checks():
    judges = saying(True, True, False)
    loop = chain(goal_node(), done, judge_node(checks=[scripted_check(False, True)]), vote_node(judges), decide_node())
    judgment = loop.invoke({"goal": "Go."})["judgment"]
    assert (judgment["status"], judgment["attempts"], len(judgment["verdict"]["votes"])) == ("satisfied", 2, 2)


def test_a_voters_own_interrupt_passes_through(make):
    loop = make(judge=Panel([lambda case: interrupt("Is it done?")]))
    assert loop.start()["__interrupt__"][0].value == "Is it done?"
    assert status(loop.send(Command(resume=True))) == "satisfied"


def split():
    return Panel([Voter(judge, name=name) for name, judge in zip("abc", saying(True, False, None), strict=True)])


@pytest.mark.parametrize(("action", "gold"), [("accept", [True]), ("retry", [False]), ("skip", []), ("abort", [])])
def test_a_split_asks_a_person_and_the_answer_becomes_a_label(make, workspace, action, gold):
    loop = make(judge=split(), workspace=workspace, name="writer")
    out = loop.start()
    assert "Vote of b (weight 1.0): unmet" in out["__interrupt__"][0].value["action_requests"][0]["description"]
    workspace.inbox.answer(question(out)["id"], action)
    loop.resume_answered()
    labels = Workspace(workspace.path).labels.all(loop="writer")
    assert [(label.votes, label.gold) for label in labels] == [
        ({"a": True, "b": False, "c": None}, value) for value in gold
    ]
    assert workspace.labels.all(loop="other") == []


def test_a_label_that_cannot_be_written_does_not_lose_the_answer(make, workspace, caplog):
    (workspace.path / "labels").touch()
    loop = make(judge=split(), workspace=workspace)
    loop.start()
    assert status(loop.answer("accept")) == "accepted"
    assert "was not kept" in caplog.text


@pytest.mark.parametrize(("said", "ending"), [(True, "satisfied"), (False, "accepted")])
def test_an_audit_asks_about_a_confident_verdict(make, workspace, said, ending):
    loop = make(judge=Panel(saying(said)), policy=Policy(audit_rate=1), workspace=workspace)
    assert question(loop.start())["cause"] == "audit"
    assert status(loop.answer("accept")) == ending
    assert [label.cause for label in workspace.labels.all()] == ["audit"]
    assert (
        status(make(judge=Panel(saying(True)), policy=Policy(audit_rate=1), checkpointer=None).start()) == "satisfied"
    )
