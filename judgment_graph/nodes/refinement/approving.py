"""Asking a person about edits that passed the gate, and acting on the answer."""

from __future__ import annotations

from datetime import UTC, datetime

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.redaction import MARK
from judgment_graph._util.text import count, some
from judgment_graph.inbox.answers import ACTIONS, Answer
from judgment_graph.inbox.edit_notes import hidden_lines
from judgment_graph.inbox.request import Request
from judgment_graph.ledger.values import moment_of
from judgment_graph.nodes.interrupts import ask_human
from judgment_graph.nodes.refinement.flow import Flow, RefinementContext, emit
from judgment_graph.refining.candidates import as_edited, files_edited
from judgment_graph.refining.run import GATE, Json, RefinementRun
from judgment_graph.storage.changes import FileChanged


class ApprovalSteps:
    def __init__(self, context: RefinementContext) -> None:
        self._context, self._resolver = context, context.resolver

    def _hidden(self, diff: str) -> dict[str, int]:
        """How many added lines the inbox will redact, if a reader of its copy could wonder."""
        shown = self._resolver.as_filed(diff)
        return {"hidden_lines": hidden_lines(diff, shown)} if shown != diff or MARK in diff else {}

    def _request(self, run: RefinementRun, flow: Flow, position: current_run.ThreadPosition, evidence: Json) -> Request:
        candidate = run.candidate or {"edits": [], "rationale": ""}
        names = ", ".join(files_edited(candidate))
        changed = (run.plan or {}).get("placeholders")
        warning = f" It adds or removes placeholders, which no case may cover: {some(changed)}." if changed else ""
        return Request(
            id=flow.question or "",
            kind="approval",
            created=datetime.now(UTC),
            thread_id=position.thread_id,
            loop=self._context.name,
            domain=self._context.settings.domain or "default",
            cause="refinement",
            urgency="low",
            reason=(flow.note or "An edit has passed the replay gate.") + warning,
            goal=f"Apply {count(len(candidate['edits']), 'edit')} to {names}, for the agent {run.agent_id}",
            actions=list(ACTIONS["refinement"]),
            refinement={"id": run.id, "agent_id": run.agent_id, "edits": candidate["edits"], **evidence},
            deadline=moment_of(run.expires_at),
            on_deadline="reject",
            path=current_run.node_path(),
            checkpoint_id=position.checkpoint_id,
            served_by=position.served_by,
        )

    def ask(self, run: RefinementRun, flow: Flow) -> Steps[RefinementRun]:
        if (position := current_run.position()) is None:
            return run
        hidden = yield from effects.offload(self._hidden, run.evidence["diff"])
        request = self._request(run, flow, position, run.evidence | hidden)
        if (yield from effects.offload(self._resolver.add_question, run.id, request)):
            answer = (yield from ask_human(request, position, self._context.workspace)).answer
            flow.next, flow.answer, flow.note, flow.asked = "settle", answer.to_json(), None, True
        run = yield from effects.offload(self._context.run_store.get, run.id)
        if flow.answer is None and run.half_applied:  # It was approved before we could ask.
            said = run.writing or {}
            flow.next, flow.answer = "settle", Answer("approve", said.get("note"), by=said["by"]).to_json()
        return run

    def _carry_out(self, run: RefinementRun, flow: Flow, answer: Answer) -> RefinementRun:
        cases = self._context.settings.suite_hash
        waits = run.status == "awaiting_approval" and not run.writing
        if answer.action == "approve" and waits and (run.plan or {}).get("cases") != cases:
            raise FileChanged("The cases changed after the gate, so nothing was written.")
        return self._resolver.settle(run.id, flow.question, answer, self._context.editable)

    def settle(self, run: RefinementRun, flow: Flow) -> Steps[RefinementRun]:
        answer, flow.answer = Answer(**flow.answer or {}), None
        if answer.action == "edit":
            if run.status == "awaiting_approval" and run.question_id == flow.question:
                flow.note = f"{answer.by or 'A person'} changed the edit."
                flow.go_to_gate(run, [(yield from effects.offload(as_edited, run, answer, self._resolver.as_filed))])
            return run
        try:
            run = yield from effects.offload(self._carry_out, run, flow, answer)
        except FileChanged as error:
            if not run.recommendation_id:
                flow.note = str(error)
                flow.go_to_gate(run, run.to_gate_again)
                return run
            refusal = Answer("reject", str(error), by=GATE)
            run = yield from effects.offload(self._resolver.reject, run.id, flow.question, refusal, remember=False)
        if run.decision:
            emit(run.status, run, by=run.decision["by"], files=files_edited(run.candidate or {}))
        return run
