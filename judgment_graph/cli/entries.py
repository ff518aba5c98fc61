"""Commands for corrections and pairs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph.cli.offers import loop_meant, offer_to_replace
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, login_name, warn
from judgment_graph.cli.tables import full_id, ledger_with_progress, open_ledger, report, show_table

if TYPE_CHECKING:
    from judgment_graph.ledger.ledger import Ledger

DomainOption = Annotated[str, typer.Option("--domain", "-d", help="The kind of work.")]
DomainFilter = Annotated[str | None, typer.Option("--domain", "-d", help="Only this domain.")]
EntryArgument = Annotated[str, typer.Argument(help="An entry's id, or a part that only it has.")]
ByOption = Annotated[str | None, typer.Option(help="Who says so. By default, your login name.")]
DepthOption = Annotated[str | None, typer.Option(help="Your depth here: expert, practitioner, adjacent or novice.")]


def entry_id(ledger: "Ledger", part: str) -> str:
    return full_id(part, (entry.id for entry in ledger.entries()), "entry")


def capture(
    text: Annotated[str, typer.Argument(help="What was wrong, or what to do instead.")],
    domain: DomainOption = "default",
    source: Annotated[
        str, typer.Option(help="author_intuition, audience, peer_review, automated_test or runtime.")
    ] = "author_intuition",
    depth: DepthOption = None,
    agent: Annotated[str | None, typer.Option(help="The only agent that it is for.")] = None,
    tool: Annotated[str | None, typer.Option(help="The tool that the mistake came from.")] = None,
    enforce: Annotated[bool, typer.Option("--enforce", help="Have the judge hold later goals to it.")] = False,
    replaces: Annotated[str | None, typer.Option(metavar="ID", help="A lesson that it supersedes.")] = None,
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a correction. The next related goal starts out knowing it."""
    ledger = ledger_with_progress(opened := find_workspace(workspace))
    old = None if replaces is None else ledger.get(entry_id(ledger, replaces))
    about: dict[str, Any] = {"agent": agent and loop_meant(opened, agent, as_json), "originated_from_tool": tool}
    entry = ledger.capture(
        text, domain, source, depth, enforce=enforce, replaces=old.id if old else None, by=by or login_name(), **about
    )
    report(entry, f"Captured {entry.id}" + (f", in place of {old.id}" if old else ""), as_json)
    if old and old.enforced and not enforce:
        warn(f"The old lesson was enforced, and this one is not. To change that: judgment lessons enforce {entry.id}")
    if entry.is_lesson and not (old or as_json):
        offer_to_replace(opened, entry.id, entry.by)


def entries(
    domain: DomainFilter = None,
    state: Annotated[str | None, typer.Option(help="raw, codified, paired, resolved or archived.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List corrections and pairs."""
    columns: dict[str, Any] = {
        "Id": "id",
        "State": lambda entry: f"{entry.state}, retired" if entry.retired else entry.state,
        "Domain": "domain",
        "Cause": "cause",
        "Text": lambda entry: entry.raw_correction or "; ".join(entry.hypotheses),
    }
    show_table(open_ledger(workspace).entries(domain, state), columns, "There are no entries.", as_json)


def codify(
    id: EntryArgument,
    expected: Annotated[str | None, typer.Option(help="What should have happened.")] = None,
    cause: Annotated[str | None, typer.Option(help="Why it did not, in one general line.")] = None,
    fix: Annotated[str | None, typer.Option(help="What would prevent it.")] = None,
    via: Annotated[str, typer.Option(help="How it was noticed.")] = "user_review",
    fix_type: Annotated[
        str, typer.Option("--type", help="prompt_patch, intent_revision, capability_addition or domain_reassessment.")
    ] = "prompt_patch",
    subtype: Annotated[str | None, typer.Option(help="For capability_addition: build, buy, hire or partner.")] = None,
    depth: DepthOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save an entry's five fields. With none given, print the prompt that asks for them."""
    ledger = open_ledger(workspace)
    id = entry_id(ledger, id)
    if expected is None and cause is None and fix is None:
        prompt = ledger.codify_prompt(id)
        return report({"id": id, "prompt": prompt}, prompt, as_json)
    said = {"expected_result": expected, "detected_via": via, "diagnosed_cause": cause, "proposed_fix": fix}
    entry = ledger.codify(
        id, by=login_name(), depth=depth, fix_action_type=fix_type, capability_subtype=subtype, **said
    )
    return report(entry, f"Codified {entry.id}", as_json)


def pair(
    run_a: Annotated[str, typer.Argument(help="A reference to one run.")],
    run_b: Annotated[str, typer.Argument(help="A reference to the other.")],
    difference: Annotated[list[str], typer.Option(help="How they differ. Repeats.")],
    hypothesis: Annotated[str, typer.Option(help="Why you think that they do.")],
    rival: Annotated[list[str], typer.Option(help="What else could explain it. Repeats.")],
    domain: DomainOption = "default",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two real runs. Then codify the pair with its working cause."""
    hypotheses = [{"hypothesis": hypothesis, "competing_hypotheses": rival}]
    entry = open_ledger(workspace).pair(domain, run_a, run_b, difference, hypotheses)
    report(entry, f"Paired {entry.id}", as_json)


def disprove(id: EntryArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Mark a pair's hypotheses as rejected."""
    ledger = open_ledger(workspace)
    entry = ledger.reject_pair(entry_id(ledger, id))
    report(entry, f"Rejected {entry.id}", as_json)


def resolve(
    id: EntryArgument,
    outcome: Annotated[str, typer.Argument(help="How it ended.")],
    held: Annotated[bool | None, typer.Option("--held/--failed", help="Whether the fix held.")] = None,
    fix: Annotated[str | None, typer.Option(help="The fix that was applied.")] = None,
    fixed_by_tool: Annotated[str | None, typer.Option(help="The tool that removed the cause.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Close an entry. With --failed, its fix is ruled out."""
    ledger = open_ledger(workspace)
    entry = ledger.resolve(entry_id(ledger, id), outcome, held, fix, fixed_by_tool=fixed_by_tool)
    report(entry, f"Resolved {entry.id}", as_json)


def archive(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Archive the entries that were resolved long enough ago."""
    show_table(open_ledger(workspace).archive(), {"Archived": "id"}, "Nothing is due.", as_json)


def forget(id: EntryArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Erase an entry and what was derived from it. Git history and applied edits stay."""
    ledger = open_ledger(workspace)
    show_table(ledger.forget(entry_id(ledger, id)), {"Erased": str}, "", as_json)
