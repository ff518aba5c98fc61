"""An attempt under the middleware, which sees it one model call or tool call at a time."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langgraph.types import Command

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents import history
from judgment_graph.agents.brief import Brief, brief_of, lent
from judgment_graph.agents.prebuilt import filtered_goal_message
from judgment_graph.agents.supervision import Limits, Outcome, supervise
from judgment_graph.deciding import budgets, transitions
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.journal.events import AttemptStarted, GoalEnded, StepStarted
from judgment_graph.llm import prices, usage
from judgment_graph.middleware.hook_costs import spent_on_the_way
from judgment_graph.middleware.state import active, refuse_bad_input, stored
from judgment_graph.middleware.tool_costs import ToolResult, with_cost, with_tool_costs, without_loop_keys
from judgment_graph.nodes.attempt import beginning, handing_off
from judgment_graph.nodes.observing import with_failure_recorded
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import last_id, messages_of

PLACEHOLDER = "judgment-no-reply-"
ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]
Handler = Callable[[Any], Any]


def no_reply() -> ModelResponse[Any]:
    """An empty reply, which `after_agent` removes. Only a reply with no tool calls leads from the model to there."""
    return ModelResponse([AIMessage("", id=f"{PLACEHOLDER}{uuid.uuid4()}")])


def handle(handler: Handler, request: object) -> Steps[Any]:
    return effects.call(lambda: handler(request), lambda: handler(request))


def _supervised(handler: Handler, request: Any, limits: Limits, brief: Brief) -> Steps[tuple[Any, Outcome]]:
    """What the handler returned, if it did, and how the call ended. One that overran may still have returned."""
    returned: list[Any] = []

    async def awaiting() -> None:
        returned.append(await handler(request))

    work = effects.call(lambda: returned.append(handler(request)), awaiting)
    outcome = yield from supervise(work, limits, brief, request.messages if brief.parts else ())
    return next(iter(returned), None), outcome


def _with_brief(request: ModelRequest[Any], brief: Brief) -> ModelRequest[Any]:
    system, messages = request.system_message, lent(request.messages)
    if not (text := brief.missing_from(messages)):
        return request.override(messages=messages, system_message=system and system.model_copy())  # type: ignore[arg-type]
    if system is None and messages and isinstance(messages[0], SystemMessage):  # Some servers take only one.
        system = messages.pop(0)  # type: ignore[assignment]
    if system is None:
        return request.override(messages=messages, system_message=SystemMessage(text))  # type: ignore[arg-type]
    old = system.content
    content = f"{old}\n\n{text}" if isinstance(old, str) else [*old, {"type": "text", "text": f"\n\n{text}"}]
    return request.override(messages=messages, system_message=system.model_copy(update={"content": content}))  # type: ignore[arg-type]


class Calls:
    """Briefs, meters and limits each call, and turns its error into one that the policy decides on."""

    def __init__(self, options: LoopOptions, filters: Sequence[Any]) -> None:
        self._options, self._filters = options, filters
        self._limits_by_step: WeakValueDictionary[tuple[str, str | None], Limits] = WeakValueDictionary()
        """Tools that run together share what is left of the budgets."""

    def _limits(self, judgment: Judgment) -> Limits:
        seconds = judgment["usage"]["seconds"]
        return Limits(self._options.policy, judgment, elapsed=seconds - judgment["run"].get("began", seconds))

    def _begin(self, judgment: Judgment) -> Steps[Judgment]:
        judgment, blocked = beginning(judgment, self._filters)
        yield from self._options.events.emit(judgment, AttemptStarted())
        timed = {} if self._options.policy.attempt_timeout is None else {"began": judgment["usage"]["seconds"]}
        return changed(judgment, run=timed | ({"error": blocked} if blocked else {}))

    def _call(self, request: ModelRequest[Any], handler: Handler, judgment: Judgment) -> Steps[tuple[Any, Judgment]]:
        brief, began = brief_of(self._options.prompts, judgment), time.monotonic()
        request = _with_brief(request, brief)
        response, outcome = yield from _supervised(handler, request, self._limits(judgment), brief)
        if isinstance(outcome.cause, ContextOverflowError) and current_run.in_deep_agent():
            raise outcome.cause  # A deep agent's summarization wraps us, and recovers from it.
        if outcome.error or (response and response.result and outcome.is_outage(response.result[-1])):
            response = None
        sent = [request.system_message, *request.messages] if request.system_message else request.messages
        replies = response.result if response else []
        yield from prices.ready_for(replies)
        cost = usage.total([outcome.meter.usage, usage.of_replies(sent, replies, outcome.meter)])
        judgment = transitions.worked(judgment, cost, time.monotonic() - began, outcome.error)
        budgets.require_price(self._options.policy, judgment, outcome.meter.unpriced)
        return response, judgment

    def _observed(self, request: object, handler: Handler, judgment: Judgment) -> Steps[Any]:
        """Make the call as it is. The judge's step works out from the messages what it cost."""
        result = yield from with_failure_recorded(self._options.events, judgment, handle(handler, request))
        if isinstance(result, Command) and result.graph == Command.PARENT:
            yield from self._options.events.emit(handing_off(result, judgment)[1], GoalEnded())
        return result

    def may_go_on(self, judgment: Judgment) -> Steps[bool]:
        """Say that a step has begun, and whether the goal is still wanted."""
        yield from self._options.events.emit(judgment, StepStarted())
        return not (yield from self._options.cancellation.find(judgment))

    def reply(
        self, request: ModelRequest[Any], handler: Handler, judgment: Judgment
    ) -> Steps[tuple[ModelResponse[Any] | None, Judgment, list[BaseMessage]]]:
        """Call the model, unless the attempt has ended in an error. Also returns the messages that a filter mended."""
        if judgment["run"]["clock"] is not None:
            judgment = yield from self._begin(judgment)
        if error := judgment["run"]["error"]:
            return None, transitions.with_error(judgment, error), []
        if mended := filtered_goal_message(judgment, sent := request.messages, self._filters):
            request = request.override(messages=[*sent[:-2], *mended, sent[-1]])  # type: ignore[list-item]
        response, judgment = yield from self._call(request, handler, judgment)
        if response:  # A reply whose id was used before would take the earlier one's place.
            used = {message.id for message in messages_of(request.state) if message.id}
            response.result = [history.with_new_id(m) if m.id in used else m for m in response.result]
        return response, judgment, mended

    def model(self, request: ModelRequest[Any], handler: Handler) -> Steps[ModelResult]:
        """The model's step, which is one call."""
        refuse_bad_input(request.state)
        if (stored(request.state) or {}).get("status") == "awaiting_human":
            return no_reply()  # Other middleware jumped here, and the work must stay as it was judged.
        if (judgment := active(request.state)) is None:
            return (yield from handle(handler, request))  # type: ignore[no-any-return]
        if "observed" in judgment["run"]:
            return (yield from self._observed(request, handler, judgment))  # type: ignore[no-any-return]
        if not (yield from self.may_go_on(judgment)):
            return no_reply()
        judgment = transitions.charged(with_tool_costs(judgment, messages_of(request.state)), spent_on_the_way(), 0.0)
        response, judgment, mended = yield from self.reply(request, handler, judgment)
        update = ({"messages": mended} if mended else {}) | {"_judgment": judgment}
        return ExtendedModelResponse(response or no_reply(), Command(update=update))

    def tool(self, request: ToolCallRequest, handler: Handler) -> Steps[ToolResult]:
        """Call a tool. Its cost and error go on its result, and a hand-off tells the parent how the goal ended."""
        if (judgment := active(request.state)) is None:
            return without_loop_keys((yield from handle(handler, request)))
        if "observed" in judgment["run"]:
            return without_loop_keys((yield from self._observed(request, handler, judgment)))
        yield from self._options.events.emit(judgment, StepStarted())
        step = judgment["run"]["id"], last_id(messages_of(request.state))
        limits = self._limits_by_step.setdefault(step, self._limits(judgment))
        call, began = request.tool_call, time.monotonic()
        result, outcome = yield from _supervised(handler, request, limits, Brief())
        if outcome.meter.unpriced:
            charged = transitions.charged(judgment, outcome.meter.usage, 0.0)
            budgets.require_price(self._options.policy, charged, outcome.meter.unpriced)
        if result is None:
            result = history.cut_short(call["id"] or "", call["name"])
        if isinstance(result, Command) and result.graph == Command.PARENT:
            result, ended = handing_off(result, judgment)
            yield from self._options.events.emit(ended, GoalEnded())
            return result
        return with_cost(
            without_loop_keys(result), call["id"], outcome.meter.usage, time.monotonic() - began, outcome.error
        )
