"""The answers that Agent Chat UI and Agent Inbox send. The models are scripted."""

import json

import pytest
from langgraph.types import Command

from judgment_graph.inbox.answers import read_answer
from judgment_graph.testing import ScriptedJudge
from tests.ways import Driver, question, status


@pytest.fixture(params=["goal_loop", "middleware"])
def loop(request, mode, workspace):
    return Driver(request.param, mode, ["Done."], judge=ScriptedJudge(["blocked", True]), workspace=workspace)


def submitted(loop, **typed):
    """Agent Chat UI sends every argument back, with what was typed over it."""
    [interrupt] = loop.start("Fix it.", criteria=["No new files."])["__interrupt__"]
    [action] = interrupt.value["action_requests"]
    assert typed.keys() <= action["args"].keys()
    return {"decisions": [{"type": "edit", "edited_action": {"name": action["name"], "args": action["args"] | typed}}]}


def test_a_hint_alone_is_a_retry(loop, workspace):
    judgment = loop.send(Command(resume=submitted(loop, hint="Use the v2 API")))["judgment"]
    assert (judgment["status"], judgment["answer"]["action"], len(judgment["history"])) == ("satisfied", "retry", 2)
    assert (loop.last_told(), len(workspace.ledger.entries())) == ("Use the v2 API", 1)


def test_a_hint_is_a_retry_through_resume_too(loop):
    answer = submitted(loop, hint="Use the v2 API", criteria=json.dumps(["No new files."]))
    assert loop.resume(answer)["judgment"]["answer"]["action"] == "retry"


def test_a_hint_beside_a_new_goal_loses_neither(loop):
    judgment = loop.send(Command(resume=submitted(loop, hint="Use the v2 API", goal="Fix half.")))["judgment"]
    assert (judgment["answer"]["action"], judgment["goal"], judgment["criteria"]) == (
        "edit",
        "Fix half.",
        ["No new files."],
    )
    assert "Use the v2 API" in loop.told()


def test_an_edit_with_no_hint_stays_an_edit(loop):
    assert loop.send(Command(resume=submitted(loop)))["judgment"]["answer"]["action"] == "edit"


@pytest.mark.parametrize(
    ("response", "ending", "told"),
    [
        ({"type": "response", "args": "Use the v2 API"}, "satisfied", "Use the v2 API"),
        ({"type": "edit", "args": {"action": "review_goal", "args": {"goal": "Fix half."}}}, "satisfied", "Fix half."),
        ({"type": "accept", "args": {"action": "review_goal", "args": {"goal": "Fix it."}}}, "accepted", "Fix it."),
        ({"type": "ignore", "args": None}, "skipped", "Fix it."),
    ],
)
def test_agent_inbox_is_understood(loop, response, ending, told):
    loop.start("Fix it.")
    assert status(loop.send(Command(resume=[response]))) == ending
    assert told in loop.told()


def test_a_bad_response_leaves_the_question_open(loop):
    asked = question(loop.start())
    for bad, cause in [
        ([{"type": "accept"}] * 2, "exactly one response"),
        ([{"type": ["accept"]}], "Unknown response type"),
        ([{"type": "response", "args": 3}], "message"),
        ([{"type": "edit", "args": "Less."}], "must be a mapping"),
        ({"decisions": [{"type": "approve", "edited_action": {"args": {"hint": "Go on."}}}]}, "hint comes in an edit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loop.send(Command(resume=bad))
    assert question(loop.send(None))["id"] == asked["id"]


@pytest.mark.parametrize("form", ["approval", "refinement"])
def test_a_fix_is_never_approved_by_ignoring_it_or_by_a_remark(form):
    assert [read_answer([{"type": kind}], form).action for kind in ("accept", "ignore")] == ["approve", "reject"]
    with pytest.raises(ValueError, match="Unknown response type 'response'"):
        read_answer([{"type": "response", "args": "Fine."}], form)
