"""The steps of `learning_graph`. One fix is drafted, asked about and applied at a time, so each diff is current."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from langgraph.pregel import Pregel

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import fence, one_line
from judgment_graph._util.validation import nonblank
from judgment_graph.errors import StorageError, refuse_newer
from judgment_graph.inbox.answers import ACTIONS, Answer
from judgment_graph.inbox.notes import NO_MODEL, with_note
from judgment_graph.inbox.request import Request
from judgment_graph.ledger import approvals
from judgment_graph.ledger.applying import NeedsNewDraft
from judgment_graph.ledger.entries import checked_fields
from judgment_graph.ledger.recommendations import Recommendation
from judgment_graph.ledger.values import FIVE_FIELDS, FIX_TYPES, SUBTYPES, digest
from judgment_graph.llm.json_call import NoUsableReply, ask_for_json
from judgment_graph.llm.models import endpoints, object_schema
from judgment_graph.nodes.interrupts import ask_human
from judgment_graph.nodes.node import AskingNode, Update
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.storage.edits import Root
from judgment_graph.storage.yaml_files import Damaged
from judgment_graph.workspace import Workspace, files_of, ledger_files, questions_if_active, questions_of

FORMAT = 1
Learning = dict[str, Any]
_TEXT = {"type": "string"}
_CODIFY_SCHEMA = {"title": "Codified", "description": "The five fields."} | object_schema(
    **dict.fromkeys(FIVE_FIELDS, _TEXT) | {"fix_action_type": {"type": "string", "enum": list(FIX_TYPES)}},
    capability_subtype={"anyOf": [{"type": "string", "enum": list(SUBTYPES)}, {"type": "null"}]},
)
_CANNOT_REDRAFT = "There is no model to redraft the fix from a message, so its wording is unchanged. Write the new fix."
_FIX_SCHEMA = {"title": "Fix", "description": "The new fix."} | object_schema(fix=_TEXT)


def _drafted_fields(reply: dict[str, Any]) -> dict[str, Any]:
    return checked_fields({key: reply.get(key) for key in (*FIVE_FIELDS, "capability_subtype")})


def _content_hash(fix: Recommendation | None) -> str:
    return digest(fix and [fix.fix, fix.fix_action_type, fix.file, fix.diff, fix.reassessment])


def read_learning(state: Mapping[str, Any]) -> Learning:
    learning: Learning = json.loads(json.dumps(state["learning"]))
    refuse_newer("This thread", learning["format"], FORMAT)
    return learning


class LearningNode(AskingNode):
    """One step, which changes a copy of `learning` in place."""

    def __init__(self, step: Callable[[Learning], Steps[None]], loop: str) -> None:
        super().__init__(step.__name__, loop)
        self._step = step

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        learning = read_learning(state) if self.name != "codify" else {"domain": state.get("domain") or None}
        yield from self._step(learning)
        return {"learning": learning, "domain": None}


class Learner:
    def __init__(
        self,
        workspace: Workspace,
        model: object,
        name: str,
        domain: str | None,
        max_entries: int,
        root: Root,
        files: Sequence[str] | None,
        prompts: PromptSource,
        gate: Pregel[Any, Any, Any, Any] | None,
    ) -> None:
        # It saves its replays in the workspace. Checkpoints of several calls in one step would be mixed up on a rerun.
        self._gate = gate and gate.copy({"checkpointer": False})
        self._workspace, self._ledger, self._name = workspace, workspace.ledger, name
        self._domain, self._max_entries = domain, max_entries
        self._where: dict[str, Any] = {"root": root, "files": files}
        self._prompt_source, self._prompts = prompts, Prompts(prompts)
        schemas = {} if model is None else {"codify": _CODIFY_SCHEMA, "redraft": _FIX_SCHEMA}
        self._models = {step: endpoints(model, {}, schema, None, ()) for step, schema in schemas.items()}

    def codify(self, learning: Learning) -> Steps[None]:
        domain = learning["domain"] or current_run.context_domain() or self._domain
        learning |= {"format": FORMAT, "status": "active", "domain": domain and nonblank("domain", domain)}
        learning |= {key: [] for key in ("codified", "patterns", "queue", "drafted", "applied", "rejected")}
        learning |= {"problems": {}, "recommendation": None, "question": None, "answer": None, "note": None}
        if (questions := (yield from effects.offload(questions_if_active, self._workspace))) is None:
            learning["status"] = "dormant"
            return
        if position := current_run.position():
            yield from effects.offload(
                questions.close_passed, position.thread_id, self._name, position.checkpoint_id, position.claim
            )
        known = (yield from effects.offload(self._ledger.entries, learning["domain"], "raw")) if self._models else []
        for entry in [entry for entry in known if not entry.retired][-self._max_entries :]:
            if (lock := (yield from effects.acquire(questions.store.try_lock, f"codify {entry.id}"))) is None:
                continue  # Another run is at it.
            try:
                if (yield from effects.releasing(lock, self._codify(entry.id))):
                    learning["codified"].append(entry.id)
            except (ValueError, Damaged) as error:
                learning["problems"][entry.id] = one_line(str(error), 500)
                if isinstance(error, NoUsableReply) and error.unreachable:
                    break

    def _codify(self, id: str) -> Steps[bool]:
        """Have the model draft an entry's five fields. Returns `False` if the entry is no longer raw."""
        if (yield from effects.offload(lambda: files_of(self._workspace).find(id, ["raw"])))[0].state != "raw":
            return False
        prompt = yield from effects.offload(self._ledger.codify_prompt, id, prompts=self._prompt_source)
        fields = yield from ask_for_json(self._models["codify"], self._prompts, prompt, _drafted_fields, "codify")
        yield from effects.offload(self._ledger.codify, id, by="model", **fields)
        return True

    def _records(self) -> dict[str, int]:
        with files_of(self._workspace).view() as view:
            return view.sizes()

    def detect(self, learning: Learning) -> Steps[None]:
        if learning["status"] != "dormant":
            patterns = yield from effects.offload(self._ledger.detect, learning["domain"])
            learning["patterns"] = [pattern.id for pattern in patterns]
            learning["queue"] = [p.id for p in patterns if p.status == "active" and p.freshness != "expired"]
            sizes = yield from effects.offload(self._records)
            learning["records"] = {p.domain: sizes.get(p.domain, 0) for p in patterns if p.status == "active"}

    def _carry_out(self, fix: Recommendation) -> Steps[Recommendation]:
        """Apply an approved fix, through the replay gate if there is one and the fix changes a file."""
        if self._gate is not None and fix.diff and fix.state == "approved":
            run = (
                yield from effects.invoke(self._gate, {"recommendation": fix.id}, current_run.without_checkpoints())
            )["refinement"]
            if run["status"] != "applied":
                raise ValueError(f"The gate did not pass it (run {run['id']}). {run['decision'].get('note')}")
        return (yield from effects.offload(self._ledger.apply, fix.id, **self._where))

    def _next_fix(
        self, drafter: approvals.Drafter, pattern_id: str, learning: Learning
    ) -> Steps[Recommendation | None]:
        fix = yield from effects.offload(drafter.next_for, pattern_id, learning.get("records", {}))
        if fix is None or fix.state != "approved":
            return fix
        try:
            return (yield from self._carry_out(fix))
        except NeedsNewDraft:
            return (yield from effects.offload(self._ledger.redraft, fix.id, **self._where))

    def _link(self, learning: Learning, thread_id: str) -> None:
        stores, gated = ledger_files(self._workspace), self._gate is not None
        learning["question"] = approvals.link(*stores, learning["recommendation"], thread_id, gated=gated)
        learning["shown"] = _content_hash(self._current(learning))

    def recommend(self, learning: Learning) -> Steps[None]:
        if learning["status"] == "dormant":
            return
        position = current_run.position()
        drafter = approvals.Drafter(*(yield from effects.offload(ledger_files, self._workspace)), self._where)
        while learning["queue"] and not learning["recommendation"]:
            pattern_id = learning["queue"].pop(0)
            try:
                fix = yield from self._next_fix(drafter, pattern_id, learning)
            except (ValueError, Damaged) as error:
                learning["problems"][pattern_id] = one_line(str(error), 500)
                continue
            if fix is not None and fix.state == "applied":
                learning["applied"].append(fix.id)
            elif fix is not None:
                learning["drafted"].append(fix.id)
                learning["recommendation"] = fix.id if position else None
        if learning["recommendation"] and position:
            yield from effects.offload(self._link, learning, position.thread_id)
        learning["status"] = "awaiting_human" if learning["recommendation"] else "done"

    def _current(self, learning: Learning) -> Recommendation | None:
        """The fix that is being asked about. `None` if it has been forgotten, which erases its question too."""
        (files, questions), id = ledger_files(self._workspace), learning["recommendation"]
        if (fix := approvals.find(files, id)) is None and questions.find(learning["question"] or ""):
            raise StorageError(
                f"The recommendation {id} is not in {files.file_store.location}. Is another git branch checked out? "
                "Its question and any answer are kept, and the next resume tries again."
            )
        return fix

    def ask(self, learning: Learning) -> Steps[None]:
        fix, position = (yield from effects.offload(self._current, learning)), current_run.position()
        if fix is None or position is None:  # It was forgotten in the meantime.
            return
        request = Request(
            id=learning["question"],
            kind="approval",
            created=datetime.now(UTC),
            thread_id=position.thread_id,
            loop=self._name,
            domain=fix.domain,
            cause="approval",
            urgency="low",
            reason=f"{learning['note'] or ''} A cause has recurred: {fix.diagnosed_cause}".strip(),
            goal=fix.fix,
            actions=list(ACTIONS["approval"]),
            recommendation=asdict(fix),
            path=current_run.node_path(),
            checkpoint_id=position.checkpoint_id,
            served_by=position.served_by,
        )
        request = request if self._models else with_note(request, NO_MODEL, True)
        guard = approvals.filing(*(yield from effects.offload(ledger_files, self._workspace)), fix.id, request.id)
        try:
            learning["answer"] = (yield from ask_human(request, position, self._workspace, guard)).answer.to_json()
        except approvals.AskedElsewhere:
            learning["drafted"] = [id for id in learning["drafted"] if id != fix.id]

    def _redraft(self, fix: Recommendation, answer: Answer) -> Steps[str | None]:
        """Returns what the person must be told of the new draft, if anything."""
        text, wish = answer.fix, answer.message if answer.fix in (None, fix.fix) else None
        if wish and self._models:
            parts = {"cause": fix.diagnosed_cause, "fix": fix.fix, "request": wish}
            prompt = self._prompts.render("redraft", **{tag: fence(tag, said) for tag, said in parts.items()})
            text = yield from ask_for_json(
                self._models["redraft"],
                self._prompts,
                prompt,
                lambda reply: nonblank("fix", reply.get("fix"), 4000),
                "redraft",
            )
        yield from effects.offload(self._ledger.redraft, fix.id, fix=text, file=answer.file, **self._where)
        return _CANNOT_REDRAFT if wish and not self._models else None

    def apply(self, learning: Learning) -> Steps[None]:
        fix, given = (yield from effects.offload(self._current, learning)), learning["answer"]
        asked = learning["question"]
        learning |= {"status": "active", "question": None, "answer": None, "note": None}
        if fix is None or given is None:
            learning["recommendation"] = None
            return
        answer = Answer(**given)
        try:
            if answer.action == "edit" and fix.state == "draft":
                learning["note"] = yield from self._redraft(fix, answer)
                return
            if answer.action == "approve" and fix.state == "draft" and _content_hash(fix) != learning["shown"]:
                raise NeedsNewDraft("The recommendation was changed after the question was asked.")
            stores = yield from effects.offload(ledger_files, self._workspace)
            fix = yield from effects.offload(approvals.record, *stores, fix.id, answer)
            if fix.state != "rejected":
                fix = yield from self._carry_out(fix)
            learning[fix.state].append(fix.id)
        except (ValueError, Damaged) as error:
            if isinstance(error, NeedsNewDraft) or answer.action == "edit":
                learning["note"] = one_line(str(error), 500)
                if (yield from effects.offload(approvals.refresh, self._ledger, fix.id, self._where)):
                    return
            problem = learning["problems"][fix.id] = one_line(str(error), 500)
            questions = yield from effects.offload(questions_of, self._workspace)
            yield from effects.offload(questions.note_ending, asked, "not applied", problem)
        learning["recommendation"] = None
