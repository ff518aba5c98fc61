"""A correction given once among hundreds: told to the right goal, broken and caught there, and then replaced.

    python lessons.py

The shop and its corrections are made up, and the agent's and the judge's models are scripted.
"""

import re
import tempfile
from itertools import product

from langchain.agents import create_agent

from judgment_graph import LLMJudge, Workspace, goal_loop
from judgment_graph.testing import ScriptedModel

GOAL = "Tell the customer how long they have to return the kettle for a refund."
THINGS = ("lamps", "rugs", "desks", "mugs", "towels", "chairs", "clocks", "pans", "vases", "mirrors", "shelves")
PLACES = ("Leeds", "Cork", "Porto", "Ghent", "Lyon", "Graz", "Turin", "Malmö", "Brno")
RULES = ("are sent by courier", "come without batteries", "are priced with VAT", "need a signature")


def reply(messages):
    """The agent answers from memory, until feedback makes it read its lessons."""
    if "Lesson from" not in messages[-1].text:
        return "You have 14 days."
    return "You have " + re.search(r"refund window is (\d+ days)", messages[0].text)[1] + "."


def rule(messages):
    """The judge holds the last reply to each lesson that it is given."""
    said = re.findall(r"<agent>(.*?)</agent>", messages[-1].text)[-1]
    wanted = re.findall(r'<criterion number="(\d+)">.*?(\d+ days)', messages[-1].text)
    answers = [{"number": int(n), "met": days in said, "reason": f"The reply is `{said}`"} for n, days in wanted]
    return {"status": "met", "criteria": answers}


def run(loop, workspace):
    judgment = loop.invoke({"goal": GOAL})["judgment"]
    [goal] = workspace.goals.list(limit=1)
    print(f"Told {len(goal.lessons)} lessons, and not the other {judgment['context']['omitted']}. The first:")
    print(f"  {goal.lessons[0].text}")
    for attempt in goal.attempts:
        print(f"  Attempt {attempt.number}, {attempt.status}: {attempt.reply} {attempt.reason}".rstrip())
    return judgment


with tempfile.TemporaryDirectory() as folder:
    workspace = Workspace.init(folder)
    ledger = workspace.ledger
    lesson = ledger.capture("The refund window is 30 days.", enforce=True, by="Ana")
    for things, place, what in product(THINGS, PLACES, RULES):
        ledger.capture(f"In {place}, {things} {what}.")

    agent, judge = create_agent(ScriptedModel([reply])), LLMJudge(ScriptedModel([rule]))
    loop = goal_loop(agent, judge=judge, workspace=workspace)
    caught = run(loop, workspace)

    ledger.capture("The refund window is 60 days.", enforce=True, replaces=lesson.id, by="Ben")
    print("\nBen replaces the lesson.")
    replaced = run(loop, workspace)

    old = workspace.lessons.get(lesson.id)
    print(f"\nAna's is kept: retired is {old.retired}, told in {old.told} goal, broken in {old.broken}.")
