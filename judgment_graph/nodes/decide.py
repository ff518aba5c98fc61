"""Acting on the policy's decision, and routing by the result."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, describe, encodable
from judgment_graph.deciding import advice, feedback, transitions
from judgment_graph.deciding.advisors.protocol import Advisor
from judgment_graph.deciding.judgment import Judgment, changed, read_judgment
from judgment_graph.deciding.policy import OBSERVING, Decision, Policy
from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.request import new_request_id
from judgment_graph.journal.events import AdviceReceived, AttemptUndone, DecisionMade, GoalEnded
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.usage import metering
from judgment_graph.nodes.case import REPLY_CHARS, reply_of, said_in_attempt
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.repo import back_to_best, mark_best
from judgment_graph.nodes.state import as_mapping, messages_of
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

_log = logging.getLogger("judgment_graph")


class DecideNode(Node):
    """Carries out the policy's decision on the last attempt."""

    def __init__(self, options: LoopOptions) -> None:
        super().__init__("decide")
        self._policy, self._prompts = options.policy, options.prompts
        self._cancellation, self._events = options.cancellation, options.events
        self._drafts = options.drafts

    def _consult(self, advisor: Advisor, judgment: Judgment) -> Steps[tuple[Judgment, Decision]]:
        query = advice.query_for(judgment, current_run.thread_id() or judgment["run"]["id"])
        response, began = None, time.monotonic()
        with metering() as meter:
            try:
                asking = effects.within(self._policy.advisor_timeout, effects.user_call(advisor.get_judgment, query))
                response = advice.as_response((yield from asking))
                problem = response.problem
            except Exception as error:
                if is_control_flow(error):
                    raise
                problem = "It timed out." if isinstance(error, effects.DeadlinePassed) else describe(error)
        if problem:
            _log.warning("The advisor of loop %r has a problem: %s", judgment["name"], problem)
        # Asking took time and perhaps tokens, so the budgets are read again.
        judgment = transitions.charged(judgment, meter.usage, time.monotonic() - began)
        decision = self._policy.decide(judgment)
        action, fallback = (response.recommended_action, response.fallback) if response else (None, True)
        yield from self._events.emit(judgment, AdviceReceived(action, fallback, problem))
        if response is None:
            return judgment, decision
        return advice.with_patterns(judgment, response), advice.advised(decision, response)

    def _cancelled(self, state: Mapping[str, Any], judgment: Judgment, said: Answer) -> Steps[Update]:
        judgment = transitions.cancelled(judgment, said)
        work = partial(said_in_attempt, state, judgment)
        made = DecisionMade("abort", "aborted", judgment["reason"], 0.0, work, is_cancellation=True)
        yield from self._events.emit(judgment, made)
        yield from self._events.emit(judgment, GoalEnded())
        return {"judgment": judgment}

    def _with_files_settled(self, judgment: Judgment) -> Steps[Judgment]:
        """Note the best attempt's files or, with `keep_best`, put them back in the place of worse ones."""
        if "repo" not in judgment["run"]:
            if self._policy.keep_best:
                raise ValueError("keep_best needs repo= on goal_node, the folder whose files it puts back.")
        elif transitions.is_best(judgment):
            yield from effects.offload(mark_best, judgment)
        elif self._policy.keep_best and judgment["history"][-1]["status"] == "unmet":
            judgment = yield from effects.offload(back_to_best, judgment, self._prompts)
            if "set_aside" in judgment["run"]:
                yield from self._events.emit(judgment, AttemptUndone())
        return judgment

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        before, messages = read_judgment(state.get("judgment")), messages_of(state)
        if before["status"] != "active":
            return {}
        if cancellation := (yield from self._cancellation.find(before)):
            return (yield from self._cancelled(state, before, cancellation))
        if not before["run"]["judged_by"]:
            raise ValueError("This attempt has not been judged. Put judge_node between the agent and decide_node.")
        policy = OBSERVING if "observed" in before["run"] else self._policy
        before = before if policy.observe else (yield from self._with_files_settled(before))
        can_ask = policy.ask_human and ("held" not in before["run"] or (yield from self._drafts.can_wait()))
        position = current_run.position() if can_ask else None
        reply_id, reply = reply_of(state, before)
        decision = policy.decide(before, can_ask=position is not None)
        if policy.advisor is not None and advice.wants_advice(before, decision):
            replied = bool(messages) and isinstance(messages[-1], AIMessage)
            before, decision = yield from self._consult(
                policy.advisor, advice.with_attempt_logged(before, replied=replied)
            )
        judgment = transitions.decided(
            before,
            decision,
            policy,
            reply_id=reply_id,
            response="" if reply_id else reply,
            question_id=new_request_id(position.thread_id) if position and decision.action == "escalate" else None,
            now=time.time(),
        )
        status, told = judgment["status"], []
        # After a rate limit, the model may have yet to answer what it was last told.
        is_told = (
            before["history"][-1]["status"] == "rate_limited" and messages and not isinstance(messages[-1], AIMessage)
        )
        if status == "active" and not is_told:
            told = feedback.after_decision(self._prompts, policy, before, decision)
        said, text = partial(said_in_attempt, state, before), "\n\n".join(message.text for message in told)
        error = before["run"]["error"]
        failed_at = error.get("at") if error else None  # A pause counts from the error, if its time is known.
        until = (time.time() if failed_at is None else failed_at) + decision.wait if decision.wait else None
        made = DecisionMade(decision.action, status, judgment["reason"], decision.wait, said, text, until=until)
        yield from self._events.emit(judgment, made)

        if status != "active":
            best = judgment["best"]
            if best and (draft := next((m for m in messages if m.id and m.id == best["message_id"]), None)):
                judgment = changed(judgment, best={**best, "reply": clip(encodable(draft.text), REPLY_CHARS)})
            if status != "awaiting_human":
                yield from self._events.emit(judgment, GoalEnded())
            return {"judgment": judgment}
        left = min(until - time.time(), decision.wait) if until and failed_at is not None else decision.wait
        if decision.wait and (cancellation := (yield from self._cancellation.sleep(judgment, left))):
            return (yield from self._cancelled(state, judgment, cancellation))
        return {"judgment": judgment} | ({"messages": told} if told else {})


def decide_node(
    policy: Policy | None = None, *, workspace: Workspace | None = None, prompts: PromptSource = None
) -> Runnable[Any, Update]:
    """Make the node that applies the policy: it ends the goal, prepares a question, or backs off and writes feedback.

    Args:
        policy: The limits. By default, `Policy()`.
        workspace: Where to look for a cancellation, and to record each attempt.
        prompts: Replacements for the texts of the feedback.

    Returns:
        A node for `add_node`, to be followed by `route`.

    Raises:
        ValueError: A prompt is not valid. The node raises it too, for an attempt that has not been judged.
        TypeError: An option has the wrong type.
    """
    return DecideNode(LoopOptions.among(locals()))


def route(state: Any) -> Literal["continue", "ask", "end"]:
    """Say where the graph goes next, for a path map after `decide_node` or `approval_node`.

    Args:
        state: The graph's state.

    Returns:
        `"continue"` to run the agent, `"ask"` for `approval_node` (never after it), or `"end"`.

    Raises:
        ValueError: The state has no `judgment` from `goal_node`.
    """
    status = read_judgment(as_mapping(state).get("judgment"))["status"]
    return "continue" if status == "active" else "ask" if status == "awaiting_human" else "end"
