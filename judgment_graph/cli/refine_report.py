"""`judgment refine report` and `cases`: what went wrong in some conversations, and replay cases made from them."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import UNSETTLED
from judgment_graph._util.moments import moment
from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import count, one_line
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_or_new_workspace,
    find_workspace,
    say,
    say_json,
    warn,
)
from judgment_graph.cli.tables import show_table
from judgment_graph.workspace import Workspace, files_of, journal_of, redactor_of, store_of

if TYPE_CHECKING:
    from judgment_graph.refining.analyst import Analysis
    from judgment_graph.refining.sessions import Session, Window

Transcripts = Annotated[list[str] | None, typer.Argument(help="JSON or JSON Lines files of transcripts, or -.")]
SinceOption = Annotated[str | None, typer.Option(help="Read only from then on: 12h, yesterday or an ISO time.")]
LastOption = Annotated[int | None, typer.Option(min=1, help="Read only the newest conversations.")]
ThreadsOption = Annotated[str | None, typer.Option(metavar="FILE", help="A SQLite checkpointer to read.")]
GoalsOption = Annotated[
    str | None, typer.Option(metavar="LOOP", help="Read this loop's unverified goals in the journal.")
]
ExcludeOption = Annotated[list[str] | None, typer.Option(help="Leave out ids that start so. Repeats.")]
ModelOption = Annotated[str | None, typer.Option(help="A provider:model that reads each failed conversation, once.")]
BudgetOption = Annotated[int | None, typer.Option(min=1, help="The most that the model may use in all.")]
_EXAMPLES = 2


def transcripts_in(paths: list[str]) -> list[Any]:
    """The transcripts in these files. One in which nothing was said gets a warning, and is no reason to stop."""
    from judgment_graph.llm.transcripts import files

    found: list[Any] = []
    for path in paths:
        if not (transcripts := files.transcripts_in(path)):
            warn(f"{path} holds no messages.")
        found += map(files.readable, transcripts)
    return found


def _threads(path: str, window: "Window") -> "list[Session]":
    import sqlite3
    from contextlib import closing

    from langgraph.checkpoint.sqlite import SqliteSaver

    from judgment_graph._util import effects
    from judgment_graph.nodes.checkpoint_reader import read_threads

    try:
        address = f"{Path(path).absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
            saver = SqliteSaver(connection)
            saver.is_setup = True  # Setting up would write.
            return effects.run(read_threads(saver, window))
    except sqlite3.Error as error:
        raise ValueError(f"Cannot read {path} as a SQLite checkpointer: {error}.") from error


@dataclass(frozen=True)
class _Sources:
    """The options that say what is read."""

    transcripts: list[str] | None
    threads: str | None
    goals: str | None
    domain: str | None
    location: str | None

    @property
    def workspace(self) -> Workspace:
        """It may be dormant, unless something is to be read from it."""
        return (find_workspace if self.goals or self.domain else find_or_new_workspace)(self.location)

    @property
    def redactor(self) -> Redactor:
        return redactor_of(self.workspace)

    def sessions(self, window: "Window") -> "list[Session]":
        from judgment_graph.refining.from_journal import unverified_goals
        from judgment_graph.refining.sessions import read_transcripts

        found = read_transcripts(transcripts_in(self.transcripts or []))
        found += _threads(self.threads, window) if self.threads else []
        if self.goals:
            journal = journal_of(self.workspace)
            if self.goals not in (loops := journal.names("loop")):
                raise ValueError(
                    f"No goal has run in a loop named {self.goals!r}. The loops are: {', '.join(loops) or 'none'}."
                )
            found += unverified_goals(journal, self.goals, self.domain, window)
        return found

    def verified(self, limit: int = 20) -> "list[Session]":
        from judgment_graph.refining.from_journal import verified_goals

        if not (self.goals and limit):
            return []
        return verified_goals(journal_of(self.workspace), self.goals, self.domain, limit)

    def enforced(self, domain: str, loop: str) -> list[str]:
        """The lessons that a goal of this loop would be held to now."""
        from judgment_graph.deciding.enforcement import named
        from judgment_graph.ledger.injection import choose
        from judgment_graph.prompts import Prompts

        chosen = choose(files_of(self.workspace), Prompts(), domain, loop, (), None)
        if chosen.left_out:
            warn(f"The cases lack {count(len(chosen.left_out), 'enforced lesson')}, over the limit or unreadable.")
        return list(map(named, chosen.enforced))

    def analysed(self, sessions: "Sequence[Session]", model: str, max_tokens: int | None) -> "Analysis":
        """Have a model read the failed sessions.

        Readings are kept in the workspace or, with none, in the user's state folder.
        """
        from judgment_graph._util import effects
        from judgment_graph.cli.graphs import replay_progress
        from judgment_graph.prompts import Prompts
        from judgment_graph.refining.analyst import Analyst
        from judgment_graph.refining.memory import Tally
        from judgment_graph.refining.settings import Settings
        from judgment_graph.storage.files import state_folder

        analyst = Analyst(model, Settings(agent_id="report"), Prompts(), self.redactor)
        store = store_of(self.workspace)
        if not store.exists():
            store = store_of(Workspace(state_folder() / "analyst"))
            store.create()
        with replay_progress() as show:

            def progress(done: int, total: int) -> None:
                show({"event": "refinement_analyzing", "done": done, "total": total})

            analysis = effects.run(analyst.analyse([*sessions, *self.verified()], store, Tally(), max_tokens, progress))
        for problem in analysis.summary["problems"]:
            warn(problem)
        return analysis


def since_as_iso(since: str | None) -> str | None:
    """`--since` as an ISO time. One that is ISO already stays as it is, since here no offset means UTC."""
    from judgment_graph.ledger.values import moment_of

    return since if since is None or moment_of(since) else moment("--since", since, datetime.now(UTC)).isoformat()


def _window(since: str | None, last: int | None, exclude: list[str] | None) -> "Window":
    from judgment_graph.refining.sessions import Window, read_window

    return replace(read_window(since_as_iso(since), last) or Window(), exclude=tuple(exclude or ()))


def analysis_as_text(summary: dict[str, Any]) -> str:
    known = f", and had read {summary['known']:,} before" if summary["known"] else ""
    unread = f" {summary['unread']:,} could not be read." if summary["unread"] else ""
    if summary["known"] and not summary["read"]:
        return f"The analyst reused its reading of {count(summary['known'], 'failed conversation')}.{unread}"
    return f"The analyst read {count(summary['read'], 'failed conversation')}{known}.{unread}"


def show_findings(findings: list[dict[str, Any]]) -> None:
    """An analyst's causes come first, with their examples, and then a table of the rest."""
    causes = [finding for finding in findings if finding.get("examples")]
    for cause in causes:
        say(f"\n{cause.get('count', 1):>5}  {one_line(str(cause.get('title')), 300)}")
        for example in cause["examples"][:_EXAMPLES]:
            where = f"{example.get('session')}, turn {example.get('turn')}: {example.get('why')}"
            say(f"       {one_line(where, 600)}")
            for quote in example.get("quotes") or ():
                say(f"         | {one_line(str(quote), 300)}")
    columns = {
        "Count": lambda finding: finding.get("count"),
        "Key": lambda finding: finding.get("key"),
        "Detail": lambda finding: finding.get("title" if finding.get("kind") == "pattern" else "detail"),
        "Seen in": lambda finding: ", ".join(map(str, (finding.get("sessions") or [])[:2])),
    }
    if (others := [finding for finding in findings if finding not in causes]) and causes:
        say()
    if others or not causes:
        show_table(others, columns, "There are no findings.", False)


