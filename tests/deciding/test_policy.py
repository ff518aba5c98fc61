import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.exceptions import ContextOverflowError, ModelRateLimitError

from judgment_graph import CriterionResult, Panel, Policy, Verdict
from judgment_graph._util.text import clip
from judgment_graph.deciding import transitions
from judgment_graph.deciding.stall import signature, signature_of
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.judging.verifier import verdict_of_checks
from judgment_graph.llm.errors import classify
from judgment_graph.llm.usage import tokens
from tests.ways import HttpError


def play(policy, outcomes):
    """The decisions on these verdicts and errors, up to the one that stops the loop, and the last judgment."""
    judgment = transitions.started(id="g", number=1, name="n", domain="d", goal="Go.", criteria=[], now=0)
    decisions = []
    for outcome in outcomes:
        error = classify(outcome) if isinstance(outcome, Exception) else None
        judgment = transitions.worked(judgment, tokens(), 0, error)
        judgment = transitions.failed(judgment, error) if error else transitions.judged(judgment, outcome)
        before = copy.deepcopy(judgment)
        decisions.append(policy.decide(judgment))
        assert (policy.decide(judgment), judgment) == (decisions[-1], before)
        judgment = transitions.decided(judgment, decisions[-1], policy, reply_id=None, question_id=None, now=0)
        if judgment["status"] != "active":
            break
    return decisions, judgment


def checked(*passed):
    checks = [CheckResult(f"c{n}", "passed" if ok else "failed") for n, ok in enumerate(passed)]
    return Verdict(verdict_of_checks(checks).status, checks=checks)


def test_work_is_retried_at_once_and_errors_back_off():
    outcomes = [ConnectionError("a"), ConnectionError("b"), checked(False), ConnectionError("c"), HttpError(429)]
    decisions, _ = play(Policy(max_attempts=9), [*outcomes, HttpError(429, 7), HttpError(503, 45)])
    assert [decision.wait for decision in decisions] == [10, 20, 0, 10, 60, 7, 45]


def test_a_wait_that_would_break_a_limit_is_not_started():
    for policy in (Policy(max_seconds=30), Policy(max_wait_seconds=30)):
        [decision], judgment = play(policy, [HttpError(429, 31)])
        assert (decision.action, decision.wait, judgment["status"]) == ("escalate", 0, "exhausted")


def test_urgency_follows_the_result_and_not_the_number_of_tries():
    for passed, urgency in (((False, False), "high"), ((True, False), "medium")):
        decisions, _ = play(Policy(max_attempts=2), [checked(*passed)] * 2)
        assert decisions[-1].urgency == urgency


def test_two_failures_that_alternate_are_a_stall():
    decisions, _ = play(Policy(max_attempts=20), [checked(True, False), checked(False, True)] * 10)
    assert (len(decisions), decisions[-1].cause) == (5, "stalled")


@pytest.mark.parametrize(("stall_after", "turns"), [(2, 2), (12, 12), (None, 20)])
def test_the_stall_threshold_can_be_set(stall_after, turns):
    assert len(play(Policy(max_attempts=20, stall_after=stall_after), [checked(False)] * 30)[0]) == turns


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("==== 1 failed in 0.52s ====", "=== 1 failed in 61.03s ==="),
        ("took 12 ms", "took 1340 ms"),
        ("2026-03-01T09:15:02.123Z boom", "2026-03-02T10:00:59.9Z boom"),
        ("<Job at 0x7f3a2c> died", "<Job at 0x55e1b0aa> died"),
        ("request 550e8400-e29b-41d4-a716-446655440000 failed", "request 6ba7b810-9dad-11d1-80b4-00c04fd430c8 failed"),
        ("commit 3fa85f6 is bad", "commit 91b2c7e is bad"),
        ("run id=41 pid 2211 req_8Hs72kLq90", "run id=42 pid 987 req_Zx81m3Tt5b"),
        ("/tmp/pytest-of-me/pytest-7/t0/out.txt is empty", "/tmp/pytest-of-me/pytest-12/t0/out.txt is empty"),
        ("refused by 127.0.0.1:40123", "refused by 127.0.0.1:5121"),
        ("duration_ms: 45.2", "duration_ms: 103.77"),
        (clip("ok in 1s\n" * 3000, 12_000), clip("ok in 10.5s\n" * 3000, 12_000)),
    ],
    ids=lambda text: text[:20],
)
def test_noise_does_not_make_a_failure_new(first, second):
    assert signature(first) == signature(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("3 failed in 0.5s", "2 failed in 0.5s"),
        ("FAILED test_case1", "FAILED test_case2"),
        ("assert 3 == 5", "assert 4 == 5"),
        ("coverage is 71.5%", "coverage is 78.0%"),
        ("app.py:12:5 E501", "app.py:40:1 E501"),
        ("/tmp/work/a.py is empty", "/tmp/work/b.py is empty"),
    ],
)
def test_a_real_change_does(first, second):
    assert signature(first) != signature(second)


