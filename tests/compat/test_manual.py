"""Each release's snippets and examples still run. `openai:` models are scripted, on loopback."""

import json
import os
import random
import runpy
import sys
import uuid
from pathlib import Path
from unittest import mock

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Workspace, resume, resume_answered
from tests.compat.cli import Terminal
from tests.compat.releases import frozen, label
from tests.compat.sandbox import sandbox
from tests.compat.scenes import CONFIG, start

EXAMPLES = {"overnight", "refine_prompt", "refit_panel", "review_page", "showcase", "server/graphs"}


@pytest.fixture(autouse=True)
def model():
    with sandbox() as server:
        yield server


def copies_of(example):
    assert example in EXAMPLES
    return pytest.mark.parametrize("path", frozen(f"examples/{example}.py.txt"), ids=label)


def run(path, *arguments, name="__main__"):
    """Runs a copy under its real name, beside the files that it came with."""
    (folder := Path("../example").resolve()).mkdir(exist_ok=True)
    for file in path.parent.glob("*.txt"):
        (folder / file.stem).write_bytes(file.read_bytes())
    with mock.patch.object(sys, "argv", [path.stem, *arguments]):
        return runpy.run_path(str(folder / path.stem), run_name=name)


def run_page(path):
    namespace = {"__name__": "__main__"}
    exec(compile(path.read_text("utf-8"), str(path), "exec", dont_inherit=True), namespace)
    return namespace


@pytest.mark.parametrize("path", [path for path in frozen("pages/*") if path.name != "README.py.txt"], ids=label)
def test_a_pages_snippets_hold(path):
    assert "assert " in path.read_text("utf-8"), "a page's snippets must check themselves"
    run_page(path)


@pytest.mark.parametrize("path", frozen("pages/README.py.txt"), ids=label)
def test_the_readmes_goal_asks_and_is_resumed(path, model, capsys):
    check = Path("pytest")  # It stands in for the real one, and fails three times.
    check.write_text("#!/bin/sh\necho >> runs\ntest $(wc -l < runs) -gt 3\n")
    check.chmod(0o755)
    os.environ["PATH"] = f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"
    model.replies = [*["Done."] * 4, '{"status": "met"}']
    run_page(path)["saver"].conn.close()
    assert capsys.readouterr().out == "satisfied\n"
    assert model.requests[3]["messages"][-1]["content"] == "Use the v2 API"


def test_every_frozen_example_has_a_test():
    assert {label(path).split("/", 2)[2].removesuffix(".py.txt") for path in frozen("examples/**/*.py.txt")} == EXAMPLES


@copies_of("overnight")
def test_the_overnight_goal_goes_on_after_an_answer(path):
    assert run(path)["judgment"]["status"] == "awaiting_human"
    judgment = Terminal()
    judgment(f"answer {judgment('inbox')[0]['id']} retry -m 'The table is named sales_orders.'")
    assert run(path)["judgment"]["status"] == "satisfied"


@copies_of("refine_prompt")
def test_a_prompt_is_refined_and_rolled_back(path, capfd):
    run(path)
    said = capfd.readouterr().out
    assert "The run is applied, and the prompt now ends: Add every bag to the payment." in said
    assert "The prompt is as it was: True" in said


@copies_of("refit_panel")
def test_a_refitted_panel_trusts_the_careful_judge(path, monkeypatch):
    ids = random.Random(0)  # Audits are drawn from random ids.
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4))
    weights = run(path)["fitted"].weights
    assert max(weights, key=weights.get) == "careful"


@copies_of("showcase")
def test_the_showcase_writes_both_prompts_and_replies(path, model):
    model.replies = ["No.", "Yes."]
    run(path, "openai:small")
    written = {file.name: file.read_text() for file in Path("showcase").iterdir()}
    assert ("30 days" in written["prompt_before.txt"], "30 days" in written["prompt_after.txt"]) == (False, True)
    assert (written["reply_before.txt"], written["reply_after.txt"]) == ("No.\n", "Yes.\n")


@copies_of("review_page")
def test_the_review_pages_four_graphs_ask_and_go_on(path):
    """These are the steps of its `main`, with a shorter history, and without the server that runs until Ctrl-C."""
    example = run(path, name="review_page")
    example["add_lessons"](workspace := Workspace.init(".judgment", domains=["support", "billing"]))
    example["add_history"](".judgment", goals=5)
    example["add_questions"](*example["_here"]())
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry" if request.kind == "escalation" else "approve")
    graphs = [getattr(example["Served"], name)() for name in ("coder", "exporter", "learner", "refiner")]
    ended = [state for graph in graphs for state in resume_answered(graph, workspace).values()]
    keys = ("judgment", "judgment", "learning", "refinement")
    statuses = [state[key]["status"] for state, key in zip(ended, keys, strict=True)]
    assert statuses == ["satisfied", "satisfied", "done", "applied"]


@copies_of("server/graphs")
def test_the_agent_servers_graphs_ask_and_go_on(path):
    """They get a checkpointer here as they do on the server."""
    example, retry = run(path), {"action": "retry", "message": "It is named sales_orders."}
    runs = {
        "exporter": ({"goal": "Export the orders"}, retry, "judgment", "satisfied"),
        "assistant": ({"goal": "Export the orders"}, retry, "judgment", "satisfied"),
        "refiner": ({"findings": [{"key": "wrong-table"}]}, "approve", "refinement", "applied"),
    }
    assert json.loads((path.parent / "langgraph.json.txt").read_text())["graphs"].keys() == runs.keys()
    for name, (given, answer, key, status) in runs.items():
        graph = example[name].copy({"checkpointer": InMemorySaver()})
        assert "__interrupt__" in start(graph, given)
        assert resume(graph, example["workspace"], CONFIG["configurable"]["thread_id"], answer)[key]["status"] == status
