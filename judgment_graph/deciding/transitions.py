"""Every change to a `judgment`, each as a pure function from one value to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from judgment_graph._util.text import one_line
from judgment_graph.deciding.caveats import caveats_of, unread
from judgment_graph.deciding.judgment import (
    FORMAT,
    HISTORY_LENGTH,
    OF_LESSONS,
    AttemptSummary,
    Best,
    Bookkeeping,
    Cause,
    Failure,
    Judgment,
    LoopStatus,
    Question,
    Spending,
    changed,
    first_unmet_check,
    has_tampered,
    passing,
    score,
    without,
)
from judgment_graph.deciding.policy import Decision, Policy
from judgment_graph.deciding.stall import failure_of, signature, signature_of
from judgment_graph.inbox.answers import GOAL_ACTIONS, Answer
from judgment_graph.judging.case import Case
from judgment_graph.judging.verdict import CHECKS_PASSED, Verdict
from judgment_graph.llm.errors import ClassifiedError
from judgment_graph.llm.usage import Usage, tokens, total

_SPENDS_NO_ATTEMPT = ("waiting", "rate_limited")
_HISTORY_REASON_CHARS = 120
_MAX_SIGNATURES = 1000
_NAMED_REFUSALS = 10
_FOR_A_QUESTION = ("work", "set_aside")
"""The fields of `run` that outlast a decision only if a person is asked."""
_WITH_NOBODY_TO_ASK: dict[Cause, LoopStatus] = {
    "exhausted": "exhausted",
    "stalled": "exhausted",
    "blocked": "blocked",
    "confirm": "blocked",
    "advised": "blocked",
    "judge_error": "judge_error",
}


def started(*, id: str, number: int, name: str, domain: str, goal: str, criteria: list[str], now: float) -> Judgment:
    """A goal with fresh counters, or, when `goal` is empty, an unjudged turn."""
    return Judgment(
        format=FORMAT,
        status="active" if goal else "unjudged",
        name=name,
        domain=domain,
        goal=goal,
        criteria=criteria,
        attempts=0,
        reason="" if goal else "This turn had no goal.",
        verdict=None,
        usage=Spending(**tokens(), seconds=0.0),
        history=[],
        best=None,
        question=None,
        answer=None,
        patterns_learned=[],
        context=None,
        caveats=[],
        run=Bookkeeping(
            id=id,
            number=number,
            goal_message=None,
            cursor=None,
            clock=now,
            judged_by=[],
            error=None,
            snapshots={},
            start=[0, 0, 0],
            failures=[],
            errors=0,
            waits=0,
            waited=0,
        ),
    )


def charged(judgment: Judgment, usage: Usage, seconds: float) -> Judgment:
    before = judgment["usage"]
    return changed(judgment, usage=Spending(**total([before, usage]), seconds=before["seconds"] + max(seconds, 0.0)))


def worked(judgment: Judgment, usage: Usage, seconds: float, error: ClassifiedError | None) -> Judgment:
    """After some of the agent's work, as measured by an adapter."""
    return changed(charged(judgment, usage, seconds), run={"clock": None, "error": error, "judged_by": []})


def with_error(judgment: Judgment, error: ClassifiedError) -> Judgment:
    """After an error that ends the attempt, and that cost nothing more."""
    return worked(judgment, tokens(), 0.0, error)


def refused(judgment: Judgment, calls: Sequence[str]) -> Judgment:
    """After an attempt in which permission for these calls was refused. One more is kept than a question names."""
    known = list(dict.fromkeys([*judgment["run"].get("refused", []), *calls]))
    return changed(judgment, run={"refused": known[-_NAMED_REFUSALS - 1 :]}) if calls else judgment


def _logged(judgment: Judgment, status: str, reason: str, failure: Failure | str | None) -> Judgment:
    counts = status not in _SPENDS_NO_ATTEMPT
    run = judgment["run"]
    entry = AttemptSummary(
        attempt=judgment["attempts"] + 1, status=status, reason=one_line(reason, _HISTORY_REASON_CHARS), action=None
    )
    bookkeeping: dict[str, Any] = {
        "errors": run["errors"] + 1 if status == "agent_error" else 0,
        "failures": [*run["failures"], failure][-_MAX_SIGNATURES:] if failure else run["failures"],
    }
    return changed(
        judgment,
        attempts=judgment["attempts"] + counts,
        reason=reason,
        history=[*judgment["history"], entry][-HISTORY_LENGTH:],
        run=bookkeeping | ({"waits": 0, "waited": 0} if counts else {}),
    )


