"""Turning conversations into replay cases, which a person can edit and commit."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph._util.text import clip, one_line
from judgment_graph._util.validation import MAX_GOAL_CHARS, MAX_NAME_CHARS
from judgment_graph.judging.blocks import LEFT_OUT
from judgment_graph.ledger.values import digest
from judgment_graph.llm.messages import origin_of
from judgment_graph.llm.tool_results import error_in
from judgment_graph.refining.readings import notes_on
from judgment_graph.refining.run import Json
from judgment_graph.refining.sessions import Session

_NOTE_CHARS = 300
_log = logging.getLogger("judgment_graph")


def _likely_turn(messages: Sequence[BaseMessage]) -> int:
    """With no analyst: the first tool error, or else the last tool call, or else the last reply."""
    turns = list(enumerate(messages, 1))
    errors = (
        n for n, m in turns if m.type == "tool" and error_in(m.text, vars(m).get("status") == "error") is not None
    )
    calls = (n for n, m in reversed(turns) if isinstance(m, AIMessage) and m.tool_calls)
    replies = (n for n, m in reversed(turns) if m.type == "ai")
    return next(errors, None) or next(calls, None) or next(replies, len(messages))


def _opening(session: Session, turn: int | None) -> Sequence[BaseMessage]:
    """What the agent had before it when it was set to the work that went wrong. A replay is one turn of the agent's."""
    messages = session.messages
    if session.is_goal:
        return session.before_first_attempt
    users = (
        n
        for n in range(turn or _likely_turn(messages), 0, -1)
        if messages[n - 1].type == "human" and origin_of(messages[n - 1]) in (None, "goal")
    )
    return messages[: next(users, 0)]


def _plain(message: BaseMessage) -> BaseMessage:
    """A message without its reasoning blocks. They are signed for one request, and cannot be sent in another."""
    return AIMessage(message.text, tool_calls=message.tool_calls) if isinstance(message, AIMessage) else message


def case_from(session: Session, reading: Json | None, lessons: Sequence[str] = ()) -> Json | None:
    """A session as a replay case, or `None` if nobody asked for anything.

    The old system prompt, and what the loop said, are left out.
    """
    if not session.request.strip():
        return None
    opening = _opening(session, reading["turn"] if reading else None)
    sent = [
        m
        for at, m in enumerate(opening)
        if m.type != "system" and (origin_of(m) is None or (origin_of(m) == "goal" and at < session.background))
    ]
    try:
        messages = convert_to_openai_messages(list(map(_plain, sent)))
    except (ValueError, TypeError, KeyError):  # It refuses some providers' pictures and files, in several ways.
        messages = [{"content": LEFT_OUT}]
    note = reading["why"] if reading else "" if session.succeeded else notes_on(session)
    fields = {
        "id": clip(session.id, MAX_NAME_CHARS),
        "task": session.task,
        "note": one_line(note, _NOTE_CHARS),
        "goal": clip(session.request, MAX_GOAL_CHARS),
        "criteria": list(session.criteria),
        "lessons": list(lessons),
        "tell_goal": session.is_goal,
        "messages": messages,
    }
    return {key: value for key, value in fields.items() if value}


def _content(case: Mapping[str, object]) -> str:
    return digest([case.get(key) for key in ("goal", "criteria", "lessons", "messages")])


def new_cases(
    sessions: Iterable[Session],
    readings: Mapping[str, Json],
    known: Sequence[Json],
    redactor: Redactor,
    enforced: Callable[[str, str], Sequence[str]],
) -> Iterator[Json]:
    """A case for each session, unless one that is `known` has its id or asks the same.

    `enforced` gives a domain's and a loop's lessons as they are now. Those that a goal was held to may be out of date.
    """
    seen = {mark for case in known for mark in (str(case.get("id")), _content(case))}
    for session in sessions:
        lessons = enforced(*session.scope) if session.scope else ()
        if (case := case_from(session, readings.get(session.id), lessons)) is None:
            continue
        if json.dumps(LEFT_OUT) in json.dumps(case, default=str):
            _log.warning("%s makes no case, since a picture or a file in it cannot be replayed.", case["id"])
            continue
        case = redacted(case, redactor)
        marks = {case["id"], _content(case)}
        if seen.isdisjoint(marks):
            seen |= marks
            if session.gap:
                _log.warning("Check the messages of the case %s: %s.", case["id"], session.gap)
            yield case
