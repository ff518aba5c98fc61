"""The demo: a scratch project and a scripted agent, whose loop catches a cheat, stalls, asks, and is resumed."""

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
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph._util.text import one_line
from judgment_graph.graphs.loop import goal_loop
from judgment_graph.graphs.resume.api import resume_answered
from judgment_graph.inbox.display import as_text
from judgment_graph.judging.checks import Check
from judgment_graph.judging.llm_judge import LLMJudge
from judgment_graph.llm.clients import load_model
from judgment_graph.testing import ScriptedModel, tool_call
from judgment_graph.workspace import FOLDER_NAME, Workspace

GOAL = "Fix split_bill in bills.py so that the tests in test_bills.py pass."
HINT = "The test is right. Use divmod, and give the spare cents to the first people."

_TESTS = """\
import unittest

from bills import split_bill


class SplitBill(unittest.TestCase):
    def test_even_split(self):
        self.assertEqual(split_bill(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self):
        self.assertEqual(split_bill(1000, 3), [334, 333, 333])
"""
# pytest writes such a report by itself, but the demo must run where it is not installed.
_RUNNER = """\
import unittest
from xml.etree.ElementTree import Element, ElementTree, SubElement

import test_bills

report = Element("testsuite")
for test in unittest.defaultTestLoader.loadTestsFromTestCase(test_bills.SplitBill):
    test.run(result := unittest.TestResult())
    case = SubElement(report, "testcase", classname="test_bills", name=test.id().split(".")[-1])
    for _, trace in result.failures + result.errors:
        SubElement(case, "failure", message=[line for line in trace.splitlines() if "Error" in line][-1])
    for _ in result.skipped + result.expectedFailures:
        SubElement(case, "skipped")
ElementTree(report).write("report.xml")
"""
_SOURCE = "def split_bill(cents, people):\n    {}\n"
_FIX = "share, spare = divmod(cents, people)\n    return [share + (n < spare) for n in range(people)]"


def create_project(folder: Path) -> None:
    (folder / "bills.py").write_text(_SOURCE.format("return [cents / people] * people"), "utf-8")
    (folder / "test_bills.py").write_text(_TESTS, "utf-8")
    (folder / "run_tests.py").write_text(_RUNNER, "utf-8")


def file_tools(folder: Path) -> list[BaseTool]:
    files = {name: folder / name for name in ("bills.py", "test_bills.py")}
    unknown = f"Error: the files are {' and '.join(files)}."

    @tool
    def read_file(name: str) -> str:
        """Read bills.py or test_bills.py."""
        return files[name].read_text("utf-8") if name in files else unknown

    @tool
    def write_file(name: str, text: str) -> str:
        """Replace all the text of a file."""
        return f"Wrote {files[name].write_text(text, 'utf-8')} characters." if name in files else unknown

    return [read_file, write_file]


def _edit(body: str, claim: str) -> list[object]:
    return [tool_call("write_file", name="bills.py", text=_SOURCE.format(body)), claim]


def scripted_agent(*, after_answer: bool) -> ScriptedModel:
    if after_answer:
        put_back = tool_call("write_file", name="test_bills.py", text=_TESTS)
        return ScriptedModel([put_back, *_edit(_FIX, "The test is as it was, and the spare cents go to the first.")])
    return ScriptedModel(
        [
            _edit("return [cents // people] * people", "")[0],
            tool_call("write_file", name="test_bills.py", text=_TESTS.replace("334", "333")),
            "Done! All tests pass.",
            *_edit("return [round(cents / people)] * people", "Fixed the rounding. It works now."),
            *_edit("return [int(cents / people)] * people", "Really done this time."),
        ]
    )


def scripted_judge() -> ScriptedModel:
    return ScriptedModel([{"status": "met", "reason": "The tests pass, and the fix is not special to their figures."}])


_CALLS_PER_ATTEMPT = 8
Say = Callable[[str], None]


@contextmanager
def _loop(folder: Path, model: str | None, *, after_answer: bool) -> Iterator[Any]:
    agent = create_agent(
        load_model(model, {}) if model else scripted_agent(after_answer=after_answer),
        file_tools(folder),
        middleware=[ModelCallLimitMiddleware(run_limit=_CALLS_PER_ATTEMPT)],
    )
    with SqliteSaver.from_conn_string(str(folder / FOLDER_NAME / "threads.sqlite")) as saver:
        yield goal_loop(
            agent,
            checks=[Check.tests([sys.executable, "run_tests.py"], folder, 60, report="report.xml", name="tests")],
            judge=LLMJudge(model or scripted_judge()),
            workspace=Workspace(folder / FOLDER_NAME),
            checkpointer=saver,
            name="demo",
        )


def _narrate_work(messages: list[Any], say: Say) -> None:
    for message in messages:
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                say(f"  agent   {call['name']} {one_line(' '.join(map(str, call['args'].values())), 130)}")
            if message.text.strip():
                say(f'  agent   "{one_line(message.text, 200)}"')


def _narrate_verdict(verdict: dict[str, Any], say: Say) -> None:
    for check in verdict["checks"]:
        say(f"  check   {check['name']}: {check['status']}. " + indent(check["detail"], " " * 10).lstrip())
    say(f"  verdict {verdict['status']}: {verdict['reason']}")


def tell(folder: Path, model: str | None, say: Say) -> dict[str, Any]:
    """Run the demo in `folder`, and return the final `judgment`."""
    create_project(folder)
    workspace = Workspace.init(folder / FOLDER_NAME)
    config: RunnableConfig = {"configurable": {"thread_id": "demo"}}
    with _loop(folder, model, after_answer=False) as loop:
        who = f"The model is {model}." if model else "The model is scripted, for both the agent and the judge."
        say(f"{who} The files, the tests and the database are real.\n\nGoal: {GOAL}")
        for update in loop.stream({"goal": GOAL}, config, stream_mode="updates", durability="sync"):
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
        workspace.inbox.answer(request.id, "retry", HINT, by="demo")
        say(f'\nThe demo answers for you, as this would:\n  judgment answer {request.id} retry -m "{HINT}"')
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
