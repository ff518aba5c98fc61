"""An async support service whose replies are held: `uvicorn support_service:app`. It needs the extra `web`.

The model is scripted. A customer posts to /chat/NAME, and a GET there shows what they have been sent. Ask for a
voucher to get a reply that waits, and answer it with `judgment inbox` and `judgment answer ID reply -m "..."`.
"""

import asyncio
import logging
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from fastapi import Body, FastAPI
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from judgment_graph import JudgmentError, Policy, Verdict, Workspace, aresume_answered
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedModel

workspace = Workspace.init(".judgment")
outbox = {}  # By customer, and then by message id. Keep yours in a database, or a restart sends old replies again.


def script(messages):
    return "Have a voucher." if "voucher" in messages[-1].text else "It ships today."


def judge(case):
    return Verdict("unmet", "Promise no voucher.") if "voucher" in case.messages[-1].text else True


async def deliver(customer, state):
    """Send each reply that has not gone out yet. A turn may bring none, or a late one beside its own."""
    sent = outbox.setdefault(customer, {})
    for message in state["messages"]:
        if message.type == "ai" and not message.tool_calls and message.id not in sent:
            sent[message.id] = message.text


@asynccontextmanager
async def support():
    async with AsyncSqliteSaver.from_conn_string(".judgment/threads.sqlite") as saver:
        holding = JudgmentMiddleware(
            judge=judge, goal="Answer the customer.", hold=True, policy=Policy(max_attempts=2), workspace=workspace
        )
        yield create_agent(ScriptedModel([script]), middleware=[holding], checkpointer=saver)


async def work(agent):
    """Continue the threads that a person has answered, and the turns that a crash cut short."""
    while True:
        try:
            await aresume_answered(agent, workspace, interrupted=True, on_result=deliver, max_concurrency=8)
        except JudgmentError:
            logging.exception("The next round tries again")
        await asyncio.sleep(1)


@asynccontextmanager
async def lifespan(app):
    async with support() as agent:
        app.state.agent, worker = agent, asyncio.create_task(work(agent))
        yield
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker


app = FastAPI(lifespan=lifespan)


@app.post("/chat/{customer}")
async def say(customer: str, text: Annotated[str, Body(embed=True)]):
    config = {"configurable": {"thread_id": customer}}
    await deliver(customer, await app.state.agent.ainvoke({"messages": [("user", text)]}, config, durability="sync"))
    return await replies(customer)


@app.get("/chat/{customer}")
async def replies(customer: str):
    return list(outbox.get(customer, {}).values())
