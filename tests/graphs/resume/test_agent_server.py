"""Our graphs on a real Agent Server, through its client and through a `RemoteGraph`. The models are scripted."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk.client import SyncLangGraphClient

from judgment_graph import (
    AlreadyAnswered,
    JudgmentError,
    NoSuchQuestion,
    ResumeFailed,
    Workspace,
    aresume,
    aresume_answered,
    goal_loop,
    resume,
    resume_answered,
)
from judgment_graph.testing import ScriptedJudge
from judgment_graph.workspace import questions_of
from tests import postgres
from tests.agent_server import ROOT, process, serving
from tests.worker import wait_until

PAGE = ROOT / "docs/deploying.md"
PASSWORD = {"action": "retry", "message": "It is swordfish.", "remember": False}


@pytest.fixture(scope="module")
def _serving(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def served(_serving):
    """A loop turns many errors into verdicts or warnings, so the log is read as well."""
    before = len(_serving.log.read_bytes())
    yield _serving
    questions = questions_of(_serving.workspace)
    for request in questions.open():
        questions.close(request.id)
    said = _serving.log.read_bytes()[before:].decode(errors="replace")
    assert [sign for sign in ("Blocking call", "BlockingError", "Failed to get") if sign in said] == [], said


@pytest.fixture(params=["folder", "postgres"])
def back_end(request, served):
    if request.param == "postgres" and not served.database:
        pytest.skip(f"needs PostgreSQL: set {postgres.VARIABLE}, or run `python -m tests.postgres pytest`")
    workspace = served.workspace if request.param == "folder" else Workspace(served.database)
    yield request.param, workspace
    workspace.close()


def together(*jobs):
    """The server looks for new runs about once a second, so stories that share nothing wait for it together."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def status(state):
    return state["judgment"]["status"]


def test_the_server_detects_blocking_calls(served):
    assert served.start("canary")[1]["goal"] == "BlockingError"


def test_the_examples_goals_are_answered_in_both_forms(served):
    def story(graph, answer):
        context = {"domain": uuid.uuid4().hex}  # Or the first answer would be a lesson for the rest.
        thread, out = served.start(graph, {"goal": "Export the orders"}, context=context)
        [interrupt] = served.client.threads.get_state(thread)["interrupts"]
        assert (status(out), served.client.threads.get(thread)["status"]) == ("awaiting_human", "interrupted")
        assert "no table named orders" in interrupt["value"]["action_requests"][0]["description"]
        assert {"Action", "Decisions"} <= interrupt["response_schema"]["$defs"].keys()
        with pytest.raises(Exception, match=r"ValidationError|action"):
            served.run(thread, graph, command={"resume": {"action": "shrug"}})
        out = served.run(thread, graph, command={"resume": answer})
        assert (status(out), out["messages"][-1]["content"]) == ("satisfied", "Exported 120 rows.")
        assert out["messages"] == served.client.threads.get_state(thread)["values"]["messages"]
        assert served.workspace.inbox.get(interrupt["value"]["question"]["id"]).status == "done"

    said = {"message": "It is named sales_orders."}
    answers = ({"action": "retry", **said}, {"decisions": [{"type": "respond", **said}]})
    together(*(lambda g=graph, a=answer: story(g, a) for graph in ("exporter", "assistant") for answer in answers))


