"""The `judgment` of a held reply, as its caller may see it. Whatever a judge or a check wrote may quote a draft."""

from __future__ import annotations

from typing import Any

from judgment_graph.deciding.judgment import Judgment, changed, without

_FIELDS = ("reason", "verdict", "history", "best", "answer", "caveats", "patterns_learned")
_OF_RUN = ("failures", "error", "work", "said", "error_patterns", "set_aside", "recheck")
_REASONS = {
    "active": "The reply is held until it is verified.",
    "awaiting_human": "The reply is held for a person.",
    "satisfied": "The reply is verified.",
    "accepted": "A person gave the reply, or accepted it unverified.",
}
_NO_REPLY = "No reply was verified."


def public_reason(status: str) -> str:
    return _REASONS.get(status, _NO_REPLY)


def _outcomes(verdict: dict[str, Any], criteria: list[str]) -> dict[str, Any]:
    """A verdict without its texts. Only what is named here stays, so that a new field of verdicts cannot leak."""
    outcomes: dict[str, Any] = {"reason": "", "issue": "", "affirm_evidence": [], "deny_evidence": []}
    outcomes |= {key: verdict[key] for key in ("status", "satisfied", "tally", "margin", "dissent") if key in verdict}
    outcomes["criteria"] = [
        {"criterion": item["criterion"] if item["criterion"] in criteria else "", "met": item["met"], "reason": ""}
        for item in verdict["criteria"]
    ]
    outcomes["checks"] = [
        {key: check[key] for key in ("name", "status", "required", "hidden", "protects") if key in check}
        | {"detail": ""}
        for check in verdict["checks"]
    ]
    if "votes" in verdict:
        outcomes["votes"] = [
            {key: vote[key] for key in ("name", "weight", "status", "vote")} | {"reason": ""}
            for vote in verdict["votes"]
        ]
    return outcomes


def withheld(judgment: Judgment) -> Judgment:
    """The statuses and counts, with no text about a draft, and none that a person wrote for the agent.

    The verdict on a reply that passed stays whole, unless its judge had also read a person's words.
    """
    run, verdict, best, answer = judgment["run"], judgment["verdict"], judgment["best"], judgment["answer"]
    kept: dict[str, Any] = {"failures": [], "error": run["error"] and {**run["error"], "text": ""}}
    if recheck := run.get("recheck"):
        kept["recheck"] = {**recheck, "message": None}
    public = changed(
        without(judgment, *_OF_RUN),
        run=kept,
        history=[{**turn, "reason": ""} for turn in judgment["history"]],
        patterns_learned=[],
    )
    is_verified = judgment["status"] == "satisfied"
    if is_verified and answer is None and "said" not in run:
        return public
    return changed(
        public,
        reason=public_reason(judgment["status"]),
        verdict=verdict and _outcomes(verdict, judgment["criteria"]),
        best=best and {key: value for key, value in best.items() if key != "reply"},
        answer=answer and {**answer, "by": None, "message": None},
        caveats=judgment["caveats"] if is_verified else [],
    )


def kept_back(judgment: Judgment) -> dict[str, Any]:
    """What `withheld` takes out and a later step needs. `changed(public, **this)` puts it back."""
    whole: dict[str, Any] = dict(judgment)
    run = {key: whole["run"][key] for key in _OF_RUN if whole["run"].get(key)}
    fields = {key: whole[key] for key in _FIELDS} if judgment["history"] or judgment["answer"] else {}
    return fields | ({"run": run} if run else {})
