"""The first step: read the input, refuse what can be refused, and record the run with its findings."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph._util.validation import flag, fraction, nonblank
from judgment_graph.journal.lesson_use import Broken, often_broken
from judgment_graph.ledger.records import Pattern
from judgment_graph.ledger.values import moment_of
from judgment_graph.nodes.checkpoint_reader import read_threads
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.refinement.flow import Flow, RefinementContext, emit, stored
from judgment_graph.refining import from_ledger
from judgment_graph.refining import run as transitions
from judgment_graph.refining.analyst import Analysis, Analyst
from judgment_graph.refining.candidates import as_edited, read_candidate
from judgment_graph.refining.collecting import collect, within
from judgment_graph.refining.findings import checked_findings
from judgment_graph.refining.from_journal import unverified_goals, verified_goals
from judgment_graph.refining.holding_out import requests_in
from judgment_graph.refining.memory import Memory, Tally, read_up_to, window_key, window_start
from judgment_graph.refining.run import Json, RefinementRun
from judgment_graph.refining.sessions import Session, Window, read_transcripts, read_window
from judgment_graph.workspace import journal_of, redactor_of

_CONFLICTING_INPUTS = {
    "run": ("transcripts", "findings", "recommendation"),
    "recommendation": ("transcripts", "findings", "candidate"),
}


def _new_id() -> str:
    """The same each time that LangGraph runs this one task."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii([current_run.thread_id(), current_run.namespace()])))


