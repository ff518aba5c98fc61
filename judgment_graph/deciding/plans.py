"""A plan of several goals: its steps, which comes next, and how it stands."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from judgment_graph._util.text import count, one_line
from judgment_graph._util.validation import criteria_list, goal_text, nonblank
from judgment_graph.deciding import transitions
from judgment_graph.deciding.judgment import Judgment, changed, checks_of
from judgment_graph.deciding.policy import Policy, checked_policy
from judgment_graph.errors import refuse_newer
from judgment_graph.judging.checks import Check, checked_checks

FORMAT = 1
MAX_STEPS = 500
DONE = ("satisfied", "accepted")
PENDING = "pending"


@dataclass(frozen=True, init=False)
class Step:
    """One goal of a plan.

    Args:
        id: Its name in the plan.
        goal: What must be achieved.
        checks: Its own. Once it is done, later steps must keep them passing.
        criteria: Sentences for the plan's judge to verify.
        needs: The ids of the steps that must be done before it starts.
        policy: Its limits, in the place of the plan's.

    Raises:
        ValueError: The id or the goal is blank or too long, or two checks share a name.
        TypeError: A check or the policy has the wrong type.
    """

    id: str
    goal: str
    checks: tuple[Check, ...]
    criteria: tuple[str, ...]
    needs: tuple[str, ...]
    policy: Policy | None

    def __init__(
        self,
        id: str,
        goal: str,
        checks: Sequence[Check] | None = None,
        criteria: Sequence[str] | None = None,
        needs: Sequence[str] = (),
        policy: Policy | None = None,
    ) -> None:
        vars(self).update(
            id=nonblank("A step's id", id),
            goal=goal_text(goal),
            checks=checked_checks(checks),
            criteria=tuple(criteria_list(criteria)),
            needs=tuple(
                nonblank("A needed step's id", need) for need in ([needs] if isinstance(needs, str) else needs or ())
            ),
            policy=policy and checked_policy(policy),
        )


class Plan(TypedDict):
    """The `plan` key of a plan's state. It is plain JSON."""

    format: int
    status: str
    """`active`, `awaiting_human`, `satisfied` if every step is verified, or else that of the first that is not."""
    reason: str
    steps: dict[str, Judgment]
    """In the plan's order. One that has not begun is `pending`."""
    current: str | None
    cancellation: str | None
    """The id of one that the thread had before the plan began."""
    stopped: NotRequired[str]
    """Why no more steps begin."""


class BadStep(ValueError):
    def __init__(self, at: int, problem: str) -> None:
        super().__init__(problem)
        self.at = at


def check_order(steps: Sequence[tuple[str, Sequence[str]]]) -> None:
    """Check each step's id and needs. Raises `BadStep` for an id that stands twice or is unknown, and for a cycle."""
    ids = [id for id, _ in steps]
    if not 0 < len(ids) <= MAX_STEPS:
        raise BadStep(0, f"A plan has 1 to {MAX_STEPS} steps, and this has {len(ids)}.")
    for at, (id, needs) in enumerate(steps):
        if id in ids[:at]:
            raise BadStep(at, f"Two steps have the id {id!r}.")
        if unknown := [need for need in needs if need not in ids]:
            raise BadStep(at, f"Step {id!r} needs {unknown[0]!r}, and no step has that id.")
    try:
        TopologicalSorter(dict(steps)).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise BadStep(ids.index(cycle[0]), f"The steps form a cycle: {' needs '.join(map(repr, cycle))}.") from None


def _not_begun(step: Step, loop: str, status: str, reason: str) -> Judgment:
    fields: dict[str, Any] = {"name": loop, "domain": "default", "goal": step.goal, "criteria": list(step.criteria)}
    return cast(Judgment, transitions.started(id="", number=0, now=0, **fields) | {"status": status, "reason": reason})


def begun(steps: Sequence[Step], loop: str, cancellation: str | None) -> Plan:
    judgments = {step.id: _not_begun(step, loop, PENDING, "It has not begun.") for step in steps}
    return Plan(format=FORMAT, status="active", reason="", steps=judgments, current=None, cancellation=cancellation)


