"""Conversations to collect from, and the window that chooses among them."""

from __future__ import annotations

import hashlib
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from judgment_graph._util.validation import flag, whole_number
from judgment_graph.ledger.values import moment_of
from judgment_graph.llm.transcripts.message_lists import TIME_KEYS, is_message, read_messages
from judgment_graph.refining.faults import Fault, goal_faults

_ID_KEYS = ("id", "session_id", "thread_id")
_LAST_EPOCH_SECOND = 1e11  # In the year 5138. A larger number counts milliseconds.
_UNNAMED = "transcript-"
_UNDATED = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Window:
    """From `since` up to, but not including, `until`: windows that meet count everything once."""

    since: datetime | None = None
    last_sessions: int | None = None
    until: datetime | None = None
    exclude: tuple[str, ...] = ()
    """Prefixes of session ids."""

    @property
    def limit(self) -> int | None:
        return None if self.since else self.last_sessions

    def starts_after(self, at: datetime | None) -> bool:
        return at is not None and self.since is not None and at < self.since

    def ends_by(self, at: datetime | None) -> bool:
        return at is not None and self.until is not None and at >= self.until

    def holds(self, at: datetime | None) -> bool:
        return not self.starts_after(at) and not self.ends_by(at)

    def excludes(self, id: str) -> bool:
        return id.startswith(tuple(self.exclude))


@dataclass(frozen=True)
class Session:
    id: str
    messages: Sequence[BaseMessage]
    at: datetime | None = None
    """When it was last active."""
    old: int = 0
    """How many leading messages are from before the window. They are context, and are not counted."""
    faults: Sequence[Fault] = ()
    times: Sequence[datetime] = ()
    """One for each message, or none."""
    goal: str = ""
    """What had to be achieved, if that is known apart from the messages."""
    criteria: Sequence[str] = ()
    scope: tuple[str, str] | None = None
    """The domain and the loop of a goal, which say what lessons hold for it."""
    gap: str = ""
    """What the journal did not keep of what the agent was first given."""
    background: int = 0
    """How many leading messages are from earlier goals."""
    task: str = ""
    """The same for several tries at one task."""
    notes: str = ""
    """What the judge and people said of it."""
    succeeded: bool = False
    """It is known to have gone well."""
    is_goal: bool = False
    """It is one goal of a loop, whose agent was told the goal and all of whose attempts it holds."""

    @property
    def request(self) -> str:
        """The goal, or else what the user first said."""
        return self.goal or next((m.text for m in self.messages if m.type == "human" and m.text.strip()), "")

    @property
    def before_first_attempt(self) -> Sequence[BaseMessage]:
        replies = (n for n in range(self.background, len(self.messages)) if self.messages[n].type == "ai")
        return self.messages[: next(replies, None)]


def newest_first(sessions: Sequence[Session]) -> list[Session]:
    """Each id once. Undated sessions count as newest, and among equals a later one is newer."""
    newest: dict[str, Session] = {}
    for session in reversed(sorted(sessions, key=lambda session: session.at or _UNDATED)):  # noqa: C413
        newest.setdefault(session.id, session)
    return list(newest.values())


def read_window(since: object, last_sessions: object) -> Window | None:
    """A caller's own choice of window, if there is one. ISO text with no offset is in UTC."""
    limit = None if last_sessions is None else whole_number("last_sessions", last_sessions)
    if since is None:
        return None if limit is None else Window(last_sessions=limit)
    readable = isinstance(since, str) or (isinstance(since, datetime) and since.utcoffset() is not None)
    if not readable or (moment := moment_of(since)) is None:
        raise ValueError(f"since must be an ISO 8601 time, or a datetime with a time zone, got {since!r}.")
    return Window(since=moment)


