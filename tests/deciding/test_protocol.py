"""The judgment protocol. The service is a real server on loopback, with scripted replies."""

import asyncio
import json
from dataclasses import asdict, replace

import pytest

from judgment_graph import JudgmentClient, JudgmentQuery, JudgmentResponse, LLMJudge, LocalJudgmentClient, Policy
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.provider import Reply, send, serving
from tests.ways import is_plain_json, question, quick, scripted_check, shared_rows, status

QUERY = JudgmentQuery("job-1", 2, [{"passed": True}, {"passed": False}], [], ["boom"], 1, 0.5)


@pytest.fixture
def service():
    with serving(lambda handler, reply, _: send(handler, reply.status, reply.text.encode(), reply.headers)) as running:
        yield running


def advice(client, query=QUERY):
    return asyncio.run(client.get_judgment(query))


def test_the_local_rules_match_every_recorded_case():
    rows = shared_rows("cases/decide.jsonl")
    valid = [row for row in rows if row["settings"]["retry_threshold"] <= row["settings"]["proceed_threshold"]]
    for row in valid:
        response = asdict(advice(LocalJudgmentClient(**row["settings"]), JudgmentQuery(**row["query"])))
        response["asks_human"] = response["human_question"] is not None
        assert {key: response[key] for key in row["expected"]} == row["expected"], row
    assert (len(rows), len(valid)) == (293, 273)


@pytest.mark.parametrize(
    ("confidence", "retries", "passed", "expected"),
    [
        (0.7, 9, False, ("proceed", None)),
        (0.5, 3, True, ("completion", None)),
        (0.0, 3, False, ("escalate", "medium")),
        (0.4, 2, False, ("retry", None)),
        (0.3, 0, False, ("escalate", "low")),
        (0.1, 0, False, ("escalate", "high")),
    ],
)
def test_each_local_rule(confidence, retries, passed, expected):
    query = replace(QUERY, confidence=confidence, retry_count=retries, validation_results=[{"passed": passed}])
    response = advice(LocalJudgmentClient(), query)
    assert (response.recommended_action, response.escalation_urgency) == expected


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: LocalJudgmentClient(0.3, 0.6), "retry_threshold 0.6 is above"),
        (lambda: LocalJudgmentClient(float("nan")), "proceed_threshold"),
        (lambda: LocalJudgmentClient(max_retries=-1), "max_retries"),
        (lambda: replace(QUERY, confidence=float("nan")), "confidence"),
        (lambda: replace(QUERY, retry_count=-1), "retry_count"),
        (lambda: replace(QUERY, validation_results=[True]), "validation_results"),
        (lambda: JudgmentClient("localhost"), "endpoint"),
        (lambda: JudgmentClient("http://127.0.0.1", timeout=0), "timeout"),
        (lambda: JudgmentClient("http://127.0.0.1", headers={"Authorization": "secret\n"}), "'Authorization'"),
        (lambda: Policy(advisor="local"), "get_judgment"),
    ],
)
def test_bad_settings_and_queries_are_refused(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()


def test_the_client_matches_every_recorded_reply_and_fixes_the_flawed_ones(service, closed_port):
    fallback = {"recommended_action": "retry", "confidence": 0.3, "fallback": True}
    fixes = {
        "confidence_nan": {"confidence": 0.5},
        "reasoning_null": {"reasoning": "No reasoning was given."},
        "modifications_not_strings": {"prompt_modifications": ["ok"]},
        "list_urgency": {"recommended_action": "abort", "confidence": 0.9, "fallback": False},
        "body_array": fallback,
        "body_null": fallback,
    }
    rows, problems = shared_rows("cases/remote.jsonl"), set()
    assert set(fixes) == {row["name"] for row in rows if "known_flaw" in row}
    for row in rows:
        trouble = row.get("transport_error")
        service.replies = [Reply(row["body"] or "", status=row["status"] or 200, delay=60 if trouble else 0)]
        client = JudgmentClient(
            closed_port if trouble == "ConnectError" else service.url, timeout=0.5 if trouble else 30
        )
        response = asdict(advice(client))
        expected = row["expected"] | fixes.get(row["name"], {})
        expected = {
            key: value for key, value in expected.items() if key != "raises" and (key, value) != ("reasoning", None)
        }
        assert {key: response[key] for key in expected} == expected, row["name"]
        problems |= {row["name"]} if response["problem"] else set()
    assert problems == {"unknown_action", "upper_case_action", "status_302", "status_401"}


def test_the_route_the_body_and_the_headers(service):
    async def main():
        async with JudgmentClient(f"{service.url}//", headers={"Authorization": "Bearer abc"}) as client:
            await client.get_judgment(QUERY)
        await client.close()
        return await client.get_judgment(QUERY)

    service.replies = [Reply('{"recommended_action": "abort"}')]
    assert asyncio.run(main()).recommended_action == "abort"
    assert (service.paths, service.requests) == (["/api/marianne/judgment"] * 2, [asdict(QUERY)] * 2)
    assert service.request_headers[0]["Authorization"] == "Bearer abc"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(json.dumps({"reasoning": "x" * 1_000_000})), "over 1,000,000 bytes"),
        (Reply("[" * 100_000), "RecursionError"),
        (Reply("{}", headers={"Content-Encoding": "gzip"}), "DecodingError"),
        (Reply("{}", headers={"Content-Length": 99}), "RemoteProtocolError"),
        (Reply(status=307, headers={"Location": "/elsewhere"}), "HTTP 307"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_is_a_marked_fallback(service, reply, cause):
    service.replies = [reply]
    response = advice(JudgmentClient(service.url))
    assert (response.recommended_action, response.confidence, response.fallback) == ("retry", 0.3, True)
    assert (cause in response.reasoning, len(service.requests)) == (True, 1)


def test_a_reply_that_drips_for_ever_runs_out_of_time():
    def drip(handler, reply, request):
        send(handler, 200, b"", {"Content-Length": 10**6})
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b" ")

    with serving(drip) as service:
        service.replies = [Reply()]
        assert "timed out" in advice(JudgmentClient(service.url, timeout=0.3)).reasoning