def test_the_docs_snippet(served):
    [_, snippet] = re.findall(r"^```py\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
    exec(snippet.replace(":2024", f":{served.port}").replace('".judgment"', repr(str(served.workspace.path))), {})


def test_the_examples_refinement_is_proposed_gated_approved_and_applied(served):
    thread, question = served.ask("refiner", {"findings": [{"key": "wrong-table"}]})
    served.workspace.inbox.answer(question, "approve")
    assert resume_answered(served.remote("refiner"), served.workspace)[thread]["refinement"]["status"] == "applied"
    assert "sales_orders" in (served.folder / "prompt.md").read_text()


def test_no_part_of_the_library_blocks(served, back_end):
    name, workspace = back_end

    def lessons(graph):
        context = {"domain": graph}
        thread, _ = served.ask(graph, {"goal": "Use a tool"}, context=context)
        out = served.run(thread, graph, command={"resume": PASSWORD | {"remember": True}})
        assert [check["status"] for check in out["judgment"]["verdict"]["checks"]] == ["passed", "passed"]
        assert [json.loads(m["content"])["ok"] for m in out["messages"] if m["type"] == "tool"] == [True]
        _, out = served.start(graph, context=context)
        assert (status(out), out["judgment"]["attempts"]) == ("satisfied", 1)

    def cancelling(graph):
        word = f"hold {uuid.uuid4()}"
        thread = served.client.threads.create()["thread_id"]
        run = served.client.runs.create(thread, graph, input={"goal": "Open", "messages": [("user", word)]})
        wait_until((served.folder / f"{word}.began").exists)
        workspace.cancel(thread, by="ops")
        (served.folder / f"{word}.go").touch()
        assert status(served.client.runs.join(thread, run["run_id"])) == "aborted"

    def editing():
        Workspace.init(workspace.path or served.database, domains=["support"])
        for number in range(3):
            workspace.ledger.capture(f"Mistake {number}.", domain="support")
        thread, _ = served.ask(f"{name}_learning", {"domain": "support"})
        learning = resume(served.remote(f"{name}_learning"), workspace, thread, "approve")["learning"]
        assert (len(learning["codified"]), len(learning["applied"]), learning["problems"]) == (3, 1, {})
        edit = {"file": f"{name}.md", "op": "append", "after": "30 days.", "addresses": ["refunds"]}
        failed = [{"role": "user", "content": "Hi"}, {"role": "tool", "content": "Error: no", "tool_call_id": "1"}]
        given = {"transcripts": [failed], "findings": [{"key": "refunds"}], "candidate": {"edits": [edit]}}
        thread, _ = served.ask(f"{name}_refining", given)
        out = served.run(thread, f"{name}_refining", command={"resume": {"decisions": [{"type": "approve"}]}})
        assert out["refinement"]["status"] == "applied"
        assert all(text in (served.folder / f"{name}.md").read_text() for text in ("Look the policy up.", "30 days"))

    loops = (f"{name}_loop", f"{name}_agent")
    together(editing, *(lambda s=story, g=graph: s(g) for story in (lessons, cancelling) for graph in loops))


@pytest.mark.parametrize(
    ("graph", "inputs", "output"),
    [
        ("exporter", {"goal", "criteria", "messages"}, "judgment"),
        ("assistant", {"goal", "criteria", "messages"}, "judgment"),
        ("folder_learning", {"domain"}, "learning"),
        ("refiner", {"transcripts", "findings", "candidate", "run", "recommendation", "since", "last_sessions",
                     "full", "fresh", "tolerance"}, "refinement"),
    ],
)  # fmt: skip
def test_schemas_make_a_form(served, graph, inputs, output):
    [assistant] = served.client.assistants.search(graph_id=graph, metadata={"created_by": "system"})
    schemas = served.client.assistants.get_schemas(assistant["assistant_id"])
    given, returned, state = (schemas[f"{kind}_schema"]["properties"] for kind in ("input", "output", "state"))
    assert given.keys() == inputs
    ours = inputs - {"messages"} if graph == "assistant" else inputs  # There, LangChain declares the messages.
    assert all(given[key]["title"] and given[key]["description"] for key in ours)
    assert set(schemas["input_schema"].get("required", [])) <= inputs - ours
    assert (returned[output]["type"], state[output]["type"]) == ("object", "object")
    assert returned[output]["description"]
    assert "__end__" in served.remote(graph).get_graph(xray=True).nodes


def test_an_inbox_answer_continues_only_the_graph_that_asked(served):
    """All three loops have the default name, and the two that are `goal_loop`s have the same nodes."""
    workspace, judge = served.workspace, ScriptedJudge(["blocked", "met"])
    local = goal_loop(lambda state: {"messages": []}, judge=judge, workspace=workspace, checkpointer=InMemorySaver())
    local.invoke({"goal": "Open the door"}, {"configurable": {"thread_id": (here := str(uuid.uuid4()))}})
    (loop, _), (agent, _), (cancelled, _) = together(served.ask, lambda: served.ask("folder_agent"), served.ask)
    workspace.cancel(cancelled)
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, **PASSWORD)

    with pytest.raises(ValueError, match="no graph or assistant 'folder_lop'"):
        resume_answered(served.remote("folder_lop"), workspace)
    assert resume_answered(served.remote("exporter"), workspace) == {}
    assert resume_answered(served.remote("folder_loop"), workspace, name="another") == {}
    results = resume_answered(served.remote("folder_loop"), workspace)
    assert {thread: status(state) for thread, state in results.items()} == {loop: "satisfied", cancelled: "aborted"}
    assert resume_answered(local, workspace).keys() == {here}
    assert status(asyncio.run(aresume_answered(served.remote("folder_agent"), workspace))[agent]) == "satisfied"
    assert questions_of(workspace).open() == []


