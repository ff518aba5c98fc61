"""The keys of `judgment`, `learning` and `refinement`, and the status in which each kind of run ends."""

from judgment_graph import Check, Panel, Policy, Workspace, learning_graph, resume
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.compat import scenes
from tests.compat.facts import exactly, shape
from tests.compat.scenes import CANDIDATE, GOAL, loop, new_workspace, refiner, start

# Each graph's own bookkeeping, which the manual does not describe. `shape` leaves out some more.
_OWN = {
    "judgment": (),
    "learning": ("format", "queue", "shown", "note", "question", "answer", "recommendation"),
    "refinement": ("format", "serial", "plan", "question_id", "read_until", "patterns", "writing"),
}


def _goals(way):
    workspace = new_workspace()
    workspace.ledger.capture("Start with a summary.")
    checks, once = [Check("builds", lambda case: (True, "It builds."))], Policy(max_attempts=1)
    yield "satisfied", start(loop(way, [False, True], checks=checks, workspace=workspace), GOAL)
    yield "by a panel", start(loop(way, judge=Panel([ScriptedJudge([True])])), GOAL)
    yield "paused", start(graph := loop(way, ["blocked"], workspace=workspace), GOAL)
    yield "answered", resume(graph, workspace, "t1", {"action": "accept", "message": "Fine.", "by": "ops"})
    yield "out of attempts", loop(way, [False], policy=once, asks=False).invoke(GOAL)
    yield "blocked", loop(way, ["blocked"], asks=False).invoke(GOAL)
    yield "with no verdict", loop(way, [RuntimeError("Down.")], asks=False).invoke(GOAL)
    yield "after a permanent error", start(loop(way, [True], [PermissionError("No.")]), GOAL)
    yield "with no goal", start(loop(way, [True]), {"messages": [("user", "Hello?")]})


def _learning():
    graph = scenes.learner(workspace := new_workspace())
    yield "paused", start(graph, {"domain": "default"})
    yield "applied", resume(graph, workspace, "t1", "approve")
    start(graph := scenes.learner(workspace := new_workspace()), {})
    yield "rejected", resume(graph, workspace, "t1", "reject")
    yield "dormant", learning_graph(Workspace("nowhere")).invoke({})


def _refinements():
    transcripts = {"transcripts": [{"id": "chat-1", "messages": scenes.failed_call()}]}
    yield "report", (report := start(refiner(new_workspace(), mode="report"), transcripts))
    yield "with no findings", start(refiner(new_workspace(), mode="report"), {"transcripts": []})
    edit = scenes.EDIT | {"addresses": [report["refinement"]["findings"][0]["key"]]}
    proposer = ScriptedModel([{"rationale": "It is not told.", "edits": [edit, edit | {"file": "other.md"}]}])
    graph = refiner(workspace := new_workspace(), proposers=[proposer], max_tokens=10**6, expires_after=3600)
    yield "paused", start(graph, transcripts)
    yield "applied", resume(graph, workspace, "t1", {"action": "approve", "message": "Good.", "by": "ops"})
    harm = scenes.EDIT | {"after": "Shout."}
    graph = refiner(new_workspace(), replay=lambda files, case: "Shout" not in files["prompt.md"])
    yield "with a regression", start(graph, CANDIDATE | {"candidate": {"edits": [harm]}})


def facts(model):
    graphs = [(way, "judgment", _goals(way)) for way in scenes.WAYS]
    graphs += [("learning_graph", "learning", _learning()), ("refinement_graph", "refinement", _refinements())]
    for graph, key, runs in graphs:
        for name, state in runs:
            yield f"{graph}, {name}: status", exactly(state[key]["status"])
            public = {field: value for field, value in state[key].items() if field not in _OWN[key]}
            yield f"{graph}, {name}", shape({key: public})
