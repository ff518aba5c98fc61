"""Whether a graph is the one that asked a question, and with which options."""

from __future__ import annotations

from typing import Any

from langgraph.pregel import Pregel

from judgment_graph.inbox.request import Request
from judgment_graph.nodes.agent import AgentNode
from judgment_graph.nodes.approval import ApprovalNode
from judgment_graph.nodes.decide import DecideNode
from judgment_graph.nodes.goal import GoalNode
from judgment_graph.nodes.judge import JudgeNode
from judgment_graph.nodes.node import AskingNode, Node
from judgment_graph.nodes.options import Domain, LoopOptions

Graph = Pregel[Any, Any, Any, Any]


def _subgraphs(graph: Graph, recurse: bool = False) -> dict[str, Graph]:
    return {name: inner for name, inner in graph.get_subgraphs(recurse=recurse) if isinstance(inner, Pregel)}


def _loop_names(graph: Graph) -> set[str]:
    graphs = (graph, *_subgraphs(graph, recurse=True).values())
    return {node.bound.loop for each in graphs for node in each.nodes.values() if isinstance(node.bound, GoalNode)}


def domain_options(graph: Graph) -> dict[str, Domain]:
    """The `domain` of each loop that the graph shows, by the loop's name."""
    graphs = (graph, *_subgraphs(graph, recurse=True).values())
    # A node of ours, like a hook of the middleware, runs a method of the object that has the options.
    methods = (getattr(node.bound, "func", None) for each in graphs for node in each.nodes.values())
    owners = (getattr(method, "__self__", None) for method in methods)
    starters = (owner for owner in owners if isinstance(owner, GoalNode) or not isinstance(owner, Node))
    found = (getattr(owner, "_options", None) for owner in starters)
    return {options.name: options.domain for options in found if isinstance(options, LoopOptions)}


def asked_by(graph: Graph, request: Request, name: str | None = None) -> bool:
    """Follow the question's path down the graph, as far as the graph can be seen into.

    The middleware's nodes carry its loop's name in their own, so for it the path decides.
    """
    if not request.path or request.path[0] not in graph.nodes:
        return False
    if name is not None:
        return request.loop == name
    current = graph
    for step, following in zip(request.path, request.path[1:], strict=False):
        inner = _subgraphs(current).get(step)
        if inner is None or following not in inner.nodes:
            # A function or a tool may call any graph. The checkpointer has the last word.
            return not isinstance(current.nodes[step].bound, Pregel)
        current = inner
    asker = current.nodes[request.path[-1]].bound
    if isinstance(asker, AskingNode | GoalNode):
        return request.loop == asker.loop
    if isinstance(asker, AgentNode | JudgeNode | DecideNode | ApprovalNode):
        return request.loop in (_loop_names(graph) or {request.loop})
    return True
