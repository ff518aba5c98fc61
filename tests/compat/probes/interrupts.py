"""The three forms of question: the interrupt's keys, and what each answer that it takes leads to."""

from functools import partial

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import learning_graph, resume, resume_answered
from judgment_graph.testing import ScriptedModel
from tests.compat import scenes
from tests.compat.facts import at_least, exactly, shape
from tests.compat.scenes import EDIT, new_workspace, raised, start


def _decision(kind, **more):
    return {"decisions": [{"type": kind, **more}]}


def _edited(name, **args):
    return _decision("edit", edited_action={"name": name, "args": args})


_NEW_GOAL, _NEW_FIX = {"goal": "Write less", "criteria": ["It is short"]}, "Say that it is 30 days."
_NEW_EDITS = [EDIT | {"after": _NEW_FIX}]
_APPROVALS = {
    **{action: action for action in ("approve", "reject")},
    **{
        f"{action} with a note": {"action": action, "message": "Seen.", "by": "ops"} for action in ("approve", "reject")
    },
    **{f"the decision {kind}": _decision(kind) for kind in ("approve", "reject")},
    "edit the fix": {"action": "edit", "fix": _NEW_FIX},
}
GOAL_ANSWERS = {
    **{action: action for action in ("retry", "accept", "skip", "abort")},
    "retry with a message": {"action": "retry", "message": "Be brief.", "by": "ops"},
    "retry and forget": {"action": "retry", "message": "Be brief.", "remember": False},
    "edit": {"action": "edit", **_NEW_GOAL},
    "the decision respond": _decision("respond", message="Be brief."),
    "the decision edit": _edited("review_goal", **_NEW_GOAL),
    "the decision approve": _decision("approve"),
    "the decision reject": _decision("reject", message="No."),
}
FIX_ANSWERS = _APPROVALS | {
    "edit the file": {"action": "edit", "file": "faq.md"},
    "edit by a message": {"action": "edit", "message": "Name the number of days."},
    "the decision edit": _edited("review_fix", fix=_NEW_FIX, file="faq.md"),
}
REFINEMENT_ANSWERS = _APPROVALS | {
    "edit the edits": {"action": "edit", "edits": _NEW_EDITS},
    "the decision edit": _edited("review_edits", edits=_NEW_EDITS),
}


def _goal(way, workspace):
    return scenes.loop(way, ["blocked", "met"], workspace=workspace), scenes.GOAL


def _fix(workspace):
    """With two files allowed, the graph would choose neither. So the fix is drafted first."""
    ledger, files = workspace.ledger, ["prompt.md", "faq.md"]
    for text in scenes.CORRECTIONS:
        ledger.codify(ledger.capture(text).id, **scenes.FIVE_FIELDS)
    ledger.recommend(ledger.detect()[0].id, file="prompt.md", files=files)
    return learning_graph(workspace, ScriptedModel([{"fix": _NEW_FIX}]), files=files, checkpointer=InMemorySaver()), {}


def _refinement(workspace):
    return scenes.refiner(workspace, deterministic=True), scenes.CANDIDATE


_SAMPLE = ("retry", "accept", "the decision edit", "the decision reject")
FORMS = {
    "goal_loop": (partial(_goal, "goal_loop"), GOAL_ANSWERS),
    "middleware": (partial(_goal, "middleware"), {name: GOAL_ANSWERS[name] for name in _SAMPLE}),
    "fix": (_fix, FIX_ANSWERS),
    "refinement": (_refinement, REFINEMENT_ANSWERS),
}


def _paused(build):
    graph, given = build(workspace := new_workspace())
    [interrupt] = start(graph, given)["__interrupt__"]
    return graph, workspace, interrupt


def _outcome(state, workspace):
    if judgment := state.get("judgment"):
        said = {key: judgment[key] for key in ("status", "goal", "criteria", "attempts")}
        return exactly(said | {"action": judgment["answer"]["action"], "lessons": len(workspace.ledger.entries())})
    asked = [interrupt.value["action_requests"][0]["args"] for interrupt in state.get("__interrupt__", ())]
    return exactly(
        {
            "status": (state.get("learning") or state["refinement"])["status"],
            "asks again about": [[args.get("file"), _NEW_FIX in str(args)] for args in asked],
            "written": (workspace.path.parent / "prompt.md").read_text() != scenes.PROMPT,
        }
    )


def facts(model):
    for form, (build, answers) in FORMS.items():
        graph, workspace, interrupt = _paused(build)
        value, first = interrupt.value, next(iter(answers))
        yield f"{form}: value", shape(value)
        yield f"{form}: kind", exactly(value["question"]["kind"])
        yield f"{form}: actions", at_least(value["question"]["actions"])
        yield f"{form}: action requests", exactly([request["name"] for request in value["action_requests"]])
        yield f"{form}: review configs", exactly([config["action_name"] for config in value["review_configs"]])
        yield f"{form}: decisions", at_least(value["review_configs"][0]["allowed_decisions"])
        yield f"{form}: has a response_schema", exactly(bool(interrupt.response_schema))
        refusal = raised(start, graph, Command(resume="perhaps"))
        yield f"{form}: nonsense raises ValueError", exactly(isinstance(refusal, ValueError))
        yield f"{form}: then {first}, by resume", _outcome(resume(graph, workspace, "t1", first), workspace)

        graph, workspace, interrupt = _paused(build)
        workspace.inbox.answer(interrupt.value["question"]["id"], first)
        yield f"{form}: {first}, by the inbox", _outcome(resume_answered(graph, workspace)["t1"], workspace)
        for name, answer in answers.items():
            graph, workspace, _ = _paused(build)
            yield f"{form}: {name}", _outcome(start(graph, Command(resume=answer)), workspace)
