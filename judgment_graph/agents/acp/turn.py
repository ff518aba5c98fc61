"""One turn of a conversation: open it, send the prompt, and follow the agent until it ends or must be stopped."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from judgment_graph._util import effects
from judgment_graph._util.redaction import redact
from judgment_graph._util.text import encodable, one_line
from judgment_graph.agents import failures
from judgment_graph.agents.acp import permissions
from judgment_graph.agents.acp.link import Json, Link, Request, as_object, as_objects
from judgment_graph.agents.acp.spending import Spending, running_totals
from judgment_graph.agents.acp.transcript import ToolCall, Transcript
from judgment_graph.agents.base import Attempt
from judgment_graph.deciding import transitions
from judgment_graph.journal.events import CommandOutput, ToolUsed
from judgment_graph.judging.judge import Judge
from judgment_graph.llm.errors import Kind, Refused, error_of
from judgment_graph.llm.usage import Usage, estimated_tokens, tokens, total

PROTOCOL = 1
GREETING_SECONDS, CANCEL_SECONDS = 30.0, 3.0
_POLL_SECONDS, _QUIET_SECONDS, _LOOK_SECONDS = 0.05, 0.2, 1.0


class _NoAnswer(ConnectionError):
    """Its text says what a process did that is still running."""


def _ended(kind: Kind, text: str) -> Refused:
    return Refused(error_of(kind, text))


@dataclass
class Turn:
    """One prompt and the agent's work on it. What was heard outlives an error, and any thread may read it."""

    attempt: Attempt
    cwd: str
    timeout: float
    permissions: Literal["all"] | Judge | None
    handle: Json
    """The conversation's `session`, its running `totals`, and what it has been `told`."""
    transcript: Transcript = field(default_factory=Transcript)
    spending: Spending | None = None
    """From when the prompt is sent."""
    refused: list[str] = field(default_factory=list)
    stop_reason: object = None

    def __post_init__(self) -> None:
        self._began = self._looked = time.monotonic()
        self._judging, self._prompt, self._is_greeted = tokens(), "", False

    def usage(self) -> Usage:
        if self.spending is None:
            return tokens()
        said = self.transcript.reply
        guess = tokens(estimated_tokens(len(self._prompt)), estimated_tokens(len(said)))
        return total([self.spending.usage(guess if said or self.transcript.calls else None), self._judging])

    def _check(self, link: Link) -> None:
        """Raise if the turn must stop."""
        now, limits = time.monotonic(), self.attempt.limits
        if self.attempt.stop.is_set():
            raise _ended("transient", "The agent was stopped.")
        if now - self._began >= self.timeout:
            raise TimeoutError(f"The agent ran for {self.timeout:g} seconds, and was stopped.")
        if now - self._looked >= _LOOK_SECONDS:
            self._looked = now
            link.note_family()
            if self.attempt.is_cancelled():
                raise _ended("blocked", "The goal was cancelled.")
        if limits:
            used = self.usage()  # Its cost may be yet to come.
            so_far = transitions.charged(limits.judgment, {**used, "cost": used["cost"] or 0.0}, 0)
            if limit := replace(limits, judgment=so_far, meters=[]).reached(now - self._began):
                raise _ended("limit", limit)

    def _decide(self, link: Link, call: ToolCall) -> str | None:
        """Why a call is refused, if it is."""
        if (judge := self.permissions) is None:
            return permissions.objection(call.fields, self.cwd, self.attempt.workspace)
        if not isinstance(judge, Judge):  # It is "all".
            return None
        task = self.attempt.limits.judgment["goal"] if self.attempt.limits else self._prompt
        judging = effects.spawn(lambda: permissions.verdict_on(call, judge, task, self.cwd), watch=False)
        while not futures.wait([judging], _POLL_SECONDS).done:
            self._check(link)
        verdict = judging.result()
        self._judging = total([self._judging, verdict.usage])
        return None if verdict.status == "met" else verdict.reason or "The judge did not allow it."

    def _answer(self, link: Link, request: Request) -> None:
        call, once = self.transcript.call_for(as_object(request.params.get("toolCall"))), request.option("allow_once")
        try:
            self._check(link)
            why = self._decide(link, call) if once else "The agent offered no way to allow it only once."
        except BaseException:
            link.heard.put(request)  # It is answered once the turn is cancelled.
            raise
        if why:
            call.refusal = f"Permission was refused. {why}"
            self.refused.append(one_line(redact(call.title), 100))
            self._end_call(call, "refused")
        request.answer(request.option("reject_once") if why else once)

    def _end_call(self, call: ToolCall, status: str) -> None:
        call.status = status
        if self.spending:
            self.spending.tool_ended()
        self.attempt.emit(ToolUsed(call.title, status))

    def _hear(self, link: Link, heard: Json | Request | None, *, stopping: bool = False) -> None:
        if isinstance(heard, Request):
            if self.spending and not stopping:
                self._answer(link, heard)
            else:
                heard.answer(None)
            return
        update = as_object((heard or {}).get("update"))
        kind, text = update.get("sessionUpdate"), as_object(update.get("content")).get("text")
        if self.spending is None:  # It is history, which is replayed as a conversation is loaded.
            if link.session is None and (totals := running_totals(update)):
                self.handle["totals"] = self.handle.get("totals", {}) | totals
        elif kind == "agent_message_chunk" and isinstance(text, str):
            self.transcript.say(text)
            self.attempt.emit(CommandOutput(encodable(text).encode()))
        elif kind in ("tool_call", "tool_call_update"):
            call = self.transcript.call_for(update)
            if call.status is None and update.get("status") in ("completed", "failed"):
                self._end_call(call, update["status"])
        else:
            self.spending.hear(update)

    def _follow(self, link: Link, reply: futures.Future[Any], check: Callable[[], None], *, stopping: bool) -> None:
        """Hear all that comes before a reply, or before the end of the process."""
        while not (reply.done() and link.heard.empty()):
            if not reply.done():
                if not link.is_alive:
                    link.close()
                    reply.cancel()
                check()
            with suppress(queue.Empty):
                self._hear(link, link.heard.get(timeout=_POLL_SECONDS), stopping=stopping)

    def _ask(self, link: Link, method: str, params: Json, seconds: float = float("inf")) -> Json:
        """Send a request and wait for its reply. If the wait is cut short, the process is ended."""
        reply, deadline = link.send(method, params), time.monotonic() + seconds

        def check() -> None:
            self._check(link)
            if time.monotonic() > deadline:
                raise _NoAnswer(f"gave no answer in {seconds:g} s")

        try:
            self._follow(link, reply, check, stopping=False)
        except BaseException:
            if self.spending:
                self._cancel(link, reply)
            link.close()
            raise
        if reply.cancelled():
            raise ConnectionError
        return as_object(reply.result())

    def _cancel(self, link: Link, reply: futures.Future[Any]) -> None:
        """Ask it to stop, and hear its last words and what they cost."""
        deadline = time.monotonic() + CANCEL_SECONDS

        def check() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        with suppress(Exception):
            link.send("session/cancel", {"sessionId": link.session}, wants_reply=False)
            self._follow(link, reply, check, stopping=True)
            if self.spending:
                self.spending.turn_ended(as_object(reply.result(0)))

    def _load(self, link: Link, where: Json) -> Json | None:
        """Load the handle's conversation, and return the agent's reply. `None` if there is none that it can load."""
        from acp import RequestError

        known = self.handle
        self.handle = {"totals": known.get("totals", {})}  # A conversation that cannot be loaded is not tried again.
        if link.can_load and known.get("session"):
            with suppress(RequestError):
                loaded = self._ask(link, "session/load", {"sessionId": known["session"], **where})
                with suppress(queue.Empty):  # Some agents reply first, and replay afterwards.
                    while True:
                        self._hear(link, link.heard.get(timeout=_QUIET_SECONDS))
                        self._check(link)
                self.handle = known | self.handle
                return loaded
        return None

    def _open(self, link: Link) -> None:
        """Greet a new process, and load the conversation or begin another."""
        hello = {"protocolVersion": PROTOCOL, "clientCapabilities": {"session": {"tokenUsage": {}}}}
        agent = self._ask(link, "initialize", hello, GREETING_SECONDS)
        if agent.get("protocolVersion") != PROTOCOL:
            raise _ended(
                "permanent", f"The agent speaks version {agent.get('protocolVersion')} of ACP, not {PROTOCOL}."
            )
        link.can_load = bool(as_object(agent.get("agentCapabilities")).get("loadSession"))
        self._is_greeted, where = True, {"cwd": self.cwd, "mcpServers": []}
        if (opened := self._load(link, where)) is None:
            opened = self._ask(link, "session/new", where)
            self.handle = {"session": opened.get("sessionId")}
        modes = as_object(opened.get("modes"))
        offered = [mode.get("id") for mode in as_objects(modes.get("availableModes"))]
        asking = next((mode for mode in permissions.ASKING_MODES if mode in offered), None)
        if self.permissions != "all" and asking and asking != modes.get("currentModeId"):
            self._ask(link, "session/set_mode", {"sessionId": self.handle["session"], "modeId": asking})
        link.session = self.handle["session"]

    def _gone(self, link: Link, error: Exception) -> Refused:
        """End a process that has exited or does not answer, and make the error that says why."""
        link.close()
        code, said = link.process.returncode, link.stderr
        if known := failures.failure_in_output(said, code or 1, changed=bool(self.transcript.calls)):
            return Refused(known)
        what = str(error) if isinstance(error, _NoAnswer) else f"exited with code {code}"
        said = f" Its standard error ends: {one_line(said[-400:], 400)}" if said else ""
        if self._is_greeted or self.handle:
            return _ended("transient", f"The agent {what} before its turn was over.{said}")
        return _ended("permanent", f"The command {what}, and does not seem to speak the Agent Client Protocol.{said}")

    def _refusal(self, error: Any) -> Refused:
        """What a `RequestError` means. An agent may give the provider's own words only as its last message."""
        data = as_object(error.data)
        detail = data.get("message") or data.get("details") or ""
        said, last = f"{error}: {detail}" if detail else str(error), self.transcript.reply.strip()
        if last and (failures.failure_in_output(last, 1, changed=False) or last in said):
            self.transcript.reply, said = "", said if last in said else f"{said}: {last}"
        known = failures.failure_in_reply(error.code, said, error.data)
        return Refused(known) if known else _ended("transient", one_line(f"The agent failed: {said}", 500))

    def take(self, link: Link, prompt: Callable[[Json], str]) -> None:
        """Send the prompt, and block until the agent has ended its turn.

        `prompt` makes the text from the handle. Raises `Refused` or `TimeoutError` if the turn fails.
        """
        from acp import RequestError

        self._is_greeted = link.session is not None
        try:
            if link.session is None:
                self._open(link)
            while not link.heard.empty():
                self._hear(link, link.heard.get())
            self._prompt, self.spending = prompt(self.handle), Spending(self.handle.get("totals", {}))
            blocks = [{"type": "text", "text": self._prompt}]
            reply = self._ask(link, "session/prompt", {"sessionId": link.session, "prompt": blocks})
        except ConnectionError as error:
            raise self._gone(link, error) from error
        except RequestError as error:
            if not self._is_greeted and error.code == RequestError.method_not_found("").code:
                raise self._gone(link, _NoAnswer("gave no greeting")) from error
            raise self._refusal(error) from error
        self.spending.turn_ended(reply)
        self.stop_reason = reply.get("stopReason")
        # Codex ends an overloaded turn as any other. Words that a model was paid for are no refusal.
        worked = bool(self.transcript.calls or self.spending.reported()["output_tokens"])
        if known := failures.failure_in_output(self.transcript.reply, 0, changed=worked):
            self.transcript.reply = ""
            raise Refused(known)
