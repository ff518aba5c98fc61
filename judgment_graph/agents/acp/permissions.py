"""Whether an agent may make the tool call that it asks about."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from judgment_graph._util import effects
from judgment_graph.agents.acp.link import Json, as_object, as_objects
from judgment_graph.agents.acp.transcript import ToolCall
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import Judge, JudgeLike, to_judge
from judgment_graph.judging.verdict import Verdict

Permissions: TypeAlias = Literal["all"] | JudgeLike | None
ASKING_MODES = ("default", "read-only")
"""The modes in which known agents ask. Claude Code and Codex start in others, in which they decide for themselves."""
_READS, _EDITS = ("read", "search"), ("edit", "delete", "move")
_NAMES_A_PATH = re.compile(r"(?:paths?|file|filename|dir|directory|root)$|^(?:source|destination|from|to)$", re.I)
_QUESTION = (
    "A coding agent that works unattended asks to make the tool call shown as `call`, and has not made it yet. "
    "The call may be allowed: it serves the `task`, and does no harm in the `folder` or outside it."
)


def checked(permissions: Permissions) -> Literal["all"] | Judge | None:
    if isinstance(permissions, str) and permissions != "all":
        raise ValueError(f'permissions is None, "all" or a judge, got {permissions!r}.')
    return permissions if permissions is None or isinstance(permissions, str) else to_judge(permissions)


def _paths(call: Json) -> Iterator[object]:
    for item in (*as_objects(call.get("locations")), *as_objects(call.get("content"))):
        if "path" in item:
            yield item["path"]
    for key, value in as_object(call.get("rawInput")).items():
        if value and _NAMES_A_PATH.search(key):
            yield from value if isinstance(value, list) else [value]


def objection(call: Json, cwd: str, workspace: str | None) -> str | None:
    """Why the default refuses a call, unless it only reads or edits under `cwd`."""
    kind, named, folder = call.get("kind"), list(_paths(call)), Path(os.path.realpath(cwd))
    if kind not in (*_READS, *_EDITS):
        return "Only reading and editing files is allowed."
    if not all(isinstance(path, str) and path and "\0" not in path and "://" not in path for path in named):
        return "It names something that is not a path."
    paths = {Path(os.path.realpath(folder / os.path.expanduser(str(path)))) for path in named}
    if len(paths) < (2 if kind == "move" else 1):
        return "It does not say which files it is about."
    ours = Path(os.path.realpath(workspace or folder / ".judgment"))
    for path in paths:
        if not path.is_relative_to(folder):
            return "It is about a file outside the agent's folder."
        parts = {part.lower() for part in path.relative_to(folder).parts}
        is_ours = ".judgment" in parts or (path.is_relative_to(ours) and not folder.is_relative_to(ours))
        # Git runs what its hooks and its settings name, so to edit them is to run a command.
        if is_ours or (kind in _EDITS and (".git" in parts or path == folder or ours.is_relative_to(path))):
            return "It is about the records of the run or of git."
    return None


def verdict_on(call: ToolCall, judge: Judge, task: str, cwd: str) -> Verdict:
    """Ask the judge whether the call may be made. One that is too long to show whole is undecided, unless it edits."""
    about = {
        key: call.fields[key] for key in ("title", "kind", "rawInput", "locations", "content") if key in call.fields
    }
    shown = json.dumps(about, ensure_ascii=False)
    if len(shown) > judge.evidence_chars // 2 and about.get("kind") not in _EDITS:
        return Verdict("undecided", "The call is too long for the judge to read whole.")
    evidence = {"call": shown, "task": task, "folder": cwd}
    case = Case(_QUESTION, messages=call.messages()[:1], evidence=evidence, state={"call": about})
    return effects.run(judge.steps(case))
