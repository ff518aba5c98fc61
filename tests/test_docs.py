"""The README, the docs and the examples run as written. `openai:` models are a scripted loopback server."""

import asyncio
import json
import os
import random
import re
import runpy
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from benchmarks.recorded import SHARED
from judgment_graph.cli import app
from tests.provider import Reply
from tests.public_api import listing
from tests.ways import shared_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_page(page):
    namespace = {"__name__": "__main__"}
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec", dont_inherit=True), namespace)
    return namespace


def test_the_readme_example_asks_and_is_resumed(tmp_path, server, monkeypatch, capsys):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_api.py").write_text(
        "from pathlib import Path\n"
        "def test_answered():\n"
        "    if not list(Path('.judgment').glob('inbox/*/*.json')): raise Exception('v1 is gone')\n"
    )
    server.replies = [*[Reply("Done.")] * 4, Reply('{"status": "met"}')]
    ran = run_page(PAGES[0])
    ran["saver"].conn.close()
    request_id = ran["judgment"]["question"]["id"]
    assert capsys.readouterr().out == "satisfied\n"
    assert json.loads((tmp_path / f".judgment/inbox/closed/{request_id}.json").read_text())["status"] == "done"
    assert (server.requests[3]["messages"][-1]["content"], len(server.requests)) == ("Use the v2 API", 5)


def test_the_readmes_cheat_is_what_the_demo_prints():
    excerpt = re.search(r"^```text\n(.*?)^```", PAGES[0].read_text("utf-8"), re.S | re.M)[1]
    said = CliRunner().invoke(app, ["demo"]).output
    assert [part for part in re.split(r" … |\n", excerpt) if part not in said] == []


def test_the_tutorial_can_be_pasted_into_python_and_its_commands_work():
    page = ROOT / "docs/tutorial.md"
    pasted = subprocess.run([sys.executable, "-i"], input="".join(snippets(page)), capture_output=True, text=True)
    assert ("Error" in pasted.stderr, "Lesson from me" in pasted.stdout) == (False, True), pasted.stderr
    commands = re.findall(r"^judgment (\w.*)", page.read_text("utf-8"), re.M)
    results = {command: CliRunner().invoke(app, command.split()) for command in commands}
    assert {result.exit_code for result in results.values()} == {0}
    assert "VAT is 21%." in results["goals monday"].output


def test_the_help_opens_with_the_commands_that_most_people_need():
    said = CliRunner().invoke(app, ["--help"]).output
    places = [said.index(words) for words in ("Start here", " run  ", " answer  ", " refine  ", " codify  ", " mcp  ")]
    assert places == sorted(places)


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if snippets(page)], ids=lambda page: page.name)
def test_a_pages_snippets_hold(page):
    assert any("assert " in snippet for snippet in snippets(page)), "a page's snippets must check themselves"
    run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["", ".agents", ".nodes", ".middleware", ".testing", ".tools"])
def test_every_public_name_exists_and_is_documented(name):
    module, manual = import_module(f"judgment_graph{name}"), "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in module.__all__ if not hasattr(module, name) or name not in manual] == []


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_overnight_example():
    assert example("overnight.py")["judgment"]["status"] == "awaiting_human"
    [request] = json.loads(CliRunner().invoke(app, ["inbox", "--json"]).stdout)
    CliRunner().invoke(app, ["answer", request["id"], "retry", "-m", "The table is named sales_orders."])
    assert example("overnight.py")["judgment"]["status"] == "satisfied"


def test_the_night_example():
    said = subprocess.check_output([sys.executable, ROOT / "examples/night.py"], text=True)
    assert "20 goals: 15 verified, 2 waiting, 1 interrupted, 2 exhausted. Cost: $" in said
    assert said.index("Needs a person") < said.index("Split the settings") < said.index("The others")
    assert "FAILED test_accept_dates_in" in said.partition("judgment goals night-4")[2]


def test_the_lessons_example(capsys):
    ran, said = example("lessons.py"), capsys.readouterr().out
    assert [(ran[name]["status"], ran[name]["attempts"]) for name in ("caught", "replaced")] == [("satisfied", 2)] * 2
    assert ran["caught"]["context"]["omitted"] > 300
    assert re.search(r"unmet: .*Lesson from Ana.*met: You have 30.*Lesson from Ben.*met: You have 60", said, re.S)


def test_the_pipeline_example():
    ran = example("pipeline.py")
    out = ran["out"]
    assert (out["judgment"]["status"], out["judgment"]["attempts"], out["judgment"]["caveats"]) == ("satisfied", 2, [])
    assert [row["customer"] for row in out["rows"]] == ["Ada", "Grace", "Linus"]


