"""Starting a turn: take the goal from the input, and reset the counters."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import Runnable
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from judgment_graph._util import current_run, effects, inside
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import criteria_list, goal_text, nonblank
from judgment_graph.deciding import feedback, transitions
from judgment_graph.deciding.judgment import Judgment, changed, read_judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.journal.events import GoalRefused, GoalStarted, StepStarted, TurnStarted
from judgment_graph.journal.recorder import known_as
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check, take_snapshots, takes_snapshot
from judgment_graph.llm.messages import origin_of
from judgment_graph.nodes.attempt import has_context
from judgment_graph.nodes.boundary import boundary
from judgment_graph.nodes.case import case_of
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.observing import note_trouble
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.state import LOOP_KEYS, consumed, last_id, messages_of
from judgment_graph.nodes.takeover import take_over
from judgment_graph.nodes.work import files_at_start
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace, journal_of


def _read_input(
    state: Mapping[str, Any], earlier: Judgment | None, carried: Sequence[str], options: LoopOptions
) -> tuple[str, list[str]]:
    """The goal and criteria, which on a turn that brings none are the standing ones, or else empty."""
    goal, criteria = state.get("goal"), criteria_list(state.get("criteria"))
    if goal is not None and goal != "":
        return goal_text(goal), criteria
    if criteria and not options.goal:
        raise ValueError("There are criteria, but the goal is blank.")
    # An empty goal is also what a consumed one leaves behind, in this thread or in a parent graph.
    last, at_root = last_id(messages_of(state)), len(current_run.node_path()) <= 1
    is_given = goal == "" and at_root and (current_run.is_first_step() or (earlier is None and last is None))
    if is_given and not options.goal:
        raise ValueError("The goal is blank. For a turn with no goal, leave it out.")
    no_new_message = not messages_of(state) or (earlier and at_root and last and last == earlier["run"]["cursor"])
    if no_new_message and all(key in (*LOOP_KEYS, "messages", *carried) for key in state):
        raise ValueError(
            "There is no new message." if options.goal else "The goal is blank, and there is no new message."
        )
    if options.goal:
        return options.goal, criteria_list([*options.criteria, *(c for c in criteria if c not in options.criteria)])
    if options.hold:
        raise ValueError("With hold=True every reply is verified, so a turn needs a goal. Send one, or set goal=.")
    return "", []


def _with_late_reply(
    messages: Sequence[BaseMessage], reply: Sequence[BaseMessage], earlier: Judgment | None
) -> list[BaseMessage]:
    """The conversation, with the reply to the last turn before what the user has said since."""
    cursor = earlier["run"]["cursor"] if earlier else None
    at = next((n + 1 for n, message in enumerate(messages) if cursor and message.id == cursor), len(messages) - 1)
    return [*messages[:at], *reply, *messages[at:]]


def _is_unanswered(earlier: Judgment | None) -> bool:
    return earlier is not None and "held" in earlier["run"] and "released" not in earlier["run"]


class GoalNode(Node):
    """Starts a goal, or an unjudged turn."""

    carried: Sequence[str] = ()
    """Keys that the loop carries for the agent, whose presence is no sign of input."""

    def __init__(self, options: LoopOptions) -> None:
        super().__init__("goal")
        self._options, self.loop = options, options.name
        self.marks: dict[str, Any] = (
            {"held": ""} if options.hold else {"observed": True} if options.policy.observe else {}
        )
        """More fields for each goal's `run`."""

    def _domain_of_run(self) -> str:
        if callable(self._options.domain):
            return nonblank("The run's domain", self._options.domain(current_run.run_context()))
        given = current_run.context_domain()
        return self._options.domain if given is None else nonblank("The run's domain", given)

    def fresh(self, state: Mapping[str, Any], earlier: Judgment | None, goal: str, criteria: list[str]) -> Judgment:
        """A `judgment` with new counters, which accounts for all the messages so far."""
        judgment = transitions.started(
            id=uuid.uuid4().hex[-12:],
            number=(earlier["run"]["number"] if earlier else 0) + bool(goal),
            name=self.loop,
            domain=self._domain_of_run() if goal else earlier["domain"] if earlier else "default",
            goal=goal,
            criteria=criteria,
            now=time.time(),
        )
        run: dict[str, Any] = {"cursor": last_id(messages_of(state))}
        if earlier and "kept" in earlier["run"]:
            run["kept"] = earlier["run"]["kept"]
        if goal:
            run |= files_at_start(state) | self.marks | ({"context": "given"} if has_context() else {})
        return changed(judgment, run=run)

    def first_snapshots(self, judgment: Judgment, case: Case) -> Steps[dict[str, Any]]:
        """The fields of `run` that hold the snapshots of the files and of the checks."""
        checks, repo, workspace = self._options.checks, self._options.repo, self._options.workspace
        if repo is None:
            return {"snapshots": (yield from take_snapshots(checks, case))}
        ours = [workspace.path] if workspace and workspace.path else []
        files = yield from effects.offload(repo.begin, judgment["run"]["id"], current_run.thread_id(), ours)
        try:
            snapshots = yield from take_snapshots(checks, case)
        except Exception:
            yield from effects.offload(files.discard)
            raise
        if snapshots:
            yield from effects.offload(files.after_checks, None)
        return {"snapshots": snapshots, "repo": files.address}

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        stored = state.get("judgment")
        earlier = read_judgment(stored) if isinstance(stored, dict) and "run" in stored else None
        try:
            return (yield from self._start(state, earlier))
        except Exception as error:
            if not self._options.policy.observe:
                raise
            note_trouble(error)
            return consumed() | {"judgment": self.fresh(state, earlier, "", [])}

    def _start(self, state: Mapping[str, Any], earlier: Judgment | None) -> Steps[Update]:
        events, options = self._options.events, self._options
        goal, criteria = _read_input(state, earlier, self.carried, options)
        judgment = self.fresh(state, earlier, goal, criteria)
        if is_standing := bool(goal and not state.get("goal")):
            judgment = changed(judgment, run={"standing": True})
        if may_be_slow := bool(goal and (options.repo or any(map(takes_snapshot, options.checks)))):
            yield from events.emit(judgment, StepStarted())
        try:
            if goal:
                with inside.working_for(options.location):
                    begun = yield from self.first_snapshots(judgment, case_of(state, goal, criteria))
                judgment = changed(judgment, run=begun)
            # Only now that the input is good: after a refused one, the old question can still be answered.
            left, cancellation = yield from take_over(options, earlier)
        except Exception:
            if may_be_slow:
                yield from events.emit(judgment, GoalRefused())
            raise
        messages, written = messages_of(state), list[BaseMessage]()
        if left.reply:
            messages = _with_late_reply(messages, left.reply, earlier)
            written = [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]
        judgment = changed(judgment, run={"clock": time.time()})
        if not goal:
            # A paused subgraph's state has not reached its parent, so its goal is not seen here.
            if (earlier and earlier["status"] in ("active", "awaiting_human")) or len(current_run.node_path()) > 1:
                yield from events.emit(judgment, TurnStarted())
            return consumed() | {"judgment": judgment} | ({"messages": written} if written else {})

        run = boundary({"messages": messages}, earlier) | ({"said": list(left.said)} if left.said else {})
        if earlier and _is_unanswered(earlier) and not left.reply:  # This turn's reply must serve for both.
            run["bounds"] = earlier["run"].get("bounds", run["bounds"])
        if cancellation:
            run["cancellation"] = cancellation["id"]
        judgment = changed(judgment, run=run)
        last = next((m for m in reversed(messages) if m.type != "system"), None)
        is_new = last is not None and not (earlier and last.id and last.id == earlier["run"]["cursor"])
        is_from_user = is_new and isinstance(last, HumanMessage) and origin_of(last) is None
        yield from events.emit(judgment, GoalStarted(last.text if last and is_standing and is_from_user else None))
        if not (is_from_user or (is_new and is_standing) or options.policy.observe):
            written.append(message := feedback.goal_message(options.prompts, judgment))
            judgment = changed(judgment, run={"goal_message": message.id, "cursor": message.id})
        return consumed() | {"judgment": judgment} | ({"messages": written} if written else {})


