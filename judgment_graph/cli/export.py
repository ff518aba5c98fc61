"""`judgment export` and `judgment import`."""

from typing import Annotated

import typer

from judgment_graph._util.text import count
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_or_new_workspace, find_workspace, warn
from judgment_graph.cli.tables import report
from judgment_graph.workspace import Workspace, store_of

Other = Annotated[str, typer.Argument(metavar="PATH|URL", help="A folder or a postgresql:// URL.")]


def _copy(source: Workspace, target: Workspace, as_json: bool) -> None:
    from judgment_graph.cli.workspace_copy import copy_workspace
    from judgment_graph.runner.job import Jobs

    copied = copy_workspace(source, target)
    counts = ", ".join(f"{name}: {number:,}" for name, number in copied.counts.items())
    report(copied, f"Copied to {store_of(target).location} ({counts}).", as_json)
    if unfinished := len(Jobs(source).ids()):
        warn(f"{count(unfinished, 'run')} of `judgment run` can be resumed only in the first workspace.")
    for name in copied.left_behind:
        warn(f"{name} is not the workspace's own, and was not copied. Paused threads stay in their checkpointer.")


def export(target: Other, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Copy this whole workspace into a new one. Stop its workers first."""
    _copy(find_workspace(workspace), Workspace(target), as_json)


def import_(source: Other, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Copy another whole workspace into this one, which must be new or just initialised."""
    _copy(Workspace(source), find_or_new_workspace(workspace), as_json)
