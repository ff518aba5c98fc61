"""A judge's tools get what an agent's get, and their failures are caveats. The models are scripted."""

from typing import Annotated

import pytest
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from judgment_graph import Case, LLMJudge, Panel, goal_loop
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import ScriptedModel, tool_call
from tests.ways import call, create_deep_agent

CASE = {"goal": "Write the report", "messages": [AIMessage("Done.")], "rows": 3}
MET, THREAD = {"status": "met"}, {"configurable": {"thread_id": "t"}}


def agent(state):
    return {"messages": [("ai", "Done.")]}


def looking(*asks):
    calls = [ask.tool_calls[0] for ask in asks]
    return ScriptedModel([lambda messages: MET if messages[-1].type == "tool" else AIMessage("", tool_calls=calls)])


def test_a_tool_is_given_the_state_and_the_model_cannot_forge_it(mode):
    def look(runtime: ToolRuntime, rows: Annotated[int, InjectedState("rows")]) -> str:
        """Look."""
        return f"{rows} {runtime.state['messages'][0].text}"

    model = looking(tool_call("look", rows=99))
    verdict = call(mode, LLMJudge(model, tools=[look]), "invoke", CASE)
    assert (verdict.status, verdict.caveats, model.calls[1][-1].text) == ("met", [], "3 Done.")


def test_a_tool_is_given_the_runs_store_and_context(mode):
    def look(runtime: ToolRuntime[dict]) -> str:
        """Look."""
        return runtime.store.get((runtime.context["tenant"],), "report").value["text"]

    model, store = looking(tool_call("look")), InMemoryStore()
    store.put(("acme",), "report", {"text": "Sales rose."})
    graph = StateGraph(JudgmentState).add_node("loop", goal_loop(agent, judge=LLMJudge(model, tools=[look])))
    parent = graph.add_edge(START, "loop").compile(InMemorySaver(), store=store)
    output = call(mode, parent, "invoke", {"goal": "Write"}, THREAD, context={"tenant": "acme"}, durability="sync")
    assert (output["judgment"]["status"], model.calls[1][-1].text) == ("satisfied", "Sales rose.")


@pytest.mark.parametrize("way", ["middleware", "goal_loop"])
def test_a_judge_reads_a_deep_agents_files(mode, way):
    files = pytest.importorskip("deepagents.middleware.filesystem", reason="needs deepagents, from the extra `dev`")
    worker = ScriptedModel([tool_call("write_file", file_path="/report.md", content="Sales rose."), "Done."])
    model = looking(tool_call("read_file", file_path="/report.md"))
    judge = LLMJudge(model, tools=files.FilesystemMiddleware().tools)
    if way == "middleware":
        graph = create_deep_agent(worker, middleware=[JudgmentMiddleware(judge=judge)])
    else:
        graph = goal_loop(create_deep_agent(worker), judge=judge)
    output = call(mode, graph, "invoke", {"goal": "Write the report", "messages": []})
    assert "Sales rose." in model.calls[1][-1].text
    assert (output["judgment"]["status"], output["judgment"]["caveats"]) == ("satisfied", [])


def test_a_tool_may_interrupt(mode):
    def look() -> str:
        """Look."""
        return interrupt("May I look?")

    model = looking(tool_call("look"))
    loop = goal_loop(agent, judge=LLMJudge(model, tools=[look]), checkpointer=InMemorySaver())
    assert call(mode, loop, "invoke", {"goal": "Write"}, THREAD)["__interrupt__"][0].value == "May I look?"
    assert call(mode, loop, "invoke", Command(resume="Yes."), THREAD)["judgment"]["status"] == "satisfied"
    assert model.calls[-1][-1].text == "Yes."


def test_a_tools_messages_stay_out_of_the_stream():
    def look() -> str:
        """Look."""
        return "Seen."

    loop = goal_loop(agent, judge=LLMJudge(looking(tool_call("look")), tools=[look]))
    streamed = [item[0].text for _, item in loop.stream({"goal": "Write"}, stream_mode="messages", subgraphs=True)]
    assert "Done." in streamed
    assert "Seen." not in streamed


def test_each_tool_that_fails_or_is_cut_short_is_one_caveat(mode):
    def read(how: str, runtime: ToolRuntime):
        """Read."""
        if how == "refuse":
            return ToolMessage("Error: no such file", status="error", tool_call_id=runtime.tool_call_id)
        if how == "leave":
            return Command(graph=Command.PARENT, goto="elsewhere")
        return "x" * 5000 if how == "long" else {}[how]

    def caveats(*asks):
        loop = goal_loop(agent, judge=Panel([LLMJudge(looking(*asks), tools=[read])]))
        return call(mode, loop, "invoke", {"goal": "Write"})["judgment"]["caveats"]

    assert caveats(tool_call("read", how="refuse"), tool_call("read", how="gone"), tool_call("read", how="long")) == [
        "The judge's tool read failed: no such file.",
        "The judge's tool read was cut short: the judge read 2,000 of 5,000 characters.",
    ]
    for ask, cause in [({"how": "gone"}, "KeyError"), ({}, "ValidationError"), ({"how": "leave"}, "no message")]:
        assert cause in caveats(tool_call("read", **ask))[0]
    assert "no such tool" in caveats(tool_call("erase"))[0]


def test_a_wrapped_judge_is_given_the_evidence(mode):
    model = ScriptedModel([MET])
    case = Case("Write", messages=[AIMessage("Done.")], evidence={"report": "Sales rose."})
    assert call(mode, Panel([LLMJudge(model).with_retry()]), "invoke", case).status == "met"
    assert "Sales rose." in model.calls[0][-1].text
