"""The goal, the lessons and people's words reach the model, in a form that servers take. The models are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware, before_model, dynamic_prompt
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from judgment_graph import Workspace, goal_loop
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import Driver, call, create_deep_agent, status

GOAL, LESSON, HINT = "Catalogue the zebras.", "Skip the okapis.", "Ask the keeper."


@pytest.fixture
def taught(tmp_path):
    workspace = Workspace.init(tmp_path / ".judgment")
    workspace.ledger.capture(LESSON)
    return workspace


def look() -> str:
    """Look."""
    return "Stripes."


@before_model
def forget_everything(state, runtime):
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("We talked.")]}


@dynamic_prompt
def own_prompt(request):
    return "Be brief."


def summarizer():
    return SummarizationMiddleware(ScriptedModel(["We talked."]), trigger=("messages", 2), keep=("messages", 1))


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
@pytest.mark.parametrize("stack", [[summarizer()], [forget_everything], [summarizer(), own_prompt]])
def test_whatever_a_summarizer_does_the_model_has_the_goal_the_lessons_and_what_people_said(way, mode, stack, taught):
    judge = ScriptedJudge(["blocked", False, "blocked", False, True])
    loop = Driver(
        way, mode, [tool_call("look"), "Done."] * 5, tools=[look], middleware=stack, judge=judge, workspace=taught
    )
    loop.start(GOAL)
    loop.answer("retry", message=HINT, remember=False)
    out = loop.answer("retry", message="Count the foals.", remember=False)
    assert (status(out), loop.turns) == ("satisfied", 10)
    for turn in range(0, 10, 1 if way == "middleware" else 2):
        wanted = [GOAL, LESSON, *[HINT] * (turn >= 2), *["Count the foals."] * (turn >= 6)]
        assert [text for text in wanted if text not in loop.told(turn)] == []
    assert not any(LESSON in message.text for message in out["messages"])


def by_hand(model):
    return lambda state: {"messages": [model.invoke([SystemMessage("Be brief."), *state["messages"]])]}


@pytest.mark.parametrize(
    "agent",
    [
        lambda model: create_agent(model, system_prompt="Be brief."),
        lambda model: create_agent(model, middleware=[own_prompt]),
        lambda model: create_deep_agent(model, system_prompt="Be brief."),
        by_hand,
    ],
)
def test_an_agent_with_a_system_prompt_is_sent_no_second_one(agent, mode, taught):
    model = ScriptedModel(["Done."])
    loop = goal_loop(agent(model), judge=ScriptedJudge([False, True]), workspace=taught)
    out = call(mode, loop, "invoke", {"goal": GOAL, "messages": [("user", "Hello")]})
    for sent in model.calls:
        text = " ".join(message.text for message in sent)
        assert [n for n, message in enumerate(sent) if message.type == "system"] == [0]
        assert ("Be brief." in sent[0].text, text.count(GOAL), text.count(LESSON)) == (True, 1, 1)
    first, second = ([message.text for message in sent] for sent in model.calls)
    assert second[: len(first)] == first  # A provider's cache still applies.
    assert [(m.type, m.text, m.additional_kwargs) for m in out["messages"][:2]] == [
        ("human", "Hello", {}),
        ("ai", "Done.", {}),
    ]


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_conversations_own_system_message_takes_the_brief_and_is_stored_without_it(way, mode, taught):
    loop = Driver(way, mode, ["Done."], judge=ScriptedJudge([True]), workspace=taught)
    out = loop.start(GOAL, messages=[("system", "Be brief."), ("user", "Hello")])
    system, user = loop.model.calls[0]
    assert (system.text.startswith("Be brief."), LESSON in system.text, user.text) == (True, True, "Hello")
    assert out["messages"][0].text == "Be brief."


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "nodes"])
@pytest.mark.parametrize("beside", [[], [("user", "I am bob@example.com")]])
def test_what_the_agents_pii_filter_redacts_reaches_neither_its_model_nor_the_judge(way, mode, beside):
    judge = ScriptedJudge(["blocked", True])
    loop = Driver(way, mode, ["Done."], middleware=[PIIMiddleware("email")], judge=judge)
    loop.start("Write to ann@example.com", criteria=["cy@example.com is copied"], messages=beside)
    out = loop.answer("edit", goal="Write to di@example.com", message="Ask ed@example.com")
    shown = [(case.goal, case.criteria, case.messages, case.state) for case in judge.calls]
    assert "[REDACTED_EMAIL] is copied" in loop.told(0)
    assert "@example.com" not in repr([loop.model.calls, [case[:3] for case in shown], out["messages"]])


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_a_goal_that_the_filter_blocks_is_sent_to_no_model(way, mode):
    loop = Driver(
        way, mode, ["Done."], middleware=[PIIMiddleware("email", strategy="block")], judge=ScriptedJudge([True])
    )
    out = loop.start("Write to ann@example.com", messages=[("user", "Hello")])
    assert (status(out), loop.turns, "PIIDetectionError" in out["judgment"]["reason"]) == ("aborted", 0, True)


def test_a_deep_agents_summary_lasts_and_takes_nothing_with_it(mode, taught):
    model = ScriptedModel(["Done. " * 300], profile={"max_input_tokens": 10_000})
    history = [(role, "word " * 500) for _ in range(12) for role in ("user", "ai")]
    options = {"judge": ScriptedJudge([False, True]), "workspace": taught}
    agent = goal_loop(create_deep_agent(model), **options)
    call(mode, agent, "invoke", {"goal": GOAL, "messages": history})
    _summary, *attempts = [" ".join(message.text for message in sent) for sent in model.calls]
    assert [(GOAL in text, LESSON in text, len(text) < 20_000) for text in attempts] == [(True, True, True)] * 2
