"""A plan's answers when its thread is cut off, replayed, nested or given new input. The agent is scripted."""

from contextlib import suppress
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import judgment_graph as jg
from judgment_graph import Check, Policy, Step, plan_graph, resume_answered
from judgment_graph.repo.aside import Aside
from judgment_graph.workspace import questions_of
from tests.plans import LINES, Crew, build, present, states
from tests.projects import repository, write
from tests.ways import call, done, quick, thread

both = pytest.mark.both_back_ends


@pytest.fixture
def folder(tmp_path):
    return repository(tmp_path / "project", {"shared": LINES})


def test_new_input_begins_the_plan_anew_and_withdraws_its_questions(folder, workspace):
    plan = build(Crew(folder, a=[{}, {"a": ""}]), workspace, ids="a")
    plan.invoke({}, thread())
    assert (states(plan.invoke({}, thread())), workspace.inbox.pending()) == (("satisfied",) * 2, [])
    assert [goal.status for goal in workspace.goals.list()] == ["satisfied", "superseded"]


def test_an_answer_waits_for_a_step_that_is_paused_on_an_interrupt_of_its_own(workspace):
    def agent(state):
        return {"messages": [("ai", interrupt("PIN?") if "Pay." in state["messages"][0].text else "Done.")]}

    steps = [Step("a", "Write.", [Check("never", lambda case: False)]), Step("b", "Pay.", [Check("any", bool)])]
    plan = plan_graph(agent, steps, policy=Policy(max_attempts=1), workspace=workspace, checkpointer=InMemorySaver())
    plan.invoke({}, thread(), durability="sync")
    workspace.inbox.answer(workspace.inbox.pending()[0].id, "accept")
    resume_answered(plan, workspace)
    out = plan.invoke(Command(resume="1234"), thread(), durability="sync")
    assert [step["status"] for step in out["plan"]["steps"].values()] == ["accepted", "satisfied"]


def test_an_answer_by_command_is_applied_beside_another_steps_in_the_inbox(workspace):
    steps = [Step(id, f"{id}.", [Check("never", lambda case: False)]) for id in "ab"]
    plan = plan_graph(done, steps, policy=Policy(max_attempts=1), workspace=workspace, checkpointer=InMemorySaver())
    plan.invoke({}, thread(), durability="sync")
    workspace.inbox.answer(next(asked.id for asked in workspace.inbox.pending() if asked.goal == "b."), "skip")
    out = plan.invoke(Command(resume={"action": "accept"}), thread(), durability="sync")
    assert [step["status"] for step in out["plan"]["steps"].values()] == ["accepted", "skipped"]


class Failing(InMemorySaver):
    """It stores no checkpoint in which the step `lost` is done, nor with `with_writes` a write that says so."""

    lost, with_writes = None, True

    def _fail_for(self, plan):
        if self.lost and plan and plan["steps"][self.lost]["status"] != "awaiting_human":
            raise OSError("Cut off.")

    def put(self, config, checkpoint, *rest):
        self._fail_for(checkpoint["channel_values"].get("plan"))
        return super().put(config, checkpoint, *rest)

    def put_writes(self, config, writes, *rest, **options):
        self._fail_for(self.with_writes and dict(writes).get("plan"))
        return super().put_writes(config, writes, *rest, **options)


def waiting(folder, workspace, ids="ab"):
    """A plan whose steps have each written their file, and wait to be confirmed."""
    plan = build(Crew(folder, **{id: [{id: ""}] for id in ids}), workspace, ids=ids, confirm_done=True)
    plan.checkpointer = Failing()
    plan.invoke({}, thread(), durability="sync")
    return plan


def accept(workspace, ids):
    for id in ids:
        workspace.inbox.answer(next(q.id for q in workspace.inbox.pending() if q.goal == f"Do {id}"), "accept")


