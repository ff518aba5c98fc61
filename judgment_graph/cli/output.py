"""What all commands share: options, printing, and errors as exit codes."""

from __future__ import annotations

import functools
import getpass
import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from judgment_graph._util.exit_codes import BAD_INPUT, REFUSED
from judgment_graph._util.text import printable
from judgment_graph.errors import JudgmentError, NotInitialized, VerdictParseError
from judgment_graph.workspace import FOLDER_NAME, Workspace

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
WorkspaceOption = Annotated[
    str | None,
    typer.Option(
        "--workspace",
        envvar="JUDGMENT_WORKSPACE",
        metavar="PATH|URL",
        help="A folder or a postgresql:// URL. By default, the nearest .judgment/ in this folder or above it.",
    ),
]


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(f"judgment: {printable(text)}", file=sys.stderr)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def find_workspace(location: str | None) -> Workspace:
    if location is not None:
        return Workspace(location)
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FOLDER_NAME).is_dir():
            return Workspace(folder / FOLDER_NAME)
    raise NotInitialized(f"There is no {FOLDER_NAME}/ in {here} or above it. Run `judgment init`.")


def find_or_new_workspace(location: str | None) -> Workspace:
    """As `find_workspace`, but with none to be found, return one in this folder that is not created yet."""
    try:
        return find_workspace(location)
    except NotInitialized:
        return Workspace()


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that an expected error becomes one line and an exit code."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # An agent's text must print on any terminal.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            command(**options)
        except (JudgmentError, ValueError, ImportError) as error:
            warn(str(error))
            if options.get("as_json"):
                say_json({"error": type(error).__name__, "message": str(error)})
            refused = isinstance(error, JudgmentError) and not isinstance(error, NotInitialized | VerdictParseError)
            raise typer.Exit(REFUSED if refused else BAD_INPUT) from None

    return run
