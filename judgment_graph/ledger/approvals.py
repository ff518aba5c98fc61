"""Keeping a recommendation and its question in step, for a graph that asks about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger import recommendations
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.ledger import Ledger
from judgment_graph.ledger.recommendations import Recommendation, read_recommendation


def next_for(
    ledger: Ledger, questions: QuestionStore, pattern_id: str, where: Mapping[str, Any]
) -> Recommendation | None:
    """Find or draft a pattern's next fix: one to ask about, or one that was approved elsewhere and is not applied.

    There is nothing while another thread is asking, or after a "no" to the same evidence.
    """
    members = {member for pattern in ledger.patterns() if pattern.id == pattern_id for member in pattern.members}
    earlier = [fix for fix in ledger.recommendations() if fix.source_pattern == pattern_id]
    for fix in earlier:
        asked = questions.find(fix.question_id or "")
        if (asked and not asked.closed) or (fix.state == "rejected" and set(fix.members) >= members):
            return None
        if fix.state == "approved":
            return fix
    failed = {entry.failed_fix for entry in ledger.entries() if entry.id in members}
    if drafts := [f for f in earlier if f.state == "draft" and set(f.members) >= members and f.fix not in failed]:
        return ledger.redraft(drafts[-1].id, **where)
    return ledger.recommend(pattern_id, **where)


def link(files: LedgerFiles, questions: QuestionStore, id: str, question_id: str) -> None:
    """Note in a recommendation which question asks about it, so that a direct decision answers that too."""
    with questions.store.holding("ledger"):
        files.update(recommendations.FOLDER, id, question_id=question_id)


def record(files: LedgerFiles, questions: QuestionStore, id: str, answer: Answer) -> Recommendation:
    """Write the answer into the recommendation, unless a decision is there already."""
    with questions.store.holding("ledger"):
        data = recommendations.load(files, id)
        if read_recommendation(data).state == "draft":
            return recommendations.decide(files, data, answer)
        return read_recommendation(data)


def refresh(ledger: Ledger, id: str, where: Mapping[str, Any]) -> bool:
    """Draft it anew for the file as it is now, and say whether that worked."""
    try:
        ledger.redraft(id, **where)
    except ValueError:
        return False
    return True
