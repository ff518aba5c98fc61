"""Reading JUnit XML: how each test ended."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from junitparser import JUnitXml, JUnitXmlError, Skipped, TestCase

from judgment_graph._util.text import describe

Outcome = Literal["passed", "failed", "skipped"]
MAX_REPORT_BYTES = 200_000_000
_SKIPPED_AT = re.compile(r"""(?:\(['"])?(.+?\.py)(?:['"], |:)\d+[:,] """)
_LOAD_FAILURE = re.compile(r"\[\w+ failed\]|TestMain|Test execution failure.*")


@dataclass(frozen=True)
class Test:
    group: str
    """Its module, class or file, as the runner names it."""
    name: str
    outcome: Outcome
    message: str = ""
    skipped_at: str | None = None
    """The file in which it was skipped, where the runner says."""

    @property
    def is_a_file(self) -> bool:
        """Whether it stands for all the tests of a file or package, which did not load."""
        stands_in = self.group in ("", "Test suite failed to run") or _LOAD_FAILURE.fullmatch(self.name)
        return self.outcome != "passed" and bool(stands_in or (self.group == self.name and "." in self.name[-5:]))


def _read_case(case: TestCase, moved: str) -> Test:
    def plain(text: str | None) -> str:
        return (text or "").replace(moved, "").strip()

    group, name = plain(case.classname), plain(case.name)
    if not (results := sorted(case.result, key=lambda result: isinstance(result, Skipped))):
        return Test(group, name, "passed")
    message, text = plain(results[0].message), plain(results[0].text)
    if isinstance(results[0], Skipped):
        place = _SKIPPED_AT.match(text)
        why = "expected to fail" if results[0].type == "pytest.xfail" else "skipped"
        return Test(group, name, "skipped", f"{why} ({message})" if message else why, place and place[1])
    if message.lower() in ("", "collection failure", "failed"):
        lines = [line for line in text.splitlines() if not line.lstrip().startswith("at ")]
        message = "\n".join([line[1:] for line in lines if line.startswith("E ")] or lines) or message
    return Test(group, name, "failed", message)


def read_reports(paths: Iterable[Path], moved: str = "") -> dict[str, Test]:
    """The tests by id. `moved` is the folder under which a copy of the project ran, and is taken out of every text.

    Tests with one name are numbered. Raises `ValueError` for a file that is not JUnit XML.
    """
    tests: dict[str, Test] = {}
    times: dict[str, int] = {}
    for path in paths:
        try:
            if path.stat().st_size > MAX_REPORT_BYTES:
                raise ValueError(f"it is over {MAX_REPORT_BYTES // 10**6} MB")
            cases = [case for suite in JUnitXml.fromstring(path.read_bytes()) for case in suite]
        except (SyntaxError, ValueError, LookupError, JUnitXmlError) as error:
            raise ValueError(f"{path.name} is not JUnit XML ({describe(error, 200)})") from error
        for test in (_read_case(case, moved) for case in cases):
            id = test.name if test.group in ("", test.name) else f"{test.group}::{test.name}"
            times[id] = times.get(id, 0) + 1
            tests[id if times[id] == 1 else f"{id} ({times[id]})"] = test
    return tests
