"""What every judge shares, and plain functions as judges."""

from __future__ import annotations

import inspect
import reprlib
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias, cast

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableConfig, get_config_list
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import plain_bool
from judgment_graph.judging.case import Case, to_case
from judgment_graph.judging.evidence import shows_no_work
from judgment_graph.judging.lessons import is_lesson
from judgment_graph.judging.verdict import Verdict, failure
from judgment_graph.llm.errors import is_control_flow
from judgment_graph.llm.usage import metering

MAX_CONCURRENCY = 8
JudgeInput: TypeAlias = Case | Mapping[str, Any] | str
Opinion: TypeAlias = Verdict | bool | None
JudgeLike: TypeAlias = Runnable[Any, Any] | Callable[[Case], Opinion | Awaitable[Opinion]]


def hold_to_criteria(verdict: Verdict, criteria: Sequence[str]) -> Verdict:
    """Downgrade a pass: to `unmet` if it fails a criterion, and to `undecided` if it leaves one open.

    An enforced lesson may be left open, which the loop makes a caveat.
    """
    if not verdict:
        return verdict
    own = [item for item in verdict.criteria if not is_lesson(item.criterion)]
    if failed := [f"{item.criterion} {item.reason}" for item in own if item.met is False]:
        return replace(verdict, status="unmet", reason=f"A criterion is not met: {failed[0].strip()}")
    if broken := [item.reason for item in verdict.criteria if item.met is False]:
        return replace(verdict, status="unmet", reason=broken[0])
    if any(item.met is not True for item in own) or 0 < len(own) < sum(not is_lesson(text) for text in criteria):
        return replace(verdict, status="undecided", reason="The judge said met, but left a criterion open.")
    return verdict


@contextmanager
def unstreamed() -> Iterator[None]:
    """Keep the model calls that a user's function makes out of the run's message stream."""
    config = var_child_runnable_config.get() or {}
    token = var_child_runnable_config.set({**config, "tags": [*config.get("tags", []), TAG_NOSTREAM]})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def nothing_to_judge(error: ValueError) -> Verdict:
    """Make the `error` verdict for input that is not a valid case."""
    return Verdict("error", f"There is nothing to judge. {error}", cause=error)


class Judge(Runnable[JudgeInput, Verdict]):
    """The base of every judge: a LangChain runnable from a case to a `Verdict`.

    A failure of any kind, unusable input included, is an `error` verdict and not an exception.
    """

    blocks = False
    """Whether it needs a thread even when there is an event loop."""
    evidence_chars = 12_000
    """How much it reads, by which a diff is cut to size."""

    @abstractmethod
    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        """Judge one valid case. A subclass implements this, and may raise."""

    def steps(self, input: JudgeInput, config: RunnableConfig | None = None) -> Steps[Verdict]:
        """Judge any input, with failures turned into `error` verdicts. `invoke` and `ainvoke` both run this."""
        try:
            case = to_case(input)
        except ValueError as error:
            return nothing_to_judge(error)
        try:
            return hold_to_criteria((yield from self.verdict_on(case, config)), case.criteria)
        except Exception as error:
            if is_control_flow(error):
                raise
            return failure("The judge failed", error)

    def invoke(self, input: JudgeInput, config: RunnableConfig | None = None, **kwargs: Any) -> Verdict:
        """Judge one case.

        Args:
            input: A `Case`, a question as text, or a mapping with `goal` and optionally `criteria` and `messages`.
            config: LangChain's settings for the call, such as callbacks and tags.
            **kwargs: Ignored.

        Returns:
            The verdict. If the input is unusable or the judge fails, its status is `error`.
        """
        return effects.run(self.steps(input, config))

    async def ainvoke(self, input: JudgeInput, config: RunnableConfig | None = None, **kwargs: Any) -> Verdict:
        """Judge one case. The async form of `invoke`, with the same arguments and result."""
        return await effects.arun(self.steps(input, config))

    async def abatch(
        self,
        inputs: Sequence[JudgeInput],
        config: RunnableConfig | Sequence[RunnableConfig] | None = None,
        **kwargs: Any,
    ) -> list[Verdict]:
        """Judge several cases, a few at a time. LangChain's own `abatch` would start them all at once.

        Args:
            inputs: The cases, each as for `invoke`.
            config: One config, or one for each case. `max_concurrency` is 8 unless it is set here.
            **kwargs: Ignored.

        Returns:
            A verdict for each case, in order.

        Raises:
            ValueError: There is a list of configs, and it is not as long as `inputs`.
        """
        configs = get_config_list(config, len(inputs))
        for each in configs:
            each["max_concurrency"] = each.get("max_concurrency") or MAX_CONCURRENCY
        return await super().abatch(list(inputs), configs)


class _UserJudge(Judge):
    """A function of a `Case`, or someone else's object with `invoke`."""

    def __init__(self, judge: Any) -> None:
        self._judge = judge
        function = getattr(judge, "invoke", judge)
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self.blocks = not is_async and not isinstance(judge, Runnable)
        self.name = getattr(judge, "__name__", None) or getattr(judge, "name", None) or type(judge).__name__

    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        question: dict[str, Any] = {"goal": case.goal, "criteria": case.criteria, "messages": case.messages}
        question |= {key: value for key in ("evidence", "background") if (value := getattr(case, key))}
        if shows_no_work(case):  # The key marks an attempt, so that a wrapped `LLMJudge` is not asked either.
            question["background"] = case.background
        with metering() as meter, unstreamed():
            if isinstance(self._judge, Runnable):
                opinion = yield from effects.invoke(self._judge, question, config)
            elif hasattr(self._judge, "invoke"):
                opinion = yield from effects.user_call(self._judge.invoke, question)
            else:
                opinion = yield from effects.user_call(self._judge, case)
        if (opinion := plain_bool(opinion)) is None:
            opinion = Verdict("undecided", "The judge gave no answer.")
        elif isinstance(opinion, bool):
            opinion = Verdict("met" if opinion else "unmet", f"The judge said {'met' if opinion else 'not met'}.")
        elif not isinstance(opinion, Verdict):
            raise TypeError(f"a judge returns a Verdict, a bool or None, got {reprlib.repr(opinion)}")
        verdict: Verdict = opinion
        usage = max(meter.usage, verdict.usage, key=lambda usage: (usage["total_tokens"], usage.get("cost") or 0))
        criteria = [replace(item, met=cast(bool | None, plain_bool(item.met))) for item in verdict.criteria]
        return replace(verdict, usage=usage, criteria=criteria)


def to_judge(judge: JudgeLike) -> Judge:
    """Wrap a function or a runnable as a `Judge`. Raises `TypeError` for anything else, a bare model included."""
    if isinstance(judge, Judge):
        return judge
    if isinstance(judge, BaseLanguageModel | str):
        raise TypeError("A model is not a judge by itself. Pass LLMJudge(model).")
    if not callable(judge) and not hasattr(judge, "invoke"):
        raise TypeError(f"A judge has `invoke`, or is a function of a Case, got {reprlib.repr(judge)}.")
    return _UserJudge(judge)
