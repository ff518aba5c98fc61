"""A goal whose work is files: diffs, hidden checks, the best attempt, and changes while a person decides.

The agent's edits and the judge's model are scripted.
"""

import json
import logging

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Check, JudgmentResponse, LLMJudge, Policy, Verdict, goal_loop
from judgment_graph.nodes import JudgmentState
from judgment_graph.repo.snapshots import FAILED_BEFORE, UNCHANGED
from judgment_graph.testing import ScriptedModel
from tests.projects import Editor, repository, write
from tests.ways import Driver, is_plain_json, question, scripted_check, status, thread, wire

# A runner in ten lines: each line of tests/cases is a test, which passes if `code` has that word.
RUNNER = """echo "<testsuite timestamp='$(date +%N)'>" > out.xml
for word in $(cat tests/cases); do
  echo "<testcase classname='words' name='$word'>" >> out.xml
  grep -qw $word code || echo "<failure message='no $word'/>" >> out.xml
  echo "</testcase>" >> out.xml
done
echo "</testsuite>" >> out.xml
! grep -q failure out.xml
"""


@pytest.fixture
def folder(tmp_path):
    return repository(tmp_path / "project", {"code": "", "tests/cases": "one\ntwo\nthree\n", "run": RUNNER})


def suite(folder):
    return Check.tests("sh run", folder, report="out.xml")


def script(folder, *edits):
    """A model that makes one edit at each call."""
    editor = Editor(folder, *edits)
    return [lambda *_: editor.edit() or "Done."]


def run(folder, *edits, checks=None, judge=None, repo=True, **policy):
    agent = Editor(folder, *edits)
    options = {"repo": folder if repo else None, "checkpointer": InMemorySaver()}
    loop = goal_loop(agent, [suite(folder)] if checks is None else checks, judge, Policy(**policy), **options)
    return loop, agent, loop.invoke({"goal": "Go."}, thread())


def answer(loop, action, **fields):
    return loop.invoke(Command(resume={"action": action, **fields}), thread())


def codes(*texts):
    return [{"code": text} for text in texts]


def test_the_best_is_kept_and_a_changed_tree_is_verified_again(make, folder):
    edits = codes("one two", "wrecked", "one two three")
    policy, seen = Policy(keep_best=True, confirm_done=True), []
    edits.insert(2, lambda: seen.append((folder / "code").read_text()))
    judge = lambda case: seen.append(case.evidence) or True  # noqa: E731
    loop = make(script(folder, *edits), checks=[suite(folder)], judge=judge, repo=folder, policy=policy)
    assert question(loop.start())["cause"] == "confirm"
    assert [text in loop.last_told(2) for text in ("as attempt 1 left", "+wrecked", "1 of 3 tests")] == [True] * 3
    [[diff]] = (evidence.values() for evidence in seen[1:])
    assert (seen[0], "+one two three" in diff, "out.xml" in diff) == ("one two", True, False)

    write(folder, {"code": "one"})
    asked = question(loop.answer("accept"))
    assert ("no longer verified" in asked["reason"], "no two" in asked["failed_checks"][0]["detail"]) == (True, True)
    write(folder, {"code": "three two one"})
    assert question(loop.answer("allow"))["cause"] == "confirm"
    write(folder, {"notes": "mine"})
    judgment = loop.answer("accept", by="Ada")["judgment"]
    assert (judgment["status"], judgment["attempts"], loop.turns) == ("satisfied", 4, 4)
    assert ("Ada, and verified again" in judgment["reason"], is_plain_json(judgment)) == (True, True)


def test_accept_on_the_same_tree_runs_nothing_again(folder):
    loop, _, _ = run(folder, *codes("x"), checks=[scripted_check(True, False)], confirm_done=True)
    assert answer(loop, "accept")["judgment"]["reason"] == "Verified, and confirmed by a person."


def test_the_tests_alone_notice_that_the_fix_was_reverted(folder):
    loop, _, _ = run(folder, *codes("one two three"), repo=False, confirm_done=True)
    write(folder, {"code": ""})
    assert status(answer(loop, "accept")) == "awaiting_human"
    assert status(answer(loop, "accept")) == "accepted"


