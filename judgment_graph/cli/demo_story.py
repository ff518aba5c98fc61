"""The demo itself: run the loop, answer its question, and resume it from SQLite."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph.cli import demo_project
from judgment_graph.graphs.loop import goal_loop
from judgment_graph.graphs.resuming import resume_answered
from judgment_graph.inbox.display import as_text
from judgment_graph.judging.checks import Check
from judgment_graph.judging.llm import LLMJudge
from judgment_graph.judging.models import load_model
from judgment_graph.text import one_line
from judgment_graph.workspace import FOLDER_NAME, Workspace

_CALLS_PER_ATTEMPT = 8
Say = Callable[[str], None]


@contextmanager
def _loop(folder: Path, model: str | None, *, after_answer: bool) -> Iterator[Any]:
    agent = create_agent(
        load_model(model, {}) if model else demo_project.scripted_agent(after_answer=after_answer),
        demo_project.file_tools(folder),
        middleware=[ModelCallLimitMiddleware(run_limit=_CALLS_PER_ATTEMPT)],
    )
    with SqliteSaver.from_conn_string(str(folder / FOLDER_NAME / "threads.sqlite")) as saver:
        yield goal_loop(
            agent,
            checks=[
                Check.command([sys.executable, "-B", "-m", "unittest", "-q"], cwd=folder, timeout=60, name="tests"),
                Check.unchanged("test_bills.py", cwd=folder),
            ],
            judge=LLMJudge(model or demo_project.scripted_judge()),
            workspace=Workspace(folder / FOLDER_NAME),
            checkpointer=saver,
            name="demo",
        )


def _narrate_work(messages: list[Any], say: Say) -> None:
    for message in messages:
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                say(f"  agent   {call['name']} {one_line(' '.join(map(str, call['args'].values())), 100)}")
            if message.text.strip():
                say(f'  agent   "{one_line(message.text, 200)}"')


def _narrate_verdict(verdict: dict[str, Any], say: Say) -> None:
    for check in verdict["checks"]:
        errors = [line for line in check["detail"].splitlines() if "Error" in line]
        say(f"  check   {check['name']}: {check['status']}" + "".join(f" ({one_line(e, 90)})" for e in errors[:1]))
    say(f"  verdict {verdict['status']}: {verdict['reason']}")


def tell(folder: Path, model: str | None, say: Say) -> dict[str, Any]:
    """Run the demo in `folder`, and return the final `judgment`."""
    demo_project.create_project(folder)
    workspace = Workspace.init(folder / FOLDER_NAME)
    config: RunnableConfig = {"configurable": {"thread_id": "demo"}}
    with _loop(folder, model, after_answer=False) as loop:
        who = f"The model is {model}." if model else "The model is scripted, for both the agent and the judge."
        say(f"{who} The files, the tests and the database are real.\n\nGoal: {demo_project.GOAL}")
        for update in loop.stream({"goal": demo_project.GOAL}, config, stream_mode="updates", durability="sync"):
            if worked := update.get("agent"):
                say(f"\nAttempt {worked['judgment']['attempts'] + 1}")
                _narrate_work(worked["messages"], say)
            elif (judged := update.get("judge")) and judged["judgment"]["verdict"]:
                _narrate_verdict(judged["judgment"]["verdict"], say)
            elif decided := update.get("decide"):
                say(f"  decide  {decided['judgment']['history'][-1]['action']}")
        state = loop.get_state(config).values

    for request in workspace.inbox.pending():
        say(f"\nThe loop has paused, and its database is closed. Question {request.id} is in the inbox:\n")
        say(indent(as_text(request), "  "))
        workspace.inbox.answer(request.id, "retry", demo_project.HINT, by="demo")
        say(
            f'\nThe demo answers for you, as this would:\n  judgment answer {request.id} retry -m "{demo_project.HINT}"'
        )
        say("\nA new loop resumes the thread from SQLite")
        seen = len(state["messages"])
        with _loop(folder, model, after_answer=True) as loop:
            state = resume_answered(loop, workspace)["demo"]
        _narrate_work(state["messages"][seen:], say)
        if verdict := state["judgment"]["verdict"]:
            _narrate_verdict(verdict, say)

    judgment: dict[str, Any] = state["judgment"]
    say(f"\nStatus: {judgment['status']}, after {judgment['attempts']} attempts. {judgment['reason']}")
    return judgment
