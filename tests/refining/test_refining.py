"""A refinement run from findings to an applied edit, and back."""

import json
import os
import shutil

import pytest
from langgraph.types import Command
from pydantic import ValidationError

from judgment_graph import (
    AlreadyAnswered,
    NotInitialized,
    StorageError,
    Workspace,
    refinement_graph,
    resume,
)
from judgment_graph.testing import ScriptedModel
from tests.lessons import KEY, Clock
from tests.refinery import APPLIED, BOTH, CASES, FINDINGS, PROMPT, Shop, by_rule, edit, request
from tests.ways import ask, call, is_plain_json, question, thread

pytestmark = pytest.mark.both_back_ends
UNTOUCHED = [PROMPT] * 2
FAULT = [
    {"role": "user", "content": "Refund me"},
    {"role": "tool", "name": "refund", "content": f"Error: bad key {KEY}"},
]


@pytest.fixture
def shop(workspace, tmp_path, mode):
    return lambda **options: Shop(workspace, tmp_path, mode, **options)


def test_a_report_calls_no_model_and_needs_no_folder(workspace, tmp_path, mode):
    model = ScriptedModel(["x"])
    for where in (Workspace(tmp_path / "none"), workspace):
        graph = refinement_graph("shop", workspace=where, proposers=[model])
        run = call(mode, graph, "invoke", {"transcripts": [FAULT, FAULT[:1]]})["refinement"]
        assert (run["status"], run["sessions"], run["findings"][0]["kind"], KEY in str(run)) == (
            "completed",
            2,
            "tool_error",
            False,
        )
    assert graph.invoke({"transcripts": [FAULT[:1]]})["refinement"]["status"] == "no_findings"
    assert (model.calls, len(workspace.refinements.recent()), (tmp_path / "none").exists()) == ([], 2, False)
    with pytest.raises(NotInitialized):
        Shop(Workspace(tmp_path / "none"), tmp_path).gate()


def test_each_run_reads_on_from_the_last_that_did_not_fail(workspace):
    loop, _ = ask(workspace)
    graph = refinement_graph("shop", workspace=workspace, threads=loop, checkpointer=loop.checkpointer)

    def counts(**input):
        return [finding["count"] for finding in graph.invoke(input, thread("refine"))["refinement"]["findings"]]

    with pytest.raises(ValueError, match="Transcript 1"):
        counts(transcripts=[5])
    assert workspace.refinements.latest_for("shop").status == "failed"
    assert [counts(), counts(), counts(full=True), counts(since="2020-01-01"), counts()] == [[1], [], [1], [1], []]


def test_the_question_shows_the_diff_the_findings_and_each_case(shop):
    made = shop()
    out = call(made.way, made.graph, "invoke", request(), thread())
    [action] = out["__interrupt__"][0].value["action_requests"]
    for part in (
        "+Mind the REFUND policy.",
        "Finding (4 times): Refunds go wrong",
        "refund: 0/1 -> 1/1",
        "hours: 1/1 -> 1/1",
    ):
        assert part in action["description"]
    assert made.question.refinement == question(out)["refinement"]
    assert (action["args"]["edits"][0]["after"], is_plain_json(out["refinement"])) == ("Mind the REFUND policy.", True)


