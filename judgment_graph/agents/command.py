"""A command as the agent. It remembers nothing between attempts, so each prompt stands by itself."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import psutil
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from judgment_graph._util import effects
from judgment_graph._util.process import kill_family, run_command
from judgment_graph._util.text import clip, encodable, fence
from judgment_graph.llm.messages import origin_of
from judgment_graph.nodes.state import last_reply
from judgment_graph.prompts import Prompts
from judgment_graph.repo.git import WorkingTree
from judgment_graph.runner.job import Job, Notes
from judgment_graph.runner.progress import Progress

PLACEHOLDER = "{prompt}"
MAX_ARGUMENT_BYTES = 120_000
"""Linux takes 131,072 in one argument."""
_SHELL = re.compile(r"(?:a|ba|da|z|k|c|tc|fi|pw)?sh")
_LAST_OUTPUT_CHARS, _SAID, _DIFF = 2000, 5, "git_diff"


def _takes_prompt(argument: str) -> bool:
    option, _, value = argument.rpartition("=")
    return value == PLACEHOLDER and (not option or (option.startswith("-") and " " not in option))


def check_command(command: Sequence[str], search_path: str) -> None:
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


def without_old_diffs(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Each diff reaches back to the start, so the earlier ones would only take the last one's room."""
    results = [n for n, message in enumerate(messages) if isinstance(message, ToolMessage) and message.name == _DIFF]
    old = {place for result in results[:-1] for place in (result - 1, result)}
    return [message for n, message in enumerate(messages) if n not in old]


def _as_argument(prompt: str) -> str:
    while len(prompt.encode()) > MAX_ARGUMENT_BYTES:
        prompt = clip(prompt, len(prompt) * 9 // 10)
    return prompt


class CommandAgent:
    def __init__(self, job: Job, notes: Notes, changes: WorkingTree, progress: Progress) -> None:
        self._job, self._notes, self._changes, self._progress = job, notes, changes, progress

    def has_run(self) -> bool:
        return self._notes.read("process") is not None

    def end_leftover(self) -> None:
        """If we were killed outright, the command may still be at work. Its start time tells it from a reused id."""
        if known := self._notes.read("process"):
            with suppress(psutil.Error):
                if (process := psutil.Process(known["pid"])).create_time() == known["started"]:
                    kill_family(process.pid, alive=True)

    def _started(self, pid: int) -> None:
        with suppress(psutil.Error):
            self._notes.write("process", {"pid": pid, "started": psutil.Process(pid).create_time()})

    def __call__(self, state: Mapping[str, Any]) -> dict[str, Any]:
        job, prompt = self._job, prompt_for(state["messages"], self._job.protect)
        command = [a.replace(PLACEHOLDER, _as_argument(prompt)) if _takes_prompt(a) else a for a in job.command]
        given = prompt + "\n" if command == job.command else None
        with self._progress.attempt(job.command) as show:
            options: dict[str, Any] = {"input": given, "on_start": self._started, "on_output": show}
            ended = effects.run(run_command(command, job.cwd, job.timeout, job.environment, **options))
        if ended.exit_code is None:
            self._progress.result("agent", "failed", f"Timed out after {job.timeout:g} s, and was killed.")
            raise TimeoutError(f"The command ran for {job.timeout:g} seconds, and was killed.")
        if ended.exit_code:
            self._progress.result("agent", f"exited with {ended.exit_code}", ended.output)
        # A fixer may exit with 1 because it changed something, so the checks decide and the code is only evidence.
        ending = f"[The command exited with code {ended.exit_code}.]" if ended.exit_code or not ended.output else ""
        messages: list[BaseMessage] = []
        if diff := self._changes.diff():  # Its summary is in the reply, since that is what a person is shown.
            call = {"name": _DIFF, "args": {"since": "the start of the goal"}, "id": f"call_{uuid.uuid4().hex}"}
            result = ToolMessage(diff.patches or diff.summary, tool_call_id=call["id"], name=_DIFF)
            messages += [AIMessage("", tool_calls=[call]), result]
            ending += f"\n[From git, since the start of the goal:]\n{diff.summary}"
        return {"messages": [*messages, AIMessage(f"{ended.output}\n{ending}".strip())]}