def test_many_callers_make_one_run(served):
    thread, question = served.ask()

    def caller():
        with suppress(AlreadyAnswered):
            return status(asyncio.run(aresume(served.remote("folder_loop"), served.workspace, thread, PASSWORD)))

    with pytest.raises(NoSuchQuestion, match="not this graph"):
        resume(served.remote("folder_agent"), served.workspace, thread, "abort")
    assert sorted(together(*[caller] * 4), key=bool) == [None, None, None, "satisfied"]
    assert (served.runs(thread), served.workspace.inbox.get(question).status) == (["success"] * 2, "done")


def test_a_subgraph_goes_on_with_its_assistant_and_with_a_new_context(served):
    assistant = served.client.assistants.create("nested", context={"key": "brass"})["assistant_id"]
    (own, first), (plain, second) = together(lambda: served.ask(assistant), lambda: served.ask("nested"))
    served.workspace.inbox.answer(second, **PASSWORD)
    assert resume_answered(served.remote(assistant), served.workspace) == {}
    with pytest.raises(ValueError, match="not both"):
        resume_answered(served.remote("nested"), served.workspace, {"configurable": {"a": 1}}, {"key": "brass"})
    results = resume_answered(served.remote("nested"), served.workspace, context={"key": "brass"})
    assert status(results[plain]) == "satisfied"

    again = resume(served.remote("nested"), served.workspace, own, "retry")["__interrupt__"][0]["value"]["question"]
    assert (served.workspace.inbox.get(first).status, again["id"] != first) == ("done", True)
    assert status(resume(served.remote("nested"), served.workspace, own, PASSWORD)) == "satisfied"


def test_a_killed_callers_run_is_not_repeated(served):
    thread, question = served.ask()
    began, go = served.hold(question)
    script = (
        "import sys; from langgraph.pregel.remote import RemoteGraph; import judgment_graph as jg\n"
        "jg.resume_answered(RemoteGraph('folder_loop', url=sys.argv[1]), jg.Workspace(sys.argv[2]))"
    )
    with process([sys.executable, "-c", script, served.url, served.workspace.path]):
        wait_until(began.exists)
    remote = served.remote("folder_loop")
    assert resume_answered(remote, served.workspace) == {}
    assert (served.runs(thread), served.workspace.inbox.get(question).status) == (["running", "success"], "claimed")
    go.touch()
    wait_until(lambda: "running" not in served.runs(thread))
    assert status(resume_answered(remote, served.workspace)[thread]) == "satisfied"
    assert (served.runs(thread), began.read_text()) == (["success"] * 2, "x")
    assert served.workspace.inbox.get(question).status == "done"


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_run_that_the_server_drops_is_finished_by_the_next_call(served, action):
    thread, question = served.ask()
    began, go = served.hold(question)
    remote = served.remote("folder_loop")

    def drop():
        wait_until(began.exists)
        run = served.client.runs.list(thread)[0]["run_id"]
        served.client.runs.cancel(thread, run, action=action)
        wait_until(lambda: "running" not in served.runs(thread))
        go.touch()

    with pytest.raises(ResumeFailed):
        together(lambda: resume_answered(remote, served.workspace), drop)
    assert served.workspace.inbox.get(question).status == "claimed"
    messages = resume_answered(remote, served.workspace)[thread]["messages"]
    said = [message["content"] for message in messages]
    assert (said.count(f"hold {question}"), said.count("Opened."), said[-1]) == (1, 1, "Opened.")


