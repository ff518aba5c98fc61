"""Continuing answered threads in the background, a few at a time, and remembering those that failed."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from judgment_graph._util import effects
from judgment_graph._util.text import describe, one_line
from judgment_graph.errors import JudgmentError
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.watching import OpenQuestions
from judgment_graph.web.resumers import Resumer
from judgment_graph.workspace import Workspace, journal_of, now_in, questions_of, redactor_of

AT_ONCE = 8
LOOK_SECONDS = 2.0
RETRY_SECONDS = (60, 600)
"""The waits after a first and a second failure. A try may cost money, so a fourth needs a person's word."""
_PASSED_OVER_SECONDS, _REMEMBERED = 30, 200
_log = logging.getLogger("judgment_graph")


@dataclass(frozen=True)
class ResumeStatus:
    state: Literal["queued", "running", "elsewhere", "passed_over", "failed", "done"]
    detail: str = ""
    failures: int = 0
    not_before: float = 0.0

    @property
    def will_retry(self) -> bool:
        return math.isfinite(self.not_before)


class BackgroundResumer:
    def __init__(self, workspace: Workspace, resumers: Sequence[Resumer]) -> None:
        self._workspace, self._resumers = workspace, resumers
        self.questions = OpenQuestions(journal_of(workspace).questions)
        self._statuses: dict[str, ResumeStatus] = {}
        self._running: set[str] = set()
        self._recent: dict[str, Request] = {}
        self._lock, self._awake, self._stopped = threading.Lock(), threading.Event(), False

    def can_resume(self, request: Request) -> bool:
        known = self._statuses.get(request.id)
        return not (known and known.state == "passed_over") and any(r.can_resume(request) for r in self._resumers)

    def status_of(self, request: Request) -> ResumeStatus | None:
        return self._statuses.get(request.id)

    def recent(self) -> list[Request]:
        """The questions that were closed by a try of ours, latest first."""
        with self._lock:
            return list(reversed(self._recent.values()))

    def version(self) -> object:
        """Differs whenever a page would show something else of the open questions or of our work on them."""
        listing, now = self.questions.listing(), now_in(self._workspace)
        with self._lock:
            states = [(id, status.state, status.failures) for id, status in self._statuses.items()]
        return listing.number, states, sum(r.overdue(now) for r in listing.requests if r.deadline)

    def wake(self) -> None:
        self._awake.set()

    def try_again(self, request: Request) -> None:
        with self._lock:
            if (known := self._statuses.get(request.id)) and known.state == "failed" and not request.closed:
                self._statuses[request.id] = ResumeStatus("queued", failures=known.failures)
        self.wake()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="judgment serve", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        for resumer in self._resumers:
            resumer.stop()

    def _watch(self) -> None:
        trouble = None
        while not self._stopped:
            self._awake.clear()
            began, before, trouble = time.monotonic(), trouble, None
            try:
                self._poll()
            except Exception as error:
                if (trouble := describe(error)) != before and not self._stopped:
                    _log.warning("Cannot look for answers, and will keep trying. %s", trouble)
            # A very full inbox is read less often, so that reading it never takes over the process.
            self._awake.wait(max(LOOK_SECONDS, 0 if trouble else 4 * (time.monotonic() - began)))

    def _poll(self) -> None:
        now = now_in(self._workspace)
        due = [r for r in self.questions.listing().requests if r.answer or (r.deadline and r.overdue(now))]
        with self._lock:
            wanted = {request.id for request in due} | set(self._recent)
            self._statuses = {id: s for id, s in self._statuses.items() if id in wanted or s.state == "running"}
        for request in due:
            known = self._statuses.get(request.id, ResumeStatus("queued"))
            if self._stopped or known.state == "running" or time.monotonic() < known.not_before:
                continue
            if resumers := [resumer for resumer in self._resumers if resumer.can_resume(request)]:
                self._offer(request, resumers, known)

    def _offer(self, request: Request, resumers: Sequence[Resumer], known: ResumeStatus) -> None:
        if len(self._running) >= AT_ONCE or request.thread_id in self._running:
            state = ResumeStatus("queued", failures=known.failures)
        elif (lock := questions_of(self._workspace).try_lock_thread(request.thread_id)) is None:
            state = ResumeStatus("elsewhere", failures=known.failures)
        else:
            lock.release()
            state = ResumeStatus("running", failures=known.failures)
        with self._lock:
            if self._statuses.get(request.id, known) is not known:  # A try has ended since the inbox was read.
                return
            self._statuses[request.id] = state
            if state.state == "running":
                self._running.add(request.thread_id)
                effects.spawn(lambda: self._continue(request, resumers, known.failures))

    def _error_text(self, error: BaseException) -> str:
        text = str(error) if isinstance(error, JudgmentError) else describe(error, 4000)
        try:
            return one_line(redactor_of(self._workspace)(text), 1000)
        except Exception:
            return type(error).__name__

    def _try(self, request: Request, resumers: Sequence[Resumer], failures: int) -> ResumeStatus:
        try:
            for resumer in resumers:
                if resumer.resume(request) is not None:
                    return ResumeStatus("done")
        except BaseException as error:  # An agent may call `sys.exit`, and that must not cost us a worker.
            said, wait = self._error_text(error), RETRY_SECONDS[failures] if failures < len(RETRY_SECONDS) else math.inf
            if not self._stopped:
                _log.warning("Thread %r could not go on. %s", request.thread_id, said)
            return ResumeStatus("failed", said, failures=failures + 1, not_before=time.monotonic() + wait)
        return ResumeStatus("passed_over", failures=failures)

    def _continue(self, request: Request, resumers: Sequence[Resumer], failures: int) -> None:
        status = self._try(request, resumers, failures)
        try:
            request = self._workspace.inbox.get(request.id)
        except JudgmentError as error:
            _log.warning("Cannot read question %s again. %s", request.id, error)
        if request.closed:  # It may still be in a listing that was read before it ended.
            status = replace(status, not_before=math.inf)
        elif status.state != "failed":
            later = time.monotonic() + _PASSED_OVER_SECONDS
            claimed = request.status == "claimed"
            status = ResumeStatus("elsewhere" if claimed else "passed_over", failures=failures, not_before=later)
        with self._lock:
            self._statuses[request.id] = status
            self._running.discard(request.thread_id)
            if request.closed:
                self._recent = dict([*self._recent.items(), (request.id, request)][-_REMEMBERED:])
        self.wake()