class CollectNode(Node):
    def __init__(
        self,
        context: RefinementContext,
        inputs: tuple[str, ...],
        threads: object,
        analyst: Analyst | None,
        can_propose: bool,
    ) -> None:
        super().__init__("collect")
        self.context, self._settings, self._run_store = context, context.settings, context.run_store
        self._inputs, self._threads, self._analyst, self._can_propose = inputs, threads, analyst, can_propose

    def _refuse_bad_input(self, given: Mapping[str, Any]) -> None:
        for key, others in _CONFLICTING_INPUTS.items():
            if key in given and (extra := [other for other in others if other in given]):
                raise ValueError(f"The input has both {key} and {extra[0]}. Give one of them.")
        gates = [key for key in ("candidate", "run", "recommendation") if key in given]
        if self._settings.mode == "report" and gates:
            raise ValueError(f'The mode is report, which gates nothing, so it takes no {gates[0]}. Use "propose".')
        if self._settings.mode != "report" and not gates and not self._can_propose:
            raise ValueError("There is no candidate in the input, and no proposer to write one.")

    def _fail_abandoned(self) -> None:
        """Mark as abandoned each gating whose lock is free: its process is gone. Its thread can still take it up."""
        for run in self._run_store.newest(None, agent_id=self._settings.agent_id, status="gating"):
            if run.question_id and (lock := self.context.try_lock_gating(run.id)):
                try:
                    self._run_store.change(run.id, lambda run: transitions.abandoned(run, self._run_store.now))
                finally:
                    lock.release()

    def _prepare(self, position: current_run.ThreadPosition | None) -> bool:
        """Say whether there is a workspace to record in. A report runs without one."""
        context = self.context
        if self._settings.mode == "report" and not self._run_store.store.exists():
            return False
        self._run_store.store.require()
        if self._settings.mode != "report":
            context.resolver.catch_up(self._settings.agent_id, context.editable, self._settings.suite_hash)
            context.snapshot()
            self._fail_abandoned()
        if position:
            context.resolver.questions.close_passed(
                position.thread_id, context.name, position.checkpoint_id, position.claim
            )
        return True

    def _window(self, given: Mapping[str, Any], active: bool) -> Window:
        window = read_window(given.get("since"), given.get("last_sessions"))
        if window is None and active and not flag("full", given.get("full", False)):
            key = window_key(self._settings.agent_id, report=self._settings.mode == "report")
            since = moment_of(window_start(self._run_store, key))
            window = Window(since=since) if since else None
        window = window or Window(last_sessions=self._settings.last_sessions)
        return replace(window, exclude=tuple(self._settings.exclude_sessions))

    def _patterns(self) -> list[Pattern]:
        domain, agent = self._settings.domain, self._settings.agent_id
        known = self.context.workspace.ledger.patterns(domain)
        return [pattern for pattern in known if domain or pattern.is_about(agent)]

    def _broken(self) -> list[Broken]:
        workspace, domain = self.context.workspace, self._settings.domain
        return often_broken(
            journal_of(workspace), workspace.lessons, domain, None if domain else self._settings.agent_id
        )

    def _analyse(self, analyst: Analyst, run: RefinementRun, sessions: list[Session], active: bool) -> Steps[Analysis]:
        """A run that goes on to propose keeps half of its budget for that."""
        budget = self._settings.max_tokens
        return analyst.analyse(
            sessions,
            self._run_store.store if active else None,
            Memory(self._run_store, run) if active else Tally(),
            budget if budget is None or self._settings.mode == "report" else budget // 2,
            lambda done, total: emit("analyzing", run, done=done, total=total),
        )

    def _collect(
        self, run: RefinementRun, given: Mapping[str, Any], window: Window, active: bool
    ) -> Steps[RefinementRun]:
        settings, redactor = self._settings, redactor_of(self.context.workspace)
        supplied = checked_findings(given.get("findings", []), redactor)
        sessions = yield from effects.offload(read_transcripts, given.get("transcripts", []))
        patterns = (yield from effects.offload(self._patterns)) if active else []
        if self._threads is not None and "findings" not in given:
            # Checkpoints are dated by the real clock, whatever the workspace's says.
            so_far = replace(window, until=max(self._run_store.clock(), datetime.now(UTC)))
            sessions += yield from read_threads(self._threads, so_far, current_run.thread_id())
        verified: list[Session] = []
        if settings.goals and active and "findings" not in given:
            about = journal_of(self.context.workspace), settings.agent_id, settings.domain
            sessions += yield from effects.offload(unverified_goals, *about, window)
            verified = (yield from effects.offload(verified_goals, *about)) if self._analyst else []
        options = {key: getattr(settings, key) for key in ("tools", "safe_replies", "max_findings")}
        if self._analyst and sessions:
            analysis = yield from self._analyse(self._analyst, run, [*within(sessions, window)[0], *verified], active)
            options |= {"causes": analysis.causes, "explained": analysis.readings}
            run = run.changed(analysis=analysis.summary, cost=analysis.cost | {"tokens": settings.max_tokens})
        wanted = () if "findings" in given else patterns
        if active and "findings" not in given:
            options["broken"] = yield from effects.offload(self._broken)
        found = yield from effects.offload(collect, sessions, window, patterns=wanted, redactor=redactor, **options)
        findings = {finding["key"]: finding for finding in (*supplied, *found.findings)}
        requests = requests_in(findings.values(), sessions, redactor) if settings.show_cases else {}
        run = run.changed(sessions=found.sessions, requests=requests, patterns=from_ledger.sources(patterns, findings))
        return transitions.completed(run, list(findings.values()), found.excluded, self._run_store.now)

    def _new_run(self, given: Mapping[str, Any], active: bool) -> Steps[RefinementRun]:
        """Collect findings and record the run. It is stored only once complete, so no crash leaves it `collecting`."""
        id = _new_id()
        if active and (known := (yield from effects.offload(self._run_store.find, id))):
            return known
        if "recommendation" in given and (done := (yield from effects.offload(self._applied, given["recommendation"]))):
            return done
        began, window = self._run_store.clock(), (yield from effects.offload(self._window, given, active))
        span = {"since": window.since.isoformat()} if window.since else {"last_sessions": window.last_sessions}
        run = RefinementRun(id=id, agent_id=self._settings.agent_id, started_at=self._run_store.now, window=span)
        emit("started", run)
        try:
            if "recommendation" in given:
                run = yield from effects.offload(self._of_recommendation, run, given["recommendation"])
            else:
                run = yield from self._collect(run, given, window, active)
        except Exception as error:
            if active and "recommendation" not in given:
                text = redactor_of(self.context.workspace)(describe(error))
                failed = transitions.failed(run.changed(id=str(uuid.uuid4())), text, self._run_store.now)
                yield from effects.offload(self._run_store.add, failed)
            raise
        if "candidate" in given and not run.findings:
            raise ValueError("There is a candidate, but no finding for its edits to address. Give findings too.")
        has_source = self._threads is not None or self._settings.goals
        has_read = "transcripts" in given or (has_source and not given.keys() & {"findings", "recommendation"})
        if has_read and not (run.analysis or {}).get("unread"):  # Or the next run would never see those.
            run = run.changed(read_until=began.isoformat("T", "microseconds"))
        report = self._settings.mode == "report"
        used_up = active and (report or not run.findings)  # Otherwise the window moves once the gate has decided.
        mark = (yield from effects.offload(read_up_to, self._run_store, run, report=report)) if used_up else {}
        run = (yield from effects.offload(self._run_store.add, run, mark)) if active else run
        emit("report", run, status=run.status, findings=len(run.findings), excluded=run.excluded)
        return run

    def _applied(self, recommendation: object) -> RefinementRun | None:
        """The run that has applied this recommendation, if any. Catching up may just have finished a killed one."""
        runs = self._run_store.newest(None, agent_id=self._settings.agent_id, status="applied")
        return next((run for run in runs if run.recommendation_id == recommendation and not run.rollback), None)

    def _of_recommendation(self, run: RefinementRun, id: object) -> RefinementRun:
        ledger = self.context.resolver.ledger
        return from_ledger.run_for(run, ledger, nonblank("recommendation", id, 500), self.context.snapshot())

    def _earlier_run(self, id: object, new_id: str) -> RefinementRun:
        """The run to go on with. For one that was rolled back, that is a new one."""
        run = self.context.resolver.current(self._run_store.get(nonblank("run", id)))
        if run.agent_id != self._settings.agent_id:
            raise ValueError(f"Run {run.id} is of the agent {run.agent_id!r}, and not of {self._settings.agent_id!r}.")
        if run.rollback:
            if known := self._run_store.find(new_id):
                return known
            return self._run_store.add(transitions.repeated(run, new_id, self._run_store.now))
        if not run.undecided:
            run.require("gate", "completed", "gating", "awaiting_approval")
        # A caller who filled the run through the store may have left fields out.
        findings = checked_findings(run.findings, str)
        rows = [row | {"candidate": read_candidate(row["candidate"])} for row in run.candidates]
        whole = {"findings": findings, "candidates": run.candidates if run.question_id else rows}
        return self._run_store.change(run.id, lambda run: run.changed(**whole))

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        given = {key: state[key] for key in self._inputs if state.get(key) is not None}
        self._refuse_bad_input(given)
        tolerance = fraction("tolerance", given.get("tolerance", self._settings.tolerance), ends=True)
        flow = Flow(tolerance=tolerance, fresh=flag("fresh", given.get("fresh", False)))
        own: list[Json] = (
            [transitions.plain("candidate", read_candidate(given["candidate"]))] if "candidate" in given else []
        )
        active = yield from effects.offload(self._prepare, current_run.position())
        if "run" in given:
            run = yield from effects.offload(self._earlier_run, given["run"], _new_id())
            flow.waited = run.id != given["run"]  # What a person took back is never applied unasked.
        else:
            run = yield from self._new_run(given, active)
        if self._settings.mode != "report" and run.findings and (run.undecided or not run.decision):
            if flow.fresh:
                yield from effects.offload(Memory(self._run_store, run).forget_replays)
            if own or not run.to_gate_again:
                flow.next, flow.proposed = "propose", own
            else:
                changed = yield from effects.offload(self.context.resolver.edit_of, run)
                flow.asked = changed is not None
                edited = changed and (
                    yield from effects.offload(as_edited, run, changed, self.context.resolver.as_filed)
                )
                flow.go_to_gate(run, [edited] if edited else run.to_gate_again)
        return dict.fromkeys(self._inputs) | stored(run, flow)
