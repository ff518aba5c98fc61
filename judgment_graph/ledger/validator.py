"""What is wrong in the folder, by file and line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from judgment_graph.errors import StorageError
from judgment_graph.ledger.file_store import Name
from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.marks import could_be_told
from judgment_graph.ledger.records import MARKS, is_pair, read_entry, read_marks, read_pattern
from judgment_graph.ledger.values import (
    DEPTHS,
    FIVE_FIELDS,
    FIX_TYPES,
    SUBTYPES,
    as_fixed,
    as_list,
    as_mapping,
    stamp_of,
)
from judgment_graph.ledger.view import FOLDERS
from judgment_graph.storage.yaml_files import Damaged

_REQUIRED = {
    "baseline": ("domain_id", "domain_depth", "goal_calibration", "pattern_half_life_policy"),
    "entry": ("id", "state", "classification"),
    "pair": ("id", "run_a", "run_b", "observed_differences", "diagnostic_hypotheses"),
    "pattern": ("id", "domain", "diagnosed_cause", "members", "member_count", "weighted_confidence"),
}
_RUN_TIME = ("cache", "inbox", "locks", "runs")
_Finding = tuple[str, str, str]
"""Its severity, the key that it concerns, and what is wrong."""


@dataclass(frozen=True)
class Problem:
    """One thing that `ledger.validate` found wrong. `str()` gives it as a line in a compiler's style.

    Attributes:
        severity: `error` or `warning`.
        path: The file, inside the workspace.
        line: Its line, from 1. It is 1 if no one line is at fault.
        message: What is wrong.
    """

    severity: str
    path: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.severity}: {self.message}"


def _unknown(data: Document, key: str, allowed: tuple[str, ...]) -> Iterator[_Finding]:
    if data.get(key) is not None and as_fixed(data[key]) not in allowed:
        yield "warning", key, f"{key} is {data[key]!r}, and should be one of {', '.join(allowed)}"


def _entry(data: Document, path: Name, has_baseline: set[str], files: LedgerFiles) -> Iterator[_Finding]:
    entry = read_entry(data, path.stem, path.parent.name)
    if entry.domain not in has_baseline and not files.has_baseline(entry.domain):
        yield "warning", "domain", f"the domain {entry.domain!r} has no baseline, so detection skips it"
    else:
        has_baseline.add(entry.domain)
    if entry.state != path.parent.name:
        yield "warning", "state", f"it is {entry.state}, and belongs in ledger/{entry.state}/"
    elif "state" in data and as_fixed(data["state"]) != entry.state:
        yield (
            "warning",
            "state",
            f"state is {data['state']!r}, but the folder says {entry.state}, and the folder counts",
        )
    if not stamp_of(data.get("created")):
        yield "warning", "created", "created is not a time such as 2026-01-05T09:00:00Z"
    rows = map(as_mapping, as_list(data.get("changelog")))
    if any("date" in row and not stamp_of(row["date"]) for row in rows):
        yield "warning", "changelog", "a date is not in the form 2026-01-05, and is ignored"
    if entry.kind == "correction" and entry.state == "raw" and not entry.raw_correction:
        yield "warning", "raw_correction", "raw_correction is empty, so it is told to nobody"
    fields = entry.codified or {}
    if fields or (entry.kind == "correction" and entry.state != "raw"):
        yield from (("warning", "codified", f"{key} is empty") for key in FIVE_FIELDS if key not in fields)
        yield from _unknown(fields, "fix_action_type", FIX_TYPES)
    if fields.get("fix_action_type") == "capability_addition" and fields.get("capability_subtype") not in SUBTYPES:
        yield "warning", "fix_action_type", f"capability_addition needs a capability_subtype: {', '.join(SUBTYPES)}"
    yield from _unknown(data, "injection_status", ("plausible", "corroborated", "rejected", "refuted"))
    for item in map(as_mapping, as_list(data.get("diagnostic_hypotheses"))):
        if not item.get("hypothesis") or not item.get("competing_hypotheses"):
            yield "warning", "diagnostic_hypotheses", "each hypothesis needs its text and a rival"


def _findings(data: Document, path: Name, has_baseline: set[str], files: LedgerFiles) -> Iterator[_Finding]:
    folder = path.parent.name
    kind = "pair" if is_pair(data) else "entry" if path.parent.parent.name == "ledger" else folder.removesuffix("s")
    yield from (
        ("error", key, f"{key} is missing")
        for key in _REQUIRED.get(kind, ())
        if key not in data and f"leo_{key}" not in data
    )
    yield from _unknown(data, "domain_depth", DEPTHS)
    if "id" in data and str(data["id"]) != path.stem:
        yield "error", "id", f"id is {data['id']!r}, and should be the file's name"
    if kind == "baseline":
        goals = as_mapping(data.get("goal_calibration"))
        if str(goals.get("qualitative") or "TODO").startswith("TODO") or not goals.get("measurable"):
            yield "warning", "goal_calibration", "the goal is not yet stated both in words and in numbers"
    elif kind == "pattern":
        if read_pattern(data, path.stem).member_count < files.settings().threshold:
            yield "warning", "member_count", "it has fewer members than a pattern needs"
        yield from _unknown(data, "freshness", ("fresh", "aging", "stale", "expired"))
    elif folder == MARKS:
        if read_marks(data)["enforced"] and not could_be_told(files.find(path.stem)[0]):
            yield "error", "enforced", "its entry has no text that a judge could be given"
    elif kind in ("entry", "pair"):
        yield from _entry(data, path, has_baseline, files)


def _conflict(files: LedgerFiles, path: Name) -> Problem | None:
    """The first of git's conflict markers in a file, if it has any."""
    with suppress(StorageError):  # A link, or too large to be one of ours.
        content = files.file_store.content(path) or b""
        if found := re.search(rb"^(?:<{7,}|>{7,})(?: |\r?$)", content, re.M):
            line = content.count(b"\n", 0, found.start()) + 1
            return Problem("error", str(path), line, "it has git's conflict markers")
    return None


