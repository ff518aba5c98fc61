"""What is particular to each way in. The models are scripted."""

import asyncio
import operator
import sqlite3
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, after_agent, before_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, Send
from pydantic import BaseModel

import judgment_graph as jg
from judgment_graph import Check, Policy, ResumeFailed, StorageError, goal_loop
from judgment_graph._util import current_run
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState, agent_node, decide_node, goal_node, judge_node, route
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import (
    build,
    call,
    chain,
    costing,
    create_deep_agent,
    done,
    question,
    quick,
    scripted_check,
    status,
    thread,
    wire,
)


async def done_later(state):
    await asyncio.sleep(0)
    return {"messages": [("ai", "Done.")]}


def appending(state):
    state["messages"].append(AIMessage("Done."))
    return state


AGENTS = {
    "new only": done,
    "all": lambda state: {"messages": [*state["messages"], AIMessage("Done.")]},
    "all, without ids": lambda state: {"messages": convert_to_openai_messages([*state["messages"], ("ai", "Done.")])},
    "in place": appending,
    "async": done_later,
    "runnable": RunnableLambda(done),
    "with config": lambda state, config: done(config["configurable"]["thread_id"]),
    "forging": lambda state: done(state) | {"judgment": {"status": "satisfied"}, "goal": "Nothing."},
}


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
@pytest.mark.parametrize("shape", [goal_loop, lambda agent, **kw: wire(JudgmentState, agent_node(agent), **kw)])
def test_any_kind_of_agent_adds_each_message_once(mode, shape, agent):
    loop = shape(agent, judge=ScriptedJudge([False, True]))
    out = call(mode, loop, "invoke", {"goal": "Go.", "messages": [("user", "Hello")]}, thread())
    assert [message.type for message in out["messages"]] == ["human", "ai", "human", "ai"]
    assert (out["judgment"]["attempts"], out["goal"]) == (2, "")


def test_an_agent_of_the_wrong_shape_is_named():
    with pytest.raises(TypeError, match="create_agent"):
        goal_loop(ScriptedModel(["Hi"]), judge=lambda case: True)
    with pytest.raises(TypeError, match="must return"):
        goal_loop(lambda state: "Done.", judge=lambda case: True).invoke({"goal": "Go."})
    with pytest.raises(TypeError, match=r"LLMJudge\(model\)"):
        goal_loop(done, judge=ScriptedModel(["Hi"]))


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
@pytest.mark.parametrize("bad", [{"goal": ""}, {"goal": 7}, {"goal": "Go.", "criteria": "Short."}])
def test_refused_input_does_not_haunt_the_next_turn(way, bad):
    loop = build(way, ScriptedModel(["Done."]), judge=lambda case: True, checkpointer=InMemorySaver())
    with pytest.raises(ValueError, match=r"goal|criteria"):
        loop.invoke(bad, thread())
    assert status(loop.invoke({"messages": [("user", "Hi")]}, thread())) == "unjudged"
    assert status(loop.invoke({"goal": "Go."}, thread())) == "satisfied"
    with pytest.raises(ValueError, match="blank"):
        loop.invoke({"goal": ""}, thread())


def test_agent_node_shares_other_keys_and_checks_can_read_them():
    class State(JudgmentState):
        drafts: Annotated[int, operator.add]

    def enough(case):
        with pytest.raises(TypeError):
            case.state["drafts"] = 9
        return case.state["drafts"] == 3, case.state["drafts"]

    loop = wire(State, agent_node(lambda state: done(state) | {"drafts": 1}), checks=[Check("enough", enough)])
    out = loop.invoke({"goal": "Go."})
    assert (status(out), out["drafts"]) == ("satisfied", 3)


def test_an_agent_that_rewrites_its_history_still_sees_the_goal():
    def forget(state):
        seen.append([message.text for message in state["messages"]])
        return {"messages": [*(RemoveMessage(m.id) for m in state["messages"][:-1]), AIMessage("Done.")]}

    seen = []
    agent = StateGraph(MessagesState).add_node(forget).add_edge(START, "forget").compile()
    out = wire(JudgmentState, agent_node(agent), judge=ScriptedJudge([False, False, True])).invoke({"goal": "Sing."})
    assert len(out["messages"]) == 2
    assert all("Sing." in texts[0] for texts in seen)


def test_a_users_own_agent_node_is_counted_too():
    loop = wire(JudgmentState, lambda state: {"messages": [costing(100)]}, judge=ScriptedJudge([False, True]))
    usage = loop.invoke({"goal": "Go."})["judgment"]["usage"]
    assert usage["total_tokens"] == 200
    assert usage["seconds"] > 0


