"""Choosing a goal's lessons, for its agent and its judge."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import whole_number
from judgment_graph.deciding.enforcement import enforced_in, held_by_answers, named, unread_caveat
from judgment_graph.deciding.judgment import OF_LESSONS, Judgment, changed, read_judgment, without
from judgment_graph.errors import NotInitialized, StorageError
from judgment_graph.journal.events import LessonsChosen
from judgment_graph.ledger.injection import Chosen, choose
from judgment_graph.llm.messages import origin_of
from judgment_graph.nodes.boundary import own_start
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import messages_of
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace, checked_workspace, files_of

_MESSAGES = 3
_log = logging.getLogger("judgment_graph")


def _query(state: Mapping[str, Any], judgment: Judgment) -> list[str]:
    """The goal, and what the user said with it. Under a standing goal that is all that tells one turn from another."""
    messages = messages_of(state)
    said = [m.text for m in messages[own_start(messages, judgment) :] if m.type == "human" and origin_of(m) is None]
    return [judgment["goal"], " ".join(judgment["criteria"]), *said[-_MESSAGES:]]


def _chosen(options: LoopOptions, state: Mapping[str, Any], judgment: Judgment) -> Steps[Chosen | None]:
    """Choose the goal's lessons from the ledger. `None` if the workspace is dormant."""
    about = judgment["domain"], judgment["name"], _query(state, judgment), judgment["run"].get("token_budget")
    workspace = checked_workspace(options.workspace)
    try:
        return (yield from effects.offload(lambda: choose(files_of(workspace), options.prompts, *about)))
    except NotInitialized:
        return None


def _with_enforced(judgment: Judgment, chosen: Chosen) -> Judgment:
    """Note the enforced lessons in `run`. Every step stores these fields, so empty ones are left out."""
    kept = [[lesson.id, named(lesson)] for lesson in chosen.enforced]
    run = {
        "enforced": [*kept, *held_by_answers(judgment, chosen.marked)],
        "unread_lessons": chosen.left_out and unread_caveat(chosen.left_out, ", over the limit or unreadable"),
        "marks": chosen.revision,
    }
    return changed(without(judgment, *OF_LESSONS), run={key: value for key, value in run.items() if value})


def _told(options: LoopOptions, judgment: Judgment, chosen: Chosen) -> Steps[Judgment]:
    """Note the lessons that the agent is to be told, and tell the listeners."""
    if chosen.told:
        yield from options.events.emit(judgment, LessonsChosen(chosen.told))
    context = {
        "injection_hash": chosen.block.injection_hash,
        "omitted": chosen.block.omitted,
        "text": chosen.block.text,
    }
    return changed(_with_enforced(judgment, chosen), context=context)


def for_the_judge(options: LoopOptions, state: Mapping[str, Any], judgment: Judgment) -> Steps[Judgment]:
    """Look up the enforced lessons of a goal whose agent was told none: it is only observed, or the look-up failed."""
    if judgment["context"] is not None or options.workspace is None:
        return judgment
    try:
        chosen = yield from _chosen(options, state, judgment)
    except StorageError as error:
        _log.warning("The judge is given no lessons: %s", error)
        caveat = "The ledger could not be read, so no judge ruled on its enforced lessons."
        return changed(judgment, run={"unread_lessons": caveat})
    return judgment if chosen is None else _with_enforced(judgment, chosen)


def with_lessons_chosen_again(options: LoopOptions, state: Mapping[str, Any], judgment: Judgment) -> Steps[Judgment]:
    """Choose again if a lesson was enforced, retired or restored while the goal waited, or by the answer."""
    if judgment["context"] is None or options.workspace is None:
        return judgment
    try:
        chosen = yield from _chosen(options, state, judgment)
    except StorageError as error:
        _log.warning("The goal keeps the lessons that it began with: %s", error)
        return judgment
    if chosen is None or chosen.revision == judgment["run"].get("marks", ""):
        return judgment
    return (yield from _told(options, judgment, chosen))


def with_later_lessons_as_caveat(
    options: LoopOptions, state: Mapping[str, Any], before: Judgment, judgment: Judgment
) -> Steps[Judgment]:
    """A confirmed pass, with a caveat for the lessons that were enforced while it waited."""
    now = yield from for_the_judge(options, state, changed(before, context=None))
    later = [name for id, name in enforced_in(now).items() if id not in enforced_in(before)]
    caveats = [unread_caveat(later) if later else None, now["run"].get("unread_lessons")]
    new = [caveat for caveat in caveats if caveat and caveat != before["run"].get("unread_lessons")]
    return changed(judgment, caveats=[*judgment["caveats"], *new]) if new else judgment


class ContextNode(Node):
    """Puts the goal's lessons in `judgment["context"]`.

    An observed agent is told none. If the node `stands_alone`, the judge's may have no workspace to find its own in.
    """

    def __init__(self, options: LoopOptions, token_budget: int | None = None, *, stands_alone: bool = False) -> None:
        super().__init__("context")
        checked_workspace(options.workspace)
        self._options, self._stands_alone = options, stands_alone
        self._budget = {} if token_budget is None else {"token_budget": whole_number("token_budget", token_budget)}

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment = read_judgment(state.get("judgment"))
        if judgment["status"] != "active" or judgment["context"] is not None:  # Chosen once, so caches keep working.
            return {}
        if "observed" in judgment["run"]:
            if not self._stands_alone:
                return {}
            return {"judgment": (yield from for_the_judge(self._options, state, judgment))}
        judgment = changed(judgment, run=self._budget)
        try:
            chosen = yield from _chosen(self._options, state, judgment)
        except StorageError as error:
            _log.warning("The goal starts with no lessons: %s", error)
            return {}
        return {} if chosen is None else {"judgment": (yield from _told(self._options, judgment, chosen))}


def context_node(
    workspace: Workspace, *, token_budget: int | None = None, prompts: PromptSource = None
) -> Runnable[Any, Update]:
    """Make the node that chooses the goal's lessons. It follows `goal_node`, and `agent_node` shows them each time.

    Args:
        workspace: Whose ledger holds the lessons. A dormant or damaged one gives none, and the goal goes on.
        token_budget: The most that the lessons may take, unless enforced ones need more. By default, the ledger's.
        prompts: A replacement for the prompt `lessons`.

    Returns:
        A node for `add_node`.

    Raises:
        ValueError: The budget or a prompt is not valid.
        TypeError: `workspace` is not a `Workspace`.
    """
    return ContextNode(LoopOptions.among(locals()), token_budget, stands_alone=True)
