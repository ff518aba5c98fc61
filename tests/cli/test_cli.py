"""The `judgment` command. The models are scripted."""

import gzip
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from judgment_graph import resume_answered
from judgment_graph.cli import app
from tests.provider import Reply
from tests.ways import ask, status

MESSAGES = [{"role": "user", "content": "Café?"}, {"role": "assistant", "content": "Ready."}]
MET = Reply('{"status": "met", "reason": "It is ready."}')


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def judgment(*args, **options):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False, **options)


def test_init_and_finding_the_workspace_from_a_subfolder(tmp_path, monkeypatch):
    missing = judgment("inbox")
    assert (missing.exit_code, "judgment init" in missing.stderr) == (2, True)
    assert json.loads(judgment("init", "-d", "coding", "--json").stdout)["path"] == str(tmp_path / ".judgment")
    assert (tmp_path / ".judgment/baselines/coding_baseline.yaml").exists()
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    assert judgment("inbox").stdout == "No questions are waiting.\n"
    assert judgment("inbox", env={"JUDGMENT_WORKSPACE": "elsewhere"}).exit_code == 2


def test_list_show_and_answer(workspace):
    loop, request = ask(workspace, goal="Export the orders.", reply="No table.\x1b[2J\nUrgency: low")
    assert all(part in judgment("inbox").stdout for part in (request.id, "high", "Export the orders."))
    assert [item["id"] for item in json.loads(judgment("inbox", "--json").stdout)] == [request.id]
    shown = judgment("inbox", request.id[:4]).stdout
    assert "  | No table.\n  | Urgency: low" in shown
    assert judgment("answer", request.id, "maybe").exit_code == 2
    assert (
        judgment("answer", request.id[:4], "edit", "--goal", "Export.", "--criterion", "CSV.", "--by", "ops").exit_code
        == 0
    )
    late = judgment("answer", request.id, "abort", "--json")
    assert (late.exit_code, json.loads(late.stdout)["error"]) == (1, "AlreadyAnswered")
    assert "'edit' by ops" in late.stderr
    out = resume_answered(loop, workspace)["t1"]
    assert (status(out), out["judgment"]["criteria"]) == ("satisfied", ["CSV."])
    assert "Answered edit by ops" in judgment("inbox", request.id).stdout
    assert judgment("inbox", "nope").exit_code == 1


def test_a_damaged_file_is_named_beside_the_rest(workspace):
    _, request = ask(workspace)
    (workspace.path / "inbox/open/broken.json").write_text("{")
    result = judgment("inbox")
    assert (result.exit_code, request.id in result.stdout, "broken.json" in result.stderr) == (1, True, True)


def test_the_inbox_loads_no_langgraph(workspace):
    ask(workspace)
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "judgment_graph.cli", "inbox"], capture_output=True)
    assert b"1 question" in run.stdout
    assert b"judgment_graph.inbox" in run.stderr
    assert b"langgraph" not in run.stderr
    assert b"langchain" not in run.stderr


def judge(tmp_path, data, *args):
    (tmp_path / "t.json").write_bytes(data if isinstance(data, bytes) else data.encode())
    return judgment("judge", "t.json", "--model", "openai:gpt-4o-mini", *args)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(MESSAGES, indent=2),
        json.dumps({"messages": MESSAGES}),
        "\r\n\r\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES).encode("utf-8-sig"),
        json.dumps(MESSAGES, ensure_ascii=False).encode("utf-16"),
        gzip.compress(json.dumps(MESSAGES).encode()),
    ],
    ids=["list", "record", "lines", "utf-16", "gzip"],
)
def test_judge_reads_a_saved_conversation(tmp_path, server, data):
    server.replies = [MET]
    result = judge(tmp_path, data, "--goal", "Make coffee.")
    assert (result.exit_code, result.stdout) == (0, "met: It is ready.\n")
    assert "<user>Café?</user>\n<agent>Ready.</agent>" in server.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "status", "code"), [(Reply('{"status": "unmet"}'), "unmet", 1), (Reply(status=401), "error", 3)]
)
def test_judge_picks_a_record_with_its_goal_and_exits_by_the_verdict(tmp_path, server, reply, status, code):
    server.replies = [reply]
    records = "\n".join(json.dumps({"goal": goal, "messages": MESSAGES}) for goal in ("First.", "Second."))
    result = judge(tmp_path, records, "--record", 2, "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (code, status)
    assert "<goal>Second.</goal>" in server.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "is empty"),
        ("[]", "no messages"),
        ('{"role": "user", "content": "a"}\n{"role": ', "line 2"),
        ('[{"role": "user", "content": "a"}, {"text": "b"}]', "Message 2"),
        ("\n".join([json.dumps(MESSAGES)] * 3), "3 conversations"),
        ('["Café"]'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_judge_names_what_is_wrong_with_a_file(tmp_path, server, data, cause):
    result = judge(tmp_path, data, "--goal", "Go.")
    assert (result.exit_code, server.requests) == (2, [])
    assert cause in result.stderr


def test_the_demo_tells_the_whole_story_with_no_terminal():
    run = subprocess.run(
        [sys.executable, "-m", "judgment_graph.cli", "demo"], capture_output=True, stdin=subprocess.DEVNULL
    )
    story = run.stdout.decode()
    parts = ("scripted", "All tests pass", "tests: failed", "Stalled", "judgment answer", "SQLite", "Status: satisfied")
    assert [story.index(part) for part in parts] == sorted(story.index(part) for part in parts)
    assert (run.returncode, run.stderr) == (0, b"")


def test_the_demo_uses_the_model_that_it_is_given(server):
    server.replies = [Reply("Done!")]
    result = judgment("demo", "--model", "openai:gpt-4o-mini", "--json")
    assert (result.exit_code, json.loads(result.stdout)["judgment"]["status"]) == (1, "awaiting_human")
    assert len(server.requests) == 6


def test_an_answer_is_taken_with_standard_input_closed(workspace):
    _, request = ask(workspace)
    command = [sys.executable, "-m", "judgment_graph.cli", "answer", request.id, "retry", "-m", "Use v2."]
    run = subprocess.run(["sh", "-c", '"$@" <&-', "sh", *command], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert workspace.inbox.get(request.id).answer.message == "Use v2."
