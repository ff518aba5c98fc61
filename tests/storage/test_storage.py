"""One contract for both back ends: records, transactions, locks, and copying a workspace between them."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from typer.testing import CliRunner

from benchmarks.recorded import SHARED
from judgment_graph import NotInitialized, Panel, Voter, Workspace, goal_loop, resume_answered
from judgment_graph.cli import app
from judgment_graph.workspace import store_of
from tests.lessons import pattern_of
from tests.refinery import APPLIED, PROMPT, Shop
from tests.ways import ask, done, shared_rows, status, thread
from tests.worker import wait_until

pytestmark = pytest.mark.both_back_ends


@pytest.fixture
def store(workspace):
    return store_of(workspace)


def test_a_workspace_is_dormant_until_many_create_it_at_once(location):
    dormant = Workspace(location)
    assert (
        goal_loop(done, judge=lambda case: True, workspace=dormant).invoke({"goal": "Go."}, thread())["judgment"][
            "status"
        ]
        == "satisfied"
    )
    for read in (dormant.inbox.pending, dormant.ledger.entries, dormant.refinements.recent, dormant.labels.all):
        with pytest.raises(NotInitialized):
            read()
    together = threading.Barrier(8)

    def create(number):
        together.wait(60)
        return Workspace.init(location, ["ours"]).ledger.capture(f"Lesson {number}", "ours")

    with ThreadPoolExecutor(8) as pool:
        assert {entry.id for entry in pool.map(create, range(8))} == {e.id for e in dormant.ledger.entries()}


def test_records(store):
    record = {"text": "a\0b 線 '); DROP TABLE x; -- %s ?"}
    for key in ("ab-2", "ab-1", "b"):
        store.write("labels", key, record)
    store.move("labels", "inbox/open", "b")
    store.delete("labels", "ab-2")
    assert (store.keys("labels"), store.keys("labels", "ab"), store.keys("labels", "%\0")) == (["ab-1"], ["ab-1"], [])
    assert [store.read("inbox/open", key) for key in ("b", "a", "../labels/ab-1", "\0")] == [record, None, None, None]
    with pytest.raises(ValueError, match="not a record key"):
        store.write("labels", "../x", record)


def test_a_transaction_is_all_or_nothing(store):
    with store.rows("x") as rows:
        for key in ("a/1", "a/2", "a0", "b/1"):
            rows.put("c", key, key)

    def fail():
        with store.rows("x") as rows:
            rows.drop("c", "a/")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with store.rows() as rows:
        assert (list(rows.scan("c", "a/")), list(rows.scan("c", limit=1))) == (["a/2", "a/1"], ["b/1"])


@pytest.mark.parametrize("lock", ["changing", "holding"])
def test_no_update_is_lost_under_a_lock(store, lock):
    def add(_):
        with getattr(store, lock)("counter"):
            store.write("labels", "counter", {"n": (store.read("labels", "counter") or {"n": 0})["n"] + 1})

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(add, range(72)))
    assert store.read("labels", "counter") == {"n": 72}


def test_a_lock_dies_with_its_holder_and_blocks_no_other(location, store):
    program = (
        "import sys; from judgment_graph.workspace import *\n"
        "lock = store_of(Workspace(sys.argv[1])).try_lock('thread 1'); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, location], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert store.try_lock("thread 1") is None
        store.try_lock("thread 2").release()
        holder.kill()
    taken = []
    wait_until(lambda: taken.append(store.try_lock("thread 1")) or taken[-1])
    taken[-1].release()


def test_workers_share_the_answered_threads(workspace):
    together, turns = threading.Barrier(3), []

    def agent(state, config):
        if len(state["messages"]) > 1:
            turns.append(config["configurable"]["thread_id"])
            together.wait(60)  # It is passed only while three threads are being continued at once.
        return done(state)

    loop = goal_loop(
        agent, judge=lambda case: len(case.messages) > 2 or None, workspace=workspace, checkpointer=InMemorySaver()
    )
    for number in range(6):
        loop.invoke({"goal": "Go."}, thread(str(number)))
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry")
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(lambda _: resume_answered(loop, workspace), range(3)))
    assert (sorted(turns), [len(share) for share in shares]) == (list("012345"), [2, 2, 2])


def judgment(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def all_of(workspace):
    ledger, questions = workspace.ledger, store_of(workspace).keys("inbox/closed")
    lessons = ledger.entries(), ledger.patterns(), ledger.validate(), ledger.context("default")
    return (
        *lessons,
        workspace.inbox.pending(),
        [*map(workspace.inbox.get, questions)],
        workspace.labels.all(),
        workspace.refinements.recent(),
    )


def test_export_and_import_lose_nothing(location, tmp_path):
    source = Workspace.init(tmp_path / "project/.judgment", ["other"])
    pattern_of(source.ledger)
    voted = goal_loop(done, judge=Panel([Voter(lambda case: False)]), workspace=source, checkpointer=InMemorySaver())
    voted.invoke({"goal": "Go."}, thread("voted"))
    source.inbox.answer(source.inbox.pending()[0].id, "accept")
    resume_answered(voted, source)
    loop, request = ask(source)
    run = Shop(source, tmp_path / "project").gate()
    odd = {
        "ledger/raw/damaged.yaml": b"a: [\xff",
        "notes/mine.md": b"Mine\r\n",
        "config.yaml": "# Ours\nx: 1".encode("utf-16"),
    }
    for name, content in (odd | {"threads.sqlite": b""}).items():
        (source.path / name).parent.mkdir(exist_ok=True)
        (source.path / name).write_bytes(content)

    judgment("init", "--workspace", location)
    for _ in range(2):
        assert "threads.sqlite is not" in judgment("import", source.path, "--workspace", location)
    counts = json.loads(judgment("export", tmp_path / "back", "--workspace", location, "--json"))["counts"]
    assert (counts["questions"], counts["labels"], counts["runs"]) == (3, 1, 1)
    middle, back = Workspace(location), Workspace(tmp_path / "back")
    assert all_of(source) == all_of(middle) == all_of(back)
    assert {name: (back.path / name).read_bytes() for name in odd} == odd

    middle.inbox.answer(request.id, "retry")
    assert status(resume_answered(loop, middle)["t1"]) == "satisfied"
    middle.refinements.resolve(run["id"], "applied", root=tmp_path / "project")
    assert (tmp_path / "project/prompt.md").read_text() == APPLIED[0]
    middle.refinements.rollback(run["id"])
    assert (tmp_path / "project/prompt.md").read_text() == PROMPT
    assert "has data of its own" in judgment("import", source.path, "--workspace", location, code=1)
    assert "inside it" in judgment("export", source.path / "copy", "--workspace", source.path, code=2)


def test_a_folder_that_ivd_wrote_reads_the_same_after_import(location, tmp_path):
    shared_rows("cases/ivd-project/expected.json")
    source = Workspace(shutil.copytree(SHARED / "cases/ivd-project/.judgment", tmp_path / "ivd"))
    judgment("import", source.path, "--workspace", location)
    assert Workspace(location).ledger.entries() == source.ledger.entries() != []


@pytest.mark.parametrize("name", [".gitignore", "config.yaml", "baselines/ours_baseline.yaml"])
def test_a_copy_replaces_no_file_that_a_person_has_changed(workspace, location, tmp_path, name):
    path = Workspace.init(tmp_path / "target", ["ours"]).path / name
    path.write_text(edited := path.read_text() + "# Mine\n")
    assert "has data of its own" in judgment("export", tmp_path / "target", "--workspace", location, code=1)
    assert (path.read_text(), "not a workspace" in judgment("import", tmp_path, "--workspace", location, code=2)) == (
        edited,
        True,
    )


def test_odd_text_is_no_error(workspace):
    workspace.ledger.capture("Kept.", agent="a\0b")
    assert ("Kept." in workspace.ledger.context("default", "a\0b").text, workspace.ledger.context("a\0b").text) == (
        True,
        "",
    )
