"""Loading a user's graph by name, and showing its progress."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from operator import attrgetter
from pathlib import Path
from typing import Any

from judgment_graph._util.text import count, describe

_CLOSING_SECONDS = 5
_STAGES = {"refinement_progress": "Replaying", "refinement_analyzing": "Reading failures"}


def imported(address: str, what: str = "judge") -> Any:
    """What `module:attribute` or `file.py:attribute` names, from this folder."""
    module, _, attribute = address.rpartition(":")
    if not module or not attribute:
        raise ValueError(f"A {what} is named as module:attribute, got {address!r}.")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    sys.path.insert(0, os.path.abspath(folder))
    with _loading(address):
        return attrgetter(attribute)(importlib.import_module(module))


def _import(address: str) -> Any:
    from langgraph.pregel.protocol import PregelProtocol

    found = imported(address, "graph")
    with _loading(address):
        return found() if callable(found) and not isinstance(found, PregelProtocol) else found


@contextmanager
def _loading(address: str) -> Iterator[None]:
    from judgment_graph._util.exits import exits_as_errors

    try:
        with exits_as_errors((SystemExit,)):  # Its exit code would pass for the command's.
            yield
    except Exception as error:
        raise ValueError(f"Cannot load {address}: {describe(error)}") from error


def _checked(address: str, graph: object) -> Any:
    from langgraph.pregel.protocol import PregelProtocol

    if not isinstance(graph, PregelProtocol):
        raise ValueError(f"{address} is a {type(graph).__name__}, and not a compiled graph.")
    return graph


def load_graph(address: str) -> Any:
    """`module:attribute` or `file.py:attribute`, from this folder: a compiled graph, or a function that makes one."""
    return _checked(address, _import(address))


@contextmanager
def _on_lasting_loop(opening: Any) -> Iterator[Any]:
    """Await it, or enter it. One task enters and leaves, as anyio demands, on the loop where the graph will run."""
    import asyncio
    from concurrent.futures import FIRST_COMPLETED, Future, wait

    from judgment_graph._util import effects, threads

    opened, finished = Future[Any](), Future[None]()

    async def hold() -> None:
        async with opening if isinstance(opening, AbstractAsyncContextManager) else nullcontext(await opening) as graph:
            opened.set_result(graph)
            await effects.result_of(finished)

    holding = asyncio.run_coroutine_threadsafe(hold(), threads.lasting_loop())
    wait([opened, holding], return_when=FIRST_COMPLETED)
    try:
        yield (opened if opened.done() else holding).result()
    finally:
        finished.set_result(None)
        wait([holding], _CLOSING_SECONDS)


@contextmanager
def opened_graph(address: str) -> Iterator[Any]:
    """As `load_graph`, but the function may be async, or a context manager of either kind, which is kept open."""
    found = _import(address)
    with ExitStack() as stack:
        with _loading(address):
            if isinstance(found, AbstractAsyncContextManager | Awaitable):
                found = stack.enter_context(_on_lasting_loop(found))
            elif isinstance(found, AbstractContextManager):
                found = stack.enter_context(found)
        yield _checked(address, found)


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Send standard output to standard error.

    What a user's code or its programs print must stay out of a result that is piped on.
    """
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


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
            if name in _STAGES:
                bar.update(task, description=_STAGES[name], completed=event["done"], total=event["total"], visible=True)
                if name == "refinement_analyzing" and not console.is_terminal:
                    console.print(f"The analyst has read {event['done']:,} of {event['total']:,}.")
            elif name == "refinement_report":
                console.print(f"Found {count(event['findings'], 'finding')}.")
            elif name == "refinement_proposed":
                console.print(f"Gating {count(event['candidates'], 'candidate')}.")

        yield show
