"""Graphs that the test server runs beside the example's, in its own folder. Only the models are scripted."""

import os
import sys
import time
from pathlib import Path

from langchain.agents import create_agent
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime

from judgment_graph import Check, LLMJudge, Panel, Policy, Voter, Workspace, goal_loop, learning_graph, refinement_graph
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import ScriptedModel, tool_call
from judgment_graph.tools import ledger_tools

HERE = Path(__file__).parent
ONCE = Policy(max_attempts=1)
FIELDS = {
    "expected_result": "Today's policy",
    "detected_via": "user_review",
    "diagnosed_cause": "The agent answers from memory",
    "proposed_fix": "Look the policy up.",
    "fix_action_type": "prompt_patch",
}


def think(messages):
    """It is done once it is told the password. Told to hold, it waits for the test to let it go."""
    said = messages[-1].text
    if said.startswith("hold "):
        with (HERE / f"{said}.began").open("a") as file:
            file.write("x")
        while not (HERE / f"{said}.go").exists():
            time.sleep(0.02)
    if said == "Use a tool":
        return tool_call("ivd_judgment_capture", raw_correction="A note.", domain="default")
    told = any(word in message.text for message in messages for word in ("swordfish", "hold "))
    return "Opened." if told else "I need the password."


def verdict(messages):
    return {"status": "met" if "Opened." in messages[-1].text else "blocked", "reason": "The script says so."}


def graphs_on(workspace, name):
    (HERE / f"{name}.md").write_text("You answer customers.\n" * 20)
    judges = [LLMJudge(ScriptedModel([verdict])) for _ in range(2)]
    options = {
        "checks": [Check.command([sys.executable, "-S", "-c", "pass"]), Check.unchanged("*.json")],
        "judge": Panel([Voter(judge, name=f"judge {n}") for n, judge in enumerate(judges)]),
        "workspace": workspace,
    }
    tools, editable = ledger_tools(workspace), {"root": HERE, "files": [f"{name}.md"]}
    return (
        goal_loop(create_agent(ScriptedModel([think]), tools), **options),
        create_agent(ScriptedModel([think]), tools, middleware=[JudgmentMiddleware(**options)]),
        learning_graph(workspace, ScriptedModel([FIELDS]), **editable),
        refinement_graph(
            name,
            workspace=workspace,
            mode="propose",
            cases=[{"id": "30 days"}, {"id": "customers"}],
            replay=lambda files, case: case["id"] in files[f"{name}.md"],
            **editable,
        ),
    )


folder = Workspace.init(os.environ["JUDGMENT_WORKSPACE"])
folder_loop, folder_agent, folder_learning, folder_refining = graphs_on(folder, "folder")
if url := os.environ.get("SERVED_DATABASE"):
    postgres_loop, postgres_agent, postgres_learning, postgres_refining = graphs_on(Workspace.init(url), "postgres")


def in_context(case):
    return "Opened." in case.messages[-1].text and get_runtime().context["key"] == "brass"


agent = create_agent(ScriptedModel([think]))
inner = goal_loop(agent, [Check("opened", in_context)], policy=ONCE, workspace=folder)
nested = StateGraph(JudgmentState).add_node("inner", inner).add_edge(START, "inner").compile()


def as_caller(state):
    user = get_config()["configurable"]["langgraph_auth_user_id"]
    return {"messages": [("ai", f"{think(state['messages'])} I am {user}.")]}


whoami = goal_loop(as_caller, judge=lambda case: "Opened." in case.messages[-1].text, workspace=folder, policy=ONCE)


async def block(state):
    try:
        time.sleep(0.001)  # noqa: ASYNC251
    except Exception as error:
        return {"goal": type(error).__name__}


canary = StateGraph(JudgmentState).add_node(block).add_edge(START, "block").compile()