def failed(judgment: Judgment, error: ClassifiedError) -> Judgment:
    """After an attempt that ended in the agent's error, and so has no verdict."""
    judgment = changed(judgment, verdict=None, caveats=[])
    if error["kind"] == "rate_limited":
        return _logged(judgment, "rate_limited", error["text"], None)
    if error["kind"] in ("blocked", "limit"):
        return _logged(judgment, "blocked" if error["kind"] == "blocked" else "stopped", error["text"], None)
    return _logged(judgment, "agent_error", error["text"], signature(error["text"]))


def judged(
    judgment: Judgment,
    verdict: Verdict,
    case: Case | None = None,
    *,
    has_judge: bool = True,
    again: bool = False,
    files: str | None = None,
) -> Judgment:
    """After a verdict. With `again` it replaces an earlier `met` on the same attempt.

    `case` tells a stall, with `files`, which is a hash of the agent's changes to them.
    """
    criteria, attempts = judgment["criteria"], judgment["attempts"]
    earlier = [caveat for caveat in judgment["caveats"] if caveat != unread(criteria)] if again else []
    were_read = has_judge or (again and unread(criteria) not in judgment["caveats"])
    if again:
        judgment = changed(judgment, attempts=judgment["attempts"] - 1, history=judgment["history"][:-1])
    stored, caveats = verdict.to_json(), caveats_of(verdict, [] if were_read else criteria, earlier)
    reason = stored["reason"] or f"The verdict is {verdict.status}."
    failure = (
        (failure_of(verdict, case, files) if case else signature_of(verdict)) if verdict.status == "unmet" else None
    )
    judgment = _logged(changed(judgment, verdict=stored, caveats=caveats), verdict.status, reason, failure)
    if "recheck" not in judgment["run"]:
        return judgment
    *earlier_turns, turn = judgment["history"]
    return changed(judgment, attempts=attempts, history=[*earlier_turns, {**turn, "attempt": max(attempts, 1)}])


def is_best(judgment: Judgment) -> bool:
    """Whether the last attempt passed the most.

    Of equals the latest is best, as it is nearest the present state, unless its changes to the tests mask a failure.
    """
    best, status = judgment["best"], judgment["history"][-1]["status"]
    if judgment["verdict"] is None or status == "waiting":
        return False
    if best is None or status == "met":
        return True
    to_beat = (best["passed"], judgment["run"].get("best_checks", best["passed"]))
    reached = (score(judgment)[0], len(passing(judgment)[0]))
    masks = any(check.get("counts", {}).get("masked") for check in judgment["verdict"]["checks"])
    return not has_tampered(judgment) and (reached > to_beat if masks else reached >= to_beat)


def _with_best(judgment: Judgment, reply_id: str | None, response: str) -> Judgment:
    if not is_best(judgment):
        return judgment
    last, (passed, total), checks = judgment["history"][-1], score(judgment), len(passing(judgment)[0])
    if last["status"] == "met" and unread(judgment["criteria"]) not in judgment["caveats"]:
        passed = total
    elif has_tampered(judgment):  # What passes only with protected files changed is worth nothing.
        passed = checks = 0
    best = Best(attempt=last["attempt"], passed=passed, total=total, message_id=reply_id, accepted=False)
    judgment = changed(without(judgment, "best_checks"), best=best | {"reply": response} if response else best)
    return judgment if checks == passed else changed(judgment, run={"best_checks": checks})


def _ended(judgment: Judgment, status: LoopStatus, reason: str) -> Judgment:
    best = judgment["best"]
    if best and status in ("satisfied", "accepted") and best["attempt"] == judgment["attempts"]:
        best = {**best, "accepted": True}
    context = judgment["context"] and {key: value for key, value in judgment["context"].items() if key != "text"}
    judgment = without(judgment, *OF_LESSONS, "upheld")
    return changed(
        judgment, status=status, reason=reason, best=best, question=None, context=context, run={"snapshots": {}}
    )


