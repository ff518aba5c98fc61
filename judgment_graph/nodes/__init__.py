"""The loop's parts, for any `StateGraph`. Each works under `invoke` and `ainvoke`, and names no destination."""

from judgment_graph.nodes.agent import agent_node
from judgment_graph.nodes.approval import approval_node
from judgment_graph.nodes.context import context_node
from judgment_graph.nodes.decide import decide_node, route
from judgment_graph.nodes.goal import goal_node
from judgment_graph.nodes.judge import judge_node, vote_node
from judgment_graph.nodes.refinement.wiring import refinement_gate_node
from judgment_graph.nodes.state import JudgmentState

__all__ = [
    "JudgmentState",
    "agent_node",
    "approval_node",
    "context_node",
    "decide_node",
    "goal_node",
    "judge_node",
    "refinement_gate_node",
    "route",
    "vote_node",
]
