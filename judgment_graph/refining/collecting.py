"""What went wrong in a window of conversations, as ranked findings. It calls no model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from judgment_graph._util.redaction import Redactor, redact
from judgment_graph.ledger.lessons import Lesson
from judgment_graph.ledger.records import Pattern
from judgment_graph.refining.detectors import Symptom, symptoms, tools_called, turns
from judgment_graph.refining.findings import (
    DETAIL_CHARS,
    KEY_CHARS,
    MAX_SESSIONS,
    SEVERITIES,
    TITLE_CHARS,
    Finding,
    cut,
    excerpt,
    ranked,
)
from judgment_graph.refining.sessions import Session, Window, newest_first
from judgment_graph.refining.tool_errors import SIGNATURE_CHARS


@dataclass(frozen=True)
class Collected:
    findings: list[Finding]
    excluded: int
    """The turns within the window that a prefix left out."""
    sessions: int
    """How many conversations were read."""


def _within(session: Session, window: Window) -> Session | None:
    """The session as it stood when the window ended, if anything in it belongs to the window."""
    old = max(session.old, sum(map(window.starts_after, session.times)))
    end = len(session.messages) - sum(map(window.ends_by, session.times))
    if not window.holds(session.at) and not (session.times and old < end):
        return None
    faults = [fault for fault in session.faults if window.holds(fault.at or session.at)]
    return replace(session, messages=session.messages[:end], times=session.times[:end], old=old, faults=faults)


def within(sessions: Sequence[Session], window: Window) -> tuple[list[Session], int]:
    """The window's sessions, newest first, and how many turns its prefixes left out."""
    chosen: list[Session] = []
    excluded = 0
    for session in filter(None, (_within(each, window) for each in newest_first(sessions))):
        if len(chosen) == window.limit:
            break
        if window.excludes(session.id):
            excluded += turns(session)
        else:
            chosen.append(session)
    return chosen, excluded


def _unexplained(session: Session) -> Session:
    """The session without the faults that an analyst's cause stands for."""
    return replace(session, faults=[fault for fault in session.faults if not (fault.is_label or fault.is_ruling)])


def _finding(symptom: Symptom, count: int, sessions: list[str]) -> Finding:
    kind, key, title, detail = symptom
    counts = {"count": count, "severity": SEVERITIES[kind]}
    return {"kind": kind, "key": key, "title": title, **counts, "sessions": sessions, "detail": detail}


def _of_sessions(sessions: Sequence[Session], safe_replies: Sequence[str], redactor: Redactor) -> list[Finding]:
    findings: dict[str, Finding] = {}
    canned = frozenset(safe_replies)
    for session in sessions:
        id = excerpt(session.id, KEY_CHARS, redactor)
        for symptom in symptoms(session, canned, redactor):
            finding = findings.setdefault(symptom.key, _finding(symptom, 0, []))
            finding["count"] += 1
            if (
                session.notes
                and symptom.kind == "task_failed"
                and (symptom.detail or "") not in (finding["detail"] or "")
            ):
                finding["detail"] = cut(" | ".join(filter(None, [finding["detail"], symptom.detail])), DETAIL_CHARS)
            if len(finding["sessions"]) < MAX_SESSIONS and id not in finding["sessions"]:
                finding["sessions"].append(id)
    return list(findings.values())


def _of_unused(sessions: Sequence[Session], tools: Sequence[str], redactor: Redactor) -> Iterator[Finding]:
    for name in set(tools).difference(*map(tools_called, sessions)):
        tool = excerpt(name, SIGNATURE_CHARS, redactor)
        yield _finding(Symptom("tool_unused", f"tool_unused:{tool}", f"{tool} was never called"), 1, [])


def _of_patterns(patterns: Sequence[Pattern], redactor: Redactor) -> Iterator[Finding]:
    for pattern in patterns:
        if pattern.status == "active" and pattern.freshness != "expired":
            cause = excerpt(pattern.diagnosed_cause, TITLE_CHARS, redactor)
            fix = excerpt(pattern.recommended_fix or "", DETAIL_CHARS, redactor) or None
            symptom = Symptom("pattern", f"pattern:{pattern.id}", cause, fix)
            newest = sorted(pattern.members, reverse=True)[:MAX_SESSIONS]  # An entry's id opens with its date.
            yield _finding(symptom, max(pattern.member_count, 1), newest)


def _of_lessons(broken: Sequence[tuple[Lesson, Sequence[str]]], redactor: Redactor) -> Iterator[Finding]:
    for lesson, goals in broken:
        title = excerpt(f"A lesson keeps being broken: {lesson.text}", TITLE_CHARS, redactor)
        symptom = Symptom("lesson_broken", f"lesson:{lesson.id}", title, excerpt(lesson.text, DETAIL_CHARS, redactor))
        yield _finding(symptom, len(goals), list(goals[:MAX_SESSIONS]))


def collect(
    sessions: Sequence[Session],
    window: Window,
    *,
    patterns: Sequence[Pattern] = (),
    broken: Sequence[tuple[Lesson, Sequence[str]]] = (),
    causes: Sequence[Finding] = (),
    explained: Collection[str] = (),
    tools: Sequence[str] | None = None,
    safe_replies: Sequence[str] = (),
    max_findings: int = 20,
    redactor: Redactor = redact,
) -> Collected:
    """Rank what went wrong. Excluded sessions do not use up `last_sessions`.

    Args:
        patterns: From the ledger. Those that are active and unexpired are findings, whatever the window.
        broken: The lessons that keep being broken, each with the goals that broke it. These too, whatever the window.
        causes: An analyst's findings.
        explained: The ids of the sessions that those cover. That these failed is then no finding of its own.
        tools: The names of the tools that the agent may call. Each that it never called is a finding.
        safe_replies: Canned replies, which are recognised by their exact text.
    """
    chosen, excluded = within(sessions, window)
    chosen = [_unexplained(session) if session.id in explained else session for session in chosen]
    findings = [*causes, *_of_sessions(chosen, safe_replies, redactor), *_of_patterns(patterns, redactor)]
    findings += _of_lessons(broken, redactor)
    if chosen and tools:
        findings += _of_unused(chosen, tools, redactor)
    return Collected(ranked(findings, max_findings), excluded, len(chosen))
