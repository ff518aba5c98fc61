"""Leave a goal running, answer its question later, and resume it. The model is scripted.

python overnight.py            # starts the goal, which ends in a question
judgment inbox
judgment answer ID retry -m "The table is named sales_orders."
python overnight.py            # continues it, in a new process
"""

from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import Check, Workspace, goal_loop, resume_answered
from judgment_graph.testing import ScriptedModel, tool_call


def export(table: str) -> str:
    """Export a table to orders.csv."""
    if table != "sales_orders":
        return f"Error: there is no table named {table}."
    Path("orders.csv").write_text("id,total\n1,9.50\n")
    return "Exported 1 row."


def script(messages):
    last = messages[-1]
    if last.type == "tool":
        return "The export is done."
    return tool_call("export", table="sales_orders" if "sales_orders" in last.text else "orders")


workspace = Workspace.init(".judgment")
with SqliteSaver.from_conn_string(".judgment/threads.sqlite") as saver:
    loop = goal_loop(
        create_agent(ScriptedModel([script]), [export]),
        checks=[Check("orders.csv exists", lambda case: Path("orders.csv").exists())],
        workspace=workspace,
        checkpointer=saver,
        name="exporter",
    )
    config = {"configurable": {"thread_id": "export-1"}}
    if loop.get_state(config).values:
        resume_answered(loop, workspace)
    else:
        loop.invoke({"goal": "Export the orders to orders.csv"}, config, durability="sync")
    judgment = loop.get_state(config).values["judgment"]
    print(f"{judgment['status']}: {judgment['reason']}")
