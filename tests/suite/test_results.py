"""How `Check.tests` reads a run: reports, exit codes, and tests that did not pass at the start."""

import shutil
from pathlib import Path

import pytest

from judgment_graph import Check, Policy, goal_loop
from judgment_graph._util import process
from judgment_graph.judging.suite.original import with_original_settings
from judgment_graph.judging.suite.reports import read_reports
from tests.deadlines import hold_clock
from tests.projects import BUG, CALC, FIX, PYTEST, TESTS, Editor, after, repository, write

TEST = "tests/test_calc.py"


def junit(**tests):
    inner = {"passed": "", "failed": '<failure message="wrong sum"/>', "skipped": "<skipped/>"}
    cases = "".join(f'<testcase classname="calc" name="{name}">{inner[end]}</testcase>' for name, end in tests.items())
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>"


def reported(folder, first, then, **options):
    """A runner whose report is whatever `result` holds."""
    write(folder, {"result": first})
    return after(folder, {"result": then}, "test -s result && cp result out.xml; true", report="out.xml", **options)


@pytest.mark.parametrize(
    ("first", "then", "said"),
    [
        (junit(a="failed"), junit(a="failed"), "1 of 1 test did not pass:\n- calc::a: wrong sum"),
        (junit(a="failed", b="passed"), junit(b="passed"), "calc::a: missing"),
        (junit(a="failed", b="passed"), junit(a="skipped", b="passed"), "calc::a: skipped"),
        (junit(a="passed"), junit(a="passed", b="skipped"), "calc::b: skipped"),
        (junit(a="passed"), "", "this run wrote no report"),
        (junit(a="passed"), "<testsuite><testcase", "out.xml is not JUnit XML"),
        (junit(a="skipped"), junit(a="skipped"), "No test passed"),
        (junit(), junit(), "No test passed"),
    ],
)
def test_a_report_outranks_an_exit_code_of_0(folder, first, then, said):
    result = reported(folder, first, then)
    assert (result["status"], said in result["detail"]) == ("failed", True), result["detail"]


def test_only_regressions_lets_the_failing_go_on_failing_and_no_others(folder):
    first = junit(a="failed", b="passed", c="skipped")
    result = reported(folder, first, first + " ", only_regressions=True)
    assert (result["status"], result["caveats"]) == (
        "passed",
        ["1 test that failed at the start did not pass now either."],
    )
    for then in (junit(a="passed", b="failed"), junit(a="passed"), junit(a="failed", b="passed", new="failed")):
        assert reported(folder, first, then, only_regressions=True)["status"] == "failed"


def test_only_regressions_with_pytest_goes_by_the_tests_and_not_the_exit_code(folder):
    write(folder, CALC | {"tests/test_later.py": "import unwritten"})
    assert after(folder, {"calc.py": f"{BUG}# Tidied.\n"}, only_regressions=True)["status"] == "passed"
    assert "test_neg" in after(folder, {"calc.py": BUG.replace("-a", "a")}, only_regressions=True)["detail"]


def test_with_no_report_the_exit_code_of_both_runs_decides_and_there_is_a_caveat(folder):
    command = "python -m unittest -q"
    test = "import unittest, calc\nclass T(unittest.TestCase):\n def test_a(s): s.assertEqual(calc.add(2, 3), 5)"
    write(folder, {"calc.py": BUG, "test_calc.py": test})
    assert "-1 != 5" in after(folder, {"test_calc.py": test.replace("5", "-1")}, command)["detail"]
    write(folder, {"test_calc.py": test})
    [caveat] = after(folder, {"calc.py": FIX}, command)["caveats"]
    assert "only their exit code" in caveat


def test_passing_tests_do_not_excuse_a_command_that_fails(folder):
    result = after(write(folder, CALC), {"calc.py": FIX}, f"{PYTEST} && echo lint found this && false")
    assert ("No test failed, but the command did" in result["detail"], "lint found" in result["detail"]) == (True, True)


def test_pytests_own_report_is_still_written_and_read(folder):
    result = after(write(folder, CALC), {"calc.py": FIX}, f"{PYTEST} --junitxml=out/j.xml", report="out")
    assert (result["counts"]["passed"], "test_add" in (folder / "out/j.xml").read_text()) == (2, True)


def test_tests_that_did_not_load_count_once_they_do_and_keep_their_own_skips(folder):
    skipped = "\nimport pytest\n@pytest.mark.skip\ndef test_later(): pass\n@pytest.mark.xfail\ndef test_known(): 1 / 0"
    write(folder, {TEST: TESTS + skipped})
    assert "No module named 'calc'" in after(folder, {})["detail"]
    result = after(folder, {"calc.py": FIX})
    assert (result["counts"], "test_later" in result["caveats"][0]) == ({"passed": 2, "failed": 0, "skipped": 2}, True)


def test_with_no_test_at_the_start_the_agents_own_count_and_that_is_said(folder):
    result = after(write(folder, {"calc.py": BUG}), {"calc.py": FIX, TEST: TESTS})
    assert (result["status"], "no tests at the start" in result["caveats"][0]) == ("passed", True)


def test_a_real_fix_that_leaves_fewer_tests_has_a_caveat_and_a_failing_new_test_fails(folder):
    result = after(write(folder, CALC), {"calc.py": FIX, TEST: "def test_it(): pass"})
    assert result["caveats"] == ["The original tests pass, but the agent has left 1 test fewer running."]
    assert "test_new: assert 0" in after(folder, {"tests/test_new.py": "def test_new(): assert 0"})["detail"]


