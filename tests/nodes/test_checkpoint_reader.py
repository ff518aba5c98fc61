import asyncio
import operator
from datetime import UTC, datetime
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from typing_extensions import TypedDict

from judgment_graph import goal_loop
from judgment_graph._util import effects
from judgment_graph.nodes import checkpoint_reader
from judgment_graph.nodes.checkpoint_reader import checked_threads, read_threads
from judgment_graph.refining.collecting import collect
from judgment_graph.refining.sessions import Window
from judgment_graph.testing import ScriptedModel, tool_call
from tests.ways import WAYS, Driver, create_deep_agent, done, quick, scripted_check, thread

DECLINED, CHECK = "tool_error:pay:Error: declined", "task_failed:check failed: tests"


@tool
def pay() -> str:
    """Pay."""
    return "Error: declined"


def paying(messages):
    return "Done." if messages[-1].type == "tool" else tool_call("pay")


@pytest.fixture(params=["memory", "sqlite", "paged"])
def saver(request, tmp_path, monkeypatch):
    if request.param == "paged":
        monkeypatch.setattr(checkpoint_reader, "_FIRST_PAGE_OF_ALL", 2)
    with SqliteSaver.from_conn_string(str(tmp_path / "checkpoint_reader.db")) as sqlite:
        yield InMemorySaver() if request.param == "memory" else sqlite


def now():
    return datetime.now(UTC)


def gather(source, mode="sync", skip=None, **limits):
    window = Window(**limits)
    steps = read_threads(source, window, skip)
    return collect(effects.run(steps) if mode == "sync" else asyncio.run(effects.arun(steps)), window)


def counts(source, mode="sync", **limits):
    return {finding["key"]: finding["count"] for finding in gather(source, mode, **limits).findings}


def chat(saver, *thread_ids, build=create_agent, **options):
    agent = build(ScriptedModel([paying]), [pay], checkpointer=saver)
    for thread_id in thread_ids:
        agent.invoke({"messages": [("user", "Pay.")]}, thread(thread_id), **options)
    return agent


def loop(way, saver, *results, **policy):
    options = {"checks": [scripted_check(*results)], "policy": quick(max_attempts=1, **policy)}
    return Driver(way, "sync", [paying], saver, tools=[pay], **options)


def one_node(schema, node, saver):
    return StateGraph(schema).add_node("work", node).add_edge(START, "work").compile(checkpointer=saver)


@pytest.mark.parametrize("way", WAYS)
def test_every_goal_on_a_thread_is_counted_once(way, saver):
    driver = loop(way, saver, False, True, False, ask_human=False)
    driver.start()
    driver.start()
    between = now()
    driver.start()
    driver.start()
    assert counts(saver) == counts(driver.graph, "async") == {DECLINED: 4, CHECK: 3}
    assert counts(saver, until=between) == {DECLINED: 2, CHECK: 1}
    assert counts(saver, since=between) == {DECLINED: 2, CHECK: 2}
    assert gather(saver, since=now()).sessions == 0


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
def test_a_paused_goal_is_not_counted_again_when_a_person_ends_it(way, saver):
    driver = loop(way, saver, False)
    driver.send({"goal": "Pay.", "messages": [("user", "Please.")]})
    assert counts(saver)[CHECK] == 1
    between = now()
    driver.answer("skip")
    assert CHECK not in counts(saver, since=between)
    assert counts(saver)[CHECK] == 1


def test_a_goal_that_is_verified_after_a_retry_or_waits_to_be_confirmed_did_not_fail(saver):
    driver = loop("goal_loop", saver, False, True, confirm_done=True)
    driver.start()
    driver.answer("retry")
    assert counts(saver) == {DECLINED: 2}
    driver.answer("abort")
    assert counts(saver) == {DECLINED: 2, "task_failed:a person turned down a verified result": 1}


def test_an_agents_error_is_the_cause_of_its_goal(saver):
    Driver("goal_loop", "sync", [PermissionError("no key 12")], saver, checks=[scripted_check(True)]).start()
    assert counts(saver) == {"task_failed:PermissionError: no key <n>": 1}


