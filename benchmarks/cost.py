"""CPU and checkpoint bytes beside deepagents' RubricMiddleware: `python -m benchmarks.cost`.

Both sides get instant scripted models, 200-character replies and a judge that always says unmet.
"""

import gc
import json
import logging
import sqlite3
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

from deepagents.middleware.rubric import GraderResponse, RubricMiddleware
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.table import print_table
from judgment_graph import LLMJudge, Policy, goal_loop
from judgment_graph.judging.llm import reply_schema
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedModel, tool_call

GOAL = "Write the quarterly report."
REPLY = ("The report now covers revenue and costs. " * 5)[:200]
REASON = "The outlook section is missing."
ROUNDS = 200
Run = Callable[[dict[str, Any]], None]


def _runner(graph: Any, input: dict[str, Any], attempts: int) -> Run:
    def run(config: dict[str, Any]) -> None:
        replies = [m for m in graph.invoke(input, config)["messages"] if isinstance(m, AIMessage)]
        if len(replies) != attempts:
            raise RuntimeError(f"Expected {attempts} attempts, and the agent made {len(replies)}.")

    return run


def _options(attempts: int, timeout: float | None = None) -> dict[str, Any]:
    verdict = tool_call(
        "Verdict", issue=GOAL, deny_evidence=[REASON], affirm_evidence=[], criteria=[], reason=REASON, status="unmet"
    )
    policy = Policy(max_attempts=attempts, stall_after=None, ask_human=False)
    return {"judge": LLMJudge(ScriptedModel([verdict]), timeout=timeout), "policy": policy}


def peer(attempts: int, saver: SqliteSaver | None = None) -> Run:
    criteria = [{"name": GOAL, "passed": False, "gap": REASON}]
    grader = ScriptedModel(
        [tool_call("GraderResponse", result="needs_revision", explanation=REASON, criteria=criteria)]
    )
    middleware = RubricMiddleware(model=grader, max_iterations=attempts)
    agent = create_agent(ScriptedModel([REPLY]), middleware=[middleware], checkpointer=saver)
    return _runner(agent, {"messages": [("user", GOAL)], "rubric": GOAL}, attempts)


def our_middleware(attempts: int, saver: SqliteSaver | None = None, timeout: float | None = None) -> Run:
    middleware = JudgmentMiddleware(**_options(attempts, timeout))
    agent = create_agent(ScriptedModel([REPLY]), middleware=[middleware], checkpointer=saver)
    return _runner(agent, {"goal": GOAL}, attempts)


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


def fixed_prompts() -> list[int]:
    """Ours and theirs: the messages and the reply's schema, for a one-letter goal and a one-letter reply."""
    ours = ScriptedModel([{"status": "met"}])
    create_agent(ScriptedModel(["r"]), middleware=[JudgmentMiddleware(judge=LLMJudge(ours))]).invoke({"goal": "g"})
    passed = [{"name": "g", "passed": True}]
    theirs = ScriptedModel([tool_call("GraderResponse", result="satisfied", explanation="", criteria=passed)])
    agent = create_agent(ScriptedModel(["r"]), middleware=[RubricMiddleware(model=theirs)])
    agent.invoke({"messages": [("user", "g")], "rubric": "g"})
    return [
        sum(len(message.text) for message in model.calls[0]) + len(json.dumps(convert_to_openai_tool(schema)))
        for model, schema in ((ours, reply_schema()), (theirs, GraderResponse))
    ]


def cpu_seconds(runs: list[Run]) -> list[float]:
    """The median of rounds in which the sides take turns, so that a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            gc.collect()
            began = time.process_time()
            run({})
            taken.append(time.process_time() - began)
    return [statistics.median(taken) for taken in times]


def main() -> None:
    warnings.filterwarnings("ignore", message=".*is in beta")
    logging.getLogger("deepagents").setLevel(logging.ERROR)
    ours, theirs, timed = cpu_seconds([our_middleware(10), peer(10), our_middleware(10, timeout=120)])
    peer_bytes, at_100, at_10 = stored_bytes(peer, 100), stored_bytes(our_loop, 100), stored_bytes(our_loop, 10)
    rows = [
        ("Middleware CPU, 10 attempts (ms)", ours * 1000, theirs * 1000, "0.8"),
        ("The same, with the judge's own timeout on", timed * 1000, theirs * 1000, ""),
        ("goal_loop bytes, 100 attempts", at_100, peer_bytes, "0.1"),
        ("The same, against our own at 10 attempts", at_100, at_10, "15"),
        ("goal_loop around create_agent, bytes", stored_bytes(our_nested_loop, 100), peer_bytes, ""),
        ("Middleware bytes, 100 attempts", stored_bytes(our_middleware, 100), peer_bytes, ""),
        ("Fixed judge prompt (characters)", *fixed_prompts(), "0.5"),
    ]
    print_table(
        ["Measure", "Ours", "Against", "Ratio", "Target"],
        [[name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.3f}", target] for name, a, b, target in rows],
    )


if __name__ == "__main__":
    main()
