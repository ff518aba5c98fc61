"""`judgment lessons`: find what agents are told, and enforce, reword, retire or restore it."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.text import count, one_line
from judgment_graph.cli.entries import ByOption, DomainFilter, entry_id
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, login_name, say
from judgment_graph.cli.tables import full_id, ledger_with_progress, report, show_table
from judgment_graph.inbox.display import quoted
from judgment_graph.workspace import Workspace, journal_of

if TYPE_CHECKING:
    from judgment_graph.ledger.lessons import Lesson

IdArgument = Annotated[str, typer.Argument(help="A lesson's id, or a part that only it has.")]
AnyIdArgument = Annotated[str, typer.Argument(help="A lesson's or a pattern's id, or a part that only it has.")]
StatusOption = Annotated[str, typer.Option(help="live, enforced, retired or all.")]
LimitOption = Annotated[int, typer.Option(min=1, help="List at most so many.")]
_GOALS = 10


def _short(id: str) -> str:
    """The random part, which is enough to name it."""
    return found[1] if (found := re.search(r"_([0-9a-f]{8,12})_correction$", id)) else id


def _standing(lesson: "Lesson") -> str:
    return "replaced" if lesson.replaced_by else "retired" if lesson.retired else "enforced" if lesson.enforced else ""


def _show_list(found: "Sequence[Lesson]", limit: int, empty: str, as_json: bool) -> None:
    columns = {
        "Id": lambda lesson: _short(lesson.id),
        "Given": lambda lesson: lesson.created[:10],
        "For": lambda lesson: "/".join(filter(None, (lesson.domain, lesson.agent))),
        "Told": "told",
        "Broken": "broken",
        "Lesson": lambda lesson: f"[{standing}] {lesson.text}" if (standing := _standing(lesson)) else lesson.text,
    }
    show_table(found[:limit], columns, empty, as_json)
    if len(found) > limit and not as_json:
        say("There are more: raise --limit, or use `judgment lessons search WORDS`.")


def _opened(location: str | None, part: str, *, or_pattern: bool = False) -> tuple[Workspace, str]:
    ledger = ledger_with_progress(workspace := find_workspace(location))
    if not or_pattern:
        return workspace, entry_id(ledger, part)
    ids = [*(entry.id for entry in ledger.entries()), *(pattern.id for pattern in ledger.patterns())]
    return workspace, full_id(part, ids, "lesson")


def lessons(
    context: typer.Context,
    domain: DomainFilter = None,
    status: StatusOption = "live",
    broken: Annotated[bool, typer.Option("--broken", help="Only those that keep being broken.")] = False,
    limit: LimitOption = 50,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the lessons, with how often each was told and broken. Or search, enforce, reword, retire or restore one."""
    from judgment_graph.journal.lesson_use import often_broken

    if context.invoked_subcommand:
        sources = (context.get_parameter_source(name) for name in context.params)
        if any(source and source.name == "COMMANDLINE" for source in sources):
            raise ValueError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    ledger_with_progress(opened := find_workspace(workspace))
    if broken:
        found = [each.lesson for each in often_broken(journal_of(opened), opened.lessons, domain)]
    else:
        found = opened.lessons.list(domain, None, None if status == "all" else status, limit + 1)
    _show_list(found, limit, "No lesson keeps being broken." if broken else "There are no such lessons.", as_json)


def search(
    words: Annotated[list[str], typer.Argument(help="What it is about, or who gave it.")],
    domain: DomainFilter = None,
    status: StatusOption = "all",
    limit: LimitOption = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find lessons by their words, the best match first."""
    ledger_with_progress(opened := find_workspace(workspace))
    found = opened.lessons.list(domain, " ".join(words), None if status == "all" else status, limit + 1)
    _show_list(found, limit, "No lesson matches.", as_json)


def show(id: IdArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a lesson, and the latest goals in which it was told and broken."""
    from judgment_graph.journal import wording
    from judgment_graph.journal.lesson_use import goals_of

    opened, id = _opened(workspace, id)
    lesson, journal = opened.lessons.get(id), journal_of(opened)
    goals = {"broken": goals_of(journal, lesson, _GOALS, broken=True), "told": goals_of(journal, lesson, _GOALS)}
    facts = {
        "Given": lesson.created[:10] + (f" by {lesson.by}" if lesson.by else ""),
        "For": f"the loop {lesson.agent} in {lesson.domain}" if lesson.agent else f"every loop in {lesson.domain}",
        "In answer to the goal": lesson.goal,
        "Said": count(len(lesson.ids), "time") if lesson.ids[1:] else None,
        "Status": f"replaced by {lesson.replaced_by}" if lesson.replaced_by else _standing(lesson) or "live",
    }
    lines = [lesson.id, quoted(lesson.text), *(f"{key}: {one_line(text, 300)}" for key, text in facts.items() if text)]
    for how, heads in goals.items():
        lines += [f"\n{how.capitalize()} in {count(getattr(lesson, how), 'goal')}{':' if heads else '.'}"]
        lines += [f"  judgment goals {g.id}   {wording.label(g)}: {one_line(wording.name(g), 80)}" for g in heads]
    ids = {f"{how}_in": [goal.id for goal in heads] for how, heads in goals.items()}
    report(asdict(lesson) | ids, "\n".join(lines), as_json)


def enforce(
    id: IdArgument,
    off: Annotated[bool, typer.Option("--off", help="Make it an ordinary lesson again.")] = False,
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have the judge hold every goal in a lesson's scope to it."""
    opened, id = _opened(workspace, id)
    lesson = opened.lessons.enforce(id, not off, by=by or login_name())
    report(lesson, f"{'No longer enforced' if off else 'Enforced'}: {one_line(lesson.text, 200)}", as_json)


def reword(
    id: IdArgument,
    text: Annotated[str, typer.Argument(help="What agents are to be told instead.")],
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a lesson with new words, for the same agents and enforced if it was."""
    opened, id = _opened(workspace, id)
    lesson = opened.lessons.reword(id, text, by=by or login_name())
    report(lesson, f"Reworded as {lesson.id}", as_json)


def retire(
    id: AnyIdArgument,
    new: Annotated[str | None, typer.Option("--for", metavar="ID", help="The lesson that takes its place.")] = None,
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a lesson or a pattern back. It is kept, and no longer told. `judgment forget` erases one."""
    opened, id = _opened(workspace, id, or_pattern=True)
    opened.lessons.retire(id, replaced_by=new and entry_id(opened.ledger, new), by=by or login_name())
    report({"id": id}, f"Retired. To undo it: judgment lessons restore {_short(id)}", as_json)


def restore(
    id: AnyIdArgument, by: ByOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Bring back a lesson or a pattern that was retired or replaced. What replaced it stays too."""
    opened, id = _opened(workspace, id, or_pattern=True)
    opened.lessons.restore(id, by=by or login_name())
    report({"id": id}, f"Restored {id}", as_json)


COMMANDS = (search, show, enforce, reword, retire, restore)
