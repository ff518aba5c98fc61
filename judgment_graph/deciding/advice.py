"""Putting a loop's state to an advisor, and how far its advice is followed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from judgment_graph._util.text import one_line
from judgment_graph.deciding.advisors.protocol import JudgmentQuery, JudgmentResponse, read_response
from judgment_graph.deciding.judgment import Judgment, changed, for_prompts, passing, spent
from judgment_graph.deciding.policy import Decision

_LOGGED_ATTEMPTS, _PATTERNS, _HINTS = 20, 20, 10


def wants_advice(judgment: Judgment, decision: Decision) -> bool:
    """Whether to ask the advisor. It is asked only about work that failed: the rest the policy settles alone."""
    failed = judgment["history"][-1]["status"] in ("unmet", "agent_error")
    return failed and decision.action != "abort" and decision.cause != "audit"


def with_attempt_logged(judgment: Judgment, *, replied: bool) -> Judgment:
    """Add the last attempt to the advisor's log. The protocol wants more attempts than `history` keeps."""
    run = judgment["run"]
    log, until = run.get("log", []), judgment["usage"]["seconds"]
    entry = [run["error"] is None, round(until - run.get("logged_seconds", 0.0), 3), replied]
    patterns = dict.fromkeys([*run.get("error_patterns", []), judgment["reason"][:100]])
    return changed(
        judgment,
        run={
            "log": [*log, entry][-_LOGGED_ATTEMPTS:],
            "logged_seconds": until,
            "error_patterns": list(patterns)[-_LOGGED_ATTEMPTS:],
        },
    )


def _result(kind: str, description: str, passed: bool, detail: str, *, crashed: bool = False) -> dict[str, Any]:
    failure = {} if passed else {"failure_reason": detail}
    error = {"failure_category": "error", "error_type": "internal_error"} if crashed else {}
    return {"passed": passed, "rule_type": kind, "description": description} | failure | error


def query_for(judgment: Judgment, job_id: str) -> JudgmentQuery:
    judgment = for_prompts(judgment)  # What an advisor says goes to the agent.
    verdict, run = judgment["verdict"] or {}, judgment["run"]
    results = [
        _result(
            "check", check["name"], check["status"] == "passed", check["detail"], crashed=check["status"] == "error"
        )
        for check in verdict.get("checks", [])
        if check["required"]
    ]
    unjudged: list[dict[str, Any]] = [
        {"criterion": text, "met": None, "reason": "Not judged."} for text in judgment["criteria"]
    ]
    results += [
        _result("criterion", item["criterion"], bool(item["met"]), item["reason"])
        for item in verdict.get("criteria") or unjudged
    ]
    passed, total = passing(judgment)
    return JudgmentQuery(
        job_id=job_id,
        sheet_num=run["number"],
        validation_results=results,
        execution_history=[
            {
                "success": ran,
                "exit_code": 0 if ran else None,
                "duration_seconds": seconds,
                "has_stdout": replied,
                "has_stderr": not ran,
            }
            for ran, seconds, replied in run.get("log", [])
        ],
        error_patterns=list(run.get("error_patterns", [])),
        retry_count=spent(judgment)[0] - 1,
        confidence=len(passed) / total if total else 0.0,
    )


def as_response(given: object) -> JudgmentResponse:
    """Read what an advisor returned. Any object can advise, so it is read as warily as a server's reply."""
    names = [field.name for field in fields(JudgmentResponse)]
    body = (
        given if isinstance(given, Mapping) else {name: getattr(given, name) for name in names if hasattr(given, name)}
    )
    if "recommended_action" not in body:
        raise ValueError(f"an advisor returns a JudgmentResponse, got {type(given).__name__}")
    response = read_response(body)
    return replace(response, fallback=bool(body.get("fallback")), problem=response.problem or body.get("problem"))


def with_patterns(judgment: Judgment, response: JudgmentResponse) -> Judgment:
    learned = [*judgment["patterns_learned"], *(one_line(pattern, 200) for pattern in response.patterns_learned)]
    return changed(judgment, patterns_learned=list(dict.fromkeys(learned))[-_PATTERNS:])


def advised(decision: Decision, response: JudgmentResponse) -> Decision:
    """The decision after advice, which can stop or steer the loop, and can never pass work or add to a budget."""
    action, said = response.recommended_action, one_line(response.reasoning, 500)
    if action == "abort":
        return Decision("abort", f"The advisor stopped the goal: {said}")
    if action == "escalate":
        question = one_line(response.human_question or "", 1000) or said
        return Decision(
            "escalate",
            f"The advisor asks: {question} {decision.reason}",
            cause=decision.cause or "advised",
            urgency=response.escalation_urgency or decision.urgency or "medium",
        )
    if decision.action == "escalate":
        return decision
    hints = tuple(filter(None, (one_line(hint, 1000) for hint in response.prompt_modifications or [])))[:_HINTS]
    if action == "retry" and (response.fallback or response.problem):  # It only stands in for advice.
        action = decision.action
    return replace(decision, action="retry" if action == "proceed" else action, hints=hints)
