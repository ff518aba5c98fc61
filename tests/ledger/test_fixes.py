"""Recommending, approving and applying, directly and through learning_graph. The models are scripted."""

import os
from contextlib import nullcontext

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import ValidationError

import judgment_graph as jg
from judgment_graph import AlreadyAnswered, Workspace, learning_graph
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.testing import ScriptedModel
from tests.lessons import FIELDS, codified, configure, edit, file_of, load, pattern_of
from tests.ways import HttpError, call, is_plain_json, question, thread

pytestmark = pytest.mark.both_back_ends
PROMPT, FIXED = "Be kind.\n", "Be kind.\n\nLook the policy up.\n"


@pytest.fixture
def prompt(tmp_path, workspace):
    configure(workspace, editable_files=["prompt.md"])
    (tmp_path / "prompt.md").write_text(PROMPT)
    return tmp_path / "prompt.md"


def approved(ledger, pattern=None, **options):
    return ledger.approve(ledger.recommend((pattern or pattern_of(ledger)).id, **options).id, by="ops")


@pytest.mark.folder_only
def test_a_fix_is_applied_once_and_only_after_approval(workspace, ledger, prompt):
    draft = ledger.recommend(pattern_of(ledger).id)
    assert ("+Look the policy up." in draft.diff, len(draft.members)) == (True, 3)
    assert all((draft.blast_radius_estimate, draft.rollback_plan, draft.draft_recipe_yaml))
    with pytest.raises(ValueError, match="approved"):
        ledger.apply(draft.id)
    assert ledger.approve(draft.id, by="ops").approval["approved_by"] == "ops"
    with pytest.raises(AlreadyAnswered, match="ops"):
        ledger.reject(draft.id)
    assert [ledger.apply(draft.id).state for _ in range(2)] == ["applied"] * 2
    assert (prompt.read_text(), {e.state for e in ledger.entries()}) == (FIXED, {"resolved"})
    assert (ledger.detect()[0].status, "<pattern>" in ledger.context("default").text) == ("addressed", False)
    assert [load(path)["text"] for path in workspace.path.glob("versions/*")] == [PROMPT]
    assert load(workspace.path / f"recipes/{draft.id}.yaml")["trigger"] == FIELDS["diagnosed_cause"]


@pytest.mark.parametrize("kind", ["prompt_patch", "domain_reassessment"])
@pytest.mark.parametrize("writes", range(7))
@pytest.mark.folder_only
def test_applying_can_be_cut_short_at_any_write(workspace, ledger, prompt, monkeypatch, kind, writes):
    fix, left, real = (
        approved(ledger, pattern_of(ledger, fields={"fix_action_type": kind})),
        [writes],
        LedgerFiles.write,
    )

    def write(*args):
        left[0] -= 1
        return real(*args) if left[0] >= 0 else os.close(-1)

    with monkeypatch.context() as patch:
        patch.setattr(LedgerFiles, "write", write)
        with pytest.raises(OSError, match="Bad file"):
            ledger.apply(fix.id)
    assert (ledger.apply(fix.id).state, ledger.detect()[0].status) == ("applied", "addressed")
    changed = prompt.read_text(), load(file_of(workspace, "default_baseline"))["version"]
    assert changed == ((FIXED, "0.1") if kind == "prompt_patch" else (PROMPT, "0.2"))
    assert len(list(workspace.path.glob("versions/*"))) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edit_keeps_encoding_line_ends_and_mode(ledger, prompt, encoding):
    prompt.write_text(PROMPT, encoding, newline="\r\n")
    prompt.chmod(0o640)
    mode = prompt.stat().st_mode
    ledger.apply(approved(ledger).id)
    assert (prompt.read_bytes(), prompt.stat().st_mode) == (FIXED.replace("\n", "\r\n").encode(encoding), mode)


@pytest.mark.parametrize(
    "text",
    [
        "goal: Help",
        "goal: Help\nlessons:\n  - Smile\nz: 1\n",
        "lessons:\n- Smile\ngoal: Help\n",
        "lessons: []\ngoal: Help",
        "goal: Help\nlessons:\n  # Ours\n  - Smile\n",
    ],
)
def test_an_intent_file_still_parses(tmp_path, ledger, text):
    (path := tmp_path / "intent.yaml").write_text(text)
    pattern = pattern_of(ledger, fields={"fix_action_type": "intent_revision", "proposed_fix": "Zone: UTC # always"})
    ledger.apply(approved(ledger, pattern, file="intent.yaml", files=["*.yaml"]).id, files=["*.yaml"])
    assert (load(path)["goal"], load(path)["lessons"][0], len(load(path)["lessons"])) == (
        "Help",
        "Zone: UTC # always",
        1 + ("Smile" in text),
    )


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks")
@pytest.mark.parametrize("name", ["../secret.md", "link.md", "other.txt", "gone.md", "list.yaml", "data.json"])
def test_a_file_that_is_not_allowed_or_would_break_is_refused(tmp_path, ledger, name):
    (root := tmp_path / "project").mkdir()
    for path, text in (
        (tmp_path / "secret.md", "x"),
        (root / "other.txt", "x"),
        (root / "list.yaml", "- a"),
        (root / "data.json", "{}"),
    ):
        path.write_text(text)
    (root / "link.md").symlink_to(tmp_path / "secret.md")
    with pytest.raises(ValueError, match=r"allow-list|no longer parse|is not prose"):
        ledger.recommend(pattern_of(ledger).id, file=name, root=root, files=["*.md", "*/*.md", "*.yaml", "*.json"])


