"""A user's mistakes. Each line that ends in a comment must get that error from `mypy --strict`, and no other may."""

import judgment_graph
from judgment_graph import (  # attr-defined
    Case,
    Check,
    Judgment,
    Workspace,
    goal_lop,
)

print(goal_lop, judgment_graph.Polcy)  # attr-defined
Workspace().inbox.answer("id", "rerty")  # arg-type


def status(judgment: Judgment) -> object:
    return judgment["stauts"]  # typeddict-item


def done(judgment: Judgment) -> bool:
    return judgment["status"] == "satisifed"  # comparison-overlap


def looks_fine(case: Case) -> str:
    return "passed"


async def also_looks_fine(case: Case) -> str:
    return "passed"


checks = [
    Check("plain", looks_fine),  # arg-type
    Check("async", also_looks_fine),  # arg-type
]
loop = judgment_graph.goal_loop(lambda state: state, checks)
print(loop.invoke({"goal": "Go"}, durability="sync")["judgment"]["atempts"])  # typeddict-item
