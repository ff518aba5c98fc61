"""A real Agent Server with custom auth: users see their own threads, and an admin sees all."""

import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_sync_client

from judgment_graph import JudgmentError, NoSuchQuestion, ResumeFailed, resume, resume_answered
from tests.agent_server import serving

AUTH = """\
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization}

@auth.on.threads.create_run
async def threads_only(ctx, value):
    if ctx.user.identity == "strict admin" and "judgment_claim" not in value["metadata"]:
        raise Auth.exceptions.HTTPException(403)
    return await own_threads(ctx, value)


@auth.on.threads
async def own_threads(ctx, value):
    if "admin" not in ctx.user.identity:
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
        return {"owner": ctx.user.identity}
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), AUTH) as running:
        yield running


def graph_for(served, user):
    return RemoteGraph("whoami", url=served.url, headers={"Authorization": user})


def asked_by(served, user):
    with get_sync_client(url=served.url, api_key=None, headers={"Authorization": user}) as client:
        thread = client.threads.create()["thread_id"]
        out = client.runs.wait(thread, "whoami", input={"goal": "Open the door"}, durability="sync")
    return thread, out["__interrupt__"][0]["value"]["question"]["id"]


def test_a_thread_goes_on_as_its_own_user_unless_the_caller_allows_another(served):
    (thread, question), workspace, admin = asked_by(served, "ann"), served.workspace, graph_for(served, "admin")
    workspace.inbox.answer(question, "retry", "Try again.", remember=False)
    for _ in range(3):  # More than the tries that a failing thread gets.
        with pytest.raises(ResumeFailed) as failed:
            resume_answered(admin, workspace)
        assert failed.group_contains(JudgmentError, match="another user.*any_user=True")
    client = admin.sync_client
    assert (len(client.runs.list(thread)), client.threads.get(thread)["status"]) == (1, "interrupted")
    allowed = resume_answered(admin, workspace, any_user=True)[thread]
    assert [m["content"][-6:] for m in allowed["messages"] if m["type"] == "ai"] == ["m ann.", "admin."]
    own = resume(
        graph_for(served, "ann"), workspace, thread, {"action": "retry", "message": "swordfish", "remember": False}
    )
    assert own["messages"][-1]["content"] == "Opened. I am ann."


def test_a_worker_that_may_not_see_a_thread_does_not_take_it_for_gone(served):
    (thread, question), workspace = asked_by(served, "ann"), served.workspace
    workspace.cancel(thread)
    with pytest.raises(ResumeFailed) as failed:
        resume_answered(graph_for(served, "bob"), workspace)
    assert failed.group_contains(NoSuchQuestion, match="gone, or this caller may not see it")
    assert workspace.inbox.get(question).status == "answered"
    assert resume_answered(graph_for(served, "ann"), workspace)[thread]["judgment"]["status"] == "aborted"


def test_a_worker_for_all_users_clears_the_question_of_a_deleted_thread(served):
    (thread, question), workspace, admin = asked_by(served, "ann"), served.workspace, graph_for(served, "admin")
    admin.sync_client.threads.delete(thread)
    workspace.cancel(thread)
    assert (resume_answered(admin, workspace, any_user=True), workspace.inbox.get(question).status) == ({}, "withdrawn")


def test_a_server_that_does_not_say_who_calls_still_refuses_at_our_step(served):
    (thread, question), workspace = asked_by(served, "ann"), served.workspace
    with pytest.raises(JudgmentError, match="another user"):
        resume(admin := graph_for(served, "strict admin"), workspace, thread, "abort")
    assert [run["status"] for run in admin.sync_client.runs.list(thread)] == ["error", "success"]
    assert resume_answered(graph_for(served, "ann"), workspace)[thread]["judgment"]["answer"]["id"] == question
