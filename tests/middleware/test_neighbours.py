"""What an agent's other middleware does is never mistaken for its work. The models and judges are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware, after_agent
from langgraph.types import Command

from judgment_graph import Check
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import Driver, call, question, quick, status

SIGNED = Check("signed", lambda case: case.messages[-1].text.endswith("Ann"))


def shortened(state, in_place):
    if in_place:
        state["messages"][-1].content = "Hello."
        return None
    return {"messages": [state["messages"][-1].model_copy(update={"content": "Hello."})]}


def rewriter(mode, in_place=False):
    async def arewrite(state, runtime):
        return shortened(state, in_place)

    return after_agent(
        arewrite if mode == "async" else lambda state, runtime: shortened(state, in_place), name="Rewriter"
    )


@pytest.mark.parametrize("in_place", [False, True])
def test_middleware_that_rewrites_the_reply_after_the_verdict_is_refused(mode, in_place):
    agent = create_agent(
        ScriptedModel(["Hello. Ann"]), middleware=[rewriter(mode, in_place), JudgmentMiddleware([SIGNED])]
    )
    with pytest.raises(
        ValueError, match=r"Rewriter changed the reply after it was verified. List JudgmentMiddleware first"
    ):
        call(mode, agent, "invoke", {"goal": "Greet"})


def test_listed_first_it_judges_the_rewritten_reply(mode):
    agent = create_agent(ScriptedModel(["Hello. Ann"]), middleware=[JudgmentMiddleware([SIGNED]), rewriter(mode)])
    assert status(call(mode, agent, "invoke", {"goal": "Greet"})) == "exhausted"


def test_a_hook_that_only_looks_may_be_listed_before_it(mode):
    seen = []
    logger = after_agent(lambda state, runtime: seen.append(runtime.context), name="Logger")
    agent = create_agent(ScriptedModel(["Hello. Ann"]), middleware=[logger, JudgmentMiddleware([SIGNED])])
    assert (status(call(mode, agent, "invoke", {"goal": "Greet"}, context="c")), seen) == ("satisfied", ["c"])


def pay() -> str:
    """Pay."""
    return "Paid."


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
@pytest.mark.parametrize("decision", [{"type": "reject"}, {"type": "reject", "message": "Too much."}])
@pytest.mark.parametrize("met_anyway", [False, True])
def test_a_rejected_tool_call_blocks_a_goal_that_is_not_met_without_it(way, mode, decision, met_anyway):
    options = {
        "middleware": [HumanInTheLoopMiddleware({"pay": True})],
        "judge": ScriptedJudge([met_anyway, False, True]),
    }
    loop = Driver(way, mode, [tool_call("pay"), "I did not pay."], tools=[pay], **options)
    loop.start()
    out = loop.send(Command(resume={"decisions": [decision]}))
    if met_anyway:
        assert status(out) == "satisfied"
    else:
        assert (question(out)["cause"], "rejected its call to pay" in question(out)["reason"]) == ("blocked", True)
        assert loop.answer("retry")["judgment"]["attempts"] == 3


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
@pytest.mark.parametrize("on_failure", ["continue", lambda error: "Sorry, try later."])
def test_an_outage_that_middleware_turns_into_a_reply_is_an_outage(way, mode, on_failure):
    retry, judge = ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure=on_failure), ScriptedJudge([True])
    script = [ConnectionError("down"), ConnectionError("down"), "Done."]
    out = Driver(way, mode, script, middleware=[retry], judge=judge, policy=quick()).start()
    assert [turn["status"] for turn in out["judgment"]["history"]] == ["agent_error", "met"]
    assert ([message.text for message in out["messages"] if message.type == "ai"], len(judge.calls)) == (["Done."], 1)
