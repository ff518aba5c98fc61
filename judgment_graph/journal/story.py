"""A goal's story, attempt by attempt, as plain text or Markdown. What others wrote can pose as nothing in either."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from judgment_graph._util.text import clip, count, one_line, printable
from judgment_graph.inbox.display import CRITERION_STATES, EVIDENCE_LABELS, backticks, quoted
from judgment_graph.journal import wording
from judgment_graph.journal.records import Asked, AttemptRecord, GoalHead, GoalRecord
from judgment_graph.journal.wording import local

MARKDOWN_CHARS = 60_000
"""A comment on a pull request may have 65,536."""
_QUOTE_CHARS = 2_000


class Line(NamedTuple):
    kind: Literal["heading", "fact", "quote"]
    ours: str
    theirs: str = ""
    """Text that an agent, a tool or a person wrote."""


def _opening(goal: GoalRecord) -> Iterator[Line]:
    yield Line("heading", f"Goal {goal.id}: {wording.ending(goal.status)}")
    yield Line("quote", "Goal", goal.goal)
    yield from (Line("fact", "Criterion", criterion) for criterion in goal.criteria)
    if goal.message:
        yield Line("quote", "The user said", goal.message)
    yield Line("fact", "Why", goal.reason)
    yield from (Line("fact", "Caveat", caveat) for caveat in goal.caveats)
    if goal.waiting_until and not goal.ended:
        yield Line("fact", f"Waiting until {local(goal.waiting_until)}")
    if step := wording.next_step(goal):
        yield Line("fact", step)
    yield Line("fact", f"{count(goal.attempt_count, 'attempt')} from {local(goal.started)}: {wording.spending(goal)}")
    places = {
        "Step": goal.step,
        "Thread": goal.thread_id,
        "Loop": goal.loop,
        "Domain": goal.domain,
        "Folder": goal.folder,
        "Command": goal.command,
    }
    yield from (Line("fact", name, value) for name, value in places.items() if value)
    yield from (Line("fact", "Broken lesson" if lesson.broken else "Lesson", lesson.text) for lesson in goal.lessons)


def _attempt(goal: GoalRecord, attempt: AttemptRecord) -> Iterator[Line]:
    yield Line("heading", f"Attempt {attempt.number}: {attempt.status} ({wording.spending(goal, attempt)})")
    yield from (Line("fact", f"Before that, {turn.status}", turn.reason) for turn in attempt.earlier)
    if attempt.reply:
        yield Line("quote", "The agent said", attempt.reply)
    if attempt.tools:
        yield Line("fact", "Tools", ", ".join(tool.name + " (failed)" * tool.failed for tool in attempt.tools))
    if attempt.files:
        yield Line("fact", "Files", ", ".join(f"{path} ({how})" for path, how in attempt.files.items()))
    for check in attempt.checks:
        counts = ", ".join(f"{size} {name}" for name, size in check.get("counts", {}).items() if size)
        yield Line("fact", f"Check {check['status']}", check["name"] + (counts and f" ({counts})"))
        if check["status"] != "passed" and check["detail"].strip():
            yield Line("quote", "", check["detail"])
    verdict = attempt.verdict or {}
    yield Line("fact", "Verdict" if verdict else "Why", attempt.reason)
    for item in verdict.get("criteria", []):
        state = CRITERION_STATES[item["met"]]
        yield Line("fact", f"Criterion {state}", f"{item['criterion']} {item['reason']}")
    for key, label in EVIDENCE_LABELS.items():
        yield from (Line("fact", label, point) for point in verdict.get(key, []))
    yield from (Line("fact", f"Vote {v['status']}", f"{v['name']}: {v['reason']}") for v in verdict.get("votes", []))
    if attempt.decision:
        wait = f", after {wording.duration(attempt.wait)}" if attempt.wait else ""
        yield Line("fact", f"Decision: {attempt.decision}{wait}")
    if attempt.feedback:
        yield Line("quote", "The agent was told", attempt.feedback)


def _question(asked: Asked) -> Iterator[Line]:
    yield Line("heading", f"Question {asked.id}, {local(asked.created)}")
    yield Line("fact", "Why", asked.reason)
    if answer := asked.answer:
        yield Line("fact", f"Answered {answer.action} at {local(answer.at)}, by", answer.by or "someone unnamed")
        args = json.dumps(answer.args, ensure_ascii=False) if answer.args else None
        if said := "\n".join(filter(None, (answer.message, answer.goal, *(answer.criteria or ()), args))):
            yield Line("quote", "", said)


def in_order(goal: GoalRecord) -> list[AttemptRecord | Asked]:
    """Its attempts, each followed by the questions that it led to."""
    steps: list[AttemptRecord | Asked] = [*goal.attempts, *goal.questions]
    return sorted(steps, key=lambda step: (step.attempt, 1) if isinstance(step, Asked) else (step.number, 0))


def story(goal: GoalRecord) -> list[Line]:
    steps = (_question(step) if isinstance(step, Asked) else _attempt(goal, step) for step in in_order(goal))
    lines = [*_opening(goal), *(line for step in steps for line in step)]
    return [line for line in lines if line.theirs or line.ours not in ("Goal", "Why")]


def as_text(lines: Iterable[Line]) -> str:
    """A story as plain text, for a terminal."""

    def shown(line: Line) -> str:
        if line.kind == "quote":
            quote = quoted(clip(line.theirs, _QUOTE_CHARS), margin=4)
            return f"  {line.ours}:\n{quote}" if line.ours else quote
        said = line.ours + (line.theirs and f": {one_line(line.theirs, 1000)}")
        return f"\n{said}" if line.kind == "heading" else f"  {said}"

    return "\n".join(map(shown, lines)).strip("\n")


def as_code(text: str, limit: int) -> str:
    """The text as a Markdown code span, in which there is no markup, link or mention."""
    text = one_line(text, limit)
    pad = " " * ("`" in text)
    return text and f"{backticks(text, 1)}{pad}{text}{pad}{backticks(text, 1)}"


def _markdown(line: Line, quote_chars: int) -> str:
    if line.kind == "heading":
        return f"\n### {line.ours}\n"
    if line.kind == "fact":
        return f"- {line.ours}" + (line.theirs and f": {as_code(line.theirs, min(quote_chars, 1000))}")
    text = printable(clip(line.theirs, quote_chars)).strip("\n")
    return f"\n{line.ours and f'{line.ours}:'}\n{backticks(text, 3)}text\n{text}\n{backticks(text, 3)}\n"


def as_markdown(lines: Sequence[Line]) -> str:
    """A story as Markdown. To fit a comment, quotations are shortened, and then the middle is left out."""
    for quote_chars in (_QUOTE_CHARS, 600, 200):
        parts = [_markdown(line, quote_chars) for line in lines]
        if len("\n".join(parts)) <= MARKDOWN_CHARS:
            return "\n".join(parts).strip()
    half = len(parts) // 2
    while sum(len(part) + 1 for part in (*parts[:half], *parts[-half:])) > MARKDOWN_CHARS - 100:
        half = half * 9 // 10
    return "\n".join([*parts[:half], "\n*The middle of this story is left out.*\n", *parts[-half:]]).strip()


def as_cell(text: str, limit: int) -> str:
    """`as_code` for a table's cell. Bars are escaped, since a table is split at them before code spans are read."""
    return as_code(text.replace("\\|", "\\ |"), limit).replace("|", "\\|")


def table_as_markdown(summary: str, goals: Sequence[GoalHead]) -> str:
    rows, size = ["| Outcome | Goal | Attempts | Time | Cost | Cause or caveats | Id |", "| --- " * 7 + "|"], 0
    for shown, goal in enumerate(goals):
        if size > MARKDOWN_CHARS - 3000:
            rows.append(f"\nAnd {len(goals) - shown:,} more.")
            break
        time, why = wording.duration(goal.usage.get("seconds", 0)), wording.cause(goal) or " ".join(goal.caveats)
        name = as_cell(wording.name(goal), 100)
        cells = (wording.label(goal), name, goal.attempt_count, time, wording.goal_cost(goal), as_cell(why, 200))
        rows.append(f"| {' | '.join(map(str, cells))} | `{goal.id}` |")
        size += len(rows[-1]) + 1
    return "\n".join([summary, "", *rows]) if goals else summary
