"""A user's program that `mypy --strict` must accept."""

from typing import assert_type

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from judgment_graph import (
    Case,
    Check,
    Judgment,
    LLMJudge,
    Panel,
    Policy,
    Verdict,
    Workspace,
    goal_loop,
    resume_answered,
)
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState, agent_node, goal_node, route


async def deployed(case: Case) -> Verdict | bool:
    return "live" in case.state or Verdict("waiting", "The deploy is running.")


def has_notes(case: Case) -> tuple[bool, str]:
    return bool(case.messages), "There are no notes."


def tokens(judgment: Judgment) -> int:
    return judgment["usage"]["total_tokens"]


checks = [Check("deployed", deployed), Check("notes", has_notes), Check("short", lambda case: len(case.goal) < 99)]
judge, workspace = Panel([LLMJudge("openai:gpt-5-mini"), lambda case: None]), Workspace()
agent = create_agent("openai:gpt-5-mini", middleware=[JudgmentMiddleware(checks, judge, Policy(max_attempts=2))])
loop = goal_loop(agent, checks, judge, workspace=workspace, checkpointer=InMemorySaver())

out = loop.invoke({"goal": "Deploy"}, {"configurable": {"thread_id": "t"}}, durability="sync")
assert_type(out["judgment"], Judgment)
assert_type(loop.invoke({"goal": "Deploy"}, version="v2").value["judgment"], Judgment)
print(tokens(out["judgment"]), out["messages"][-1].text, out.get("__interrupt__"))
print(loop.invoke(Command(resume="accept"), stream_mode="updates")[0])
if question := out["judgment"]["question"]:
    workspace.inbox.answer(question["id"], "retry", message="Use the v2 API")
    print(resume_answered(loop, workspace))


async def main() -> None:
    assert_type((await loop.ainvoke({"goal": "Deploy"}))["judgment"]["attempts"], int)


class State(JudgmentState):
    pages: int


def report(state: State) -> dict[str, int]:
    return {"pages": tokens(state["judgment"])}


graph = StateGraph(State).add_node("goal", goal_node()).add_node("agent", agent_node(agent)).add_node("loop", loop)
graph.add_node(report).add_edge(START, "goal").add_conditional_edges("agent", route)
