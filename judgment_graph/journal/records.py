"""A goal's record, as it is stored and as people read it."""

from __future__ import annotations

from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

FORMAT = 1
MOST_TAKEOVERS = 5
"""Takeovers that end no attempt. After these an interrupted goal is left for a person."""
MOST_QUESTIONS = 50
OPEN = ("active", "awaiting_human", "interrupted", "paused")
STATUSES = (
    *OPEN,
    *("satisfied", "accepted", "exhausted", "blocked", "judge_error", "aborted", "skipped", "unjudged", "superseded"),
)


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class ToolUse(_Stored):
    name: str
    arguments: str
    result: str
    failed: bool = False


class Shown(_Stored):
    """What a judge was given to read. Judges that were given the same share one."""

    judges: list[str]
    text: str


class Turn(_Stored):
    """A verdict that spent no attempt, as when the agent had to wait, or the files were verified again."""

    status: str
    reason: str
    at: AwareDatetime


class AttemptRecord(_Stored):
    """One attempt at a goal. Long texts keep both ends.

    Attributes:
        format: The version of this layout.
        number: Which attempt it was, from 1.
        status: The verdict's status, or `agent_error`, `rate_limited` or `stopped`.
        reason: Why.
        started: When the agent began.
        ended: When it was decided what comes next.
        usage: Its tokens, `seconds` and `cost`, as in `judgment["usage"]`.
        judge_usage: The part of the tokens and the cost that went on judging.
        reply: The agent's last words in it.
        tools: Its latest tool calls, each with `name`, `arguments`, `result` and `failed`.
        checks: Each check's `name`, `status`, output as `detail`, and for tests their `counts`.
        verdict: As `judgment["verdict"]`, with evidence, criteria and votes. `None` after an agent's error.
        caveats: What the verdict did not verify.
        shown: What was put to the judges, each with their names as `judges`, and the `text`.
        work: The work that was judged, by name, such as the diff since the goal began.
        files: With `repo`, the files that this attempt changed: `added`, `changed` or `removed`, by path.
        patch: Those changes.
        decision: `proceed`, `retry`, `completion`, `escalate` or `abort`. `None` if none was made.
        decision_reason: Why.
        wait: The seconds that the loop waited before the next attempt.
        feedback: What the agent was told next.
        earlier: The `status`, `reason` and time (`at`) of verdicts that this one took the place of.
        case: All that a judge needs to judge it again, for a label.
        shortened: It is from the middle of a long goal, so its long texts were dropped.
        turn: Tells a node that has run twice from a new verdict on the same attempt.
        spent: The goal's usage when it ended.
    """

    format: int = FORMAT
    number: int
    status: str
    reason: str
    started: AwareDatetime
    ended: AwareDatetime
    usage: dict[str, Any]
    judge_usage: dict[str, Any] = {}
    reply: str = ""
    tools: list[ToolUse] = []
    checks: list[dict[str, Any]] = []
    verdict: dict[str, Any] | None = None
    caveats: list[str] = []
    shown: list[Shown] = []
    work: dict[str, str] = {}
    files: dict[str, str] = {}
    patch: str = ""
    decision: str | None = None
    decision_reason: str = ""
    wait: float = 0.0
    feedback: str = ""
    earlier: list[Turn] = []
    case: dict[str, Any] | None = Field(None, repr=False)
    shortened: bool = False
    turn: str = ""
    spent: dict[str, Any] = {}

    @property
    def cost(self) -> float | None:
        """In US dollars, or `None` if a price is unknown."""
        return self.usage.get("cost")


class Answered(_Stored):
    action: str
    message: str | None = None
    goal: str | None = None
    criteria: list[str] | None = None
    args: dict[str, Any] | None = None
    """For a tool call that a person edited: its new arguments."""
    by: str | None = None
    at: AwareDatetime


class Asked(_Stored):
    """A question about a goal, or about a tool call that was made for it. It outlasts the inbox's own record."""

    id: str
    attempt: int
    """The attempt that led to it."""
    cause: str
    reason: str
    created: AwareDatetime
    answer: Answered | None = None


class GoalLesson(_Stored):
    """A lesson that a goal's agent was told, or that its judge found broken."""

    id: str
    text: str
    told: bool = True
    broken: bool = False


