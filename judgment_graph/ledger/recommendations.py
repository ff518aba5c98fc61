"""Drafting a pattern's fix, and recording what a person decides about it."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from judgment_graph._util.text import count
from judgment_graph.errors import AlreadyAnswered
from judgment_graph.inbox.answers import Answer
from judgment_graph.ledger.detection import COUNTED_STATES, commonest, field_of
from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.records import Entry, Pattern, failed_fixes
from judgment_graph.ledger.values import ENGINE_VERSION, as_fixed, as_mapping, as_text, as_texts, cause_key
from judgment_graph.storage.edits import Editable, text_hash
from judgment_graph.storage.yaml_files import Damaged, dump_yaml

FOLDER = "recommendations"
EDITS_A_FILE = ("prompt_patch", "intent_revision")
_ROLLBACK = {
    "capability_addition": "Delete the follow-up. No file of the agent's is changed.",
    "domain_reassessment": "Restore the baseline from versions/, and set the retired patterns back to active.",
}
_NEXT_ACTIONS = ["Approve, edit or reject it.", "Apply it once it is approved.", "Later, record whether the fix held."]


@dataclass(frozen=True)
class Recommendation:
    """A pattern's fix, from its draft to its being applied.

    Attributes:
        id: Its file's name, without `.yaml`.
        state: `draft`, `approved`, `rejected` or `applied`.
        source_pattern: The id of the pattern that it fixes.
        domain: The pattern's domain.
        diagnosed_cause: The pattern's cause.
        fix: The text of the fix.
        fix_action_type: `prompt_patch` and `intent_revision` edit a file, `capability_addition` makes a follow-up task,
            and `domain_reassessment` revises the baseline.
        capability_subtype: For a `capability_addition`: `build`, `buy`, `hire` or `partner`.
        members: The ids of the entries that were behind it when it was drafted.
        blast_radius_estimate: Whose runs it would affect, in words.
        rollback_plan: How to undo it, in words.
        draft_recipe_yaml: For a fix that edits a file, the recipe that is saved when it is applied.
        approval: The decision's `status`, with who made it and when, and any `message`.
        file: The file to edit, if one was chosen.
        diff: The edit as a unified diff. It is empty if the file has the fix already.
        reassessment: For a `domain_reassessment`, `retire` or `rescope` by the id of each other active pattern.
        question_id: The inbox question that last asked about it.
        gated: Whether the graph that asked about it has a replay gate, which `apply` would skip.
    """

    id: str
    state: str
    source_pattern: str
    domain: str
    diagnosed_cause: str
    fix: str
    fix_action_type: str
    capability_subtype: str | None
    members: list[str]
    blast_radius_estimate: str | None
    rollback_plan: str | None
    draft_recipe_yaml: str | None
    approval: dict[str, Any]
    file: str | None
    diff: str | None
    reassessment: dict[str, Any]
    question_id: str | None
    gated: bool = False

    @property
    def failed_the_gate(self) -> bool:
        """Whether it was the replay gate that rejected it, and no person."""
        return self.state == "rejected" and self.approval.get("rejected_by") == "gate"


def read_recommendation(data: Document) -> Recommendation:
    summary, edit = as_mapping(data.get("pattern_summary")), as_mapping(data.get("edit"))
    return Recommendation(
        id=data["id"],
        state=as_fixed(data.get("state")) or "draft",
        source_pattern=as_text(data.get("source_pattern")) or "",
        domain=as_text(summary.get("domain")) or "unknown",
        diagnosed_cause=as_text(summary.get("diagnosed_cause")) or "",
        fix=as_text(summary.get("recommended_fix")) or "",
        fix_action_type=as_fixed(data.get("fix_action_type")) or "prompt_patch",
        capability_subtype=as_fixed(data.get("capability_subtype")),
        members=as_texts(data.get("members")),
        blast_radius_estimate=as_text(data.get("blast_radius_estimate")),
        rollback_plan=as_text(data.get("rollback_plan")),
        draft_recipe_yaml=as_text(data.get("draft_recipe_yaml")),
        approval=as_mapping(data.get("approval")),
        file=as_text(edit.get("file")),
        diff=edit.get("diff"),
        reassessment=as_mapping(data.get("reassessment")),
        question_id=as_text(data.get("question_id")),
        gated=data.get("gated") is True,
    )


def load(files: LedgerFiles, id: str) -> Document:
    if (data := files.read(FOLDER, id)) is None:
        raise ValueError(f"There is no recommendation with the id {id!r}.")
    return data | {"id": id}


def save(files: LedgerFiles, data: Document) -> Recommendation:
    files.write(FOLDER, data["id"], data)
    return read_recommendation(data)


def _recipe(files: LedgerFiles, draft: Recommendation) -> str:
    head = {"name": f"fix-{draft.source_pattern}", "version": "0.1", "category": "judgment"}
    return dump_yaml(
        {
            "recipe": head | {"created": files.now[:10], "author": "judgment_graph"},
            "description": f"A fix for a cause that recurred in {draft.domain}.",
            "trigger": draft.diagnosed_cause,
            "pattern": {"fix_action_type": draft.fix_action_type, "fix": draft.fix},
            "verification": ["Run the corrected cases again.", "See that the pattern gains no new member."],
            "source_pattern": draft.source_pattern,
        }
    )


def with_fix(files: LedgerFiles, data: Document, editable: Editable, fix: str | None, file: str | None) -> Document:
    """Bring the recipe and the diff in line with the fix, and with the file as it is now."""
    # A pattern that was written by hand is not redacted yet. The diff is, and it must show what will be written.
    cleaned = files.clean(read_recommendation(data).fix if fix is None else fix)
    data = data | {"pattern_summary": as_mapping(data.get("pattern_summary")) | {"recommended_fix": cleaned}}
    draft = read_recommendation(data)
    if draft.fix_action_type not in EDITS_A_FILE:
        return data
    data = data | {"draft_recipe_yaml": _recipe(files, draft)}
    if (name := file or draft.file) is None:
        return data
    target = editable.open(name)
    after = target.with_addition(draft.fix)
    hashes = {"before_sha256": text_hash(target.text), "after_sha256": text_hash(after)}
    return data | {"edit": {"file": name, "diff": files.clean(target.diff(after)), **hashes}}


def _obvious_file(pattern: Pattern, editable: Editable) -> str | None:
    only = editable.files if len(editable.files) == 1 else ()
    return next(filter(editable.allows, (*pattern.related_files, *only)), None)


def members_of(files: LedgerFiles, pattern: Pattern) -> Iterator[Entry]:
    """A pattern's entries, read from their own files, so that it takes no longer in a large ledger."""
    for id in pattern.members:
        with suppress(ValueError, Damaged):
            yield files.find(id, COUNTED_STATES)[0]


