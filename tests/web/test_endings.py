"""What the page says came of an answer, whoever went on with it. Agents and judges are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Policy, Verdict, goal_loop, learning_graph, resume_answered
from judgment_graph.testing import ScriptedJudge
from tests.commands import judgment
from tests.lessons import KEY, everything_in, pattern_of
from tests.refinery import Shop, edit
from tests.review import serving
from tests.ways import ask, done, thread


def fresh_page(workspace, request):
    """From a server that has continued nothing."""
    with serving(workspace) as client:
        return client.read(f"/questions/{request.id}")


def learner(workspace, root):
    (root / "prompt.md").write_text("Be kind.\n")
    pattern_of(workspace.ledger)
    graph = learning_graph(workspace, root=root, files=["prompt.md"], checkpointer=InMemorySaver())
    graph.invoke({}, thread("learn"), durability="sync")
    return graph, workspace.inbox.pending()[0]


@pytest.mark.both_back_ends
def test_how_a_goal_ended_outlasts_the_server_and_needs_none(workspace):
    loop, served = ask(workspace, "served")
    with serving(workspace, loop) as client:
        client.answer(served, "retry")
        client.wait_for("satisfied", served)
    expected = {served.id: "satisfied"}
    for action, ending in (("retry", "satisfied"), ("accept", "accepted ada answered accept: Fine.")):
        loop, request = ask(workspace, action)
        workspace.inbox.answer(request.id, action, "Fine.", by="ada")
        resume_answered(loop, workspace)
        expected[request.id] = ending
    loop, request = ask(workspace, "by command")
    loop.invoke(Command(resume="abort"), thread("by command"))
    with serving(workspace) as client:
        for id, ending in (expected | {request.id: "aborted"}).items():
            assert ending in client.read(f"/questions/{id}")


def test_a_retry_by_command_has_its_ending(workspace):
    loop, request = ask(workspace)
    loop.invoke(Command(resume="retry"), thread())
    assert "satisfied" in fresh_page(workspace, request)


def test_an_ending_is_redacted_and_goes_with_a_forgotten_message(workspace):
    judge = ScriptedJudge(["blocked", "blocked", Verdict("met", f"Took the side door, {KEY}")])
    loop = goal_loop(done, judge=judge, workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Go."}, thread())
    for message in ("Knock first.", "Use the side door."):
        [request] = workspace.inbox.pending()
        workspace.inbox.answer(request.id, "retry", message)
        resume_answered(loop, workspace)
    assert "satisfied Took the side door, [REDACTED]" in fresh_page(workspace, request)
    for entry in workspace.ledger.entries():
        workspace.ledger.forget(entry.id)
    said, stored = fresh_page(workspace, request), everything_in(workspace.path / "inbox")
    assert ("satisfied" in said, "Knock" in said, b"side door" in stored) == (True, False, False)


def test_two_edits_to_one_file_and_a_rejection_are_told_plainly(workspace, tmp_path):
    cases = [{"id": word, "needs": word} for word in ("REFUND", "HOURS", "You")]
    shop = Shop(workspace, tmp_path, cases=cases)
    for name, text in enumerate(("REFUND.", "HOURS.", "REFUND too.", "HOURS too.")):
        shop.gate(edit(text), thread_id=str(name))
    asked = {request.thread_id: request for request in workspace.inbox.pending()}
    for name, action in enumerate(("approve", "approve", "approve", "reject")):
        workspace.inbox.answer(asked[str(name)].id, action)
        shop.resume_answered()
    with serving(workspace) as client:
        first, second, useless, rejected = (client.read(f"/questions/{asked[name].id}") for name in "0123")
        assert "applied The thread has acted on the answer. The edit was written to prompt.md." in first
        for part in ("not applied prompt.md", "so nothing was written. It has passed the gate again, and needs a new"):
            assert part in second
        assert "not applied The edit had to be gated again and did not pass" in useless
        assert "rejected The files were left as they were. Next question" in rejected
        workspace.refinements.rollback(asked["0"].refinement["id"], "ada")
        assert "rolled back" in client.read(f"/questions/{asked['0'].id}")


def test_edits_that_are_approved_from_the_command_line_are_applied(workspace, tmp_path):
    run = (shop := Shop(workspace, tmp_path)).gate()
    request = shop.question
    judgment("refine", "approve", run["id"], "--workspace", workspace.path)
    with serving(workspace) as client:
        inbox, page = client.read(), client.read(f"/questions/{request.id}")
    assert ("Decided elsewhere applied" in inbox, "not yet finished" in inbox) == (True, False)
    assert ("applied The edit was written to prompt.md." in page, "not continued" in page) == (True, False)


def test_a_fix_that_is_approved_and_applied_from_the_command_line(workspace, tmp_path):
    _, request = learner(workspace, tmp_path)
    judgment("approve", id := request.recommendation["id"], "--workspace", workspace.path)
    assert "not applied yet" in fresh_page(workspace, request)
    workspace.ledger.apply(id, root=tmp_path, files=["prompt.md"])
    assert "applied The fix is in prompt.md." in fresh_page(workspace, request)


@pytest.mark.parametrize(
    ("action", "change", "ending"),
    [
        ("reject", lambda file: None, "rejected Nothing was changed."),
        ("approve", lambda file: None, "The fix is in prompt.md."),
        ("approve", lambda file: file.write_text("New.\n"), "not applied prompt.md or the fix has changed"),
        ("approve", lambda file: file.unlink(), "not applied"),
    ],
)
def test_what_a_worker_made_of_a_fix(workspace, tmp_path, action, change, ending):
    graph, request = learner(workspace, tmp_path)
    change(tmp_path / "prompt.md")
    graph.invoke(Command(resume=action), thread("learn"), durability="sync")
    assert ending in fresh_page(workspace, request)


@pytest.mark.parametrize("by_worker", [True, False])
def test_a_question_shows_the_last_answer_about_its_own_goal_only(workspace, by_worker):
    judge, options = ScriptedJudge([False, False, True, False]), {"checkpointer": InMemorySaver()}
    loop = goal_loop(done, None, judge, Policy(max_attempts=1), workspace=workspace, **options)

    def retry(message):
        [request] = workspace.inbox.pending()
        if by_worker:
            workspace.inbox.answer(request.id, "retry", message, by="ada")
            resume_answered(loop, workspace)
        else:
            loop.invoke(Command(resume={"action": "retry", "message": message, "by": "ada"}), thread())
        return request

    loop.invoke({"goal": "Go."}, thread())
    first = retry("Try the cellar.")
    with serving(workspace) as client:
        assert "asked again The budget of 1 attempt" in client.read(f"/questions/{first.id}")
        assert "Asked again Out of budget 2 attempts agent Thread t1" in client.read(q="asked again")
        said = client.read(f"/questions/{workspace.inbox.pending()[0].id}")
        assert all(part in said for part in ("Last time Retry, by ada", "Try the cellar."))
        retry("Try the roof.")
        loop.invoke({"goal": "Go."}, thread())
        assert "Last time" not in client.read(f"/questions/{workspace.inbox.pending()[0].id}")
        assert "Asked again" not in client.read()


def test_runs_of_commands_show_their_folder_command_and_ending(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    where = ("--workspace", workspace.path)
    for name in ("north", "south"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        agent = ("true", "--api-key", "hunter22abc", KEY, "--model", "small")
        judgment("run", "Tidy up.", "--check", "test -f done", "--max-attempts=1", *where, "--", *agent, code=3)
    _, south = workspace.inbox.pending()
    with serving(workspace) as client:
        inbox, page = client.read(q="/south"), client.read(f"/questions/{south.id}")
    assert (str(tmp_path / "south")[:100] in inbox, "1 of 2 waiting" in inbox) == (True, True)
    assert f"Folder {tmp_path / 'south'} Command true --api-key '[REDACTED]' '[REDACTED]' --model small" in page
    (tmp_path / "south/done").touch()
    workspace.inbox.answer(south.id, "retry")
    judgment("resume", south.thread_id, *where)
    assert "satisfied" in fresh_page(workspace, south)


def test_the_inbox_is_filtered_and_counted_by_its_labels(workspace):
    options = {"workspace": workspace, "checkpointer": InMemorySaver()}
    goal_loop(done, None, lambda case: False, Policy(max_attempts=1), **options).invoke({"goal": "Sum"}, thread("a"))
    ask(workspace, "b", goal="Lay out the budget of May")
    workspace.inbox.answer(ask(workspace, "c", goal="Paint")[1].id, "retry")
    with serving(workspace) as client:
        for query, count, goals in (
            ("Out of budget", "1 of 2 waiting questions matches", ["Sum"]),
            ("blocked", "1 of 2 waiting", ["May", "Paint"]),
            ("high urgency", "2 of 2 waiting questions match.", ["Sum", "May"]),
            ("Not continued", "0 of 2 waiting", ["Paint"]),
            (" ", "2 questions waiting", ["Sum", "May", "Paint"]),
        ):
            said = client.read(q=query)
            assert (count in said, [goal for goal in ("Sum", "May", "Paint") if goal in said]) == (True, goals), query
