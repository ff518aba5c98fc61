"""With `observe`, each turn gets a verdict and the agent notices nothing. The models and judges are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from judgment_graph import Check, LLMJudge, Policy, Step, Verdict, plan_graph
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.nodes import JudgmentState, agent_node, decide_node, goal_node, judge_node
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.chat import GOAL, Chat, StreamingModel, calls, conversation, says
from tests.middleware.test_held import an_agent_as_judge, look_up
from tests.middleware.test_tool_approval import LARGE, Shop, refunds
from tests.ways import Driver, HttpError, chain, costing, create_deep_agent, done, status

OBSERVE = Policy(
    observe=True, confirm_done=True, max_cost=0.01, max_tokens=1, hard_limits=True, keep_best=True, answer_within=1
)
SCRIPT = [calls(("look_up", {"order": 1}), text="One moment."), "It ships today.", "You are welcome."]


def without_ids(message):
    calls = [call | {"id": ""} for call in getattr(message, "tool_calls", [])]
    return type(message), message.content, message.additional_kwargs, message.response_metadata, calls


def two_turns(chat):
    streamed = [item for text in ("Where is it?", "Thanks.") for _, item in chat.stream(says(text), ["messages"])]
    return {
        "stream": [(without_ids(message), where["langgraph_node"]) for message, where in streamed],
        "inputs": [list(map(without_ids, messages)) for messages in chat.model.calls],
        "messages": list(map(without_ids, chat.state["messages"])),
    }


@pytest.mark.parametrize("make", [create_agent, create_deep_agent])
@pytest.mark.parametrize(
    ("judge", "ending"),
    [
        (lambda: an_agent_as_judge, "satisfied"),
        (lambda: LLMJudge(StreamingModel([{"status": "unmet", "reason": "No."}])), "exhausted"),
        (lambda: ScriptedJudge(["waiting"]), "exhausted"),
        (lambda: ScriptedJudge([RuntimeError("Down.")]), "judge_error"),
        (lambda: lambda case: interrupt("Is it good?"), "judge_error"),
    ],
)
def test_under_the_middleware_all_is_as_it_would_be_without_us(mode, workspace, make, judge, ending):
    workspace.ledger.capture("Always mention the weather.")
    ours = JudgmentMiddleware(judge=judge(), policy=OBSERVE, goal=GOAL, criteria=["Polite"], workspace=workspace)
    options = {"tools": [look_up], "make": make, "system_prompt": "Be kind."}
    assert two_turns(Chat(SCRIPT, [ours], mode, **options)) == two_turns(Chat(SCRIPT, [], mode, **options))
    goals = workspace.goals.list()
    assert [(goal.status, goal.attempts[0].reply, goal.lessons) for goal in goals] == [
        (ending, said, []) for said in SCRIPT[:0:-1]
    ]
    assert (goals[0].reason.startswith("Only observed."), workspace.inbox.pending()) == (True, [])


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
def test_every_way_in_tells_the_agent_nothing(way, mode, workspace):
    workspace.ledger.capture("Always mention the weather.")
    loop = Driver(way, mode, [costing(50, "Hello.")], judge=ScriptedJudge([False]), policy=OBSERVE, workspace=workspace)
    out = loop.send(says("Hi") | {"goal": GOAL})
    assert (loop.told(), conversation(out), status(out)) == ("Hi", [("human", "Hi"), ("ai", "Hello.")], "exhausted")
    assert out["judgment"]["usage"]["total_tokens"] == 50
    assert conversation(loop.send({"goal": GOAL}))[2:] == [("ai", "Hello.")]


@pytest.mark.parametrize("told", ["goal_node", "agent_node"])
def test_a_graph_of_ones_own_learns_of_it_from_either_node(told):
    model, policies = ScriptedModel(["Hello."]), {told: OBSERVE}
    graph = chain(
        goal_node(policy=policies.get("goal_node")),
        agent_node(create_agent(model), policy=policies.get("agent_node")),
        judge_node(ScriptedJudge([False])),
        decide_node(),
    )
    out = graph.invoke(JudgmentState(**says("Hi"), goal=GOAL))
    assert (status(out), [[message.text for message in sent] for sent in model.calls]) == ("exhausted", [["Hi"]])


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
@pytest.mark.parametrize("where", ["model", "tool"])
def test_the_agents_errors_are_raised_as_they_are_and_recorded(way, mode, workspace, where):
    def broken() -> str:
        """Fail."""
        raise error

    error = HttpError(503)
    script = [error] if where == "model" else [calls(("broken", {}))]
    loop = Driver(
        way, mode, script, tools=[broken], judge=ScriptedJudge([True]), policy=OBSERVE, goal=GOAL, workspace=workspace
    )
    with pytest.raises(HttpError) as raised:
        loop.send(says("Hi"))
    goal = workspace.goals.get("t1")
    assert (raised.value, loop.turns, goal.status, goal.attempts[0].status) == (error, 1, "aborted", "agent_error")
    assert loop.resume_answered(interrupted=True) == {}


def fails(*_):
    raise RuntimeError("It broke.")


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
@pytest.mark.parametrize(
    "options",
    [
        {"checks": [Check("broken", fails, snapshot=fails)]},
        {"evidence": fails},
        {"domain": fails},
        {"checks": [Check("broken", fails)]},
    ],
)
def test_no_trouble_of_ours_reaches_the_caller(way, workspace, options):
    loop = Driver(
        way, "sync", ["Hello."], judge=ScriptedJudge([True]), policy=OBSERVE, goal=GOAL, workspace=workspace, **options
    )
    out = loop.send(says("Hi"))
    assert (conversation(out), status(out) in ("unjudged", "judge_error")) == (
        [("human", "Hi"), ("ai", "Hello.")],
        True,
    )


def test_other_middleware_may_rewrite_an_observed_reply():
    @after_agent
    def sign(state, runtime):
        return {"messages": [AIMessage("Signed.", id=state["messages"][-1].id)]}

    ours = JudgmentMiddleware(judge=lambda case: Verdict("met"), policy=OBSERVE, goal=GOAL)
    assert Chat(["Hello."], [sign, ours]).send()["messages"][-1].text == "Signed."


def test_a_tools_judge_still_stops_an_observed_agent():
    shop = Shop([refunds(LARGE)], way="after a goal", goal_policy=OBSERVE)
    assert (status(shop.send()), len(shop.model.calls)) == ("aborted", 3)


def test_what_cannot_only_observe_says_so():
    judge = ScriptedJudge([True])
    with pytest.raises(ValueError, match="Choose one"):
        JudgmentMiddleware(judge=judge, policy=OBSERVE, hold=True)
    with pytest.raises(ValueError, match="is for goals"):
        ToolApprovalMiddleware({"refund": judge}, policy=OBSERVE)
    with pytest.raises(ValueError, match="A plan must tell"):
        plan_graph(done, [Step("one", "Do it.")], judge=judge, policy=OBSERVE)
