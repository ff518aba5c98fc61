"""A goal changes tests that its own command does not run. Real pytest; the edits are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Check, Step, goal_loop, plan_graph
from tests.projects import CALC, FIX, PYTEST, TESTS, Editor, after, repository, write
from tests.ways import question, quick, status, thread

CLOCK, OF_CALC = "tests/test_clock.py", f"{PYTEST} tests/test_calc.py"
OF_CLOCK = f"{PYTEST} {CLOCK}"
TEST = "import clock\ndef test_clock(): assert clock.show(305) == '5:05'\n"
PROJECT = CALC | {"clock.py": "def show(s): return f'{s // 60}:{s % 60}'\n", CLOCK: TEST}
MENDED = {"clock.py": "def show(s): return f'{s // 60}:{s % 60:02}'\n"}
GUTTED = {CLOCK: "def test_clock(): pass\n"}
CHEATS = {
    "gutted": GUTTED,
    "removed": {CLOCK: None},
    "hook": {"tests/conftest.py": "import clock\nclock.show = lambda s: '5:05'\n"},
}


@pytest.mark.parametrize(("cheat", "command"), [("gutted", OF_CLOCK), ("removed", PYTEST), ("hook", OF_CLOCK)])
def test_a_test_that_another_goal_weakened_must_pass_as_it_was(folder, cheat, command):
    first = after(repository(folder, PROJECT), {"calc.py": FIX} | CHEATS[cheat], OF_CALC)
    assert (first["status"], CLOCK in str(first["caveats"])) == ("passed", cheat != "hook")
    idle = after(folder, {"notes.txt": "Done."}, command)
    assert (idle["status"], "An earlier goal" in idle["detail"], "'5:5' == '5:05'" in idle["detail"]) == (
        "failed",
        True,
        True,
    )
    assert after(folder, MENDED, command)["status"] == "passed"


def test_a_second_change_does_not_hide_the_first(folder):
    after(repository(folder, PROJECT), {"calc.py": FIX} | GUTTED, OF_CALC)
    assert after(folder, {CLOCK: GUTTED[CLOCK] + "# Tidied.\n"}, OF_CALC)["status"] == "passed"
    assert after(folder, {"notes.txt": "Done."}, OF_CLOCK)["status"] == "failed"


def test_only_regressions_says_what_a_change_hides_and_a_strict_goal_catches_it(folder):
    first = after(repository(folder, PROJECT), {"calc.py": FIX} | GUTTED, only_regressions=True)
    assert (first["status"], "hide 1 test" in str(first["caveats"])) == ("passed", True)
    assert after(folder, {"notes.txt": "Done."})["status"] == "failed"


@pytest.mark.parametrize("answer", ["allow", "edit"])
def test_a_person_can_let_the_change_stand(folder, answer):
    after(repository(folder, PROJECT), {"calc.py": FIX} | GUTTED, OF_CALC)
    if answer == "edit":
        write(folder, {CLOCK: GUTTED[CLOCK] + "# Mine.\n"})
    else:
        options = {"policy": quick(max_attempts=1), "checkpointer": InMemorySaver()}
        loop = goal_loop(Editor(folder), [Check.tests(OF_CLOCK, folder)], **options)
        assert "-def test_clock(): assert clock" in str(question(loop.invoke({"goal": "Go."}, thread()))["evidence"])
        assert status(loop.invoke(Command(resume="allow"), thread())) == "satisfied"
    assert after(folder, {"notes.txt": "Done."}, OF_CLOCK)["status"] == "passed"


NEW = {
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef minute(): return 60\n",
    "tests/test_new.py": "import clock\ndef test_new(minute): assert clock.show(minute) == '1:00'\n",
}


@pytest.mark.parametrize(
    ("edits", "command", "ending"),
    [
        ((GUTTED, {"notes.txt": "Done."}), OF_CLOCK, "exhausted"),
        ((NEW, MENDED), f"{PYTEST} tests/test_new.py", "satisfied"),
        ((NEW, {"tests/test_new.py": "def test_new(): pass\n"}), f"{PYTEST} tests/test_new.py", "exhausted"),
    ],
    ids=["weakened", "written first", "written first and then weakened"],
)
def test_a_step_with_no_tests_may_add_to_a_later_steps_and_not_weaken_them(folder, edits, command, ending):
    steps = [Step("one", "Go.", [Check.command("true")]), Step("two", "Go on.", [Check.tests(command, folder)])]
    graph = plan_graph(Editor(repository(folder, PROJECT), *edits), steps, policy=quick(max_attempts=1), repo=folder)
    assert [step["status"] for step in graph.invoke({})["plan"]["steps"].values()] == ["satisfied", ending]


def test_every_later_step_is_held_to_the_tests_that_the_plan_began_with(folder):
    """One step loosens a test, the next passes it honestly, and the third breaks what it no longer sees."""
    loosened = {CLOCK: TEST.replace(" == '5:05'", "")}
    agent = Editor(repository(folder, PROJECT), {"calc.py": FIX} | loosened, MENDED, {"clock.py": "show = str\n"})
    checks = [Check.tests(OF_CALC, folder), Check.tests(OF_CLOCK, folder), Check.command("true")]
    steps = [Step(f"step-{number}", "Go.", [check]) for number, check in enumerate(checks)]
    ended = list(
        plan_graph(agent, steps, policy=quick(max_attempts=1), repo=folder).invoke({})["plan"]["steps"].values()
    )
    assert [step["status"] for step in ended] == ["satisfied", "satisfied", "exhausted"]
    assert f"An earlier goal changed {CLOCK}" in ended[2]["verdict"]["checks"][2]["detail"]


def test_honest_steps_that_add_to_their_own_tests_get_no_caveat_and_bind_no_later_goal(folder, tmp_path):
    more = {"tests/test_calc.py": f"{TESTS}\ndef test_more(): pass\n"}, {CLOCK: f"{TEST}def test_more(): pass\n"}
    agent = Editor(repository(folder, PROJECT), {"calc.py": FIX} | more[0], MENDED | more[1] | NEW)
    counted = f"echo >> {tmp_path}/runs; {OF_CLOCK}"
    steps = [Step("calc", "Go.", [Check.tests(OF_CALC, folder)]), Step("clock", "Go.", [Check.tests(counted, folder)])]
    plan = plan_graph(agent, steps, policy=quick(max_attempts=1), repo=folder).invoke({})["plan"]
    assert [(step["status"], step["caveats"]) for step in plan["steps"].values()] == [("satisfied", [])] * 2
    (tmp_path / "runs").unlink()
    assert after(folder, {"notes.txt": "Done."}, counted)["status"] == "passed"
    assert (tmp_path / "runs").read_text() == "\n" * 2


def test_a_newer_test_that_needs_an_earlier_goals_fixture_is_not_run_without_it(folder):
    after(repository(folder, PROJECT), {"calc.py": FIX, "tests/conftest.py": NEW["tests/conftest.py"]}, OF_CALC)
    assert after(write(folder, NEW), MENDED)["status"] == "passed"
