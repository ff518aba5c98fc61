"""An agent's store, context, keys and hand-offs, in the loop. The models and judges are scripted."""

import operator
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from judgment_graph import Check, Policy, goal_loop
from judgment_graph.agents import values
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import Driver, call, create_deep_agent, done, question, quick, status, thread


@dataclass
class Tenant:
    key: str


class Total(BaseModel):
    total: int


def looking(seen):
    def look(runtime: ToolRuntime[Tenant]) -> str:
        """Look."""
        seen.append(runtime)
        return runtime.context.key if runtime.store is None else "Stored."

    return [look]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("replaced", [False, True])
def test_the_agent_has_its_own_store_unless_the_loop_is_given_one(mode, nested, replaced):
    own, other, seen = InMemoryStore(), InMemoryStore(), []
    agent = create_agent(ScriptedModel([tool_call("look"), "Done."]), looking(seen), store=own)
    loop = goal_loop(agent, judge=ScriptedJudge([True]), store=other if replaced else None)
    graph = StateGraph(JudgmentState).add_node("loop", loop).add_edge(START, "loop").compile() if nested else loop
    call(mode, graph, "invoke", {"goal": "Look"})
    assert [runtime.store for runtime in seen] == [other if replaced else own]


def test_a_context_becomes_the_agents_own_class(mode):
    seen = []
    agent = create_agent(ScriptedModel([tool_call("look"), "Done."]), looking(seen), context_schema=Tenant)
    loop = goal_loop(agent, judge=ScriptedJudge([True]))
    out = call(mode, loop, "invoke", {"goal": "Look"}, context={"key": "k1", "domain": "acme"})
    assert (seen[0].context, out["judgment"]["domain"]) == (Tenant("k1"), "acme")


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
def test_a_resume_without_the_context_says_so_at_once_and_one_with_it_goes_on(way, mode):
    script = ["Help!", tool_call("look"), tool_call("look"), "Done."]
    loop = Driver(way, mode, script, tools=looking([]), judge=ScriptedJudge(["blocked", True]), policy=quick())
    call(mode, loop.graph, "invoke", {"goal": "Look"}, thread(), context=Tenant("k1"))
    out = loop.answer("retry")
    assert ("context is missing" in question(out)["reason"], out["judgment"]["attempts"]) == (True, 2)
    out = call(mode, loop.graph, "invoke", Command(resume={"action": "retry"}), thread(), context=Tenant("k1"))
    assert status(out) == "satisfied"


@pytest.mark.parametrize("way", ["goal_loop", "nodes", "pydantic"])
def test_a_threads_call_limit_holds_across_attempts_errors_and_goals_and_for_that_thread_only(way, mode):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(True)
        return "Paid."

    script = [tool_call("pay"), ConnectionError("reset"), *[tool_call("pay"), "Done."] * 4]
    options = {"middleware": [ToolCallLimitMiddleware(thread_limit=1)], "policy": quick()}
    loop = Driver(way, mode, script, tools=[pay], judge=ScriptedJudge([False, True]), **options)
    assert (status(loop.start()), status(out := loop.start("Pay again")), len(paid)) == ("satisfied", "satisfied", 1)
    assert {*out, *loop.graph.get_state(thread()).values} == {"messages", "goal", "criteria", "judgment"}
    assert (status(loop.start(thread_id="t2")), len(paid)) == ("satisfied", 2)


