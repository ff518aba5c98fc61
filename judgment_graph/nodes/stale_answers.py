"""Keeping an old answer from settling a new question.

LangGraph stores an answer that came without an interrupt id on the root graph's checkpoint. That
checkpoint stays current while a subgraph runs, so a later run hands the same answer to the subgraph's
next question. A refused answer is stored there too, and raises again.
"""

from __future__ import annotations

import uuid

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.nodes import running
from judgment_graph.nodes.payload import question_in

_NO_TASK = str(uuid.UUID(int=0))


def forget_bare_answer(place: running.Place, unless_meant_for: str | None = None) -> Steps[bool]:
    """Say whether there was one to forget. It can be meant only for a question that has been shown."""
    saver = running.checkpointer()
    if saver is None:
        return False
    root: RunnableConfig = {
        "configurable": {"thread_id": place.thread_id, "checkpoint_ns": "", "checkpoint_id": place.checkpoint_id}
    }
    saved = yield from effects.call(lambda: saver.get_tuple(root), lambda: saver.aget_tuple(root))
    writes = (saved.pending_writes or []) if saved else []
    if not any((task, channel) == (_NO_TASK, RESUME) and value is not None for task, channel, value in writes):
        return False
    shown = (question_in(item.value) for _, channel, items in writes if channel == INTERRUPT for item in items)
    if any(question and question["id"] == unless_meant_for for question in shown):
        return False
    blank = [(RESUME, None)]
    yield from effects.call(
        lambda: saver.put_writes(root, blank, _NO_TASK), lambda: saver.aput_writes(root, blank, _NO_TASK)
    )
    return True
