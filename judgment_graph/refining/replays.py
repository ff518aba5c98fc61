"""Running replays: several at once, within the budget, and each saved as it ends."""

from __future__ import annotations

import numbers
import reprlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from judgment_graph._util import effects, tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.exits import exits_as_errors
from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import clip
from judgment_graph.judging.lessons import lesson_in
from judgment_graph.judging.verdict import Verdict
from judgment_graph.judging.verifier import for_prompts
from judgment_graph.llm.errors import classify
from judgment_graph.llm.usage import Meter, metering
from judgment_graph.refining.candidates import FileSet
from judgment_graph.refining.findings import excerpt
from judgment_graph.refining.memory import NO_COST, Cost, Memory, Replayed, Tally, plus
from judgment_graph.refining.settings import ReplayCase, Settings
from judgment_graph.refining.significance import Outcome

TRIES = 3
_LONGEST_WAIT_SECONDS, _REASON_CHARS = 60, 600
_CACHED = (
    "the model's reply came from LangChain's LLM cache, so one sample would count as many. "
    "Build the replay's model with cache=False"
)


class CachedReplay(ValueError):
    """A replay did not reach its model."""


class StepwiseReplay(ABC):
    """A replay of ours, which is async in an async run."""

    @abstractmethod
    def check(self, case: ReplayCase) -> object:
        """Raise `ValueError` for a case that could not be replayed."""

    @abstractmethod
    def steps(self, files: dict[str, str], case: ReplayCase) -> Steps[object]: ...

    def __call__(self, files: dict[str, str], case: ReplayCase) -> Any:
        return effects.run(self.steps(files, case))


def check_cases(settings: Settings) -> None:
    """Raise `ValueError` for a case that the replay is known to be unable to take."""
    if isinstance(settings.replay, StepwiseReplay):
        for case in settings.cases_by_id.values():
            settings.replay.check(case)


class ReplayTask(NamedTuple):
    files: FileSet
    case: str
    number: int
    tries: int = 0
    wait: float = 0.0


def as_outcome(result: Any, min_score: float) -> Outcome:
    """Read what a replay returned. Raises if it is no bool, score or settled verdict."""
    if isinstance(result, Verdict):
        if result.status not in ("met", "unmet", "blocked"):
            raise result.cause or ValueError(f"The verdict is {result.status}. {result.reason}")
        return Outcome(result.satisfied)
    if type(result).__module__ == "numpy":
        result = result.item()
    if result is None or isinstance(result, bool):
        return Outcome(result)
    if not isinstance(result, numbers.Real) or not 0 <= float(result) <= 1:
        raise ValueError(f"A replay returns a bool, a score from 0 to 1, or a Verdict, got {reprlib.repr(result)}.")
    return Outcome(float(result) >= min_score, float(result))


def why_failed(result: object) -> str:
    """What a verdict says against a replay, as far as a model may know it."""
    if not isinstance(result, Verdict) or result:
        return ""
    checks = (f"{c.name}: {c.detail}" for c in for_prompts(result.checks) if c.detail and not c.passed)
    criteria = (f"Not met: {lesson_in(c.criterion)} {c.reason}" for c in result.criteria if c.met is False)
    return "\n".join(dict.fromkeys(filter(None, [result.reason, *checks, *criteria, *result.deny_evidence])))


def cost_of(meter: Meter, result: object = None) -> Cost:
    """The tokens that one call or replay took.

    A verdict's own count is used where the meter saw less, as it does of a client that is not LangChain's.
    """
    counts = (meter.usage, result.usage) if isinstance(result, Verdict) else (meter.usage,)
    usage = max(counts, key=lambda usage: usage["total_tokens"])
    unmetered = usage["estimated_calls"] > 0 or not usage["total_tokens"]
    return {"spent": usage["total_tokens"], "cached": meter.cached, "unmetered": int(unmetered)}


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