def read_plan(value: Any, steps: Sequence[Step]) -> Plan:
    refuse_newer("This thread's plan", value["format"], FORMAT)
    if set(value["steps"]) != {step.id for step in steps}:
        raise ValueError(f"This thread's plan has the steps {list(value['steps'])}, and this graph has others.")
    return cast(Plan, value)


def with_step(plan: Plan, id: str, judgment: Judgment, *, is_current: bool, aside: str = "") -> Plan:
    """The plan with a step's new judgment. `aside` says what became of the step's changes.

    The plan stops if the step ended in an error that would meet every other too, such as a bad key.
    """
    told = changed(judgment, reason=f"{judgment['reason']} {aside}") if aside and not judgment["question"] else judgment
    plan = {**plan, "steps": plan["steps"] | {id: told}, "current": id if is_current else None, "status": "active"}
    is_hopeless = _meets_every_step(judgment) and judgment["status"] in ("aborted", "blocked", "exhausted")
    return {**plan, "stopped": judgment["reason"]} if is_hopeless else plan


def _meets_every_step(judgment: Judgment) -> bool:
    return bool((error := judgment["run"]["error"]) and error["kind"] in ("permanent", "rate_limited"))


def having(plan: Plan, statuses: Collection[str]) -> list[str]:
    """The ids of the steps that have one of these statuses, in the plan's order."""
    return [id for id, judgment in plan["steps"].items() if judgment["status"] in statuses]


def next_step(plan: Plan, steps: Sequence[Step]) -> Step | None:
    done, pending = set(having(plan, DONE)), set(having(plan, [PENDING]))
    ready = (step for step in steps if step.id in pending and done.issuperset(step.needs))
    is_held_up = any(_meets_every_step(plan["steps"][id]) for id in having(plan, ["awaiting_human"]))
    return None if "stopped" in plan or is_held_up else next(ready, None)


def waived(plan: Plan) -> set[str]:
    """The checks that were failing in a step which a person accepted. No later step is to blame for those."""
    checks = (check for id in having(plan, ["accepted"]) for check in checks_of(plan["steps"][id]))
    return {check["name"] for check in checks if check["status"] != "passed"}


def finished_lines(plan: Plan) -> str:
    return "\n".join(f"- {id}: {one_line(plan['steps'][id]['goal'], 200)}" for id in having(plan, DONE))


def at_rest(plan: Plan, steps: Sequence[Step]) -> Plan:
    """The plan when no step can go on: it waits for an answer, or has ended."""
    judgments = dict(plan["steps"])
    if not (waiting := having(plan, ["awaiting_human"])):
        done, pending = having(plan, DONE), having(plan, [PENDING])
        for step in (step for step in steps if step.id in pending):
            missing = ", ".join(need for need in step.needs if need not in done)
            why = plan.get("stopped") or f"It needs what is not done: {missing}."
            judgments[step.id] = _not_begun(step, judgments[step.id]["name"], "skipped", why)
    failed = [j["status"] for j in plan["steps"].values() if j["status"] not in (*DONE, PENDING)]
    if waiting:
        status = "awaiting_human"
    elif "stopped" in plan:
        status = "aborted"
    elif failed:
        status = failed[0]
    else:
        status = "accepted" if having(plan, ["accepted"]) else "satisfied"
    verified = f"{len(having(plan, ['satisfied']))} of {count(len(steps), 'step')} verified."
    awaited = f"Waiting: {', '.join(waiting)}." if waiting else ""
    reason = " ".join(filter(None, (verified, awaited, plan.get("stopped"))))
    return {**plan, "status": status, "reason": reason, "steps": judgments, "current": None}


def open_questions(plan: Mapping[str, Any] | None) -> list[str]:
    return [judgment["question"]["id"] for judgment in (plan or {}).get("steps", {}).values() if judgment["question"]]
