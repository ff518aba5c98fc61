"""Limits that hold within an attempt. The models are scripted."""

import asyncio
import threading
import time

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from judgment_graph import LLMJudge, goal_loop
from judgment_graph._util import effects
from judgment_graph.agents import supervision
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.deadlines import hold_deadlines
from tests.ways import Driver, call, create_deep_agent, question, quick, status
from tests.worker import wait_until

PRICED = "gpt-4o"


def billed(reply, model=PRICED, tokens=100_000):
    reply = reply if isinstance(reply, AIMessage) else AIMessage(reply)
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    return reply.model_copy(update={"usage_metadata": usage, "response_metadata": {"model_name": model}})


def look() -> str:
    """Look again."""
    return "Nothing yet."


def is_valid(messages):
    calls = [call["id"] for message in messages for call in getattr(message, "tool_calls", [])]
    return calls == [message.tool_call_id for message in messages if message.type == "tool"]


@pytest.fixture(params=["goal_loop", "middleware", "nodes"])
def make(request, mode):
    return lambda script, **options: Driver(request.param, mode, script, **{"judge": ScriptedJudge([True]), **options})


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(supervision, "LONGEST_GRACE", 0.1)
    monkeypatch.setattr(supervision, "_UNSTOPPED", {})


@pytest.mark.parametrize(
    ("limit", "said"),
    [({"max_tokens": 250_000, "hard_limits": True}, "250,000 tokens"), ({"max_cost": 0.6}, "$0.6")],
)
def test_a_runaway_tool_loop_stops_at_its_next_call_and_a_retry_grants_the_budget_again(make, limit, said):
    retries = [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)]
    loop = make([billed(tool_call("look"))], tools=[look], middleware=retries, policy=quick(**limit))
    out = loop.start()
    assert (question(out)["cause"], loop.turns, is_valid(out["messages"])) == ("exhausted", 3, True)
    assert said.replace(",", "") in question(out)["reason"].replace(",", "")
    assert (out["judgment"]["attempts"], out["judgment"]["usage"]["cost"]) == (1, pytest.approx(0.75))
    assert (status(loop.answer("retry")), loop.turns, is_valid(loop.model.calls[-1])) == ("awaiting_human", 6, True)


def test_a_budget_holds_across_the_agents_own_interrupts(make):
    approval, policy = HumanInTheLoopMiddleware({"look": True}), quick(max_cost=0.6, ask_human=False)
    loop = make([billed(tool_call("look"))] * 9 + ["Done."], tools=[look], middleware=[approval], policy=policy)
    out = loop.start()
    while "__interrupt__" in out:
        out = loop.send(Command(resume={"decisions": [{"type": "approve"}]}))
    assert (status(out), loop.turns, out["judgment"]["usage"]["cost"]) == ("exhausted", 3, pytest.approx(0.75))


def test_a_summarizers_calls_are_paid_for(make):
    summarizer = ScriptedModel([billed("So far, nothing.")])
    summaries = SummarizationMiddleware(summarizer, trigger=("messages", 4), keep=("messages", 2))
    loop = make([billed(tool_call("look"))] * 3 + [billed("Done.")], tools=[look], middleware=[summaries])
    assert loop.start()["judgment"]["usage"]["cost"] == pytest.approx(0.25 * (4 + len(summarizer.calls)))
    assert summarizer.calls


def test_so_are_those_of_a_deep_agents_summarizer_which_wraps_the_middleware(mode):
    model = ScriptedModel([billed("Done.", tokens=1000)], profile={"max_input_tokens": 10_000})
    history = [(role, "word " * 500) for _ in range(12) for role in ("user", "ai")]
    agent = create_deep_agent(model, middleware=[JudgmentMiddleware(judge=ScriptedJudge([True]))])
    out = call(mode, agent, "invoke", {"goal": "Finish", "messages": history})
    assert (len(model.calls), out["judgment"]["usage"]["input_tokens"]) == (2, 2000)


def test_without_hard_limits_an_attempt_runs_to_its_end(make):
    loop = make([billed(tool_call("look"))] * 4 + ["Done."], tools=[look], policy=quick(max_tokens=10))
    assert (status(loop.start()), loop.turns) == ("satisfied", 5)


def test_hard_seconds_stop_the_call_after_a_slow_one(make):
    def wait() -> str:
        """Wait."""
        time.sleep(0.3)
        return "Waited."

    loop = make([tool_call("wait")], tools=[wait], policy=quick(max_seconds=0.3, hard_limits=True))
    out = loop.start()
    assert ("time budget" in question(out)["reason"], loop.turns <= 1, is_valid(out["messages"])) == (True, True, True)


