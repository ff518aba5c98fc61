"""What is recorded of a goal, in every way in and on both back ends. The models are scripted."""

import json
import logging
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt

from judgment_graph import (
    Check,
    LLMJudge,
    NoSuchGoal,
    NotInitialized,
    Panel,
    Policy,
    Verdict,
    Voter,
    Workspace,
    goal_loop,
)
from judgment_graph.journal import changes, recording
from judgment_graph.nodes import JudgmentState, agent_node, decide_node, goal_node, judge_node, vote_node
from judgment_graph.storage.rows import Rows
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from judgment_graph.workspace import journal_of, store_of
from tests.lessons import Clock
from tests.projects import Editor, repository
from tests.ways import WAYS, Driver, as_subgraph, build, chain, costing, done, question, quick, scripted_check, thread
from tests.worker import wait_until

both = pytest.mark.both_back_ends
KEY = "sk-" + "a1B2c3D4" * 5


def says(status, reason="Because."):
    return json.dumps({"status": status, "reason": reason, "deny_evidence": ["No total."] * (status == "unmet")})


def finish(workspace, goal="Go.", name="agent", met=True, thread_id=None, **options):
    loop = goal_loop(
        done, judge=lambda case: met, policy=Policy(max_attempts=1), workspace=workspace, name=name, **options
    )
    return loop.invoke({"goal": goal}, thread(thread_id) if thread_id else None)["judgment"]


def everything(workspace):
    with store_of(workspace).rows() as rows:
        return json.dumps(rows.scan("journal"))


@both
def test_a_goal_is_recorded_from_its_start_with_every_attempt_question_and_lesson(make, workspace):
    lesson, seen = workspace.ledger.capture("Give totals in euros.", "default"), []

    def check(case):
        seen.append([(goal.status, len(goal.attempts)) for goal in workspace.goals.list()])
        return len(seen) > 1 or Verdict("unmet", "3 tests failed")

    judge = LLMJudge(ScriptedModel([says("unmet", "It has no total."), says("met")]))
    script = [costing(100, "First."), costing(200, "Second."), costing(400, "Third.")]
    loop = make(script, checks=[Check("tests", check)], judge=judge, policy=quick(max_attempts=2), workspace=workspace)
    asked = question(loop.start())
    waiting = workspace.goals.get("t1")
    assert (waiting.status, waiting.ended, [q.id for q in waiting.questions]) == ("awaiting_human", None, [asked["id"]])
    workspace.inbox.answer(asked["id"], "retry", "Add them up.", by="ops")
    assert workspace.goals.get("t1").questions[0].answer.message == "Add them up."
    judgment = loop.resume_answered()["t1"]["judgment"]

    [goal] = workspace.goals.list()
    assert seen == [[("active", 0)], [("active", 1)], [("active", 2)]]
    assert (goal.id, goal.thread_id, goal.goal, goal.status) == (
        judgment["run"]["id"],
        "t1",
        "Write the report.",
        "satisfied",
    )
    assert (goal.usage, goal.run, goal.ended > goal.started) == (judgment["usage"], None, True)
    assert [(a.reply, a.status, a.decision) for a in goal.attempts] == [
        ("First.", "unmet", "retry"),
        ("Second.", "unmet", "escalate"),
        ("Third.", "met", "proceed"),
    ]
    first, second, _ = goal.attempts
    assert (first.checks[0]["detail"], "3 tests failed" in first.feedback) == ("3 tests failed", True)
    assert (second.reason, second.verdict["deny_evidence"]) == ("It has no total.", ["No total."])
    assert (first.usage["total_tokens"], sum(a.usage["total_tokens"] for a in goal.attempts)) == (
        100,
        goal.usage["total_tokens"],
    )
    assert [(q.attempt, q.answer.action, q.answer.by) for q in goal.questions] == [(2, "retry", "ops")]
    assert [(told.id, told.text) for told in goal.lessons] == [(lesson.id, "Give totals in euros.")]
    if loop.way not in ("nodes", "pydantic"):  # Their judge_node has no workspace.
        assert ([shown.judges for shown in second.shown], "Second." in second.shown[0].text) == ([["goal_judge"]], True)
        assert goal.judge_usage["total_tokens"] == goal.usage["total_tokens"] - 700