@both
@pytest.mark.parametrize("with_writes", [True, False])
@pytest.mark.parametrize(("before", "after"), [("c", "ab"), ("bc", "a"), ("c", "")])
def test_an_answer_that_is_cut_off_is_taken_up_first_and_once(folder, workspace, before, after, with_writes):
    plan = waiting(folder, workspace, "abc")
    accept(workspace, before)
    plan.checkpointer.lost, plan.checkpointer.with_writes = "c", with_writes
    with pytest.raises(jg.ResumeFailed):
        resume_answered(plan, workspace)
    plan.checkpointer.lost = None
    accept(workspace, after)
    done_steps = sorted(before + after)
    steps = resume_answered(plan, workspace)["t1"]["plan"]["steps"]
    assert [id for id in steps if steps[id]["status"] == "satisfied"] == done_steps == present(folder).split()
    assert len(workspace.inbox.pending()) == 3 - len(done_steps)


def test_an_answer_by_command_waits_for_one_that_was_cut_off(folder, workspace):
    plan = waiting(folder, workspace)
    accept(workspace, "b")
    plan.checkpointer.lost = "b"
    with pytest.raises(OSError, match="Cut off"):
        plan.invoke(None, thread(), durability="sync")
    plan.checkpointer.lost = None
    out = plan.invoke(Command(resume={"action": "accept"}), thread(), durability="sync")
    assert (states(out), present(folder)) == (("satisfied",) * 3, "a b")


def test_changes_that_are_put_back_again_after_a_replay_remove_nobodys_work(folder, workspace):
    plan = waiting(folder, workspace)
    paused = plan.get_state(thread()).config
    jg.resume(plan, workspace, "t1", "accept")
    plan.invoke(None, paused, durability="sync")
    write(folder, {"mine": ""})
    for id in "ba":
        accept(workspace, id)
        out = resume_answered(plan, workspace)["t1"]
    assert (states(out), present(folder)) == (("satisfied",) * 3, "a b mine")


def test_a_replay_withdraws_the_questions_that_it_leaves_behind(folder, workspace):
    plan = build(Crew(folder), workspace, ids="ab")
    plan.invoke({}, thread(), durability="sync")
    accept(workspace, "a")
    first_attempt = [state for state in plan.get_state_history(thread()) if state.next == ("agent",)][-1]
    plan.invoke(None, first_attempt.config, durability="sync")
    assert (resume_answered(plan, workspace), [q.goal for q in workspace.inbox.pending()]) == ({}, ["Do a", "Do b"])


def test_new_input_applies_an_accept_first(folder, workspace):
    plan = waiting(folder, workspace)
    accept(workspace, "a")
    plan.invoke({}, thread(), durability="sync")
    old = [(goal.step, goal.status) for goal in workspace.goals.list()][2:]
    assert (old, present(folder)) == ([("b", "superseded"), ("a", "satisfied")], "a")


@both
def test_new_input_is_refused_while_a_worker_has_the_plan(folder, workspace):
    plan = waiting(folder, workspace)
    accept(workspace, "b")
    lock = questions_of(workspace).try_lock_thread("t1")
    with pytest.raises(jg.JudgmentError, match="one goal at a time"):
        plan.invoke({}, thread(), durability="sync")
    lock.release()
    assert states(resume_answered(plan, workspace)["t1"])[1:] == ("awaiting_human", "satisfied")
    accept(workspace, "a")
    assert states(resume_answered(plan, workspace)["t1"]) == ("satisfied",) * 3


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_plan_in_another_graph_is_answered_through_the_inbox(folder, workspace, order, mode):
    class State(TypedDict, total=False):
        plan: dict

    plan = build(Crew(folder), workspace, ids="ab")
    plan.checkpointer = None
    graph = StateGraph(State).add_node("backlog", plan).add_edge(START, "backlog").compile(InMemorySaver())
    for _ in range(2):  # The second is new input.
        call(mode, graph, "invoke", {}, thread())
    for id in order:
        accept(workspace, id)
        out = resume_answered(graph, workspace)["t1"]
    assert (states(out), workspace.inbox.pending()) == (("accepted",) * 3, [])
    assert [goal.status for goal in workspace.goals.list()] == ["accepted"] * 2 + ["superseded"] * 2


