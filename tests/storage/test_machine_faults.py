"""A full disk, a read-only folder and a clock that jumps each give a clear error or no harm. The model is scripted."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest

from judgment_graph import AlreadyAnswered, Policy, ResumeFailed, StorageError, Workspace, refinement_graph
from judgment_graph.nodes import JudgmentState
from judgment_graph.testing import ScriptedJudge
from tests import machine
from tests.lessons import Clock, pattern_of
from tests.refinery import APPLIED, BOTH, PROMPT, Shop
from tests.ways import Driver, status, thread, wire

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and modes")
scenes = pytest.mark.parametrize("kind", machine.SCENES, ids=lambda kind: kind.__name__)
jumps = pytest.mark.parametrize("days", [-3650, 3650])


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def child():
    with new_process() as pool:
        yield lambda function, *args, **options: pool.submit(function, *args, **options).result()


def refusals(child, kind, faults):
    """How many of the faults made the operation fail. Each must leave what no fault leaves, once it is repeated."""
    expected = child(machine.play, kind)  # This also imports all that another user may not be able to read.
    assert (expected["errors"], expected["harm"]) == ([], [])
    results = [child(machine.play, kind, **fault) for fault in faults]
    for fault, result in zip(faults, results, strict=True):
        assert (fault, result["harm"], result["facts"]) == (fault, [], expected["facts"])
        for name, text in result["errors"]:
            assert (name, text.startswith("Cannot "), "FOLDER" in text) == ("StorageError", True, True), text
    return [bool(result["errors"]) for result in results]


@posix
@scenes
def test_a_full_disk(child, kind):
    failed = refusals(child, kind, [{"size": size} for size in (0, 500, 1500, 2500, 4400, 13_000, 30_000, 10**6)])
    assert (failed[0], failed[-1]) == (True, False)


@posix
@scenes
def test_a_read_only_folder(child, kind):
    parts = [".", "project", *(f".judgment/{part}" for part in ("inbox", "ledger", "locks", "runs", "cache"))]
    failed = dict(zip(parts, refusals(child, kind, [{"part": part} for part in parts]), strict=True))
    writes_files = kind in (machine.Fix, machine.Apply, machine.Rollback)
    assert (failed["."], failed["project"], failed[".judgment/cache"]) == (True, writes_files, False)


@posix
@pytest.mark.parametrize("room", [0, 20_000, 50_000, 90_000])
def test_a_checkpointer_that_fills_the_disk_loses_no_answer(child, tmp_path, room):
    assert child(machine.resume_with_a_full_checkpointer, tmp_path, room) == (True, "satisfied", 1)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def workspace(location, clock):
    return Workspace.init(location, clock=clock)


@pytest.fixture
def jump(clock, monkeypatch):
    """Moves the workspace's clock and `time.time` together."""
    real, start = time.time, clock.now
    monkeypatch.setattr(time, "time", lambda: real() + (clock.now - start).total_seconds())
    return clock.skip


@jumps
def test_a_jump_in_an_attempt_neither_spends_nor_refunds_time(make, workspace, jump, days):
    judge = ScriptedJudge([lambda case: bool(jump(days)), True])
    loop = make([lambda _: jump(days) or "Done."], judge=judge, policy=Policy(max_seconds=86_400), workspace=workspace)
    judgment = loop.start()["judgment"]
    assert (judgment["status"], judgment["attempts"], judgment["usage"]["seconds"] > 0) == ("satisfied", 2, True)


@jumps
def test_a_jump_in_a_users_own_agent_node_can_only_end_the_budget_early(jump, days):
    def agent(state):
        return jump(days) or {"messages": [("ai", "Done.")]}

    loop = wire(JudgmentState, agent, judge=lambda case: False, policy=Policy(max_attempts=2, max_seconds=86_400))
    judgment = loop.invoke({"goal": "Go."})["judgment"]
    assert (judgment["status"], judgment["attempts"]) == ("exhausted", 1 if days > 0 else 2)
    assert judgment["usage"]["seconds"] >= 0


@jumps
def test_each_answer_acts_once_and_is_one_lesson(make, workspace, jump, days):
    loop = make(judge=ScriptedJudge(["blocked", "blocked", True]), workspace=workspace)
    loop.start()
    for message in ("First.", "Second."):
        jump(days)
        [asked] = workspace.inbox.pending()
        workspace.inbox.answer(asked.id, "retry", message)
        jump(days)
        out = loop.resume_answered()["t1"]
    with pytest.raises(AlreadyAnswered):
        loop.resume("abort")
    assert (status(out), loop.turns, loop.resume_answered()) == ("satisfied", 3, {})
    assert sorted(entry.raw_correction for entry in workspace.ledger.entries()) == ["First.", "Second."]


