"""The `judgment` value in a graph's state. It is plain JSON, and small, since every step stores it."""

from typing import Any, Literal, NotRequired, cast

from typing_extensions import TypedDict

from judgment_graph.errors import refuse_newer
from judgment_graph.llm.errors import ClassifiedError
from judgment_graph.llm.usage import Usage

FORMAT = 1
HISTORY_LENGTH = 5

LoopStatus = Literal[
    "active",
    "awaiting_human",
    "satisfied",
    "accepted",
    "skipped",
    "aborted",
    "exhausted",
    "blocked",
    "judge_error",
    "unjudged",
]
Action = Literal["proceed", "retry", "completion", "escalate", "abort"]
Urgency = Literal["low", "medium", "high"]
Cause = Literal["exhausted", "stalled", "blocked", "judge_error", "confirm", "audit", "advised"]


class Spending(Usage):
    """The tokens and seconds that a goal has used."""

    seconds: float


class AttemptSummary(TypedDict):
    """One entry of a judgment's `history`."""

    attempt: int
    status: str
    """The verdict's status, or `agent_error`, `rate_limited`, or `stopped` if a budget cut the attempt short."""
    reason: str
    action: Action | None


class Best(TypedDict):
    """The attempt that passed the most checks and criteria."""

    attempt: int
    passed: int
    total: int
    message_id: str | None
    accepted: bool
    reply: NotRequired[str]
    """The text of that message, added when the loop stops, or a structured response as JSON."""


class Question(TypedDict):
    """The open question, as the state holds it. The inbox's `Request` has the rest."""

    id: str
    cause: Cause
    urgency: Urgency
    max_attempts: int
    answer_within: NotRequired[float]
    on_deadline: NotRequired[Literal["abort", "skip"]]


class Failure(TypedDict):
    """What is kept of an `unmet` attempt, to tell a stall from progress."""

    signature: str
    """A hash of the verdict, to compare with a failure of which nothing else is known."""
    same: str
    """A hash of the work and its result, less noise and `measurements`."""
    measurements: list[float]
    figures: list[list[float]]
    """Those in texts that are not compared, such as the judge's reason."""
    timings: list[list[float]]


class Bounds(TypedDict):
    """What tells a goal's messages from those that came before it."""

    before: list[str]
    """Marks of the first and the last of the earlier messages."""
    opening: str | None
    """The id of the first message that came with the goal."""
    step: int
    """The graph's step at which the goal began."""
    unjudged: int
    """How many of the earlier messages came after the last verdict."""
    handed: NotRequired[bool]
    """No agent ran: the goal came with the messages to be judged."""


class Bookkeeping(TypedDict):
    """The loop's own bookkeeping."""

    id: str
    number: int
    """How many goals the thread has had."""
    goal_message: str | None
    """The id of the message that states the goal, if we wrote one."""
    cursor: str | None
    """The id of the last message that is accounted for."""
    clock: float | None
    """When the agent's turn began; `None` once an adapter has measured that turn itself."""
    judged_by: list[str]
    """The nodes that have judged this attempt."""
    error: ClassifiedError | None
    snapshots: dict[str, Any]
    start: list[float]
    """Attempts, tokens, seconds and, if it is known, the cost when the present budget was granted."""
    failures: list[Failure | str]
    """Recent failures. An agent's error has only a signature."""
    errors: int
    """Transient errors in a row."""
    waits: int
    waited: float
    """With `waits`: the pauses since the last attempt that counted."""
    cancellation: NotRequired[str]
    """The id of a cancellation that the thread had before this goal began, and that is not meant for it."""
    bounds: NotRequired[Bounds]
    work: NotRequired[dict[str, str]]
    """Excerpts of the last attempt's work, from its verdict until no question needs them."""
    handle: NotRequired[Any]
    """What the agent keeps from one attempt for the next."""
    kept: NotRequired[dict[str, Any]]
    """Under `agent_node`: those of the agent's own keys that the graph lacks. They pass to the thread's next goal."""
    said: NotRequired[list[list[str]]]
    """The id and text of people's latest messages, for when a summarizer has removed them."""
    files: NotRequired[list[str]]
    """A hash for each of a deep agent's files as the goal found it."""
    first: NotRequired[str]
    """In `goal_loop`: the end of the first message's id, by which a lost conversation is noticed."""
    context: NotRequired[Literal["given", "missing"]]
    """If the goal began with a runtime context: whether the last attempt had one."""
    rejected: NotRequired[str | None]
    """The tool whose call a person rejected in the last attempt."""
    began: NotRequired[float]
    """Under the middleware, with `attempt_timeout`: the goal's seconds when this attempt began."""
    reviews: NotRequired[list[int]]
    """How many answers have borne on a verdict, and how many of those went against it."""
    log: NotRequired[list[list[Any]]]
    """For the advisor: whether each recent attempt ran, its seconds, and whether it replied."""
    logged_seconds: NotRequired[float]
    error_patterns: NotRequired[list[str]]
    """Distinct failure reasons from recent attempts, sent to the advisor."""