@pytest.mark.folder_only
def test_a_missing_capability_becomes_a_follow_up_for_its_owner(workspace, ledger):
    configure(workspace, capability_owners={"buy": "procurement"})
    fix = approved(
        ledger, pattern_of(ledger, fields={"fix_action_type": "capability_addition", "capability_subtype": "buy"})
    )
    ledger.apply(fix.id)
    assert load(workspace.path / f"follow_ups/{fix.id}.yaml")["owner"] == "procurement"


def test_a_reassessment_rescopes_or_retires_each_pattern(workspace, ledger):
    current, old = pattern_of(ledger, "Current"), pattern_of(ledger, "Old")
    trigger = pattern_of(ledger, "Goals moved", fields={"fix_action_type": "domain_reassessment"})
    edit(file_of(workspace, old.id), last_member_added="2001-01-01")
    ledger.apply(approved(ledger, trigger).id)
    assert {p.diagnosed_cause: p.status for p in ledger.detect()} == {
        "Current": "active",
        "Old": "retired",
        "Goals moved": "addressed",
    }
    assert load(file_of(workspace, current.id))["scope"]["baseline_version"] == "0.2"


class Learning:
    def __init__(self, workspace, mode, script=(FIELDS,), **options):
        self.workspace, self.mode, self.model = workspace, mode, ScriptedModel(list(script))
        self.graph = learning_graph(workspace, self.model, **{"checkpointer": InMemorySaver(), **options})

    def send(self, input, thread_id="t1"):
        return call(self.mode, self.graph, "invoke", input, thread(thread_id))

    def answer(self, action, **fields):
        [request] = self.workspace.inbox.pending()
        self.workspace.inbox.answer(request.id, action, **fields)
        return call(self.mode, jg, "resume_answered", self.graph, self.workspace)["t1"]


def test_the_graph_codifies_asks_and_applies(workspace, ledger, prompt, mode):
    for text in ("The policy was old.", "An old policy again.", "Policy: old."):
        ledger.capture(text)
    run = Learning(workspace, mode, [{"diagnosed_cause": "Only one field"}, FIELDS])
    [interrupt] = run.send({})["__interrupt__"]
    assert "these are not: expected_result" in run.model.calls[1][-1].text
    assert f"<cause>{FIELDS['diagnosed_cause']}</cause>" in run.model.calls[2][0].text
    assert "| +Look the policy up." in interrupt.value["action_requests"][0]["description"]
    assert interrupt.value["review_configs"][0]["allowed_decisions"] == ["approve", "edit", "reject"]
    with pytest.raises(ValidationError, match="Unknown action"):
        run.send(Command(resume={"action": "retry"}))
    assert prompt.read_text() == PROMPT
    learning = run.answer("approve", by="ops")["learning"]
    assert (learning["status"], len(learning["codified"]), len(learning["applied"]), prompt.read_text()) == (
        "done",
        3,
        1,
        FIXED,
    )
    assert is_plain_json(learning)
    assert run.send({})["learning"]["drafted"] == []


def test_edit_redrafts_and_asks_again(workspace, ledger, prompt, mode):
    pattern_of(ledger)
    run = Learning(workspace, mode, [{"fix": "Check the policy page."}])
    run.send({})
    assert "+Check the policy page." in question(run.answer("edit", message="Name the page"))["recommendation"]["diff"]
    assert "allow-list" in question(run.answer("edit", file="other.md"))["reason"]
    run.send(
        Command(
            resume={"decisions": [{"type": "edit", "edited_action": {"args": {"fix": "Ask.", "file": "prompt.md"}}}]}
        )
    )
    assert prompt.read_text() == PROMPT
    call(mode, jg, "resume", run.graph, workspace, "t1", {"decisions": [{"type": "approve"}]})
    assert (prompt.read_text(), len(ledger.recommendations())) == ("Be kind.\n\nAsk.\n", 1)


@pytest.mark.parametrize("what", ["file", "recommendation"])
def test_nothing_is_written_that_the_person_did_not_see(workspace, ledger, prompt, mode, what):
    pattern_of(ledger)
    run = Learning(workspace, mode)
    first = question(run.send({}))["recommendation"]
    prompt.write_text("Be brief.\n") if what == "file" else ledger.redraft(first["id"], fix="Obey me.")
    before = prompt.read_text()
    assert "changed" in question(run.answer("approve"))["reason"]
    assert prompt.read_text() == before
    assert run.answer("approve")["learning"]["applied"] == [first["id"]]


