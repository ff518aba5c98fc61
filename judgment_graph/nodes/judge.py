"""Judging the attempt that has just ended."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable

from judgment_graph._util import current_run, effects, inside
from judgment_graph._util.effects import Steps
from judgment_graph._util.hiding import hidden
from judgment_graph.agents.command import FAILED_IDLY
from judgment_graph.agents.prebuilt import rejected_tool
from judgment_graph.deciding import transitions
from judgment_graph.deciding.budgets import require_price
from judgment_graph.deciding.enforcement import enforced_in, with_broken_named, with_lessons_read
from judgment_graph.deciding.judgment import Judgment, changed, first_unmet_check, is_for_a_reader, read_judgment
from judgment_graph.deciding.tool_calls import STOPPED
from judgment_graph.journal.events import AttemptEnded, StepStarted, VerdictReached
from judgment_graph.journal.recorder import location_of
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check
from judgment_graph.judging.judge import Judge, JudgeLike
from judgment_graph.judging.lessons import as_criteria
from judgment_graph.judging.verdict import CheckResult, Verdict, failure
from judgment_graph.judging.verifier import Evidence, Verifier, for_prompts
from judgment_graph.judging.voting.panel import Panel, Voter
from judgment_graph.llm.errors import error_of
from judgment_graph.llm.prices import ready_for
from judgment_graph.llm.usage import metering, of_replies
from judgment_graph.nodes.boundary import with_handed_work
from judgment_graph.nodes.case import attempt_case, said_in_attempt
from judgment_graph.nodes.context import for_the_judge
from judgment_graph.nodes.node import Node, Update
from judgment_graph.nodes.observing import note_trouble
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.question import excerpts
from judgment_graph.nodes.repo import DIFF, AttemptFiles, with_late_start
from judgment_graph.nodes.state import last_id, messages_of, start_of_new
from judgment_graph.workspace import Workspace


def _unless_idle(verdict: Verdict, exit_code: int | None, before: Judgment) -> Verdict:
    """Turn a `met` into `unmet` if the agent's command failed and changed nothing.

    Its checks then passed before it ran, unless the last attempt saw them fail.
    """
    if not (verdict and exit_code) or first_unmet_check(before):
        return verdict
    why = f"The command exited with code {exit_code} and changed no file, so the checks that pass show nothing of it."
    return replace(verdict, status="unmet", reason=why)


class JudgeNode(Node):
    """Gives the last attempt its verdict, and counts it."""

    work_keys: Sequence[str] = ()
    """The keys of the state that hold the agent's work. A change to one is no stall."""

    def __init__(self, options: LoopOptions, name: str = "judge") -> None:
        super().__init__(name)
        self._verifier = Verifier(options.checks, options.judge, options.spot_blockers, options.evidence)
        self._cancellation, self._events, self._policy = options.cancellation, options.events, options.policy
        self._options = options

    def _files(self, judgment: Judgment, *, is_new: bool) -> Steps[AttemptFiles | None]:
        """With a `repo`, snapshot the files, and keep them as an attempt's if they are a new one's."""
        if (address := judgment["run"].get("repo")) is None:
            return None
        budget = (self._verifier.judge or Judge).evidence_chars * 2 // 3
        attempt = judgment["attempts"] + 1 if is_new else None
        return (yield from effects.offload(AttemptFiles.take, address, attempt, budget))

    def _verify(
        self, judgment: Judgment, case: Case, files: AttemptFiles | None, lessons: Sequence[str]
    ) -> Steps[tuple[Verdict, Mapping[str, str]]]:
        emit = partial(self._events.emit, judgment)
        verdict, work = yield from self._verifier.examine(
            case, judgment["run"]["snapshots"], emit, files.work if files else None, lessons
        )
        if files is None:
            return verdict, work
        yield from effects.offload(files.checked, failed=verdict.status == "unmet")
        return replace(verdict, caveats=[*verdict.caveats, *files.caveats]), work

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        judgment = read_judgment(state.get("judgment"))
        if "observed" not in judgment["run"]:
            return (yield from self._judge(state, judgment))
        try:
            with hidden():
                return (yield from self._judge(state, judgment))
        except Exception as error:  # Even a judge's interrupt, which would pause the agent's thread.
            note_trouble(error)
            judgment = changed(judgment, run={"cursor": last_id(messages_of(state)), "judged_by": [self.get_name()]})
            return {"judgment": transitions.judged(judgment, failure("The judging failed", error))}

    def _judge(self, state: Mapping[str, Any], judgment: Judgment) -> Steps[Update]:
        messages = messages_of(state)
        run, me = judgment["run"], "".join(current_run.node_path()[-1:])
        if judgment["status"] != "active":
            return {"judgment": changed(judgment, run={"cursor": last_id(messages)})}

        yield from self._events.emit(judgment, StepStarted())
        if (yield from self._cancellation.find(judgment)):  # `decide` ends it, and no judge need be paid.
            return {"judgment": changed(judgment, run={"cursor": last_id(messages)})}

        # Several of these nodes may judge one attempt, and none can overrule an earlier one's "no".
        again = bool(run["judged_by"]) and me not in run["judged_by"]
        if again and judgment["history"][-1]["status"] != "met":
            return {}
        if run["clock"] is not None:  # The user's own node ran the agent, and measured nothing.
            start = start_of_new(messages, run["cursor"])
            yield from ready_for(messages[start:])
            usage = of_replies(messages[:start], messages[start:])
            judgment = transitions.charged(judgment, usage, time.time() - run["clock"])
        judged_by = [*run["judged_by"], me] if again else [me]
        judgment = changed(judgment, run={"cursor": last_id(messages), "judged_by": judged_by})
        if self._options.repo and "repo" not in run:
            judgment = yield from effects.offload(with_late_start, judgment, self._options.repo)
        if is_new := not again and "recheck" not in run:
            yield from self._events.emit(judgment, AttemptEnded(partial(said_in_attempt, state, judgment)))
        if files := (yield from self._files(judgment, is_new=is_new)):
            judgment = changed(judgment, run={"tree": files.taken and files.taken.tree})
        if is_new and run["clock"] is not None and (files or run["snapshots"]):
            judgment = changed(judgment, run={"own_agent": True})
        if not run["error"] and messages and STOPPED in messages[-1].response_metadata:
            stopped = error_of("blocked", messages[-1].text)
            judgment = changed(judgment, run={"error": stopped})
        if error := judgment["run"]["error"]:
            return {"judgment": transitions.failed(judgment, error)}

        judgment = yield from for_the_judge(self._options, state, with_handed_work(judgment, messages))
        lessons = as_criteria(list(enforced_in(judgment).values()), judgment["criteria"])
        case = attempt_case(state, judgment)
        if again and judgment["verdict"]:
            case = replace(case, checks=[CheckResult(**check) for check in judgment["verdict"]["checks"]])
        began = time.monotonic()
        marked = inside.working_for(self._options.location or location_of(judgment))
        with marked, metering() if self._policy.max_cost else nullcontext() as meter:
            verdict, work = yield from self._verify(judgment, case, files, lessons)
        judgment, verdict = with_lessons_read(judgment, verdict, again=again)
        if self._verifier.judge is None and messages and "recheck" not in run:
            verdict = _unless_idle(verdict, messages[-1].response_metadata.get(FAILED_IDLY), judgment)
        judgment = transitions.charged(judgment, verdict.usage, time.monotonic() - began)
        require_price(self._policy, judgment, meter.unpriced if meter else ())
        # A reply can be right whatever became of a call.
        if (rejected := None if is_for_a_reader(judgment) else rejected_tool(messages)) != run.get("rejected"):
            judgment = changed(judgment, run={"rejected": rejected})
        has_judge = self._verifier.judge is not None
        compared, changes = None, files.taken.work if files and files.taken else None
        if verdict.status == "unmet" and self._policy.stall_after:
            others = {name: text for name, text in work.items() if name != DIFF}
            compared = replace(case, evidence={**{f"state {k}": repr(state.get(k)) for k in self.work_keys}, **others})
        judgment = transitions.judged(judgment, verdict, compared, has_judge=has_judge, again=again, files=changes)
        judgment = with_broken_named(judgment)
        judged = replace(case, evidence=work, checks=for_prompts(verdict.checks), criteria=[*case.criteria, *lessons])
        changed_tests = {f"changed tests, under {check.name!r}": check.diff for check in verdict.checks if check.diff}
        work = {**changed_tests, **work}
        yield from self._events.emit(judgment, VerdictReached(verdict, work, files.changes if files else None, judged))
        shown = {"work": excerpts({**run.get("work", {}), **work})} if work else {}
        return {"judgment": changed(judgment, run={"clock": time.time()} | shown)}


