"""An agent that keeps one conversation for each goal, and its process for as long as the graph runs."""

from __future__ import annotations

import asyncio
import hashlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from uuid import UUID

from judgment_graph._util import effects, inside, run_ends
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe, encodable
from judgment_graph._util.validation import duration
from judgment_graph.agents import history
from judgment_graph.agents.acp.link import Json, Link, as_object
from judgment_graph.agents.acp.permissions import Permissions, checked
from judgment_graph.agents.acp.turn import Turn
from judgment_graph.agents.base import Agent, Attempt, AttemptResult
from judgment_graph.agents.brief import with_brief
from judgment_graph.agents.command import checked_command, prompt_for
from judgment_graph.agents.supervision import supervise
from judgment_graph.journal.events import CommandEnded, CommandStarted
from judgment_graph.llm.errors import Refused, error_of


def _standing(attempt: Attempt) -> list[str]:
    """The parts of the brief that no message states."""
    return [part.text for part in attempt.brief.parts if part.message_id is None]


def _told(attempt: Attempt) -> Json:
    """What a conversation knows once it has had this attempt's prompt."""
    standing = ascii(_standing(attempt))
    last = attempt.messages[-1].id if attempt.messages else None
    return {"told": last, "brief": hashlib.sha256(standing.encode()).hexdigest()[:12]}


def _prompt(attempt: Attempt, protect: Sequence[str], handle: Json) -> str:
    """The whole brief for a new conversation, and for an old one only what it has not been told."""
    ids = [message.id for message in attempt.messages]
    if handle.get("told") and handle["told"] in ids:
        is_same = handle.get("brief") == _told(attempt)["brief"]
        standing = [] if is_same else _standing(attempt)
        new = [m.text for m in attempt.messages[ids.index(handle["told"]) + 1 :] if m.type in ("human", "system")]
        return encodable("\n\n".join([*standing, *new])) or "Go on from where you stopped."
    given = with_brief(history.in_order(attempt.messages), attempt.brief, has_system_prompt=False)
    return prompt_for(given, protect)