ROUTES = {
    "command": lambda made, action: made.answer(action, by="first"),
    "resume": lambda made, action: resume(made.graph, made.workspace, "t1", {"action": action, "by": "first"}),
    "inbox": lambda made, action: made.workspace.inbox.answer(made.question.id, action, by="first"),
    "store": lambda made, action: made.store.resolve(
        made.store.recent()[0].id, {"approve": "applied", "reject": "rejected"}[action], "first"
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("action", ["approve", "reject"])
def test_every_route_gives_the_same_one_first_answer(shop, route, action):
    made, status = shop(), {"approve": "applied", "reject": "rejected"}[action]
    run, asked = made.gate(*BOTH), made.question.id
    ROUTES[route](made, action)
    assert made.workspace.inbox.pending() == []
    other = "reject" if action == "approve" else "approve"
    for late in (
        lambda: made.workspace.inbox.answer(asked, other),
        lambda: made.store.resolve(run["id"], "rejected" if action == "approve" else "applied"),
        lambda: resume(made.graph, made.workspace, "t1", other),
    ):
        with pytest.raises(AlreadyAnswered, match="first"):
            late()
    final = made.answer(other)
    assert (final["status"], final["decision"]["by"], made.resume_answered()) == (status, "first", [])
    assert made.texts == (APPLIED if action == "approve" else UNTOUCHED)


@pytest.mark.parametrize("form", ["edits", "fix", "decision"])
def test_an_edited_edit_is_gated_again_and_asked_about(shop, form):
    made = shop(graph_mode="auto_apply", auto_apply_max_edits=0)
    made.gate()
    first, edits = made.question.id, [{"file": "prompt.md", "op": "append", "after": "REFUND kindly."}]
    decision = {"type": "edit", "edited_action": {"name": "review_edits", "args": {"edits": json.dumps(edits)}}}
    answers = {"edits": {"action": "edit", "edits": edits}, "fix": {"action": "edit", "fix": "REFUND kindly."}}
    run = made.send(Command(resume=answers.get(form, {"decisions": [decision]})))
    assert (run["status"], made.question.id != first, "kindly" in made.replayed[-1][0]["prompt.md"]) == (
        "awaiting_approval",
        True,
        True,
    )
    assert (made.answer("approve")["status"], made.texts[0]) == ("applied", f"{PROMPT}\nREFUND kindly.\n")


def test_a_bad_answer_or_an_unfit_edit_loses_nothing_and_a_harmful_one_is_refused(shop):
    made = shop()
    made.gate()
    for bad in (
        {"action": "edit"},
        {"action": "edit", "edits": "{"},
        {"action": "retry"},
        {"action": "edit", "file": "x"},
    ):
        with pytest.raises(ValidationError):
            made.send(Command(resume=bad))
    made.workspace.inbox.answer(made.question.id, "edit", edits=[edit(file="../x.md")])
    assert (made.resume_answered(), "not on the allow-list" in made.question.reason) == (["awaiting_approval"], True)
    run = made.answer("edit", fix="REFUND, and be RUDE.")
    assert (run["status"], "did not pass" in made.question.reason, made.texts) == ("awaiting_approval", True, UNTOUCHED)
    assert (made.answer("approve")["status"], made.texts[0]) == ("applied", APPLIED[0])


@pytest.mark.parametrize("name", ["prompt.md", "tools.md"])
def test_after_a_file_changes_nothing_is_written_until_it_is_gated_again(shop, name):
    made = shop()
    run = made.gate()
    (made.root / name).write_text(f"New.\n{PROMPT}")
    changed = made.texts
    with pytest.raises(ValueError, match=f"{name} .* changed after"):
        made.store.resolve(run["id"], "applied")
    assert (made.answer("approve")["status"], made.texts, "changed after" in made.question.reason) == (
        "awaiting_approval",
        changed,
        True,
    )
    assert (made.answer("approve")["status"], made.texts[0]) == ("applied", f"{changed[0]}\nMind the REFUND policy.\n")


def test_a_waiting_run_can_be_gated_again_from_another_thread(shop):
    made = shop()
    run = made.gate(edit("REFUND.", before="Be polite."))
    made.prompt.write_text(PROMPT.replace("polite", "brief"))
    with pytest.raises(ValueError, match="no longer fit"):
        made.send({"run": run["id"]}, "t2")
    made.prompt.write_text(f"New.\n{PROMPT}")
    made.send({"run": run["id"]}, "t2")
    assert (made.question.thread_id, made.answer("approve")["status"]) == ("t2", "awaiting_approval")
    assert made.store.resolve(run["id"], "applied").status == "applied"


def test_changed_cases_void_the_gate_too(shop):
    made = shop()
    made.gate()
    stricter = shop(cases=[*CASES, {"id": "new", "fears": "REFUND"}], checkpointer=made.graph.checkpointer)
    assert (stricter.answer("approve")["status"], made.texts) == ("rejected", UNTOUCHED)


def test_an_approval_outlives_new_input_on_its_thread(shop):
    made = shop()
    first = made.gate()
    made.workspace.inbox.answer(made.question.id, "approve", by="ops")
    assert made.gate(edit("More on REFUND."))["gate"]["reason"] == "No improvement was shown."
    assert made.store.find(first["id"]).decision["by"] == "ops"


@pytest.mark.parametrize("route", [*ROUTES, "nobody", "in time"])
def test_approvals_expire(tmp_path, route):
    made = Shop(Workspace.init(tmp_path / ".judgment", clock=(clock := Clock())), tmp_path, expires_after=3600)
    run, asked = made.gate(), made.question.id
    if route == "in time":
        ROUTES["inbox"](made, "approve")
    clock.skip(1)
    if route == "command":
        made.answer("approve")
    elif route in ROUTES:
        late = (lambda *_: made.workspace.inbox.answer(asked, "approve")) if route == "inbox" else ROUTES[route]
        with pytest.raises(AlreadyAnswered, match="expiry"):
            late(made, "approve")
    assert len(made.store.awaiting_approval()) == (route == "in time")
    made.resume_answered()
    by = made.store.find(run["id"]).decision["by"]
    assert (by, made.texts[0]) == (("first", APPLIED[0]) if route == "in time" else ("expiry", PROMPT))
    if route == "nobody":
        assert made.gate()["status"] == "awaiting_approval"


def test_auto_apply_keeps_to_its_limit_and_events_carry_no_content(shop):
    made = shop(graph_mode="auto_apply")

    def events(*edits):
        sent = list(made.graph.stream(request(*edits), thread(), stream_mode="custom"))
        assert "REFUND" not in str(sent)
        return list(dict.fromkeys(event["event"].removeprefix("refinement_") for event in sent))

    start = ["started", "report", "proposed", "progress", "gated"]
    assert (events(*BOTH), made.texts) == ([*start, "auto_apply_skipped"], UNTOUCHED)
    assert (events(edit("Nothing.")), made.texts) == ([*start, "rejected"], UNTOUCHED)
    assert (events(edit()), made.texts[0]) == ([*start, "applied"], APPLIED[0])
    assert made.store.recent()[0].decision["by"] == "auto_apply"


def test_rollback_restores_every_file_once_and_spares_later_changes(shop):
    made = shop(checkpointer=None)
    run = made.store.resolve(made.gate(*BOTH)["id"], "applied")
    (made.root / "tools.md").write_text("Later.")
    with pytest.raises(ValueError, match=r"tools\.md has changed"):
        made.store.rollback(run.id)
    assert made.texts == [APPLIED[0], "Later."]
    (made.root / "tools.md").write_text(APPLIED[1])
    run = made.store.rollback(run.id, "ops", "Worse in use")
    assert (run.status, run.rollback["note"], made.texts) == ("applied", "Worse in use", UNTOUCHED)
    assert [version["text"] for version in made.store.versions("shop", "prompt.md")] == [APPLIED[0], PROMPT]
    with pytest.raises(ValueError, match="ops did at"):
        made.store.rollback(run.id)


def test_a_failed_write_changes_no_file_and_keeps_the_approval(shop, monkeypatch):
    made, replace = shop(), os.replace
    made.gate(*BOTH)
    made.workspace.inbox.answer(made.question.id, "approve")

    def full(source, target):
        if str(target).endswith("tools.md"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        with pytest.raises(ExceptionGroup) as raised:
            made.resume_answered()
    assert (raised.group_contains(StorageError, match="No space"), made.texts) == (True, UNTOUCHED)
    assert (made.resume_answered(), made.texts, list(made.root.glob(".*.tmp"))) == (["applied"], APPLIED, [])


def test_a_copied_project_edits_its_own_files(tmp_path):
    made = Shop(Workspace.init(tmp_path / "a/.judgment"), tmp_path / "a")
    run = made.gate()
    Workspace(shutil.copytree(tmp_path / "a", tmp_path / "b") / ".judgment").refinements.resolve(run["id"], "applied")
    assert (made.texts[0], (tmp_path / "b/prompt.md").read_text()) == (PROMPT, APPLIED[0])


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"candidate": {"edits": [edit()]}}, "no finding"),
        ({"findings": FINDINGS, "candidate": {}}, "needs a list"),
        ({"findings": FINDINGS, "run": "r"}, "both run and findings"),
        (request(tolerance=2), "tolerance"),
        ({"recommendation": "none"}, "no recommendation"),
    ],
)
def test_bad_input_is_refused_and_does_not_haunt_the_thread(shop, input, cause):
    made = shop()
    with pytest.raises(ValueError, match=cause):
        made.send(input)
    assert made.replayed == []
    assert made.gate()["status"] == "awaiting_approval"


