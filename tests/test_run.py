"""`judgment run` and `judgment resume`, with real commands. The judge's model is a scripted loopback server."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from judgment_graph import Workspace
from judgment_graph.cli import app
from judgment_graph.runner.job import Jobs
from tests.provider import Reply
from tests.worker import wait_until

JUDGMENT = [sys.executable, "-m", "judgment_graph.cli"]
# It logs each prompt, and does the work once it has been told the word "please".
AGENT = [
    "sh",
    "-c",
    'cat >> ../prompts; echo === >> ../prompts; grep -q please ../prompts && touch done; echo "All done!"',
]
DONE = ["--check", "test -f done || { echo no such file; exit 1; }"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project/tests").mkdir(parents=True)
    (folder / "test_a.py").write_text("def test_a():\n    assert True\n")
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return folder.parent


def judgment(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def prompts():
    return Path("../prompts").read_text().split("===\n")[:-1]


def answer(action, message=None, location=".judgment", **fields):
    inbox = Workspace(location).inbox
    inbox.answer(inbox.pending()[0].id, action, message, **fields)


@pytest.mark.both_back_ends
def test_a_run_asks_is_answered_resumes_and_teaches_the_next(project, location, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("JUDGMENT_WORKSPACE", str(location))
    said = judgment("run", "Make the file", *DONE, "--domain", "files", "--", *AGENT, code=3)
    assert all(part in said for part in ("Created", "no such file", "judgment answer"))
    first, second, _ = prompts()
    assert ("Make the file" in first, "no such file" in first) == (True, False)
    assert all(part in second for part in ("Make the file", "no such file", "All done!", "3 of 4 attempts"))
    judgment("resume", code=3)
    answer("retry", "Say please.", location)
    [stop] = judgment("resume", "--json")
    assert (stop["judgment"]["status"], len(prompts()), "nothing to resume" in judgment("resume")) == (
        "satisfied",
        4,
        True,
    )
    assert "Created" not in judgment("run", "Again", *DONE, "--domain", "files", "--", *AGENT)
    assert "<correction>Say please." in prompts()[-1]


@pytest.mark.parametrize("argument", ["{prompt}", "--message={prompt}"])
def test_the_prompt_as_an_argument_is_only_text(argument):
    goal = "$(touch owned); `touch owned` '\"; {prompt} 線 " + "字" * 19_000
    write = "import sys; open('got', 'w', encoding='utf-8').write(sys.argv[1] + sys.stdin.read())"
    judgment("run", goal, "--check", "true", "--", sys.executable, "-c", write, argument)
    assert (Path("got").read_text("utf-8").count(goal), Path("owned").exists()) == (1, False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Go", *DONE], "no command"),
        (["Go", *DONE, "--", "no-such-agent"], "not found"),
        (["Go", "--protect", "tests", "--", "true"], "Nothing could verify"),
        ([" ", *DONE, "--", "true"], "goal is blank"),
        (["Go", *DONE, "--protect", "test/**", "--", "true"], "matches no file"),
        (["Go", *DONE, "--criterion", "Neat", "--", "true"], "Only a judge"),
        (["Go", "--judge", "nobody:model", "--", "true"], "Cannot load the model"),
        (["Go", *DONE, "--timeout", "0", "--", "true"], "--timeout"),
        (["Go", *DONE, "--webhook", "ftp://secret", "--", "true"], "http://"),
        (["Go", *DONE, "--", "sh", "-c", "echo {prompt}"], "could be run as code"),
        (["Go", *DONE, "--", "env", "bash", "-lc", "{prompt}"], "could be run as code"),
    ],
)
def test_bad_usage_exits_with_2_and_leaves_nothing(words, cause):
    assert (cause in judgment("run", *words, code=2), os.listdir(), Path("../prompts").exists()) == (
        True,
        ["tests"],
        False,
    )


def test_the_command_is_not_given_our_secrets(monkeypatch):
    monkeypatch.setenv("JUDGMENT_WEBHOOK", "http://127.0.0.1:1/secret")
    judgment("run", "Go", "--check", "env >> seen", "--", "sh", "-c", "env > seen")
    assert "/secret" not in Path("seen").read_text()


def test_a_goal_that_ends_unverified_exits_with_1():
    assert "exhausted" in judgment("run", "Go", *DONE, "--no-ask", "--max-attempts", 1, "--", "true", code=1)
    assert "judge_error" in judgment("run", "Go", "--check", "no-such-check", "--no-ask", "--", "true", code=1)
    thread = judgment("run", "Go", *DONE, "--json", "--", "true", code=3)["thread_id"]
    assert "judgment resume" in judgment("cancel", thread[-8:])
    assert "aborted" in judgment("resume", thread[-8:], code=1)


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


def test_caches_and_what_the_checks_make_do_not_count():
    check = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q --junitxml tests/report.xml"
    check += " && echo >> ../ran && test $(wc -l < ../ran) -gt 1"
    for attempts in (2, 1):
        stop = judgment("run", "Go", "--check", check, "--protect", "**", "--json", "--", "true")
        assert stop["judgment"]["attempts"] == attempts


def git(*words):
    return subprocess.check_output(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], text=True)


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


def test_a_formatter_and_a_linters_fix_mode():
    Path("a.py").write_text("import os\nx=[1,\n2]\nprint( missing )\n")
    judgment("run", "Format it", "--check", "ruff format --check", "--protect", "tests", "--", "ruff", "format")
    said = judgment(
        "run", "Lint it", "--check", "ruff check --select F", "--", "ruff", "check", "--select", "F", "--fix", code=3
    )
    assert ("Stalled" in said, Path("a.py").read_text().strip()) == (True, "x = [1, 2]\nprint(missing)")


HANGING = [
    "sh",
    "-c",
    "test -f ../pids && touch done && exit; setsid sleep 600 & echo $$ $! > ../new; mv ../new ../pids; wait",
]


def alive():
    found = []
    for pid in map(int, Path("../pids").read_text().split()):
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def test_a_timeout_ends_the_command_with_its_children():
    said = judgment(
        "run", "Go", "--check", "true", "--timeout", 2, "--no-ask", "--max-attempts", 1, "--", *HANGING, code=1
    )
    wait_until(lambda: not alive())
    assert "was killed" in said


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_child_and_is_resumed(stop):
    options = {"stdin": subprocess.DEVNULL, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*JUDGMENT, "run", "Go", *DONE, "--", *HANGING], **options) as running:
        wait_until(lambda: Path("../pids").exists() and list(Path("../state").rglob("process.json")))
        assert "another process" in judgment("resume", code=3)
        running.send_signal(stop)
    assert running.returncode == (-stop if stop == signal.SIGKILL else 130)
    wait_until(lambda: len(alive()) == 2 * (stop == signal.SIGKILL))
    assert "satisfied, after 1 attempt" in judgment("resume")
    wait_until(lambda: not alive())


@pytest.mark.parametrize("arrives", ["in a clone", "from another user"])
def test_a_run_that_arrived_with_a_folder_is_never_run(project, tmp_path, monkeypatch, arrives):
    judgment("run", "Go", *DONE, "--", *AGENT, code=3)
    answer("retry")
    if arrives == "in a clone":
        monkeypatch.chdir(shutil.copytree(project, tmp_path / "clone"))
    else:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "theirs"))
    assert ("not started by you" in judgment("resume", code=1), len(prompts())) == (True, 3)


def test_on_a_terminal_it_asks_in_place():
    terminal, theirs = pty.openpty()
    agent = [*AGENT[:2], f"{AGENT[2]}; sleep 0.5"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        [*JUDGMENT, "run", "Go", *DONE, "--", *agent], env=os.environ | {"TERM": "xterm"}, **streams
    ) as running:
        os.close(theirs)
        os.write(terminal, b"accept\n")  # Typed before there is a question.
        shown = b""
        while b"or later?" not in shown:
            shown += os.read(terminal, 4096)
        os.write(terminal, b"maybe\nretry\nSay please.\n")
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    parts = (b"All done!\x1b", b"Why we ask", b"Unknown action", b"satisfied")
    assert (running.returncode, [part for part in parts if part not in shown]) == (0, []), shown


def test_a_question_is_posted_to_the_webhook(server):
    server.replies = [Reply("ok")]
    stop = judgment(
        "run", "Go <!channel>", *DONE, "--webhook", f"{server.url}/v1/chat/completions", "--json", "--", "true", code=3
    )
    [posted] = server.requests
    assert (posted["id"], "<" in posted["text"], posted["goal"]) == (stop["question_id"], False, "Go <!channel>")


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


def test_an_agent_that_cleans_the_repository_loses_no_answer():
    git("init", "-q")
    judgment("run", "Go", *DONE, "--", "sh", "-c", "echo === >> ../prompts; git clean -fdq", code=3)
    answer("abort")
    assert ("aborted" in judgment("resume", code=1), len(prompts())) == (True, 3)
    assert "was deleted" in judgment("run", "Go", *DONE, "--", "git", "clean", "-fdxq", code=1)


def test_a_run_is_not_started_anew_when_its_checkpointer_is_gone():
    judgment("run", "Go", *DONE, "--", *AGENT, code=3)
    Path(".judgment/runs/threads.sqlite").unlink()
    assert ("was deleted" in judgment("resume", code=1), len(prompts())) == (True, 3)
    assert ("nothing to resume" in judgment("resume"), Workspace().inbox.pending()) == (True, [])


def test_a_cancelled_run_does_not_run_again_and_needs_no_folder(project, monkeypatch):
    Workspace.init()
    monkeypatch.chdir("tests")
    subprocess.run([*JUDGMENT, "run", "Go", *DONE, "--", "sh", "-c", "kill $PPID; sleep 60"], check=False)
    monkeypatch.chdir(project)
    shutil.rmtree("tests")
    judgment("cancel", Jobs(Workspace()).ids()[0])
    said = judgment("resume", code=1)
    assert ("cancelled the goal" in said, "$ sh" in said) == (True, False)
