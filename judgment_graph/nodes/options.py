"""The options of a loop. `goal_loop`, the middleware and each node take some of them, and they are checked here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from judgment_graph._util.validation import flag, loop_name, nonblank
from judgment_graph.deciding.policy import Policy, checked_policy
from judgment_graph.journal.events import Events, Listener
from judgment_graph.journal.listeners import StreamListener, SummaryListener
from judgment_graph.judging.checks import Check, checked_checks
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.verifier import Evidence
from judgment_graph.nodes.cancellation import CancellationWatcher
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.workspace import Workspace, checked_workspace, now_in, store_of

Domain = str | Callable[[Any], str] | None
"""A name, which a `domain` in the run's context replaces, or a function of that context."""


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
        listeners: Sequence[Listener] = (),
    ) -> None:
        self.checks, self.judge, self.evidence = checked_checks(checks), judge, evidence
        self.policy, self.spot_blockers = checked_policy(policy), flag("spot_blockers", spot_blockers)
        self.workspace = None if workspace is None else checked_workspace(workspace)
        self.domain = domain if callable(domain) else nonblank("domain", "default" if domain is None else domain)
        self.name = "agent" if name is None else loop_name(name)
        self.prompt_source, self.prompts = prompts, Prompts(prompts)
        self.cancellation = CancellationWatcher(workspace)
        summaries = [SummaryListener(store_of(workspace), partial(now_in, workspace))] if workspace else []
        self.events = Events([StreamListener(), *summaries, *listeners])

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> LoopOptions:
        """Pick the options out of a public function's `locals()`, so that it lists them only in its signature."""
        return cls(**{name: arguments[name] for name in inspect.signature(cls).parameters if name in arguments})
