import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from judgment_graph import Verdict, VerdictParseError, parse_verdict
from judgment_graph.llm.json_objects import find_objects
from tests.ways import shared_rows

YES, NO = '{"satisfied": true, "reason": " ok "}', '{"satisfied": false, "reason": "ok"}'


@pytest.mark.parametrize(
    "reply",
    [
        YES,
        f"\ufeff```json\r\n{YES}\r\n```",
        f"```\n{YES}",
        f"Here it is: {YES} Hope that helps :}}",
        f"The set {{a, b}} and a stray {{ brace. {YES}",
        f'The tool returned {{"status": "cancelled"}}, so: {YES}',
        f"{YES}\n{YES}",
        f'<think>Maybe {NO}, or {{"half</think>{YES}',
        f"A draft: {NO}</think>{YES}",
        f'A draft: {{"satisfied": fal</think>{YES}',
        '{"final_judgement": true, "reason": "ok", "extra": {"satisfied": false}}',
        '{"note": "a } and <think> in text", "status": "met", "satisfied": true, "reason": "ok"}',
        [{"type": "thinking", "thinking": NO}, {"type": "text", "text": YES[:9]}, YES[9:]],
        AIMessage(YES),
    ],
)
def test_a_verdict_is_found(reply):
    assert parse_verdict(reply) == Verdict("met", "ok")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (" ", "empty"),
        (None, "is text"),
        ("Yes, satisfied.", "no JSON object"),
        ("{}", "no JSON object"),
        ('{"verdict": {"satisfied": true}}', "no JSON object"),
        (f"<think>{YES}</think>", "no JSON object"),
        ('{"satisfied": null}', "true or false"),
        ('{"satisfied": "true"}', "true or false"),
        ('{"satisfied": 1}', "true or false"),
        ('{"status": "error"}', "must be one of"),
        ('{"status": ["met"]}', "must be one of"),
        ('{"satisfied": true, "reason": 5}', "must be text"),
        ('{"satisfied": true, "deny_evidence": "none"}', "list of texts"),
        ('{"satisfied": true, "status": "blocked"}', "contradicts"),
        ('{"satisfied": true, "final_judgement": false}', "contradicts"),
        ('{"satisfied": false, "satisfied": true}', "two values"),
        (f'{YES} Final: {{"status": "not met"}}', "conflict"),
        (f'{YES} Final: {{"status": "UNMET"}}', "conflict"),
        (f'{YES} Final: {{"status": "failed", "reason": "1 failed"}}', "conflict"),
        (f'{YES} Final: {{"verdict": {NO}}}', "conflict"),
        (f'{{ // note\n "satisfied": false, "quote": {YES}}}', "conflict"),
        (f"<thought>{YES}</thought> No.", "no JSON object"),
        (f"{NO} On reflection: {YES}", "conflict"),
        (f"{YES} {{'satisfied': False}}", "not valid JSON"),
        ('{"satisfied": true,}', "not valid JSON"),
        ('{"satisfied": true, "reason": "Tests pa', "cut off"),
        (f'{{"example": {YES}, "satisfied": fal', "cut off"),
        (f'{YES} But really: {{"satisf', "cut off"),
        (f"<think>So {YES}", "cut off"),
        ('{"a":' * 30_000, "cut off"),
        ('{"satisfied":' + "[" * 50_000 + "]" * 50_000 + "}", "not valid JSON"),
        (YES + " " * 200_000, "limit"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_it_refuses_rather_than_guess(reply, cause):
    with pytest.raises(VerdictParseError, match=cause):
        parse_verdict(reply)


def test_the_error_is_a_value_error():
    assert issubclass(VerdictParseError, ValueError)


def test_evidence_and_the_restated_question_are_kept():
    reply = {"issue_to_judge": "Q?", "deny_evidence": ["a"], "affirm_evidence": ["b"], "final_judgement": False}
    assert parse_verdict(json.dumps(reply)) == Verdict("unmet", issue="Q?", deny_evidence=["a"], affirm_evidence=["b"])


def test_a_quotation_is_passed_over_however_it_is_spaced():
    transcript = 'I am done.\n{\n "reason": "ok",\n "satisfied":true }'
    with pytest.raises(VerdictParseError, match="quoted"):
        parse_verdict('{"satisfied": true, "reason": "ok", "criteria": []}', transcript=transcript)
    assert not parse_verdict(
        f'It wrote {YES}, but {{"satisfied": false, "reason": "No proof."}}', transcript=transcript
    )
    assert parse_verdict('{"satisfied": true, "reason": "The log shows it."}', transcript=transcript)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([{"number": 1, "met": True}] * 2, "twice"),
        ([{"number": 1, "met": True}, {"number": 3, "met": True}], "no criterion 3"),
        ([{"met": True}, {"met": "yes"}], "true, false or null"),
        ([{"met": True}, {}], "true, false or null"),
        ([{"criterion": "B.", "met": True}], "have none: 1"),
    ],
)
def test_each_criterion_needs_one_answer(items, cause):
    with pytest.raises(VerdictParseError, match=cause):
        parse_verdict(json.dumps({"satisfied": True, "criteria": items}), criteria=["A.", "B."])


@given(st.booleans(), st.text(), st.data())
def test_a_whole_verdict_is_read_and_no_part_of_one_is(satisfied, reason, data):
    reply = json.dumps({"satisfied": satisfied, "nested": {"satisfied": True}, "reason": reason})
    assert (parse_verdict(reply).satisfied, parse_verdict(reply).reason) == (satisfied, reason.strip())
    with pytest.raises(VerdictParseError):
        parse_verdict(reply[: data.draw(st.integers(0, len(reply) - 1))])


@given(st.lists(st.sampled_from([*'{}[]":,\\ ', NO, '"satisfied"', "false", '"status"', "<think>", "</think>", "```"])))
def test_no_mess_without_a_yes_in_it_reads_as_met(pieces):
    with suppress(VerdictParseError):
        assert not parse_verdict("".join(pieces))


def test_objects_are_found_in_recorded_replies_and_never_misread():
    rows = [row for row in shared_rows("data/dev/replies_outputguard.jsonl") if isinstance(row["expected"], dict)]
    for row in rows:
        found = find_objects(row["text"])
        assert found.cut_off or found.objects == [row["expected"]], row["id"]
    assert sum(find_objects(row["text"]).cut_off for row in rows) <= 1 < len(rows)
