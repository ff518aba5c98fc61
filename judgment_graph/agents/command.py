"""A command as the agent. It remembers nothing between attempts, so each prompt stands by itself."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import run_command
from judgment_graph._util.text import clip, encodable, fence
from judgment_graph.agents.base import Attempt, Output, StateAgent
from judgment_graph.journal.events import CommandEnded, CommandOutput, CommandStarted
from judgment_graph.llm.messages import last_reply, origin_of
from judgment_graph.prompts import Prompts

PLACEHOLDER = "{prompt}"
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
    ours = {origin: [m.text for m in messages if origin_of(m) == origin] for origin in ("goal", "person", "feedback")}
    recent = messages[max(n for n, message in enumerate(messages) if origin_of(message) == "goal") :]
    reply, said = last_reply(recent), ours["person"][-_SAID:]
    text = Prompts().render(
        "command",
        goal=ours["goal"][-1],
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
    """Text to add to its reply."""

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        prompt = prompt_for(state["messages"], self.protect)
        command = [a.replace(PLACEHOLDER, _as_argument(prompt)) if _takes_prompt(a) else a for a in self.command]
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
        # A fixer may exit with 1 because it changed something, so the checks decide and the code is only evidence.
        ending = f"[The command exited with code {ended.exit_code}.]" if ended.exit_code or not ended.output else ""
        postscript = yield from effects.offload(self.postscript)
        output.state = {"messages": [AIMessage(f"{ended.output}\n{ending}\n{postscript}".strip())]}
