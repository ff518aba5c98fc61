"""The review page in Chromium. Agents and judges are scripted."""

import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from examples import review_page as example
from judgment_graph import Workspace, resume
from tests.lessons import FIELDS
from tests.review import HOSTILE, TOKEN, serving
from tests.ways import ask

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright, from the extra `dev`")
expect = playwright.expect
expect.set_options(timeout=60_000)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HINT = "What should the agent know?"
UNLABELLED = """[...document.querySelectorAll("input:not([type=hidden]), textarea, select")]
    .filter((field) => !field.labels.length && !field.ariaLabel).map((field) => field.name)"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails on any script error, dialog or breach of the content security policy."""
    pages, trouble = [], []

    def open_page(url, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Security Policy" in message.text and trouble.append(message.text))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


def test_a_question_arrives_and_is_answered_by_keyboard(workspace, visit):
    loop, first = ask(workspace, goal="The first")
    with serving(workspace, loop) as client:
        page = visit(client.url)
        assert TOKEN not in page.url
        page.get_by_label("Filter the questions").fill("half a wo")
        ask(workspace, "t2", goal=HOSTILE)
        expect(page.get_by_text(HOSTILE)).to_be_visible()
        expect(page).to_have_title("(2) Inbox · Judgment")
        expect(page.get_by_label("Filter the questions")).to_have_value("half a wo")
        for key in ("Escape", "j", "j", "k", "Enter"):
            page.keyboard.press(key)
        page.wait_for_url(f"**/{first.id}")

        for key in ("Control+x", "Alt+x", "Meta+x", "Shift+x", "m"):
            page.keyboard.press(key)
        page.keyboard.type("ask rex")
        page.get_by_label("Keyboard shortcuts").uncheck()
        for key in ("Escape", "x"):
            page.keyboard.press(key)
        page.get_by_label("Keyboard shortcuts").check()
        for key in ("Escape", "r"):
            page.keyboard.press(key)
        expect(page.get_by_role("status").get_by_text("satisfied")).to_be_visible()
        answer = workspace.inbox.get(first.id).answer
        assert answer.to_json() == {"action": "retry", "message": "ask rex", "by": "ops", "remember": True}
        page.keyboard.press("n")
        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)


def test_someone_elses_answer_and_a_lost_server_wipe_nothing(workspace, visit):
    _, request = ask(workspace)
    with serving(workspace) as client:
        page = visit(f"{client.address}/questions/{request.id}?token={TOKEN}")
        page.get_by_label(HINT).fill("Half a thought")
        workspace.inbox.answer(request.id, "skip", by="billing")
        expect(page.get_by_text("billing answered skip")).to_be_visible()
        expect(page.get_by_role("button", name="Retry")).to_be_disabled()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    expect(page.get_by_label(HINT)).to_have_value("Half a thought")
    expect(page.get_by_label(HINT)).to_be_focused()


def test_an_ending_by_a_key_is_confirmed_and_stray_typing_answers_nothing(workspace, visit):
    _, request = ask(workspace)
    with serving(workspace) as client:
        page = visit(f"{client.address}/questions/{request.id}?token={TOKEN}")
        for typed, kept in (("see the log\n", "see the log\n"), ("a rule", "a rule"), ("Try x", "ry x")):
            page.keyboard.type(typed)
            expect(page.get_by_label(HINT)).to_have_value(kept)
            page.get_by_label(HINT).fill("")
            page.keyboard.press("Escape")
        for key, title in (("x", "Abort: Stop this goal"), ("a", "Accept: Take the work")):
            page.keyboard.press(key)
            expect(page.get_by_role("dialog")).to_contain_text(title)
            page.keyboard.press("Escape")
        page.keyboard.press("x")
        page.get_by_role("button", name="Go back").click()
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert workspace.inbox.get(request.id).answer is None
        page.reload()
        for key in ("s", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_text("ops answered skip")).to_be_visible()


def test_whoever_is_second_on_a_phone_sees_who_was_first(workspace, visit):
    _, request = ask(workspace, reply="A long reply.\n" * 60)
    with serving(workspace) as client:
        page = visit(f"{client.address}/questions/{request.id}?token={TOKEN}", viewport={"width": 340, "height": 500})
        page.get_by_text("Change the goal").click()
        page.get_by_role("link", name="Go to the answer").click()
        workspace.inbox.answer(request.id, "skip", by="billing")
        expect(page.get_by_text("billing was first, with skip")).to_be_in_viewport(ratio=1)
        expect(page.get_by_text("billing answered skip")).not_to_be_in_viewport()


