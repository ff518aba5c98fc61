"""`workspace.refinements`: the runs, and deciding on them."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from judgment_graph._util.text import describe, one_line
from judgment_graph._util.validation import nonblank, whole_number
from judgment_graph.inbox.answers import Answer, read_answer
from judgment_graph.ledger.values import moment_of, stamp
from judgment_graph.refining import run as moves
from judgment_graph.refining.resolver import RunResolver
from judgment_graph.refining.run import Json, RefinementRun, plain
from judgment_graph.refining.run_store import key_of
from judgment_graph.refining.writing import VERSIONS, Root

Panel = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def _limit(limit: int | None) -> int | None:
    return None if limit is None else whole_number("limit", limit)


def _said(action: str, operator: str | None, note: str | None) -> Answer:
    named = operator if not isinstance(operator, str) or operator.strip() else None
    return read_answer({"action": action, "by": named or "operator", "message": note}, "refinement")


class Refinements:
    """Each write is atomic across processes, and returns the run. Reads give the newest first.

    An unknown id raises `NoSuchRun`, a wrong status `ValueError`, and a second decision `AlreadyAnswered`.
    """

    def __init__(self, resolver: RunResolver) -> None:
        self._resolver, self._run_store = resolver, resolver.run_store

    def create(
        self,
        agent_id: str,
        window: Mapping[str, Any] | None = None,
        id: str | None = None,
        at: datetime | str | None = None,
    ) -> RefinementRun:
        """A run that is `collecting`, started now or `at`."""
        if (moment := self._run_store.clock() if at is None else moment_of(at)) is None:
            raise ValueError(f"at must be a datetime, or a time in ISO form, got {at!r}.")
        name = str(uuid.uuid4()) if id is None else nonblank("id", id)
        fields = {"agent_id": moves.agent_name(agent_id), "window": plain("window", window or {})}
        return self._run_store.add(RefinementRun(id=name, started_at=stamp(moment), **fields))

    def complete(self, id: str, findings: Sequence[Mapping[str, Any]], excluded: int = 0) -> RefinementRun:
        """From `collecting` to `completed`, or to `no_findings`."""
        found, dropped = plain("findings", findings, list), whole_number("excluded", excluded, 0)
        return self._run_store.change(id, lambda run: moves.completed(run, found, dropped, self._run_store.now))

    def fail(self, id: str, error: str | BaseException) -> RefinementRun:
        """From `collecting` or `gating` to `failed`."""
        text = describe(error) if isinstance(error, BaseException) else one_line(str(error), 2000)
        return self._run_store.change(
            id, lambda run: moves.failed(run, self._resolver.ledger.clean(text), self._run_store.now)
        )

    def gating(self, id: str, candidate: Panel = None, candidates: Panel = None) -> RefinementRun:
        """From `completed`, or back from `awaiting_approval`, to `gating`. An unanswered question is withdrawn."""
        earlier = self._resolver.current(self._run_store.get(id)).question_id
        run = self._run_store.change(id, lambda run: moves.gating(run, candidates or candidate))
        self._resolver.questions.withdraw(earlier)
        return run

    def gated(
        self, id: str, report: Mapping[str, Any], panel: Panel = None, cost: Mapping[str, Any] | None = None
    ) -> RefinementRun:
        """From `gating` to `awaiting_approval` if the report passed, and otherwise to `rejected`."""
        said, spent = plain("report", report), None if cost is None else plain("cost", cost)
        return self._run_store.change(id, lambda run: moves.gated(run, said, panel, spent, self._run_store.now))

    def resolve(
        self, id: str, decision: str, operator: str | None = None, note: str | None = None, *, root: Root = None
    ) -> RefinementRun:
        """Decide a waiting run: `applied` or `rejected`. For a run that our gate passed, `applied` writes its files.

        If a file has changed since the gate, it raises `ValueError` and the run keeps waiting. `root` says
        where the files are, if not where they were gated.
        """
        if decision not in ("applied", "rejected"):
            raise ValueError(f"The decision is 'applied' or 'rejected', got {decision!r}.")
        return self._resolver.resolve(id, _said("approve" if decision == "applied" else "reject", operator, note), root)

    def rollback(
        self, id: str, operator: str | None = None, note: str | None = None, *, root: Root = None
    ) -> RefinementRun:
        """Restore all the files of an applied run. If any has changed since, it raises `ValueError` and writes none."""
        return self._resolver.roll_back(id, _said("reject", operator, note), root)

    def find(self, id: str) -> RefinementRun | None:
        run = self._run_store.find(id)
        return run and self._resolver.current(run)

    def for_agent(self, agent_id: str, limit: int | None = None) -> list[RefinementRun]:
        return list(map(self._resolver.current, self._run_store.newest(_limit(limit), agent_id=str(agent_id))))

    def latest_for(self, agent_id: str) -> RefinementRun | None:
        return next(iter(self.for_agent(agent_id, 1)), None)

    def recent(self, limit: int | None = 20) -> list[RefinementRun]:
        return list(map(self._resolver.current, self._run_store.newest(_limit(limit))))

    def awaiting_approval(self, limit: int | None = 20) -> list[RefinementRun]:
        """However old. With `limit=None`, all of them."""
        while True:
            listed = self._run_store.newest(_limit(limit), status="awaiting_approval")
            if list(map(self._resolver.current, listed)) == listed:  # None has just expired.
                return listed

    def versions(self, agent_id: str, file: str) -> list[Json]:
        """The last 20 texts that an apply or a rollback replaced, each with `text`, `replaced` and `run`."""
        with self._run_store.store.rows() as rows:
            return list(rows.scan(VERSIONS, key_of(agent_id, file)).values())
