"""The ways into the loop, behind one interface, so that one set of tests holds them all to one behaviour."""

import asyncio
import json
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command
from pydantic import BaseModel

import judgment_graph as jg
from benchmarks import recorded
from judgment_graph import Check, Policy, goal_loop
from judgment_graph.middleware import JudgmentMiddleware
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

WAYS = ("goal_loop", "middleware", "nodes", "pydantic", "subgraph")


class PydanticState(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = []
    goal: str = ""
    criteria: list[str] = []
    judgment: dict[str, Any] = {}


def wire(schema, agent, checkpointer=None, *, checks=None, judge=None, policy=None, workspace=None, **options):
    prompts, spot_blockers = options.get("prompts"), options.pop("spot_blockers", False)
    evidence = options.pop("evidence", None)
    graph = StateGraph(schema)
    graph.add_node("start", goal_node(checks=checks, workspace=workspace, **options))
    graph.add_node("work", agent)
    graph.add_node("verify", judge_node(judge, checks=checks, spot_blockers=spot_blockers, evidence=evidence))
    graph.add_node("choose", decide_node(policy, workspace=workspace, prompts=prompts))
    graph.add_node("gate", approval_node(workspace, prompts=prompts))
    if workspace:
        graph.add_node("lessons", context_node(workspace, prompts=prompts)).add_edge("start", "lessons")
    graph.add_edge(START, "start").add_edge("lessons" if workspace else "start", "work").add_edge(
        "work", "verify"
    ).add_edge("verify", "choose")
    graph.add_conditional_edges("choose", route, {"continue": "work", "ask": "gate", "end": END})
    graph.add_conditional_edges("gate", route, {"continue": "work", "end": END})
    return graph.compile(checkpointer=checkpointer)


def as_subgraph(loop, checkpointer):
    return StateGraph(JudgmentState).add_node("loop", loop).add_edge(START, "loop").compile(checkpointer=checkpointer)


def create_deep_agent(*args, **options):
    deepagents = pytest.importorskip("deepagents", reason="needs deepagents, from the extra `dev`")
    return deepagents.create_deep_agent(*args, **options)


def build(way, model, tools=(), middleware=(), checkpointer=None, **options):
    if way == "middleware":
        stack = [JudgmentMiddleware(**options), *middleware]
        return create_agent(model, tools, middleware=stack, checkpointer=checkpointer)
    agent = create_agent(model, tools, middleware=middleware)
    if way == "goal_loop":
        return goal_loop(agent, checkpointer=checkpointer, **options)
    if way == "subgraph":
        return as_subgraph(goal_loop(agent, **options), checkpointer)
    schema = PydanticState if way == "pydantic" else JudgmentState
    return wire(
        schema, agent_node(agent, prompts=options.get("prompts"), policy=options.get("policy")), checkpointer, **options
    )


def call(mode, target, method, *args, **kwargs):
    """`target.method(...)`, or its async twin."""
    if mode == "sync":
        return getattr(target, method)(*args, **kwargs)
    return asyncio.run(getattr(target, f"a{method}")(*args, **kwargs))


def thread(thread_id="t1"):
    return {"configurable": {"thread_id": thread_id}}


class Driver:
    def __init__(self, way, mode, script, checkpointer=True, **options):
        self.way, self.mode, self.workspace = way, mode, options.get("workspace")
        self.model = ScriptedModel(list(script))
        self.saver = InMemorySaver() if checkpointer is True else checkpointer
        self.graph = build(way, self.model, checkpointer=self.saver, **options)

    def send(self, input, thread_id="t1", **config):
        options = {"durability": "sync"} if self.saver else {}
        return call(self.mode, self.graph, "invoke", input, thread(thread_id) | config, **options)

    def start(self, goal="Write the report.", thread_id="t1", **input):
        return self.send({"goal": goal, **input}, thread_id)

    def answer(self, action, **fields):
        return self.send(Command(resume={"action": action, **fields}))

    def resume(self, answer, thread_id="t1", **options):
        return call(self.mode, jg, "resume", self.graph, self.workspace, thread_id, answer, **options)

    def resume_answered(self, **options):
        return call(self.mode, jg, "resume_answered", self.graph, self.workspace, **options)

    def stream(self, input, stream_mode):
        options = {"stream_mode": stream_mode, "subgraphs": True}
        if self.mode == "sync":
            return [item for _, item in self.graph.stream(input, thread(), **options)]

        async def collect():
            return [item async for _, item in self.graph.astream(input, thread(), **options)]

        return asyncio.run(collect())

    @property
    def paused_judgment(self):
        """A parent graph's state has none while its subgraph is paused."""
        state = self.graph.get_state(thread(), subgraphs=True)
        return (state.tasks[0].state if self.way == "subgraph" else state).values["judgment"]

    @property
    def turns(self):
        return len(self.model.calls)

    def told(self, turn=-1):
        """Everything that the agent's model was sent in one call."""
        return "\n".join(message.text for message in self.model.calls[turn])

    def last_told(self, turn=-1):
        return self.model.calls[turn][-1].text


def question(out):
    [interrupt] = out["__interrupt__"]
    return interrupt.value["question"]


def status(out):
    return "awaiting_human" if out.get("__interrupt__") else out["judgment"]["status"]


def scripted_check(*results, name="tests", required=True):
    """Gives these results in turn, and then repeats the last."""
    left = list(results)
    return Check(name, lambda case: left.pop(0) if len(left) > 1 else left[0], required)


def quick(**options):
    return Policy(**{"backoff_seconds": 0.001, "rate_limit_seconds": 0.001, **options})


def costing(tokens, text="Done."):
    return AIMessage(text, usage_metadata={"input_tokens": tokens - 1, "output_tokens": 1, "total_tokens": tokens})


def is_plain_json(value):
    return json.loads(json.dumps(value, allow_nan=False)) == value


def shared_rows(name):
    if not (recorded.SHARED / name).exists():
        pytest.skip(f"needs the recorded data ../shared/{name}")
    return recorded.rows(name)


class HttpError(Exception):
    def __init__(self, status_code, retry_after=None):
        super().__init__(f"the server said {status_code}")
        self.status_code, self.retry_after = status_code, retry_after


def ask(workspace, thread_id="t1", verdict="blocked", goal="Go.", reply="Help!", **options):
    """A loop that is paused on a question, and that question."""
    options |= {"workspace": workspace, "checkpointer": InMemorySaver()}
    loop = goal_loop(lambda state: {"messages": [("ai", reply)]}, judge=ScriptedJudge([verdict, True]), **options)
    return loop, workspace.inbox.get(question(loop.invoke({"goal": goal}, thread(thread_id)))["id"])


def done(state):
    return {"messages": [AIMessage("Done.")]}


def chain(*nodes):
    graph = StateGraph(JudgmentState).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    graph.add_conditional_edges(f"n{len(nodes) - 1}", route, {"continue": "n1", "ask": END, "end": END})
    return graph.add_edge(START, "n0").compile()