def test_the_report_example():
    pytest.importorskip("deepagents")
    judgment = example("report.py")["out"]["judgment"]
    assert ([turn["status"] for turn in judgment["history"]], judgment["caveats"]) == (["unmet", "met"], [])


def test_the_tenants_example():
    ran = example("tenants.py")
    assert [state["judgment"]["status"] for state in ran["states"].values()] == ["satisfied"] * 2
    assert sorted(ran["refunds"]) == [("north", "acct-001"), ("south", "acct-002")]


def test_the_refitting_example(monkeypatch):
    ids = random.Random(0)  # Audits are drawn from goal ids.
    monkeypatch.setattr("judgment_graph.nodes.goal.uuid", SimpleNamespace(uuid4=lambda: UUID(int=ids.getrandbits(128))))
    ran = example("refit_panel.py")
    assert max(ran["fitted"].weights, key=ran["fitted"].weights.get) == "careful"
    assert min(ran["before"]["questions"], ran["before"]["audits"]) > 0
    assert ran["after"]["false successes"] < ran["before"]["false successes"]
    result = CliRunner().invoke(app, ["calibrate", "--loop", "equal", "--json"])
    assert json.loads(result.stdout)["panel"]["weights"] == ran["fitted"].weights
    assert "biased sample" in result.stderr


def test_the_showcase(tmp_path, server, monkeypatch):
    server.replies = [Reply("No."), Reply("Yes.")]
    monkeypatch.setattr(sys, "argv", ["showcase.py", "openai:gpt-4o-mini"])
    example("showcase.py")
    written = {path.name: path.read_text() for path in (tmp_path / "showcase").iterdir()}
    assert " <pattern>Seen 3 times" in written["prompt.diff"]
    assert (written["reply_before.txt"], written["reply_after.txt"]) == ("No.\n", "Yes.\n")
    assert server.requests[1]["messages"][0]["content"] + "\n" == written["prompt_after.txt"]


@pytest.mark.parametrize("recorded", [False, True])
def test_the_refining_example(monkeypatch, capfd, recorded):
    name = "data/dev/trajectories_tau_airline.jsonl.gz"
    monkeypatch.setattr(
        sys, "argv", ["refine_prompt.py", *([str(SHARED / name)] if recorded and shared_rows(name) else [])]
    )
    example("refine_prompt.py")
    said = capfd.readouterr().out
    for part in (
        "does not add up",
        "hasty edit: 1 regression",
        "careful edit: Improved",
        "is applied",
        "as it was: True",
    ):
        assert part in said


def test_the_reference_is_current():
    assert listing() in (ROOT / "docs/reference.md").read_text("utf-8")


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs/cli.md").read_text("utf-8")
    assert [c.name for c in app.registered_commands if not re.search(rf"`(judgment )?{c.name}\b", manual)] == []


def test_the_example_from_a_night_to_a_fix():
    said = subprocess.check_output([sys.executable, ROOT / "examples/night_to_fix.py"], text=True)
    for part in (
        "6 cases from 6 failures, and 6 that went well",
        "(6 times): It refunds orders unread",
        "3 failing cases kept from it: 0/9 before, 9/9 after",
        "Look it up first.",
        "### Prompt check: worse",
        "It exited with 1.",
    ):
        assert part in said


def test_the_first_run_prints_what_its_page_shows(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    script, shown = re.findall(r"^```(?:sh|text)\n(.*?)^```", (ROOT / "docs/run.md").read_text("utf-8"), re.S | re.M)[
        :2
    ]
    said = subprocess.run(["sh"], input=script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    assert [line for line in re.sub(r"(?m)^run-\S+", "", shown).splitlines() if line not in said.stdout] == []


def test_the_support_service_sends_a_late_reply_once_by_its_worker_or_with_the_next_turn():
    service = example("support_service.py")
    inbox = service["workspace"].inbox
    with TestClient(service["app"]) as client:
        for customer in ("ann", "ben"):
            assert client.post(f"/chat/{customer}", json={"text": "I want a voucher."}).json() == []
        asked = {question.thread_id: question.id for question in inbox.pending()}
        inbox.answer(asked["ann"], "reply", "We will ring you.")
        deadline = time.monotonic() + 120
        while inbox.get(asked["ann"]).status != "done" and time.monotonic() < deadline:
            time.sleep(0.05)
        assert client.get("/chat/ann").json() == ["We will ring you."]
    inbox.answer(asked["ben"], "reply", "We will write.")

    async def write_before_a_worker_comes():
        async with service["support"]() as agent:
            service["app"].state.agent = agent
            return await service["say"]("ben", "When does it ship?")

    assert asyncio.run(write_before_a_worker_comes()) == ["We will write.", "It ships today."]
