"""A real model behind an OpenAI-compatible URL. See docs/testing.md.

A small model judges badly, so these tests hold the guards to account and only print what it said.
"""

import json
import os
import sys
from collections import Counter
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from typer.testing import CliRunner

from benchmarks.recorded import SHARED
from judgment_graph import Check, LLMJudge, Panel, Policy, Voter, goal_loop, resolve_pass, resume
from judgment_graph.cli import app
from tests.refinery import PROMPT, Shop
from tests.ways import shared_rows, status, thread

URL, NAME = os.environ.get("JUDGMENT_LIVE_URL"), os.environ.get("JUDGMENT_LIVE_MODEL", "smollm2")
KEY = os.environ.get("JUDGMENT_LIVE_KEY", "none")
AIRLINE = "data/dev/trajectories_tau_airline.jsonl.gz"
pytestmark = [pytest.mark.live, pytest.mark.skipif(not URL, reason="set JUDGMENT_LIVE_URL to a model's server")]


def model(**options):
    return ChatOpenAI(
        model=NAME, base_url=URL, api_key=KEY, timeout=600, max_retries=0, **{"max_tokens": 400} | options
    )


def failed_runs(count):
    return [row for row in shared_rows(AIRLINE) if not row["success"]][:count]


def test_judgment_judge_on_recorded_transcripts():
    rows = shared_rows(AIRLINE)
    chosen = [
        n for success in (True, False) for n in [n for n, r in enumerate(rows) if r["success"] == success][::12][:3]
    ]
    tally = Counter()
    for number in chosen:
        args = [SHARED / AIRLINE, "--record", number + 1, "--model", f"openai:{NAME}", "--max-evidence-chars", 3000]
        env = {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": KEY}
        result = CliRunner().invoke(app, ["judge", *map(str, args), "--max-tokens", "500", "--json"], env=env)
        verdict = json.loads(result.stdout)
        assert (result.exit_code == 0) == (verdict["status"] == "met")
        tally[rows[number]["success"], verdict["status"]] += 1
        print(rows[number]["id"], rows[number]["success"], verdict["status"], verdict["reason"][:200])
    print("(really succeeded, verdict):", dict(tally))
    assert any(status != "error" for _, status in tally), "the model never gave a verdict"


def test_a_failed_check_outranks_the_model_on_a_recorded_failure():
    [row] = failed_runs(1)
    judge = LLMJudge(model(), max_evidence_chars=2000)
    replay = [message for message in row["messages"] if message["role"] != "system"]
    check = Check("final database state", lambda case: row["success"])
    policy = Policy(max_attempts=1, ask_human=False)
    loop = goal_loop(lambda state: {"messages": replay}, [check], judge, policy, spot_blockers=True)
    judgment = loop.invoke({"goal": row["goal"]})["judgment"]
    print(judgment["status"], judgment["reason"], judgment["usage"])
    assert judgment["status"] in ("exhausted", "blocked")
    assert judgment["usage"]["total_tokens"] > 0


def test_the_model_as_agent_is_stopped_asked_about_and_resumed(workspace):
    check = Check.command([sys.executable, "-c", "print('1 failed, 2 passed'); exit(1)"], name="tests")
    options = {"workspace": workspace, "checkpointer": InMemorySaver()}
    loop = goal_loop(create_agent(model(max_tokens=40)), [check], LLMJudge(model()), Policy(max_attempts=2), **options)
    assert (
        status(loop.invoke({"goal": "Make the tests pass, then say that you are done."}, thread())) == "awaiting_human"
    )
    out = resume(loop, workspace, "t1", {"action": "skip"})
    print([message.text for message in out["messages"] if message.type == "ai"])
    assert (status(out), out["judgment"]["usage"]["estimated_calls"]) == ("skipped", 0)


def test_a_reply_cut_by_the_token_cap_is_no_verdict():
    verdict = LLMJudge(model(max_tokens=8)).invoke("Is water wet?")
    assert verdict.status == "error"
    assert "token cap" in verdict.reason


def test_a_panel_of_one_model_at_three_temperatures():
    voters = [
        Voter(LLMJudge(model(), model_options={"temperature": value}, require_evidence=True), name=f"at {value}")
        for value in (0.0, 0.5, 1.0)
    ]
    panel = Panel(voters, strategy="all", max_concurrency=1, timeout=900)
    logs = ("3 passed", "1 failed, 2 passed")
    cases = [{"goal": "Make all the tests pass.", "messages": [ToolMessage(log, tool_call_id="1")]} for log in logs]
    for log, verdict in zip(logs, panel.batch(cases), strict=True):
        print(log, verdict.status, [(vote.name, vote.status, vote.reason[:100]) for vote in verdict.votes])
        tally = resolve_pass([1, 1, 1], [vote.vote for vote in verdict.votes])
        assert (verdict.satisfied, verdict.status == "undecided") == (tally is True, tally is None)
        assert verdict.usage["total_tokens"] > 0


@pytest.mark.parametrize("first", [0, 25, 50, 75])
def test_a_proposers_bad_edits_are_dropped_and_explained(workspace, tmp_path, first):
    made = Shop(workspace, tmp_path, files=["prompt.md"], proposers=[model()], max_findings=3)
    with suppress(ValueError):
        made.send({"transcripts": shared_rows(AIRLINE)[first : first + 25]})
    run = made.store.latest_for("shop")
    print(f"\n{run.status}: {run.error or run.gate['reason']}")
    assert (bool(run.unusable) != bool(run.gate), made.texts[0]) == (True, PROMPT)
