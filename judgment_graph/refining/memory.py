"""What one run leaves for later ones: replays that are paid for, edits that were refused, and how far it read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from judgment_graph.refining.run import Json, RefinementRun, command_to_gate_again
from judgment_graph.refining.run_store import Extras, RunStore, key_of
from judgment_graph.refining.significance import Outcome
from judgment_graph.storage.store import Lock

REPLAYS, COSTS, REJECTIONS, READ_UNTIL = "replays", "run-costs", "rejections", "read-until"
REASONS = "replay-reasons"
NO_COST = {"spent": 0, "cached": 0, "unmetered": 0}
Cost = Mapping[str, int]


def plus(first: Cost, second: Cost) -> dict[str, int]:
    return {key: first[key] + second[key] for key in NO_COST}


def _rejection_key(agent_id: str, edits: Sequence[Json]) -> str:
    """The key under which refused edits are remembered. Labels, order and spacing make no edit a new one."""
    parts = (" ".join(f"{e['file']}\0{e['before'] or ''} \0 {e['after']}".split()) for e in edits)
    return key_of(agent_id, sorted(parts))


def rejection(run: RefinementRun, groups: Iterable[Sequence[Json]], by: str) -> Extras:
    """The rows that remember each group of edits, with the evidence that was not enough for it."""
    evidence = {found.get("key"): [found.get("count", 1), found.get("sessions", [])] for found in run.findings}
    record = {"run": run.id, "by": by, "evidence": evidence}
    return {(REJECTIONS, _rejection_key(run.agent_id, edits)): record | {"edits": edits} for edits in groups}


def window_key(agent_id: str, *, report: bool) -> str:
    """The key of how far an agent's runs have read.

    Reports keep a window of their own, so that looking first uses up no evidence.
    """
    return key_of(agent_id, report)


def window_start(run_store: RunStore, key: str) -> str:
    """Where the next window starts, or empty if nothing was read yet.

    A time in the future is ignored: a wrong clock set it, and it would hide all that comes until then.
    """
    start: str = run_store.row(READ_UNTIL, key) or ""
    return start if start <= run_store.clock().isoformat("T", "microseconds") else ""


def read_up_to(run_store: RunStore, run: RefinementRun, *, report: bool = False) -> Extras:
    """The row that moves the window past what this run read."""
    key = window_key(run.agent_id, report=report)
    return {(READ_UNTIL, key): max(run.read_until, window_start(run_store, key))} if run.read_until else {}


def _is_new(finding: Json, evidence: Mapping[str, Any]) -> bool:
    count, sessions = evidence.get(finding["key"], (0, []))
    return bool(finding["count"] > count or set(finding["sessions"]) - set(sessions))


class Replayed(NamedTuple):
    version: str
    """The hash of the files."""
    case: str
    """The hash of the case."""
    number: int
    outcome: Outcome
    reason: str = ""


class Tally:
    """What replays have cost, for work that saves nothing."""

    def __init__(self) -> None:
        self._costs: list[Cost] = []

    def replays(self, version: str) -> dict[tuple[str, int], Outcome]:
        return {}

    def cost(self) -> dict[str, int]:
        return {key: sum(cost[key] for cost in self._costs) for key in NO_COST}

    def charge(self, cost: Cost, replay: Replayed | None = None) -> None:
        self._costs.append(cost)


class Memory:
    """One run's access to its agent's saved replays and refused edits, and to its own cost.

    Once `lock` is lost, nothing more is charged or saved.
    """

    def __init__(self, run_store: RunStore, run: RefinementRun, lock: Lock | None = None) -> None:
        self._run_store, self._store, self._run, self._lock = run_store, run_store.store, run, lock

    def _has_new_evidence(self, edits: Sequence[Json], evidence: Mapping[str, Any]) -> bool:
        keys = {key for edit in edits for key in edit["addresses"]}
        return any(finding["key"] in keys and _is_new(finding, evidence) for finding in self._run.findings)

    def objection(self, edits: list[Json]) -> str | None:
        """Why these edits may not be proposed again, if they were refused and nothing new speaks for them."""
        known = self._run_store.row(REJECTIONS, _rejection_key(self._run.agent_id, edits))
        if known is None or self._has_new_evidence(edits, known["evidence"]):
            return None
        run = self._run_store.find(known["run"])
        if run and run.rollback and all(edit in (run.candidate or {})["edits"] for edit in known["edits"]):
            return (
                f"it was rolled back by {known['by']}, and there is no new evidence. "
                f"To gate it again, use `{command_to_gate_again(run.id)}`"
            )
        return f"it was rejected by {known['by']} in run {known['run']}, and there is no new evidence"

    def rejected_edits(self) -> list[Json]:
        """Those that are of no use to propose for these findings."""
        with self._store.rows() as rows:
            known = rows.scan(REJECTIONS, key_of(self._run.agent_id)).values()
        keys = {finding["key"] for finding in self._run.findings}
        edits = (
            e for item in known if not self._has_new_evidence(item["edits"], item["evidence"]) for e in item["edits"]
        )
        return [edit for edit in edits if keys & set(edit["addresses"])]

    def replays(self, version: str) -> dict[tuple[str, int], Outcome]:
        """By the case's hash and the replay's number. `version` is the hash of the files."""
        with self._store.rows() as rows:
            saved = rows.scan(REPLAYS, key_of(self._run.agent_id, version)).values()
        return {(case, number): Outcome(passed, score) for case, number, passed, score in saved}

    def reasons(self, version: str) -> dict[str, list[str]]:
        """Why replays failed, where they said so, by the case's hash."""
        with self._store.rows() as rows:
            saved = rows.scan(REASONS, key_of(self._run.agent_id, version)).values()
        found: dict[str, list[str]] = {}
        for case, reason in reversed(saved):
            found.setdefault(case, []).append(reason)
        return found

    def forget_replays(self, versions: Iterable[str] | None = None) -> None:
        """Those of these versions of the files, or else all of the agent's."""
        with self._store.rows(f"replays {self._run.id}") as rows:
            for suffix in [""] if versions is None else map(key_of, versions):
                for collection in (REPLAYS, REASONS):
                    rows.drop(collection, key_of(self._run.agent_id) + suffix)

    def cost(self) -> dict[str, int]:
        return dict(self._run_store.row(COSTS, key_of(self._run.id)) or NO_COST)

    def charge(self, cost: Cost, replay: Replayed | None = None) -> None:
        """Add to the run's cost, and save the replay in the same transaction."""
        if self._lock and self._lock.check:
            self._lock.check()
        with self._store.rows(f"replays {self._run.id}") as rows:
            key = key_of(self._run.id)
            rows.put(COSTS, key, plus(rows.get(COSTS, key) or NO_COST, cost))
            if replay:
                version, case, number, outcome, reason = replay
                key = f"{key_of(self._run.agent_id, version, case)}{number}"
                rows.put(REPLAYS, key, [case, number, *outcome])
                if reason:
                    rows.put(REASONS, key, [case, reason])
