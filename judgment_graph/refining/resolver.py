"""One decision for each run, whether it comes from the run store, the inbox, a resume or a deadline.

While a run has an open question, every route answers that question first, so its first answer wins.
"""

from __future__ import annotations

import logging
from contextlib import AbstractContextManager

from judgment_graph.errors import JudgmentError, WrongStatus
from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.request import EXPIRY, Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.refining import run as transitions
from judgment_graph.refining.memory import rejection
from judgment_graph.refining.run import Json, RefinementRun, command_to_gate_again
from judgment_graph.refining.run_store import WRITING, RunStore
from judgment_graph.refining.writing import Writer
from judgment_graph.storage.edits import Editable, Root

ONE_OFF = "judgment-refine-"
"""Starts the id of a thread of `judgment refine run`, which no program is there to resume."""
_log = logging.getLogger("judgment_graph")


def _waits_on(run: RefinementRun, question_id: str | None) -> bool:
    return run.status == "awaiting_approval" and run.question_id == question_id


class RunResolver:
    def __init__(self, run_store: RunStore, questions: QuestionStore, ledger: LedgerFiles) -> None:
        self.run_store, self.questions, self.ledger = run_store, questions, ledger
        self.writer = Writer(run_store, ledger)

    def locked(self) -> AbstractContextManager[None]:
        """Hold the ledger's own lock, since its fixes edit the same files."""
        self.run_store.store.require()
        return self.run_store.store.holding("ledger")

    def signature(self, answer: Answer) -> Json:
        return transitions.signed(answer.by or "operator", self.run_store.now, self.ledger.clean(answer.message))

    def as_filed(self, text: str) -> str:
        """A text of an edit as its question in the inbox has it: redacted."""
        return str(self.questions.without_secrets({"refinement": text})["refinement"])

    def _question(self, run: RefinementRun) -> Request | None:
        asked = self.questions.find(run.question_id or "")
        return asked and self.questions.expire_if_due(asked)

    def reject(self, run_id: str, question_id: str | None, answer: Answer, *, remember: bool = True) -> RefinementRun:
        """Reject a run that waits on this question. It needs no lock, and does nothing if the run has moved on."""
        run, said = self.run_store.get(run_id), self.signature(answer)
        edits = (run.candidate or {})["edits"] if run.plan and remember and answer.by != EXPIRY else []

        def change(run: RefinementRun) -> RefinementRun:
            is_open = _waits_on(run, question_id) and not run.writing
            return transitions.resolved(run, "rejected", said) if is_open else run

        return self.run_store.change(run_id, change, rejection(run, ([edit] for edit in edits), said["by"]))

    def on_answer(self, request: Request) -> None:
        if request.refinement and request.answer and request.answer.action == "reject":
            self._close_one_off_question(self.reject(request.refinement["id"], request.id, request.answer))

    def _close_one_off_question(self, run: RefinementRun) -> RefinementRun:
        asked = self.questions.find(run.question_id or "") if run.decision else None
        if asked and asked.thread_id.startswith(ONE_OFF):
            self.questions.claim(asked.id)
            self.questions.close(asked.id)
        return run

    def current(self, run: RefinementRun) -> RefinementRun:
        """The run, rejected if it has expired. An approval that came in time still stands."""
        if not run.overdue(self.run_store.clock()):
            return run
        asked = self._question(run)
        if asked and asked.answer and asked.answer.action != "reject" and asked.status != "withdrawn":
            return run
        return self.reject(run.id, run.question_id, (asked and asked.answer) or Answer("reject", by=EXPIRY))

    def _carry_out(self, run: RefinementRun, answer: Answer, editable: Editable | None) -> RefinementRun:
        if answer.action == "reject":
            return self.reject(run.id, run.question_id, answer)
        said = self.signature(answer)
        if editable is None:  # The run was gated by the caller's own code, and so has no files.
            return self.run_store.change(run.id, lambda run: transitions.resolved(run, "applied", said))
        return self._close_one_off_question(self.writer.apply(run, said, editable))

    def resolve(self, run_id: str, answer: Answer, root: Root) -> RefinementRun:
        """Answer a run's question, and carry out the decision.

        A person who repeats an approval that was cut short finishes it, and is not refused.
        """
        with self.locked():
            run = self.current(self.run_store.get(run_id))
            editable, approves = self.writer.editable(run, root) if run.plan else None, answer.action == "approve"
            if editable and run.half_applied:
                run = self.writer.finish(run, editable)
                if approves and (run.decision or {})["by"] == answer.by:
                    return run
            run.require_undecided()
            if editable and approves:
                advice = f"Gate it again with the input {{'run': {run.id!r}}}, or: {command_to_gate_again(run.id)}"
                self.writer.require_as_gated(run, editable, advice)
            asked = self._question(run)
            if asked and asked.answer and (approves or asked.status != "withdrawn"):
                if approves and asked.answer.action == "approve":
                    run = self._carry_out(run, asked.answer, editable)
                    if asked.answer.by == answer.by:
                        return run
                self.on_answer(asked)
                self.run_store.get(run_id).require_undecided()
                asked.refuse_second_answer()
            if asked and not asked.closed:
                self.questions.answer(asked.id, answer)
            run = self._carry_out(run, answer, editable)
            if run.decision is None:
                run.require_undecided()
            return run

    def settle(self, run_id: str, question_id: str | None, answer: Answer, editable: Editable) -> RefinementRun:
        """Act on the first answer to a run's question, unless that has been done."""
        with self.locked():
            run = self.run_store.get(run_id)
            if not _waits_on(run, question_id):
                return run
            return self.writer.finish(run, editable) if run.writing else self._carry_out(run, answer, editable)

    def add_question(self, run_id: str, request: Request) -> bool:
        """Say whether the question stands in the inbox. It is not filed for a run that was decided meanwhile."""
        with self.locked():
            run = self.run_store.get(run_id)
            if _waits_on(run, request.id) and not run.writing:
                self.questions.add(request)
            return self.questions.find(request.id) is not None

    def roll_back(self, run_id: str, answer: Answer, root: Root) -> RefinementRun:
        with self.locked():
            run = self.run_store.get(run_id)
            if run.half_applied:
                run = self.writer.finish(run, self.writer.editable(run, root))
            run.require("roll back", "applied")
            if run.rollback or not run.plan:
                why = f"{run.rollback['by']} did at {run.rollback['at']}" if run.rollback else "it wrote no files"
                raise WrongStatus(f"Cannot roll back run {run.id}: {why}.")
            editable = self.writer.editable(run, root)
            if run.writing:
                return self.writer.finish(run, editable)
            return self.writer.roll_back(run, self.signature(answer), editable)

    def edit_of(self, run: RefinementRun) -> Answer | None:
        """A person's change to a waiting run's edits, which is yet to be gated."""
        asked = self._question(run) if run.status == "awaiting_approval" else None
        return asked.answer if asked and asked.answer and asked.answer.action == "edit" else None

    def _catch_up(self, run: RefinementRun, editable: Editable, cases: str) -> None:
        if not run.plan or self.writer.editable(run).root.resolve() != editable.root.resolve():
            return
        if run.writing:
            with self.locked():
                if (run := self.run_store.get(run.id)).writing:
                    self.writer.finish(run, editable)
            return
        answer = (asked := self._question(run)) and asked.answer
        fits = ("approve", "reject") if (run.plan or {})["cases"] == cases else ("reject",)
        if answer and answer.action in fits:
            self.settle(run.id, run.question_id, answer, editable)

    def catch_up(self, agent_id: str, editable: Editable, cases: str) -> None:
        """Finish what is decided and not yet written, so that a new run starts from the files as they should be."""
        for status in (WRITING, "awaiting_approval"):
            for run in self.run_store.newest(None, agent_id=agent_id, status=status):
                try:
                    self._catch_up(self.current(run), editable, cases)
                except (ValueError, JudgmentError) as error:
                    _log.warning("Run %s is decided, and could not be written: %s", run.id, error)
