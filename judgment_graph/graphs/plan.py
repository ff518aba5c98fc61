"""`plan_graph`: several goals in one graph, on one thread."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, Durability
from pydantic import Field

from judgment_graph._util.effects import Steps
from judgment_graph.agents.adapters import AgentLike
from judgment_graph.agents.base import Agent
from judgment_graph.deciding.plans import Step, check_order
from judgment_graph.deciding.policy import Policy
from judgment_graph.graphs.loop import checked_agent, recursion_limit_for
from judgment_graph.graphs.loop_agent import LoopAgentNode
from judgment_graph.graphs.loop_state import extended, keys_of, schemas
from judgment_graph.graphs.pruning import refuse_shallow
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.node import AskingNode, Node, Update
from judgment_graph.nodes.options import Domain, LoopOptions
from judgment_graph.nodes.plan import PARKED, PLAN, Planner, for_a_step
from judgment_graph.nodes.state import KEPT
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace

PlanGraph = CompiledStateGraph[Any, Any, Any, Any]
_PLAN = Annotated[dict[str, Any], Field(description="Its `status`, and in `steps` each step's judgment by its id.")]


class _PlanNode(AskingNode):
    def __init__(
        self, name: str, loop: str, work: Callable[[Mapping[str, Any]], Steps[Update]], agent: Agent | None = None
    ) -> None:
        super().__init__(name, loop)
        self._work, self._runnable = work, agent.runnable if agent else None

    @property
    def deps(self) -> list[Runnable[Any, Any]]:
        return [] if self._runnable is None else [self._runnable]

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        return self._work(state)


def _after_choice(state: Mapping[str, Any]) -> str:
    plan = state[PLAN]
    return "agent" if plan["current"] else {"active": "next", "awaiting_human": "ask"}.get(plan["status"], END)


def _after_decision(state: Mapping[str, Any]) -> str:
    return "agent" if state["judgment"]["status"] == "active" else "leave"


def plan_graph(
    agent: AgentLike,
    steps: Sequence[Step],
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
) -> PlanGraph:
    """Build a graph that works through several goals, one at a time. One that needs a person holds up no other.

    Args:
        agent: As for `goal_loop`. Each step is a conversation of its own.
        steps: In the order in which they are tried, as far as their `needs` allow.
        checks: For every step, after its own.
        judge: For every step. Each needs a judge or a required check.
        policy: For the steps that have none of their own.
        workspace: Where lessons come from, goals are recorded, and questions are filed as soon as they arise.
        domain: Whose lessons, as for `goal_loop`.
        checkpointer: Needed to ask a person, and to survive a crash. Invoke with `durability="sync"`.
        name: Tells this plan's questions from those of other loops in the same workspace.
        spot_blockers: Let the judge read an attempt that failed a check, only to say `blocked` or `waiting`.
        agent_durability: How a compiled agent checkpoints within an attempt.
        prompts: Replacements for the texts that the agent is sent.
        evidence: A function from a `Case` to the work itself, for judge and person.
        store: A store for the run, in the place of the agent's own.
        state_schema: Keys that go in, last across the steps, and come out.
        repo: A folder in a git repository. The changes of a step that waits or fails are taken out of it.

    Returns:
        A compiled graph. Its input is `{}`, or the keys of `state_schema`. Its output's `plan` has `status`, `reason`
        and `steps`, from each id to that step's judgment. A step that has not begun is `pending`.

    Raises:
        ValueError: The steps have a cycle, an unknown id or one that stands twice, or nothing could verify one.
        TypeError: An option has the wrong type.
    """
    options = LoopOptions.among(locals())
    adapter = checked_agent(agent, agent_durability, store, state_schema)
    return build_plan(adapter, steps, options, checkpointer, store, state_schema)


def build_plan(
    agent: Agent,
    steps: Sequence[Step],
    options: LoopOptions,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    state_schema: type | None = None,
) -> PlanGraph:
    """Wire and compile a plan. Its nodes' names are part of every stored thread."""
    if not isinstance(steps, list | tuple) or not all(isinstance(step, Step) for step in steps):
        raise TypeError("steps must be a list of Step objects, such as [Step('tests', 'Make the tests pass')].")
    if any(policy and policy.observe for policy in (options.policy, *(step.policy for step in steps))):
        raise ValueError("A plan must tell its agent each step's goal, so it cannot take Policy(observe=True).")
    check_order([(step.id, step.needs) for step in steps])
    refuse_shallow(checkpointer)
    planner, own_keys = Planner(steps, options), keys_of(state_schema)
    if own_keys.keys() & {PLAN, PARKED}:
        raise ValueError("A plan's state_schema cannot have the key `plan`, which is the plan's own.")
    for step in steps:
        try:
            LoopNodes(planner.options_for(step.id, None))
        except ValueError as error:
            raise ValueError(f"Step {step.id!r}: {error}") from error
    kinds = schemas(agent, state_schema)
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(
        extended(kinds["state_schema"], {PLAN: _PLAN, PARKED: dict[str, Any]}),
        input_schema=kinds["input_schema"],
        output_schema=extended(kinds["output_schema"], {PLAN: _PLAN}),
    )

    def of_the_step(make: Callable[[LoopOptions], Node]) -> Callable[[Mapping[str, Any]], Steps[Update]]:
        def work(state: Mapping[str, Any]) -> Steps[Update]:
            plan = planner.plan_in(state)
            return make(planner.options_for(str(plan["current"]), plan)).steps(for_a_step(state))

        return work

    def judging(own: LoopOptions) -> Node:
        node = LoopNodes(own).judge
        node.work_keys = list(own_keys)
        return node

    channels = for_a_step(graph.channels)
    work = {
        "start": planner.start,
        "next": planner.choose,
        "agent": of_the_step(lambda own: LoopAgentNode(agent, own, channels, state_schema)),
        "judge": of_the_step(judging),
        "decide": of_the_step(lambda own: LoopNodes(own).decide),
        "leave": planner.leave,
        "ask": planner.wait,
    }
    for name, does in work.items():
        graph.add_node(name, _PlanNode(name, options.name, does, agent if name == "agent" else None))
    graph.add_edge(START, "start").add_edge("start", "next").add_edge("agent", "judge").add_edge("judge", "decide")
    graph.add_conditional_edges("decide", _after_decision, ["agent", "leave"]).add_edge("leave", "next")
    graph.add_conditional_edges("next", _after_choice, ["agent", "next", "ask", END])
    graph.add_conditional_edges("ask", _after_choice, ["agent", "next"])
    compiled = graph.compile(checkpointer=checkpointer, store=store, name=options.name)
    compiled.stream_channels = [key for key in compiled.stream_channels_list if key not in (KEPT, PARKED)]
    return compiled.with_config(recursion_limit=recursion_limit_for([step.policy or options.policy for step in steps]))
