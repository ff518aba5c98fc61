"""`judgment label`: a person's word on one attempt, or on one after another."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.text import count, one_line
from judgment_graph.cli.entries import ByOption
from judgment_graph.cli.goals import required_goal
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, login_name, say
from judgment_graph.cli.tables import report
from judgment_graph.inbox.display import quoted
from judgment_graph.workspace import Workspace, journal_of

if TYPE_CHECKING:
    from judgment_graph.journal.labelling import Offer

_WORDS = dict.fromkeys(("met", "yes", "y"), True) | dict.fromkeys(("unmet", "not-met", "no", "n"), False)


def _show(offer: "Offer") -> None:
    from judgment_graph.journal.blind import passages

    case = offer.case
    parts = [("Goal", case["goal"]), *(("Criterion", criterion) for criterion in case["criteria"])]
    parts += [(f"{each.role}{', before this goal' * each.is_background}", each.text) for each in passages(case)]
    parts += [(f"The work, {one_line(name, 200)}", text) for name, text in case["evidence"].items()]
    say("\n" + "\n".join(f"{heading}:\n{quoted(text)}" for heading, text in parts))


def _go_through_queue(workspace: Workspace, loop: str | None, domain: str | None, by: str | None) -> None:
    from judgment_graph.journal import labelling

    journal, skipped, given = journal_of(workspace), list[str](), 0
    while offer := labelling.next_offer(journal, loop, domain, skipped):
        _show(offer)
        word = ""
        while word not in (*_WORDS, "s", "skip", "q", "quit"):
            print("\nDoes this meet the goal? y, n, s to skip or q to quit: ", end="", flush=True)
            word = (sys.stdin.readline() or "q").strip().lower()
        if word.startswith("q"):
            break
        if word in _WORDS:
            labelling.label_attempt(journal, offer.goal, offer.attempt.number, _WORDS[word], by, offer.cause)
            given += 1
            say(f"Its verdict was {offer.attempt.status}: {one_line(offer.attempt.reason, 300)}")
            say(f"To change your label: judgment label {offer.goal.id} met|unmet --attempt {offer.attempt.number}")
        else:
            skipped.append(offer.id)
    ending = "" if offer else "Nothing is left to label. "
    say(f"\n{ending}You gave {count(given, 'label')}. `judgment eval` uses them.")


def label(
    goal: Annotated[
        str | None, typer.Argument(help="A goal's id, or its thread. With none, go through the queue.")
    ] = None,
    verdict: Annotated[str | None, typer.Argument(metavar="[met|unmet]", help="Your word on it.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Which attempt. By default, the last.")] = None,
    loop: Annotated[str | None, typer.Option(help="In the queue, only this loop's.")] = None,
    domain: Annotated[str | None, typer.Option(help="In the queue, only this domain's.")] = None,
    by: ByOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether an attempt met its goal, so that judges can be measured against you.

    With no goal, it shows attempts that are mostly drawn at random, and each verdict only after your label.
    """
    opened, by = find_workspace(workspace), by or login_name()
    if goal is None and not (as_json or attempt):
        return _go_through_queue(opened, loop, domain, by)
    if goal is None or verdict is None or verdict.lower() not in _WORDS:
        raise ValueError("Name a goal, and say met or unmet: judgment label GOAL met")
    head = required_goal(opened, goal)
    given = opened.goals.label(head.id, _WORDS[verdict.lower()], attempt, by)
    word = "met" if given.gold else "unmet"
    said = f"Attempt {given.attempt} of goal {head.id} is labelled {word}. Its verdict was {given.verdict}."
    return report(given.model_dump(mode="json", exclude={"case"}), said, as_json)
