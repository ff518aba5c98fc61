"""Verify a data pipeline whose work is in its state, and which sends no messages. The judge's model is scripted."""

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from judgment_graph import Check, LLMJudge, goal_loop
from judgment_graph.testing import ScriptedModel

PAGES = [
    [{"customer": " ada ", "total": "12.50"}, {"customer": "GRACE", "total": "7"}],
    [{"customer": "linus", "total": "30.25"}],
]


class Import(TypedDict):
    page: int
    rows: list[dict]


def fetch(state: Import) -> dict:
    return {"page": state["page"] + 1, "rows": state["rows"] + PAGES[state["page"]]}


def clean(state: Import) -> dict:
    return {"rows": [{"customer": r["customer"].strip().title(), "total": float(r["total"])} for r in state["rows"]]}


pipeline = StateGraph(Import).add_sequence([fetch, clean]).add_edge(START, "fetch").compile()

model = ScriptedModel([{"status": "met", "reason": "All rows are clean.", "affirm_evidence": ["`Linus`"]}])
loop = goal_loop(
    pipeline,
    checks=[Check("every page is read", lambda case: case.state["page"] == len(PAGES))],
    judge=LLMJudge(model, require_evidence=True),
    state_schema=Import,
    evidence=lambda case: {"rows": case.state["rows"]},
)
out = loop.invoke({"goal": "Import every order, with tidy names and numeric totals", "page": 0, "rows": []})
print(f"{out['judgment']['status']} after {out['judgment']['attempts']} attempts: {out['rows']}")
