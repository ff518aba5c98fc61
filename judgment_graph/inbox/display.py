"""A question as plain text: enough to answer it without opening a log."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

from judgment_graph._util.text import count, one_line, printable
from judgment_graph.inbox.edit_notes import edit_note, visible
from judgment_graph.inbox.request import Request

CRITERION_STATES = {True: "met", False: "not met", None: "not judged"}
EVIDENCE_LABELS = {"deny_evidence": "Against", "affirm_evidence": "In favour"}


def quoted(text: str, margin: int = 2) -> str:
    """The text with a bar on every line, so that what an agent wrote cannot pass for one of our headings."""
    return indent(printable(text).strip(), " " * margin + "| ", lambda _: True)


def backticks(text: str, least: int) -> str:
    """A Markdown fence that nothing in the text can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def as_dollars(cost: float) -> str:
    return "under $0.0001" if cost < 0.0001 else f"${cost:,.{2 if cost >= 1 else 4}f}"


def caveat_as_text(caveat: str) -> str:
    return f"Caveat: {one_line(caveat, 500)}"


def _edit_lines(edit: Mapping[str, Any]) -> list[str]:
    note = one_line(edit_note(edit), 1000)
    return [f"Edit:\n{quoted(visible(str(edit['diff'])))}", *([note] if note else [])]


def fix_as_text(fix: Mapping[str, Any]) -> str:
    kind = " ".join(filter(None, (fix.get("fix_action_type"), fix.get("capability_subtype"))))
    facts = {"Cause": "diagnosed_cause", "Reach": "blast_radius_estimate", "To undo": "rollback_plan"}
    lines = [f"{label}: {one_line(str(fix[key]), 500)}" for label, key in facts.items() if fix.get(key)]
    lines += [f"Fix ({one_line(kind, 100)}):\n{quoted(str(fix.get('fix')))}"]
    lines += [one_line(f"Pattern {id}: {fate}", 300) for id, fate in (fix.get("reassessment") or {}).items()]
    if fix.get("diff"):
        lines += _edit_lines(fix)
    elif fix.get("file"):
        lines += ["The file has this fix already, so it was not enough. Give another with an edit."]
    elif fix.get("draft_recipe_yaml"):
        lines += ["No file is chosen yet. Name one with an edit, or it cannot be applied."]
    return "\n".join(lines)


def side_as_text(side: Mapping[str, Any]) -> str:
    """One case's replays before or after an edit."""
    score = "" if side["score"] is None else f", score {side['score']:.2f}"
    return f"{side['passed']}/{side['replays']}{score}"


def kinds_as_text(gate: Mapping[str, Any]) -> Iterator[str]:
    """How an edit did on the failing cases that its proposer saw, and on those that were kept from it."""
    if "shown" not in gate:
        return
    for key, label in (("shown", "shown to the proposer"), ("held_out", "kept from it")):
        if cases := gate[key]["cases"]:
            change = f"{side_as_text(gate[key]['before'])} before, {side_as_text(gate[key]['after'])} after"
            yield f"{count(len(cases), 'failing case')} {label}: {change}."
        elif key == "held_out":
            yield "Too few cases fail to keep any from it, so the gain may be only on those that it saw."


def kind_of(case_id: str, gate: Mapping[str, Any]) -> str:
    labels = (("shown", " (shown)"), ("held_out", " (held out)"))
    return next((label for key, label in labels if key in gate and case_id in gate[key]["cases"]), "")


def refinement_as_text(run: Mapping[str, Any]) -> str:
    gate = run["gate"]
    lines = [one_line(f"Finding ({count(f['count'], 'time')}): {f['title']}", 300) for f in run["findings"]]
    lines += [f"Rationale:\n{quoted(run['rationale'])}"] if run["rationale"].strip() else []
    lines += [*_edit_lines(run), f"Gate: {one_line(gate['reason'], 1000)}"]
    lines += [*kinds_as_text(gate), "Passes in each case, before and after:"]
    for case in gate["report"]:
        change = f"{side_as_text(case['before'])} -> {side_as_text(case['after'])}"
        lines += [
            f"  {one_line(case['id'], 80)}: {change}  {case['outcome'] or ''}".rstrip() + kind_of(case["id"], gate)
        ]
    return "\n".join(lines)


