"""What the agent is told of a judged call, and of the calls that a new turn has left without a result."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents import history
from judgment_graph.deciding.tool_calls import NOTE, Fate, Turn, ruling_for
from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.notes import RAN, noted
from judgment_graph.inbox.request import EXPIRY, Request
from judgment_graph.middleware.tool_costs import ToolResult, with_message, with_metadata

Call = Mapping[str, Any]
_RECENT_CHECKPOINTS = 20


def _result(call: Call, text: str, fate: Fate, *, failed: bool = True) -> ToolMessage:
    fields: dict[str, Any] = {"status": "error" if failed else "success", "response_metadata": {NOTE: fate}}
    return ToolMessage(text, tool_call_id=call["id"] or "", name=call["name"], id=str(uuid.uuid4()), **fields)


def refused(call: Call, reason: str) -> ToolMessage:
    return _result(call, f"The call was refused, and did not run. {reason}", "refused")


def rejected(call: Call, answer: Answer) -> ToolMessage:
    if answer.by == EXPIRY:
        return _result(call, "The call did not run, since nobody approved it before the deadline.", "rejected")
    said = f" They said: {answer.message}" if answer.message else ""
    return _result(call, f"A person rejected the call, and it did not run. Do not make it again.{said}", "rejected")


def begun_before(call: Call, ran: Mapping[str, Any]) -> ToolMessage:
    """For an approved call that an earlier run of this step has made, and that is never made twice."""
    if "result" in ran:
        return _result(call, ran["result"], "ran", failed=ran["failed"])
    why = f"It raised {ran['error']}" if "error" in ran else "Its worker stopped before it returned"
    advice = "so it may or may not have taken effect. Find out before you make it again."
    return _result(call, f"The call was approved and begun. {why}, {advice}", "ran")


def ran(result: ToolResult, call: Call, edited: Mapping[str, Any] | None = None) -> ToolResult:
    """The tool's own result. The agent learns of a person's changes, or it would report its own arguments."""

    def change(message: ToolMessage) -> ToolMessage:
        if edited is not None:
            notice = f"A person changed the arguments, and the call ran with {json.dumps(edited, ensure_ascii=False)}."
            old = message.content
            content = f"{notice}\n\n{old}" if isinstance(old, str) else [{"type": "text", "text": notice}, *old]
            message = message.model_copy(update={"content": content})
        return with_metadata(message, NOTE, "ran")

    return with_message(result, call["id"], change)


def last_calls(messages: Sequence[BaseMessage]) -> tuple[int, list[Call]]:
    """The position of the model's last message, and its calls."""
    at = next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), len(messages))
    return at, list(getattr(messages[at], "tool_calls", ())) if at < len(messages) else []


def fates_in(messages: Sequence[BaseMessage]) -> dict[str | None, Fate]:
    """What became of those calls that were judged, by their ids."""
    results = (m for m in messages[last_calls(messages)[0] :] if isinstance(m, ToolMessage))
    return {m.tool_call_id: m.response_metadata[NOTE] for m in results if NOTE in m.response_metadata}


def _finished(message_id: str | None) -> Steps[dict[str, ToolMessage]]:
    """The results of calls that ran while another waited. New input makes LangGraph drop them from the state."""
    if (saver := current_run.checkpointer()) is None:
        return {}
    where = {"thread_id": current_run.thread_id(), "checkpoint_ns": current_run.graph_namespace()}
    config: RunnableConfig = {"configurable": where}

    async def awaiting() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist(config, limit=_RECENT_CHECKPOINTS)]

    recent = yield from effects.call(lambda: list(saver.list(config, limit=_RECENT_CHECKPOINTS)), awaiting)
    for saved in recent:
        writes = [value for _, channel, value in saved.pending_writes or () if channel == "messages"]
        lists = [value if isinstance(value, list) else [value] for value in writes]
        if any(items and getattr(items[-1], "id", None) == message_id for items in lists):
            break  # The step that made the calls. Results before it are of earlier calls, which may have had these ids.
        results = [item for items in lists if all(isinstance(m, ToolMessage) for m in items) for item in items]
        if results:
            return {message.tool_call_id: message for message in results}
    return {}


def _overtaken(call: Call, turn: Turn, asked: Sequence[Request]) -> ToolMessage | None:
    if (ruling := ruling_for(call, turn)) is None or ruling["action"] == "run":
        return None
    if ruling["action"] == "refuse":
        return refused(call, ruling["reason"])
    question = next((r for r in reversed(asked) if r.tool_call and r.tool_call["id"] == call["id"]), None)
    if question and noted(question, RAN) is not None:
        return begun_before(call, noted(question, RAN))
    if question and question.answer and question.answer.action == "reject":
        return rejected(call, question.answer)
    return refused(call, "A new message came while it waited for a person. Make it again if it is still wanted.")


def with_results(messages: Sequence[BaseMessage], turn: Turn, asked: Sequence[Request]) -> Steps[list[BaseMessage]]:
    """The conversation, with a true result after each call of a step that never ended. Providers refuse it without.

    These replace the stock results that a deep agent has put in by now.
    """
    at, calls = last_calls(messages)
    finished, rest = (yield from _finished(messages[at].id)), messages[at + 1 :]
    present = {m.tool_call_id: m for m in rest if isinstance(m, ToolMessage)}
    results = [
        finished.get(call["id"])
        or _overtaken(call, turn, asked)
        or present.get(call["id"])
        or history.cut_short(call["id"] or "", call["name"])
        for call in calls
    ]
    ids = {call["id"] for call in calls}
    return [*messages[: at + 1], *results, *(m for m in rest if getattr(m, "tool_call_id", "") not in ids)]
