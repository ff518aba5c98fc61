"""A check's command: its arguments, running it, and how it ended."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from judgment_graph._util.effects import Steps
from judgment_graph._util.process import Finished, run_command
from judgment_graph._util.text import one_line
from judgment_graph._util.validation import duration
from judgment_graph.judging.verdict import CheckResult

PathLike: TypeAlias = str | os.PathLike[str]
_SHELL_CANNOT_START = (126, 127)
_ALWAYS_SUCCEED = {"tail", "head", "tee", "cat", "sort", "uniq", "less", "more", "cut", "tr", "wc", "true", "echo", ":"}


def shell_words(line: str) -> Iterator[str]:
    """The words and operators of a line for the shell, as far as its quotes are closed."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        yield from lexer
    except ValueError:
        return


def hidden_exit_code(command: str) -> str | None:
    """A warning if the shell would give the exit code of a last step that succeeds whatever came before."""
    words = list(shell_words(command))
    joints = [n for n, word in enumerate(words[:-1]) if word in ("|", "|&", "||", ";", "&&")]
    if not joints or words[joints[-1]] == "&&" or re.search(r"pipefail|\bset -\w*e|\bexit\b", command):
        return None
    if (last := os.path.basename(words[joints[-1] + 1])) not in _ALWAYS_SUCCEED:
        return None
    return (
        f"The check {one_line(command, 200)!r} ends with `{words[joints[-1]]} {last}`, so it passes even if what "
        "comes before that fails. Leave that part out."
    )


@dataclass(frozen=True)
class Command:
    argv: str | list[str]
    """A string runs through the shell, and a list does not."""
    cwd: str | None
    timeout: float
    env: Mapping[str, str]

    @classmethod
    def checked(
        cls, command: PathLike | Sequence[PathLike], cwd: PathLike | None, timeout: float, env: Mapping[str, str] | None
    ) -> Command:
        command = [command] if isinstance(command, os.PathLike) else command
        argv = command if isinstance(command, str) else [os.fspath(part) for part in command]
        if not argv or not "".join(argv).strip():
            raise ValueError("The command is blank.")
        return cls(argv, None if cwd is None else os.fspath(cwd), duration("timeout", timeout), env or {})

    @property
    def text(self) -> str:
        return self.argv if isinstance(self.argv, str) else shlex.join(self.argv)

    def rewritten(self, change: Callable[[str], str], *, only_words: bool = False) -> Command:
        """The command with a change to its words, and unless `only_words` to every variable that it would get."""
        argv = change(self.argv) if isinstance(self.argv, str) else list(map(change, self.argv))
        inherited = {} if only_words else os.environ | dict(self.env)
        changed = {name: new for name, value in inherited.items() if (new := change(value)) != value}
        return replace(self, argv=argv, env={**self.env, **changed})

    def run(self, env: Mapping[str, str] | None = None) -> Steps[Finished]:
        return run_command(self.argv, self.cwd, self.timeout, env or self.env or None)

    def could_not_start(self, finished: Finished) -> bool:
        return isinstance(self.argv, str) and finished.exit_code in _SHELL_CANNOT_START

    def ending(self, finished: Finished) -> str:
        """The exit code, and both ends of the output."""
        ending = f"Exit code {finished.exit_code}."
        if finished.exit_code is None:
            ending = f"Timed out after {self.timeout:g} s, and was killed."
        return f"{ending}\n{finished.output}".strip()

    def check(self) -> Steps[CheckResult]:
        """Run it as a check that passes on exit code 0."""
        finished = yield from self.run()
        if self.could_not_start(finished):
            return CheckResult("", "error", f"The command cannot start: {finished.output}")
        return CheckResult("", "passed" if finished.exit_code == 0 else "failed", self.ending(finished))


def repeated(once: Callable[[], Steps[CheckResult]], times: int) -> Steps[CheckResult]:
    """The first result that is no pass, or else the last of so many."""
    for number in range(1, times + 1):
        if not (result := (yield from once())).passed:
            flaky = f"It must pass {times} times in a row, and did not on run {number}. "
            return result if number == 1 else replace(result, detail=flaky + result.detail)
    return result
