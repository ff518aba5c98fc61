"""Asking a model for one JSON object that is not a verdict, in at most three calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.llm import recovery
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.json_objects import MAX_REPLY_CHARS, find_objects
from judgment_graph.llm.models import Endpoints, as_reply, reply_text
from judgment_graph.llm.recovery import MAX_CALLS
from judgment_graph.prompts import Prompts

T = TypeVar("T")
_LONGEST_WAIT_SECONDS = 60


class NoUsableReply(ValueError):
    def __init__(self, reason: str, *, unreachable: bool, too_long: bool = False) -> None:
        super().__init__(reason)
        self.unreachable, self.too_long = unreachable, too_long


def _only_object(reply: AIMessage) -> dict[str, Any]:
    if failure := recovery.failure_in(reply):
        raise ValueError(failure.complaint or "it was a refusal")
    found = find_objects(reply_text(reply)[:MAX_REPLY_CHARS])
    if found.cut_off or len(found.objects) != 1:
        raise ValueError("it must hold exactly one whole JSON object")
    return found.objects[0]


def ask_for_json(
    model: Endpoints,
    prompts: Prompts,
    prompt: str | Callable[[int], str],
    read: Callable[[dict[str, Any]], T],
    name: str,
) -> Steps[T]:
    """Ask the model for one JSON object, and return what `read` makes of it. Raises `NoUsableReply` if none will do.

    `read` raises `ValueError` for an object that will not do, and the model is told why.
    A prompt that can be shortened is a function of how often it has been too long.
    """
    config: RunnableConfig = {"run_name": name, "tags": [TAG_NOSTREAM]}
    messages: list[BaseMessage] = [HumanMessage(prompt(0) if callable(prompt) else prompt)]
    unusable = NoUsableReply("", unreachable=False)
    for number in range(1, MAX_CALLS + 1):
        endpoint = model.native or model.text
        try:
            reply = as_reply((yield from effects.within(model.timeout, endpoint.call(messages, config))))
        except Exception as error:
            if is_control_flow(error):
                raise
            failure = recovery.failure_from(error, model, endpoint)
            unusable = NoUsableReply(
                describe(error), unreachable=failure.recovery != "repair", too_long=failure.recovery == "less_evidence"
            )
            wait = number if failure.retry_after is None else failure.retry_after
            if simpler := recovery.simpler(model, failure):
                model = simpler
            elif failure.recovery == "less_evidence" and callable(prompt):
                messages = [HumanMessage(prompt(number))]
            elif failure.recovery == "wait" and number < MAX_CALLS and wait <= _LONGEST_WAIT_SECONDS:
                yield from effects.sleep(wait)
            else:
                break
            continue
        try:
            return read(_only_object(reply))
        except ValueError as error:
            unusable = NoUsableReply(f"The model's reply could not be used: {error}", unreachable=False)
            messages = [messages[0], recovery.echo_of(reply), HumanMessage(prompts.render("repair", problem=error))]
    raise unusable
