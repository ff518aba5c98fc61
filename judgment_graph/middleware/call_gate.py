"""A judged tool call, step by step: its verdict, any question, its run, and what the next step makes of it.

The verdict is reached in a step of its own, and so is in a checkpoint before the call's task begins. That task runs
again on every resume, and only reads it.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from judgment_graph._util import current_run, effects, tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.hiding import hidden
from judgment_graph.agents.supervision import limits_in_force
from judgment_graph.deciding import tool_calls, transitions
from judgment_graph.deciding.tool_calls import STOPPED, THE_CALL, Ruling, Turn
from judgment_graph.errors import refuse_newer
from judgment_graph.inbox.notes import WITHIN, with_note
from judgment_graph.inbox.request import EXPIRY, Request
from judgment_graph.inbox.store import skip_damaged
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import MAX_CONCURRENCY, Judge
from judgment_graph.llm.errors import error_of
from judgment_graph.middleware import call_results
from judgment_graph.middleware.call_guard import Unjudged, guarded
from judgment_graph.middleware.call_question import once, question_on
from judgment_graph.middleware.call_results import Call, fates_in, last_calls
from judgment_graph.middleware.calls import Handler, handle
from judgment_graph.middleware.state import active, for_nodes, is_held, stored
from judgment_graph.middleware.tool_costs import ToolResult, with_tool_costs
from judgment_graph.nodes.approval import keep_label
from judgment_graph.nodes.case import case_of
from judgment_graph.nodes.interrupts import ReceivedAnswer, ask_human
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.question import with_deadline
from judgment_graph.nodes.state import messages_of
from judgment_graph.nodes.takeover import leave_old_questions
from judgment_graph.workspace import questions_of

TURNS = "_judgment_calls"
"""The key of the state that has each such middleware's `Turn`, by its name."""
_BEGUN = "judgment_begun"
_CANCELLED = "The run was cancelled."
_log = logging.getLogger("judgment_graph")


