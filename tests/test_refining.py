"""A refinement run from findings to an applied edit, and back."""

import json
import os
import shutil
import signal
import subprocess
import sys
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import ValidationError

from judgment_graph import (
    AlreadyAnswered,
    NotInitialized,
    StorageError,
    Workspace,
    learning_graph,
    refinement_graph,
    resume,
    resume_answered,
)
from judgment_graph.nodes import refinement_gate_node
from judgment_graph.testing import ScriptedModel
from tests.lessons import KEY, Clock, pattern_of
from tests.refinery import APPLIED, BOTH, CASES, FINDINGS, PROMPT, Shop, by_rule, edit, request, take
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
    assert (run["status"], run["decision"]["by"], made.texts) == ("rejected", "gate", UNTOUCHED)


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


def killed_at(moment, folder, step):
    """Whether the step lived long enough to be killed. A fork spares each of many kills the imports."""
    if (child := os.fork()) == 0:
        try:
            take(folder, step, moment)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_everywhere(folder, step):
    """In a process of its own, which has no other threads to fork."""
    Workspace.init((start := folder / "start") / ".judgment")
    if step != "gate":
        take(start, "gate")
    if step == "resume":
        inbox = Workspace(start / ".judgment").inbox
        inbox.answer(inbox.pending()[0].id, "approve", by="ops")
    if step == "rollback":
        take(start, "applied")
    moment, mixed = 1, 0
    while killed_at(moment, copy := shutil.copytree(start, folder / str(moment)), step):
        made = Shop(Workspace(copy / ".judgment"), copy)
        mixed += made.texts not in (APPLIED, UNTOUCHED)
        if step == "gate":
            take(copy, "continue")
            assert made.store.recent()[0].cost["unmetered"] == 2 * len(CASES)  # No saved replay was run again.
            take(copy, "applied")
        elif step != "rollback" or not made.store.recent()[0].rollback:
            take(copy, step)
        take(copy, "resume")
        [run] = made.store.recent()
        assert (run.status, run.writing, bool(run.rollback)) == ("applied", None, step == "rollback"), moment
        assert (made.texts, list(copy.glob(".*.tmp"))) == (UNTOUCHED if step == "rollback" else APPLIED, []), moment
        assert len(made.store.versions("shop", "tools.md")) == 1 + (step == "rollback")
        moment += 1
    assert moment > 8
    assert bool(mixed) == (step != "gate")


@pytest.mark.parametrize("step", ["gate", "applied", "resume", "rollback"])
def test_a_kill_at_any_step_is_finished_once(tmp_path, step):
    program = f"import pathlib, sys, {__name__} as t; t.kill_everywhere(pathlib.Path(sys.argv[1]), sys.argv[2])"
    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path, step], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr


def test_an_abandoned_gating_is_failed_by_the_next_run_which_reuses_its_replays(workspace, tmp_path):
    def stopped(files, case):
        if "REFUND" in files["prompt.md"] and case["id"] == "hours":
            raise KeyboardInterrupt
        return by_rule(files, case)

    with pytest.raises(KeyboardInterrupt):
        Shop(workspace, tmp_path, replay=stopped, max_concurrency=1).gate()
    made = Shop(workspace, tmp_path)
    assert made.store.recent()[0].status == "gating"
    made.gate()
    new, old = made.store.recent()
    assert (new.status, old.status, [case for _, case in made.replayed]) == ("awaiting_approval", "failed", ["hours"])
    assert made.send({"run": old.id}, "t2")["status"] == "awaiting_approval"


def gate_node(workspace, root, **options):
    (root / "prompt.md").write_text(PROMPT)
    given = {"root": root, "files": ["prompt.md"], "cases": CASES, "replay": by_rule, "deterministic": True}
    return refinement_gate_node(agent_id="shop", workspace=workspace, **given | options)


def test_the_gate_as_a_node_of_ones_own_graph(workspace, tmp_path, mode):
    class State(TypedDict, total=False):
        findings: list[Any]
        candidate: dict[str, Any]
        refinement: dict[str, Any]

    builder = StateGraph(State).add_sequence(
        [("draft", lambda state: request()), ("gate", gate_node(workspace, tmp_path))]
    )
    graph = builder.add_edge(START, "draft").compile(checkpointer=InMemorySaver())
    workspace.inbox.answer(question(call(mode, graph, "invoke", {}, thread()))["id"], "approve")
    assert resume_answered(Shop(workspace, tmp_path).graph, workspace) == {}
    [out] = resume_answered(graph, workspace).values()
    assert (out["refinement"]["status"], (tmp_path / "prompt.md").read_text()) == ("applied", APPLIED[0])


@pytest.mark.parametrize("approved", ["in the graph", "elsewhere"])
@pytest.mark.parametrize(
    ("fix", "state"), [("Mind the REFUND policy.", "applied"), ("REFUND, but be RUDE.", "rejected")]
)
def test_a_ledgers_fix_goes_through_the_gate(workspace, tmp_path, mode, approved, fix, state):
    ledger, where = workspace.ledger, {"root": tmp_path, "files": ["prompt.md"]}
    pattern, gate = pattern_of(ledger, fields={"proposed_fix": fix}), gate_node(workspace, tmp_path)
    graph = learning_graph(workspace, gate=gate, checkpointer=InMemorySaver(), **where)
    if approved == "elsewhere":
        ledger.approve(ledger.recommend(pattern.id, **where).id, by="ops")
    out = call(mode, graph, "invoke", {}, thread())
    if approved == "in the graph":
        out = call(mode, graph, "invoke", Command(resume={"action": "approve", "by": "ops"}), thread())
    [recommendation], [run] = ledger.recommendations(), workspace.refinements.recent()
    assert (recommendation.state, run.status, out["learning"]["status"]) == (state, state, "done")
    if state == "rejected":
        assert ((tmp_path / "prompt.md").read_text(), "greeting" in str(out["learning"]["problems"])) == (PROMPT, True)
        return
    assert ((tmp_path / "prompt.md").read_text(), run.decision["by"]) == (APPLIED[0], "ops")
    assert len(ledger.entries(state="resolved")) == 3
    workspace.refinements.rollback(run.id)
    assert [entry.failed_fix for entry in ledger.entries()] == [fix] * 3


def test_an_edit_for_a_pattern_resolves_its_entries(workspace, tmp_path):
    pattern = pattern_of(workspace.ledger)
    model = ScriptedModel([{"edits": [edit(addresses=[f"pattern:{pattern.id}"])]}])
    made = Shop(workspace, tmp_path, proposers=[model], domain="default")
    assert made.send({})["findings"][0]["title"] == pattern.diagnosed_cause
    made.answer("approve")
    assert (len(workspace.ledger.entries(state="resolved")), made.send({})["status"]) == (3, "no_findings")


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
    with pytest.raises(ValueError, match="rejected by ops"):
        made.gate()
    assert made.texts == UNTOUCHED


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
