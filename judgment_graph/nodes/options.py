"""The nodes of a ready-made loop, built from the options that `goal_loop` and the middleware share."""

from __future__ import annotations

from collections.abc import Sequence

from judgment_graph.deciding.policy import Policy, checked_policy
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Verifier
from judgment_graph.nodes.approval import ApprovalNode
from judgment_graph.nodes.cancellation import CancellationWatcher
from judgment_graph.nodes.context import ContextNode
from judgment_graph.nodes.decide import DecideNode
from judgment_graph.nodes.goal import Domain, GoalNode
from judgment_graph.nodes.judge import JudgeNode
from judgment_graph.prompts import PromptSource
from judgment_graph.workspace import Workspace


class LoopNodes:
    def __init__(
        self,
        *,
        checks: Sequence[Check] | None,
        judge: JudgeLike | None,
        policy: Policy | None,
        workspace: Workspace | None,
        domain: Domain,
        name: str | None,
        spot_blockers: bool,
        prompts: PromptSource,
    ) -> None:
        self.policy = checked_policy(policy)
        if self.policy.answer_within is not None and workspace is None:
            raise ValueError("answer_within needs a workspace, since resume_answered is what keeps the deadline.")
        self.watch = CancellationWatcher(workspace)
        verifier = Verifier(checks, judge, spot_blockers)
        self.goal = GoalNode(verifier.checks, workspace, domain, name, prompts, asks=self.policy.ask_human)
        self.context = None if workspace is None else ContextNode(workspace, None, prompts)
        self.judge = JudgeNode(verifier, workspace=workspace)
        self.decide = DecideNode(self.policy, prompts, workspace)
        self.ask = ApprovalNode(workspace, prompts)
