"""Enforced lessons in every way in. The agents' and the judges' models are scripted."""

import re

import pytest
from langchain.agents.middleware import PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from judgment_graph import CriterionResult, LLMJudge, Panel, Policy, Step, Verdict, goal_loop, plan_graph
from judgment_graph.nodes import (
    JudgmentState,
    agent_node,
    approval_node,
    context_node,
    decide_node,
    goal_node,
    judge_node,
    route,
)
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.lessons import file_of
from tests.ways import Driver, done, question, scripted_check, status, thread

RULE = "Never promise a date."


def ruling(answer=lambda criterion, reply: "Monday" not in reply or RULE not in criterion):
    """A judge's model that answers each criterion, or skips it if `answer` gives "skip", and always says met."""

    def verdict(messages):
        reply = re.findall(r"<agent>(.*?)</agent>", messages[-1].text)[-1]
        asked = re.findall(r'<criterion number="(\d+)">(.*?)</criterion>', messages[-1].text, re.S)
        answers = [{"number": int(n), "met": answer(text, reply), "reason": "It names a day."} for n, text in asked]
        return {"status": "met", "criteria": [item for item in answers if item["met"] != "skip"]}

    return ScriptedModel([verdict])


def says(*replies):
    left = list(replies)
    return lambda state: {"messages": [("ai", left.pop(0) if left[1:] else left[0])]}


def test_a_broken_lesson_makes_the_attempt_unmet_and_the_feedback_names_it(make, workspace, ledger):
    entry, _ = ledger.capture(RULE, enforce=True, by="ana"), ledger.capture("Use the v2 API.", enforce=True)
    loop = make(["On Monday.", "Soon."], judge=LLMJudge(ruling()), workspace=workspace)
    judgment = loop.start()["judgment"]
    assert (judgment["status"], judgment["attempts"], judgment["caveats"]) == ("satisfied", 2, [])
    assert (f"Enforced: {RULE}" in loop.told(0), "v2" in loop.last_told()) == (True, False)
    assert re.search(rf"Lesson from ana \(\d+-\d+-\d+\): {RULE} Not met. It names a day.", loop.last_told())
    assert (judgment["history"][0]["action"], "enforced" in judgment["run"]) == ("retry", False)
    assert [(each.id == entry.id, each.told, each.broken) for each in workspace.lessons.list()] == [
        (False, 1, 0),
        (True, 1, 1),
    ]


@pytest.mark.both_back_ends
def test_the_question_names_it_and_retiring_it_frees_the_waiting_goal(make, workspace, ledger):
    entry = ledger.capture(RULE, enforce=True, by="ana")
    loop = make(["On Monday."], judge=LLMJudge(ruling()), workspace=workspace, policy=Policy(max_attempts=1))
    [asked] = loop.start()["__interrupt__"]
    shown = asked.value["action_requests"][0]["description"]
    assert all(part in shown for part in ("Broken: Lesson from ana", RULE, f"judgment lessons retire {entry.id}"))
    workspace.lessons.retire(entry.id)
    assert status(loop.answer("retry")) == "satisfied"
    assert ("Enforced" in loop.told(), workspace.lessons.get(entry.id).broken) == (False, 1)


@pytest.mark.parametrize("route", ["inbox", "command", "no workspace"])
def test_a_lesson_enforced_in_an_answer_holds_for_this_goal_and_the_next(make, workspace, route):
    options = {} if route == "no workspace" else {"workspace": workspace}
    loop = make(["On Monday."], judge=LLMJudge(ruling()), policy=Policy(max_attempts=1, confirm_done=True), **options)
    asked, answer = question(loop.start()), {"message": RULE, "enforce": True, "by": "ana"}
    if route == "inbox":
        workspace.inbox.answer(asked["id"], "retry", **answer)
    again = question(loop.resume_answered()["t1"] if route == "inbox" else loop.answer("retry", **answer))
    assert [item["criterion"][:15] for item in again["verdict"]["criteria"]] == ["Lesson from ana"]
    assert question(loop.start(thread_id="t2"))["verdict"]["status"] == ("unmet" if options else "met")


@pytest.mark.parametrize(
    "answer",
    [{"action": "accept", "message": "x"}, {"action": "retry"}, {"action": "retry", "message": "x", "remember": False}],
)
def test_only_a_remembered_hint_can_be_enforced(workspace, answer):
    asked = question(
        Driver("goal_loop", "sync", ["Done."], judge=ScriptedJudge(["blocked"]), workspace=workspace).start()
    )
    with pytest.raises(ValueError, match="enforced"):
        workspace.inbox.answer(asked["id"], **answer, enforce=True)