@pytest.mark.parametrize("given", ["goal", "judge", "decide"])
def test_a_workspace_on_any_one_node_records_the_goal(workspace, given):
    def at(node):
        return {"workspace": workspace} if node == given else {}

    judge = judge_node(ScriptedJudge([False, True]), **at("judge"))
    chain(goal_node(**at("goal")), agent_node(done), judge, decide_node(quick(), **at("decide"))).invoke(
        {"goal": "Go."}
    )
    [goal] = workspace.goals.list()
    assert (goal.status, [(a.status, a.reply) for a in goal.attempts]) == (
        "satisfied",
        [("unmet", "Done."), ("met", "Done.")],
    )
    assert [bool(a.shown) for a in goal.attempts] == [given == "judge"] * 2


def test_what_each_voter_was_shown_is_kept_once_and_not_in_the_checkpoint(workspace):
    voters = [Voter(LLMJudge(ScriptedModel([says("met")]), name=name), name=name) for name in ("a", "b")]
    nodes = [judge_node(lambda case: True), vote_node(Panel(voters, threshold=1), workspace=workspace)]
    out = chain(goal_node(), agent_node(done), *nodes, decide_node()).invoke({"goal": "Go."})
    [attempt] = workspace.goals.list()[0].attempts
    [shown] = attempt.shown
    assert (sorted(shown.judges), [vote["name"] for vote in attempt.verdict["votes"]]) == (["a", "b"], ["a", "b"])
    assert ("Done." in shown.text, shown.text in str(out)) == (True, False)


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_tools_errors_and_waits_belong_to_their_attempt(workspace, way):
    def look(at: str) -> str:
        """Look."""
        return f"Saw {at}."

    script = [tool_call("look", at="the log"), "One.", ConnectionError("The model is down."), "Three.", "Four."]
    check = scripted_check(False, Verdict("waiting", "The build is running."), True)
    options = {"checks": [check], "policy": quick(), "workspace": workspace}
    build(way, ScriptedModel(script), [look], **options).invoke({"goal": "Go."})
    first, second, third = workspace.goals.list()[0].attempts
    assert [(tool.name, tool.result) for tool in first.tools] == [("look", "Saw the log.")]
    assert (second.status, second.reply, "The model is down." in second.reason) == ("agent_error", "", True)
    assert (third.status, third.reply, [turn.status for turn in third.earlier]) == ("met", "Four.", ["waiting"])


def test_each_attempt_has_the_files_that_it_changed(workspace, tmp_path):
    folder = repository(tmp_path / "shop", {"a.txt": "1\n", "b.txt": "1\n"})
    agent = Editor(folder, {"a.txt": "2\n"}, {"b.txt": None, "c.txt": "new\n"})
    goal_loop(agent, [scripted_check(False, True)], policy=quick(), workspace=workspace, repo=folder).invoke(
        {"goal": "Go."}
    )
    first, second = workspace.goals.list()[0].attempts
    assert (first.files, second.files) == ({"a.txt": "changed"}, {"b.txt": "removed", "c.txt": "added"})
    assert ("+new" in second.patch, "a.txt" in second.patch, "a.txt" in str(second.work)) == (True, False, True)


