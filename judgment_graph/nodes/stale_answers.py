"""Keeping an old answer from settling a new question.

LangGraph stores an answer that came without an interrupt id on the root graph's checkpoint. That
checkpoint stays current while a subgraph runs, so the subgraph's next question would be given the
same answer by any later `invoke(None)`. A refused answer is stored there too, and raises again.
"""

from __future__ import annotations

import uuid

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import RESUME

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.nodes import running

_NO_TASK = str(uuid.UUID(int=0))


def forget_bare_answer(place: running.Place) -> Steps[None]:
    saver = running.checkpointer()
    if saver is None:
        return
    root: RunnableConfig = {
        "configurable": {"thread_id": place.thread_id, "checkpoint_ns": "", "checkpoint_id": place.checkpoint_id}
    }
    saved = yield from effects.call(lambda: saver.get_tuple(root), lambda: saver.aget_tuple(root))
    writes = (saved.pending_writes or []) if saved else []
    if any((task, channel) == (_NO_TASK, RESUME) and value is not None for task, channel, value in writes):
        blank = [(RESUME, None)]
        yield from effects.call(
            lambda: saver.put_writes(root, blank, _NO_TASK), lambda: saver.aput_writes(root, blank, _NO_TASK)
        )
