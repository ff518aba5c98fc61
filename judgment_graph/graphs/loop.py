"""`goal_loop`: the nodes, wired into a graph whose checkpoints grow linearly."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, Unpack, cast, overload

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Durability
from pydantic import Field
from typing_extensions import TypedDict

from judgment_graph.agents.adapters import AgentLike, as_agent
from judgment_graph.agents.base import Agent
from judgment_graph.deciding.policy import Policy
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.llm.messages import to_messages
from judgment_graph.nodes.agent import AgentNode
from judgment_graph.nodes.decide import route
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.state import CRITERIA, GOAL, JUDGMENT, JudgmentValue, OneStep
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

# A snapshot stores the whole history, and without one a read replays every write since the last.
_WRITES_PER_SNAPSHOT = 500
_STEPS_PER_TURN = 3
_MESSAGES = Field(description="The conversation. With no new message, the goal is sent as the user's.")


def _as_messages(write: Any, history: Sequence[BaseMessage]) -> Any:
    """Writes are replayed at every read, so a tuple or a string must get the same id each time."""
    items = write if isinstance(write, list) else [] if write is None else [write]
    messages = to_messages(items)
    for number, (item, message) in enumerate(zip(items, messages, strict=True)):
        if message is not item and not (isinstance(item, dict) and item.get("id")):
            place = [history[-1].id if history else "", number, message.type, message.text]
            message.id = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(place)))
    return messages


def _add_batches(history: Any, writes: Sequence[Any]) -> Any:
    items = [item for write in writes for item in (write if isinstance(write, list) else [write])]
    if all(isinstance(item, BaseMessage) and not isinstance(item, RemoveMessage) for item in items):
        return add_messages(history, items)
    for write in writes:
        history = add_messages(history, _as_messages(write, history))
    return history


class GoalInput(TypedDict, total=False):
    """A goal for the agent to work on until it is verified."""

    goal: Annotated[str, GOAL]
    criteria: Annotated[list[str], CRITERIA]
    messages: Annotated[list[AnyMessage], _MESSAGES]


class GoalState(TypedDict, total=False):
    """The conversation, and the judgment of its latest goal."""

    messages: Annotated[
        list[AnyMessage], _MESSAGES, DeltaChannel(_add_batches, snapshot_frequency=_WRITES_PER_SNAPSHOT)
    ]
    goal: Annotated[str, GOAL, OneStep]
    criteria: Annotated[list[str], CRITERIA, OneStep]
    judgment: Annotated[JudgmentValue, JUDGMENT]


if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.types import Command, GraphOutput, Interrupt

    from judgment_graph.deciding.judgment import Judgment

    class GoalOutput(TypedDict):
        """What `invoke` returns."""

        messages: list[AnyMessage]
        goal: str
        criteria: list[str]
        judgment: Judgment
        __interrupt__: NotRequired[list[Interrupt]]

    _Input = GoalInput | Command[Any] | None

    class _Call(TypedDict, total=False):
        """The arguments of `invoke` that leave its result a state."""

        context: Any
        durability: Durability | None

    class GoalLoop(CompiledStateGraph[GoalState, Any, GoalInput, GoalOutput]):
        """For type checkers only, to which LangGraph's own `invoke` returns `Any`."""

        @overload  # type: ignore[override, no-overload-impl]
        def invoke(
            self, input: _Input, config: RunnableConfig | None = None, **kwargs: Unpack[_Call]
        ) -> GoalOutput: ...
        @overload
        def invoke(
            self,
            input: _Input,
            config: RunnableConfig | None = None,
            *,
            version: Literal["v2"],
            **kwargs: Unpack[_Call],
        ) -> GraphOutput[GoalOutput]: ...
        @overload
        def invoke(self, input: _Input, config: RunnableConfig | None = None, **kwargs: Any) -> Any: ...

        @overload  # type: ignore[override, no-overload-impl]
        async def ainvoke(
            self, input: _Input, config: RunnableConfig | None = None, **kwargs: Unpack[_Call]
        ) -> GoalOutput: ...
        @overload
        async def ainvoke(
            self,
            input: _Input,
            config: RunnableConfig | None = None,
            *,
            version: Literal["v2"],
            **kwargs: Unpack[_Call],
        ) -> GraphOutput[GoalOutput]: ...
        @overload
        async def ainvoke(self, input: _Input, config: RunnableConfig | None = None, **kwargs: Any) -> Any: ...

