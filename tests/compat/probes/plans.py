"""The keys of `plan`, and the statuses in which a plan and its steps stand after each answer."""

from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Check, Policy, Step, plan_graph, resume
from tests.compat.facts import exactly, shape
from tests.compat.scenes import new_workspace, start


def _plan(workspace, **options):
    """The first step needs a hint, the second needs the first, and the third needs nothing."""
    hinted = Check("hinted", lambda case: any("Be brief." in message.text for message in case.messages))
    steps = [
        Step("first", "Write the report", [hinted]),
        Step("second", "Send it", needs=["first"]),
        Step("third", "Rest"),
    ]
    return plan_graph(
        lambda state: {"messages": [("ai", "Done.")]},
        steps,
        [Check("builds", lambda case: True)],
        policy=Policy(max_attempts=1),
        workspace=workspace,
        **options,
    )


def _runs():
    for action in ("retry", "accept", "skip", "abort"):
        paused = start(graph := _plan(workspace := new_workspace(), checkpointer=InMemorySaver()), {})
        if action == "retry":
            yield "paused", paused
        yield action, resume(graph, workspace, "t1", {"action": action, "message": "Be brief."})
    yield "with nobody to ask", _plan(None).invoke({})


def facts(model):
    for name, state in _runs():
        plan = state["plan"]
        yield f"{name}: statuses", exactly([plan["status"], [step["status"] for step in plan["steps"].values()]])
        if name in ("paused", "retry"):
            yield name, shape({"plan": plan, "interrupts": [each.value for each in state.get("__interrupt__", ())]})
