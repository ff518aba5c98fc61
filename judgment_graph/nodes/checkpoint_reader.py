"""The threads in a checkpointer, as sessions to collect findings from."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.pregel import Pregel
from typing_extensions import TypedDict

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.llm.messages import to_messages
from judgment_graph.refining.faults import Fault, goal_faults
from judgment_graph.refining.sessions import Session, Window

T = TypeVar("T")
Saver = BaseCheckpointSaver[Any]
_FIRST_PAGE_OF_ALL, _FIRST_PAGE_OF_ONE = 256, 4
_log = logging.getLogger("judgment_graph")


def checked_threads(source: object) -> Saver:
    saver = source.checkpointer if isinstance(source, Pregel) else source
    if not isinstance(saver, BaseCheckpointSaver):
        got = "a graph with no checkpointer" if isinstance(source, Pregel) else type(source).__name__
        raise TypeError(f"threads must be a checkpointer, or a compiled graph that has one, got {got}.")
    return saver


def _sync_or_async(blocking: Callable[[], T], awaiting: Callable[[], Awaitable[T]]) -> Steps[T]:
    async def awaiting_if_it_can() -> T:
        try:
            return await awaiting()
        except NotImplementedError:
            return await effects.arun(effects.offload(blocking))

    return effects.call(blocking, awaiting_if_it_can)


class _Checkpoint(NamedTuple):
    """What we keep of a checkpoint."""

    config: RunnableConfig
    thread: str
    at: datetime
    is_root: bool
    has_messages: bool
    errors: list[Fault]
    goal: str | None
    faults: list[Fault]


def _summarize(saved: CheckpointTuple) -> _Checkpoint:
    place, checkpoint = saved.config["configurable"], saved.checkpoint
    at, is_root = datetime.fromisoformat(checkpoint["ts"]), not place.get("checkpoint_ns")
    # A subgraph's error is recorded again by each graph above it, and a task is cancelled when another fails.
    raised = [str(value) for _, channel, value in saved.pending_writes or () if channel == ERROR and is_root]
    errors = [Fault(error, at) for error in raised if not error.startswith("CancelledError(")]
    judgment: Any = checkpoint["channel_values"].get("judgment")
    goal = judgment["run"].get("id") if isinstance(judgment, dict) and isinstance(judgment.get("run"), dict) else None
    has_messages = is_root and "messages" in checkpoint["channel_versions"]
    faults = goal_faults(judgment, at) if goal else []
    return _Checkpoint(saved.config, str(place["thread_id"]), at, is_root, has_messages, errors, goal, faults)


class _Pager:
    """Checkpoints, newest first. Each listing is read to its end, since a saver holds its lock until then."""

    def __init__(self, saver: Saver, thread: str | None, size: int | None, before: RunnableConfig | None) -> None:
        self._saver, self._before = saver, before
        self._config: RunnableConfig | None = None if thread is None else {"configurable": {"thread_id": thread}}
        # Others promise no order across threads or namespaces, and so are read in one page.
        self._size = size if isinstance(saver, SqliteSaver | AsyncSqliteSaver) else None
        self.more = True

    def read(self) -> Steps[list[_Checkpoint]]:
        saver, config, before, size = self._saver, self._config, self._before, self._size

        async def awaiting() -> list[_Checkpoint]:
            return [_summarize(saved) async for saved in saver.alist(config, before=before, limit=size)]

        points = yield from _sync_or_async(
            lambda: list(map(_summarize, saver.list(config, before=before, limit=size))), awaiting
        )
        self.more = len(points) == size
        if size and self.more:
            self._before, self._size = points[-1].config, 2 * size  # Each page costs a scan of the table.
        return sorted(points, key=lambda point: point.at, reverse=True)

    def rest_of(self, thread: str, size: int | None) -> "_Pager":
        rest = _Pager(self._saver, thread, size, self._before)
        rest.more = self.more
        return rest


def _add_writes(history: Any, writes: Sequence[Any]) -> Any:
    batches: list[Any] = [to_messages(write) for write in writes]
    together: Any = [message for batch in batches for message in batch]
    for batch in batches if any(isinstance(message, RemoveMessage) for message in together) else [together]:
        history = add_messages(history, batch)
    return history


class _Messages(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_add_writes)]


def _reader(saver: Saver) -> Pregel[Any, Any, Any, Any]:
    """A graph that is never run. Its channel loads a stored list, and replays a history that is kept as writes."""
    graph = StateGraph(_Messages).add_node("unused", lambda state: None).add_edge(START, "unused")
    return graph.compile(checkpointer=saver)


def _messages_at(reader: Pregel[Any, Any, Any, Any], point: _Checkpoint | None) -> Steps[list[BaseMessage]]:
    if point is None or not point.has_messages:
        return []
    state = yield from _sync_or_async(lambda: reader.get_state(point.config), lambda: reader.aget_state(point.config))
    return to_messages(state.values.get("messages"))


def _count_old(messages: Sequence[BaseMessage], earlier: Sequence[BaseMessage]) -> int:
    """How many of the messages are from `earlier`.

    They are matched by id, which survives trimming, and by place, since one that was written as a tuple has no id.
    """
    ids = {message.id for message in earlier} - {None}
    by_id = max((number for number, message in enumerate(messages, 1) if message.id in ids), default=0)
    same = [(new.type, new.content) == (old.type, old.content) for new, old in zip(messages, earlier, strict=False)]
    return max(by_id, [*same, False].index(False))


def _faults(points: Sequence[_Checkpoint]) -> list[Fault]:
    """A thread's errors and its goals' faults. Those date from when a goal stopped: later checkpoints repeat them."""
    goals: dict[str, list[Fault]] = {}
    for point in reversed(points):
        if point.goal:
            goals[point.goal] = point.faults and (goals.get(point.goal) or point.faults)
    return [fault for faults in (*goals.values(), *(point.errors for point in points)) for fault in faults]


def _session(
    reader: Pregel[Any, Any, Any, Any], points: list[_Checkpoint], rest: _Pager, window: Window
) -> Steps[Session | None]:
    while rest.more and not any(point.is_root and window.starts_after(point.at) for point in points):
        points += [point for point in (yield from rest.read()) if not window.ends_by(point.at)]
    roots = [point for point in points if point.is_root]
    try:
        if not (messages := (yield from _messages_at(reader, next(iter(roots), None)))):
            return None
        earlier = yield from _messages_at(
            reader, next((point for point in roots if window.starts_after(point.at)), None)
        )
    except ValueError as error:
        _log.warning("Thread %r is left out, since its messages cannot be read: %s", points[0].thread, describe(error))
        return None
    faults = [fault for fault in _faults(points) if window.holds(fault.at)]
    return Session(points[0].thread, messages, points[0].at, _count_old(messages, earlier), faults)


def read_threads(source: object, window: Window, skip: str | None = None) -> Steps[list[Session]]:
    """The threads that have messages and were active in the window, oldest first, as they stood at its end.

    Those that the window excludes are among them, for `collect` to count, and do not use it up.
    """
    saver = checked_threads(source)
    reader, pages = _reader(saver), _Pager(saver, None, _FIRST_PAGE_OF_ALL, None)
    sessions: list[Session] = []
    seen, counted = {skip}, 0
    while pages.more and counted != window.limit:
        page = yield from pages.read()
        threads: dict[str, list[_Checkpoint]] = {}
        for point in page:
            if point.thread not in seen and not window.ends_by(point.at):
                threads.setdefault(point.thread, []).append(point)
        seen.update(threads)
        for thread, points in threads.items():
            if counted == window.limit or window.starts_after(points[0].at):
                break
            rest = pages.rest_of(thread, _FIRST_PAGE_OF_ONE if window.since else None)
            if session := (yield from _session(reader, points, rest, window)):
                sessions.append(session)
                counted += not window.excludes(thread)
        if page and window.starts_after(page[-1].at):
            break
    return sessions[::-1]