def decided(
    judgment: Judgment,
    decision: Decision,
    policy: Policy,
    *,
    reply_id: str | None,
    question_id: str | None,
    now: float,
    response: str = "",
) -> Judgment:
    """Carry out a decision. With no `question_id` there is nobody to ask, and an escalation ends the run.

    `response` is the attempt's reply if no message holds it.
    """
    run, last = judgment["run"], judgment["history"][-1]
    used_up = ("recheck", "upheld") if question_id else ("recheck", "upheld", *_FOR_A_QUESTION)
    judgment = changed(
        without(_with_best(judgment, reply_id, response), *used_up),
        history=[*judgment["history"][:-1], {**last, "action": decision.action}],
        run={"failures": run["failures"][-policy.stall_window :] if policy.stall_after else [], "judged_by": []},
    )
    if decision.action in ("proceed", "abort"):
        return _ended(judgment, "satisfied" if decision.action == "proceed" else "aborted", decision.reason)
    if decision.cause is None or decision.urgency is None:
        paused = {"waits": run["waits"] + 1, "waited": run["waited"] + decision.wait}
        return changed(
            charged(judgment, tokens(), decision.wait),
            run={"clock": now + decision.wait, "error": None}
            | (paused if last["status"] in _SPENDS_NO_ATTEMPT else {}),
        )
    reason = decision.reason
    if (best := judgment["best"]) and decision.cause in ("exhausted", "stalled") and not policy.observe:
        reason = f"{reason.rstrip('.')}. The best attempt was number {best['attempt']}, and it was not accepted."
    if calls := run.get("refused"):
        named = "; ".join(calls[-_NAMED_REFUSALS:]) + ("; and earlier calls" if len(calls) > _NAMED_REFUSALS else "")
        reason = f"{reason.rstrip('.')}. The agent was refused permission for: {named}."
    if question_id is None:
        return _ended(judgment, _WITH_NOBODY_TO_ASK[decision.cause], reason)
    question = Question(
        id=question_id, cause=decision.cause, urgency=decision.urgency, max_attempts=policy.max_attempts
    )
    if policy.answer_within is not None:
        question |= {"answer_within": policy.answer_within, "on_deadline": policy.on_deadline}
    return changed(judgment, status="awaiting_human", reason=reason, question=question)


def cancelled(judgment: Judgment, said: Answer) -> Judgment:
    why = f": {one_line(said.message, 500)}" if said.message else "."
    judgment = without(judgment, "recheck", *_FOR_A_QUESTION)
    return _ended(judgment, "aborted", f"{said.by or 'A person'} cancelled the goal{why}")


def handed_off(judgment: Judgment, destination: str) -> Judgment:
    """After the agent has left the loop for a node of the parent graph."""
    if judgment["status"] != "active":
        return judgment
    return _ended(judgment, "unjudged", f"The agent made a hand-off to {destination}, so the goal was not judged.")


def _reviewed(judgment: Judgment, answer: Answer) -> Judgment:
    """Count an answer that says whether a judge was right. What the checks settled alone is no judge's verdict."""
    verdict, says_met = judgment["verdict"], GOAL_ACTIONS[answer.action].says_met
    if verdict is None or (status := verdict["status"]) not in ("met", "unmet") or says_met is None:
        return judgment
    if verdict["reason"] == CHECKS_PASSED or first_unmet_check(judgment):
        return judgment
    reviewed, overruled = judgment["run"].get("reviews", (0, 0))
    return changed(judgment, run={"reviews": [reviewed + 1, overruled + (says_met != (status == "met"))]})


def answered(
    judgment: Judgment, question: Question, answer: Answer, now: float, *, moved: bool = False, can_verify: bool = True
) -> Judgment:
    """After a person's answer. `moved` says that the files have changed since the verdict, which is then void."""
    message, action = answer.message and one_line(answer.message, 500), GOAL_ACTIONS[answer.action]
    judgment = changed(
        _reviewed(without(judgment, "refused", *_FOR_A_QUESTION), answer),
        answer={"id": question["id"], "action": answer.action, "by": answer.by, "message": message},
    )
    reason = f"{answer.by or 'A person'} answered {answer.action}" + (f": {message}" if message else ".")
    confirms = action.says_met and judgment["history"][-1]["status"] == "met"
    if confirms and not moved:
        return _ended(judgment, "satisfied", f"Verified, and confirmed by {answer.by or 'a person'}.")
    if action.ends and not (confirms and can_verify):
        ended = _ended(judgment, cast(LoopStatus, action.ends), reason)
        return changed(ended, best=judgment["best"]) if action.replies else ended
    if confirms or action.allows:
        judgment = changed(judgment, run={"recheck": {"action": answer.action, "message": answer.message}})
    if moved or action.allows:  # Or `keep_best` would undo what the person did.
        judgment = changed(judgment, best=None)
    if action.edits:
        # Verdicts belong to the goal that they judged. Snapshots stay, or an edit would excuse tampering.
        criteria = judgment["criteria"] if answer.criteria is None else answer.criteria
        judgment = changed(
            judgment, goal=answer.goal or judgment["goal"], criteria=criteria, verdict=None, best=None, history=[]
        )
    start = [judgment["attempts"], judgment["usage"]["total_tokens"], judgment["usage"]["seconds"]]
    start += [] if judgment["usage"]["cost"] is None else [judgment["usage"]["cost"]]
    fresh = {"start": start, "clock": now, "error": None, "failures": [], "errors": 0, "waits": 0, "waited": 0}
    return changed(judgment, status="active", reason=reason, question=None, caveats=[], run=fresh)
