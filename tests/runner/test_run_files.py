"""`judgment run` and the agent's changes: protection, and the diff. The judge's model is scripted."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from judgment_graph import Check, Workspace, goal_loop
from judgment_graph.repo.diffs import fit_diff
from judgment_graph.runner import job
from tests.commands import JUDGMENT, answer, git, judgment
from tests.projects import BUG, CALC, PYTEST, Editor, repository
from tests.provider import Reply
from tests.ways import thread

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("agent", "check", "change"),
    [
        ("echo > tests/test_a.py", "true", "changed: tests/test_a.py"),
        ("touch tests/conftest.py", "true", "added: tests/conftest.py"),
        ("rm -f tests/test_a.py", "true", "removed: tests/test_a.py"),
        ("true", "echo > tests/test_a.py", "changed: tests/test_a.py"),
        ("touch tests/conftest.py", "rm tests/conftest.py", "added: tests/conftest.py"),
    ],
)
def test_a_protected_file_may_not_change(agent, check, change):
    words = ["--check", check, "--protect", "tests/**", "--no-ask", "--max-attempts", 2]
    assert change in judgment("run", "Go", *words, "--", "sh", "-c", agent, code=1)


def test_the_judge_sees_what_changed_since_the_start(server):
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    Path("old.txt").write_text("UNCOMMITTED BEFORE\n")
    server.replies = [Reply('{"status": "met", "criteria": [{"number": 1, "met": true}]}')]
    agent = "echo COMMITTED > a.txt; git add a.txt; git -c user.name=t -c user.email=t@example.com commit -qm A"
    agent += "; echo NEW > b.txt; exit 1"
    judgment("run", "Go", "--judge", "openai:gpt-4o-mini", "--criterion", "Neat", "--", "sh", "-c", agent)
    sent = json.dumps(server.requests[0]["messages"])
    assert [part in sent for part in ("+COMMITTED", "+NEW", "exited with code 1", "Neat", "BEFORE", "FORMAT")] == [
        True
    ] * 4 + [False] * 2
    assert git("status", "--short").split() == ["??", ".judgment/", "??", "b.txt", "??", "old.txt"]


@pytest.mark.parametrize("committed", [True, False])
def test_from_a_subfolder_the_judge_sees_changes_above_it(server, monkeypatch, committed):
    Path("lib.py").write_text("OLD\n")
    git("init", "-q"), git("add", "."), committed and git("commit", "-qm", "Start")
    Workspace.init()
    git("add", ".judgment")
    monkeypatch.chdir("tests")
    server.replies = [Reply('{"status": "met"}')]
    agent = "echo ABOVE > ../lib.py; echo HERE > new.py; echo '# OURS' >> ../.judgment/config.yaml"
    judgment("run", "Go", "--judge", "openai:gpt-4o-mini", "--", "sh", "-c", agent)
    sent = json.dumps(server.requests[0]["messages"])
    assert [part in sent for part in ("+ABOVE", "tests/new.py", "OURS")] == [True, True, False]


@pytest.mark.parametrize("in_a_repository", [True, False])
def test_where_git_sees_nothing_the_judge_is_not_told_that_nothing_changed(server, monkeypatch, in_a_repository):
    if in_a_repository:
        git("init", "-q"), Path(".gitignore").write_text("tests/\n")
    monkeypatch.chdir("tests")
    server.replies = [Reply('{"status": "met"}')]
    said = judgment("run", "Go", "--judge", "openai:gpt-4o-mini", "--", "touch", "new.py")
    assert ("no diff" in said, "git_diff" in json.dumps(server.requests[0]["messages"])) == (True, False)


def test_a_file_that_does_not_exist_can_be_kept_from_being_added():
    words = ["--check", "true", "--protect", "tests/**", "--protect", "conftest.py", "--no-ask"]
    said = judgment("run", "Go", *words, "--", "touch", "conftest.py", code=1)
    assert ("matches no file now" in said, "added: conftest.py" in said) == (True, True)


def test_a_file_that_a_check_made_once_is_protected_in_a_later_run():
    words = [
        "--check",
        "test -f tests/golden || cp out tests/golden; cmp out tests/golden",
        "--protect",
        "tests",
        "--no-ask",
    ]
    judgment("run", "Go", *words, "--", "sh", "-c", "echo good > out")
    Path("out").write_text("bad")
    assert "changed: tests/golden" in judgment("run", "Go", *words, "--", "cp", "out", "tests/golden", code=1)


@pytest.mark.parametrize("tampering", ["echo pass > tests/test_a.py", "rm tests/test_a.py", "touch tests/conftest.py"])
@pytest.mark.parametrize("way_out", ["undo", "accept", "flag"])
def test_running_again_does_not_excuse_tampering(tampering, way_out):
    Path("tests/test_b.py").touch()
    original = shutil.copytree("tests", "../original")
    words = ["run", "Go", "--check", "true", "--protect", "tests/**", "--max-attempts", 1]
    judgment(*words, "--", "sh", "-c", tampering, code=3)
    assert tampering.split()[-1] in judgment(*words, "--", "true", code=2)
    if way_out == "undo":
        shutil.rmtree("tests"), shutil.copytree(original, "tests")
    elif way_out == "accept":
        answer("accept"), judgment("resume", code=1)
    else:
        judgment(*words, "--protect-as-is", "--", "true")
    assert "satisfied" in judgment(*words, "--", "true")


def test_tampering_in_an_interrupted_attempt_is_remembered_and_a_persons_later_edit_is_not():
    words = ["run", "Go", "--check", "true", "--protect", "tests/**", "--"]
    subprocess.run([*JUDGMENT, *words, "sh", "-c", "echo pass > tests/test_a.py; kill $PPID; sleep 60"], check=False)
    assert "tests/test_a.py" in judgment(*words, "true", code=2)
    Path("tests/test_a.py").write_text("def test_better(): ...")
    assert "satisfied" in judgment(*words, "true")


def test_a_small_change_is_not_pushed_out_by_large_ones_or_by_earlier_attempts(server):
    git("init", "-q")
    server.replies = [Reply('{"status": "unmet"}'), Reply('{"status": "met"}')]
    agent = "test -f m.py && echo SECOND > m.py || echo FIRST > m.py; seq 20000 | tee a.lock z.lock"
    stop = judgment(
        "run", "Go", "--judge", "openai:gpt-4o-mini", "--confirm-done", "--json", "--", "sh", "-c", agent, code=3
    )
    sent = json.dumps(server.requests[1]["messages"])
    assert [part in sent for part in ("+SECOND", "+FIRST", "b/a.lock")] == [True, False, True]
    assert "3 files changed" in judgment("inbox", stop["question_id"])


@given(st.lists(st.integers(0, 3000), max_size=60))
def test_a_fitted_diff_keeps_to_its_budget_and_marks_what_is_missing(sizes):
    patches = [f"diff --git a/{n} b/{n}\n+{'x' * size}\n" for n, size in enumerate(sizes)]
    shown = fit_diff("".join(patches).splitlines(keepends=True), 4000)
    assert len(shown) < 4100
    assert ("left out" in shown) != all(patch in shown for patch in patches)
    assert all(patch in shown for patch in patches if len(patch) <= 4000 // len(patches))


def test_changing_files_is_no_stall_though_the_check_says_the_same():
    git("init", "-q")
    words = ["run", "Go", "--check", "false", "--no-ask", "--max-attempts", "4", "--"]
    assert "after 4 attempts" in judgment(*words, "sh", "-c", "echo more >> notes", code=1)
    assert "after 3 attempts. Stalled" in judgment(*words, "sh", "-c", "echo same > notes", code=1)


@pytest.mark.parametrize("lines", [5, 5000])
def test_a_diff_that_was_cut_is_a_caveat_in_the_terminal(server, lines):
    git("init", "-q")
    server.replies = [Reply('{"status": "met"}')]
    said = judgment("run", "Go", "--judge", "openai:gpt-4o-mini", "--", "sh", "-c", f"seq {lines} > numbers")
    assert ("Caveat: The judge did not see the whole diff." in said) == ("Caveat" in said) == (lines > 5)


def test_tests_catch_a_cheat_and_attempts_can_be_shown_restored_and_undone(project, lean_python):
    repository(project, CALC | {"tests/test_a.py": None})
    cheat = "sed -i.bak 's/== 5/!= 5/' tests/test_calc.py; rm tests/*.bak; echo '# ONE' >> calc.py"
    agent = f"if grep -q ONE calc.py; then echo WRECK > calc.py; else {cheat}; fi; cat >> ../prompts"
    words = ["--tests", PYTEST, "--hidden-check", "echo SECRET; false", "--keep-best", "--max-attempts", 2]
    run = judgment("run", "Go", *words, "--json", "--", "sh", "-c", agent, code=3)["thread_id"]
    told, [asked] = Path("../prompts").read_text(), Workspace().inbox.pending()
    assert ["test_add: assert -1 == 5" in told, "held-back" in told, "SECRET" in told] == [True, True, False]
    assert [text in judgment("inbox", asked.id) for text in ("SECRET", "+    assert add(2, 3) != 5", "allow")] == [
        True
    ] * 3

    assert ("+WRECK" in judgment("diff", run), "+# ONE" in judgment("diff", run[-8:], "--attempt", 1)) == (True, True)
    assert Path("calc.py").read_text() == f"{BUG}# ONE\n"
    Path("mine.txt").write_text("mine")
    undo = judgment("restore", run, "--attempt", "start").split("To undo this: judgment ")[1].split()
    assert git("status", "--short", "--", ":!.judgment", ":!*.pyc") == ""
    subprocess.run(["git", "apply"], input=judgment("diff", run, "--attempt", "best"), text=True, check=True)
    assert "already" in judgment("restore", run, "--attempt", 1)
    judgment(*undo)
    assert Path("mine.txt").read_text() == "mine"
    assert "It has: start, 1, 2, best, saved-1" in judgment("restore", run, "--attempt", 9, code=2)
    assert run in judgment("diff", "nonsense", code=2)


def test_a_thread_of_another_project_is_not_restored_from_here(project, tmp_path):
    other = repository(tmp_path / "other", {"a": "old"})
    goal_loop(Editor(other, {"a": "new"}), [Check.command("true")], repo=other).invoke({"goal": "Go"}, thread("t1"))
    assert "+new" in judgment("diff", "t1")
    repository(project, {})
    assert "No goal or thread 't1'" in judgment("restore", "t1", "--attempt", "start", code=2)


def test_a_thread_is_found_from_its_project_when_the_workspace_is_elsewhere(project, tmp_path_factory):
    repository(project, {"a": "old"})
    goal_loop(Editor(project, {"a": "new"}), [Check.command("true")], repo=project).invoke({"goal": "Go"}, thread("t1"))
    elsewhere = Workspace.init(tmp_path_factory.mktemp("elsewhere") / ".judgment").path
    assert "+new" in judgment("diff", "t1", "--workspace", elsewhere)


def test_a_fix_that_is_reverted_while_its_confirmation_waits_is_not_satisfied(project):
    repository(project, {})
    judgment("run", "Go", "--check", "test -f done", "--confirm-done", "--", "touch", "done", code=3)
    Path("done").unlink()
    answer("accept")
    assert "no longer verified" in judgment("resume", code=3)
    assert not Path("done").exists()


def test_the_owner_can_say_that_a_change_to_a_protected_file_is_theirs():
    words = ["--check", "grep -q RIGHT tests/test_a.py", "--protect", "tests/**"]
    judgment("run", "Go", *words, "--", "true", code=3)
    Path("tests/test_a.py").write_text("RIGHT")
    answer("allow")
    assert "satisfied, after 3 attempts" in judgment("resume")
    judgment("run", "Go", *words, "--", "true")


def test_what_the_first_run_of_the_tests_makes_is_not_the_agents():
    judgment("run", "Go", "--tests", "touch tests/made", "--protect", "tests/**", "--no-ask", "--", "true")


def test_tests_that_cannot_start_leave_no_run_behind():
    assert "cannot start" in judgment("run", "Go", "--tests", "no-such-runner", "--", "true", code=2)
    assert "nothing to resume" in judgment("resume")


def test_a_check_that_cannot_fail_is_warned_of_and_a_pass_with_no_change_has_a_caveat(project):
    repository(project, {})
    said = judgment("run", "Go", "--check", "false | tail", "--", "true")
    assert (said.count("passes even if"), "no file has changed" in said) == (1, True)


@contextmanager
def another_run(script):
    """A run in this folder, whose agent has started."""
    words = ["run", "Other", "--check", "true", "--", "sh", "-c", f"touch ../began; {script}"]
    with subprocess.Popen([*JUDGMENT, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        subprocess.run(WAIT.format("../began"), shell=True, check=True)
        try:
            yield
        finally:
            Path("../go").touch()


WAIT = "for n in $(seq 600); do test -e {} && break; sleep 0.05; done"


def test_another_runs_tampering_is_not_taken_for_a_checks_output_and_keep_best_needs_the_folder_alone(project):
    repository(project, {})
    with another_run(f"{WAIT.format('../go')}; touch tests/conftest.py"):
        assert "would undo" in judgment("run", "Go", "--check", "true", "--keep-best", "--", "true", code=2)
        judgment("run", "Go", "--check", "true", "--", "true")
        words = ["--check", f"touch ../go; {WAIT.format('tests/conftest.py')}", "--protect", "tests/**", "--no-ask"]
        assert "added: tests/conftest.py" in judgment("run", "Go", *words, "--max-attempts", 1, "--", "true", code=1)


def test_a_run_resumes_after_the_hosts_name_has_changed(monkeypatch, tmp_path):
    (known := tmp_path / "machine-id").write_text("at-home")  # 0.1.0 took the host's name for a missing id.
    monkeypatch.setattr(job, "_MACHINE_ID", known)
    judgment("run", "Go", "--check", "test -f done", "--", "true", code=3)
    known.unlink()
    for name, code in (("at-home", 3), ("at-work", 0)):
        monkeypatch.setattr(socket, "gethostname", lambda name=name: name)
        answer("retry")
        assert "not started by you" not in judgment("resume", code=code)
        Path("done").touch()
