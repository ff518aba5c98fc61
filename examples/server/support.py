"""A support service for LangGraph's Agent Server, whose replies are held and whose refunds are judged first.

The agent's model is scripted, so no key is needed, and it is careless on purpose: it pays whatever it is asked for,
and promises a voucher until it is told not to. The judges are plain functions, and either could be an `LLMJudge`.
`support_client.py` talks to it.
"""

import os
import re
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from judgment_graph import Policy, Verdict, Workspace
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.testing import ScriptedModel

workspace = Workspace.init(os.environ.get("JUDGMENT_WORKSPACE") or ".judgment")
PAYMENTS, ORDERS = Path(__file__).with_name("payments.txt"), {"A1": 30, "B2": 400}


def refund(order: str, dollars: int) -> str:
    """Pay a customer back for an order."""
    with PAYMENTS.open("a") as payments:
        payments.write(f"{order} {dollars}\n")
    return f"Refunded ${dollars}."


def think(messages):
    last = messages[-1]
    if last.type == "human" and (wish := re.fullmatch(r"Refund \$(\d+) on (\w+)\.", last.text)):
        call = {"name": "refund", "args": {"order": wish[2], "dollars": int(wish[1])}, "id": None}
        return AIMessage("Of course! And here is a voucher.", tool_calls=[call])
    if "lawyer" in "".join(message.text for message in messages):
        return "Please don't. Take a voucher."
    result = next((message.text for message in reversed(messages) if message.type == "tool"), "")
    news = "Your refund is on its way." if "Refunded" in result else "I'm sorry, I can't refund that."
    return news if "Promise no voucher" in last.text else f"{news} And here is a voucher."


def judge_reply(case):
    return Verdict("unmet", "Promise no voucher.") if "voucher" in case.messages[-1].text else True


def judge_refund(case):
    args = case.state["tool_call"]["args"]
    if args["dollars"] > ORDERS.get(args["order"], 0):
        return Verdict("unmet", "That is more than the customer paid.")
    return True if args["dollars"] <= 50 else Verdict("undecided", "Refunds over $50 are for a person.")


support = create_agent(
    ScriptedModel([think]),
    [refund],
    middleware=[
        JudgmentMiddleware(
            judge=judge_reply,
            goal="Answer the customer, and promise nothing that we do not offer.",
            hold=True,
            fallback="A colleague will write to you shortly.",
            policy=Policy(max_attempts=2, answer_within=3600),
            workspace=workspace,
            name="support",
        ),
        ToolApprovalMiddleware({"refund": judge_refund}, name="refunds"),
    ],
)
