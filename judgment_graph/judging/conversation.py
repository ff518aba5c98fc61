"""The model calls for one verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.errors import VerdictParseError
from judgment_graph.judging.case import Case
from judgment_graph.judging.parsing import parse_verdict
from judgment_graph.judging.tool_loop import ToolLoop
from judgment_graph.judging.verdict import Verdict
from judgment_graph.llm import prices, recovery, usage
from judgment_graph.llm.errors import backoff, is_control_flow
from judgment_graph.llm.models import Endpoint, Endpoints, as_reply, reply_text
from judgment_graph.llm.recovery import MAX_CALLS, CallFailure
from judgment_graph.prompts import Prompts

_MAX_HALVINGS = 16


@dataclass
class Conversation:
    """The model calls for one verdict: tool steps, retries and one repair."""

    case: Case
    model: Endpoints
    tool_loop: ToolLoop
    prompts: Prompts
    system: SystemMessage
    config: RunnableConfig
    request_for: Callable[[int], str]
    """Makes the request, with its evidence halved so many times."""
    backoff_seconds: float
    max_backoff_seconds: float

    def __post_init__(self) -> None:
        self._halvings = 0
        self.request = self.request_for(0)
        """What the model is asked, as it was last shortened."""
        self._repair: list[BaseMessage] = []
        self._spent: list[usage.Usage] = []

    def verdict(self) -> Steps[Verdict]:
        number = 1
        while True:
            outcome, reply = yield from self._ask()
            if outcome is None:
                yield from self.tool_loop.follow(reply, {"tags": self.config.get("tags", [])})
                continue
            if isinstance(outcome, CallFailure):
                if number < MAX_CALLS and (yield from self._recover(outcome, reply, number)):
                    number += 1
                    continue
                too_long = outcome.retry_after is not None and outcome.retry_after > self.max_backoff_seconds
                note = f"Retry-After is {outcome.retry_after:g} s, over our limit. " if too_long else ""
                outcome = Verdict("error", note + outcome.reason, cause=outcome.cause)
            return replace(outcome, usage=usage.total([*self._spent, *self.tool_loop.usage]))

    def _prompt(self) -> tuple[Endpoint, list[BaseMessage]]:
        tool_loop = self.tool_loop
        if self.model.with_tools and tool_loop.steps_left:
            offer = self.prompts.render("inspect", steps=tool_loop.steps_left)
            system = SystemMessage(f"{self.system.text}\n\n{offer}")
            return self.model.with_tools, [system, HumanMessage(self.request), *tool_loop.messages]
        prompt = [self.system, HumanMessage(self.request + tool_loop.findings), *self._repair]
        return self.model.native or self.model.text, prompt

    def _ask(self) -> Steps[tuple[Verdict | CallFailure | None, AIMessage]]:
        """One model call. The outcome is `None` when the model wants to use a tool first."""
        endpoint, prompt = self._prompt()
        with usage.metering() as meter:
            try:
                reply = as_reply((yield from effects.within(self.model.timeout, endpoint.call(prompt, self.config))))
            except Exception as error:
                if is_control_flow(error):
                    raise
                self._spent.append(meter.usage)
                return recovery.failure_from(error, self.model, endpoint), AIMessage("")
        yield from prices.ready_for([reply])
        self._spent.append(meter.usage if meter.usage["total_tokens"] else usage.of_reply(prompt, reply))
        if failure := recovery.failure_in(reply):
            return failure, reply
        if endpoint is self.model.with_tools and (reply.tool_calls or reply.invalid_tool_calls):
            return None, reply
        try:
            shown = self.request + self.tool_loop.findings
            return parse_verdict(reply_text(reply), criteria=self.case.criteria, transcript=shown), reply
        except VerdictParseError as error:
            reason = f"The judge's reply was unparseable: {error}."
            return CallFailure(reason, "repair", error, complaint=str(error)), reply

    def _recover(self, failure: CallFailure, reply: AIMessage, number: int) -> Steps[bool]:
        """Prepare another call, and say whether one is worth making."""
        if failure.recovery == "repair" and not self._repair:
            self._repair = [
                recovery.echo_of(reply),
                HumanMessage(self.prompts.render("repair", problem=failure.complaint)),
            ]
            self.tool_loop.steps_left = 0
        elif simpler := recovery.simpler(self.model, failure):
            self.model = simpler
        elif failure.recovery == "less_evidence":
            return self._shorten(number)
        elif failure.recovery == "wait" and (failure.retry_after or 0) <= self.max_backoff_seconds:
            ours = backoff(self.backoff_seconds, number, self.max_backoff_seconds)
            yield from effects.sleep(ours if failure.retry_after is None else failure.retry_after)
        else:
            return False
        return True

    def _shorten(self, number: int) -> bool:
        """Cut the request by a quarter at least, if it can be: evidence far below its budget outlasts a halving."""
        before = len(self.request)
        for halvings in range(self._halvings + number, _MAX_HALVINGS):
            self._halvings, self.request = halvings, self.request_for(halvings)
            if len(self.request) <= before * 0.75:
                break
        return len(self.request) < before
