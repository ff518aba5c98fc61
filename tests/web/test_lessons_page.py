"""The lessons' pages, through a real server."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from judgment_graph import Workspace
from tests.cli.test_lessons_cli import break_lessons
from tests.lessons import FIELDS, pattern_of
from tests.review import HOSTILE, serving, words
from tests.ways import ask


@pytest.fixture
def client(workspace):
    with serving(workspace) as client:
        yield client


@pytest.mark.both_back_ends
def test_a_lesson_is_searched_enforced_reworded_retired_and_restored(workspace, ledger, client):
    _, entry = ledger.capture("Greet by name."), ledger.capture("Refunds take 14 days.")
    found = client.get("/lessons", params={"q": "refund"}).text
    assert re.findall(r'href="/lessons\?id=([^"]*)"', found) == [entry.id]
    assert "Stop enforcing" in client.submit("/lessons", step="enforce", id=entry.id, back="lesson")
    assert "as it was" in client.submit(
        "/lessons", 400, step="reword", id=entry.id, back="1", text="Refunds take 14 days."
    )
    assert "Reworded." in client.submit("/lessons", step="reword", id=entry.id, back="1", text="Refunds take 30 days.")
    new = workspace.lessons.list()[0]
    assert (new.text, new.enforced, new.by) == ("Refunds take 30 days.", True, "ops")
    assert "Kept text" in client.submit("/lessons", 400, step="reword", id=entry.id, back="1", text="Kept text")
    assert "Restore" in client.submit("/lessons", step="retire", id=new.id, back="1")
    assert "Refunds take" not in ledger.context("default").text
    client.submit("/lessons", step="restore", id=new.id), client.submit("/lessons", step="relax", id=new.id)
    assert ">Refunds take 30 days." in ledger.context("default").text


def test_a_close_lesson_is_offered_after_a_capture_and_after_an_answer(workspace, ledger, client):
    old = ledger.capture("The refund window is 14 days.")
    said = client.submit("/lessons", step="capture", text="The refund window is 30 days.", enforce="on")
    assert "It is close to an older lesson" in said
    client.submit("/lessons", step="replace", id=old.id, new=workspace.lessons.list()[0].id)
    assert [(each.text, each.enforced) for each in workspace.lessons.list()] == [
        ("The refund window is 30 days.", True)
    ]
    _, request = ask(workspace)
    assert "can be enforced" in client.answer(request, "accept", 400, message="It is 60 days.", enforce="on")
    said = client.answer(request, "retry", message="The refund window is 60 days.", enforce="on")
    assert ("It is close to an older lesson" in said, workspace.lessons.list()[0].enforced) == (True, True)


def test_a_lesson_and_its_goals_link_to_each_other(workspace, ledger, client):
    entry, pattern = ledger.capture(f"Zebra {HOSTILE}", enforce=True), pattern_of(ledger)
    [goal] = break_lessons(workspace, 1)
    page = client.get("/lessons", params={"id": entry.id})
    assert (page.text.count(f'href="/goals/{goal}"'), "Broken in 1 goal" in words(page)) == (2, True)
    assert (f'href="/lessons?id={entry.id}"' in client.get(f"/goals/{goal}").text, "<img src=x" in page.text) == (
        True,
        False,
    )
    assert "Seen 3 times" in client.read("/lessons", id=pattern.id)
    assert "forgotten" in client.read("/lessons", 404, id="nope")


def test_a_retired_patterns_fix_is_not_shown(ledger, client):
    assert f"Fix: {FIELDS['proposed_fix']}" not in client.submit("/lessons", step="retire", id=pattern_of(ledger).id)


def test_a_form_that_is_sent_twice_saves_once_and_its_notice_is_shown_once(ledger, client):
    form = {"step": "capture", "text": "Be brief.", "once": "abc"}
    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda _: client.post("/lessons", data=form), range(3)))
    assert (len(ledger.entries()), any("Captured in default." in page.text for page in pages)) == (1, True)
    assert "Captured" not in client.get(pages[0].url).text
    client.submit("/lessons", **form | {"text": "After going back."})
    assert len(ledger.entries()) == 2


def test_showing_another_domain_or_a_preview_keeps_what_was_typed_and_saves_nothing(location, client):
    ledger = Workspace.init(location, ["billing"]).ledger
    ledger.capture("Bill in yen.", "billing")
    said = client.submit("/lessons", step="show", domain="billing", text="Half a thought", goal="Send the bill")
    assert ("Half a thought" in said, "<correction>Bill in yen." in said, len(ledger.entries())) == (True, True, 1)


def test_known_loops_are_offered_and_a_near_miss_is_asked_about(workspace, ledger, client):
    break_lessons(workspace, 1)
    assert '<option value="coder">' in client.get("/lessons").text
    form = {"step": "capture", "text": "Use v2.", "agent": "Coder"}
    assert ("Is it 'coder'?" in client.submit("/lessons", 400, **form), ledger.entries()) == (True, [])
    assert "The known loops are coder." in client.submit("/lessons", **form, new_loop="Coder")


def test_the_writer_is_told_of_a_lesson_that_is_too_long(client):
    assert "only its two ends" in client.submit("/lessons", step="capture", text="word " * 2000)