def goal_node(
    *,
    checks: Sequence[Check] | None = None,
    workspace: Workspace | None = None,
    domain: Domain = None,
    name: str | None = None,
    prompts: PromptSource = None,
    repo: str | os.PathLike[str] | None = None,
    policy: Policy | None = None,
) -> Runnable[Any, Update]:
    """Make the node that starts a goal: it consumes `goal` and `criteria`, and writes a fresh `judgment`.

    Args:
        checks: The checks that take a snapshot when the goal starts. Others are ignored.
        workspace: Where to record the goal, and to withdraw a question that new input has overtaken.
        domain: Whose lessons. A `domain` in the run's context replaces it; a function of the context decides alone.
        name: Tells this loop's questions from those of other loops in the same workspace.
        prompts: Replacements for the texts that the agent is sent.
        repo: A folder in a git repository, whose files are the work. The judge sees the diff, and attempts are kept.
        policy: Needed here only to `observe`. The other nodes learn of that from this one.

    Returns:
        A node for `add_node`.

    Raises:
        ValueError: An option is not valid. The node raises it too, for a blank or oversized goal.
        TypeError: An option has the wrong type.
    """
    node = GoalNode(LoopOptions.among(locals()))
    if workspace:
        node.marks |= {"journal": known_as(journal_of(workspace), node.loop)}
    return node
