"""Three graphs for LangGraph's Agent Server. Copy this folder, and run `langgraph dev` in the copy.

Every model is scripted, so no key is needed. The graphs, the tool, the checks and the workspace are real.
The agent looks for a table named orders, and is stuck until a person or its prompt names sales_orders.
No graph has a checkpointer, because the server gives them its own.
"""

import os
from pathlib import Path

from langchain.agents import create_agent

from judgment_graph import Check, Policy, Workspace, agent_replay, goal_loop, refinement_graph
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedModel, tool_call

HERE = Path(__file__).parent
workspace = Workspace.init(os.environ.get("JUDGMENT_WORKSPACE") or ".judgment")


def export(table: str) -> str:
    """Export one table."""
    return "Exported 120 rows." if table == "sales_orders" else f"Error: there is no table named {table}."


def think(messages):
    if messages[-1].type == "tool":
        return messages[-1].text
    told = any("sales_orders" in message.text for message in messages)
    return tool_call("export", table="sales_orders" if told else "orders")


def exported(case):
    result = next((message.text for message in reversed(case.messages) if message.type == "tool"), "Nothing ran.")
    return result.startswith("Exported"), result


def build(files, middleware=()):
    return create_agent(ScriptedModel([think]), [export], system_prompt=files["prompt.md"], middleware=middleware)


files = {"prompt.md": (HERE / "prompt.md").read_text("utf-8")}
checks = [Check("exported", exported)]
options = {"checks": checks, "policy": Policy(max_attempts=2), "workspace": workspace}

exporter = goal_loop(build(files), name="exporter", **options)

assistant = build(files, [JudgmentMiddleware(name="assistant", **options)])

edit = {"file": "prompt.md", "op": "append", "after": "Orders are in sales_orders.", "addresses": ["wrong-table"]}
refiner = refinement_graph(  # Its input: {"findings": [{"key": "wrong-table"}]}
    "exporter",
    workspace=workspace,
    root=HERE,
    files=["prompt.md"],
    mode="propose",
    cases=[{"id": table, "goal": f"Export {table}"} for table in ("the orders", "all orders", "sales_orders")],
    replay=agent_replay(build, checks),
    proposers=[ScriptedModel([{"rationale": "The agent does not know the table's name.", "edits": [edit]}])],
)
