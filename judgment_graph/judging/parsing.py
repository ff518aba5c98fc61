"""Reading a verdict out of a model's reply, without guessing."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from judgment_graph.errors import VerdictParseError
from judgment_graph.judging.judge import hold_to_criteria
from judgment_graph.judging.lessons import is_lesson
from judgment_graph.judging.verdict import CriterionResult, Status, Verdict
from judgment_graph.llm.json_objects import MAX_REPLY_CHARS, find_objects

MODEL_STATUSES: tuple[Status, ...] = ("met", "unmet", "blocked", "waiting", "undecided")
_BOOLEAN_KEYS = ("satisfied", "final_judgement")
_STATUS_WORD = rf"(?:(?:not|partially)[ _])?(?:{'|'.join(MODEL_STATUSES)})\b"
_VERDICT_FIELD = rf"""(?:(?:{"|".join(_BOOLEAN_KEYS)})["']?\s*:|status["']?\s*:\s*["']?{_STATUS_WORD})"""
_VERDICT_KEY = re.compile(_VERDICT_FIELD, re.I)
_QUOTED_VERDICT_KEY = re.compile(f"[\"']{_VERDICT_FIELD}", re.I)
_NOT_CONTENT = re.compile(r"""\\+[nrt]|[\s\\"'`]+""")


def _reply_text(reply: object) -> str:
    content = getattr(reply, "content", reply)
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise VerdictParseError(f"a reply is text or a list of content blocks, got {reprlib.repr(content)}")
    texts = (
        block.get("text") if isinstance(block, Mapping) and block.get("type") in ("text", "output_text") else block
        for block in content
    )
    return "".join(text for text in texts if isinstance(text, str))


def _claims_a_verdict(data: Mapping[str, Any]) -> bool:
    return any(key in data for key in _BOOLEAN_KEYS) or data.get("status") in MODEL_STATUSES


def _squeezed(text: str) -> str:
    return _NOT_CONTENT.sub("", text.replace("&lt;", "<")).lower()


def _is_quoted(data: Mapping[str, Any], source: str, transcript: str) -> bool:
    """Whether it stands in the transcript as written, or every filled field does in any order, spacing or escaping."""
    return _squeezed(source) in transcript or all(
        any(_squeezed(f"{key}:{json.dumps(value, ensure_ascii=escaped)}") in transcript for escaped in (False, True))
        for key, value in data.items()
        if value not in ("", [], None)
    )


def _status(data: Mapping[str, Any]) -> Status:
    flags = {key: data[key] for key in _BOOLEAN_KEYS if key in data}
    for key, value in flags.items():
        if not isinstance(value, bool):
            raise VerdictParseError(f'"{key}" must be true or false, got {reprlib.repr(value)}')
    status: Status = data.get("status", "met" if all(flags.values()) else "unmet")
    if status not in MODEL_STATUSES:
        raise VerdictParseError(f'"status" must be one of {", ".join(MODEL_STATUSES)}, got {reprlib.repr(status)}')
    if any(value != (status == "met") for value in flags.values()):
        raise VerdictParseError(f"the verdict contradicts itself: {flags} with the status {status}")
    return status


def _text(data: Mapping[str, Any], *keys: str) -> str:
    key = next((key for key in keys if key in data), keys[0])
    value = data.get(key, "")
    if not isinstance(value, str):
        raise VerdictParseError(f'"{key}" must be text, got {reprlib.repr(value)}')
    return value.strip()


def _items(data: Mapping[str, Any], key: str, kind: type, what: str) -> list[Any]:
    value = data.get(key)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, kind) for item in value):
        raise VerdictParseError(f'"{key}" must be a list of {what}, got {reprlib.repr(value)}')
    return value


def _criterion_number(item: Mapping[str, Any], position: int, criteria: Sequence[str]) -> int:
    number = item.get("number", item.get("criterion", position))
    if isinstance(number, str) and number.strip() in criteria:
        number = criteria.index(number.strip()) + 1
    if type(number) is not int or not 1 <= number <= len(criteria):
        raise VerdictParseError(f"there is no criterion {reprlib.repr(number)}; number them 1 to {len(criteria)}")
    return number


