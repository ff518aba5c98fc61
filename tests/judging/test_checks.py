import asyncio
import os
import sys
import tracemalloc
from contextlib import suppress

import psutil
import pytest

from judgment_graph import Case, Check, Verdict
from judgment_graph._util import effects, process
from judgment_graph.judging.checks import take_snapshots
from judgment_graph.judging.verifier import Verifier
from judgment_graph.repo.digests import MAX_LISTED_FILES
from judgment_graph.testing import ScriptedJudge
from tests.deadlines import hold_clock
from tests.ways import scripted_check
from tests.worker import wait_until

CASE = Case("Go.")
posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def verify(*checks, judge=None, mode="sync", snapshots=None):
    steps = Verifier(checks, judge, False).verify(CASE, snapshots or {})
    return effects.run(steps) if mode == "sync" else asyncio.run(effects.arun(steps))


def python(code, *args, **options):
    return Check.command([sys.executable, "-c", code, *args], **options)


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ([True, (True, "fine")], "met"),
        ([True, (False, "no")], "unmet"),
        ([False, Verdict("blocked")], "blocked"),
        ([False, Verdict("waiting")], "waiting"),
        ([False, None], "unmet"),
        ([True, None], "error"),
        (["failed"], "error"),
        ([(1, "detail")], "error"),
        ([Verdict("undecided")], "error"),
    ],
)
def test_how_results_combine(results, status):
    assert verify(*(scripted_check(result, name=f"c{n}") for n, result in enumerate(results))).status == status


def test_an_optional_check_informs_the_judge_and_settles_nothing():
    judge = ScriptedJudge([True])
    assert verify(scripted_check((False, "ugly"), required=False), judge=judge)
    assert [check.detail for check in judge.calls[0].checks] == ["ugly"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Check(" ", bool), "blank"),
        (lambda: Check("tests", "pytest -q"), "Check.command"),
        (lambda: Check.command(" "), "blank"),
        (lambda: Check.command([]), "blank"),
        (lambda: Check.command("true", timeout=0), "timeout"),
        (lambda: Check.command("true", timeout=float("nan")), "timeout"),
        (lambda: Check.unchanged(), "glob"),
        (lambda: verify(scripted_check(True), scripted_check(True)), "Two checks"),
        (lambda: verify(lambda case: True), "Check objects"),
    ],
)
def test_bad_checks_are_refused(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()


def test_a_command_passes_on_zero_and_reports_its_output(mode, tmp_path):
    assert verify(
        python("import os; assert os.environ['X'] and open('here', 'w')", cwd=tmp_path, env={"X": "1"}), mode=mode
    )
    assert (tmp_path / "here").exists()
    code = (
        r"import sys; print(sys.stdin.read(), 'out', flush=True); sys.stderr.buffer.write(b'\x1b[31merr \xff'); exit(3)"
    )
    [result] = verify(python(code), mode=mode).checks
    assert (result.status, result.detail.split()) == ("failed", ["Exit", "code", "3.", "out", "err", "\ufffd"])


@posix
def test_a_string_uses_the_shell_and_a_list_does_not():
    assert verify(Check.command("echo $((1 + 1)) | cat")).checks[0].detail.endswith("2")
    assert verify(Check.command(["echo", "$((1 + 1)) | cat"])).checks[0].detail.endswith("$((1 + 1)) | cat")


@posix
@pytest.mark.parametrize(
    "check",
    [
        Check.command("no-such-tool-here"),
        Check.command(["no-such-tool-here"]),
        Check.command("true", cwd="no-such-dir"),
    ],
)
def test_a_command_that_cannot_start_is_an_error(check):
    verdict = verify(check)
    assert verdict.status == "error"
    assert "no-such" in verdict.reason


def family(folder):
    """A command whose child is orphaned, and whose other child leaves the process group."""
    leaver = f"{sys.executable} -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(300)'"
    return f"(sleep 300 & echo $! >> pids); {leaver} >> pids & sleep 300", folder / "pids"


def have_begun(pids):
    return pids.exists() and len(pids.read_text().split()) == 2


def assert_all_die(pids):
    def alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        return False

    assert have_begun(pids)
    wait_until(lambda: not any(map(alive, pids.read_text().split())), seconds=20)


@posix
def test_a_timed_out_command_dies_with_its_children(mode, tmp_path, monkeypatch):
    command, pids = family(tmp_path)
    hold_clock(monkeypatch, process, lambda: have_begun(pids))
    [result] = verify(Check.command(command, cwd=tmp_path, timeout=0.2), mode=mode).checks
    assert (result.status, result.detail) == ("failed", "Timed out after 0.2 s, and was killed.")
    assert_all_die(pids)


@posix
def test_a_cancelled_command_dies_with_its_children(tmp_path):
    async def main():
        task = asyncio.create_task(
            effects.arun(Verifier([Check.command(command, tmp_path)], None, False).verify(CASE, {}))
        )
        await asyncio.to_thread(wait_until, lambda: have_begun(pids))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    command, pids = family(tmp_path)
    asyncio.run(main())
    assert_all_die(pids)


@posix
def test_a_background_child_does_not_hold_up_a_finished_command():
    assert verify(Check.command("sleep 300 & echo started", timeout=200))


def test_a_gigabyte_of_output_costs_bounded_memory():
    code = "print('first', flush=True)\nfor _ in range(1024): print('x' * 2**20)\nprint('41 passed')"
    tracemalloc.start()
    try:
        [result] = verify(python(code)).checks
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000
    assert result.detail.startswith("Exit code 0.\nfirst")
    assert result.detail.endswith("41 passed")


@pytest.mark.parametrize("glob", ["tests", "tests/**", "tests/**/*.py"])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda tests: (tests / "unit/test_a.py").write_text("B"), "changed: tests/unit/test_a.py"),
        (lambda tests: (tests / "unit/test_a.py").unlink(), "removed: tests/unit/test_a.py"),
        (lambda tests: (tests / ".hidden.py").touch(), "added: tests/.hidden.py"),
        (lambda tests: (tests / "unit/test_a.py").write_text("A"), "unchanged"),
        (lambda tests: (tests / "__pycache__").mkdir() or (tests / "__pycache__/a.pyc").touch(), "unchanged"),
    ],
)
def test_unchanged(tmp_path, glob, change, said):
    (tmp_path / "tests/unit").mkdir(parents=True)
    (tmp_path / "tests/unit/test_a.py").write_text("A")
    check = Check.unchanged(glob, cwd=tmp_path)
    snapshots = effects.run(take_snapshots([check], CASE))
    change(tmp_path / "tests")
    verdict = verify(check, snapshots=snapshots)
    assert verdict.satisfied == (said == "unchanged")
    assert said in verdict.checks[0].detail


