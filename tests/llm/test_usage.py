"""Tokens and dollars. The expected prices come from genai-prices itself, since list prices change."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from genai_prices import Usage, calc_price
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage

from judgment_graph import LLMJudge, Panel, goal_loop
from judgment_graph.llm.usage import metering
from judgment_graph.testing import ScriptedModel
from tests.ways import call

MET = '{"status": "met", "reason": "It greets."}'
CASE = {"goal": "Greet the user.", "messages": [("ai", "Hello.")]}


def reply(text="Hello.", model="gpt-4o-mini", provider=None, **details):
    used = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100, "input_token_details": details}
    return AIMessage(text, usage_metadata=used, response_metadata={"model_name": model, "model_provider": provider})


def listed(model="gpt-4o-mini", **cached):
    return float(calc_price(Usage(input_tokens=1000, output_tokens=100, **cached), model).total_price)


def metered(model):
    with metering() as meter:
        model.invoke("Hi")
    return meter


def test_a_goal_costs_what_its_agent_and_its_judge_do(mode):
    judge = LLMJudge(ScriptedModel([reply(MET, "claude-haiku-4-5")]))
    loop = goal_loop(create_agent(ScriptedModel([reply()])), judge=judge)
    usage = call(mode, loop, "invoke", {"goal": "Greet the user."})["judgment"]["usage"]
    assert usage["cost"] == pytest.approx(listed() + listed("claude-haiku-4-5"))


def test_a_reply_that_a_function_returns_is_priced_too():
    loop = goal_loop(lambda state: {"messages": [reply()]}, judge=lambda case: True)
    assert loop.invoke({"goal": "Greet the user."})["judgment"]["usage"]["cost"] == pytest.approx(listed())


def test_each_voter_is_priced(mode):
    voters = [LLMJudge(ScriptedModel([reply(MET)])), lambda case: bool(ScriptedModel([reply()]).invoke("Well?"))]
    assert call(mode, Panel(voters, 1.0), "invoke", CASE).usage["cost"] == pytest.approx(2 * listed())


@pytest.mark.parametrize(
    ("details", "cached"),
    [
        ({"cache_read": 800}, {"cache_read_tokens": 800}),
        ({"cache_creation": 800}, {"cache_write_tokens": 800}),
        (
            {"cache_creation": 0, "ephemeral_1h_input_tokens": 800},
            {"cache_write_tokens": 800, "cache_write_1h_tokens": 800},
        ),
    ],
)
def test_cached_tokens_have_their_own_price(details, cached):
    cost = metered(ScriptedModel([reply(model="claude-haiku-4-5", **details)])).usage["cost"]
    assert cost == pytest.approx(listed("claude-haiku-4-5", **cached))
    assert cost != pytest.approx(listed("claude-haiku-4-5"))


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (reply(model="our-own-7b"), "our-own-7b"),
        (reply(model="deepseek-chat", provider="ollama"), "deepseek-chat"),
        ("No name and no usage.", "ScriptedModel"),
    ],
)
def test_one_unknown_price_makes_the_total_unknown_and_is_named(step, name):
    with metering() as meter:
        for model in ScriptedModel([reply()]), ScriptedModel([step]), ScriptedModel([reply()]):
            model.invoke("Hi")
    assert (meter.usage["cost"], meter.unpriced) == (None, {name})


def test_a_wrapper_of_ones_own_costs_what_the_models_maker_asks():
    class Wrapper(ScriptedModel):
        model_name: str = "gpt-4o-mini"

    assert metered(Wrapper([reply(model=None)])).usage["cost"] == pytest.approx(listed())


@pytest.mark.parametrize(("step", "first"), [(reply(MET), listed()), (MET, None)], ids=["usage", "no usage"])
def test_a_verdict_from_langchains_cache_is_the_same_and_free(step, first, mode):
    judge = LLMJudge(ScriptedModel([step], cache=InMemoryCache()))
    verdicts = [call(mode, judge, "invoke", CASE) for _ in range(2)]
    assert [(verdict.status, verdict.usage["cost"]) for verdict in verdicts] == [("met", first), ("met", 0)]


def test_calls_from_many_threads_and_inner_meters_count_once_each():
    model = ScriptedModel([reply()])
    with metering() as meter, ThreadPoolExecutor(8) as pool:
        inner = [pool.submit(copy_context().run, metered, model) for _ in range(64)]
    assert {each.result().usage["total_tokens"] for each in inner} == {1100}
    assert (meter.usage["total_tokens"], meter.usage["cost"]) == (64 * 1100, pytest.approx(64 * listed()))


def test_prices_are_read_only_for_a_named_model_and_with_no_network():
    program = """
import sys
sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.getaddrinfo") and print(event))
from langchain_core.messages import AIMessage
from judgment_graph import goal_loop
for said in {}, {"model_name": "gpt-4o-mini"}:
    loop = goal_loop(lambda state: {"messages": [AIMessage("Hi", response_metadata=said)]}, judge=lambda case: True)
    print(bool(loop.invoke({"goal": "Greet."})["judgment"]["usage"]["cost"]), "genai_prices" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["False False", "True True"]


@pytest.mark.parametrize("model", ["ScriptedModel([reply])", "RunnableLambda(lambda messages: reply)"])
def test_prices_are_not_read_on_the_event_loop(model):
    program = f"""
import asyncio, sys, threading
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from judgment_graph import LLMJudge
from judgment_graph.testing import ScriptedModel
readers = set()
here = threading.current_thread
sys.addaudithook(lambda event, args: event == "import" and args[0] == "genai_prices.data" and readers.add(here()))
reply = AIMessage({MET!r}, response_metadata={{"model_name": "gpt-4o-mini"}})
verdict = asyncio.run(LLMJudge({model}).ainvoke({CASE!r}))
print(verdict.usage["cost"] > 0, len(readers), here() in readers)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True 1 False\n"