def test_plans_in_parallel_branches_keep_each_others_questions(workspace):
    class State(TypedDict, total=False):
        other: str

    graph = StateGraph(State)
    for name in ("left", "right"):
        steps = [Step(id, f"Do {name}{id}", [Check("never", lambda case: False)]) for id in "ab"]
        graph.add_node(name, plan_graph(done, steps, policy=quick(max_attempts=1), workspace=workspace))
        graph.add_edge(START, name)
    (graph := graph.compile(InMemorySaver())).invoke({}, thread())
    for id in ("leftb", "righta", "lefta", "rightb"):
        accept(workspace, [id]), resume_answered(graph, workspace)
    assert [asked.status for asked in questions_of(workspace).on_thread("t1")] == ["done"] * 4
    assert (graph.get_state(thread()).next, {goal.status for goal in workspace.goals.list()}) == ((), {"accepted"})


def test_allow_by_command_is_refused_where_it_is_not_offered(folder, workspace):
    plan = waiting(folder, workspace, "a")
    with pytest.raises(ValueError, match="allow"):
        plan.invoke(Command(resume={"action": "allow"}), thread())
    assert states(plan.invoke(Command(resume={"action": "accept"}), thread())) == ("satisfied",) * 2


def test_an_accept_on_a_replay_leaves_files_that_were_edited_since(folder, workspace):
    plan = build(Crew(folder, a=[{"a": "", "b": "one"}]), workspace, ids="a", confirm_done=True)
    plan.invoke({}, thread(), durability="sync")
    paused = plan.get_state(thread()).config
    jg.resume(plan, workspace, "t1", "accept"), write(folder, {"b": "two"})
    plan.invoke(None, paused, durability="sync")
    jg.resume(plan, workspace, "t1", "accept"), jg.resume(plan, workspace, "t1", "skip")
    assert (present(folder), (folder / "b").read_text()) == ("a b", "two")


def test_a_replay_to_an_earlier_question_puts_back_that_questions_changes(folder, workspace):
    plan = build(Crew(folder, a=[{"first": ""}, {"second": ""}]), workspace, ids="a")
    plan.invoke({}, thread(), durability="sync")
    paused = plan.get_state(thread()).config
    jg.resume(plan, workspace, "t1", "retry")
    plan.invoke(None, paused, durability="sync")
    assert len(workspace.inbox.pending()) == 1
    assert (states(jg.resume(plan, workspace, "t1", "accept"))[0], present(folder)) == ("accepted", "first")


def test_a_worker_applies_an_accept_that_cut_off_input_had_claimed(folder, workspace, monkeypatch):
    plan = waiting(folder, workspace, "a")
    accept(workspace, "a")
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(Aside, "clear_the_way", lambda aside: 1 / 0)
        plan.invoke({}, thread(), durability="sync")
    resume_answered(plan, workspace)
    assert (workspace.goals.list()[-1].status, present(folder)) == ("satisfied", "a")


def test_parallel_branches_with_stored_answers_take_new_input(workspace):
    graph = StateGraph(TypedDict("State", {"other": str}, total=False))
    for name in "abcd":
        steps = [Step(name, f"Do {name}", [Check("never", lambda case: False)])]
        graph.add_node(name, plan_graph(done, steps, policy=quick(max_attempts=1), workspace=workspace, name=name))
        graph.add_edge(START, name)
    (graph := graph.compile(InMemorySaver())).invoke({}, thread())
    accept(workspace, "abcd"), graph.invoke({}, thread())
    assert [goal.status for goal in workspace.goals.list()] == ["awaiting_human"] * 4 + ["accepted"] * 4
