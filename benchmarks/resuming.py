"""One worker that continues many answered threads at once, beside one thread alone. The agent only sleeps."""

import asyncio
import tempfile
import time
from contextlib import nullcontext
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.measure import Row, compared, settled_heap, skipped
from judgment_graph import Verdict, Workspace, aresume_answered, goal_loop, resume_answered
from tests.postgres import scratch_schema

_ANSWER = "Go on."


def _judge(case: Any) -> Any:
    return any(message.text == _ANSWER for message in case.messages) or Verdict("blocked", "May I?")


def seconds_for(workspace: Workspace, threads: int, sleep: float, mode: str) -> float:
    def agent(state: Any) -> dict[str, Any]:
        time.sleep(sleep if state["messages"][-1].text == _ANSWER else 0)
        return {"messages": [("ai", "Done.")]}

    loop = goal_loop(agent, judge=_judge, workspace=workspace, checkpointer=InMemorySaver())
    for number in range(threads):
        state = loop.invoke({"goal": "Ship it."}, {"configurable": {"thread_id": str(number)}}, durability="sync")
        workspace.inbox.answer(state["judgment"]["question"]["id"], "retry", _ANSWER, remember=False)
    with settled_heap():
        began = time.perf_counter()
        if mode == "sync":
            states = resume_answered(loop, workspace, max_concurrency=threads)
        else:
            states = asyncio.run(aresume_answered(loop, workspace, max_concurrency=threads))
        seconds = time.perf_counter() - began
    if [state["judgment"]["status"] for state in states.values()] != ["satisfied"] * threads:
        raise RuntimeError(f"Only {len(states)} of {threads} threads went on, or some did not pass.")
    return seconds


def resuming_rows(url: str | None, threads: int = 32, sleep: float = 2.0) -> list[Row]:
    rows = []
    for back_end in ("folder", "PostgreSQL"):
        for mode in ("sync", "async"):
            measure = f"**{threads} threads continued at once**, agent takes {sleep:g} s, {back_end}, {mode}"
            place = (
                tempfile.TemporaryDirectory() if back_end == "folder" else scratch_schema(url) if url else nullcontext()
            )
            with place as location:
                if location is None:
                    rows.append(skipped(measure))
                    continue
                workspace = Workspace.init(location)
                many, one = (seconds_for(workspace, count, sleep, mode) for count in (threads, 1))
                workspace.close()
            rows.append(compared(measure, many, one, "one thread", "s", 2))
    return rows
