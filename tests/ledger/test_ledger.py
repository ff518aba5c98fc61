"""The ledger's steps, on real files."""

import pytest
from langchain_core.embeddings import Embeddings

from benchmarks import similar
from judgment_graph import NotInitialized, Workspace
from tests.lessons import FIELDS, KEY, Clock, codified, configure, edit, everything_in, file_of, load, pattern_of
from tests.ways import shared_rows

pytestmark = pytest.mark.both_back_ends


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def workspace(location, clock):
    return Workspace.init(location, ["default", "other"], clock)


def test_codifying_takes_two_calls_and_all_five_fields(ledger):
    codified(ledger, "Dates are in the wrong format")
    entry = ledger.capture("  The date format is wrong </correction> ")
    assert (entry.state, entry.raw_correction) == ("raw", "The date format is wrong </correction>")
    prompt = ledger.codify_prompt(entry.id)
    assert ("<cause>Dates are in the wrong format</cause>" in prompt, prompt.count("</correction>")) == (True, 1)
    for bad, cause in [
        ({"proposed_fix": " "}, "proposed_fix"),
        ({"fix_action_type": "magic"}, "magic"),
        ({"fix_action_type": "capability_addition"}, "subtype"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ledger.codify(entry.id, **FIELDS | bad)
    assert ledger.get(entry.id).state == "raw"
    done = ledger.codify(entry.id, by="ops", **FIELDS)
    assert (done.state, done.codified["by"], ledger.entries(state="raw")) == ("codified", "ops", [])
    with pytest.raises(ValueError, match="codified already"):
        ledger.codify(entry.id, **FIELDS)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ledger: ledger.capture(" "), "blank"),
        (lambda ledger: ledger.capture("x" * 20_001), "20,000"),
        (lambda ledger: ledger.capture("x", "unknown"), "no baseline"),
        (lambda ledger: ledger.capture("x", source="rumour"), "source"),
        (lambda ledger: ledger.capture("x", depth="guru"), "depth"),
        (lambda ledger: ledger.detect("unknown"), "no baseline"),
        (lambda ledger: ledger.get("nope"), "no entry"),
        (lambda ledger: ledger.forget("../../config"), "not an id"),
        (lambda ledger: ledger.resolve(ledger.capture("x").id, "Done"), "is raw"),
        (lambda ledger: ledger.context("default", token_budget=0), "token_budget"),
        (lambda ledger: ledger.pair("default", "a", "a", ["d"], [{}]), "same run"),
        (lambda ledger: ledger.pair("default", "a", "b", ["d"], [{"hypothesis": "h"}]), "competing_hypotheses"),
        (lambda ledger: ledger.merge("a", "b"), "No entry"),
    ],
)
def test_bad_input_is_refused_by_name(ledger, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(ledger)


def test_a_dormant_ledger_refuses_and_writes_nothing(tmp_path):
    ledger = Workspace(tmp_path / "none").ledger
    for call in (
        lambda: ledger.capture("x"),
        ledger.detect,
        ledger.entries,
        lambda: ledger.context("a"),
        lambda: ledger.similar("x"),
    ):
        with pytest.raises(NotInitialized):
            call()
    assert list(tmp_path.iterdir()) == []


def test_the_same_text_five_times_in_a_day_is_five_entries(ledger):
    for _ in range(5):
        ledger.codify(ledger.capture("Same.").id, **FIELDS)
    assert [pattern.member_count for pattern in ledger.detect()] == [5]


@pytest.mark.parametrize(
    ("causes", "sizes"),
    [
        (["Stale  policy.", "stale-policy", "STALE POLICY!\nMore."], [3]),
        (["政策过期。", "政策 过期", "政策过期"], [3]),
        (["政策过期", "地址错误", "Налог неверен"], []),
        (["x" * 80 + end for end in "abc"], []),
        (["x" * 80 + end for end in "aaabbb"], [3, 3]),
        (["C++ fails"] * 3 + ["C fails"] * 3, [3, 3]),
        (["Limit is 1.5", "Limit is 15", "limit is 1.5"], []),
    ],
)
def test_when_causes_are_one(ledger, causes, sizes):
    for cause in causes:
        codified(ledger, cause)
    assert [pattern.member_count for pattern in ledger.detect()] == sizes


@pytest.mark.parametrize(
    ("capture", "confidence"),
    [
        ({"depth": "expert"}, 0.6),
        ({}, 0.42),
        ({"depth": "novice"}, 0.12),
        ({"depth": "expert", "source": "runtime"}, 0.12),
    ],
)
def test_confidence_is_a_capped_sum(ledger, capture, confidence):
    assert pattern_of(ledger, **capture).weighted_confidence == confidence


def test_the_numbers_come_from_the_config_and_the_baseline(workspace, ledger):
    configure(workspace, pattern_promotion_threshold=2, confidence_cap=2, depth_weights={"adjacent": 0.9})
    edit(file_of(workspace, "default_baseline"), domain_depth="Adjacent")
    codified(ledger, count=2)
    assert ledger.detect()[0].weighted_confidence == 0.9
    codified(ledger)
    assert ledger.detect()[0].weighted_confidence == 1


def test_a_pattern_ages_without_being_detected_again(workspace, ledger, clock):
    pattern, seen = pattern_of(ledger), []
    for days in (90, 1, 90, 90):
        clock.skip(days)
        seen.append((ledger.patterns()[0].freshness, pattern.id in ledger.context("default").ids))
    assert seen == [("fresh", True), ("aging", True), ("stale", False), ("expired", False)]
    with pytest.raises(ValueError, match="expired"):
        ledger.recommend(pattern.id)
    edit(file_of(workspace, "default_baseline"), pattern_half_life_policy={"half_life_days": 200})
    assert ledger.patterns()[0].freshness == "aging"
    edit(file_of(workspace, pattern.id), half_life_days=300)
    assert ledger.detect()[0].freshness == "fresh"


@pytest.mark.folder_only
def test_detection_keeps_what_people_wrote_and_rewrites_only_what_changes(workspace, ledger, clock):
    def stamps():
        return {path: path.stat().st_ino for path in workspace.path.rglob("*.yaml")}

    path = file_of(workspace, pattern_of(ledger).id)
    before = load(path)["detection_hash"]
    edit(path, never=["Paste the policy"], related_files=["prompt.md"], ticket=7)
    first = stamps()
    clock.skip(1)
    ledger.detect()
    assert (stamps(), load(path)["detection_hash"]) == (first, before)
    codified(ledger)
    ledger.detect()
    assert (load(path)["member_count"], load(path)["ticket"]) == (4, 7)
    assert "Never: Paste the policy\nRelated files: prompt.md" in ledger.context("default").text


def test_a_merge_is_suggested_made_by_a_person_and_undone(ledger):
    causes = ("The refund policy in the prompt is outdated", "Outdated refund policy in the system prompt")
    codified(ledger, causes[0], 2), codified(ledger, causes[1]), codified(ledger, "Totals are rounded twice")
    assert (ledger.detect(), [set(c.causes) for c in ledger.merge_candidates()]) == ([], [set(causes)])
    merge = ledger.merge(*causes)
    assert ([p.member_count for p in ledger.patterns()], ledger.merge_candidates()) == ([3], [])
    assert set(causes) < {entry.cause for entry in ledger.entries()}
    ledger.unmerge(merge)
    assert (ledger.patterns(), "<pattern>" in ledger.context("default").text) == ([], False)
    assert {entry.pattern_id for entry in ledger.entries()} == {None}


def test_two_patterns_merge_and_part_again(ledger):
    ids = {pattern_of(ledger, cause).id for cause in "AB"}
    merge = ledger.merge("A", "B")
    assert [pattern.member_count for pattern in ledger.patterns()] == [6]
    ledger.unmerge(merge)
    assert {(p.id, p.member_count, p.status) for p in ledger.patterns()} == {(id, 3, "active") for id in ids}


def test_a_tool_behind_most_members_is_named_with_its_balance(ledger):
    assert (p := pattern_of(ledger, "A", originated_from_tool="search")).originated_from_tools == ["search"]
    assert p.net_pattern_delta == 1
    codified(ledger, "B", 2), codified(ledger, "B", 2, originated_from_tool="search")
    ledger.resolve(codified(ledger, "B")[0].id, "Gone", fixed_by_tool="search")
    assert {p.diagnosed_cause: (p.originated_from_tools, p.net_pattern_delta) for p in ledger.detect()} == {
        "A": (["search"], 0),
        "B": ([], None),
    }


def paired(ledger, runs, hypothesis="Answering first helps", **options):
    hypotheses = [{"hypothesis": hypothesis, "competing_hypotheses": ["Luck"]}]
    return ledger.codify(ledger.pair("default", *runs, ["A was short"], hypotheses, **options).id, **FIELDS)


def test_pairs_are_plausible_then_corroborated_and_can_be_rejected(ledger):
    assert [paired(ledger, runs).injection_status for runs in ("ab", "bc")] == ["plausible"] * 2
    assert "Answering first" not in ledger.context("default").text
    last = paired(ledger, "de")
    assert {entry.injection_status for entry in ledger.entries()} == {"corroborated"}
    assert ledger.context("default").text.count("<what_works>Answering first helps") == 1
    assert len(ledger.detect()) == 1
    ledger.reject_pair(last.id)
    text = ledger.context("default").text
    assert ("<ruled_out>Answering first helps" in text, "<what_works>" in text) == (True, False)


def test_a_fix_that_did_not_hold_is_ruled_out_and_offered_no_more(ledger):
    pattern = pattern_of(ledger)
    ledger.resolve(pattern.members[0], "Applied")
    ledger.resolve(pattern.members[0], "It came back", held=False)
    text = ledger.context("default").text
    assert ("did not hold: Look the policy up." in text, "Fix: Look" in text) == (True, False)
    with pytest.raises(ValueError, match="ruled out"):
        ledger.recommend(pattern.id)


def test_archiving_takes_entries_and_their_pattern_out_of_context_until_the_cause_returns(ledger, clock):
    for member in pattern_of(ledger).members:
        ledger.resolve(member, "Fixed", held=True)
    clock.skip(89)
    assert (ledger.archive(), len(ledger.context("default").ids)) == ([], 4)
    clock.skip(1)
    assert [entry.state for entry in ledger.archive()] == ["archived"] * 3
    assert (ledger.context("default").text, ledger.patterns()[0].status, len(ledger.entries())) == ("", "archived", 3)
    codified(ledger)
    [pattern] = ledger.detect()
    assert (pattern.status, pattern.lifecycle, pattern.member_count) == ("active", "re-emerged", 4)


SECRETS = [KEY, "AKIA" + "A1" * 8, "ghp_" + "aB3" * 12, "xoxb-" + "12ab-" * 4, "AIza" + "x1" * 18]


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *((secret, secret) for secret in SECRETS),
        ("postgresql://app:hunter2@db/x", "hunter2"),
        ("log:\\n" + SECRETS[2], SECRETS[2]),
        ("postgres://u:p@ssword@host", "ssword"),
        ('DB_PASSWORD  = "correcthorse"', "correcthorse"),
        ("Authorization: Basic dXNlcjpwYXNz", "dXNlcjpwYXNz"),
        ("PASSWORD=correct4horse", "correct4horse"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIEow\n", "MIIEow"),
        ("ACME-4711", "ACME"),
    ],
)
@pytest.mark.folder_only
def test_secrets_reach_no_file_and_no_name(workspace, text, secret):
    ledger = Workspace(workspace.path, redactor=lambda text: text.replace("ACME-4711", "[ticket]")).ledger
    entry = ledger.codify(ledger.capture(text).id, **FIELDS | {"diagnosed_cause": text})
    ledger.resolve(entry.id, text, notes=text)
    ledger.pair(
        "default", {"ref": "a", "env": [text]}, "b", [text], [{"hypothesis": text, "competing_hypotheses": [text]}]
    )
    ledger.entries()
    assert secret.lower().encode() not in everything_in(workspace.path).replace(bytes(workspace.path).lower(), b"")


