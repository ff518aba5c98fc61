"""The steps as a graph. `refinement_graph` is all of it, and `refinement_gate_node` is the part that gates."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from pydantic import Field
from typing_extensions import TypedDict

from judgment_graph._util.validation import loop_name
from judgment_graph.nodes.checkpoint_reader import checked_threads
from judgment_graph.nodes.refinement.approving import ApprovalSteps
from judgment_graph.nodes.refinement.flow import RefinementContext, RefinementNode, next_step
from judgment_graph.nodes.refinement.gating import GateSteps
from judgment_graph.nodes.refinement.opening import CollectNode
from judgment_graph.nodes.state import OneStep
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.refining.analyst import Analyst
from judgment_graph.refining.proposing import Proposers
from judgment_graph.refining.replays import check_cases
from judgment_graph.refining.settings import Cases, Replay, RoomySettings, Settings
from judgment_graph.workspace import Workspace, checked_workspace, redactor_of


def _about(text: str, **schema: Any) -> Any:
    """Describe a field for an input form. This checks nothing: the first step does that."""
    return Field(description=text, json_schema_extra=schema)


class GateInput(TypedDict, total=False):
    """Edits to gate, with the findings that they address."""

    findings: Annotated[list[dict[str, Any]] | None, _about("Your own findings. Each needs a `key`."), OneStep]
    candidate: Annotated[
        dict[str, Any] | None,
        _about("Your own `edits`. Each needs `file`, `op`, `after` and `addresses`, and `before` to replace."),
        OneStep,
    ]
    run: Annotated[str | None, _about("The id of a run to gate again, or to go on with."), OneStep]
    recommendation: Annotated[str | None, _about("The id of an approved fix from the ledger."), OneStep]


class RefinementInput(GateInput, total=False):
    """Conversations to find failures in, or your own findings and edits. Every field is optional."""

    transcripts: Annotated[
        list[Any] | None, _about("Conversations: each a list of messages, or an object with `messages`."), OneStep
    ]
    since: Annotated[str | None, _about("Read only what came after this ISO 8601 time."), OneStep]
    last_sessions: Annotated[int | None, _about("Read only this many of the latest conversations.", minimum=1), OneStep]
    full: Annotated[bool | None, _about("Also read what earlier runs have read."), OneStep]
    fresh: Annotated[bool | None, _about("Discard saved replays, and gate a candidate that was rejected."), OneStep]
    tolerance: Annotated[
        float | None, _about("The gate's tolerance, for this run alone.", minimum=0, maximum=1), OneStep
    ]


class GateState(GateInput, total=False):
    """The latest run. Its input is consumed when it starts."""

    refinement: Annotated[dict[str, Any], _about("The run's record, with its `id`, `status`, `findings` and `diff`.")]


class RefinementState(RefinementInput, GateState, total=False):
    """The latest run. Its input is consumed when it starts."""


_ROUTES = {
    "collect": ("propose", "gate"),
    "propose": ("gate",),
    "gate": ("ask", "settle"),
    "ask": ("settle",),
    "settle": ("gate",),
}


def wire(
    schemas: tuple[Any, Any],
    options: Mapping[str, Any],
    workspace: Workspace,
    name: str | None,
    proposers: object = None,
    threads: object = None,
    prompts: PromptSource = None,
    analyst: object = None,
) -> tuple[StateGraph[Any, Any, Any, Any], str]:
    """Check the options, and return the uncompiled graph with its name. `schemas` is the state and the input."""
    if unknown := options.keys() - {field.name for field in fields(Settings)}:
        raise TypeError(f"There is no option named {min(unknown)!r}. docs/refining.md lists them.")
    # A program of 0.1.0 has none of these, so its proposers see no case, and its files grow by a fraction alone.
    is_new = analyst is not None or options.get("goals") is True or isinstance(options.get("cases"), str | os.PathLike)
    kind = RoomySettings if is_new and "max_total_growth" not in options else Settings
    settings, texts = kind(**{"show_cases": is_new, **options}), Prompts(prompts)
    check_cases(settings)
    loop = loop_name(f"refine-{settings.agent_id.replace('|', '-')}"[:200] if name is None else name)
    context = RefinementContext(settings, checked_workspace(workspace), loop)
    proposing = Proposers(proposers, settings, texts)
    gating, approving = GateSteps(context, proposing, texts), ApprovalSteps(context)
    source = None if threads is None else checked_threads(threads)
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(schemas[0], input_schema=schemas[1])
    reader = None if analyst is None else Analyst(analyst, settings, texts, redactor_of(workspace))
    inputs = tuple(schemas[1].__annotations__)
    graph.add_node("collect", CollectNode(context, inputs, source, reader, bool(proposing.models)))
    for step in (gating.propose, gating.gate, approving.ask, approving.settle):
        graph.add_node(step.__name__, RefinementNode(context, step))
    graph.add_edge(START, "collect")
    for node, targets in _ROUTES.items():
        graph.add_conditional_edges(node, next_step, {**{target: target for target in targets}, "end": END})
    return graph, loop


def refinement_gate_node(
    *,
    agent_id: str,
    workspace: Workspace,
    files: Sequence[str],
    cases: Cases,
    replay: Replay,
    root: str | os.PathLike[str] = ".",
    mode: str = "propose",
    name: str | None = None,
    **options: Any,
) -> Runnable[Any, Any]:
    """Build a node that puts the state's `candidate` through the replay gate, asks a person, and applies.

    It is a subgraph, which uses its parent's checkpointer. With none, or with `ask_human=False`, a run that needs
    approval is left `awaiting_approval`.

    Args:
        agent_id: The agent's name, without `:`. Its runs, saved replays and rejected edits are kept under it.
        workspace: Records the runs. It must not be dormant when the node runs.
        files: The names or globs that may be read and edited. `FILE#NAME` is one string in a file.
        cases: What the gate replays: mappings, each with an `id`, or the path of a JSON Lines file of them.
        replay: A function of `{name: text}` and a case, as for `refinement_graph`. It runs the agent for real.
        root: The folder that `files` are in.
        mode: `propose` asks about every pass. `auto_apply` applies a small one unasked.
        name: The subgraph's name, which its questions carry. By default, `refine-<agent_id>`.
        **options: The same keywords as the `**options` of `refinement_graph`.

    Returns:
        A node that reads `findings` and `candidate`, or the id of a `run` or a `recommendation`. It clears them, and
        writes `refinement`: the run's record, with its `diff`.

    Raises:
        TypeError: An option is unknown, or `workspace` is not a `Workspace`.
        ValueError: The mode is neither of the two, `files` or `cases` is empty, or another value is unusable.
    """
    if mode == "report":
        raise ValueError('The mode of a gate is "propose" or "auto_apply".')
    given = {"agent_id": agent_id, "root": root, "files": files, "mode": mode, "cases": cases, "replay": replay}
    graph, loop = wire((GateState, GateInput), given | options, workspace, name)
    return graph.compile(name=loop)
