"""The gate as a node, and the ledger's fixes and patterns going through it."""

from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from judgment_graph import (
    learning_graph,
    resume_answered,
)
from judgment_graph.nodes import refinement_gate_node
from judgment_graph.testing import ScriptedModel
from tests.lessons import pattern_of
from tests.refinery import APPLIED, CASES, PROMPT, Shop, by_rule, edit, request
from tests.ways import call, question, thread

pytestmark = pytest.mark.both_back_ends


def gate_node(workspace, root, **options):
    (root / "prompt.md").write_text(PROMPT)
    given = {"root": root, "files": ["prompt.md"], "cases": CASES, "replay": by_rule, "deterministic": True}
    return refinement_gate_node(agent_id="shop", workspace=workspace, **given | options)


def test_the_gate_as_a_node_of_ones_own_graph(workspace, tmp_path, mode):
    class State(TypedDict, total=False):
        findings: list[Any]
        candidate: dict[str, Any]
        refinement: dict[str, Any]

    builder = StateGraph(State).add_sequence(
        [("draft", lambda state: request()), ("gate", gate_node(workspace, tmp_path))]
    )
    graph = builder.add_edge(START, "draft").compile(checkpointer=InMemorySaver())
    workspace.inbox.answer(question(call(mode, graph, "invoke", {}, thread()))["id"], "approve")
    assert resume_answered(Shop(workspace, tmp_path).graph, workspace) == {}
    [out] = resume_answered(graph, workspace).values()
    assert (out["refinement"]["status"], (tmp_path / "prompt.md").read_text()) == ("applied", APPLIED[0])


@pytest.mark.parametrize("approved", ["in the graph", "elsewhere"])
@pytest.mark.parametrize(
    ("fix", "state"), [("Mind the REFUND policy.", "applied"), ("REFUND, but be RUDE.", "rejected")]
)
def test_a_ledgers_fix_goes_through_the_gate(workspace, tmp_path, mode, approved, fix, state):
    ledger, where = workspace.ledger, {"root": tmp_path, "files": ["prompt.md"]}
    pattern, gate = pattern_of(ledger, fields={"proposed_fix": fix}), gate_node(workspace, tmp_path)
    graph = learning_graph(workspace, gate=gate, checkpointer=InMemorySaver(), **where)
    if approved == "elsewhere":
        ledger.approve(ledger.recommend(pattern.id, **where).id, by="ops")
    out = call(mode, graph, "invoke", {}, thread())
    if approved == "in the graph":
        out = call(mode, graph, "invoke", Command(resume={"action": "approve", "by": "ops"}), thread())
    [recommendation], [run] = ledger.recommendations(), workspace.refinements.recent()
    assert (recommendation.state, run.status, out["learning"]["status"]) == (state, state, "done")
    if state == "rejected":
        assert ((tmp_path / "prompt.md").read_text(), "greeting" in str(out["learning"]["problems"])) == (PROMPT, True)
        return
    assert ((tmp_path / "prompt.md").read_text(), run.decision["by"]) == (APPLIED[0], "ops")
    assert len(ledger.entries(state="resolved")) == 3
    workspace.refinements.rollback(run.id)
    assert [entry.failed_fix for entry in ledger.entries()] == [fix] * 3


def test_an_edit_for_a_pattern_resolves_its_entries(workspace, tmp_path):
    pattern = pattern_of(workspace.ledger)
    model = ScriptedModel([{"edits": [edit(addresses=[f"pattern:{pattern.id}"])]}])
    made = Shop(workspace, tmp_path, proposers=[model], domain="default")
    assert made.send({})["findings"][0]["title"] == pattern.diagnosed_cause
    made.answer("approve")
    assert (len(workspace.ledger.entries(state="resolved")), made.send({})["status"]) == (3, "no_findings")
