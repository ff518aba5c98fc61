"""The benchmarks still run, and count what they say they count. Nothing here depends on a time."""

import sys

import pytest

from benchmarks import capacity, concurrency, cost, evidence, inbox, resuming, snapshots, workers
from benchmarks.measure import Row, compared, milliseconds
from judgment_graph.inbox.store import CLOSED
from judgment_graph.workspace import questions_of

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta")


def test_a_row_is_judged_by_its_unrounded_ratio():
    assert compared("CPU", 8, 10, "them", "ms", 0.8) == Row("CPU", "8.00 ms", "10.0 ms, them", "0.800", "≤ 0.8", "met")
    assert compared("CPU", 8.001, 10, "them", "ms", 0.8).result == "missed"


def test_the_sides_take_turns():
    turns = []
    times = milliseconds([lambda: turns.append("a"), lambda: turns.append("b")], rounds=2)
    assert ("".join(turns), list(map(len, times))) == ("ababab", [2, 2])


def test_the_timed_measures_reach_a_result():
    for rows in (cost.cpu_rows(rounds=1), evidence.growth_rows(10, rounds=1), concurrency.concurrency_rows(2, 0, 1)):
        assert rows[0].result in ("met", "missed")


def test_a_snapshot_is_measured_beside_git_status():
    assert {"git status", "snapshot"} < snapshots.measure(files=50, rounds=1).keys()


def test_resuming_is_measured_in_both_modes():
    assert [row.result in ("met", "missed") for row in resuming.resuming_rows(None, 2, 0)] == [True, True, False, False]


def test_the_judges_request_is_within_its_targets():
    assert [row.result for row in cost.request_rows()] == ["met", "met"]


@pytest.mark.parametrize("build", [concurrency.ours, concurrency.bare, concurrency.empty_steps])
def test_the_concurrent_loops_make_the_same_calls(build):
    assert concurrency.run_goals(build, 5, 0)[:2] == (5, 30)


@pytest.mark.parametrize("back_end", ["folder", "database"])
def test_a_filled_inbox_holds_real_questions(back_end, request):
    with inbox.filled(request.getfixturevalue(back_end) if back_end == "database" else None, 2, 5) as workspace:
        settled = [workspace.inbox.get(key).status for key in questions_of(workspace).store.keys(CLOSED)]
        assert (len(workspace.inbox.pending()), settled) == (2, ["done"] * 5)


def test_without_a_server_its_measures_say_that_they_were_skipped():
    [shared], curves = workers.worker_rows(None)
    said = [shared.result, inbox.pending_rows(None, 1, (3, 2), 1)[1].result, *capacity.capacity_lines(None)]
    assert (["skipped" in text for text in said], curves) == ([True] * 3, {})


def test_workers_continue_each_thread_once(database):
    rows, curves = workers.worker_rows(database, threads=6, counts=(1, 2), sample=2)
    assert (rows[0].ours, rows[0].result) == ("6 continued once", "met")
    assert [list(curve) for curve in curves.values()] == [[1, 2], [1, 2]]


@pytest.mark.skipif(sys.platform != "linux", reason="psycopg traces only on Linux")
def test_a_typical_goal_is_counted_in_both_parts(database):
    for counts in capacity.typical_costs(database, goals=2)[1].values():
        assert counts["statements"] >= counts["round trips"] >= counts["transactions"] > 10
        assert counts["bytes in rows"] > 1_000
    assert counts["round trips"] <= 45, "of the workspace"


def test_a_poll_and_a_folder_are_measured(database):
    assert [row.result in ("met", "missed") for row in inbox.poll_rows(database, (4, 3), 1)] == [True, True]
    assert "files" in capacity.folder_lines(1)[-1]


def test_the_plot_names_its_curves(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.plot import draw

    stored = cost.byte_curves((1, 2))
    assert len(cost.byte_rows(stored)) == 4
    draw(tmp_path / "plot.svg", stored, {})
    assert [name for name in stored if f">{name}<" not in (tmp_path / "plot.svg").read_text()] == []


@pytest.mark.parametrize("back_end", ["folder", "database"])
def test_the_journal_is_measured(request, back_end):
    from benchmarks.journal import journal_rows

    rows = journal_rows(request.getfixturevalue(back_end) if back_end == "database" else None, (80, 70, 60), 3, 1)
    assert (len(rows), rows[-2].ours) == (8, "1, and 2 for a goal")
