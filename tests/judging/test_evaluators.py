"""Other libraries' evaluators as judges. openevals is real, its tracing is off, and its model is a scripted server."""

import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from judgment_graph import Case, as_judge, goal_loop
from judgment_graph.judging.evaluating.identity import identity
from judgment_graph.testing import ScriptedJudge
from tests.provider import Reply
from tests.ways import call, done

CALL = AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "1"}])
MESSAGES = [
    AIMessage("Earlier."),
    HumanMessage("Where is it?"),
    CALL,
    ToolMessage("In Oslo.", tool_call_id="1"),
    AIMessage("It ships today."),
]
CASE = Case(
    "Answer the customer.", criteria=["It is polite"], messages=MESSAGES, background=1, evidence={"notes": "Sent."}
)


def openevals(module):
    pytest.importorskip("openevals", reason="needs openevals, from the extra `dev`")
    return import_module(f"openevals.{module}")


def scoring(server, *scores):
    server.replies = [Reply(json.dumps({"reasoning": f"It deserves {score}.", "score": score})) for score in scores]


@pytest.mark.parametrize("make", ["create_llm_as_judge", "create_async_llm_as_judge"])
def test_an_llm_evaluator_sees_the_goal_the_reply_and_the_work(server, mode, make):
    evaluator = getattr(openevals("llm"), make)(
        prompt=openevals("prompts").CORRECTNESS_PROMPT, model="openai:gpt-4o-mini"
    )
    scoring(server, False)
    verdict = call(mode, as_judge(evaluator), "invoke", CASE)
    assert (verdict.status, verdict.reason, verdict.usage["total_tokens"] > 0) == ("unmet", "It deserves False.", True)
    sent = json.dumps(server.requests[0]["messages"])
    assert [
        part
        for part in ("Answer the customer.", "It is polite", "Where is it?", "It ships today.", "Sent.")
        if part not in sent
    ] == []
    assert "Earlier." not in sent


def test_a_continuous_evaluator_drives_a_loop(server):
    evaluator = openevals("llm").create_llm_as_judge(
        prompt="{inputs} {outputs}", model="openai:gpt-4o-mini", continuous=True
    )
    scoring(server, 0.69, 0.7, 0.99)
    assert goal_loop(done, judge=as_judge(evaluator, 0.7)).invoke({"goal": "Go."})["judgment"]["attempts"] == 2
    assert "needs threshold=" in as_judge(evaluator).invoke(CASE).reason


def test_an_evaluator_with_another_model_is_another_judge():
    evaluators = (
        openevals("llm").create_llm_as_judge(prompt="{outputs}", model=f"openai:{name}") for name in ("a", "b")
    )
    assert len({identity("judge", as_judge(evaluator)) for evaluator in evaluators}) == 2


def test_a_trajectory_evaluator_sees_the_tool_calls(server):
    module = openevals("trajectory.llm")
    evaluator = module.create_trajectory_llm_as_judge(
        prompt=module.TRAJECTORY_ACCURACY_PROMPT, model="openai:gpt-4o-mini"
    )
    scoring(server, True)
    assert (as_judge(evaluator).invoke(CASE).status, "In Oslo." in json.dumps(server.requests[0])) == ("met", True)


def test_one_that_needs_a_reference_or_other_arguments(server):
    judge, said = as_judge(openevals("exact").exact_match), {"goal": "Add.", "messages": [("ai", "4")]}
    assert [
        judge.invoke(said | more).status for more in ({"reference_outputs": "4"}, {"reference_outputs": "5"}, {})
    ] == ["met", "unmet", "error"]
    grounded = openevals("llm").create_llm_as_judge(prompt="{context} {outputs}", model="openai:gpt-4o-mini")
    scoring(server, True)
    assert "context" in as_judge(grounded).invoke(CASE).reason
    assert as_judge(grounded, arguments=lambda case: {"context": case.evidence["notes"], "outputs": "Hi"}).invoke(CASE)


@pytest.mark.parametrize(
    ("result", "status"),
    [
        (True, "met"),
        (3, "met"),
        (2.9, "unmet"),
        ((4, "Good."), "met"),
        ({"score": False}, "unmet"),
        (SimpleNamespace(score=5, reason="Good."), "met"),
        ([{"score": 5}, {"score": 1}], "unmet"),
        ([{"score": 5}, {"score": None}], "undecided"),
        ([], "undecided"),
        (None, "undecided"),
        (float("nan"), "undecided"),
        ("5", "error"),
        ({"grade": 5}, "error"),
    ],
)
def test_any_function_that_returns_a_score(result, status):
    async def later(outputs):
        return result

    assert [as_judge(each, 3).invoke(CASE).status for each in (lambda case: result, later, lambda **given: result)] == [
        status
    ] * 3


def test_what_cannot_be_adapted_is_refused_at_once():
    judge = ScriptedJudge([True])
    assert as_judge(judge) is judge
    for arguments, problem in [
        ((lambda question, answer: 1,), "pass arguments="),
        (("openai:gpt-4o",), "LLMJudge"),
        ((judge, 0.5), "for a function"),
        ((len, "high"), "threshold"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            as_judge(*arguments)
