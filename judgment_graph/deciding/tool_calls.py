"""The rules for a judged tool call: whether it runs, what the agent is told, and when the agent is stopped."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from judgment_graph._util.text import count
from judgment_graph.deciding.policy import Policy
from judgment_graph.judging.verdict import Verdict

FORMAT = 1
THE_CALL = "the call"
"""The name under which a judge is shown it."""
MOST_REPEATS, MOST_IN_A_ROW = 3, 6
"""In one turn: the steps in which one call may be refused, and those in a row in which a tool's every call may be."""
NOTE = "judgment_call"
"""In a result's metadata: `ran`, `refused` by its judge, or `rejected` by a person."""
STOPPED = "judgment_stopped"
"""In the metadata of the message with which an agent is stopped."""
Fate = Literal["ran", "refused", "rejected"]


class Ruling(TypedDict):
    """What is to become of one call. It is in a checkpoint before the call runs, or anybody is asked."""

    id: str | None
    tool: str
    digest: str
    action: Literal["run", "refuse", "ask"]
    reason: str
    verdict: NotRequired[dict[str, Any]]
    caveats: NotRequired[list[str]]
    """With `verdict`: for the person who is asked."""


class Turn(TypedDict):
    """What the middleware knows of the present turn."""

    format: int
    cancellation: NotRequired[str | None]
    """The id of a cancellation that the thread had before this turn began."""
    rulings: list[Ruling]
    """On the calls of the model's last message, until they have their results."""
    repeats: dict[str, int]
    """By digest: in how many steps that call was refused."""
    in_a_row: dict[str, int]
    """By tool: for how many steps it has only been refused."""
    rejected: list[str]
    """The digests of the calls that a person has rejected."""


def new_turn() -> Turn:
    return Turn(format=FORMAT, rulings=[], repeats={}, in_a_row={}, rejected=[])


def digest_of(call: Mapping[str, Any]) -> str:
    """A hash that is the same for two calls of one tool with the same arguments."""
    written = json.dumps([call["name"], call["args"]], sort_keys=True, default=repr)
    return hashlib.sha256(written.encode()).hexdigest()[:16]


def _ruling(call: Mapping[str, Any], action: Literal["run", "refuse", "ask"], reason: str) -> Ruling:
    return Ruling(id=call["id"], tool=call["name"], digest=digest_of(call), action=action, reason=reason)


def settled_by_person(call: Mapping[str, Any], turn: Turn) -> Ruling | None:
    """Refuse a call that a person has rejected before. A judge that was asked again might let it through."""
    is_rejected = digest_of(call) in turn["rejected"]
    return _ruling(call, "refuse", "A person has already rejected this call.") if is_rejected else None


def ruling_on(call: Mapping[str, Any], verdict: Verdict, policy: Policy, *, can_ask: bool) -> Ruling:
    """Turn a verdict into a ruling. Only `met` runs a call, and only if the judge saw all of the arguments."""
    stored = verdict.to_json()
    reason = stored["reason"] or " ".join(stored["deny_evidence"]) or f"The verdict is {verdict.status}."
    if verdict.status == "unmet":
        failed = [f"{c['criterion']} {c['reason']}".strip() for c in stored["criteria"] if c["met"] is False]
        return _ruling(
            call, "refuse", " ".join([reason, *(f"Not met: {line}" for line in failed if line not in reason)])
        )
    is_cut = any(caveat.endswith(f"{THE_CALL}.") for caveat in verdict.caveats)
    if verdict and not (is_cut or policy.confirm_done or (policy.ask_on_caveat and verdict.caveats)):
        return _ruling(call, "run", "")
    if not (can_ask and policy.ask_human):
        why = "" if verdict.status in ("error", "met") else f" {reason}"  # A judge's own failure is not the agent's.
        return _ruling(call, "refuse", f"It needs a person's approval, and nobody can be asked.{why}")
    opening = (
        "The call passed, and needs a person's confirmation." if verdict else "The judge has not approved the call."
    )
    return {**_ruling(call, "ask", f"{opening} {reason}"), "verdict": stored, "caveats": list(verdict.caveats)}


def told_apart(rulings: Sequence[Ruling]) -> list[Ruling]:
    """Refuse calls that need a person and have the same id and arguments, since they would share a question."""
    keys = [(ruling["id"], ruling["digest"]) for ruling in rulings]
    return [
        {**ruling, "action": "refuse", "reason": "It was made twice at once. Make it once."}
        if ruling["action"] == "ask" and keys.count(key) > 1
        else ruling
        for ruling, key in zip(rulings, keys, strict=True)
    ]


def ruling_for(call: Mapping[str, Any], turn: Turn) -> Ruling | None:
    """The stored ruling. If other middleware has changed the arguments since, a `run` no longer holds."""
    same_id = [ruling for ruling in turn["rulings"] if (ruling["id"], ruling["tool"]) == (call["id"], call["name"])]
    exact = [ruling for ruling in same_id if ruling["digest"] == digest_of(call)]
    return next((ruling for ruling in exact or same_id if ruling["action"] != "run"), next(iter(exact), None))


def after_results(turn: Turn, fates: Mapping[str | None, Fate]) -> tuple[Turn, str | None]:
    """Count one step's refusals, and say why the agent must now stop, if it must. `fates` are by the calls' ids."""
    rulings: Sequence[Ruling] = [ruling for ruling in turn["rulings"] if ruling["id"] in fates]
    ran = {ruling["tool"] for ruling in rulings if fates[ruling["id"]] == "ran"}
    refused = {ruling["digest"]: ruling["tool"] for ruling in rulings if fates[ruling["id"]] != "ran"}
    repeats = turn["repeats"] | {digest: turn["repeats"].get(digest, 0) + 1 for digest in refused}
    in_a_row = turn["in_a_row"] | {tool: turn["in_a_row"].get(tool, 0) + 1 for tool in refused.values()}
    in_a_row = {tool: steps for tool, steps in in_a_row.items() if tool not in ran}
    rejected = [*turn["rejected"], *(ruling["digest"] for ruling in rulings if fates[ruling["id"]] == "rejected")]
    turn = {**turn, "rulings": [], "repeats": repeats, "in_a_row": in_a_row, "rejected": rejected}
    for digest, tool in refused.items():
        if repeats[digest] >= MOST_REPEATS or in_a_row.get(tool, 0) >= MOST_IN_A_ROW:
            times = count(max(repeats[digest], in_a_row.get(tool, 0)), "time")
            why = f"The agent was stopped, since its call to {tool} was refused {times}."
            return {**turn, "repeats": {}, "in_a_row": {}}, why
    return turn, None
