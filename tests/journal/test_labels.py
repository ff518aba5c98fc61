"""People's labels, and the cases that they keep. The models and judges are scripted."""

import json
from collections import Counter
from datetime import timedelta
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from typer.testing import CliRunner

from judgment_graph import Check, LLMJudge, NoSuchGoal, Policy, StorageError, Verdict, Workspace, goal_loop
from judgment_graph.cli import app
from judgment_graph.journal import labelling
from judgment_graph.judging.kept_case import CASE_CHARS
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from judgment_graph.workspace import journal_of
from tests.chat import BAD, GOAL, GOOD, calls, conversation, says
from tests.commands import judgment
from tests.lessons import KEY
from tests.middleware.test_held import look_up
from tests.middleware.test_held_questions import SECOND, stored_text, waiting
from tests.middleware.test_tool_approval import UNSURE, Shop, refunds
from tests.review import HOSTILE, serving
from tests.ways import Driver, question, quick, thread

SECRET_REASON = "Only the judge knows this."


def observed(workspace, turns, verdict=lambda n: n % 2 == 0, reply=lambda n: f"Reply {n}."):
    def judge(case):
        said = verdict(int(case.messages[0].text.split()[-1]))
        return Verdict({True: "met", False: "unmet"}.get(said, said), SECRET_REASON)

    def agent(state):
        return {"messages": [AIMessage(reply(int(state["messages"][0].text.split()[-1])))]}

    loop = goal_loop(agent, judge=judge, policy=Policy(observe=True), goal=GOAL, workspace=workspace)
    for n in range(turns):
        loop.invoke(says(f"Message {n}"), thread(f"t{n}"))


@pytest.mark.both_back_ends
@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
def test_a_label_lets_a_judge_read_the_same_request_after_all_else_is_gone(workspace, way):
    model = ScriptedModel(
        [
            {"status": status, "reason": "So.", "criteria": [{"number": 1, "met": status == "met"}] * bool(n)}
            for n, status in enumerate(("met", "unmet", "met"))
        ]
    )
    options = {"checks": [Check("tone", lambda case: (True, "Fine."))], "evidence": lambda case: {"notes": "Shipped."}}
    script = ["Hello.", calls(("look_up", {"order": 1})), "First.", "Second."]
    loop = Driver(
        way, "sync", script, tools=[look_up], judge=(judge := LLMJudge(model)), workspace=workspace, **options
    )
    loop.start("Greet them.")
    loop.start("Find the order.", criteria=["It names a day"])
    asked = [messages[-1].text for messages in model.calls[1:3]]
    first, second = (workspace.goals.label("t1", met, attempt, "ann") for met, attempt in ((True, 1), (False, 2)))
    assert (first.verdict, first.by, first.cause, first.biased, first.group) == (
        "unmet",
        "ann",
        "chosen",
        True,
        second.group,
    )
    loop.saver.delete_thread("t1")
    workspace.prune(timedelta(microseconds=1))
    examples = workspace.labels.examples()
    assert (workspace.goals.list(), [gold for _, gold in examples]) == ([], [True, False])
    for case, _ in examples:
        judge.invoke(case)
    assert [messages[-1].text for messages in model.calls[-2:]] == asked


def test_a_case_is_redacted_and_bounded_and_keeps_the_state_that_is_small(workspace):
    def agent(state):
        many = [AIMessage(f"Step {n}. " + "x " * 500) for n in range(600)]
        picture = {"type": "image", "base64": "QUJD" * 100_000, "mime_type": "image/png"}
        return {
            "messages": [*many, AIMessage([picture, {"type": "text", "text": f"Key {KEY} \ud800"}])],
            "rows": [1],
            "big": "y" * 20_000,
        }

    class State(TypedDict):
        rows: list
        big: str

    goal_loop(agent, judge=ScriptedJudge([True]), workspace=workspace, state_schema=State).invoke(
        {"goal": "Go."}, thread()
    )
    label = workspace.goals.label("t1", True)
    [(case, _)] = workspace.labels.examples()
    assert (len(case.messages), case.messages[-1].text[:4], dict(case.state), label.case["is_whole"]) == (
        400,
        "Key ",
        {"rows": [1]},
        False,
    )
    assert (KEY in stored_text(workspace), len(json.dumps(label.case)) < 1.3 * CASE_CHARS) == (False, True)