def test_an_edit_that_was_rolled_back_is_not_applied_again(shop):
    made = shop(graph_mode="auto_apply")
    made.store.rollback(made.gate()["id"], "ops")
    with pytest.raises(ValueError, match=r"rolled back by ops.*--again"):
        made.gate()
    assert made.texts == UNTOUCHED


@pytest.mark.parametrize("graph_mode", ["propose", "auto_apply"])
def test_a_rolled_back_run_is_gated_again_as_a_new_run_that_asks(shop, graph_mode):
    made = shop(graph_mode=graph_mode)
    first = made.gate()["id"]
    if graph_mode == "propose":
        made.answer("approve")
    undone = made.store.rollback(first, "ops")
    again = made.send({"run": first})
    assert (again["id"] != first, again["status"], made.texts) == (True, "awaiting_approval", UNTOUCHED)
    assert (made.answer("approve")["status"], made.texts[0]) == ("applied", APPLIED[0])
    assert made.store.find(first) == undone


@pytest.mark.parametrize("difference", ["cases", "root"])
def test_a_new_run_carries_out_only_an_approval_that_was_gated_as_it_would_be(workspace, tmp_path, difference):
    made, root = Shop(workspace, tmp_path), tmp_path / "other" if difference == "root" else tmp_path
    root.mkdir(exist_ok=True)
    made.gate()
    ROUTES["inbox"](made, "approve")
    other = Shop(workspace, root, cases=CASES if difference == "root" else [*CASES, {"id": "new"}])
    other.gate(edit("Nothing."))
    assert other.texts == made.texts == UNTOUCHED


