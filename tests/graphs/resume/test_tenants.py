"""Each thread goes on with its own runtime context, and never with another tenant's. The models are scripted."""

import pytest
from langgraph.runtime import get_runtime
from langgraph.types import Command

from judgment_graph import ResumeFailed, Verdict
from tests.ways import call, status, thread

TENANTS = ("acme", "globex")


@pytest.fixture(params=["domain", "tenant"])
def key(request):
    """Where a context names its tenant. For `tenant`, the loop needs a function to find it."""
    return request.param


@pytest.fixture
def service(make, workspace, key):
    """Paused on a thread for each tenant. `ran_as` has the context of each attempt after an answer."""
    ran_as = []

    def reply(messages):
        ran_as.extend([get_runtime().context[key]] if messages[-1].text == "Go." else [])
        return "Done."

    def judge(case):
        return any(message.text == "Go." for message in case.messages) or Verdict("blocked", "May I?")

    domain = None if key == "domain" else lambda context: context["tenant"]
    loop = make([reply], judge=judge, workspace=workspace, domain=domain)
    for name in TENANTS:
        call(loop.mode, loop.graph, "invoke", {"goal": "Bill."}, thread(name), context={key: name}, durability="sync")
    loop.ran_as = ran_as
    return loop


def test_a_context_of_another_domain_is_refused_and_context_for_then_serves(service, workspace, key):
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry", "Go.", remember=False)
    with pytest.raises(ResumeFailed) as raised:
        service.resume_answered(context={key: "globex"})
    assert "in the domain 'acme', and the context is for 'globex'" in str(raised.value.failures["acme"])
    assert (list(raised.value.results), service.ran_as) == (["globex"], ["globex"])
    results = service.resume_answered(context_for=lambda request: {key: request.domain})
    assert (status(results["acme"]), service.ran_as) == ("satisfied", ["globex", "acme"])


def test_resume_leaves_the_question_open_for_the_right_context(service, key):
    answer, asked = {"action": "retry", "message": "Go."}, []

    async def context_for(request):
        asked.append((request.thread_id, request.answer.action))
        return {"domain": "not used by a function", key: request.domain}

    with pytest.raises(ValueError, match="context is for 'globex'"):
        service.resume(answer, "acme", context={key: "globex"})
    assert status(service.resume(answer, "acme", context_for=context_for)) == "satisfied"
    assert (asked, service.ran_as) == ([("acme", "retry")], ["acme"])


@pytest.mark.parametrize(("make", "key"), [("goal_loop", "domain")], indirect=True)
def test_a_failing_context_for_costs_only_its_thread(service, workspace):
    for request in workspace.inbox.pending():
        workspace.inbox.answer(request.id, "retry", "Go.", remember=False)
    with pytest.raises(TypeError, match="context_for must be a function"):
        service.resume_answered(context_for={"domain": "acme"})
    with pytest.raises(ValueError, match="not both"):
        service.resume_answered(context={"domain": "acme"}, context_for=dict)
    with pytest.raises(ResumeFailed) as raised:
        service.resume_answered(context_for=lambda request: {"globex": {"domain": "globex"}}[request.domain])
    assert (type(raised.value.failures["acme"]), list(raised.value.results)) == (KeyError, ["globex"])


@pytest.mark.parametrize("make", ["goal_loop", "middleware", "subgraph"], indirect=True)
def test_a_command_is_refused_another_tenants_context_too(service, key):
    def send(tenant):
        answer = Command(resume={"action": "retry", "message": "Go."})
        return call(service.mode, service.graph, "invoke", answer, thread("acme"), context={key: tenant})

    with pytest.raises(ValueError, match="context is for 'globex'"):
        send("globex")
    assert (status(send("acme")), service.ran_as) == ("satisfied", ["acme"])
