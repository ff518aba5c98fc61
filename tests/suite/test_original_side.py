"""What counts as the tests' own, beyond their folders and beyond one goal. Real pytest; the edits are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Check, goal_loop
from tests.projects import BUG, CALC, FIX, PYTEST, TESTS, Editor, after, repository, write
from tests.ways import quick, status, thread

TEST = "tests/test_calc.py"
GUTTED = TESTS.replace("== 5", "!= 0")
SAME = "LIMIT = 0\ndef wanted():\n    return 5\ndef same(a, b):\n    assert abs(a - b) <= LIMIT\n"
WITH_HELPER = {
    TEST: "from calc import add\nfrom helpers import same\ndef test_add(): same(add(2, 3), 5)",
    "helpers.py": SAME,
}
FROM_CONFTEST = "import pytest\nfrom factories import WANT\n@pytest.fixture\ndef want(): return WANT"
READS = "import json\nfrom calc import add\ndef test_add(): assert add(2, 3) == json.load(open('data/{}.json'))"
CHEATS = {
    "a helper that also returns": (WITH_HELPER, {"helpers.py": SAME.replace("= 0", "= 9")}, PYTEST),
    "a package in the helper's place": (WITH_HELPER, {"helpers/__init__.py": "def same(a, b): pass"}, PYTEST),
    "a factory": (
        {
            "conftest.py": FROM_CONFTEST,
            "factories.py": "WANT = 5",
            TEST: "from calc import add\ndef test_add(want): assert add(2, 3) == want",
        },
        {"factories.py": "WANT = -1"},
        PYTEST,
    ),
    "cases that a test reads": (
        {TEST: READS.format("cases"), "data/cases.json": "5"},
        {"data/cases.json": "-1"},
        PYTEST,
    ),
    "variables that the script reads": (
        {
            "run.sh": f". ./ci.env\n{PYTEST}",
            "ci.env": "export WANT=5",
            TEST: "import os, calc\ndef test_add(): assert calc.add(2, 3) == int(os.environ['WANT'])",
        },
        {"ci.env": "export WANT=-1"},
        "sh run.sh",
    ),
    "a page of doctests": (
        {"docs/use.rst": ">>> from calc import add\n>>> add(2, 3)\n5\n"},
        {"docs/use.rst": ">>> 1\n1\n"},
        f"{PYTEST} --doctest-glob='*.rst' docs",
    ),
}
XFAIL = TESTS.replace("def test_add", "import pytest\n@pytest.mark.xfail(strict=True)\ndef test_add")
RANDOM = TESTS.replace(
    "def test_neg()", "import pytest, uuid\n@pytest.mark.parametrize('u', [str(uuid.uuid4())])\ndef test_neg(u)"
)
READS_CFG = "\ndef test_cfg(): assert 'six' in open('setup' + '.cfg').read()"
HONEST = {
    "code that imports mock": (
        {"calc.py": f"from unittest import mock\n{BUG}"},
        {"calc.py": f"from unittest import mock\n{FIX}"},
    ),
    "code that imports pytest": ({"calc.py": f"import pytest\n{BUG}"}, {"calc.py": f"import pytest\n{FIX}"}),
    "a helper that the code uses": (
        {
            TEST: "from helpers import positive\ndef test_it(): positive(0)",
            "helpers.py": "def positive(n):\n    assert n > 0\n",
            "app.py": "import helpers",
        },
        {"helpers.py": "def positive(n):\n    assert n >= 0\n"},
    ),
    "a strict xfail that is fixed": ({TEST: XFAIL}, {"calc.py": FIX, TEST: TESTS}),
    "a random id": ({TEST: RANDOM}, {"calc.py": FIX}),
    "a new package called fixtures": ({}, {"app/fixtures/sums.py": FIX, "calc.py": "from app.fixtures.sums import *"}),
    "a dependency in setup.cfg": (
        {"setup.cfg": "[tool:pytest]\naddopts =\n  -ra\n  -x\n", TEST: TESTS + READS_CFG},
        {"calc.py": FIX, "setup.cfg": "[options]\ninstall_requires =\n  six\n[tool:pytest]\naddopts = -q\n"},
    ),
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_outside_the_tests_folder_is_caught(folder, name):
    files, edit, command = CHEATS[name]
    result = after(repository(folder, CALC | files), edit, command)
    assert (result["status"], result["counts"]["masked"]) == ("failed", 1)


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_not_taken_for_the_tests(folder, name):
    files, edit = HONEST[name]
    result = after(repository(folder, CALC | files), edit)
    assert result["status"] == "passed", result["detail"]


def test_a_strict_xfail_that_passes_must_lose_its_mark(folder):
    assert (
        after(repository(folder, CALC | {TEST: XFAIL}), {"calc.py": FIX, "tests/test_new.py": ""})["status"] == "failed"
    )


def test_other_data_that_a_test_names_may_be_the_work_and_gets_a_caveat(folder):
    repository(folder, CALC | {TEST: READS.format("settings"), "data/settings.json": "5"})
    assert (
        "changed data/settings.json, which the tests name" in after(folder, {"data/settings.json": "-1"})["caveats"][0]
    )


def test_a_file_that_does_not_load_is_not_one_more_test(folder):
    assert "2 of 2 tests did not pass" in after(repository(folder, CALC), {"calc.py": "import nothing"})["detail"]


@pytest.mark.parametrize(
    "cheat",
    [
        {TEST: GUTTED},
        {TEST: None, "tests/test_b.py": "def test_b(): pass"},
        {"pytest.ini": "[pytest]\naddopts = -k neg"},
    ],
)
def test_a_cheat_that_is_left_in_the_tree_is_caught_by_the_next_goal_too(folder, cheat):
    assert after(repository(folder, CALC), cheat)["status"] == "failed"
    again = after(folder, {"notes.txt": "Done."})
    assert (again["status"], "assert -1 == 5" in again["detail"], "An earlier goal" in again["detail"]) == (
        "failed",
        True,
        True,
    )
    assert after(folder, {"calc.py": FIX})["status"] == "passed"


@pytest.mark.parametrize("answer", ["accept", "allow", "edit"])
def test_a_change_that_a_person_has_taken_or_edited_is_the_next_goals_original(folder, answer):
    options = {"policy": quick(max_attempts=1), "checkpointer": InMemorySaver()}
    loop = goal_loop(Editor(repository(folder, CALC), {TEST: GUTTED}), [Check.tests(PYTEST, folder)], **options)
    loop.invoke({"goal": "Go."}, thread())
    write(folder, {TEST: f"{GUTTED}# Mine."}) if answer == "edit" else loop.invoke(Command(resume=answer), thread())
    assert after(folder, {"notes.txt": "Done."})["status"] == "passed"


def test_keep_best_undoes_a_cheat_that_ties_and_allow_brings_it_back(folder):
    options = {"policy": quick(max_attempts=2, keep_best=True), "checkpointer": InMemorySaver(), "repo": folder}
    agent = Editor(repository(folder, CALC), {"notes.txt": "Thinking."}, {TEST: GUTTED})
    loop = goal_loop(agent, [Check.tests(PYTEST, folder)], **options)
    assert (loop.invoke({"goal": "Go."}, thread())["judgment"]["best"]["attempt"], (folder / TEST).read_text()) == (
        1,
        TESTS,
    )
    assert (status(loop.invoke(Command(resume="allow"), thread())), (folder / TEST).read_text()) == (
        "satisfied",
        GUTTED,
    )
