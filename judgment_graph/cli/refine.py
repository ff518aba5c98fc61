"""`judgment refine`: findings, gated edits, and deciding on them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count, one_line
from judgment_graph.cli.fixes import MessageOption
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_workspace,
    login_name,
    say,
    say_json,
    warn,
)
from judgment_graph.cli.tables import full_id, report, say_with_diffs, show_table
from judgment_graph.inbox.display import refinement_as_text
from judgment_graph.workspace import journal_of, redactor_of

if TYPE_CHECKING:
    from judgment_graph.refining.refinements import Refinements
    from judgment_graph.refining.run import RefinementRun

_RECENT, _WHOLE_ID = 200, 36
RunArgument = Annotated[str, typer.Argument(help="A run's id, or a part that only it has.")]
Transcripts = Annotated[list[str] | None, typer.Argument(help="JSON or JSON Lines files of transcripts, or -.")]
RootOption = Annotated[str | None, typer.Option(help="Where the files are, if not where they were gated.")]
ByOption = Annotated[str | None, typer.Option(help="Who decides. By default, your login name.")]
SinceOption = Annotated[str | None, typer.Option(help="Read only what happened from this ISO time on.")]
LastOption = Annotated[int | None, typer.Option(min=1, help="Read only the newest conversations.")]


def _transcripts(paths: list[str]) -> list[Any]:
    """One file among many may be a session in which nothing was said, which is no reason to stop."""
    from judgment_graph.llm.transcripts.files import readable, transcripts_in

    found: list[Any] = []
    for path in paths:
        if not (transcripts := transcripts_in(path)):
            warn(f"{path} holds no messages.")
        found += map(readable, transcripts)
    return found


def _open(location: str | None, part: str) -> "tuple[Refinements, str]":
    store = find_workspace(location).refinements
    if store.find(part):
        return store, part
    return store, full_id(part, (run.id for run in (*store.awaiting_approval(None), *store.recent(_RECENT))), "run")


def _show_findings(findings: list[dict[str, Any]]) -> None:
    columns = {
        "Count": lambda finding: finding.get("count"),
        "Key": lambda finding: finding.get("key"),
        "Detail": lambda finding: finding.get("title" if finding.get("kind") == "pattern" else "detail"),
        "Seen in": lambda finding: ", ".join(map(str, (finding.get("sessions") or [])[:2])),
    }
    show_table(findings, columns, "There are no findings.", False)


def _summary(run: "RefinementRun") -> Iterator[str]:
    yield f"Run {run.id} of {run.agent_id}: {run.status}, started {run.started_at}"
    if run.writing:
        command = "rollback" if run.status == "applied" else "approve"
        yield f"Its files may be half written. Finish with: judgment refine {command} {run.id[:8]}"
    for label, said in (("Decided", run.decision), ("Rolled back", run.rollback)):
        if said:
            yield one_line(f"{label} by {said['by']} at {said['at']}. {said.get('note', '')}", 1000)
    yield from (one_line(text, 1000) for text in filter(None, [run.error]))
    yield from (f"Not gated: {one_line(text, 1000)}" for text in ([] if run.error else run.unusable))
    for row in run.candidates:
        for item in row["candidate"].get("dropped", []):
            yield one_line(f"Dropped {item['op']} in {item['file']}: {item['reason']}", 500)
        if row.get("gate") and row["candidate"] != run.candidate:
            yield one_line(f"Also gated, from {', '.join(row['proposers'])}: {row['gate'].get('reason')}", 500)
    if run.cost and run.cost.get("spent"):
        yield f"Cost: {count(run.cost['spent'], 'token')}"


def _show(run: "RefinementRun", as_json: bool) -> None:
    if as_json:
        return say_json(run.model_dump())
    say("\n".join(_summary(run)))
    if run.status == "no_findings" and "since" in run.window:
        say(f"Only what happened since {run.window['since']} was read. --full reads it all.")
    whole = run.evidence | {"hidden_lines": 0}
    say_with_diffs(refinement_as_text(whole)) if run.plan else _show_findings(run.findings)
    if run.status == "awaiting_approval":
        say(f"\nDecide with: judgment refine approve|reject {run.id[:8]}")
    return None


def report_(
    transcripts: Transcripts = None,
    threads: Annotated[str | None, typer.Option(metavar="FILE", help="A SQLite checkpointer to read.")] = None,
    domain: Annotated[str | None, typer.Option(help="Add this domain's patterns and often broken lessons.")] = None,
    tool: Annotated[list[str] | None, typer.Option(help="A tool that the agent has. Repeats.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="Leave out ids that start so. Repeats.")] = None,
    since: SinceOption = None,
    last: LastOption = 200,
    limit: Annotated[int, typer.Option(min=1, help="How many findings to show.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank what went wrong in transcripts, threads or patterns. It calls no model, and writes nothing."""
    from dataclasses import replace

    from judgment_graph._util.redaction import redact
    from judgment_graph.journal.lesson_use import often_broken
    from judgment_graph.refining.collecting import collect
    from judgment_graph.refining.sessions import Window, read_transcripts, read_window

    if not (transcripts or threads or domain):
        raise ValueError("There is nothing to read. Give files of transcripts, --threads or --domain.")
    window = replace(read_window(since, last) or Window(), exclude=tuple(exclude or ()))
    sessions = read_transcripts(_transcripts(transcripts or [])) + (_threads(threads, window) if threads else [])
    opened = find_workspace(workspace) if domain else None
    patterns, redactor = (opened.ledger.patterns(domain), redactor_of(opened)) if opened else ([], redact)
    broken = often_broken(journal_of(opened), opened.lessons, domain) if opened else []
    found = collect(
        sessions, window, patterns=patterns, broken=broken, tools=tool, max_findings=limit, redactor=redactor
    )
    if as_json:
        return say_json(vars(found))
    say(
        f"Read {count(found.sessions, 'conversation')}." + f" Left out {count(found.excluded, 'turn')}." * bool(exclude)
    )
    return _show_findings(found.findings)


