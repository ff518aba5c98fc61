"""The `judgment` command. Commands import LangChain only when they run, so the others start fast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import typer

from judgment_graph.cli import (
    attempts,
    calibrate,
    demo,
    entries,
    evaluate,
    export,
    fixes,
    goals,
    judge,
    label,
    lessons,
    patterns,
    questions,
    refine,
    run,
    serve,
)
from judgment_graph.cli.output import reporting_errors

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Start here": (demo.demo, run.run, run.resume, goals.goals, serve.serve, questions.init, patterns.status),
    "Attempts": (attempts.diff, attempts.restore),
    "Questions": (questions.inbox, questions.answer, questions.cancel),
    "Judges": (judge.judge, label.label, evaluate.eval_, calibrate.calibrate),
    "Corrections": (
        *(entries.capture, entries.entries, entries.codify, entries.pair, entries.disprove),
        *(entries.resolve, entries.archive, entries.forget),
    ),
    "Lessons": (
        patterns.similar,
        patterns.merge,
        patterns.detect,
        patterns.patterns,
        patterns.context,
        patterns.validate,
        patterns.mcp,
    ),
    "Fixes": (fixes.recommend, fixes.recommendations, fixes.redraft, fixes.approve, fixes.reject, fixes.apply),
    "Keeping a workspace": (goals.prune, export.export, export.import_),
}
for _section, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_section)(reporting_errors(_command))
_refine = typer.Typer(no_args_is_help=True, help="Find faults, test edits by replay, and approve or undo them.")
for _command in refine.COMMANDS:
    _refine.command(_command.__name__.rstrip("_"))(reporting_errors(_command))
_lessons = typer.Typer(invoke_without_command=True)
_lessons.callback()(reporting_errors(lessons.lessons))
for _command in lessons.COMMANDS:
    _lessons.command()(reporting_errors(_command))
app.add_typer(_lessons, name="lessons", rich_help_panel="Lessons")
app.add_typer(_refine, name="refine", rich_help_panel="Fixes")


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

    Exit codes: 0 done; 1 refused or not met; 2 bad usage or input; 3 waiting for a person, or no verdict.
    """


def main() -> None:
    app(prog_name="judgment")
