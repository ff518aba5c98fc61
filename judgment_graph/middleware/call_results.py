"""What the agent is told of a judged call, and of the calls that a new turn has left without a result."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph.message import REMOVE_ALL_MESSAGES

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
    """The result of an approved call that an earlier run of this step has made. It is never made twice."""
    if "result" in ran:
        return _result(call, ran["result"], "ran", failed=ran["failed"])
    why = f"It raised {ran['error']}" if "error" in ran else "Its worker stopped before it returned"
    advice = "so it may or may not have taken effect. Find out before you make it again."
    return _result(call, f"The call was approved and begun. {why}, {advice}", "ran")


def failed(call: Call, why: str) -> ToolMessage:
    return _result(call, why, "refused")


def ran(result: ToolResult, call: Call) -> ToolResult:
    return with_message(result, call["id"], lambda message: with_metadata(message, NOTE, "ran"))


def with_edit_noted(result: ToolResult, call: Call) -> ToolResult:
    """The result, with a notice of a person's changes. The agent would otherwise report its own arguments."""

    def change(message: ToolMessage) -> ToolMessage:
        if message.response_metadata.get(NOTE) != "ran":
            return message
        notice = (
            f"A person changed the arguments, and the call ran with {json.dumps(call['args'], ensure_ascii=False)}."
        )
        old = message.content
        content = f"{notice}\n\n{old}" if isinstance(old, str) else [{"type": "text", "text": notice}, *old]
        return message.model_copy(update={"content": content})

    return with_message(result, call["id"], change)


def last_calls(messages: Sequence[BaseMessage]) -> tuple[int, list[Call]]:
    """The position of the model's last message that has calls, and those calls."""
    at = next((n for n in reversed(range(len(messages))) if getattr(messages[n], "tool_calls", None)), len(messages))
    return at, list(getattr(messages[at], "tool_calls", ())) if at < len(messages) else []


def fates_in(messages: Sequence[BaseMessage]) -> dict[str | None, Fate]:
    """What became of those calls that were judged, by their ids."""
    results = (m for m in messages[last_calls(messages)[0] :] if isinstance(m, ToolMessage))
    return {m.tool_call_id: m.response_metadata[NOTE] for m in results if NOTE in m.response_metadata}


def is_unfinished(messages: Sequence[BaseMessage], turn: Turn) -> bool:
    """Whether the last step of calls never ended. A deep agent has by now given those a stock result."""
    at, calls = last_calls(messages)
    ids, answered = {call["id"] for call in calls}, {getattr(m, "tool_call_id", "") for m in messages[at:]}
    return bool(ids - answered or (ids - fates_in(messages).keys()) & {ruling["id"] for ruling in turn["rulings"]})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _dropped_writes(message_id: str | None) -> Steps[list[tuple[str, Any]]]:
    """What the calls wrote that ran while another waited. New input makes LangGraph leave it out of the state."""
    if (saver := current_run.checkpointer()) is None:
        return []
    where = {"thread_id": current_run.thread_id(), "checkpoint_ns": current_run.graph_namespace()}
    config: RunnableConfig = {"configurable": where}

    async def awaiting() -> list[CheckpointTuple]:
        return [saved async for saved in saver.alist(config, limit=_RECENT_CHECKPOINTS)]

    for saved in (yield from effects.call(lambda: list(saver.list(config, limit=_RECENT_CHECKPOINTS)), awaiting)):
        writes = saved.pending_writes or []
        said = {task: _listed(value) for task, channel, value in writes if channel == "messages" and value}
        if any(getattr(items[-1], "id", None) == message_id for items in said.values()):
            break  # The step that made the calls. Results before it are of earlier calls, which may have had these ids.
        if tools := {task for task, items in said.items() if all(isinstance(item, ToolMessage) for item in items)}:
            # The others are LangGraph's own, which say where to go next.
            return [(key, value) for task, key, value in writes if task in tools and ":" not in key and key[:2] != "__"]
    return []


def _overtaken(call: Call, turn: Turn, asked: Sequence[Request]) -> ToolMessage | None:
    """The result of a call that new input has overtaken, unless it was allowed or not judged."""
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


def finishing(messages: Sequence[BaseMessage], turn: Turn, asked: Sequence[Request]) -> Steps[list[tuple[str, Any]]]:
    """The writes that end that step: what its finished calls did, and a true result for each, as providers demand."""
    at, calls = last_calls(messages)
    dropped, rest = (yield from _dropped_writes(messages[at].id)), messages[at + 1 :]
    finished = {m.tool_call_id: m for key, value in dropped if key == "messages" for m in _listed(value)}
    present = {m.tool_call_id: m for m in rest if isinstance(m, ToolMessage)}
    if any(id in present and present[id].content == message.content for id, message in finished.items()):
        dropped = []  # The step ended after all.
    results = [
        finished.get(call["id"])
        or _overtaken(call, turn, asked)
        or present.get(call["id"])
        or history.cut_short(call["id"] or "", call["name"])
        for call in calls
    ]
    ids = {call["id"] for call in calls}
    after = [*messages[: at + 1], *results, *(m for m in rest if getattr(m, "tool_call_id", "") not in ids)]
    return [
        *(write for write in dropped if write[0] != "messages"),
        ("messages", [RemoveMessage(REMOVE_ALL_MESSAGES), *after]),
    ]
