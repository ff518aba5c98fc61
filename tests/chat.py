"""A support chat, for the tests of held replies and judged tool calls. Its models are scripted."""

import asyncio
import json
import re

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import judgment_graph as jg
from judgment_graph import Verdict
from judgment_graph.judging.verdict import CriterionResult
from judgment_graph.testing import ScriptedModel
from tests.ways import call, thread

GOAL, BAD, GOOD = "Answer the customer within our policy.", "Zebra, you get $7319.", "Your order ships today."
MODES = ["values", "updates", "messages", "custom", "checkpoints", "tasks", "debug"]


class StreamingModel(ScriptedModel):
    """It gives its replies a word at a time, as a provider does."""

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        message = self._generate(messages).generations[0].message
        for word in re.findall(r"\S+\s*", message.text) or [""]:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for index, each in enumerate(message.tool_calls):
            chunk = {"name": each["name"], "args": json.dumps(each["args"]), "id": each["id"], "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[chunk]))


def quoting_judge(case):
    """It fails any reply with a zebra in it, and quotes that reply wherever a verdict has room."""
    said = case.messages[-1].text
    if "zebra" not in said.lower():
        return Verdict("met", "It is within the policy.")
    return Verdict("unmet", f"It says {said}", said, [said], [said], [CriterionResult(said, False, said)])


def calls(*made, text=""):
    """One message with these calls, each a tool's name and its arguments."""
    return AIMessage(text, tool_calls=[{"name": name, "args": args, "id": None} for name, args in made])


def leaks(anything):
    """Whether a word of BAD is in it. Digits alone would also match a random id, now and then."""
    return bool(re.search(r"zebra|\$7319", repr(anything), re.I))


def says(text):
    return {"messages": [("user", text)]}


def conversation(out):
    return [(message.type, message.text) for message in out["messages"]]


class Chat:
    def __init__(
        self, script, middleware, mode="sync", tools=(), saver=True, model=StreamingModel, make=create_agent, **more
    ):
        self.mode, self.model, self.saver = mode, model(list(script)), InMemorySaver() if saver is True else saver
        self.graph = make(self.model, list(tools), middleware=middleware, checkpointer=self.saver, **more)

    def send(self, input="Where is my order?", thread_id="t1"):
        input = says(input) if isinstance(input, str) else input
        return call(
            self.mode, self.graph, "invoke", input, thread(thread_id), **({"durability": "sync"} if self.saver else {})
        )

    def answer(self, answer):
        return self.send(Command(resume=answer))

    def resume_answered(self, workspace):
        return call(self.mode, jg, "resume_answered", self.graph, workspace)

    def stream(self, input, modes=MODES):
        options = {"stream_mode": modes, "subgraphs": True}
        if self.mode == "sync":
            return [item[1:] for item in self.graph.stream(input, thread(), **options)]

        async def collect():
            return [item[1:] async for item in self.graph.astream(input, thread(), **options)]

        return asyncio.run(collect())

    def events(self, input):
        async def collect():
            return [event async for event in self.graph.astream_events(input, thread(), version="v2")]

        return asyncio.run(collect())

    @property
    def state(self):
        return self.graph.get_state(thread()).values

    @property
    def checkpoints(self):
        return list(self.saver.list(None))

    def told(self, turn=-1):
        return "\n".join(message.text for message in self.model.calls[turn])
