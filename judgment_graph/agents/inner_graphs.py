"""Noticing the graphs that an agent runs out of sight, behind `with_retry`, a chain or a function.

A graph returns each key whole, where a node returns an update. Through a reducer, a whole value would count twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from judgment_graph.agents import values


class InnerGraphs(BaseCallbackHandler):
    """Follows each key of the state through the graphs that are given it."""

    run_inline = True

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._wholes = {key: [value] for key, value in state.items()}
        self._given: dict[UUID, list[str]] = {}
        self._graphs: set[UUID | None] = set()
        self._returned: set[str] = set()

    def _has(self, key: str, value: object) -> bool:
        return any(values.same(value, whole) for whole in self._wholes.get(key, ()))

    def is_whole(self, key: str, value: object) -> bool:
        """Whether a graph made this value out of the key's earlier one."""
        return key in self._returned and values.same(value, self._wholes[key][-1])

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._given[run_id] = [key for key, value in (values.fields_of(inputs) or {}).items() if self._has(key, value)]
        if any(tag.startswith("graph:step:") for tag in kwargs.get("tags") or ()):
            self._graphs.add(kwargs.get("parent_run_id"))

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        given, returned = self._given.pop(run_id, []), values.fields_of(outputs) or {}
        for key in returned.keys() & given if run_id in self._graphs else ():
            self._wholes[key].append(returned[key])
            self._returned.add(key)


_WATCHING: ContextVar[InnerGraphs | None] = ContextVar("judgment_graph_inner_graphs", default=None)
register_configure_hook(_WATCHING, inheritable=True)


@contextmanager
def watching(state: Mapping[str, Any]) -> Iterator[InnerGraphs]:
    """Watch the graphs that run in this scope, if there is any state to follow."""
    graphs = InnerGraphs(state)
    token = _WATCHING.set(graphs if state else None)
    try:
        yield graphs
    finally:
        _WATCHING.reset(token)
