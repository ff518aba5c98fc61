"""The `judgment` value in a graph's state. It is plain JSON, and small, since every step stores it."""

from typing import Any, Literal, NotRequired, cast

from typing_extensions import TypedDict

from judgment_graph.errors import refuse_newer
from judgment_graph.judging.verdict import HELD_BACK
from judgment_graph.llm.errors import ClassifiedError
from judgment_graph.llm.usage import Usage

FORMAT = 1
HISTORY_LENGTH = 5
OF_LESSONS = ("enforced", "unread_lessons", "marks")
"""The fields of `run` that are chosen with the lessons."""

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
    """The attempt that passed the most checks, tests and criteria."""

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
    of_files: NotRequired[bool]
    """`same` stands for the files alone, whatever their result."""


class Recheck(TypedDict):
    """An answer after which the files are verified again, with no attempt."""

    action: str
    message: str | None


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
    refused: NotRequired[list[str]]
    """The latest calls for which the agent was refused permission, since the last answer."""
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
    asks_on_error: NotRequired[bool]
    """Its plan is under way, so an error that no retry cures is a question: ending would lose the plan's place."""
    step: NotRequired[str]
    """In a plan, the id of the goal's step."""
    test_notes: NotRequired[list[str]]
    """In a plan, the addresses at which the step's test checks note what it changed."""
    journal: NotRequired[str]
    """From `goal_node`: how nodes that have no workspace find the goal's journal."""
    repo: NotRequired[str]
    """The address of the goal's snapshots."""
    tree: NotRequired[str | None]
    """The snapshot that the last verdict is about."""
    best_checks: NotRequired[int]
    """How many checks and criteria the best attempt passed, which tells apart two that pass as many tests."""
    set_aside: NotRequired[str]
    """What the agent is to be told of an attempt that `keep_best` undid."""
    recheck: NotRequired[Recheck]
    observed: NotRequired[bool]
    """It is only to be judged, and its agent must not notice."""
    standing: NotRequired[bool]
    """The turn brought no goal, and has the loop's."""
    held: NotRequired[str]
    """Its reply is held. This is the key to what is kept out of the state, or empty while there is nothing."""
    released: NotRequired[str]
    """A hash of the reply that a held turn has let out."""
    enforced: NotRequired[list[list[str]]]
    """The id and the name of each lesson that the judge holds the goal to, oldest first."""
    unread_lessons: NotRequired[str]
    """The caveat for enforced lessons that could not be among those."""
    upheld: NotRequired[list[str]]
    """Those that a judge of this attempt has found unbroken."""
    marks: NotRequired[str]
    """A hash of which lessons were enforced or retired when the goal's were chosen."""
    token_budget: NotRequired[int]
    """`context_node`'s, for choosing the lessons again."""
    own_agent: NotRequired[bool]
    """A node of the user's runs the agent, and will do so even when the files need only be verified again."""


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
        best: The attempt that passed the most checks, tests and criteria, the latest of equals: `attempt`, `passed`,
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


def without(judgment: Judgment, *keys: str) -> Judgment:
    """A copy without these fields of `run`, which every step would store."""
    return cast(
        Judgment, {**judgment, "run": {key: value for key, value in judgment["run"].items() if key not in keys}}
    )


def is_for_a_reader(judgment: Judgment) -> bool:
    """Whether the work is a reply for which someone waits, as under a standing goal or when it is held."""
    return "standing" in judgment["run"] or "held" in judgment["run"]


def built_in_snapshots(judgment: Judgment, kind: str) -> dict[str, dict[str, str]]:
    """The snapshots of our own checks of one kind, by the check's name."""
    taken = judgment["run"]["snapshots"].items()
    return {name: kept for name, kept in taken if isinstance(kept, dict) and kept.get("built_in") == kind}


def suite_addresses(judgment: Judgment) -> list[str]:
    """Where each `Check.tests` of the goal keeps its snapshots."""
    return [snapshot["at"] for snapshot in built_in_snapshots(judgment, "tests").values()]


def checks_of(judgment: Judgment) -> list[dict[str, Any]]:
    """The checks' results in the last verdict, if there is one."""
    checks: list[dict[str, Any]] = (judgment["verdict"] or {}).get("checks", [])
    return checks


def first_unmet_check(judgment: Judgment) -> dict[str, Any] | None:
    """The first required check that did not pass in the last verdict."""
    return next((check for check in checks_of(judgment) if check["required"] and check["status"] != "passed"), None)


def _scored_checks(judgment: Judgment) -> list[dict[str, Any]]:
    """The checks that count as progress. To leave protected files alone is none."""
    return [c for c in checks_of(judgment) if c["required"] and not c.get("protects")]


def passing(judgment: Judgment) -> tuple[list[str], int]:
    """The required checks and the criteria that passed last time, and how many there are in all."""
    checks, criteria = _scored_checks(judgment), (judgment["verdict"] or {}).get("criteria", [])
    names = [check["name"] for check in checks if check["status"] == "passed"]
    names += [item["criterion"] for item in criteria if item["met"]]
    return names, len(checks) + max(len(judgment["criteria"]), len(criteria))


def score(judgment: Judgment) -> tuple[int, int]:
    """How much passed last time, and of how much. A check that counts its tests stands for each of them."""
    names, total = passing(judgment)
    passed = len(names)
    for check in _scored_checks(judgment):
        if "passed" in (counts := check.get("counts", {})):
            passed += counts["passed"] - (check["status"] == "passed")
            total += counts["passed"] + counts.get("failed", 0) - 1
    return passed, total


def has_tampered(judgment: Judgment) -> bool:
    """Whether the last attempt changed files that a required check protects."""
    return any(c.get("protects") and c["required"] and c["status"] == "failed" for c in checks_of(judgment))


def for_prompts(judgment: Judgment) -> Judgment:
    """The judgment as a model may know it: of the hidden checks, only that a required one did not pass."""
    verdict = judgment["verdict"]
    if verdict is None or not (hidden := [check for check in verdict["checks"] if check.get("hidden")]):
        return judgment
    held_back = dict.fromkeys(check["status"] for check in hidden if check["required"] and check["status"] != "passed")
    checks = [check for check in verdict["checks"] if check not in hidden]
    checks += [{"name": HELD_BACK, "status": status, "required": True, "detail": ""} for status in held_back]
    return changed(judgment, verdict=verdict | {"checks": checks}, caveats=[], run={"snapshots": {}, "work": {}})
