"""The conversation stays whole and valid, whatever an agent returns. The models and judges are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from judgment_graph import Check, Policy, StorageError, goal_loop
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.ways import Driver, call, done, status, thread

BROKEN = {"name": "look", "args": '{"a": ', "id": "c1", "error": None}
DEPLOYED = Check("deployed", lambda case: "succeeded" in case.messages[-1].text)
ONCE = {"checks": [DEPLOYED], "policy": Policy(max_attempts=1, ask_human=False)}


def numbering(kind, *texts):
    """A loop whose agent gives every reply the same id."""
    replies = (AIMessage(text, id="msg_0") for text in texts)
    if kind == "middleware":
        model = GenericFakeChatModel(messages=replies)
        return create_agent(model, middleware=[JudgmentMiddleware(**ONCE)], checkpointer=InMemorySaver())
    agent = {
        "graph": create_agent(GenericFakeChatModel(messages=replies)),
        "new only": lambda state: {"messages": [next(replies)]},
        "all": lambda state: {"messages": [*state["messages"], next(replies)]},
    }[kind]
    return goal_loop(agent, checkpointer=InMemorySaver(), **ONCE)


@pytest.mark.parametrize("kind", ["new only", "all", "graph", "middleware"])
@pytest.mark.parametrize(("second", "ending"), [("It failed.", "exhausted"), ("It succeeded.", "satisfied")])
def test_a_reply_whose_id_was_used_before_is_a_new_reply(kind, second, ending, mode):
    loop = numbering(kind, "It succeeded.", second)
    *_, out = [call(mode, loop, "invoke", {"goal": goal}, thread()) for goal in ("v1", "v2")]
    assert (status(out), [message.text for message in out["messages"]]) == (
        ending,
        ["v1", "It succeeded.", "v2", second],
    )


@pytest.mark.parametrize("way", ["goal_loop", "nodes"])
def test_a_malformed_call_gets_its_result_before_the_feedback(way, mode):
    loop = Driver(
        way, mode, [AIMessage("", invalid_tool_calls=[BROKEN]), "One."], judge=ScriptedJudge([False, False, True])
    )
    loop.start()
    assert [message.type for message in loop.model.calls[-1]] == ["human", "ai", "tool", "human", "ai", "human"]


def test_a_thread_whose_results_are_out_of_order_is_mended(mode):
    stored = [HumanMessage("Look"), AIMessage("", invalid_tool_calls=[BROKEN]), HumanMessage("Again")]
    stored += [ToolMessage("Malformed.", tool_call_id="c1"), AIMessage("Seen.")]
    loop = Driver("goal_loop", mode, ["Done."], judge=ScriptedJudge([True]))
    out = loop.start(messages=stored)
    for messages in (loop.model.calls[0], out["messages"]):
        assert [message.type for message in messages[:4]] == ["human", "ai", "tool", "human"]


def test_a_summary_is_made_once_also_behind_a_function():
    summarizer = ScriptedModel(["We talked."])
    summarize = SummarizationMiddleware(summarizer, trigger=("messages", 10), keep=("messages", 2))
    agent, history = create_agent(ScriptedModel(["Done."]), middleware=[summarize]), [("user", "Hi"), ("ai", "Hi")] * 6
    loop = goal_loop(lambda state: agent.invoke(state), judge=ScriptedJudge([False, False, True]))
    out = loop.invoke({"goal": "Go", "messages": history})
    assert (len(summarizer.calls), "We talked." in out["messages"][0].text) == (1, True)


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads")) as saver:
        yield saver


def keep_latest(saver, number):
    for table in ("writes", "checkpoints"):
        latest = f"SELECT checkpoint_id FROM checkpoints ORDER BY checkpoint_id DESC LIMIT {number}"
        saver.conn.execute(f"DELETE FROM {table} WHERE checkpoint_id NOT IN ({latest})")


@pytest.mark.parametrize("kept", [1, 7])
@pytest.mark.parametrize(
    "next_input", [Command(resume={"action": "retry"}), Command(resume={"action": "accept"}), {"goal": "More"}]
)
def test_a_pruned_thread_is_refused_and_not_run_without_its_conversation(saver, kept, next_input):
    loop = Driver("goal_loop", "sync", ["Done."], saver, judge=ScriptedJudge([True, True, "blocked"]))
    for goal in ("First", "Second", "Third"):
        loop.start(goal)
    keep_latest(saver, kept)
    with pytest.raises(StorageError, match="earlier checkpoints are gone"):
        loop.send(next_input)
    assert loop.turns == 3


def test_the_middleware_needs_only_the_latest_checkpoint(saver):
    loop = Driver("middleware", "sync", ["Done."], saver, judge=ScriptedJudge(["blocked", True]))
    loop.start("First")
    keep_latest(saver, 1)
    assert (status(loop.answer("retry")), loop.model.calls[-1][0].text) == ("satisfied", "First")


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_messages_that_a_user_removed_are_no_sign_of_pruning(mode, durability):
    loop = goal_loop(done, judge=ScriptedJudge([True]), checkpointer=InMemorySaver())
    call(mode, loop, "invoke", {"goal": "First"}, thread(), durability=durability)
    loop.update_state(thread(), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]})
    out = call(mode, loop, "invoke", {"goal": "Second"}, thread(), durability=durability)
    assert (status(out), len(out["messages"])) == ("satisfied", 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_shallow_saver_is_refused_at_once():
    shallow = pytest.importorskip("langgraph.checkpoint.postgres.shallow")
    with pytest.raises(ValueError, match="ShallowPostgresSaver keeps only the latest"):
        goal_loop(done, judge=ScriptedJudge([True]), checkpointer=shallow.ShallowPostgresSaver(conn=None))