def validate(files: LedgerFiles) -> list[Problem]:
    folders = ("baselines", *FOLDERS, "recommendations", "merges")
    names = ["config.yaml", *(f"{folder}/{id}.yaml" for folder in folders for id in files.ids(folder))]
    ids = Counter(Name(name).stem for name in names if name.startswith("ledger/"))
    bad_settings: list[str] = []
    files.settings(None, bad_settings)
    problems = [Problem("error", names[0], files.line_of(Name(names[0]), m.split()[0]), m) for m in bad_settings]
    has_baseline: set[str] = set()
    for name in files.file_store.progress(names):
        path = Name(name)
        try:
            data = files.file_store.mapping(path)
            for severity, key, message in () if data is None else _findings(data, path, has_baseline, files):
                problems.append(Problem(severity, name, files.line_of(path, key), message))
        except Damaged as error:
            problems.append(_conflict(files, path) or Problem("error", name, error.line, error.problem))
        except (StorageError, ValueError) as error:
            problems.append(Problem("error", name, 1, str(error)))
        if ids[path.stem] > 1 and name.startswith("ledger/"):
            problems.append(Problem("warning", name, 1, "another state has an entry with this id"))
    for folder in folders:
        for path in (Name(folder, name) for name in files.file_store.names(folder)):
            if path.suffix != ".yaml" and re.fullmatch(r"\.ya?ml", path.suffix, re.I):
                problems.append(Problem("warning", str(path), 1, "only files that end in .yaml are read"))
    checked = set(names)
    others = (path for path in files.file_store.everything(skipping=_RUN_TIME) if str(path) not in checked)
    return problems + [conflict for path in others if (conflict := _conflict(files, path))]