def test_the_forms_work_without_javascript(workspace, visit):
    _, request = ask(workspace, goal="Two\nlines")
    with serving(workspace) as client:
        page = visit(f"{client.address}/questions/{request.id}", java_script_enabled=False)
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Open").click()
        page.get_by_label(HINT).fill("It is 30 days.")
        page.context.clear_cookies()
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_label("Message")).to_have_value("It is 30 days.")
        page.context.request.get(client.url)
        page.get_by_role("button", name="Send it again").click()
        expect(page.get_by_text("ops answered retry")).to_be_visible()

        page.get_by_role("link", name="Lessons").click()
        page.get_by_role("link", name="Codify").click()
        for name in ("expected_result", "diagnosed_cause", "proposed_fix"):
            page.locator(f"#{name}").fill(FIELDS[name])
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text(f"Cause: {FIELDS['diagnosed_cause']}")).to_be_visible()


def test_a_link_from_another_site_signs_in(workspace, visit):
    with serving(workspace) as client:
        page = visit(f"http://localhost:{client.base_url.port}/")
        with page.expect_navigation():
            page.evaluate("(url) => { location = url }", client.url)
        if (link := page.get_by_role("link", name="Continue")).count():
            link.click()
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_every_page_fits_a_phone_and_labels_its_fields(location, tmp_path, monkeypatch, visit):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace.init(location, ["support", "billing"])
    example.add_lessons(workspace)
    example.add_history(location, 5)
    example.add_questions(workspace, InMemorySaver())
    ask(workspace, "x" * 200, goal="y" * 500, reply="z" * 500)
    asked = {request.form: request for request in workspace.inbox.pending()}
    paths = ["/", "/overview", "/lessons", f"/lessons?codify={workspace.ledger.entries(state='raw')[0].id}", "/none"]
    paths.append(f"/lessons?id={workspace.ledger.capture('w' * 300, enforce=True).id}")
    with serving(workspace) as client:
        page = visit(client.url, viewport={"width": 340, "height": 700}, color_scheme="dark")
        for path in (*paths, *(f"/questions/{request.id}" for request in workspace.inbox.pending())):
            page.goto(client.address + path)
            page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
            assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(UNLABELLED)) == (340, []), path

        page.goto(f"{client.address}/questions/{asked['approval'].id}")
        page.keyboard.press("e")
        page.get_by_label("File").press("Enter")
        page.get_by_label("Fix", exact=True).fill("Read it first.")
        page.get_by_role("button", name="Send the edit").click()
        expect(page.get_by_text("ops answered edit")).to_be_visible()


def test_a_goal_is_followed_from_the_list_and_what_was_opened_stays_open(workspace, visit):
    with serving(workspace) as client:
        page = visit(client.url, viewport={"width": 360, "height": 700})
        page.get_by_role("link", name="Goals").click()
        loop, request = ask(workspace, goal="Renew the key", reply="x" * 300)
        page.get_by_role("link", name="Renew the key").click()
        page.get_by_text("What the judge was shown").click()
        resume(loop, workspace, request.thread_id, "retry")
        expect(page.get_by_role("heading", name="Attempt 2")).to_be_visible()
        expect(page.locator("#attempt-1-shown-1 pre")).to_be_visible()
        expect(page.get_by_text("Cancel this goal")).to_have_count(0)
        for address in (page.url, f"{client.address}/goals", f"{client.address}/overview"):
            page.goto(address)
            assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(UNLABELLED)) == (360, [])


def test_a_correction_goes_to_the_domain_shown_and_outlasts_every_button_and_a_reload(location, visit):
    ledger = (workspace := Workspace.init(location, ["billing", "support"])).ledger
    ledger.capture("The refund window is 14 days.", "billing")
    with serving(workspace) as client:
        page = visit(client.url)
        page.get_by_role("link", name="Lessons").click()
        (box := page.get_by_label("What was wrong")).fill(text := "The refund window is 30 days.")
        (enforce := page.get_by_label("Enforce it")).check()
        page.reload()
        expect(enforce).to_be_checked()
        for name in ("Preview", "Show", "Search"):
            with page.expect_response("**/lessons"):
                page.get_by_role("button", name=name).click()
            expect(box).to_have_value(text)
        page.get_by_label("Domain").select_option("support")
        page.get_by_label("Only for this loop").press("Enter")
        expect(page.get_by_text("Captured in support.")).to_be_visible()
        page.reload()
        expect(page.get_by_text("Captured")).to_have_count(0)
        expect(box).to_have_value("")
        expect(enforce).not_to_be_checked()
    assert [entry.domain for entry in ledger.entries() if entry.raw_correction == text] == ["support"]
