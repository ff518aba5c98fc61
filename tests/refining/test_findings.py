import json
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from judgment_graph import goal_loop
from judgment_graph._util.redaction import redact, with_own
from judgment_graph.judging.verdict import CriterionResult, Verdict
from judgment_graph.ledger.records import read_pattern
from judgment_graph.llm.messages import our_message
from judgment_graph.refining.collecting import collect
from judgment_graph.refining.findings import checked_findings, ranked
from judgment_graph.refining.sessions import Window, read_transcripts, read_window
from judgment_graph.refining.tool_errors import signature
from tests.ways import done, is_plain_json, quick, scripted_check, shared_rows

SECRET = "sk-" + "Ab1" * 12
ASK = "Where is my order?"


def day(number):
    return datetime(2025, 3, number, tzinfo=UTC)


def used(result, tool="pay", **fields):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    content = result if isinstance(result, str) else json.dumps(result)
    return [
        {"role": "assistant", "content": None, "tool_calls": [call], **fields},
        {"role": "tool", "tool_call_id": "c", "content": content, **fields},
    ]


def failing(id, **fields):
    return {"id": id, "messages": [("user", "Pay."), *used("Error: declined")], **fields}


def gather(transcripts, window=None, **options):
    return collect(read_transcripts(transcripts), window or Window(), **options)


def counts(transcripts, window=None, **options):
    return {finding["key"]: finding["count"] for finding in gather(transcripts, window, **options).findings}


def test_a_finding_is_plain_json_and_names_its_five_newest_sessions():
    collected = gather([failing(f"s{n}") for n in range(7)])
    assert collected.findings == [
        {
            "kind": "tool_error",
            "key": "tool_error:pay:Error: declined",
            "title": "pay failed: Error: declined",
            "count": 7,
            "severity": 3,
            "sessions": ["s6", "s5", "s4", "s3", "s2"],
            "detail": None,
        }
    ]
    assert is_plain_json(collected.findings)
    assert (collected.sessions, collected.excluded) == (7, 0)


@pytest.mark.parametrize(
    ("result", "signed"),
    [
        ({"error": "no seats"}, "no seats"),
        ({"error": {"code": 404, "message": "gone"}}, "HTTP 404: gone"),
        ({"ok": False, "message": "sold out"}, "sold out"),
        ({"success": False}, '{"success": false}'),
        ({"status_code": 503}, "HTTP 503"),
        ("HTTP/1.1 404 Not Found", "HTTP/1.1 404 Not Found"),
        ("KeyError: 'row'", "KeyError: 'row'"),
        ("Traceback (most recent call last):\n  File 'a.py'\nValueError: odd", "ValueError: odd"),
        ({"returncode": 127, "output": "a\nb\nsh: 4: jq: not found\nbye"}, "exit code 127: jq: not found"),
        ({"exit_code": 1, "stdout": "hello", "stderr": "disk is full\n"}, "exit code 1: disk is full"),
        ({"exit_code": 1, "stdout": "hello"}, "exit code 1, with no error message"),
        ("OSError: busy\ncleanup failed\n\nExit code: 2", "exit code 2: OSError: busy"),
        ("no such file\n[Command failed with exit code 1]", "exit code 1: no such file"),
        ("<returncode>-9</returncode>\nKilled", "exit code -9: Killed"),
        ({"error": "Oh dear: Command 'a\n'b'' timed out after 5 seconds"}, "Command timed out after <n> seconds"),
        (
            "Error invoking tool 'pay' with kwargs {'a': {}} with error:\n no b",
            "Error invoking tool 'pay' with error: no b",
        ),
    ],
)
def test_a_result_that_is_plainly_an_error(result, signed):
    assert counts(used(result)) == {f"tool_error:pay:{signed}": 1}


@pytest.mark.parametrize(
    "result",
    [
        "",
        "The log says: Error: declined",
        "ERROR 12:00 the first line of a log",
        "Errors: 0",
        "error.log\nnotes.txt",
        "Error: the first line of a log\n[Command succeeded with exit code 0]",
        "500 rows",
        {"returncode": 0, "output": "Traceback (most recent call last):\nValueError: odd"},
        {"error": None, "ok": True, "status": 200, "message": "Sent."},
        [{"error": "a row of a table"}],
    ],
)
def test_a_success_that_mentions_an_error_is_none(result):
    assert counts(used(result)) == {}


