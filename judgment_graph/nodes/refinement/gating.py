"""Getting candidates, and putting them through the replay gate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import one_line
from judgment_graph.inbox.answers import Answer
from judgment_graph.ledger.injection import estimate_tokens
from judgment_graph.ledger.values import stamp
from judgment_graph.nodes.refinement.flow import Flow, RefinementContext, emit
from judgment_graph.prompts import Prompts
from judgment_graph.refining import from_ledger, reports
from judgment_graph.refining import run as transitions
from judgment_graph.refining.candidates import CheckedCandidate, FileSet, files_edited, merged, try_edits, why_dropped
from judgment_graph.refining.gate import NOTHING_PASSES, Gate
from judgment_graph.refining.holding_out import Split, as_shown, for_proposers, split_cases
from judgment_graph.refining.memory import Memory, read_up_to, rejection
from judgment_graph.refining.proposing import Proposers, prompt_for
from judgment_graph.refining.replays import Replays
from judgment_graph.refining.run import AUTO_APPLY, GATE, Json, RefinementRun
from judgment_graph.refining.run_store import key_of
from judgment_graph.refining.significance import GateRule, Outcome
from judgment_graph.refining.writing import LITERALS, TEXTS
from judgment_graph.storage.store import Lock
from judgment_graph.workspace import redactor_of

_STILL_ON_OFFER = "The edit is on offer as it was."


def _emit_gated(run: RefinementRun, gate: Json, candidates: int) -> None:
    counts = {key: gate[key] for key in ("candidate_id", "passed", "cases", "passed_cases")}
    emit("gated", run, **counts, regressions=len(gate["regressions"]), candidates=candidates)


class GateSteps:
    def __init__(self, context: RefinementContext, proposers: Proposers, prompts: Prompts) -> None:
        self._context, self._settings, self._run_store = context, context.settings, context.run_store
        self._proposers, self._prompts = proposers, prompts

    def _gate(self, run: RefinementRun, flow: Flow, files: FileSet, lock: Lock | None = None) -> Gate:
        def progress(done: int, total: int) -> None:
            emit("progress", run, done=done, total=total)

        settings = self._settings
        rule = GateRule(settings.false_pass_rate, flow.tolerance, settings.deterministic, run.shown, run.held_out)
        replays = Replays(settings, Memory(self._run_store, run, lock), redactor_of(self._context.workspace), progress)
        return Gate(files, list(settings.case_hashes), rule, replays)

    def _cost(self, run: RefinementRun) -> Json:
        return {"tokens": self._settings.max_tokens, **Memory(self._run_store, run).cost()}

    def _try(
        self, run: RefinementRun, candidates: list[Json], files: FileSet, *, remembering: bool = False
    ) -> list[CheckedCandidate]:
        keys, settings = [finding["key"] for finding in run.findings], self._settings
        objection = Memory(self._run_store, run).objection if remembering else lambda edits: None
        return [try_edits(one, files, settings.files, keys, settings.limits, objection) for one in candidates]

    def _save_progress(self, run: RefinementRun, **fields: object) -> RefinementRun:
        """On a run that was gated before, the record of that gating stays until the next one begins."""
        cost = self._cost(run)
        return self._run_store.change(
            run.id, lambda r: r.changed(cost=cost, **fields) if r.status == "completed" else r
        )

    def _ask_proposers(self, run: RefinementRun, prompt: str) -> Steps[tuple[list[Json], list[str]]]:
        memory, replies = Memory(self._run_store, run), (yield from self._proposers.ask(prompt))
        for _, cost in replies:
            yield from effects.offload(memory.charge, cost)
        return [r for r, _ in replies if not isinstance(r, str)], [r for r, _ in replies if isinstance(r, str)]

    def _prompt(self, run: RefinementRun, files: FileSet, outcomes: Mapping[str, list[Outcome]]) -> tuple[str, Split]:
        memory, settings = Memory(self._run_store, run), self._settings
        split = split_cases(settings.cases_by_id, outcomes if settings.show_cases else {})
        reasons = memory.reasons(files.version) if split.shown else {}
        cases = [
            as_shown(id, settings.cases_by_id[id], outcomes[id], reasons.get(settings.case_hashes[id], []))
            for id in split.shown
        ]
        findings, split = for_proposers(run, settings.cases_by_id, split)
        cases = self._context.resolver.ledger.clean(cases)
        return prompt_for(self._prompts, settings, files, findings, memory.rejected_edits(), cases), split

    def _prepare(self, run: RefinementRun, flow: Flow, files: FileSet) -> Steps[tuple[str, Split] | str]:
        """The proposers' prompt and its cases, or why no proposal could be gated, found out before one is paid for."""
        gate = self._gate(run, flow, files)
        problem = yield from gate.measure_baseline()
        if problem == NOTHING_PASSES:  # Likely a broken replay, whose results should not outlive its mending.
            yield from effects.offload(Memory(self._run_store, run).forget_replays, [files.version])
        if problem:
            return problem
        prompt, split = yield from effects.offload(self._prompt, run, files, gate.screened())
        cost = yield from effects.offload(self._cost, run)
        needed = cost["spent"] + len(self._proposers.models) * estimate_tokens(prompt)
        if cost["tokens"] is not None and needed >= cost["tokens"]:
            return f"The baseline and the proposers need over {needed:,} tokens: more than the budget, max_tokens."
        return prompt, split

    def propose(self, run: RefinementRun, flow: Flow) -> Steps[RefinementRun]:
        files, failures = (yield from effects.offload(self._context.snapshot)), list[str]()
        candidates, own, split = flow.proposed, bool(flow.proposed), Split([], [])
        if not own:
            if not self._proposers.models:
                raise ValueError(f"Run {run.id} has no candidate, and there is no proposer to write one.")
            if isinstance(prepared := (yield from self._prepare(run, flow, files)), str):
                problem = self._context.resolver.ledger.clean(prepared)
                return (
                    yield from effects.offload(self._save_progress, run, error=problem, gate=reports.undecided(problem))
                )
            prompt, split = prepared
            candidates, failures = yield from self._ask_proposers(run, prompt)
        tried = yield from effects.offload(self._try, run, candidates, files, remembering=not (own and flow.fresh))
        failures += [f"{t.proposers[0]}: {why_dropped(t.candidate)}" for t in tried if not t.candidate["edits"]]
        failures, contenders = self._context.resolver.ledger.clean(failures), merged(tried)
        error = None if contenders else f"Run {run.id} has no edit to gate. {' '.join(f'{f}.' for f in failures)}"
        run = yield from effects.offload(self._save_progress, run, unusable=failures, error=error, **split._asdict())
        if error:
            raise ValueError(error)
        dropped = sum(len(t.candidate["dropped"]) for t in tried)
        names = files_edited(*(c.candidate for c in contenders))
        emit("proposed", run, candidates=len(contenders), dropped=dropped, unusable=len(failures), files=names)
        flow.go_to_gate(run, [one.row() for one in contenders])
        return run

    def _contenders(self, run: RefinementRun, rows: list[Json], files: FileSet) -> tuple[list[CheckedCandidate], str]:
        """The candidates that fit the files as they are now, whole, and why the others do not."""
        if run.recommendation_id:
            return [from_ledger.candidate_of(self._context.resolver.ledger, run.recommendation_id, files)], ""
        contenders, reasons = [], []
        for row, one in zip(rows, self._try(run, [row["candidate"] for row in rows], files), strict=True):
            if lost := one.candidate["dropped"][len(row["candidate"]["dropped"]) :]:
                reasons.append(why_dropped({"dropped": lost}))
            else:
                contenders.append(replace(one, proposers=row["proposers"]))
        return merged(contenders), "; ".join(reasons)

    def _begin(self, run: RefinementRun, flow: Flow, contenders: list[CheckedCandidate]) -> RefinementRun:
        def change(run: RefinementRun) -> RefinementRun:
            if run.question_id not in (flow.previous, flow.question):
                return run
            concluded_here = run.question_id == flow.question and run.status == "rejected"
            if run.status == "gating" or (run.undecided and not concluded_here):
                run = run.changed(status="completed", decision=None)
            elif run.question_id == flow.question or run.status not in ("completed", "awaiting_approval"):
                return run
            return transitions.gating(run, [one.row() for one in contenders]).changed(question_id=flow.question)

        run = self._run_store.change(run.id, change)
        self._context.resolver.questions.withdraw(flow.previous)
        return run

    def _expiry(self) -> str | None:
        if not (lasts := self._settings.expires_after):
            return None
        return stamp(self._run_store.clock() + timedelta(seconds=min(lasts, 1e10), microseconds=999_999))

    def _ask_again(self, run: RefinementRun, flow: Flow, why: str) -> RefinementRun:
        """Put what had passed to the person once more, under a new question."""
        flow.note = one_line(f"{flow.note or ''} {self._context.resolver.ledger.clean(why)}", 1000)
        fields = {"question_id": flow.question, "cost": self._cost(run), "expires_at": self._expiry()}
        return self._run_store.change(run.id, lambda r: r.changed(**fields) if r.question_id == flow.previous else r)

    def _is_rewording(self, run: RefinementRun, flow: Flow) -> bool:
        """Whether a person's change is to be gated, while the edit that it would replace still waits."""
        if run.status != "awaiting_approval" or run.question_id not in (flow.previous, flow.question):
            return False
        asked = self._context.resolver.questions.find(flow.previous or "")
        return bool(flow.asked and asked and asked.answer and asked.answer.action == "edit")

    def _conclude(
        self, run: RefinementRun, files: FileSet, contenders: list[CheckedCandidate], results: list[Json]
    ) -> RefinementRun:
        resolver, settings = self._context.resolver, self._settings
        said = [result | {"reason": resolver.ledger.clean(result["reason"])} for result in results]
        rows = [one.row(result) for one, result in zip(contenders, said, strict=True)]
        best, cost = reports.best_row(rows), self._cost(run)
        winner = contenders[rows.index(best)]
        lost = [row for row in rows if row["gate"]["decided"] and not row["gate"]["passed"]]
        plan: Json = {"root": resolver.writer.portable(self._context.editable.root), "files": list(settings.files)}
        plan |= {"hashes": files.hashes, "cases": settings.suite_hash, "diff": files.diff(winner.edited)}
        plan |= {"placeholders": files.placeholders_changed(winner.edited), "domain": settings.domain}
        expires = self._expiry()
        extras = {**rejection(run, (row["candidate"]["edits"] for row in lost), GATE)}
        extras |= read_up_to(self._run_store, run) if best["gate"]["decided"] else {}
        if best["gate"]["passed"]:
            extras[TEXTS, key_of(run.id)] = (changes := files.changes(winner.edited))
            extras[LITERALS, key_of(run.id)] = {name: files.files[name].literal for name in changes}

        def change(run: RefinementRun) -> RefinementRun:
            run = transitions.gated(run, best["gate"], rows, cost, self._run_store.now)
            return run.changed(plan=plan, expires_at=expires if best["gate"]["passed"] else None)

        run = self._run_store.change(run.id, change, extras)
        useless = [one.edited.version for one, row in zip(contenders, rows, strict=True) if row in lost]
        Memory(self._run_store, run).forget_replays([files.version] if said[0]["reason"] == NOTHING_PASSES else useless)
        return run

    def _replay(self, run: RefinementRun, flow: Flow, lock: Lock) -> Steps[RefinementRun]:
        files = yield from effects.offload(self._context.snapshot)
        contenders, unfit = yield from effects.offload(self._contenders, run, flow.proposed, files)
        is_rewording = yield from effects.offload(self._is_rewording, run, flow)
        if not contenders and flow.asked:
            why = f"That could not be gated: {unfit}. {_STILL_ON_OFFER if is_rewording else 'Edit or reject it.'}"
            return (yield from effects.offload(self._ask_again, run, flow, why))
        if not contenders:
            raise ValueError(f"The edits of run {run.id} no longer fit the files: {unfit}.")
        gate, results = self._gate(run, flow, files, lock), None
        if is_rewording:  # The run keeps the edit that has passed, until this one has too.
            results = yield from gate.judge(contenders)
            if not results[0]["passed"]:
                _emit_gated(run, results[0], len(contenders))
                why = f"That did not pass the gate. {results[0]['reason'].rstrip('.')}. {_STILL_ON_OFFER}"
                return (yield from effects.offload(self._ask_again, run, flow, why))
        run = yield from effects.offload(self._begin, run, flow, contenders)
        if run.status != "gating" or run.question_id != flow.question:
            return run
        results = results or (yield from gate.judge(contenders))
        if lock.check:
            yield from effects.offload(lock.check)
        run = yield from effects.offload(self._conclude, run, files, contenders, results)
        _emit_gated(run, run.gate or {}, len(contenders))
        flow.note = flow.note and f"{flow.note} It has passed the gate again, and needs a new approval."
        if run.status == "rejected":
            emit("rejected", run, by=GATE)
        return run

    def _why_not_auto_apply(self, run: RefinementRun, flow: Flow) -> str | None:
        if len((run.candidate or {})["edits"]) > self._settings.auto_apply_max_edits:
            return "too_many_edits"
        if (run.plan or {}).get("placeholders"):
            return "placeholders"
        if run.shown and not run.held_out:
            return "none_held_out"
        return "doubts" if (run.gate or {})["doubts"] else "was_waiting" if flow.asked or flow.waited else None

    def _automatic_approval(self, run: RefinementRun, flow: Flow) -> Answer | None:
        if run.recommendation_id:
            return from_ledger.approval(self._context.resolver.ledger, run.recommendation_id)
        if self._settings.mode != "auto_apply":
            return None
        if reason := self._why_not_auto_apply(run, flow):
            edits = len((run.candidate or {})["edits"])
            emit("auto_apply_skipped", run, reason=reason, edits=edits, limit=self._settings.auto_apply_max_edits)
            return None
        return Answer("approve", by=AUTO_APPLY)

    def _tell_ledger(self, run: RefinementRun) -> None:
        if run.recommendation_id and run.status == "rejected" and (run.gate or {}).get("decided"):
            with self._context.resolver.locked():
                from_ledger.refuse(self._context.resolver.ledger, run.recommendation_id, run.gate or {})

    def gate(self, run: RefinementRun, flow: Flow) -> Steps[RefinementRun]:
        if (lock := (yield from effects.acquire(self._context.try_lock_gating, run.id))) is None:
            raise ValueError(f"Another process is gating run {run.id}.")
        run = yield from effects.releasing(lock, self._replay(run, flow, lock))
        flow.proposed = []
        yield from effects.offload(self._tell_ledger, run)
        if run.status == "awaiting_approval" and run.question_id == flow.question:
            if answer := (yield from effects.offload(self._automatic_approval, run, flow)):
                flow.next, flow.answer = "settle", answer.to_json()
            elif self._settings.ask_human and current_run.position():
                flow.next = "ask"
        return run