def test_a_query_that_is_not_json_is_a_permanent_problem(service):
    response = advice(JudgmentClient(service.url), replace(QUERY, validation_results=[{"at": object()}]))
    assert (response.fallback, "not JSON" in response.problem, service.requests) == (True, True, [])


def test_an_outage_can_fall_back_to_the_local_rules(closed_port):
    client = JudgmentClient(closed_port, fallback=LocalJudgmentClient())
    response = advice(client, replace(QUERY, retry_count=3))
    assert (response.recommended_action, response.fallback, response.problem) == ("completion", True, None)


class Advising:
    def __init__(self, action="retry", **fields):
        self.queries, self.response = [], JudgmentResponse(action, 0.9, "Because.", **fields)

    async def get_judgment(self, query):
        self.queries.append(query)
        return self.response


def test_the_query_is_built_from_the_loops_state(make):
    advisor = Advising()
    judge = LLMJudge(
        ScriptedModel([{"status": "unmet", "criteria": [{"met": True}, {"met": False, "reason": "No B."}]}])
    )
    checks = [scripted_check(True, name="lint"), scripted_check(True, (False, "2 failed"), True)]
    script = ["Done.", ConnectionError("reset"), "Done."]
    loop = make(script, checks=checks, judge=judge, policy=quick(max_attempts=3, advisor=advisor))
    loop.start(criteria=["A.", "B."], messages=[("user", "Hi")])
    first, second, third = advisor.queries
    assert (first.job_id, first.sheet_num, first.retry_count, first.confidence) == ("t1", 1, 0, 0.75)
    assert first.validation_results[-1] == {
        "passed": False,
        "rule_type": "criterion",
        "description": "B.",
        "failure_reason": "No B.",
    }
    assert (second.confidence, third.confidence, third.retry_count) == (0, 0.25, 2)
    assert [entry["success"] for entry in third.execution_history] == [True, False, True]
    assert "ConnectionError: reset" in third.error_patterns
    assert is_plain_json(asdict(third))
    loop.start("Next.", criteria=["A.", "B."])
    assert (advisor.queries[3].sheet_num, advisor.queries[3].retry_count) == (1 if loop.way == "subgraph" else 2, 0)


@pytest.mark.parametrize("action", ["proceed", "retry", "completion"])
def test_no_advice_passes_a_failed_check_or_outlasts_a_budget(make, action):
    policy = Policy(max_attempts=2, ask_human=False, advisor=Advising(action))
    judgment = make(checks=[scripted_check(False)], policy=policy).start()["judgment"]
    assert judgment["status"] == "exhausted"
    assert [entry["action"] for entry in judgment["history"]] == [action.replace("proceed", "retry"), "escalate"]


def test_advice_from_a_service_reaches_the_agent_and_its_patterns_are_kept(make, service):
    service.replies = [
        Reply(json.dumps({"prompt_modifications": ["Add tests."], "patterns_learned": ["flaky", "flaky"]}))
    ]
    loop = make(judge=ScriptedJudge([False, False, True]), policy=Policy(advisor=JudgmentClient(service.url)))
    judgment = loop.start()["judgment"]
    assert (judgment["status"], judgment["patterns_learned"], len(service.requests)) == ("satisfied", ["flaky"], 2)
    assert "- Add tests." in loop.last_told()


def test_an_advisors_question_and_urgency_reach_the_person(make):
    advisor = Advising("escalate", human_question="Ship it anyway?", escalation_urgency="low")
    asked = question(make(checks=[scripted_check(False)], policy=Policy(advisor=advisor)).start())
    assert (asked["urgency"], asked["attempts"], "Ship it anyway?" in asked["reason"]) == ("low", 1, True)
    assert (
        status(make(checks=[scripted_check(False)], policy=Policy(advisor=advisor, ask_human=False)).start())
        == "blocked"
    )


def test_an_advisor_can_abort_and_the_local_rules_can_advise(make):
    judgment = make(judge=ScriptedJudge([False]), policy=Policy(advisor=Advising("abort"))).start()["judgment"]
    assert (judgment["status"], judgment["reason"]) == ("aborted", "The advisor stopped the goal: Because.")
    loop = make(checks=[scripted_check(False)], policy=Policy(advisor=LocalJudgmentClient()))
    assert question(loop.start())["urgency"] == "high"
    assert loop.paused_judgment["patterns_learned"] == ["low_confidence_escalation"]


@pytest.mark.parametrize("trouble", ["raises", "hangs", "nonsense", "outage"])
def test_when_the_advisor_fails_the_policy_decides_alone(make, trouble, closed_port):
    class Broken:
        async def get_judgment(self, query):
            await asyncio.sleep(30 if trouble == "hangs" else 0)
            return "proceed" if trouble == "nonsense" else 1 / 0

    advisor = JudgmentClient(closed_port) if trouble == "outage" else Broken()
    policy = Policy(advisor=advisor, advisor_timeout=0.05 if trouble == "hangs" else 30)
    loop = make(checks=[scripted_check(True, name="lint"), scripted_check(False, True)], policy=policy)
    events = loop.stream({"goal": "Go."}, "custom")
    assert [event["fallback"] for event in events if event["event"] == "advice"] == [True]
    assert [event["action"] for event in events if event["event"] == "decision"] == ["completion", "proceed"]
