"""CPU, checkpoint bytes and the judge's request, beside deepagents' RubricMiddleware.

Both sides get instant scripted models, 200-character replies and a judge that always says unmet.
"""

import json
import sqlite3
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from deepagents.middleware.rubric import GraderResponse, RubricMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.measure import Row, compared, milliseconds, result
from judgment_graph import LLMJudge, Policy, goal_loop
from judgment_graph.judging.llm_judge import reply_schema
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedModel, tool_call

GOAL = "Write the quarterly report."
REPLY = ("The report now covers revenue and costs. " * 5)[:200]
REASON = "The outlook section is missing."
PEER = "deepagents"
MAX_REQUEST_CHARS = 16_000
Run = Callable[[dict[str, Any]], None]
Curves = dict[str, dict[int, float]]


def _runner(graph: Any, input: dict[str, Any], attempts: int) -> Run:
    def run(config: dict[str, Any]) -> None:
        replies = [m for m in graph.invoke(input, config)["messages"] if isinstance(m, AIMessage)]
        if len(replies) != attempts:
            raise RuntimeError(f"Expected {attempts} attempts, and the agent made {len(replies)}.")

    return run


def verdict(status: str) -> AIMessage:
    return tool_call(
        "Verdict", issue=GOAL, deny_evidence=[REASON], affirm_evidence=[], criteria=[], reason=REASON, status=status
    )


def _options(attempts: int, timeout: float | None = None, stall_after: int | None = None) -> dict[str, Any]:
    policy = Policy(max_attempts=attempts, stall_after=stall_after, ask_human=False)
    return {"judge": LLMJudge(ScriptedModel([verdict("unmet")]), timeout=timeout), "policy": policy}


def peer(attempts: int, saver: SqliteSaver | None = None) -> Run:
    criteria = [{"name": GOAL, "passed": False, "gap": REASON}]
    grader = ScriptedModel(
        [tool_call("GraderResponse", result="needs_revision", explanation=REASON, criteria=criteria)]
    )
    middleware = RubricMiddleware(model=grader, max_iterations=attempts)
    agent = create_agent(ScriptedModel([REPLY]), middleware=[middleware], checkpointer=saver)
    return _runner(agent, {"messages": [("user", GOAL)], "rubric": GOAL}, attempts)


def our_middleware(attempts: int, saver: SqliteSaver | None = None, **options: Any) -> Run:
    middleware = JudgmentMiddleware(**_options(attempts, **options))
    agent = create_agent(ScriptedModel([REPLY]), middleware=[middleware], checkpointer=saver)
    return _runner(agent, {"goal": GOAL}, attempts)


def empty_middleware(attempts: int) -> Run:
    """The floor: it calls the judge's model and sends the agent back, and builds, reads and counts nothing."""
    judge = ScriptedModel([verdict("unmet")])

    class Empty(AgentMiddleware):
        @hook_config(can_jump_to=["model"])
        def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
            judge.invoke(GOAL)
            more = len(state["messages"]) < 2 * attempts
            return {"messages": [HumanMessage(REASON)], "jump_to": "model"} if more else None

    return _runner(create_agent(ScriptedModel([REPLY]), middleware=[Empty()]), {"messages": [("user", GOAL)]}, attempts)


def our_loop(attempts: int, saver: SqliteSaver | None = None) -> Run:
    model = ScriptedModel([REPLY])
    loop = goal_loop(
        lambda state: {"messages": [model.invoke(state["messages"])]}, checkpointer=saver, **_options(attempts)
    )
    return _runner(loop, {"goal": GOAL}, attempts)


def our_nested_loop(attempts: int, saver: SqliteSaver | None = None) -> Run:
    loop = goal_loop(create_agent(ScriptedModel([REPLY])), checkpointer=saver, **_options(attempts))
    return _runner(loop, {"goal": GOAL}, attempts)


def stored_bytes(build: Callable[[int, SqliteSaver], Run], attempts: int) -> int:
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    build(attempts, SqliteSaver(connection))({"configurable": {"thread_id": "t"}})
    [(size,)] = connection.execute(
        "SELECT (SELECT sum(length(checkpoint) + length(metadata)) FROM checkpoints)"
        " + (SELECT sum(length(value)) FROM writes)"
    )
    connection.close()
    return int(size)


def request_chars(goal: str, history: list[BaseMessage], reply: str) -> list[int]:
    """Ours and theirs: the messages that the judge's model gets, and the reply's schema."""
    ours = ScriptedModel([{"status": "met"}])
    agent = create_agent(ScriptedModel([reply]), middleware=[JudgmentMiddleware(judge=LLMJudge(ours))])
    agent.invoke({"messages": history, "goal": goal})
    passed = [{"name": goal, "passed": True}]
    theirs = ScriptedModel([tool_call("GraderResponse", result="satisfied", explanation="", criteria=passed)])
    agent = create_agent(ScriptedModel([reply]), middleware=[RubricMiddleware(model=theirs)])
    agent.invoke({"messages": history or [("user", goal)], "rubric": goal})
    return [
        sum(len(message.text) for message in model.calls[0]) + len(json.dumps(convert_to_openai_tool(schema)))
        for model, schema in ((ours, reply_schema()), (theirs, GraderResponse))
    ]


def cpu_rows(rounds: int = 200) -> list[Row]:
    runs = [
        our_middleware(10),
        our_middleware(10, timeout=120),
        our_middleware(10, stall_after=10),
        empty_middleware(10),
        peer(10),
    ]
    ours, timed, watched, empty, theirs = map(
        statistics.median, milliseconds([partial(run, {}) for run in runs], rounds)
    )
    return [
        compared("**Middleware CPU**, 10 attempts", ours, theirs, PEER, "ms", 0.6),
        compared("… with our own timeout on the judge", timed, theirs, PEER, "ms", 0.65),
        compared("… with stall detection", watched, theirs, PEER, "ms"),
        compared("… of an empty middleware loop", empty, theirs, PEER, "ms"),
    ]


def byte_curves(attempts: tuple[int, ...] = (10, 25, 50, 75, 100)) -> Curves:
    builders = {PEER: peer, "middleware": our_middleware, "goal_loop": our_loop}
    return {name: {n: stored_bytes(build, n) for n in attempts} for name, build in builders.items()}


def byte_rows(curves: Curves) -> list[Row]:
    ours = curves["goal_loop"]
    few, many = min(ours), max(ours)
    theirs = curves[PEER][many]
    return [
        compared(f"**Checkpoint bytes**, `goal_loop`, {many} attempts", ours[many], theirs, PEER, limit=0.05),
        compared("… against our own", ours[many], ours[few], f"at {few} attempts", limit=15),
        compared("… around `create_agent`", stored_bytes(our_nested_loop, many), theirs, PEER),
        compared("… of the middleware", curves["middleware"][many], theirs, PEER),
    ]


def request_rows(messages: int = 100) -> list[Row]:
    long = REPLY * 25
    history = [(AIMessage if n % 2 else HumanMessage)(f"{n}. {long}") for n in range(messages - 1)]
    ours, theirs = request_chars(GOAL, history, long)
    row = compared(f"**Judge request**, characters, {messages} long messages", ours, theirs, PEER)
    return [
        row._replace(target=f"ours ≤ {MAX_REQUEST_CHARS:,}", result=result(ours <= MAX_REQUEST_CHARS)),
        compared("… its fixed part", *request_chars("g", [], "r"), PEER, limit=0.5),
    ]
