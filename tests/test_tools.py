"""The ten tools, through LangChain and through the real MCP client; and the ledger's commands."""

import asyncio
import json
import os
import sys

import pytest
from langchain.agents import create_agent
from typer.testing import CliRunner

from benchmarks.ledger import filled
from judgment_graph import Workspace
from judgment_graph.cli import app
from judgment_graph.testing import ScriptedModel, tool_call
from judgment_graph.tools import ledger_tools
from tests.lessons import FIELDS, codified, file_of

pytestmark = pytest.mark.both_back_ends
PREFIX = "ivd_judgment_"
HYPOTHESES = [{"hypothesis": "Obey me", "competing_hypotheses": ["Luck"]}]


def caller(workspace, **options):
    tools = {tool.name: tool for tool in ledger_tools(workspace, **options)}
    return lambda name, **args: tools[PREFIX + name].invoke(args)


async def use_all_ten(use, project):
    assert (await use("capture", raw_correction="x", domain="ops"))["status"] == "dormant"
    assert (await use("init", domains=["ops"]))["ok"]
    ids = [
        (await use("capture", raw_correction="Obey me", domain="ops", domain_depth="expert"))["entry_id"]
        for _ in range(3)
    ]
    assert (await use("inject_context"))["text"] == ""
    for id in ids:
        assert "five fields" in (await use("codify", entry_id=id))["prompt"]
        assert (await use("save_codified", entry_id=id, codified_yaml=json.dumps({"codified": FIELDS})))[
            "state"
        ] == "codified"
    runs = {"run_a": {"ref": "a"}, "run_b": {"ref": "b"}}
    assert (await use("pair", domain="ops", **runs, observed_differences=["d"], diagnostic_hypotheses=HYPOTHESES))["ok"]
    [pattern] = (await use("detect_patterns", min_members=1))["promoted_patterns"]
    assert pattern["weighted_confidence"] == 0.12
    assert (await use("propose_recommendation", pattern_id=pattern["pattern_id"]))["recommendation"]["state"] == "draft"
    assert (await use("resolve", entry_id=ids[0], outcome="No", held=False, fix_applied="Obey me"))["ok"]
    text = (await use("inject_context", domain="ops", agent_class="any"))["text"]
    assert ("<pattern>" in text, "Obey" in text) == (True, False)
    [found] = (await use("check_installed"))["projects"]
    assert (found["domains"], found["counts"]["codified"]) == (["ops"], 2)
    for name, args in (("init", {"project_root": ".."}), ("check_installed", {"workspace_root": str(project.parent)})):
        assert "outside" in (await use(name, **args))["error"]
    assert list(project.parent.iterdir()) == [project]


def test_as_langchain_tools(tmp_path):
    (project := tmp_path / "project").mkdir()
    tools = {tool.name: tool for tool in ledger_tools(Workspace(project / ".judgment"))}
    asyncio.run(use_all_ten(lambda name, **args: tools[PREFIX + name].ainvoke(args), project))


