"""A loop whose own agent node raises, so that its goal is interrupted."""

from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph.nodes import JudgmentState
from tests.ways import done, wire


def statuses(workspace, **filters):
    return [goal.status for goal in workspace.goals.list(**filters)]


def own_node(workspace, *errors, checkpointer=True, **options):
    left = list(errors)

    def agent(state):
        if left:
            raise left.pop(0)
        return done(state)

    return wire(
        JudgmentState,
        agent,
        InMemorySaver() if checkpointer else None,
        judge=lambda case: True,
        workspace=workspace,
        **options,
    )
