"""Putting a domain's lessons before the agent."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import whole_number
from judgment_graph.deciding.judgment import changed, read_judgment
from judgment_graph.errors import NotInitialized, StorageError
from judgment_graph.journal.events import LessonsChosen
from judgment_graph.ledger.injection import build_block
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace, checked_workspace, ledger_files

_log = logging.getLogger("judgment_graph")


class ContextNode(Node):
    """Puts the goal's lessons in `judgment["context"]`."""

    def __init__(self, options: LoopOptions, token_budget: int | None = None) -> None:
        super().__init__("context")
        self._workspace, self._prompts = checked_workspace(options.workspace), options.prompts
        self._events = options.events
        self._budget = None if token_budget is None else whole_number("token_budget", token_budget)

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment = read_judgment(state.get("judgment"))
        if judgment["status"] != "active" or judgment["context"] is not None:  # Chosen once, so caches keep working.
            return {}
        if "observed" in judgment["run"]:
            return {}
        about = judgment["domain"], judgment["name"], " ".join([judgment["goal"], *judgment["criteria"]]), self._budget
        try:
            block, told = yield from effects.offload(
                lambda: build_block(ledger_files(self._workspace)[0], self._prompts, *about)
            )
        except NotInitialized:
            return {}
        except StorageError as error:
            _log.warning("The goal starts with no lessons: %s", error)
            return {}
        if told:
            yield from self._events.emit(judgment, LessonsChosen(told))
        context = {"injection_hash": block.injection_hash, "omitted": block.omitted, "text": block.text}
        return {"judgment": changed(judgment, context=context)}


def context_node(
    workspace: Workspace, *, token_budget: int | None = None, prompts: PromptSource = None
) -> Runnable[Any, Update]:
    """Make the node that chooses the goal's lessons. It follows `goal_node`, and `agent_node` shows them each time.

    Args:
        workspace: Whose ledger holds the lessons. A dormant or damaged one gives none, and the goal goes on.
        token_budget: The most that the lessons may take. By default, the ledger's setting.
        prompts: A replacement for the prompt `lessons`.

    Returns:
        A node for `add_node`.

    Raises:
        ValueError: The budget or a prompt is not valid.
        TypeError: `workspace` is not a `Workspace`.
    """
    return ContextNode(LoopOptions.among(locals()), token_budget)
