"""Try the review page on a scratch workspace. Every agent, judge, token count and past goal here is scripted.

python review_page.py                          # prints an address to open; needs the extra `web`
python review_page.py --screenshot review.png  # needs Playwright and Chromium too
"""

import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from judgment_graph import (
    Check,
    CriterionResult,
    Panel,
    Policy,
    Verdict,
    Voter,
    Workspace,
    goal_loop,
    learning_graph,
    refinement_graph,
)

PROMPT = """You answer the customers of a shop that sells outdoor gear.
Be brief and friendly, and use the customer's language.
Refunds are possible for 14 days.
Never promise a delivery date that the carrier has not confirmed.
If an order is missing, ask for its number before anything else.
Hand complaints about safety to a person at once.
Do not discuss other customers' orders.
Close by asking whether anything else is needed.
"""
CRITERIA = ["Totals match the ledger to the cent", "Invoices in other currencies keep their rate"]
LINT = "importer.py:88:5: F841 Local variable `invoice_rate` is assigned to but never used"
CORRECTIONS = {
    "The agent answers from memory": [
        "It said that there is a restocking fee. There is none.",
        "It sent a return to the depot that closed in March.",
        "It quoted last year's shipping prices.",
    ],
    "The agent answers policy questions from memory": ["It said that gift cards expire."],
    "Order numbers are not checked": ["It looked up an order with a digit missing."],
}


def was_helped(messages):
    return sum(message.type == "ai" for message in messages) > 3


def coder(workspace, saver):
    def agent(state):
        reply = "I moved the importer to the v2 API, and all invoices now import. The work is complete."
        return {"messages": [AIMessage(reply)]}

    def tests(case):
        turns = sum(message.type == "ai" for message in case.messages)
        return turns > 2, "42 passed" if turns > 2 else "1 failed, 41 passed"

    def voter(name, weight, met, reason):
        def judge(case):
            passes = met or was_helped(case.messages)
            return Verdict(
                "met" if passes else "unmet",
                "Both criteria hold." if passes and not met else reason,
                affirm_evidence=["All 42 tests pass.", "No call to the v1 API is left."],
                deny_evidence=[] if passes else ["importer.py converts every invoice at today's rate."],
                criteria=[CriterionResult(CRITERIA[0], True), CriterionResult(CRITERIA[1], passes)],
            )

        return Voter(judge, weight, name=name)

    voters = [
        voter("quick", 0.8, True, "The tests pass, and the totals agree."),
        voter("strict", 0.9, False, "The rate on the invoice is never read."),
        voter("careful", 0.7, False, "No test has an invoice in another currency."),
    ]
    options = {"workspace": workspace, "checkpointer": saver, "name": "coder", "domain": "billing"}
    checks = [Check("pytest -q", tests), Check("ruff check", lambda case: (False, LINT), required=False)]
    return goal_loop(agent, checks, Panel(voters), Policy(max_attempts=3), **options)


def exporter(workspace, saver):
    def agent(state):
        helped = any(message.type == "ai" for message in state["messages"])
        return {"messages": [AIMessage("Exported 1,204 rows." if helped else "The warehouse refuses my login.")]}

    def judge(case):
        if "Exported" in case.messages[-1].text:
            return Verdict("met", "The file has every order.")
        return Verdict("blocked", "The warehouse password has expired, and only a person can renew it.")

    options = {"workspace": workspace, "checkpointer": saver, "name": "exporter", "domain": "billing"}
    return goal_loop(agent, judge=judge, policy=Policy(answer_within=6 * 3600), **options)


def learner(workspace, saver):
    return learning_graph(workspace, domain="support", files=["faq.md"], checkpointer=saver)


def refiner(workspace, saver):
    def replay(files, case):
        return case["needs"] in files["prompt.md"]

    needs = {"refund after 20 days": "30 days", "missing order": "its number", "safety complaint": "a person"}
    cases = [{"id": id, "needs": words} for id, words in needs.items()]
    options = {"workspace": workspace, "checkpointer": saver, "mode": "propose", "files": ["prompt.md"]}
    return refinement_graph("support", cases=cases, replay=replay, **options)


def _start(graph, thread, given):
    return graph.invoke(given, {"configurable": {"thread_id": thread}}, durability="sync")