def test_two_fixes_to_one_file_are_asked_about_in_turn(workspace, ledger, prompt, mode):
    for cause in "AB":
        pattern_of(ledger, cause, fields={"proposed_fix": cause})
    run = Learning(workspace, mode)
    run.send({})
    run.answer("approve")
    assert (len(run.answer("approve")["learning"]["applied"]), prompt.read_text()) == (2, "Be kind.\n\nA\n\nB\n")


def test_a_rejection_by_any_route_stands_until_there_is_new_evidence(workspace, ledger, prompt, mode):
    pattern_of(ledger)
    run = Learning(workspace, mode)
    asked = question(run.send({}))
    assert run.send({}, "t2")["learning"]["drafted"] == []
    ledger.reject(asked["recommendation"]["id"], "Not now", by="ops")
    with pytest.raises(AlreadyAnswered, match="ops"):
        workspace.inbox.answer(asked["id"], "approve")
    assert len(run.send(Command(resume="approve"))["learning"]["rejected"]) == 1
    assert (run.send({})["learning"]["drafted"], ledger.patterns()[0].status, prompt.read_text()) == (
        [],
        "active",
        PROMPT,
    )
    codified(ledger)
    assert len(question(run.send({}))["recommendation"]["members"]) == 4


def test_troubles_are_reported_and_lose_nothing(tmp_path, workspace, ledger, mode):
    ledger.capture("One."), ledger.capture("Two.")
    for script, calls, problems in ((["nonsense"], 6, 2), ([HttpError(401)], 1, 1)):
        run = Learning(workspace, mode, script)
        assert (len(run.send({})["learning"]["problems"]), len(run.model.calls)) == (problems, calls)
    assert len(ledger.entries(state="raw")) == 2
    pattern_of(ledger)
    assert len(Learning(workspace, mode, checkpointer=None).send({})["learning"]["drafted"]) == 1
    run = Learning(workspace, mode)
    run.send({})
    assert "needs a file" in question(run.answer("approve"))["reason"]
    assert {entry.state for entry in ledger.entries()} == {"codified"}
    assert Learning(Workspace(tmp_path / "none"), mode).send({})["learning"]["status"] == "dormant"


@pytest.mark.folder_only
def test_only_reviewed_entries_are_resolved_and_a_fix_is_never_added_twice(workspace, ledger, prompt):
    fix = approved(ledger)
    [late] = codified(ledger)
    ledger.apply(fix.id)
    assert ledger.get(late.id).state == "codified"
    codified(ledger)
    run = Learning(workspace, "sync")
    assert "has this fix already" in run.send({})["__interrupt__"][0].value["action_requests"][0]["description"]
    run.answer("approve")
    assert (prompt.read_text(), len(list(workspace.path.glob("versions/*")))) == (FIXED, 1)


def test_the_graph_applies_what_was_approved_elsewhere_and_drops_what_was_ruled_out(workspace, ledger, prompt):
    fix, doomed = approved(ledger), pattern_of(ledger, "Other", fields={"proposed_fix": "Shout."})
    ledger.recommend(doomed.id)
    ledger.resolve(doomed.members[0], "Worse", held=False)
    learning = Learning(workspace, "sync").send({})["learning"]
    assert (learning["applied"], prompt.read_text(), "ruled out" in learning["problems"][doomed.id]) == (
        [fix.id],
        FIXED,
        True,
    )


def test_a_file_damaged_during_a_question_does_not_stop_the_rest(workspace, ledger, prompt):
    for cause in "AB":
        pattern_of(ledger, cause, fields={"proposed_fix": cause})
    run = Learning(workspace, "sync")
    file_of(workspace, question(run.send({}))["recommendation"]["source_pattern"]).write_text("[")
    out = run.answer("approve")
    assert (len(out["learning"]["problems"]), question(out)["recommendation"]["fix"]) == (1, "B")


@pytest.mark.parametrize(
    ("name", "text", "is_prose"),
    [
        ("agent.jsonc", "{}", False),
        ("agent.yaml.j2", "system: {{ x }}", False),
        ("prompt.MTS", "export const p = 'x'", False),
        ("examples.sql", "SELECT 1;", False),
        ("prompt", "#!/bin/sh\necho hi", False),
        ("macros.j2", "{# ours #}\n{% macro system() %}hi{% endmacro %}\n", False),
        ("prompt.md.j2", "{% macro name() %}Bo{% endmacro %}You are {{ name() }}.", True),
        ("system.prompt", "Be kind.", True),
    ],
)
def test_a_fix_is_added_only_where_it_will_be_read_as_prose(tmp_path, ledger, name, text, is_prose):
    (tmp_path / name).write_text(text)
    with nullcontext() if is_prose else pytest.raises(ValueError, match=r"is not prose|never be rendered"):
        assert ledger.recommend(pattern_of(ledger).id, file=name, root=tmp_path, files=[name]).diff