def test_an_accept_that_new_input_overtakes_is_not_satisfied_by_other_files(folder, workspace, mode):
    options = {"checks": [scripted_check(True)], "policy": Policy(confirm_done=True), "workspace": workspace}
    loop = Driver("goal_loop", mode, script(folder, *codes("x")), repo=folder, **options)
    workspace.inbox.answer(question(loop.start())["id"], "accept")
    write(folder, {"code": ""})
    ended = [event["action"] for event in loop.stream({"goal": "Next."}, "custom") if event["event"] == "answer"]
    assert (ended, [goal.status for goal in workspace.goals.list() if goal.ended]) == (
        ["accept"],
        ["accepted"],
    )


def test_a_users_own_agent_node_is_told_why_it_runs_again(folder):
    agent = Editor(folder, *codes("one two three"))
    graph = wire(
        JudgmentState, agent, InMemorySaver(), checks=[suite(folder)], policy=Policy(confirm_done=True), repo=folder
    )
    graph.invoke({"goal": "Go."}, thread())
    write(folder, {"notes": "mine"})
    assert (status(answer(graph, "accept")), "Change nothing" in agent.told[1]) == ("satisfied", True)


def test_the_question_shows_a_changed_test_and_a_person_can_allow_it(folder, workspace):
    edit = {"code": "one two four", "tests/cases": "one\ntwo\nfour\n"}
    loop = Driver("goal_loop", "sync", script(folder, edit), checks=[suite(folder)], workspace=workspace)
    asked = question(loop.start())
    assert (asked["cause"], asked["best"]["passed"], asked["best"]["total"]) == ("stalled", 2, 3)
    assert "-three\n+four" in asked["evidence"]["changed tests, under 'sh run'"]
    workspace.inbox.answer(asked["id"], "allow")
    judgment = loop.resume_answered()["t1"]["judgment"]
    assert (judgment["status"], judgment["attempts"], loop.turns) == ("satisfied", 3, 3)
    assert judgment["caveats"] == ["A person allowed the changes to: tests/cases."]


@pytest.mark.parametrize("holds", [suite, lambda folder: Check.unchanged("tests", cwd=folder)])
def test_the_owners_correction_stays_and_is_then_what_the_agent_is_held_to(folder, holds):
    checks = [Check.command("sh run", folder, name="plain"), holds(folder)]
    edits = [*codes("one two"), {"tests/cases": "one\n"}, {"tests/cases": "one\nfive\n", "code": "one five"}]
    loop, agent, _ = run(folder, *edits, checks=checks, max_attempts=1)
    write(folder, {"tests/cases": "one\nfive\n"})
    assert status(answer(loop, "allow", message="The test was wrong.")) == "awaiting_human"
    assert ("Put them back" in agent.told[1], agent.told[1].endswith("The test was wrong.")) == (False, True)
    assert status(answer(loop, "retry")) == "satisfied"


def test_allow_is_offered_only_where_there_is_something_to_allow(folder, workspace):
    loop = Driver("goal_loop", "sync", ["Done."], checks=[scripted_check(False)], workspace=workspace, repo=folder)
    asked = question(loop.start())
    with pytest.raises(ValueError, match="no action 'allow'"):
        workspace.inbox.answer(asked["id"], "allow")


def test_the_best_counts_tests_and_protection_is_no_progress(folder):
    guard = Check.unchanged("run", cwd=folder)
    edits = [*codes("one two", "one"), {"code": "one two three", "run": f"{RUNNER}\n"}, {"code": "two", "run": RUNNER}]
    best = question(run(folder, *edits, checks=[suite(folder), guard])[2])["best"]
    assert (best["attempt"], best["passed"], best["total"]) == (1, 2, 3)
    _, agent, out = run(folder, checks=[scripted_check(False), guard])
    assert (question(out)["best"]["passed"], "partly met" in agent.told[1]) == (0, False)


def test_a_goal_that_runs_out_is_left_at_its_best_and_a_persons_edit_is_not_undone(folder):
    loop, _, out = run(folder, *codes("one two", "one", "none"), keep_best=True, max_attempts=2)
    asked = question(out)
    assert ((folder / "code").read_text(), "put back to attempt 1" in asked["reason"]) == ("one two", True)
    assert "+one two" in "".join(asked["evidence"].values())
    write(folder, {"notes": "mine"})
    answer(loop, "retry")
    assert (folder / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("texts", "attempts", "cause"),
    [("", 3, "stalled"), ("abab", 4, "stalled"), ("abcab", 5, "stalled"), ("123456", 6, "exhausted")],
)
def test_a_tree_seen_before_counts_toward_a_stall_whatever_the_checks_print_or_write(folder, texts, attempts, cause):
    noisy = Check.command("od -An -N8 -tx8 /dev/urandom | tr 0-9 g-p | tee log; false", folder)
    asked = question(run(folder, *codes(*texts), checks=[noisy], max_attempts=6)[2])
    assert (asked["attempts"], asked["cause"]) == (attempts, cause)


