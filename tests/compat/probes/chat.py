"""Questions about a held reply and about a tool call: their keys, and what each answer leads to."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Policy, Verdict, resume_answered
from judgment_graph.middleware import ToolApprovalMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.compat import scenes
from tests.compat.facts import at_least, attributes, exactly, shape
from tests.compat.scenes import CONFIG, new_workspace, start

TURN = {"messages": [("user", "Pay me back.")]}
REQUEST = "id kind status thread_id loop goal reason cause actions remember title conversation drafts tool_call"


def _edited(name, **args):
    return {"decisions": [{"type": "edit", "edited_action": {"name": name, "args": args}}]}


REPLY_ANSWERS = {
    **{action: action for action in ("accept", "skip", "abort")},
    "retry": {"action": "retry", "message": "Be brief."},
    "retry and remember": {"action": "retry", "message": "Be brief.", "remember": True},
    "reply": {"action": "reply", "message": "We will call you."},
    "an edit that fills in reply": _edited("review_goal", reply="We will call you."),
    "an edit that fills in hint": _edited("review_goal", hint="Be brief."),
    "Agent Inbox's response": [{"type": "response", "args": "Be brief."}],
    **{f"Agent Inbox's {kind}": [{"type": kind, "args": None}] for kind in ("accept", "ignore")},
}
CALL_ANSWERS = {
    **{action: action for action in ("approve", "reject")},
    **{f"the decision {kind}": {"decisions": [{"type": kind}]} for kind in ("approve", "reject")},
    "edit": {"action": "edit", "args": {"dollars": 350}},
    "the decision edit": _edited("refund", dollars=350),
}


def _held(workspace, verdicts=(False, True)):
    options = {"goal": "Answer the customer.", "hold": True, "fallback": "Sorry.", "policy": Policy(max_attempts=1)}
    return scenes.loop("middleware", verdicts, ["A draft.", "A better one."], workspace=workspace, **options)


def _replied(state, workspace):
    said = [message.text for message in state["messages"]]
    return exactly({"status": state["judgment"]["status"], "said": said, "lessons": len(workspace.lessons.list())})


def refund(dollars: int) -> str:
    """Pay a customer back."""
    return f"Refunded ${dollars}."


def _approving(workspace, judge=None):
    middleware = ToolApprovalMiddleware({"refund": judge or ScriptedJudge([Verdict("undecided", "Ask.")])}, workspace)
    model = ScriptedModel([tool_call("refund", dollars=400), "Done."])
    return create_agent(model, [refund], middleware=[middleware], checkpointer=InMemorySaver())


def _called(state, workspace):
    [result] = (message for message in state["messages"] if message.type == "tool")
    paid = [dollars for dollars in (350, 400) if f"Refunded ${dollars}." in result.text]
    return exactly(
        {"status": result.status, "paid": paid, "labels": [[x.tool, x.gold] for x in workspace.labels.all()]}
    )


FORMS = {"reply": (_held, _replied, REPLY_ANSWERS), "tool call": (_approving, _called, CALL_ANSWERS)}


def facts(model):
    for form, (build, outcome, answers) in FORMS.items():
        graph, first = build(workspace := new_workspace()), next(iter(answers))
        value = start(graph, TURN)["__interrupt__"][0].value
        yield f"{form}: value", shape(value)
        yield f"{form}: kind", exactly(value["question"]["kind"])
        yield f"{form}: actions", at_least(value["question"]["actions"])
        yield f"{form}: action requests", exactly([request["name"] for request in value["action_requests"]])
        yield f"{form}: decisions", at_least(value["review_configs"][0]["allowed_decisions"])
        yield f"{form}: request", attributes(request := workspace.inbox.pending()[0], REQUEST)
        yield f"{form}: answer", attributes(workspace.inbox.answer(request.id, first).answer, "action args enforce")
        yield f"{form}: {first}, by the inbox", outcome(resume_answered(graph, workspace)["t1"], workspace)
        for name, answer in answers.items():
            start(graph := build(workspace := new_workspace()), TURN)
            yield f"{form}: {name}", outcome(start(graph, Command(resume=answer)), workspace)

        start(graph := build(workspace := new_workspace()), TURN)
        [request] = workspace.inbox.pending()
        start(graph, {"messages": [("user", "Hello?")]})
        yield f"{form}: after a new message", exactly(workspace.inbox.get(request.id).status)

    for status in ("met", "unmet"):
        graph = _approving(workspace := new_workspace(), judge := ScriptedJudge([status]))
        yield f"tool call: {status}", _called(start(graph, TURN), workspace)
    yield "tool call: in the judge's case", shape(judge.calls[0].state["tool_call"])

    stream = _held(workspace := new_workspace(), [True]).stream(TURN, CONFIG, stream_mode="messages", durability="sync")
    yield "reply: the stream", exactly([[message.text, about["langgraph_node"]] for message, about in stream])
    yield "reply: its goal's message", exactly(workspace.goals.get("t1").message)
