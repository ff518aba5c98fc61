"""What merging two causes does to their patterns, and what undoing it puts back."""

import pytest

from judgment_graph import Workspace
from tests.lessons import FIELDS, Clock, codified, edit, file_of, pattern_of

pytestmark = pytest.mark.both_back_ends


def standing(ledger):
    return {p.diagnosed_cause: (p.status, p.lifecycle, p.member_count, p.never) for p in ledger.patterns()}


def address(ledger, pattern, tmp_path):
    (tmp_path / "prompt.md").write_text("Be kind.\n")
    fix = ledger.approve(ledger.recommend(pattern.id, files=["prompt.md"]).id)
    ledger.apply(fix.id, files=["prompt.md"])


@pytest.mark.parametrize("addressed", "AB")
@pytest.mark.parametrize("open_entries", [1, 3])
def test_an_open_cause_merged_with_an_addressed_one_is_active_until_that_is_undone(
    ledger, tmp_path, addressed, open_entries
):
    address(ledger, pattern_of(ledger, addressed), tmp_path)
    codified(ledger, "B" if addressed == "A" else "A", open_entries), ledger.detect()
    before, merge = standing(ledger), ledger.merge("A", "B")
    assert [(p.status, p.member_count) for p in ledger.detect()] == [("active", 3 + open_entries)]
    ledger.unmerge(merge)
    assert standing(ledger) == before


@pytest.mark.parametrize("retired", [None, "A", "B"])
def test_undoing_a_merge_leaves_each_pattern_its_own_status_and_rules(workspace, ledger, retired):
    for cause in "AB":
        pattern = pattern_of(ledger, cause, fields={"proposed_fix": f"Do {cause}."})
        edit(file_of(workspace, pattern.id), never=[f"Not {cause}"], status="retired" if cause == retired else "active")
    before, merge = standing(ledger), ledger.merge("A", "B")
    [merged] = [pattern for pattern in ledger.detect() if pattern.status == "active"]
    assert (merged.member_count, merged.never) == (6, [f"Not {cause}" for cause in "AB" if cause != retired])
    assert f"Do {retired}." not in ledger.context("default").text
    ledger.unmerge(merge)
    assert standing(ledger) == before


def test_a_fix_for_the_merged_pattern_has_addressed_both(ledger, tmp_path):
    pattern_of(ledger, "A"), pattern_of(ledger, "B")
    merge = ledger.merge("A", "B")
    address(ledger, ledger.patterns()[0], tmp_path)
    ledger.unmerge(merge)
    assert [pattern.status for pattern in ledger.patterns()] == ["addressed"] * 2


@pytest.mark.parametrize(("second", "loops"), [("writer", ["coder", "writer"]), (None, ["coder", "writer", "cook"])])
def test_merged_causes_are_told_to_the_loops_that_either_was_for(ledger, second, loops):
    codified(ledger, "A", 2, agent="coder"), codified(ledger, "B", 2, agent=second)
    ledger.merge("A", "B")
    assert [
        loop for loop in ("coder", "writer", "cook") if "<pattern>" in ledger.context("default", loop).text
    ] == loops


def test_a_pattern_is_as_old_as_its_corrections_whenever_they_were_codified(location):
    ledger = Workspace.init(location, clock=(clock := Clock())).ledger
    ids = [ledger.capture(f"Mistake {n}.").id for n in range(3)]
    clock.skip(400)
    for id in ids:
        ledger.codify(id, **FIELDS)
    assert [pattern.freshness for pattern in ledger.detect()] == ["expired"]
