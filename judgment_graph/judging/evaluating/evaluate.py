"""Running several judges over labelled cases."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import reprlib
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from judgment_graph._util import effects, tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import one_line
from judgment_graph._util.validation import nonblank, plain_bool, whole_number
from judgment_graph.judging.case import Case, to_case
from judgment_graph.judging.evaluating.evaluation import Evaluation
from judgment_graph.judging.evaluating.identity import identity
from judgment_graph.judging.evaluating.saved import Saved, saved_for
from judgment_graph.judging.evaluating.scores import Heard, Item
from judgment_graph.judging.judge import MAX_CONCURRENCY, Judge, JudgeInput, JudgeLike, to_judge
from judgment_graph.judging.kept_case import whole
from judgment_graph.judging.labels import Examples

Progress = Callable[[int, int], object]
Labelled = Iterable[tuple[JudgeInput, bool]]


def read_examples(examples: Labelled, groups: Iterable[Hashable] | None) -> tuple[list[Case], list[Item]]:
    """Split the examples into their cases and what is known of each. All are checked here, before any judge is paid."""
    pairs, cases, items = list(examples), list[Case](), list[Item]()
    given = None if groups is None else list(groups)
    if not pairs:
        raise ValueError("There are no examples. Label some attempts first.")
    if given is not None and len(given) != len(pairs):
        raise ValueError(f"There are {len(pairs)} examples and {len(given)} groups. Give one for each example.")
    for at, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(gold := plain_bool(pair[1]), bool):
            raise ValueError(f"Example {at + 1} must be (case, True or False), got {reprlib.repr(pair)}.")
        try:
            cases.append(to_case(pair[0]))
        except ValueError as error:
            raise ValueError(f"Example {at + 1}: {error}") from error
        items.append(Item(str(cases[-1].state.get("id", at + 1)), gold, given[at] if given else at))
    for at, label in enumerate(examples.labels if isinstance(examples, Examples) else ()):
        if label:
            is_whole = bool((label.case or {}).get("is_whole"))
            items[at] = Item(label.id, items[at].gold, given[at] if given else label.group, label.biased, is_whole)
    return cases, items


def checked_judge(name: str, judge: JudgeLike) -> Judge:
    """`to_judge`, but a function that cannot take a case is refused now, since it would fail on every one."""
    if inspect.isfunction(judge):
        try:
            inspect.signature(judge).bind(None)
        except TypeError:
            raise TypeError(
                f"The judge {name!r} does not take a Case. If it is an evaluator, wrap it in as_judge."
            ) from None
    return to_judge(judge)


def _keys(cases: Sequence[Case]) -> list[str]:
    """The key under which each case's verdicts are saved. A case that is there twice has two, and is judged twice."""
    seen, keys = Counter[str](), []
    for case in cases:
        digest = hashlib.sha256(json.dumps(whole(case), sort_keys=True).encode()).hexdigest()[:24]
        seen[digest] += 1
        keys.append(f"{digest}-{seen[digest]}")
    return keys


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    with Bar(
        *Bar.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("Judging", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _Run:
    """The verdicts so far, and those that are still to be asked for."""

    def __init__(
        self, judges: Mapping[str, Judge], cases: Sequence[Case], keys: Sequence[str], saved: Mapping[str, Saved]
    ) -> None:
        self._judges, self._cases, self._keys, self._saved = judges, cases, keys, saved
        wanted = [(name, at) for at in range(len(cases)) for name in judges]
        self.heard = {(name, at): known for name, at in wanted if (known := saved[name].known.get(keys[at]))}
        self.waiting, self.total = deque(each for each in wanted if each not in self.heard), len(wanted)

    def lane(self, progress: Progress) -> Steps[None]:
        """Ask for one verdict after another until none is waiting. Several lanes run at once."""
        try:
            while True:
                try:
                    name, at = self.waiting.popleft()
                except IndexError:
                    return
                began = time.monotonic()
                verdict = yield from self._judges[name].steps(self._cases[at])
                heard = Heard(verdict.status, one_line(verdict.reason, 500), verdict.usage, time.monotonic() - began)
                self._saved[name].add(self._keys[at], heard)
                self.heard[name, at] = heard
                progress(len(self.heard), self.total)
        finally:
            self.waiting.clear()  # If this lane is stopped, the others only finish the calls that they are in.


def evaluating(
    judges: Mapping[str, JudgeLike],
    cases: Sequence[Case],
    items: Sequence[Item],
    max_concurrency: int,
    cache: str | os.PathLike[str] | None,
    progress: Progress | None,
    *,
    errors_cut_short: bool = False,
) -> Steps[Evaluation]:
    """The steps of `evaluate`.

    With no `cache`, the saved verdicts are discarded at the end. With `errors_cut_short` they stay if a judge failed,
    as they do when a run is interrupted.
    """
    if not isinstance(judges, Mapping) or not judges:
        raise TypeError(
            f"judges must be a mapping from names to judges, with at least one, got {reprlib.repr(judges)}."
        )
    ready = {nonblank("A judge's name", name): checked_judge(name, judge) for name, judge in judges.items()}
    lanes, folder = whole_number("max_concurrency", max_concurrency), None if cache is None else Path(cache)
    with ExitStack() as stack:

        def begin() -> tuple[dict[str, Saved], list[str]]:
            files = {name: stack.enter_context(saved_for(identity(name, ready[name]), folder)) for name in ready}
            return files, _keys(cases)

        saved, keys = yield from effects.offload(begin)
        run, progress = _Run(ready, cases, keys, saved), progress or stack.enter_context(_bar())
        reused = len(run.heard)
        progress(reused, run.total)
        yield from tasks.together([run.lane(progress) for _ in range(min(lanes, len(run.waiting)))])
        if folder is None and not (errors_cut_short and any(heard.status == "error" for heard in run.heard.values())):
            for each in saved.values():
                yield from effects.offload(each.discard)
    verdicts = {name: [run.heard[name, at] for at in range(len(cases))] for name in ready}
    return (yield from effects.offload(Evaluation, items, verdicts, reused))


def evaluate(
    judges: Mapping[str, JudgeLike],
    examples: Labelled,
    groups: Iterable[Hashable] | None = None,
    *,
    max_concurrency: int = MAX_CONCURRENCY,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Run each judge on each labelled case, and say how far it can be trusted.

    If a run is cut short, the next one with the same judge does not pay again for the verdicts that it had.

    Args:
        judges: The judges, by name.
        examples: `(case, gold)` pairs, or `workspace.labels.examples()`. A case is whatever a judge's `invoke` takes.
        groups: One value for each example, the same for those that tend to go the same way, such as the runs of one
            task. By default labels have their own, and other examples are independent.
        max_concurrency: How many verdicts are asked for at once.
        cache: A folder that keeps the verdicts after a run has finished too, so that only new cases are paid for.
        progress: Called with the verdicts so far and their total. By default, a bar is drawn on a terminal.

    Returns:
        The result. Its `scores[name]` has `accuracy` and `false_pass_rate`, and its `votes` and `groups` feed
        `Panel.fit`. Printed, it is a report.

    Raises:
        ValueError: There is no example, or one is not valid. No judge has then been asked.
        TypeError: `judges` is not a mapping from names to judges.
        StorageError: `cache` cannot be written.
    """
    return effects.run(evaluating(judges, *read_examples(examples, groups), max_concurrency, cache, progress))


async def aevaluate(
    judges: Mapping[str, JudgeLike],
    examples: Labelled,
    groups: Iterable[Hashable] | None = None,
    *,
    max_concurrency: int = MAX_CONCURRENCY,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """The async form of `evaluate`, with the same arguments, result and errors."""
    return await effects.arun(evaluating(judges, *read_examples(examples, groups), max_concurrency, cache, progress))
