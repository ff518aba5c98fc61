"""The events of a goal, as a listener hears them. The model is scripted."""

import inspect
import threading

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Check, Policy, goal_loop
from judgment_graph.agents.adapters import as_agent
from judgment_graph.graphs.loop import build_loop
from judgment_graph.journal.events import GoalEnded, Listener, StepStarted
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import call, done, scripted_check, thread


class Heard(Listener):
    def __init__(self):
        self.events, self.threads = [], set()

    def on_event(self, event, judgment):
        if isinstance(event, StepStarted):
            return
        self.events.append((type(event).__name__, judgment["status"]))
        self.threads.add(threading.current_thread())


def look() -> str:
    """Look."""
    return "ok"


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_listener_hears_a_goal_from_its_start_to_its_end(way, mode, monkeypatch):
    heard, model = Heard(), ScriptedModel([tool_call("look"), "Done."])
    given = {"checks": [scripted_check(False, True)], "judge": ScriptedJudge([True]), "policy": Policy(max_attempts=1)}
    among = LoopOptions.among
    monkeypatch.setattr(LoopOptions, "among", lambda arguments: among(arguments | {"listeners": [heard]}))
    if way == "middleware":
        loop = create_agent(model, [look], middleware=[JudgmentMiddleware(**given)], checkpointer=InMemorySaver())
    else:
        loop = goal_loop(create_agent(model, [look]), **given, checkpointer=InMemorySaver())
    for input in ({"goal": "Go"}, Command(resume="retry")):
        call(mode, loop, "invoke", input, thread())
    checked = ["AttemptStarted", "AttemptEnded", "CheckStarted", "CheckEnded"]
    assert [name for name, _ in heard.events] == [
        *("GoalStarted", *checked, "VerdictReached", "DecisionMade", "AnswerReceived"),
        *(*checked, "JudgeStarted", "JudgeEnded", "VerdictReached", "DecisionMade", "GoalEnded"),
    ]
    assert (heard.events[6][1], heard.events[-1][1]) == ("awaiting_human", "satisfied")


def test_a_listener_that_blocks_hears_what_it_wants_and_off_the_event_loop():
    heard = Heard()
    heard.wants, heard.blocks = GoalEnded, True
    loop = build_loop(as_agent(done), LoopOptions(judge=ScriptedJudge([True]), listeners=[heard]))
    call("async", loop, "invoke", {"goal": "Go"})
    assert (heard.events, threading.main_thread() in heard.threads) == ([("GoalEnded", "satisfied")], False)


def test_a_checks_counts_and_caveats_reach_the_verdict():
    counted = Check("tests", lambda case: CheckResult("", "passed", counts={"passed": 3}, caveats=["One was skipped."]))
    verdict = goal_loop(done, [counted, Check("plain", lambda case: True)]).invoke({"goal": "Go"})["judgment"][
        "verdict"
    ]
    assert [(check["name"], check.get("counts"), check.get("caveats")) for check in verdict["checks"]] == [
        ("tests", {"passed": 3}, ["One was skipped."]),
        ("plain", None, None),
    ]


def test_the_middleware_and_goal_loop_take_the_same_options():
    options = set(inspect.signature(LoopOptions).parameters)
    loop, middleware = (set(inspect.signature(way).parameters) for way in (goal_loop, JudgmentMiddleware))
    assert loop & options == middleware - {"hold", "fallback"}