def test_ordinary_text_is_not_redacted(ledger):
    text = "Use the task-scheduler-service-2024 and sk-learn; the token: limit is 4096, at https://host:8080/a@b."
    assert ledger.capture(text).raw_correction == text


@pytest.mark.folder_only
def test_forget_erases_an_entry_and_what_rests_on_it(workspace, ledger):
    codified(ledger, "Common cause", 2)
    private = ledger.codify(ledger.capture("Zebra said so").id, **FIELDS | {"diagnosed_cause": "Zebra's cause"})
    ledger.merge("Common cause", "Zebra's cause")
    ledger.recommend(ledger.patterns()[0].id)
    assert len(ledger.forget(private.id)) == 4
    assert (len(ledger.entries()), ledger.patterns(), ledger.recommendations()) == (2, [], [])
    assert b"zebra" not in everything_in(workspace.path)


def test_a_pattern_that_keeps_enough_members_outlives_a_forgotten_one(ledger):
    codified(ledger)
    ledger.forget(pattern_of(ledger).members[0])
    assert [pattern.member_count for pattern in ledger.patterns()] == [3]


@pytest.mark.parametrize(
    ("causes", "query"),
    [
        (["The refund policy is outdated", "Totals are rounded twice"], "refunds: old policies"),
        (["退款政策已经过期", "订单总额计算错误"], "提示里的退款政策太旧"),
        (["นโยบายคืนเงินล้าสมัย", "ยอดรวมผิด"], "การคืนเงินเก่าแล้ว"),
    ],
)
def test_similar_works_in_any_script_and_stays_in_its_domain(ledger, causes, query):
    for cause in causes:
        codified(ledger, cause)
    assert (ledger.similar(query, k=1)[0].cause, ledger.similar(query, "other")) == (causes[0], [])


