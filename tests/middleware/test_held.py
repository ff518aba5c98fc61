"""No word of an unverified reply reaches the caller. The models are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, PIIMiddleware, SummarizationMiddleware, after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.tools import tool
from pydantic import BaseModel

from judgment_graph import Check, LLMJudge, Panel, Policy, Verdict, Voter, Workspace
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.chat import BAD, GOAL, GOOD, Chat, StreamingModel, calls, conversation, leaks, quoting_judge, says
from tests.ways import HttpError, costing, create_deep_agent, is_plain_json, quick, status, thread

FALLBACK = "A colleague will write to you."


def look_up(order: int) -> str:
    """Find an order."""
    return "It ships today."


def held(judge=quoting_judge, **options):
    return JudgmentMiddleware(
        judge=judge, **{"goal": GOAL, "hold": True, "fallback": FALLBACK, "policy": quick(max_attempts=3)} | options
    )


def an_agent_as_judge(case):
    """A graph inside the step would stream its state, and store it in the thread."""
    create_agent(StreamingModel([f"I read: {case.messages[-1].text}"])).invoke({"messages": case.messages})
    return quoting_judge(case)


def a_model_as_judge():
    def read(messages):
        return (
            {"status": "unmet", "reason": f"`{BAD}`"}
            if BAD in messages[-1].text
            else {"status": "met", "reason": "Good."}
        )

    return LLMJudge(StreamingModel([read]))


JUDGES = {
    "function": lambda: {"judge": quoting_judge},
    "agent": lambda: {"judge": an_agent_as_judge},
    "model": lambda: {"judge": a_model_as_judge()},
    "panel": lambda: {"judge": Panel([Voter(quoting_judge, name="a"), Voter(a_model_as_judge(), name="b")])},
    "check": lambda: {
        "judge": None,
        "checks": [Check("tone", lambda case: (not leaks(case.messages[-1]), case.messages[-1].text))],
        "evidence": lambda case: {"the reply": case.messages[-1].text},
    },
}
SCRIPTS = {
    "passes in the end": ([BAD, calls(("look_up", {"order": 1}), text=BAD), GOOD], "satisfied"),
    "never passes": ([BAD], "awaiting_human"),
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("reader", ["sync", "async", "events"])
def test_no_draft_is_in_any_stream_or_checkpoint(workspace, judge, script, reader):
    steps, ending = SCRIPTS[script]
    chat = Chat(steps, [held(workspace=workspace, **JUDGES[judge]())], reader, [look_up])
    seen = chat.events(says("Hi")) if reader == "events" else chat.stream(says("Hi"))
    assert (chat.state["judgment"]["status"], is_plain_json(chat.state["judgment"])) == (ending, True)
    assert [item for item in (*seen, *chat.checkpoints) if leaks(item)] == []
    assert workspace.goals.get("t1").attempts[0].reply == BAD


@pytest.mark.parametrize("has_workspace", [True, False])
def test_the_thread_has_the_message_the_calls_and_one_reply(mode, workspace, has_workspace):
    judge = ScriptedJudge([quoting_judge])
    chat = Chat(
        SCRIPTS["passes in the end"][0], [held(judge, workspace=workspace if has_workspace else None)], mode, [look_up]
    )
    out = chat.send("Hi")
    assert conversation(out) == [("human", "Hi"), ("ai", ""), ("tool", "It ships today."), ("ai", GOOD)]
    assert (out["judgment"]["attempts"], out["judgment"]["verdict"]["reason"]) == (2, "It is within the policy.")
    # The model still has its draft and the feedback after the tool has run. The judge reads what the user would.
    assert [message.type for message in chat.model.calls[-1]] == ["system", "human", "ai", "human", "ai", "tool"]
    assert f"It says {BAD}" in chat.told()
    assert conversation({"messages": judge.calls[-1].messages}) == conversation(out)
    if has_workspace:
        first, second = workspace.goals.get("t1").attempts
        assert (first.reply, "No reply has been sent" in first.feedback, first.tools) == (BAD, True, [])
        assert (second.reply, [use.name for use in second.tools]) == (GOOD, ["look_up"])


@pytest.mark.parametrize(("model", "kind"), [(StreamingModel, AIMessageChunk), (ScriptedModel, AIMessage)])
def test_the_reply_is_streamed_once_as_its_model_would(mode, model, kind):
    chat = Chat([BAD, GOOD], [held()], mode, model=model)
    [(_, (message, where))] = chat.stream(says("Hi"), ["messages"])
    assert (type(message), message.text, where["langgraph_node"]) == (kind, GOOD, "model")
    assert message.id == chat.state["messages"][-1].id


@pytest.mark.parametrize(("script", "reply"), [([BAD, GOOD], GOOD), ([BAD], FALLBACK)])
def test_a_client_that_reads_only_the_models_events_gets_the_reply(script, reply):
    events = Chat(script, [held(a_model_as_judge())]).events(says("Hi"))
    assert [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"] == [reply]


def test_the_callers_own_handler_hears_only_the_reply_and_a_counter_hears_every_call():
    class ToSocket(BaseCallbackHandler):
        def on_llm_end(self, response, **_):
            heard.append(response.generations[0][0].text)

    heard, named = [], {"response_metadata": {"model_name": "scripted"}}
    chat = Chat([costing(10, text).model_copy(update=named) for text in (BAD, GOOD)], [held()], model=ScriptedModel)
    with get_usage_metadata_callback() as counter:
        out = chat.graph.invoke(says("Hi"), thread() | {"callbacks": [ToSocket()]})
    assert (heard, counter.usage_metadata["scripted"]["total_tokens"], out["judgment"]["usage"]["total_tokens"]) == (
        [GOOD],
        20,
        20,
    )


def test_a_reply_that_passes_at_once_costs_one_verdict_and_stores_no_draft(mode, workspace):
    chat = Chat([GOOD], [held(judge := ScriptedJudge([True]), workspace=workspace)], mode)
    assert (conversation(chat.send("Hi"))[1:], len(chat.model.calls), len(judge.calls)) == ([("ai", GOOD)], 1, 1)
    assert not (workspace.path / "inbox/drafts").exists()


@pytest.mark.parametrize(
    ("script", "options", "ending"),
    [
        ([BAD], {}, "exhausted"),
        ([BAD], {"workspace": "dormant"}, "exhausted"),
        ([BAD], {"workspace": "real", "policy": Policy(ask_human=False)}, "exhausted"),
        ([BAD], {"judge": ScriptedJudge([RuntimeError(BAD)])}, "judge_error"),
        ([BAD], {"judge": ScriptedJudge([Verdict("blocked", BAD)])}, "blocked"),
        ([BAD, HttpError(401)], {}, "aborted"),
        ([HttpError(503)], {}, "exhausted"),
    ],
)
def test_with_nobody_to_ask_the_caller_gets_the_fallback(mode, workspace, tmp_path, script, options, ending):
    places = {"dormant": Workspace(tmp_path / "nowhere"), "real": workspace, None: None}
    chat = Chat(script, [held(**options | {"workspace": places[options.get("workspace")]})], mode)
    seen = chat.stream(says("Hi"))
    assert (chat.state["judgment"]["status"], conversation(chat.state)) == (ending, [("human", "Hi"), ("ai", FALLBACK)])
    assert not leaks(seen)


def test_with_no_fallback_there_is_a_stock_sentence():
    out = Chat([BAD], [held(fallback=None)], saver=None).send()
    assert (out["messages"][-1].text.startswith("Sorry"), leaks(out)) == (True, False)


def test_reasoning_goes_back_to_its_model_and_never_to_the_caller(workspace):
    thought = {"type": "thinking", "thinking": BAD, "signature": "s"}
    extra = {
        "additional_kwargs": {"reasoning_content": BAD},
        "response_metadata": {"logprobs": [BAD], "model_name": "m"},
    }
    first = calls(("look_up", {"order": 1})).model_copy(
        update={"content": [thought, {"type": "text", "text": BAD}]} | extra
    )
    last = AIMessage(
        [thought, {"type": "web_search_call", "id": "ws_1"}, {"type": "text", "text": GOOD, "id": "msg_1"}], **extra
    )
    chat = Chat([first, last], [held(workspace=workspace)], tools=[look_up], model=ScriptedModel)
    assert not leaks((chat.stream(says("Hi")), chat.checkpoints))
    assert chat.model.calls[-1][-2].content[0] == thought
    assert (chat.state["messages"][-1].content, chat.state["messages"][-1].response_metadata) == (
        [{"type": "text", "text": GOOD}],
        {"model_name": "m"},
    )


class Reply(BaseModel):
    text: str


@after_model
def bystander(state, runtime):
    return None


@pytest.mark.parametrize("others", [[], [bystander]])
@pytest.mark.parametrize("tools", [[], [look_up]])
@pytest.mark.parametrize("passes", [True, False])
def test_a_structured_response_is_held_too(tools, others, passes):
    script = [
        calls(("Reply", {"txt": BAD})),
        calls(("Reply", {"text": BAD})),
        *[calls(("Reply", {"text": GOOD}))] * passes,
    ]
    middleware = [held(lambda case: not leaks(case.evidence)), *others]
    chat = Chat(script, middleware, tools=tools, response_format=ToolStrategy(Reply))
    chat.graph = chat.graph.with_config(recursion_limit=30)
    assert not leaks(chat.stream(says("Hi")))
    assert chat.state.get("structured_response") == (Reply(text=GOOD) if passes else None)
    assert (chat.state["messages"][-1].text == FALLBACK) != passes


def test_the_last_turns_structured_response_proves_nothing_about_this_one():
    middleware = [held(lambda case: "structured_response" in case.evidence)]
    chat = Chat(
        [calls(("Reply", {"text": GOOD})), BAD], middleware, tools=[look_up], response_format=ToolStrategy(Reply)
    )
    assert [status(chat.send()) for _ in range(2)] == ["satisfied", "exhausted"]


def test_a_model_that_never_writes_a_valid_response_is_stopped():
    chat = Chat([calls(("Reply", {"txt": BAD}))], [held()], response_format=ToolStrategy(Reply))
    out = chat.send()
    assert (status(out), out["messages"][-1].text, leaks(out), len(chat.model.calls)) == (
        "exhausted",
        FALLBACK,
        False,
        12,
    )


@pytest.mark.parametrize(
    ("verdicts", "last"),
    [([True], ("tool", "Ticket 7.")), ([False, True], ("ai", GOOD)), (["blocked"], ("ai", FALLBACK))],
)
def test_a_tool_that_ends_the_turn_is_judged_as_the_reply(mode, verdicts, last):
    @tool(return_direct=True)
    def open_ticket() -> str:
        """Open a ticket."""
        return "Ticket 7."

    out = Chat([calls(("open_ticket", {})), GOOD], [held(ScriptedJudge(verdicts))], mode, [open_ticket]).send()
    assert (conversation(out)[-1], [kind for kind, _ in conversation(out)].count("human")) == (last, 1)


def test_middleware_that_ends_the_run_cannot_keep_the_fallback_back():
    limit = ModelCallLimitMiddleware(run_limit=1, exit_behavior="end")
    out = Chat(
        [calls(("look_up", {"order": 1}), text=BAD)], [held(ScriptedJudge([False])), limit], tools=[look_up]
    ).send()
    assert (status(out), out["messages"][-1].text, leaks(out)) == ("exhausted", FALLBACK, False)
    assert [text for kind, text in conversation(out) if kind == "ai"] == ["", FALLBACK]


def test_feedback_whose_place_was_summarized_follows_the_summary():
    summary = SummarizationMiddleware(ScriptedModel(["So far."]), trigger=("messages", 5), keep=("messages", 2))
    chat = Chat([BAD, *[calls(("look_up", {"order": n})) for n in range(2)], GOOD], [held(), summary], tools=[look_up])
    assert not leaks(chat.send("Hi"))
    assert [message.type for message in chat.model.calls[-1]] == ["system", "human", "ai", "human", "ai", "tool"]


def test_a_reply_that_other_middleware_rewrites_has_a_caveat():
    @after_model
    def sign(state, runtime):
        return {"messages": [AIMessage("Yours, the shop.", id=state["messages"][-1].id)]}

    out = Chat([GOOD], [held(), sign]).send()
    assert (status(out), out["judgment"]["caveats"]) == (
        "satisfied",
        ["Other middleware changed the reply after it was verified."],
    )


def test_a_filter_applies_to_an_accepted_draft_and_to_a_persons_hint(workspace):
    middleware = [held(workspace=workspace, policy=quick(max_attempts=1)), PIIMiddleware("email", apply_to_output=True)]
    chat = Chat(["Zebra, write to a@b.com."], middleware)
    chat.send()
    chat.answer({"action": "retry", "message": "Or to c@d.com."})
    assert "Or to [REDACTED_EMAIL]." in chat.told()
    assert "c@d.com" not in chat.told()
    assert chat.answer("accept")["messages"][-1].text == "Zebra, write to [REDACTED_EMAIL]."


def test_in_a_deep_agent(mode, workspace):
    chat = Chat(SCRIPTS["passes in the end"][0], [held(workspace=workspace)], mode, [look_up], make=create_deep_agent)
    assert not leaks((chat.stream(says("Hi")), chat.checkpoints))
    assert conversation(chat.state)[-1] == ("ai", GOOD)
    assert [message.type for message in chat.model.calls[-1]] == ["system", "human", "ai", "human", "ai", "tool"]


def test_a_turn_may_bring_its_own_goal_and_must_have_one():
    chat = Chat([BAD, GOOD], [held(goal=None)])
    assert conversation(chat.send({"goal": "Greet them."})) == [("human", "Greet them."), ("ai", GOOD)]
    with pytest.raises(ValueError, match="needs a goal"):
        chat.send("Hi")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"hold": False}, "needs hold=True"),
        ({"fallback": " "}, "fallback"),
        ({"hold": "yes"}, "hold"),
        ({"policy": Policy(confirm_done=True)}, "only in a workspace"),
    ],
)
def test_bad_options_are_refused_at_once(options, problem):
    with pytest.raises(ValueError, match=problem):
        held(**options)
