"""What every page works with."""

from __future__ import annotations

from dataclasses import dataclass

from judgment_graph.web.continuing import Continuer
from judgment_graph.workspace import Workspace


@dataclass(frozen=True)
class Site:
    workspace: Workspace
    continuer: Continuer
    by: str | None
    """Whose name goes on answers, merges and codified entries."""