def test_many_protected_files_keep_the_snapshot_small(tmp_path):
    for number in range(MAX_LISTED_FILES + 1):
        (tmp_path / f"{number}.py").touch()
        os.utime(tmp_path / f"{number}.py", (1, 1))
    check = Check.unchanged("*.py", cwd=tmp_path)
    snapshots = effects.run(take_snapshots([check], CASE))
    assert len(str(snapshots)) < 300
    assert verify(check, snapshots=snapshots)
    (tmp_path / "7.py").write_text("pass")
    assert verify(check, snapshots=snapshots).checks[0].detail.splitlines()[1:] == ["written: 7.py"]


def test_a_snapshot_that_protects_nothing_or_is_not_json_is_refused(tmp_path):
    for check, cause in (
        (Check.unchanged("tset/**", cwd=tmp_path), "no file"),
        (Check("c", bool, snapshot=set), "TypeError"),
    ):
        with pytest.raises(ValueError, match=cause):
            effects.run(take_snapshots([check], CASE))


@posix
@pytest.mark.parametrize("glob", ["tests/**", "**/*.py", "{root}/tests/**", "**"])
def test_links_that_loop_are_noticed_and_not_followed(tmp_path, glob):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_a.py").touch()
    check = Check.unchanged(glob.format(root=tmp_path), cwd=tmp_path)
    snapshots = effects.run(take_snapshots([check], CASE))
    for name in "ab":
        (tmp_path / "tests" / name).symlink_to("..")
    assert verify(check, snapshots=snapshots).satisfied == (glob == "**/*.py")