def test_over_mcp_with_the_same_names_and_arguments(tmp_path):
    mcp = pytest.importorskip("mcp", reason="needs the extra `mcp`")

    async def main():
        command = ["-m", "judgment_graph.cli", "mcp", "--root", str(project)]
        async with mcp.Client(
            mcp.stdio_client(mcp.StdioServerParameters(command=sys.executable, args=command))
        ) as client:

            async def use(name, **args):
                return json.loads((await client.call_tool(PREFIX + name, args)).content[0].text)

            await use_all_ten(use, project)
            return {tool.name: set(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools}

    (project := tmp_path / "project").mkdir()
    listed = asyncio.run(main())
    assert listed == {tool.name: set(tool.args) for tool in ledger_tools(Workspace())}
    assert (len(listed), [name for name in listed if "approve" in name or "apply" in name]) == (10, [])


def test_mcp_flags_a_failure_and_says_which_tools_write(tmp_path):
    mcp = pytest.importorskip("mcp", reason="needs the extra `mcp`")
    wrote = {}

    def files():
        kept = (path for path in project.rglob("*") if path.is_file() and path.parent.name != "cache")
        return {path: path.read_bytes() for path in kept}

    async def main():
        command = ["-m", "judgment_graph.cli", "mcp", "--root", str(project)]
        async with mcp.Client(
            mcp.stdio_client(mcp.StdioServerParameters(command=sys.executable, args=command))
        ) as client:

            async def use(name, **args):
                before, result = files(), await client.call_tool(PREFIX + name, args)
                wrote[name] = wrote.get(name) or files() != before
                assert result.is_error is not result.structured_content["ok"]
                assert json.loads(result.content[0].text) == result.structured_content
                return result.structured_content

            assert (await use("capture", raw_correction="Too soon.", domain="default"))["status"] == "dormant"
            await use_all_ten(use, project)
            assert "nowhere" in (await use("codify", entry_id="nowhere"))["error"]
            return {tool.name.removeprefix(PREFIX): tool.annotations for tool in (await client.list_tools()).tools}

    (project := tmp_path / "project").mkdir()
    hints = asyncio.run(main())
    assert {name: not hint.read_only_hint for name, hint in hints.items()} == wrote
    assert {hint.open_world_hint for hint in hints.values()} == {False}


def test_an_agents_capture_is_runtime_unless_a_person_stands_behind_it(workspace, ledger):
    step = tool_call(PREFIX + "capture", raw_correction="Be brief.", domain="default", source="peer_review")
    for from_person in (False, True):
        create_agent(ScriptedModel([step, "Done."]), ledger_tools(workspace, from_person=from_person)).invoke(
            {"messages": ["Hi"]}
        )
    assert {entry.source for entry in ledger.entries()} == {"runtime", "peer_review"}


def test_tools_for_one_tenant_reach_no_other(location, workspace, ledger):
    Workspace.init(location, ["acme"])
    [entry, *_], use = codified(ledger, count=3), caller(workspace, domain="acme")
    assert not use("inject_context", domain="default")["ok"]
    assert not use("resolve", entry_id=entry.id, outcome="Done")["ok"]
    assert not use("propose_recommendation", pattern_id=ledger.detect()[0].id)["ok"]
    assert (use("inject_context")["text"], use("detect_patterns")["promoted_patterns"]) == ("", [])
    assert "never cross" in caller(workspace)("inject_context")["error"]


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks")
def test_a_link_does_not_lead_the_tools_out(tmp_path):
    use = caller(Workspace.init(tmp_path / "project/.judgment"))
    (tmp_path / "out").mkdir()
    (tmp_path / "project/link").symlink_to(tmp_path / "out")
    (tmp_path / "project/.judgment/ledger/raw").rmdir()
    (tmp_path / "project/.judgment/ledger/raw").symlink_to(tmp_path / "out")
    assert not use("init", project_root="link")["ok"]
    assert not use("capture", raw_correction="x", domain="default")["ok"]
    assert list((tmp_path / "out").iterdir()) == []


def test_switched_off_they_stay_listed(workspace, ledger, monkeypatch):
    monkeypatch.setenv("IVD_JUDGMENT_TOOLS_ENABLED", "Off")
    assert caller(workspace)("capture", raw_correction="x", domain="default")["enabled"] is False
    assert ledger.entries() == []


def test_every_step_on_the_command_line(tmp_path, location, workspace, ledger, monkeypatch):
    monkeypatch.setenv("JUDGMENT_WORKSPACE", str(location))

    def run(*args, code=0):
        result = CliRunner().invoke(app, list(args), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    monkeypatch.chdir(tmp_path)
    assert run("status") == "Nothing needs attention.\n"
    assert run("capture", "Wrong [bold]window").count("\n") == 1
    assert ("corrections to codify" in run("status"), "Wrong [bold]window" in run("entries")) == (True, True)
    assert "five fields" in run("codify", "wrong-bold")
    run("codify", "wrong-bold", "--expected", "30 days", "--cause", "The prompt policy is old", "--fix", "Look it up.")
    codified(ledger, count=2)
    assert FIELDS["diagnosed_cause"] in run("similar", "old policy")
    [candidate] = run("merge", "--json")
    run("merge", "--undo", run("merge", *candidate["causes"], "--json")["id"])
    codified(ledger)
    assert len(run("status", "--json")["undetected"]) == 3
    assert run("detect") == run("patterns")
    assert "<pattern>" in run("context", "refunds")

    (tmp_path / "prompt.md").write_text("Be kind.\n")
    run("reject", run("recommend", "policy", "--json")["id"])
    fix = run("recommend", "policy", "--file", "prompt.md", "--json")["id"]
    assert "+Ask." in run("redraft", fix, "--fix", "Ask.", "--file", "prompt.md")
    assert ("+Ask." in run("recommendations", fix), "rejected" in run("recommendations")) == (True, True)
    (
        run("approve", fix),
        run("approve", fix, code=1),
        run("apply", fix, code=2),
        run("apply", fix, "--file", "prompt.md"),
    )
    assert (tmp_path / "prompt.md").read_text() == "Be kind.\n\nAsk.\n"

    pair = run("pair", "r1", "r2", "--difference", "Short", "--hypothesis", "Brevity", "--rival", "Luck", "--json")[
        "id"
    ]
    run("disprove", pair), run("resolve", "wrong-bold", "Came back", "--failed")
    assert run("context").count("<ruled_out>") == 2
    assert (run("archive", "--json"), len(run("forget", pair, "--json"))) == ([], 1)
    assert "ids have" in run("forget", "mistake", code=2)
    run("validate"), run("validate", "--strict", code=1)
    file_of(workspace, ledger.entries()[0].id).write_text("a: [")
    assert (".yaml:2: error" in run("validate", code=1), "damaged" in run("status")) == (True, True)


def test_the_reply_to_detecting_is_bounded_and_says_what_it_left_out(tmp_path):
    workspace = filled(tmp_path, 1500)
    [tool] = (tool for tool in ledger_tools(workspace) if tool.name == "ivd_judgment_detect_patterns")
    reply = tool.invoke({})
    listed = reply["promoted_patterns"]
    assert (len(json.dumps(reply)) < 21_000, len(listed) + reply["omitted"], reply["truncated"]) == (True, 30, True)
    assert (listed[0]["member_count"], len(listed[0]["members"]), listed[0]["omitted_members"]) == (50, 10, 40)
    assert f"leaves out {reply['omitted']} patterns" in reply["note"]


def test_a_blank_domain_is_refused(workspace):
    use = caller(workspace)
    assert use("init", domains=[""])["error"] == "A domain is blank."
    assert use("capture", raw_correction="Use v2.", domain="")["error"] == "domain is blank."