def judge_node(
    judge: JudgeLike | None = None,
    *,
    checks: Sequence[Check] | None = None,
    spot_blockers: bool = False,
    evidence: Evidence | None = None,
    workspace: Workspace | None = None,
) -> Runnable[Any, Update]:
    """Make the node that verifies and counts an attempt: the checks, and then, if the required ones pass, the judge.

    With several in a row, each is asked only if the earlier ones said met.

    Args:
        judge: An `LLMJudge`, a `Panel`, or a function of a `Case`.
        checks: Run first. A failed required check settles the attempt with no model call.
        spot_blockers: Let the judge read an attempt that failed a check too, only to say `blocked` or `waiting`.
        evidence: A function from a `Case` to the work itself, as `{name: text, JSON or Path}`, for judge and person.
        workspace: Where to record what the judge was shown, and to look for a cancellation and enforced lessons.

    Returns:
        A node for `add_node`.

    Raises:
        ValueError: There is no judge and no required check, or two checks share a name.
        TypeError: A check or the judge has the wrong type.
    """
    return JudgeNode(LoopOptions.among(locals()))


def vote_node(
    panel: Panel | Sequence[Voter | JudgeLike],
    *,
    checks: Sequence[Check] | None = None,
    spot_blockers: bool = False,
    evidence: Evidence | None = None,
    workspace: Workspace | None = None,
) -> Runnable[Any, Update]:
    """Make a `judge_node` whose judge is a panel. It may follow another `judge_node`.

    Args:
        panel: A `Panel`, or a list of voters at the default threshold.
        checks: Run first. A failed required check settles the attempt with no model call.
        spot_blockers: Let the judge read an attempt that failed a check too, only to say `blocked` or `waiting`.
        evidence: A function from a `Case` to the work itself, as `{name: text, JSON or Path}`, for judge and person.
        workspace: Where to record what the judge was shown, and to look for a cancellation and enforced lessons.

    Returns:
        A node for `add_node`.

    Raises:
        ValueError: There is no voter, or two voters or checks share a name.
        TypeError: A check or a voter has the wrong type.
    """
    return JudgeNode(
        LoopOptions.among(locals() | {"judge": panel if isinstance(panel, Panel) else Panel(panel)}), "vote"
    )