def test_a_second_judge_node_cannot_overrule_the_first():
    judge = ScriptedJudge([False, True])
    checks = judge_node(checks=[scripted_check(False, True)])
    judgment = chain(goal_node(), done, checks, judge_node(judge), decide_node()).invoke({"goal": "Go."})["judgment"]
    assert [entry["status"] for entry in judgment["history"]] == ["unmet", "unmet", "met"]
    assert (judgment["attempts"], len(judge.calls), len(judgment["verdict"]["checks"])) == (3, 2, 1)


def test_a_miswired_graph_says_what_is_missing(tmp_path):
    with pytest.raises(ValueError, match="judge_node between"):
        chain(goal_node(), done, decide_node()).invoke({"goal": "Go."})
    with pytest.raises(ValueError, match="goal_node first"):
        chain(done, done, judge_node(lambda case: True)).invoke({"goal": "Go."})
    unchanged = judge_node(checks=[Check.unchanged("*", cwd=tmp_path)])
    assert (
        "goal_node too"
        in chain(goal_node(), done, unchanged, decide_node()).invoke({"goal": "Go."})["judgment"]["reason"]
    )


def test_a_checkpointer_is_detected_and_a_thread_id_is_not_mistaken_for_one():
    graph = StateGraph(dict).add_node("look", lambda state: {"found": bool(current_run.checkpointer())})
    graph.add_edge(START, "look")
    assert graph.compile(checkpointer=InMemorySaver()).invoke({}, thread()) == {"found": True}
    assert graph.compile().invoke({}, thread()) == {"found": False}


def test_a_deep_agents_subagents_have_goals_of_their_own(mode, workspace):
    @before_agent(state_schema=JudgmentMiddleware.state_schema)
    def give_goal(state, runtime):
        return {"goal": "The subagent's goal."}

    sub_judge, judge = ScriptedJudge([True]), ScriptedJudge(["blocked", True])
    subagent = {
        "name": "helper",
        "description": "Helps.",
        "system_prompt": "Help.",
        "model": ScriptedModel([costing(1000, "Helped.")]),
        "middleware": [give_goal, JudgmentMiddleware(judge=sub_judge, name="helper")],
    }
    calls = tool_call("task", description="Help me.", subagent_type="helper").tool_calls * 2
    model = ScriptedModel([costing(10).model_copy(update={"tool_calls": calls}), costing(10)])
    middleware = JudgmentMiddleware(judge=judge, workspace=workspace)
    agent = create_deep_agent(model, subagents=[subagent], middleware=[middleware], checkpointer=InMemorySaver())

    asked = question(call(mode, agent, "invoke", {"goal": "The parent's goal."}, thread()))
    shown = {state.values.get("judgment", {}).get("goal") for state in agent.get_state_history(thread())}
    assert shown == {"The parent's goal.", None}
    assert [case.goal for case in sub_judge.calls] == ["The subagent's goal."] * 2
    workspace.inbox.answer(asked["id"], "retry")
    judgment = call(mode, jg, "resume_answered", agent, workspace)["t1"]["judgment"]
    assert (judgment["status"], judgment["goal"], judgment["attempts"]) == ("satisfied", "The parent's goal.", 2)
    assert judgment["usage"]["total_tokens"] == 2030


def test_a_subagents_question_is_resumed_through_its_parent(workspace):
    inner = goal_loop(done, judge=ScriptedJudge(["blocked", True]), workspace=workspace, name="inner")

    @tool
    def delegate() -> str:
        """Hand it on."""
        return inner.invoke({"goal": "Inner."})["judgment"]["status"]

    model = ScriptedModel([tool_call("delegate"), "Done."])
    agent = build("middleware", model, [delegate], judge=lambda case: True, checkpointer=InMemorySaver())
    workspace.inbox.answer(question(agent.invoke({"goal": "Outer."}, thread()))["id"], "retry")
    out = jg.resume_answered(agent, workspace)["t1"]
    assert (status(out), out["messages"][2].text) == ("satisfied", "satisfied")


def test_the_gate_works_after_a_direct_tool_and_keeps_a_structured_response():
    class Report(BaseModel):
        title: str

    @tool(return_direct=True)
    def finish() -> str:
        """Finish."""
        return "finished"

    for script, options in (
        ([tool_call("finish")], {}),
        ([tool_call("Report", title="Q3")], {"response_format": Report}),
    ):
        model, middleware = ScriptedModel(script), JudgmentMiddleware(judge=ScriptedJudge([False, "blocked"]))
        agent = create_agent(model, [finish], middleware=[middleware], checkpointer=InMemorySaver(), **options)
        assert question(agent.invoke({"goal": "Go."}, thread()))["attempts"] == 2
        out = agent.invoke(Command(resume={"action": "accept"}), thread())
        assert (status(out), len(model.calls)) == ("accepted", 2)
    assert Report.model_validate(out["structured_response"]).title == "Q3"