def own_criteria_only(case):
    return Verdict("met", criteria=[CriterionResult("Its own words", True)])


@pytest.mark.parametrize(
    "options",
    [
        {"checks": [scripted_check(True)]},
        {"judge": lambda case: True},
        {"judge": own_criteria_only},
        {"judge": Panel([own_criteria_only])},
        {"judge": LLMJudge(ruling(lambda text, _: "skip" if RULE in text else True))},
        {"judge": LLMJudge(ruling(lambda text, _: None if RULE in text else True))},
    ],
)
@pytest.mark.parametrize("criteria", [[], ["It is polite."]])
def test_one_that_no_judge_ruled_on_is_a_caveat(workspace, ledger, options, criteria):
    ledger.capture(RULE, enforce=True)
    judgment = goal_loop(says("Hi."), workspace=workspace, **options).invoke({"goal": "Go.", "criteria": criteria})[
        "judgment"
    ]
    [caveat] = [caveat for caveat in judgment["caveats"] if RULE in caveat]
    assert (judgment["status"], caveat.startswith("No judge ruled on 1 enforced lesson")) == ("satisfied", True)


@pytest.mark.parametrize("wrap", [lambda judge: judge.with_retry(), lambda judge: Panel([judge])])
def test_a_wrapped_judge_and_a_panel_rule_on_lessons_too(workspace, ledger, wrap):
    ledger.capture(RULE, enforce=True)
    loop = goal_loop(says("On Monday.", "Soon."), judge=wrap(LLMJudge(ruling())), workspace=workspace)
    judgment = loop.invoke({"goal": "Go."})["judgment"]
    assert (judgment["status"], judgment["attempts"], judgment["caveats"]) == ("satisfied", 2, [])


def test_only_lessons_in_scope_go_to_the_judge_and_none_to_a_check(workspace, ledger):
    for text, about in (("All.", {}), ("Mine.", {"agent": "coder"}), ("Theirs.", {"agent": "writer"})):
        ledger.capture(text, enforce=True, **about)
    ledger.capture("Ordinary.")
    judge, check = ScriptedJudge([True]), scripted_check(True)
    goal_loop(says("Hi."), [check], judge, workspace=workspace, name="coder").invoke(
        {"goal": "Go.", "criteria": ["Own."]}
    )
    assert [re.search(r"\w+\.", text.rpartition("): ")[2])[0] for text in judge.calls[0].criteria] == [
        "Own.",
        "All.",
        "Mine.",
    ]


def test_those_that_do_not_fit_beside_the_criteria_or_in_the_limit_are_caveats(workspace, ledger):
    for number in range(103):
        ledger.capture(f"Rule {number} holds.", enforce=True)
    loop = goal_loop(says("Hi."), judge=LLMJudge(model := ruling()), workspace=workspace)
    caveats = loop.invoke({"goal": "Go.", "criteria": ["One.", "Two."]})["judgment"]["caveats"]
    assert [caveat.partition(":")[0] for caveat in caveats] == [
        "No judge ruled on 2 enforced lessons",
        "No judge ruled on 3 enforced lessons, over the limit or unreadable",
    ]
    assert ("Rule 3 " in caveats[0], "Rule 0 " in caveats[1], model.calls[0][-1].text.count("Rule")) == (True, True, 98)


@pytest.mark.parametrize(
    ("folder", "old", "new"),
    [
        ("marks", "enforced:", "<<<<<<< HEAD\nenforced:"),
        ("marks", "enforced:", "Enforced:"),
        ("marks", "enforced: true", "enforced: sure"),
        ("ledger/raw", "state:", "<<<<<<< HEAD\nstate:"),
        ("ledger/raw", "raw_correction:", "raw_corection:"),
    ],
)
def test_an_enforced_lesson_in_a_damaged_file_is_a_caveat(workspace, ledger, folder, old, new):
    entry = ledger.capture(RULE, enforce=True)
    (path := workspace.path / folder / f"{entry.id}.yaml").write_text(path.read_text().replace(old, new))
    loop = goal_loop(says("On Monday."), judge=LLMJudge(ruling()), workspace=workspace)
    assert entry.id in loop.invoke({"goal": "Go."})["judgment"]["caveats"][0]
    assert "error" in [problem.severity for problem in ledger.validate()]


