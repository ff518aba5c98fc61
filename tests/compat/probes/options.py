"""Refinement's `**options`. No signature shows their defaults, so each is read from what a run does without it."""

import json
import threading

from judgment_graph.nodes import refinement_gate_node
from tests.compat import scenes
from tests.compat.facts import at_least, exactly
from tests.compat.scenes import CANDIDATE, CONFIG, EDIT, new_workspace, raised, refiner, start

DOCUMENTED = {
    "last_sessions": 200,
    "max_findings": 20,
    "exclude_sessions": ["test-"],
    "tools": ["search"],
    "safe_replies": ["Sorry."],
    "domain": "support",
    "model_options": {"temperature": 0},
    "max_edits": 3,
    "max_bytes": 1200,
    "max_total_growth": 0.15,
    "max_total_shrink": 0.3,
    "deterministic": False,
    "false_pass_rate": 0.025,
    "min_score": 0.7,
    "tolerance": 0.05,
    "max_tokens": 1000,
    "max_concurrency": 4,
    "replay_timeout": 3600,
    "ask_human": True,
    "auto_apply_max_edits": 1,
    "expires_after": 60,
    "show_cases": True,
}


def _gate(workspace, **options):
    usual = {"files": ["prompt.md"], "cases": scenes.CASES, "replay": scenes.replay}
    return refinement_gate_node(agent_id="support", workspace=workspace, **usual, **options)


def _kept(text, *edits):
    """How many of the edits the limits let through to the gate."""
    workspace = new_workspace()
    (workspace.path.parent / "prompt.md").write_text(text)
    graph = refiner(workspace, replay=lambda files, case: True, deterministic=True)
    try:
        run = start(graph, CANDIDATE | {"candidate": {"edits": [EDIT | edit for edit in edits]}})["refinement"]
    except ValueError:
        return 0
    return len(run["candidates"][0]["candidate"]["edits"])


def _limits():
    large, small = "A line.\n" * 2000, "x" * 999 + "\n"
    yield "max_edits: kept of five", exactly(_kept(large, *({"after": f"Rule {n}."} for n in range(5))))
    yield "max_bytes: 1,200 and 1,201", exactly([_kept(large, {"after": "y" * size}) for size in (1200, 1201)])
    yield "max_total_growth: under and over 15%", exactly([_kept(small, {"after": "y" * n}) for n in (146, 151)])
    cuts = [("y" * n + small[n:], {"op": "replace", "before": "y" * n, "after": ""}) for n in (298, 302)]
    yield "max_total_shrink: under and over 30%", exactly([_kept(*cut) for cut in cuts])


def _passes(before, after):
    def replay(files, case):
        return 1.0 if case["id"] == "tone" else after if scenes.replay(files, case) else before

    return start(refiner(new_workspace(), replay=replay, deterministic=True), CANDIDATE)["refinement"]["gate"]["passed"]


def _most_at_once():
    """The first replays wait for a fourth, and then give a fifth a moment to start."""
    changed, seen = threading.Condition(), {"now": 0, "most": 0, "waited": False}

    def replay(files, case):
        with changed:
            seen["now"] += 1
            seen["most"] = max(seen["most"], seen["now"])
            changed.notify_all()
            changed.wait_for(lambda: seen["most"] >= 4 or seen["waited"], 20)
            changed.wait_for(lambda: seen["most"] > 4 or seen["waited"], 0.2)
            seen.update(now=seen["now"] - 1, waited=True)
        return True

    start(refiner(new_workspace(), replay=replay, cases=[{"id": n} for n in range(6)]), CANDIDATE)
    return seen["most"]


def facts(model):
    workspace = new_workspace()
    for name, build in (("refinement_graph", refiner), ("refinement_gate_node", _gate)):
        yield name, at_least(key for key, value in DOCUMENTED.items() if not raised(build, workspace, **{key: value}))
    yield "input", at_least(refiner(workspace).get_input_jsonschema()["properties"])

    run = start(refiner(workspace, mode="report"), {"transcripts": [scenes.failed_call(f"t{n}") for n in range(25)]})
    yield "last_sessions", exactly(run["refinement"]["window"]["last_sessions"])
    yield "max_findings", exactly(len(run["refinement"]["findings"]))
    yield from _limits()

    model.replies = [json.dumps({"rationale": "It is not told.", "edits": [EDIT]})]
    state = start(refiner(new_workspace(), proposers=["openai:small"]), {"findings": CANDIDATE["findings"]})
    gate = state["refinement"]["gate"]
    yield "model_options: temperature", exactly(float(model.requests[0]["temperature"]))
    yield "false_pass_rate", exactly(1 / gate["evidence_needed"])
    yield "deterministic", exactly(all(row["after"]["replays"] == 1 for row in gate["report"]))
    yield "ask_human", exactly("__interrupt__" in state)
    yield "expires_after: the deadline", exactly(state["__interrupt__"][0].value["question"]["deadline"])
    yield "min_score: 0.69 to 0.7, and 0.68 to 0.69", exactly([_passes(0.69, 0.7), _passes(0.68, 0.69)])
    yield "tolerance: a gain of 0.051, and of 0.049", exactly([_passes(0.8, 0.851), _passes(0.8, 0.849)])
    yield "max_concurrency", exactly(_most_at_once())

    two = CANDIDATE | {"candidate": {"edits": [EDIT, EDIT | {"after": "Be kind."}]}}
    events = refiner(new_workspace(), mode="auto_apply").stream(two, CONFIG, stream_mode="custom", durability="sync")
    yield "auto_apply_max_edits", exactly([event["limit"] for event in events if "limit" in event])
