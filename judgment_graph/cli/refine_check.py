"""`judgment refine check`: are the prompts worse than at a git commit?"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED, UNSETTLED
from judgment_graph._util.redaction import redact
from judgment_graph._util.text import count, one_line
from judgment_graph._util.validation import fraction
from judgment_graph.cli.output import JsonOption, say, say_json
from judgment_graph.errors import StorageError
from judgment_graph.inbox.display import side_as_text
from judgment_graph.workspace import redactor_of

if TYPE_CHECKING:
    from judgment_graph.nodes.refinement.flow import RefinementContext

_EXIT_CODES = {"not worse": 0, "worse": REFUSED, "undecided": UNSETTLED}
_LISTED = 30


def _context_of(address: str) -> "RefinementContext":
    from judgment_graph.cli.graphs import load_graph
    from judgment_graph.nodes.refinement.opening import CollectNode

    node = getattr(getattr(load_graph(address), "nodes", {}).get("collect"), "bound", None)
    if not isinstance(node, CollectNode):
        raise ValueError(f"{address} is not a refinement_graph.")
    return node.context


def _totals(found: dict[str, Any]) -> str:
    change = f"{side_as_text(found['before'])} passed at the base, and {side_as_text(found['after'])} now"
    cost = f" and {count(found['tokens'], 'token')}" if found["tokens"] else ""
    return f"Over {count(len(found['cases']), 'case')}, {change}. It took {count(found['replays'], 'replay')}{cost}."


def _differing(found: dict[str, Any]) -> list[dict[str, Any]]:
    return [case for case in found["cases"] if case["before"] != case["after"]]


def _as_text(found: dict[str, Any]) -> str:
    lines = [f"{found['result'].capitalize()}. {one_line(found['reason'], 1000)}"]
    if found["changed"]:
        lines += [f"Changed since {found['base'][:12]}: {one_line(', '.join(found['changed']), 1000)}"]
    if found["cases"]:
        lines += [_totals(found)]
    for case in _differing(found):
        change = f"{side_as_text(case['before'])} -> {side_as_text(case['after'])}"
        lines += [f"  {one_line(case['id'], 80)}: {change}  {case['outcome'] or ''}".rstrip()]
        if case["goal"]:
            lines += [f"    {case['goal']}"]
    return "\n".join(lines)


def _as_markdown(found: dict[str, Any]) -> str:
    """A replay's error, a case's id and a file's name are others' text, and stand as code."""
    from judgment_graph.journal.story import as_cell, as_code

    reason = found["reason"] if found["cases"] or not found["changed"] else as_code(found["reason"], 1000)
    lines = [f"### Prompt check: {found['result']}", "", reason]
    if found["changed"]:
        names = ", ".join(as_code(name, 200) for name in found["changed"][:_LISTED])
        lines += ["", f"Changed since {found['base'][:12]}: {names}"]
    if found["cases"]:
        lines += ["", _totals(found)]
    if differing := _differing(found):
        lines += ["", "| Case | Base | Now | |", "| --- | --- | --- | --- |"]
        for case in differing[:_LISTED]:
            cells = (
                " ".join(as_cell(text, 80) for text in (case["id"], case["goal"]) if text),
                side_as_text(case["before"]),
                side_as_text(case["after"]),
                case["outcome"] or "",
            )
            lines += [f"| {' | '.join(cells)} |"]
        if len(differing) > _LISTED:
            lines += ["", f"And {len(differing) - _LISTED:,} more that differ."]
    return "\n".join(lines)


def _failure_as_markdown(error: Exception) -> str:
    from judgment_graph.journal.story import as_code

    return f"### Prompt check: could not run\n\n{as_code(redact(str(error) or repr(error)), 1000)}"


def _compared(graph: str, base: str, margin: float, max_pairs: int) -> dict[str, Any]:
    from judgment_graph.cli.graphs import printing_to_stderr, replay_progress
    from judgment_graph.refining import checking
    from judgment_graph.refining.candidates import FileSet
    from judgment_graph.refining.not_worse import NotWorse
    from judgment_graph.refining.replays import check_cases

    with printing_to_stderr():
        context = _context_of(graph)
    settings = context.settings
    settings.require_a_gate("The check")
    check_cases(settings)
    rule = NotWorse(fraction("--margin", margin), max_pairs, settings.deterministic)
    try:
        commit = checking.commit_of(context.editable.root, base)
        old = checking.files_at(commit, context.editable)
    except StorageError as error:  # Its exit code would say "worse".
        raise ValueError(str(error)) from error
    now = FileSet.of(context.editable) if old.files else context.snapshot()
    missing = checking.missing_from(old, now, context.editable)
    with printing_to_stderr(), replay_progress() as show:

        def progress(done: int, total: int) -> None:
            show({"event": "refinement_progress", "done": done, "total": total})

        found = checking.check(settings, rule, old, now, redactor_of(context.workspace), progress, missing)
    return found | {"base": commit}


def check(
    graph: Annotated[
        str, typer.Option(metavar="MODULE:NAME", help="Your refinement_graph, with files, cases and replay.")
    ],
    base: Annotated[str, typer.Option(metavar="REF", help="The git commit to compare with, such as origin/main.")],
    margin: Annotated[float, typer.Option(help="The drop in the share of passes that must be ruled out.")] = 0.1,
    max_pairs: Annotated[int, typer.Option(min=1, max=200, help="The most replays of a case on each side.")] = 24,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment for a pull request.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Replay your cases with the prompts at a git commit and as they are now, and say whether they got worse.

    Exit codes: 0 not worse; 1 worse; 3 undecided. It edits nothing. Replays call the agent's real tools.
    """
    if markdown and as_json:
        raise ValueError("Give --markdown or --json, and not both.")
    try:
        found = _compared(graph, base, margin, max_pairs)
    except Exception as error:
        if markdown:  # CI posts what is printed, whatever the exit code.
            say(_failure_as_markdown(error))
        raise
    if as_json:
        say_json(found)
    else:
        say(_as_markdown(found) if markdown else _as_text(found))
    raise typer.Exit(_EXIT_CODES[found["result"]])
