"""`goal_loop`: the nodes, wired into a graph whose checkpoints grow linearly."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Unpack, cast, overload

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, Durability
from typing_extensions import TypedDict

from judgment_graph.agents.adapters import AgentLike, as_agent
from judgment_graph.agents.base import Agent
from judgment_graph.deciding.policy import Policy
from judgment_graph.graphs.loop_agent import LoopAgentNode
from judgment_graph.graphs.loop_state import TODOS, GoalInput, GoalState, checked_schema, keys_of, schemas
from judgment_graph.graphs.pruning import refuse_lost_history, refuse_shallow
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.nodes.decide import route
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.state import KEPT
from judgment_graph.nodes.work import FILES, RESPONSE
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

_STEPS_PER_TURN = 3


async def _aroute(state: Any) -> str:
    return route(state)


_ROUTE = RunnableLambda(route, afunc=_aroute)
"""Under `ainvoke`, LangGraph would send a plain function to a thread."""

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
        structured_response: NotRequired[Any]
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
    store: BaseStore | None = None,
    state_schema: type | None = None,
    repo: str | os.PathLike[str] | None = None,
    goal: str | None = None,
    criteria: Sequence[str] | None = None,
    remember: bool | None = None,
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
        store: A store for the run, in the place of the agent's own.
        state_schema: A `TypedDict`, pydantic model or dataclass. Its keys go in, last across attempts, reach
            `case.state` and come out, and the agent may then return no messages.
        repo: A folder in a git repository, whose files are the work. The judge sees the diff, and attempts are kept.
        goal: A standing goal, for every turn that brings none. A chat client then sends only `messages`.
        criteria: The standing goal's criteria.
        remember: Whether a retry's message becomes a lesson, if the answer does not say. By default it does, unless
            there is a standing goal, whose answers are each about one user.

    Returns:
        A compiled graph. Its input is `goal`, and optionally `criteria` and `messages`. Its output is `messages`,
        `judgment`, which is a `Judgment`, and the agent's `structured_response`, `files` and `todos` if it has them.

    Raises:
        ValueError: Nothing could verify a goal, or an option is not valid. A run raises it for a blank goal.
        TypeError: An option has the wrong type.
    """
    options = LoopOptions.among(locals())
    adapter = checked_agent(agent, agent_durability, store, state_schema)
    return build_loop(adapter, options, checkpointer, store, state_schema)


def checked_agent(agent: AgentLike, durability: Durability, store: BaseStore | None, schema: type | None) -> Agent:
    """Validate the arguments that concern the agent, and return its adapter."""
    if store is not None and not isinstance(store, BaseStore):
        raise TypeError(f"store must be a LangGraph store, got {store!r}.")
    return as_agent(agent, durability, store=store, schema=checked_schema(schema))


def recursion_limit_for(policies: Sequence[Policy]) -> int:
    """More steps than goals under these policies can take, so that it is never LangGraph's limit that ends one."""
    return 10_000 + _STEPS_PER_TURN * sum(policy.max_attempts * (policy.max_waits + 1) for policy in policies)


def build_loop(
    agent: Agent,
    options: LoopOptions,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    state_schema: type | None = None,
) -> GoalLoop:
    """Wire and compile the loop. Its nodes' names and their order are part of every stored thread."""
    refuse_shallow(checkpointer)
    nodes = LoopNodes(options)
    graph: StateGraph[GoalState, Any, GoalInput, GoalState] = StateGraph(**schemas(agent, state_schema))
    work = LoopAgentNode(agent, options, graph.channels, state_schema)
    nodes.judge.work_keys = list(keys_of(state_schema))
    nodes.goal.carried = (KEPT, RESPONSE, FILES, TODOS)
    for node in filter(None, (nodes.goal, nodes.context, work, nodes.judge, nodes.decide, nodes.ask)):
        node.precondition = refuse_lost_history
    graph.add_node("goal", nodes.goal)
    if nodes.context:
        graph.add_node("context", nodes.context).add_edge("goal", "context")
    graph.add_node("agent", work)
    graph.add_node("judge", nodes.judge)
    graph.add_node("decide", nodes.decide)
    graph.add_node("ask", nodes.ask)
    graph.add_edge(START, "goal")
    graph.add_edge("context" if nodes.context else "goal", "agent")
    graph.add_edge("agent", "judge")
    graph.add_edge("judge", "decide")
    graph.add_conditional_edges("decide", _ROUTE, {"continue": "agent", "ask": "ask", "end": END})
    graph.add_conditional_edges("ask", _ROUTE, {"continue": "agent", "end": END})
    compiled = graph.compile(checkpointer=checkpointer, store=store, name=options.name)
    compiled.stream_channels = [key for key in compiled.stream_channels_list if key != KEPT]
    return cast(GoalLoop, compiled.with_config(recursion_limit=recursion_limit_for([options.policy])))
