"""A support chat with held replies and judged refunds: its graph, what it left behind, and the promises about it."""

import random
from collections import Counter

from langchain.agents import create_agent
from langgraph.config import get_config

from judgment_graph import Policy
from judgment_graph.inbox.notes import ABOUT, RAN, noted
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.testing import ScriptedModel
from judgment_graph.workspace import questions_of
from tests.chat import BAD, GOAL, GOOD, calls, leaks, quoting_judge
from tests.crashes.journal import only
from tests.ways import thread

NAME, FALLBACK = "support", "A colleague will write to you."
ALLOWED, UNSURE, REFUSED = 10, (101, 102), 1000
ANSWERS = {
    "tool_call": ("approve", "approve", "edit", "reject"),
    "reply": ("retry", "retry", "accept", "reply", "skip"),
}


def graph(site):
    def thread_id():
        return get_config()["configurable"]["thread_id"]

    def think(messages):
        """A draft, the refunds, and then more drafts, whose fate is the same however often they are written."""
        site.enter("hold")
        told = sum(message.type == "human" for message in messages)
        if told > 1 and not any(message.type == "tool" for message in messages):
            return calls(*(("refund", {"amount": amount}) for amount in (ALLOWED, *UNSURE, REFUSED)), text=BAD)
        return GOOD if told > 2 and random.Random(f"{site.place.seed} {thread_id()} {told}").random() < 0.5 else BAD

    def refund(amount: int) -> str:
        """Pay money back."""
        site.enter("pay")
        site.journal.add("paid", thread=thread_id(), amount=amount)
        return "Paid."

    def fickle(case):
        """If it were asked twice about a call, it might then let it through."""
        amount = case.state["tool_call"]["args"]["amount"]
        is_asked = any(r.tool_call for r in questions_of(site.workspace).on_thread(thread_id()))
        return amount != REFUSED and (amount == ALLOWED or is_asked or None)

    options = {"workspace": site.workspace, "name": NAME}
    policy = Policy(max_attempts=2, stall_after=None)
    middleware = [
        JudgmentMiddleware(judge=quoting_judge, policy=policy, goal=GOAL, hold=True, fallback=FALLBACK, **options),
        ToolApprovalMiddleware({"refund": fickle}, **options),
    ]
    return create_agent(ScriptedModel([think]), [refund], middleware=middleware, checkpointer=site.saver)


def answer_to(asked, action, by):
    edit = {"args": {"amount": -asked.tool_call["args"]["amount"]}} if action == "edit" else {}
    return {"action": action, "by": by, "message": None if action == "accept" else f"Words of {by}."} | edit


def _chat(site, id):
    state, goals = site.graph(NAME).get_state(thread(id)), site.workspace.goals.list(loop=NAME, limit=None)
    return {
        "next": list(state.next),
        "status": state.values["judgment"]["status"],
        "recorded": [goal.status for goal in goals if goal.thread_id == id],
        "said": [
            [message.type, message.text]
            for message in state.values["messages"]
            if message.type != "tool" and message.text
        ],
        "has_a_draft": leaks(list(site.saver.list(thread(id)))),
        "questions": [
            {
                "id": asked.id,
                "status": asked.status,
                "amount": asked.tool_call and asked.tool_call["args"]["amount"],
                "action": asked.answer and asked.answer.action,
                "by": asked.answer and asked.answer.by,
                "was_cut_off": noted(asked, RAN) == {},
            }
            for asked in questions_of(site.workspace).on_thread(id)
            if not noted(asked, ABOUT)
        ],
    }


def gather(site, events):
    return {begun["id"]: _chat(site, begun["id"]) for begun in only(events, "started") if begun["graph"] == NAME}


def _refunds(id, chat, paid):
    """A call that its judge allowed runs at least once, like any step. One that a person approved runs at most once."""
    approved = {
        q["amount"] * (-1 if q["action"] == "edit" else 1): q
        for q in chat["questions"]
        if q["action"] in ("approve", "edit")
    }
    if unapproved := paid.keys() - {ALLOWED, *approved}:
        yield "unapproved", f"{id} paid {sorted(unapproved)}"
    if sorted(q["amount"] for q in chat["questions"] if q["amount"]) != list(UNSURE) or not paid[ALLOWED]:
        yield "lost", f"{id} paid {dict(paid)}, and asked {chat['questions']}"
    for amount, asked in approved.items():
        if paid[amount] > 1 or not (paid[amount] or asked["was_cut_off"]):
            yield "twice" if paid[amount] else "lost", f"{id} paid {amount} {paid[amount]} times"


def _reply(id, chat):
    last = next((q for q in reversed(chat["questions"]) if not q["amount"]), {"action": None, "by": None})
    endings = {
        "accept": ("accepted", BAD),
        "reply": ("accepted", f"Words of {last['by']}."),
        "skip": ("skipped", FALLBACK),
    }
    status, reply = endings.get(last["action"], ("satisfied", GOOD))
    if (chat["status"], chat["said"][1:]) != (status, [["ai", reply]]):
        yield "wrong reply", f"{id} was answered {last['action']}, is {chat['status']}, and has {chat['said']}"
    if chat["has_a_draft"] and last["action"] != "accept":
        yield "leak", f"{id} has a draft in a checkpoint"
    if chat["next"] or any(asked["status"] != "done" for asked in chat["questions"]):
        yield "stranded", f"{id} is before {chat['next']}, with {chat['questions']}"
    if chat["recorded"] != [chat["status"]]:
        yield "journal", f"{id} is {chat['status']}, and recorded as {chat['recorded']}"


def objections(evidence):
    chats = evidence["chats"]
    for id, chat in chats.items():
        yield from _refunds(
            id, chat, Counter(e["amount"] for e in only(evidence["events"], "paid") if e["thread"] == id)
        )
        yield from _reply(id, chat)
    answers = {asked["id"]: asked["by"] for chat in chats.values() for asked in chat["questions"]}
    for told in only(evidence["events"], "chat answered"):
        if answers.get(told["id"]) != told["by"]:
            yield "lost", f"{told['by']} was told that question {told['id']} has their answer"
