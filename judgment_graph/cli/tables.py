"""Tables and progress. Rich is imported only when one is drawn."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

from judgment_graph._util.text import one_line, printable
from judgment_graph.cli.output import find_workspace, say, say_json
from judgment_graph.workspace import Workspace, files_of

if TYPE_CHECKING:
    from judgment_graph.ledger.ledger import Ledger

_LONG_WORK = 200
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def _progress(names: Sequence[str]) -> Iterable[str]:
    if len(names) < _LONG_WORK or not sys.stderr.isatty():
        return names
    from rich.console import Console
    from rich.progress import track

    return track(names, "Reading the ledger", console=Console(stderr=True), transient=True)


def open_ledger(location: str | None) -> Ledger:
    return ledger_with_progress(find_workspace(location))


def ledger_with_progress(workspace: Workspace) -> Ledger:
    """Return the workspace's ledger, set to show a progress bar while it reads many files."""
    files_of(workspace).file_store.progress = _progress
    return workspace.ledger


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def report(value: Any, text: str, as_json: bool) -> None:
    """Print a command's result: `value` as JSON, or else `text`."""
    return say_json(_plain(value)) if as_json else say(text)


def say_with_diffs(text: str) -> None:
    """On a terminal, colour the lines of each quoted diff."""
    from rich.console import Console

    console, in_diff = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), False
    for line in printable(text).split("\n"):
        in_diff = line == "Edit:" or (in_diff and line.startswith("  |"))
        console.print(line, style=_DIFF_STYLES.get(line[4:5]) if in_diff else None)


def show_table(items: Sequence[Any], columns: dict[str, Any], empty: str, as_json: bool) -> None:
    """Print items as a table, or as JSON.

    `columns` maps a heading to an attribute's name, or to a function of the item.
    """
    if as_json or not items:
        return report([_plain(item) for item in items], empty, as_json)
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in columns:
        table.add_column(heading, overflow="fold")
    for item in items:
        cells = (how(item) if callable(how) else getattr(item, how) for how in columns.values())
        table.add_row(*(Text(one_line("" if cell is None else str(cell), 250)) for cell in cells))
    return Console(width=None if sys.stdout.isatty() else 500).print(table)


def full_id(part: str, ids: Iterable[str], what: str) -> str:
    """The id that has `part` in it. Raises `ValueError` unless there is exactly one."""
    known = list(dict.fromkeys(ids))
    matches = [part] if part in known else [id for id in known if part and part in id]
    if len(matches) != 1:
        several = f"{len(matches)} {what} ids have {part!r} in them, such as {' and '.join(matches[:2])}."
        raise ValueError(several if matches else f"No {what} has {part!r} in its id.")
    return matches[0]
