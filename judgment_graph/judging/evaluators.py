"""An evaluator that was written for another library, or any function that returns a score, as a judge."""

from __future__ import annotations

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from langchain_core.runnables import RunnableConfig

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import plain_bool
from judgment_graph.judging.case import Case
from judgment_graph.judging.judge import Judge, to_judge, unstreamed
from judgment_graph.judging.verdict import Verdict
from judgment_graph.judging.voting.tally import exact
from judgment_graph.llm.messages import last_reply, origin_of
from judgment_graph.llm.usage import metering

_NAMES = ("inputs", "outputs", "reference_outputs")
Arguments = Callable[[Case], Mapping[str, Any]]


def _inputs(case: Case) -> str:
    said = [m.text for m in case.messages[case.background :] if m.type == "human" and origin_of(m) is None]
    criteria = [f"- {criterion}" for criterion in case.criteria]
    return "\n\n".join(filter(None, ["\n".join([case.goal, *criteria]), *(text for text in said if text != case.goal)]))


def _outputs(case: Case) -> str:
    reply = last_reply(case.messages[case.background :])
    work = (f"{name}:\n{text}" for name, text in case.evidence.items())
    return "\n\n".join(filter(None, [reply.text if reply else "", *work]))


def _by_name(parameters: Mapping[str, inspect.Parameter], case: Case) -> dict[str, Any]:
    """The arguments that openevals and LangSmith name. One whose `outputs` are messages reads the whole trajectory."""
    is_trajectory = "outputs" in parameters and "Message" in str(parameters["outputs"].annotation)
    given = {"inputs": _inputs(case), "outputs": list(case.messages) if is_trajectory else _outputs(case)}
    reference = parameters.get("reference_outputs")
    if "reference_outputs" in case.state:
        given["reference_outputs"] = case.state["reference_outputs"]
    elif reference and reference.default is reference.empty:
        raise ValueError("it needs reference_outputs, and the case's state has no such key")
    elif reference and not is_trajectory:
        given["reference_outputs"] = ""  # A prompt that has a place for them cannot be filled in without.
    is_open = not parameters.keys() & _NAMES
    return {name: value for name, value in given.items() if is_open or name in parameters}


def _scores(result: object) -> list[tuple[object, str]]:
    """Each score in an evaluator's result, with its comment."""
    if isinstance(result, list):
        return [pair for each in result for pair in _scores(each)]
    if isinstance(result, tuple) and len(result) in (2, 3):
        return [(result[0], str(result[1] or ""))]
    if isinstance(result, Mapping) and "score" in result:
        return [(result["score"], str(result.get("comment") or result.get("reasoning") or result.get("reason") or ""))]
    if hasattr(result, "score"):
        return [(result.score, str(getattr(result, "comment", None) or getattr(result, "reason", None) or ""))]
    return [(result, "")]


def _passes(score: object, threshold: float | None) -> bool | None:
    if (score := plain_bool(score)) is None or isinstance(score, bool):
        return score
    if not isinstance(score, Real):
        raise TypeError(f"an evaluator returns a score, or something that has one, got {reprlib.repr(score)}")
    if threshold is None:  # Whether 1 is the best score or the worst cannot be guessed.
        raise ValueError(f"its score is the number {score}, so as_judge needs threshold=")
    return None if math.isnan(score) else float(score) >= threshold


def verdict_of(result: object, threshold: float | None) -> Verdict:
    """Every score must pass. One that is missing leaves the verdict `undecided`."""
    if isinstance(result, Verdict):
        return result
    scored = [(_passes(score, threshold), comment or f"The score is {score}.") for score, comment in _scores(result)]
    if failed := [why for passes, why in scored if passes is False]:
        return Verdict("unmet", " ".join(failed))
    if scored and all(passes for passes, _ in scored):
        return Verdict("met", " ".join(why for _, why in scored))
    return Verdict("undecided", "The evaluator gave no score.")


class _Evaluator(Judge):
    def __init__(self, evaluator: Callable[..., Any], threshold: float | None, arguments: Arguments | None) -> None:
        self._evaluator, self._threshold, self._arguments = evaluator, threshold, arguments
        self.name, self.blocks = getattr(evaluator, "__name__", None), not inspect.iscoroutinefunction(evaluator)
        parameters = inspect.signature(evaluator).parameters
        is_positional = any(
            p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL) for p in parameters.values()
        )
        self._takes_case = is_positional and not parameters.keys() & _NAMES
        if self._takes_case and arguments is None:
            try:
                inspect.signature(evaluator).bind(None)
            except TypeError as error:
                raise TypeError(
                    f"An evaluator takes a Case, or {', '.join(_NAMES)}. For others, pass arguments=: {error}."
                ) from None

    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        if self._arguments:
            call = partial(self._evaluator, **self._arguments(case))
        elif self._takes_case:
            call = partial(self._evaluator, case)
        else:
            call = partial(self._evaluator, **_by_name(inspect.signature(self._evaluator).parameters, case))
        with metering() as meter, unstreamed():
            result = yield from effects.user_call(call)
        verdict = verdict_of(result, self._threshold)
        return replace(verdict, usage=meter.usage) if meter.usage["total_tokens"] else verdict


def as_judge(evaluator: Any, threshold: float | None = None, *, arguments: Arguments | None = None) -> Judge:
    """Make a judge of an evaluator from openevals, or of any plain or async function that returns a score.

    One with the parameters `inputs` and `outputs` gets the goal with the user's words, and the reply with the work.
    Any other gets the `Case`. It may return a bool, a number, `(score, comment)`, something with a `score`, or a list.

    Args:
        evaluator: The evaluator. A judge is returned as it is.
        threshold: The lowest number that passes. Without one, a number is an `error` verdict.
        arguments: A function from the `Case` to the evaluator's keyword arguments, for one that wants others.

    Returns:
        A judge, for a loop, a panel or `evaluate`.

    Raises:
        TypeError: `evaluator` or `arguments` cannot be called in that way.
        ValueError: `threshold` is not a finite number.
    """
    if threshold is not None:
        threshold = float(exact("threshold", threshold))
    if arguments is not None and not callable(arguments):
        raise TypeError(f"arguments must be a function of a Case, got {reprlib.repr(arguments)}.")
    if not callable(evaluator) or hasattr(evaluator, "invoke"):
        if threshold is not None or arguments:
            raise TypeError(f"threshold and arguments are for a function, got {reprlib.repr(evaluator)}.")
        return to_judge(evaluator)
    return _Evaluator(evaluator, threshold, arguments)
