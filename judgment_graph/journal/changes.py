"""What each event changes in a goal's record: redacted, cut to size, and the same however often it is applied."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph._util.text import clip, encodable, one_line, shares
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, first_unmet_check, suite_addresses
from judgment_graph.inbox.answers import Answer
from judgment_graph.journal.events import DecisionMade, Said, VerdictReached
from judgment_graph.journal.records import (
    MOST_QUESTIONS,
    OPEN,
    Answered,
    Asked,
    AttemptRecord,
    GoalHead,
    GoalLesson,
    Shown,
    ToolUse,
    Turn,
)
from judgment_graph.journal.tables import Tables
from judgment_graph.judging.evidence import budgeted_evidence, judge_request
from judgment_graph.judging.judge import Judge
from judgment_graph.judging.kept_case import kept
from judgment_graph.judging.verifier import JudgeEnded
from judgment_graph.llm.errors import error_of
from judgment_graph.llm.usage import tokens, total

TEXT_CHARS, CHECKS_CHARS, SHOWN_CHARS, WORK_CHARS, PATCH_CHARS = 8_000, 24_000, 40_000, 20_000, 16_000
FIRST_WHOLE, LAST_WHOLE = 10, 40
"""The attempts between these keep only their outcome."""
_GOAL_CHARS, _MESSAGE_CHARS, _LINE_CHARS = 4_000, 2_000, 500
_ITEMS, _TOOL_CALLS, _FILES, _EARLIER = 50, 30, 200, 10
_WITHHELD = "[Left out, since the redactor failed.]"


class Cleaner:
    """Redacts and shortens texts, so that they are fit to be stored."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def _redact(self, text: str) -> str:
        try:
            return encodable(self._redactor(text)) if text else ""
        except Exception:
            return _WITHHELD

    def text(self, text: str, limit: int) -> str:
        """Redact and shorten a text. A secret that the first cut halves is within what the second leaves out."""
        return clip(self._redact(clip(text, 2 * limit + 20_000)), limit)

    def data(self, value: Any) -> Any:
        """Redact JSON whose size is bounded already."""
        return redacted(value, self._redact)

    def texts(self, texts: Sequence[str], budget: int) -> list[str]:
        return [self.text(text, share) for text, share in zip(texts, shares(texts, budget), strict=True)]


@dataclass
class Heard:
    """What is known of the attempt in progress. It waits here for the decision, so that both take one write."""

    started: datetime | None = None
    said: Callable[[], Said] | None = None
    opinions: list[JudgeEnded] = field(default_factory=list)
    verdicts: list[VerdictReached] = field(default_factory=list)
    shown: list[JudgeEnded] = field(default_factory=list)
    """The opinions of those nodes that were given a workspace."""


def _finding(judgment: Judgment) -> str:
    """The cause of the last attempt's failure, which the loop's own reason often only counts."""
    verdict, last = judgment["verdict"], judgment["history"][-1:]
    if verdict is None or verdict["status"] == "met":
        return last[0]["reason"] if last and verdict is None else ""
    if (check := first_unmet_check(judgment)) is None:
        return str(verdict["reason"])
    lines = [line for line in check["detail"].splitlines() if line.strip()]
    said = " / ".join(lines[:3] if check.get("counts") else lines[-2:])
    return f"{check['name']}: {said}" if said else f"Check {check['name']!r}: {check['status']}"


def standing(head: GoalHead, judgment: Judgment, now: datetime, clean: Cleaner) -> GoalHead:
    """The head, with the goal as it stands."""
    status, question, questions = judgment["status"], judgment["question"], head.questions
    reason = clean.text(judgment["reason"], _MESSAGE_CHARS)
    if question and all(asked.id != question["id"] for asked in questions):
        # One with no answer is from an earlier run of the same step, and was never put.
        new = Asked(id=question["id"], attempt=head.last_attempt, cause=question["cause"], reason=reason, created=now)
        questions = [*(asked for asked in questions if asked.answer), new][-MOST_QUESTIONS:]
    tests = suite_addresses(judgment)
    latest = judgment["history"][-1]["attempt"] if judgment["history"] else judgment["attempts"]  # A replay goes back.
    reviewed, overruled = judgment["run"].get("reviews", (0, 0))
    return head.model_copy(
        update={
            "goal": clean.text(judgment["goal"], _GOAL_CHARS),
            "criteria": clean.texts(judgment["criteria"], TEXT_CHARS),
            "status": status,
            "reason": reason,
            "finding": one_line(clean.text(_finding(judgment), _MESSAGE_CHARS), _LINE_CHARS),
            "caveats": clean.texts(judgment["caveats"][:_ITEMS], TEXT_CHARS),
            "ended": None if status in OPEN else head.ended or now,
            "updated": now,
            "usage": dict(judgment["usage"]),
            "attempt_count": judgment["attempts"],
            "last_attempt": min(head.last_attempt, latest) if status == "active" else head.last_attempt,
            "questions": questions,
            "reviewed": reviewed,
            "overruled": overruled,
            "snapshots": list(dict.fromkeys(filter(None, [*head.snapshots, judgment["run"].get("repo"), *tests]))),
        }
    )


