"""Continuing one thread with its stored answer, in a way that can be killed and done again."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.current_run import CLAIM
from judgment_graph._util.effects import Steps
from judgment_graph._util.redaction import redact
from judgment_graph.deciding.plans import open_questions
from judgment_graph.errors import NoSuchQuestion
from judgment_graph.graphs.resume.local import Threads
from judgment_graph.graphs.resume.tries import ask_whether_to_go_on, is_spent, next_try, note_failure, take_up_again
from judgment_graph.inbox.notes import (
    ABOUT,
    ENDING,
    HAS_RETURNED,
    IN_PLAN,
    TAKEN_UP_AT,
    TRIES,
    first_id,
    noted,
    waits_for,
)
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.journal.journal import Journal
from judgment_graph.nodes.one_goal import REFUSED
from judgment_graph.nodes.payload import question_in
from judgment_graph.storage.store import Lock

OnResult = Callable[[str, Any], object]


def _interrupt_for(request: Request, interrupts: Iterable[Interrupt]) -> Interrupt | None:
    return next((item for item in interrupts if (question_in(item.value) or {}).get("id") == request.id), None)


def checkpoint_of(state: StateSnapshot) -> str:
    return str(state.config["configurable"].get("checkpoint_id") or "")


def _has_question(state: StateSnapshot, request: Request) -> bool:
    return isinstance(state.values, dict) and waits_for(state.values.get("judgment"), request)


def _still_ours(state: StateSnapshot, request: Request) -> bool:
    """Whether the thread stands at the question, or wherever this question's continuation took it."""
    if noted(request, IN_PLAN) and state.tasks and first_id(request) in open_questions(state.values.get("plan")):
        return True
    metadata: dict[str, Any] = dict(state.metadata or {})
    claims = (request.id, noted(request, ABOUT) or request.id)
    if checkpoint_of(state) in (request.checkpoint_id, noted(request, TAKEN_UP_AT)) or metadata.get(CLAIM) in claims:
        return True
    # `update_state` on a paused thread moves its checkpoint, and leaves the question in its state.
    has_call = request.tool_call is not None and any(task.name == "tools" for task in state.tasks)
    return metadata.get("source") == "update" and (has_call or _has_question(state, request))


def _is_input(state: StateSnapshot | None) -> bool:
    return state is not None and (state.metadata or {}).get("source") == "input"


def _was_refused(state: StateSnapshot) -> bool:
    return any(REFUSED in str(task.error) for task in state.tasks)


def _close(questions: QuestionStore, request: Request, result: object) -> None:
    """Note where the answer took its goal, unless the state does not have that goal, and close the question."""
    judgment = result.get("judgment") if isinstance(result, Mapping) else getattr(result, "judgment", None)
    notes = {}
    if isinstance(judgment, Mapping) and (judgment.get("answer") or {}).get("id") == request.id:
        notes[ENDING] = {"status": judgment["status"], "reason": judgment["reason"]}
    questions.close(request.id, **notes)