def test_a_structured_response_is_never_left_over_from_an_earlier_goal(mode):
    model, judge = ScriptedModel([tool_call("Total", total=42), "I could not."]), ScriptedJudge([True])

    def add(a: int, b: int) -> int:
        """Add two numbers. With no tool at all, the agent would never accept a plain reply."""
        return a + b

    agent = create_agent(model, [add], response_format=ToolStrategy(Total))
    loop = goal_loop(agent, judge=judge, checkpointer=InMemorySaver())
    first, second = (call(mode, loop, "invoke", {"goal": goal}, thread()) for goal in ("Add up May", "Add up June"))
    assert (first["structured_response"], second["structured_response"]) == (Total(total=42), None)
    assert [dict(case.evidence) for case in judge.calls] == [{"structured_response": '{"total": 42}'}, {}]


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_the_judge_sees_the_files_that_a_deep_agent_and_its_subagent_wrote_for_this_goal(way, mode):
    def write(name):
        return tool_call("write_file", file_path=name, content=f"Text of {name}")

    helper = ScriptedModel([write("/june.md"), "Written."])
    writer = {"name": "writer", "description": "Writes.", "system_prompt": "Write.", "model": helper}
    lead = ScriptedModel(
        [write("/may.md"), "Done.", tool_call("task", description="June", subagent_type="writer"), "Done."]
    )
    judge, saver = ScriptedJudge([True]), InMemorySaver()
    if way == "goal_loop":
        loop = goal_loop(create_deep_agent(lead, subagents=[writer]), judge=judge, checkpointer=saver)
    else:
        loop = create_deep_agent(
            lead, subagents=[writer], middleware=[JudgmentMiddleware(judge=judge)], checkpointer=saver
        )
    notes = {"/notes.md": {"content": "Given.", "encoding": "utf-8"}}
    call(mode, loop, "invoke", {"goal": "Report on May", "files": notes}, thread())
    out = call(mode, loop, "invoke", {"goal": "Report on June"}, thread())
    assert [dict(case.evidence) for case in judge.calls] == [
        {name: f"Text of {name}"} for name in ("/may.md", "/june.md")
    ]
    assert sorted(out["files"]) == ["/june.md", "/may.md", "/notes.md"]


class Rows(TypedDict, total=False):
    rows: Annotated[list[int], operator.add]
    step: int


class RowsModel(BaseModel):
    rows: Annotated[list[int], operator.add] = Field(default_factory=list)
    step: int = 5


@dataclass
class RowsClass:
    rows: Annotated[list[int], operator.add] = field(default_factory=list)
    step: int = 5


TWO_ROWS = Check("two rows", lambda case: len(case.state["rows"]) == 2)


@pytest.mark.parametrize("schema", [Rows, RowsModel, RowsClass])
@pytest.mark.parametrize(
    "agent",
    [
        lambda state: {"rows": [state["step"]]},
        lambda state: {**state, "rows": [*state["rows"], state["step"]]},
        lambda state: Command(update={"rows": [state["step"]]}),
    ],
)
def test_an_agent_may_return_only_keys_of_the_schema(schema, agent, mode):
    given = {"step": 5} if schema is Rows else {}
    out = call(mode, goal_loop(agent, [TWO_ROWS], state_schema=schema), "invoke", {"goal": "Load", **given})
    assert (status(out), out["rows"], out["step"]) == ("satisfied", [5, 5], 5)


class Counter(TypedDict):
    sent: Annotated[int, operator.add]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda graph: graph.with_retry(),
        lambda graph: graph.with_fallbacks([graph]),
        lambda graph: (lambda state: state) | graph,
        lambda graph: lambda state: graph.invoke(state),
        lambda graph: lambda state: graph.invoke({"sent": 0}),
        lambda graph: RunnableLambda(lambda state: {"sent": 1}),
    ],
)
def test_a_value_goes_through_its_reducer_once_however_the_graph_is_wrapped(wrap, mode):
    graph = StateGraph(Counter).add_node("send", lambda state: {"sent": 1}).add_edge(START, "send").compile()
    loop = goal_loop(wrap(graph), [Check("8 sent", lambda case: case.state["sent"] >= 8)], state_schema=Counter)
    out = call(mode, loop, "invoke", {"goal": "Send 8", "sent": 5})
    assert (status(out), out["sent"], out["judgment"]["attempts"]) == ("satisfied", 8, 3)


def add_in_place(state):
    state["rows"].append(5)
    return state


def add_to_model(state: RowsModel):
    state.rows.append(state.step)
    return state


def add_to_class(state: RowsClass):
    return {"rows": [state.step]}


@pytest.mark.parametrize(
    ("agent", "schema"), [(add_in_place, Rows), (add_to_model, RowsModel), (add_to_class, RowsClass)]
)
def test_a_function_may_take_the_schemas_class_and_change_its_state_in_place(agent, schema, mode):
    loop = goal_loop(agent, [TWO_ROWS], state_schema=schema, checkpointer=InMemorySaver())
    call(mode, loop, "invoke", {"goal": "Load"}, thread())
    assert loop.get_state(thread()).values["rows"] == [5, 5]


