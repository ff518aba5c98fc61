"""Taking over a goal whose run has died. Its thread goes on from the last checkpoint, as after an answer."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Sequence
from typing import Any

from langgraph.types import StateSnapshot

from judgment_graph._util import effects
from judgment_graph._util.current_run import CLAIM
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import describe
from judgment_graph.errors import NoSuchQuestion
from judgment_graph.graphs.resume.continuation import Continuations, checkpoint_of
from judgment_graph.graphs.resume.tries import NotTried
from judgment_graph.inbox.request import Request
from judgment_graph.journal import presence
from judgment_graph.journal.journal import TAKEOVER, Journal, ended_as
from judgment_graph.journal.records import MOST_TAKEOVERS, OPEN, GoalHead, Run
from judgment_graph.journal.tables import turn_of, writing
from judgment_graph.storage.store import Lock

_MOST_STEPS_BACK = 1000
_log = logging.getLogger("judgment_graph")


def _as_request(goal: GoalHead) -> Request:
    """What `context_for` and the graph's threads are told of it. The id is the claim that its new run carries."""
    assert goal.place is not None
    return Request(
        **goal.model_dump(include={"thread_id", "loop", "domain", "goal", "criteria", "reason"}),
        **goal.place.model_dump(include={"path", "checkpoint_id", "served_by"}),
        id=TAKEOVER + uuid.uuid4().hex[-12:],
        kind="escalation",
        created=goal.updated,
        cause="interrupted",
        urgency="high",
        actions=[],
    )


def _judgment_of(goal: GoalHead, state: StateSnapshot) -> dict[str, Any] | None:
    judgment = state.values.get("judgment") if isinstance(state.values, dict) else None
    return judgment if isinstance(judgment, dict) and judgment.get("run", {}).get("id") == goal.id else None


def _is_owed(goal: GoalHead) -> bool:
    """Whether a takeover has run its thread to a stop, and the result has yet to be handed over."""
    return goal.run is not None and goal.run.has_returned


def _is_left_for_a_person(goal: GoalHead) -> bool:
    return goal.tries >= MOST_TAKEOVERS and goal.status in OPEN and not _is_owed(goal)


def _was_finished_by(run: Run, state: StateSnapshot) -> bool:
    """Whether the thread's end is this takeover's or first run's. An answer's own question sees to its result."""
    return not state.tasks and dict(state.metadata or {}).get(CLAIM) == (run.token if run.is_takeover else None)


