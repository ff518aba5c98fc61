"""Threads on an Agent Server, where a run goes on whether or not its caller lives."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

import httpx
from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command, StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.current_run import ANY_USER, AUTH_USER, CLAIM, OTHER_USER, USER
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.errors import JudgmentError, NoSuchQuestion
from judgment_graph.graphs.resume.local import POSITION_KEYS, ContextFor, Threads
from judgment_graph.graphs.resume.tries import NotTried
from judgment_graph.inbox.request import Request
from judgment_graph.nodes.domains import refuse_other_domain
from judgment_graph.storage.store import Lock

T = TypeVar("T")
_KEPT = "An answer that is in the inbox stays there, and resume_answered goes on from it."
_TRY = "judgment_try"
"""The metadata key by which a caller finds its own run among the thread's."""
_RECENT_RUNS = 100


def _configurable(config: RunnableConfig | None) -> dict[str, Any]:
    given = (config or {}).get("configurable", {})
    return {key: value for key, value in given.items() if key not in ("thread_id", *POSITION_KEYS)}


def _of_another_user(thread_id: str) -> NotTried:
    advice = "Continue it with that user's credentials, or pass any_user=True."
    return NotTried(f"Thread {thread_id!r} {OTHER_USER} {advice} {_KEPT}")


class RemoteThreads(Threads):
    poll_seconds = 0.5
    _graph: RemoteGraph

    def __init__(
        self,
        graph: RemoteGraph,
        config: RunnableConfig | None,
        context: Any,
        context_for: ContextFor | None,
        any_user: bool,
    ) -> None:
        self._any_user = any_user
        own = _configurable(graph.config)
        if (context or context_for) and (own or _configurable(config)):
            raise ValueError('An Agent Server takes a context or config["configurable"], and not both.')
        graph = graph.copy({"config": {**(graph.config or {}), "configurable": own}})
        super().__init__(graph, config, context, context_for)
        self._unreachable: httpx.TransportError | None = None
        self._callers: dict[str, str | None] = {}

    def _check_context(self, request: Request, context: Any) -> None:
        refuse_other_domain(request, None, context)

    def _explained(self, thread_id: str, steps: Steps[T]) -> Steps[T]:
        try:
            if self._unreachable:  # Or each of a thousand threads would sit through the client's retries.
                raise self._unreachable.with_traceback(None)
            return (yield from steps)
        except httpx.TransportError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                self._unreachable = error
            raise ConnectionError(
                f"The server of {self._graph.assistant_id!r} cannot be reached ({describe(error)}). {_KEPT}"
            ) from error
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.CONFLICT:
                raise JudgmentError(f"Another run has just begun on thread {thread_id!r}. {_KEPT}") from error
            if error.response.status_code in (httpx.codes.NOT_FOUND, httpx.codes.UNPROCESSABLE_ENTITY):
                raise NoSuchQuestion(
                    f"The server cannot find thread {thread_id!r}, or its graph ({error}). Either it is gone, or this "
                    "caller may not see it. If it is gone for good, `judgment cancel` on the thread clears its "
                    "question, and under auth a worker with any_user=True must then confirm that."
                ) from error
            raise

    def _on_runs(self, use: Callable[[Any], T]) -> Steps[T]:
        """Make one call to the client's `runs`, with the sync or the async client."""

        def through(client: Any, kind: str) -> Callable[[], Any]:
            def ask() -> Any:
                if client is None:
                    raise ValueError(f"The RemoteGraph needs a url or a {kind} for this call.")
                return use(client.runs)

            return ask

        return effects.call(through(self._graph.sync_client, "sync_client"), through(self._graph.client, "client"))

    def _runs(self, thread_id: str, limit: int = 1, **query: Any) -> Steps[list[Any]]:
        """The newest runs that match."""
        return self._explained(thread_id, self._on_runs(lambda runs: runs.list(thread_id, limit=limit, **query)))

    def _who_calls(self, assistant_id: str) -> Steps[str | None]:
        """This caller's identity, if the server tells. Only a run shows it, so we make one with no thread or step."""
        if assistant_id not in self._callers:
            run: dict[str, Any] = {}
            with suppress(httpx.HTTPStatusError):
                empty = {"input": {}, "interrupt_before": "*"}
                run = yield from self._on_runs(lambda runs: runs.create(None, assistant_id, **empty))
            self._callers[assistant_id] = run.get("kwargs", {}).get("config", {}).get("configurable", {}).get(AUTH_USER)
        return self._callers[assistant_id]

    def _last_status(self, request: Request) -> Steps[str | None]:
        """Of the thread's latest run, if that continued this question."""
        runs = yield from self._runs(request.thread_id)
        return next((run["status"] for run in runs if run["metadata"].get(CLAIM) == request.id), None)

    def asked(self, request: Request, name: str | None) -> bool:
        names = [value for key, value in (request.served_by or {}).items() if key != "user"]
        return self._graph.assistant_id in names and name in (None, request.loop)

    def would_see(self, request: Request) -> bool:
        return self._any_user or "user" not in (request.served_by or {})

    def require_graph(self) -> Steps[None]:
        try:
            yield from self._explained("", effects.call(self._graph.get_graph, self._graph.aget_graph))
        except NoSuchQuestion as error:
            raise ValueError(f"The server has no graph or assistant {self._graph.assistant_id!r}.") from error.__cause__

    def state(self, thread_id: str, **position: str) -> Steps[StateSnapshot]:
        missing = NoSuchQuestion(f"The server has no checkpoint of a question on thread {thread_id!r}.")
        try:
            state = yield from self._explained(thread_id, super().state(thread_id, checkpoint_ns="", **position))
        except TypeError as error:  # How a `RemoteGraph` fails on a thread with no checkpoint.
            raise missing from error
        if state.created_at is None:
            raise missing
        return state

    def update(self, thread_id: str, values: dict[str, Any], as_node: str) -> Steps[Any]:
        return self._explained(thread_id, super().update(thread_id, values, as_node))

    def busy(self, thread_id: str) -> Steps[bool]:
        # In this order, so that a run which starts between the two is seen.
        return bool(
            (yield from self._runs(thread_id, status="pending")) or (yield from self._runs(thread_id, status="running"))
        )

    def outcome(self, request: Request, state: StateSnapshot) -> Steps[Any | None]:
        return self.result_in(state) if (yield from self._last_status(request)) == "success" else None

    def result_in(self, state: StateSnapshot) -> dict[str, Any]:
        return state.values | ({"__interrupt__": list(map(asdict, state.interrupts))} if state.interrupts else {})

    def run(self, request: Request, lock: Lock, input: Command[Any] | None, **position: str) -> Steps[Any]:
        if lock.check:
            yield from effects.offload(lock.check)
        # The assistant that asked, since another of the same graph has other settings.
        served_by, token = request.served_by or {}, uuid.uuid4().hex
        if "user" in served_by and not self._any_user:
            caller = yield from self._explained(request.thread_id, self._who_calls(served_by["assistant_id"]))
            if caller not in (None, served_by["user"]):
                raise _of_another_user(request.thread_id)
        graph = self._graph.copy({"assistant_id": served_by["assistant_id"]})
        metadata = {CLAIM: request.id, _TRY: token, USER: served_by.get("user", ""), ANY_USER: self._any_user}
        # A `RemoteGraph` drops a checkpoint's id from the config, and passes these on to the client.
        options = {"metadata": metadata, "multitask_strategy": "reject", "on_disconnect": "continue"}
        config, context = self._on(request.thread_id), (yield from self.context_of(request))
        running = effects.invoke(graph, input, config, context=context, durability="sync", **options, **position)
        try:
            result = yield from self._explained(request.thread_id, running)
        except RemoteException as error:
            if OTHER_USER not in str(error):
                raise
            raise _of_another_user(request.thread_id) from None
        # The stream of a run that is cancelled, rolled back or overtaken, or whose server stops, may end as usual.
        runs = yield from self._runs(request.thread_id, _RECENT_RUNS)
        if (status := next((run["status"] for run in runs if run["metadata"].get(_TRY) == token), "gone")) != "success":
            raise JudgmentError(f"The server's run on thread {request.thread_id!r} is {status}, and not done. {_KEPT}")
        return result
