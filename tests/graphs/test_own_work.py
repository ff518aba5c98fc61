"""Only this goal's work counts, and a pass says what it leaves open. The models are scripted."""

import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from judgment_graph import Check, LLMJudge, Panel, Policy, Verdict, goal_loop
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState, decide_node, goal_node, judge_node
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.review import serving
from tests.ways import chain, done, question, scripted_check, status, thread

MET = {"status": "met", "reason": "It is there."}
QUOTING = MET | {"affirm_evidence": ["`41 passed`"]}
ONCE = Policy(max_attempts=1, ask_human=False)


def parts(model):
    """The background in the judge's last request, and the rest."""
    text = model.calls[-1][-1].text
    found = re.search(r"<background>(.*)</background>", text, re.S)
    return (found[1], text.replace(found[0], "")) if found else ("", text)


def line(*nodes, schema=JudgmentState):
    graph = StateGraph(schema).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(checkpointer=InMemorySaver())


def test_an_earlier_goal_is_background_and_supplies_no_quotation(make):
    model = ScriptedModel([QUOTING])
    loop = make(["Fixed A: 41 passed.", "Fixed B."], judge=LLMJudge(model, require_evidence=True), policy=ONCE)
    assert status(loop.start("Fix A.")) == "satisfied"
    assert "<background>" not in model.calls[-1][-1].text
    assert status(loop.start("Fix B.", messages=[HumanMessage("Now B, please.")])) == "judge_error"
    background, own = parts(model)
    assert ("41 passed" in background, "41 passed" in own) == (True, False)
    assert "<user>Now B, please.</user>\n<agent>Fixed B.</agent>" in own


def test_an_earlier_reply_is_not_this_goals_best_or_last():
    replies = iter([[AIMessage("A is fixed.")], []])
    options = {"policy": Policy(max_attempts=1), "checkpointer": InMemorySaver()}
    loop = goal_loop(lambda state: {"messages": next(replies)}, [scripted_check(True, False)], **options)
    loop.invoke({"goal": "Fix A."}, thread())
    asked = question(loop.invoke({"goal": "Fix B."}, thread()))
    assert (asked["last_reply"], asked["best"].get("reply")) == ("", None)


def test_a_history_that_the_caller_sends_is_background_too():
    model = ScriptedModel([MET])
    history = [("user", "Fix A."), ("ai", "41 passed."), ("user", "Now B.")]
    goal_loop(done, judge=LLMJudge(model)).invoke({"goal": "Fix B.", "messages": history})
    assert parts(model)[0] == "\n<user>Fix A.</user>\n<agent>41 passed.</agent>\n"


@pytest.mark.parametrize("summary", [HumanMessage, SystemMessage])
@pytest.mark.parametrize("kept", [slice(0), slice(2), slice(-1, None)])
def test_a_rewritten_history_does_not_pass_earlier_work_off_as_new(summary, kept):
    def agent(state):
        if state["judgment"]["goal"] == "Fix A.":
            return {"messages": [AIMessage("41 passed."), *(AIMessage(f"Step {n}.") for n in range(20))]}
        left = sorted(
            [summary("Earlier, 41 passed."), *state["messages"][kept]], key=lambda m: kept.stop == 2 and not m.id
        )
        return {"messages": [RemoveMessage("__remove_all__"), *left, AIMessage("Fixed B.")]}

    model = ScriptedModel([MET])
    loop = line(goal_node(), agent, judge_node(LLMJudge(model)), decide_node())
    for goal in ("Fix A.", "Fix B."):
        loop.invoke({"goal": goal}, thread())
    background, own = parts(model)
    assert ("41 passed" in background, "41 passed" in own, "<agent>Fixed B." in own) == (True, False, True)


@pytest.mark.parametrize("goals", [1, 2])
def test_a_summary_is_the_agents_claim_and_is_background_if_it_may_tell_of_earlier_goals(goals):
    def look(page: int) -> str:
        """Read a page."""
        return f"page {page} is fine"

    model = ScriptedModel([MET])
    summarize = SummarizationMiddleware(ScriptedModel(["Signed off."]), trigger=("messages", 6), keep=("messages", 2))
    script = ["Done."] * (goals - 1) + [*(tool_call("look", page=n) for n in range(6)), "Done."]
    middleware = [JudgmentMiddleware(judge=LLMJudge(model)), summarize]
    agent = create_agent(ScriptedModel(script), [look], middleware=middleware, checkpointer=InMemorySaver())
    for number in range(goals):
        agent.invoke({"goal": f"Goal {number}."}, thread())
    assert re.search(r'<agent summary="yes">[^<]*Signed off', parts(model)[2 - goals])
    assert "page 5 is fine" in parts(model)[1]


def test_a_transcript_that_comes_with_the_goal_is_the_work_when_no_agent_runs():
    model = ScriptedModel([QUOTING])
    loop = line(goal_node(), judge_node(LLMJudge(model, require_evidence=True)), decide_node(ONCE))
    ends = [
        status(loop.invoke({"goal": "Fix it.", "messages": [("user", "Go."), ("ai", reply)]}, thread()))
        for reply in ("41 passed.", "Trust me.")
    ]
    assert ends == ["satisfied", "judge_error"]


