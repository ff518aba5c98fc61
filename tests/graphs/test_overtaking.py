"""New input, replays and second answers on a thread that has a question. The models are scripted."""

import contextvars
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command

from judgment_graph import AlreadyAnswered, JudgmentError, Policy, StorageError, Verdict, Workspace
from judgment_graph.testing import ScriptedJudge
from tests.lessons import Clock
from tests.ways import WAYS, Driver, call, question, status, thread

not_nested = pytest.mark.parametrize("make", [way for way in WAYS if way != "subgraph"], indirect=True)


class Death(BaseException):
    """Stands for the death of a worker."""


def endings(workspace):
    return sorted(goal.status for goal in workspace.goals.list() if goal.ended and goal.status != "superseded")


def replay(loop, checkpoint, input=None):
    return call(loop.mode, loop.graph, "invoke", input, checkpoint, durability="sync")


@not_nested
def test_each_replay_of_a_question_asks_anew(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked"]), workspace=workspace)
    ids, at_question = [question(loop.start())["id"]], loop.graph.get_state(thread()).config
    loop.resume("accept")
    for action, ending in (("abort", "aborted"), ("skip", "skipped")):
        ids.append(question(replay(loop, at_question))["id"])
        assert [question(loop.send(None))["id"]] == [request.id for request in workspace.inbox.pending()] == ids[-1:]
        workspace.inbox.answer(ids[-1], action)
        judgment = loop.resume_answered()["t1"]["judgment"]
        assert (judgment["status"], judgment["answer"]["id"]) == (ending, ids[-1])
    assert [workspace.inbox.get(id).answer.action for id in ids] == ["accept", "abort", "skip"]


@not_nested
def test_a_replay_of_a_withdrawn_question_can_be_answered(make, workspace):
    loop = make(judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    loop.start("First.")
    at_question = loop.graph.get_state(thread()).config
    loop.start("Second.")
    replay(loop, at_question)
    judgment = loop.resume("accept")["judgment"]
    assert (judgment["goal"], judgment["status"]) == ("First.", "accepted")


@not_nested  # A subgraph that has ended is not run again.
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(("second", "warnings"), [("accept", 0), ("abort", 1)])
def test_a_second_command_on_one_checkpoint_warns_if_it_differs(make, workspace, caplog, by_id, second, warnings):
    loop = make(judge=ScriptedJudge(["blocked"]), workspace=workspace)
    [interrupt], at_question = loop.start()["__interrupt__"], loop.graph.get_state(thread()).config
    loop.answer("accept")
    assert status(replay(loop, at_question, Command(resume={interrupt.id: second} if by_id else second))) == "accepted"
    assert caplog.text.count("was already answered 'accept'") == warnings


@pytest.mark.parametrize(("action", "ending"), [("abort", "aborted"), ("accept", "accepted"), (None, "aborted")])
def test_an_answer_that_ends_a_goal_is_applied_before_new_input(make, location, action, ending):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    loop = make(judge=ScriptedJudge(["blocked", True]), policy=Policy(answer_within=60), workspace=workspace)
    asked = question(loop.start())["id"]
    workspace.inbox.answer(asked, action, "Wrong task.") if action else clock.skip(1)
    events = loop.stream({"goal": "Something else."}, "custom")
    assert [event["action"] for event in events if event["event"] == "answer"] == [action or "abort"]
    request = workspace.inbox.get(asked)
    assert (request.status, endings(workspace), loop.resume_answered()) == ("done", [ending, "satisfied"], {})
    assert request.answer.message == ("Wrong task." if action else "Nobody answered before the deadline.")
    with pytest.raises(AlreadyAnswered):
        workspace.inbox.answer(asked, "retry")


@pytest.mark.parametrize("then", ["ends", "asks again", "dies"])
def test_new_input_is_refused_while_a_worker_has_the_thread(make, workspace, then):
    inside, go_on = threading.Event(), threading.Event()

    def judge(case):
        told = [message.text for message in case.messages]
        if "Go." in told and not inside.is_set():
            inside.set()
            assert go_on.wait(60)
            if then != "ends":
                return Verdict("blocked", "Really?") if then == "asks again" else die()
        return "Go." in told or Verdict("blocked", "May I?")

    def die():
        raise Death

    loop = make(judge=judge, workspace=workspace)
    workspace.inbox.answer(question(loop.start("A"))["id"], "retry", "Go.")
    with ThreadPoolExecutor() as pool:
        worker = pool.submit(loop.resume_answered)
        assert inside.wait(60)
        try:
            for input in ({"goal": "B"}, {"goal": "C", "messages": [("user", "And C.")]}):
                with pytest.raises(JudgmentError, match="one goal at a time"):
                    loop.send(input)
        finally:
            go_on.set()
        assert isinstance(worker.exception(), Death if then == "dies" else type(None))
    if then == "asks again":
        assert status(loop.resume({"action": "retry", "message": "Really."})) == "satisfied"
    assert list(loop.resume_answered()) == ["t1"] * (then == "dies")
    state = loop.graph.get_state(thread())
    told = [message.text for message in state.values["messages"]]
    assert (state.values["judgment"]["goal"], status(state.values), state.next) == ("A", "satisfied", ())
    assert (told.count("Go."), "And C." in told, workspace.inbox.pending()) == (1, False, [])
    assert loop.turns == 2 + (then == "asks again")
    assert loop.start("B")["judgment"]["goal"] == "B"


def test_a_workspace_that_is_deleted_during_a_goal_is_reported(make, workspace):
    def clean(messages):
        shutil.rmtree(workspace.path)
        return "Cleaned."

    loop = make([clean], judge=ScriptedJudge(["blocked"]), workspace=workspace)
    with pytest.raises(StorageError, match="has been deleted"):
        loop.start()
    Workspace.init(workspace.path)
    assert question(loop.send(None))["id"] == workspace.inbox.pending()[0].id


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_second_goal_is_refused_while_this_process_runs_the_first(way):
    def first(messages):
        with pytest.raises(JudgmentError, match="one goal at a time"):
            contextvars.Context().run(loop.start, "Write another.")
        return "Done."

    loop = Driver(way, "sync", [first, "Done."], judge=ScriptedJudge([True]))
    assert (loop.start()["judgment"]["status"], loop.turns) == ("satisfied", 1)
    assert loop.start("Write another.")["judgment"]["status"] == "satisfied"
