"""Each release's snippets and examples still run. `openai:` models are scripted, on loopback."""

import json
import os
import random
import runpy
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from unittest import mock

import httpx
import pytest
from fastapi.testclient import TestClient
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Workspace, resume, resume_answered
from tests.compat.cli import Terminal
from tests.compat.releases import frozen, label
from tests.compat.sandbox import sandbox
from tests.compat.scenes import CONFIG, start

EXAMPLES = {"overnight", "refine_prompt", "refit_panel", "review_page", "showcase", "server/graphs"}
EXAMPLES |= {"lessons", "night", "night_to_fix", "pipeline", "report", "support_service", "tenants"}
EXAMPLES |= {"server/support", "server/support_client"}


@pytest.fixture(autouse=True)
def model():
    with sandbox() as server:
        yield server


def copies_of(example):
    assert example in EXAMPLES
    return pytest.mark.parametrize("path", frozen(f"examples/{example}.py.txt"), ids=label)


def copied(path):
    """Under its real name, beside the files that it came with."""
    (folder := Path("../example").resolve()).mkdir(exist_ok=True)
    for file in path.parent.glob("*.txt"):
        (folder / file.stem).write_bytes(file.read_bytes())
    return folder / path.stem


def run(path, *arguments, name="__main__"):
    with mock.patch.object(sys, "argv", [path.stem, *arguments]):
        return runpy.run_path(str(copied(path)), run_name=name)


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
    check = Path("pytest")  # It stands in for the real one, and fails until a person has been asked.
    check.write_text("#!/bin/sh\nls .judgment/inbox/*/*.json > /dev/null 2>&1\n")
    check.chmod(0o755)
    os.environ["PATH"] = f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"
    model.replies = [*["Done."] * 4, '{"status": "met"}']
    run_page(path)["saver"].conn.close()
    assert capsys.readouterr().out == "satisfied\n"
    assert model.requests[3]["messages"][-1]["content"] == "Use the v2 API"


def test_every_frozen_example_has_a_test():
    assert {label(path).split("/", 2)[2].removesuffix(".py.txt") for path in frozen("examples/**/*.py.txt")} <= EXAMPLES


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
    served = json.loads((path.parent / "langgraph.json.txt").read_text())["graphs"]
    assert {name for name, address in served.items() if address.startswith("./graphs.py:")} == runs.keys()
    for name, (given, answer, key, status) in runs.items():
        graph = example[name].copy({"checkpointer": InMemorySaver()})
        assert "__interrupt__" in start(graph, given)
        assert resume(graph, example["workspace"], CONFIG["configurable"]["thread_id"], answer)[key]["status"] == status


@copies_of("lessons")
def test_a_lesson_is_broken_caught_and_replaced(path):
    example = run(path)
    assert [(example[k]["status"], example[k]["attempts"]) for k in ("caught", "replaced")] == [("satisfied", 2)] * 2
    assert (example["old"].retired, example["old"].told, example["old"].broken) == (True, 1, 1)


@copies_of("night")
def test_a_nights_goals_are_recorded(path):
    """With one goal of each kind that needs no process of its own."""
    example = run(path, name="night")
    night, kinds = example["NIGHT"], ("test judge pass", "blocked", "judge judge judge", "unsure")
    for goal in [goal for goal, script in night.items() if script not in kinds]:
        del night[goal]
    example["add_night"]()
    goals = Terminal()("goals --since 12h")
    assert {night[goal["goal"]]: (goal["status"], len(goal["attempts"]), len(goal["caveats"])) for goal in goals} == {
        "test judge pass": ("satisfied", 3, 0),
        "blocked": ("awaiting_human", 1, 0),
        "judge judge judge": ("exhausted", 3, 0),
        "unsure": ("satisfied", 1, 1),
    }


