"""The gate's report on one candidate, and the choice among several."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from judgment_graph._util.text import count
from judgment_graph.inbox.display import side_as_text
from judgment_graph.refining.run import Json
from judgment_graph.refining.significance import Assessment, GateRule, Outcome, Trial

_EMPTY = {"cases": 0, "passed_cases": 0, "baseline_cases": 0, "regressions": [], "doubts": [], "report": []}


def undecided(reason: str) -> Json:
    """The gate could not decide. It says nothing against the edit."""
    return {"passed": False, "decided": False, "reason": reason, **_EMPTY}


def side_of(outcomes: Sequence[Outcome]) -> Json:
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    passed, score = sum(bool(outcome.passed) for outcome in outcomes), round(fmean(scores), 4) if scores else None
    return {"passed": passed, "replays": len(outcomes), "score": score}


def _regression(row: Json, trial: Trial) -> Json:
    before, after = row["before"], row["after"]
    skipped, failed = (sum(outcome.passed is state for outcome in trial.after) for state in (None, False))
    kind = "score-drop" if after["passed"] >= before["passed"] else "pass→skipped" if skipped > failed else "pass→fail"
    return {"id": row["id"], "kind": kind, "detail": f"{side_as_text(before)} before, {side_as_text(after)} after"}


def _named(ids: Sequence[str]) -> str:
    return ", ".join(ids[:3]) + (", …" if len(ids) > 3 else "")


def _reason(assessment: Assessment, regressions: Sequence[Json], rule: GateRule) -> str:
    if regressions:
        return f"{count(len(regressions), 'regression')}: " + _named([f"{r['id']} ({r['kind']})" for r in regressions])
    if not assessment.improved:
        only_shown = rule.held_out and any(id in rule.shown for id in assessment.gains)
        return "No improvement was shown" + (" beyond the cases that the proposer saw." if only_shown else ".")
    if assessment.worse_overall:
        return "Some cases improved, but the suite as a whole did worse."
    doubts = f" Behind, but perhaps by chance: {_named(assessment.doubts)}." if assessment.doubts else ""
    return f"Improved, with no regression. Ahead in {count(len(assessment.gains), 'case')}.{doubts}"


def _passing(rows: Sequence[Json], side: str) -> int:
    return sum(2 * row[side]["passed"] > row[side]["replays"] for row in rows)


def _apart(trials: Mapping[str, Trial], rule: GateRule) -> Json:
    """The failing cases of each kind, over the screen alone: later replays go to chosen cases."""

    def total(ids: Collection[str]) -> Json:
        own = [trials[id] for id in ids if id in trials]
        before, after = ([o for t in own for o in getattr(t, side)[: rule.screen]] for side in ("before", "after"))
        return {"cases": [id for id in ids if id in trials], "before": side_of(before), "after": side_of(after)}

    return {"shown": total(rule.shown), "held_out": total(rule.held_out)}


def report(assessment: Assessment, trials: Mapping[str, Trial], rule: GateRule) -> Json:
    labels = {"regression": assessment.regressions, "behind": assessment.doubts, "ahead": assessment.gains}
    outcomes = {id: label for label, ids in labels.items() for id in ids}
    ordered = [*outcomes, *(id for id in trials if id not in outcomes)]
    rows: list[Json] = [
        {
            "id": id,
            "before": side_of(trials[id].before),
            "after": side_of(trials[id].after),
            "outcome": outcomes.get(id),
        }
        for id in ordered
    ]
    regressions = [_regression(row, trials[row["id"]]) for row in rows if row["outcome"] == "regression"]
    return {
        "passed": assessment.passed,
        "decided": True,
        "reason": _reason(assessment, regressions, rule),
        "cases": sum(any(outcome.passed is not None for outcome in trial.after) for trial in trials.values()),
        "passed_cases": _passing(rows, "after"),
        "baseline_cases": len(rows),
        "regressions": regressions,
        "doubts": assessment.doubts,
        "report": rows,
        "evidence": round(assessment.evidence, 2),
        "evidence_needed": assessment.needed,
        "worse_overall": assessment.worse_overall,
    } | (_apart(trials, rule) if rule.shown else {})


def best_row(rows: Sequence[Json]) -> Json:
    """The winner's row or, with no pass, the first that replayed anything. `max` keeps the first of equals."""

    def rank(row: Json) -> tuple[float, ...]:
        scores = [case["after"]["score"] for case in row["gate"]["report"] if case["after"]["score"] is not None]
        score = round(fmean(scores), 2) if scores else 0.0
        return row["gate"]["passed_cases"], score, -len(row["candidate"]["edits"]), len(row["proposers"])

    passes = [row for row in rows if row["gate"]["passed"]]
    return max(passes, key=rank) if passes else next((row for row in rows if row["gate"]["cases"]), rows[0])