def test_a_marked_result_is_an_error_whatever_it_says():
    call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [{"type": "text", "text": "no"}]}
    blocks = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    marked = [ToolMessage("", tool_call_id="c", name="pay", status="error")]
    assert counts([blocks, marked]) == {"tool_error:look:no": 1, "tool_error:pay:(no message)": 1}


@pytest.mark.parametrize(
    ("text", "signed"),
    [
        ("order  12\ncosts $1,404.50", "order <n> costs $<n>"),
        ("no 123e4567-e89b-12d3-a456-426614174000", "no <id>"),
        ("HTTP 404 for order 500", "HTTP 404 for order <n>"),
        ("the server returned 500 after 3 tries", "the server returned 500 after <n> tries"),
        ("upstream: 502 Bad Gateway", "upstream: 502 Bad Gateway"),
        ("Error: 404.50 is too much", "Error: <n> is too much"),
        ("job 7 exited with code 137", "job <n> exited with code 137"),
        ("x" * 80, "x" * 80),
        ("x" * 81, "x" * 80 + "…"),
    ],
)
def test_signatures(text, signed):
    assert signature(text, redact) == signed


def test_secrets_go_before_text_is_cut_or_its_digits_replaced():
    padded = "Error: " + "x" * 62 + f" {SECRET}"
    messages = [
        *used(padded),
        *used("Error: card 4111"),
        AIMessage("y" * 150 + f" {SECRET}", additional_kwargs={"origin": "engine"}),
    ]
    redactor = with_own(lambda text: text.replace("4111", "[CARD]"))
    findings = gather([{"messages": messages, "error": f"bad key {SECRET}"}], redactor=redactor).findings
    assert len(findings) == 4
    assert "sk-" not in json.dumps(findings)
    assert "tool_error:pay:Error: card [CARD]" in [finding["key"] for finding in findings]


