"""The graphs as Mermaid draws them. `>` is an edge that is always taken, and `?` is one of several."""

import re

import pytest
from langchain.agents import create_agent

from judgment_graph import goal_loop, learning_graph, refinement_graph
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel

LOOP = "agent>judge judge>decide decide?agent decide?ask decide?end ask?agent ask?end"


def look_up(word: str) -> str:
    """Look a word up."""
    return word


def agent(*middleware):
    return create_agent(ScriptedModel(["Done."]), [look_up], middleware=middleware)


def assert_draws(graph, edges):
    def short(name):
        return re.split(r"\\2e", name)[-1].strip("_")

    text = graph.get_graph().draw_mermaid()
    arrows = re.findall(r"^\t(\S+) (-->|-\..*->) (\S+);$", text, re.M)
    drawn = [f"{short(start)}{'>' if arrow == '-->' else '?'}{short(end)}" for start, arrow, end in arrows]
    assert sorted(drawn) == sorted(edges.split())
    assert {short(name) for name in re.findall(r"^\t([^\s(]+)\(", text, re.M)} == set(re.findall(r"\w+", edges))


def test_a_goal_loop(workspace):
    judge = ScriptedJudge(["met"])
    assert_draws(goal_loop(agent(), judge=judge), f"start>goal goal>agent {LOOP}")
    assert_draws(goal_loop(agent(), judge=judge, workspace=workspace), f"start>goal goal>context context>agent {LOOP}")


def test_a_compiled_agent_can_be_seen_into():
    drawing = goal_loop(agent(), judge=ScriptedJudge(["met"])).get_graph(xray=True)
    assert {"agent:model", "agent:tools"} <= drawing.nodes.keys()
    assert "subgraph agent" in drawing.draw_mermaid()


def test_the_middleware():
    assert_draws(
        agent(JudgmentMiddleware(judge=ScriptedJudge(["met"]))),
        "start>before_agent before_agent>model model?tools model?model tools?model model?after_agent "
        "after_agent?model after_agent?after_agent after_agent?end",
    )


def test_learning(workspace):
    assert_draws(
        learning_graph(workspace),
        "start>codify codify>detect detect>recommend recommend?ask recommend?end ask>apply apply>recommend",
    )


@pytest.mark.parametrize("mode", ["report", "propose"])
def test_refinement(workspace, mode):
    options = {"files": ["prompt.md"], "cases": [{"id": "one"}], "replay": lambda files, case: True}
    assert_draws(
        refinement_graph("support", workspace=workspace, mode=mode, **options),
        "start>collect collect?propose collect?gate collect?end propose?gate propose?end gate?ask gate?settle "
        "gate?end ask?settle ask?end settle?gate settle?end",
    )