class Replays:
    """Runs replays, and keeps their outcomes by the hash of the files.

    `errors` names, for the same hash, the case that could not be replayed.
    """

    def __init__(
        self, settings: Settings, memory: Memory | Tally, redactor: Redactor, on_progress: Callable[[int, int], None]
    ) -> None:
        self._settings, self._memory, self._redactor, self._on_progress = settings, memory, redactor, on_progress
        self._saved: dict[str, dict[tuple[str, int], Outcome]] = {}
        self._highest_cost: int | None = None
        self._spent = self._done = 0
        self.errors: dict[str, tuple[str, str]] = {}
        self.costs: dict[str, Cost] = {}
        self.retries: dict[str, int] = {}

    def outcomes(self, files: FileSet, case: str, count: int) -> list[Outcome]:
        """The first `count`, or as many of them as there are."""
        saved, hash = self._saved[files.version], self._settings.case_hashes[case]
        return [saved[hash, number] for number in range(count) if (hash, number) in saved]

    def why_incomplete(self, files: FileSet, counts: Mapping[str, int], side: str) -> str | None:
        """Why these replays are not all there, if they are not. `side` says which files these are."""
        if all(len(self.outcomes(files, case, count)) == count for case, count in counts.items()):
            return None
        if error := self.errors.get(files.version):
            return f"The replay of {error[0]!r} {side} raised {error[1]}"
        return "Not gated: the budget of max_tokens is spent."

    def _replay(self, replay_task: ReplayTask) -> Steps[tuple[Outcome | Exception, Cost]]:
        # This task has a context of its own. With the graph's config, a replayed graph would write to our thread.
        var_child_runnable_config.set({"tags": [TAG_NOSTREAM]})
        settings, result = self._settings, None
        case, replay = settings.cases_by_id[replay_task.case], settings.replay
        assert replay is not None
        given = dict(replay_task.files.texts), _copy(case)
        steps = replay.steps(*given) if isinstance(replay, StepwiseReplay) else effects.user_call(replay, *given)
        outcome: Outcome | Exception
        if replay_task.wait:
            yield from effects.sleep(replay_task.wait)
        with metering() as meter:
            try:
                with exits_as_errors((SystemExit,)):
                    result = yield from effects.within(settings.replay_timeout, steps)
                if meter.opened_from_cache and not settings.deterministic:
                    raise CachedReplay(_CACHED)
                outcome = as_outcome(result, case.get("min_score", settings.min_score))
            except effects.DeadlinePassed:
                outcome = TimeoutError(f"it ran past replay_timeout ({settings.replay_timeout:g} seconds)")
            except Exception as error:
                outcome = error
        cost, where = cost_of(meter, result), (replay_task.files.version, settings.case_hashes[replay_task.case])

        def save() -> None:
            reason = excerpt(clip(why_failed(result), 4 * _REASON_CHARS), _REASON_CHARS, self._redactor)
            self._memory.charge(
                cost, Replayed(*where, replay_task.number, outcome, reason) if isinstance(outcome, Outcome) else None
            )

        yield from effects.offload(save)
        return outcome, cost

    def _affordable(self, running: int) -> bool:
        """Whether the budget allows one more replay.

        Each replay in progress is reckoned at the dearest so far. Until one is priced, it runs alone.
        """
        if (limit := self._settings.max_tokens) is None:
            return True
        if self._highest_cost is None:
            return not running and self._spent < limit
        return self._spent + (running + 1) * max(self._highest_cost, 1) <= limit

    def _record(
        self, replay_task: ReplayTask, outcome: Outcome | Exception, cost: Cost, queue: deque[ReplayTask]
    ) -> None:
        version = replay_task.files.version
        self._spent, self._highest_cost = self._spent + cost["spent"], max(self._highest_cost or 0, cost["spent"])
        self.costs[version] = plus(self.costs.get(version, NO_COST), cost)
        if isinstance(outcome, Outcome):
            self._saved[version][self._settings.case_hashes[replay_task.case], replay_task.number] = outcome
            self._done += 1
            return
        failure = classify(outcome)
        if replay_task.tries + 1 < TRIES and failure["kind"] != "permanent" and not isinstance(outcome, CachedReplay):
            usual = 5.0 * (replay_task.tries + 1) if failure["kind"] == "rate_limited" else 0.0
            wait = usual if failure["retry_after"] is None else min(failure["retry_after"], _LONGEST_WAIT_SECONDS)
            queue.appendleft(replay_task._replace(tries=replay_task.tries + 1, wait=wait))
            self.retries[version] = self.retries.get(version, 0) + 1
        else:
            self.errors.setdefault(version, (replay_task.case, failure["text"]))

    def _missing(self, replay_tasks: Iterable[ReplayTask]) -> deque[ReplayTask]:
        self._spent, missing = self._memory.cost()["spent"], {}
        for replay_task in replay_tasks:
            version, key = replay_task.files.version, (self._settings.case_hashes[replay_task.case], replay_task.number)
            if version not in self._saved:
                self._saved[version] = self._memory.replays(version)
            if key not in self._saved[version]:
                missing[version, key] = replay_task
        return deque(missing.values())

    def run(self, replay_tasks: Iterable[ReplayTask]) -> Steps[None]:
        """Do those that are not saved, in order, until the budget is spent. Files that had an error get no more."""
        queue = yield from effects.offload(self._missing, replay_tasks)
        running: dict[tasks.Task[tuple[Outcome | Exception, Cost]], ReplayTask] = {}
        try:
            while True:
                while queue and len(running) < self._settings.max_concurrency and self._affordable(len(running)):
                    if (replay_task := queue.popleft()).files.version not in self.errors:
                        running[(yield from tasks.start(self._replay(replay_task)))] = replay_task
                if not running:
                    return
                yield from tasks.wait_for_any(running, _LONGEST_WAIT_SECONDS)
                for task in [task for task in running if task.done()]:
                    self._record(running.pop(task), *task.result(), queue)
                self._on_progress(self._done, self._done + len(running) + len(queue))
        finally:
            yield from tasks.cancel_all(running)
