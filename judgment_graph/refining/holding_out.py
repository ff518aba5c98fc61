"""Which failing cases a proposer may see. An edit can be fitted to those, so the others must prove its gain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from judgment_graph._util.redaction import Redactor, redacted
from judgment_graph._util.text import clip
from judgment_graph.ledger.values import digest
from judgment_graph.refining.case_files import case_from
from judgment_graph.refining.run import Json, RefinementRun
from judgment_graph.refining.sessions import Session
from judgment_graph.refining.settings import ReplayCase
from judgment_graph.refining.significance import Outcome

ENOUGH, MOST_SHOWN = 4, 10
"""With fewer failing tasks, none is held out."""
_TEXT_CHARS, _REASONS = 600, 2
_QUOTING = ("task_failed", "repetition")
"""The kinds of finding that are worded from a judge's reason or a user's message."""


class Split(NamedTuple):
    shown: list[str]
    held_out: list[str]


def split_cases(cases: Mapping[str, ReplayCase], outcomes: Mapping[str, Sequence[Outcome]]) -> Split:
    """Deal the failing cases out in turn, the worst first. Those of one `task` stay together."""
    failures = {id: sum(outcome.passed is False for outcome in each) for id, each in outcomes.items()}
    by_task = defaultdict(list)
    for id in (id for id, failed in failures.items() if failed):
        by_task[str(cases[id].get("task") or id)].append(id)
    tasks = sorted(by_task.values(), key=lambda ids: (-max(failures[id] for id in ids), digest(ids)))
    seen = tasks[1::2][:MOST_SHOWN] if len(tasks) >= ENOUGH else tasks
    return Split([id for ids in seen for id in ids], [id for ids in tasks if ids not in seen for id in ids])


def _requests(case: ReplayCase) -> list[object]:
    """What the user says in a case."""
    messages = messages if isinstance(messages := case.get("messages"), list) else []
    return [m.get("content") for m in messages if isinstance(m, Mapping) and m.get("role") == "user"]


def as_shown(id: str, case: ReplayCase, outcomes: Sequence[Outcome], reasons: Sequence[str]) -> Json:
    """A failing case as a proposer sees it. Its other fields may hold its expected answer, and stay out."""
    asked = {"goal": case.get("goal"), "user": next(reversed(_requests(case)), None)}
    return {
        "id": id,
        **{key: clip(text, _TEXT_CHARS) for key, text in asked.items() if isinstance(text, str)},
        "passed": f"{sum(bool(outcome.passed) for outcome in outcomes)} of {len(outcomes)}",
        "why_it_failed": list(dict.fromkeys(reasons))[:_REASONS],
    }


def marks_of(case: ReplayCase) -> list[str]:
    """Hashes of what a case asks, which every conversation that asks the same has too."""
    said = _requests(case)
    asked = [case.get("goal"), said[-1:]] if case.get("tell_goal") or not said else said[0]
    return [digest(str(each))[:12] for each in (asked, case.get("task")) if each]


def requests_in(findings: Iterable[Json], sessions: Iterable[Session], redactor: Redactor) -> dict[str, list[str]]:
    """The `marks_of` each conversation that the findings name."""
    named = {id for finding in findings for id in finding["sessions"]}
    cases = {session.id: case_from(session, None) for session in sessions if session.id in named}
    return {id: marks_of(redacted(case, redactor)) for id, case in cases.items() if case}


def _kept(finding: Json, hidden: Collection[str]) -> Json | None:
    theirs = [id for id in finding["sessions"] if id in hidden]
    examples = [example for example in finding.get("examples", ()) if example.get("session") not in hidden]
    if not theirs or finding["kind"] not in _QUOTING:
        return finding | {"examples": examples}
    if len(theirs) >= finding["count"]:
        return None
    return finding | {"examples": examples, "title": finding["key"], "detail": None}


def for_proposers(run: RefinementRun, cases: Mapping[str, ReplayCase], split: Split) -> tuple[list[Json], Split]:
    """The findings, less what they quote from conversations like the held-out cases, and the cases that are held out.

    An edit must address a finding. So if none would be left, the cases that they are about count as shown.
    """
    held, shown = ({mark for id in ids for mark in marks_of(cases[id])} for ids in (split.held_out, split.shown))
    alike = (id for id, marks in run.requests.items() if (held - shown) & set(marks) and id not in split.shown)
    hidden = {*split.held_out, *alike}
    if findings := list(filter(None, (_kept(finding, hidden) for finding in run.findings))):
        return findings, split
    named = {id for finding in run.findings for id in finding["sessions"]}
    seen = {mark for id in named for mark in run.requests.get(id, ())}
    given_away = [id for id in split.held_out if id in named or seen & set(marks_of(cases[id]))]
    return run.findings, Split([*split.shown, *given_away], [id for id in split.held_out if id not in given_away])
