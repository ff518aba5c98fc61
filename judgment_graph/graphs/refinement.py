"""`refinement_graph`: from an agent's failures to a tested, approved edit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from judgment_graph.graphs.resume.ownership import Graph
from judgment_graph.nodes.refinement.wiring import RefinementInput, RefinementState, wire
from judgment_graph.prompts import PromptSource
from judgment_graph.refining.settings import Replay
from judgment_graph.workspace import Workspace


def refinement_graph(
    agent_id: str,
    *,
    workspace: Workspace,
    root: str | os.PathLike[str] = ".",
    files: Sequence[str] = (),
    mode: str = "report",
    cases: Sequence[Mapping[str, Any]] = (),
    replay: Replay | None = None,
    proposers: Sequence[Runnable[Any, Any] | str] | None = None,
    threads: BaseCheckpointSaver[Any] | Graph | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
    prompts: PromptSource = None,
    **options: Any,
) -> CompiledStateGraph[RefinementState, Any, RefinementInput, RefinementState]:
    """A graph that collects findings, proposes edits, replays them, asks a person, and applies.

    Its input is `transcripts`, or `findings` and your own `candidate`. Its output is `refinement`.

    Args:
        root: The folder that `files` are in.
        files: The names or globs that may be read and edited.
        mode: `report` calls no model. `propose` gates edits and asks. `auto_apply` applies a small one unasked.
        cases: Mappings, each with an `id`.
        replay: A function of `{name: text}` and a case, which returns a bool, a score from 0 to 1, or a `Verdict`.
            It runs the agent for real, tools and all, several times for each case.
        proposers: Up to 8 models. Only a run with no `candidate` needs one.
        threads: A checkpointer, or a graph that has one, whose threads are read for findings.
        checkpointer: Needed to ask. With none, a run that passes waits for `workspace.refinements.resolve`.
        options: The limits and the gate's settings, which docs/refining.md lists.
    """
    given = {"agent_id": agent_id, "root": root, "files": files, "mode": mode, "cases": cases, "replay": replay}
    graph, loop = wire(
        (RefinementState, RefinementInput), given | options, workspace, name, proposers, threads, prompts
    )
    return graph.compile(checkpointer=checkpointer, name=loop)
