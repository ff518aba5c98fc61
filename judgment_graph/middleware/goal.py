"""The goal loop inside `create_agent` or a deep agent."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ToolCallRequest,
    TracePolicy,
    hook_config,
    omit_payload,
)
from langchain_core.messages import RemoveMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from judgment_graph._util import effects, run_ends
from judgment_graph._util.effects import Steps
from judgment_graph.agents.brief import with_said
from judgment_graph.deciding.judgment import Judgment, read_judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.middleware.calls import PLACEHOLDER, Calls, Handler, ModelResult
from judgment_graph.middleware.holding import Holding, is_owed
from judgment_graph.middleware.neighbours import Neighbours
from judgment_graph.middleware.state import State, for_nodes, is_held, refuse_bad_input, stored
from judgment_graph.middleware.tool_costs import ToolResult, with_tool_costs
from judgment_graph.nodes.drafts import Drafts
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.one_goal import at_work
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.state import consumed, last_id, messages_of
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace


class JudgmentMiddleware(AgentMiddleware[State, Any, Any]):
    """Gives an agent the input, output and behaviour of `goal_loop`. The checkpointer goes to the agent.

    List it first: it then judges after other middleware has finished, and sees only the errors that
    other middleware has not handled.

    Args:
        checks: Run first. A failed required check settles the attempt with no model call.
        judge: An `LLMJudge`, a `Panel`, or a function of a `Case`. There must be a judge or a required check.
        policy: The limits, and whether to ask a person. By default, `Policy()`.
        workspace: Where lessons come from, and where questions are filed so that any process can answer them.
        domain: Whose lessons. A `domain` in the run's context replaces it; a function of the context decides alone.
        name: Tells this loop's questions from those of other loops in the same workspace.
        spot_blockers: Let the judge read an attempt that failed a check, only to say `blocked` or `waiting`.
        prompts: Replacements for the texts that the agent is sent.
        evidence: A function from a `Case` to the work itself, as `{name: text, JSON or Path}`, for judge and person.
        repo: A folder in a git repository, whose files are the work. The judge sees the diff, and attempts are kept.
        goal: A standing goal, for every turn that brings none. A chat client then sends only `messages`.
        criteria: The standing goal's criteria.
        remember: Whether a retry's message becomes a lesson, if the answer does not say. By default it does, unless
            there is a standing goal, whose answers are each about one user.
        hold: Let no word of a reply reach the caller until it is verified. Asking a person then needs a workspace.
        fallback: With `hold`, the reply when none is verified. By default, a stock sentence.

    Raises:
        ValueError: Nothing could verify a goal, or an option is not valid. A run raises it for a blank goal.
        TypeError: An option has the wrong type.
    """

    state_schema = State
    trace_policy = TracePolicy(process_inputs=omit_payload)  # Or every hook would trace the whole history.
    _tools: Sequence[BaseTool] = ()

    def __init__(
        self,
        checks: Sequence[Check] | None = None,
        judge: JudgeLike | None = None,
        policy: Policy | None = None,
        *,
        workspace: Workspace | None = None,
        domain: Domain = None,
        name: str | None = None,
        spot_blockers: bool = False,
        prompts: PromptSource = None,
        evidence: Evidence | None = None,
        repo: str | os.PathLike[str] | None = None,
        goal: str | None = None,
        criteria: Sequence[str] | None = None,
        remember: bool | None = None,
        hold: bool = False,
        fallback: str | None = None,
    ) -> None:
        super().__init__()
        self._options = LoopOptions.among(locals())
        self._nodes = LoopNodes(self._options)
        self._neighbours = Neighbours()
        self._calls = Calls(self._options, self._neighbours.filters)
        self._holding = Holding(self._options, self._nodes, self._calls, self._neighbours)

    @property
    def tools(self) -> Sequence[BaseTool]:
        """None. `create_agent` asks once, which is our chance to learn what other middleware it has."""
        self._neighbours.meet(self)
        return self._tools

    @tools.setter
    def tools(self, tools: Sequence[BaseTool]) -> None:
        self._tools = tools

    @property
    def name(self) -> str:
        """Part of our nodes' names, and so of every paused thread."""
        return f"JudgmentMiddleware[{self._options.name}]"

    def _start(self, state: Mapping[str, Any]) -> Steps[Update]:
        other = stored(state)
        just_started = other and not other["history"] and other["run"]["cursor"] == last_id(messages_of(state))
        if just_started and other["name"] != self._options.name:
            raise ValueError(
                "An agent takes one JudgmentMiddleware. Give it all the checks, and a Panel of the judges."
            )
        try:
            update = yield from self._nodes.goal.steps(for_nodes(state))
        except ValueError as error:
            # Raised one step on, once the input is consumed. Raising here would leave it for the next turn.
            return consumed() | {"_judgment_refusal": str(error)}
        if self._nodes.context:
            update |= yield from self._nodes.context.steps(update | {"messages": messages_of(state)})
        if self._options.hold:
            update["judgment"] = yield from self._options.drafts.close(update["judgment"], Drafts())
        cleared = {"_judgment_refusal": None} if state.get("_judgment_refusal") else {}
        return update | cleared | {"_judgment": update["judgment"]}

    def _judge(self, view: dict[str, Any], judgment: Judgment) -> Steps[Update]:
        view |= {"judgment": with_tool_costs(judgment, messages_of(view))}
        view |= yield from self._nodes.judge.steps(view)
        return (yield from self._nodes.decide.steps(view))

    def _finish(self, state: Mapping[str, Any]) -> Steps[Update]:
        refuse_bad_input(state)
        view = for_nodes(state)
        placeholders = [m.id for m in messages_of(state) if m.id and m.id.startswith(PLACEHOLDER)]
        if placeholders:
            view["messages"] = [m for m in messages_of(state) if m.id not in placeholders]
        judgment = read_judgment(view["judgment"]) if view["judgment"] else None
        started = judgment is not None and not state.get("goal")
        update: Update
        if judgment and started and "held" in judgment["run"]:
            # The thread must not wait for a person with a placeholder in it.
            is_tidying = placeholders and judgment["status"] == "awaiting_human"
            update = {"judgment": judgment} if is_tidying else (yield from self._holding.finish(view, judgment))
        elif judgment and started and judgment["status"] == "active":
            update = yield from self._judge(view, judgment)
        elif judgment and started and judgment["status"] == "awaiting_human":
            update = yield from self._nodes.ask.steps(view)
        elif judgment and started and judgment["run"]["cursor"] == last_id(messages_of(state)):
            update = {"judgment": judgment}
        else:  # No goal, or other middleware jumped past our start or ran the agent on after our verdict.
            update = consumed() | {"judgment": self._nodes.goal.fresh(view, judgment, "", [])}
        status = "recheck" if "recheck" in update["judgment"]["run"] else update["judgment"]["status"]
        if status == "active":
            update["judgment"] = with_said(update["judgment"], update.get("messages", []))
            update |= yield from self._neighbours.reopen(state)
        if placeholders:
            update["messages"] = [*map(RemoveMessage, placeholders), *update.get("messages", [])]
        # "end" leads back to `after_agent`. The question so gets a step of its own, and a resume repeats no judging.
        jump = {"active": "model", "awaiting_human": "end", "recheck": "end"}.get(status)
        if is_owed(update["judgment"]):  # Clients and other middleware look for a reply in the model's step.
            jump = "model"
        return update | {"_judgment": update["judgment"]} | ({"jump_to": jump} if jump else {})

    def _model(self, request: ModelRequest[Any], handler: Handler) -> Steps[ModelResult]:
        calls = self._holding if self._options.hold or is_held(request.state) else self._calls
        return at_work(stored(request.state), calls.model(request, handler))

    def _tool(self, request: ToolCallRequest, handler: Handler) -> Steps[ToolResult]:
        return at_work(stored(request.state), self._calls.tool(request, handler))

    def before_agent(self, state: State, runtime: Runtime[Any]) -> Update:
        return effects.run(self._start(state))

    async def abefore_agent(self, state: State, runtime: Runtime[Any]) -> Update:
        return await effects.arun(self._start(state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> ModelResult:
        return effects.run(self._model(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> ModelResult:
        return await effects.arun(self._model(request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> ToolResult:
        return effects.run(self._tool(request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> ToolResult:
        return await run_ends.arun_agents_work(self._tool(request, handler))

    @hook_config(can_jump_to=["model", "end"])
    def after_agent(self, state: State, runtime: Runtime[Any]) -> Update:
        return effects.run(at_work(stored(state), self._finish(state)))

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_agent(self, state: State, runtime: Runtime[Any]) -> Update:
        return await effects.arun(at_work(stored(state), self._finish(state)))


def options_of(middleware: JudgmentMiddleware) -> LoopOptions:
    return middleware._options