def _criteria(data: Mapping[str, Any], criteria: Sequence[str], status: Status) -> list[CriterionResult]:
    answers: dict[int, CriterionResult] = {}
    for position, item in enumerate(_items(data, "criteria", dict, "objects"), 1):
        met = item.get("met", "nothing")
        if met is not None and not isinstance(met, bool):
            raise VerdictParseError(f'each criterion needs "met": true, false or null, got {reprlib.repr(met)}')
        number = _criterion_number(item, position, criteria) if criteria else position
        if number in answers:
            raise VerdictParseError(f"criterion {number} is answered twice")
        name = criteria[number - 1] if criteria else str(item.get("criterion", f"Criterion {number}"))
        answers[number] = CriterionResult(name, met, _text(item, "reason"))
    if not criteria:
        # Criteria that the judge made up count only against a pass.
        return [answer for answer in answers.values() if status == "met" and not answer.met]
    skipped = [str(number) for number, text in enumerate(criteria, 1) if number not in answers and not is_lesson(text)]
    if skipped and status == "met":
        raise VerdictParseError(f"every criterion needs an answer, and these have none: {', '.join(skipped)}")
    return [answers.get(number) or CriterionResult(text, None) for number, text in enumerate(criteria, 1)]


def _verdict(data: Mapping[str, Any], criteria: Sequence[str]) -> Verdict:
    status = _status(data)
    verdict = Verdict(
        status,
        reason=_text(data, "reason"),
        issue=_text(data, "issue", "issue_to_judge"),
        affirm_evidence=_items(data, "affirm_evidence", str, "texts"),
        deny_evidence=_items(data, "deny_evidence", str, "texts"),
        criteria=_criteria(data, criteria, status),
    )
    return hold_to_criteria(verdict, criteria)


def parse_verdict(text: object, *, criteria: Sequence[str] = (), transcript: str = "") -> Verdict:
    """Read the one verdict in a model's reply.

    Markdown, prose and think blocks around the JSON object are passed over.

    Args:
        text: The reply: text, a list of content blocks, or a message.
        criteria: The criteria that the model was asked about. A pass must answer each.
        transcript: What the model was shown. An object that is also in it is a quotation, and not the
            judge's own verdict.

    Returns:
        The verdict. A pass that fails a criterion is `unmet`, and one that cannot tell on one is `undecided`.

    Raises:
        VerdictParseError: The reply is too long, or has no verdict, or one that is cut off, invalid or only
            quoted, or two that disagree.
    """
    reply = _reply_text(text)
    if len(reply) > MAX_REPLY_CHARS:
        raise VerdictParseError(f"the reply has {len(reply):,} characters; the limit is {MAX_REPLY_CHARS:,}")
    if not reply.strip():
        raise VerdictParseError("the reply is empty")
    found = find_objects(reply)
    if found.cut_off:
        raise VerdictParseError("the reply is cut off before its end")
    for source, problem in found.broken:
        if _VERDICT_KEY.search(source):
            raise VerdictParseError(f"the verdict is not valid JSON: {problem}")
    objects = found.objects
    if any(key in transcript for key in (*_BOOLEAN_KEYS, "status", "\\u")):
        squeezed, written = _squeezed(transcript), zip(objects, found.sources, strict=True)
        objects = [data for data, source in written if not _is_quoted(data, source, squeezed)]
    claims = list(filter(_claims_a_verdict, objects))
    if not claims:
        if any(map(_claims_a_verdict, found.objects)):
            raise VerdictParseError("the only verdict in the reply is quoted from the transcript")
        for data in objects:
            if "status" in data:
                _status(data)
        raise VerdictParseError('the reply has no JSON object with a "status" or "satisfied" key')
    # What looks like a verdict and is not a valid one may be the model's last word.
    others = [data for data in objects if not _claims_a_verdict(data)]
    texts = (*found.prose, *map(json.dumps, others))
    if any({"status", "reason"} <= data.keys() for data in others) or any(map(_QUOTED_VERDICT_KEY.search, texts)):
        raise VerdictParseError("the reply holds a second, invalid verdict that may conflict")
    verdicts = [_verdict(data, criteria) for data in claims]
    if len({verdict.status for verdict in verdicts}) > 1:
        raise VerdictParseError("the reply holds verdicts that conflict")
    return verdicts[-1]