@dataclass
class CallGate:
    """Does the work of `ToolApprovalMiddleware`'s hooks."""

    judges: Mapping[str, Judge]
    criteria: Mapping[str, list[str]]
    options: LoopOptions
    node: str
    """The name of the node in which it judges."""
    goal_options: LoopOptions | None = None
    """Those of the agent's `JudgmentMiddleware`."""

    def _turn(self, state: Mapping[str, Any]) -> Turn:
        turn: Turn = (state.get(TURNS) or {}).get(self.options.name) or tool_calls.new_turn()
        refuse_newer("This thread", turn["format"], tool_calls.FORMAT)
        return turn

    def _keeping(self, state: Mapping[str, Any], turn: Turn) -> Update:
        return {TURNS: {**(state.get(TURNS) or {}), self.options.name: turn}}

    def _is_cancelled(self, turn: Turn) -> Steps[bool]:
        return "cancellation" in turn and bool((yield from self.options.cancellation.since(turn["cancellation"])))

    def start(self, state: Mapping[str, Any]) -> Steps[Command[Any]]:
        """Begin a turn. The last one's questions are superseded, and its calls get their results."""
        workspace, position, last, questions = self.options.workspace, current_run.position(), self._turn(state), None
        if workspace and position:
            questions, _ = yield from effects.offload(leave_old_questions, self.options, workspace, position)
        messages, asked, writes = messages_of(state), list[Request](), list[tuple[str, Any]]()
        if call_results.is_unfinished(messages, last):
            if questions and position:
                asked = yield from effects.offload(questions.on_thread, position.thread_id, skip_damaged)
            writes = yield from call_results.finishing(messages, last, asked)
        old = yield from self.options.cancellation.latest()
        turn: Turn = {**tool_calls.new_turn(), "cancellation": old["id"] if old else None}
        return Command(update=[*writes, *self._keeping(state, turn).items()] if writes else self._keeping(state, turn))

    def _case(self, state: Mapping[str, Any], call: Call) -> Steps[Case]:
        """The case for a call's judge. Its conversation ends in this call alone, whatever others were made with it."""
        messages, name = messages_of(state), call["name"]
        at = last_calls(messages)[0]
        alone = AIMessage("".join(message.text for message in messages[at : at + 1]), tool_calls=[dict(call)])
        earlier = messages[:at]
        if self.goal_options and is_held(state):  # A person's hint, which may allow this call, is not in the thread.
            earlier = (yield from self.goal_options.drafts.open(stored(state)))[1].for_judge([*earlier, messages[at]])
            earlier.remove(messages[at])
        view = {"tool_call": dict(call), **for_nodes(state), "messages": [*earlier, alone]}
        case = case_of(view, self.options.prompts.render("call", tool=name), self.criteria.get(name, []))
        shown = json.dumps({"tool": name, "arguments": call["args"]}, ensure_ascii=False, default=str)
        return replace(case, evidence={THE_CALL: shown})

    def _rule(self, state: Mapping[str, Any], call: Call, *, can_ask: bool) -> Steps[Ruling]:
        if settled := tool_calls.settled_by_person(call, self._turn(state)):
            return settled
        name, case = call["name"], (yield from self._case(state, call))
        with hidden() if is_held(state) else nullcontext():
            verdict = yield from self.judges[name].steps(case)
        if verdict.status == "error":
            _log.warning("The judge of the tool %r gave no verdict: %s", name, verdict.reason)
        return tool_calls.ruling_on(call, verdict, self.options.policy, can_ask=can_ask)

    def judge(self, state: Mapping[str, Any]) -> Steps[Update | None]:
        """Rule on the calls that the model has just made."""
        at, calls = last_calls(messages := messages_of(state))
        answered = {message.tool_call_id for message in messages[at:] if isinstance(message, ToolMessage)}
        calls = [call for call in calls if call["name"] in self.judges and call["id"] not in answered]
        rulings, can_ask = list[Ruling](), current_run.position() is not None
        for first in range(0, len(calls), MAX_CONCURRENCY):
            some = calls[first : first + MAX_CONCURRENCY]
            rulings += yield from tasks.together([self._rule(state, call, can_ask=can_ask) for call in some])
        return (
            self._keeping(state, {**self._turn(state), "rulings": tool_calls.told_apart(rulings)}) if rulings else None
        )

    def _question(self, request: ToolCallRequest, ruling: Ruling, position: current_run.ThreadPosition) -> Request:
        """The question on a call. Within a goal it has that goal's domain and, unless it has its own, its deadline."""
        limits, name = limits_in_force(), self.options.name
        goal, around = stored(request.state) or (limits and limits.judgment), self.goal_options or limits
        domain = current_run.context_domain() or (goal["domain"] if goal else "default")
        criteria = self.criteria.get(ruling["tool"], [])
        question = question_on(request, ruling, position, self.node, loop=name, domain=str(domain), criteria=criteria)
        question = with_note(question, WITHIN, goal["name"]) if goal else question
        seconds = self.options.policy.answer_within or (around.policy.answer_within if around else None)
        return with_deadline(question, self.options.workspace, seconds, "reject")

    def _ask(self, request: ToolCallRequest, ruling: Ruling, turn: Turn) -> Steps[ReceivedAnswer | None]:
        """The person's answer, or `None` if the run has been cancelled."""
        position = current_run.position()
        assert position is not None
        question, workspace = self._question(request, ruling, position), self.options.workspace
        try:
            reply = yield from ask_human(question, position, workspace)
        except GraphInterrupt:
            if not (yield from self._is_cancelled(turn)):
                raise
            assert workspace is not None  # A cancellation that came just before the question found none to answer.
            yield from effects.offload(questions_of(workspace).withdraw, question.id)
            return None
        if (yield from self._is_cancelled(turn)):
            return None
        if reply.answer.args == request.tool_call["args"]:
            reply = replace(reply, answer=replace(reply.answer, action="approve", args=None))
        if workspace and reply.questions and reply.answer.by != EXPIRY:
            case = yield from self._case(request.state, request.tool_call)
            yield from effects.offload(keep_label, workspace, reply, None, case)
        return reply

    def _run(
        self, request: ToolCallRequest, handler: Handler, allowed: Call, *, is_approved: bool = False
    ) -> Steps[ToolResult]:
        """Run the call. If later middleware changes it, judge it again, or stop it if a person had approved it."""
        call = request.tool_call
        try:
            result = yield from guarded(handle(handler, request), request, self.judges, allowed, once=is_approved)
        except Unjudged as error:
            if error.changed is None or is_approved or allowed is not call:
                _log.warning("%s", error)
                return call_results.failed(call, str(error))
            if (ruling := (yield from self._rule(request.state, error.changed, can_ask=False)))["action"] != "run":
                return call_results.refused(call, ruling["reason"])
            return (yield from self._run(request, handler, error.changed))
        return call_results.ran(result, call) if allowed["name"] in self.judges else result

    def _run_approved(
        self, request: ToolCallRequest, handler: Handler, args: dict[str, Any] | None
    ) -> Steps[ToolResult]:
        edited = request if args is None else request.override(tool_call={**request.tool_call, "args": args})
        result = yield from self._run(edited, handler, edited.tool_call, is_approved=True)
        return result if args is None else call_results.with_edit_noted(result, edited.tool_call)

    def call(self, request: ToolCallRequest, handler: Handler) -> Steps[ToolResult]:
        """One call's task."""
        call, turn = request.tool_call, self._turn(request.state)
        if call["name"] not in self.judges:
            return (yield from self._run(request, handler, call))
        # With none, other middleware has changed the call or jumped past its verdict, and no new one could be stored.
        ruling = tool_calls.ruling_for(call, turn) or (yield from self._rule(request.state, call, can_ask=False))
        if ruling["action"] == "refuse":
            return call_results.refused(call, ruling["reason"])
        if ruling["action"] == "run":
            if (yield from self._is_cancelled(turn)):
                return call_results.refused(call, _CANCELLED)
            return (yield from self._run(request, handler, call))
        if _BEGUN in vars(request.runtime):  # Middleware that retries a tool has called us again, within this task.
            return call_results.begun_before(call, {"error": "an error"})
        if (reply := (yield from self._ask(request, ruling, turn))) is None:
            return call_results.refused(call, _CANCELLED)
        if reply.answer.action == "reject":
            return call_results.rejected(call, reply.answer)
        vars(request.runtime)[_BEGUN] = True
        run = self._run_approved(request, handler, reply.answer.args)
        return (yield from once(reply.questions, reply.request.id, call, run) if reply.questions else run)

    def before_model(self, state: Mapping[str, Any]) -> Steps[Update | None]:
        """Count the last step's refusals, and stop an agent that keeps being refused or has been cancelled."""
        turn, messages, why = self._turn(state), messages_of(state), None
        update = Update()
        if turn["rulings"]:
            turn, why = tool_calls.after_results(turn, fates_in(messages))
            update = self._keeping(state, turn)
        goal = active(state)
        if goal and "observed" not in goal["run"]:  # It ends the attempt by itself, and sees a cancellation too.
            if why:
                error = error_of("blocked", why)
                update["_judgment"] = transitions.with_error(with_tool_costs(goal, messages), error)
        elif not is_held(state) and (why or (yield from self._is_cancelled(turn))):
            stop = AIMessage(why or _CANCELLED, response_metadata={STOPPED: True})
            update |= {"messages": [stop], "jump_to": "end"}
        return update or None
