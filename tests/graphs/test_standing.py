"""A standing goal, for every turn that brings none. The models and judges are scripted."""

import pytest

from judgment_graph import goal_loop
from judgment_graph.testing import ScriptedJudge
from tests.chat import GOAL, conversation, says
from tests.ways import Driver, done, question, quick, status


@pytest.fixture(params=["goal_loop", "middleware", "subgraph"])
def chat(request, mode):
    return lambda script=("Done.",), **options: Driver(request.param, mode, script, **{"goal": GOAL} | options)


def test_each_turn_is_a_goal_of_its_own_with_the_conversation_as_background(chat, workspace):
    judge = ScriptedJudge([True, False, True])
    loop = chat(["Hello.", "No.", "Today."], judge=judge, criteria=["It is polite"], workspace=workspace)
    first, second = loop.send(says("Hi")), loop.send(says("When?"))
    assert conversation(first) == [("human", "Hi"), ("ai", "Hello.")]
    assert [(out["judgment"]["status"], out["judgment"]["attempts"]) for out in (first, second)] == [
        ("satisfied", 1),
        ("satisfied", 2),
    ]
    assert [(case.goal, case.criteria, case.background) for case in judge.calls] == [
        (GOAL, ["It is polite"], n) for n in (0, 2, 2)
    ]
    assert GOAL in loop.told(0)
    assert "say clearly when it is done" not in loop.told(0)
    assert [(goal.goal, goal.message) for goal in workspace.goals.list()] == [(GOAL, "When?"), (GOAL, "Hi")]


def test_a_turn_can_bring_its_own_goal_or_more_criteria(chat):
    loop = chat(judge=(judge := ScriptedJudge([True])), criteria=["It is polite"])
    loop.send({"goal": "Close the ticket."})
    loop.send(says("Hi") | {"criteria": ["It is in French"]})
    loop.send(says("Hi again") | {"goal": ""})
    assert [(case.goal, case.criteria) for case in judge.calls] == [
        ("Close the ticket.", []),
        (GOAL, ["It is polite", "It is in French"]),
        (GOAL, ["It is polite"]),
    ]


def test_a_turn_with_nothing_in_it_is_refused(chat):
    with pytest.raises(ValueError, match="no new message"):
        chat(judge=ScriptedJudge([True])).send({"messages": []})


@pytest.mark.parametrize("route", ["inbox", "command", "resume"])
@pytest.mark.parametrize(
    ("options", "said", "kept"),
    [({}, None, False), ({}, True, True), ({"remember": True}, None, True), ({"remember": True}, False, False)],
)
def test_an_answer_becomes_a_lesson_only_if_somebody_asks(workspace, route, options, said, kept):
    loop = Driver(
        "middleware", "sync", ["Hm."], goal=GOAL, judge=ScriptedJudge(["blocked", True]), workspace=workspace, **options
    )
    asked, answer = question(loop.send(says("Hi"))), {"action": "retry", "message": "Ann is on the old plan."}
    answer |= {} if said is None else {"remember": said}
    if route == "inbox":
        workspace.inbox.answer(asked["id"], **answer)
    out = (
        loop.resume_answered()["t1"]
        if route == "inbox"
        else loop.answer(**answer)
        if route == "command"
        else loop.resume(answer)
    )
    assert status(out) == "satisfied"
    assert (len(workspace.ledger.entries()), workspace.inbox.get(asked["id"]).answer.remember) == (kept, kept)


def test_remember_can_be_turned_off_with_no_standing_goal(workspace):
    loop = Driver(
        "goal_loop", "sync", ["Hm."], judge=ScriptedJudge(["blocked", True]), workspace=workspace, remember=False
    )
    loop.start()
    assert (status(loop.answer("retry", message="Only this once.")), workspace.ledger.entries()) == ("satisfied", [])


def test_a_persons_words_become_the_reply(chat, workspace):
    loop = chat(
        ["Hm.", "Fine."],
        judge=(judge := ScriptedJudge([False, True])),
        policy=quick(max_attempts=1),
        workspace=workspace,
    )
    assert question(loop.send(says("Hi")))["conversation"] == [
        {"role": "user", "text": "Hi"},
        {"role": "agent", "text": "Hm."},
    ]
    out = loop.answer("reply", message="Hello from us.")
    assert (status(out), conversation(out)[-1], out["judgment"]["best"]["accepted"]) == (
        "accepted",
        ("ai", "Hello from us."),
        False,
    )
    assert (status(loop.send(says("Thanks"))), judge.calls[-1].background) == ("satisfied", 3)


def test_a_reply_that_the_next_message_overtakes_still_goes_out(chat, workspace):
    loop = chat(["Hm.", "Fine."], judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    workspace.inbox.answer(question(loop.send(says("Hi")))["id"], "reply", "Hello from us.")
    since = [("ai", "Hello from us."), ("human", "Hello?")]  # A parent's own reducer puts every new message last.
    assert conversation(loop.send(says("Hello?")))[-3:] == [
        *since[:: -1 if loop.way == "subgraph" else 1],
        ("ai", "Fine."),
    ]


def test_any_other_goal_has_no_reply_to_give(workspace):
    loop = Driver("goal_loop", "sync", ["Hm."], judge=ScriptedJudge(["blocked"]), workspace=workspace)
    assert "reply" not in question(loop.start())["actions"]
    with pytest.raises(ValueError, match="Unknown action 'reply'"):
        loop.answer("reply", message="Hello.")


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"goal": " "}, "blank"), ({"criteria": ["Polite"]}, "no goal="), ({"goal": GOAL, "remember": "no"}, "remember")],
)
def test_bad_options_are_refused_at_once(options, problem):
    with pytest.raises(ValueError, match=problem):
        goal_loop(done, judge=ScriptedJudge([True]), **options)