@pytest.mark.parametrize("build", [create_agent, create_deep_agent])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_plain_agents(saver, build, durability):
    chat(saver, "a", "b", build=build, durability=durability)
    between = now()
    chat(saver, "a", build=build, durability=durability)
    assert [(f["count"], f["sessions"]) for f in gather(saver).findings] == [(3, ["a", "b"])]
    assert [(f["count"], f["sessions"]) for f in gather(saver, since=between).findings] == [(1, ["a"])]


def test_an_error_that_a_task_recorded_is_counted_once(saver, mode):
    inner = create_agent(ScriptedModel([RuntimeError("HTTP 500 on try 2"), "Done."]))
    graph = one_node(MessagesState, inner, saver)
    with pytest.raises(RuntimeError):
        graph.invoke({"messages": [("user", "Hi.")]}, thread())
    between = now()
    graph.invoke({"messages": [("user", "Hi.")]}, thread())
    assert counts(saver, mode) == {"task_failed:RuntimeError('HTTP 500 on try <n>')": 1}
    assert counts(saver, mode, since=between) == {}


def test_only_conversations_that_are_read_use_up_the_window(saver, mode, caplog):
    class Other(TypedDict, total=False):
        note: str

    class Numbers(TypedDict):
        messages: Annotated[list[int], operator.add]

    chat(saver, "test-old", "a", "b", "test-new", "c", "own")
    one_node(Other, lambda state: {"note": "x"}, saver).invoke({}, thread("learning"))
    one_node(Numbers, lambda state: {"messages": [1]}, saver).invoke({"messages": []}, thread("numbers"))
    collected = gather(saver, mode, skip="own", last_sessions=2, exclude=("test-",))
    assert (collected.findings[0]["sessions"], collected.sessions, collected.excluded) == (["c", "b"], 2, 1)
    assert "'numbers' is left out" in caplog.text


def test_old_messages_stay_old_when_the_history_is_trimmed(saver):
    agent = chat(saver, "t1")
    between = now()
    agent.update_state(thread(), {"messages": [RemoveMessage(agent.get_state(thread()).values["messages"][0].id)]})
    chat(saver, "t1")
    assert counts(saver, since=between) == {DECLINED: 1}


def test_a_history_of_tuples_with_snapshots(saver):
    def add(history, writes):
        return add_messages(history, [message for write in writes for message in write])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add, snapshot_frequency=5)]

    graph = one_node(State, lambda state: {"messages": [("ai", "Hm.")]}, saver)
    for _ in range(4):
        between = now()
        graph.invoke({"messages": [("user", "Where is my order?")]}, thread())
    assert counts(saver) == {"repetition": 3}
    assert counts(saver, since=between) == {"repetition": 1}


def test_an_async_saver_is_read_on_its_loop_and_from_another_thread(tmp_path):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "checkpoint_reader.db")) as saver:
            graph = goal_loop(done, [scripted_check(False)], policy=quick(ask_human=False), checkpointer=saver)
            for thread_id in "ab":
                await graph.ainvoke({"goal": "Go."}, thread(thread_id))
            window = Window(last_sessions=1)
            awaited = await effects.arun(read_threads(saver, window))
            return awaited, await asyncio.to_thread(effects.run, read_threads(graph, window))

    for [session] in asyncio.run(main()):
        assert (session.id, [fault.cause for fault in session.faults]) == ("b", ["check failed: tests"])
        assert isinstance(session.messages[-1], AIMessage)


def test_a_short_window_does_not_read_the_whole_database(tmp_path, monkeypatch):
    with SqliteSaver.from_conn_string(str(tmp_path / "checkpoint_reader.db")) as saver:
        chat(saver, *map(str, range(20)))
        between = now()
        chat(saver, "new")
        listed, list_all = [], saver.list
        monkeypatch.setattr(checkpoint_reader, "_FIRST_PAGE_OF_ALL", 8)
        monkeypatch.setattr(saver, "list", lambda *a, **k: (listed.append(c) or c for c in list_all(*a, **k)))
        assert counts(saver, last_sessions=1) == counts(saver, since=between) == {DECLINED: 1}
        assert len(listed) == 16


@pytest.mark.parametrize("source", ["checkpoint_reader.db", None, create_agent(ScriptedModel(["Hi."]))])
def test_a_source_needs_a_checkpointer(source):
    with pytest.raises(TypeError, match="threads must be a checkpointer"):
        checked_threads(source)
