"""`judgment demo`: the whole loop on a scratch project."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph.cli.output import JsonOption, say, say_json


def demo(
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PROVIDER:MODEL", help="Use a real model as agent and judge. The tests run the code that it writes."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch the loop catch a cheat, stall, ask, resume and verify. Needs git, and no key."""
    from judgment_graph.cli.demo_story import tell
    from judgment_graph.repo.objects import Objects

    with tempfile.TemporaryDirectory(prefix="judgment-demo-") as folder:
        try:
            judgment: dict[str, Any] = tell(Path(folder), model, (lambda text: None) if as_json else say)
        finally:
            shutil.rmtree(Objects(Path(folder).resolve()).folder, ignore_errors=True)
    if as_json:
        say_json({"model": model or "scripted", "judgment": judgment})
    raise typer.Exit(0 if judgment["status"] == "satisfied" else REFUSED)