def test_lessons_that_differ_in_a_mark_or_a_capital_are_each_enforced(workspace, ledger):
    texts = ["Put a space before ?", "Put a space before !", "Say Sie.", "Say sie."]
    ids = [ledger.capture(text, enforce=True).id for text in texts]
    (path := workspace.path / f"marks/{ids[0]}.yaml").write_text(path.read_text().replace("default", "Default"))
    goal_loop(says("Hi."), judge=(judge := ScriptedJudge([True])), workspace=workspace).invoke({"goal": "Go."})
    assert [text in criterion for text, criterion in zip(texts, judge.calls[0].criteria, strict=True)] == [True] * 4


def test_a_ledger_that_cannot_be_read_is_a_caveat(workspace):
    (workspace.path / "marks").touch()
    judgment = goal_loop(says("Hi."), judge=lambda case: True, workspace=workspace).invoke({"goal": "Go."})["judgment"]
    assert "The ledger could not be read" in judgment["caveats"][0]


@pytest.mark.parametrize("reader", [0, 1])
def test_of_two_judge_nodes_one_may_read_the_lessons_even_with_no_context_node(workspace, ledger, reader):
    ledger.capture(RULE, enforce=True)
    judges = [LLMJudge(ruling()) if at == reader else (lambda case: True) for at in range(2)]
    nodes = [
        goal_node(),
        agent_node(says("Soon.")),
        *(judge_node(j, workspace=workspace) for j in judges),
        decide_node(),
    ]
    graph = StateGraph(JudgmentState).add_sequence([(f"n{at}", node) for at, node in enumerate(nodes)])
    judgment = graph.add_edge(START, "n0").compile().invoke({"goal": "Go."})["judgment"]
    assert (judgment["status"], judgment["caveats"]) == ("satisfied", [])


def test_an_observed_agent_is_judged_by_lessons_that_it_is_not_told(workspace, ledger):
    entry = ledger.capture(RULE, enforce=True)
    loop = Driver(
        "middleware", "sync", ["On Monday."], judge=LLMJudge(ruling()), workspace=workspace, policy=Policy(observe=True)
    )
    assert (loop.start(messages=["When?"])["judgment"]["verdict"]["status"], RULE in loop.told()) == ("unmet", False)
    assert ((lesson := workspace.lessons.get(entry.id)).told, lesson.broken) == (0, 1)


def test_a_held_reply_that_breaks_a_lesson_is_not_sent(workspace, ledger):
    ledger.capture(RULE, enforce=True)
    options = {"judge": LLMJudge(ruling()), "workspace": workspace, "goal": "Help.", "hold": True}
    out = Driver("middleware", "sync", ["On Monday.", "Soon."], **options).send({"messages": ["When?"]})
    assert ([m.text for m in out["messages"]], workspace.lessons.list()[0].broken) == (["When?", "Soon."], 1)


def test_each_step_of_a_plan_is_held_to_it(workspace, ledger):
    ledger.capture(RULE, enforce=True)
    steps = [Step("a", "One."), Step("b", "Two.", needs=["a"])]
    plan = plan_graph(says("Soon.", "On Monday.", "Soon."), steps, judge=LLMJudge(ruling()), workspace=workspace)
    assert [step["attempts"] for step in plan.invoke({})["plan"]["steps"].values()] == [1, 2]


def test_the_agents_redactions_hold_for_the_judges_lessons(workspace, ledger):
    ledger.capture("Write to ana@example.com.", enforce=True)
    judge = ScriptedJudge([True])
    Driver("goal_loop", "sync", ["Hi."], judge=judge, workspace=workspace, middleware=[PIIMiddleware("email")]).start()
    assert ["example.com" in text for text in judge.calls[0].criteria] == [False]


def test_lessons_are_ranked_by_the_users_message_under_a_standing_goal(make, workspace, ledger):
    for text in ("Kettles have a two-year warranty.", "Rugs are sent by courier.", "Lamps come with no bulb."):
        ledger.capture(text)
    loop = make(judge=lambda case: True, workspace=workspace)
    for said in ("My kettle broke.", "Where is my rug?"):
        loop.start("Help.", messages=[("user", said)])
    assert [re.search(r"<correction>(\w+)", loop.told(turn))[1] for turn in (0, 1)] == ["Kettles", "Rugs"]


