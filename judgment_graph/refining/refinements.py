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
from judgment_graph.refining import run as transitions
from judgment_graph.refining.resolver import RunResolver
from judgment_graph.refining.run import Json, RefinementRun, plain
from judgment_graph.refining.run_store import key_of
from judgment_graph.refining.writing import VERSIONS
from judgment_graph.storage.edits import Root

Candidates = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def _limit(limit: int | None) -> int | None:
    return None if limit is None else whole_number("limit", limit)


def _answer(action: str, operator: str | None, note: str | None) -> Answer:
    named = operator if not isinstance(operator, str) or operator.strip() else None
    return read_answer({"action": action, "by": named or "operator", "message": note}, "refinement")


class Refinements:
    """Reads refinement runs, decides on them, and records the steps of runs that your own code drives.

    Get it as `workspace.refinements`. Each write is atomic across processes. Every method raises `NotInitialized` if
    the workspace is dormant, and `StorageError` if it cannot be read or written.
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
        """Start a run that your own code drives. `refinement_graph` makes its own.

        Args:
            agent_id: The agent's name, without `:`.
            window: Any plain JSON that says which conversations are read.
            id: The run's id. By default, a new UUID.
            at: When it started, as a `datetime` or in ISO form. By default, now.

        Returns:
            The run, which is `collecting`.

        Raises:
            ValueError: An argument is unusable, or there is a run with this id already.
        """
        if (moment := self._run_store.clock() if at is None else moment_of(at)) is None:
            raise ValueError(f"at must be a datetime, or a time in ISO form, got {at!r}.")
        name = str(uuid.uuid4()) if id is None else nonblank("id", id)
        fields = {"agent_id": transitions.agent_name(agent_id), "window": plain("window", window or {})}
        return self._run_store.add(RefinementRun(id=name, started_at=stamp(moment), **fields))

    def complete(self, id: str, findings: Sequence[Mapping[str, Any]], excluded: int = 0) -> RefinementRun:
        """Record the findings of a run that is `collecting`.

        Args:
            id: The run's id.
            findings: What went wrong, as plain JSON mappings. To be gated by `refinement_graph`, each needs a `key`.
            excluded: How many turns were left out on purpose.

        Returns:
            The run, which is `completed`, or `no_findings` if the list is empty.

        Raises:
            NoSuchRun: There is no such run.
            ValueError: It is not `collecting`, or an argument is unusable.
        """
        found, dropped = plain("findings", findings, list), whole_number("excluded", excluded, 0)
        return self._run_store.change(id, lambda run: transitions.completed(run, found, dropped, self._run_store.now))

    def fail(self, id: str, error: str | BaseException) -> RefinementRun:
        """Record that a run broke off while `collecting` or `gating`.

        Args:
            id: The run's id.
            error: What went wrong. It is shortened, and secrets are removed.

        Returns:
            The run, which is `failed`.

        Raises:
            NoSuchRun: There is no such run.
            ValueError: It is neither `collecting` nor `gating`.
        """
        text = describe(error) if isinstance(error, BaseException) else one_line(str(error), 2000)
        return self._run_store.change(
            id, lambda run: transitions.failed(run, self._resolver.ledger.clean(text), self._run_store.now)
        )

    def gating(self, id: str, candidate: Candidates = None, candidates: Candidates = None) -> RefinementRun:
        """Record that a run's candidates are being gated. This replays nothing itself.

        A run that was `awaiting_approval` loses its earlier report, and its unanswered question is withdrawn.

        Args:
            id: A run that is `completed` or `awaiting_approval`.
            candidate: One candidate, as a plain JSON mapping.
            candidates: Several, in place of `candidate`. Each is a candidate, or a row as in
                `RefinementRun.candidates`.

        Returns:
            The run, which is `gating`.

        Raises:
            NoSuchRun: There is no such run.
            ValueError: Its status is another, its files are being written, or there is no usable candidate.
        """
        earlier = self._resolver.current(self._run_store.get(id)).question_id
        run = self._run_store.change(id, lambda run: transitions.gating(run, candidates or candidate))
        self._resolver.questions.withdraw(earlier)
        return run

    def gated(
        self, id: str, report: Mapping[str, Any], panel: Candidates = None, cost: Mapping[str, Any] | None = None
    ) -> RefinementRun:
        """Record the gate's report on a run that is `gating`.

        Args:
            id: The run's id.
            report: Plain JSON with `passed`, a bool. Its `candidate_id` names the winner, and its `reason` is the note
                on a rejection.
            panel: Replaces the run's `candidates`, such as with rows that each have their own report under `gate`.
            cost: What the gating cost, as plain JSON.

        Returns:
            The run, which is `awaiting_approval` if the report passed, and otherwise `rejected`.

        Raises:
            NoSuchRun: There is no such run.
            ValueError: It is not `gating`, the report has no `passed`, or an argument is not plain JSON.
        """
        said, spent = plain("report", report), None if cost is None else plain("cost", cost)
        return self._run_store.change(id, lambda run: transitions.gated(run, said, panel, spent, self._run_store.now))

    def resolve(
        self, id: str, decision: str, operator: str | None = None, note: str | None = None, *, root: Root = None
    ) -> RefinementRun:
        """Decide a run that is `awaiting_approval`, and answer its open question if it has one.

        For a run that this library's gate passed, `applied` writes its files. For one that was recorded with `gated`,
        only the decision is recorded.

        Args:
            id: The run's id.
            decision: `applied` or `rejected`.
            operator: Who decides. By default, `operator`.
            note: Why.
            root: The folder that the files are in, if not where they were gated.

        Returns:
            The run, which is `applied` or `rejected`.

        Raises:
            NoSuchRun: There is no such run.
            AlreadyAnswered: Someone decided first, here or in the inbox, or the run expired.
            ValueError: An argument is unusable, the run is not waiting, or it is to be applied and a file has changed
                since the gate. Then nothing is written, and the run keeps waiting.
        """
        if decision not in ("applied", "rejected"):
            raise ValueError(f"The decision is 'applied' or 'rejected', got {decision!r}.")
        self._resolver.questions.store.require_person()
        return self._resolver.resolve(
            id, _answer("approve" if decision == "applied" else "reject", operator, note), root
        )

    def rollback(
        self, id: str, operator: str | None = None, note: str | None = None, *, root: Root = None
    ) -> RefinementRun:
        """Restore all the files of an applied run, and remember its edits as rejected.

        Args:
            id: The run's id.
            operator: Who rolls it back. By default, `operator`.
            note: Why.
            root: The folder that the files are in, if not where they were written.

        Returns:
            The run, which is still `applied` and now has `rollback` set.

        Raises:
            NoSuchRun: There is no such run.
            ValueError: It is not `applied`, wrote no files, or is rolled back already, or one of its files has changed
                since. Then none is written.
        """
        self._resolver.questions.store.require_person()
        return self._resolver.roll_back(id, _answer("reject", operator, note), root)

    def find(self, id: str) -> RefinementRun | None:
        """Look up one run. Like every read of runs, this first rejects a waiting run that has expired.

        Args:
            id: The run's id.

        Returns:
            The run, or `None` if there is none.
        """
        run = self._run_store.find(id)
        return run and self._resolver.current(run)

    def for_agent(self, agent_id: str, limit: int | None = None) -> list[RefinementRun]:
        """List one agent's runs.

        Args:
            agent_id: The agent's name.
            limit: The most to return. By default, all.

        Returns:
            The runs, newest first.

        Raises:
            ValueError: `limit` is not a whole number of at least 1.
        """
        return list(map(self._resolver.current, self._run_store.newest(_limit(limit), agent_id=str(agent_id))))

    def latest_for(self, agent_id: str) -> RefinementRun | None:
        """Look up an agent's newest run.

        Args:
            agent_id: The agent's name.

        Returns:
            The run, or `None` if the agent has none.
        """
        return next(iter(self.for_agent(agent_id, 1)), None)

    def recent(self, limit: int | None = 20) -> list[RefinementRun]:
        """List the latest runs of all agents.

        Args:
            limit: The most to return, or `None` for all.

        Returns:
            The runs, newest first.

        Raises:
            ValueError: `limit` is not a whole number of at least 1.
        """
        return list(map(self._resolver.current, self._run_store.newest(_limit(limit))))

    def awaiting_approval(self, limit: int | None = 20) -> list[RefinementRun]:
        """List the runs that wait for a decision, however old they are.

        Args:
            limit: The most to return, or `None` for all.

        Returns:
            The runs, newest first.

        Raises:
            ValueError: `limit` is not a whole number of at least 1.
        """
        while True:
            listed = self._run_store.newest(_limit(limit), status="awaiting_approval")
            if list(map(self._resolver.current, listed)) == listed:  # None has just expired.
                return listed

    def versions(self, agent_id: str, file: str) -> list[Json]:
        """List the last 20 texts of a file that an apply or a rollback replaced.

        Args:
            agent_id: The agent whose runs wrote the file.
            file: Its name under the runs' `root`.

        Returns:
            The versions, newest first. Each has its `text` and `number`, the time that it was `replaced`, the id of the
            `run` that replaced it, and whether that was a `rollback`.
        """
        with self._run_store.store.rows() as rows:
            return list(rows.scan(VERSIONS, key_of(agent_id, file)).values())
