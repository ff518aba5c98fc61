"""Giving `on_result` a thread whose run has died, at least once. The models are scripted."""

from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph

from judgment_graph import ResumeFailed, Verdict, goal_loop, resume_answered
from judgment_graph.journal.recording import Change
from judgment_graph.journal.records import MOST_TAKEOVERS, Run
from judgment_graph.nodes import JudgmentState
from tests.journal.loops import own_node, statuses
from tests.ways import Driver, done, status, thread

both = pytest.mark.both_back_ends


class Mail:
    """An `on_result` that fails a few times, as in an outage."""

    def __init__(self, *mishaps):
        self.mishaps, self.given = list(mishaps), []

    def __call__(self, thread_id, state):
        self.given.append(state)
        if self.mishaps:
            raise self.mishaps.pop(0)


@both
@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
@pytest.mark.parametrize("verdict", ["met", "blocked"])
def test_a_goal_that_was_taken_over_is_handed_over_until_that_has_worked(workspace, way, mode, verdict):
    judged, mail = [], Mail(KeyboardInterrupt, *[ConnectionError] * MOST_TAKEOVERS)

    def judge(case):
        judged.append(case)
        if len(judged) == 1:
            raise KeyboardInterrupt
        return Verdict(verdict, "So it is.")

    loop = Driver(way, "sync", ["Done."], judge=judge, workspace=workspace)
    with pytest.raises(KeyboardInterrupt):
        loop.start()
    loop.mode = mode
    while mail.mishaps:
        with pytest.raises((KeyboardInterrupt, ResumeFailed)):
            loop.resume_answered(interrupted=True, on_result=mail)
        assert statuses(workspace) == [{"met": "satisfied", "blocked": "awaiting_human"}[verdict]]
    polls = [list(loop.resume_answered(interrupted=True, on_result=mail)) for _ in range(2)]
    assert (polls, len(judged), loop.turns, workspace.goals.get("t1").run) == ([["t1"], []], 2, 1, None)
    assert mail.given == [mail.given[0]] * (MOST_TAKEOVERS + 2)


def test_a_result_that_new_input_has_passed_is_not_handed_over(workspace):
    loop, mail = own_node(workspace, OSError()), Mail(ConnectionError)
    with suppress(OSError):
        loop.invoke({"goal": "Go."}, thread())
    with pytest.raises(ResumeFailed):
        resume_answered(loop, workspace, interrupted=True, on_result=mail)
    loop.invoke({"goal": "Go on."}, thread())
    assert (resume_answered(loop, workspace, interrupted=True, on_result=mail), len(mail.given)) == ({}, 1)
    assert [(goal.status, goal.run) for goal in workspace.goals.list()] == [("satisfied", None)] * 2


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), Verdict("blocked", "No key.")], ids=["crash", "question"])
def test_handing_over_again_does_not_take_a_thread_past_a_breakpoint(workspace, stop):
    stops, deployed, mail = [stop], [], Mail(ConnectionError)

    def judge(case):
        if stops and isinstance(stops[0], BaseException):
            raise stops.pop()
        return stops.pop() if stops else True

    loop = goal_loop(done, judge=judge, workspace=workspace)
    graph = StateGraph(JudgmentState).add_sequence([("loop", loop), ("deploy", deployed.append)])
    graph = graph.add_edge(START, "loop").compile(checkpointer=InMemorySaver(), interrupt_before=["deploy"])
    with suppress(KeyboardInterrupt):
        graph.invoke({"goal": "Go."}, thread(), durability="sync")
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry")
    with pytest.raises(ResumeFailed):
        resume_answered(graph, workspace, interrupted=True, on_result=mail)
    assert status(resume_answered(graph, workspace, interrupted=True, on_result=mail)["t1"]) == "satisfied"
    assert (deployed, graph.get_state(thread()).next, mail.given[0]) == ([], ("deploy",), mail.given[1])


def crashed(loop, *threads):
    for name in threads:
        with suppress(OSError):
            loop.invoke({"goal": "Go."}, thread(name), durability="sync")
    return loop


