"""Telling a provider's refusal from an agent's other words. The wording is that of real agents against a mock."""

from datetime import UTC, datetime

import pytest

from judgment_graph.agents.failures import failure_in_output, failure_in_reply, seconds_to_reset

GEMINI = "    at async main (file:///g.js:1:5) {\n  status: 429\n}\nAn unexpected critical error occurred: "
CODEX = "user\nMend it. Last time 2 failed\nwarning: no bubblewrap\nERROR: "
AIDER = "litellm.RateLimitError: RateLimitError: OpenAIException - The usage limit has \nbeen reached\n"
AIDER += "The API provider has rate limited you. Try again later or check your quotas.\n"
NOW = datetime(2026, 12, 29, 20, 0, tzinfo=UTC).timestamp()
HOUR = 3600


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize(
    ("output", "code", "kind"),
    [
        ("API Error: Request rejected (429) · You have reached your usage limit", 1, "rate_limited"),
        ("You've hit your limit · resets 1pm", 1, "rate_limited"),
        ("Invalid API key · Fix external API key", 1, "permanent"),
        ("Not logged in · Please run /login", 1, "permanent"),
        ("API Error: 529 Overloaded. This is a server-side issue, usually temporary", 1, "transient"),
        (f"{CODEX}You’ve hit your usage limit. Upgrade to Pro or try again at 10:53 PM.", 1, "rate_limited"),
        (f"{CODEX}unexpected status 401 Unauthorized: Incorrect API key provided", 1, "permanent"),
        (f"{CODEX}Selected model is at capacity. Please try a different model.", 1, "transient"),
        (f"{GEMINI}You have exhausted your daily quota on this model. (Status: 429)", 1, "rate_limited"),
        (f"{GEMINI}API key not valid. Please pass a valid API key. (Status: 400)", 1, "permanent"),
        (f"{GEMINI}The model is overloaded. (Status: 503)", 1, "transient"),
        (f"{AIDER}Retrying in 32.0 seconds...\n{AIDER}", 0, "rate_limited"),
        ("API key provided\nThe API provider is not able to authenticate you. Check your API key.", 0, "permanent"),
        ("The server is \noverloaded\nThe API provider's servers are down or overloaded.", 0, "transient"),
    ],
)
def test_a_refusal_is_known_whatever_was_done_before_it(output, code, kind, changed):
    assert failure_in_output(output, code, changed=changed)["kind"] == kind


@pytest.mark.parametrize(
    ("output", "code", "changed"),
    [
        ("I added a retry for when you have hit your usage limit.", 0, False),
        ('The server now answers "Invalid API key" with a 401.', 1, False),
        ("- Rate limit exceeded: now retried\n- Invalid API key: now reported", 0, False),
        ("Invalid API key errors now give a 401.", 0, False),
        ("Usage limit reached is shown in red.", 0, False),
        ("Usage limit reached banner added.", 1, True),
        ("Rate limit exceeded page still fails to render.", 1, False),
        ("Not logged in users are sent to the form.", 0, False),
        ("You have reached your usage limit", 0, True),
        ("You have reached your usage limit\nis the new text.\nI changed nothing.\nIt was there.", 0, False),
        ("429 Too Many Requests", 0, False),
        ("429 Too Many Requests", 1, True),
        ("Error: 429 Too Many Requests\nFAILED test_api.py::test_limit\n1 failed in 0.1s", 1, False),
        ("E   RuntimeError: You have reached your usage limit", 1, False),
        ("429 passed in 3.1s", 0, False),
        (f"{AIDER}Retrying in 0.2 seconds...\nNothing to change.\nTokens: 12k sent, 800 received.", 0, False),
        ("error " * 100, 1, False),
        ("", 1, False),
    ],
)
def test_talk_of_limits_is_no_refusal(output, code, changed):
    assert failure_in_output(output, code, changed=changed) is None


@pytest.mark.parametrize(
    ("code", "message", "data", "kind"),
    [
        (-32603, "Internal error: slow down", {"errorKind": "rate_limit"}, "rate_limited"),
        (-32603, "Internal error: Credit balance is too low", {"errorKind": "rate_limit"}, "permanent"),
        (-32603, "Internal error", {"codexErrorInfo": "usageLimitExceeded", "more": {}}, "rate_limited"),
        (-32603, "Internal error", {"errorKind": "server_error"}, "transient"),
        (429, "Come back later", None, "rate_limited"),
        (400, '{"error":{"code":400,"message":"API key not valid."}}', None, "permanent"),
        (-32000, "Authentication required", None, "permanent"),
        (-32603, "Internal error: no file rate_limit.py", ["rate_limit"], None),
    ],
)
def test_a_protocol_error_is_known_by_its_words_or_its_code(code, message, data, kind):
    assert (failure_in_reply(code, message, data) or {}).get("kind") == kind


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Please retry in 2s.", 2),
        ("try again in 1 day, 2 hours and 3 minutes", 26 * HOUR + 180),
        ("Your quota will reset after 1h30m0s.", 1.5 * HOUR),
        ("Please try again in 250ms", 0.25),
        (f"usage limit reached|{NOW + HOUR:.0f}", HOUR),
        (f"{{'resetsAt': {NOW + 60:.0f}}}", 60),
        ("resets at 2026-12-29T23:00:00+01:00", 2 * HOUR),
        ("resets 11pm (UTC)", 3 * HOUR),
        ("resets 12am (Europe/Paris)", 3 * HOUR),
        ("resets 1pm (UTC)", 17 * HOUR),
        ("resets Jan 2 at 8pm (UTC)", 96 * HOUR),
        ("try again at 7:59 PM UTC", None),
        ("resets 25:99", None),
        ("Try again later", None),
    ],
)
def test_the_time_of_a_reset_is_read(text, seconds):
    assert seconds_to_reset(text, NOW) == seconds


def test_a_time_with_no_zone_is_this_machines():
    now = datetime(2026, 12, 29, 20, 0).timestamp()
    assert seconds_to_reset("or try again at 10:53 PM.", now) == 2 * HOUR + 53 * 60
