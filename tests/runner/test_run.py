"""`judgment run` and `judgment resume`, with real commands. The judge's model is a scripted loopback server."""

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

from judgment_graph import Workspace
from judgment_graph._util import process
from judgment_graph.web.resumers import JobResumer
from tests.commands import AGENT, DONE, JUDGMENT, answer, git, judgment, prompts
from tests.deadlines import hold_clock
from tests.provider import Reply
from tests.worker import wait_until

pytestmark = pytest.mark.usefixtures("project")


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
    assert "'flies' is new" in judgment("run", "Again", *DONE, "--domain", "flies", "--", *AGENT)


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
        (["Go", *DONE, "--max-cost", "0", "--", "true"], "--max-cost"),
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


def test_caches_and_what_the_checks_make_do_not_count():
    check = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q --junitxml tests/report.xml"
    check += " && echo >> ../ran && test $(wc -l < ../ran) -gt 1"
    for attempts in (2, 1):
        stop = judgment("run", "Go", "--check", check, "--protect", "**", "--json", "--", "true")
        assert stop["judgment"]["attempts"] == attempts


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


def test_a_timeout_ends_the_command_with_its_children(monkeypatch):
    hold_clock(monkeypatch, process, Path("../pids").resolve().exists)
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


def on_a_terminal(at_the_question, *options):
    """The exit code, and all that was shown."""
    terminal, theirs = pty.openpty()
    until_seen = "for _ in $(seq 100); do test -f ../seen || sleep 0.1; done"  # The spinner is drawn only now and then.
    command = [*JUDGMENT, "run", "Go", *DONE, *options, "--", *AGENT[:2], f"{AGENT[2]}; {until_seen}"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as running:
        os.close(theirs)
        os.write(terminal, b"accept\n")  # Typed before there is a question.
        shown = b""
        while b"or later?" not in shown:
            shown += os.read(terminal, 4096)
            if b"All done!\x1b" in shown:
                Path("../seen").touch()
        at_the_question(terminal, running)
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    return running.returncode, shown


def test_on_a_terminal_it_asks_in_place():
    code, shown = on_a_terminal(lambda terminal, _: os.write(terminal, b"maybe\nretry\nSay please.\nno\n"))
    parts = (b"All done!\x1b", b"Why we ask", b"Unknown action", b"Keep that as a lesson", b"satisfied")
    assert (code, [part for part in parts if part not in shown]) == (0, []), shown
    assert judgment("lessons", "--json") == []


def test_a_terminal_reports_a_run_that_was_answered_and_finished_elsewhere():
    def elsewhere(_, running):
        running.send_signal(signal.SIGSTOP)
        try:
            answer("retry", "Say please.", by="ops")
            judgment("resume")
        finally:
            running.send_signal(signal.SIGCONT)

    code, shown = on_a_terminal(elsewhere, "--max-attempts=1")
    assert (code, b"by ops" in shown, b"satisfied" in shown, len(prompts())) == (0, True, True, 2), shown


def test_a_terminal_keeps_a_deadline():
    code, shown = on_a_terminal(lambda *_: None, "--max-attempts=1", "--answer-within=1")
    assert (code, b"aborted" in shown) == (1, True), shown


def test_a_command_that_fails_is_quoted():
    said = judgment("run", "Go", *DONE, "--no-ask", "--", "sh", "-c", "echo not logged in | tr a-z A-Z; exit 7", code=1)
    assert "agent: exited with 7\n    | NOT LOGGED IN" in said


def test_a_question_is_posted_to_the_webhook(server):
    server.replies = [Reply("ok")]
    stop = judgment(
        "run", "Go <!channel>", *DONE, "--webhook", f"{server.url}/v1/chat/completions", "--json", "--", "true", code=3
    )
    [posted] = server.requests
    assert (posted["id"], "<" in posted["text"], posted["goal"]) == (stop["question_id"], False, "Go <!channel>")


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
    [interrupted] = judgment("status", "--json")["runs"]
    judgment("cancel", interrupted)
    said = judgment("resume", code=1)
    assert ("cancelled the goal" in said, "$ sh" in said) == (True, False)


def test_a_server_that_comes_second_to_a_finished_run_reports_no_failure():
    question = judgment("run", "Go", *DONE, "--json", "--", *AGENT, code=3)["question_id"]
    answer("abort")
    judgment("resume", code=1)
    assert JobResumer(workspace := Workspace(), ".judgment").resume(workspace.inbox.get(question)) is None


def test_max_cost_limits_the_judge_and_the_terminal_says_what_it_cost(server):
    server.replies = [Reply('{"status": "unmet"}')] * 4
    words = ["run", "Go", "--judge", "openai:gpt-4o-mini", "--no-ask", "--stall-after", "0"]
    said = judgment(*words, "--max-cost", "0.0000001", "--", "true", code=1)
    assert ("after 1 attempt. The budget of $" in said, "the judge took " in said) == (True, True)
    assert len(server.requests) == 1
