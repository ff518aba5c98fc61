"""Many goals on one event loop, beside a bare LangGraph loop that makes the same model calls."""

import asyncio
import gc
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

from benchmarks.cost import GOAL, REPLY, verdict
from benchmarks.measure import Row, compared, result, settled_heap
from judgment_graph import LLMJudge, Policy, goal_loop
from judgment_graph.testing import ScriptedModel

ATTEMPTS = 3


class SleepingModel(ScriptedModel):
    seconds: float

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        await asyncio.sleep(self.seconds)
        return self._generate(messages)


class Outcome(NamedTuple):
    satisfied: int
    model_calls: int
    seconds: float
    cpu_seconds: float


class _BareState(MessagesState):
    status: str


def _draft(messages: list[BaseMessage]) -> str:
    return f"Draft {sum(message.type == 'ai' for message in messages) + 1}. {REPLY}"


def ours(agent: Callable[..., Any], model: ScriptedModel) -> Any:
    policy = Policy(max_attempts=ATTEMPTS, stall_after=None)
    return goal_loop(agent, judge=LLMJudge(model), policy=policy, checkpointer=InMemorySaver())


def bare(agent: Callable[..., Any], model: ScriptedModel) -> Any:
    async def judge(state: _BareState) -> dict[str, Any]:
        reply = await model.ainvoke("\n".join(message.text for message in state["messages"]))
        said = reply.tool_calls[0]["args"]
        if said["status"] == "met":
            return {"status": "satisfied"}
        return {"status": "active", "messages": [HumanMessage(said["reason"])]}

    async def route(state: _BareState) -> str:
        return END if state["status"] == "satisfied" else "agent"

    graph = StateGraph(_BareState).add_sequence([("agent", agent), ("judge", judge)]).add_edge(START, "agent")
    return graph.add_conditional_edges("judge", route).compile(checkpointer=InMemorySaver())


def empty_steps(agent: Callable[..., Any], model: ScriptedModel) -> Any:
    """The floor: the bare loop with `goal_loop`'s other two steps, which here do nothing."""
    graph = bare(agent, model).builder
    floor = StateGraph(_BareState).add_edge(START, "goal")

    async def nothing(state: _BareState) -> dict[str, Any]:
        return {"status": state.get("status", "active")}

    agent_step, judge_step = (graph.nodes[name].runnable for name in ("agent", "judge"))
    floor.add_sequence([("goal", nothing), ("agent", agent_step), ("judge", judge_step), ("decide", nothing)])
    return floor.add_conditional_edges("decide", graph.branches["judge"]["route"].path).compile(InMemorySaver())


def run_goals(build: Callable[..., Any], goals: int, sleep: float) -> Outcome:
    met, unmet = verdict("met"), verdict("unmet")

    def judging(messages: list[BaseMessage]) -> AIMessage:
        return met if f"Draft {ATTEMPTS}." in messages[-1].text else unmet

    writer, judge = SleepingModel([_draft], seconds=sleep), SleepingModel([judging], seconds=sleep)

    async def agent(state: Any) -> dict[str, Any]:
        return {"messages": [await writer.ainvoke(state["messages"])]}

    graph = build(agent, judge)

    async def finishes(number: int) -> bool:
        goal, config = f"{GOAL} It is number {number}.", {"configurable": {"thread_id": str(number)}}
        state = await graph.ainvoke({"goal": goal, "messages": [HumanMessage(goal)]}, config, durability="sync")
        return state.get("judgment", state)["status"] == "satisfied" and state["messages"][0].text == goal

    async def all_at_once() -> list[Any]:
        return await asyncio.gather(*map(finishes, range(goals)), return_exceptions=True)

    gc.collect()
    began, cpu = time.perf_counter(), time.process_time()
    satisfied = asyncio.run(all_at_once()).count(True)
    calls = len(writer.calls) + len(judge.calls)
    return Outcome(satisfied, calls, time.perf_counter() - began, time.process_time() - cpu)


def concurrency_rows(goals: int = 1_000, sleep: float = 1.0, rounds: int = 2) -> list[Row]:
    with settled_heap():
        turns = [[run_goals(build, goals, sleep) for build in (ours, empty_steps, bare)] for _ in range(rounds)]
    if any(other[:2] != (goals, 2 * ATTEMPTS * goals) for _, *others in turns for other in others):
        raise RuntimeError(f"A bare loop did not finish its goals: {turns}")
    lost = max(goals - mine.satisfied for mine, *_ in turns)
    same_calls = all(mine.model_calls == theirs.model_calls for mine, _, theirs in turns)
    sides = list(zip(*turns, strict=True))
    wall, floor, bare_wall = (min(outcome.seconds for outcome in side) for side in sides)
    cpu, _, bare_cpu = (min(outcome.cpu_seconds for outcome in side) for side in sides)
    title = f"**{goals:,} concurrent goals**, {sleep:g} s a model call"
    return [
        compared(title, wall, bare_wall, "bare LangGraph", "s", 1.4),
        Row("… goals lost", str(lost), target="0", result=result(not lost and same_calls)),
        compared("… CPU", cpu, bare_cpu, "bare LangGraph", "s"),
        compared("… of a bare loop with our steps, empty", floor, bare_wall, "bare LangGraph", "s"),
    ]
