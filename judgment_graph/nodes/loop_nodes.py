"""The nodes of a ready-made loop, which `goal_loop` wires into a graph and the middleware calls from its hooks."""

from __future__ import annotations

from judgment_graph.nodes.approval import ApprovalNode
from judgment_graph.nodes.context import ContextNode
from judgment_graph.nodes.decide import DecideNode
from judgment_graph.nodes.goal import GoalNode
from judgment_graph.nodes.judge import JudgeNode
from judgment_graph.nodes.options import LoopOptions


class LoopNodes:
    """Every node but the agent's. There is a `context` only with a workspace."""

    def __init__(self, options: LoopOptions) -> None:
        policy = options.policy
        options.check_deadline()
        if policy.keep_best and options.repo is None:
            raise ValueError("keep_best needs repo=, the folder whose files it puts back.")
        asks_when_verified = policy.confirm_done or policy.ask_on_caveat or policy.audit_rate
        if options.hold and options.workspace is None and asks_when_verified:
            raise ValueError("This policy asks a person about held replies, and a draft can wait only in a workspace.")
        self.goal, self.judge = GoalNode(options), JudgeNode(options)
        self.context = None if options.workspace is None else ContextNode(options)
        self.decide, self.ask = DecideNode(options), ApprovalNode(options)
