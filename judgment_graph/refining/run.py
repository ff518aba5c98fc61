"""A refinement run, and every transition between its eight statuses as a pure function."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from judgment_graph._util.validation import nonblank
from judgment_graph.errors import AlreadyDecided, WrongStatus

FORMAT = 1
GATE, AUTO_APPLY = "gate", "auto_apply"
ABANDONED = "Its process stopped while gating. Its replays are saved, and it can be gated again."
Status = Literal[
    "collecting", "completed", "no_findings", "failed", "gating", "awaiting_approval", "applied", "rejected"
]
Json = dict[str, Any]


class RefinementRun(BaseModel):
    """One look at an agent's failures, and what came of it. Times are UTC, in ISO form.

    Attributes:
        format: The version of the stored record.
        id: The run's id.
        agent_id: The agent that it is about.
        status: `collecting`, `completed`, `no_findings`, `failed`, `gating`, `awaiting_approval`, `applied` or
            `rejected`.
        window: Which conversations were read: `since` a time, or the `last_sessions`.
        findings: What went wrong. Each has `kind`, `key`, `title`, `count`, `severity`, `sessions` and `detail`. An
            analyst's also has `examples`, each with its `session`, `turn`, `why`, `quotes` and `excerpt`.
        requests: For each conversation that they name, hashes of what it asked. They tell one like a held-out case.
        analysis: With an analyst: how many failed conversations were `read` now, were `known` from before, or are
            `unread`, and the `problems`.
        excluded: How many turns `exclude_sessions` left out.
        sessions: How many conversations were read.
        started_at: When it started.
        serial: Orders the runs of one second.
        finished_at: When it was completed, failed or decided. `None` while it is collecting, gating or waiting.
        error: Why it failed, or why nothing could be gated.
        candidate: The candidate that the gate's report is about, with its `edits`, `rationale` and `dropped` edits.
        candidates: A row for each candidate that went to the gate: the `candidate`, its `proposers`, and its report
            under `gate`.
        unusable: Why each proposal that was not gated was of no use.
        shown: The ids of the failing cases that the proposers were shown.
        held_out: Those that were kept from them, on which a gain must then be shown.
        gate: The report on `candidate`, with `passed`, `reason`, `regressions`, and a row for each case under `report`.
        cost: The budget in `tokens`, the tokens `spent` and `cached`, and how many replays and proposals were
            `unmetered`.
        decision: Who applied or rejected it (`by`), when (`at`), and any `note`.
        rollback: The same for its rollback.
        expires_at: When it is rejected if nobody has decided.
        plan: What was gated: `root`, the allow-list `files`, their `hashes`, the hash of the `cases`, the `diff`, the
            `placeholders` that it changes, the `domain`, and when it was `written` and `undone`.
        question_id: Names the present gating, and the question that follows it.
        read_until: Where the next run's window starts, once this one's findings have been put to use.
        recommendation_id: The ledger's recommendation that it gates, if it came from one.
        patterns: For each finding from the ledger, its pattern's `id`, `domain` and `members`.
        writing: The decision or rollback whose files are being written. After a kill, it says what to finish.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    format: int = FORMAT
    id: str
    agent_id: str
    status: Status = "collecting"
    window: Json = {}
    findings: list[Json] = []
    requests: dict[str, list[str]] = {}
    analysis: Json | None = None
    excluded: int = 0
    sessions: int = 0
    started_at: str
    serial: int = 0
    finished_at: str | None = None
    error: str | None = None
    candidate: Json | None = None
    candidates: list[Json] = []
    unusable: list[str] = []
    shown: list[str] = []
    held_out: list[str] = []
    gate: Json | None = None
    cost: Json | None = None
    decision: Json | None = None
    rollback: Json | None = None
    expires_at: str | None = None
    plan: Json | None = None
    question_id: str | None = None
    read_until: str | None = None
    recommendation_id: str | None = None
    patterns: Json = {}
    writing: Json | None = None

    def changed(self, **fields: Any) -> RefinementRun:
        """A copy with these fields replaced. Nothing is stored."""
        return self.model_copy(update=fields)

    def require(self, action: str, *statuses: str) -> None:
        """Raise `WrongStatus`, naming the `action`, unless the run has one of these statuses."""
        if self.status not in statuses:
            raise WrongStatus(f"Cannot {action} run {self.id}: it is {self.status}, and not {' or '.join(statuses)}.")

    def require_undecided(self) -> None:
        """Raise `AlreadyDecided` if the run has a decision, or `WrongStatus` if it is not waiting for one."""
        if said := self.decision:
            action = "approve" if self.status == "applied" else "reject"
            error = AlreadyDecided(self.id, action, said.get("note"), said["by"], said["at"])
            if undone := self.rollback:
                error._since = (
                    f"Run {self.id} was rolled back by {undone['by']} at {undone['at']}. "
                    f"To apply its edit again, gate it first: {command_to_gate_again(self.id)}"
                )
            raise error
        self.require("resolve", "awaiting_approval")

    def overdue(self, now: datetime) -> bool:
        """Whether the run still waits for a decision, and `now` is at or past `expires_at`."""
        waiting = self.status == "awaiting_approval" and not self.writing
        return waiting and self.expires_at is not None and now >= datetime.fromisoformat(self.expires_at)

    @property
    def half_applied(self) -> bool:
        """Whether it is approved, and its files are being written or were when the writer was killed."""
        return bool(self.writing) and self.status == "awaiting_approval"

    @property
    def addressed(self) -> list[Json]:
        """The findings that the winner's edits name."""
        keys = {key for edit in (self.candidate or {}).get("edits", []) for key in edit.get("addresses", [])}
        return [finding for finding in self.findings if finding.get("key") in keys]

    @property
    def undecided(self) -> bool:
        """Whether a crash, an error or the budget ended its gating with no result. It may then be gated again."""
        return self.error == ABANDONED or (self.status == "rejected" and (self.gate or {}).get("decided") is False)

    @property
    def evidence(self) -> Json:
        """What a person needs in order to decide: `findings`, `rationale`, `diff` and `gate`."""
        rationale, diff = (self.candidate or {}).get("rationale") or "", (self.plan or {}).get("diff") or ""
        return {"findings": self.addressed, "rationale": rationale, "diff": diff, "gate": self.gate}

    @property
    def to_gate_again(self) -> list[Json]:
        """The rows of `candidates` that another gating would take: the winner's, or with no winner yet, all."""
        return [row for row in self.candidates if row["candidate"] == self.candidate][:1] or self.candidates


