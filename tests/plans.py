"""A scripted agent that edits files, and a plan around it."""

import re

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Check, Step, plan_graph
from tests.projects import write
from tests.ways import quick

LINES = "".join(f"{n}\n" for n in range(20))


GOAL = re.compile(r"(?<!In answer to the goal: )Do (\w+)")


class Crew:
    """An agent that makes the edits listed under its goal, one at each attempt."""

    def __init__(self, folder, **edits):
        self.folder, self.edits, self.told = folder, edits, []

    def __call__(self, state):
        self.told.append(text := "\n".join(message.text for message in state["messages"]))
        assert "plan" not in state
        left = self.edits.get(GOAL.search(text)[1], [])
        edit = left.pop(0) if left else {}
        write(self.folder, edit() or {} if callable(edit) else edit)
        return {"messages": [AIMessage("Done.")]}

    @property
    def order(self):
        return "".join(GOAL.search(text)[1] for text in self.told)


def build(crew, workspace=None, needs=None, ids="abc", attempts=1, **policy):
    def exists(id):
        return Check("exists", lambda case: (crew.folder / id).exists())

    steps = [Step(id, f"Do {id}", [exists(id)], needs=(needs or {}).get(id, ())) for id in ids]
    options = {"workspace": workspace, "repo": crew.folder, "checkpointer": InMemorySaver()}
    return plan_graph(crew, steps, policy=quick(max_attempts=attempts, **policy), **options)


def states(out):
    return out["plan"]["status"], *(judgment["status"] for judgment in out["plan"]["steps"].values())


def present(folder):
    return " ".join(sorted(path.name for path in folder.iterdir() if path.name not in (".git", "shared")))