def test_the_models_of_tools_that_run_together_share_one_budget(make):
    inner = ScriptedModel([billed("More.")])

    def research() -> str:
        """Ask a model without end."""
        while True:
            inner.invoke("Go on.")

    three = AIMessage("", tool_calls=[{"name": "research", "args": {}, "id": f"c{n}"} for n in range(3)])
    out = make([billed(three, tokens=1)], tools=[research], policy=quick(max_cost=2.5)).start()
    assert (question(out)["cause"], is_valid(out["messages"])) == ("exhausted", True)
    assert 10 <= len(inner.calls) <= 12


def test_max_cost_names_a_model_that_has_no_price(make):
    loop = make([billed(tool_call("look"), "our-own-7b")], tools=[look], policy=quick(max_cost=5))
    with pytest.raises(ValueError, match=r"max_cost.*our-own-7b"):
        loop.start()
    assert loop.turns == 1


def test_max_cost_names_a_judge_that_has_no_price(mode):
    judge = LLMJudge(ScriptedModel([billed('{"status": "unmet", "reason": "No."}', "our-own-7b")]))
    with pytest.raises(ValueError, match=r"max_cost.*our-own-7b"):
        Driver("goal_loop", mode, [billed("Done.")], judge=judge, policy=quick(max_cost=5)).start()


def test_a_timeout_spends_an_attempt_and_the_next_starts_only_when_the_work_has_stopped(make, monkeypatch):
    log, began, timed_out, has_stopped = [], threading.Event(), threading.Event(), effects.has_stopped
    hold_deadlines(monkeypatch, lambda: began.is_set() and not log)
    monkeypatch.setattr(effects, "has_stopped", lambda *given: timed_out.set() or has_stopped(*given))

    def slow() -> str:
        """Take too long."""
        began.set()
        assert timed_out.wait(60)
        time.sleep(0.3)
        log.append("tool ended")
        return "Late."

    def finish(messages):
        log.append("model asked")
        return "Done."

    loop = make([tool_call("slow"), finish], tools=[slow], policy=quick(attempt_timeout=1))
    out = loop.start()
    assert [turn["status"] for turn in out["judgment"]["history"]] == ["agent_error", "met"]
    assert (log, "timed out" in loop.last_told(), is_valid(out["messages"])) == (
        ["tool ended", "model asked"],
        True,
        True,
    )


def test_the_timeout_is_for_the_whole_attempt_and_not_for_each_call(make):
    def step() -> str:
        """Take a while."""
        time.sleep(0.05)
        return "Go on."

    out = make([tool_call("step")], tools=[step], policy=quick(attempt_timeout=0.3, max_attempts=2)).start()
    assert (question(out)["cause"], out["judgment"]["attempts"], is_valid(out["messages"])) == ("exhausted", 2, True)


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_async_work_is_cancelled(way, monkeypatch):
    began, cancelled = [], []
    hold_deadlines(monkeypatch, lambda: began and not cancelled)

    async def hang() -> str:
        """Never return."""
        began.append(True)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    options = {"judge": ScriptedJudge([True]), "policy": quick(attempt_timeout=1)}
    out = Driver(way, "async", [tool_call("hang"), "Done."], tools=[hang], **options).start()
    assert (status(out), out["judgment"]["attempts"], cancelled) == ("satisfied", 2, [True])


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_work_that_will_not_stop_blocks_the_goal_and_even_a_retry_does_not_overlap_it(
    way, mode, short_grace, monkeypatch
):
    release, started = threading.Event(), []
    hold_deadlines(monkeypatch, lambda: started and not release.is_set())

    def stuck() -> str:
        """Hang."""
        started.append(True)
        return str(release.wait(60))

    async def story():
        options = {"judge": ScriptedJudge([True]), "policy": quick(attempt_timeout=1)}
        loop = Driver(way, "sync", [tool_call("stuck"), "Done."], tools=[stuck], **options)
        if mode == "async":
            loop.send = lambda input, *_: loop.graph.ainvoke(input, {"configurable": {"thread_id": "t1"}})

        async def result(of):
            return await of if mode == "async" else of

        try:
            for out in (await result(loop.start()), await result(loop.answer("retry"))):
                assert (question(out)["cause"], "may still be running" in question(out)["reason"]) == ("blocked", True)
            assert (loop.turns, started) == (1, [True])
        finally:
            release.set()
        [unstopped] = supervision._UNSTOPPED.values()
        await asyncio.to_thread(wait_until, lambda: not any(work.running() for work in unstopped))
        assert (status(await result(loop.answer("retry"))), loop.turns) == ("satisfied", 2)

    asyncio.run(story())


def test_a_graph_that_calls_no_model_is_stopped_between_its_steps(mode):
    graph = StateGraph(MessagesState).add_node("spin", lambda state: time.sleep(0.02)).add_edge(START, "spin")
    agent, policy = graph.add_edge("spin", "spin").compile(), quick(attempt_timeout=0.1, max_attempts=1)
    judgment = call(mode, goal_loop(agent, judge=ScriptedJudge([True]), policy=policy), "invoke", {"goal": "Go"})[
        "judgment"
    ]
    assert (judgment["status"], "was stopped" in judgment["reason"]) == ("exhausted", True)
