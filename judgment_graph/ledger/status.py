"""What in a workspace is waiting for someone."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache

from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger.detection import can_found_a_pattern
from judgment_graph.ledger.entries import due_for_archive
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.ledger import Ledger
from judgment_graph.ledger.merges import Causes


@dataclass(frozen=True)
class Need:
    """One kind of thing that waits, with the `command` that deals with it and the `ids` of those that do."""

    key: str
    what: str
    command: str
    ids: list[str]


def needs_attention(ledger: Ledger, files: LedgerFiles, questions: QuestionStore) -> list[Need]:
    """Every kind of need in the ledger and the inbox, including those with no ids."""
    entries, patterns, fixes = ledger.entries(), ledger.patterns(), ledger.recommendations()
    with files.view() as view:
        damaged = [f"{path}:{line}" for path, line, _ in view.damaged()]
    asked = questions.open(lambda id, error: damaged.append(f"inbox/open/{id}.json"))
    causes, threshold = cache(lambda domain: Causes(files, domain)), files.settings().threshold
    counted = {e.id: e for e in entries if can_found_a_pattern(e)}
    keys = {id: (e.domain, causes(e.domain).of(e.cause or "")) for id, e in counted.items()}
    sizes = Counter(keys.values())
    # An applied fix whose pattern is active, and has no new member, was rolled back.
    standing = (fix for fix in fixes if fix.state != "applied" and not fix.failed_the_gate)
    handled = {(fix.source_pattern, frozenset(fix.members)) for fix in standing}
    approved = [fix for fix in fixes if fix.state == "approved"]
    live = [pattern for pattern in patterns if pattern.status == "active" and pattern.freshness != "expired"]
    tools = {tool for p in patterns if (p.net_pattern_delta or 0) > 0 for tool in p.originated_from_tools}
    return [
        Need("damaged", "damaged files", "judgment validate", damaged),
        Need("questions", "questions waiting", "judgment inbox", [r.id for r in asked if r.status == "pending"]),
        Need(
            "answered",
            "answers not yet acted on",
            "judgment resume, or your program's resume_answered()",
            [r.id for r in asked if r.answer],
        ),
        Need(
            "raw",
            "corrections to codify",
            "judgment entries --state raw",
            [e.id for e in entries if e.state == "raw" and not e.retired],
        ),
        Need(
            "undetected",
            "entries that belong in a pattern",
            "judgment detect",
            [id for id, key in keys.items() if not counted[id].pattern_id and sizes[key] >= threshold],
        ),
        Need("re_emerged", "patterns that came back", "judgment patterns", [p.id for p in live if p.lifecycle]),
        Need(
            "unaddressed",
            "patterns with no current recommendation",
            "judgment recommend ID",
            [p.id for p in live if (p.id, frozenset(p.members)) not in handled],
        ),
        Need(
            "drafts",
            "recommendations to review",
            "judgment recommendations",
            [f.id for f in fixes if f.state == "draft"],
        ),
        Need("approved", "approved fixes to apply", "judgment apply ID", [f.id for f in approved if not f.gated]),
        Need(
            "to_gate",
            "approved fixes to gate",
            "your program's resume_answered(), or its learning_graph",
            [f.id for f in approved if f.gated],
        ),
        Need(
            "follow_ups",
            "open follow-ups",
            "see .judgment/follow_ups/",
            [task["id"] for task in files.each("follow_ups") if task.get("status") == "open"],
        ),
        Need("tools", "tools that cause more than they cure", "judgment patterns --json", sorted(tools)),
        Need(
            "archive",
            "entries due for the archive",
            "judgment archive",
            [e.id for e in due_for_archive(files, entries)],
        ),
    ]
