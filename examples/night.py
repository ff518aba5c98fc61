"""A night of twenty goals, and the morning after. Every agent, judge and token count here is scripted.

python night.py    # fills a scratch workspace, and prints `judgment goals` and one failure's story
"""

import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import Check, CriterionResult, Policy, Verdict, Workspace, goal_loop

# Each goal, and what becomes of each attempt: it passes, a test fails, the judge objects, or the process is killed.
NIGHT = {
    "Fix the rounding of invoice totals": "pass",
    "Add an index on orders.customer_id": "pass",
    "Retry the carrier's API when it answers 503": "test pass",
    "Remove the unused v1 importer": "pass",
    "Accept dates in ISO week form": "test test test",
    "Translate the password reset mail into Dutch": "judge pass",
    "Upgrade the PDF library": "pass",
    "Export refunds to the warehouse": "blocked",
    "Cache the exchange rates for an hour": "test judge pass",
    "Log the request id with every error": "pass",
    "Split the settings module": "test killed",
    "Hide sold-out sizes in the size picker": "pass",
    "Stop the double charge on a second click": "judge judge judge",
    "Document the webhook's signature": "unsure",
    "Speed up the stock report": "test pass",
    "Reject gift card codes that have expired": "pass",
    "Move the search to the new cluster": "test test test",
    "Show delivery dates in the customer's time zone": "pass",
    "Delete accounts that asked for it": "judge pass",
    "Add alt text to product pictures": "pass",
}
ASKING = ("Export refunds to the warehouse", "Move the search to the new cluster")
CRITERION = "The change has a test of its own"


def pursue(number):
    goal, script = list(NIGHT.items())[number]
    plan = script.split()

    def outcome(messages):
        return plan[min(sum(message.type == "ai" for message in messages), len(plan)) - 1]

    def agent(state):
        tokens = 9000 + 2100 * len(goal) * len(state["messages"])
        usage = {"input_tokens": tokens - 900, "output_tokens": 900, "total_tokens": tokens}
        reply = AIMessage("That is done.", usage_metadata=usage, response_metadata={"model_name": "gpt-5-mini"})
        if outcome([*state["messages"], reply]) == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        Path(f"shop/part_{number}.py").write_text(f'"""{goal}."""\n\nVERSION = {len(state["messages"]) // 2 + 1}\n')
        return {"messages": [reply]}

    def tests(case):
        name = "_".join(goal.lower().split()[:3])
        fails = outcome(case.messages) == "test"
        return not fails, f"FAILED test_{name} - assert 3 == 4\n1 failed, 41 passed" if fails else "42 passed"

    def judge(case):
        if (how := outcome(case.messages)) == "blocked":
            return Verdict("blocked", "The warehouse password has expired, and only a person can renew it.")
        met, caveats = how != "judge", ["The judge did not see the whole diff."] * (how == "unsure")
        reason = "The change does what was asked." if met else "No test covers the change."
        against = [] if met else ["The diff touches no file under tests/."]
        return Verdict(
            "met" if met else "unmet",
            reason,
            "",
            ["All 42 tests pass."],
            against,
            [CriterionResult(CRITERION, met)],
            caveats=caveats,
        )

    saver = SqliteSaver(sqlite3.connect(".judgment/threads.sqlite", timeout=60, check_same_thread=False))
    policy = Policy(max_attempts=3, stall_after=None, backoff_seconds=0.001, ask_human=goal in ASKING)
    options = {"workspace": Workspace(), "checkpointer": saver, "name": "night", "domain": "shop", "repo": "shop"}
    loop = goal_loop(agent, [Check("pytest -q", tests)], judge, policy, **options)
    loop.invoke(
        {"goal": goal, "criteria": [CRITERION]}, {"configurable": {"thread_id": f"night-{number}"}}, durability="sync"
    )


def add_night():
    """In the current folder. The goal that is killed has a process of its own."""
    Workspace.init(domains=["shop"]).ledger.capture("Put new tests beside the code that they test.", "shop")
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    for number, script in enumerate(NIGHT.values()):
        if "killed" in script:
            subprocess.run([sys.executable, __file__, str(number)], check=False)
        else:
            pursue(number)


if __name__ == "__main__" and sys.argv[1:]:
    pursue(int(sys.argv[1]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_STATE_HOME"] = str(Path(folder, "state"))
        add_night()
        for words in (["--since", "12h"], ["night-4"]):
            print(f"\n$ judgment goals {' '.join(words)}", flush=True)
            subprocess.run(
                [sys.executable, "-m", "judgment_graph.cli", "goals", *words, "--workspace=.judgment"], check=True
            )
