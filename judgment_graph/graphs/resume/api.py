"""Resuming paused threads under a lock, so that one question has one continuation."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph._util.validation import flag, thread_name, whole_number
from judgment_graph.errors import NoSuchQuestion, ResumeFailed
from judgment_graph.graphs.resume.continuation import Continuations, OnResult, checkpoint_of
from judgment_graph.graphs.resume.interrupted import Takeovers
from judgment_graph.graphs.resume.local import ContextFor, LocalThreads
from judgment_graph.graphs.resume.ownership import Graph
from judgment_graph.graphs.resume.remote import RemoteThreads
from judgment_graph.graphs.resume.worker import Pass
from judgment_graph.inbox.answers import read_answer
from judgment_graph.inbox.notes import ASKED_ASYNC, IN_PLAN, WITHIN, first_id, noted
from judgment_graph.inbox.request import Request, thread_prefix
from judgment_graph.journal.journal import Journal
from judgment_graph.nodes.interrupts import unspent
from judgment_graph.nodes.payload import question_in
from judgment_graph.storage.store import Lock
from judgment_graph.workspace import Workspace, checked_workspace, journal_of, questions_of


def _open(
    graph: Graph | RemoteGraph,
    workspace: Workspace,
    config: RunnableConfig | None,
    context: Any,
    context_for: ContextFor | None,
    any_user: bool = False,
    on_result: OnResult | None = None,
) -> Steps[Continuations]:
    flag("any_user", any_user)
    questions = yield from effects.offload(questions_of, checked_workspace(workspace))
    threads = (
        RemoteThreads(graph, config, context, context_for, any_user)
        if isinstance(graph, RemoteGraph)
        else LocalThreads(graph, config, context, context_for)
    )
    return Continuations(threads, questions, counts_tries=True, on_result=on_result)


def _as_asked_here(
    shown: dict[str, Any], original: Request | None, thread_id: str, state: StateSnapshot, now: datetime
) -> Request:
    """A question that a thread shows, with the id that its step will start from when it runs on this thread."""
    fields: dict[str, Any] = shown | {"thread_id": thread_id, "created": now, "checkpoint_id": checkpoint_of(state)}
    if original:
        notes = {name: noted(original, name) for name in (IN_PLAN, WITHIN) if noted(original, name)}
        fields |= {"id": first_id(original), "drafts": original.drafts, **notes}
    if shown.get("tool_call"):
        fields["id"] = thread_prefix(thread_id) + fields["id"].removeprefix(thread_prefix(shown["thread_id"]))
    return Request(**fields)


def _the_question(
    continuations: Continuations, thread_id: str, state: StateSnapshot, request_id: str | None
) -> Request:
    """The question that an answer to this thread is meant for. Raises if there is none, or more than one."""
    questions = continuations.questions
    if state.created_at is None:
        raise NoSuchQuestion(f"The graph's checkpointer has no thread {thread_id!r}.")
    shown = [question for item in state.interrupts if (question := question_in(item.value))]
    known = []
    for question in shown:  # It is missing if the loop had no workspace when it asked, or if this thread is a copy.
        request = questions.find(question["id"])
        if request is None or request.thread_id != thread_id:
            request = _as_asked_here(question, request, thread_id, state, questions.clock())
            request, _ = unspent(questions, request)
            questions.add(request)
        known.append(questions.get(request.id))
    if all(request.closed for request in known):
        known = questions.on_thread(thread_id)
    if request_id is not None:
        known = [questions.get(request_id)]
    known = [request for request in known if request.thread_id == thread_id]
    waiting = [request for request in known if request.status == "pending"]
    if len(waiting) > 1:
        raise ValueError(f"Thread {thread_id!r} has the questions {[r.id for r in waiting]}. Pass one as request_id.")
    if waiting:
        return waiting[0]
    if state.interrupts and not shown and request_id is None:
        raise NoSuchQuestion(f"Thread {thread_id!r} waits on an interrupt that is not ours. Answer it with Command.")
    if known:
        known[-1].refuse_second_answer()
    raise NoSuchQuestion(f"Thread {thread_id!r} has no open question.")


def _resume(
    opening: Steps[Continuations], thread: object, given: object, request_id: str | None, name: str | None
) -> Steps[Any]:
    thread_id = thread_name(thread)
    continuations = yield from opening
    # The question is fixed before any waiting, or a slow second answer would settle the next question.
    state = yield from continuations.threads.state(thread_id)
    request = yield from effects.offload(_the_question, continuations, thread_id, state, request_id)
    answer = read_answer(given, request.form, dict(request))
    if not continuations.threads.asked(request, name):
        raise NoSuchQuestion(f"The question on thread {thread_id!r} is from the loop {request.loop!r}, not this graph.")
    request.refuse_second_answer()
    yield from continuations.threads.context_of(request.with_answer(answer, continuations.questions.clock()))

    def try_lock() -> Steps[Lock | None]:
        is_at_work = yield from effects.offload(continuations.is_at_work, thread_id)
        return None if is_at_work else (yield from continuations.try_lock(thread_id))

    while (lock := (yield from try_lock())) is None:
        (yield from effects.offload(continuations.questions.get, request.id)).refuse_second_answer()
        yield from effects.sleep(continuations.threads.poll_seconds)

    def locked() -> Steps[Any]:
        answered = yield from effects.offload(continuations.questions.answer, request.id, answer)
        if (result := (yield from continuations.finish(answered, lock))) is None:
            raise NoSuchQuestion(f"Thread {thread_id!r} has moved on from question {request.id}.")
        return result

    return (yield from effects.releasing(lock, locked()))


def _resume_answered(
    opening: Steps[Continuations], name: str | None, at_once: int, only: str = "", journal: Journal | None = None
) -> Steps[dict[str, Any]]:
    """Continue the answered threads and, with a `journal`, its interrupted goals. `only` is a question's id."""
    whole_number("max_concurrency", at_once)
    continuations = yield from opening
    takeovers = Takeovers(continuations, journal) if journal else None
    return (yield from Pass(continuations, takeovers).run(name, at_once, only))