class Run(_Stored):
    """The call of a graph that has the goal in hand, or had it when it was cut off."""

    token: str
    process: str | None = None
    """`None` once the call has raised or returned."""
    is_takeover: bool = False
    has_returned: bool = False
    """A takeover keeps the goal after that, until its worker has handed over the result."""

    def ended(self, *, has_returned: bool) -> Run:
        return self.model_copy(update={"process": None, "has_returned": has_returned})


class Place(_Stored):
    """Where in a checkpointer a goal can be taken up again."""

    path: list[str]
    task: str
    """The namespace of the step that began the record, which is the same if that step runs twice."""
    checkpoint_id: str
    """The root graph's, at the last write."""
    served_by: dict[str, str] | None = None
    is_missing: bool = False
    """A worker did not find that checkpoint. It may be another checkpointer's, or never have been stored."""


class GoalHead(_Stored):
    """All of a goal's record but its attempts and lessons: enough for a list, and small."""

    format: int = FORMAT
    id: str
    thread_id: str | None = None
    loop: str
    domain: str
    goal: str = ""
    criteria: list[str] = []
    status: str = "active"
    reason: str = ""
    caveats: list[str] = []
    started: AwareDatetime
    ended: AwareDatetime | None = None
    updated: AwareDatetime
    usage: dict[str, Any] = {}
    judge_usage: dict[str, Any] = {}
    attempt_count: int = 0
    questions: list[Asked] = []
    folder: str | None = None
    command: str | None = None
    step: str | None = None
    message: str | None = None
    waiting_until: AwareDatetime | None = None

    tick: int = 0
    """Orders goals that began at the same time by the workspace's clock."""
    last_attempt: int = 0
    """The highest that is recorded. One that is only waiting is not counted yet."""
    finding: str = ""
    """What was wrong with the last attempt, in a line."""
    reviewed: int = 0
    overruled: int = 0
    snapshots: list[str] = []
    """The addresses of its own, and of its tests'."""
    place: Place | None = None
    run: Run | None = None
    taken_from: str | None = None
    """The token of the run that a worker last took the goal from."""
    erasing: list[str] = []
    """Digests of forgotten words, for as long as the goal is open."""
    tries: int = 0
    """Takeovers since the last attempt ended."""

    @property
    def cost(self) -> float | None:
        """In US dollars, or `None` if a price is unknown."""
        return self.usage.get("cost")


class GoalRecord(GoalHead):
    """All that is recorded of one goal. Its texts are redacted.

    Attributes:
        id: The goal's id.
        thread_id: Its thread, or `None` if it had none.
        loop: The loop's name.
        domain: The kind of work.
        goal: What had to be achieved, as last edited. Empty for a goal that 0.1.0 finished.
        criteria: Sentences that each had to hold.
        status: The loop's status, or `interrupted` if its process died or its run raised, `paused` at an interrupt
            that is not our question, or `superseded` if new input replaced it.
        reason: Why the status is what it is.
        caveats: What the last verdict did not verify.
        started: When it began.
        ended: When it got its final status, or `None`.
        updated: When the record was last written.
        usage: Tokens, `seconds` and `cost`, as in `judgment["usage"]`.
        judge_usage: The part of the tokens and the cost that went on judging.
        attempt_count: How many attempts it has had.
        attempts: Each of them, oldest first.
        questions: The latest 50, about it or its tool calls, each with `id`, `attempt`, `cause`, `reason`, `created`
            and `answer`.
        lessons: What the agent was told, each with the ledger's `id`, the `text`, and whether it was `broken`.
        step: In a plan, its step's id.
        message: Under a standing goal, what the user said.
        waiting_until: When its next attempt begins, if it is waiting out a usage limit or backing off.
        folder: For `judgment run`, where it ran.
        command: For `judgment run`, the agent's command.
    """

    attempts: list[AttemptRecord] = []
    lessons: list[GoalLesson] = []

    def to_json(self) -> dict[str, Any]:
        """Convert to plain JSON, as `judgment goals --json` prints it.

        Returns:
            The attributes above, and `cost`.
        """
        own = ("tick", "last_attempt", "finding", "snapshots", "place", "run", "taken_from", "tries", "erasing")
        left_out: dict[str, Any] = dict.fromkeys(own, True) | {"attempts": {"__all__": {"turn", "spent", "case"}}}
        return self.model_dump(mode="json", exclude=left_out) | {"cost": self.cost}