class AcpAgent(Agent):
    """Runs each attempt as one turn of the goal's conversation. Its first six arguments are those of `CommandAgent`."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: str,
        timeout: float,
        env: Mapping[str, str] | None = None,
        protect: Sequence[str] = (),
        postscript: Callable[[], str] = str,
        permissions: Permissions = None,
    ) -> None:
        try:
            import acp.connection  # noqa: F401
        except ImportError as error:
            raise ImportError('An ACP agent needs the extra `acp`: pip install "judgment-graph[acp]"') from error
        self.command, self.cwd, self.timeout, self.env = list(command), os.path.abspath(cwd), timeout, env
        self.protect, self.postscript, self.permissions = protect, postscript, checked(permissions)
        self._links: dict[tuple[UUID | None, object], Link] = {}
        """By the graph's run, and the goal."""
        self._lock = threading.Lock()
        run_ends.watch()

    def _close(self, which: Callable[[tuple[UUID | None, object], Link], bool]) -> None:
        with self._lock:
            links = [self._links.pop(key) for key, link in list(self._links.items()) if which(key, link)]
        for closing in [effects.spawn(link.close, watch=False) for link in links]:
            closing.result()

    def close(self) -> None:
        self._close(lambda key, link: True)

    def _link(self, run: UUID | None, goal: object, session: object) -> Link:
        """The goal's process if it still has this conversation, or else a new one."""
        with self._lock:
            if (link := self._links.get((run, goal))) and link.is_alive and session and link.session == session:
                link.in_use = True
                return link
        # A run may work through many goals. One that is not over after all has its conversation loaded again.
        self._close(lambda key, old: key[0] == run and (key[1] == goal or (old.can_load and not old.in_use)))
        try:
            link = Link(self.command, self.cwd, os.environ | dict(self.env or {}) | inside.variables())
        except OSError as error:
            raise Refused(error_of("permanent", f"The agent cannot be started. {describe(error)}")) from error
        with self._lock:
            link.in_use, self._links[run, goal] = True, link
        return link

    def _work(self, turn: Turn) -> None:
        """Take the turn. The process stays for the goal's next attempt only if the run's end is sure to close it."""
        attempt, step = turn.attempt, run_ends.current()
        run = step.outermost.id if step else None
        goal = attempt.limits.judgment["run"]["id"] if attempt.limits else object()
        link = self._link(run, goal, turn.handle.get("session"))
        lasts, ended = False, CommandEnded(None, "It was stopped.")
        try:
            is_followed = run and run_ends.at_end(run, lambda _: self._close(lambda key, _: key[0] == run))
            attempt.emit(CommandStarted(self.command, link.process.pid))
            try:
                turn.take(link, lambda handle: _prompt(attempt, self.protect, handle))
                ended = CommandEnded(0, turn.transcript.reply)
            except (Refused, TimeoutError) as error:
                ended = CommandEnded(None, str(error))
                raise
            finally:
                lasts = bool(is_followed and attempt.limits and link.is_alive and link.session)
        finally:
            link.note_family()
            link.in_use = False
            if not lasts:
                self._close(lambda _, other: other is link)
            attempt.emit(ended)

    def _working(self, turn: Turn) -> Steps[None]:
        """`_work` in either mode. A cancelled task waits until the agent has been stopped."""

        async def awaiting() -> None:
            working = effects.spawn_from_loop(lambda: self._work(turn))
            try:
                await effects.result_of(working)
            except asyncio.CancelledError:
                turn.attempt.stop.set()
                ending = asyncio.wrap_future(working)
                await asyncio.wait([ending])
                ending.exception()  # Or asyncio would log it as never read.
                raise

        return effects.call(lambda: self._work(turn), awaiting)

    def run(self, attempt: Attempt) -> Steps[AttemptResult]:
        turn = Turn(attempt, self.cwd, self.timeout, self.permissions, dict(as_object(attempt.handle)))
        outcome = yield from supervise(self._working(turn), attempt.limits, attempt.brief, stop=attempt.stop)
        reply, usage, handle = turn.transcript.reply.strip(), turn.usage(), turn.handle
        if outcome.error is None:
            is_plain = reply and turn.stop_reason == "end_turn"
            ending = "" if is_plain else f"[The agent's turn ended with {str(turn.stop_reason)[:50]!a}.]"
            reply = "\n".join(filter(None, [reply, ending, (yield from effects.offload(self.postscript))])).strip()
        elif usage["cost"] is None and attempt.limits and attempt.limits.policy.max_cost is not None:
            usage["cost"] = 0.0  # It was cut off before its report. The next one is a running total, and includes this.
        if turn.spending:
            was_heard = outcome.error is None or turn.transcript.calls
            handle = handle | {"totals": turn.spending.totals} | (_told(attempt) if was_heard else {})
        program = [os.path.basename(self.command[0])] if usage["cost"] is None else []
        return AttemptResult(
            messages=turn.transcript.messages(reply),
            usage=usage,
            unpriced=outcome.meter.unpriced or frozenset(program),
            error=outcome.error,
            cause=outcome.cause,
            handle=handle,
            refused=turn.refused,
        )


def acp_agent(
    command: str | Sequence[str | os.PathLike[str]],
    cwd: str | os.PathLike[str] | None = None,
    *,
    permissions: Permissions = None,
    timeout: float = 3600,
    env: Mapping[str, str] | None = None,
) -> Agent:
    """Make an agent for `goal_loop` or `agent_node` from a program that speaks the Agent Client Protocol.

    Each goal has one conversation, which lasts across its attempts. No process outlives the graph's run.

    Args:
        command: The program and its arguments. Text is split into words, and no shell runs it.
        cwd: The folder that it works in. By default, the current one.
        permissions: What it may do when it asks. By default it may read and edit under `cwd`. `"all"` allows
            everything. A judge is asked about each call, and only `met` allows it.
        timeout: The most seconds for one attempt.
        env: Variables to add to its environment.

    Returns:
        The agent.

    Raises:
        ImportError: The extra `acp` is not installed.
        ValueError: The program or the folder is not found, or an option is not valid.
        TypeError: `permissions` is not a judge.
    """
    return AcpAgent(*checked_command(command, cwd, env), duration("timeout", timeout), env, permissions=permissions)
