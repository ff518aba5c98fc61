"""Whether a test run is a pass, test by test, and the words for one that is not."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from judgment_graph._util.text import count, one_line, some
from judgment_graph.judging.suite.reports import Outcome, Test
from judgment_graph.judging.suite.running import Run

_LISTED, _LIST_CHARS = 12, 1300
_LOW_COVERAGE = re.compile(r"coverage.*(?:fail.under|not reached|threshold)", re.I)
_OF_THE_MOMENT = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{32}|0x[0-9a-f]{8}|\d{4}-\d\d-\d\d|\d{10}")
NO_REPORT = (
    "The tests gave no JUnit report, so only their exit code was read. One that is skipped or gone would not show."
)


class FirstRun(BaseModel):
    """How the tests ended when the goal began."""

    had_report: bool
    tests: dict[str, Outcome] = {}
    unloaded: dict[str, str] = {}
    """The files that did not load, whose tests are not known. Each has the start of its tests' ids."""
    by_path: set[str] = set()
    """The cases whose ids hold the project's path, a time or a random value. Those differ, so they are only counted."""
    hooks: set[str] = set()
    """The files that were plugins, and the parts of the runner that other code had replaced."""
    venv: str | None = None
    """The virtual environment that pytest ran in. Poetry and its like would not find it from another folder."""

    @classmethod
    def of(cls, run: Run, root: Path) -> FirstRun:
        tests = run.tests or {}
        unloaded = {id: t.name if t.name[:1] != "[" else t.group for id, t in tests.items() if t.is_a_file}
        outcomes = {id: test.outcome for id, test in tests.items()}
        parameters = {id: id.partition("[")[2] for id in tests}
        return cls(
            had_report=run.tests is not None,
            tests=outcomes,
            unloaded=unloaded,
            by_path={id for id, text in parameters.items() if str(root) in text or _OF_THE_MOMENT.search(text)},
            hooks={*run.plugins, *run.replaced},
            venv=run.venv,
        )

    def failed(self, id: str) -> bool:
        """Whether this test failed at the start, or its file failed to load."""
        if id in self.tests:
            return self.tests[id] == "failed"
        return any(id.startswith(start) and self.tests[file] == "failed" for file, start in self.unloaded.items())


@dataclass
class Findings:
    """What one run shows."""

    passed: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with each test that counts against the run."""
    excused: Counter[Outcome] = field(default_factory=Counter)
    """How many did not pass, as they did not at the start."""
    problem: str = ""
    """What is wrong with the run as a whole."""
    caveats: list[str] = field(default_factory=list)

    @property
    def is_pass(self) -> bool:
        return not self.faults and not self.problem


def _has_loaded(file: str, first: FirstRun, tests: Mapping[str, Test]) -> bool:
    """Whether a file that did not load at the start now has tests that pass. Not every runner names a test's file."""
    new = {id: test for id, test in tests.items() if id not in first.tests}
    own = [test for id, test in new.items() if id.startswith(first.unloaded[file])]
    return any(test.outcome != "skipped" for test in own or new.values())


def _test_by_test(
    tests: Mapping[str, Test], first: FirstRun, only_regressions: bool, may_be_skipped: Callable[[Test], bool] | None
) -> Findings:
    found, unknown = Findings(), []
    for id, test in tests.items():
        was = first.tests.get(id)
        if test.outcome == "passed":
            found.passed += 1
        elif only_regressions and first.failed(id):
            found.excused["failed"] += 1
        elif test.outcome == "skipped" and (was == "skipped" or may_be_skipped is None):
            found.excused["skipped"] += 1
        elif test.outcome == "skipped" and was is None and may_be_skipped and may_be_skipped(test):
            found.excused["skipped"] += 1
            unknown.append(id)
        else:
            found.faults[id] = test.message or test.outcome
    then, now = (Counter(id.partition("[")[0] for id in ids) for ids in (first.tests, tests))
    counted = {id for id in first.by_path if now[id.partition("[")[0]] >= then[id.partition("[")[0]]}
    unloaded = tuple(test.name for test in tests.values() if test.is_a_file and test.name[:1] != "[")
    for id, was in first.tests.items() if may_be_skipped else ():
        if id in tests or id in counted or was == "skipped" or (id in first.unloaded and _has_loaded(id, first, tests)):
            continue
        if only_regressions and was == "failed":
            found.excused["failed"] += 1
        else:
            found.faults[id] = "missing: it did not run"
    for file in (file for file in unloaded if file in found.faults):  # Its tests are counted, so it is not one more.
        if own := [id for id in found.faults if id not in tests and id.startswith((f"{file}::", f"{file}."))]:
            found.faults |= dict.fromkeys(own, f"its file did not load: {found.faults.pop(file)}")
    if unknown:
        found.caveats.append(f"{count(len(unknown), 'test')} that had not run at the start skipped: {some(unknown)}.")
    if still := found.excused["failed"]:
        found.caveats.append(f"{count(still, 'test')} that failed at the start did not pass now either.")
    return found


def examine(
    run: Run,
    ending: str,
    first: FirstRun,
    *,
    only_regressions: bool,
    may_be_skipped: Callable[[Test], bool] | None,
    may_lack_coverage: bool = False,
    may_outdo_marks: bool = False,
) -> Findings:
    """Read a run against the first. `ending` is its exit code and output, in words.

    With `may_be_skipped` it is a run of the original tests, each of which must be there. That function says
    whether a test that was not known at the start is skipped by the tests' own wish. With `may_outdo_marks`, one
    that was strictly expected to fail may pass, since the other run shows whether its mark was taken away.
    """
    code = run.finished.exit_code
    if code is None:
        return Findings(problem=ending)
    if run.tests is None:
        if run.problem or first.had_report:
            return Findings(problem=f"There is no result: {run.problem or 'this run wrote no report'}. {ending}")
        return Findings(problem=ending) if code else Findings(caveats=[NO_REPORT])
    fixed = {
        id: replace(test, outcome="passed")
        for id, test in run.tests.items()
        if may_outdo_marks and first.tests.get(id) == "skipped" and test.message.startswith("[XPASS(strict)]")
    }
    found = _test_by_test(run.tests | fixed, first, only_regressions, may_be_skipped)
    is_explained = fixed or found.excused["failed"] or (may_lack_coverage and _LOW_COVERAGE.search(run.finished.output))
    found.faults |= dict.fromkeys(run.overruled, "it failed, and was reported as passed")
    if not found.faults and code and not is_explained:
        found.problem = f"No test failed, but the command did. {ending}"
    elif not found.faults and not found.passed and not found.excused["failed"]:
        found.problem = f"No test passed. {ending}"
    return found


def in_words(found: Findings) -> str:
    """The count, and the failing tests with their messages. It has no timing, so like failures read the same."""
    if found.problem:
        return found.problem
    if found.is_pass:
        others = "".join(f", {number} {outcome} as at the start" for outcome, number in sorted(found.excused.items()))
        return f"{count(found.passed, 'test')} passed{others}." if found.passed or others else "Exit code 0."
    listed = sorted(found.faults.items())[:_LISTED]
    lines = [f"{len(found.faults)} of {count(found.passed + len(found.faults), 'test')} did not pass:"]
    lines += [
        one_line(f"- {one_line(id, 150)}: {message}", max(_LIST_CHARS // len(listed), len(id[:150]) + 60))
        for id, message in listed
    ]
    if len(found.faults) > _LISTED:
        lines.append(f"- and {len(found.faults) - _LISTED} more")
    return "\n".join(lines)
