"""A scripted agent on the protocol's SDK: `small_agent.py FOLDER`.

FOLDER/script.json has `turns`, each a list of steps; the last turn repeats. What it is sent goes to FOLDER/log.jsonl.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import acp
from acp import schema

FOLDER = Path(sys.argv[1])
SCRIPT, LOG = json.loads((FOLDER / "script.json").read_text()), FOLDER / "log.jsonl"


def log(event, **details):
    with LOG.open("a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


class Reply(schema.PromptResponse):
    usage: dict | None = None


class SmallAgent:
    def on_connect(self, client):
        self.client, self.cancelled = client, asyncio.Event()

    async def initialize(self, protocol_version, **_):
        log("initialize", env={key: os.environ.get(key) for key in ("JUDGMENT_INSIDE", "GIVEN", "PATH")})
        can = schema.AgentCapabilities(load_session=bool(SCRIPT.get("loads")))
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=can)

    async def new_session(self, cwd, **_):
        modes = [schema.SessionMode(id=name, name=name) for name in ("auto", "default")]
        state = schema.SessionModeState(current_mode_id="auto", available_modes=modes)
        return schema.NewSessionResponse(session_id=uuid.uuid4().hex, modes=state)

    async def set_session_mode(self, session_id, mode_id, **_):
        log("mode", mode=mode_id)

    async def load_session(self, cwd, session_id, **_):
        if SCRIPT["loads"] == "fails":
            raise acp.RequestError.resource_not_found()
        await self.say(session_id, "Replayed.")
        await self.tool(session_id, "Replayed")

    async def cancel(self, session_id, **_):
        log("cancel")
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        number = LOG.read_text().count('"event": "prompt"')
        log("prompt", session=session_id, text=prompt[0].text)
        self.usage = None
        for name, *arguments in SCRIPT["turns"][min(number, len(SCRIPT["turns"]) - 1)]:
            if asyncio.iscoroutine(step := getattr(self, name)(session_id, *arguments)):
                await step
        return Reply(stop_reason="cancelled" if self.cancelled.is_set() else "end_turn", usage=self.usage)

    async def update(self, session, what, **fields):
        update = schema.SessionNotification(session_id=session, update={"sessionUpdate": what, **fields}).update
        await self.client.session_update(session, update)

    async def say(self, session, text):
        content = schema.TextContentBlock(type="text", text=text)
        await self.update(session, "agent_message_chunk", content=content)

    async def tool(self, session, title, kind="execute", path=None, output="ok", asks=()):
        places = [schema.ToolCallLocation(path=path)] if path else None
        await self.update(session, "tool_call", toolCallId="1", title=title, kind=kind, locations=places)
        chosen = "allow_once"
        if asks:
            options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in asks]
            call = schema.ToolCallUpdate(tool_call_id="1")
            answer = await self.client.request_permission(session_id=session, tool_call=call, options=options)
            log("answer", chosen=(chosen := getattr(answer.outcome, "option_id", None)))
        status = "completed" if chosen == "allow_once" else "failed"
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        await self.update(session, "tool_call_update", toolCallId="1", status=status, content=content)

    async def ask(self, session, title, kind="execute", path=None):
        await self.tool(session, title, kind, path, asks=["allow_always", "allow_once", "reject_once"])

    async def used(self, session, context, dollars=None):
        cost = None if dollars is None else schema.Cost(amount=dollars, currency="USD")
        await self.update(session, "usage_update", used=context, size=10**6, cost=cost)

    def tokens(self, session, sent, received):
        self.usage = {"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received}

    def fail(self, session, code, message, data=None):
        raise acp.RequestError(code, message, data)

    def child(self, session):
        log("child", child=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)

    async def wait(self, session):
        log("waiting")
        await self.cancelled.wait()

    def freeze(self, session):
        time.sleep(600)

    def die(self, session, words):
        print(words, file=sys.stderr, flush=True)
        os._exit(3)


asyncio.run(acp.run_agent(SmallAgent()))
