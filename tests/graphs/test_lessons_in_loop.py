"""Lessons in every way in. The models are scripted."""

import subprocess
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Verdict, Workspace, learning_graph, resume_answered
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.lessons import FIELDS, KEY, everything_in
from tests.ways import ask, call, question, status, thread

pytestmark = pytest.mark.both_back_ends


def test_lessons_are_shown_unchanged_at_every_attempt_and_never_stored(make, workspace, ledger):
    ledger.capture("Use the v2 API.")

    def judge(case):
        ledger.capture("A later lesson.")
        return len(case.messages) > 4

    loop = make(judge=judge, workspace=workspace)
    expected = ledger.context("default", "agent", "Write the report.")
    out = loop.start()
    assert [(call[0].type, call[0].text) for call in loop.model.calls] == [("system", expected.text)] * 3
    assert out["judgment"]["context"] == {"injection_hash": expected.injection_hash, "omitted": 0}
    assert not any("v2" in message.text for message in out["messages"])


@pytest.mark.parametrize("route", ["inbox", "resume", "command"])
@pytest.mark.parametrize("remember", [True, False])
@pytest.mark.folder_only
def test_a_retrys_message_is_captured_once_and_reaches_the_next_goal(make, workspace, ledger, route, remember):
    judge = ScriptedJudge([Verdict("blocked", "The judge's words."), True])
    loop = make(judge=judge, workspace=workspace, domain="coding", name="coder")
    asked, answer = question(loop.start()), {"message": f"Use the v2 API with {KEY}", "remember": remember}
    if route == "inbox":
        workspace.inbox.answer(asked["id"], "retry", **answer)
        assert len(ledger.entries()) == remember
        loop.resume_answered()
    else:
        loop.resume({"action": "retry", **answer}) if route == "resume" else loop.answer("retry", **answer)
    assert (KEY in loop.last_told(), KEY.lower().encode() in everything_in(workspace.path)) == (route != "inbox", False)
    assert [(e.domain, e.agent, e.state) for e in ledger.entries()] == [("coding", "coder", "raw")] * remember
    loop.start(thread_id="t2")
    assert ("Use the v2 API" in loop.told(), "judge's words" in loop.told()) == (remember, False)


@pytest.mark.folder_only
def test_a_failed_capture_does_not_lose_the_answer(make, workspace, caplog):
    (workspace.path / "ledger/raw").rmdir()
    (workspace.path / "ledger/raw").touch()
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    workspace.inbox.answer(question(loop.start())["id"], "retry", "Use the v2 API")
    assert (status(loop.resume_answered()["t1"]), loop.last_told()) == ("satisfied", "Use the v2 API")
    assert "not kept as a lesson" in caplog.text


@pytest.mark.folder_only
def test_a_redactor_that_fails_costs_the_lesson_and_not_the_answer(workspace):
    broken = Workspace(workspace.path, redactor=lambda text: 1 / 0)
    loop, request = ask(broken)
    broken.inbox.answer(request.id, "retry", "Go on.")
    assert (status(resume_answered(loop, broken)["t1"]), workspace.ledger.entries()) == ("satisfied", [])


@pytest.mark.parametrize(("domain", "key"), [("shared", "domain"), (lambda context: context["tenant"], "tenant")])
def test_one_graph_serves_many_tenants(make, mode, workspace, domain, key):
    def start(tenant, thread_id):
        return call(mode, loop.graph, "invoke", {"goal": "Go."}, thread(thread_id), context={key: tenant})

    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace, domain=domain)
    workspace.inbox.answer(question(start("日本", "t1"))["id"], "retry", "Bill in yen.")
    start("中国", "t2"), start("日本", "t3")
    assert ("yen" in loop.told(1), "yen" in loop.told(2)) == (False, True)


@pytest.mark.parametrize("resumed_first", [True, False])
@pytest.mark.folder_only
def test_a_forgotten_answer_does_not_come_back(workspace, ledger, resumed_first):
    loop, request = ask(workspace)
    workspace.inbox.answer(request.id, "retry", "Zebra knows.")
    resumed_first and resume_answered(loop, workspace)
    ledger.forget(ledger.entries()[0].id)
    resume_answered(loop, workspace)
    assert (ledger.entries(), b"zebra" in everything_in(workspace.path)) == ([], False)


NEW_PROCESS = """
import sys
from judgment_graph import Workspace, goal_loop

def agent(state):
    print(state["messages"][0].text)
    return {"messages": [("ai", "Done.")]}

goal_loop(agent, judge=lambda case: True, workspace=Workspace(sys.argv[1])).invoke({"goal": "Answer about refunds."})
"""


def test_the_whole_circle(tmp_path, location, workspace, ledger):
    def correct(thread_id, message):
        loop, request = ask(workspace, thread_id, "blocked", "Answer about refunds.")
        workspace.inbox.answer(request.id, "retry", message, by="ops")
        assert status(resume_answered(loop, workspace)[thread_id]) == "satisfied"

    def told_in_a_new_process():
        return subprocess.check_output([sys.executable, "-c", NEW_PROCESS, location], text=True)

    (prompt := tmp_path / "prompt.md").write_text("Be kind.\n")
    learn = learning_graph(workspace, ScriptedModel([FIELDS]), files=["prompt.md"], checkpointer=InMemorySaver())
    correct("a", "Refunds take 30 days.")
    assert "<correction>Refunds take 30 days." in told_in_a_new_process()

    correct("b", "There is no restocking fee."), correct("c", "The depot has closed.")
    asked = question(learn.invoke({}, thread("learn"), durability="sync"))
    assert [(p.member_count, p.status) for p in ledger.patterns()] == [(3, "active")]
    workspace.inbox.answer(asked["id"], "approve", by="ops")
    resume_answered(learn, workspace)
    assert (prompt.read_text(), ledger.patterns()[0].status) == ("Be kind.\n\nLook the policy up.\n", "addressed")

    correct("d", "The holiday cut-off has moved.")
    learn.invoke({}, thread("learn"), durability="sync")
    assert [(p.member_count, p.status, p.lifecycle) for p in ledger.patterns()] == [(4, "active", "re-emerged")]
    assert f"<pattern>Seen 4 times: {FIELDS['diagnosed_cause']}" in told_in_a_new_process()