def report_(
    transcripts: Transcripts = None,
    threads: ThreadsOption = None,
    goals: GoalsOption = None,
    domain: Annotated[str | None, typer.Option(help="Add this domain's patterns and often broken lessons.")] = None,
    model: ModelOption = None,
    max_tokens: BudgetOption = None,
    tool: Annotated[list[str] | None, typer.Option(help="A tool that the agent has. Repeats.")] = None,
    exclude: ExcludeOption = None,
    since: SinceOption = None,
    last: LastOption = 200,
    limit: Annotated[int, typer.Option(min=1, help="How many findings to show.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank what went wrong in transcripts, threads, goals or patterns. With --model, find out why.

    Without that it calls no model, and writes nothing. It exits with 3 if the model left a conversation unread.
    """
    from judgment_graph.journal.lesson_use import often_broken
    from judgment_graph.refining.collecting import collect, within

    if not (transcripts or threads or goals or domain):
        raise ValueError("There is nothing to read. Give files of transcripts, --threads, --goals or --domain.")
    sources, window = _Sources(transcripts, threads, goals, domain, workspace), _window(since, last, exclude)
    sessions = sources.sessions(window)
    options: dict[str, Any] = {"tools": tool, "max_findings": limit, "redactor": sources.redactor}
    if goals or domain:
        opened = sources.workspace
        options["patterns"] = [p for p in opened.ledger.patterns(domain) if domain or p.is_about(goals)]
        options["broken"] = often_broken(journal_of(opened), opened.lessons, domain, goals)
    analysis = sources.analysed(within(sessions, window)[0], model, max_tokens) if model else None
    if analysis:
        options |= {"causes": analysis.causes, "explained": analysis.readings}
    found = collect(sessions, window, **options)
    if as_json:
        say_json(vars(found) | ({"analysis": analysis.summary, "cost": analysis.cost} if analysis else {}))
    else:
        summary = f"Read {count(found.sessions, 'conversation')}."
        if exclude:
            summary += f" Left out {count(found.excluded, 'turn')}."
        if analysis:
            summary += f" {analysis_as_text(analysis.summary)} It took {count(analysis.cost['spent'], 'token')}."
        say(summary)
        show_findings(found.findings)
    raise typer.Exit(UNSETTLED if analysis and analysis.summary["unread"] else 0)


def _add_lines(path: Path, lines: list[str]) -> None:
    """Append to a file of JSON Lines, in its own encoding and line ends."""
    from judgment_graph.storage.files import decode_text, replace_file

    content = path.read_bytes() if path.exists() else b""
    text, encoding = decode_text(content)
    if text.lstrip().startswith("["):
        raise ValueError(f"{path} holds a JSON list, and cases are added only to JSON Lines. Name another file.")
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = newline if text and not text.endswith("\n") else ""
    added = gap + "".join(line + newline for line in lines)
    replace_file(path.resolve(), content + added.encode(encoding.removesuffix("-sig"), "replace"))


def cases(
    transcripts: Transcripts = None,
    threads: ThreadsOption = None,
    goals: GoalsOption = None,
    domain: Annotated[str | None, typer.Option(help="With --goals: only this domain's.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Add to this file. By default, print them.")
    ] = None,
    passing: Annotated[
        int, typer.Option(min=0, help="Also take so many that went well, to guard against regressions.")
    ] = 0,
    model: ModelOption = None,
    max_tokens: BudgetOption = None,
    exclude: ExcludeOption = None,
    since: SinceOption = None,
    last: LastOption = 200,
    workspace: WorkspaceOption = None,
) -> None:
    """Turn failed goals or transcripts into replay cases, as JSON Lines for `cases=`. Read them before you commit them.

    With --model, a transcript is cut where the model found that it went wrong. The cases in --output stay as they are.
    """
    from itertools import islice

    from judgment_graph.refining.case_files import new_cases
    from judgment_graph.refining.collecting import within
    from judgment_graph.refining.readings import sorted_out
    from judgment_graph.storage.json_files import read_json_items

    if not (transcripts or threads or goals):
        raise ValueError("There is nothing to read. Give files of transcripts, --threads or --goals.")
    known = read_json_items(str(output)) if output and output.exists() and output.read_bytes().strip() else []
    if not all(isinstance(case, dict) and "id" in case for case in known):
        raise ValueError(f"{output} is not a file of cases: each needs an id. Name another file.")
    sources, window = _Sources(transcripts, threads, goals, domain, workspace), _window(since, last, exclude)
    sessions, _ = within(sources.sessions(window), window)
    if len(sessions) == window.limit:
        warn(f"Only the last {window.limit:,} conversations are read. For more, raise --last.")
    failed, went_well = sorted_out(sessions, ())
    readings = sources.analysed(sessions, model, max_tokens).readings if model else {}
    cases_from = partial(new_cases, redactor=sources.redactor, enforced=cache(sources.enforced))
    new = list(cases_from(failed, readings, known))
    successes = [*sources.verified(5 * passing), *went_well]
    good = list(islice(cases_from(successes, {}, [*known, *new]), passing))
    lines = [json.dumps(case, ensure_ascii=False) for case in (*new, *good)]
    if output is None:
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode("utf-8", "replace"))
    elif lines:
        _add_lines(output, lines)
    made = f"Made {count(len(new), 'case')} from {count(len(failed), 'failure')}"
    if passing:
        made += f", and {len(good):,} that went well"
    if output and lines:
        made += f", in {output}"
    advice = " The gate also needs cases that pass: add some with --passing." if new and not (passing or known) else ""
    if len(new) < len(failed):
        advice = f" A failure is left out if another case has its id or asks the same.{advice}"
    (say if output else warn)(f"{made}.{advice}")
