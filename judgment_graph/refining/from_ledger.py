"""The ledger's side of a run: an approved recommendation as a candidate, and what the gate's answer does to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from judgment_graph.inbox.answers import Answer
from judgment_graph.ledger import recommendations
from judgment_graph.ledger.applying import NeedsNewDraft, rule_out
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.recommendations import EDITS_A_FILE, read_recommendation
from judgment_graph.ledger.records import Pattern
from judgment_graph.refining import run as transitions
from judgment_graph.refining.candidates import CheckedCandidate, FileSet, read_candidate
from judgment_graph.refining.findings import checked_findings
from judgment_graph.refining.run import GATE, Json, RefinementRun
from judgment_graph.storage.edits import has_hash


def sources(patterns: Iterable[Pattern], keys: Collection[str]) -> Json:
    """By the key of its finding, what an apply needs to know of each pattern."""
    about = {f"pattern:{p.id}": {"id": p.id, "domain": p.domain, "members": p.members} for p in patterns}
    return {key: pattern for key, pattern in about.items() if key in keys}


def candidate_of(ledger: LedgerFiles, id: str, files: FileSet) -> CheckedCandidate:
    """Exactly the edit that the person approved, so the limits on a proposer's edits do not apply."""
    data = recommendations.load(ledger, id)
    fix = read_recommendation(data)
    if fix.state != "approved" or fix.fix_action_type not in EDITS_A_FILE:
        raise ValueError(
            f"Only an approved {' or '.join(EDITS_A_FILE)} is gated. {id} is a {fix.state} {fix.fix_action_type}."
        )
    if fix.file is None or fix.file not in files.files:
        raise ValueError(f"{id} edits {fix.file or 'no file'}, and the gate's files are {list(files.files)}.")
    file = files.files[fix.file]
    after = file.with_addition(fix.fix)
    if after == file.text or not has_hash(after, data["edit"].get("after_sha256")):
        raise NeedsNewDraft(f"{fix.file} or the fix has changed since the diff was drafted, so nothing was written.")
    edit = {"file": fix.file, "op": "append", "anchor": None, "before": None, "after": fix.fix}
    given = {
        "id": id,
        "rationale": fix.diagnosed_cause,
        "edits": [edit | {"addresses": [f"pattern:{fix.source_pattern}"]}],
    }
    return CheckedCandidate(read_candidate(given, "ledger"), files.with_text(file, after), ["ledger"])


def run_for(run: RefinementRun, ledger: LedgerFiles, id: str, files: FileSet) -> RefinementRun:
    """Complete a run with an approved recommendation as its one candidate, and its pattern as its one finding."""
    row, fix = candidate_of(ledger, id, files).row(), read_recommendation(recommendations.load(ledger, id))
    key = f"pattern:{fix.source_pattern}"
    pattern = {"id": fix.source_pattern, "domain": fix.domain, "members": fix.members}
    finding = {"key": key, "title": fix.diagnosed_cause, "count": len(fix.members) or 1, "sessions": fix.members}
    run = run.changed(recommendation_id=id, patterns={key: pattern}, candidates=[row], window={})
    return transitions.completed(run, checked_findings([finding], str), 0, run.started_at)


def approval(ledger: LedgerFiles, id: str) -> Answer:
    said = read_recommendation(recommendations.load(ledger, id)).approval
    return Answer("approve", said.get("message"), by=said.get("approved_by"))


def refuse(ledger: LedgerFiles, id: str, report: Json) -> None:
    """Reject it for the gate, and rule its fix out if that did harm. The caller holds the ledger's lock."""
    data = recommendations.load(ledger, id)
    if (fix := read_recommendation(data)).state == "approved":
        if report["regressions"] or report.get("worse_overall"):
            rule_out(ledger, fix.source_pattern, fix.fix)
        recommendations.decide(ledger, data, Answer("reject", report["reason"], by=GATE))
