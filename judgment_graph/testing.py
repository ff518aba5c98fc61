"""Scripted stand-ins for a model and a judge, for testing a loop with no key and no network."""

from __future__ import annotations

import json
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import Field

from judgment_graph._util.effects import Steps
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import Judge, to_judge
from judgment_graph.judging.verdict import Verdict

__all__ = ["ScriptedJudge", "ScriptedModel", "tool_call"]

_TURNS = threading.Lock()


def _checked(script: Sequence[Any]) -> list[Any]:
    if not isinstance(script, list | tuple) or not script:
        raise ValueError(f"A script is a list with at least one step, got {script!r}.")
    return list(script)


def _play(script: Sequence[Any], calls: list[Any], given: object) -> Any:
    with _TURNS:
        step = script[min(len(calls), len(script) - 1)]
        calls.append(given)
    if callable(step):
        step = step(given)
    if isinstance(step, BaseException):
        raise step
    return step


def tool_call(name: str, /, **args: Any) -> AIMessage:
    """A step for `ScriptedModel` that calls one tool.

    Args:
        name: The tool's name.
        **args: Its arguments.

    Returns:
        A model's message with that call. `ScriptedModel` gives the call a new id each time it is played.
    """
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": None}])


class ScriptedModel(BaseChatModel):
    """A chat model that plays a script, and repeats its last step once the script is used up.

    `calls` holds the messages of each call.

    Args:
        script: The steps. Each is text, an `AIMessage`, a mapping (sent as JSON), an exception to raise, or a
            function from the messages to one of those.
        **kwargs: Fields of `BaseChatModel`, such as `profile`.

    Raises:
        ValueError: The script is empty, or is not a list.
    """

    script: list[Any]
    calls: list[list[BaseMessage]] = Field(default_factory=list)

    def __init__(self, script: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**{"script": _checked(script), **kwargs})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind()

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        step = _play(self.script, self.calls, list(messages))
        if not isinstance(step, AIMessage):
            step = AIMessage(json.dumps(step) if isinstance(step, Mapping) else step)
        # Fresh ids, or a repeated step would replace its earlier self in the history.
        calls = [{**call, "id": call["id"] or f"call_{uuid.uuid4().hex[:16]}"} for call in step.tool_calls]
        message = step.model_copy(update={"id": None, "tool_calls": calls})
        return ChatResult(generations=[ChatGeneration(message=message)])


class ScriptedJudge(Judge):
    """A judge that plays a script, and repeats its last step once the script is used up.

    `calls` holds each `Case`.

    Args:
        script: The steps. Each is a `Verdict`, a status such as `"blocked"`, a bool, `None`, an exception to
            raise, or a function from the `Case` to one of those.

    Raises:
        ValueError: The script is empty, or is not a list.
    """

    def __init__(self, script: Sequence[Verdict | str | bool | BaseException | Callable[[Case], Any] | None]) -> None:
        self._script = [self._verdict(step) for step in _checked(script)]
        self.calls: list[Case] = []
        self._player = to_judge(lambda case: self._verdict(_play(self._script, self.calls, case)))

    @staticmethod
    def _verdict(step: Any) -> Any:
        status: Any = step
        return Verdict(status, f"The script says {step}.") if isinstance(step, str) else step

    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        return self._player.verdict_on(case, config)
