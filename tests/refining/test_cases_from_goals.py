"""Cases that are made from a loop's goals, and what a proposer learns of them. Every model is scripted."""

import json
import re

import pytest
from langchain_core.messages import HumanMessage

from judgment_graph import Check, LLMJudge, Policy, Verdict, agent_replay, goal_loop, refinement_graph
from judgment_graph.refining.holding_out import split_cases
from judgment_graph.refining.significance import Outcome
from judgment_graph.testing import ScriptedModel
from tests.commands import judgment

WORDS = {"Hund": "inu", "Katze": "neko", "Maus": "nezumi", "Pferd": "uma", "Vogel": "tori", "Fisch": "sakana"}


def saying(text):
    return lambda state: {"messages": [("ai", text)]}


def run_goals(workspace, judge, *inputs):
    loop = goal_loop(saying("Hallo du."), judge=judge, workspace=workspace, policy=Policy(max_attempts=1), name="de")
    for each in inputs:
        loop.invoke(each)


def cases_of(workspace):
    path = workspace.path.parent / "cases.jsonl"
    judgment("refine", "cases", "--goals", "de", "-o", path, "--workspace", workspace.path)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_a_replay_is_told_and_held_to_the_lessons_that_its_goal_was(workspace):
    def reads(messages):
        criteria = re.findall(r'<criterion number="(\d+)">', request := messages[-1].text)
        return {"status": "met", "criteria": [{"number": int(n), "met": "Hallo du" not in request} for n in criteria]}

    judge, heard = LLMJudge(ScriptedModel([reads])), []
    workspace.ledger.capture("Immer mit Sie anreden.", enforce=True)
    run_goals(workspace, judge, {"goal": "Begrüße den Kunden."})
    [case] = cases_of(workspace)
    replay = agent_replay(lambda files: lambda state: heard.append(state) or saying(files["reply"])(state), judge=judge)
    assert [replay({"reply": reply}, case).status for reply in ("Hallo du.", "Hallo Sie.")] == ["unmet", "met"]
    assert "Immer mit Sie" in heard[0]["messages"][0].text
    with pytest.raises(ValueError, match='list of texts under "lessons"'):
        replay({}, case | {"lessons": "Sie."})


def test_a_case_has_the_lessons_that_hold_now(workspace):
    old, gone = (workspace.ledger.capture(text, enforce=True) for text in ("24 Stunden.", "Frau Meier fragen."))
    workspace.ledger.capture("Für andere.", enforce=True, agent="fr")
    run_goals(workspace, lambda case: False, {"goal": "Nenne die Frist."})
    workspace.lessons.reword(old.id, "48 Stunden."), workspace.ledger.forget(gone.id)
    assert [lesson.split(": ")[1] for lesson in cases_of(workspace)[0]["lessons"]] == ["48 Stunden."]


def test_a_replays_checks_do_not_take_the_lessons_for_the_users_words():
    given = Check("only numbers that were given", lambda case: case.messages[-1].text in case.messages[0].text)
    case = {"id": 1, "goal": "Help.", "messages": [("user", "Call 0199.")], "lessons": ["Never 0100."]}
    replay = agent_replay(lambda files: saying(files["reply"]), checks=[given])
    assert [replay({"reply": n}, case | {"tell_goal": True}).status for n in ("0199", "0100")] == ["met", "unmet"]


@pytest.mark.parametrize(
    ("messages", "reply", "warning"),
    [
        ([("user", "Hallo.")], "x " * 100_000, None),
        ([("user", "x " * 100_000)], "Ja.", "two ends"),
        ([("user", "Hallo."), ("ai", "Ja?")] * 250 + [("user", "Nun?")], "Ja.", "two ends"),
        ([("user", "Hallo.")], None, "no attempt was judged"),
    ],
    ids=["a long reply", "a long message", "a long conversation", "an error"],
)
def test_a_case_whose_messages_may_be_incomplete_is_named(workspace, caplog, messages, reply, warning):
    agent = saying(reply) if reply else lambda state: 1 / 0
    loop = goal_loop(agent, judge=lambda case: False, workspace=workspace, policy=Policy(max_attempts=1), name="de")
    loop.invoke({"goal": "Antworte.", "messages": messages})
    assert len(cases_of(workspace)) == 1
    assert warning in caplog.text if warning else "Check the messages" not in caplog.text


