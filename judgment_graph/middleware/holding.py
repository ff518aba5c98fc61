"""A turn whose reply is held: the model's step drafts, judges and retries, and lets out only what may be seen."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.types import Command

from judgment_graph._util.effects import Steps
from judgment_graph._util.hiding import hidden
from judgment_graph.agents.brief import with_said
from judgment_graph.agents.history import with_every_result
from judgment_graph.agents.prebuilt import filtered_text
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, changed, read_judgment
from judgment_graph.llm.errors import error_of
from judgment_graph.middleware.calls import Calls, Handler, ModelResult, no_reply
from judgment_graph.middleware.hook_costs import spent_on_the_way
from judgment_graph.middleware.neighbours import Neighbours
from judgment_graph.middleware.release import announce, as_draft, calls_in
from judgment_graph.middleware.state import for_nodes, refuse_bad_input, stored
from judgment_graph.middleware.tool_costs import with_tool_costs
from judgment_graph.nodes.case import said_in_attempt
from judgment_graph.nodes.drafts import REPLIED, Drafts
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.state import last_id, messages_of
from judgment_graph.nodes.work import RESPONSE

_MOST_REPAIRS = 3
"""How often in one attempt a model may mend a structured response that is not valid."""
_REWRITTEN = "Other middleware changed the reply after it was verified."


def _digest(messages: Sequence[BaseMessage]) -> str:
    return hashlib.sha256(ascii(messages[-1].text if messages else "").encode()).hexdigest()[:12]


def _written_by_others(thread: Sequence[BaseMessage], cursor: str | None) -> list[BaseMessage]:
    """The replies with which other middleware has ended the run, such as "limit reached"."""

    def is_reply(message: BaseMessage) -> bool:
        return isinstance(message, AIMessage) and not message.tool_calls and message.id not in (None, cursor)

    return list(takewhile(is_reply, reversed(thread)))[::-1]


def is_owed(judgment: Judgment) -> bool:
    """Whether a held turn has ended, and has yet to let out its reply or the fallback."""
    has_ended = judgment["status"] not in ("active", "awaiting_human")
    return has_ended and "held" in judgment["run"] and "released" not in judgment["run"]


class Holding:
    """Runs the loop's own nodes on a view of the state that has the drafts, and stores only what `withheld` leaves."""

    def __init__(self, options: LoopOptions, nodes: LoopNodes, calls: Calls, neighbours: Neighbours) -> None:
        self._options, self._nodes, self._calls, self._neighbours = options, nodes, calls, neighbours

    def _settle(
        self, state: Mapping[str, Any], judgment: Judgment, drafts: Drafts, *, has_draft: bool
    ) -> Steps[tuple[Judgment, Drafts]]:
        """Judge the attempt and decide. Without `has_draft`, it ended in an error or a cancellation."""
        thread, is_new = messages_of(state), "recheck" not in judgment["run"]
        view = dict(state)
        if drafts.latest and (RESPONSE in state or drafts.response is not None):  # The state's is the last turn's.
            view[RESPONSE] = drafts.response if has_draft else None
        seen = [*drafts.for_judge(thread), *(drafts.latest if has_draft else ())]
        with hidden():
            judgment = (yield from self._nodes.judge.steps(view | {"judgment": judgment, "messages": seen}))["judgment"]
            if has_draft and is_new and judgment["run"]["judged_by"] and judgment["verdict"]:
                drafts = drafts.with_verdict(judgment, said_in_attempt(view | {"messages": seen}, judgment)[0])
            update = yield from self._nodes.decide.steps(
                view | {"judgment": judgment, "messages": drafts.for_model(thread)}
            )
        told = update.get("messages", [])
        judgment = changed(with_said(update["judgment"], told), run={"cursor": last_id(thread)})
        return judgment, drafts.with_asides(told)

    def _released(self, thread: Sequence[BaseMessage], judgment: Judgment, drafts: Drafts) -> tuple[Judgment, Drafts]:
        """The ended goal, and drafts whose latest is what goes out."""
        if judgment["status"] not in REPLIED or not (drafts.latest or drafts.judged):
            drafts = Drafts(latest=[as_draft(AIMessage(self._options.fallback))])
        after = [*thread[-1:], *drafts.latest]
        return changed(judgment, run={"released": _digest(after), "cursor": last_id(after)}), drafts

    def _work(
        self, request: ModelRequest[Any], handler: Handler, judgment: Judgment, drafts: Drafts
    ) -> Steps[tuple[Judgment, Drafts, AIMessage | None]]:
        """Make attempts until the goal stops, or the model calls a tool. That call is the third value."""
        state, repairs = for_nodes(request.state), 0
        thread = with_every_result(request.messages)  # Or the provider would refuse this turn, and every later one.
        judgment = transitions.charged(with_tool_costs(judgment, messages_of(state)), spent_on_the_way(), 0.0)
        while judgment["status"] == "active":
            response, asking = None, request.override(messages=drafts.for_model(thread))  # type: ignore[arg-type]
            if (yield from self._calls.may_go_on(judgment)):
                with hidden():
                    response, judgment, _ = yield from self._calls.reply(asking, handler, judgment)
            if response and (calls := calls_in(response.result)):
                bare, whole = calls
                return judgment, drafts.with_call(str(bare.id), whole), bare
            draft = [as_draft(message) for message in response.result] if response else []
            if response and response.structured_response is None and draft and isinstance(draft[-1], ToolMessage):
                drafts, repairs = drafts.with_asides(draft), repairs + 1
                if repairs <= _MOST_REPAIRS:
                    continue
                error = error_of("transient", draft[-1].text[:500])
                response, judgment = None, transitions.with_error(judgment, error)
            if response:
                drafts = drafts.with_draft(draft, response.structured_response)
            judgment, drafts = yield from self._settle(state, judgment, drafts, has_draft=response is not None)
            repairs = 0
        return judgment, drafts, None

    def model(self, request: ModelRequest[Any], handler: Handler) -> Steps[ModelResult]:
        """The model's step. It gives tool calls with no text, the one reply, or nothing while a person is asked."""
        refuse_bad_input(request.state)
        if not (public := stored(request.state)) or "released" in public["run"] or public["status"] == "unjudged":
            return no_reply()  # Other middleware has run the agent on, outside any goal.
        judgment, drafts = yield from self._options.drafts.open(
            changed(read_judgment(public), run={"held": public["run"].get("held", "")})
        )
        judgment, drafts, call = yield from self._work(request, handler, judgment, drafts)
        response: ModelResponse[Any] = ModelResponse([call] if call else [])
        if is_owed(judgment):
            judgment, drafts = self._released(messages_of(request.state), judgment, drafts)
            response = ModelResponse(list(drafts.latest), drafts.response)
        judgment = yield from self._options.drafts.close(judgment, drafts)
        for message in response.result:
            if isinstance(message, AIMessage):
                yield from announce(request.model, request.messages, message)
        if not response.result and self._neighbours.read_replies:
            response = no_reply()
        update = {"_judgment": judgment} | ({} if call else {"judgment": judgment, "jump_to": "end"})
        return ExtendedModelResponse(response, Command(update=update))

    def _ask(self, state: Mapping[str, Any], judgment: Judgment, drafts: Drafts) -> Steps[tuple[Judgment, Drafts]]:
        judgment, said = yield from self._nodes.ask.settle(state, judgment, drafts)
        if judgment["status"] != "active":
            return judgment, drafts if said == list(drafts.latest) else replace(drafts, latest=said, response=None)
        with suppress(Exception):  # A filter that blocks these words also blocks the next attempt, and says why.
            said = [m.model_copy(update={"content": filtered_text(self._neighbours.filters, m.text)}) for m in said]
        return with_said(judgment, said), drafts.with_asides(said)

    def finish(self, state: Mapping[str, Any], public: Judgment) -> Steps[Update]:
        """The end of the agent's run: ask, or do what the model's step could not because the run passed it by."""
        thread = messages_of(state)
        if "released" in public["run"]:
            is_rewritten = public["status"] == "satisfied" and public["run"]["released"] != _digest(thread)
            caveats = list(dict.fromkeys([*public["caveats"], *([_REWRITTEN] if is_rewritten else [])]))
            return {"judgment": changed(public, caveats=caveats, run={"cursor": last_id(thread)})}
        judgment, drafts = yield from self._options.drafts.open(public)
        if judgment["status"] == "awaiting_human":
            judgment, drafts = yield from self._ask(state, judgment, drafts)
            return {"judgment": (yield from self._options.drafts.close(judgment, drafts))}
        theirs = _written_by_others(thread, judgment["run"]["cursor"])  # They are drafts like any other.
        thread = thread[: len(thread) - len(theirs)]
        update: Update = {"messages": [RemoveMessage(str(message.id)) for message in theirs]}
        if judgment["status"] == "active":
            judgment = with_tool_costs(judgment, thread)
            if "recheck" not in judgment["run"] and not judgment["run"]["error"]:
                drafts = drafts.with_draft(theirs, None)  # With none, a tool's result is the reply.
            view, has_draft = {**state, "messages": thread}, not judgment["run"]["error"]
            judgment, drafts = yield from self._settle(view, judgment, drafts, has_draft=has_draft)
        if is_owed(judgment):
            judgment, drafts = self._released(thread, judgment, drafts)
            update["messages"] += drafts.latest
            update |= {} if drafts.response is None else {RESPONSE: drafts.response}
        return update | {"judgment": (yield from self._options.drafts.close(judgment, drafts))}