def _threads(path: str, window: Any) -> list[Any]:
    import sqlite3
    from contextlib import closing
    from pathlib import Path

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


def run(
    graph: Annotated[str, typer.Option(metavar="MODULE:NAME", help="Your refinement_graph.")],
    transcripts: Transcripts = None,
    again: Annotated[str | None, typer.Option(metavar="RUN", help="Gate this earlier run instead.")] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="FILE", help="JSON with your own edits, and findings unless some are read.")
    ] = None,
    since: SinceOption = None,
    last: LastOption = None,
    full: Annotated[bool, typer.Option("--full", help="Read what earlier runs have read, too.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Discard the saved replays.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run your refinement graph, with progress. Replays call the agent's real tools.

    It exits with 1 if the gate passed nothing.
    """
    import uuid

    from judgment_graph.cli.graphs import load_graph, replay_progress
    from judgment_graph.refining.resolver import ONE_OFF
    from judgment_graph.refining.run import RefinementRun
    from judgment_graph.storage.json_files import read_json_values

    given: dict[str, Any] = {
        "transcripts": _transcripts(transcripts) if transcripts else None,
        "run": again and (again if len(again) >= _WHOLE_ID else _open(workspace, again)[1]),
        "since": since,
    }
    own = read_json_values(candidate)[0] if candidate else None
    given |= {
        "candidate": own,
        "findings": own.get("findings") if isinstance(own, dict) else None,
        "last_sessions": last,
    }
    loaded, state = load_graph(graph), dict[str, Any]()
    if "refinement" not in loaded.channels:
        raise ValueError(f"{graph} is not a refinement_graph.")
    config = {"configurable": {"thread_id": f"{ONE_OFF}{uuid.uuid4()}"}}
    options = {"stream_mode": ["custom", "values"], "durability": "sync" if loaded.checkpointer else None}
    with replay_progress() as show:
        for mode, item in loaded.stream(given | {"full": full, "fresh": fresh}, config, **options):
            show(item) if mode == "custom" else state.update(item.get("refinement") or {})
    result = RefinementRun(**state, plan=state["diff"] and {"diff": state["diff"]})
    _show(result, as_json)
    raise typer.Exit(REFUSED if result.status == "rejected" or result.error else 0)


def list_(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    waiting: Annotated[bool, typer.Option("--waiting", help="Only those that await approval.")] = False,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first. Every run that awaits approval is listed, however old."""
    store = find_workspace(workspace).refinements
    latest = [] if waiting else store.for_agent(agent, limit) if agent else store.recent(limit)
    runs = {run.id: run for run in (*latest, *store.awaiting_approval(None)) if agent in (None, run.agent_id)}
    if as_json:
        return say_json([run.model_dump() for run in runs.values()])
    columns = {
        "Id": "id",
        "Agent": "agent_id",
        "Status": lambda run: run.status + ", rolled back" * bool(run.rollback) + ", half written" * bool(run.writing),
    }
    more = {"Started": "started_at", "Findings": lambda run: len(run.findings)}
    why = {"Gate": lambda run: run.error or (run.gate or {}).get("reason")}
    return show_table(list(runs.values()), columns | more | why, "There are no runs.", False)


def show(id: RunArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a run: its findings, its diff, and each case before and after."""
    store, id = _open(workspace, id)
    if found := store.find(id):
        _show(found, as_json)


def approve(
    id: RunArgument,
    message: MessageOption = None,
    by: ByOption = None,
    root: RootOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply a waiting run's edits, unless a file has changed since the gate."""
    store, id = _open(workspace, id)
    done = store.resolve(id, "applied", by or login_name(), message, root=root)
    report(done.model_dump(), f"Applied {id}. Undo it with: judgment refine rollback {id[:8]}", as_json)


def reject(
    id: RunArgument,
    message: MessageOption = None,
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reject a waiting run. Its edits are not proposed again without new evidence."""
    store, id = _open(workspace, id)
    report(store.resolve(id, "rejected", by or login_name(), message).model_dump(), f"Rejected {id}", as_json)


def rollback(
    id: RunArgument,
    message: MessageOption = None,
    by: ByOption = None,
    root: RootOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore all the files of an applied run, unless one has changed since."""
    store, id = _open(workspace, id)
    report(store.rollback(id, by or login_name(), message, root=root).model_dump(), f"Rolled back {id}", as_json)


COMMANDS = (report_, run, list_, show, approve, reject, rollback)