class Query(JudgmentState):
    sql: str


def test_a_model_that_would_see_no_work_is_not_asked():
    def run(judge, **options):
        nodes = goal_node(), lambda state: {"sql": "SELECT 1"}, judge_node(judge, **options), decide_node(ONCE)
        return line(*nodes, schema=Query).invoke({"goal": "Write it.", "messages": ["Hello."]}, thread())["judgment"]

    model = ScriptedModel([MET])
    unseen = run(LLMJudge(model))
    assert (unseen["status"], "evidence=" in unseen["reason"], model.calls) == ("judge_error", True, [])
    assert "evidence=" in run(Panel([LLMJudge(model, name=name) for name in "ab"]))["reason"]
    assert "evidence=" in run(LLMJudge(model).with_retry())["reason"]
    assert run(LLMJudge(model), evidence=lambda case: {"sql": case.state["sql"]})["status"] == "satisfied"
    assert run(lambda case: "SELECT" in case.state["sql"])["status"] == "satisfied"


def test_a_clean_pass_has_no_caveat_however_long_the_transcript(make):
    call = AIMessage("", tool_calls=[{"name": "read", "args": {}, "id": "1"}])
    work = [call, ToolMessage("log line\n" * 9000, tool_call_id="1"), AIMessage("A long answer. " * 350)]
    judge = LLMJudge(ScriptedModel([MET]))
    assert goal_loop(lambda s: {"messages": work}, judge=judge).invoke({"goal": "Go."})["judgment"]["caveats"] == []
    loop = make(judge=ScriptedJudge([True]), policy=Policy(ask_on_caveat=True))
    assert status(loop.start(criteria=["It is short."])) == "satisfied"


@pytest.mark.parametrize("options", [{}, {"window": 6}])
def test_work_that_was_cut_to_fit_is_a_caveat(options):
    def caveats(reply, **work):
        judge = LLMJudge(ScriptedModel([MET]), **options)
        loop = goal_loop(lambda state: {"messages": [("ai", reply)]}, judge=judge, evidence=lambda case: work)
        return loop.invoke({"goal": "Go."})["judgment"]["caveats"]

    long = "word " * 9000
    assert caveats("Done.", small="whole", report=long)[0].endswith("cut to fit: report.")
    assert caveats(long)[0].endswith("cut to fit: the final reply.")
    assert caveats(long, small="whole") == []


def test_criteria_with_no_judge_are_a_caveat_and_do_not_count_as_passed(make):
    loop = make(checks=[scripted_check(False, True)], policy=Policy(max_attempts=1))
    assert question(loop.start())["caveats"] == []
    judgment = loop.answer("edit", criteria=["It rhymes.", "It is short."])["judgment"]
    assert (judgment["status"], judgment["best"]["passed"], judgment["best"]["total"]) == ("satisfied", 1, 3)
    assert judgment["caveats"] == ["There is no judge, so nobody read the criteria: It rhymes.; It is short."]


@pytest.mark.parametrize("order", [1, -1])
def test_judge_nodes_in_a_row_pool_their_caveats_and_one_judge_reads_the_criteria(order):
    judges = [judge_node(checks=[scripted_check(True)]), judge_node(lambda case: Verdict("met", caveats=["A guess."]))]
    out = chain(goal_node(), done, *judges[::order], decide_node()).invoke({"goal": "Go.", "criteria": ["Short."]})
    assert out["judgment"]["caveats"] == ["A guess."]


def test_ask_on_caveat_puts_a_failed_optional_check_to_a_person(make):
    checks = [scripted_check(True), scripted_check(False, False, True, name="lint", required=False)]
    loop, said = make(checks=checks, policy=Policy(ask_on_caveat=True)), "The optional check 'lint' failed."
    out = loop.start()
    assert (question(out)["cause"], question(out)["caveats"]) == ("confirm", [said])
    assert f"Caveat: {said}" in out["__interrupt__"][0].value["action_requests"][0]["description"]
    judgment = loop.answer("accept")["judgment"]
    assert (judgment["status"], judgment["caveats"]) == ("satisfied", [said])
    assert status(loop.start()) == "awaiting_human"
    judgment = loop.answer("retry")["judgment"]
    assert (judgment["status"], judgment["caveats"]) == ("satisfied", [])


def test_the_page_shows_caveats(workspace):
    checks = [scripted_check(True), Check("spelling", lambda case: 1 / 0, required=False)]
    loop = goal_loop(done, checks, policy=Policy(ask_on_caveat=True), workspace=workspace, checkpointer=InMemorySaver())
    asked = question(loop.invoke({"goal": "Go."}, thread()))
    with serving(workspace) as client:
        assert "Not verified The optional check 'spelling' could not run." in client.read(f"/questions/{asked['id']}")
