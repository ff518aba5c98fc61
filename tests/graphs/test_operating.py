"""Cancelling, deadlines and notices, in every way in. The models are scripted."""

import threading

import pytest
from typer.testing import CliRunner

from judgment_graph import AlreadyAnswered, Policy, Verdict, Workspace, goal_loop, webhook
from judgment_graph.cli import app
from judgment_graph.testing import ScriptedJudge, tool_call
from tests.lessons import KEY, Clock
from tests.ways import Driver, ask, done, question, status

both = pytest.mark.both_back_ends


@pytest.mark.parametrize("during", ["the attempt", "the verdict"])
def test_a_running_goal_ends_at_its_next_step_and_later_goals_do_not(make, workspace, during):
    def cancel(result):
        return lambda _: (workspace.cancel("t1", f"Wrong key {KEY}", by="ops"), result)[1]

    judge = ScriptedJudge([True] if during == "the attempt" else [cancel(True), True])
    loop = make([cancel("Done."), "Done."] if during == "the attempt" else ["Done."], judge=judge, workspace=workspace)
    judgment = loop.start()["judgment"]
    assert (judgment["status"], judgment["reason"]) == ("aborted", "ops cancelled the goal: Wrong key [REDACTED]")
    assert len(judge.calls) == (during == "the verdict") or loop.way in ("nodes", "pydantic")
    assert [status(loop.start(thread_id=name)) for name in ("t1", "t2")] == ["satisfied"] * 2


@both
@pytest.mark.parametrize("answered", [False, True])
def test_a_waiting_goal_ends_even_if_it_was_told_to_retry(make, location, workspace, answered):
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    loop.start(), loop.start(thread_id="t2")
    if answered:
        workspace.inbox.answer(workspace.inbox.pending()[0].id, "retry")
    said = CliRunner().invoke(app, ["cancel", "t1", "--workspace", str(location)], catch_exceptions=False).output
    assert ("at its next step" in said, workspace.inbox.pending()) == (answered, [])
    assert (status(loop.resume_answered()["t1"]), loop.turns) == ("aborted", 2)


def test_a_cancellation_just_before_the_question_is_not_missed(workspace, mode):
    class Late:
        async def get_judgment(self, query):
            workspace.cancel("t1")
            return {"recommended_action": "escalate", "confidence": 1, "reasoning": "Ask."}

    loop = Driver(
        "goal_loop", mode, ["Done."], judge=lambda case: False, policy=Policy(advisor=Late()), workspace=workspace
    )
    out = loop.start()
    assert (status(out), out["judgment"]["answer"]["action"], workspace.inbox.pending()) == ("aborted", "abort", [])


def test_a_cancellation_cuts_a_back_off_short(workspace, mode):
    def waiting(case):
        threading.Timer(0.3, workspace.cancel, ["t1"]).start()
        return Verdict("waiting")

    loop = Driver("goal_loop", mode, ["Done."], judge=waiting, policy=Policy(backoff_seconds=3000), workspace=workspace)
    assert (status(loop.start()), loop.turns) == ("aborted", 1)


def test_the_middleware_stops_an_agent_that_never_ends_its_attempt(workspace):
    def look() -> str:
        """Look again."""
        return str(workspace.cancel("t1"))

    loop = Driver("middleware", "sync", [tool_call("look")], tools=[look], judge=lambda case: True, workspace=workspace)
    assert (status(loop.start()), loop.turns) == ("aborted", 1)


@pytest.mark.parametrize(("action", "ends"), [("abort", "aborted"), ("skip", "skipped")])
def test_past_its_deadline_a_question_ends_the_goal_and_never_accepts(make, tmp_path, action, ends):
    workspace = Workspace.init(tmp_path / ".judgment", clock=(clock := Clock()))
    policy = Policy(confirm_done=True, answer_within=2 * 86400, on_deadline=action)
    loop = make(judge=lambda case: True, policy=policy, workspace=workspace)
    for name in ("t1", "late", "in time"):
        loop.start(thread_id=name)
    asked = {request.thread_id: request.id for request in workspace.inbox.pending()}
    clock.skip(1)
    assert loop.resume_answered() == {}
    workspace.inbox.answer(asked["in time"], "accept")
    clock.skip(1)
    with pytest.raises(AlreadyAnswered, match=f"'{action}' .* by expiry"):
        workspace.inbox.answer(asked["late"], "accept")
    assert workspace.inbox.pending() == []
    assert {name: status(out) for name, out in loop.resume_answered().items()} == {
        "t1": ends,
        "late": ends,
        "in time": "satisfied",
    }


def test_bad_arguments(workspace):
    for build, cause in [
        (lambda: Policy(on_deadline="accept"), "silence accepts nothing"),
        (lambda: Policy(answer_within=0), "answer_within"),
        (lambda: goal_loop(done, judge=bool, policy=Policy(answer_within=5)), "needs a workspace"),
        (lambda: workspace.cancel(" "), "thread_id is empty"),
    ]:
        with pytest.raises(ValueError, match=cause):
            build()
    _, request = ask(workspace)
    assert (workspace.cancel("../t1"), workspace.inbox.pending()) == ([], [request])


def test_a_new_question_is_announced_once_and_a_failure_stops_nothing(make, tmp_path, caplog, closed_port):
    told = []

    async def on_question(request):
        told.append((request.id, len(workspace.inbox.pending())))
        webhook(f"{closed_port}/secret-path")(request)

    workspace = Workspace.init(tmp_path / ".judgment", on_question=on_question)
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    asked = question(loop.start())["id"]
    assert (status(loop.resume("retry")), told) == ("satisfied", [(asked, 1)])
    assert ("ConnectError" in caplog.text, "secret-path" in caplog.text) == (True, False)


def test_a_callback_that_hangs_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("judgment_graph.inbox.notifications.WAIT_SECONDS", 0.05)
    never = threading.Event()
    assert ask(Workspace.init(tmp_path / ".judgment", on_question=lambda request: never.wait()))[1].status == "pending"
    never.set()
