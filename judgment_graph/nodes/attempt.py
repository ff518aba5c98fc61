"""What a `judgment` notes as an attempt begins and ends, whether `agent_node` or the middleware runs the agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langgraph.types import Command, Send

from judgment_graph._util import current_run
from judgment_graph._util.text import describe
from judgment_graph.agents import prebuilt
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.llm.errors import ClassifiedError, error_of
from judgment_graph.nodes.state import as_mapping, consumed


def has_context() -> bool:
    """Whether the run has a runtime context with anything in it for the agent."""
    context = current_run.run_context()
    return bool(context.keys() - {"domain"}) if isinstance(context, Mapping) else context is not None


def beginning(judgment: Judgment, filters: Sequence[Any]) -> tuple[Judgment, ClassifiedError | None]:
    """The judgment that an attempt starts from, and the error if one of the agent's filters blocks the goal."""
    if "context" in judgment["run"]:
        judgment = changed(judgment, run={"context": "given" if has_context() else "missing"})
    try:
        return prebuilt.filtered(judgment, filters), None
    except Exception as error:
        return judgment, error_of("permanent", describe(error))


def destination(command: Command[Any]) -> str:
    """Where a hand-off leads, in words."""
    targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    return ", ".join(repr(goto.node if isinstance(goto, Send) else goto) for goto in targets) or "the parent graph"


def handing_off(command: Command[Any], judgment: Judgment) -> tuple[Command[Any], Judgment]:
    """The agent's hand-off, which now also tells the parent that the goal has ended unjudged, and that judgment."""
    judgment = transitions.handed_off(judgment, destination(command))
    ours, theirs = consumed() | {"judgment": judgment}, command.update
    if isinstance(theirs, list | tuple):
        update: Any = [*(pair for pair in theirs if pair[0] not in ours), *ours.items()]
    else:
        update = {**(as_mapping(theirs) if theirs is not None else {}), **ours}
    return replace(command, graph=Command.PARENT, update=update), judgment
