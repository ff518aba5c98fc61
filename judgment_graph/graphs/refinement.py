"""`refinement_graph`: from an agent's failures to a tested, approved edit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from judgment_graph.graphs.resume.ownership import Graph
from judgment_graph.nodes.refinement.wiring import RefinementInput, RefinementState, wire
from judgment_graph.prompts import PromptSource
from judgment_graph.refining.settings import Cases, Replay
from judgment_graph.workspace import Workspace


def refinement_graph(
    agent_id: str,
    *,
    workspace: Workspace,
    root: str | os.PathLike[str] = ".",
    files: Sequence[str] = (),
    mode: str = "report",
    cases: Cases = (),
    replay: Replay | None = None,
    proposers: Sequence[Runnable[Any, Any] | str] | None = None,
    threads: BaseCheckpointSaver[Any] | Graph | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
    prompts: PromptSource = None,
    analyst: Runnable[Any, Any] | str | None = None,
    goals: bool = False,
    **options: Any,
) -> CompiledStateGraph[RefinementState, Any, RefinementInput, RefinementState]:
    """Build a graph that collects an agent's failures, proposes edits, replays them, asks a person, and applies.

    Args:
        agent_id: The agent's name, without `:`. Its runs, saved replays and rejected edits are kept under it.
        workspace: Records the runs. Only the mode `report` works with a dormant one.
        root: The folder that `files` are in.
        files: The names or globs that may be read and edited. `FILE#NAME` is one string: a dotted key in YAML or JSON,
            or a module's constant in Python.
        mode: `report` calls no model but the `analyst`. `propose` gates edits and asks. `auto_apply` applies a small
            one unasked. The last two need `files`, `cases` and `replay`.
        cases: What the gate replays: mappings, each with an `id`, and perhaps a `min_score` of its own. Or the path of
            a JSON Lines file of them, as `judgment refine cases` writes.
        replay: A function of `{name: text}` and a case, which returns a bool, a score from 0 to 1, a `Verdict`, or
            `None` to skip the case. It runs the agent for real, tools and all, several times for each case.
        proposers: Up to 8 chat models or `provider:model` strings. Only a run with no `candidate` needs one.
        threads: A checkpointer, or a graph that has one, whose threads are read for findings.
        checkpointer: Needed to ask. With none, a run that passes waits for `workspace.refinements.resolve`.
        name: The graph's name, which its questions carry. By default, `refine-<agent_id>`.
        prompts: Replacements for the built-in prompts, as `{name: text or path}` or a folder of `<name>.md` files.
        analyst: A chat model or a `provider:model` string, which reads failed conversations and groups them by cause.
        goals: Also read the journal's unverified goals of the loop that is named `agent_id`.
        **options: Any of the keywords below.

    Keyword Args:
        last_sessions: How many of the latest conversations are read, unless the input or an earlier run sets the
            window. By default, 200.
        max_findings: How many collected findings are kept, the worst first. By default, 20.
        exclude_sessions: Prefixes of the ids of conversations to leave out.
        tools: The agent's tools, or their names. Each that is never called is a finding.
        safe_replies: The exact texts of canned replies. Their use is a finding.
        domain: The ledger's domain whose patterns are findings. By default, the patterns that are about `agent_id`.
        show_cases: Proposers see why failing cases fail, and some of those are kept from them to prove a gain.
            By default, only with an `analyst`, `goals`, or a path for `cases`.
        model_options: Settings for the proposers and the analyst. By default, `{"temperature": 0}`.
        max_edits: The most edits in one candidate. By default, 3.
        max_bytes: The most bytes in one edit's new text. By default, 1,200.
        max_total_growth: By what fraction of its size a file may grow. By default, 0.15; with an `analyst`, `goals`,
            or a path for `cases`, the default also lets any file grow by `max_bytes`.
        max_total_shrink: By what fraction of its size a file may shrink. By default, 0.3.
        deterministic: The same files always give the same result, so each case is replayed once on each side. By
            default, `False`.
        false_pass_rate: The highest chance that the gate passes an edit that improves nothing. By default, 0.025.
        min_score: The lowest score that passes a case. By default, 0.7.
        tolerance: The smallest change in a score that counts as better or worse. By default, 0.05.
        max_tokens: One run's budget for the analyst, proposers and replays. By default, there is none.
        max_concurrency: How many replays run at once. By default, 4.
        replay_timeout: The seconds that one replay may take, or `None` for no limit. By default, 3,600.
        ask_human: With `False`, a run that needs approval is left `awaiting_approval` and nobody is asked. By default,
            `True`.
        auto_apply_max_edits: The most edits that `auto_apply` applies unasked. By default, 1.
        expires_after: The seconds after which a waiting run is rejected. By default, it waits for ever.

    Returns:
        A compiled graph. Its input is `transcripts`, or `findings` and your own `candidate`, or the id of a `run` or a
        `recommendation`. Its output is `refinement`: the run's record, with its `diff`.

    Raises:
        TypeError: An option is unknown, or `workspace`, `threads`, `prompts` or a proposer is the wrong kind of thing.
        ValueError: A value is unusable, or the mode lacks the `files`, `cases` or `replay` that it needs.
    """
    given = {"agent_id": agent_id, "root": root, "files": files, "mode": mode, "cases": cases, "replay": replay}
    graph, loop = wire(
        (RefinementState, RefinementInput),
        given | options | {"goals": goals},
        workspace,
        name,
        proposers,
        threads,
        prompts,
        analyst,
    )
    return graph.compile(checkpointer=checkpointer, name=loop)
