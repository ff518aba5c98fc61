"""What differs between providers' clients: errors, retries and options. Each is real, against a loopback server."""

import json
import os

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model

from judgment_graph import LLMJudge, goal_loop
from judgment_graph._util import effects
from judgment_graph.llm.errors import classify
from judgment_graph.prompts import Prompts
from judgment_graph.refining.proposing import Proposers
from judgment_graph.refining.settings import Settings
from tests.llm.test_providers import CASE, GOOD
from tests.provider import Reply
from tests.ways import call, quick

OPENAI, CLAUDE, OLLAMA = "openai:gpt-4o-mini", "anthropic:claude-haiku-4-5", "ollama:qwen3"
GEMINI, BEDROCK = "google_genai:gemini-2.5-flash", "bedrock_converse:amazon.nova-pro-v1:0"
LONG_CASE = {"goal": "Go.", "messages": [("ai", f"{n} " + "word " * 40) for n in range(20)]}
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture
def reach(server, monkeypatch):
    """The options that point a named model at the server, with dummy credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GEMINI_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)

    def options(name):
        if "amazon." in name:
            pytest.importorskip("langchain_aws")
            keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
            return {"endpoint_url": server.url, "region_name": "us-east-1", **keys}
        if name == OLLAMA:
            pytest.importorskip("langchain_ollama")
            return {"base_url": server.url}
        if name == GEMINI:
            pytest.importorskip("langchain_google_genai")
        return {"base_url": server.url, "api_key": "test"}

    return options


@pytest.fixture
def built(reach):
    def build(name, **options):
        once = {} if name == OLLAMA else {"max_retries": int(name == GEMINI)}
        return init_chat_model(name, **reach(name), **once, **options)

    return build


@pytest.fixture(params=["named", "built"])
def judge_of(request, reach, built):
    def judge(name, **options):
        if request.param == "named":
            return LLMJudge(name, model_options=reach(name) | options, backoff_seconds=0)
        return LLMJudge(built(name), model_options=options, backoff_seconds=0)

    return judge


def openai_error(status, message, **more):
    return Reply(status=status, error={"error": {"message": message, **more}})


def gemini_error(status, name, message="No.", details=()):
    return Reply(
        status=status, error={"error": {"code": status, "status": name, "message": message, "details": details}}
    )


def bedrock_error(status, name, message="No.", **headers):
    return Reply(status=status, error={"message": message}, headers={"x-amzn-ErrorType": name, **headers})


NO_QUOTA = "You exceeded your current quota, please check your plan and billing details."
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}


@pytest.mark.parametrize(
    ("name", "reply", "kind", "retry_after"),
    [
        (OPENAI, openai_error(429, NO_QUOTA, code="insufficient_quota"), "permanent", None),
        (OPENAI, openai_error(429, NO_QUOTA, type="insufficient_quota"), "permanent", None),
        (OPENAI, openai_error(429, "Slow down.", code="rate_limit_exceeded"), "rate_limited", None),
        (GEMINI, gemini_error(400, "INVALID_ARGUMENT"), "permanent", None),
        (GEMINI, gemini_error(403, "PERMISSION_DENIED"), "permanent", None),
        (GEMINI, gemini_error(429, "RESOURCE_EXHAUSTED", NO_QUOTA, [RETRY_INFO]), "rate_limited", 37),
        (GEMINI, gemini_error(503, "UNAVAILABLE"), "transient", None),
        (BEDROCK, bedrock_error(400, "ValidationException"), "permanent", None),
        (BEDROCK, bedrock_error(403, "AccessDeniedException"), "permanent", None),
        (BEDROCK, bedrock_error(429, "ModelNotReadyException", **{"Retry-After": "7"}), "rate_limited", 7),
        (BEDROCK, bedrock_error(400, "ThrottlingException"), "rate_limited", None),
        (BEDROCK, bedrock_error(503, "ServiceUnavailableException"), "transient", None),
        (OLLAMA, Reply(status=404, error={"error": "model not found"}), "permanent", None),
    ],
)
def test_an_error_is_sorted_by_its_status_and_code(built, server, mode, name, reply, kind, retry_after):
    server.replies, model = [reply], built(name)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        call(mode, model, "invoke", "Hi")
    sorted_as = classify(raised.value)
    assert (sorted_as["kind"], sorted_as["retry_after"], len(server.requests)) == (kind, retry_after, 1)


def test_an_account_with_no_credit_ends_the_goal_at_one_request(built, server):
    server.replies = [openai_error(429, NO_QUOTA, code="insufficient_quota")]
    loop = goal_loop(create_agent(built(OPENAI)), judge=lambda case: True, policy=quick())
    assert (loop.invoke({"goal": "Go."})["judgment"]["status"], len(server.requests)) == ("aborted", 1)


@pytest.mark.parametrize("name", [OPENAI, CLAUDE, GEMINI, BEDROCK])
def test_a_verdict_is_priced_and_a_refusal_is_not_repeated(built, server, name):
    server.replies = [GOOD, Reply("No.", finish="refusal")]
    judge = LLMJudge(built(name))
    verdict = judge.invoke(CASE)
    assert (verdict.status, verdict.usage["total_tokens"]) == ("met", 100)
    assert 0 < verdict.usage["cost"] < 0.001
    assert ("refused" in judge.invoke(CASE).reason, len(server.requests)) == (True, 2)


@pytest.mark.parametrize(
    ("name", "reply"),
    [(GEMINI, gemini_error(400, "INVALID_ARGUMENT")), (BEDROCK, bedrock_error(400, "ValidationException"))],
)
def test_a_refused_schema_is_asked_for_as_text(built, server, name, reply):
    server.replies = [reply, GOOD]
    assert LLMJudge(built(name)).invoke(CASE).status == "met"
    assert [
        '"maxItems"' in json.dumps(request) or '"toolSpec"' in json.dumps(request) for request in server.requests
    ] == [True, False]


@pytest.mark.parametrize(
    "name", [GEMINI, BEDROCK, OLLAMA, "bedrock:amazon.nova-pro-v1:0", "gpt-4o-mini", "claude-haiku-4-5"]
)
def test_a_named_model_gets_three_requests_in_an_outage(reach, server, name):
    server.replies = [Reply(status=503)]
    assert LLMJudge(name, model_options=reach(name), backoff_seconds=0).invoke(CASE).status == "error"
    assert len(server.requests) == 3


def test_retries_that_the_user_asks_for_are_kept(reach, server):
    server.replies = [Reply(status=503, headers={"retry-after-ms": "1"})]
    LLMJudge("gpt-4o-mini", model_options=reach(OPENAI) | {"max_retries": 1}, backoff_seconds=0).invoke(CASE)
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (OPENAI, openai_error(400, "Too much.", code="context_length_exceeded")),
        (OPENAI, openai_error(400, "The prompt (length 5000) is longer than the maximum model length of 2048.")),
        (OPENAI, Reply(status=400, error={"object": "error", "message": "The maximum context length is 2048 tokens."})),
        (OPENAI, openai_error(400, "Too much.", type="exceed_context_size_error", code=400)),
        (OPENAI, openai_error(500, "Context size has been exceeded.")),
        (OPENAI, openai_error(429, "Request too large for gpt-4o on tokens per min.")),
        (OPENAI, Reply(status=413)),
        (GEMINI, gemini_error(400, "INVALID_ARGUMENT", "The input exceeds the maximum number of tokens allowed.")),
        (BEDROCK, bedrock_error(400, "ValidationException", "Input is too long for requested model.")),
        (OLLAMA, Reply(status=400, error={"error": "the input length exceeds the context length"})),
    ],
)
def test_a_request_that_is_too_long_gets_shorter_even_if_it_was_within_budget(built, server, name, reply):
    server.replies = [reply, GOOD]
    assert LLMJudge(built(name), max_evidence_chars=100_000).invoke(LONG_CASE).status == "met"
    first, second = (json.dumps(request).count("word") for request in server.requests)
    assert second < 0.75 * first


def test_a_request_that_cannot_get_shorter_is_not_sent_again(built, server):
    server.replies = [openai_error(400, "Too much.", code="context_length_exceeded")]
    assert ("too long" in LLMJudge(built(OPENAI)).invoke(CASE).reason, len(server.requests)) == (True, 1)


def test_a_rate_limit_on_tokens_keeps_the_evidence(built, server):
    server.replies = [gemini_error(429, "RESOURCE_EXHAUSTED", "The token limit for this minute is used up."), GOOD]
    assert LLMJudge(built(GEMINI), backoff_seconds=0).invoke(LONG_CASE).status == "met"
    assert server.requests[0] == server.requests[1]


CAPS = {
    OPENAI: lambda request: request["max_completion_tokens"],
    CLAUDE: lambda request: request["max_tokens"],
    GEMINI: lambda request: request["generationConfig"]["maxOutputTokens"],
    BEDROCK: lambda request: request["inferenceConfig"]["maxTokens"],
    OLLAMA: lambda request: request["options"]["num_predict"],
}


@pytest.mark.parametrize("name", CAPS)
def test_the_advice_to_raise_max_tokens_works(judge_of, server, name):
    server.replies = [lambda request: GOOD if CAPS[name](request) == 900 else Reply('{"rea', finish="length")]
    assert "Raise max_tokens" in judge_of(name, max_tokens=5).invoke(CASE).reason
    assert judge_of(name, max_tokens=900).invoke(CASE).status == "met"


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda model: model.with_retry(),
        lambda model: model.with_config(tags=["judge"]),
        lambda model: model.with_fallbacks([model]),
    ],
)
def test_options_reach_a_wrapped_model_and_leave_the_users_own_alone(built, server, wrapped):
    server.replies, model = [GOOD], built(OLLAMA, num_predict=5)
    assert LLMJudge(wrapped(model), model_options={"max_tokens": 900, "temperature": 0}).invoke(CASE).status == "met"
    assert (server.requests[0]["options"], model.num_predict) == ({"num_predict": 900, "temperature": 0}, 5)


def test_an_option_that_the_client_refuses_is_an_error_at_once(built):
    with pytest.raises(ValueError, match=r"refuses the model_options temperature: .*range"):
        LLMJudge(built(GEMINI), model_options={"temperature": 7})


def test_a_client_with_a_constructor_of_its_own_takes_options(built, server):
    class Ours(type(built(OPENAI))):
        def __init__(self):
            super().__init__(model="gpt-4o-mini", base_url=server.url, api_key="test")

    server.replies = [GOOD]
    LLMJudge(Ours(), model_options={"temperature": 0.5}).invoke(CASE)
    assert server.requests[0]["temperature"] == 0.5


EDIT = {"file": "prompt.md", "op": "append", "before": "", "after": "Be brief.", "addresses": []}


def without_temperature(good):
    refusal = openai_error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return lambda request: refusal if "temperature" in request else good


@pytest.mark.parametrize(
    ("name", "options", "requests"),
    [
        ("openai:gpt-5", {}, 1),
        ("openai:o4-mini", {}, 1),
        (OPENAI, {"profile": {"temperature": False}}, 1),
        (CLAUDE, {"thinking": THINKING}, 1),
        ("openai:a-deployment-of-ours", {}, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:.*structured output")
def test_a_proposer_that_takes_no_temperature_proposes(built, server, name, options, requests):
    server.replies = [without_temperature(Reply(json.dumps({"rationale": "Shorter.", "edits": [EDIT]})))]
    [(candidate, _)] = effects.run(
        Proposers(built(name, **options), Settings(agent_id="support"), Prompts(None)).ask("Propose.")
    )
    assert (candidate["edits"][0]["after"], len(server.requests)) == ("Be brief.", requests)


@pytest.mark.parametrize(("name", "requests"), [("openai:o4-mini", 1), ("openai:a-deployment-of-ours", 2)])
def test_a_judge_that_takes_no_temperature_judges(judge_of, server, name, requests):
    server.replies = [without_temperature(GOOD)]
    assert (judge_of(name, temperature=0).invoke(CASE).status, len(server.requests)) == ("met", requests)
    assert "response_format" in server.requests[-1]


def test_a_reply_cut_by_the_cap_counts_as_the_provider_reports(built, server, mode):
    server.replies = [Reply("", finish="length")]
    usage = call(mode, LLMJudge(built(OPENAI)), "invoke", CASE).usage
    assert (usage["total_tokens"], usage["estimated_calls"], usage["cost"] > 0) == (200, 0, True)


def test_a_timeout_in_the_options_reaches_a_built_client(built, server):
    server.replies = [Reply(GOOD.text, delay=60)]
    judge = LLMJudge(built(OPENAI), model_options={"timeout": 0.05}, backoff_seconds=0, timeout=50)
    assert "timeout of its model client" in judge.invoke(CASE).reason
