"""The journal's goals as conversations to collect from, with the judge's reasons and people's answers."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from langchain_core.messages import AIMessage, HumanMessage

from judgment_graph._util.text import ANY_GAP, one_line, some
from judgment_graph.journal.journal import Journal, Query
from judgment_graph.journal.records import GoalHead, GoalRecord
from judgment_graph.judging.case import Case
from judgment_graph.judging.kept_case import FIRST_MESSAGES, LAST_MESSAGES, restored
from judgment_graph.refining.faults import UNVERIFIED, goal_faults
from judgment_graph.refining.sessions import Session, Window

MOST_GOALS, VERIFIED_GOALS = 1000, 20
_LONGEST_GOAL = timedelta(days=30)
"""The journal lists goals by when they began, and a window goes by when they ended."""
_NOTE_CHARS, _ATTEMPTS_NOTED = 300, 3
_log = logging.getLogger("judgment_graph")


def _last_case(goal: GoalRecord) -> tuple[Case, bool | None]:
    """What the last judge was given, and whether it is whole. An agent's error leaves only replies, and `None`."""
    for attempt in reversed(goal.attempts):
        with suppress(ValueError):
            if attempt.case and (case := restored(attempt.case)).messages:
                return case, bool(attempt.case.get("is_whole"))
    replies = (AIMessage(attempt.reply) for attempt in goal.attempts if attempt.reply)
    return Case("(not kept)", messages=[HumanMessage(goal.message or goal.goal), *replies]), None


def _gap(session: Session, is_whole: bool | None) -> str:
    if is_whole is None:
        return "no attempt was judged, so the journal has none of the messages that came before it"
    given = session.before_first_attempt
    lost_messages = len(session.messages) == FIRST_MESSAGES + LAST_MESSAGES and len(given) >= FIRST_MESSAGES
    if not is_whole and (lost_messages or any(ANY_GAP.search(message.text) for message in given)):
        return "the journal keeps only the two ends of a long conversation or message"
    return ""


def _notes(goal: GoalRecord) -> str:
    """What people and the judge said of a goal.

    People's words come first, since they are the rarer and a note is cut from its end.
    """
    answers = (asked.answer for asked in goal.questions if asked.answer)
    said = [f"{a.by or 'A person'} answered {a.action}: {a.message}" for a in answers if a.message]
    for attempt in goal.attempts[-_ATTEMPTS_NOTED:]:
        failed = (
            f"{check['name']}: {check['detail'] or check['status']}"
            for check in attempt.checks
            if check["status"] != "passed" and not check.get("hidden")
            if check["detail"] or check["name"] not in attempt.reason
        )
        opening = "" if attempt.reason.startswith("Failed: ") else f"{attempt.status.capitalize()}: "
        said += [opening + attempt.reason, *failed]
    return "\n".join(dict.fromkeys(one_line(text, _NOTE_CHARS) for text in said))


def _session(goal: GoalRecord) -> Session:
    (case, is_whole), last = _last_case(goal), next(reversed(goal.attempts), None)
    verdict = last and last.verdict
    checks = [check | {"detail": ""} if check.get("hidden") else check for check in (verdict or {}).get("checks", [])]
    judgment = {"status": goal.status, "reason": last.reason if last and not verdict else goal.reason}
    session = Session(
        goal.id,
        case.messages,
        goal.updated,
        old=case.background,
        faults=goal_faults(judgment | {"verdict": verdict and verdict | {"checks": checks}}),
        goal=goal.goal,
        criteria=goal.criteria,
        scope=(goal.domain, goal.loop),
        background=case.background,
        notes=_notes(goal),
        succeeded=goal.status == "satisfied",
        is_goal=True,
    )
    return replace(session, gap=_gap(session, is_whole))


def _sessions(journal: Journal, heads: list[GoalHead]) -> list[Session]:
    """These goals as sessions, but for those that 0.1.0 finished, which have no text."""
    return list(map(_session, journal.whole([head for head in heads if head.goal])))


def unverified_goals(journal: Journal, loop: str, domain: str | None, window: Window) -> list[Session]:
    """Those that have ended unverified in the window, or that wait for a person after a failure."""
    if (loops := journal.names("loop")) and loop not in loops:
        _log.warning("No goal has run in a loop named %r. The loops are: %s.", loop, some(loops))
    limit, since = window.limit or MOST_GOALS, window.since and window.since - _LONGEST_GOAL
    heads = (head for status in UNVERIFIED for head in journal.find(Query(status, loop, domain, since), limit))
    newest = sorted((head for head in heads if window.holds(head.updated)), key=lambda head: head.updated, reverse=True)
    return [session for session in _sessions(journal, newest[:limit]) if session.faults]


def verified_goals(journal: Journal, loop: str, domain: str | None, limit: int = VERIFIED_GOALS) -> list[Session]:
    """The latest that were verified at their first attempt."""
    heads = journal.find(Query("satisfied", loop, domain), max(5 * limit, VERIFIED_GOALS))
    return _sessions(journal, [head for head in heads if head.attempt_count == 1][:limit])