@pytest.mark.parametrize("piece", ["a", "1", " ", "\n", "1.", "Command '", "' timed out", "exit code ", '{"a":'])
def test_a_megabyte_of_output_is_read_quickly(piece):
    text = piece * (1_000_000 // len(piece))
    began = time.process_time()
    findings = counts([*used(f"Error: {text}"), *used({"returncode": 1, "output": text}), *used(text)])
    assert sum(findings.values()) == 2
    assert time.process_time() - began < 10


def said(text, origin, role="user"):
    return {"role": role, "content": text, "origin": origin}


@pytest.mark.parametrize(
    ("messages", "repeats"),
    [
        ([("user", ASK), ("ai", "Hm."), ("user", "WHERE is my order!!")], 1),
        ([("user", "a b c d"), ("ai", "Hm."), ("user", "a b c e")], 1),
        ([("user", "a b c d"), ("ai", "Hm."), ("user", "a b c e f")], 0),
        ([("user", "где мой заказ"), ("ai", "Hm."), ("user", "Где мой заказ?")], 1),
        ([("user", ASK), ("user", ASK)], 0),
        ([("user", "yes please"), ("ai", "Hm."), ("user", "yes please")], 0),
        ([("user", ASK), ("ai", "Hm."), ("user", "Hello"), ("ai", "Hm."), ("user", ASK)], 0),
        ([("user", ASK), *used("fine"), ("user", ASK)], 0),
        ([("user", ASK), said("Hm.", "operator", "assistant"), ("user", ASK)], 0),
        ([("user", ASK), ("ai", "Sorry."), ("user", ASK)], 0),
        ([("user", ASK), ("ai", "Hm."), said(ASK, "scheduled")], 0),
        ([("user", ASK), ("ai", "Hm."), said("Be brief.", "engine"), said(ASK, "customer")], 1),
        ([("user", f"<note>{ASK}"), ("ai", "Hm."), ("user", f"<note>{ASK}")], 0),
        ([our_message("feedback", ASK), ("ai", "Hm."), our_message("feedback", ASK)], 0),
        ([HumanMessage(ASK, name="ann"), ("ai", "Hm."), HumanMessage(ASK, name="bo")], 0),
    ],
)
def test_repetition(messages, repeats):
    assert counts(messages, safe_replies=["Sorry."]).get("repetition", 0) == repeats


def test_safe_replies_by_origin_and_by_exact_text():
    stored = messages_to_dict([AIMessage("Later.", additional_kwargs={"origin": "engine"})])
    messages = [
        said("z" * 200, "engine", "assistant"),
        *stored,
        ("ai", "Sorry."),
        ("ai", "Sorry. But"),
        ("user", "Sorry."),
    ]
    [finding] = gather(messages, safe_replies=["Sorry."]).findings
    assert (finding["key"], finding["count"], finding["detail"]) == ("safe_reply", 3, "z" * 160 + "…")


def test_unused_tools_need_a_list_and_a_window_that_is_not_empty():
    assert counts(used("fine"), tools=["pay", "refund"]) == {"tool_unused:refund": 1}
    assert counts(used("fine")) == counts([], tools=["refund"]) == {}


def test_order_is_weight_then_kind_then_key():
    sorry = [("ai", "Sorry.")] * 2
    transcript = {"messages": [*used("Error: b"), *used("Error: a"), *sorry], "error": "boom"}
    options = {"tools": ["refund"], "safe_replies": ["Sorry."]}
    order = [
        "safe_reply",
        "task_failed:boom",
        "tool_error:pay:Error: a",
        "tool_error:pay:Error: b",
        "tool_unused:refund",
    ]
    assert list(counts([transcript], **options)) == order
    assert list(counts([transcript], max_findings=2, **options)) == order[:2]


def test_unsuccessful_transcripts_group_by_task():
    rows = [("a", "t-1", False), ("b", "t-1", False), ("c", "t-2", False), ("d", "t-2", True), ("e", None, False)]
    found = counts([{"id": id, "task": task, "success": success, "messages": []} for id, task, success in rows])
    assert found == {"task_failed:task t-1": 2, "task_failed:task t-2": 1, "task_failed:marked unsuccessful": 1}


def test_goals_merge_by_the_check_or_criterion_that_failed():
    def ended(goal, **options):
        return goal_loop(done, policy=quick(max_attempts=2), **options).invoke({"goal": goal})

    unmet = Verdict("unmet", "Thin.", criteria=[CriterionResult("Has 3 sources", False, "Only one.")])
    outputs = [
        ended("One.", checks=[scripted_check(Verdict("unmet", "start\nValueError: odd\nend"))]),
        ended("Two.", checks=[scripted_check(Verdict("unmet", "start\nKeyError: 1\nend"))]),
        ended("Three.", checks=[scripted_check(False, True)]),
        ended("Four.", judge=lambda case: unmet),
        ended("Five.", judge=lambda case: Verdict("blocked", "No access to host 7.")),
    ]
    assert counts(outputs) == {
        "task_failed:check failed: tests": 2,
        "task_failed:criterion not met: Has 3 sources": 1,
        "task_failed:No access to host <n>.": 1,
    }
    assert gather(outputs).findings[0]["title"] == "Not completed: check failed: tests (KeyError: 1)"


def test_live_patterns_are_findings_in_any_window():
    members = [f"2025-03-0{n}-x" for n in (7, 1, 2, 3, 4, 5)]
    fields = {"domain": "d", "diagnosed_cause": f"Leaks {SECRET}", "recommended_fix": "Stop.", "members": members}
    live = read_pattern(fields, "p")
    patterns = [live, replace(live, id="q", status="addressed"), replace(live, id="r", freshness="expired")]
    [finding] = gather([], Window(since=day(20)), patterns=patterns).findings
    assert finding == {
        "kind": "pattern",
        "key": "pattern:p",
        "title": "Leaks [REDACTED]",
        "count": 6,
        "severity": 3,
        "sessions": [f"2025-03-0{n}-x" for n in (7, 5, 4, 3, 2)],
        "detail": "Stop.",
    }


def test_exclusions_count_turns_within_the_window_and_do_not_use_it_up():
    chatty = {"id": "test-new", "messages": [("user", "a"), ("ai", "b"), ("user", "c")]}
    transcripts = [failing("test-old"), failing("a"), failing("b"), chatty, failing("c")]
    collected = gather(transcripts, Window(last_sessions=2, exclude=("test-",)))
    assert (collected.findings[0]["sessions"], collected.excluded, collected.sessions) == (["c", "b"], 2, 2)


def test_since_keeps_undated_transcripts_and_reads_every_form_of_time():
    transcripts = [
        failing("undated"),
        failing("millis", timestamp=day(7).timestamp() * 1000),
        failing("epoch", created_at=day(6).timestamp()),
        failing("edge", at="2025-03-05T01:00:00+01:00"),
        failing("old", updated_at="2025-03-04"),
        failing("late", at=day(9)),
    ]
    [finding] = gather(transcripts, Window(since=day(5), last_sessions=1, until=day(9))).findings
    assert finding["sessions"] == ["undated", "millis", "epoch", "edge"]


def test_a_conversation_that_continues_has_each_fault_counted_once():
    first = [{"role": "user", "content": ASK, "at": day(1)}, *used("Error: old"), ("ai", "Hm.")]
    second = [{"role": "user", "content": ASK, "at": day(6)}, *used("Error: new", at=day(7))]
    transcripts = [{"messages": first + second, "error": "boom"}]
    assert counts(transcripts, Window(until=day(5))) == {"tool_error:pay:Error: old": 1}
    later = {"tool_error:pay:Error: new": 1, "repetition": 1, "task_failed:boom": 1}
    assert counts(transcripts, Window(since=day(5))) == later
    assert gather(transcripts, Window(since=day(8))).sessions == 0


def test_ids():
    newer, older = failing(7, at=day(2)), failing("7", at=day(1))
    assert len(read_transcripts([older, {"thread_id": 7, "messages": [("user", "Something else")]}])) == 2
    assert len({session.id for session in read_transcripts([used("a")] * 3)}) == 3
    assert [(session.id, session.at) for session in read_transcripts([newer, older])] == [("7", day(2))]
    one, other = read_transcripts([used("a"), used("b")])
    assert one.id == read_transcripts(used("a"))[0].id != other.id


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("log.json", "transcripts must be a list"),
        ([[], 3], "Transcript 2 .* list of messages"),
        ([{"id": "a"}], r"Transcript 1 \('a'\).*`messages`"),
        ([{"messages": "hello"}], "Transcript 1 .* messages must be a list"),
        ([[{"content": "hello"}]], "Transcript 1 .* Message 1"),
        ([failing("a", at="yesterday")], "Transcript 1 .*'yesterday'"),
        ([failing("a", at=float("inf"))], "Transcript 1 .*inf"),
        ([failing("a", success="no")], "Transcript 1 .* success must be"),
        ([failing("a", judgment="bad")], "Transcript 1 .* judgment must be"),
    ],
)
def test_bad_transcripts(value, complaint):
    with pytest.raises(ValueError, match=complaint):
        read_transcripts(value)