def _lines(request: Request) -> Iterator[str]:
    yield f"Why we ask: {one_line(request.reason, 2000)}"
    yield f"Urgency: {request.urgency}"
    if request.deadline:
        yield f"With no answer by {request.deadline:%Y-%m-%d %H:%M} UTC: {request.on_deadline}"
    if request.refinement is not None:
        yield refinement_as_text(request.refinement)
        return
    if request.recommendation is not None:
        yield fix_as_text(request.recommendation)
        return
    if request.conversation:
        yield "The conversation:"
    for message in request.conversation:
        yield f"  {message['role'].capitalize()}:\n{quoted(message['text'])}"
    if call := request.tool_call:
        arguments = json.dumps(call["args"], ensure_ascii=False, indent=2)
        yield f"The call to {one_line(call['name'], 200)}:\n{quoted(visible(arguments))}"
    else:
        yield f"Goal:\n{quoted(request.goal)}"
    yield from map(caveat_as_text, request.caveats)
    verdict = request.verdict or {}
    answers = {item.get("criterion"): item.get("met") for item in verdict.get("criteria", [])}
    for criterion in request.criteria:
        yield f"Criterion ({CRITERION_STATES[answers.get(criterion)]}): {one_line(criterion, 500)}"
    for item in request.broken_lessons:
        yield f"Broken: {one_line(str(item.get('criterion')), 2000)}"
        yield from [quoted(item["reason"])] if item.get("reason") else []
        yield f"  If the lesson is wrong: judgment lessons retire {one_line(str(item['lesson']), 250)}"
    for check in request.failed_checks:
        yield f"Check {one_line(str(check.get('name')), 200)!r}: {check.get('status')}"
        if detail := check.get("detail"):
            yield quoted(str(detail))
    for check in verdict.get("checks", []):
        if check.get("counts") and check.get("status") == "passed":
            yield f"Check {one_line(str(check.get('name')), 200)!r}: {one_line(str(check.get('detail')), 200)}"
    for key, label in EVIDENCE_LABELS.items():
        yield from (f"{label}: {one_line(str(point), 500)}" for point in verdict.get(key, []))
    for vote in verdict.get("votes", []):
        yield one_line(
            f"Vote of {vote.get('name')} (weight {vote.get('weight')}): {vote.get('status')}. {vote.get('reason')}", 400
        )
    if request.history:
        yield "Last attempts:"
    for entry in request.history:
        yield f"  {entry.get('attempt')}. {entry.get('status')}: {one_line(str(entry.get('reason')), 200)}"
    if (best := request.best) and best.get("passed"):
        yield f"Best attempt: {best.get('attempt')}, which passed {best['passed']} of {best.get('total')}"
    for name, text in request.evidence.items():
        yield f"The work, {one_line(name, 200)}:\n{quoted(text)}"
    for draft in request.drafts or ():
        yield f"Draft {draft['attempt']}, not sent:\n{quoted(draft['text'])}"
        yield f"  Its verdict is {draft['status']}: {one_line(draft['reason'], 2000)}"
    if request.last_reply and not request.drafts and request.last_reply not in request.evidence.values():
        yield f"The agent's last words:\n{quoted(request.last_reply)}"
    if request.drafts is not None:
        accepting = "accept sends the last draft, " * ("accept" in request.actions)
        yield f"Nothing has been sent: {accepting}reply sends your own words, and skip or abort sends the fallback."
    if "allow" in request.actions:
        yield "If a change to the tests or the protected files is right, or is yours, answer allow."


def as_text(request: Request) -> str:
    return "\n".join(_lines(request))