@both
def test_secrets_reach_no_row(location):
    workspace = Workspace.init(location, redactor=lambda text: text.replace("Dana", "[NAME]"))
    text = f"Dana has {KEY} here."
    long = "x" * (changes.TEXT_CHARS // 2 - 40) + f" {KEY} " + "y" * 100_000
    check = scripted_check(Verdict("unmet", text), True)
    options = {"checks": [check], "judge": lambda case: Verdict("met", text, affirm_evidence=[text], caveats=[text])}
    loop = Driver(
        "goal_loop",
        "sync",
        [long, text],
        policy=quick(max_attempts=1),
        workspace=workspace,
        evidence=lambda case: {text: text},
        **options,
    )
    loop.start(text, criteria=[text])
    loop.answer("retry", message=text)
    stored = everything(workspace)
    assert ("Dana" in stored, "dana" in stored, KEY[:12].lower() in stored.lower(), "[NAME] has" in stored) == (
        False,
        False,
        False,
        True,
    )


def test_a_redactor_that_fails_lets_no_text_through(location):
    workspace = Workspace.init(location, redactor=lambda text: 1 / 0)
    finish(workspace, "Call Dana.")
    assert (workspace.goals.list()[0].status, "Dana" in everything(workspace)) == ("satisfied", False)


def test_a_record_is_bounded_however_much_is_said_and_however_often(workspace, monkeypatch):
    monkeypatch.setattr(changes, "FIRST_WHOLE", 1), monkeypatch.setattr(changes, "LAST_WHOLE", 2)
    flood = "word " * 100_000
    checks = [Check(f"check {n}", lambda case: Verdict("unmet", flood)) for n in range(3)]
    options = {"policy": quick(max_attempts=6, stall_after=None), "evidence": lambda case: {"log": flood}}
    goal_loop(lambda state: {"messages": [AIMessage(flood)]}, checks, workspace=workspace, **options).invoke(
        {"goal": "Go."}
    )
    attempts = workspace.goals.list()[0].attempts
    assert [attempt.shortened for attempt in attempts] == [False, True, True, True, False, False]
    assert [len(a.model_dump_json()) < (1_000 if a.shortened else 200_000) for a in attempts] == [True] * 6


@both
@pytest.mark.parametrize("twice", ["goal", "judge", "decide"])
def test_a_node_that_runs_twice_is_recorded_once(workspace, twice):
    judge = judge_node(lambda case: len(case.messages) > 2, workspace=workspace)
    nodes = {
        "goal": goal_node(workspace=workspace),
        "agent": agent_node(done),
        "judge": judge,
        "decide": decide_node(quick()),
    }
    calls, inner = [], nodes[twice]

    def failing_after_its_work(state):
        calls.append(update := inner.invoke(state))
        if len(calls) % 2:
            raise ConnectionError
        return update

    graph = StateGraph(JudgmentState).set_node_defaults(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.add_sequence(list((nodes | {twice: failing_after_its_work}).items())).add_edge(START, "goal")
    graph.add_conditional_edges("decide", lambda state: "agent" if state["judgment"]["status"] == "active" else END)
    graph.compile(checkpointer=InMemorySaver()).invoke({"goal": "Go."}, thread())
    [goal] = workspace.goals.list()
    assert [(a.number, a.status, a.earlier, bool(a.shown)) for a in goal.attempts] == [
        (1, "unmet", [], True),
        (2, "met", [], True),
    ]
    day = goal.started.date()
    totals = journal_of(workspace).totals(None, None, day, day)[day]
    assert (totals["goals"], totals["status-satisfied"], totals["attempts"], totals["status-active"]) == (1, 1, 2, 0)


@both
@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_an_attempt_takes_one_transaction(workspace, way, monkeypatch):
    writes, add = [], Rows.add
    monkeypatch.setattr(Rows, "add", lambda *arguments: (writes.append(1), add(*arguments)))
    for attempts in (1, 4):
        writes.clear()
        judge = ScriptedJudge([False] * (attempts - 1) + [True])
        Driver(way, "sync", ["Done."], False, judge=judge, policy=quick(stall_after=None), workspace=workspace).start()
        assert len(writes) == 1 + attempts


def test_a_journal_that_cannot_be_written_stops_no_goal_and_catches_up(make, workspace, caplog, monkeypatch):
    monkeypatch.setattr(recording, "RETRY_SECONDS", [0.01] * 3000)
    (blocker := workspace.path / "runs/runs.sqlite").mkdir(parents=True)
    with caplog.at_level(logging.WARNING):
        out = make(judge=ScriptedJudge([False, True]), policy=quick(), workspace=workspace).start()
    assert (out["judgment"]["status"], caplog.text.count("its record was not written")) == ("satisfied", 1)
    blocker.rmdir()
    wait_until(lambda: [(goal.status, len(goal.attempts)) for goal in workspace.goals.list()] == [("satisfied", 2)])


def test_a_journal_that_hangs_is_waited_for_once(workspace, monkeypatch):
    (
        monkeypatch.setattr(recording, "PATIENCE_SECONDS", 0.05),
        monkeypatch.setattr(recording, "RETRY_SECONDS", [0.01] * 9),
    )
    store_of(workspace).require_writable("runs")
    with closing(sqlite3.connect(workspace.path / "runs/runs.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert finish(workspace)["status"] == "satisfied"
    wait_until(lambda: [goal.status for goal in workspace.goals.list()] == ["satisfied"])


def test_a_dormant_workspace_records_nothing(location):
    workspace = Workspace(location)
    assert finish(workspace)["status"] == "satisfied"
    with pytest.raises(NotInitialized):
        workspace.goals.list()
    assert not location.exists()


@both
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("new", [{"goal": "Next."}, {"messages": [("user", "Hello.")]}])
def test_new_input_supersedes_an_open_goal(workspace, way, new):
    loop = Driver(way, "sync", ["Done."], judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    loop.start(), loop.send(new)
    with journal_of(workspace).reading() as tables:
        stored = [tables.head(goal.id).status for goal in workspace.goals.list()]
    assert (stored[-1], set(stored[:-1]) <= {"satisfied"}) == ("superseded", True)


def test_parallel_and_nested_goals_on_one_thread_do_not_supersede_each_other(workspace):
    inner = goal_loop(done, judge=lambda case: Verdict("blocked", "Help."), workspace=workspace)
    graph = StateGraph(JudgmentState).add_node("loop", inner)
    graph.add_conditional_edges(START, lambda state: [Send("loop", {"goal": goal}) for goal in "ab"])
    graph.compile(checkpointer=InMemorySaver()).invoke({}, thread())
    assert [goal.status for goal in workspace.goals.list()] == ["awaiting_human"] * 2

    def nested(state):
        goal_loop(done, judge=lambda case: True, workspace=workspace).invoke({"goal": "Inner."})
        assert workspace.goals.list(limit=2)[1].status == "active"
        return done(state)

    goal_loop(nested, judge=lambda case: True, workspace=workspace, checkpointer=InMemorySaver()).invoke(
        {"goal": "Outer."}, thread("t2")
    )
    assert [(goal.goal, goal.status) for goal in workspace.goals.list(limit=2)] == [
        ("Inner.", "satisfied"),
        ("Outer.", "satisfied"),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_the_agents_own_interrupt_pauses_its_goal(workspace, way, mode):
    during = []

    def confirm() -> str:
        """Ask."""
        interrupt("May I?")
        during.append(workspace.goals.get("t1").status)
        return "Yes."

    script = [lambda messages: "Done." if messages[-1].type == "tool" else tool_call("confirm")]
    loop = Driver(way, mode, script, tools=[confirm], judge=lambda case: True, workspace=workspace)
    loop.start()
    assert (workspace.goals.get("t1").status, loop.resume_answered(interrupted=True)) == ("paused", {})
    loop.send(Command(resume=True))
    assert (during, [goal.status for goal in workspace.goals.list()]) == (["active"], ["satisfied"])


def test_a_copy_of_a_thread_gets_a_record_of_its_own(workspace):
    loop = goal_loop(
        create_agent(ScriptedModel(["Done."])),
        judge=lambda case: True,
        workspace=workspace,
        checkpointer=InMemorySaver(),
    )
    loop.invoke({"goal": "Go."}, thread(), interrupt_before=["judge"])
    loop.update_state(thread("copy"), loop.get_state(thread()).values, as_node="agent")
    loop.invoke(None, thread("copy"))
    assert [(goal.thread_id, goal.status) for goal in workspace.goals.list()] == [
        ("copy", "satisfied"),
        ("t1", "paused"),
    ]


def test_a_goal_is_seen_while_its_first_snapshot_is_taken_and_not_if_that_fails(workspace):
    seen = []

    def snapshot(case):
        seen.append([goal.status for goal in workspace.goals.list()])
        raise OSError("No such folder.")

    loop = goal_loop(done, [Check("x", lambda case: True, snapshot=snapshot)], workspace=workspace)
    with pytest.raises(ValueError, match="No such folder"):
        as_subgraph(loop, InMemorySaver()).invoke({"goal": "Go."}, thread())
    assert (seen, workspace.goals.list()) == ([["active"]], [])


@both
def test_goals_are_listed_newest_first_by_any_filter(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    finish(workspace, "old", thread_id="t")
    clock.skip(3)
    finish(workspace, "failed", "coder", False, domain="web"), finish(workspace, "other", "coder")
    finish(workspace, "new", thread_id="t")

    def listed(**filters):
        return [goal.goal for goal in workspace.goals.list(**filters)]

    assert (listed(), listed(limit=1), listed(limit=None)[-1]) == (["new", "other", "failed", "old"], ["new"], "old")
    assert (listed(status="exhausted"), listed(loop="coder"), listed(domain="web")) == (
        ["failed"],
        ["other", "failed"],
        ["failed"],
    )
    assert (listed(status="satisfied", loop="coder"), listed(loop="coder", domain="nowhere")) == (["other"], [])
    for since in ("12h", "yesterday", "2 days", timedelta(hours=1), clock.now, clock.now.date() - timedelta(days=1)):
        assert listed(since=since) == ["new", "other", "failed"]
    assert (workspace.goals.get("t").goal, workspace.goals.get(workspace.goals.list()[-1].id).goal) == ("new", "old")
    for name in ("nobody", "", "%", "\0\ud800", "../x"):
        with pytest.raises(NoSuchGoal):
            workspace.goals.get(name)
    for bad in ({"status": "done"}, {"since": "last night"}, {"since": "999999999w"}, {"limit": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            workspace.goals.list(**bad)


@both
def test_forget_reaches_the_goal_that_was_answered_and_those_that_were_told(workspace, location):
    said = "Ring Dana <Okafor> on her\nprivate line before any refund."
    options = {"judge": LLMJudge(ScriptedModel([says("blocked"), says("met")])), "workspace": workspace}
    loop = Driver("goal_loop", "sync", ["Help.", f"I will {said.lower()}"], **options)
    loop.start(), loop.resume({"action": "retry", "message": said})
    kept = workspace.ledger.capture("Give totals in euros.", "default")
    loop.start(), loop.start(thread_id="t2")
    assert everything(workspace).lower().count("okafor") > 5
    [entry] = [entry for entry in workspace.ledger.entries() if entry.id != kept.id]
    workspace.ledger.forget(entry.id)
    assert "okafor" not in everything(workspace).lower()
    assert [lesson.id for lesson in workspace.goals.get("t2").lessons] == [kept.id]
    assert workspace.goals.get("t2").attempts[0].reply == "I will [forgotten]."
    assert workspace.path is None or b"okafor" not in (location / "runs/runs.sqlite").read_bytes().lower()


@pytest.mark.parametrize(
    ("verifier", "counted"), [({"checks": [scripted_check(False)]}, 0), ({"judge": lambda case: False}, 1)]
)
def test_only_a_judges_verdict_can_be_overruled(workspace, verifier, counted):
    loop = Driver("goal_loop", "sync", ["Done."], policy=Policy(max_attempts=1), workspace=workspace, **verifier)
    loop.start(), loop.resume("accept")
    assert (workspace.goals.get("t1").reviewed, workspace.goals.get("t1").overruled) == (counted, counted)
