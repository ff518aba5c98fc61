"""Loading a user's graph by name, and showing its progress."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from judgment_graph._util.text import count, describe


def load_graph(address: str) -> Any:
    """`module:attribute` or `file.py:attribute`, from this folder: a compiled graph, or a function that makes one."""
    from langgraph.pregel.protocol import PregelProtocol

    module, _, attribute = address.rpartition(":")
    if not module or not attribute:
        raise ValueError(f"A graph is named as module:attribute, got {address!r}.")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found = attrgetter(attribute)(importlib.import_module(module))
        graph = found() if callable(found) and not isinstance(found, PregelProtocol) else found
    except Exception as error:
        raise ValueError(f"Cannot load {address}: {describe(error)}") from error
    if not isinstance(graph, PregelProtocol):
        raise ValueError(f"{address} is a {type(graph).__name__}, and not a compiled graph.")
    return graph


@contextmanager
def replay_progress() -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """A bar on a terminal, and a line for each stage anywhere."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, markup=False, highlight=False)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying", visible=False)

        def show(event: Mapping[str, Any]) -> None:
            name = event.get("event")
            if name == "refinement_progress":
                bar.update(task, completed=event["done"], total=event["total"], visible=True)
            elif name == "refinement_report":
                console.print(f"Found {count(event['findings'], 'finding')}.")
            elif name == "refinement_proposed":
                console.print(f"Gating {count(event['candidates'], 'candidate')}.")

        yield show