def test_a_goal_whose_picture_is_not_kept_makes_no_case(workspace, caplog):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 500}}
    run_goals(workspace, lambda case: False, {"goal": "Read the scan.", "messages": [HumanMessage([picture])]})
    assert (cases_of(workspace), "makes no case" in caplog.text) == ([], True)


def why(goal):
    return f"{(word := goal.split()[-1])} must be {WORDS[word]}."


def answers_in(messages):
    return sorted(set(re.findall(r"[A-Z]\w+ must be [a-z]+\.", messages[-1].text)))


def analyses(messages):
    found = answers_in(messages)
    return {"cause": "No word", "why": found[0], "turn": 2, "quotes": []} if found else {"groups": []}


def copies(messages):
    keys = re.findall(r'"key": "(.*?)"', messages[-1].text)
    return {"edits": [{"file": "p.md", "op": "append", "after": " ".join(answers_in(messages)), "addresses": keys}]}


def refined(workspace, cases, proposer, **options):
    (workspace.path.parent / "p.md").write_text("Translate.\n")
    return refinement_graph(
        "de",
        workspace=workspace,
        mode="auto_apply",
        goals=True,
        proposers=[proposer],
        files=["p.md"],
        root=workspace.path.parent,
        cases=[*cases, {"id": "ok"}],
        replay=lambda files, case: case["id"] == "ok" or why(case["goal"]) in files["p.md"],
        deterministic=True,
        **options,
    ).invoke({})["refinement"]


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("has_analyst", [False, True])
def test_a_proposer_cannot_copy_the_answer_to_a_held_out_case(workspace, has_analyst, times):
    run_goals(workspace, lambda case: Verdict("unmet", why(case.goal)), *[{"goal": f"Say {w}"} for w in WORDS] * times)
    cases, proposer = cases_of(workspace), ScriptedModel([copies])
    run = refined(workspace, cases, proposer, analyst=ScriptedModel([analyses]) if has_analyst else None)
    held_out = {why(case["goal"]) for case in cases if case["id"] in run["held_out"]}
    seen = answers_in(proposer.calls[0])
    assert (len(held_out), held_out & set(seen), bool(seen), run["status"]) == (3, set(), True, "rejected")


def test_a_case_counts_as_shown_if_the_only_finding_gives_it_away(workspace):
    cases = [{"id": word, "goal": f"Say {word}", "tell_goal": True} for word in WORDS]
    held_out = split_cases({case["id"]: case for case in cases}, {word: [Outcome(False)] for word in WORDS}).held_out
    run_goals(workspace, lambda case: Verdict("unmet", why(case.goal)), {"goal": f"Say {held_out[0]}"})
    run = refined(workspace, cases, ScriptedModel([copies]))
    assert (run["held_out"], held_out[0] in run["shown"], run["status"]) == (held_out[1:], True, "rejected")


def test_a_lesson_that_the_judge_skips_is_no_pass(caplog):
    case = {"id": 1, "goal": "Greet.", "lessons": ["Say Sie."]}
    skipping = agent_replay(lambda files: saying("Hallo du."), judge=LLMJudge(ScriptedModel([{"status": "met"}])))
    plain = agent_replay(lambda files: saying("Hallo du."), judge=lambda case: True)
    assert skipping({}, case).status == "undecided"
    assert ("Say Sie." in plain({}, case).caveats[0], "may break a lesson" in caplog.text) == (True, True)


@pytest.mark.parametrize(
    "picture",
    [
        {"image": {"format": "png", "source": {"bytes": "aGk="}}},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    ],
)
def test_a_picture_that_cannot_be_converted_costs_only_its_own_transcript(tmp_path, picture):
    def failed(id, said):
        return {"id": id, "success": False, "messages": [{"role": "user", "content": said}, ("ai", "Soon.")]}

    rows = [failed("plain", "Where is it?"), failed("scan", [{"type": "text", "text": "See."}, picture])]
    (path := tmp_path / "night.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    said = judgment("refine", "cases", path, "-o", out := tmp_path / "cases.jsonl", "--last", 2)
    assert (json.loads(out.read_text())["id"], "raise --last" in said) == ("plain", True)
