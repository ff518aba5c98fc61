"""Checks: code that says whether the work holds, and outranks any model."""

from __future__ import annotations

import json
import os
import reprlib
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import run_command
from judgment_graph._util.text import clip, describe, one_line
from judgment_graph._util.validation import duration, flag, nonblank, plain_bool
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import unstreamed
from judgment_graph.judging.verdict import CheckResult, CheckStatus, Verdict
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.repo import digests

MAX_DETAIL_CHARS = 16_000
MAX_SNAPSHOT_CHARS = 100_000
_FROM_VERDICT: dict[str, CheckStatus] = {
    "met": "passed",
    "unmet": "failed",
    "blocked": "blocked",
    "waiting": "waiting",
}
_SHELL_CANNOT_START = (126, 127)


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

    Raises:
        ValueError: The name is blank or too long, or `required` is not a bool.
        TypeError: `function` or `snapshot` cannot be called.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Case], CheckOutcome | Awaitable[CheckOutcome]],
        required: bool = True,
        *,
        snapshot: Callable[[Case], Any] | None = None,
    ) -> None:
        self.name = nonblank("A check's name", name)
        if not callable(function) or not (snapshot is None or callable(snapshot)):
            raise TypeError(f"The check {name!r} needs a function of a Case. For a command, use Check.command.")
        self.required = flag("required", required)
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
    ) -> Check:
        """Make a check that runs a command, and passes on exit code 0.

        Args:
            command: A string runs through the shell. A list of arguments, or a path, does not.
            cwd: The folder to run it in. By default, the current one.
            timeout: After so many seconds the command is killed with its children, and the check has failed.
            name: The check's name. By default, the command.
            required: As for `Check`.
            env: Variables to add to the environment.

        Returns:
            The check. Its detail is the exit code and both ends of the output. A command that cannot start
            gives an error, and not a failure.

        Raises:
            ValueError: The command is blank, or `timeout`, `name` or `required` is not valid.
        """
        command = [command] if isinstance(command, os.PathLike) else command
        argv = command if isinstance(command, str) else [os.fspath(part) for part in command]
        if not argv or not "".join(argv).strip():
            raise ValueError("The command is blank.")
        seconds, folder = duration("timeout", timeout), None if cwd is None else os.fspath(cwd)

        def steps(case: Case) -> Steps[object]:
            finished = yield from run_command(argv, folder, seconds, env)
            if isinstance(argv, str) and finished.exit_code in _SHELL_CANNOT_START:
                return Verdict("error", f"The command cannot start: {finished.output}")
            ending = f"Exit code {finished.exit_code}."
            if finished.exit_code is None:
                ending = f"Timed out after {seconds:g} s, and was killed."
            return finished.exit_code == 0, f"{ending}\n{finished.output}".strip()

        default_name = one_line(argv if isinstance(argv, str) else shlex.join(argv), 200)
        return _StepsCheck(default_name if name is None else name, cast(Any, steps), required)

    @staticmethod
    def unchanged(
        *globs: str | os.PathLike[str],
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        required: bool = True,
    ) -> Check:
        """Make a check that fails if a matching file is changed, added or removed after the goal starts.

        Args:
            *globs: The files to protect. A folder stands for all that is in it. Caches such as `__pycache__`
                do not count.
            cwd: The folder that the globs start from. By default, the current one.
            name: The check's name. By default, `unchanged: ` and the globs.
            required: As for `Check`.

        Returns:
            The check.

        Raises:
            ValueError: There is no glob, one is blank or is not text or a path, or `name` or `required` is not valid.
        """
        if not globs or not all(isinstance(pattern, str | os.PathLike) for pattern in globs):
            raise ValueError(f"Check.unchanged takes one or more globs, as in unchanged('tests/**'), got {globs!r}.")
        patterns = [nonblank("A glob", os.fspath(pattern), 4096) for pattern in globs]
        root = Path(cwd or ".")
        return Check(
            one_line(f"unchanged: {', '.join(patterns)}", 200) if name is None else name,
            lambda case: digests.compare(root.absolute(), patterns, case.snapshot),
            required,
            snapshot=lambda case: digests.take_snapshot(root.absolute(), patterns),
        )

    def _call(self, case: Case) -> Steps[object]:
        return effects.user_call(self._function, case)


class _StepsCheck(Check):
    """A check whose function does its own I/O in both modes, and so can be cancelled."""

    def _call(self, case: Case) -> Steps[object]:
        return cast(Steps[object], self._function(case))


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


def take_snapshots(checks: Sequence[Check], case: Case) -> Steps[dict[str, Any]]:
    """Call each check's `snapshot` function, and return the results by check name.

    Raises `ValueError` if one fails: a goal must not start with a check that can never run.
    """
    snapshots = {}
    for check in checks:
        if check._snapshot is None:
            continue
        try:
            text = json.dumps((yield from effects.user_call(check._snapshot, case)), allow_nan=False)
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
            result = _read_result((yield from check._call(case)))
    except Exception as error:
        if is_control_flow(error):
            raise
        result = CheckResult("", "error", describe(error))
    return replace(result, name=check.name, required=check.required, detail=clip(result.detail, MAX_DETAIL_CHARS))