class Takeovers:
    """Finds the goals whose run has died, and continues their threads."""

    def __init__(self, continuations: Continuations, journal: Journal) -> None:
        self._threads, self._questions, self._journal = continuations.threads, continuations.questions, journal
        self._continuations = continuations

    def _dead(self, name: str | None) -> list[GoalHead]:
        goals = [goal for goal in self._journal.in_hand() if goal.place and not _is_left_for_a_person(goal)]
        return self._journal.dead([goal for goal in goals if self._threads.asked(_as_request(goal), name)])

    def find(self, name: str | None) -> Steps[Sequence[GoalHead]]:
        """This graph's interrupted goals, oldest first. A process on another machine gets time to be heard again."""
        dead, seconds = (yield from effects.offload(self._dead, name)), self._journal.store.seconds_to_be_heard
        processes = [goal.run.process for goal in dead if goal.run and goal.run.process]
        if seconds and not all(map(presence.is_on_this_host, processes)):
            yield from effects.sleep(seconds)
            dead = yield from effects.offload(self._journal.dead, dead)
        return dead[::-1]

    def _swap(self, old: GoalHead, new: GoalHead) -> bool:
        """Replace the record, unless any run has written to it since it was read."""
        with writing(self._journal.store, turn_of(old)) as tables:
            return tables.replace(old, new)

    def _is_left_alone(self, goal: GoalHead) -> bool:
        """Whether not to take the goal over: its thread has an answer to go on with, or a branch that is alive."""
        others = [other for other in self._journal.in_hand() if other.thread_id == goal.thread_id]
        if goal not in others or self._journal.any_alive(others):
            return True
        question = None if goal.step or _is_owed(goal) else self._journal.open_question(goal)
        if question and not question.closed:
            self._swap(goal, goal.model_copy(update={"run": None}))
            return True
        return any(request.answer and not request.closed for request in self._questions.on_thread(turn_of(goal)))

    def _stands_at(self, goal: GoalHead, request: Request, state: StateSnapshot) -> Steps[bool]:
        """Whether the thread has had no new input since the goal's last write."""
        if checkpoint_of(state) < request.checkpoint_id:  # Its last checkpoints were not stored.
            return not state.interrupts
        if (judgment := _judgment_of(goal, state)) and judgment["status"] in OPEN:
            return True
        for _ in range(_MOST_STEPS_BACK):
            if checkpoint_of(state) <= request.checkpoint_id:
                return True
            if state.parent_config is None or (state.metadata or {}).get("source") == "input":
                break
            parent = state.parent_config["configurable"]["checkpoint_id"]
            state = yield from self._threads.state(request.thread_id, checkpoint_id=parent)
        return False

    def _has_checkpoint(self, request: Request) -> Steps[bool]:
        state = yield from self._threads.state(request.thread_id, checkpoint_id=request.checkpoint_id)
        return state.created_at is not None

    def _with_nothing_to_continue(self, goal: GoalHead, state: StateSnapshot) -> GoalHead:
        goal, now = goal.model_copy(update={"run": None}), self._journal.clock()
        if goal.status not in OPEN:
            return goal
        if (judgment := _judgment_of(goal, state)) and judgment["status"] not in OPEN:
            ended = ended_as(goal, judgment["status"], "It ended while the journal could not be written.", now)
            return ended.model_copy(update={"usage": judgment["usage"], "attempt_count": judgment["attempts"]})
        return ended_as(goal, "superseded", "Its thread has moved on.", now)

    def _hand_back(self, taken: GoalHead, error: BaseException | None) -> None:
        """Record how the run ended, in case no node of the goal's ran and recorded it."""
        assert taken.run is not None
        fields: dict[str, Any] = {"run": taken.run.ended(has_returned=error is None)}
        if taken.status == "active":
            said = error and self._journal.redactor(f"Its run raised {describe(error)}")
            fields |= {
                "status": "interrupted" if said else "paused",
                "reason": said or "Its run stopped at an interrupt.",
            }
        self._swap(taken, taken.model_copy(update=fields))

    def _let_go(self, thread_id: str, token: str | None = None) -> None:
        """Note that nothing more is to be done for the thread's owed goals, and for those of a dead run."""
        for goal in self._journal.in_hand():  # A plan has several.
            if goal.thread_id == thread_id and (_is_owed(goal) or (goal.run and goal.run.token == token)):
                self._swap(goal, goal.model_copy(update={"run": None}))

    def _hand_over_again(self, goal: GoalHead, request: Request, state: StateSnapshot) -> Steps[Any | None]:
        """Hand over a thread that has been run to a stop. Only a try that kills its worker is counted."""
        assert goal.run is not None
        result = None
        # Whoever has begun another goal since has had the thread's state.
        if _judgment_of(goal, state) or (yield from self._stands_at(goal, request, state)):
            counted = goal.model_copy(update={"tries": goal.tries + 1, "run": goal.run.ended(has_returned=True)})
            yield from effects.offload(self._swap, goal, counted)
            try:
                yield from self._continuations.hand_over(request.thread_id, result := self._threads.result_in(state))
            except Exception:
                yield from effects.offload(self._swap, counted, goal)
                raise
        yield from effects.offload(self._let_go, request.thread_id, goal.run.token)
        return result

    def finish(self, goal: GoalHead, lock: Lock) -> Steps[Any | None]:
        """The thread's state at its next stop, or `None` if it was not continued. `lock` is the thread's."""
        assert goal.run is not None
        if (yield from effects.offload(self._is_left_alone, goal)):
            return None
        try:
            request = _as_request(goal)
            state, position = yield from self._continuations.before_refused_runs(request, goal.run.is_takeover)
        except NoSuchQuestion:
            return None
        is_awaited = goal.status not in OPEN and (goal.run.is_takeover or self._continuations.hands_over)
        is_owed = _is_owed(goal) or (is_awaited and _was_finished_by(goal.run, state))
        if goal.tries >= MOST_TAKEOVERS * (2 if is_owed else 1):
            _log.error("Thread %r is given up: after its goal, %d tries have failed.", goal.thread_id, goal.tries)
            yield from effects.offload(self._let_go, request.thread_id, goal.run.token)
            return None
        if is_owed and state.created_at is not None:
            return (yield from self._hand_over_again(goal, request, state))
        if not (state.tasks and (yield from self._stands_at(goal, request, state))):
            if _judgment_of(goal, state) or (yield from self._has_checkpoint(request)):
                yield from effects.offload(self._swap, goal, self._with_nothing_to_continue(goal, state))
            elif goal.place and not goal.place.is_missing:
                missing = goal.model_copy(update={"place": goal.place.model_copy(update={"is_missing": True})})
                yield from effects.offload(self._swap, goal, missing)
            return None
        yield from self._threads.context_of(request)
        yield from self._threads.wait_for_clock(request.thread_id, state)
        run = Run(token=request.id, process=presence.this_process(), is_takeover=True)
        status = "active" if goal.status == "interrupted" else goal.status
        fields = {"run": run, "taken_from": goal.run.token, "tries": goal.tries + 1, "status": status}
        sign = yield from effects.acquire(presence.hold, self._journal.store)
        running = self._run(goal, goal.model_copy(update=fields), request, lock, position)
        return (yield from effects.releasing(sign, running))

    def _run(
        self, goal: GoalHead, taken: GoalHead, request: Request, lock: Lock, position: dict[str, str]
    ) -> Steps[Any | None]:
        if not (yield from effects.offload(self._swap, goal, taken)):
            return None
        try:
            result = yield from self._threads.run(request, lock, None, **position)
        except NotTried:
            yield from effects.offload(self._swap, taken, goal)
            raise
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                yield from effects.offload(self._hand_back, taken, error)
            raise
        yield from effects.offload(self._hand_back, taken, None)
        yield from self._continuations.hand_over(request.thread_id, result)
        yield from effects.offload(self._let_go, request.thread_id)
        return result