def test_a_changed_edit_survives_the_loss_of_its_thread(shop):
    made = shop()
    run = made.gate()
    made.workspace.inbox.answer(made.question.id, "edit", fix="REFUND kindly.")
    made.gate(edit("Nothing."))
    with pytest.raises(AlreadyAnswered, match="'edit'"):
        made.store.resolve(run["id"], "applied")
    assert "+REFUND kindly." in shop().send({"run": run["id"]})["diff"]


def test_evidence_is_used_up_only_by_a_decision(shop):
    dated = {"transcripts": [{"messages": FAULT, "at": "2020-01-01"}]}
    assert shop(graph_mode="report").send(dated)["status"] == "completed"
    [finding] = shop(graph_mode="report").send(dated | {"full": True})["findings"]
    model = ScriptedModel([PermissionError("no key"), {"edits": [edit(addresses=[finding["key"]])]}])
    with pytest.raises(ValueError, match="no key"):
        shop(proposers=[model]).send(dated)
    broken = shop(
        proposers=[model], replay=lambda files, case: 1 / (files["prompt.md"] == PROMPT) and by_rule(files, case)
    )
    run = broken.send(dated)
    assert (run["status"], run["gate"]["decided"]) == ("rejected", False)
    assert shop().send({"run": run["id"]})["status"] == "awaiting_approval"
    assert shop(proposers=[model]).send(dated)["status"] == "no_findings"