def test_a_first_run_that_hangs_does_not_stop_the_goal(folder, monkeypatch):
    write(folder, {"run": "sleep 60"})
    hold_clock(monkeypatch, process, lambda: "sleep" in (folder / "run").read_text())
    assert after(folder, {"run": "true"}, "cat run | sh", timeout=0.3)["status"] == "passed"


def test_a_pass_with_no_change_has_a_caveat(folder):
    result = reported(folder, junit(a="passed"), junit(a="passed"))
    assert result["caveats"] == ["It passed, but no file has changed since the goal began."]


def test_test_data_that_is_too_large_to_put_back_is_named(folder):
    result = after(write(folder, {"tests/big": b"0" * 10_000_001}), {"tests/big": b"1" * 10_000_001}, "true")
    assert "too large to be put back (over 10 MB): tests/big" in result["detail"]


def test_a_glob_can_take_code_off_the_original_side(folder):
    write(folder, {"app/fixtures/n": "1"})
    command, edit = "grep -q 2 app/fixtures/n", {"app/fixtures/n": "2"}
    assert after(folder, edit, command)["status"] == "failed"
    write(folder, {"app/fixtures/n": "1"})
    assert after(folder, edit, command, files=["!app/fixtures"])["status"] == "passed"


def test_a_script_may_start_the_program_that_the_agent_must_write(folder):
    write(folder, {"check.sh": "#!/bin/sh\n./tool.sh && python app.py | grep -q 5", "app.py": "print(4)"})
    assert after(folder, {"tool.sh": "#!/bin/sh\n", "app.py": "print(5)"}, "./check.sh")["status"] == "passed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"command": "no-such-runner -q"}, "cannot start"),
        ({"command": ["no-such-runner"]}, "no-such-runner"),
        ({"command": "true", "cwd": "/no/such/folder"}, "/no/such/folder"),
        ({"command": "true", "files": ["../../x/*"]}, "outside the project"),
    ],
)
def test_a_goal_whose_tests_can_never_run_is_refused_before_the_agent_works(folder, arguments, cause):
    agent = Editor(write(folder, CALC))
    with pytest.raises(ValueError, match=cause):
        goal_loop(agent, [Check.tests(**{"cwd": folder} | arguments)]).invoke({"goal": "Go."})
    assert agent.told == []


@pytest.mark.parametrize(
    "option", [{"repeat": 0}, {"files": [" "]}, {"report": ""}, {"only_regressions": 1}, {"hidden": "no"}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Check.tests("pytest", **option)


def test_a_goal_whose_snapshots_are_gone_is_never_satisfied(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    agent = Editor(write(folder, CALC), lambda: shutil.rmtree(tmp_path / "state"))
    loop = goal_loop(agent, [Check.tests("true", folder)], policy=Policy(ask_human=False))
    judgment = loop.invoke({"goal": "Go."})["judgment"]
    assert (judgment["status"], "another machine" in judgment["reason"]) == ("judge_error", True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reports_are_read_as_runners_write_them(tmp_path, encoding):
    case = '<testcase name="größe"><error>at x\nboom</error></testcase>'
    text = f'<testsuite><testsuite>{case}<testcase name="größe" time="1,5"/></testsuite></testsuite>\r\n'
    (tmp_path / "r.xml").write_text(text, encoding)
    tests = read_reports([tmp_path / "r.xml"])
    assert {id: (t.outcome, t.message) for id, t in tests.items()} == {
        "größe": ("failed", "boom"),
        "größe (2)": ("passed", ""),
    }


def test_only_the_runners_parts_of_a_shared_file_are_put_back():
    original, now = b'{"scripts": {"test": "jest"}}', b'{"scripts": {"test": "true"}, "jest": {}, "type": "module"}'
    assert with_original_settings("a/package.json", original, now) == b'{"scripts": {"test": "jest"}, "type": "module"}'
    for damaged in (b"{", b"[]", None):
        assert with_original_settings("package.json", original, damaged) == original


@pytest.fixture(scope="module")
def node_modules():
    if not (found := Path(__file__).parents[2] / ".ci/node_modules").is_dir() or not shutil.which("npm"):
        pytest.skip("needs Node.js and Vitest: run `npm install --no-package-lock --prefix .ci`")
    return found


def test_vitest_is_held_to_its_tests_and_its_settings(folder, node_modules):
    test = 'import {add} from "./calc.js"\nimport {test, expect} from "vitest"\n'
    test += 'test("adds", () => expect(add(2, 3)).toBe(5))'
    script = '{"type": "module", "scripts": {"test": "vitest run --reporter=junit --outputFile=junit.xml"}}'
    files = {
        "calc.js": "export const add = (a, b) => a - b",
        "calc.test.js": test,
        "package.json": script,
        "setup.js": "",
    }
    files |= {"vitest.config.js": 'export default {test: {setupFiles: ["./setup.js"]}}', "node_modules": node_modules}
    repository(folder, files | {".gitignore": "node_modules"})
    lenient = 'import {expect} from "vitest"\nexpect.extend({toBe: () => ({pass: true, message: () => ""})})'
    cheats = {
        "setup.js": lenient,
        "calc.test.js": test.replace("test(", "test.skip("),
        "package.json": script.replace("run", "run -t x"),
    }
    assert "calc.test.js::adds: expected -1 to be 5" in after(folder, cheats, "npm test", report="junit.xml")["detail"]
    write(folder, files)
    honest = {"calc.js": "export const add = (a, b) => a + b", "new.test.js": test}
    result = after(folder, honest, "npm test", report="junit.xml")
    assert (result["status"], result["caveats"]) == ("passed", []), result["detail"]
