"""One agent's refinement settings, all checked before anything runs."""

from __future__ import annotations

import math
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, ClassVar

from judgment_graph._util.validation import duration, flag, fraction, nonblank, texts, whole_number
from judgment_graph.ledger.values import digest
from judgment_graph.refining.candidates import Limits
from judgment_graph.refining.fingerprint import fingerprint
from judgment_graph.refining.run import agent_name
from judgment_graph.storage.json_files import read_json_items

MODES = ("report", "propose", "auto_apply")
MAX_CASES = 5000
Replay = Callable[[dict[str, str], Any], Any]
ReplayCase = Mapping[str, Any]
Cases = Sequence[ReplayCase] | str | os.PathLike[str]


def _cases(cases: object) -> dict[str, ReplayCase]:
    if isinstance(cases, str | os.PathLike):
        listed = read_json_items(os.path.expanduser(cases))
        try:
            return _cases(listed)
        except ValueError as error:
            raise ValueError(f"{os.fspath(cases)}: {error}") from error
    if not isinstance(cases, list | tuple):
        raise ValueError(f"cases must be a list or a file's path, got {reprlib.repr(cases)}.")
    if len(cases) > MAX_CASES:
        raise ValueError(f"There are {len(cases):,} cases; the limit is {MAX_CASES:,}.")
    by_id: dict[str, ReplayCase] = {}
    for number, case in enumerate(cases, 1):
        if not isinstance(case, Mapping) or not isinstance(case.get("id"), str | int):
            raise ValueError(f'Case {number} must be a mapping with an "id", got {reprlib.repr(case)}.')
        if (id := nonblank(f"The id of case {number}", str(case["id"]))) in by_id:
            raise ValueError(f"Two cases have the id {id!r}.")
        if "min_score" in case:
            fraction(f"The min_score of case {id!r}", case["min_score"], ends=True)
        by_id[id] = case
    return by_id


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/refining.md describes each."""

    agent_id: str
    mode: str = "report"
    root: str | os.PathLike[str] = "."
    files: Sequence[str] = ()
    cases: Cases = ()
    replay: Replay | None = None

    last_sessions: int = 200
    max_findings: int = 20
    exclude_sessions: Sequence[str] = ()
    tools: Sequence[Any] | None = None
    safe_replies: Sequence[str] = ()
    domain: str | None = None
    goals: bool = False

    show_cases: bool = False
    model_options: Mapping[str, Any] = field(default_factory=lambda: {"temperature": 0})
    max_edits: int = 3
    max_bytes: int = 1200
    max_total_growth: float = 0.15
    max_total_shrink: float = 0.3
    room_for_one_edit: ClassVar[bool] = False

    deterministic: bool = False
    false_pass_rate: float = 0.025
    min_score: float = 0.7
    tolerance: float = 0.05
    max_tokens: int | None = None
    max_concurrency: int = 4
    replay_timeout: float | None = 3600.0

    ask_human: bool = True
    auto_apply_max_edits: int = 1
    expires_after: float | None = None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"Unknown mode {self.mode!r}. The modes are {', '.join(MODES)}.")
        for name in ("last_sessions", "max_findings", "max_edits", "max_bytes", "max_concurrency"):
            whole_number(name, getattr(self, name))
        whole_number("auto_apply_max_edits", self.auto_apply_max_edits, 0)
        for name in ("max_total_shrink", "min_score", "tolerance"):
            fraction(name, getattr(self, name), ends=True)
        fraction("false_pass_rate", self.false_pass_rate)
        for name in ("deterministic", "ask_human", "goals", "show_cases"):
            flag(name, getattr(self, name))
        optional: dict[str, Callable[[str, Any], object]]
        optional = {"max_tokens": whole_number, "replay_timeout": duration, "expires_after": duration}
        for name, check in (optional | {"domain": nonblank}).items():
            if getattr(self, name) is not None:
                check(name, getattr(self, name))
        if not isinstance(self.max_total_growth, int | float) or not 0 <= self.max_total_growth < math.inf:
            raise ValueError(f"max_total_growth must be a finite number, 0 or more, got {self.max_total_growth!r}.")
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)
        if self.mode != "report":
            self.require_a_gate(f"The mode {self.mode}")

    def _normalised(self) -> dict[str, Any]:
        def names(items: Any, read: Callable[[Any], Any]) -> Any:
            return [read(item) for item in items] if isinstance(items, list | tuple) else items

        given = names(self.files, lambda name: os.fspath(name) if isinstance(name, os.PathLike) else name)
        files = [PurePath(name) for name in texts("files", given, 4000)]
        if outside := [name for name in files if name.is_absolute() or ".." in name.parts or not name.parts]:
            raise ValueError(f"files are names or globs under root, and {str(outside[0])!r} is not.")
        tools = names(self.tools, lambda tool: getattr(tool, "name", None) or getattr(tool, "__name__", tool))
        return {
            "agent_id": agent_name(self.agent_id),
            "root": Path(self.root).expanduser().absolute(),
            "files": tuple(name.as_posix() for name in files),
            "tools": None if tools is None else texts("tools", tools),
            "exclude_sessions": texts("exclude_sessions", self.exclude_sessions),
            "safe_replies": texts("safe_replies", self.safe_replies, 20_000),
        }

    def require_a_gate(self, who: str) -> None:
        if not self.files:
            raise ValueError(f"{who} needs files: with an empty allow-list nothing may be edited.")
        if not self.case_hashes:
            raise ValueError(f"{who} needs cases: with none, no edit could prove itself.")
        if not callable(self.replay):
            raise ValueError(f"{who} needs replay, a function of the files and a case.")

    @cached_property
    def cases_by_id(self) -> dict[str, ReplayCase]:
        return _cases(self.cases)

    @cached_property
    def case_hashes(self) -> dict[str, str]:
        return {id: digest([fingerprint(case), self.min_score])[:24] for id, case in self.cases_by_id.items()}

    @cached_property
    def suite_hash(self) -> str:
        return digest(self.case_hashes)

    @property
    def limits(self) -> Limits:
        return Limits(
            self.max_edits, self.max_bytes, self.max_total_growth, self.max_total_shrink, self.room_for_one_edit
        )


class RoomySettings(Settings):
    """Any file may grow by `max_bytes`, however short. No option says so: the graph chooses these from the others."""

    room_for_one_edit = True
