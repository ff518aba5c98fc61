"""The goal loop inside `create_agent` or a deep agent."""

import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    TracePolicy,
    hook_config,
    omit_payload,
)
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents import history
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, read_judgment
from judgment_graph.deciding.policy import Policy
from judgment_graph.journal.events import AttemptStarted
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.llm import usage
from judgment_graph.llm.errors import classify, is_control_flow
from judgment_graph.middleware.tool_costs import ToolResult, noted, with_tool_costs, without_loop_keys
from judgment_graph.nodes.goal import consumed
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.state import CRITERIA, GOAL, JUDGMENT, last_id, messages_of
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

_PLACEHOLDER = "judgment-no-reply-"
_ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]


class _State(AgentState[Any]):
    goal: NotRequired[Annotated[str, GOAL]]
    criteria: NotRequired[Annotated[list[str], CRITERIA]]
    judgment: NotRequired[Annotated[dict[str, Any], JUDGMENT, OmitFromInput]]
    # We work from a private copy, which no subagent or caller can write, and publish it as `judgment`.
    _judgment: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    _judgment_refusal: NotRequired[Annotated[str | None, PrivateStateAttr]]


def _view(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state as the nodes expect it."""
    view = {key: value for key, value in state.items() if not key.startswith(("_judgment", "jump_to"))}
    return view | {"judgment": state.get("_judgment")}


def _stored(state: object) -> Any:
    return state.get("_judgment") if isinstance(state, Mapping) else None


def _active(state: object) -> Judgment | None:
    stored = _stored(state)
    return read_judgment(stored) if stored and stored["status"] == "active" else None


def _no_reply() -> ModelResponse[Any]:
    """A reply with no tool calls is the only way from the model to `after_agent`, which removes it."""
    return ModelResponse([AIMessage("", id=f"{_PLACEHOLDER}{uuid.uuid4()}")])


def _refuse_bad_input(state: Mapping[str, Any]) -> None:
    if refusal := state.get("_judgment_refusal"):
        raise ValueError(refusal)


def _handle(handler: Callable[[Any], Any], request: object) -> Steps[Any]:
    return effects.call(lambda: handler(request), lambda: handler(request))


def _with_brief(request: ModelRequest[Any], brief: str | None) -> ModelRequest[Any]:
    system = request.system_message
    if brief is None:
        return request
    if system is None:
        return request.override(system_message=SystemMessage(brief))
    old = system.content
    content = f"{old}\n\n{brief}" if isinstance(old, str) else [*old, {"type": "text", "text": f"\n\n{brief}"}]
    return request.override(system_message=system.model_copy(update={"content": content}))


class JudgmentMiddleware(AgentMiddleware[_State, Any, Any]):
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

    Raises:
        ValueError: Nothing could verify a goal, or an option is not valid. A run raises it for a blank goal.
        TypeError: An option has the wrong type.
    """

    state_schema = _State
    trace_policy = TracePolicy(process_inputs=omit_payload)  # Or every hook would trace the whole history.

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
    ) -> None:
        super().__init__()
        self._options = LoopOptions.among(locals())
        self._nodes = LoopNodes(self._options)

    @property
    def name(self) -> str:
        """Part of our nodes' names, and so of every paused thread."""
        return f"JudgmentMiddleware[{self._options.name}]"

    def _start(self, state: Mapping[str, Any]) -> Steps[Update]:
        other = _stored(state)
        just_started = other and not other["history"] and other["run"]["cursor"] == last_id(messages_of(state))
        if just_started and other["name"] != self._options.name:
            raise ValueError(
                "An agent takes one JudgmentMiddleware. Give it all the checks, and a Panel of the judges."
            )
        try:
            update = yield from self._nodes.goal.steps(_view(state))
        except ValueError as error:
            # Raised one step on, once the input is consumed. Raising here would leave it for the next turn.
            return consumed() | {"_judgment_refusal": str(error)}
        if self._nodes.context:
            update |= yield from self._nodes.context.steps(update)
        cleared = {"_judgment_refusal": None} if state.get("_judgment_refusal") else {}
        return update | cleared | {"_judgment": update["judgment"]}

    def _call_model(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Steps[_ModelResult]:
        _refuse_bad_input(request.state)
        if (_stored(request.state) or {}).get("status") == "awaiting_human":
            return _no_reply()  # Other middleware jumped here, and the work must stay as it was judged.
        if (judgment := _active(request.state)) is None:
            return (yield from _handle(handler, request))  # type: ignore[no-any-return]
        if (yield from self._options.cancellation.find(judgment)):
            return _no_reply()
        if judgment["run"]["clock"] is not None:
            yield from self._options.events.emit(judgment, AttemptStarted())
        judgment = with_tool_costs(judgment, messages_of(request.state))
        response, error, began = None, judgment["run"]["error"], time.monotonic()
        if error is None:
            request = _with_brief(request, history.brief(self._options.prompts, judgment, request.messages))
            try:
                response = yield from _handle(handler, request)
            except Exception as raised:
                # A deep agent's summarization wraps us, and recovers from an overflow.
                if is_control_flow(raised) or (
                    isinstance(raised, ContextOverflowError) and current_run.in_deep_agent()
                ):
                    raise
                error = classify(raised)
        sent = [request.system_message, *request.messages] if request.system_message else request.messages
        cost = usage.of_replies(sent, response.result if response else [])
        judgment = transitions.worked(judgment, cost, time.monotonic() - began, error)
        return ExtendedModelResponse(response or _no_reply(), Command(update={"_judgment": judgment}))

    def _call_tool(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Steps[ToolResult]:
        if _active(request.state) is None:
            return without_loop_keys((yield from _handle(handler, request)))
        call, error, began = request.tool_call, None, time.monotonic()
        with usage.metering() as meter:
            try:
                result = yield from _handle(handler, request)
            except Exception as raised:
                if is_control_flow(raised):
                    raise
                result, error = history.cut_short(call["id"] or "", call["name"]), classify(raised)
        return noted(without_loop_keys(result), call["id"], meter.usage, time.monotonic() - began, error)

    def _judge(self, view: dict[str, Any], judgment: Judgment) -> Steps[Update]:
        view |= {"judgment": with_tool_costs(judgment, messages_of(view))}
        view |= yield from self._nodes.judge.steps(view)
        return (yield from self._nodes.decide.steps(view))

    def _finish(self, state: Mapping[str, Any]) -> Steps[Update]:
        _refuse_bad_input(state)
        view = _view(state)
        placeholders = [m.id for m in messages_of(state) if m.id and m.id.startswith(_PLACEHOLDER)]
        if placeholders:
            view["messages"] = [m for m in messages_of(state) if m.id not in placeholders]
        judgment = read_judgment(view["judgment"]) if view["judgment"] else None
        started = judgment is not None and not state.get("goal")
        if judgment and started and judgment["status"] == "active":
            update = yield from self._judge(view, judgment)
        elif judgment and started and judgment["status"] == "awaiting_human":
            update = yield from self._nodes.ask.steps(view)
        elif judgment and started and judgment["run"]["cursor"] == last_id(messages_of(state)):
            update = {"judgment": judgment}
        else:  # No goal, or other middleware jumped past our start or ran the agent on after our verdict.
            update = consumed() | {"judgment": self._nodes.goal.fresh(view, judgment, "", [])}
        if placeholders:
            update["messages"] = [*map(RemoveMessage, placeholders), *update.get("messages", [])]
        # "end" leads back to `after_agent`. The question so gets a step of its own, and a resume repeats no judging.
        jump = {"active": "model", "awaiting_human": "end"}.get(update["judgment"]["status"])
        return update | {"_judgment": update["judgment"]} | ({"jump_to": jump} if jump else {})

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> Update:
        return effects.run(self._start(state))

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> Update:
        return await effects.arun(self._start(state))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> _ModelResult:
        return effects.run(self._call_model(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> _ModelResult:
        return await effects.arun(self._call_model(request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> ToolResult:
        return effects.run(self._call_tool(request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]) -> ToolResult:
        return await effects.arun(self._call_tool(request, handler))

    @hook_config(can_jump_to=["model", "end"])
    def after_agent(self, state: _State, runtime: Runtime[Any]) -> Update:
        return effects.run(self._finish(state))

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> Update:
        return await effects.arun(self._finish(state))
