"""`judgment diff` and `judgment restore`. They read the user's own state folder, and need no workspace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.text import count, encodable
from judgment_graph.cli.goals import warn_of_earlier_goals
from judgment_graph.cli.output import JsonOption, WorkspaceOption, say, say_json, warn
from judgment_graph.cli.tables import full_id
from judgment_graph.workspace import Workspace

if TYPE_CHECKING:
    from judgment_graph.repo.snapshots import Record, Snapshots

GoalArgument = Annotated[str, typer.Argument(help="A goal's id, or its thread, which stands for its latest goal.")]
_CHOICES = "A number, best, start, or the name under which a restore saved what it replaced."


def _goal_meant(given: str, workspace: str | None) -> "tuple[Snapshots, Record]":
    """The snapshots of the goal that an id or a thread names.

    Threads of different projects may share a name, so those of the project that we are in come first.
    """
    from judgment_graph.repo import git
    from judgment_graph.repo.snapshots import Snapshots

    places = [place.resolve() for place in (workspace and Workspace(workspace).path, Path.cwd()) if place]
    goals = sorted(Snapshots.all(), key=lambda goal: goal[1].started, reverse=True)
    near = [goal for place in places for goal in goals if place.is_relative_to(goal[1].root)]
    elsewhere = [] if near or git.following(Path.cwd()) else goals
    found = [goal for goal in goals if goal[0].id == given]
    found = found or [goal for goal in near or elsewhere if goal[1].thread_id == given]
    if len(roots := sorted({record.root for _, record in found})) > 1 and not near:
        raise ValueError(f"Thread {given!r} has goals in {' and '.join(roots[:3])}. Run this in the one you mean.")
    if not found:
        threads = sorted({record.thread_id for _, record in near if record.thread_id})
        if not given or not any(given in thread for thread in threads):
            known = f" The latest is on thread {near[0][1].thread_id or near[0][0].id}." if near else ""
            raise ValueError(
                f"No goal or thread {given!r} has snapshots here. They need `repo=` or `judgment run`.{known}"
            )
        return _goal_meant(full_id(given, threads, "thread"), workspace)
    warn_of_earlier_goals(list(dict.fromkeys(snapshots.id for snapshots, _ in found)))
    return found[0]


def _snapshot_meant(given: str | None, record: "Record") -> tuple[str, str]:
    """Its name in words, and its tree."""
    trees = {"start": record.start} | {str(number): tree for number, tree in sorted(record.attempts.items())}
    given = list(trees)[-1] if given is None else given
    trees |= {"best": record.best} if record.best else {}
    trees |= {f"saved-{number}": tree for number, tree in enumerate(record.saved, 1)}
    if given not in trees:
        raise ValueError(f"The goal has no snapshot {given!r}. It has: {', '.join(trees)}.")
    words = {"start": "the start", "best": "the best attempt"}.get(given, f"attempt {given}")
    return given if given.startswith("saved") else words, trees[given]


def diff(
    goal: GoalArgument,
    attempt: Annotated[str | None, typer.Option(metavar="N", help=f"{_CHOICES} By default, the latest.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what an attempt had changed since its goal began, as a patch."""
    snapshots, record = _goal_meant(goal, workspace)
    name, tree = _snapshot_meant(attempt, record)
    found = snapshots.diff(
        tree, since=next((s for n, s in record.starts.items() if record.attempts[n] == tree), None), budget=None
    )
    if as_json:
        say_json({"goal": snapshots.id, "folder": record.root, "attempt": name, **found._asdict()})
    elif found.patches and not typer.get_text_stream("stdout").isatty():
        typer.get_binary_stream("stdout").write(found.patches.encode("utf-8", "surrogateescape"))  # For `git apply`.
    else:
        say(f"{found.summary}\n\n{found.patches}".rstrip())


def restore(
    goal: GoalArgument,
    attempt: Annotated[str, typer.Option(metavar="N|best|start", help=_CHOICES)],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring an attempt's files back to the working tree. What they replace is saved first, so this can be undone.

    Ignored files, commits and the index stay as they are. For a step of a plan, so do files that it never changed.
    """
    from judgment_graph.repo.aside import Aside

    snapshots, record = _goal_meant(goal, workspace)
    name, tree = _snapshot_meant(attempt, record)
    done = snapshots.restore(tree, only=Aside.files_of(snapshots))
    for file in done.left:
        warn(
            f"{encodable(file)} differs, and stays as it is: it is too large, unreadable, or a folder with other files."
        )
    if as_json:
        say_json({"goal": snapshots.id, "folder": record.root, "attempt": name, **done._asdict()})
    elif done.saved is None:
        say(f"The files in {record.root} are those of {name} already.")
    else:
        say(f"Restored {name} in {record.root}: {count(len(done.changed), 'file')} changed.")
        say(f"To undo this: judgment restore {snapshots.id} --attempt {done.saved}")
