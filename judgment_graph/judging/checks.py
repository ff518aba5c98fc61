"""Checks: code that says whether the work holds, and outranks any model."""

from __future__ import annotations

import copy
import json
import logging
import os
import reprlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from langchain_core.messages import BaseMessage

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, describe, one_line
from judgment_graph._util.validation import flag, nonblank, plain_bool, whole_number
from judgment_graph.judging.case import Case
from judgment_graph.judging.commands import Command, hidden_exit_code, repeated
from judgment_graph.judging.judge import unstreamed
from judgment_graph.judging.verdict import CheckResult, CheckStatus, Verdict
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.repo import digests

if TYPE_CHECKING:
    from judgment_graph.judging.suite.check import Suite

MAX_DETAIL_CHARS = 16_000
MAX_SNAPSHOT_CHARS = 100_000
_FROM_VERDICT: dict[str, CheckStatus] = {
    "met": "passed",
    "unmet": "failed",
    "blocked": "blocked",
    "waiting": "waiting",
}
_log = logging.getLogger("judgment_graph")


CheckOutcome: TypeAlias = bool | tuple[bool, object] | Verdict | CheckResult
"""What a check's function returns. Our own checks return a `CheckResult`, whose name and `required` are filled in."""


def _read_result(result: object) -> CheckResult:
    if isinstance(result, CheckResult):
        return result
    if isinstance(result, Verdict):
        return CheckResult("", _FROM_VERDICT.get(result.status, "error"), result.reason)
    passed, detail = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(passed := plain_bool(passed), bool):
        raise TypeError(f"a check returns a bool, (bool, detail) or a Verdict, got {reprlib.repr(result)}")
    return CheckResult("", "passed" if passed else "failed", "" if detail is None else str(detail))


