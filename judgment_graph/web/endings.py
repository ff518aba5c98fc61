"""What came of an answer, in plain words. It is read from the workspace, so it is the same whoever went on."""

from __future__ import annotations

from dataclasses import dataclass

from judgment_graph._util.text import one_line
from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.notes import ABOUT, ENDING, RAN, noted
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import skip_damaged
from judgment_graph.ledger import approvals
from judgment_graph.refining.candidates import files_edited
from judgment_graph.refining.run import GATE, RefinementRun
from judgment_graph.workspace import Workspace, files_of, journal_of, questions_of

_ACTED = "The thread has acted on the answer."


@dataclass(frozen=True)
class Ending:
    status: str
    detail: str


CONTINUED = Ending("continued", _ACTED)
"""For a goal of which no more is known."""


def follows(later: Request, earlier: Request) -> bool:
    """Whether the next question of a thread's loop is about the same goal, fix or edits, after an answer."""
    if earlier.answer is None or earlier.passed_over or later.form != earlier.form or later.tool_call:
        return False
    if about := earlier.refinement or earlier.recommendation:
        return bool(about.get("id") == (later.refinement or later.recommendation or {}).get("id"))
    if noted(later, ABOUT) == earlier.id:
        return True
    if ending := noted(earlier, ENDING):
        return bool(ending["status"] in ("awaiting_human", "active") and later.attempts >= earlier.attempts)
    # A goal's attempts go on counting after an answer, and a new goal's start from nothing.
    return later.goal == (earlier.answer.goal or earlier.goal) and later.attempts > earlier.attempts


def neighbours(workspace: Workspace, request: Request) -> tuple[Request | None, Request | None]:
    """The questions about the same thing that came just before and just after this one."""
    asked = [r for r in questions_of(workspace).on_thread(request.thread_id, skip_damaged) if r.loop == request.loop]
    asked = [r for r in asked if not r.passed_over or r.id == request.id]
    at = next((at for at, other in enumerate(asked) if other.id == request.id), len(asked))
    before = asked[at - 1] if at > 0 and follows(request, asked[at - 1]) else None
    after = asked[at + 1] if at + 1 < len(asked) and follows(asked[at + 1], request) else None
    return before, after


def _applied(request: Request, what: str) -> Ending:
    return Ending("applied", f"{_ACTED} {what}" if request.closed else what)


def _of_edits(request: Request, run: RefinementRun | None) -> Ending | None:
    if run is None or run.decision is None:
        return None
    if run.rollback:
        return Ending("rolled back", f"The edit was written, and {run.rollback['by']} has since taken it back.")
    if run.status == "applied":
        return _applied(request, f"The edit was written to {', '.join(files_edited(run.candidate or {}))}.")
    if run.decision["by"] == GATE:
        why = run.decision.get("note", "")
        return Ending("not applied", f"The edit had to be gated again and did not pass, so nothing was written. {why}")
    return Ending("rejected", "The files were left as they were.")


def _of_fix(workspace: Workspace, request: Request, id: str) -> Ending | None:
    fix = approvals.find(files_of(workspace), id)
    if fix and fix.state == "applied":
        return _applied(request, f"The fix is in {fix.file}." if fix.file else "The fix was carried out.")
    if problem := noted(request, ENDING):
        return Ending(problem["status"], problem["reason"])
    if fix and fix.state == "rejected":
        return Ending("rejected", "Nothing was changed. It is not proposed again until the cause recurs.")
    return None


def _of_goal(workspace: Workspace, request: Request) -> Ending | None:
    assert request.answer is not None
    about = noted(request, ABOUT) and questions_of(workspace).find(noted(request, ABOUT))
    if ending := noted(about or request, ENDING):
        if ending["status"] == "active":
            return Ending("paused", "The thread went on, and stopped at an interrupt that is not a question of ours.")
        return Ending(ending["status"], ending["reason"] or _ACTED)
    goal = journal_of(workspace).of_question(request)  # An answer by `Command` passes no worker.
    if goal and goal.ended and goal.questions and goal.questions[-1].id == request.id:
        return Ending(goal.status, goal.reason)
    action = GOAL_ACTIONS[request.answer.action]
    is_verified_again = action.says_met and (request.verdict or {}).get("status") == "met"
    return Ending(action.ends, _ACTED) if request.closed and action.ends and not is_verified_again else None


def _of_call(request: Request) -> Ending | None:
    if not request.closed:
        return None
    if (ran := noted(request, RAN)) is None:
        return Ending("not run", "The call did not run, and the agent was told so.")
    if "result" in ran:
        return Ending("failed" if ran["failed"] else "ran", f"The call returned: {one_line(ran['result'], 500)}")
    return Ending(
        "unknown", f"The call was begun, and may or may not have taken effect. {ran.get('error', '')}".strip()
    )


def ending_of(workspace: Workspace, request: Request, after: Request | None) -> Ending | None:
    """What came of a question's answer, if that is known yet.

    `after` is the next question about the same thing. Edits and fixes can be settled while their thread waits.
    """
    if request.answer is None or request.passed_over:
        return None
    if request.tool_call:
        return _of_call(request)
    if after:
        return Ending("not applied" if request.answer.action == "approve" else "awaiting_human", after.reason)
    if request.refinement:
        return _of_edits(request, workspace.refinements.find(request.refinement["id"]))
    if request.recommendation:
        return _of_fix(workspace, request, request.recommendation["id"])
    return _of_goal(workspace, request)