def add_lessons(workspace):
    for cause, corrections in CORRECTIONS.items():
        for text in corrections:
            workspace.ledger.codify(
                workspace.ledger.capture(text, "support", depth="expert").id,
                expected_result="Today's policy",
                detected_via="user_review",
                diagnosed_cause=cause,
                proposed_fix="Look the policy up before you answer.",
                fix_action_type="prompt_patch",
            )
    workspace.ledger.capture("The refund window is 30 days, not 14.", "support")
    workspace.ledger.capture("Do not offer a discount to end a complaint.", "support")


def add_questions(workspace, saver):
    for name in ("prompt.md", "faq.md"):
        Path(name).write_text(PROMPT)
    goal = "Move the invoice importer to the v2 billing API"
    _start(coder(workspace, saver), "invoices-v2", {"goal": goal, "criteria": CRITERIA})
    _start(exporter(workspace, saver), "orders-export", {"goal": "Export last month's orders for the auditors"})
    _start(learner(workspace, saver), "learn-support", {})
    edit = {"file": "prompt.md", "op": "replace", "before": "14 days", "after": "30 days", "addresses": ["refunds"]}
    finding = {"key": "refunds", "title": "Customers ask again after a refund is refused", "count": 9}
    candidate = {"edits": [edit], "rationale": "The prompt still has the old refund window."}
    _start(refiner(workspace, saver), "refine-support", {"findings": [finding], "candidate": candidate})


def add_history(location, goals=90):
    chance, now = random.Random(1), datetime.now(UTC)

    def agent(state):
        tokens = chance.randrange(4000, 30000)
        usage = {"input_tokens": tokens - 500, "output_tokens": 500, "total_tokens": tokens}
        return {"messages": [AIMessage("Done.", usage_metadata=usage)]}

    for number in range(goals):
        moment = now - timedelta(days=chance.uniform(0, 29))
        then = Workspace(location, clock=lambda moment=moment: moment)
        policy = Policy(max_attempts=3, ask_human=number % 4 > 0, confirm_done=number % 8 == 1)
        options = {"workspace": then, "checkpointer": InMemorySaver(), "name": "coder", "domain": "billing"}
        loop = goal_loop(agent, judge=lambda case: chance.random() < 0.4, policy=policy, **options)
        state = _start(loop, f"past-{number}", {"goal": "A past goal"})
        while state.get("__interrupt__"):
            state = _start(loop, f"past-{number}", Command(resume=chance.choice(["accept", "retry", "retry", "skip"])))


def _here():
    saver = SqliteSaver(sqlite3.connect(".judgment/threads.sqlite", timeout=60, check_same_thread=False))
    return Workspace(".judgment"), saver


class Served:
    """For `--graph review_page.py:Served.coder`, which takes a function with no arguments."""

    coder = staticmethod(lambda: coder(*_here()))
    exporter = staticmethod(lambda: exporter(*_here()))
    learner = staticmethod(lambda: learner(*_here()))
    refiner = staticmethod(lambda: refiner(*_here()))


def screenshot(url, target):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1120, "height": 912})
        page.goto(url)
        page.get_by_text("Move the invoice importer").click()
        page.get_by_label("What should the agent know?").fill("Use the rate that is on each invoice.")
        page.screenshot(path=target)


def main(script, target):
    add_lessons(Workspace.init(".judgment", domains=["support", "billing"]))
    add_history(".judgment")
    add_questions(*_here())
    command = [sys.executable, "-m", "judgment_graph.cli", "serve", "--port=0", "--by=ops", "--workspace=.judgment"]
    command += [f"--graph={script}:Served.{name}" for name in ("coder", "exporter", "learner", "refiner")]
    with subprocess.Popen(command, stdout=subprocess.PIPE if target else None, text=True) as server:
        try:
            if target:
                screenshot(re.search(r"http://\S+", server.stdout.readline())[0], target)
            else:
                server.wait()
        finally:
            server.terminate()


if __name__ == "__main__":
    paths = Path(__file__).resolve(), Path(sys.argv[2]).resolve() if sys.argv[1:2] == ["--screenshot"] else None
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        print("Filling a scratch workspace with scripted data.", flush=True)
        os.chdir(folder)
        main(*paths)