def test_a_second_label_replaces_the_first_and_bad_ones_are_refused(workspace):
    observed(workspace, 1)
    workspace.goals.label("t0", True, sampled=True)
    workspace.goals.label("t0", False)
    assert [(label.gold, label.biased) for label in workspace.labels.all()] == [(False, False)]
    for arguments, error, problem in [
        (("t9", True), NoSuchGoal, "t9"),
        (("t0", "no"), ValueError, "met"),
        (("t0", True, 2), ValueError, "has 1 recorded attempt, so there is no attempt 2"),
        (("t0", True, 0), ValueError, "attempt"),
    ]:
        with pytest.raises(error, match=problem):
            workspace.goals.label(*arguments)


@pytest.mark.parametrize(
    ("verdict", "action", "gold"), [(False, "accept", True), ("blocked", "retry", False), (None, "accept", True)]
)
def test_an_answer_is_a_biased_label_for_any_judge(make, workspace, verdict, action, gold):
    loop = make(["Mine."], judge=ScriptedJudge([verdict, True]), policy=quick(max_attempts=1), workspace=workspace)
    loop.start()
    loop.answer(action, by="ann")
    [label], [(case, said)] = workspace.labels.all(), workspace.labels.examples()
    assert (said, label.biased, label.by, label.attempt, case.messages[-1].text) == (gold, True, "ann", 1, "Mine.")
    assert workspace.labels.examples(random_only=True) == []
    workspace.goals.label("t1", not gold, 1)
    assert [label.gold for label in workspace.labels.all()] == [not gold]


@pytest.mark.parametrize(
    ("checks", "options"), [(False, {"judge": ScriptedJudge([True])}), (True, {"policy": Policy(confirm_done=True)})]
)
def test_an_answer_about_what_no_judge_read_is_no_label(workspace, checks, options):
    loop = Driver(
        "goal_loop", "sync", ["Mine."], checks=[Check("tests", lambda case: checks)], workspace=workspace, **options
    )
    loop.start()
    loop.answer("accept")
    assert workspace.labels.all() == []


def test_the_labels_of_a_held_reply_and_of_a_call_have_what_their_judges_saw(workspace):
    waiting(workspace)[0].answer({"action": "reply", "message": "Ours."})
    shop = Shop([refunds(UNSURE), GOOD], workspace)
    shop.send()
    shop.answer("approve")
    (reply, reply_gold), (call, call_gold) = workspace.labels.examples()
    assert (conversation({"messages": reply.messages}), reply_gold, BAD in repr(reply)) == (
        [("human", "Hi"), ("ai", SECOND)],
        False,
        False,
    )
    assert (call.state["tool_call"]["args"]["amount"], call.messages[-1].tool_calls[0]["name"], call_gold) == (
        UNSURE,
        "refund",
        True,
    )


