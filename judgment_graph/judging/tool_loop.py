"""A judge's look at the world through the user's read-only tools, within a limit on steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, tool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolInvocationError
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.redaction import redact
from judgment_graph._util.text import clip, describe, escape, fence, one_line
from judgment_graph.judging.case import Case
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.messages import to_messages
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


def _message_in(output: Any) -> BaseMessage:
    """The answer in what `ToolNode` returns. A `Command` is not obeyed, since a judge only looks."""
    for item in output if isinstance(output, list) else [output]:
        update = item.update if isinstance(item, Command) else item
        if isinstance(update, dict) and update.get("messages"):
            return to_messages(update["messages"])[-1]
    raise ValueError("it returned a Command with no message")


class ToolLoop:
    """The tool calls of one verdict, what they showed, and what they failed to."""

    def __init__(self, tools: dict[str, BaseTool], steps: int, timeout: float, case: Case) -> None:
        self._tools, self._timeout = tools, timeout
        self._state = {**case.state, "messages": case.messages}
        self._caveats: dict[tuple[str, str], str] = {}
        self.steps_left = steps if tools else 0
        self.messages: list[BaseMessage] = []
        self.outputs: list[str] = []
        self.usage: list[Usage] = []
        self._findings: list[str] = []

    @property
    def findings(self) -> str:
        """The same as text, for a call with no tools: some providers refuse tool messages in one."""
        return "\n<inspection>\n{}\n</inspection>".format("\n".join(self._findings)) if self._findings else ""

    @property
    def caveats(self) -> list[str]:
        """A sentence for each tool that failed, and for each whose result was cut."""
        return list(self._caveats.values())

    @cached_property
    def _node(self) -> ToolNode:
        """It gives a tool what an agent's would be given: the state, the store and the runtime context."""

        def timed(request: Any, execute: Callable[[Any], Any]) -> Steps[Any]:
            # In here, since a tool that hung in one of `ToolNode`'s threads would keep the process from exiting.
            return effects.within(self._timeout, effects.call(lambda: execute(request), lambda: execute(request)))

        return ToolNode(
            list(self._tools.values()),
            handle_tool_errors=False,
            wrap_tool_call=lambda request, execute: effects.run(timed(request, execute)),
            awrap_tool_call=lambda request, execute: effects.arun(timed(request, execute)),
        )

    def _note(self, name: str, what: str, detail: str) -> None:
        sentence = f"The judge's tool {one_line(name, 60)} {what}: {one_line(redact(detail), 200)}"
        self._caveats.setdefault((name, what), sentence.rstrip(".") + ".")

    def _failed(self, name: str, problem: str) -> str:
        self._note(name, "failed", problem)
        return f"Error: {problem}"

    def _output(self, call: ToolCall, config: RunnableConfig) -> Steps[str]:
        if (name := call["name"]) not in self._tools:
            return self._failed(name, f"there is no such tool. The tools are {', '.join(self._tools)}.")
        asking = AIMessage("", tool_calls=[call | {"id": call["id"] or name}])
        state = self._state | {"messages": [*self._state["messages"], asking]}
        try:
            runtime = get_runtime() if current_run.namespace() else Runtime()
            result = _message_in((yield from effects.invoke(self._node, state, ensure_config(config), runtime=runtime)))
        except effects.DeadlinePassed:
            return self._failed(name, f"the tool timed out after {self._timeout:g} s.")
        except Exception as error:
            if is_control_flow(error):
                raise
            return self._failed(name, describe(error.source if isinstance(error, ToolInvocationError) else error))
        self.outputs.append(text := str(result.text))
        if getattr(result, "status", None) == "error":
            self._note(name, "failed", text.removeprefix("Error:"))
        elif len(text) > MAX_RESULT_CHARS:
            self._note(name, "was cut short", f"the judge read {MAX_RESULT_CHARS:,} of {len(text):,} characters")
        return text

    def follow(self, reply: AIMessage, config: RunnableConfig) -> Steps[None]:
        """Make the calls that `reply` asks for."""
        self.steps_left -= 1
        self.messages.append(reply)
        for number, call in enumerate(reply.tool_calls, 1):
            if number > MAX_CALLS_PER_STEP:
                output = self._failed(call["name"], f"at most {MAX_CALLS_PER_STEP} calls are made in one step.")
            else:
                with metering() as meter:
                    output = clip((yield from self._output(call, config)), MAX_RESULT_CHARS)
                self.usage.append(meter.usage)
                arguments = clip(json.dumps(call["args"], ensure_ascii=False, default=str), _ARGUMENT_CHARS)
                self._findings += [fence("call", arguments, tool=call["name"]), fence("result", output)]
            self.messages.append(ToolMessage(escape(output), tool_call_id=call["id"] or ""))
        for broken in reply.invalid_tool_calls:
            output = self._failed(broken["name"] or "with no name", "the arguments are not JSON.")
            self.messages.append(ToolMessage(output, tool_call_id=broken["id"] or ""))
