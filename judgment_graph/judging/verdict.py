"""What a judge concludes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from judgment_graph._util.text import clip, describe, one_line, printable
from judgment_graph.llm.usage import Usage, tokens

Status = Literal["met", "unmet", "blocked", "waiting", "undecided", "error"]
CheckStatus = Literal["passed", "failed", "blocked", "waiting", "error"]
_STATUSES = get_args(Status)

# What `Verdict.to_json` keeps. A loop stores its verdict at every step.
_REASON_CHARS, _DETAIL_CHARS, _ALL_DETAILS_CHARS, _POINT_CHARS, _POINTS = 1000, 2000, 6000, 300, 6
_VOTE_CHARS = 160
CHECKS_PASSED = "Every required check passed."
"""The reason of a `met` that no judge had a part in."""
HELD_BACK = "a held-back check"
"""All that a prompt may say of a hidden check."""


@dataclass(frozen=True)
class CheckResult:
    """How one check ended.

    Attributes:
        name: The check's name.
        status: `passed`, `failed`, `blocked`, `waiting`, or `error` if the check itself could not run.
        detail: What the check said, such as a command's output.
        required: Whether the goal can be met only if it passes.
        counts: For a check of many things, such as tests: how many ended in each way.
        caveats: Sentences on what a pass does not show.
        hidden: Whether it is held back from the agent and the judge.
        protects: Whether it only says that files were left alone. Its pass is then no progress.
        diff: For a person: the changes to the original tests, when those failed. `to_json` leaves it out.
    """

    name: str
    status: CheckStatus
    detail: str = ""
    required: bool = True
    counts: dict[str, int] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    hidden: bool = False
    protects: bool = False
    diff: str = field(default="", repr=False)

    @property
    def passed(self) -> bool:
        """Whether `status` is `passed`."""
        return self.status == "passed"


@dataclass(frozen=True)
class CriterionResult:
    """A judge's answer on one criterion.

    Attributes:
        criterion: The criterion's text.
        met: Whether it holds. `None` when the judge could not tell, or did not say.
        reason: Why the judge thinks so.
    """

    criterion: str
    met: bool | None
    reason: str = ""


@dataclass(frozen=True)
class Vote:
    """What one voter of a panel said.

    Attributes:
        name: The voter's name.
        weight: Its weight. In a fitted panel this may be negative.
        status: The status of its own verdict.
        vote: `True` for `met`, `False` for `unmet`, `blocked` or `waiting`, and `None` for an abstention.
        reason: The reason in its own verdict.
    """

    name: str
    weight: float
    status: Status
    vote: bool | None
    reason: str = ""


@dataclass(frozen=True)
class Verdict:
    """A judge's conclusion. It is truthy only when `status` is `met`.

    Attributes:
        status: `met`, `unmet`, `blocked` (the agent cannot go on), `waiting` (the outcome is still to come),
            `undecided` (the judge cannot tell) or `error` (the judging itself failed).
        reason: Why the status is what it is.
        issue: The question, as the judge restated it.
        affirm_evidence: The points in favour.
        deny_evidence: The points against.
        criteria: The answer on each criterion.
        checks: The result of each check that ran.
        usage: What it cost: `input_tokens`, `output_tokens`, `total_tokens`, and `estimated_calls`, the
            number of calls that reported no usage and were estimated.
        cause: The exception behind an `error` verdict, if there was one.
        votes: From a panel: each voter that was heard.
        tally: From a panel: the weight `for`, `against`, `abstained` and `unasked`.
        margin: From a panel: the share of all weight by which the outcome is clear.
        dissent: From a panel: the names of the voters who said the opposite of the outcome.
        caveats: Plain sentences on what a `met` leaves open.

    Raises:
        ValueError: The status is unknown.
        TypeError: The reason, issue, evidence, caveats or criteria are of the wrong type.
    """

    status: Status
    reason: str = ""
    issue: str = ""
    affirm_evidence: list[str] = field(default_factory=list)
    deny_evidence: list[str] = field(default_factory=list)
    criteria: list[CriterionResult] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    usage: Usage = field(default_factory=tokens)
    cause: BaseException | None = field(default=None, compare=False, repr=False)
    votes: list[Vote] = field(default_factory=list)
    tally: dict[str, float] = field(default_factory=dict)
    margin: float | None = None
    dissent: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.status not in _STATUSES:
            raise ValueError(f"A verdict's status is one of {_STATUSES}, got {self.status!r}.")
        if not isinstance(self.reason, str) or not isinstance(self.issue, str):
            raise TypeError(f"A verdict's reason and issue are text, got {self.reason!r} and {self.issue!r}.")
        lists = {"affirm_evidence": str, "deny_evidence": str, "caveats": str, "criteria": CriterionResult}
        for name, kind in lists.items():
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(isinstance(item, kind) for item in items):
                raise TypeError(f"A verdict's {name} is a list of {kind.__name__}, got {items!r}.")

    @property
    def satisfied(self) -> bool:
        """Whether `status` is `met`."""
        return self.status == "met"

    def __bool__(self) -> bool:
        return self.satisfied

    def to_json(self) -> dict[str, Any]:
        """Convert to the plain JSON that a loop stores in `judgment["verdict"]`.

        Returns:
            The fields and `satisfied`, with long texts and lists of evidence shortened. `usage`, `cause` and
            `caveats` are left out, and so are a panel's fields when there are no votes.
        """
        failures = sum(not check.passed for check in self.checks)
        detail_chars = min(_DETAIL_CHARS, _ALL_DETAILS_CHARS // max(failures, 1))
        votes = [vars(vote) | {"reason": one_line(vote.reason, _VOTE_CHARS)} for vote in self.votes]
        voting = {"votes": votes, "tally": dict(self.tally), "margin": self.margin, "dissent": list(self.dissent)}
        return {
            "status": self.status,
            "satisfied": self.satisfied,
            "reason": one_line(self.reason, _REASON_CHARS),
            "issue": one_line(self.issue, _POINT_CHARS),
            "affirm_evidence": [one_line(point, _POINT_CHARS) for point in self.affirm_evidence[:_POINTS]],
            "deny_evidence": [one_line(point, _POINT_CHARS) for point in self.deny_evidence[:_POINTS]],
            "criteria": [
                {"criterion": item.criterion, "met": item.met, "reason": one_line(item.reason, _POINT_CHARS)}
                for item in self.criteria
            ],
            "checks": [
                {
                    "name": check.name,
                    "status": check.status,
                    "required": check.required,
                    "detail": clip(printable(check.detail), _POINT_CHARS if check.passed else detail_chars),
                }
                | {key: value for key in ("counts", "caveats", "hidden", "protects") if (value := getattr(check, key))}
                for check in self.checks
            ],
        } | (voting if votes else {})


def failure(what: str, error: BaseException) -> Verdict:
    """Make the `error` verdict for an exception. `what` says what failed."""
    return Verdict("error", f"{what}: {describe(error)}", cause=error)
