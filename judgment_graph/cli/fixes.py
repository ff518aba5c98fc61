"""Commands for recommendations. A file that you name here is one that you allow."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph.cli.output import JsonOption, WorkspaceOption, login_name
from judgment_graph.cli.tables import full_id, open_ledger, report, show_table
from judgment_graph.inbox.display import fix_as_text

if TYPE_CHECKING:
    from judgment_graph.ledger.ledger import Ledger

FixArgument = Annotated[str, typer.Argument(help="A recommendation's id, or a part that only it has.")]
FileOption = Annotated[str | None, typer.Option(help="The file to edit, from the folder that holds .judgment/.")]
FixOption = Annotated[str | None, typer.Option(help="Your own wording of the fix.")]
MessageOption = Annotated[str | None, typer.Option("--message", "-m", help="A note.")]


def _fix_id(ledger: "Ledger", part: str) -> str:
    return full_id(part, (fix.id for fix in ledger.recommendations()), "recommendation")


def _allowing(file: str | None) -> list[str] | None:
    return None if file is None else [file]


def _show(fix: Any, as_json: bool) -> None:
    report(fix, f"Recommendation {fix.id} ({fix.state})\n{fix_as_text(vars(fix))}", as_json)


def recommend(
    pattern: Annotated[str, typer.Argument(help="A pattern's id, or a part that only it has.")],
    fix: FixOption = None,
    file: FileOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a pattern's fix, with its diff."""
    ledger = open_ledger(workspace)
    id = full_id(pattern, (known.id for known in ledger.patterns()), "pattern")
    _show(ledger.recommend(id, fix=fix, file=file, files=_allowing(file)), as_json)


def recommendations(
    id: Annotated[str | None, typer.Argument(help="Show this one.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the recommendations, or show one."""
    ledger = open_ledger(workspace)
    found = ledger.recommendations()
    if id is None:
        columns = {"Id": "id", "State": "state", "Type": "fix_action_type", "Fix": "fix"}
        return show_table(found, columns, "There are no recommendations.", as_json)
    wanted = _fix_id(ledger, id)
    return _show(next(fix for fix in found if fix.id == wanted), as_json)


def redraft(
    id: FixArgument,
    fix: FixOption = None,
    file: FileOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a recommendation's fix or file. It then needs approving again."""
    ledger = open_ledger(workspace)
    _show(ledger.redraft(_fix_id(ledger, id), fix=fix, file=file, files=_allowing(file)), as_json)


def approve(
    id: FixArgument, message: MessageOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Approve a recommendation. `judgment apply` then carries it out."""
    ledger = open_ledger(workspace)
    fix = ledger.approve(_fix_id(ledger, id), message, by=login_name())
    report(fix, f"Approved {fix.id}", as_json)


def reject(
    id: FixArgument, message: MessageOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Reject a recommendation. Its pattern stays open."""
    ledger = open_ledger(workspace)
    fix = ledger.reject(_fix_id(ledger, id), message, by=login_name())
    report(fix, f"Rejected {fix.id}", as_json)


def apply(
    id: FixArgument, file: FileOption = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Carry out an approved fix. Its file must be in the config's editable_files, or named here."""
    ledger = open_ledger(workspace)
    fix = ledger.apply(_fix_id(ledger, id), files=_allowing(file))
    report(fix, f"Applied {fix.id}", as_json)
