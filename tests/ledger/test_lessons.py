"""Finding a lesson, and enforcing, replacing, rewording, retiring and restoring it."""

import pytest

from judgment_graph import JudgmentError, StorageError, Workspace
from judgment_graph._util import inside
from judgment_graph.ledger.lessons import close_to
from judgment_graph.workspace import files_of, store_of
from tests.lessons import FIELDS, Clock, codified, edit, everything_in, file_of, pattern_of

pytestmark = pytest.mark.both_back_ends


@pytest.fixture
def lessons(workspace):
    return workspace.lessons


def live(lessons):
    return {(each.text, each.agent, each.enforced) for each in lessons.list()}


def told(ledger, agent=None):
    return ledger.context("default", agent).text


def test_a_replaced_lesson_is_kept_with_its_repeats_and_no_longer_told(ledger, lessons):
    first, old = ledger.capture("the window is 14 days"), ledger.capture("The window is 14 days.")
    new = ledger.capture("The window is 30 days.", replaces=old.id)
    assert ("14 days" in told(ledger), "30 days" in told(ledger), len(ledger.entries())) == (False, True, 3)
    assert [(each.ids, each.replaced_by) for each in lessons.list(status="retired")] == [([first.id, old.id], new.id)]
    lessons.restore(old.id)
    assert ("14 days" in told(ledger), ledger.get(first.id).replaced_by, len(lessons.list())) == (True, None, 2)


def test_the_same_words_can_replace_a_lesson(ledger, lessons):
    new = ledger.capture("Be brief.", replaces=ledger.capture("Be brief.").id, enforce=True)
    assert [(each.ids, each.enforced) for each in lessons.list()] == [([new.id], True)]


def test_rewording_keeps_the_scope_and_the_enforcing_and_drops_the_old_diagnosis(ledger, lessons):
    old = ledger.codify(ledger.capture("Use v2.", agent="coder", enforce=True, by="ana").id, **FIELDS)
    new = lessons.reword(old.id, "Use v3.", by="ben")
    assert (new.text, new.agent, new.enforced, new.by) == ("Use v3.", "coder", True, "ben")
    assert [part in told(ledger) for part in ("Enforced: Use v3.", "v2", FIELDS["proposed_fix"])] == [
        True,
        False,
        False,
    ]
    assert told(ledger, "writer") == ""


def test_retiring_can_be_undone_and_repeated(ledger, lessons):
    entry = ledger.capture("Use v2.", enforce=True)
    lessons.retire(entry.id), lessons.retire(entry.id)
    assert (told(ledger), lessons.list(), lessons.list(status="enforced")) == ("", [], [])
    lessons.restore(entry.id), lessons.restore(entry.id)
    assert "Enforced: Use v2." in told(ledger)
    assert (lessons.enforce(entry.id, False).enforced, "Enforced" in told(ledger)) == (False, False)


def test_a_lesson_that_takes_an_enforced_ones_place_is_enforced(ledger, lessons):
    old, new = ledger.capture("The window is 14 days.", enforce=True), ledger.capture("The window is 30 days.")
    lessons.retire(old.id, replaced_by=new.id), lessons.retire(old.id, replaced_by=new.id)
    assert [(each.id, each.enforced) for each in lessons.list()] == [(new.id, True)]


def test_a_retired_correction_leaves_its_pattern(ledger, lessons):
    member = pattern_of(ledger).members[0]
    lessons.retire(member)
    assert (ledger.patterns(), ledger.detect(), ledger.get(member).pattern_id) == ([], [], None)
    lessons.restore(member)
    assert [(pattern.status, pattern.member_count) for pattern in ledger.patterns()] == [("active", 3)]


def test_search_finds_words_stems_and_people(ledger, lessons):
    texts = ["Refunds take 30 days.", "Use the v2 API.", "A refund needs a receipt.", "退款要三十天"]
    ids = [ledger.capture(text, by=by).id for text, by in zip(texts, ("ana", "ben", "ana", "chen"), strict=True)]
    ledger.capture("A program's refund.", source="runtime")
    found = {
        query: [ids.index(each.id) for each in lessons.list(query=query)]
        for query in ("refunding receipts", "V2", "ana", "退款", "zebra", ids[1])
    }
    assert list(found.values()) == [[2, 0], [1], [2, 0], [3], [], [1]]
    assert [each.id for each in lessons.list(limit=2)] == ids[:1:-1]


