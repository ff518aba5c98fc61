"""One pass of a worker: every answered or interrupted thread goes on, some at a time, and none can stop the rest."""

from __future__ import annotations

from asyncio import CancelledError
from collections import deque
from contextlib import suppress
from typing import Any

from judgment_graph._util import effects, tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.exits import is_from_outside
from judgment_graph.errors import NoSuchQuestion, ResumeFailed
from judgment_graph.graphs.resume.continuation import Continuations
from judgment_graph.graphs.resume.interrupted import Takeovers
from judgment_graph.graphs.resume.tries import tries_of
from judgment_graph.inbox.cancellations import drop_if_cancelled
from judgment_graph.inbox.request import Request
from judgment_graph.journal.records import GoalHead
from judgment_graph.storage.store import Lock


def _tries(listed: Request | GoalHead) -> int:
    return int(tries_of(listed)["count"]) if isinstance(listed, Request) else listed.tries


class Pass:
    """What one call of `resume_answered` does, and what has come of it so far."""

    def __init__(self, continuations: Continuations, takeovers: Takeovers | None) -> None:
        self._takeovers = takeovers
        self._continuations, self._questions = continuations, continuations.questions
        self._results: dict[str, Any] = {}
        self._failures: dict[str, Exception] = {}
        self._has_begun = False
        self._fatal: BaseException | None = None
        """What a thread raised that is meant to be caught by nobody. It waits until the others have had their turn."""

    def _current(self, listed: Request) -> Request | None:
        """The question as it is now, unless it is closed or a running plan will take up its answer."""
        questions = self._questions
        with questions.store.reading_ahead(lambda: (questions.open_on(listed.thread_id), questions.find(listed.id))):
            if self._continuations.is_at_work(listed.thread_id):
                return None
            request = questions.expire_if_due(questions.get(listed.id))
        return None if request.closed else request

    def _finish(self, listed: Request, lock: Lock) -> Steps[None]:
        request = yield from effects.offload(self._current, listed)
        if request and (result := (yield from self._continuations.finish(request, lock))) is not None:
            self._results[request.thread_id] = result

    def _take(self, listed: Request) -> Steps[None]:
        """Continue after one question, unless another worker has finished it or holds its thread."""
        is_just_listed, self._has_begun = not self._has_begun, True
        try:
            still_open = is_just_listed or (yield from effects.offload(self._questions.open_ids, listed.id))
            if still_open and (lock := (yield from self._continuations.try_lock(listed.thread_id))):
                yield from effects.releasing(lock, self._finish(listed, lock))
        except NoSuchQuestion:
            is_gone = self._continuations.threads.would_see(listed)
            if not (is_gone and (yield from effects.offload(drop_if_cancelled, self._questions, listed))):
                raise

    def _take_over(self, goal: GoalHead, thread_id: str) -> Steps[None]:
        assert self._takeovers is not None
        with suppress(NoSuchQuestion):  # It is another server's thread.
            if (lock := (yield from self._continuations.try_lock(thread_id))) is None:
                return
            if (result := (yield from effects.releasing(lock, self._takeovers.finish(goal, lock)))) is not None:
                self._results[thread_id] = result

    def _lane(self, waiting: deque[tuple[str, list[Request | GoalHead]]]) -> Steps[None]:
        """Take thread after thread. The questions of one thread share its lock, so they go in turn."""
        while True:
            try:
                thread_id, of_one_thread = waiting.popleft()
            except IndexError:
                return
            for listed in of_one_thread:
                try:
                    yield from self._take(listed) if isinstance(listed, Request) else self._take_over(listed, thread_id)
                except Exception as error:
                    what = "after question" if isinstance(listed, Request) else "with its interrupted goal"
                    error.add_note(f"While continuing thread {thread_id!r} {what} {listed.id}.")
                    self._failures[thread_id] = error
                    break
                except BaseException as error:
                    if isinstance(error, CancelledError | GeneratorExit | SystemExit) or is_from_outside(error):
                        raise
                    self._fatal = error
                    break

    def run(self, name: str | None, at_once: int, only: str) -> Steps[dict[str, Any]]:
        """The state of each thread that was continued. `only` is a question's id."""
        threads, passed_over = self._continuations.threads, False
        ours: dict[str, list[Request | GoalHead]] = {}
        for listed in (yield from effects.offload(self._questions.for_a_worker, self._failures.__setitem__, only)):
            if threads.asked(listed, name):
                ours.setdefault(listed.thread_id, []).append(listed)
            else:
                passed_over = True
        for goal in (yield from self._takeovers.find(name)) if self._takeovers else ():
            ours.setdefault(str(goal.thread_id), []).append(goal)
        # A thread that may have killed a worker goes last.
        waiting = deque(sorted(ours.items(), key=lambda item: _tries(item[1][0])))
        lanes = min(at_once, len(ours), self._questions.store.most_locks or at_once)
        yield from tasks.together([self._lane(waiting) for _ in range(lanes)])
        if self._fatal:
            raise self._fatal
        results = {thread_id: self._results[thread_id] for thread_id in ours if thread_id in self._results}
        if self._failures:
            raise ResumeFailed.of(self._failures, results)
        if passed_over and not results:  # With a misspelt name, every answer would be passed over for ever.
            yield from threads.require_graph()
        return results
