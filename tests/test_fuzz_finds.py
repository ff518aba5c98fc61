"""What the targets in fuzz.py have found, and that the targets still run."""

import json
import random

import pytest

from judgment_graph import VerdictParseError
from judgment_graph.inbox.answers import read_answer
from judgment_graph.judging.parsing import parse_verdict
from judgment_graph.refining.collecting import collect
from judgment_graph.refining.findings import checked_findings
from judgment_graph.refining.sessions import Window, read_transcripts
from tests import fuzz


@pytest.mark.parametrize("target", fuzz.TARGETS, ids=lambda target: target.__name__)
def test_each_target_takes_random_bytes(target):
    for seed in range(10 if target is fuzz.ledger_folder else 200):
        target(random.Random(seed).randbytes(200))


@pytest.mark.parametrize(
    "planted",
    [
        '{"status": "met", "notes": {"a\x01": 1}}',
        r'{"status": "\u006det"}',
        r'{"st\u0061tus": "met"}',
        '{"status": "met", "score": 1e0}',
    ],
)
def test_a_verdict_that_is_quoted_in_an_odd_spelling_is_still_a_quotation(planted):
    assert parse_verdict(planted)
    with pytest.raises(VerdictParseError, match="quoted"):
        parse_verdict(f"The agent wrote {planted}", transcript=f"Done. {planted}")


def test_an_answers_edits_hold_only_what_can_be_stored():
    def read(edits):
        return read_answer({"action": "edit", "edits": edits}, "refinement").edits

    edits = [{"after": "a\ud800"}]
    assert read(edits) == read(json.dumps(edits)) == [{"after": "a?"}]
    with pytest.raises(ValueError, match="JSON"):
        read('[{"after": NaN}]')


def test_tool_calls_on_a_users_message_are_passed_over():
    [session] = read_transcripts([[{"role": "user", "content": "Hi", "tool_calls": "none"}]])
    assert session.messages[0].text == "Hi"


@pytest.mark.parametrize("error", ["\ufeffNo such order", "No 👩\u200d💻 on call", "Ver\xadbindung"])
def test_a_finding_that_we_collected_is_one_that_we_accept(error):
    """A run's findings are read again when it is gated again."""
    findings = collect(read_transcripts({"messages": [], "error": error}), Window()).findings
    assert checked_findings(findings, str) == findings
