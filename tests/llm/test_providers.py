"""The real OpenAI and Anthropic clients, against a loopback server with scripted replies."""

import json

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from judgment_graph import LLMJudge, goal_loop
from tests.provider import Reply
from tests.ways import call, quick

GOOD = Reply('{"deny_evidence": [], "affirm_evidence": ["`41 passed`"], "reason": "Tests pass.", "status": "met"}')
CASE = {"goal": "Make the tests pass.", "messages": [("ai", "41 passed")]}


@pytest.fixture(params=["openai", "anthropic"])
def client(request, server):
    def build(**options):
        if request.param == "openai":
            return ChatOpenAI(
                model="gpt-4o-mini", base_url=f"{server.url}/v1", api_key="test", max_retries=0, **options
            )
        return ChatAnthropic(model="claude-haiku-4-5", base_url=server.url, api_key="test", max_retries=0, **options)

    return build


@pytest.fixture
def verdict_on(client, server, mode):
    def judge(*replies, case=CASE, client_options=(), **options):
        server.replies = list(replies)
        return call(
            mode, LLMJudge(client(**dict(client_options)), **{"backoff_seconds": 0.01, **options}), "invoke", case
        )

    return judge


def is_native(request):
    return "response_format" in request or "tools" in request


def test_a_good_reply_takes_one_native_call(verdict_on, server):
    verdict = verdict_on(GOOD, model_options={"temperature": 0.25})
    assert (verdict.status, verdict.affirm_evidence, verdict.usage["total_tokens"]) == ("met", ["`41 passed`"], 100)
    [request] = server.requests
    assert (is_native(request), request["temperature"]) == (True, 0.25)
    schema = json.dumps(request.get("response_format") or request["tools"])
    assert schema.index("deny_evidence") < schema.index("affirm_evidence") < schema.index("status")


def test_a_provider_that_answers_in_prose_is_still_read(verdict_on):
    assert verdict_on(Reply(f"Here you are:\n```json\n{GOOD.text}\n```", prose=True))


def test_a_bad_reply_gets_a_repair_request_that_says_what_was_wrong(verdict_on, server):
    verdict = verdict_on(Reply('{"satisfied": "true"}'), GOOD)
    assert (verdict.status, verdict.usage["total_tokens"]) == ("met", 200)
    assert "must be true or false" in json.dumps(server.requests[1]["messages"][-1])


def test_a_provider_that_ignores_the_schema_is_asked_once_more(verdict_on, server):
    verdict = verdict_on(Reply('{"grade": "good"}'))
    assert (verdict.status, len(server.requests)) == ("error", 2)
    assert "unparseable" in verdict.reason


@pytest.mark.parametrize("text", ['{"satisfied": true, "reason": "Tests pa', '{"satisfied": true}'])
def test_a_reply_cut_by_the_token_cap_is_no_verdict(verdict_on, text):
    verdict = verdict_on(Reply(text, finish="length"))
    assert verdict.status == "error"
    assert "token cap" in verdict.reason
    assert verdict.usage["total_tokens"] > 0


def test_a_refusal_is_named_and_not_repeated(verdict_on, server):
    verdict = verdict_on(Reply("I will not.", finish="refusal"))
    assert (verdict.status, len(server.requests)) == ("error", 1)
    assert "refused" in verdict.reason


def test_retry_after_is_respected(verdict_on, server):
    assert verdict_on(Reply(status=429, headers={"Retry-After": "0.2"}), GOOD)
    assert server.times[1] - server.times[0] >= 0.2


def test_a_retry_after_beyond_the_limit_is_not_waited_for(verdict_on, server):
    verdict = verdict_on(Reply(status=429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}))
    assert (verdict.status, len(server.requests)) == ("error", 1)
    assert "Retry-After" in verdict.reason


@pytest.mark.parametrize(("status", "calls"), [(429, 3), (500, 3), (529, 3), (401, 1), (403, 1), (404, 1)])
def test_outages_get_three_calls_and_a_bad_key_gets_one(verdict_on, server, status, calls):
    verdict = verdict_on(Reply(status=status))
    assert (verdict.status, verdict.cause.status_code, len(server.requests)) == ("error", status, calls)


@pytest.mark.parametrize("options", [{"timeout": 0.05}, {"client_options": {"timeout": 0.05}}], ids=["ours", "client"])
def test_a_timeout_is_named_with_its_setting(verdict_on, options):
    verdict = verdict_on(Reply(GOOD.text, delay=60), **options)
    assert verdict.status == "error"
    assert "timed out" in verdict.reason
    assert "Raise the timeout" in verdict.reason


def test_a_client_with_no_timeout_gets_ours_and_one_with_its_own_keeps_it(verdict_on, monkeypatch):
    monkeypatch.setattr("judgment_graph.llm.models.DEFAULT_TIMEOUT", 0.05)
    assert "timed out after 0.05 s" in verdict_on(Reply(GOOD.text, delay=60)).reason
    assert verdict_on(Reply(GOOD.text, delay=0.1), client_options={"timeout": 60})


def test_a_server_that_rejects_structured_output_is_asked_for_text(verdict_on, server):
    assert verdict_on(Reply("unknown field", status=400), GOOD)
    assert [is_native(request) for request in server.requests] == [True, False]


def test_a_small_context_gets_less_evidence(verdict_on, server):
    overflow = Reply("prompt is too long: context_length_exceeded", status=400)
    assert verdict_on(overflow, overflow, GOOD, case={"goal": "Go.", "messages": [("ai", "word " * 99)] * 900})
    sizes = [len(json.dumps(request["messages"][-1])) for request in server.requests]
    assert sizes[0] > 1.5 * sizes[1] > 3 * sizes[2]


def test_an_agents_client_errors_are_sorted(client, server, mode):
    server.replies = [Reply(status=429, headers={"Retry-After": "0"}), Reply(status=500), Reply(status=401)]
    loop = goal_loop(create_agent(client()), judge=lambda case: True, policy=quick())
    judgment = call(mode, loop, "invoke", {"goal": "Go.", "messages": [("user", "Hi")]})["judgment"]
    assert [entry["status"] for entry in judgment["history"]] == ["rate_limited", "agent_error", "agent_error"]
    assert (judgment["status"], judgment["attempts"]) == ("aborted", 2)
    assert not any("judgment" in message for message in server.requests[-1]["messages"])


def test_a_model_named_by_string_makes_no_retries_of_its_own(server):
    server.replies = [Reply(status=500)]
    assert LLMJudge("openai:gpt-4o-mini", backoff_seconds=0).invoke(CASE).status == "error"
    assert len(server.requests) == 3