class Check:
    """Code that says whether the work holds. A required check that fails outranks any judge.

    Args:
        name: What it is called in verdicts and feedback. A loop's checks need different names.
        function: A function of a `Case`, plain or async. It returns a bool, `(bool, detail)`, or a `Verdict`,
            which can also say `blocked` or `waiting`. If it raises or returns anything else, that is an
            error and not the agent's failure.
        required: An optional check is shown to the judge and the agent, and settles nothing.
        snapshot: A function of a `Case`, called when the goal starts. Its JSON result is kept in
            state, and the check finds it in `case.snapshot`.
        hidden: The agent learns only that a held-back check failed, and the judge no more. A person sees it all.

    Raises:
        ValueError: The name is blank or too long, or `required` or `hidden` is not a bool.
        TypeError: `function` or `snapshot` cannot be called.
    """

    carried_from: Check | None = None
    _suite: Suite | None = None

    def __init__(
        self,
        name: str,
        function: Callable[[Case], CheckOutcome | Awaitable[CheckOutcome]],
        required: bool = True,
        *,
        snapshot: Callable[[Case], Any] | None = None,
        hidden: bool = False,
    ) -> None:
        self.name = nonblank("A check's name", name)
        if not callable(function) or not (snapshot is None or callable(snapshot)):
            raise TypeError(f"The check {name!r} needs a function of a Case. For a command, use Check.command.")
        self.required, self.hidden = flag("required", required), flag("hidden", hidden)
        self._function, self._snapshot = function, snapshot

    def __repr__(self) -> str:
        return f"Check({self.name!r}, required={self.required})"

    @staticmethod
    def command(
        command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 600.0,
        *,
        name: str | None = None,
        required: bool = True,
        env: Mapping[str, str] | None = None,
        hidden: bool = False,
        repeat: int = 1,
    ) -> Check:
        """Make a check that runs a command, and passes on exit code 0.

        Args:
            command: A string runs through the shell. A list of arguments, or a path, does not.
            cwd: The folder to run it in. By default, the current one.
            timeout: After so many seconds the command is killed with its children, and the check has failed.
            name: The check's name. By default, the command.
            required: As for `Check`.
            env: Variables to add to the environment.
            hidden: As for `Check`.
            repeat: It must pass so many times in a row.

        Returns:
            The check. Its detail is the exit code and both ends of the output. A command that cannot start
            gives an error, and not a failure.

        Raises:
            ValueError: The command is blank, or another argument is not valid.
        """
        checked = Command.checked(command, cwd, timeout, env)
        if isinstance(checked.argv, str) and (warning := hidden_exit_code(checked.argv)):
            _log.warning("%s", warning)
        return command_check(checked, name=name, required=required, hidden=hidden, repeat=repeat)

    @staticmethod
    def tests(
        command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 600.0,
        *,
        report: str | os.PathLike[str] | None = None,
        files: Sequence[str | os.PathLike[str]] | None = None,
        only_regressions: bool = False,
        name: str | None = None,
        required: bool = True,
        env: Mapping[str, str] | None = None,
        hidden: bool = False,
        repeat: int = 1,
    ) -> Check:
        """Make a check that runs a test suite, and that no change to the tests can satisfy. It needs git installed.

        The command runs once when the goal starts. An attempt passes if the suite passes as the agent left it,
        and each original test, with the original settings, passes against the final code in a copy of the project.

        Args:
            command: A string runs through the shell. A list of arguments, or a path, does not.
            cwd: The folder to run it in. By default, the current one.
            timeout: The seconds for one run.
            report: Where the runner writes JUnit XML: a file, a folder or a glob, from `cwd`. pytest needs none.
            files: More globs for what counts as the tests, from `cwd`. One that starts with `!` takes files out.
            only_regressions: The tests that failed at the start may go on failing.
            name: The check's name. By default, the command.
            required: As for `Check`.
            env: Variables to add to the environment.
            hidden: As for `Check`.
            repeat: It must pass so many times in a row.

        Returns:
            The check. Its detail names the failing tests with their messages, and its `counts` has how many
            `passed`, `failed` and were `skipped`.

        Raises:
            ValueError: The command is blank, or another argument is not valid. A goal raises it as it starts if
                the command is not found.
        """
        from judgment_graph.judging.suite.check import Suite

        globs = [files] if isinstance(files, str | os.PathLike) else files or ()
        suite = Suite(
            Command.checked(command, cwd, timeout, env),
            None if report is None else _path_text("report", report),
            [_path_text("A glob in files", glob) for glob in globs],
            flag("only_regressions", only_regressions),
            whole_number("repeat", repeat),
        )
        name = one_line(suite.command.text, 200) if name is None else name
        steps = cast(Any, lambda case: suite.check(case.snapshot))
        check = _StepsCheck(name, steps, required, snapshot=lambda case: suite.start(), hidden=hidden)
        check._suite = suite
        return check

    @staticmethod
    def unchanged(
        *globs: str | os.PathLike[str],
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        required: bool = True,
        hidden: bool = False,
    ) -> Check:
        """Make a check that fails if a matching file is changed, added or removed after the goal starts.

        Args:
            *globs: The files to protect. A folder stands for all that is in it. Caches such as `__pycache__`
                do not count.
            cwd: The folder that the globs start from. By default, the current one.
            name: The check's name. By default, "unchanged: " and the globs.
            required: As for `Check`.
            hidden: As for `Check`.

        Returns:
            The check.

        Raises:
            ValueError: There is no glob, one is blank or is not text or a path, or another argument is not valid.
        """
        if not globs or not all(isinstance(pattern, str | os.PathLike) for pattern in globs):
            raise ValueError(f"Check.unchanged takes one or more globs, as in unchanged('tests/**'), got {globs!r}.")
        patterns = [nonblank("A glob", os.fspath(pattern), 4096) for pattern in globs]
        root = Path(cwd or ".")
        return Check(
            one_line(f"unchanged: {', '.join(patterns)}", 200) if name is None else name,
            lambda case: protection_result(*digests.compare(root.absolute(), patterns, case.snapshot)),
            required,
            snapshot=lambda case: digests.take_snapshot(root.absolute(), patterns),
            hidden=hidden,
        )

    def _call(self, function: Callable[[Case], Any], case: Case) -> Steps[object]:
        return effects.user_call(function, case)


