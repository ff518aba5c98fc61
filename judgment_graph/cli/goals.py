"""`judgment goals` and `judgment prune`."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.moments import moment
from judgment_graph._util.text import count, one_line
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, say, say_json, warn
from judgment_graph.cli.tables import report
from judgment_graph.errors import NoSuchGoal
from judgment_graph.workspace import Workspace, journal_of, now_in

if TYPE_CHECKING:
    from judgment_graph.journal.records import GoalHead

_STYLES = {"good": "green", "bad": "red", "warn": "yellow", "info": "cyan"}
PART_OF_AN_ID, _EARLIER = 6, 10
_WHEN = "12h, 7d, yesterday, or a date"


def goal_meant(workspace: Workspace, given: str) -> "GoalHead | None":
    """Find a goal by its id or its thread, or by a part of either that only one has."""
    from judgment_graph.journal.journal import Query

    journal = journal_of(workspace)
    if (exact := journal.head(given)) or len(given) < PART_OF_AN_ID:
        return exact
    near = journal.find(Query(words=given), 200)
    names = {goal.id for goal in near if goal.id.startswith(given)}
    names |= {goal.thread_id for goal in near if goal.command and goal.thread_id and given in goal.thread_id}
    if len(names) > 1:
        raise ValueError(f"{given!r} is part of several ids, such as {' and '.join(sorted(names)[:2])}.")
    return journal.head(names.pop()) if names else None


def required_goal(workspace: Workspace, given: str) -> "GoalHead":
    """As `goal_meant`, but raise `NoSuchGoal` if there is none."""
    if (head := goal_meant(workspace, given)) is None:
        raise NoSuchGoal(f"No goal or thread {given!r} is known. `judgment goals` lists them.")
    return head


def warn_of_earlier_goals(ids: Sequence[str]) -> None:
    """Say so if a thread that was named has more goals than the one that is shown, as a plan's has. Newest first."""
    if len(ids) > 1:
        more = " and more" if len(ids) > _EARLIER + 1 else ""
        warn(f"This is the thread's latest goal, {ids[0]}. Before it came {', '.join(ids[1 : _EARLIER + 1])}{more}.")


def _show_list(summary: str, goals: "Sequence[GoalHead]", needing: int) -> None:
    """Print goals as a table. The first `needing` of them need a person."""
    from rich.console import Console
    from rich.text import Text

    from judgment_graph.journal import wording

    width = max(shutil.get_terminal_size().columns, 80) if sys.stdout.isatty() else 200
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    rows = [
        (
            g.id,
            wording.label(g),
            str(g.attempt_count),
            wording.duration(g.usage.get("seconds", 0)),
            wording.goal_cost(g),
        )
        for g in goals
    ]
    headings = ("ID", "OUTCOME", "ATTEMPTS", "TIME", "COST")
    sizes = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]

    def cells(row: Sequence[str]) -> list[str]:
        return [
            f"{cell:{'<' if at < 2 else '>'}{size}}  " for at, (cell, size) in enumerate(zip(row, sizes, strict=True))
        ]

    console.print(f"{summary}\n")
    console.print(f"{''.join(cells(headings))}GOAL", style="dim")
    for at, (goal, row) in enumerate(zip(goals, rows, strict=True)):
        if needing and at in (0, needing):
            console.print("The others" if at else "Needs a person", style="bold")
        id, outcome, *figures = cells(row)
        name = one_line(wording.name(goal), max(width - sum(sizes) - 10, 20))
        console.print(Text.assemble(id, (outcome, _STYLES.get(wording.tone(goal.status), "")), *figures, name))
        notes = [
            wording.cause(goal),
            *(f"Caveat: {caveat}" for caveat in goal.caveats[:2] if goal.status == "satisfied"),
        ]
        for note in filter(None, notes):
            console.print(f"    {one_line(note, width - 4)}", style="dim")
        if at < needing:
            console.print(f"    {wording.next_step(goal)}", style="dim")


def goals(
    goal: Annotated[str | None, typer.Argument(help="A goal's id, or its thread: tell its story.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Only those begun since: {_WHEN}.")] = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status, such as satisfied.")] = None,
    loop: Annotated[str | None, typer.Option(help="Only this loop's.")] = None,
    domain: Annotated[str | None, typer.Option(help="Only this domain's.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="List at most so many.")] = 50,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request or a CI summary.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List goals, with what needs a person first. With a goal, tell its story, attempt by attempt."""
    from judgment_graph.journal import story, wording
    from judgment_graph.journal.goals import checked_status
    from judgment_graph.journal.journal import Query

    if markdown and as_json:
        raise ValueError("Give --markdown or --json, and not both.")
    journal = journal_of(opened := find_workspace(workspace))
    if goal is not None:
        [record] = journal.whole([required_goal(opened, goal)])
        if record.thread_id and not record.id.startswith(goal):
            warn_of_earlier_goals([head.id for head in journal.on_thread(record.thread_id, _EARLIER + 2)])
        lines = story.story(record)
        return say_json(record.to_json()) if as_json else say((story.as_markdown if markdown else story.as_text)(lines))

    start = None if since is None else moment("--since", since, now_in(opened))
    query = Query(checked_status(status), loop, domain, start)
    needing, latest = journal.needing_a_person(query, limit), journal.find(query, limit + 1)
    found = list({head.id: head for head in (*needing, *latest)}.values())
    if as_json:
        return say_json([record.to_json() for record in journal.whole(found[:limit])])
    totals = journal.sum_of(query) if found else None
    summary = wording.totals_line(totals) if totals else "Many goals match." if found else "No goal matches."
    if not found and query == Query():
        summary = "No goal is recorded yet. A loop records its goals once it has this workspace."
    notes = [f"These are the first {limit:,}. --limit shows more."] if len(found) > limit else []
    if start and (older := journal.needing_a_person(replace(query, since=None, until=start), limit)):
        who = f"{count(len(older), 'goal')} still {'needs' if len(older) == 1 else 'need'} a person"
        notes += [f"From before that, {who}: see `judgment goals`."]
    if markdown:
        return say(story.table_as_markdown(" ".join([summary, *notes]), found[:limit]))
    if found:
        _show_list(summary, found[:limit], len(needing))
    return say(" ".join(["\nRead one with `judgment goals ID`." if found else summary, *notes]))


def prune(
    before: Annotated[str | None, typer.Argument(metavar="BEFORE", help=f"What ended earlier goes: {_WHEN}.")] = None,
    before_flag: Annotated[str | None, typer.Option("--before", metavar="WHEN", help="The same, as an option.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old records of finished goals, their snapshots, settled questions and locks.

    Lessons, labels and open work stay.
    """
    from judgment_graph.runner.history import drop_threads

    if (when := before or before_flag) is None or (before and before_flag):
        raise ValueError("Say once how old it must be, as in: judgment prune --before 30d")
    opened = find_workspace(workspace)
    pruned = opened.prune(moment("--before", when, now_in(opened)), dry_run=dry_run)
    if not dry_run:
        drop_threads(opened, pruned.threads)
    report(pruned, str(pruned), as_json)
