"""Refusing a thread whose earlier checkpoints are gone, since `goal_loop` rebuilds its conversation from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.errors import StorageError
from judgment_graph.nodes.state import messages_of

_WHY = "goal_loop stores each message once, and rebuilds the conversation from all of a thread's checkpoints."
_INSTEAD = "Delete whole threads only, or use JudgmentMiddleware with create_agent, which needs only the latest."


def refuse_shallow(checkpointer: object) -> None:
    """Raise `ValueError` for one of LangGraph's savers that keep only the latest checkpoint."""
    if shallow := next((kind for kind in type(checkpointer).__mro__ if "Shallow" in kind.__name__), None):
        raise ValueError(f"{shallow.__name__} keeps only the latest checkpoint. {_WHY} {_INSTEAD}")


def mark_of(message: BaseMessage) -> str:
    """Enough of a message's id to know it again."""
    return (message.id or "")[-8:]


def _begins_as_it_did(run: Mapping[str, Any], messages: Sequence[BaseMessage]) -> bool:
    if "first" in run:
        return bool(messages) and mark_of(messages[0]) == run["first"]
    return run["cursor"] is None or any(message.id == run["cursor"] for message in messages)


def _step_numbers(saver: BaseCheckpointSaver[Any], **options: Any) -> Steps[list[int]]:
    thread: RunnableConfig = {
        "configurable": {"thread_id": current_run.thread_id(), "checkpoint_ns": current_run.graph_namespace()}
    }

    async def awaiting() -> list[int]:
        return [found.metadata.get("step", 0) async for found in saver.alist(thread, **options)]

    return effects.call(lambda: [found.metadata.get("step", 0) for found in saver.list(thread, **options)], awaiting)


def refuse_lost_history(state: Mapping[str, Any]) -> Steps[None]:
    """Raise `StorageError` if the conversation has lost its beginning because the checkpoints that held it are gone.

    A user may remove messages too, so the checkpointer is asked, but only once a message is missing.
    """
    run = (state.get("judgment") or {}).get("run")
    if not run or _begins_as_it_did(run, messages_of(state)) or (saver := current_run.checkpointer()) is None:
        return
    has_first_checkpoint = (yield from _step_numbers(saver, filter={"step": -1}, limit=1)) == [-1]
    if has_first_checkpoint or min((yield from _step_numbers(saver)), default=0) <= 0:
        return
    raise StorageError(
        f"Thread {current_run.thread_id()!r} has lost its conversation, since its earlier checkpoints are gone. "
        f"{_WHY} {_INSTEAD}"
    )
