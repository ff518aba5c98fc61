"""Commands for causes, patterns and the state of the ledger."""

from pathlib import Path
from typing import Annotated

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count
from judgment_graph.cli.entries import DomainFilter, DomainOption
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_or_new_workspace,
    find_workspace,
    login_name,
)
from judgment_graph.cli.tables import ledger_with_progress, open_ledger, report, show_table
from judgment_graph.inbox.store import skip_damaged
from judgment_graph.workspace import FOLDER_NAME, Workspace, journal_of, ledger_files, questions_of

_PATTERN_COLUMNS = {
    "Id": "id",
    "Members": "member_count",
    "Confidence": "weighted_confidence",
    "Freshness": "freshness",
    "Status": lambda pattern: pattern.lifecycle if pattern.status == "active" and pattern.lifecycle else pattern.status,
}


def similar(
    text: Annotated[str, typer.Argument(help="A correction or a cause.")],
    domain: DomainOption = "default",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the nearest known causes, so that you can reuse their wording."""
    columns = {"Score": "score", "Entries": "count", "Cause": "cause"}
    show_table(open_ledger(workspace).similar(text, domain), columns, "No known cause is near.", as_json)


def merge(
    causes: Annotated[list[str] | None, typer.Argument(help="Two causes that are one.")] = None,
    domain: DomainOption = "default",
    undo: Annotated[str | None, typer.Option(metavar="ID", help="Undo this merge.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge two causes. With none given, list those that are likely one."""
    ledger = open_ledger(workspace)
    if undo is not None:
        ledger.unmerge(undo)
        report({"id": undo}, f"Undid {undo}", as_json)
    elif not causes:
        columns = {"Score": "score", "Cause": lambda c: c.causes[0], "Other cause": lambda c: c.causes[1]}
        show_table(ledger.merge_candidates(domain), columns, "No merge is likely.", as_json)
    elif len(causes) == 2:
        id = ledger.merge(causes[0], causes[1], domain, by=login_name())
        report({"id": id}, f"Merged. To undo it: judgment merge --undo {id}", as_json)
    else:
        raise ValueError(f"Give two causes, each in quotes, and not {len(causes)}.")


def detect(domain: DomainFilter = None, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Make or update a pattern for each cause that recurs."""
    show_table(open_ledger(workspace).detect(domain), _PATTERN_COLUMNS, "No cause has recurred often enough.", as_json)


def patterns(domain: DomainFilter = None, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the patterns, strongest first."""
    show_table(open_ledger(workspace).patterns(domain), _PATTERN_COLUMNS, "There are no patterns.", as_json)


def context(
    goal: Annotated[str | None, typer.Argument(help="A goal to rank the lessons for.")] = None,
    domain: DomainOption = "default",
    agent: Annotated[str | None, typer.Option(help="The loop's name.")] = None,
    token_budget: Annotated[int | None, typer.Option(help="By default, the config's.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what an agent will be told."""
    block = open_ledger(workspace).context(domain, agent, goal, token_budget)
    left_out = f"\n({count(block.omitted, 'item')} did not fit.)" if block.omitted else ""
    report(block, (block.text + left_out).strip() or "There are no lessons yet.", as_json)


def validate(
    strict: Annotated[bool, typer.Option("--strict", help="Warnings fail too.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every file of the ledger. Exits with 1 on an error, which suits a pre-commit hook."""
    problems = open_ledger(workspace).validate()
    errors = sum(problem.severity == "error" for problem in problems)
    summary = f"{count(errors, 'error')}, {count(len(problems) - errors, 'warning')}"
    report([vars(problem) for problem in problems], "\n".join([*map(str, problems), summary]), as_json)
    raise typer.Exit(REFUSED if errors or (strict and problems) else 0)


def status(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show what needs attention, and the command for each."""
    from judgment_graph.journal.journal import Query
    from judgment_graph.journal.lesson_use import often_broken
    from judgment_graph.ledger.status import Need, needs_attention
    from judgment_graph.runner.job import Jobs

    opened = find_workspace(workspace)
    needs = needs_attention(ledger_with_progress(opened), *ledger_files(opened))
    broken = [each.lesson.id for each in often_broken(journal_of(opened), opened.lessons)]
    needs.append(Need("broken", "lessons that keep being broken", "judgment lessons --broken", broken))
    waiting = [run.id for run in opened.refinements.awaiting_approval(None)]
    needs.append(Need("refinements", "tested edits to approve", "judgment refine list", waiting))
    asking = {request.thread_id for request in questions_of(opened).open(skip_damaged)}
    unfinished = [id for id in Jobs(opened).ids() if id not in asking]
    needs.append(Need("runs", "runs that are interrupted or at work", "judgment resume, or cancel", unfinished))
    stopped = journal_of(opened).needing_a_person(Query("interrupted"), 1000)
    needs.append(
        Need("goals", "interrupted goals", "judgment goals", [goal.id for goal in stopped if not goal.command])
    )
    lines = [f"{len(need.ids):>5}  {need.what:<44}{need.command}" for need in needs if need.ids]
    report({need.key: need.ids for need in needs}, "\n".join(lines) or "Nothing needs attention.", as_json)


def mcp(
    root: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, file_okay=False, help="A folder that the tools may reach. Repeats. By default, this project."
        ),
    ] = None,
    domain: DomainFilter = None,
    from_person: Annotated[
        bool, typer.Option("--from-person", help="A person stands behind what is captured.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve the ledger's ten tools over MCP, on standard input and output."""
    from judgment_graph.mcp_server import serve

    home = Workspace(root[0] / FOLDER_NAME) if root and not workspace else find_or_new_workspace(workspace)
    serve(home, root or ([home.path.parent] if home.path else []), domain, from_person)
