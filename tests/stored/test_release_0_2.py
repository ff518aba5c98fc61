"""Each format that 0.2.0 added must open whole, and each thread that it paused must reach its right end."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from judgment_graph import Panel, evaluate, resume, resume_answered
from judgment_graph.runner.job import Jobs
from tests.stored import bookshop
from tests.stored.bookshop import CALLS, DRAFT, ENFORCED, HINT, REPLACED, REPLACEMENT, RETIRED, judgment, open_workspace
from tests.stored.packing import unpack

pytestmark = pytest.mark.both_back_ends
ARCHIVE = Path(__file__).with_name("release-0.2.tar.xz")
SATISFIED, BAD_USAGE, WAITING = 0, 2, 3


@pytest.fixture
def workspace(location, tmp_path, monkeypatch, lean_environment):
    (project := tmp_path.resolve() / "project").mkdir()
    is_folder = isinstance(location, Path)
    monkeypatch.chdir(project)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("JUDGMENT_WORKSPACE", where := str(project / ".judgment") if is_folder else location)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    unpack(ARCHIVE, tmp_path, bookshop.placeholders(project, opened := open_workspace(where), lean_environment))
    if not is_folder:
        with psycopg.connect(location) as connection:
            connection.execute(Path("postgres.sql").read_text("utf-8"))
        shutil.move(".judgment/runs/threads.sqlite", Jobs(opened).checkpointer)
    return opened


@pytest.fixture
def saver(workspace):
    with SqliteSaver.from_conn_string(bookshop.THREADS) as opened:
        yield opened


def calls():
    return CALLS.read_text().splitlines()


def asked(workspace, goal=None, thread_id=None):
    [request] = (each for each in workspace.inbox.pending() if goal == each.goal or thread_id == each.thread_id)
    return request


def printed(exit_code, *words):
    result = judgment(*words, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def test_the_journal_opens_whole(workspace):
    goals = workspace.goals
    assert sorted((goal.loop, goal.step or "", goal.status, len(goal.attempts)) for goal in goals.list()) == [
        *[("command", "", "awaiting_human", 1)] * 2,
        ("command", "", "exhausted", 1),
        ("command", "", "satisfied", 1),
        ("command", "hours", "satisfied", 1),
        ("command", "menu", "awaiting_human", 1),
        *[("errands", "", "awaiting_human", 2)] * 2,
        ("held", "", "awaiting_human", 2),
        ("stocktaking", "", "interrupted", 1),
        ("support", "", "exhausted", 2),
        ("support", "", "satisfied", 2),
    ]
    [goal] = goals.list(status="satisfied", loop="support", domain="support", since="1h")
    assert (goal.thread_id, goal.goal, goal.criteria) == ("verified", "Say where order 7 is.", ["It is polite"])
    assert (goal.started, goal.ended, goal.usage["total_tokens"]) == (bookshop.NOW, bookshop.NOW, 338)
    assert [(lesson.text, lesson.broken) for lesson in goal.lessons] == [
        (f"Enforced: {ENFORCED}", True),
        (REPLACEMENT, False),
    ]
    assert [(each.status, each.reply, each.decision) for each in goal.attempts] == [
        ("unmet", "It comes on Monday.", "completion"),
        ("met", "It is on its way.", "proceed"),
    ]
    first = goal.attempts[0]
    assert [(tool.name, tool.result) for tool in first.tools] == [("look_up", "Order 7 is packed.")]
    assert [(check["name"], check["detail"]) for check in first.checks] == [("replied", "There is a reply.")]
    assert (json.loads(first.work["order"]), ENFORCED in first.feedback) == ({"id": 7, "state": "packed"}, True)
    assert [(vote["name"], vote["vote"]) for vote in first.verdict["votes"]] == [("strict", False)]
    assert [question.id for question in goals.get("errands").questions] == [asked(workspace, thread_id="errands").id]
    assert judgment("goals").output.startswith("12 goals: 3 verified, 6 waiting, 1 interrupted, 2 exhausted.")


def test_lessons_keep_their_marks_and_are_enforced(workspace):
    lessons = {lesson.text: lesson for lesson in workspace.lessons.list(status=None)}
    assert {text: (x.by, x.enforced, x.retired, x.replaced_by, x.told, x.broken) for text, x in lessons.items()} == {
        ENFORCED: ("ana", True, False, None, 2, 2),
        RETIRED: ("ana", False, True, None, 0, 0),
        REPLACED: ("ana", False, True, lessons[REPLACEMENT].id, 0, 0),
        REPLACEMENT: ("ben", False, False, None, 2, 0),
    }
    assert [problem for problem in workspace.ledger.validate() if problem.severity != "warning"] == []
    workspace.lessons.restore(lessons[RETIRED].id)
    bookshop.support(workspace).invoke({"goal": "Say where order 7 is."})
    counts = {lesson.text: (lesson.told, lesson.broken) for lesson in workspace.lessons.list()}
    assert counts == {ENFORCED: (3, 3), REPLACEMENT: (3, 0), RETIRED: (1, 0)}


def test_labels_keep_their_cases_and_an_evaluation_goes_on(workspace):
    examples = workspace.labels.examples()
    assert sorted((x.by, x.cause, x.attempt, x.gold, x.votes) for x in workspace.labels.all()) == [
        ("ana", "chosen", 2, True, {"strict": True}),
        ("ana", "sampled", 1, False, {"strict": False}),
        ("ben", "chosen", 2, False, {"strict": False}),
    ]
    [(case, _)] = workspace.labels.examples(random_only=True)
    assert (case.goal, case.criteria[0], list(case.evidence)) == ("Say where order 7 is.", "It is polite", ["order"])
    assert [message.type for message in case.messages] == ["human", "ai", "tool", "ai"]

    result = evaluate({"lenient": bookshop.lenient}, examples)
    assert (result.reused, calls(), result.scores["lenient"].false_pass_rate) == (2, ["lenient"], 1)
    assert [miss.reason for miss in result.scores["lenient"].wrong] == ["It said: It comes on Monday."] * 2
    assert workspace.goals.label("failed", False, attempt=1).case["goal"] == "Insist on a day for order 7."


@pytest.mark.folder_only
def test_a_panel_keeps_its_limit_on_false_passes(workspace):
    ballots = [(True, True, True), (True, False, False), (False, True, True)]
    panels = [Panel.load("panel.json", bookshop.voters(*votes)) for votes in ballots]
    assert [panel.invoke("Is it?").status for panel in panels] == ["met", "unmet", "undecided"]
    assert panels[0].calibration["max_false_pass"] == 0.03


def test_an_edit_of_one_string_is_rolled_back_byte_for_byte(workspace):
    [run], agent = workspace.refinements.recent(), Path("agent.yaml")
    assert (run.status, run.decision["by"], run.findings[0]["title"]) == ("applied", "ana", "It promises dates")
    assert (run.analysis["unread"], "abroad" in run.shown, "Name no day." in agent.read_text()) == (0, True, True)
    assert [version["run"] for version in workspace.refinements.versions("support", bookshop.PROMPT)] == [run.id]
    workspace.refinements.rollback(run.id)
    assert agent.read_text() == bookshop.AGENT_FILE


def test_the_next_refinement_pays_for_no_reading_and_no_baseline(workspace):
    proposer = bookshop.proposer("Fill in the form.")
    run = bookshop.refiner(workspace, None, mode="propose", proposers=[proposer]).invoke({"full": True})["refinement"]
    assert (run["findings"][0]["title"], run["findings"][0]["examples"][0]["turn"]) == ("It promises dates", 4)
    assert (len(run["gate"]["report"]), calls()) == (3, ["replay"] * 3)
    assert "The customs form is missing." in proposer.calls[0][0].text


@pytest.mark.parametrize(
    ("answer", "status", "reply", "drafted"),
    [("accept", "accepted", DRAFT, 0), ({"action": "retry", "message": HINT}, "satisfied", "I am sorry.", 1)],
    ids=["accept", "retry"],
)
def test_a_held_turn_gets_its_reply(workspace, saver, answer, status, reply, drafted):
    """The inbox has the draft redacted, so only the sealed record can give it word for word."""
    drafts = asked(workspace, thread_id="held").drafts
    assert [(draft["reason"], "sesame" in draft["text"]) for draft in drafts] == [("Promise no voucher.", False)] * 2
    out = resume(bookshop.held(workspace, saver), workspace, "held", answer)
    assert [message.text for message in out["messages"]] == ["My book came torn.", reply]
    assert (out["judgment"]["status"], workspace.goals.get("held").status, len(calls())) == (status, status, drafted)


def test_a_worker_finds_a_stored_answer_and_a_deadline(workspace, saver, location):
    assert resume_answered(bookshop.held(workspace, saver), workspace) == {}
    [(thread_id, out)] = resume_answered(bookshop.errands(workspace, saver), workspace).items()
    assert (thread_id, out["judgment"]["status"], out["judgment"]["answer"]["by"]) == ("answered", "satisfied", "ana")

    later = open_workspace(workspace.path or location, timedelta(hours=1))
    out = resume_answered(bookshop.held(later, saver), later)["held"]
    assert (out["judgment"]["status"], out["messages"][-1].text) == ("aborted", bookshop.FALLBACK)


def test_a_tool_call_runs_once_and_is_not_judged_again(workspace, saver):
    request = asked(workspace, thread_id="refunds")
    assert (request.kind, request.tool_call["args"]) == ("tool_call", {"dollars": 400})
    workspace.inbox.answer(request.id, "edit", args={"dollars": 350})
    messages = resume_answered(bookshop.refunds(workspace, saver), workspace)["refunds"]["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert ("That is too much." in messages[2].text, "Refunded $350." in messages[-1].text) == (True, True)
    assert (calls(), [label.tool for label in workspace.labels.all("refunds")]) == (["refund 350"], ["refund"])


def test_an_agent_keeps_its_own_keys_and_the_loops(workspace, saver):
    out = resume(bookshop.errands(workspace, saver), workspace, "errands", {"action": "retry", "message": HINT})
    assert (out["judgment"]["status"], out["basket"]) == ("satisfied", ["bag", "trip 1", "trip 2", "trip 3"])
    goal = workspace.goals.get("errands")
    assert [attempt.status for attempt in goal.attempts] == ["unmet", "unmet", "met"]
    assert (goal.status, goal.questions[0].answer.message, "trips" in out) == ("satisfied", HINT, False)


def test_an_interrupted_goal_is_taken_over(workspace, saver):
    out = resume_answered(bookshop.stocktaking(workspace, saver), workspace, interrupted=True)["stopped"]
    assert (out["judgment"]["status"], calls()) == ("satisfied", ["count"])
    replies = [attempt.reply for attempt in workspace.goals.get("stopped").attempts]
    assert replies == ["Shelf 1 is counted.", "Shelf 2 is counted."]


def test_a_plan_gets_back_the_changes_that_it_set_aside(workspace):
    request = asked(workspace, "Write the menu")
    assert not Path("site/menu.txt").exists()
    workspace.inbox.answer(request.id, "retry", HINT, remember=False)
    [ended] = printed(SATISFIED, "resume", request.thread_id)
    steps = {id: (step["status"], step["attempts"]) for id, step in ended["plan"]["steps"].items()}
    assert steps == {"menu": ("satisfied", 2), "hours": ("satisfied", 1), "index": ("satisfied", 1)}
    assert (Path("site/index.txt").read_text().split(), calls()) == (["soup", "price", "nine"], ["menu", "index"])


def test_a_job_is_held_to_the_tests_of_its_first_run(workspace):
    """The test in the tree has been emptied, so only the stored one can fail."""
    request = asked(workspace, "Fix the total.")
    workspace.inbox.answer(request.id, "retry")
    [stopped] = printed(WAITING, "resume", request.thread_id)
    assert "test_total: assert -1 == 5" in stopped["judgment"]["verdict"]["checks"][0]["detail"]

    workspace.inbox.answer(stopped["question_id"], "retry", HINT, remember=False)
    [ended] = printed(SATISFIED, "resume", request.thread_id)
    assert [check["status"] for check in ended["judgment"]["verdict"]["checks"]] == ["passed", "passed"]
    assert (ended["judgment"]["attempts"], calls()) == (3, ["shop", "shop"])


def test_a_jobs_snapshots_are_shown_and_restored(workspace, monkeypatch):
    goal = workspace.goals.get(asked(workspace, "Fix the total.").thread_id)
    assert (Path(goal.folder), goal.attempts[0].files) == (Path.cwd() / "shop", {"test_prices.py": "changed"})
    monkeypatch.chdir("shop")
    assert "+def test_total(): pass" in printed(SATISFIED, "diff", goal.thread_id, "--attempt", "best")["patches"]
    assert printed(SATISFIED, "restore", goal.id, "--attempt", "start")["changed"] == ["test_prices.py"]
    assert Path("test_prices.py").read_text() == bookshop.TEST


def test_later_runs_know_what_earlier_ones_left_changed(workspace, monkeypatch, lean_python):
    monkeypatch.chdir("desk")
    refused = judgment("run", *bookshop.JOBS["desk"])
    assert (refused.exit_code, "--protect-as-is" in refused.output) == (BAD_USAGE, True), refused.output
    monkeypatch.chdir("../shop")
    again = judgment("run", "Fix it.", "--tests", "python -m pytest -q", "--max-attempts", 1, "--json", "--", "true")
    assert "assert -1 == 5" in json.loads(again.stdout)["judgment"]["verdict"]["checks"][0]["detail"]


def test_a_test_that_a_job_weakened_and_did_not_run_is_still_owed(workspace, monkeypatch, lean_python):
    """By the job that was waiting, and by a new one."""
    request = asked(workspace, "Mend the till.")
    workspace.inbox.answer(request.id, "retry")
    [resumed] = printed(WAITING, "resume", request.thread_id)
    monkeypatch.chdir("till")
    new = json.loads(judgment("run", "Mend it.", "--json", *bookshop.AT_THE_TILL).stdout)
    for stopped in (resumed, new):
        assert "test_total: assert -1 == 5" in stopped["judgment"]["verdict"]["checks"][0]["detail"]
