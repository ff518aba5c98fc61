"""`plan_graph`, with real git and a scripted agent."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from typer.testing import CliRunner

import judgment_graph as jg
from judgment_graph import Check, Step, plan_graph
from judgment_graph.cli import app
from judgment_graph.repo.aside import Aside
from judgment_graph.testing import ScriptedModel
from tests.plans import LINES, Crew, build, present, states
from tests.projects import repository
from tests.ways import call, done, is_plain_json, question, quick, thread

both = pytest.mark.both_back_ends


@pytest.fixture
def folder(tmp_path):
    return repository(tmp_path / "project", {"shared": LINES})


def test_steps_go_in_order_of_their_needs_and_each_is_told_only_of_those_done(folder, workspace, mode):
    crew = Crew(folder, **{id: [{id: ""}] for id in "abc"})
    out = call(mode, build(crew, workspace, {"a": ["b"]}), "invoke", {}, thread())
    assert (states(out), crew.order, is_plain_json(out["plan"])) == (("satisfied",) * 4, "bac", True)
    assert ("- b: Do b" in crew.told[1], "Do c" in crew.told[1], "Done." in crew.told[1]) == (True, False, False)
    assert [(goal.step, goal.goal, goal.status) for goal in workspace.goals.list()][-1] == ("b", "Do b", "satisfied")
    assert [goal.run for goal in workspace.goals.list()] == [None] * 3


@both
def test_a_stuck_step_is_parked_and_goes_on_with_its_changes_put_back(folder, workspace, mode):
    seen = []
    stuck = {"shared": LINES.replace("1\n", "one\n", 1), "draft": "half"}

    def others():
        seen.append(((folder / "draft").exists(), len(workspace.inbox.pending())))
        return {"b": "", "shared": LINES + "end\n"}

    crew = Crew(folder, a=[stuck, {"a": ""}], b=[others], c=[{"c": ""}])
    plan = build(crew, workspace, {"c": ["a"]})
    out = call(mode, plan, "invoke", {}, thread())
    assert (states(out), seen) == (("awaiting_human", "awaiting_human", "satisfied", "pending"), [(False, 1)])
    [asked] = workspace.inbox.pending()
    assert (question(out)["id"], asked.goal, asked.reason[:7]) == (asked.id, "Do a", "Step a:")
    assert [goal.status for goal in workspace.goals.list()] == ["satisfied", "awaiting_human"]
    workspace.inbox.answer(asked.id, "retry", "Make the file.")
    out = call(mode, jg, "resume_answered", plan, workspace)["t1"]
    assert (states(out), crew.order, workspace.inbox.get(asked.id).status) == (("satisfied",) * 4, "abac", "done")
    assert ((folder / "shared").read_text(), (folder / "draft").read_text()) == (stuck["shared"] + "end\n", "half")
    assert ("Make the file." in crew.told[2], "put back" in crew.told[2], "Done." in crew.told[2]) == (True,) * 3
    assert "+end" not in str(next(goal for goal in workspace.goals.list() if goal.step == "a").attempts[1].work)


@pytest.mark.parametrize("answer", ["retry", "accept"])
def test_changes_that_no_longer_apply_are_said_to_be_gone(folder, answer):
    crew = Crew(folder, a=[{"shared": "mine\n", "draft": ""}, {"a": ""}], b=[{"b": "", "shared": "theirs\n"}])
    plan = build(crew, ids="ab")
    plan.invoke({}, thread())
    assert states(plan.invoke(Command(resume=answer), thread())) == ("satisfied",) * 3
    assert ("no longer apply" in crew.told[2], (folder / "shared").read_text(), (folder / "draft").exists()) == (
        True,
        "theirs\n",
        False,
    )


@pytest.mark.parametrize(
    ("answer", "ended", "is_back"),
    [("accept", ("accepted", "accepted", "satisfied"), True), ("skip", ("skipped", "skipped", "skipped"), False)],
)
def test_an_accepted_step_counts_as_done_and_a_skipped_one_does_not(folder, workspace, answer, ended, is_back):
    plan = build(Crew(folder, a=[{"draft": ""}], b=[{"b": ""}]), workspace, {"b": ["a"]}, "ab")
    plan.invoke({}, thread())
    assert (states(jg.resume(plan, workspace, "t1", answer)), (folder / "draft").exists()) == (ended, is_back)


@both
def test_of_several_questions_any_may_be_answered_first(folder, workspace):
    plan = build(Crew(folder, **{id: [{}, {id: ""}] for id in "abc"}), workspace)
    plan.invoke({}, thread())
    first, second, third = workspace.inbox.pending()
    workspace.inbox.answer(third.id, "retry")
    assert states(jg.resume_answered(plan, workspace)["t1"])[1:] == ("awaiting_human", "awaiting_human", "satisfied")
    workspace.inbox.answer(second.id, "retry"), workspace.inbox.answer(first.id, "retry")
    assert states(jg.resume_answered(plan, workspace)["t1"]) == ("satisfied",) * 4
    assert [workspace.inbox.get(asked.id).status for asked in (first, second, third)] == ["done"] * 3


def test_an_answer_in_the_night_is_taken_up_by_the_running_plan_and_no_worker(folder, workspace):
    def answer():
        workspace.inbox.answer(workspace.inbox.pending()[0].id, "retry")
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(jg.resume_answered, plan, workspace, interrupted=True).result())
        return {"b": ""}

    crew, results = Crew(folder, a=[{}, {"a": ""}], b=[answer], c=[{"c": ""}]), []
    plan = build(crew, workspace)
    assert (states(plan.invoke({}, thread(), durability="sync")), crew.order, results) == (
        ("satisfied",) * 4,
        "abac",
        [{}],
    )


def test_a_step_that_breaks_a_finished_ones_check_is_not_done(folder):
    crew = Crew(folder, a=[{"a": ""}], b=[{"b": "", "a": None}, {"a": ""}])
    out = build(crew, ids="ab", attempts=2).invoke({}, thread())
    assert (states(out), out["plan"]["steps"]["b"]["attempts"], "step a: exists" in crew.told[2]) == (
        ("satisfied",) * 3,
        2,
        True,
    )


def test_a_finished_steps_check_on_its_reply_sees_that_reply():
    steps = [
        Step(word, "Say it", [Check("said", lambda case, word=word: word in case.messages[-1].text)])
        for word in ("one", "two")
    ]
    assert states(plan_graph(create_agent(ScriptedModel(["one", "two"])), steps).invoke({})) == ("satisfied",) * 3


def test_with_nobody_to_ask_a_failed_step_leaves_the_tree_and_skips_only_what_needs_it(folder):
    crew = Crew(folder, a=[{"draft": ""}], c=[{"c": ""}])
    out = build(crew, needs={"b": ["a"]}, ask_human=False).invoke({}, thread())
    assert (states(out), (folder / "draft").exists()) == (("exhausted", "exhausted", "skipped", "satisfied"), False)


def test_a_cancellation_or_a_bad_key_stops_the_whole_plan(folder, workspace):
    crew = Crew(folder, b=[lambda: workspace.cancel("t1", by="ops") and None])
    assert states(build(crew, workspace).invoke({}, thread())) == ("aborted", "aborted", "aborted", "skipped")

    def no_key():
        raise PermissionError("Invalid API key")

    out = build(Crew(folder, a=[no_key])).invoke({}, thread())
    assert (states(out), "Invalid API key" in out["plan"]["reason"]) == (
        ("aborted", "aborted", "skipped", "skipped"),
        True,
    )


def test_a_key_that_goes_bad_in_the_night_is_one_question_and_no_finished_step_runs_again(folder):
    def no_key():
        raise PermissionError("Invalid API key")

    plan = build(crew := Crew(folder, a=[{"a": ""}], b=[no_key, {"b": ""}], c=[{"c": ""}]))
    out = plan.invoke({}, thread())
    assert states(out) == ("awaiting_human", "satisfied", "awaiting_human", "pending")
    assert "Invalid API key" in question(out)["reason"]
    assert (states(plan.invoke(Command(resume="retry"), thread())), crew.order) == (("satisfied",) * 4, "abbc")
    out = build(Crew(folder, b=[no_key]), ask_human=False).invoke({}, thread())
    assert states(out) == ("aborted", "satisfied", "blocked", "skipped")


@pytest.mark.parametrize("hidden", [False, True])
def test_accepted_changes_that_break_a_step_finished_since_go_back_to_the_agent(folder, hidden):
    def mend():
        (folder / "poison").unlink()
        return {"a": ""}

    crew, clean = Crew(folder, a=[{"poison": ""}, mend], b=[{"b": ""}]), lambda case: not (folder / "poison").exists()
    steps = [
        Step("a", "Do a", [Check("a", lambda case: (folder / "a").exists())]),
        Step("b", "Do b", [Check("clean", clean, hidden=hidden)]),
    ]
    plan = plan_graph(crew, steps, policy=quick(max_attempts=1), repo=folder, checkpointer=InMemorySaver())
    plan.invoke({}, thread())
    assert (states(plan.invoke(Command(resume="accept"), thread())), crew.order) == (("satisfied",) * 3, "aba")
    assert ("- step b: clean" in crew.told[2], "- a held-back check" in crew.told[2]) == (not hidden, hidden)


def test_no_later_step_is_blamed_for_a_break_that_a_person_accepted(folder):
    crew = Crew(folder, a=[{"a": ""}], b=[lambda: (folder / "a").unlink()], c=[{"c": ""}])
    plan = build(crew, needs={"c": ["b"]})
    assert "step a: exists" in str(question(plan.invoke({}, thread())))
    assert states(plan.invoke(Command(resume="accept"), thread())) == ("accepted", "satisfied", "accepted", "satisfied")


@pytest.mark.parametrize("asks", [True, False])
def test_what_leaves_the_tree_is_named_and_comes_back_without_undoing_later_steps(folder, asks):
    out = build(Crew(folder, a=[{"notes": "mine"}], b=[{"b": ""}]), ids="ab", ask_human=asks).invoke({}, thread())
    said = (question(out) if asks else out["plan"]["steps"]["a"])["reason"]
    command = re.search(r"out of the tree: notes. `judgment (.*?)`", said)[1]
    undo = re.search(r"undo this: judgment (.*)", CliRunner().invoke(app, command).output)[1]
    assert ((folder / "notes").read_text(), (folder / "b").exists()) == ("mine", True)
    assert CliRunner().invoke(app, undo).exit_code == 0
    assert ((folder / "notes").exists(), (folder / "b").exists()) == (False, True)


def test_a_step_that_is_cut_off_as_it_begins_has_one_record(folder, workspace, monkeypatch):
    plan = build(Crew(folder, a=[{"a": ""}]), workspace, ids="a")
    with monkeypatch.context() as patch:
        patch.setattr(Aside, "share", lambda address: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            plan.invoke({}, thread())
    jg.resume_answered(plan, workspace, interrupted=True)
    assert [goal.status for goal in workspace.goals.list()] == ["satisfied"]


@pytest.mark.parametrize("method", ["take_out", "clear_the_way", "put_back"])
def test_a_plan_that_is_cut_off_while_it_moves_changes_loses_none(folder, workspace, method):
    crew, real = Crew(folder, a=[{"draft": "half"}, {"a": ""}], b=[{"b": ""}]), getattr(Aside, method)

    def once(self):
        monkeypatch.undo(), real(self)
        raise OSError("Cut off.")

    plan = build(crew, workspace, ids="ab")
    monkeypatch = pytest.MonkeyPatch()
    monkeypatch.setattr(Aside, method, once)
    with suppress(OSError):
        plan.invoke({}, thread(), durability="sync")
    jg.resume_answered(plan, workspace, interrupted=True)
    with suppress(OSError):
        jg.resume(plan, workspace, "t1", "retry")
    jg.resume_answered(plan, workspace, interrupted=True)
    assert (states(plan.get_state(thread()).values), crew.order, (folder / "draft").read_text()) == (
        ("satisfied",) * 3,
        "aba",
        "half",
    )


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([], "1 to 500 steps"),
        ([("a", []), ("a", [])], "Two steps have the id 'a'"),
        ([("a", ["z"])], "needs 'z'"),
        ([("a", ["b"]), ("b", ["a"])], "cycle: '.' needs '.' needs"),
        ([("a", "a")], "cycle"),
    ],
)
def test_a_bad_plan_is_refused_when_it_is_built(steps, said):
    with pytest.raises(ValueError, match=said):
        plan_graph(done, [Step(id, "Go", needs=needs) for id, needs in steps], judge=lambda case: True)
    with pytest.raises(ValueError, match=r"Step 'a'.*nothing could verify"):
        plan_graph(done, [Step("a", "Go")])


def test_an_accept_is_held_to_the_checks_of_a_step_that_finished_without_a_change(folder, workspace):
    crew, clean = Crew(folder, a=[{"debug": ""}]), Check("clean", lambda case: not (folder / "debug").exists())
    steps = [Step("a", "Do a", [Check("any", bool)], policy=quick(confirm_done=True, max_attempts=1))]
    options = {"workspace": workspace, "repo": folder, "checkpointer": InMemorySaver()}
    plan = plan_graph(crew, [*steps, Step("b", "Do b", [clean])], **options)
    plan.invoke({}, thread())
    out = jg.resume(plan, workspace, "t1", "accept")
    assert (states(out)[0], crew.order, "clean" in crew.told[-1], present(folder)) == (
        "awaiting_human",
        "aba",
        True,
        "",
    )
