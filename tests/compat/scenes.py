"""The scripted graphs and ledgers that several probes look at."""

import subprocess
from pathlib import Path
from uuid import uuid4

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Workspace, goal_loop, learning_graph, refinement_graph
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel

WAYS = ("goal_loop", "middleware")
CONFIG = {"configurable": {"thread_id": "t1"}}
GOAL = {"goal": "Write the report", "criteria": ["It has a summary"]}
PROMPT = "You answer questions about our shop, in plain words.\n" * 8
CASES = [{"id": "refund", "needs": "30 days"}, {"id": "tone", "needs": "plain words"}]
EDIT = {"file": "prompt.md", "op": "append", "after": "Refunds take 30 days.", "addresses": ["refunds"]}
CANDIDATE = {"findings": [{"key": "refunds"}], "candidate": {"edits": [EDIT]}}
CORRECTIONS = ("There is no fee.", "That depot is closed.", "Those prices are old.")
FIVE_FIELDS = {
    "expected_result": "Today's policy",
    "detected_via": "user_review",
    "diagnosed_cause": "The agent answers from memory",
    "proposed_fix": "Look the policy up.",
    "fix_action_type": "prompt_patch",
}
HYPOTHESES = [{"hypothesis": "Shorter is better", "competing_hypotheses": ["Chance"]}]
# Three judges' votes on 40 cases. Each is wrong on every nth.
LABELLED = [
    {"votes": {name: (n % 2 == 0) == (n % nth > 0) for name, nth in zip("abc", (19, 7, 3), strict=True)}}
    | {"gold": n % 2 == 0}
    for n in range(1, 41)
]


def new_workspace(**options):
    """In a folder of its own, beside `prompt.md` and `faq.md`."""
    workspace = Workspace.init(Path(uuid4().hex, ".judgment"), **options)
    for name in ("prompt.md", "faq.md"):
        (workspace.path.parent / name).write_text(PROMPT)
    return workspace


def loop(way, verdicts=None, replies=("Done.",), *, asks=True, **options):
    model, saver = ScriptedModel(list(replies)), InMemorySaver() if asks else None
    options |= {"judge": ScriptedJudge(verdicts)} if verdicts else {}
    if way == "middleware":
        return create_agent(model, middleware=[JudgmentMiddleware(**options)], checkpointer=saver)
    return goal_loop(create_agent(model), checkpointer=saver, **options)


def replay(files, case):
    return case["needs"] in files["prompt.md"]


def refiner(workspace, **options):
    usual = {"files": ["prompt.md"], "mode": "propose", "cases": CASES, "replay": replay, "root": workspace.path.parent}
    return refinement_graph("support", workspace=workspace, checkpointer=InMemorySaver(), **usual | options)


def learner(workspace):
    """It finds one pattern, and asks about its fix."""
    for text in CORRECTIONS:
        workspace.ledger.capture(text)
    return learning_graph(workspace, ScriptedModel([FIVE_FIELDS]), files=["prompt.md"], checkpointer=InMemorySaver())


def failed_call(tool="search"):
    """A transcript with one finding."""
    call = {"id": "c1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return [
        {"role": "user", "content": "Find my order."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Error: there is no such order"},
        {"role": "assistant", "content": "I could not find it."},
    ]


def commit(files, folder="."):
    """Writes the files, in a git repository that is made if need be."""
    Path(folder).mkdir(exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_text(text)
    git = ["git", "-c", "user.name=ops", "-c", "user.email=ops@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q", "--template="], ["add", *files], ["commit", "-q", "-m", "Work"]):
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)


def start(graph, given):
    return graph.invoke(given, CONFIG, durability="sync")


def raised(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    return None
