"""What a refinement's steps share. The run's record is the truth; the state holds a copy, and the thread's place."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.errors import refuse_newer
from judgment_graph.inbox.request import new_request_id
from judgment_graph.nodes.node import AskingNode, Update
from judgment_graph.refining.candidates import FileSet
from judgment_graph.refining.run import Json, RefinementRun
from judgment_graph.refining.settings import Settings
from judgment_graph.storage.edits import Editable
from judgment_graph.storage.store import Lock
from judgment_graph.workspace import Workspace, resolver_of

_log = logging.getLogger("judgment_graph")

FORMAT = 1
Next = Literal["propose", "gate", "ask", "settle", "end"]


@dataclass
class Flow:
    next: Next = "end"
    format: int = FORMAT
    proposed: list[Json] = field(default_factory=list)
    """Candidates that are yet to be gated."""
    question: str | None = None
    """The id of the coming gating, and of the question after it."""
    previous: str | None = None
    """The same id, as the run had it when this thread last looked. If it has another, someone else has taken it on."""
    answer: Json | None = None
    note: str | None = None
    tolerance: float = 0.0
    fresh: bool = False
    asked: bool = False
    waited: bool = False
    """A run that has once waited for a person is never applied unasked."""

    def go_to_gate(self, run: RefinementRun, proposed: list[Json]) -> None:
        position, self.waited = current_run.position(), self.waited or run.status == "awaiting_approval"
        self.next, self.proposed, self.previous = "gate", proposed, run.question_id
        self.question = new_request_id(position.thread_id) if position else uuid.uuid4().hex


def stored(run: RefinementRun, flow: Flow) -> Update:
    view = run.model_dump(exclude={"format", "serial", "plan", "patterns", "writing", "question_id", "read_until"})
    return {"refinement": view | {"diff": (run.plan or {}).get("diff"), "flow": dict(vars(flow))}}


def next_step(state: Mapping[str, Any]) -> str:
    return str(state["refinement"]["flow"]["next"])


def emit(event: str, run: RefinementRun, **details: Any) -> None:
    """Ids, counts and file names only, and never content."""
    current_run.send(f"refinement_{event}", id=run.id, agent_id=run.agent_id, **details)


class RefinementContext:
    def __init__(self, settings: Settings, workspace: Workspace, name: str) -> None:
        self.settings, self.workspace, self.name = settings, workspace, name
        self.resolver = resolver_of(workspace)
        self.run_store = self.resolver.run_store
        self.editable = Editable(Path(settings.root), settings.files, workspace.path)

    def try_lock_gating(self, run_id: str) -> Lock | None:
        """Take the lock that the process which gates a run holds, unless another has it."""
        return self.run_store.store.try_lock(f"gating {run_id}")

    def snapshot(self) -> FileSet:
        if not (files := FileSet.of(self.editable)).files:
            raise ValueError(
                f"No file under {self.editable.root} matches {list(self.editable.files)}. A link counts only if "
                "its target is on that list too, and FILE#NAME only in YAML, JSON or Python."
            )
        if unmatched := self.editable.unmatched(files.files):
            _log.warning("No file under %s matches %s, of `files`.", self.editable.root, unmatched)
        return files


class RefinementNode(AskingNode):
    """One step, which changes the flow in place and returns the run."""

    def __init__(self, context: RefinementContext, step: Callable[[RefinementRun, Flow], Steps[RefinementRun]]) -> None:
        super().__init__(step.__name__, context.name)
        self._context, self._step = context, step

    def steps(self, state: Mapping[str, Any]) -> Steps[Update]:
        saved = state["refinement"]["flow"]
        refuse_newer("This thread", saved["format"], FORMAT)
        flow = Flow(**saved | {"next": "end"})
        run = yield from effects.offload(self._context.run_store.get, state["refinement"]["id"])
        return stored((yield from self._step(run, flow)), flow)
