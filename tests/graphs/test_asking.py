"""Questions and answers, in every way in and both modes. The models are scripted."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import ValidationError

from judgment_graph import AlreadyAnswered, NoSuchQuestion, Policy, ResumeFailed, StorageError, Workspace
from judgment_graph.testing import ScriptedJudge, tool_call
from tests.ways import WAYS, is_plain_json, question, scripted_check, status, thread


@pytest.fixture
def paused(make, workspace):
    """A loop that has asked, and whose next attempt will be met."""
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    loop.start()
    return loop


def only_id(workspace):
    [request] = workspace.inbox.pending()
    return request.id


def test_a_question_holds_enough_to_answer_it(make, workspace):
    check = scripted_check((False, "2 failed ```"))
    loop = make(checks=[check], policy=Policy(max_attempts=2), workspace=workspace, name="coder", domain="coding")
    [interrupt] = loop.start("Fix it.", criteria=["No new files."])["__interrupt__"]
    [action], [review] = interrupt.value["action_requests"], interrupt.value["review_configs"]
    assert action["args"] == {"goal": "Fix it.", "criteria": ["No new files."], "hint": ""}
    assert review == {"action_name": action["name"], "allowed_decisions": ["respond", "edit", "approve", "reject"]}
    for part in ("Fix it.", "budget of 2 attempts", "Urgency: high", "2 failed", "2. unmet", "Done."):
        assert part in action["description"]
    assert action["description"].startswith("````text\n")
    assert {"Action", "Decisions"} <= set(interrupt.response_schema["$defs"])
    assert is_plain_json(interrupt.value)
    [request] = workspace.inbox.pending()
    assert (request.thread_id, request.loop, request.domain, request.goal) == ("t1", "coder", "coding", "Fix it.")
    assert [check["name"] for check in request.failed_checks] == ["tests"]
    assert (loop.paused_judgment["status"], loop.paused_judgment["question"]["id"]) == ("awaiting_human", request.id)


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        ({"action": "accept"}, "accepted"),
        ({"action": "skip"}, "skipped"),
        ({"action": "abort"}, "aborted"),
        ({"action": "retry"}, "satisfied"),
        ({"decisions": [{"type": "approve"}]}, "accepted"),
        ({"decisions": [{"type": "reject", "message": "No."}]}, "aborted"),
        ({"decisions": [{"type": "respond", "message": "Go on."}]}, "satisfied"),
    ],
)
def test_both_forms_of_answer(paused, workspace, answer, ending):
    assert status(paused.send(Command(resume=answer))) == ending
    assert paused.turns == (2 if ending == "satisfied" else 1)
    assert workspace.inbox.pending() == []


def test_retry_grants_a_fresh_budget_and_repeats_no_judging(make):
    judge = ScriptedJudge([False])
    loop = make(judge=judge, policy=Policy(max_attempts=2))
    first = question(loop.start())
    second = question(loop.answer("retry", message="Use the v2 API"))
    assert (second["attempts"], loop.turns, len(judge.calls)) == (4, 4, 4)
    assert loop.last_told(2) == "Use the v2 API"
    assert first["id"] != second["id"]


@pytest.mark.parametrize(
    "answer",
    [
        {"action": "edit", "goal": "Write a memo.", "criteria": ["One page."]},
        {
            "decisions": [
                {"type": "edit", "edited_action": {"args": {"goal": "Write a memo.", "criteria": "One page."}}}
            ]
        },
    ],
)
def test_edit_replaces_the_goal_for_agent_and_judge(make, answer):
    judge = ScriptedJudge(["blocked", True])
    loop = make(judge=judge)
    loop.start(messages=[("user", "Hello")])
    judgment = loop.send(Command(resume=answer))["judgment"]
    assert (judgment["status"], judgment["goal"], len(judgment["history"])) == ("satisfied", "Write a memo.", 1)
    assert (judge.calls[-1].goal, judge.calls[-1].criteria) == ("Write a memo.", ["One page."])
    assert "Write a memo." in loop.last_told()
    assert "Write the report." not in loop.told()


def test_confirm_done_needs_a_persons_accept(make):
    loop = make(judge=ScriptedJudge([True, "blocked"]), policy=Policy(confirm_done=True))
    assert question(loop.start())["urgency"] == "low"
    assert question(loop.answer("retry"))["cause"] == "blocked"
    assert status(loop.answer("accept")) == "accepted"
    loop = make(judge=ScriptedJudge([True]), policy=Policy(confirm_done=True))
    loop.start()
    assert status(loop.answer("accept")) == "satisfied"
    unconfirmed = make(judge=ScriptedJudge([True]), policy=Policy(confirm_done=True), checkpointer=None)
    assert status(unconfirmed.start()) == "blocked"


def test_a_refused_answer_leaves_the_question_open_and_is_not_replayed(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked"]), workspace=workspace)
    asked = question(loop.start())
    for bad, cause in [
        ("eh", "Unknown action 'eh'"),
        ({"action": "edit"}, "needs a new value for goal"),
        ({"action": "edit", "goal": " "}, "blank"),
        ({"action": "retry", "mesage": "typo"}, "unknown key 'mesage'"),
        ({"decisions": []}, "exactly one"),
    ]:
        with pytest.raises(ValidationError, match=cause):
            loop.send(Command(resume=bad))
    assert question(loop.send(None))["id"] == asked["id"] == only_id(workspace)
    events = loop.stream(Command(resume={"action": "accept"}), "custom")
    assert [(event["event"], event["action"]) for event in events] == [("answer", "accept")]


def test_an_old_answer_does_not_settle_a_new_question(make):
    loop = make(judge=ScriptedJudge(["blocked"]))
    [first] = loop.start()["__interrupt__"]
    second = question(loop.answer("retry"))
    assert question(loop.send(None))["id"] == second["id"]
    assert question(loop.send(Command(resume={first.id: {"action": "accept"}})))["id"] == second["id"]
    assert loop.turns == 2


def test_an_inbox_answer_is_continued_once(paused, workspace):
    assert paused.resume_answered() == {}
    request = workspace.inbox.answer(only_id(workspace), "retry", message="Use the v2 API", by="ops")
    results = paused.resume_answered()
    assert {name: status(out) for name, out in results.items()} == {"t1": "satisfied"}
    assert (results["t1"]["judgment"]["answer"]["by"], paused.last_told()) == ("ops", "Use the v2 API")
    assert (paused.resume_answered(), paused.turns, workspace.inbox.get(request.id).status) == ({}, 2, "done")


def test_question_after_question_through_the_inbox(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked", "blocked", True]), workspace=workspace)
    loop.start()
    for ending in ("awaiting_human", "satisfied"):
        workspace.inbox.answer(only_id(workspace), "retry")
        assert status(loop.resume_answered()["t1"]) == ending
        assert loop.resume_answered() == {}
    assert loop.turns == 3


def test_the_first_answer_wins_over_every_later_route(paused, workspace):
    request = workspace.inbox.answer(only_id(workspace), "abort", message="Wrong task", by="ops")
    with pytest.raises(AlreadyAnswered, match=r"'abort' \('Wrong task'\) by ops"):
        workspace.inbox.answer(request.id, "accept")
    with pytest.raises(AlreadyAnswered, match="by ops"):
        paused.resume({"action": "accept"})
    assert status(paused.answer("accept")) == "aborted"
    assert paused.resume_answered() == {}


@pytest.mark.parametrize("first", ["command", "resume"])
def test_a_changed_answer_is_reported(paused, workspace, first):
    request_id = only_id(workspace)
    out = paused.answer("skip") if first == "command" else paused.resume({"decisions": [{"type": "approve"}]})
    action = out["judgment"]["answer"]["action"]
    with pytest.raises(AlreadyAnswered, match=action):
        paused.resume({"action": "abort"})
    with pytest.raises(AlreadyAnswered, match=action):
        workspace.inbox.answer(request_id, "abort")


def test_an_answer_to_an_earlier_question_is_not_given_to_the_next(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked"]), workspace=workspace)
    first = question(loop.start())
    second = question(loop.resume({"action": "retry"}, request_id=first["id"]))
    with pytest.raises(AlreadyAnswered):
        loop.resume({"action": "accept"}, request_id=first["id"])
    assert only_id(workspace) == second["id"]


def test_resume_refuses_bad_input_and_starts_no_run(paused, workspace):
    with pytest.raises(ValueError, match="Unknown action"):
        paused.resume({"action": "approve"})
    with pytest.raises(ValueError, match="thread_id is empty"):
        paused.resume({"action": "retry"}, thread_id=" ")
    with pytest.raises(NoSuchQuestion, match="no thread 'typo'"):
        paused.resume({"action": "retry"}, thread_id="typo")
    assert (paused.turns, len(workspace.inbox.pending())) == (1, 1)


@pytest.mark.parametrize("input", [{"goal": "Something else."}, {"messages": [("user", "Never mind.")]}])
def test_new_input_withdraws_the_question(make, workspace, input):
    loop = make(judge=ScriptedJudge(["blocked", "blocked", True]), workspace=workspace)
    old = question(loop.start())["id"]
    other = question(loop.start(thread_id="t2"))["id"]
    if loop.way == "subgraph" and "goal" not in input:
        input = input | {"goal": ""}  # The parent still holds the goal that its paused subgraph consumed.
    assert status(loop.send(input)) == ("satisfied" if input.get("goal") else "unjudged")
    assert (only_id(workspace), workspace.inbox.get(old).status) == (other, "withdrawn")
    with pytest.raises(NoSuchQuestion, match="withdrawn"):
        workspace.inbox.answer(old, "accept")


def test_loops_that_share_a_checkpointer_are_told_apart_by_name(make, workspace):
    options = {"workspace": workspace, "checkpointer": InMemorySaver()}
    coder = make(judge=ScriptedJudge(["blocked", True]), name="coder", **options)
    writer = make(judge=ScriptedJudge([True]), name="writer", **options)
    coder.start()
    with pytest.raises(NoSuchQuestion):
        writer.resume({"action": "retry"})
    workspace.inbox.answer(only_id(workspace), "retry")
    assert (writer.resume_answered(), writer.turns) == ({}, 0)
    assert list(coder.resume_answered()) == ["t1"]


def test_a_graph_with_another_checkpointer_leaves_the_answer_alone(paused, make, workspace):
    workspace.inbox.answer(only_id(workspace), "retry")
    assert make(judge=ScriptedJudge([True]), workspace=workspace).resume_answered() == {}
    assert status(paused.resume_answered()["t1"]) == "satisfied"


@pytest.mark.parametrize("make", [way for way in WAYS if way != "subgraph"], indirect=True)  # That would start anew.
def test_an_answer_survives_update_state(paused, workspace):
    workspace.inbox.answer(only_id(workspace), "retry")
    paused.graph.update_state(thread(), {"messages": [("user", "A note.")]})
    assert status(paused.resume_answered()["t1"]) == "satisfied"


def test_a_dormant_workspace_writes_nothing(make, tmp_path):
    loop = make(judge=ScriptedJudge(["blocked"]), workspace=Workspace(tmp_path / ".judgment"))
    loop.start()
    assert status(loop.answer("skip")) == "skipped"
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_question_is_named_and_can_be_asked_again(paused, workspace):
    [file] = workspace.path.glob("inbox/open/*.json")
    file.write_text('{"id": ')
    with pytest.raises(StorageError, match=file.name):
        paused.resume({"action": "retry"})
    assert file.read_text() == '{"id": '
    file.unlink()
    assert status(paused.resume({"action": "retry"})) == "satisfied"


def test_refused_input_does_not_cost_the_thread_its_answer(paused, workspace):
    workspace.inbox.answer(only_id(workspace), "retry")
    with pytest.raises(ValueError, match="blank"):
        paused.start("  ")
    if paused.way == "subgraph":  # The parent has moved on, and that is reported.
        with pytest.raises(ResumeFailed) as raised:
            paused.resume_answered()
        assert "moved on before the answer" in str(raised.value.failures["t1"])
    else:
        assert status(paused.resume_answered()["t1"]) == "satisfied"
    assert paused.resume_answered() == {}


def test_an_approval_of_a_tool_call_never_confirms_the_goal(make):
    def send() -> str:
        """Send it."""
        return "sent"

    options = {"tools": [send], "middleware": [HumanInTheLoopMiddleware({"send": True})]}
    script = [tool_call("send"), tool_call("send"), "Done."]
    loop = make(script, judge=ScriptedJudge([True]), policy=Policy(confirm_done=True), **options)
    approve = {"decisions": [{"type": "approve"}]}
    loop.start()
    [second] = loop.send(Command(resume=approve))["__interrupt__"]
    [ours] = loop.send(Command(resume={second.id: approve}))["__interrupt__"]
    assert ours.value["question"]["cause"] == "confirm"
    assert status(loop.send(None)) == "awaiting_human"
    assert status(loop.send(Command(resume={ours.id: approve}))) == "satisfied"