def test_middleware_listed_later_handles_errors_first():
    model = ScriptedModel([ConnectionError(), "Done."])
    agent = build("middleware", model, middleware=[ModelRetryMiddleware(initial_delay=0)], judge=lambda case: True)
    assert agent.invoke({"goal": "Go."})["judgment"]["attempts"] == 1


def test_a_turn_that_other_middleware_cuts_short_does_not_show_the_last_result():
    @before_agent(can_jump_to=["end"])
    def guard(state, runtime):
        return {"jump_to": "end"} if state.get("goal") == "Forbidden." else None

    stack = [guard, JudgmentMiddleware(judge=lambda case: True)]
    agent = create_agent(ScriptedModel(["Done."]), middleware=stack, checkpointer=InMemorySaver())
    assert status(agent.invoke({"goal": "Go."}, thread())) == "satisfied"
    assert status(agent.invoke({"goal": "Forbidden."}, thread())) == "unjudged"


def test_the_goal_joins_the_agents_own_system_prompt():
    model = ScriptedModel(["Done."])
    agent = create_agent(model, system_prompt="Be kind.", middleware=[JudgmentMiddleware(judge=lambda case: True)])
    agent.invoke({"goal": "Sing.", "messages": [HumanMessage("Hi")]})
    system, _ = model.calls[0]
    assert system.text.startswith("Be kind.")
    assert "Sing." in system.text


def test_parallel_subgraphs_keep_each_others_questions(workspace):
    class State(JudgmentState):
        endings: Annotated[list, operator.add]

    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), workspace=workspace)
    graph = StateGraph(State).add_node("one", lambda sent: {"endings": [status(loop.invoke(sent))]})
    graph.add_conditional_edges(START, lambda state: [Send("one", {"goal": goal}) for goal in "AB"])
    graph = graph.compile(checkpointer=InMemorySaver())
    graph.invoke({}, thread(), durability="sync")
    ids = {request.goal: request.id for request in workspace.inbox.pending()}
    with pytest.raises(ValueError, match="request_id"):
        jg.resume(graph, workspace, "t1", "accept")
    jg.resume(graph, workspace, "t1", "accept", request_id=ids["A"])
    workspace.inbox.answer(ids["B"], "skip")
    assert jg.resume_answered(graph, workspace)["t1"]["endings"] == ["accepted", "skipped"]


def test_a_failing_thread_does_not_stop_the_rest_and_is_tried_again(mode, workspace):
    def publish(state, config):
        if config["configurable"]["thread_id"] in broken:
            raise OSError("the printer is on fire")

    broken = {"b"}
    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), workspace=workspace)
    graph = StateGraph(JudgmentState).add_sequence([("loop", loop), publish]).add_edge(START, "loop")
    graph = graph.compile(checkpointer=InMemorySaver())
    for name in "abc":
        workspace.inbox.answer(question(graph.invoke({"goal": "Go."}, thread(name)))["id"], "accept")
    (workspace.path / "inbox/open/damaged.json").write_text("[")
    with pytest.raises(ResumeFailed) as raised:
        call(mode, jg, "resume_answered", graph, workspace)
    assert set(raised.value.results) == {"a", "c"}
    assert {name: type(error) for name, error in raised.value.failures.items()} == {
        "b": OSError,
        "damaged": StorageError,
    }
    broken.clear()
    (workspace.path / "inbox/open/damaged.json").unlink()
    assert list(call(mode, jg, "resume_answered", graph, workspace)) == ["b"]


def test_config_and_context_reach_the_continuation(workspace):
    @dataclass
    class Context:
        tenant: str

    def agent(state, config):
        seen.append((config["configurable"].get("region"), get_runtime().context))
        return done(state)

    seen = []
    loop = goal_loop(agent, judge=ScriptedJudge(["blocked", True]), workspace=workspace, checkpointer=InMemorySaver())
    workspace.inbox.answer(question(loop.invoke({"goal": "Go."}, thread(7)))["id"], "retry")
    assert list(jg.resume_answered(loop, workspace, {"configurable": {"region": "eu"}}, Context("acme"))) == ["7"]
    assert seen == [(None, None), ("eu", Context("acme"))]


