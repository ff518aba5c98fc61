"""Errors and bad input, in every way in and both modes. The models are scripted."""

import threading
import time

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from judgment_graph import Check, LLMJudge, Policy
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import HttpError, question, quick, scripted_check, status

MET = {"satisfied": True, "reason": "It is all there."}
ALONE = {"ask_human": False}


def test_a_judges_outage_spends_nothing_and_never_reaches_the_agent(make):
    model = ScriptedModel([ConnectionError("gateway-7 is down")] * 3 + [MET])
    loop = make(judge=LLMJudge(model, backoff_seconds=0))
    asked = question(loop.start())
    assert (asked["cause"], loop.turns, len(model.calls)) == ("judge_error", 1, 3)
    assert "gateway-7" in asked["reason"]
    assert status(loop.answer("retry")) == "satisfied"
    assert "gateway-7" not in loop.told()


def test_a_check_that_crashes_is_not_the_agents_failure(make):
    judge = ScriptedJudge([True])
    loop = make(checks=[Check("tests", lambda case: 1 / 0)], judge=judge, policy=Policy(**ALONE))
    out = loop.start()
    assert (status(out), loop.turns, judge.calls) == ("judge_error", 1, [])
    assert "ZeroDivisionError" in out["judgment"]["reason"]


def test_a_rate_limit_spends_no_attempt_and_adds_no_message(make):
    loop = make(
        [HttpError(429), HttpError(429, 0.001), "Done."], judge=ScriptedJudge([True]), policy=quick(max_attempts=1)
    )
    out = loop.start()
    assert (status(out), out["judgment"]["attempts"]) == ("satisfied", 1)
    assert [message.text for message in out["messages"]] == ["Write the report.", "Done."]


def test_endless_rate_limits_are_bounded(make):
    loop = make([HttpError(429, 0)], judge=ScriptedJudge([True]), policy=quick(max_waits=3, **ALONE))
    assert (status(loop.start()), loop.turns) == ("exhausted", 4)


def test_a_permanent_error_aborts_unjudged(make):
    judge = ScriptedJudge([True])
    loop = make([HttpError(401)], judge=judge)
    out = loop.start()
    assert (status(out), loop.turns, judge.calls) == ("aborted", 1, [])
    assert "401" in out["judgment"]["reason"]


def test_what_the_agent_wrote_before_an_error_is_kept(make):
    @tool
    def look() -> str:
        """Look."""
        return "a view"

    script = [tool_call("look"), ConnectionError("reset"), "Done."]
    loop = make(script, tools=[look], judge=ScriptedJudge([True]), policy=quick())
    out = loop.start()
    assert [entry["status"] for entry in out["judgment"]["history"]] == ["agent_error", "met"]
    assert [message.type for message in out["messages"]] == ["human", "ai", "tool", "human", "ai"]
    assert "a view" in loop.told()


def test_a_tool_that_raises_goes_to_the_policy_and_leaves_no_open_call(make):
    @tool
    def fetch() -> str:
        """Fetch."""
        raise TimeoutError("no route")

    loop = make([tool_call("fetch"), "Done."], tools=[fetch], judge=ScriptedJudge([True]), policy=quick())
    out = loop.start()
    assert [entry["status"] for entry in out["judgment"]["history"]] == ["agent_error", "met"]
    call, result = out["messages"][1:3]
    assert (result.tool_call_id, result.status) == (call.tool_calls[0]["id"], "error")
    assert "no route" in loop.last_told()


def test_an_error_on_a_turn_with_no_goal_is_raised(make):
    with pytest.raises(ConnectionError):
        make([ConnectionError()], judge=ScriptedJudge([True])).send({"messages": [("user", "Hi")]})


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"goal": " \n"}, "blank"),
        ({"goal": "x" * 20_001}, "20,000"),
        ({"goal": "Write.", "criteria": ["Fine.", " "]}, "criteria is blank"),
        ({"criteria": ["Short."]}, "goal is blank"),
    ],
)
def test_bad_input_is_refused_before_the_agent_runs(make, input, cause):
    loop = make(judge=ScriptedJudge([True]))
    with pytest.raises(ValueError, match=cause):
        loop.send(input)
    assert loop.turns == 0
    assert status(loop.start("x" * 20_000, criteria=[])) == "satisfied"


def test_an_empty_thread_id_is_refused(make):
    loop = make(judge=ScriptedJudge([True]))
    with pytest.raises(ValueError, match="thread_id"):
        loop.start(thread_id="")
    assert loop.turns == 0


def test_a_loop_that_could_verify_nothing_is_refused(make):
    for checks in (None, [scripted_check(True, required=False)]):
        with pytest.raises(ValueError, match="no required check and no judge"):
            make(checks=checks)


def test_a_context_overflow_aborts(make):
    assert status(make([ContextOverflowError()], judge=ScriptedJudge([True])).start()) == "aborted"


def test_a_tool_that_finished_keeps_its_result_when_another_raises(make):
    paid = threading.Event()

    def pay() -> str:
        """Pay."""
        paid.set()
        return "paid"

    def fetch() -> str:
        """Fetch."""
        assert paid.wait(60)
        time.sleep(0.3)
        raise TimeoutError

    both = AIMessage("", tool_calls=[*tool_call("pay").tool_calls, *tool_call("fetch").tool_calls])
    out = make([both, "Done."], tools=[pay, fetch], judge=ScriptedJudge([True]), policy=quick()).start()
    assert {m.name: m.status for m in out["messages"] if m.type == "tool"} == {"pay": "success", "fetch": "error"}