@pytest.mark.parametrize(
    ("texts", "results", "caveats"),
    [("", [True], [UNCHANGED]), ("aba", [False, False, True], [FAILED_BEFORE]), ("ab", [False, True], [])],
)
def test_a_pass_on_a_tree_that_has_not_changed_has_a_caveat(folder, texts, results, caveats):
    assert run(folder, *codes(*texts), checks=[scripted_check(*results)])[2]["judgment"]["caveats"] == caveats


def test_repeat_catches_a_lucky_pass(folder):
    def verdict(times):
        check = Check.command("echo x >> ../runs; test $(wc -l < ../runs) -lt 3", folder, repeat=times)
        write(folder, {"../runs": None})
        return run(folder, checks=[check], max_attempts=1, ask_human=False)[2]["judgment"]["verdict"]

    assert (verdict(2)["status"], "did not on run 3" in verdict(5)["checks"][0]["detail"]) == ("met", True)
    assert (folder / "../runs").read_text() == "x\n" * 3


class Echo:
    def get_judgment(self, query):
        return JudgmentResponse("retry", 1.0, "Again.", prompt_modifications=[repr(query)])


def test_nothing_of_a_hidden_check_reaches_a_prompt_and_a_person_sees_it_all(make):
    results = [
        (False, "SECRET output"),
        Verdict("waiting", "SECRET wait"),
        (True, "SECRET"),
        Verdict("blocked", "SECRET"),
    ]
    hidden = Check("SECRET name", lambda case: results.pop(0) if results else True, hidden=True)
    others = [
        Check("SECRET pass", lambda case: True, hidden=True),
        Check("SECRET optional", lambda case: False, False, hidden=True),
    ]
    reads = ScriptedModel([{"status": "unmet", "reason": "No."}])
    options = {"judge": LLMJudge(reads), "spot_blockers": True, "evidence": lambda case: {"all": repr(case)}}
    loop = make(checks=[hidden, *others], policy=Policy(advisor=Echo(), backoff_seconds=0, stall_after=None), **options)
    asked = question(loop.start())
    assert (asked["failed_checks"][0]["name"], asked["failed_checks"][0]["detail"]) == ("SECRET name", "SECRET")
    loop.answer("retry")
    assert ("a held-back check" in loop.last_told(1), len(reads.calls) > 2) == (True, True)
    assert "SECRET" not in json.dumps([[m.text for m in call] for call in (*loop.model.calls, *reads.calls)])


def test_when_no_snapshot_can_be_taken_the_judge_is_told_that_the_diff_is_unknown(folder, monkeypatch):
    seen = []
    _, _, out = run(folder, lambda: monkeypatch.setenv("PATH", ""), checks=[], judge=lambda c: seen.append(c) or True)
    assert ("not known which files" in str(seen[0].evidence), "not known" in out["judgment"]["caveats"][0]) == (
        True,
        True,
    )


def test_bad_options_are_refused_at_once(tmp_path, folder):
    def agent(state):
        return {"messages": [AIMessage("Done.")]}

    for options, cause in (
        ({"repo": tmp_path}, "is in none"),
        ({"repo": folder / "code"}, "not a folder"),
        ({"policy": Policy(keep_best=True)}, "keep_best needs repo="),
    ):
        with pytest.raises(ValueError, match=cause):
            goal_loop(agent, [scripted_check(True)], **options)


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        *(
            (text, True)
            for text in ("pytest -q | tail", "pytest 2>&1|/usr/bin/tee log", "pytest || true", "pytest; echo ok")
        ),
        *(
            (text, False)
            for text in ("x | grep -q ok", "set -o pipefail; x | tail", "grep 'a | tail' f", "x && echo ok")
        ),
    ],
)
def test_a_command_that_cannot_fail_is_warned_of(caplog, command, warns):
    with caplog.at_level(logging.WARNING):
        Check.command(command)
    assert ("passes even if" in caplog.text) == warns
