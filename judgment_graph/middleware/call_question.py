"""Asking a person about a tool call, and running an approved one once."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphInterrupt
from pydantic_core import to_jsonable_python

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, describe, encodable, one_line
from judgment_graph.deciding.tool_calls import Ruling
from judgment_graph.errors import StorageError
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.arguments import call_as_text
from judgment_graph.inbox.request import Request, thread_prefix
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.middleware.call_results import begun_before, last_calls
from judgment_graph.middleware.tool_costs import ToolResult, with_message
from judgment_graph.nodes.question import conversation_of
from judgment_graph.nodes.state import messages_of

RESULT_CHARS = 20_000
"""How much of an approved call's result the inbox keeps, for a step that runs again."""
_CAUSES = {"met": "confirm", "blocked": "blocked", "waiting": "blocked"}
_log = logging.getLogger("judgment_graph")


def question_on(
    request: ToolCallRequest, ruling: Ruling, position: current_run.ThreadPosition, gate: str, **fields: Any
) -> Request:
    """The question. Its id comes from the call and its place, and so is the same whenever its task runs.

    `gate` is a node that only this middleware's agent has, by which a worker knows the question for its graph's.
    """
    call: dict[str, Any] = to_jsonable_python(
        {key: request.tool_call[key] for key in ("id", "name", "args")}, fallback=str
    )
    call["schema"] = convert_to_openai_tool(request.tool)["function"].get("parameters", {}) if request.tool else {}
    at = last_calls(messages := messages_of(request.state))[0]
    place = [current_run.graph_namespace(), at, [m.id for m in messages[at : at + 1]], ruling["id"], ruling["digest"]]
    return Request(
        id=thread_prefix(position.thread_id) + hashlib.sha256(ascii(place).encode()).hexdigest()[:12],
        kind="tool_call",
        created=datetime.now(UTC),
        thread_id=position.thread_id,
        cause=_CAUSES.get(ruling["verdict"]["status"], "judge_error"),
        urgency="high",
        reason=ruling["reason"],
        goal=one_line(call_as_text(call), 500),
        actions=list(ACTIONS["tool_call"]),
        verdict=ruling["verdict"],
        caveats=ruling["caveats"],
        conversation=conversation_of(messages),
        tool_call=call,
        path=[*current_run.node_path()[:-1], gate],
        checkpoint_id=position.checkpoint_id,
        served_by=position.served_by,
        **fields,
    )


def _outcome(result: ToolResult, call_id: str | None) -> dict[str, Any]:
    outcome: dict[str, Any] = {"result": "The call ran.", "failed": False}

    def read(message: ToolMessage) -> ToolMessage:
        outcome.update(result=clip(encodable(message.text), RESULT_CHARS), failed=message.status == "error")
        return message

    with_message(result, call_id, read)
    return outcome


def _note_end(questions: QuestionStore, id: str, ran: dict[str, Any] | None) -> Steps[None]:
    with suppress(StorageError):  # Its result matters more. If the step runs again, the call counts as begun.
        yield from effects.offload(questions.end_call, id, ran)


def once(questions: QuestionStore, id: str, call: Mapping[str, Any], run: Steps[ToolResult]) -> Steps[ToolResult]:
    """Run the approved call, unless some run has begun it.

    LangGraph runs a step at least once. A refund that is paid twice is worse than one that must be looked up.
    """
    if (earlier := (yield from effects.offload(questions.begin_call, id))) is not None:
        if "result" not in earlier:
            _log.warning("The call of question %s was begun before, and may or may not have taken effect.", id)
        return begun_before(call, earlier)
    try:
        result = yield from run
    except Exception as error:
        if isinstance(error, GraphInterrupt):
            yield from _note_end(questions, id, None)
        elif not is_control_flow(error):
            yield from _note_end(questions, id, {"error": describe(error)})
        raise
    yield from _note_end(questions, id, _outcome(result, call["id"]))
    return result