def test_a_result_that_kills_every_worker_holds_up_no_other_and_is_given_up(workspace, caplog):
    loop, given = crashed(own_node(workspace, OSError(), OSError()), "bad", "good"), []

    def deliver(thread_id, state):
        given.append(thread_id)
        if thread_id == "bad":
            raise KeyboardInterrupt

    for _ in range(3 * MOST_TAKEOVERS):
        with suppress(KeyboardInterrupt):
            resume_answered(loop, workspace, interrupted=True, on_result=deliver)
    assert (given.index("good") <= 2, len(given) <= 2 * MOST_TAKEOVERS + 2, "given up" in caplog.text) == (True,) * 3
    assert [(goal.status, goal.run) for goal in workspace.goals.list()] == [("satisfied", None)] * 2


def test_a_takeover_that_is_killed_after_its_last_checkpoint_is_handed_over(workspace, monkeypatch):
    loop, mail = crashed(own_node(workspace, OSError()), "t1"), Mail(KeyboardInterrupt)
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        # The record is left as by a process that died before it could note the run's end.
        patch.setattr(Run, "ended", lambda run, has_returned: run.model_copy(update={"process": None}))
        resume_answered(loop, workspace, interrupted=True, on_result=mail)
    polls = [list(resume_answered(loop, workspace, interrupted=True, on_result=mail)) for _ in range(2)]
    assert (polls, mail.given[0]) == ([["t1"], []], mail.given[1])


@pytest.mark.parametrize("failures", [1, 99])
def test_a_later_node_that_fails_in_a_takeover_is_tried_again_but_not_for_ever(workspace, failures):
    published, mail = [], Mail()

    def publish(state):
        published.append(state)
        if len(published) <= failures:
            raise OSError

    graph = StateGraph(JudgmentState).add_edge(START, "loop")
    graph.add_sequence([("loop", own_node(workspace, OSError(), checkpointer=False)), publish])
    graph = crashed(graph.compile(checkpointer=InMemorySaver()), "t1")
    for _ in range(MOST_TAKEOVERS + 3):
        with suppress(ResumeFailed):
            resume_answered(graph, workspace, interrupted=True, on_result=mail)
    assert (len(mail.given), 1 < len(published) <= MOST_TAKEOVERS + 1) == (failures == 1, True)
    assert workspace.goals.get("t1").run is None


def test_refused_input_does_not_cost_a_result_that_is_owed(workspace):
    loop, mail = crashed(own_node(workspace, OSError()), "t1"), Mail(ConnectionError)
    with pytest.raises(ResumeFailed):
        resume_answered(loop, workspace, interrupted=True, on_result=mail)
    with pytest.raises(ValueError, match="blank"):
        loop.invoke({"goal": " "}, thread())
    assert status(resume_answered(loop, workspace, interrupted=True, on_result=mail)["t1"]) == "satisfied"


@pytest.mark.parametrize("result", ["Sent.", {"reply": "Sent."}])
def test_an_entrypoints_value_is_handed_over_again(workspace, result):
    loop, mail = goal_loop(done, judge=lambda case: Verdict("blocked"), workspace=workspace), Mail(ConnectionError)

    @entrypoint(checkpointer=InMemorySaver())
    def flow(goal):
        return loop.invoke({"goal": goal}) and result

    flow.invoke("Go.", thread())
    workspace.inbox.answer(workspace.inbox.pending()[0].id, "accept")
    with pytest.raises(ResumeFailed):
        resume_answered(flow, workspace, on_result=mail)
    assert (resume_answered(flow, workspace, on_result=mail), mail.given) == ({"t1": result}, [result] * 2)


def test_a_first_run_that_is_killed_after_its_last_checkpoint_is_handed_over(workspace, monkeypatch):
    loop, mail = own_node(workspace), Mail()
    with monkeypatch.context() as patch:  # The record is left as by a process that died before it could let go of it.
        stays = Change(lambda _, head: head.model_copy(update={"run": head.run.ended(has_returned=False)}))
        patch.setattr("judgment_graph.journal.recorder._release", lambda *_: stays)
        loop.invoke({"goal": "Go."}, thread(), durability="sync")
    polls = [list(resume_answered(loop, workspace, interrupted=True, on_result=mail)) for _ in range(2)]
    assert (polls, list(map(status, mail.given))) == ([["t1"], []], ["satisfied"])