def _journal_if(interrupted: bool, workspace: Workspace) -> Journal | None:
    return journal_of(checked_workspace(workspace)) if flag("interrupted", interrupted) else None


class QuestionResumer:
    """`resume_answered` for a caller that has no event loop, and that chooses which question goes on, and when.

    A thread goes on as it was begun, under `invoke` or `ainvoke`, unless the checkpointer suits only one of them.
    """

    def __init__(self, graph: Graph | RemoteGraph, workspace: Workspace) -> None:
        self._open = partial(_open, graph, workspace, None, None, None)
        self._threads, self._can_await = effects.run(self._open()).threads, False
        self._must_await = hasattr(getattr(graph, "checkpointer", None), "loop")
        if isinstance(self._threads, LocalThreads):  # Better now than when the first answer comes.
            try:
                self._can_await = self._reads_async()
            except Exception as error:
                raise ValueError(f"Its checkpointer cannot be read. Is it still open? {describe(error)}") from error

    def _reads_async(self) -> bool:
        try:
            effects.run(effects.user_call(effects.arun, self._threads.state("any thread")))
        except NotImplementedError:
            effects.run(self._threads.state("any thread"))
            return False
        return True

    def can_resume(self, request: Request) -> bool:
        return self._threads.asked(request, None)

    def resume(self, request: Request) -> Any:
        """The thread's state, or `None` if it was not continued. Raises the thread's own exception."""
        steps = _resume_answered(self._open(), None, 1, request.id)
        awaits = self._can_await and (self._must_await or noted(request, ASKED_ASYNC))
        try:
            results = effects.run(effects.user_call(effects.arun, steps) if awaits else steps)
        except ResumeFailed as failed:
            raise failed.exceptions[0] from None
        return results.get(request.thread_id)

    def stop(self) -> None:
        """Do nothing: its threads die with the process, and the next worker finishes what they had claimed."""