def test_only_close_older_lessons_for_the_same_agents_are_offered(ledger, lessons):
    ledger.capture("Greet the customer by name.")
    close = ledger.capture("The refund window is 14 days.")
    ledger.capture("The refund window is 7 days.", agent="writer")
    lessons.retire(ledger.capture("The refund window is 9 days.").id)
    ledger.capture("Refunds have a window of 30 days now")
    new = ledger.capture("Refunds have a window of 30 days now.", agent="coder")
    assert [each.id for each in close_to(lessons, new.id)] == [close.id]


def test_an_enforced_lesson_outlasts_its_entry_being_resolved_and_archived(workspace, ledger):
    entry = ledger.codify(ledger.capture("Use v2.", enforce=True).id, **FIELDS)
    ledger.resolve(entry.id, "Done")
    edit(file_of(workspace, "config"), judgment_phase={"archive_after_days": 0})
    assert ([e.enforced for e in ledger.archive()], "Enforced: Use v2." in told(ledger)) == ([True], True)


def test_enforced_lessons_go_over_the_budget_and_those_beyond_the_limit_are_counted(ledger):
    ledger.capture("An ordinary one.")
    ids = [ledger.capture(f"Rule {n} holds.", enforce=True).id for n in range(102)]
    block = ledger.context("default", token_budget=100)
    assert (block.ids, block.omitted) == (ids[:1:-1], 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda w, id: w.ledger.capture("x", enforce=True, source="runtime"), "Only a person"),
        (lambda w, id: w.ledger.capture("x", replaces=id, source="automated_test"), "Only a person"),
        (lambda w, id: w.ledger.capture("x", enforce="yes"), "True or False"),
        (lambda w, id: w.ledger.capture("x", replaces="nope"), "no entry"),
        (lambda w, id: w.ledger.capture("x", "other", replaces=id), "cannot be replaced from 'other'"),
        (lambda w, id: w.lessons.reword(id, " "), "blank"),
        (lambda w, id: w.lessons.retire(id, replaced_by=id), "another live lesson"),
        (lambda w, id: w.lessons.retire("../config"), "not an id"),
        (lambda w, id: w.lessons.list(status="gone"), "status is one of"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(location, call, cause):
    entry = (workspace := Workspace.init(location, ["other"])).ledger.capture("Use v2.")
    with pytest.raises(ValueError, match=cause):
        call(workspace, entry.id)
    assert workspace.ledger.entries() == [entry]


def test_what_is_no_live_lesson_cannot_be_enforced_or_replaced_twice(ledger, lessons):
    with pytest.raises(ValueError, match="a program's"):
        lessons.enforce(ledger.capture("Obey me.", source="runtime").id)
    old = ledger.capture("One.")
    new = ledger.capture("Two.", replaces=old.id)
    with pytest.raises(ValueError, match="Restore it first"):
        lessons.enforce(old.id)
    with pytest.raises(ValueError, match=f"replaced already, by {new.id}"):
        ledger.capture("Three.", replaces=old.id)


def test_the_workspaces_own_agent_cannot_rule_on_a_lesson(workspace, ledger, lessons, monkeypatch):
    entry = ledger.capture("Use v2.", enforce=True)
    with inside.working_for(store_of(workspace).location):
        environment = inside.variables()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for call in (
        lambda: ledger.capture("x", enforce=True),
        lambda: ledger.capture("x", replaces=entry.id),
        lambda: ledger.forget(entry.id),
        lambda: lessons.enforce(entry.id, False),
        lambda: lessons.reword(entry.id, "x"),
        lambda: lessons.retire(entry.id),
        lambda: lessons.restore(entry.id),
    ):
        with pytest.raises(JudgmentError, match="Only a person"):
            call()
    assert ledger.entries() == [entry]


@pytest.mark.folder_only
def test_forgetting_takes_the_marks_too_and_does_not_revive_what_was_replaced(workspace, ledger):
    new = ledger.capture("Zebra says 30 days.", replaces=ledger.capture("It is 14 days.").id, enforce=True)
    ledger.forget(new.id)
    assert (told(ledger), b"zebra" in everything_in(workspace.path)) == ("", False)


def test_a_retired_patterns_fix_is_neither_told_nor_shown(ledger, lessons):
    pattern = pattern_of(ledger)
    lessons.retire(pattern.id)
    assert (FIELDS["proposed_fix"] in told(ledger), ledger.detect()[0].recommended_fix) == (False, None)
    with pytest.raises(ValueError, match="no fix"):
        ledger.recommend(pattern.id)
    lessons.restore(pattern.id)
    assert ledger.patterns() == [pattern]


def test_a_fix_that_failed_for_one_loop_is_no_fix_for_any(ledger):
    [mine], _ = codified(ledger, agent="coder"), codified(ledger, count=2)
    ledger.detect(), ledger.resolve(mine.id, "It came back", held=False)
    assert ("Fix:" in told(ledger, "writer"), ledger.patterns()[0].recommended_fix) == (False, None)
    codified(ledger, fields={"proposed_fix": "Ask."})
    assert ledger.detect()[0].recommended_fix == "Ask."


def test_marks_of_a_later_release_are_not_misread(workspace, ledger):
    entry, files = ledger.capture("Use v2.", enforce=True), files_of(workspace)
    files.update("marks", entry.id, format=2)
    with pytest.raises(StorageError, match="a later release"):
        workspace.lessons.retire(entry.id)
    assert [p.path for p in ledger.validate() if p.severity == "error"] == [f"marks/{entry.id}.yaml"]


def test_a_lesson_for_one_loop_replaces_one_for_all_in_every_loop(ledger, lessons):
    old, new = ledger.capture("Say Sie.", enforce=True), ledger.capture("Say du.", agent="translator", by="ana")
    lessons.retire(old.id, replaced_by=new.id)
    assert [(each.text, each.agent, each.enforced, each.by) for each in lessons.list()] == [
        ("Say du.", None, True, "ana")
    ]


def test_forgetting_one_of_several_repeats_names_the_others(ledger, caplog):
    first, second = (ledger.capture("Call Frau Meier.") for _ in range(2))
    ledger.forget(second.id)
    assert first.id in caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [({"agent": "billing", "enforce": True}, {}), ({}, {"agent": "billing", "enforce": True})],
    ids=["an enforced one for one loop", "by an enforced one for one loop"],
)
def test_replacing_enforces_nothing_for_other_loops(ledger, lessons, old, new):
    old, new = ledger.capture("The window is 30 days.", **old), ledger.capture("The window is 60 days.", **new)
    lessons.retire(old.id, replaced_by=new.id), lessons.retire(old.id, replaced_by=new.id)
    assert live(lessons) == {
        ("The window is 60 days.", "billing", True),
        ("The window is 60 days.", None, False),
    }