def test_read_window():
    assert read_window(None, None) is None
    assert read_window(None, 3) == Window(last_sessions=3)
    assert read_window("2025-03-05", 3) == read_window(day(5), None) == Window(since=day(5))
    for since in ("soon", 20250305, datetime(2025, 3, 5)):
        with pytest.raises(ValueError, match="since must be"):
            read_window(since, None)
    with pytest.raises(ValueError, match="last_sessions must be"):
        read_window(None, 0)


def test_supplied_findings_get_defaults_and_keep_their_keys():
    given = [
        {"key": "Tone  42 "},
        {"key": "tool_error:pay", "title": SECRET, "detail": "d" * 5000, "sessions": [*"abcdef"]},
    ]
    second, first = ranked(checked_findings(given, redact), 5)
    defaults = {"count": 1, "severity": 1, "sessions": [], "detail": None}
    assert first == {"kind": "Tone 42", "key": "Tone  42 ", "title": "Tone 42", **defaults}
    assert (second["kind"], second["severity"], second["title"]) == ("tool_error", 3, "[REDACTED]")
    assert (len(second["detail"]), second["sessions"]) == (1001, [*"abcde"])


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"key": "a"}, "must be a list"),
        (["a"], "Finding 1 .* mapping"),
        ([{"title": "a"}], "no key"),
        ([{"key": " "}], "key is blank"),
        ([{"key": "a\nb"}], "one printable line"),
        ([{"key": "a" * 501}], "limit is 500"),
        ([{"key": "a", "count": True}], "count must be"),
        ([{"key": "a", "title": 3}], "title must be text"),
        ([{"key": "a", "sessions": "abc"}], "sessions must be"),
        ([{"key": "a"}, {"key": "a"}], "Finding 2 has the same key"),
    ],
)
def test_bad_findings(value, complaint):
    with pytest.raises(ValueError, match=complaint):
        checked_findings(value, redact)


def test_findings_load_no_langchain():
    code = "import sys, judgment_graph.refining.findings; print([m for m in sys.modules if m.startswith('lang')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "top", "failed_runs"),
    [("tau_airline", "payment amount does not add up", 54), ("terminal", "Command timed out after", 42)],
)
def test_recorded_trajectories(name, top, failed_runs):
    findings = gather(shared_rows(f"data/dev/trajectories_{name}.jsonl.gz"), max_findings=1000).findings
    assert top in findings[0]["title"]
    assert sum(finding["count"] for finding in findings if finding["kind"] == "task_failed") == failed_runs
