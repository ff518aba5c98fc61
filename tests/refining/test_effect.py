"""How a loop's real goals ended before an applied edit, and after it."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Policy, Verdict, goal_loop
from tests.commands import judgment
from tests.refinery import Shop, edit
from tests.ways import done, thread

pytestmark = pytest.mark.both_back_ends


def goals(workspace, unverified, verified, name="shop"):
    loop = goal_loop(
        done, judge=lambda case: case.goal == "Easy.", policy=Policy(max_attempts=1), workspace=workspace, name=name
    )
    loop.batch([{"goal": "Hard."}] * unverified + [{"goal": "Easy."}] * verified, {"max_concurrency": 1})


def test_each_side_has_its_counts_and_ends_at_the_next_change(workspace, location, tmp_path):
    made = Shop(workspace, tmp_path, graph_mode="auto_apply")
    goals(workspace, 6, 2), goals(workspace, 3, 0, "other")
    id = made.gate()["id"]
    assert "After: no goal has ended." in judgment("refine", "show", id, "--workspace", location)
    goals(workspace, 1, 9)
    workspace.refinements.rollback(id)
    goals(workspace, 2, 0)
    said = " ".join(judgment("refine", "show", id, "--workspace", location).split())
    assert "Before: 6 of 8 goals ended unverified, 75% (95% interval 41% to 93%)." in said
    assert "After: 1 of 10 goals ended unverified, 10% (95% interval 2% to 40%)." in said
    assert "The change is -65 points (95% interval -85 to -19)." in said
    effect = judgment("refine", "show", id, "--workspace", location, "--json")["effect"]
    assert (effect["before"]["of"], effect["after"]["count"]) == (8, 1)


def test_a_run_that_changed_nothing_has_no_effect(workspace, location, tmp_path):
    goals(workspace, 1, 1)
    id = Shop(workspace, tmp_path).gate(edit("RUDE"))["id"]
    assert "Before:" not in judgment("refine", "show", id, "--workspace", location)


def test_goals_that_still_wait_make_no_gain(workspace, location, tmp_path):
    goals(workspace, 15, 15)
    id = Shop(workspace, tmp_path, graph_mode="auto_apply").gate()["id"]
    goals(workspace, 0, 15)
    asking = goal_loop(
        done, judge=lambda case: Verdict("blocked"), workspace=workspace, name="shop", checkpointer=InMemorySaver()
    )
    for number in range(15):
        asking.invoke({"goal": "Hard."}, thread(str(number)))
    change = judgment("refine", "show", id, "--workspace", location, "--json")["effect"]["change"]
    assert change["low"] < change["rate"] < 0 < change["high"]