def command_to_gate_again(id: str) -> str:
    return f"judgment refine run --graph YOUR_GRAPH --again {id}"


def agent_name(value: object) -> str:
    if ":" in (name := nonblank("agent_id", value)):
        raise ValueError(f"agent_id may not hold ':', got {name!r}.")
    return name


def plain(name: str, value: object, kind: type = dict) -> Any:
    """Copy a mapping, or a list of mappings, as plain JSON. Raises `ValueError` for anything else."""
    try:
        copy = json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name} must be plain JSON: {error}.") from error
    if not isinstance(copy, kind) or (isinstance(copy, list) and not all(isinstance(item, dict) for item in copy)):
        raise ValueError(f"{name} must be a {'list of mappings' if kind is list else 'mapping'}: {reprlib.repr(value)}")
    return copy


def signed(by: str, at: str, note: str | None = None) -> Json:
    """The record of who decided and when, as in `decision` and `rollback`."""
    return {"by": by, "at": at} | ({"note": note.strip()} if note and note.strip() else {})


def _rows(candidates: object) -> list[Json]:
    items = plain("The candidates", [candidates] if isinstance(candidates, Mapping) else candidates or [], list)
    if not items or not all(items):
        raise ValueError("There is no candidate to gate.")
    rows = (item if isinstance(item.get("candidate"), dict) else {"candidate": item} for item in items)
    return [{"proposers": [row["candidate"].get("proposer", "operator")], "gate": None} | row for row in rows]


def completed(run: RefinementRun, findings: list[Json], excluded: int, now: str) -> RefinementRun:
    run.require("complete", "collecting")
    status = "completed" if findings else "no_findings"
    return run.changed(status=status, findings=findings, excluded=excluded, finished_at=now)


def repeated(undone: RefinementRun, id: str, now: str) -> RefinementRun:
    """A new run with the findings and the winner of one that was rolled back, whose own record stays as it is."""
    kept = undone.model_dump(include={"agent_id", "window", "sessions", "shown", "held_out", "patterns"})
    rows = [row | {"gate": None} for row in undone.to_gate_again]
    return completed(
        RefinementRun(id=id, started_at=now, candidates=rows, **kept), undone.findings, undone.excluded, now
    )


def failed(run: RefinementRun, error: str, now: str) -> RefinementRun:
    run.require("fail", "collecting", "gating")
    return run.changed(status="failed", error=error, finished_at=now)


def abandoned(run: RefinementRun, now: str) -> RefinementRun:
    """Fail a run whose process stopped while gating. Any other run is left as it is."""
    return failed(run, ABANDONED, now) if run.status == "gating" else run


def gating(run: RefinementRun, candidates: object) -> RefinementRun:
    run.require("gate", "completed", "awaiting_approval")
    if run.writing:
        raise ValueError(f"Cannot gate run {run.id}: it is approved, and its files are being written.")
    cleared = dict.fromkeys(("candidate", "gate", "finished_at", "error", "expires_at", "plan", "question_id"))
    return run.changed(status="gating", candidates=_rows(candidates), **cleared)


def gated(run: RefinementRun, report: Json, candidates: object, cost: Json | None, now: str) -> RefinementRun:
    """Record the gate's report. The winner is the candidate that the report names: nothing is ranked here."""
    run.require("record a gate's report on", "gating")
    if not isinstance(report.get("passed"), bool):
        raise ValueError(f"A gate's report needs passed=True or False, got {report.get('passed')!r}.")
    rows = _rows(candidates) if candidates else run.candidates
    winner = next((row["candidate"] for row in rows if row["candidate"].get("id") == report.get("candidate_id")), None)
    run = run.changed(status="awaiting_approval", gate=report, candidates=rows, candidate=winner, cost=cost or run.cost)
    return run if report["passed"] else resolved(run, "rejected", signed(GATE, now, str(report.get("reason") or "")))


def resolved(run: RefinementRun, status: str, decision: Json) -> RefinementRun:
    run.require_undecided()
    return run.changed(status=status, decision=decision, finished_at=decision["at"], writing=None)