def test_a_schema_with_a_goal_is_given_it_at_every_attempt(mode):
    class Plan(BaseModel):
        goal: str = ""
        rows: Annotated[list[str], operator.add] = []

    graph = StateGraph(Plan).add_node("plan", lambda state: {"rows": [state.goal]}).add_edge(START, "plan").compile()
    out = call(mode, goal_loop(graph, [TWO_ROWS], state_schema=Plan), "invoke", {"goal": "Ship"})
    assert (out["rows"], out["goal"]) == (["Ship", "Ship"], "")


@pytest.mark.parametrize(("added", "expected"), [([1], ("satisfied", 6)), ([], ("exhausted", 3))])
def test_work_that_grows_in_the_state_is_no_stall(added, expected):
    six = Check("six rows", lambda case: len(case.state["rows"]) == 6)
    loop = goal_loop(lambda state: {"rows": added}, [six], policy=Policy(max_attempts=9), state_schema=Rows)
    out = loop.invoke({"goal": "Load"})
    assert (status(out), out["judgment"]["attempts"]) == expected


def test_what_a_graph_wrote_before_its_own_interrupt_is_kept_once(mode):
    graph = StateGraph(Rows).add_sequence(
        [("load", lambda state: {"rows": [1]}), ("ask", lambda state: {"step": interrupt("?")})]
    )
    loop = goal_loop(
        graph.add_edge(START, "load").compile(), [TWO_ROWS], state_schema=Rows, checkpointer=InMemorySaver()
    )
    for input in ({"goal": "Load"}, Command(resume=7), Command(resume=8)):
        out = call(mode, loop, "invoke", input, thread())
    assert (status(out), out["rows"], out["step"]) == ("satisfied", [1, 1], 8)


@pytest.mark.parametrize("option", [{"state_schema": dict}, {"state_schema": Rows()}, {"store": {}}])
def test_a_schema_or_store_of_the_wrong_type_is_refused(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        goal_loop(done, [TWO_ROWS], **option)


def to_billing(runtime: ToolRuntime) -> Command:
    """Pass the customer on."""
    result = {"role": "tool", "content": "Passed on.", "tool_call_id": runtime.tool_call_id}
    return Command(goto="billing", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], result]})


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_hand_off_reaches_the_parent_and_replaces_an_earlier_goals_verdict(way, mode):
    model, options = ScriptedModel(["Done.", tool_call("to_billing")]), {"judge": ScriptedJudge([True])}
    middleware = [JudgmentMiddleware(**options)] if way == "middleware" else []
    agent = create_agent(model, [to_billing], middleware=middleware)
    parent = StateGraph(JudgmentState).add_node("desk", agent if middleware else goal_loop(agent, **options))
    parent.add_node("billing", lambda state: {"messages": [("ai", "Billing here.")]}).add_edge(START, "desk")
    graph = parent.compile(checkpointer=InMemorySaver())
    for said in ("Hello", "My invoice is wrong"):
        out = call(mode, graph, "invoke", {"goal": "Help", "messages": [("user", said)]}, thread())
    assert [m.text for m in out["messages"]] == [
        "Hello",
        "Done.",
        "My invoice is wrong",
        "",
        "Passed on.",
        "Billing here.",
    ]
    assert (status(out), out["goal"], "'billing'" in out["judgment"]["reason"]) == ("unjudged", "", True)


def test_a_hand_off_with_no_parent_blocks_the_goal(mode):
    loop = Driver(
        "goal_loop", mode, [tool_call("to_billing")], tools=[to_billing], judge=ScriptedJudge([True]), policy=Policy()
    )
    assert ("no parent graph" in question(loop.start())["reason"], loop.turns) == (True, 1)


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
)


@given(JSON, JSON)
def test_the_stored_changes_turn_one_value_into_the_other(old, new):
    value, untouched = old, values.copied(old)
    for change in values.changes(old, new):
        value = values.applied(value, change)
    assert (value, old) == (new, untouched)