def test_a_forgotten_lesson_leaves_labels_too_even_when_their_goals_are_gone(workspace):
    hint = "The table is named sales_orders since March."
    loop = Driver("goal_loop", "sync", ["Mine."], judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    workspace.inbox.answer(question(loop.start())["id"], "retry", hint)
    loop.resume_answered()
    assert hint in json.dumps(workspace.goals.label("t1", True).case)
    workspace.prune(timedelta(microseconds=1))
    workspace.ledger.forget(workspace.ledger.entries()[0].id)
    assert ("sales_orders" in repr(workspace.labels.all()), len(workspace.labels.examples())) == (False, 2)


def test_a_damaged_case_is_named(workspace):
    observed(workspace, 1)
    path = workspace.path / f"labels/{workspace.goals.label('t0', True).id}.json"
    path.write_text(path.read_text().replace('"messages"', '"massages"'))
    with pytest.raises(StorageError, match=f"{path.name} is damaged"):
        workspace.labels.examples()


def test_the_queue_is_mostly_random_and_offers_each_attempt_once(workspace):
    observed(workspace, 60, lambda n: "undecided" if n % 2 else True)
    sample, journal, order = workspace.goals.sample(30), journal_of(workspace), []
    assert (len(set(sample)), workspace.goals.sample(5, loop="other")) == (30, [])
    assert 5 < sum(workspace.goals.get(id).status == "satisfied" for id, _ in sample) < 25
    while offer := labelling.next_offer(journal, None, None):
        order.append(offer)
        labelling.label_attempt(journal, offer.goal, 1, True, None, offer.cause)
    numbers, causes = [int(offer.goal.thread_id[1:]) for offer in order], Counter(offer.cause for offer in order)
    assert (sorted(numbers), numbers in (sorted(numbers), sorted(numbers)[::-1])) == (list(range(60)), False)
    assert 0 < causes["unsure"] < 20
    assert {offer.attempt.status for offer in order if offer.cause == "unsure"} == {"undecided"}


def test_the_page_shows_a_verdict_only_after_its_label(workspace):
    observed(workspace, 2, lambda n: False, lambda n: f"Reply {n}. {HOSTILE}")
    first, second = (workspace.goals.get(id) for id, _ in workspace.goals.sample(2))
    with serving(workspace) as client:
        page = client.get("/label").text
        assert (first.message in page, SECRET_REASON in page, "<script>alert" in page, 'class="tag' in page) == (
            True,
            False,
            False,
            False,
        )
        assert second.message in client.read("/label", skipped=f"{first.id}-1")
        said = client.submit("/label", goal=first.id, attempt="1", gold="met", cause="sampled")
        assert [part for part in (f"its judge said not met {SECRET_REASON}", second.message) if part not in said] == []
        assert "says met or unmet" in client.submit("/label", 400, goal=first.id, attempt="1", gold="perhaps")
        assert "ops labelled it not met" in client.submit("/label", goal=second.id, attempt="1", gold="unmet")
        assert "Nothing is left to label" in client.read("/label")
    assert [(label.gold, label.biased, label.by) for label in workspace.labels.all()] == [
        (True, False, "ops"),
        (False, True, "ops"),
    ]


def test_an_attempt_does_not_give_away_the_verdict_on_the_one_before(workspace):
    loop = Driver(
        "goal_loop",
        "sync",
        ["Mine."],
        judge=ScriptedJudge([Verdict("unmet", SECRET_REASON), True]),
        workspace=workspace,
    )
    loop.start()
    with serving(workspace) as client:
        said = client.read("/label", skipped=f"{workspace.goals.get('t1').id}-1")
    assert ("told to try again" in said, SECRET_REASON in said) == (True, False)


def test_the_command_labels_one_attempt_or_goes_through_the_queue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    observed(workspace := Workspace.init(), 4)
    assert "labelled unmet. Its verdict was met" in judgment("label", "t0", "unmet", "--by", "ann")
    assert "say met or unmet" in judgment("label", "t0", code=2)
    assert "No goal or thread" in judgment("label", "t9", "met", code=1)
    shown, _, rest = CliRunner().invoke(app, ["label"], input="what\ny\ns\nn\n").output.partition("y, n, s to skip")
    assert (
        SECRET_REASON in shown,
        rest.count(SECRET_REASON),
        "Nothing is left to label. You gave 2 labels" in rest,
    ) == (False, 2, True)
    assert [label.gold for label in workspace.labels.all()] == [False, True, False]