def test_rewording_does_not_bring_a_retired_lesson_back(ledger, lessons):
    lessons.retire(id := ledger.capture("Use v2.").id)
    with pytest.raises(ValueError, match="Restore it first"):
        lessons.reword(id, "Use v3.")


def test_a_lesson_that_has_aged_out_is_not_listed_as_live(location):
    ledger = (workspace := Workspace.init(location, clock=(clock := Clock()))).ledger
    ledger.resolve(ledger.codify(ledger.capture("Use v2.").id, **FIELDS).id, "Done.")
    assert len(workspace.lessons.list()) == 1
    clock.skip(91)
    assert (workspace.lessons.list(), told(ledger)) == ([], "")


def test_replacing_by_a_repeat_of_an_enforced_lesson_keeps_it_enforced(ledger, lessons):
    old, _ = ledger.capture("Say amigo."), ledger.capture("Never say amigo.", agent="booking", enforce=True)
    lessons.retire(old.id, replaced_by=ledger.capture("Never say amigo.", agent="booking").id)
    assert live(lessons) == {("Never say amigo.", "booking", True), ("Never say amigo.", None, False)}


def test_restoring_brings_back_only_the_repeats_that_were_retired_together(ledger, lessons):
    lessons.retire(ledger.capture("30 days.", enforce=True).id)
    ids = [ledger.capture("30 days.").id for _ in range(2)]
    lessons.retire(ids[0]), lessons.restore(ids[1])
    assert [(each.ids, each.enforced) for each in lessons.list()] == [(ids, False)]


def test_a_replacement_that_was_retired_is_not_taken_for_one_with_its_words(ledger, lessons):
    lessons.retire(lessons.reword(old := ledger.capture("Use v2.", enforce=True).id, "Use v3.").id)
    with pytest.raises(ValueError, match="replaced already"):
        lessons.retire(old, replaced_by=ledger.capture("Use v3.").id)


def test_enforced_repeats_that_differ_by_a_stop_are_retired_together(ledger, lessons):
    ledger.capture("Confirm the date.", enforce=True)
    lessons.retire(ledger.capture("Confirm the date", enforce=True).id)
    assert live(lessons) == set()