def draft(
    files: LedgerFiles, pattern: Pattern, records: int, editable: Editable, fix: str | None, file: str | None
) -> Document:
    """Build a new recommendation's document, without saving it. `records` is how many entries the domain has."""
    if pattern.freshness == "expired":
        raise ValueError(f"The pattern {pattern.id} has expired, so its fix is not recommended.")
    failed = failed_fixes(members := list(members_of(files, pattern)), [pattern])
    if fix is None and (not pattern.recommended_fix or cause_key(pattern.recommended_fix) in failed):
        raise ValueError(f"The pattern {pattern.id} has no fix that is not ruled out. Give one.")
    kind, settings = pattern.fix_action_type or "prompt_patch", files.settings(pattern.domain)
    who = (
        "every agent"
        if kind == "domain_reassessment" or not pattern.agent_class
        else f"the agent {pattern.agent_class}"
    )
    summary = ("domain", "diagnosed_cause", "recommended_fix", "member_count", "weighted_confidence", "freshness")
    subtype = commonest(field_of(members, "capability_subtype")) if kind == "capability_addition" else None
    data: Document = {
        "id": f"{files.now[:10]}_recommendation_{pattern.id[:160]}_{uuid.uuid4().hex[:6]}",
        "created": files.now,
        "state": "draft",
        "source_pattern": pattern.id,
        "pattern_summary": {key: getattr(pattern, key) for key in summary},
        "fix_action_type": kind,
        "capability_subtype": subtype,
        "draft_recipe_yaml": None,
        "approval": {"status": "pending_user", "approved_by": None, "approved_at": None},
        "notes": None,
        "next_actions": _NEXT_ACTIONS,
        "engine_version": ENGINE_VERSION,
        "members": pattern.members,
        "blast_radius_estimate": f"All later runs of {who} in {pattern.domain}. The cause is behind "
        f"{len(members)} of its {count(max(records, len(members)), 'record')}.",
        "rollback_plan": _ROLLBACK.get(kind, "Take the added lines out again. The earlier text is in versions/."),
    }
    if kind == "domain_reassessment":
        with files.view() as view:
            others = view.patterns(pattern.domain)
        current = (settings.as_of(p, files.clock()) for p in others if p.id != pattern.id and p.status == "active")
        data["reassessment"] = {p.id: "retire" if p.freshness in ("stale", "expired") else "rescope" for p in current}
    return with_fix(files, data, editable, fix, file or _obvious_file(pattern, editable))


def refuse_second_decision(data: Document) -> None:
    """Raise `AlreadyAnswered`, with the first decision, unless the recommendation is a draft."""
    known = read_recommendation(data)
    if known.state != "draft":
        said, action = known.approval, "reject" if known.state == "rejected" else "approve"
        by, at = said.get("approved_by") or said.get("rejected_by"), said.get("approved_at") or said.get("rejected_at")
        raise AlreadyAnswered(known.id, action, said.get("message"), by, str(at))


def decide(files: LedgerFiles, data: Document, answer: Answer) -> Recommendation:
    """Save an approval or a rejection in the recommendation. The caller holds the ledger's lock."""
    state = "approved" if answer.action == "approve" else "rejected"
    said = files.clean({f"{state}_by": answer.by, **({"message": answer.message} if answer.message else {})})
    approval = as_mapping(data.get("approval")) | {"status": state, **said, f"{state}_at": files.now}
    return save(files, data | {"state": state, "approval": approval})
