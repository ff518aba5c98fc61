"""A stored thread names the node that comes next, so the nodes of 0.1.0 and their order are released."""

import pytest
from langgraph.graph import END, START

from judgment_graph import Workspace
from tests.stored.cuts import cuts_of, released_graph
from tests.stored.stories import STORIES


@pytest.mark.parametrize("story", STORIES)
def test_no_released_node_is_renamed_removed_or_reordered(story, tmp_path):
    released, drawn = released_graph(story), STORIES[story].build(Workspace(tmp_path), None).get_graph()
    assert [node for node in drawn.nodes if node in released["nodes"]] == released["nodes"]
    assert set(map(tuple, released["edges"])) <= {(edge.source, edge.target) for edge in drawn.edges}


@pytest.mark.parametrize("story", [*STORIES, "job"])
def test_a_thread_is_cut_off_before_every_released_node(story):
    if story == "inside-agent":
        nodes = {"agent/model", "agent/tools"}
    elif story == "job":
        nodes = set(released_graph("loop")["nodes"]) - {START, END}
    else:
        nodes = set(released_graph(story)["nodes"]) - {END}
    assert {cut.node for cut in cuts_of(story) if cut.moment == "before"} == nodes