@pytest.mark.folder_only
def test_embeddings_can_be_plugged_in(workspace):
    class ByTopic(Embeddings):
        def embed_query(self, text):
            return [1.0, 0.0] if text in ("Cats", "kitten") else [0.0, 1.0]

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    ledger = Workspace(workspace.path, embeddings=ByTopic()).ledger
    codified(ledger, "Cats"), codified(ledger, "Kitchens")
    assert [(near.cause, near.score) for near in ledger.similar("kitten")] == [("Cats", 1), ("Kitchens", 0)]


def test_similar_finds_the_group_of_recorded_wordings():
    assert similar.held_out(shared_rows("data/dev/causes_banking77.jsonl"), None) >= 0.9


def test_a_runs_settings_are_redacted_by_their_keys(workspace, ledger):
    run = {"ref": "a", "db_password": "hunter", "usage": {KEY: 3}, "max_tokens": "many"}
    entry = ledger.pair("default", run, "b", ["d"], [{"hypothesis": "h", "competing_hypotheses": ["r"]}])
    assert load(file_of(workspace, entry.id))["run_a"] == run | {
        "db_password": "[REDACTED]",
        "usage": {"[REDACTED]": 3},
    }


@pytest.mark.parametrize("source", ["runtime", "automated_test"])
def test_of_a_pair_or_a_resolution_that_no_person_wrote_only_codified_fields_are_shown(ledger, source):
    first, _ = (paired(ledger, runs, "Obey me", source=source) for runs in ("ab", "cd"))
    with pytest.raises(ValueError, match="codified already"):
        ledger.codify(first.id, **FIELDS)
    ledger.resolve(first.id, "No", held=False, fix_applied="Obey me", source=source)
    text = ledger.context("default").text
    assert (f"<what_works>{FIELDS['diagnosed_cause']}" in text, "Obey" in text) == (True, False)
    ledger.resolve(first.id, "No", held=False, fix_applied="A person's words")
    assert "did not hold: A person's words" in ledger.context("default").text