def test_a_reworded_complaint_about_the_same_criterion_is_the_same_failure():
    def about(reason, met=(False, True)):
        return signature_of(Verdict("unmet", reason, criteria=[CriterionResult("c", value) for value in met]))

    assert about("No outlook.") == about("The outlook is missing.") != about("No outlook.", (False, False))
    assert about("5 pages are missing.") != about("2 pages are missing.")


def caused_by(cause):
    error = RuntimeError("the agent failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ModelRateLimitError(), "rate_limited"),
        (caused_by(HttpError(429)), "rate_limited"),
        (RuntimeError("Rate limit reached"), "rate_limited"),
        (ModelRateLimitError("insufficient_quota"), "permanent"),
        (HttpError(403), "permanent"),
        (ExceptionGroup("tasks", [HttpError(400)]), "permanent"),
        (ContextOverflowError(), "permanent"),
        (RuntimeError("Invalid API key"), "permanent"),
        (FileNotFoundError("src/rate_limit.py"), "transient"),
        (ValueError("no such section: authentication.md"), "transient"),
        (KeyError("api_key"), "transient"),
        (HttpError(408), "transient"),
        (ConnectionError("the authentication server is down"), "transient"),
        (ValueError("row 401 has 429 columns"), "transient"),
    ],
    ids=repr,
)
def test_errors_are_sorted(error, kind):
    assert classify(error)["kind"] == kind


@pytest.mark.parametrize(
    "name", ["max_attempts", "stall_after", "max_tokens", "max_seconds", "max_wait_seconds", "max_waits"]
)
@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "3", True])
def test_a_misread_limit_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        Policy(**{name: value})


@pytest.mark.parametrize(
    "options", [{"max_attempts": None}, {"ask_human": "no"}, {"confirm_done": True, "ask_human": False}]
)
def test_other_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Policy(**options)


OUTCOMES = st.sampled_from(
    [*map(Verdict, ("met", "unmet", "waiting", "waiting")), checked(True, False), HttpError(429, 0), HttpError(500)]
)


@given(st.lists(OUTCOMES, min_size=1, max_size=8), st.integers(1, 5), st.none() | st.integers(1, 4), st.integers(1, 3))
def test_every_run_ends_within_its_limits_and_only_met_satisfies(pattern, max_attempts, stall_after, max_waits):
    outcomes = pattern * 30
    policy = Policy(max_attempts=max_attempts, stall_after=stall_after, max_waits=max_waits, backoff_seconds=0)
    decisions, judgment = play(policy, outcomes)
    assert judgment["status"] != "active"
    assert judgment["attempts"] <= max_attempts
    assert len(decisions) <= max_attempts * (max_waits + 1)
    assert (judgment["status"] == "satisfied") == (outcomes[len(decisions) - 1] == Verdict("met"))


def test_audits_come_at_about_their_rate_and_only_for_panels():
    def audited(goal_id, verdict):
        judgment = transitions.started(id=goal_id, number=1, name="n", domain="d", goal="Go.", criteria=[], now=0)
        return Policy(audit_rate=0.1).decide(transitions.judged(judgment, verdict), can_ask=True).cause == "audit"

    by_panel = Panel([lambda case: True]).invoke("Go.")
    assert 70 < sum(audited(str(number), by_panel) for number in range(1000)) < 130
    assert not any(audited(str(number), Verdict("met")) for number in range(100))