class Judgment(TypedDict):
    """How a goal stands: the `judgment` key of a loop's state and output. It is plain JSON.

    Attributes:
        format: The version of this layout.
        status: `active` or `awaiting_human` while the goal is open. `satisfied` if it is verified, and only then.
            `accepted` or `skipped` if it was ended unverified by an answer, and `aborted` if it was stopped.
            `exhausted`, `blocked` or `judge_error` if it needed a person and none could be asked.
            `unjudged` for a turn with no goal, and for a goal that the agent handed off to a parent graph.
        name: The loop's name.
        domain: The kind of work, which decides whose lessons the agent gets.
        goal: What must be achieved.
        criteria: Sentences that must each hold.
        attempts: All attempts at this goal, over every budget.
        reason: Why the status is what it is.
        verdict: The last attempt's verdict, as `Verdict.to_json` gives it. `None` before the first, after an
            agent's error, and after an edit of the goal.
        usage: `input_tokens`, `output_tokens`, `total_tokens` and `seconds` for the whole goal, and
            `estimated_calls`, the number of calls that reported no usage and were estimated. `cost` is in
            US dollars, or `None` if a model's price is unknown.
        history: The last five turns, each with `attempt`, `status`, `reason` and `action`.
        best: The attempt that passed the most checks and criteria, the latest among equals: `attempt`, `passed`,
            `total`, `accepted`, `message_id`, and `reply` once the loop stops. `None` if there is none yet.
        question: The open question, with its `id`, `cause` and `urgency`, or `None`.
        answer: The last answer, with its question's `id`, `action`, `by` and `message`, or `None`.
        patterns_learned: The patterns that an advisor has named.
        context: The lessons' `injection_hash` and `omitted`, and their `text` while the goal is open, or `None`.
        caveats: Plain sentences on what the last verdict did not verify. Empty when there is nothing to say.
        run: The loop's own bookkeeping. Do not rely on it.
    """

    format: int
    status: LoopStatus
    name: str
    domain: str
    goal: str
    criteria: list[str]
    attempts: int
    reason: str
    verdict: dict[str, Any] | None
    usage: Spending
    history: list[AttemptSummary]
    best: Best | None
    question: Question | None
    answer: dict[str, Any] | None
    patterns_learned: list[str]
    context: dict[str, Any] | None
    caveats: list[str]
    run: Bookkeeping


def read_judgment(value: object) -> Judgment:
    """Validate the state's `judgment`. Raises `ValueError` if it is missing, `StorageError` if it is too new."""
    if not isinstance(value, dict) or "run" not in value or not isinstance(value.get("format"), int):
        raise ValueError(
            "The state has no `judgment` from goal_node. Run goal_node first, on a schema that has the "
            "keys of JudgmentState."
        )
    refuse_newer("This thread", value["format"], FORMAT)
    if "caveats" not in value:  # Stored by 0.1.0, which knew no prices either.
        usage = value["usage"]
        value = value | {"caveats": [], "usage": usage | {"cost": None if usage["total_tokens"] else 0.0}}
    return cast(Judgment, value)


def changed(judgment: Judgment, run: dict[str, Any] | None = None, **fields: Any) -> Judgment:
    """A copy with these fields, and these fields of `run`, replaced."""
    return cast(Judgment, {**judgment, **fields, "run": {**judgment["run"], **(run or {})}})


def spent(judgment: Judgment) -> tuple[int, int, float]:
    """The attempts, tokens and seconds used of the present budget."""
    attempts, tokens, seconds = judgment["run"]["start"][:3]
    usage = judgment["usage"]
    return judgment["attempts"] - int(attempts), usage["total_tokens"] - int(tokens), usage["seconds"] - seconds


def passing(judgment: Judgment) -> tuple[list[str], int]:
    """The required checks and the criteria that passed last time, and how many there are in all."""
    verdict = judgment["verdict"] or {}
    checks = [check for check in verdict.get("checks", []) if check["required"]]
    names = [check["name"] for check in checks if check["status"] == "passed"]
    names += [item["criterion"] for item in verdict.get("criteria", []) if item["met"]]
    return names, len(checks) + max(len(judgment["criteria"]), len(verdict.get("criteria", [])))
