"""Lessons on the command line and on a terminal, and what the journal says of them. The judges are functions."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import CriterionResult, Policy, Verdict, Workspace, goal_loop, refinement_graph, resume
from tests.commands import JUDGMENT, judgment
from tests.lessons import Clock, everything_in, pattern_of
from tests.ways import ask, thread


@pytest.fixture(autouse=True)
def _at_the_workspace(location, monkeypatch):
    monkeypatch.setenv("JUDGMENT_WORKSPACE", str(location))


def say_hi(state):
    return {"messages": [("ai", "Hi.")]}


def find_zebras(case):
    return Verdict("met", criteria=[CriterionResult(text, "Zebra" not in text) for text in case.criteria])


def break_lessons(workspace, goals):
    loop = goal_loop(say_hi, judge=find_zebras, workspace=workspace, name="coder", policy=Policy(max_attempts=2))
    return [loop.invoke({"goal": f"Goal {n}."})["judgment"]["run"]["id"] for n in range(goals)]


def on_a_terminal(typed, *words):
    terminal, theirs = pty.openpty()
    with subprocess.Popen([*JUDGMENT, *words], **dict.fromkeys(("stdin", "stdout", "stderr"), theirs)) as running:
        os.close(theirs), os.write(terminal, typed.encode())
        shown = b""
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    assert running.returncode == 0, shown
    return shown.decode()


@pytest.mark.both_back_ends
def test_a_lesson_is_found_enforced_reworded_retired_and_restored(workspace):
    def listed(*words):
        return [(each["text"], each["enforced"]) for each in judgment("lessons", *words, "--json")]

    judgment("capture", "Greet by name."), judgment("capture", "Refunds take 14 days.", "--by", "ana")
    id = judgment("lessons", "search", "refund").splitlines()[1].split()[0]
    judgment("lessons", "enforce", id)
    new = judgment("lessons", "reword", id, "Refunds take 30 days.", "--json")["id"]
    assert listed() == [("Refunds take 30 days.", True), ("Greet by name.", False)]
    assert all(part in judgment("lessons", "show", id) for part in ("by ana", f"replaced by {new}", "Told in 0 goals."))
    judgment("lessons", "retire", new)
    assert (listed("--status", "enforced"), len(listed("search", "refunds"))) == ([], 2)
    judgment("lessons", "restore", new), judgment("lessons", "enforce", new, "--off")
    assert listed("--limit", 1) == [("Refunds take 30 days.", False)]
    assert "There are more" in judgment("lessons", "--limit", 1)
    assert "No lesson has 'nope'" in judgment("lessons", "retire", "nope", code=2)
    assert "after `search`" in judgment("lessons", "-d", "x", "search", "refund", code=2)


def test_a_pattern_is_retired_in_the_same_way(workspace, ledger):
    judgment("lessons", "retire", pattern_of(ledger).id)
    assert [pattern.status for pattern in ledger.patterns()] == ["retired"]


def test_with_no_terminal_the_command_for_a_close_lesson_is_printed(workspace, ledger):
    old = ledger.capture("The refund window is 14 days.", enforce=True)
    command = judgment("capture", "The refund window is 30 days.").partition("To replace that one: judgment ")[2]
    judgment(*command.split())
    [new] = workspace.lessons.list()
    assert (ledger.get(old.id).replaced_by, new.enforced) == (new.id, True)
    assert "this one is not" in judgment("capture", "It is 60 days.", "--replaces", new.id[-19:-11])


@pytest.mark.parametrize(("typed", "live"), [("y\n", 1), ("\n", 2), ("what\nno\n", 2), ("\x04", 2)])
def test_a_terminal_offers_to_replace_a_close_lesson(workspace, ledger, typed, live):
    ledger.capture("The refund window is 14 days.")
    shown = on_a_terminal(typed, "capture", "The refund window is 30 days.")
    assert ("| The refund window is 14 days." in shown, len(workspace.lessons.list())) == (True, live)


@pytest.mark.parametrize(
    ("typed", "flags", "kept"), [("n\n", [], []), ("\n", [], [False]), ("e\n", [], [True]), ("", ["--enforce"], [True])]
)
def test_a_terminal_asks_before_it_keeps_a_hint(workspace, typed, flags, kept):
    _, request = ask(workspace)
    shown = on_a_terminal(typed, "answer", request.id, "retry", "-m", "I corrected the test", *flags)
    assert ("Keep that as a lesson" in shown, [each.enforced for each in workspace.lessons.list()]) == (not flags, kept)
    assert workspace.inbox.get(request.id).answer.message == "I corrected the test"


def test_known_loops_are_offered_for_a_name_that_none_has(workspace):
    break_lessons(workspace, 1)
    assert "The known loops are coder." in judgment("capture", "One.", "--agent", "Coder")
    assert "known loops" not in judgment("capture", "Two.", "--agent", "coder")
    on_a_terminal("\n", "capture", "Three.", "--agent", "Coder")
    assert [each.agent for each in workspace.lessons.list()] == ["coder", "coder", "Coder"]


@pytest.mark.both_back_ends
def test_a_lesson_that_keeps_being_broken_is_in_the_status_and_is_a_finding(workspace, ledger):
    def findings(agent_id):
        graph = refinement_graph(agent_id, workspace=workspace)
        return [(f["kind"], f["count"], f["sessions"]) for f in graph.invoke({})["refinement"]["findings"]]

    broken, _ = ledger.capture("Zebra first.", enforce=True), ledger.capture("Be kind.", enforce=True)
    goals = break_lessons(workspace, 2)
    assert judgment("status", "--json")["broken"] == []
    goals = [*goals, *break_lessons(workspace, 1)][::-1]
    assert judgment("status", "--json")["broken"] == [broken.id]
    assert "lessons that keep being broken" in judgment("status")
    shown = judgment("lessons", "show", broken.id, "--json")
    assert (shown["told"], shown["broken"], shown["told_in"], shown["broken_in"]) == (3, 3, goals, goals)
    assert "Broken lesson" in judgment("goals", goals[0])
    assert (findings("coder"), findings("writer")) == ([("lesson_broken", 3, goals)], [])
    assert "Zebra first." in judgment("refine", "report", "--domain", "default")
    workspace.lessons.reword(broken.id, "Stripes first.")
    assert judgment("lessons", "--broken", "--json") == []


def test_old_breaches_are_no_news_and_the_counts_go_with_pruned_goals(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    entry = workspace.ledger.capture("Zebra first.", enforce=True)
    break_lessons(workspace, 3), clock.skip(40), break_lessons(workspace, 1)
    assert (judgment("status", "--json")["broken"], workspace.lessons.get(entry.id).broken) == ([], 4)
    workspace.prune("30d")
    assert ((lesson := workspace.lessons.get(entry.id)).told, lesson.broken) == (1, 1)


def test_a_forgotten_lesson_leaves_no_word_in_the_goals_that_broke_it(workspace, ledger):
    entry = ledger.capture("Zebra must be told of it first.", enforce=True)
    loop = goal_loop(say_hi, judge=find_zebras, workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Go."}, thread(), durability="sync")
    assert workspace.inbox.pending()[0].broken_lessons
    ledger.forget(entry.id)
    assert b"zebra" not in everything_in(workspace.path)
    assert resume(loop, workspace, "t1", "retry")["judgment"]["status"] == "satisfied"
    assert b"zebra" not in everything_in(workspace.path)
