"""Keeping a thread with its own domain, so that one tenant's goal never goes on as another."""

from __future__ import annotations

from typing import Any

from judgment_graph._util.current_run import domain_in
from judgment_graph._util.validation import nonblank
from judgment_graph.inbox.request import Request
from judgment_graph.nodes.options import Domain


def refuse_other_domain(request: Request, rule: Domain, context: Any) -> None:
    """Raise `ValueError` if, by the loop's `domain` option, the context is of another domain than the question."""
    if context is None or request.kind == "approval":
        return
    named = rule(context) if callable(rule) else domain_in(context)
    if named is not None and nonblank("The run's domain", named) != request.domain:
        raise ValueError(
            f"Thread {request.thread_id!r} is in the domain {request.domain!r}, and the context is for {named!r}. "
            "Resume it with its own context: `context_for=` gives each thread one."
        )