def resume(
    graph: Graph | RemoteGraph,
    workspace: Workspace,
    thread_id: str,
    answer: object,
    config: RunnableConfig | None = None,
    context: Any = None,
    *,
    request_id: str | None = None,
    name: str | None = None,
    context_for: ContextFor | None = None,
    any_user: bool = False,
) -> Any:
    """Answer the thread's question and continue it, under the thread's lock.

    Args:
        graph: The compiled graph that asked, or a `RemoteGraph`, whose threads continue on its server.
        workspace: Where its questions are kept.
        thread_id: The thread that waits.
        answer: `{"action": ..., "message": ...}`, or `{"decisions": [...]}`.
        config: Added to the config of each run, such as callbacks.
        context: The runtime context of each run.
        request_id: The question that the person saw. Without it, the one that is open now.
        name: As for `resume_answered`.
        context_for: As for `resume_answered`.
        any_user: As for `resume_answered`.

    Returns:
        The thread's state, as `invoke` gives it.

    Raises:
        AlreadyAnswered: Someone was first.
        NoSuchQuestion: The thread has no open question.
        ValueError: The answer is not valid, or the context's domain is not the thread's. The question stays open.
    """
    opening = _open(graph, workspace, config, context, context_for, any_user)
    return effects.run(_resume(opening, thread_id, answer, request_id, name))


async def aresume(
    graph: Graph | RemoteGraph,
    workspace: Workspace,
    thread_id: str,
    answer: object,
    config: RunnableConfig | None = None,
    context: Any = None,
    *,
    request_id: str | None = None,
    name: str | None = None,
    context_for: ContextFor | None = None,
    any_user: bool = False,
) -> Any:
    """The async form of `resume`, with the same arguments, result and errors."""
    opening = _open(graph, workspace, config, context, context_for, any_user)
    return await effects.arun(_resume(opening, thread_id, answer, request_id, name))


def resume_answered(
    graph: Graph | RemoteGraph,
    workspace: Workspace,
    config: RunnableConfig | None = None,
    context: Any = None,
    *,
    name: str | None = None,
    context_for: ContextFor | None = None,
    max_concurrency: int = 1,
    interrupted: bool = False,
    any_user: bool = False,
    on_result: OnResult | None = None,
) -> dict[str, Any]:
    """Continue every answered thread that this graph asked about.

    Any number of processes may call it. It also finishes what a killed one had begun.

    Args:
        graph: The compiled graph that asked, or a `RemoteGraph`, whose threads continue on its server.
        workspace: Where its questions are kept.
        config: Added to the config of each run, such as callbacks.
        context: The runtime context of each run.
        name: The loop whose questions to take. It is read from the graph, unless a function or a tool
            calls the loop out of sight.
        context_for: A plain or async function from the question to its thread's runtime context, in place of
            `context`. A context whose domain is not the thread's is refused, and the answer is kept.
        max_concurrency: How many threads to continue at once. With a PostgreSQL workspace, at most 40 are.
        interrupted: Also continue this graph's goals whose process died, or whose run raised or was stopped. For
            those, `context_for` gets a question whose `cause` is `interrupted`.
        any_user: On an Agent Server with auth, also continue threads that other users began. Their agents then run
            with this caller's identity and rights. Without it such a thread is refused, and its answer is kept.
        on_result: A plain or async function of a thread's id and its state, called as each thread stops and while it
            is still held. A thread is done only once this has returned, or it has asked a new question: if this
            raises, or the worker dies first, the next call gives it that state again. What `resume_answered`
            returns, by contrast, a crash can lose.

    Returns:
        The state of each thread that was continued, by its id.

    Raises:
        ResumeFailed: At the end, if any thread failed. Those threads are tried again by the next call.
    """
    opening = _open(graph, workspace, config, context, context_for, any_user, on_result)
    return effects.run(_resume_answered(opening, name, max_concurrency, journal=_journal_if(interrupted, workspace)))


async def aresume_answered(
    graph: Graph | RemoteGraph,
    workspace: Workspace,
    config: RunnableConfig | None = None,
    context: Any = None,
    *,
    name: str | None = None,
    context_for: ContextFor | None = None,
    max_concurrency: int = 1,
    interrupted: bool = False,
    any_user: bool = False,
    on_result: OnResult | None = None,
) -> dict[str, Any]:
    """The async form of `resume_answered`, with the same arguments, result and errors."""
    opening = _open(graph, workspace, config, context, context_for, any_user, on_result)
    return await effects.arun(
        _resume_answered(opening, name, max_concurrency, journal=_journal_if(interrupted, workspace))
    )
