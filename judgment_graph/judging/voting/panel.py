"""Several judges as one."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, get_args

from langchain_core.runnables import RunnableConfig, get_config_list

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import duration, fraction, nonblank, whole_number
from judgment_graph.judging.case import Case, to_case
from judgment_graph.judging.judge import MAX_CONCURRENCY, Judge, JudgeInput, JudgeLike, nothing_to_judge, to_judge
from judgment_graph.judging.verdict import Verdict
from judgment_graph.judging.voting.examples import Example, read_examples
from judgment_graph.judging.voting.fitted import FittedPanel
from judgment_graph.judging.voting.tally import VoteRule, checked_weight
from judgment_graph.judging.voting.votes import PanelMember, Poll, Strategy, collect_votes, panel_verdict

MAX_JUDGES, CONFIDENCE = 12, 0.85
Configs = RunnableConfig | Sequence[RunnableConfig] | None


@dataclass(frozen=True)
class Voter:
    """A judge with a weight and a name, for a `Panel`.

    Attributes:
        judge: A judge, a function of a `Case`, or another panel.
        weight: How much its vote counts: 0 or more.
        name: What it is called in votes and labels. By default its position, as in `voter_1`.
        timeout: Seconds for its vote, in place of the panel's `timeout`.

    Raises:
        ValueError: The weight, name or timeout is not valid.
        TypeError: `judge` is not a judge.
    """

    judge: JudgeLike
    weight: float = 1.0
    name: str | None = None
    _: KW_ONLY
    timeout: float | None = None

    def __post_init__(self) -> None:
        to_judge(self.judge)
        if self.name is not None:
            nonblank("A voter's name", self.name)
        checked_weight("A voter's weight" if self.name is None else f"The weight of {self.name!r}", self.weight)
        if self.timeout is not None:
            duration("timeout", self.timeout)


def _named(voters: Iterable[Voter | JudgeLike]) -> dict[str, Voter]:
    if isinstance(voters, Mapping):
        raise TypeError("voters must be a list, such as [Voter(judge, name='strict'), ...].")
    named: dict[str, Voter] = {}
    for number, given in enumerate(voters, 1):
        voter = given if isinstance(given, Voter) else Voter(given)
        if (name := voter.name or f"voter_{number}") in named:
            raise ValueError(f"Voters have the duplicate name {name!r}.")
        named[name] = voter
    return named


class Panel(Judge):
    """A judge that takes a weighted vote of other judges.

    A voter that fails, times out or cannot tell abstains. If the missing weight could change the
    outcome, the verdict is `undecided`.

    Args:
        voters: `Voter` objects, or bare judges, which weigh 1.
        threshold: The goal is met when at least this share of all the weight says so.
        strategy: `fewest_calls` asks the heaviest first, and no one who may not be needed.
            `lowest_latency` asks all at once, and stops when the outcome is certain. `all` hears everyone.
        max_concurrency: Calls at one time, over a whole batch. By default 8, or the number of voters if greater.
        timeout: Seconds for one voter.

    Raises:
        ValueError: There is no voter, every weight is zero, two voters share a name, or an option is not valid.
        TypeError: `voters` is a mapping, or holds something that is not a judge.
    """

    def __init__(
        self,
        voters: Iterable[Voter | JudgeLike],
        threshold: float = 0.5,
        *,
        strategy: Strategy = "fewest_calls",
        max_concurrency: int | None = None,
        timeout: float = 300.0,
    ) -> None:
        named, seconds = _named(voters), duration("timeout", timeout)
        if strategy not in get_args(Strategy):
            raise ValueError(f"strategy is one of {get_args(Strategy)}, got {strategy!r}.")
        self._rule = VoteRule.share(
            {name: checked_weight(name, voter.weight) for name, voter in named.items()}, threshold
        )
        self._members = {
            name: PanelMember(to_judge(voter.judge), voter.timeout or seconds) for name, voter in named.items()
        }
        self._strategy = strategy
        self._limit = max(MAX_CONCURRENCY, len(named))
        if max_concurrency is not None:
            self._limit = whole_number("max_concurrency", max_concurrency)
        self._fitted: FittedPanel | None = None

    @property
    def weights(self) -> dict[str, float]:
        """Each voter's weight, by name. A fitted panel's may be negative."""
        return {name: float(weight) for name, weight in self._rule.weights.items()}

    @property
    def calibration(self) -> dict[str, Any] | None:
        """How well a fitted panel did out of fold, or `None` for a panel that was not fitted.

        It has the share `decided`, the `error` among those and its `error_bound`, and what the fit was given:
        the number of `examples`, `max_error` and `confidence`. A fit with `max_false_pass` adds that, the share of
        failed work called met as `false_pass`, its `false_pass_bound`, and the share of good work `passed`.
        """
        return dict(self._fitted.calibration) if self._fitted else None

    @classmethod
    def _of(cls, fitted: FittedPanel, judges: Mapping[str, JudgeLike], options: Mapping[str, Any]) -> Self:
        if missing := [name for name in fitted.weights if name not in judges]:
            raise ValueError(f"The saved panel needs judges that are missing: {', '.join(map(repr, missing))}.")
        panel = cls([Voter(judges[name], name=name) for name in fitted.weights], 0.5, **options)
        panel._fitted, panel._rule = fitted, fitted.rule()
        return panel

    @classmethod
    def fit(
        cls,
        judges: Mapping[str, JudgeLike],
        examples: Iterable[Example],
        max_error: float | None = None,
        groups: Iterable[Hashable] | None = None,
        *,
        max_judges: int = MAX_JUDGES,
        confidence: float = CONFIDENCE,
        max_false_pass: float | None = None,
        **options: Any,
    ) -> Self:
        """Learn from labelled votes which judges to keep, and their weights. No judge is called.

        Args:
            judges: The judges to choose from, by name.
            examples: `(votes_by_name, gold)` pairs: at least 20, with at least 5 of each label, counting a group
                once. A vote is a bool, a `Verdict` or `None`, and a judge that is left out has abstained.
            max_error: Unsure cases are `undecided`, so that the error among the others, as estimated
                out of fold, is at most this with the given `confidence`.
            groups: One value for each example. Those that share one stay together in cross-validation.
            max_judges: The most judges that the panel may keep.
            confidence: How sure the bound behind each limit must be, between 0 and 1.
            max_false_pass: The share of failed work that is called met, as estimated out of fold and by group,
                is at most this with the given `confidence`. Within that, and within `max_error` if it is given,
                as much good work passes as can. A case that is likelier met than not, yet does not pass,
                is `undecided`.
            **options: `strategy`, `max_concurrency` and `timeout`, as for `Panel`.

        Returns:
            The fitted panel. Its `calibration` says how well it did.

        Raises:
            ValueError: An example or option is not valid, there are too few examples or only one class, a judge
                has no vote, no vote says anything about the labels, or a limit cannot be met. For `max_false_pass`
                the message says how many more failed examples would do, or that more would not help.
            TypeError: `judges` is not a mapping from names to judges.
            ImportError: The extra `calibrate` is not installed.
        """
        from judgment_graph.judging.voting.fitting import study

        if not isinstance(judges, Mapping):
            raise TypeError("judges must be a mapping from names to judges.")
        cls([Voter(judge, name=name) for name, judge in judges.items()], 0.5, **options)  # Refuse bad ones early.
        if max_error is not None:
            fraction("max_error", max_error)
        labelled = read_examples(list(judges), examples, groups)
        if max_false_pass is None:
            return cls._of(study(labelled, max_judges, confidence).fitted(max_error), judges, options)

        from judgment_graph.judging.voting.false_pass import require_enough, study_passes

        require_enough(labelled, fraction("max_false_pass", max_false_pass), fraction("confidence", confidence))
        passes = study_passes(study(labelled, max_judges, confidence), max_judges)
        return cls._of(passes.fitted(max_false_pass, max_error), judges, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fitted panel's weights and calibration as JSON. The judges are not in it.

        Args:
            path: The file to write or replace.

        Raises:
            ValueError: The panel was not fitted.
            StorageError: The file cannot be written.
        """
        if self._fitted is None:
            raise ValueError("Only a fitted panel can be saved. This one's weights are in your code.")
        self._fitted.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], judges: Mapping[str, JudgeLike], **options: Any) -> Self:
        """Read a panel that `save` or `judgment calibrate` wrote. It needs no extra.

        Args:
            path: The file.
            judges: The judges, by the names that they were fitted under. Others are ignored.
            **options: `strategy`, `max_concurrency` and `timeout`, as for `Panel`.

        Returns:
            The fitted panel.

        Raises:
            ValueError: The file is unreadable, damaged or from a later release, a judge is missing, or an option
                is not valid.
            TypeError: One of the judges that it needs is not a judge.
        """
        return cls._of(FittedPanel.load(path), judges, options)

    def _rule_for(self, threshold: float | None) -> VoteRule:
        if threshold is None:
            return self._rule
        return self._fitted.rule(threshold) if self._fitted else VoteRule.share(self._rule.weights, threshold)

    def _vote(self, inputs: Sequence[JudgeInput], config: Configs, threshold: float | None) -> Steps[list[Verdict]]:
        rule, configs = self._rule_for(threshold), get_config_list(config, len(inputs))
        slots: list[Poll | Verdict] = []
        for input, each in zip(inputs, configs, strict=True):
            each.pop("run_id", None)
            try:
                slots.append(Poll(to_case(input), each, rule, self._strategy))
            except ValueError as error:
                slots.append(nothing_to_judge(error))
        limit = min(self._limit, (configs[0].get("max_concurrency") if configs else None) or self._limit)
        yield from collect_votes([slot for slot in slots if isinstance(slot, Poll)], self._members, limit)
        return [panel_verdict(slot) if isinstance(slot, Poll) else slot for slot in slots]

    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        return (yield from self._vote([case], config, None))[0]

    def invoke(
        self, input: JudgeInput, config: RunnableConfig | None = None, *, threshold: float | None = None, **kwargs: Any
    ) -> Verdict:
        """Take a vote on one case.

        Args:
            input: A `Case`, a question as text, or a mapping with `goal` and optionally `criteria` and `messages`.
            config: LangChain's settings, passed on to each voter. Its `max_concurrency` can lower the panel's.
            threshold: Replaces the panel's for this call. For a fitted panel it is the probability from which
                a case is met.
            **kwargs: Ignored.

        Returns:
            The verdict, with `votes`, `tally`, `margin` and `dissent`. Unusable input gives an `error` verdict.

        Raises:
            ValueError: `threshold` is not from 0 to 1, or the panel was fitted to a limit that it would void.
        """
        return effects.run(self._vote([input], config, threshold))[0]

    async def ainvoke(
        self, input: JudgeInput, config: RunnableConfig | None = None, *, threshold: float | None = None, **kwargs: Any
    ) -> Verdict:
        """Take a vote on one case. The async form of `invoke`, with the same arguments, result and errors."""
        return (await effects.arun(self._vote([input], config, threshold)))[0]

    def batch(
        self, inputs: Sequence[JudgeInput], config: Configs = None, *, threshold: float | None = None, **kwargs: Any
    ) -> list[Verdict]:
        """Take a vote on each of several cases, under one limit on calls at a time.

        Args:
            inputs: The cases, each as for `invoke`.
            config: One config, or one for each case.
            threshold: As for `invoke`.
            **kwargs: Ignored.

        Returns:
            A verdict for each case, in order.

        Raises:
            ValueError: As for `invoke`, or a list of configs is not as long as `inputs`.
        """
        return effects.run(self._vote(inputs, config, threshold))

    async def abatch(
        self, inputs: Sequence[JudgeInput], config: Configs = None, *, threshold: float | None = None, **kwargs: Any
    ) -> list[Verdict]:
        """Take a vote on each case. The async form of `batch`, with the same arguments, result and errors."""
        return await effects.arun(self._vote(inputs, config, threshold))