def test_a_hint_is_told_with_the_goal_that_it_answered_and_is_kept_under_a_damaged_config(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    asked = question(loop.start("Fix the parser."))
    file_of(workspace, "config").write_text("<<<<<<< HEAD\n[")
    workspace.inbox.answer(asked["id"], "retry", "I corrected the test")
    loop.start("Write the docs.", "t2")
    assert "I corrected the test\nIn answer to the goal: Fix the parser." in loop.told()


def test_voters_that_read_no_lesson_do_not_outvote_one_that_finds_it_broken(workspace):
    lesson = workspace.ledger.capture("Address people formally.", enforce=True)
    reader = LLMJudge(ScriptedModel([{"status": "unmet", "criteria": [{"number": 1, "met": False}]}]))
    panel = Panel([reader, lambda case: True, lambda case: True], strategy="all")
    loop = goal_loop(done, judge=panel, workspace=workspace, policy=Policy(max_attempts=1))
    assert status(loop.invoke({"goal": "Greet."})) == "exhausted"
    assert workspace.lessons.get(lesson.id).broken == 1


def own_graph(agent, policy, *, context=None, judge=None):
    """Only the nodes that are named here have the workspace."""
    nodes = [("goal", goal_node(policy=policy)), *([("context", context_node(context))] if context else [])]
    nodes += [("agent", agent_node(agent)), ("judge", judge_node(LLMJudge(ruling()), workspace=judge))]
    graph = StateGraph(JudgmentState).add_sequence([*nodes, ("decide", decide_node(policy))]).add_edge(START, "goal")
    graph.add_node("ask", approval_node()).add_conditional_edges("ask", route, {"continue": "agent", "end": END})
    graph.add_conditional_edges("decide", route, {"continue": "agent", "ask": "ask", "end": END})
    return graph.compile(checkpointer=InMemorySaver())


def test_an_enforced_answer_that_no_ledger_kept_outlasts_the_judges_look_at_one(workspace):
    graph = own_graph(says("On Monday."), Policy(max_attempts=1, confirm_done=True), judge=workspace)
    graph.invoke({"goal": "Answer."}, thread())
    out = graph.invoke(Command(resume={"action": "retry", "message": RULE, "enforce": True}), thread())
    assert out["judgment"]["verdict"]["status"] == "unmet"


def test_an_observed_goal_is_held_to_the_lessons_of_its_context_node(workspace, ledger):
    ledger.capture(RULE, enforce=True)
    out = own_graph(says("On Monday."), Policy(observe=True), context=workspace).invoke({"goal": "Answer."}, thread())
    assert (out["judgment"]["verdict"]["status"], out["judgment"]["context"]) == ("unmet", None)


def test_a_pass_that_is_confirmed_has_a_caveat_for_a_lesson_that_came_meanwhile(make, workspace, ledger):
    loop = make(["On Monday."], judge=LLMJudge(ruling()), workspace=workspace, policy=Policy(confirm_done=True))
    loop.start(), ledger.capture(RULE, enforce=True)
    [caveat] = loop.answer("accept")["judgment"]["caveats"]
    assert (RULE in caveat, workspace.goals.get("t1").caveats) == (True, [caveat])


def test_an_enforced_answer_that_is_retired_before_the_goal_goes_on_does_not_hold(make, workspace):
    loop = make(["On Monday."], judge=LLMJudge(ruling()), workspace=workspace, policy=Policy(confirm_done=True))
    loop.start(), workspace.inbox.answer(workspace.inbox.pending()[0].id, "retry", RULE, enforce=True)
    workspace.lessons.retire(workspace.lessons.list()[0].id)
    loop.resume_answered()
    assert [attempt.status for attempt in workspace.goals.get("t1").attempts] == ["met", "met"]


def test_a_pass_that_is_confirmed_has_a_caveat_for_a_lesson_that_cannot_be_read(make, workspace, ledger):
    loop = make(["On Monday."], judge=LLMJudge(ruling()), workspace=workspace, policy=Policy(confirm_done=True))
    loop.start()
    (workspace.path / f"marks/{ledger.capture(RULE, enforce=True).id}.yaml").write_text("<<<<<<< HEAD\nenforced: [")
    [caveat] = loop.answer("accept")["judgment"]["caveats"]
    assert "unreadable" in caveat
