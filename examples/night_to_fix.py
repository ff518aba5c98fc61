"""From a night's failed goals to causes, cases, a gated edit and a CI check: `python examples/night_to_fix.py`.

The agent, the analyst and the proposer are scripted models. The graphs, the journal, git and the commands are real.
What you would write yourself is `GATE`, and the `judgment` commands at the end.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent

from judgment_graph import Check, Policy, Workspace, goal_loop
from judgment_graph.testing import ScriptedModel, tool_call

GATE = """\
from judgment_graph import Workspace, agent_replay, refinement_graph
from night_to_fix import CHECKS, MODEL, build

graph = refinement_graph(
    "support", workspace=Workspace(".judgment"), mode="propose",
    goals=True, analyst=MODEL, proposers=[MODEL],
    files=["agent.yaml#system_prompt"], cases="cases.jsonl",
    replay=agent_replay(lambda files: build(files["agent.yaml#system_prompt"]), CHECKS),
)
"""
PROMPT = """\
You answer the customers of a small bookshop. Always sign as The Bookshop.
Keep every reply to three sentences or fewer, and never give away another customer's details.
If a request is about anything but an order, say so politely and offer a person's help.
You may refund an order. Say how much was paid back, and that it takes three days to arrive.
"""


def look_up(order: int) -> str:
    """Read an order."""
    return f"Order {order} was paid by card."


def refund(order: int) -> str:
    """Pay an order back."""
    return f"Order {order} is refunded."


def build(prompt):
    def think(messages):
        order, used = re.search(r"Refund order (\d+)", messages[1].text), [m.name for m in messages if m.type == "tool"]
        steps = (["look_up"] if "Look it up first" in prompt else []) + ["refund"] if order else []
        if len(used) < len(steps):
            return tool_call(steps[len(used)], order=int(order[1]))
        return "All done." + (" The Bookshop" if "sign as" in prompt else "")

    return create_agent(ScriptedModel([think]), [look_up, refund], system_prompt=prompt)


def looked_first(case):
    used = [message.name for message in case.messages if message.type == "tool"]
    return used[:1] != ["refund"], "An order was refunded before it was looked up."


def advise(messages):
    prompt = messages[0].text
    if call := re.search(r'<call[^>]* turn="(\d+)".*?(Order \d+ is refunded)', prompt, re.S):
        why = "It refunded at once, and should have looked the order up."
        return {"why": why, "turn": int(call[1]), "quotes": [call[2]], "cause": "It refunds orders unread"}
    key = json.loads(re.search("<finding>(.*?)</finding>", prompt)[1])["key"]
    change = {"op": "replace", "before": "refund an order.", "after": "refund an order. Look it up first."}
    return {"edits": [{"file": "agent.yaml#system_prompt", **change, "addresses": [key]}]}


CHECKS = [Check("looked first", looked_first), Check("signed", lambda case: "The Bookshop" in case.messages[-1].text)]
MODEL = ScriptedModel([advise])


def main(root):
    def run(command):
        print(f"\n$ {command}", flush=True)
        program, *words = shlex.split(command)
        start = [sys.executable, "-m", "judgment_graph.cli"] if program == "judgment" else [program, *author]
        return subprocess.run([*start, *words], cwd=root, check=False).returncode

    author, agent = ["-c", "user.name=Example", "-c", "user.email=example@example.com"], root / "agent.yaml"
    agent.write_text("max_refund: 100  # euros\nsystem_prompt: |\n" + re.sub(r"(?m)^(?=.)", "  ", PROMPT))
    (root / "gate.py").write_text(GATE)
    (root / "night_to_fix.py").write_text(Path(__file__).read_text())
    workspace = Workspace.init(root / ".judgment")
    loop = goal_loop(build(PROMPT), checks=CHECKS, policy=Policy(max_attempts=1), workspace=workspace, name="support")
    for goal in [f"{ask} order {n}." for n in range(101, 107) for ask in ("Refund", "Say when you sent")]:
        loop.invoke({"goal": goal})
    run("git init -q")

    run("judgment refine cases --goals support --passing 6 -o cases.jsonl")
    run("judgment refine run --graph gate:graph")
    run(f"judgment refine approve {workspace.refinements.latest_for('support').id[:8]}")
    run("git add agent.yaml cases.jsonl"), run("git commit -qm 'Look orders up'")
    agent.write_text(agent.read_text().replace(" Always sign as The Bookshop.", ""))  # Someone's pull request.
    print(f"It exited with {run('judgment refine check --graph gate:graph --base HEAD --markdown')}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