@jumps
def test_a_deadline_follows_the_clock_and_undoes_no_answer(workspace, jump, days):
    policy = Policy(confirm_done=True, answer_within=60)
    loop = Driver("goal_loop", "sync", ["Done."], judge=lambda case: True, policy=policy, workspace=workspace)
    loop.start(thread_id="answered")
    workspace.inbox.answer(workspace.inbox.pending()[0].id, "accept")
    loop.start(thread_id="waiting")
    jump(days)
    ended = {name: status(out) for name, out in loop.resume_answered().items()}
    assert ended == {"answered": "satisfied"} | ({"waiting": "aborted"} if days > 0 else {})
    jump(-days)
    assert (len(workspace.inbox.pending()), loop.resume_answered()) == (days < 0, {})


@jumps
def test_a_cancellation_is_for_the_goal_that_was_running(workspace, jump, days):
    loop = Driver("goal_loop", "sync", ["Done."], judge=ScriptedJudge(["blocked", True]), workspace=workspace)
    loop.start()
    jump(days)
    workspace.cancel("t1")
    jump(-2 * days)
    assert (status(loop.resume_answered()["t1"]), status(loop.start())) == ("aborted", "satisfied")


@jumps
def test_lessons_outlast_a_jump_and_a_fix_applies_once(tmp_path, ledger, jump, days):
    (tmp_path / "prompt.md").write_text(PROMPT)
    pattern, where = pattern_of(ledger), {"root": tmp_path, "files": ["prompt.md"]}
    fix = ledger.approve(ledger.recommend(pattern.id, **where).id)
    jump(days)
    ledger.capture("Mind the clock."), ledger.detect(), ledger.archive()
    jump(-days)
    lessons = ledger.context("default").text
    assert ("<pattern>" in lessons, "Mind the clock." in lessons, len(ledger.entries())) == (True, True, 4)
    for _ in range(2):
        jump(days)
        assert ledger.apply(fix.id, **where).state == "applied"
    assert (tmp_path / "prompt.md").read_text() == f"{PROMPT}\nLook the policy up.\n"


@jumps
@pytest.mark.parametrize("approved", [False, True])
def test_a_run_may_expire_but_an_approval_stands_and_rolls_back(tmp_path, workspace, jump, days, approved):
    shop = Shop(workspace, tmp_path, expires_after=60)
    id = shop.gate(*BOTH)["id"]
    if approved:
        workspace.inbox.answer(shop.question.id, "approve")
    jump(days)
    assert shop.resume_answered() == (["applied"] if approved else ["rejected"] * (days > 0))
    assert shop.texts == (APPLIED if approved else [PROMPT] * 2)
    if approved:
        jump(-2 * days)
        shop.store.rollback(id)
        assert (shop.texts, [version["text"] for version in shop.store.versions("shop", "prompt.md")]) == (
            [PROMPT] * 2,
            [APPLIED[0], PROMPT],
        )


def test_a_run_under_a_fast_clock_hides_no_later_failure(workspace, clock, jump):
    def findings(*errors):
        at = (clock.now - timedelta(hours=1)).isoformat()
        transcripts = [{"messages": [], "error": error, "at": at} for error in errors]
        return len(
            refinement_graph("shop", workspace=workspace).invoke({"transcripts": transcripts})["refinement"]["findings"]
        )

    jump(3650)
    findings()
    jump(-3649)
    assert (findings("Out of stock"), findings("Out of stock")) == (1, 0)


def test_a_worker_whose_clock_is_behind_the_thread_refuses_it_and_keeps_the_answer(tmp_path):
    with new_process() as pool:
        pool.submit(machine.ask_with_a_fast_clock, tmp_path, 3600).result()
    with machine.stored_loop(tmp_path, machine.judge) as loop:
        inbox = loop.workspace.inbox
        asked = inbox.answer(inbox.pending()[0].id, "retry", machine.ADVICE)
        with pytest.raises(ResumeFailed) as raised:
            loop.resume_answered()
        assert raised.group_contains(StorageError, match="clock has not reached")
        found = inbox.get(asked.id).status, status(loop.graph.get_state(thread()).values)
    assert found == ("answered", "awaiting_human")
