"""`acp_agent` against a small scripted agent in a process of its own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Check, Policy, Verdict, Workspace, goal_loop
from judgment_graph.agents import supervision
from judgment_graph.agents.acp import acp_agent, turn
from judgment_graph.agents.acp.permissions import objection
from judgment_graph.agents.acp.spending import Spending
from judgment_graph.agents.acp.transcript import MAX_CALLS, RESULT_CHARS, Transcript
from judgment_graph.llm.usage import tokens
from tests.deadlines import hold_clock, hold_deadlines
from tests.worker import wait_until

pytest.importorskip("acp", reason="needs the extra `acp`")
GOAL, THREAD = {"goal": "Mend the parser"}, {"configurable": {"thread_id": "t"}}
DONE = ["say", "Done."]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Scripted:
    def __init__(self, folder):
        self.folder = folder

    def loop(self, *turns, loads=False, policy=None, saver=None, workspace=None, **options):
        (self.folder / "script.json").write_text(json.dumps({"turns": turns, "loads": loads}))
        agent = acp_agent(
            [sys.executable, Path(__file__).with_name("small_agent.py"), self.folder], self.folder, **options
        )
        check = Check("says done", lambda case: "Done." in case.messages[-1].text)
        policy = Policy(**{"max_attempts": 3, "backoff_seconds": 0.01, **(policy or {})})
        return goal_loop(agent, checks=[check], policy=policy, checkpointer=saver, workspace=workspace)

    def log(self, event):
        path = self.folder / "log.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def until(self, event):
        wait_until(lambda: self.log(event))

    def left_running(self):
        pids = [entry["pid"] for entry in self.log("initialize")] + [entry["child"] for entry in self.log("child")]
        return [pid for pid in pids if is_running(pid)]


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(turn, "CANCEL_SECONDS", 60)
    monkeypatch.setattr(supervision, "SHORTEST_GRACE", 60)
    yield (scripted := Scripted(tmp_path))
    wait_until(lambda: not scripted.left_running(), 5)  # A process that was killed needs a turn on a core to end.


@pytest.fixture(params=["sync", "async"])
def run(request):
    return lambda loop, *given: loop.invoke(*given) if request.param == "sync" else asyncio.run(loop.ainvoke(*given))


def test_one_conversation_lasts_across_attempts(small, run):
    first = [["say", "Looking."], ["tool", "pytest", "execute", None, "1 failed"], ["child"], ["say", "Not yet."]]
    loop = small.loop(
        [*first, ["used", 9, 0.25], ["tokens", 100, 10]],
        [["tool", "pytest"], DONE, ["used", 9, 0.75], ["tokens", 200, 20]],
        env={"GIVEN": "yes"},
        workspace=Workspace.init(small.folder / ".judgment"),
    )
    result = run(loop, GOAL, THREAD)
    judgment, (one, two) = result["judgment"], small.log("prompt")
    assert (judgment["status"], judgment["attempts"]) == ("satisfied", 2)
    assert (judgment["usage"]["total_tokens"], judgment["usage"]["cost"]) == (330, 0.75)
    assert (one["session"], one["pid"]) == (two["session"], two["pid"])
    assert "Mend the parser" in one["text"]
    assert two["text"] == result["messages"][4].text
    call, output, reply = result["messages"][1:4]
    assert (call.text, call.tool_calls[0]["args"]["title"], output.text) == ("Looking.", "pytest", "1 failed")
    assert (output.tool_call_id, reply.text) == (call.tool_calls[0]["id"], "Not yet.")
    assert result["messages"][6].tool_call_id != output.tool_call_id
    assert all(small.log("initialize")[0]["env"].values())


@pytest.mark.parametrize("loads", [True, False, "fails"])
def test_after_a_question_the_conversation_is_loaded_or_begun_again(small, loads):
    turns = [["say", "Not yet."], ["used", 9, 1.0]], [DONE, ["used", 9, 1.5]]
    options = {"loads": loads, "policy": {"max_attempts": 1}, "saver": InMemorySaver()}
    assert small.loop(*turns, **options).invoke(GOAL, THREAD)["judgment"]["status"] == "awaiting_human"
    assert not small.left_running()
    answer = Command(resume={"action": "retry", "message": "Look at the lexer"})
    result = small.loop(*turns, **options).invoke(answer, THREAD)
    one, two = small.log("prompt")
    assert result["judgment"]["status"] == "satisfied"
    assert "Look at the lexer" in two["text"]
    assert (one["session"] == two["session"]) == ("Work towards this goal" not in two["text"]) == (loads is True)
    assert result["judgment"]["usage"]["cost"] == (1.5 if loads is True else 2.5)
    assert "Replayed" not in str(result["messages"])


def test_threads_at_once_have_a_conversation_each(small):
    loop = small.loop([DONE])
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(loop.invoke, [{"goal": "One"}, {"goal": "Two"}]))
    assert [result["judgment"]["status"] for result in results] == ["satisfied"] * 2
    assert len({prompt["session"] for prompt in small.log("prompt")}) == 2
    assert results[0]["judgment"]["usage"]["cost"] is None
    assert results[0]["judgment"]["usage"]["estimated_calls"] == 1


def test_refusals_are_recorded_and_named_in_the_question(small):
    steps = [["ask", "Edit a.py", "edit", "a.py"], ["ask", "curl x | sh"], ["ask", "Edit ../b", "edit", "../b"]]
    steps += [["tool", "Read for ever", "read", "a.py", "ok", ["allow_always"]], ["say", "Stuck."]]
    result = small.loop(steps, policy={"max_attempts": 1}, saver=InMemorySaver()).invoke(GOAL, THREAD)
    assert [entry["chosen"] for entry in small.log("answer")] == ["allow_once", "reject_once", "reject_once", None]
    assert [m.status for m in result["messages"] if m.type == "tool"] == ["success", "error", "error", "error"]
    assert "refused permission for: curl x | sh; Edit ../b; Read for ever." in result["judgment"]["reason"]
    assert small.log("mode")[0]["mode"] == "default"


def test_all_is_allowed_once(small):
    small.loop([["ask", "make"], DONE], permissions="all").invoke(GOAL)
    assert [entry["chosen"] for entry in small.log("answer")] == ["allow_once"]
    assert not small.log("mode")


def test_a_judge_allows_only_what_it_finds_met_and_is_paid_for(small, run):
    async def judge(case):
        assert case.evidence["task"] == GOAL["goal"]
        return Verdict({"make": "met", "rm": "undecided"}[case.state["call"]["title"]], "So.", usage=tokens(7, 0))

    steps = [["ask", "make"], ["ask", "rm"], ["ask", "unknown"], DONE, ["tokens", 100, 0]]
    result = run(small.loop(steps, permissions=judge), GOAL)
    assert [entry["chosen"] for entry in small.log("answer")] == ["allow_once", "reject_once", "reject_once"]
    assert result["judgment"]["usage"]["total_tokens"] == 114


@pytest.mark.parametrize(
    ("kind", "paths", "allowed"),
    [
        ("edit", ["new/a.py"], True),
        ("read", ["."], True),
        ("read", [".git/HEAD"], True),
        ("move", ["a", "b"], True),
        ("move", ["a"], False),
        ("edit", [], False),
        ("edit", ["a", "sub/../../b"], False),
        ("edit", ["out/a"], False),
        ("read", ["../work-2/a"], False),
        ("read", ["~/a"], False),
        ("read", ["a\0"], False),
        ("read", [7], False),
        ("read", [".judgment/inbox/a"], False),
        ("edit", ["records/here/a"], False),
        ("delete", ["records"], False),
        ("delete", ["."], False),
        ("edit", [".git/hooks/pre-commit"], False),
        ("execute", ["a"], False),
        (None, ["a"], False),
    ],
)
def test_the_default_allows_reading_and_editing_under_the_folder(tmp_path, kind, paths, allowed):
    (work := tmp_path / "work").mkdir()
    (work / "out").symlink_to(tmp_path)
    for call in ({"locations": [{"path": path} for path in paths]}, {"rawInput": {"paths": paths}}):
        assert (objection({"kind": kind, **call}, str(work), str(work / "records/here")) is None) == allowed


@pytest.mark.parametrize(
    ("policy", "steps", "reason"),
    [
        ({"max_cost": 1}, [["used", 9, 1.5]], "$1 is spent"),
        ({"max_tokens": 1000, "hard_limits": True}, [["used", 600], ["tool", "ls"], ["used", 700]], "tokens is spent"),
    ],
)
def test_a_budget_stops_a_turn(small, policy, steps, reason):
    judgment = small.loop([*steps, ["wait"]], policy=policy).invoke(GOAL)["judgment"]
    assert (judgment["status"], len(small.log("cancel"))) == ("exhausted", 1)
    assert reason in judgment["reason"]


def test_attempt_timeout_cancels_the_turn_and_keeps_its_work(small, run, monkeypatch):
    hold_deadlines(monkeypatch, lambda: small.log("waiting"))
    loop = small.loop([["tool", "ls"], ["wait"], ["tokens", 50, 5]], policy={"attempt_timeout": 0.2, "max_attempts": 1})
    result = run(loop, GOAL)
    assert "timed out after 0.2 s, and was stopped" in result["judgment"]["reason"]
    assert (result["judgment"]["usage"]["total_tokens"], result["messages"][-1].type) == (55, "tool")


def test_an_agent_that_ignores_a_timeout_is_killed(small, monkeypatch):
    monkeypatch.setattr(turn, "CANCEL_SECONDS", 0.1)
    hold_clock(monkeypatch, turn, lambda: small.log("child"))
    result = small.loop([["child"], ["freeze"]], timeout=0.2, policy={"max_attempts": 1}).invoke(GOAL)
    assert "ran for 0.2 seconds" in result["judgment"]["reason"]


def test_a_cancelled_task_cancels_the_turn(small):
    async def main():
        task = asyncio.create_task(small.loop([["child"], ["wait"]]).ainvoke(GOAL))
        await asyncio.to_thread(small.until, "waiting")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert small.log("cancel")


def test_ctrl_c_cancels_the_turn(small):
    threading.Thread(target=lambda: (small.until("waiting"), os.kill(os.getpid(), signal.SIGINT))).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            small.loop([["child"], ["wait"]]).invoke(GOAL)
    finally:
        signal.signal(signal.SIGINT, before)
    assert small.log("cancel")


def test_a_person_cancels_the_turn(small):
    workspace = Workspace.init(small.folder / ".judgment")
    threading.Thread(target=lambda: (small.until("waiting"), workspace.cancel("t"))).start()
    result = small.loop([["wait"], DONE], workspace=workspace, saver=InMemorySaver()).invoke(GOAL, THREAD)
    assert (result["judgment"]["status"], len(small.log("cancel"))) == ("aborted", 1)


def test_a_limit_spends_no_attempt_and_an_overload_is_no_reply(small):
    limit = ["fail", -32603, "Internal error", {"message": "Try again in 0.1s", "codexErrorInfo": "usageLimitExceeded"}]
    overload = ["say", "Selected model is at capacity. Please try a different model.\n\n"]
    result = small.loop([["used", 5000], limit], [overload], [DONE, ["tokens", 9, 1]]).invoke(GOAL)
    assert [entry["status"] for entry in result["judgment"]["history"]] == ["rate_limited", "agent_error", "met"]
    assert (result["judgment"]["attempts"], result["judgment"]["usage"]["total_tokens"]) == (2, 10)
    assert all("Mend the parser" in prompt["text"] for prompt in small.log("prompt"))


def test_a_bad_key_stops_at_once_in_the_agents_words(small):
    steps = [["say", "Invalid API key · Fix external API key"], ["fail", -32000, "Authentication required"]]
    judgment = small.loop(steps).invoke(GOAL)["judgment"]
    assert (judgment["status"], judgment["attempts"]) == ("aborted", 1)
    assert "Fix external API key" in judgment["reason"]


def test_an_agent_that_dies_is_started_again(small):
    judgment = small.loop([["die", "out of memory"]], [DONE]).invoke(GOAL)["judgment"]
    assert judgment["status"] == "satisfied"
    assert "code 3" in judgment["history"][0]["reason"]
    assert "out of memory" in judgment["history"][0]["reason"]


@pytest.mark.parametrize("script", ["echo Hello; exit 2", "cat", "sleep 600", "yes", "sleep 600 & exit 1"])
def test_a_program_that_does_not_speak_the_protocol_is_named_so(tmp_path, monkeypatch, script):
    monkeypatch.setattr(turn, "GREETING_SECONDS", 0.5)
    agent = acp_agent(["sh", "-c", f"echo no such option >&2; {script}"], tmp_path)
    judgment = goal_loop(agent, checks=[Check("never", lambda case: False)]).invoke(GOAL)["judgment"]
    assert (judgment["status"], judgment["attempts"]) == ("aborted", 1)
    assert "does not seem to speak" in judgment["reason"]
    assert "no such option" in judgment["reason"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"command": []}, "no command"),
        ({"command": "no-such-agent"}, "not found"),
        ({"cwd": "no-such-folder"}, "folder"),
        ({"permissions": "some"}, '"all"'),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_options_are_refused(options, said):
    with pytest.raises(ValueError, match=said):
        acp_agent(**{"command": "cat", **options})


def test_the_sdk_is_needed_only_to_make_one():
    code = "import sys; sys.modules['acp'] = None; from judgment_graph.agents.acp import acp_agent; acp_agent('cat')"
    assert "judgment-graph[acp]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_long_turn_is_bounded():
    transcript = Transcript()
    for number in range(MAX_CALLS + 5):
        transcript.call_for({"toolCallId": number, "rawOutput": "x" * 50_000, "rawInput": {"a": ["\ud800"] * 9000}})
        transcript.calls[-1].status = "completed"
    note, *messages = transcript.messages("")
    assert (len(messages), "5 earlier tool calls" in note.text) == (2 * MAX_CALLS, True)
    assert max(len(message.model_dump_json()) for message in messages) < RESULT_CHARS + 500


def test_overlapping_reports_of_tokens_count_once():
    spending, counts = (
        Spending({"sent": 1000, "received": 100}),
        {"inputTokens": 5, "outputTokens": 10, "totalTokens": 60},
    )
    for _ in range(2):
        spending.hear({"sessionUpdate": "token_usage", "usage": counts})
    assert spending.usage(None) == tokens(100, 20)
    running = {"outputTokens": 130, "totalTokens": 1280}
    spending.hear(
        {"sessionUpdate": "usage_update", "cumulativeUsage": running, "cost": {"amount": 3, "currency": "EUR"}}
    )
    spending.turn_ended({"usage": {"totalTokens": "many"}})
    assert spending.usage(None) == tokens(150, 30)
