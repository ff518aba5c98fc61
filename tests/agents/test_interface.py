"""One attempt, by each kind of agent. The model is scripted."""

import sys
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import agent_replay, goal_loop, resume
from judgment_graph._util import effects
from judgment_graph.agents.adapters import as_agent
from judgment_graph.agents.base import Agent, Attempt, AttemptResult
from judgment_graph.agents.brief import Brief, Part
from judgment_graph.agents.command import CommandAgent
from judgment_graph.llm.messages import our_message
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.ways import call, thread


def echo(state):
    return {"messages": [("ai", " ".join(message.text for message in state["messages"]))]}


def fail(state):
    raise ConnectionError("reset")


def wrapped(kind, function):
    if kind == "graph":
        return as_agent(create_agent(ScriptedModel([lambda sent: function({"messages": sent})["messages"][0][1]])))
    return as_agent(RunnableLambda(function) if kind == "runnable" else function)


def attempt_by(agent, mode, **given):
    attempt = Attempt(brief=Brief([Part("Be brief.")]), messages=[our_message("goal", "Count sheep.", "1")], **given)
    return call(mode, effects, "run", agent.run(attempt))


@pytest.mark.parametrize("kind", ["graph", "runnable", "function", "command"])
def test_an_agent_gets_the_brief_and_gives_back_only_what_is_new(kind, mode):
    result = attempt_by(CommandAgent(["cat"], ".", 60) if kind == "command" else wrapped(kind, echo), mode)
    [reply] = result.messages
    assert ("Be brief." in reply.text, "Count sheep." in reply.text, result.error) == (True, True, None)
    assert result.usage["total_tokens"] > 0


@pytest.mark.parametrize("kind", ["graph", "runnable", "function"])
def test_an_agents_failure_is_classified_and_not_raised(kind, mode):
    assert attempt_by(wrapped(kind, fail), mode).error["kind"] == "transient"


def test_a_command_obeys_the_stop_signal(mode):
    stop = threading.Event()
    agent = CommandAgent([sys.executable, "-c", "import time; time.sleep(600)"], ".", 600)
    assert "killed" in attempt_by(agent, mode, stop=stop, emit=lambda event: stop.set()).error["text"]


class Counting(Agent):
    def run(self, attempt):
        yield from ()
        number = (attempt.handle or 0) + 1
        return AttemptResult(messages=[AIMessage(f"Attempt {number}.", id=f"m{number}")], handle=number)


def test_any_agent_can_be_replayed():
    replay = agent_replay(lambda files: Counting(), judge=lambda case: case.messages[-1].text == "Attempt 1.")
    assert replay({}, {"id": "a", "goal": "Go"}).status == "met"


def test_a_handle_reaches_the_next_attempt_even_after_a_restart(workspace, tmp_path):
    judge = ScriptedJudge([False, "blocked", True])
    with SqliteSaver.from_conn_string(str(tmp_path / "threads")) as saver:
        goal_loop(Counting(), judge=judge, workspace=workspace, checkpointer=saver).invoke({"goal": "Go"}, thread())
    with SqliteSaver.from_conn_string(str(tmp_path / "threads")) as saver:
        out = resume(
            goal_loop(Counting(), judge=judge, workspace=workspace, checkpointer=saver), workspace, "t1", "retry"
        )
    assert out["messages"][-1].text == "Attempt 3."
