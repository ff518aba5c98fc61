"""Changing a goal, a fix or a prompt edit on the page. Agents, judges and models are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Policy, Workspace, goal_loop, resume_answered
from judgment_graph.testing import ScriptedJudge
from tests.graphs.test_files import RUNNER, suite
from tests.projects import Editor, repository, write
from tests.refinery import APPLIED, BOTH, PROMPT, Shop, edit
from tests.refining.test_analyst import WORDS, proposing
from tests.refining.test_effect import goals
from tests.review import serving
from tests.ways import done, thread
from tests.web.test_endings import learner

LINES = "It has:\n- a title\n- a date"


def test_a_criterion_of_several_lines_stays_one(workspace):
    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Go.", "criteria": [LINES, "Short", "Polite", "Two\nlines"]}, thread())
    [request] = workspace.inbox.pending()
    form = {f"criterion_{at}": text.replace("\n", "\r\n") for at, text in enumerate(request.criteria)}
    with serving(workspace) as client:
        assert "nothing was changed" in client.answer(request, "edit", 400, goal="Go.", criteria="", **form)
        form |= {"criterion_1": "", "criterion_3": "Three\r\nlines\r\nnow", "criteria": "New\r\nNewer"}
        client.answer(request, "edit", goal="Go.", **form)
    answer = workspace.inbox.get(request.id).answer
    assert (answer.goal, answer.criteria) == (None, [LINES, "Polite", "Three\nlines\nnow", "New", "Newer"])


def test_an_edited_goal_keeps_the_secrets_that_the_page_hid(workspace):
    workspace = Workspace(workspace.path, redactor=lambda text: text.replace("A-1", "[id]").replace("B-2", "[id]"))
    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Close A-1 today.", "criteria": ["Cites A-1", "Cites B-2", "Short"]}, thread())
    with serving(workspace) as client:
        form = {"goal": "Close [id] now.", "criterion_0": "Cites [id]", "criterion_2": "Long"}
        client.answer(workspace.inbox.pending()[0], "edit", **form)
    judgment = resume_answered(loop, workspace)["t1"]["judgment"]
    assert (judgment["goal"], judgment["criteria"]) == ("Close A-1 now.", ["Cites A-1", "Cites B-2", "Long"])


def test_only_the_changed_text_of_an_edit_is_sent(workspace, tmp_path):
    workspace = Workspace(
        workspace.path, redactor=lambda text: text.replace("Rule 11", "[r]").replace("Rule 12", "[r]")
    )
    shop = Shop(workspace, tmp_path)
    shop.gate(edit("REFUND", before="Rule 11"), edit("Tip", before="Rule 12"))
    request = shop.question
    with serving(workspace) as client:
        client.answer(request, "edit", before_0="[r]", after_0="REFUND", before_1="[r]", after_1="Hint")
    assert "[r]" not in str(workspace.inbox.get(request.id).answer)
    shop.resume_answered()
    shop.answer("approve")
    assert shop.texts[0] == PROMPT.replace("Rule 11", "REFUND").replace("Rule 12", "Hint")


@pytest.mark.parametrize(
    ("text", "why"), [("REFUND " * 300 + "now.", "over max_bytes"), ("Be RUDE.", "did not pass the gate")], ids=len
)
def test_a_rewording_that_fails_is_kept_and_the_original_is_still_on_offer(mode, workspace, tmp_path, text, why):
    (shop := Shop(workspace, tmp_path, mode)).gate(*BOTH)
    with serving(workspace) as client:
        client.answer(shop.question, "edit", after_0=text, drop_1="on")
        assert shop.resume_answered() == ["awaiting_approval"]
        said = client.read(f"/questions/{shop.question.id}")
        assert all(part in said for part in (why, "on offer as it was", text, "+Mind the REFUND policy."))
        form = client.post(f"/questions/{shop.question.id}", data={"action": "restore"}).text
        assert (f"{text}</textarea>" in form, 'name="drop_1" checked' in form) == (True, True)
        client.answer(shop.question, "approve")
    assert (shop.resume_answered(), shop.texts) == (["applied"], APPLIED)


def test_a_rewording_that_is_gated_from_another_thread_costs_no_original(workspace, tmp_path):
    run = (shop := Shop(workspace, tmp_path)).gate(*BOTH)
    workspace.inbox.answer(shop.question.id, "edit", fix="Be RUDE.")
    assert shop.send({"run": run["id"]}, "t2")["status"] == "awaiting_approval"
    assert (workspace.refinements.resolve(run["id"], "applied").status, shop.texts) == ("applied", APPLIED)


def test_with_no_model_a_note_never_becomes_the_fix(workspace, tmp_path):
    graph, request = learner(workspace, tmp_path)
    with serving(workspace) as client:
        assert "how to redraft" not in client.read(f"/questions/{request.id}")
        said = client.answer(request, "edit", 400, message="Make it shorter.", fix=request.goal)
        assert all(part in said for part in ("no model", "Make it shorter."))
        workspace.inbox.answer(request.id, "edit", "Make it shorter.")
        resume_answered(graph, workspace)
        [again] = workspace.inbox.pending()
        assert (again.goal, "no model" in again.reason) == (request.goal, True)
        assert "Make it shorter." in client.read(f"/questions/{again.id}")
        client.answer(again, "edit", message="As I said.", fix="Look.")
    resume_answered(graph, workspace)
    assert workspace.inbox.pending()[0].goal == "Look."


def test_changed_tests_are_a_diff_that_can_be_allowed_and_changed_files_have_their_label(workspace, tmp_path):
    folder = repository(tmp_path / "project", {"code": "", "tests/cases": "one\ntwo\n", "run": RUNNER})
    agent, policy = Editor(folder, {"code": "one", "tests/cases": "one\n"}), Policy(max_attempts=1, confirm_done=True)
    loop = goal_loop(agent, [suite(folder)], None, policy, workspace=workspace, checkpointer=InMemorySaver())
    loop.invoke({"goal": "Go."}, thread())
    with serving(workspace, loop) as client:
        [request] = workspace.inbox.pending()
        page = client.get(f"/questions/{request.id}").text
        assert ('<span class="removed">-two' in page, 'value="allow"' in page) == (True, True)
        client.answer(request, "allow")
        client.wait_for("asked again The result is verified", request)
        write(folder, {"code": ""})
        client.answer(request := workspace.inbox.pending()[0], "accept")
        client.wait_for("asked again The files changed", request)
        for said in (client.read(), client.read(f"/questions/{workspace.inbox.pending()[0].id}")):
            assert ("Changed since verified" in said, "Blocked" in said) == (True, False)


def test_the_page_tells_held_out_cases_apart_and_shows_an_applied_edits_effect(workspace, tmp_path):
    goals(workspace, 3, 1)
    run, _ = proposing(workspace, tmp_path, WORDS, lambda seen: " ".join(WORDS), graph_mode="propose")
    with serving(workspace) as client:
        [request] = workspace.inbox.pending()
        assert "2 failing cases kept from it" in client.read(f"/questions/{request.id}")
        workspace.refinements.resolve(run["id"], "applied")
        goals(workspace, 1, 4)
        for page in (client.read(f"/questions/{request.id}"), client.read("/overview")):
            assert ("Before: 3 of 4 goals" in page, "After: 1 of 5 goals" in page) == (True, True)


def test_a_loops_overview_shows_its_edit_after_many_of_other_loops(workspace, tmp_path):
    goals(workspace, 3, 1)
    run, _ = proposing(workspace, tmp_path, WORDS, lambda seen: " ".join(WORDS), graph_mode="propose")
    (runs := workspace.refinements).resolve(run["id"], "applied")
    goals(workspace, 1, 4)
    for _ in range(10):
        id = runs.create("other").id
        runs.complete(id, [{"key": "slow"}])
        runs.gating(id, {"id": "shorter"})
        runs.gated(id, {"passed": True})
        runs.resolve(id, "applied")
    with serving(workspace) as client:
        assert "Before: 3 of 4 goals" in client.read("/overview", loop="shop")
