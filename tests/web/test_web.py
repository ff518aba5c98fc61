"""The review page's three parts, over HTTP. Agents and judges are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from examples import review_page as example
from judgment_graph import Check, Policy, Verdict, Workspace, goal_loop
from judgment_graph.inbox.store import OPEN
from judgment_graph.testing import ScriptedJudge
from judgment_graph.web.plots import Plot, Series
from judgment_graph.web.wording import diff_lines, short
from judgment_graph.workspace import store_of
from tests import postgres
from tests.lessons import FIELDS, KEY, Clock, codified, file_of, pattern_of
from tests.refinery import BOTH, Shop
from tests.review import HOSTILE, serving
from tests.ways import ask, done, thread

both_back_ends = pytest.mark.both_back_ends


@pytest.fixture
def client(workspace):
    with serving(workspace) as running:
        yield running


@both_back_ends
def test_the_examples_questions_are_shown_answered_and_continued(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace, saver = Workspace.init(location, ["support", "billing"]), InMemorySaver()
    example.add_lessons(workspace)
    example.add_questions(workspace, saver)
    blocked, spent, fix, edits = workspace.inbox.pending()
    graphs = [make(workspace, saver) for make in (example.coder, example.exporter, example.learner, example.refiner)]
    shown = {
        "Aborts in 5 h": blocked,
        "3 not met The rate on the invoice is never read.": spent,
        "not met Invoices in other currencies": spent,
        "failed ruff check not required importer.py:88:5": spent,
        "Evidence against importer.py converts": spent,
        "careful weight 0.7 No test has": spent,
        "+Look the policy up": fix,
        "-Refunds are possible for 14 days. +Refunds are possible for 30 days.": edits,
        "refund after 20 days 0/8 8/8 ahead": edits,
        "9 times Customers ask again": edits,
    }
    with serving(workspace, *graphs) as client:
        inbox = client.read()
        assert sorted(places := [inbox.index(q.goal) for q in (blocked, spent, fix, edits)]) == places
        assert (spent.goal in (found := client.read(q="INVOICE coder")), blocked.goal in found) == (True, False)
        assert [text for text, q in shown.items() if text not in client.read(f"/questions/{q.id}")] == []

        assert "ops answered retry" in client.answer(spent, "retry", message="Use its rate.", remember="on")
        client.answer(blocked, "retry", message="It is renewed.")
        client.answer(fix, "edit", fix="Read the policy first.", file="faq.md")
        client.answer(edits, "approve", before_0="14 days", after_0="30 days")
        for request, outcome in (
            (spent, "satisfied"),
            (blocked, "satisfied"),
            (fix, "This thread’s next question"),
            (edits, "applied"),
        ):
            client.wait_for(outcome, request)
        client.answer(again := workspace.inbox.pending()[0], "approve")
        client.wait_for("applied The thread has acted", again)
        assert all(part in client.read() for part in ("Nothing is waiting", "Recently continued"))
    assert "30 days" in (tmp_path / "prompt.md").read_text()
    assert "Read the policy first." in (tmp_path / "faq.md").read_text()
    assert [entry.raw_correction for entry in workspace.ledger.entries("billing")] == ["Use its rate."]


@both_back_ends
def test_the_second_to_answer_sees_the_first_and_keeps_their_text(workspace, client):
    _, request = ask(workspace)
    workspace.inbox.answer(request.id, "skip", "Not today.", by="billing")
    said = client.answer(request, "retry", 409, message="My long hint")
    assert all(part in said for part in ("billing answered first", "Not today.", "My long hint", "resume_answered()"))

    _, request = ask(workspace, "t2")
    for _ in range(2):
        assert "was not used" not in client.answer(request, "abort")


def test_bad_answers_leave_the_question_open_and_keep_the_text(workspace, client):
    _, request = ask(workspace, goal=f"Use {KEY}\nand go.")
    same = {"goal": request.goal.replace("\n", "\r\n"), "criteria": ""}
    for action, form, reason in (
        ("explode", {}, "Unknown action"),
        ("edit", same, "nothing was changed"),
        ("edit", {"goal": " "}, "blank"),
        ("accept", {"goal": "Another goal"}, "You changed the goal"),
    ):
        said = client.answer(request, action, 400, message="My hint", **form)
        assert all(part in said for part in (reason, "My hint", form.get("goal", "")[:3]))
    client.answer(request, "edit", **same | {"criteria": "One\r\n\r\nTwo"})
    answer = workspace.inbox.get(request.id).answer
    assert (answer.goal, answer.criteria, answer.by) == (None, ["One", "Two"], "ops")


def test_edits_can_be_changed_and_left_out(workspace, client, tmp_path):
    (shop := Shop(workspace, tmp_path)).gate(*BOTH)
    request = shop.question
    assert "choose Reject" in client.answer(request, "edit", 400, drop_0="on", drop_1="on")
    client.answer(request, "edit", drop_0="on", after_1="A REFUND\r\ntakes a day.")
    [edit] = workspace.inbox.get(request.id).answer.edits
    assert (edit["file"], edit["after"]) == ("tools.md", "A REFUND\ntakes a day.")


@both_back_ends
def test_late_and_withdrawn_questions_say_so(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    options = {"policy": Policy(answer_within=600, on_deadline="skip"), "checkpointer": InMemorySaver()}
    goal_loop(done, judge=ScriptedJudge(["blocked"]), workspace=workspace, **options).invoke({"goal": "Go"}, thread())
    [late] = workspace.inbox.pending()
    loop, withdrawn = ask(workspace, "t2")
    loop.invoke({"goal": "Something else"}, thread("t2"))
    with serving(workspace) as client:
        assert "Skips in 10 min" in client.read()
        clock.skip(1)
        assert all(part in client.read() for part in ("Nothing is waiting", "Skip, at its deadline"))
        assert "The deadline passed first" in client.answer(late, "retry", 409)
        assert all(part in client.answer(withdrawn, "retry", 409, message="Mine") for part in ("withdrawn", "Mine"))


def test_agents_text_is_only_ever_text(workspace, client):
    text = f"{HOSTILE}\u202e\x1b[2J"
    verdict = Verdict("blocked", text, affirm_evidence=[text], deny_evidence=[text])
    checks = [Check(HOSTILE, lambda case: (False, text), required=False)]
    options = {"workspace": workspace, "checkpointer": InMemorySaver(), "domain": HOSTILE}
    loop = goal_loop(lambda state: {"messages": [("ai", text)]}, checks, ScriptedJudge([verdict, True]), **options)
    loop.invoke({"goal": text, "criteria": [text]}, thread(HOSTILE))
    loop.invoke({"goal": text}, thread("ends"))
    [request], entry = workspace.inbox.pending(), workspace.ledger.capture(text)
    pattern_of(workspace.ledger, text)
    pages = [client.get(path) for path in ("/", f"/questions/{request.id}", "/overview", "/lessons?domain=default")]
    pages += [client.get("/lessons", params={"codify": entry.id}), client.get("/", params={"q": text})]
    pages += [client.post(f"/questions/{id}", data={"action": "skip", "message": text}) for id in (request.id, "no")]
    for page in pages:
        assert "&lt;img src=x" in page.text
        assert [part for part in ("<img src=x", "<script>", "\u202e", "\x1b") if part in page.text] == []


@both_back_ends
def test_damage_and_unknown_ids_get_a_helpful_page(workspace, client):
    (_, damaged), (_, odd), store = ask(workspace), ask(workspace, "t2", goal="Still listed"), store_of(workspace)
    store.write(OPEN, damaged.id, {"id": damaged.id})
    store.write(OPEN, odd.id, store.read(OPEN, odd.id) | {"verdict": {"votes": 5}})
    file_of(workspace, workspace.ledger.capture("A lesson.").id).write_text("a: [")
    assert all(part in client.read() for part in ("1 damaged file", damaged.id, "Still listed"))
    assert "1 damaged file" in client.read("/lessons")
    assert all(part in client.answer(damaged, "retry", 503, message="My hint") for part in ("damaged", "My hint"))
    assert "may be damaged" in client.read(f"/questions/{odd.id}", 500)
    assert "My hint" in client.submit("/questions/nothing", 404, action="retry", message="My hint")
    assert "My cause" in client.submit("/lessons", 400, step="codify", id="../x", diagnosed_cause="My cause")
    for path in ("/questions/%00", "/docs", "/openapi.json", "/static/app.py", "/static/..%2Fapp.py"):
        assert "No such" in client.read(path, 404)
    assert "Goals by outcome" in client.read("/overview", days="many")
    assert client.post("/lessons", content=b"\xff&" * 1000).status_code == 400
    assert client.delete("/lessons").status_code == 405


def test_an_answer_survives_a_database_that_is_down():
    if not postgres.program("initdb"):
        pytest.skip("needs PostgreSQL's initdb")
    with postgres.scratch_server() as database:
        loop, request = ask(workspace := Workspace.init(database.url))
        with serving(workspace, loop) as client:
            database.crash()
            said = client.answer(request, "retry", 503, message="My hint")
            assert ("My hint" in said, "Send it again" in said, postgres.PASSWORD in said) == (True, True, False)
            database.start()
            client.answer(request, "retry", message="My hint")
            client.wait_for("satisfied", request)
        workspace.close()


@both_back_ends
def test_a_correction_becomes_a_pattern(workspace, ledger, client):
    assert all(part in client.read("/lessons") for part in ("None yet", "Nothing yet"))
    assert "Kept text" in client.submit("/lessons", 400, step="capture", domain="unknown", text="Kept text")
    said = client.submit("/lessons", step="capture", domain="default", text="It is 30 days.", agent="shop")
    assert all(part in said for part in ("Captured", "<correction>It is 30 days."))
    assert "<correction>" not in client.read("/lessons", agent="another")

    [entry], cause, other = ledger.entries(), FIELDS["diagnosed_cause"], "The policy in the prompt is too old"
    codified(ledger, count=2)
    assert cause in client.read("/lessons", codify=entry.id)
    said = client.submit("/lessons", 400, step="codify", id=entry.id, expected_result="Kept text")
    assert all(part in said for part in ("All five fields", "Kept text"))
    said = client.submit("/lessons", step="codify", id=entry.id, **FIELDS | {"diagnosed_cause": other})
    assert all(part in said for part in ("These look like one cause", "None yet"))
    said = client.submit("/lessons", step="merge", cause=cause, other=other)
    assert all(part in said for part in ("Merged by ops", "Confidence 0.", "Seen 3 times fresh"))
    assert "None yet" in client.submit("/lessons", step="unmerge", id=ledger.merge(cause, other))
    codified(ledger)
    assert "Seen 3 times" in client.submit("/lessons", step="detect")


@pytest.mark.parametrize("highest", [0, 1, 4, 5, 39, 40, 41, 999, 123_456_789])
def test_a_plots_scale_reaches_its_highest_bar(highest):
    ticks = Plot("", "", "", ["a"], [Series("", "", [highest], ["/goals"])]).ticks
    assert (ticks[-2] < max(highest, 1) <= ticks[-1], len(ticks) <= 5) == (True, True)


def test_numbers_and_diffs_are_read_rightly():
    assert list(map(short, (0, 999, 1500, 999_999))) == ["0", "999", "1.5k", "1M"]
    kinds = [kind for kind, _ in diff_lines("--- a/f\n+++ b/f\n@@ -1 +1 @@\n--- a rule\n+++ a rule\n same")]
    assert kinds == ["file", "file", "hunk", "removed", "added", "same"]