def _first(fields: Mapping[str, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def _time(fields: Mapping[str, Any]) -> datetime | None:
    if (value := _first(fields, TIME_KEYS)) is None:
        return None
    if moment := moment_of(value) if isinstance(value, str | datetime) else None:
        return moment
    try:
        epoch = float(str(value))
        return datetime.fromtimestamp(epoch / 1000 if epoch > _LAST_EPOCH_SECOND else epoch, UTC)
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"The time {reprlib.repr(value)} is neither ISO 8601 nor seconds since 1970.") from None


def _read_messages(items: object) -> tuple[list[BaseMessage], list[datetime]]:
    if not isinstance(items, list | tuple):
        raise ValueError(f"messages must be a list, got {reprlib.repr(items)}.")
    messages = read_messages(items)
    stated = [_time(message.additional_kwargs) for message in messages]
    if (latest := next(filter(None, stated), None)) is None:
        return messages, []
    return messages, [latest := max(latest, at or latest) for at in stated]


def _faults(fields: Mapping[str, Any]) -> list[Fault]:
    """Why a transcript failed. Several fields may tell of one failure, so only the one that says most is read."""
    failed = fields.get("success") is not None and not flag("success", fields["success"])
    if (judgment := fields.get("judgment")) is not None:
        try:
            if faults := goal_faults(judgment):
                return faults
        except (AttributeError, KeyError, TypeError):
            raise ValueError(f"judgment must be what goal_loop returns, got {reprlib.repr(judgment)}.") from None
    if error := fields.get("error"):
        said = error.get("message") or error if isinstance(error, Mapping) else error
        return [Fault(f"{type(said).__name__}: {said}" if isinstance(said, BaseException) else str(said))]
    if not failed:
        return []
    task = _first(fields, ["task"])
    return [Fault("marked unsuccessful" if task is None else f"task {task}", named=True, is_label=True)]


def _id_from_content(messages: Sequence[BaseMessage], *rest: object) -> str:
    content = [
        (m.type, m.content, [call["args"] for call in m.tool_calls] if isinstance(m, AIMessage) else [])
        for m in messages
    ]
    return _UNNAMED + hashlib.sha256(ascii([content, rest]).encode()).hexdigest()[:12]


def _with_distinct_ids(sessions: Sequence[Session]) -> Iterator[Session]:
    """Number the sessions that share an id.

    Two with one id are one conversation only if they open alike. Two with none are always two.
    """
    openings: dict[str, list[object]] = {}
    for session in sessions:
        known = openings.setdefault(session.id, [])
        first = next((m for m in session.messages if m.type != "system"), None)
        opening = object() if session.id.startswith(_UNNAMED) else first and first.content
        if session.id.startswith(_UNNAMED) or opening not in known:
            known.append(opening)
        number = len(known) if known[-1] is opening else known.index(opening) + 1
        yield replace(session, id=f"{session.id}#{number}") if number > 1 else session


def _read_transcript(value: object) -> Session:
    fields = {"messages": value} if isinstance(value, list | tuple) else value
    if not isinstance(fields, Mapping) or "messages" not in fields:
        raise ValueError(f"It must be a list of messages, or a mapping with `messages`, got {reprlib.repr(value)}.")
    messages, times = _read_messages(fields["messages"])
    at = max(filter(None, (_time(fields), *times[-1:])), default=None)
    faults, id = _faults(fields), _first(fields, _ID_KEYS)
    judgment = fields.get("judgment") or {}
    goal = fields.get("goal") or judgment.get("goal")
    criteria = fields.get("criteria") or judgment.get("criteria")
    return Session(
        _id_from_content(messages, at, faults) if id is None else str(id),
        messages,
        at,
        faults=faults,
        times=times,
        goal=goal if isinstance(goal, str) else "",
        criteria=[text for text in criteria if isinstance(text, str)] if isinstance(criteria, list) else (),
        task=str(fields.get("task") or ""),
        succeeded=not faults and (fields.get("success") is True or judgment.get("status") == "satisfied"),
    )


def read_transcripts(value: object) -> list[Session]:
    """Oldest first. Raises `ValueError` naming the first transcript that cannot be read."""
    if isinstance(value, Mapping):
        value = [value]
    if not isinstance(value, list | tuple):
        raise ValueError(f"transcripts must be a list, got {reprlib.repr(value)}.")
    sessions = []
    for number, item in enumerate([value] if value and is_message(value[0]) else value, 1):
        try:
            sessions.append(_read_transcript(item))
        except ValueError as error:
            id = _first(item, _ID_KEYS) if isinstance(item, Mapping) else None
            name = f"Transcript {number}" + ("" if id is None else f" ({reprlib.repr(id)})")
            raise ValueError(f"{name} cannot be read. {error}") from error
    return newest_first(list(_with_distinct_ids(sessions)))[::-1]