def test_many_async_answers_on_sqlite_give_one_continuation(tmp_path, workspace):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads.sqlite")) as saver:
            loop = goal_loop(done_later, judge=judge, workspace=workspace, checkpointer=saver)
            await loop.ainvoke({"goal": "Go."}, thread(), durability="sync")
            answers = (jg.aresume(loop, workspace, "t1", {"action": "retry"}) for _ in range(20))
            return await asyncio.gather(*answers, return_exceptions=True)

    judge = ScriptedJudge(["blocked", True])
    outcomes = asyncio.run(main())
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["AlreadyAnswered"] * 19 + ["dict"]
    assert len(judge.calls) == 2


def test_plain_functions_do_not_run_on_the_event_loop():
    threads = []

    def noting(result):
        return lambda _: threads.append(threading.current_thread()) or result

    check = Check("c", noting(True), snapshot=noting(1))
    loop = goal_loop(noting(done(None)), checks=[check], judge=noting(True))
    assert status(asyncio.run(loop.ainvoke({"goal": "Go."}))) == "satisfied"
    assert len(threads) == 4
    assert threading.current_thread() not in threads


def test_an_exhausted_iterator_in_a_function_does_not_hang_the_loop(mode):
    loop = goal_loop(lambda state: next(iter([])), judge=lambda case: True, policy=quick(max_attempts=1))
    assert "StopIteration" in call(mode, loop, "invoke", {"goal": "Go."})["judgment"]["reason"]


def test_a_thread_reads_back_whole_under_strict_serialization():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    saver = SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    loop = goal_loop(done, judge=ScriptedJudge([False]), checkpointer=saver)
    out = loop.invoke({"goal": "Go \U0001f680.", "messages": [{"role": "user", "content": "Hi"}]}, thread())
    stored = loop.get_state(thread()).values
    assert (stored["messages"], stored["judgment"]) == (out["messages"], out["judgment"])


def test_checkpoints_grow_linearly():
    pytest.importorskip("deepagents", reason="the benchmarks need deepagents, from the extra `dev`")
    from benchmarks.cost import our_loop, stored_bytes

    assert stored_bytes(our_loop, 100) < 11 * stored_bytes(our_loop, 10)


def test_a_thread_from_a_later_release_is_refused():
    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), policy=Policy(), checkpointer=InMemorySaver())
    judgment = loop.invoke({"goal": "Go."}, thread())["judgment"]
    with pytest.raises(StorageError, match="format 99"):
        route({"judgment": judgment | {"format": 99}})


def test_the_loop_draws_and_its_input_has_no_judgment():
    loop = goal_loop(create_agent(ScriptedModel(["Done."])), judge=lambda case: True)
    edges = {(edge.source, edge.target) for edge in loop.get_graph().edges}
    assert {("decide", "agent"), ("decide", "ask"), ("ask", "agent"), ("decide", END)} <= edges
    assert set(loop.get_input_jsonschema()["properties"]) == {"goal", "criteria", "messages"}
    assert [name for name, _ in loop.get_subgraphs()] == ["agent"]


def test_other_middleware_cannot_run_the_agent_between_the_verdict_and_the_question():
    @after_agent(can_jump_to=["model"])
    def reviewer(state, runtime):
        reviews.append(True)
        return {"jump_to": "model"} if len(reviews) == 2 else None

    reviews, model = [], ScriptedModel(["Good.", "Spoiled."])
    options = {"judge": lambda case: True, "policy": Policy(confirm_done=True), "checkpointer": InMemorySaver()}
    agent = build("middleware", model, middleware=[reviewer], **options)
    agent.invoke({"goal": "Go."}, thread())
    out = agent.invoke(Command(resume="accept"), thread())
    assert (status(out), len(reviews), [m.text for m in out["messages"]]) == ("satisfied", 3, ["Go.", "Good."])


def test_a_deep_agent_recovers_from_an_overflow_by_itself():
    model = ScriptedModel([ContextOverflowError(), "A summary.", "Done."])
    agent = create_deep_agent(model, middleware=[JudgmentMiddleware(judge=lambda case: True)])
    history = [(role, "Hello.") for _ in range(10) for role in ("user", "ai")]
    assert status(agent.invoke({"goal": "Go.", "messages": history})) == "satisfied"


def test_two_of_our_middleware_are_refused():
    stack = [JudgmentMiddleware(judge=lambda case: True, name=name) for name in "ab"]
    with pytest.raises(ValueError, match="one JudgmentMiddleware"):
        create_agent(ScriptedModel(["Done."]), middleware=stack).invoke({"goal": "Go."})
