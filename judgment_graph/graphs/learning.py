"""`learning_graph`: from raw corrections to applied fixes."""

from collections.abc import Sequence
from typing import Annotated, Any

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Checkpointer
from pydantic import Field
from typing_extensions import TypedDict

from judgment_graph._util.validation import loop_name, nonblank, whole_number
from judgment_graph.nodes.learning import Learner, LearningNode
from judgment_graph.prompts import PromptSource
from judgment_graph.storage.edits import Root
from judgment_graph.workspace import Workspace, checked_workspace


class LearningInput(TypedDict, total=False):
    """Turn recurring corrections into fixes."""

    domain: Annotated[str | None, Field(description="Whose corrections. By default, the graph's domain, or all.")]


class LearningState(LearningInput, total=False):
    """What the latest run learned."""

    learning: Annotated[
        dict[str, Any], Field(description="Its `status`, and the ids of what it codified, drafted and applied.")
    ]


def _after_recommend(state: LearningState) -> str:
    return "ask" if state["learning"]["status"] == "awaiting_human" else "end"


def learning_graph(
    workspace: Workspace,
    model: Runnable[Any, Any] | str | None = None,
    *,
    domain: str | None = None,
    root: Root = None,
    files: Sequence[str] | None = None,
    checkpointer: Checkpointer = None,
    name: str = "learning",
    max_entries: int = 100,
    prompts: PromptSource = None,
    gate: Runnable[Any, Any] | None = None,
) -> CompiledStateGraph[LearningState, Any, LearningInput, LearningState]:
    """Build a graph that turns recurring corrections into applied fixes.

    It codifies raw entries and detects patterns. Then, for one pattern at a time, it drafts a fix, asks a person, and
    applies it.

    Args:
        workspace: Holds the ledger. If it is dormant, a run does nothing and its status is `dormant`.
        model: A chat model or a `provider:model` string. It drafts the five fields of raw entries, and redrafts a fix.
            With none, raw entries stay raw.
        domain: Whose corrections, unless the input or the run's context names a domain. By default, every domain's.
        root: The folder that `files` are in. By default, the one that holds the workspace, or for a database the
            current one.
        files: The files that a fix may edit, as names or globs. By default, the config's `editable_files`.
        checkpointer: Needed to ask. With none, recommendations are left as drafts.
        name: The graph's name, which its questions carry.
        max_entries: How many raw entries, the newest, one run codifies.
        prompts: Replacements for the built-in prompts, as `{name: text or path}` or a folder of `<name>.md` files.
        gate: A `refinement_gate_node`. An approved fix that edits a file is then applied only if it passes.

    Returns:
        A compiled graph. Its input may have a `domain`. Its output is `learning`, with the `status`, the ids under
        `codified`, `patterns`, `drafted`, `applied` and `rejected`, and the `problems` by id.

    Raises:
        TypeError: `workspace`, `model`, `prompts` or `gate` is the wrong kind of thing.
        ValueError: `domain`, `name`, `max_entries` or a replacement prompt is unusable.
    """
    if gate is not None and not (isinstance(gate, Pregel) and "recommendation" in gate.channels):
        raise TypeError(f"gate must come from refinement_gate_node or refinement_graph, got {type(gate).__name__}.")
    loop, only = loop_name(name), None if domain is None else nonblank("domain", domain)
    limit = whole_number("max_entries", max_entries)
    learner = Learner(checked_workspace(workspace), model, loop, only, limit, root, files, prompts, gate)
    graph: StateGraph[LearningState, Any, LearningInput, LearningState]
    graph = StateGraph(LearningState, input_schema=LearningInput)
    for step in (learner.codify, learner.detect, learner.recommend, learner.ask, learner.apply):
        graph.add_node(step.__name__, LearningNode(step, loop))
    graph.add_edge(START, "codify").add_edge("codify", "detect").add_edge("detect", "recommend")
    graph.add_conditional_edges("recommend", _after_recommend, {"ask": "ask", "end": END})
    graph.add_edge("ask", "apply").add_edge("apply", "recommend")
    return graph.compile(checkpointer=checkpointer, name=loop)
