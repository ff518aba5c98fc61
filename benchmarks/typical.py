"""A goal that fails until a person says what is missing, and then succeeds. Its models are scripted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from benchmarks.cost import GOAL, REPLY, verdict
from judgment_graph import LLMJudge, Policy, Workspace, goal_loop, resume_answered
from judgment_graph.testing import ScriptedModel

ANSWER = "Take the outlook from the sales forecast."


class Desk:
    def __init__(self, workspace: Workspace, saver: BaseCheckpointSaver[Any], attempts: int, sleep: float = 0) -> None:
        """It asks after `attempts`. Each attempt that follows an answer takes `sleep` seconds."""
        self.workspace, self._continued = workspace, []
        writer, met, unmet = ScriptedModel([REPLY]), verdict("met"), verdict("unmet")
        judge = ScriptedModel([lambda messages: met if ANSWER in messages[-1].text else unmet])

        def agent(state: Any, config: Any) -> dict[str, Any]:
            if state["messages"][-1].text == ANSWER:
                self._continued.append(config["configurable"]["thread_id"])
                time.sleep(sleep)
            return {"messages": [writer.invoke(state["messages"])]}

        policy = Policy(max_attempts=attempts, stall_after=None)
        self._loop = goal_loop(agent, judge=LLMJudge(judge), policy=policy, workspace=workspace, checkpointer=saver)

    def ask(self, thread_id: str) -> str:
        """Run a goal up to its question, and return that question's id."""
        state = self._loop.invoke({"goal": GOAL}, {"configurable": {"thread_id": thread_id}}, durability="sync")
        return state["judgment"]["question"]["id"]

    def answer(self, question_id: str) -> None:
        self.workspace.inbox.answer(question_id, "retry", ANSWER)

    def resume(self) -> tuple[list[str], list[str]]:
        """The threads on which the agent ran, once for each time, and those that ended as satisfied."""
        self._continued = []
        states = resume_answered(self._loop, self.workspace)
        return self._continued, [name for name, state in states.items() if state["judgment"]["status"] == "satisfied"]


@contextmanager
def desk_in_postgres(url: str, attempts: int, sleep: float = 0, *, create: bool = False) -> Iterator[Desk]:
    from langgraph.checkpoint.postgres import PostgresSaver

    workspace = Workspace.init(url) if create else Workspace(url)
    try:
        with PostgresSaver.from_conn_string(url) as saver:
            if create:
                saver.setup()
            yield Desk(workspace, saver, attempts, sleep)
    finally:
        workspace.close()
