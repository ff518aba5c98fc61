"""`judgment refine`: findings, gated edits, and deciding on them."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count, one_line, some
from judgment_graph.cli.fixes import MessageOption
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_workspace,
    login_name,
    say,
    say_json,
)
from judgment_graph.cli.refine_check import check
from judgment_graph.cli.refine_report import (
    LastOption,
    SinceOption,
    Transcripts,
    analysis_as_text,
    cases,
    report_,
    show_findings,
    since_as_iso,
    transcripts_in,
)
from judgment_graph.cli.tables import full_id, report, say_with_diffs, show_table
from judgment_graph.inbox.display import refinement_as_text
from judgment_graph.workspace import journal_of

if TYPE_CHECKING:
    from judgment_graph.refining.refinements import Refinements
    from judgment_graph.refining.run import RefinementRun

_RECENT, _WHOLE_ID, _OUTCOME_CHARS = 200, 36, 60
RunArgument = Annotated[str, typer.Argument(help="A run's id, or a part that only it has.")]
RootOption = Annotated[str | None, typer.Option(help="Where the files are, if not where they were gated.")]
ByOption = Annotated[str | None, typer.Option(help="Who decides. By default, your login name.")]


def _open(location: str | None, part: str) -> "tuple[Refinements, str]":
    store = find_workspace(location).refinements
    if store.find(part):
        return store, part
    return store, full_id(part, (run.id for run in (*store.awaiting_approval(None), *store.recent(_RECENT))), "run")


def _status(run: "RefinementRun") -> str:
    notes = {
        "nothing gated": run.status == "completed" and run.error,
        "rolled back": run.rollback,
        "half written": run.writing,
    }
    return ", ".join([run.status, *(note for note, holds in notes.items() if holds)])


def _outcome(run: "RefinementRun") -> str:
    """The start of the run's error, or of the gate's reason. `show` has the rest."""
    said = run.error or (run.gate or {}).get("reason") or ""
    return one_line(str(said).removeprefix(f"Run {run.id} has no edit to gate. "), _OUTCOME_CHARS)


def _how_to_redo(id: str) -> str:
    from judgment_graph.refining.run import command_to_gate_again

    return f"To apply its edit again, gate it first: {command_to_gate_again(id)}"


def _summary(run: "RefinementRun") -> Iterator[str]:
    yield f"Run {run.id} of {run.agent_id}: {_status(run)}, started {run.started_at}"
    if run.writing:
        command = "rollback" if run.status == "applied" else "approve"
        yield f"Its files may be half written. Finish with: judgment refine {command} {run.id[:8]}"
    for label, said in (("Decided", run.decision), ("Rolled back", run.rollback)):
        if said:
            yield one_line(f"{label} by {said['by']} at {said['at']}. {said.get('note', '')}", 1000)
    if run.analysis:
        yield from (analysis_as_text(run.analysis), *(one_line(problem, 500) for problem in run.analysis["problems"]))
    if run.error:
        yield one_line(run.error, 1000)
    else:
        yield from (f"Not gated: {one_line(text, 1000)}" for text in run.unusable)
    for row in run.candidates:
        for item in row["candidate"].get("dropped", []):
            yield one_line(f"Dropped {item['op']} in {item['file']}: {item['reason']}", 500)
        if row.get("gate") and row["candidate"] != run.candidate:
            yield one_line(f"Also gated, from {', '.join(row['proposers'])}: {row['gate'].get('reason')}", 500)
    if changed := (run.plan or {}).get("placeholders"):
        yield f"It adds or removes placeholders: {some(changed)}"
    if run.cost and run.cost.get("spent"):
        yield f"Cost: {count(run.cost['spent'], 'token')}"


def _show(run: "RefinementRun", as_json: bool) -> None:
    if as_json:
        say_json(run.model_dump())
        return
    say("\n".join(_summary(run)))
    if run.status == "no_findings" and "since" in run.window:
        say(f"Only what happened since {run.window['since']} was read. --full reads it all.")
    if run.plan:
        say_with_diffs(refinement_as_text(run.evidence | {"hidden_lines": 0}))
    else:
        show_findings(run.findings)
    if run.status == "awaiting_approval":
        say(f"\nDecide with: judgment refine approve|reject {run.id[:8]}")
    if run.rollback:
        say(f"\n{_how_to_redo(run.id)}")


def run(
    graph: Annotated[str, typer.Option(metavar="MODULE:NAME", help="Your refinement_graph.")],
    transcripts: Transcripts = None,
    again: Annotated[
        str | None, typer.Option(metavar="RUN", help="Gate this earlier run instead, even if it was rolled back.")
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A JSON object with your own `edits`, and `findings` unless some are read."),
    ] = None,
    since: SinceOption = None,
    last: LastOption = None,
    full: Annotated[bool, typer.Option("--full", help="Read what earlier runs have read, too.")] = False,
    fresh: Annotated[
        bool,
        typer.Option("--fresh", help="Discard the saved replays, and gate your --candidate even if it was rejected."),
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run your refinement graph, with progress. Replays call the agent's real tools.

    It exits with 1 if the gate passed nothing, and with 2 if no edit was fit to be gated.
    """
    import uuid

    from judgment_graph.cli.graphs import load_graph, printing_to_stderr, replay_progress
    from judgment_graph.refining.resolver import ONE_OFF
    from judgment_graph.refining.run import RefinementRun
    from judgment_graph.storage.json_files import read_json_values

    given: dict[str, Any] = {
        "transcripts": transcripts_in(transcripts) if transcripts else None,
        "run": again and (again if len(again) >= _WHOLE_ID else _open(workspace, again)[1]),
        "since": since_as_iso(since),
    }
    own = read_json_values(candidate)[0] if candidate else None
    given |= {
        "candidate": own,
        "findings": own.get("findings") if isinstance(own, dict) else None,
        "last_sessions": last,
    }
    aside = printing_to_stderr if as_json else nullcontext
    with aside():
        loaded, state = load_graph(graph), dict[str, Any]()
    if "refinement" not in loaded.channels:
        raise ValueError(f"{graph} is not a refinement_graph.")
    config = {"configurable": {"thread_id": f"{ONE_OFF}{uuid.uuid4()}"}}
    options = {"stream_mode": ["custom", "values"], "durability": "sync" if loaded.checkpointer else None}
    with aside(), replay_progress() as show:
        for mode, item in loaded.stream(given | {"full": full, "fresh": fresh}, config, **options):
            if mode == "custom":
                show(item)
            else:
                state.update(item.get("refinement") or {})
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
        "Status": _status,
        "Started": "started_at",
        "Findings": lambda run: len(run.findings),
        "Gate": _outcome,
    }
    return show_table(list(runs.values()), columns, "There are no runs.", False)


def show(id: RunArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a run: its findings, its diff, each case before and after, and how real goals have ended since."""
    from judgment_graph.refining.effect import effect_as_text, effect_of

    store, id = _open(workspace, id)
    if found := store.find(id):
        effect = effect_of(journal_of(find_workspace(workspace)), store, found)
        if as_json:
            say_json(found.model_dump() | {"effect": effect})
            return
        _show(found, False)
        if effect:
            say("\n".join(["\nReal goals, before and after it was applied:", *effect_as_text(effect)]))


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
    done = store.rollback(id, by or login_name(), message, root=root)
    report(done.model_dump(), f"Rolled back {id}. {_how_to_redo(id)}", as_json)


COMMANDS = (report_, cases, run, check, list_, show, approve, reject, rollback)
