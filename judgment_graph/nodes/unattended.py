"""An agent's work under a worker, where nobody is there to see an exception, and the next call would only repeat it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from judgment_graph._util import current_run
from judgment_graph._util.effects import Steps
from judgment_graph._util.exits import exits_as_errors
from judgment_graph._util.text import describe
from judgment_graph.llm.errors import ClassifiedError, is_control_flow

T = TypeVar("T")


def contained(work: Steps[T], stored: Callable[[T], object], lost: Callable[[ClassifiedError], T]) -> Steps[T]:
    """Do the work. In a continuation, a result that cannot be had or checkpointed is replaced by `lost(error)`.

    That error is `blocked`: the work may have had its effects, so a person decides whether it is done again.
    `stored` gives the part of a result that goes into the checkpoint.
    """
    position, saver = current_run.position(), current_run.checkpointer()
    if position is None or saver is None or position.claim is None:
        return (yield from work)
    try:
        with exits_as_errors():
            result = yield from work
        saver.serde.dumps_typed(stored(result))
    except Exception as error:
        if is_control_flow(error):
            raise
        return lost(ClassifiedError(kind="blocked", text=f"Its work was lost. {describe(error)}", retry_after=None))
    return result
