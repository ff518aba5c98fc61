"""A command as the agent. It remembers nothing between attempts, so each prompt stands by itself."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import run_command
from judgment_graph._util.text import clip, encodable, fence
from judgment_graph._util.validation import duration
from judgment_graph.agents.base import Agent, Attempt, Output, StateAgent
from judgment_graph.agents.failures import failure_in_output
from judgment_graph.journal.events import CommandEnded, CommandOutput, CommandStarted
from judgment_graph.llm.errors import Refused
from judgment_graph.llm.messages import last_reply, origin_of
from judgment_graph.prompts import Prompts
from judgment_graph.repo.digests import file_times

PLACEHOLDER = "{prompt}"
FAILED_IDLY = "judgment_failed_idly"
"""On the reply of a command that failed and changed no file: its exit code."""
MAX_ARGUMENT_BYTES = 120_000
"""Linux takes 131,072 in one argument."""
_SHELL = re.compile(r"(?:a|ba|da|z|k|c|tc|fi|pw)?sh")
_LAST_OUTPUT_CHARS, _SAID = 2000, 5


def _takes_prompt(argument: str) -> bool:
    option, _, value = argument.rpartition("=")
    return value == PLACEHOLDER and (not option or (option.startswith("-") and " " not in option))


def check_command(command: Sequence[str], search_path: str) -> None:
    """Raise `ValueError` for a command that cannot start, or that would run its prompt as code."""
    if not command:
        raise ValueError(
            'There is no command. Put it after --, as in: judgment run "GOAL" --check "pytest" -- my-agent'
        )
    if shutil.which(command[0], path=search_path) is None:
        raise ValueError(f"The command {command[0]!r} is not found, or is not executable.")
    has_shell = any(_SHELL.fullmatch(os.path.basename(word)) for word in command)
    for before, argument in pairwise(command):
        is_script = has_shell and re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*|--?[Cc]ommand", before)
        if PLACEHOLDER in argument and (is_script or not _takes_prompt(argument)):
            raise ValueError(
                f"{PLACEHOLDER} must be a whole argument, or follow --option=. Inside {argument!r} it could be run as "
                f"code. With a shell, write: sh -c 'my-agent \"$1\"' sh {PLACEHOLDER}"
            )


def prompt_for(messages: Sequence[BaseMessage], protect: Sequence[str]) -> str:
    """The whole brief as one text: the goal, lessons, what people said, its last output and the feedback."""
    # A goal that came with a message of the user's has none of ours, and is stated in the brief.
    opened = max((n for n, m in enumerate(messages) if m.type == "human" and origin_of(m) in (None, "goal")), default=0)
    recent = messages[opened:]
    reply, said = last_reply(recent), [m.text for m in messages if origin_of(m) == "person"][-_SAID:]
    text = Prompts().render(
        "command",
        goal=recent[0].text if recent else "",
        protected=f"Do not change, add or remove files that match: {', '.join(protect)}" if protect else "",
        lessons="\n\n".join(message.text for message in messages if message.type == "system"),
        said="\n".join(["The person you work for has said, oldest first:", *said]) if said else "",
        last_output=fence("your_last_output", clip(reply.text, _LAST_OUTPUT_CHARS)) if reply else "",
        feedback=next((m.text for m in reversed(recent) if origin_of(m) == "feedback"), ""),
    )
    while "\n\n\n\n" in text:
        text = text.replace("\n\n\n\n", "\n\n")
    return encodable(text).replace("\0", "")


def _as_argument(prompt: str) -> str:
    while len(prompt.encode()) > MAX_ARGUMENT_BYTES:
        prompt = clip(prompt, len(prompt) * 9 // 10)
    return prompt


@dataclass
class CommandAgent(StateAgent):
    """Starts the command anew for each attempt. Its reply is both ends of its output."""

    command: list[str]
    cwd: str
    timeout: float
    env: Mapping[str, str] | None = None
    protect: Sequence[str] = ()
    """Globs that the prompt tells it to leave alone."""
    postscript: Callable[[], str] = str
    """Gives text to add to its reply. By default, none."""

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        prompt = prompt_for(state["messages"], self.protect)
        command = [a.replace(PLACEHOLDER, _as_argument(prompt)) if _takes_prompt(a) else a for a in self.command]
        before = yield from effects.offload(file_times, Path(self.cwd))
        ended = yield from run_command(
            command,
            self.cwd,
            self.timeout,
            self.env,
            input=prompt + "\n" if command == self.command else None,
            on_start=lambda pid: attempt.emit(CommandStarted(self.command, pid)),
            on_output=lambda chunk: attempt.emit(CommandOutput(chunk)),
            stop=attempt.stop,
        )
        detail = f"Timed out after {self.timeout:g} s, and was killed." if ended.exit_code is None else ended.output
        yield from effects.offload(attempt.emit, CommandEnded(ended.exit_code, detail))
        if ended.exit_code is None:
            raise TimeoutError(f"The command ran for {self.timeout:g} seconds, and was killed.")
        changed = before is None or before != (yield from effects.offload(file_times, Path(self.cwd)))
        if refusal := failure_in_output(ended.output, ended.exit_code, changed=changed):
            raise Refused(refusal)
        # A fixer may exit with 1 because it changed something, so the checks decide and the code is only evidence.
        ending = f"[The command exited with code {ended.exit_code}.]" if ended.exit_code or not ended.output else ""
        postscript = yield from effects.offload(self.postscript)
        marks = {FAILED_IDLY: ended.exit_code} if ended.exit_code and not changed else {}
        reply = f"{ended.output}\n{ending}\n{postscript}".strip()
        output.state = {"messages": [AIMessage(reply, response_metadata=marks)]}


def checked_command(
    command: str | Sequence[str | os.PathLike[str]], cwd: str | os.PathLike[str] | None, env: Mapping[str, str] | None
) -> tuple[list[str], str]:
    """An agent's words and its folder. Raises `ValueError` if it could not start."""
    words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    if not (folder := Path(cwd or ".").expanduser().absolute()).is_dir():
        raise ValueError(f"cwd must be a folder, and {folder} is not one.")
    program = [str(folder / word) if os.sep in word else word for word in words[:1]]
    check_command([*program, *words[1:]], (env or {}).get("PATH") or os.environ.get("PATH", os.defpath))
    return words, str(folder)


def command_agent(
    command: str | Sequence[str | os.PathLike[str]],
    cwd: str | os.PathLike[str] | None = None,
    *,
    timeout: float = 3600.0,
    env: Mapping[str, str] | None = None,
) -> Agent:
    """Make an agent of a program that takes a prompt, does its work and exits. It is started anew for each attempt.

    A usage limit spends no attempt, a bad key ends the goal, and an overload is retried.

    Args:
        command: Its words, or a line that is split as a shell would split it. No shell runs it. The prompt comes on
            standard input, or in place of an argument `{prompt}`.
        cwd: Its folder. By default, the current one.
        timeout: The seconds for one attempt, after which it is killed with its children.
        env: Variables to add to its environment.

    Returns:
        An agent for `goal_loop`, `plan_graph` or `agent_node`.

    Raises:
        ValueError: The program or the folder is not found, or `{prompt}` could be run as code.
    """
    return CommandAgent(*checked_command(command, cwd, env), duration("timeout", timeout), env)
