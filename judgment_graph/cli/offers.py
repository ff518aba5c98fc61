"""What the terminal asks about a new lesson: whether to keep it, for which loop, and in place of which."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress

from judgment_graph._util.text import one_line
from judgment_graph.cli.output import say, warn
from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import Request
from judgment_graph.workspace import Workspace, files_of, journal_of

_KEEP = "Keep that as a lesson for later goals? yes, no, or enforce (Enter for yes) "


def can_ask(as_json: bool = False) -> bool:
    """Whether a person is at the terminal, and the output is meant for them."""
    return not as_json and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _chosen(ask: Callable[[str], str], question: str, *words: str) -> str:
    """One of the words, of which the start will do. Enter, or the end of the input, gives the first."""
    while True:
        try:
            typed = ask(question).strip().lower()
        except EOFError:
            return words[0]
        if found := [word for word in words if word.startswith(typed)]:
            return found[0]


def how_to_keep(ask: Callable[[str], str]) -> dict[str, bool]:
    """Ask for an answer's `remember` and `enforce`, since a hint is often about its own goal alone."""
    chosen = _chosen(ask, _KEEP, "yes", "no", "enforce")
    return {"remember": chosen != "no", "enforce": chosen == "enforce"}


def loop_meant(workspace: Workspace, name: str, as_json: bool) -> str:
    """Offer the known loops that a mistyped name is like. A lesson for no loop would be told to nobody."""
    from judgment_graph.journal.lesson_use import loops_near, unknown_loop

    if problem := unknown_loop(journal := journal_of(workspace), name):
        warn(problem)
        for loop in loops_near(journal, name) if can_ask(as_json) else ():
            if _chosen(input, f"Is it for {one_line(loop, 100)!r}? yes or no (Enter for yes) ", "yes", "no") == "yes":
                return loop
    return name


def offer_to_replace(workspace: Workspace, id: str, by: str | None) -> None:
    """Offer to retire each older lesson that is close to this one. With no terminal, print the command for each."""
    from judgment_graph.ledger.lessons import close_to

    for old in close_to(workspace.lessons, id):
        say(f"\nIt is close to {'an enforced' if old.enforced else 'a'} lesson of {old.created[:10]}:")
        say(f"  | {one_line(old.text, 500)}")
        if not can_ask():
            say(f"To replace that one: judgment lessons retire {old.id} --for {id}")
        elif _chosen(input, "Replace that one? yes or no (Enter for no) ", "no", "yes") == "yes":
            workspace.lessons.retire(old.id, replaced_by=id, by=by)
            say("Replaced" + (", and the new one is enforced." if old.enforced else "."))


def after_answer(workspace: Workspace, request: Request) -> None:
    """Follow up the lesson that an answer has made, if any. The answer stands whatever becomes of this."""
    from judgment_graph.ledger.entries import lesson_id
    from judgment_graph.ledger.injection import warning_about

    with suppress(StorageError, ValueError):  # A capture that failed has been logged.
        if id := lesson_id(files := files_of(workspace), request):
            if warning := warning_about(files, entry := workspace.ledger.get(id)):
                warn(warning)
            offer_to_replace(workspace, id, entry.by)
