"""Exit codes and keys of the `judgment refine` commands that read failures, make cases and check a commit."""

import json
import sys
from pathlib import Path
from unittest import mock

from judgment_graph import Workspace
from tests.compat import scenes
from tests.compat.cli import Terminal
from tests.compat.facts import shape

GRAPHS = """\
from judgment_graph import Workspace
from tests.compat.scenes import refiner

exact = lambda: refiner(Workspace(), deterministic=True)
sampled = lambda: refiner(Workspace())
"""
READING = {"why": "It gave up.", "turn": 2, "quotes": ["Done."], "cause": "It gives up"}


def _cases(judgment, model):
    for verdict in (False, True):
        scenes.loop("goal_loop", [verdict], asks=False, workspace=Workspace(), name="support").invoke(scenes.GOAL)
    chat = {"id": "chat-1", "task": "orders", "success": False, "messages": scenes.failed_call()}
    Path("chats.jsonl").write_text(json.dumps(chat))
    for name, source in (("goals", "--goals support --passing 1"), ("transcripts", "chats.jsonl")):
        lines = judgment.plain(f"refine cases {source}", f"cases from {name}").splitlines()
        yield f"cases from {name}: lines", shape(list(map(json.loads, lines)))
    judgment.plain("refine cases --goals support -o cases.jsonl", "cases -o")
    judgment.plain("refine cases", "cases, with nothing to read")

    judgment("refine report --goals support", "report --goals")
    judgment("refine report --goals support --model openai:small --max-tokens 1", "report --model, with one unread")
    model.replies = [json.dumps(READING)]
    judgment("refine report --goals support --model openai:small", "report --model")


def _checks(judgment):
    scenes.commit({"prompt.md": scenes.PROMPT, "compat_gates.py": GRAPHS})
    check = "refine check --graph compat_gates.py:exact --base HEAD"
    judgment(check, "check, unchanged")
    judgment(check.replace("HEAD", "unknown"), "check, no such commit")
    Path("prompt.md").write_text(f"{scenes.PROMPT}Refunds take 30 days.\n")
    judgment(check, "check, not worse")
    judgment(f"{check.replace('exact', 'sampled')} --max-pairs 3", "check, undecided")
    Path("prompt.md").write_text("Shout.\n")
    judgment(check, "check, worse")
    judgment.plain(f"{check} --markdown", "check --markdown, worse")


def facts(model):
    judgment = Terminal()
    judgment("init")
    yield from _cases(judgment, model)
    with mock.patch.object(sys, "path", list(sys.path)):  # Loading a graph adds its folder.
        _checks(judgment)
    yield from judgment.facts
