"""An analyst's reading of one failed conversation: what it is shown, and what is kept of its reply."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Sequence

from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import clip, fence
from judgment_graph._util.validation import MAX_CRITERIA, MAX_GOAL_CHARS, nonblank
from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence import budgeted_evidence, judge_request
from judgment_graph.judging.evidence_items import of_messages
from judgment_graph.judging.quotes import true_quotes
from judgment_graph.ledger.ranking import WordRanking
from judgment_graph.llm.models import object_schema
from judgment_graph.prompts import Prompts
from judgment_graph.refining.detectors import symptoms
from judgment_graph.refining.findings import excerpt
from judgment_graph.refining.run import Json
from judgment_graph.refining.sessions import Session

FAILED_CHARS, WENT_WELL_CHARS = 16_000, 4_000
_CAUSE_CHARS, _WHY_CHARS, _QUOTE_CHARS, _QUOTES, _EXCERPT_CHARS, _GOAL_CHARS = 200, 400, 300, 3, 900, 4_000
_TEXT = {"type": "string"}
SCHEMA = {"title": "Reading", "description": "Where and why it went wrong."} | object_schema(
    why=_TEXT, turn={"type": "integer"}, quotes={"type": "array", "items": _TEXT}, cause=_TEXT
)


def sorted_out(sessions: Sequence[Session], safe_replies: Collection[str]) -> tuple[list[Session], list[Session]]:
    """Those that failed, and those that went well. With no word on its outcome, any sign of trouble is a failure."""
    failed, went_well = list[Session](), list[Session]()
    for session in (session for session in sessions if session.messages):
        has_failed = not session.succeeded and any(symptoms(session, safe_replies, str))
        (failed if has_failed else went_well).append(session)
    return failed, went_well


class Counterparts:
    """Finds the conversation that went well and is most like a failed one."""

    def __init__(self, went_well: Sequence[Session]) -> None:
        self._sessions, self._ranking = went_well, WordRanking([session.request for session in went_well])

    def of(self, failed: Session) -> Session | None:
        same = (session for session in self._sessions if failed.task and session.task == failed.task)
        return next(same, None) or next((self._sessions[n] for n in self._ranking.order([failed.request])), None)


def case_of(session: Session) -> Case:
    criteria = [text for text in session.criteria[:MAX_CRITERIA] if text.strip()]
    return Case(
        clip(session.request.strip(), _GOAL_CHARS) or "(not stated)",
        criteria=[clip(text, MAX_GOAL_CHARS // len(criteria)) for text in criteria],
        messages=list(session.messages),
        background=session.background,
    )


def notes_on(session: Session) -> str:
    faults = (f"{fault.cause} {fault.example}".strip() for fault in session.faults if not fault.is_label)
    return clip(session.notes or "\n".join(faults), _GOAL_CHARS)


def prompt_on(prompts: Prompts, failed: Session, went_well: Session | None, halvings: int = 0) -> str:
    def shown(tag: str, session: Session, budget: int, notes: str = "") -> str:
        evidence = budgeted_evidence(case := case_of(session), budget >> halvings, numbered=session is failed)
        return "\n".join(
            [f"<{tag}>", *([fence("notes", notes)] if notes else []), judge_request(case, evidence), f"</{tag}>"]
        )

    other = shown("went_well", went_well, WENT_WELL_CHARS) if went_well else ""
    return prompts.render("analyze", failed=shown("failed", failed, FAILED_CHARS, notes_on(failed)), went_well=other)


def _around(session: Session, turn: int, redactor: Redactor) -> str:
    """The turn, with the message before it and the one after."""
    items = of_messages(session.messages[max(turn - 2, 0) : turn + 1], "")
    said = [
        f"{item.tag} {item.tool}".strip() + f": {item.text}".replace("&lt;", "<")
        for item in items
        if item.tag != "system"
    ]
    return "\n".join(excerpt(text, _EXCERPT_CHARS // len(said), redactor) for text in said)


def reading_of(reply: Json, session: Session, redactor: Redactor) -> Json:
    """Quotations that are not in the conversation are dropped. Raises `ValueError` if the reply will not do."""
    turn, quotes, last = reply.get("turn"), reply.get("quotes") or [], len(session.messages)
    if type(turn) is not int or not session.background < turn <= last:
        raise ValueError(f'"turn" must be a number from {session.background + 1} to {last}, got {reprlib.repr(turn)}')
    if not isinstance(quotes, list) or not all(isinstance(quote, str) for quote in quotes):
        raise ValueError(f'"quotes" must be a list of texts, got {reprlib.repr(quotes)}')
    found = true_quotes(given := list(dict.fromkeys(quotes))[: 3 * _QUOTES], case_of(session))
    return {
        "cause": excerpt(nonblank('"cause"', reply.get("cause"), MAX_GOAL_CHARS), _CAUSE_CHARS, redactor),
        "turn": turn,
        "why": excerpt(str(reply.get("why") or ""), _WHY_CHARS, redactor),
        "quotes": [excerpt(quote, _QUOTE_CHARS, redactor) for quote in found[:_QUOTES]],
        "quotes_not_found": len(given) - len(found),
        "excerpt": _around(session, turn, redactor),
    }