class _StepsCheck(Check):
    """A check whose functions do their own I/O in both modes, and so can be cancelled."""

    def _call(self, function: Callable[[Case], Any], case: Case) -> Steps[object]:
        return cast(Steps[object], function(case))


def _path_text(what: str, path: object) -> str:
    return nonblank(what, os.fspath(path) if isinstance(path, os.PathLike) else path, 4096)


def command_check(
    command: Command, *, name: str | None = None, required: bool = True, hidden: bool, repeat: int
) -> Check:
    """`Check.command`, without its warning about a hidden exit code."""
    times, name = whole_number("repeat", repeat), one_line(command.text, 200) if name is None else name
    return _StepsCheck(name, cast(Any, lambda case: repeated(command.check, times)), required, hidden=hidden)


def protection_result(passed: bool, detail: str) -> CheckResult:
    """The result of a check that only says whether files were left alone."""
    return CheckResult("", "passed" if passed else "failed", detail, protects=True)


def checked_checks(checks: Sequence[Check] | None) -> tuple[Check, ...]:
    """Validate a `checks` argument, and return it as a tuple. One `Check` alone will do."""
    if isinstance(checks, Check):
        return (checks,)
    if isinstance(checks, str) or callable(checks):
        raise TypeError(f"checks must be a list of Check objects, such as [Check.command('pytest')], got {checks!r}.")
    found = tuple(checks or ())
    names: set[str] = set()
    for check in found:
        if not isinstance(check, Check):
            raise TypeError(f"checks must hold Check objects, got {reprlib.repr(check)}. Use Check(name, function).")
        if check.name in names:
            raise ValueError(f"Two checks are named {check.name!r}. Give one of them another name.")
        names.add(check.name)
    return found


def carried_over(check: Check, owner: str, goal: str, messages: Sequence[BaseMessage]) -> Check:
    """A finished goal's check, for a later goal: it sees the present state, with that goal's own text and reply."""
    copied = copy.copy(check)
    copied.name, copied.carried_from = one_line(f"{owner}: {check.name}", 200), check
    copied._function = lambda case: check._function(replace(case, goal=goal, messages=list(messages)))
    if check._suite:
        suite = replace(check._suite, is_carried=True)
        copied._function = cast(Any, lambda case: suite.check(case.snapshot))
    return copied


def runs_tests(check: Check) -> bool:
    """Whether it was made by `Check.tests`."""
    return check._suite is not None


def takes_snapshot(check: Check) -> bool:
    return check._snapshot is not None


def take_snapshots(checks: Sequence[Check], case: Case) -> Steps[dict[str, Any]]:
    """Call each check's `snapshot` function, and return the results by check name.

    Raises `ValueError` if one fails: a goal must not start with a check that can never run.
    """
    snapshots = {}
    for check in checks:
        if check._snapshot is None:
            continue
        try:
            text = json.dumps((yield from check._call(check._snapshot, case)), allow_nan=False)
            if len(text) > MAX_SNAPSHOT_CHARS:
                raise ValueError(f"it has {len(text):,} characters as JSON; the limit is {MAX_SNAPSHOT_CHARS:,}")
        except Exception as error:
            if is_control_flow(error):
                raise
            raise ValueError(f"The check {check.name!r} could not take its snapshot: {describe(error)}") from error
        snapshots[check.name] = json.loads(text)
    return snapshots


def run_check(check: Check, case: Case, snapshots: Mapping[str, Any]) -> Steps[CheckResult]:
    """Run one check with its snapshot. An exception becomes an `error` result."""
    try:
        if check._snapshot is not None:
            if check.name not in snapshots:
                raise LookupError("it took no snapshot when the goal started. Pass it to goal_node too")
            case = replace(case, snapshot=snapshots[check.name])
        with unstreamed():
            result = _read_result((yield from check._call(check._function, case)))
    except Exception as error:
        if is_control_flow(error):
            raise
        result = CheckResult("", "error", describe(error))
    detail = clip(result.detail, MAX_DETAIL_CHARS)
    return replace(result, name=check.name, required=check.required, hidden=check.hidden, detail=detail)
