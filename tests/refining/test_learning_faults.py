"""A ledger's fix on its way through the gate, git and other runs, and what a gate's replays must not take for proof."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from judgment_graph import (
    Check,
    ResumeFailed,
    StorageError,
    Workspace,
    agent_replay,
    learning_graph,
    refinement_graph,
    resume_answered,
)
from judgment_graph.ledger.file_store import FolderFileStore
from judgment_graph.nodes import refinement_gate_node
from judgment_graph.testing import ScriptedModel
from judgment_graph.workspace import store_of
from tests.commands import judgment
from tests.lessons import FIELDS, codified, pattern_of
from tests.projects import git, repository, write
from tests.refinery import APPLIED, CASES, PROMPT, Shop, by_rule, edit, request
from tests.ways import call, question, thread
from tests.worker import wait_until

GOOD, HARMFUL = "Mind the REFUND policy.", "REFUND, but be RUDE."


def learner(workspace, root, gated=True, **options):
    where = {"root": root, "files": ["prompt.md"]}
    if not (root / "prompt.md").exists():
        (root / "prompt.md").write_text(PROMPT)
    gate = refinement_gate_node(
        agent_id="shop", workspace=workspace, cases=CASES, replay=by_rule, deterministic=True, **where
    )
    return learning_graph(
        workspace, gate=gate if gated else None, **{"checkpointer": InMemorySaver()} | where | options
    )


def approved(workspace, root, fix, mode="sync", durability="sync"):
    pattern_of(workspace.ledger, fields={"proposed_fix": fix})
    graph = learner(workspace, root)
    call(mode, graph, "invoke", {}, thread(), durability=durability)
    call(mode, graph, "invoke", Command(resume={"action": "approve"}), thread(), durability=durability)
    return graph


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_fix_is_gated_and_applied_under_every_durability(workspace, tmp_path, mode, durability):
    approved(workspace, tmp_path, GOOD, mode, durability)
    assert (tmp_path / "prompt.md").read_text() == APPLIED[0]


def test_a_fix_that_waits_for_its_gate_is_not_offered_to_judgment_apply(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pattern_of(workspace.ledger, fields={"proposed_fix": GOOD})
    asked = question(learner(workspace, tmp_path).invoke({}, thread()))
    workspace.ledger.approve(workspace.ledger.recommendations()[0].id, by="ops")
    assert (workspace.inbox.get(asked["id"]).status, "judgment apply" in judgment("status")) == ("answered", False)


@pytest.mark.both_back_ends
def test_a_fix_that_did_harm_is_ruled_out(workspace, tmp_path):
    graph = approved(workspace, tmp_path, HARMFUL)
    told = workspace.ledger.context("default").text
    assert (f"Fix: {HARMFUL}" in told, HARMFUL in told, workspace.ledger.patterns()[0].status) == (
        False,
        True,
        "active",
    )
    assert "__interrupt__" not in graph.invoke({}, thread("next night"))


@pytest.mark.both_back_ends
def test_a_fix_that_is_rolled_back_leaves_its_pattern_active(workspace, tmp_path):
    approved(workspace, tmp_path, GOOD)
    assert workspace.ledger.patterns()[0].status == "addressed"
    workspace.refinements.rollback(workspace.refinements.recent()[0].id)
    assert workspace.ledger.patterns()[0].status == "active"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prompts.py", 'SYSTEM = "Be kind."\n'),
        ("agent.json", '{"system": "Be kind."}'),
        ("agent.ts", 'export const SYSTEM = "Be kind.";\n'),
        ("child.j2", '{% extends "base.j2" %}\n{% block rules %}Be kind.{% endblock %}\n'),
    ],
)
def test_a_fix_is_not_put_where_it_would_break_the_file_or_never_be_read(ledger, tmp_path, name, text):
    pattern = pattern_of(ledger)
    with pytest.raises(ValueError, match=name):
        ledger.recommend(pattern.id, root=write(tmp_path, {name: text}), files=[name], file=name)
    assert ((tmp_path / name).read_text(), ledger.patterns()[0].status) == (text, "active")


@pytest.mark.both_back_ends
def test_runs_that_overlap_make_one_call_for_an_entry_one_draft_and_one_question(workspace, tmp_path):
    for n in range(4):
        workspace.ledger.capture(f"Mistake {n}.")
    model, start = ScriptedModel([FIELDS]), threading.Barrier(4)

    def run(number):
        graph = learner(workspace, tmp_path, model=model)
        start.wait()
        return graph.invoke({}, thread(f"t{number}"), durability="sync")

    with ThreadPoolExecutor(4) as pool:
        paused = ["__interrupt__" in out for out in pool.map(run, range(4))]
    drafts = [fix for fix in workspace.ledger.recommendations() if fix.question_id]
    assert (len(model.calls), sum(paused), len(workspace.inbox.pending()), len(drafts)) == (4, 1, 1, 1)


@pytest.mark.both_back_ends
def test_a_pattern_that_grows_between_two_runs_drafts_gets_one_question(workspace, tmp_path):
    pattern_of(workspace.ledger)
    graph = learner(workspace, tmp_path)
    graph.invoke({}, thread("first"), interrupt_before=["ask"])
    codified(workspace.ledger)
    graph.invoke({}, thread("second")), graph.invoke(None, thread("first"))
    [asked], fixes = workspace.inbox.pending(), workspace.ledger.recommendations()
    assert (asked.thread_id, {fix.question_id for fix in fixes}) == ("second", {None, asked.id})


def test_an_approval_is_kept_while_another_branch_is_checked_out(tmp_path):
    repository(tmp_path, {"prompt.md": PROMPT})
    workspace = Workspace.init(tmp_path / ".judgment")
    git(tmp_path, "add", "."), git(tmp_path, "commit", "-qm", "Init"), git(tmp_path, "branch", "other")
    pattern_of(workspace.ledger, fields={"proposed_fix": GOOD})
    with SqliteSaver.from_conn_string(str(tmp_path / ".git" / "threads.sqlite")) as saver:
        graph = learner(workspace, tmp_path, gated=False, checkpointer=saver)
        asked = question(graph.invoke({}, thread(), durability="sync"))["id"]
        git(tmp_path, "add", "."), git(tmp_path, "commit", "-qm", "Draft"), git(tmp_path, "checkout", "-q", "other")
        workspace.inbox.answer(asked, "approve")
        with pytest.raises(ResumeFailed) as failed:
            resume_answered(graph, workspace)
        assert failed.group_contains(StorageError, match="another git branch")
        assert workspace.inbox.get(asked).closed is False
        git(tmp_path, "checkout", "-q", "-")
        resume_answered(graph, workspace)
    assert ((tmp_path / "prompt.md").read_text(), workspace.inbox.get(asked).status) == (APPLIED[0], "done")


def test_a_fix_that_was_approved_with_lf_is_applied_in_a_clone_with_crlf(tmp_path):
    ledger = Workspace.init(write(tmp_path / "ours", {"prompt.md": PROMPT}) / ".judgment").ledger
    fix = ledger.recommend(pattern_of(ledger, fields={"proposed_fix": GOOD}).id, files=["prompt.md"])
    ledger.approve(fix.id, by="ops")
    git(tmp_path, "clone", "-qc", "core.autocrlf=true", repository(tmp_path / "ours", {}), "theirs")
    Workspace(tmp_path / "theirs/.judgment").ledger.apply(fix.id, files=["prompt.md"])
    assert (tmp_path / "theirs/prompt.md").read_bytes() == APPLIED[0].replace("\n", "\r\n").encode()


def test_a_draft_reads_no_more_files_in_a_larger_ledger(tmp_path, monkeypatch):
    reads, content = [], FolderFileStore.content
    monkeypatch.setattr(FolderFileStore, "content", lambda self, name: reads.append(name) or content(self, name))

    def cost(patterns):
        workspace = Workspace.init(tmp_path / str(patterns))
        for n in range(patterns):
            pattern_of(workspace.ledger, f"The rule for {chr(97 + n) * 5} is old")
        reads.clear()
        learner(workspace, tmp_path, gated=False, checkpointer=None).invoke({})
        assert len(workspace.ledger.recommendations()) == patterns
        return len(reads) / patterns

    assert 0 < cost(12) <= 1.1 * cost(3)


def test_a_run_that_anyio_cancels_in_the_gate_frees_its_lock(workspace, tmp_path):
    (tmp_path / "prompt.md").write_text(PROMPT)
    scopes = []

    async def replay(files, case):
        if scopes and not scopes[0].cancel_called:
            scopes[0].cancel()
            await asyncio.sleep(60)
        return by_rule(files, case)

    options = {"root": tmp_path, "files": ["prompt.md"], "mode": "propose", "cases": CASES, "deterministic": True}
    graph = refinement_graph("shop", workspace=workspace, replay=replay, **options)

    def is_free(id):
        lock = store_of(workspace).try_lock(f"gating {id}")
        return lock and (lock.release() or True)

    async def twice():
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            await graph.ainvoke(request())
        id = workspace.refinements.recent()[0].id
        await asyncio.to_thread(wait_until, lambda: is_free(id), 30)
        return await graph.ainvoke({"run": id})

    gc.disable()
    try:
        assert anyio.run(twice)["refinement"]["status"] == "awaiting_approval"
    finally:
        gc.enable()


def test_a_replay_that_the_llm_cache_answers_is_no_sample(workspace, tmp_path, mode):
    cache = InMemoryCache()

    def build(files):
        model = ScriptedModel([lambda messages: messages[0].text], cache=cache)
        return create_agent(model, [], system_prompt=files["prompt.md"])

    replay = agent_replay(build, [Check("said", lambda case: case.state["case"].get("needs", "") in case.reply)])
    (tmp_path / "prompt.md").write_text(PROMPT)
    options = {"root": tmp_path, "files": ["prompt.md"], "cases": [case | {"goal": "Go."} for case in CASES]}
    graph = refinement_graph("shop", workspace=workspace, mode="auto_apply", replay=replay, **options)
    run = call(mode, graph, "invoke", request())["refinement"]
    assert (run["status"], run["gate"]["decided"], "cache=False" in run["gate"]["reason"]) == ("rejected", False, True)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"messages": [("system", "Old rule."), ("user", "Cancel")]}, ["Cancel"]),
        ({"messages": [("user", "Cancel"), ("ai", "Sure?")]}, ["Cancel", "Sure?", "Yes."]),
        ({"messages": [("system", "Old rule.")]}, ["Yes."]),
    ],
)
def test_a_replay_sends_no_old_prompt_and_ends_with_a_request(given, sent):
    model = ScriptedModel(["Done."])
    replay = agent_replay(lambda files: create_agent(model, [], system_prompt=files["p"]), judge=lambda case: True)
    replay({"p": "New rule."}, {"id": 1, "goal": "Yes.", **given})
    assert [message.text for message in model.calls[0]] == ["New rule.", *sent]


@pytest.mark.parametrize(
    "placeholder",
    ["{today}", "{{ today }}", "${today}", "%(today)s", "{名前}", "{now:%Y-%m-%d %H:%M}", "%sです", "%d", "%(max).2f"],
)
def test_an_edit_that_drops_or_adds_a_placeholder_needs_a_person(workspace, tmp_path, placeholder):
    write(tmp_path, {"prompt.md": f"{PROMPT}It is {placeholder}.\n"})
    made = Shop(workspace, tmp_path, graph_mode="auto_apply")
    for number, change in enumerate([edit("REFUND", before=placeholder), edit(f"REFUND {placeholder}", "tools.md")]):
        assert made.gate(change, thread_id=str(number))["status"] == "awaiting_approval"
    assert ["placeholders" in asked.reason for asked in workspace.inbox.pending()] == [True, True]


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("gbk", "你是客服助手。请礼貌地回答顾客的问题，不要泄露其他顾客的信息。"),
        ("shift_jis", "あなたはお店の案内係です。お客様には丁寧に答えてください。"),
        ("cp1251", "Вы помощник магазина. Отвечайте вежливо и коротко."),
        ("euc_kr", "당신은 상점의 도우미입니다. 손님에게 정중하게 답하세요."),
    ],
)
def test_a_file_in_an_encoding_that_cannot_be_told_is_refused_and_left_alone(workspace, tmp_path, encoding, line):
    content = f"{line}\n".encode(encoding) * 10
    made = Shop(workspace, write(tmp_path, {"prompt.md": content}), graph_mode="auto_apply")
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        made.gate()
    assert (made.replayed, made.prompt.read_bytes()) == ([], content)


@pytest.mark.parametrize(("placeholder", "status"), [("{}", "awaiting_approval"), ("{name}", "applied")])
def test_one_of_two_placeholders_matters_if_they_are_filled_by_position(workspace, tmp_path, placeholder, status):
    write(tmp_path, {"prompt.md": f"{PROMPT}From {placeholder} to {placeholder}.\n"})
    made = Shop(workspace, tmp_path, graph_mode="auto_apply")
    assert made.gate(edit("REFUND", before=f"to {placeholder}"))["status"] == status