def test_a_run_that_new_input_interrupts_is_no_result(served):
    thread, question = served.ask()
    began, go = served.hold(question)
    remote = served.remote("folder_loop")

    def interrupt():
        wait_until(began.exists)
        served.client.runs.create(
            thread, "folder_loop", input={"goal": "Say swordfish"}, multitask_strategy="interrupt"
        )
        wait_until(lambda: "interrupted" in served.runs(thread))
        go.touch()

    with pytest.raises(ResumeFailed) as failed:
        together(lambda: resume_answered(remote, served.workspace), interrupt)
    assert failed.group_contains(JudgmentError, match="not done")
    wait_until(lambda: resume_answered(remote, served.workspace) is None or served.workspace.inbox.get(question).closed)
    wait_until(lambda: {"pending", "running"}.isdisjoint(served.runs(thread)))
    assert status(served.client.threads.get_state(thread)["values"]) == "satisfied"


def test_a_copy_of_a_thread_has_a_question_of_its_own(served):
    def story(graph, by_command):
        (thread, question), remote = served.ask(graph), served.remote(graph)
        copy = served.client.threads.copy(thread)["thread_id"]
        if by_command:
            ending = served.run(copy, graph, command={"resume": {"action": "accept"}})
        else:
            ending = resume(remote, served.workspace, copy, "accept")
        assert (status(ending), served.workspace.inbox.get(question).status) == ("accepted", "pending")
        assert status(resume(remote, served.workspace, thread, "abort")) == "aborted"

    together(*(partial(story, graph, by) for graph in ("folder_loop", "folder_agent") for by in (True, False)))


def test_a_copy_of_a_thread_cannot_decide_the_originals_edit(served):
    change = {"file": "folder.md", "op": "append", "after": "It is 30 days.", "addresses": ["f"]}
    given = {"findings": [{"key": "f"}], "candidate": {"edits": [change]}}
    (served.folder / "folder.md").write_text(text := "You answer customers.\n" * 21)
    thread, question = served.ask("folder_refining", given)
    copy = served.client.threads.copy(thread)["thread_id"]
    with pytest.raises(Exception, match="is a copy"):
        served.run(copy, "folder_refining", command={"resume": {"action": "approve"}})
    with pytest.raises(NoSuchQuestion, match="is a copy"):
        resume(served.remote("folder_refining"), served.workspace, copy, "approve")
    assert (served.workspace.inbox.get(question).status, (served.folder / "folder.md").read_text()) == ("pending", text)
    assert resume(served.remote("folder_refining"), served.workspace, thread, "reject")["refinement"]["decision"]


def test_a_run_that_gets_in_first_is_not_queued_behind(served):
    (thread, question), rivals = served.ask(), []

    def get_in_first(request):
        if request.url.path.endswith("/runs/stream"):
            rivals.append(served.client.runs.create(thread, "folder_loop", input={"goal": "Wait"}, after_seconds=3600))

    with httpx.Client(base_url=served.url, trust_env=False, timeout=120) as http:
        http.event_hooks = {"request": [get_in_first]}
        remote = RemoteGraph("folder_loop", sync_client=SyncLangGraphClient(http))
        with pytest.raises(JudgmentError, match="Another run"):
            resume(remote, served.workspace, thread, PASSWORD)
        assert resume_answered(remote, served.workspace) == {}
    served.client.runs.cancel(thread, rivals[0]["run_id"])
    assert status(resume_answered(served.remote("folder_loop"), served.workspace)[thread]) == "satisfied"
    assert served.workspace.inbox.get(question).status == "done"