else:
    GoalLoop = CompiledStateGraph


def goal_loop(
    agent: AgentLike,
    checks: Sequence[Check] | None = None,
    judge: JudgeLike | None = None,
    policy: Policy | None = None,
    *,
    workspace: Workspace | None = None,
    domain: Domain = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
    spot_blockers: bool = False,
    agent_durability: Durability = "exit",
    prompts: PromptSource = None,
    evidence: Evidence | None = None,
) -> GoalLoop:
    """Build a graph that runs `agent` until its goal is verified, a limit is reached, or a person must answer.

    Args:
        agent: A compiled graph, a Runnable or a function, with `{"messages": [...]}` in and out.
        checks: Run first. A failed required check settles the attempt with no model call.
        judge: An `LLMJudge`, a `Panel`, or a function of a `Case`. There must be a judge or a required check.
        policy: The limits, and whether to ask a person. By default, `Policy()`.
        workspace: Where lessons come from, and where questions are filed so that any process can answer them.
        domain: Whose lessons. A `domain` in the run's context replaces it; a function of the context decides alone.
        name: Tells this loop's questions from those of other loops in the same workspace.
        spot_blockers: Let the judge read an attempt that failed a check, only to say `blocked` or `waiting`.
        prompts: Replacements for the texts that the agent is sent.
        evidence: A function from a `Case` to the work itself, as `{name: text, JSON or Path}`, for judge and person.
        checkpointer: Needed to ask a person. Invoke with `durability="sync"`.
        agent_durability: How a compiled agent checkpoints within an attempt.

    Returns:
        A compiled graph. Its input is `goal`, and optionally `criteria` and `messages`. Its output is `messages`
        and `judgment`, a `Judgment`.

    Raises:
        ValueError: Nothing could verify a goal, or an option is not valid. A run raises it for a blank goal.
        TypeError: An option has the wrong type.
    """
    options = LoopOptions.among(locals())
    return build_loop(as_agent(agent, agent_durability), options, checkpointer)


def build_loop(agent: Agent, options: LoopOptions, checkpointer: Checkpointer = None) -> GoalLoop:
    """Wire and compile the loop. Its nodes' names and their order are part of every stored thread."""
    nodes = LoopNodes(options)
    graph: StateGraph[GoalState, Any, GoalInput, GoalState] = StateGraph(GoalState, input_schema=GoalInput)
    graph.add_node("goal", nodes.goal)
    if nodes.context:
        graph.add_node("context", nodes.context).add_edge("goal", "context")
    graph.add_node("agent", AgentNode(agent, options, share_state=False))
    graph.add_node("judge", nodes.judge)
    graph.add_node("decide", nodes.decide)
    graph.add_node("ask", nodes.ask)
    graph.add_edge(START, "goal")
    graph.add_edge("context" if nodes.context else "goal", "agent")
    graph.add_edge("agent", "judge")
    graph.add_edge("judge", "decide")
    graph.add_conditional_edges("decide", route, {"continue": "agent", "ask": "ask", "end": END})
    graph.add_conditional_edges("ask", route, {"continue": "agent", "end": END})
    # The policy is what bounds the loop, so LangGraph's own limit must lie beyond it.
    turns = options.policy.max_attempts * (options.policy.max_waits + 1)
    compiled = graph.compile(checkpointer=checkpointer, name=options.name)
    return cast(GoalLoop, compiled.with_config(recursion_limit=10_000 + _STEPS_PER_TURN * turns))