def opened_by(head: GoalHead, message: str | None, clean: Cleaner) -> GoalHead:
    return head.model_copy(update={"message": clean.text(message, _MESSAGE_CHARS)}) if message else head


def answered(head: GoalHead, id: str, answer: Answer, now: datetime, clean: Cleaner) -> GoalHead:
    """Record the answer on its question, or else on the latest, which takes its id: a replay gives it a new one."""
    at = next((n for n, asked in enumerate(head.questions) if asked.id == id), len(head.questions) - 1)
    given = Answered(
        action=answer.action,
        message=answer.message and clean.text(answer.message, _MESSAGE_CHARS),
        goal=answer.goal and clean.text(answer.goal, _LINE_CHARS),
        criteria=answer.criteria and clean.texts(answer.criteria, _MESSAGE_CHARS),
        by=answer.by and encodable(answer.by),
        at=now,
    )
    questions = list(head.questions)
    if at < 0:  # It was asked before the journal began.
        questions = [Asked(id=id, attempt=head.attempt_count, cause="", reason="", created=now, answer=given)]
    elif questions[at].answer is None or questions[at].id != id:
        questions[at] = questions[at].model_copy(update={"id": id, "answer": given})
    return head.model_copy(update={"questions": questions})


def with_told(tables: Tables, head: GoalHead, told: Mapping[str, str], clean: Cleaner) -> GoalHead:
    """Record the lessons that the agent is told. Those that it was told before an answer stay in the record."""
    known = {lesson.id: lesson for lesson in tables.lessons(head.id)}
    for id, text in zip(told, clean.texts([*told.values()], WORK_CHARS), strict=True):
        known[id] = GoalLesson(id=id, text=text, broken=id in known and known[id].broken)
    tables.put_lessons(head.id, list(known.values()))
    return head


def _note_broken_lessons(tables: Tables, head: GoalHead, verdict: Mapping[str, Any] | None) -> None:
    if broken := [item for item in (verdict or {}).get("criteria", []) if "lesson" in item]:
        known = {lesson.id: lesson for lesson in tables.lessons(head.id)}
        for item in broken:
            lesson = known.get(id := item["lesson"]) or GoalLesson(id=id, text=item["criterion"], told=False)
            known[id] = lesson.model_copy(update={"broken": True})
        tables.put_lessons(head.id, list(known.values()))


def _tool_uses(messages: Sequence[BaseMessage], clean: Cleaner) -> list[ToolUse]:
    results = {message.tool_call_id: message for message in messages if isinstance(message, ToolMessage)}
    calls = [call for message in messages if isinstance(message, AIMessage) for call in message.tool_calls]
    return [
        ToolUse(
            name=one_line(call["name"], 100),
            arguments=clean.text(json.dumps(call["args"], ensure_ascii=False, default=str), _LINE_CHARS),
            result=clean.text(result.text, _LINE_CHARS) if (result := results.get(call["id"] or "")) else "",
            failed=bool(result and result.status == "error"),
        )
        for call in calls[-_TOOL_CALLS:]
    ]


def _shown(opinions: Sequence[JudgeEnded], clean: Cleaner) -> list[Shown]:
    """What the judges were shown. A function gets the whole case, which is written out as a model would be sent it."""
    judges: dict[str, list[str]] = {}
    for opinion in opinions:
        case = opinion.case
        shown = opinion.shown or [("judge", judge_request(case, budgeted_evidence(case, Judge.evidence_chars)))]
        for name, text in shown:
            judges.setdefault(text, []).append(one_line(name, 100))
    texts = list(judges)[:_ITEMS]
    return [
        Shown(judges=list(dict.fromkeys(judges[text])), text=kept)
        for text, kept in zip(texts, clean.texts(texts, SHOWN_CHARS), strict=True)
    ]


def _judged(heard: Heard, stored: dict[str, Any], clean: Cleaner) -> dict[str, Any]:
    """The fields that only the judge's node knows. Of several such nodes, the last has every check."""
    results, files = heard.verdicts[-1].verdict.checks[:_ITEMS], heard.verdicts[0].files
    outputs = clean.texts([check.detail for check in results], CHECKS_CHARS)
    work = dict([item for verdict in heard.verdicts for item in verdict.work.items()][:_ITEMS])
    names = [one_line(clean.text(name, _LINE_CHARS), 200) for name in work]
    changed, patch = files(PATCH_CHARS) if files else ({}, "")
    return {
        "checks": [check | {"detail": output} for check, output in zip(stored["checks"], outputs, strict=False)],
        "shown": _shown(heard.shown, clean),
        "case": kept(heard.verdicts[-1].case, clean.data),
        "work": dict(zip(names, clean.texts([*work.values()], WORK_CHARS), strict=True)),
        "files": {clean.text(path, _LINE_CHARS): how for path, how in list(changed.items())[:_FILES]},
        "patch": clean.text(patch, PATCH_CHARS + _MESSAGE_CHARS),
    }


