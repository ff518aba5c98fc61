"""The `judgment` command. Commands import LangChain only when they run, so the others start fast."""

from __future__ import annotations

from typing import Annotated

import typer

from judgment_graph.cli import calibrate, demo, judge, questions
from judgment_graph.cli.output import reporting_errors

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for _command in (demo.demo, questions.init, questions.inbox, questions.answer, judge.judge, calibrate.calibrate):
    app.command()(reporting_errors(_command))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"judgment {version('judgment-graph')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Check an agent's claim that it is done, and answer the questions that its loop asks.

    Exit codes: 0 done; 1 refused or not met; 2 bad usage or input; 3 no verdict.
    """


def main() -> None:
    app(prog_name="judgment")
