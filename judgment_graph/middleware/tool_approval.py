"""A judge before each call to a tool, inside `create_agent` or a deep agent."""

import logging
import reprlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ToolCallRequest,
    TracePolicy,
    hook_config,
    omit_payload,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from judgment_graph._util import effects, run_ends
from judgment_graph._util.text import some
from judgment_graph._util.validation import criteria_list, nonblank
from judgment_graph.deciding.policy import Policy
from judgment_graph.judging.judge import JudgeLike, to_judge
from judgment_graph.middleware.call_gate import CallGate
from judgment_graph.middleware.goal import JudgmentMiddleware, options_of
from judgment_graph.middleware.neighbours import being_listed
from judgment_graph.middleware.tool_costs import ToolResult
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

_log = logging.getLogger("judgment_graph")


class State(AgentState[Any]):
    _judgment_calls: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]


def _by_tool(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping from a tool's name, got {reprlib.repr(value)}.")
    return {nonblank("A tool's name", tool): item for tool, item in value.items()}


class ToolApprovalMiddleware(AgentMiddleware[State, Any, Any]):
    """Asks a tool's judge before each call to it. `met` runs it, `unmet` refuses it, and a person decides the rest.

    A person is asked only if the agent has a checkpointer. With nobody to ask, the call is refused.

    Args:
        judges: For each tool's name, an `LLMJudge`, a `Panel`, or a function of a `Case`, whose `state["tool_call"]`
            has the call's `name` and `args`. Other tools run unjudged.
        workspace: Where questions are filed so that any process can answer them. By default, that of the agent's
            `JudgmentMiddleware`.
        name: Tells this agent's questions from those of others in the same workspace. By default, `tools`.
        criteria: For a tool's name, sentences that must each hold of a call to it.
        policy: Its `ask_human`, `answer_within`, `confirm_done` and `ask_on_caveat` apply to calls. With no
            `answer_within`, a call within a goal has that goal's.
        prompts: A replacement for the prompt `call`, which is the judge's goal.

    Raises:
        ValueError: There is no judge, or an option is not valid.
        TypeError: A judge or an option has the wrong type.
    """

    state_schema = State
    trace_policy = TracePolicy(process_inputs=omit_payload)
    _tools: Sequence[BaseTool] = ()

    def __init__(
        self,
        judges: Mapping[str, JudgeLike],
        workspace: Workspace | None = None,
        name: str | None = None,
        *,
        criteria: Mapping[str, Sequence[str]] | None = None,
        policy: Policy | None = None,
        prompts: PromptSource = None,
    ) -> None:
        super().__init__()
        self._options = LoopOptions(
            workspace=workspace, name="tools" if name is None else name, policy=policy, prompts=prompts
        )
        if self._options.policy.observe:
            raise ValueError("Policy(observe=True) is for goals. A tool's judge always decides whether its call runs.")
        if not (checked := {tool: to_judge(judge) for tool, judge in _by_tool("judges", judges).items()}):
            raise ValueError("judges is empty, so no call would be judged.")
        rules = {tool: criteria_list(texts) for tool, texts in _by_tool("criteria", criteria or {}).items()}
        if unjudged := rules.keys() - checked.keys():
            raise ValueError(f"There are criteria for {some(unjudged)}, and no judge to read them.")
        self._gate = CallGate(checked, rules, self._options, f"{self.name}.after_model")

    @property
    def name(self) -> str:
        """Part of our nodes' names, and so of every paused thread."""
        return f"ToolApprovalMiddleware[{self._options.name}]"

    @property
    def tools(self) -> Sequence[BaseTool]:
        """None. `create_agent` asks once, which is our chance to learn what else the agent has."""
        if self in (listed := being_listed()):
            self._meet([other for other in listed if other is not self])
        return self._tools

    @tools.setter
    def tools(self, tools: Sequence[BaseTool]) -> None:
        self._tools = tools

    def _meet(self, others: Sequence[Any]) -> None:
        gate, tools = self._gate, list(being_listed("tools"))
        for other in others:
            if isinstance(other, JudgmentMiddleware):
                gate.goal_options = options_of(other)
                gate.options = gate.options.with_workspace(gate.options.workspace or gate.goal_options.workspace)
            elif not isinstance(other, ToolApprovalMiddleware):
                tools += getattr(other, "tools", ())
            elif both := gate.judges.keys() & other._gate.judges.keys():
                raise ValueError(f"Two ToolApprovalMiddlewares judge {some(both)}. Give one a Panel of the judges.")
        gate.options.check_deadline()
        names = {str(getattr(tool, "name", None) or getattr(tool, "__name__", "")) for tool in tools}
        if unknown := gate.judges.keys() - names:  # It may be misspelt, or middleware may add it at run time.
            _log.warning("There is a judge for %s, but this agent's tools are: %s.", some(unknown), some(names, 20))

    def before_agent(self, state: State, runtime: Runtime[Any]) -> Any:
        return effects.run(self._gate.start(state))

    async def abefore_agent(self, state: State, runtime: Runtime[Any]) -> Any:
        return await effects.arun(self._gate.start(state))

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: State, runtime: Runtime[Any]) -> Update | None:
        return effects.run(self._gate.before_model(state))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: State, runtime: Runtime[Any]) -> Update | None:
        return await effects.arun(self._gate.before_model(state))

    def after_model(self, state: State, runtime: Runtime[Any]) -> Update | None:
        return effects.run(self._gate.judge(state))

    async def aafter_model(self, state: State, runtime: Runtime[Any]) -> Update | None:
        return await effects.arun(self._gate.judge(state))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> ToolResult:
        return effects.run(self._gate.call(request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> ToolResult:
        return await run_ends.arun_agents_work(self._gate.call(request, handler))