class Continuations:
    """Continues threads with their stored answers.

    `counts_tries` is for a worker, which would otherwise try a failing thread for ever.
    """

    def __init__(
        self,
        threads: Threads,
        questions: QuestionStore,
        *,
        counts_tries: bool = False,
        on_result: OnResult | None = None,
    ) -> None:
        if on_result is not None and not callable(on_result):
            raise TypeError(f"on_result must be a function of a thread's id and its state, got {on_result!r}.")
        self.threads, self.questions, self._counts_tries = threads, questions, counts_tries
        self._on_result = on_result

    @property
    def hands_over(self) -> bool:
        return self._on_result is not None

    def hand_over(self, thread_id: str, result: Any) -> Steps[None]:
        """Give the caller a thread's state as soon as it has stopped."""
        if self._on_result:
            yield from effects.user_call(self._on_result, thread_id, result)

    def is_at_work(self, thread_id: str) -> bool:
        """Whether a plan is running, which takes up its own answers. Its first run holds no lock."""
        if not any(noted(request, IN_PLAN) for request in self.questions.open_on(thread_id)):
            return False
        journal = Journal(self.questions, redact)
        return journal.any_alive([goal for goal in journal.in_hand() if goal.thread_id == thread_id])

    def try_lock(self, thread_id: str) -> Steps[Lock | None]:
        """Take the thread's lock if the thread is idle too: a server's run outlives a killed caller and its lock."""
        if (lock := (yield from effects.acquire(self.questions.try_lock_thread, thread_id))) is None:
            return None
        idle = False
        try:
            idle = not (yield from self.threads.busy(thread_id))
        finally:
            if not idle:
                yield from effects.release(lock)
        return lock if idle else None

    def _go_on(self, request: Request, state: StateSnapshot, lock: Lock, position: dict[str, str]) -> Steps[Any]:
        """Run on a thread that does not stand at the question's interrupt.

        A killed worker got past it, or the asker was killed before the interrupt was stored.
        """
        if not state.tasks and _has_question(state, request):
            # `update_state` drops the jump to the middleware's approval node, and so ends the thread unanswered.
            yield from self.threads.update(request.thread_id, {"jump_to": "end"}, request.path[0])
        elif (result := (yield from self.threads.outcome(request, state))) is not None:
            return result
        return (yield from self.threads.run(request, lock, None, **position))

    def _parent(self, thread_id: str, state: StateSnapshot) -> Steps[StateSnapshot | None]:
        if state.parent_config is None:
            return None
        return (
            yield from self.threads.state(thread_id, checkpoint_id=state.parent_config["configurable"]["checkpoint_id"])
        )

    def _never_began(self, request: Request, state: StateSnapshot, is_claimed: bool) -> Steps[bool]:
        """Whether this is of new input that the loop has refused, or has yet to see, as when its sender was killed."""
        if _was_refused(state):
            return True
        is_waiting = bool(state.tasks) and not any(task.error or task.interrupts for task in state.tasks)
        if not is_waiting or not is_claimed or len(request.path) > 1 or _still_ours(state, request):
            return False
        if checkpoint_of(state) < request.checkpoint_id:  # The goal's own input, whose later checkpoints were lost.
            return False
        return _is_input(state) or _is_input((yield from self._parent(request.thread_id, state)))

    def before_refused_runs(self, request: Request, is_claimed: bool) -> Steps[tuple[StateSnapshot, dict[str, str]]]:
        """The thread's state, and its position if goals that never began have left later checkpoints."""
        state, position = (yield from self.threads.state(request.thread_id)), {}
        of_refused_run = yield from self._never_began(request, state, is_claimed)
        while of_refused_run and (parent := (yield from self._parent(request.thread_id, state))):
            of_refused_run = not _is_input(state) or (yield from self._never_began(request, parent, is_claimed))
            state, position = parent, {"checkpoint_id": checkpoint_of(parent)}
        return state, position

    def _locate(self, request: Request) -> Steps[tuple[StateSnapshot, dict[str, str]] | None]:
        """The state to go on from, and its position unless it is the latest. `None` if the thread is not ours."""
        state, position = yield from self.before_refused_runs(request, request.status == "claimed")
        if _still_ours(state, request):
            return state, position
        position = {"checkpoint_id": request.checkpoint_id}
        input_was_refused = _has_question(state, request) and any(task.error for task in state.tasks)
        state = yield from self.threads.state(request.thread_id, **position)
        if state.created_at is None:  # It is another checkpointer's thread.
            return None
        if input_was_refused or _was_refused((yield from self.threads.state(request.thread_id))):
            return state, position
        yield from effects.offload(self.questions.close, request.id)
        if request.status == "claimed":
            return None
        raise NoSuchQuestion(
            f"Thread {request.thread_id!r} moved on before the answer to question {request.id} could be "
            "applied. The question is now withdrawn."
        )

    def _run(self, request: Request, state: StateSnapshot, lock: Lock, position: dict[str, str]) -> Steps[Any]:
        assert request.answer is not None
        if (pending := _interrupt_for(request, state.interrupts)) is None:
            result, position = (yield from self._go_on(request, state, lock, position)), {}
            state = yield from self.threads.state(request.thread_id)
            if (pending := _interrupt_for(request, state.interrupts)) is None:
                return result
        answer: Command[Any] = Command(resume={pending.id: request.answer.to_json()})
        return (yield from self.threads.run(request, lock, answer, **position))

    def finish(self, request: Request, lock: Lock) -> Steps[Any | None]:
        """The thread's state at its next stop, or `None` if there is nothing to continue. `lock` is the thread's."""
        if request.answer is None or (found := (yield from self._locate(request))) is None:
            return None
        state, position = found
        if noted(request, ABOUT):
            again = yield from effects.offload(take_up_again, self.questions, request)
            return (yield from self.finish(again, lock)) if again else state.values
        yield from self.threads.context_of(request)  # A refusal leaves the answer unclaimed.
        yield from self.threads.wait_for_clock(request.thread_id, state)
        this_try = next_try(request, checkpoint_of(state))
        if self._counts_tries and is_spent(request, this_try, state):
            yield from effects.offload(ask_whether_to_go_on, self.questions, request, checkpoint_of(state))
            return None
        try:
            if not (yield from effects.offload(self.questions.claim, request.id, **{TRIES: this_try})):
                return None
            if noted(request, HAS_RETURNED):
                result = self.threads.result_in(state)
            else:
                result = yield from self._run(request, state, lock, position)
                if self._on_result:
                    yield from effects.offload(self.questions.claim, request.id, **{HAS_RETURNED: True})
            yield from self.hand_over(request.thread_id, result)  # While it is claimed, so that a kill repeats this.
        except (Exception, CancelledError) as error:
            yield from effects.offload(note_failure, self.questions, request, this_try, error)
            raise
        yield from effects.offload(_close, self.questions, request, result)
        return result
