"""A judge's look at the world through the user's read-only tools, within a limit on steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, describe, escape, fence
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.usage import Usage, metering

MAX_CALLS_PER_STEP = 4
MAX_RESULT_CHARS = 2_000
_ARGUMENT_CHARS = 500


def checked_tools(tools: Sequence[BaseTool | Callable[..., Any]]) -> dict[str, BaseTool]:
    named: dict[str, BaseTool] = {}
    for given in tools:
        if not isinstance(given, BaseTool) and not callable(given):
            raise TypeError(f"tools must hold LangChain tools or functions, got {given!r}.")
        made = given if isinstance(given, BaseTool) else tool(given)
        if named.setdefault(made.name, made) is not made:
            raise ValueError(f"Two tools are named {made.name!r}.")
    return named


class ToolLoop:
    def __init__(self, tools: dict[str, BaseTool], steps: int, timeout: float) -> None:
        self._tools, self._timeout = tools, timeout
        self.steps_left = steps if tools else 0
        self.messages: list[BaseMessage] = []
        self.outputs: list[str] = []
        self.usage: list[Usage] = []
        self._findings: list[str] = []

    @property
    def findings(self) -> str:
        """The same as text, for a call with no tools: some providers refuse tool messages in one."""
        return "\n<inspection>\n{}\n</inspection>".format("\n".join(self._findings)) if self._findings else ""

    def _output(self, call: ToolCall, config: RunnableConfig) -> Steps[str]:
        if call["name"] not in self._tools:
            return f"Error: there is no such tool. The tools are {', '.join(self._tools)}."
        try:
            using = effects.invoke(self._tools[call["name"]], call | {"type": "tool_call"}, config)
            result = yield from effects.within(self._timeout, using)
        except effects.DeadlinePassed:
            return f"Error: the tool timed out after {self._timeout:g} s."
        except Exception as error:
            if is_control_flow(error):
                raise
            return f"Error: {describe(error)}"
        self.outputs.append(result.text if isinstance(result, BaseMessage) else str(result))
        return self.outputs[-1]

    def follow(self, reply: AIMessage, config: RunnableConfig) -> Steps[None]:
        """Make the calls that `reply` asks for."""
        self.steps_left -= 1
        self.messages.append(reply)
        for number, call in enumerate(reply.tool_calls, 1):
            output = f"Error: at most {MAX_CALLS_PER_STEP} calls are made in one step."
            if number <= MAX_CALLS_PER_STEP:
                with metering() as meter:
                    output = clip((yield from self._output(call, config)), MAX_RESULT_CHARS)
                self.usage.append(meter.usage)
                arguments = clip(json.dumps(call["args"], ensure_ascii=False, default=str), _ARGUMENT_CHARS)
                self._findings += [fence("call", arguments, tool=call["name"]), fence("result", output)]
            self.messages.append(ToolMessage(escape(output), tool_call_id=call["id"] or ""))
        for broken in reply.invalid_tool_calls:
            self.messages.append(ToolMessage("Error: the arguments are not JSON.", tool_call_id=broken["id"] or ""))