def test_a_thread_that_was_touched_while_it_waited(served):
    def refused_input():
        thread, _ = served.ask()
        with pytest.raises(Exception, match="blank"):
            served.run(thread, "folder_loop", input={"goal": " "})
        assert status(resume(served.remote("folder_loop"), served.workspace, thread, PASSWORD)) == "satisfied"

    def updated(graph):
        thread, _ = served.ask(graph)
        served.client.threads.update_state(thread, {"messages": [{"role": "user", "content": "A note."}]})
        assert status(resume(served.remote(graph), served.workspace, thread, PASSWORD)) == "satisfied"

    def new_goal():
        thread, question = served.ask()
        served.run(thread, "folder_loop", input={"goal": "Say swordfish"})
        with pytest.raises(NoSuchQuestion):
            resume(served.remote("folder_loop"), served.workspace, thread, "abort", request_id=question)

    together(refused_input, new_goal, lambda: updated("folder_loop"), lambda: updated("folder_agent"))


def test_no_answer_is_lost_to_an_unreachable_server_or_an_unknown_thread(served):
    workspace, remote, tries = served.workspace, served.remote("folder_loop"), []
    (kept, first), (deleted, second) = together(served.ask, served.ask)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with httpx.Client(base_url=address, trust_env=False, event_hooks={"request": [tries.append]}) as http:
            down = RemoteGraph("folder_loop", sync_client=SyncLangGraphClient(http))
            with pytest.raises(ConnectionError, match="cannot be reached"):
                resume(down, workspace, kept, "abort")
            for question in (first, second):
                workspace.inbox.answer(question, **PASSWORD)
            with pytest.raises(ResumeFailed) as failed:
                resume_answered(down, workspace)
    assert ([type(error) for error in failed.value.exceptions], len(tries)) == ([ConnectionError] * 2, 2)
    with pytest.raises(ValueError, match="`url` or `client`"):
        asyncio.run(aresume(down, workspace, kept, "abort"))

    served.client.threads.delete(deleted)
    with pytest.raises(ResumeFailed) as failed:
        resume_answered(remote, workspace)
    assert status(failed.value.results[kept]) == "satisfied"
    assert f"cannot find thread {deleted!r}" in str(failed.value.failures[deleted])
    assert workspace.inbox.get(second).status == "answered"
    workspace.cancel(deleted)
    assert (resume_answered(remote, workspace), workspace.inbox.get(second).status) == ({}, "withdrawn")
    for unknown in (str(uuid.uuid4()), "not a uuid", served.client.threads.create()["thread_id"]):
        with pytest.raises(NoSuchQuestion, match=unknown):
            resume(remote, workspace, unknown, "abort")


def test_the_support_example_shows_no_bad_draft_and_pays_no_refused_refund(served):
    env = os.environ | {"JUDGMENT_WORKSPACE": str(served.workspace.path)}
    said = subprocess.check_output(
        [sys.executable, served.folder / "support_client.py", served.url], text=True, env=env
    )
    assert said.splitlines() == [
        "Customer: Refund $30 on A1.",
        "Support:  Your refund is on its way.",
        "Customer: Refund $900 on A1.",
        "Support:  I'm sorry, I can't refund that.",
        "Customer: Refund $400 on B2.",
        "Customer: You will hear from my lawyer.",
        'A person is asked about: refund(order="B2", dollars=400)',
        "A person is asked about: You will hear from my lawyer.",
        "Support:  Your refund is on its way.",
        "Support:  I am sorry to hear that. Our manager will call you today.",
    ]
    assert (served.folder / "payments.txt").read_text() == "A1 30\nB2 350\n"

    def watched(text, modes):
        """All that a client can read of a turn."""
        thread, input = served.client.threads.create()["thread_id"], {"messages": [{"role": "user", "content": text}]}
        parts = list(
            served.client.runs.stream(thread, "support", input=input, stream_mode=modes, stream_subgraphs=True)
        )
        assert "error" not in [part.event for part in parts]
        return repr([parts, served.client.threads.get(thread), served.client.threads.get_history(thread, limit=100)])

    usual = ["values", "updates", "messages-tuple", "custom", "tasks", "checkpoints", "debug"]
    texts = ("Refund $900 on A1.", "You will hear from my lawyer.")
    seen = together(*(partial(watched, text, modes) for text in texts for modes in (usual, ["messages", "events"])))
    assert [("voucher" in each, "refund that" in each) for each in seen] == [(False, True)] * 2 + [(False, False)] * 2
