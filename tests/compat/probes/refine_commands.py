"""Exit codes and `--json` keys of `judgment refine`."""

import json
import sys
from pathlib import Path
from unittest import mock

from tests.compat import scenes
from tests.compat.cli import Terminal

GRAPH = """\
from judgment_graph import Workspace
from tests.compat.scenes import refiner

graph = lambda: refiner(Workspace())
"""


def _gate(judgment, text, name=None):
    edits = {"findings": scenes.CANDIDATE["findings"], "edits": [scenes.EDIT | {"after": text}]}
    Path("edits.json").write_text(json.dumps(edits))
    with mock.patch.object(sys, "path", list(sys.path)):  # Loading a graph adds its folder.
        return judgment("refine run --graph compat_graph.py:graph --candidate edits.json", name)["id"]


def facts(model):
    judgment = Terminal()
    judgment("init")
    Path("prompt.md").write_text(scenes.PROMPT)
    Path("compat_graph.py").write_text(GRAPH)
    Path("chats.jsonl").write_text(json.dumps({"id": "chat-1", "messages": scenes.failed_call()}))
    judgment("refine report chats.jsonl --tool refund", "report")
    judgment("refine report", "report, with nothing to read")
    _gate(judgment, "Be kind.", "run, passing nothing")
    id = _gate(judgment, "It is 30 days.", "run")
    judgment("refine list --waiting", "list")
    judgment(f"refine show {id[:8]}", "show")
    judgment("refine show unknown", "show, no such run")
    judgment(f"refine reject {id} -m No. --by ops", "reject")
    judgment(f"refine approve {id}", "approve, already decided")
    judgment(f"refine rollback {id}", "rollback, not applied")
    id = _gate(judgment, "Refunds take 30 days.")
    judgment(f"refine approve {id} -m Yes. --by ops", "approve")
    judgment(f"refine rollback {id} -m Undo. --by ops", "rollback")
    return judgment.facts