def attempt_fields(judgment: Judgment, heard: Heard, decision: DecisionMade | None, clean: Cleaner) -> dict[str, Any]:
    """The attempt's fields, as far as this run knows them. It is slow, so it comes before the transaction."""
    if decision and decision.is_cancellation and not judgment["run"]["judged_by"]:
        judgment = transitions.failed(judgment, error_of("limit", decision.reason))
    last, error, verdict = judgment["history"][-1], judgment["run"]["error"], clean.data(judgment["verdict"])
    reason = verdict["reason"] if verdict else clean.text(error["text"] if error else last["reason"], _MESSAGE_CHARS)
    fields: dict[str, Any] = {"number": last["attempt"], "status": last["status"], "reason": reason, "verdict": verdict}
    fields |= {"caveats": clean.texts(judgment["caveats"][:_ITEMS], TEXT_CHARS), "spent": dict(judgment["usage"])}
    fields["turn"] = f"{(judgment['answer'] or {}).get('id', '')}/{judgment['run']['waits']}"
    if said := decision.said if decision else heard.said:
        reply, messages = said()
        fields |= {"reply": clean.text(reply, TEXT_CHARS), "tools": _tool_uses(messages, clean)}
    if heard.verdicts and verdict:
        fields |= _judged(heard, verdict, clean)
        fields["judge_usage"] = total(opinion.verdict.usage for opinion in heard.opinions)
    if decision:
        fields |= {"decision": decision.action, "decision_reason": clean.text(decision.reason, _MESSAGE_CHARS)}
        fields |= {"wait": decision.wait, "feedback": clean.text(decision.feedback, TEXT_CHARS)}
    return fields | ({"started": heard.started} if heard.started else {})


def _less(usage: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value and round(max(value - (earlier.get(key) or 0), 0), 9) for key, value in usage.items()}


def _both(first: Any, second: Any) -> dict[str, Any]:
    return dict(total([first or tokens(), second or tokens()]))


def _in_place_of(old: AttemptRecord, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of an attempt that is recorded again.

    A step that runs again keeps what only its first run knew. A new verdict keeps a line on the old one.
    """
    if (old.turn, old.status) == (fields["turn"], fields["status"]):
        return dict(old) | fields
    earlier = [*old.earlier, Turn(status=old.status, reason=one_line(old.reason, _LINE_CHARS), at=old.ended)]
    same = {key: fields.get(key) or getattr(old, key) for key in ("reply", "tools", "files", "patch")}
    judged = _both(old.judge_usage, fields.get("judge_usage"))
    return fields | same | {"started": old.started, "earlier": earlier[-_EARLIER:], "judge_usage": judged}


def _shortened(attempt: AttemptRecord) -> AttemptRecord:
    outcome = {"number", "status", "started", "ended", "usage", "judge_usage", "decision", "wait", "turn", "spent"}
    return AttemptRecord(**attempt.model_dump(include=outcome), reason=one_line(attempt.reason, 200), shortened=True)


def attempts_read(number: int) -> list[int]:
    """Those that `with_attempt` reads to write this one."""
    return [number, number - 1, *([number - LAST_WHOLE] if number - LAST_WHOLE > FIRST_WHOLE else [])]


def with_attempt(tables: Tables, head: GoalHead, fields: dict[str, Any], now: datetime) -> GoalHead:
    """Store the attempt, and return the head that counts it."""
    old, before, *aged = (tables.attempt(head.id, number) for number in attempts_read(fields["number"]))
    known = {"started": head.updated, "checks": (fields["verdict"] or {}).get("checks", [])}
    known |= _in_place_of(old, fields) if old else fields
    usage = _less(fields["spent"], before.spent if before else {})
    attempt = AttemptRecord.model_validate(known | {"ended": now, "usage": usage})
    for each in (attempt, *map(_shortened, filter(None, aged))):
        tables.put_attempt(head.id, each)
    _note_broken_lessons(tables, head, attempt.verdict)
    judged = _less(_both(head.judge_usage, attempt.judge_usage), old.judge_usage if old else {})
    tries = head.tries if old else 0
    return head.model_copy(update={"last_attempt": attempt.number, "judge_usage": judged, "tries": tries})
