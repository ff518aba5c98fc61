"""The options of a loop. `goal_loop`, the middleware and each node take some of them, and they are checked here."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from judgment_graph._util.validation import MAX_GOAL_CHARS, criteria_list, flag, goal_text, loop_name, nonblank
from judgment_graph.deciding.policy import Policy, checked_policy
from judgment_graph.journal.events import Events, Listener
from judgment_graph.journal.recorder import Recorder
from judgment_graph.journal.stream import StreamListener
from judgment_graph.judging.checks import Check, checked_checks
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.nodes.cancellation import CancellationWatcher
from judgment_graph.nodes.drafts import DraftStore
from judgment_graph.nodes.repo import Repo, checked_repo
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.workspace import Workspace, checked_workspace, journal_of, store_of

Domain = str | Callable[[Any], str] | None
"""A name, which a `domain` in the run's context replaces, or a function of that context."""
_STOCK_REPLY = "Sorry, I can't give you a reliable answer to that right now."


class LoopOptions:
    """Checked options, with their defaults filled in. `goal_loop` says what the public ones mean.

    To add one, add it here and to the public signatures that offer it. Every node can then read it.
    """

    def __init__(
        self,
        *,
        checks: Sequence[Check] | None = None,
        judge: JudgeLike | None = None,
        policy: Policy | None = None,
        workspace: Workspace | None = None,
        domain: Domain = None,
        name: str | None = None,
        spot_blockers: bool = False,
        prompts: PromptSource = None,
        evidence: Evidence | None = None,
        repo: str | os.PathLike[str] | Repo | None = None,
        goal: str | None = None,
        criteria: Sequence[str] | None = None,
        remember: bool | None = None,
        hold: bool = False,
        fallback: str | None = None,
        listeners: Sequence[Listener] = (),
        about: Mapping[str, str] | None = None,
    ) -> None:
        self.checks, self.judge, self.evidence = checked_checks(checks), judge, evidence
        self.policy, self.spot_blockers = checked_policy(policy), flag("spot_blockers", spot_blockers)
        self.workspace = None if workspace is None else checked_workspace(workspace)
        self.domain = domain if callable(domain) else nonblank("domain", "default" if domain is None else domain)
        self.name = "agent" if name is None else loop_name(name)
        self.prompts = Prompts(prompts)
        self.repo = checked_repo(repo)
        self.goal, self.criteria = None if goal is None else goal_text(goal), criteria_list(criteria)
        if self.criteria and self.goal is None:
            raise ValueError("criteria belong to a standing goal, and there is no goal=.")
        self.remember = self.goal is None if remember is None else flag("remember", remember)
        self.hold = flag("hold", hold)
        if hold and self.policy.observe:
            raise ValueError("hold=True keeps replies back, and Policy(observe=True) changes nothing. Choose one.")
        if fallback is not None and not hold:
            raise ValueError("fallback takes the place of a held reply, so it needs hold=True.")
        self.fallback = _STOCK_REPLY if fallback is None else nonblank("fallback", fallback, MAX_GOAL_CHARS)
        self.location = store_of(workspace).location if workspace else None
        self.cancellation, self.drafts = CancellationWatcher(workspace), DraftStore(workspace)
        recorder = Recorder(journal_of(workspace) if workspace else None, about or {})
        self.events = Events([StreamListener(), recorder, *listeners])

    def check_deadline(self) -> None:
        """Raise `ValueError` if the policy gives questions a deadline that nothing could keep."""
        if self.policy.answer_within is not None and self.workspace is None:
            raise ValueError("answer_within needs a workspace, since resume_answered is what keeps the deadline.")

    def with_own(self, checks: Sequence[Check], policy: Policy | None) -> LoopOptions:
        """A copy with the checks and the policy of one step of a plan."""
        own = copy.copy(self)
        own.checks, own.policy = checked_checks(checks), policy or self.policy
        return own

    def with_workspace(self, workspace: Workspace | None) -> LoopOptions:
        """A copy that files its questions in this workspace, as tool calls do in that of their agent's goals."""
        own = copy.copy(self)
        own.workspace, own.cancellation = workspace, CancellationWatcher(workspace)
        return own

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> LoopOptions:
        """Pick the options out of a public function's `locals()`, so that it lists them only in its signature."""
        return cls(**{name: arguments[name] for name in inspect.signature(cls).parameters if name in arguments})