@copies_of("night_to_fix")
def test_failures_lead_to_a_fix_and_a_worse_prompt_is_caught(path, capfd):
    run(path, name="night_to_fix")["main"](Path.cwd())
    [refined] = Workspace().refinements.recent()
    assert (refined.status, refined.findings[0]["title"]) == ("applied", "It refunds orders unread")
    assert (len(Path("cases.jsonl").read_text().splitlines()), "Look it up" in Path("agent.yaml").read_text()) == (
        12,
        True,
    )
    assert capfd.readouterr().out.endswith("It exited with 1.\n")


@copies_of("pipeline")
def test_a_pipelines_state_is_verified(path):
    out = run(path)["out"]
    assert (out["judgment"]["status"], out["judgment"]["attempts"], out["judgment"]["caveats"]) == ("satisfied", 2, [])
    assert [row["customer"] for row in out["rows"]] == ["Ada", "Grace", "Linus"]


@copies_of("report")
def test_a_deep_agents_report_is_judged(path):
    pytest.importorskip("deepagents", reason="needs deepagents, from the extra `dev`")
    judgment = run(path)["out"]["judgment"]
    assert ([turn["status"] for turn in judgment["history"]], judgment["caveats"]) == (["unmet", "met"], [])


@copies_of("tenants")
def test_each_tenant_is_resumed_as_itself(path):
    example = run(path)
    assert [state["judgment"]["status"] for state in example["states"].values()] == ["satisfied"] * 2
    assert sorted(example["refunds"]) == [("north", "acct-001"), ("south", "acct-002")]


@copies_of("support_service")
def test_a_service_holds_a_reply_and_its_worker_sends_a_persons(path):
    example = run(path)
    with TestClient(example["app"]) as client:
        assert client.post("/chat/ann", json={"text": "I want a voucher."}).json() == []
        [asked] = (inbox := example["workspace"].inbox).pending()
        inbox.answer(asked.id, "reply", "We will ring you.")
        deadline = time.monotonic() + 120
        while inbox.get(asked.id).status != "done" and time.monotonic() < deadline:
            time.sleep(0.05)
        assert client.get("/chat/ann").json() == ["We will ring you."]


@copies_of("server/support")
def test_a_refund_waits_for_a_person_and_its_reply_is_held(path):
    example = run(path)
    graph = example["support"].copy({"checkpointer": InMemorySaver()})
    assert "__interrupt__" in start(graph, {"messages": [("user", "Refund $400 on B2.")]})
    messages = resume(graph, example["workspace"], CONFIG["configurable"]["thread_id"], "approve")["messages"]
    assert (example["PAYMENTS"].read_text(), messages[-1].text) == ("B2 400\n", "Your refund is on its way.")
    assert "voucher" not in str(messages)


@copies_of("server/support_client")
def test_the_support_client_talks_to_an_agent_server(path, capsys):
    if not (program := Path(sys.executable).with_name("langgraph")).exists():
        pytest.skip("needs `langgraph dev`, from the extra `dev`")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    os.environ["JUDGMENT_WORKSPACE"] = str(Workspace.init().path.resolve())
    os.environ.update(LANGGRAPH_CLI_NO_ANALYTICS="1", LANGGRAPH_NO_VERSION_CHECK="true", LANGSMITH_TRACING="false")
    command = [program, "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=(folder := copied(path).parent)) as server:
        try:
            deadline, is_up = time.monotonic() + 120, False
            while not is_up:
                assert (server.poll(), time.monotonic() < deadline) == (None, True), "the server did not start"
                time.sleep(0.1)
                with suppress(httpx.TransportError):
                    is_up = httpx.get(f"{url}/ok", trust_env=False).is_success
            run(path, url)
        finally:
            server.kill()
    said = capsys.readouterr().out
    assert ((folder / "payments.txt").read_text(), "voucher" in said) == ("A1 30\nB2 350\n", False)
    assert (said.count("Your refund is on its way."), "Our manager will call you today." in said) == (2, True)
