"""The rules that turn what has happened into what happens next."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Literal

from judgment_graph._util.text import count
from judgment_graph._util.validation import dollars, duration, flag, fraction, whole_number
from judgment_graph.deciding.advisors.protocol import Advisor
from judgment_graph.deciding.budgets import require_price, spent_budget
from judgment_graph.deciding.judgment import Action, Cause, Judgment, Urgency, passing, spent
from judgment_graph.deciding.stall import is_stalled
from judgment_graph.llm.errors import backoff

_NO_CONTEXT = "The runtime context is missing: the goal began with one, so resume it with context= or context_for=."
_LONGEST_UNTIMED_WAIT = 1800.0
NO_LONGER_VERIFIED = "The files changed while the question waited, and are no longer verified."


@dataclass(frozen=True)
class Decision:
    """What the loop does after an attempt, and why."""

    action: Action
    reason: str
    wait: float = 0.0
    """Seconds to pause before the agent runs again."""
    cause: Cause | None = None
    urgency: Urgency | None = None
    """With `cause`: set when the action is `escalate`."""
    hints: tuple[str, ...] = ()
    """An advisor's suggestions for the next attempt."""


def _as_observed(judgment: Judgment) -> Decision:
    """The ending that this one attempt would have with nobody to ask."""
    status, reason = judgment["history"][-1]["status"], f"Only observed. {judgment['reason']}"
    if status == "met" or judgment["run"]["error"]:
        return Decision("proceed" if status == "met" else "abort", reason)
    cause: Cause = (
        "judge_error" if status in ("error", "undecided") else "blocked" if status == "blocked" else "exhausted"
    )
    return Decision("escalate", reason, cause=cause, urgency="low")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The limits for one goal, and when to ask a person. A person's `retry` or `edit` grants the limits afresh.

    Args:
        max_attempts: How many times the agent may try. With 1, it is judged and never continued.
        stall_after: Stop when the same failure has come this often. `None` turns that off.
        ask_human: `False` ends the run where it would ask a person.
        confirm_done: Have a person confirm a verified result.
        max_tokens: The tokens for the agent and the judge together, checked between attempts.
        max_seconds: The same for time. Waiting for a person does not count.
        advisor: Anything with `get_judgment`. It is asked about failed attempts, and can stop the loop
            sooner or steer the next attempt. It cannot pass work or add to a budget.
        advisor_timeout: After so many seconds the policy decides alone.
        audit_rate: The share of a panel's confident verdicts that a person is asked about anyway.
        backoff_seconds: The first pause after an agent's error or a `waiting` verdict. It doubles.
        max_backoff_seconds: The longest such pause.
        rate_limit_seconds: The pause after a rate limit that names no time of its own.
        max_wait_seconds: The deadline for `waiting` and rate limits, which spend no attempt.
        max_waits: How many of those pauses may come in a row.
        answer_within: The seconds that a person has to answer. It needs a workspace.
        on_deadline: What the next `resume_answered` then does with the goal: `abort` or `skip`.
        ask_on_caveat: Have a person confirm a verified result that has caveats.
        attempt_timeout: The seconds for one attempt. An agent that takes longer is stopped, and the attempt is spent.
        hard_limits: Let `max_tokens` and `max_seconds` also stop an attempt, at its next model or tool call.
        max_cost: The US dollars for the agent and the judge together. It is always checked within an attempt.
        keep_best: With `repo`: undo an attempt that passes less than the best, so that the next starts from the best.
        observe: Record a verdict on each turn, and change nothing: the agent is told no goal, lesson or feedback,
            nobody is asked, and no limit applies.

    Raises:
        ValueError: A value is not valid, or an option that needs a person is set with `ask_human=False`.
        TypeError: `advisor` has no `get_judgment` method.
    """

    max_attempts: int = 4
    stall_after: int | None = 3
    ask_human: bool = True
    confirm_done: bool = False
    max_tokens: int | None = None
    max_seconds: float | None = None
    advisor: Advisor | None = None
    advisor_timeout: float = 60.0
    audit_rate: float = 0.0
    backoff_seconds: float = 10.0
    max_backoff_seconds: float = 3600.0
    rate_limit_seconds: float = 60.0
    max_wait_seconds: float = 3600.0
    max_waits: int = 20
    answer_within: float | None = None
    on_deadline: Literal["abort", "skip"] = "abort"
    ask_on_caveat: bool = False
    attempt_timeout: float | None = None
    hard_limits: bool = False
    max_cost: float | None = None
    keep_best: bool = False
    observe: bool = False

    def __post_init__(self) -> None:
        whole_number("max_attempts", self.max_attempts)
        whole_number("max_waits", self.max_waits)
        duration("max_wait_seconds", self.max_wait_seconds)
        for name, check in (
            ("stall_after", whole_number),
            ("max_tokens", whole_number),
            ("max_seconds", duration),
            ("answer_within", duration),
            ("attempt_timeout", duration),
            ("max_cost", dollars),
        ):
            if (limit := getattr(self, name)) is not None:
                check(name, limit)
        if self.on_deadline not in ("abort", "skip"):
            raise ValueError(
                f"on_deadline is 'abort' or 'skip', since silence accepts nothing; got {self.on_deadline!r}."
            )
        for name in ("backoff_seconds", "max_backoff_seconds", "rate_limit_seconds"):
            duration(name, getattr(self, name), zero=True)
        duration("advisor_timeout", self.advisor_timeout)
        if self.advisor is not None and not callable(getattr(self.advisor, "get_judgment", None)):
            raise TypeError(f"advisor must have a get_judgment method, got {self.advisor!r}.")
        flag("hard_limits", self.hard_limits)
        flag("keep_best", self.keep_best)
        flag("observe", self.observe)
        needs_person = {
            "confirm_done": flag("confirm_done", self.confirm_done),
            "ask_on_caveat": flag("ask_on_caveat", self.ask_on_caveat),
            "audit_rate": fraction("audit_rate", self.audit_rate, ends=True),
        }
        if not flag("ask_human", self.ask_human) and (needs := next(filter(needs_person.get, needs_person), None)):
            raise ValueError(f"{needs} needs a person, and ask_human=False says that there is none.")

    @property
    def stall_window(self) -> int:
        """How many recent failures are compared: enough to catch two that alternate."""
        return 2 * (self.stall_after or 0)

    def decide(self, judgment: Judgment, *, can_ask: bool = False) -> Decision:
        """Decide what follows the last attempt, before any advice. It reads no clock and does no I/O.

        Args:
            judgment: The goal's state, with that attempt last in its `history`.
            can_ask: Whether a person can be asked. Without one, no audit is drawn.

        Returns:
            The action, its reason, and any pause before the agent runs again.

        Raises:
            ValueError: There is a `max_cost`, and the goal's cost is not known.
        """
        if self.observe:
            return _as_observed(judgment)
        require_price(self, judgment)
        decision = self._by_rule(judgment)
        if can_ask and decision.action != "escalate" and self._is_audited(judgment):
            status = judgment["history"][-1]["status"]
            why = f"A random audit: the panel says {status}. Accept if the goal is met, and retry if it is not."
            return Decision("escalate", f"{why} {judgment['reason']}", cause="audit", urgency="low")
        return decision

    def _is_audited(self, judgment: Judgment) -> bool:
        """Draw for an audit. The seed is the goal's random id, so a step that runs twice draws the same."""
        verdict = judgment["verdict"] or {}
        if not self.audit_rate or "votes" not in verdict or verdict["status"] not in ("met", "unmet"):
            return False
        if "recheck" in judgment["run"]:
            return False
        return random.Random(f"{judgment['run']['id']} {judgment['attempts']}").random() < self.audit_rate

    def _by_rule(self, judgment: Judgment) -> Decision:
        run, status = judgment["run"], judgment["history"][-1]["status"]
        error, reason = run["error"], judgment["reason"]
        lacks_context = run.get("context") == "missing"
        passed, total = passing(judgment)
        urgency: Urgency = "high" if len(passed) < 0.2 * max(total, 1) else "medium"

        def escalate(cause: Cause, why: str, urgency: Urgency = urgency) -> Decision:
            if lacks_context and status != "met":
                why = f"{why} {_NO_CONTEXT}"
            return Decision("escalate", f"{why} {reason}".strip(), cause=cause, urgency=urgency)

        if (recheck := run.get("recheck")) and recheck["action"] == "accept":
            by = (judgment["answer"] or {}).get("by") or "a person"
            if status == "met":
                return Decision("proceed", f"Confirmed by {by}, and verified again since the files had changed.")
            return escalate("blocked", NO_LONGER_VERIFIED)
        if status == "met" and self.confirm_done:
            return escalate("confirm", "The result is verified, and needs a person's confirmation.", "low")
        if status == "met" and self.ask_on_caveat and judgment.get("caveats"):
            return escalate("confirm", "The result is verified with caveats, and needs a person's confirmation.", "low")
        if status == "met":
            return Decision("proceed", reason)
        if error and lacks_context and (error["kind"] == "permanent" or "NoneType" in error["text"]):
            return escalate("blocked", "The agent cannot go on.", "high")
        if error and error["kind"] == "permanent" and run.get("asks_on_error"):
            return escalate("blocked", "The agent hit an error that must be mended before a retry.", "high")
        if error and error["kind"] == "permanent":
            return Decision("abort", f"The agent hit an error that a retry cannot cure. {reason}")
        if status in ("error", "undecided"):
            return escalate("judge_error", "There is no verdict.", "medium")
        if status == "blocked":
            return escalate("blocked", "The agent cannot go on.", "high")
        if status == "unmet" and (tool := run.get("rejected")):
            return escalate("blocked", f"The agent cannot go on, since a person rejected its call to {tool}.", "high")
        if status == "stopped":
            return escalate("exhausted", "The attempt was stopped.")

        if status in ("waiting", "rate_limited"):
            wait, overdue = self._pause(judgment, status)
            if limit := overdue or spent_budget(self, judgment, wait):
                return escalate("exhausted", limit, "medium")
            return Decision("retry", reason, wait)

        if self.stall_after and is_stalled(run["failures"][-self.stall_window :], self.stall_after):
            return escalate("stalled", f"Stalled: the same failure came {count(self.stall_after, 'time')}.")
        if spent(judgment)[0] >= self.max_attempts:
            return escalate("exhausted", f"The budget of {count(self.max_attempts, 'attempt')} is spent.")
        wait = 0.0
        if error:
            asked_for = min(error["retry_after"] or 0.0, self.max_backoff_seconds)
            wait = max(backoff(self.backoff_seconds, run["errors"], self.max_backoff_seconds), asked_for)
        if limit := spent_budget(self, judgment, wait):
            return escalate("exhausted", limit)
        return Decision("completion" if passed else "retry", reason, wait)

    def _pause(self, judgment: Judgment, status: str) -> tuple[float, str | None]:
        """How long to wait, and why not to if we must not."""
        run = judgment["run"]
        left = self.max_wait_seconds - run["waited"]
        if status == "waiting" and self.max_attempts == 1:
            return 0.0, "The work is still waiting, and max_attempts=1 never continues the agent."
        if run["waits"] >= self.max_waits:
            return 0.0, f"The limit of {count(self.max_waits, 'wait')} in a row is reached."
        if run["error"] is None:
            wait = min(backoff(self.backoff_seconds, run["waits"] + 1, self.max_backoff_seconds), left)
        else:
            asked_for = run["error"]["retry_after"]
            untimed = self.rate_limit_seconds
            if "at" in run["error"]:  # A usage limit may last for hours.
                untimed = backoff(untimed, run["waits"] + 1, max(untimed, _LONGEST_UNTIMED_WAIT))
            wait = min(untimed, left) if asked_for is None else asked_for
        if left <= 1e-6 or wait > left:
            return 0.0, f"Waiting would pass the deadline of {self.max_wait_seconds:g} s."
        return wait, None


OBSERVING = Policy(observe=True, ask_human=False, stall_after=None)


def checked_policy(policy: Policy | None) -> Policy:
    """Validate a `policy` argument. `None` gives the default policy, and one that observes loses its limits."""
    if policy is not None and not isinstance(policy, Policy):
        raise TypeError(f"policy must be a Policy, got {policy!r}.")
    return OBSERVING if policy and policy.observe else policy or Policy()
