"""The `judgment` command. Commands import LangChain only when they run, so the others start fast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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


class _ByJob(TyperGroup):
    """Lists the commands in the order of their jobs. Typer would put those that have subcommands last."""

    def list_commands(self, ctx: Any) -> list[str]:
        jobs = list(_JOBS)
        return sorted(self.commands, key=lambda name: jobs.index(vars(self.commands[name])["rich_help_panel"]))


app = typer.Typer(
    cls=_ByJob, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
_refine = typer.Typer(no_args_is_help=True, help="Find why goals fail, test prompt edits, and check them in CI.")
for _command in refine.COMMANDS:
    _refine.command(_command.__name__.rstrip("_"))(reporting_errors(_command))
_lessons = typer.Typer(invoke_without_command=True)
_lessons.callback()(reporting_errors(lessons.lessons))
for _subcommand in lessons.COMMANDS:
    _lessons.command()(reporting_errors(_subcommand))

_JOBS: dict[str, tuple[Callable[..., None] | tuple[str, typer.Typer], ...]] = {
    "Start here": (demo.demo, run.run, goals.goals, questions.inbox, questions.answer, run.resume, serve.serve),
    "Look after a goal": (patterns.status, attempts.diff, attempts.restore, questions.cancel),
    "Teach an agent": (entries.capture, ("lessons", _lessons), patterns.context, entries.forget),
    "Improve a prompt": (("refine", _refine),),
    "Measure a judge": (judge.judge, label.label, evaluate.eval_, calibrate.calibrate),
    "Find patterns in corrections": (
        *(entries.entries, entries.codify, entries.pair, entries.disprove, patterns.similar, patterns.merge),
        *(patterns.detect, patterns.patterns, entries.resolve, entries.archive),
    ),
    "Turn a pattern into a fix": (
        *(fixes.recommend, fixes.recommendations, fixes.redraft),
        *(fixes.approve, fixes.reject, fixes.apply),
    ),
    "Keep a workspace": (questions.init, patterns.validate, goals.prune, export.export, export.import_, patterns.mcp),
}
for _job, _commands in _JOBS.items():
    for _each in _commands:
        if isinstance(_each, tuple):
            app.add_typer(_each[1], name=_each[0], rich_help_panel=_job)
        else:
            app.command(_each.__name__.rstrip("_"), rich_help_panel=_job)(reporting_errors(_each))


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
