"""From recorded failures to an applied prompt fix, and back: `python examples/refine_prompt.py [TRANSCRIPTS]`.

The agent's model and both proposers are scripted. The graphs, tool, files and processes are real.
TRANSCRIPTS is a JSON Lines file, perhaps gzipped. Without one, the agent's own failures are recorded first.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import Check, Workspace, agent_replay, refinement_graph, resume_answered
from judgment_graph.testing import ScriptedModel, tool_call

FARE, BAG = 200, 50
PROMPT = f"""\
You book flights for an airline. A seat costs {FARE}, and each checked bag costs {BAG}.
Ask for the passenger's name and the dates before you book, and repeat them back once.
Never give away another passenger's details. Keep every reply to three sentences or fewer.
If a request is about anything but a booking, say so politely and offer a person's help.
When a booking is made, give its total and say how it can be changed or cancelled later.
"""
CASES = [{"id": f"{bags} bags", "goal": f"Book a seat with {bags} bags."} for bags in range(3)]


def book_reservation(bags: int, paid: int) -> str:
    """Book one seat."""
    price = FARE + bags * BAG
    return "Booked." if paid == price else f"Error: the payment does not add up: the price is {price}, not {paid}"


def build(files):
    def think(messages):
        if messages[-1].type == "tool":
            return "All done!"
        bags, told = int(re.search(r"\d", messages[-1].text)[0]), messages[0].text
        paid = FARE + BAG * (bags if "every bag" in told else 1 if "one bag" in told else 0)
        return tool_call("book_reservation", bags=bags, paid=paid)

    return create_agent(ScriptedModel([think]), [book_reservation], system_prompt=files["prompt.md"])


def proposer(name, text):
    def propose(messages):
        top_finding = json.loads(re.search("<finding>(.*?)</finding>", messages[0].text)[1])
        edit = {"file": "prompt.md", "op": "append", "after": text, "addresses": [top_finding["key"]]}
        return {"rationale": "Payments fall short of the price.", "edits": [edit]}

    return ScriptedModel([propose], name=name)


def transcripts():
    if sys.argv[1:]:
        with (gzip.open if sys.argv[1].endswith(".gz") else open)(sys.argv[1], "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]
    return [build({"prompt.md": PROMPT}).invoke({"messages": [("user", case["goal"])]}) for case in CASES]


with tempfile.TemporaryDirectory() as root:
    workspace, prompt = Workspace.init(Path(root, ".judgment")), Path(root, "prompt.md")
    prompt.write_text(PROMPT)
    with SqliteSaver.from_conn_string(str(Path(root, ".judgment", "threads.sqlite"))) as saver:
        graph = refinement_graph(
            "booking",
            workspace=workspace,
            root=root,
            files=["prompt.md"],
            mode="propose",
            cases=CASES,
            replay=agent_replay(build, [Check("booked", lambda case: case.messages[-2].text == "Booked.")]),
            proposers=[
                proposer("hasty", "Always charge for one bag."),
                proposer("careful", "Add every bag to the payment."),
            ],
            checkpointer=saver,
        )
        config = {"configurable": {"thread_id": "nightly"}}
        run = graph.invoke({"transcripts": transcripts()}, config, durability="sync")["refinement"]
        for finding in run["findings"][:3]:
            print(f"Found {finding['count']} times: {finding['title']}")
        for row in run["candidates"]:
            print(f"The gate on the {row['proposers'][0]} edit: {row['gate']['reason']}")
        print(f"Paused as {run['status']}:\n{run['diff']}", flush=True)

        judgment = [sys.executable, "-m", "judgment_graph.cli"]
        subprocess.run([*judgment, "answer", workspace.inbox.pending()[0].id, "approve"], cwd=root, check=True)
        status = resume_answered(graph, workspace)["nightly"]["refinement"]["status"]
        print(f"The run is {status}, and the prompt now ends: {prompt.read_text().splitlines()[-1]}")

    workspace.refinements.rollback(run["id"], note="Only an example.")
    print(f"Rolled back. The prompt is as it was: {prompt.read_text() == PROMPT}")
