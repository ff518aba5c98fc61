"""`judgment run` and `judgment resume`."""

import os
import shutil
import signal
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.exit_codes import INTERRUPTED, REFUSED, UNSETTLED
from judgment_graph._util.text import count, one_line, some
from judgment_graph._util.validation import criteria_list, dollars, duration, goal_text, nonblank
from judgment_graph.cli.offers import can_ask
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_or_new_workspace,
    find_workspace,
    say,
    say_json,
    warn,
)
from judgment_graph.cli.tables import full_id
from judgment_graph.cli.terminal import answered_here
from judgment_graph.errors import JudgmentError
from judgment_graph.inbox.display import caveat_as_text
from judgment_graph.inbox.store import skip_damaged
from judgment_graph.workspace import create, files_of, questions_of, store_of

if TYPE_CHECKING:
    from judgment_graph.journal.records import GoalRecord
    from judgment_graph.runner.runner import JobOutcome, Runner

_ATTEMPTS_SHOWN = 10


@contextmanager
def _stoppable() -> Iterator[None]:
    """A hang-up or a polite kill ends the command's children as Ctrl-C does. Under nohup a hang-up stays ignored."""
    numbers = [
        n
        for name in ("SIGTERM", "SIGHUP", "SIGQUIT")
        if (n := getattr(signal, name, None)) and signal.getsignal(n) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        warn("Stopped. `judgment resume` goes on from here.")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _drive(runner: "Runner", as_json: bool, *, new: bool = False) -> "JobOutcome | None":
    """Advance a job, asking its questions on the terminal if there is one, and print how it stands."""
    at_terminal = can_ask(as_json)
    outcome = runner.advance(new=new)
    while outcome and at_terminal and any(answered_here(runner.workspace, id) for id in outcome.question_ids):
        outcome = runner.follow()
    if outcome is None and not as_json:
        say(f"{runner.job.thread_id} is in another process's hands.")
    elif outcome and not as_json:
        say(_plan_text(outcome) if outcome.plan else _outcome_text(outcome, runner.record()))
    return outcome


def _attempt_lines(goal: "GoalRecord") -> Iterator[str]:
    from judgment_graph.journal import wording

    for attempt in goal.attempts[-_ATTEMPTS_SHOWN:]:
        files = [f"{count(len(attempt.files), 'file')} changed"] if attempt.files else []
        facts = ", ".join([wording.duration(attempt.usage["seconds"]), *files])
        yield f"  {attempt.number}. {attempt.status} ({facts}): {one_line(attempt.reason, 160)}"
    yield f"In all: {wording.spending(goal)}. The whole story: judgment goals {goal.id}"


def _outcome_text(outcome: "JobOutcome", goal: "GoalRecord | None") -> str:
    judgment = outcome.result
    attempts, asked = count(judgment["attempts"], "attempt"), outcome.question_id
    said = f"\n{outcome.thread_id}: {judgment['status']}, after {attempts}. {judgment['reason']}"
    said += "".join(f"\n{caveat_as_text(caveat)}" for caveat in judgment.get("caveats", []))
    said += "".join(f"\n{line}" for line in (_attempt_lines(goal) if goal else ()))
    if asked is None:
        return said
    answer = "accept" if judgment["history"][-1]["status"] == "met" else 'retry -m "a hint"'
    return (
        f"{said}\nA person must answer. Read the question with `judgment inbox {asked}`, or in `judgment serve`."
        f"\nThen, for instance: judgment answer {asked} {answer} && judgment resume {outcome.thread_id}"
    )


def _plan_text(outcome: "JobOutcome") -> str:
    lines = [f"\n{outcome.thread_id}: {outcome.plan['status']}. {outcome.plan['reason']}"]
    for id, step in outcome.plan["steps"].items():
        attempts = f", after {count(step['attempts'], 'attempt')}" if step["attempts"] else ""
        why = "" if step["status"] == "satisfied" else f". {one_line(step['reason'], 300)}"
        lines += [f"  {one_line(id, 100)}: {step['status']}{attempts}{why}"]
        lines += [f"    {caveat_as_text(caveat)}" for caveat in step["caveats"]]
        if step["question"]:
            lines += [f"    A person must answer: judgment inbox {step['question']['id']}"]
    if outcome.question_id:
        lines += [f"After an answer: judgment resume {outcome.thread_id}"]
    return "\n".join([*lines, "Each step's story: judgment goals"])


def _exit_code(outcomes: "Sequence[JobOutcome | None]") -> int:
    statuses = {outcome.result["status"] if outcome else "awaiting_human" for outcome in outcomes}
    return UNSETTLED if "awaiting_human" in statuses else REFUSED if statuses - {"satisfied"} else 0


def _as_json(outcome: "JobOutcome") -> dict[str, object]:
    return {
        "thread_id": outcome.thread_id,
        "question_id": outcome.question_id,
        "plan" if outcome.plan else "judgment": outcome.result,
    }


def run(
    goal: Annotated[str, typer.Argument(help="What must be achieved. With --plan there is none.")],
    command: Annotated[list[str] | None, typer.Argument(help="After --: the agent's command.")] = None,
    plan: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file of several goals.")] = None,
    acp: Annotated[bool, typer.Option("--acp", help="The command speaks the Agent Client Protocol.")] = False,
    permissions: Annotated[
        str | None, typer.Option(metavar="all", help="With --acp: grant all, and not only reading and editing here.")
    ] = None,
    tests: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="Runs tests that the agent cannot weaken. Repeats.")
    ] = None,
    report: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where --tests writes JUnit XML, unless it is pytest.")
    ] = None,
    test_files: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="More files that count as tests. Repeats.")
    ] = None,
    only_regressions: Annotated[
        bool, typer.Option("--only-regressions", help="Tests that fail now may go on failing.")
    ] = False,
    check: Annotated[list[str] | None, typer.Option(help="A shell command that must exit with 0. Repeats.")] = None,
    hidden_check: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="A --check that the agent is told nothing of. Repeats.")
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, help="Each check must pass so many times in a row.")] = 1,
    keep_best: Annotated[
        bool, typer.Option("--keep-best", help="Undo an attempt that does worse than the best.")
    ] = False,
    protect: Annotated[list[str] | None, typer.Option(help="A glob that the agent may not change. Repeats.")] = None,
    protect_as_is: Annotated[
        bool, typer.Option("--protect-as-is", help="Start although an earlier run left protected files changed.")
    ] = False,
    judge: Annotated[str | None, typer.Option(metavar="PROVIDER:MODEL", help="Judges once the checks pass.")] = None,
    criterion: Annotated[list[str] | None, typer.Option(help="Something for the judge to verify. Repeats.")] = None,
    domain: Annotated[str, typer.Option(help="Whose lessons the agent gets.")] = "default",
    max_attempts: Annotated[int, typer.Option(min=1)] = 4,
    stall_after: Annotated[int, typer.Option(min=0, help="Stop at this many like failures. 0 never does.")] = 3,
    max_seconds: Annotated[float | None, typer.Option(help="For all attempts, checked between them.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The judge's, and an estimate of the text.")] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="DOLLARS", help="For the judge, and for the agent under --acp.")
    ] = None,
    max_wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait out a usage limit.")] = 21_600,
    timeout: Annotated[float, typer.Option(help="Seconds for one attempt.")] = 3600,
    check_timeout: Annotated[float, typer.Option(help="Seconds for one check.")] = 600,
    ask: Annotated[bool, typer.Option(help="Ask a person, rather than end unverified.")] = True,
    confirm_done: Annotated[bool, typer.Option("--confirm-done", help="Have a person confirm success.")] = False,
    answer_within: Annotated[float | None, typer.Option(help="Seconds until an open question aborts.")] = None,
    webhook: Annotated[str | None, typer.Option(envvar="JUDGMENT_WEBHOOK", help="Post new questions here.")] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            envvar="JUDGMENT_NOTIFY", metavar="URL", help="An Apprise URL, for questions and the end. Repeats."
        ),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run any command as the agent until the goal is verified.

    `judgment run "Make the tests pass" --tests "pytest -q" -- my-agent --flag`

    The command gets its prompt on standard input, or in place of a `{prompt}` argument. Exit codes:
    0 satisfied, 1 ended unverified, 2 bad usage, 3 waiting for a person.
    """
    from judgment_graph.agents.command import check_command
    from judgment_graph.runner.job import Job
    from judgment_graph.runner.plan_file import read_plan_file
    from judgment_graph.runner.progress import Progress
    from judgment_graph.runner.runner import Runner

    search_path = os.environ.get("PATH", os.defpath)
    words, has_checks, steps = command or [], bool(tests or check or hidden_check), []
    if plan:
        steps = read_plan_file(plan, has_checks=has_checks, has_judge=bool(judge))
        if words and any(map(str.isspace, goal)) and shutil.which(goal) is None:
            raise ValueError("With --plan the goals are in the file, so give only the command, after --.")
        goal, words = f"The plan {plan}", [goal, *words]
    check_command(words, search_path)
    if not (has_checks or judge or plan):
        raise ValueError("Nothing could verify the goal. Give --tests, --check or --judge.")
    if (report or test_files or only_regressions) and not (tests or any(step.tests for step in steps)):
        raise ValueError("--report, --test-files and --only-regressions are for --tests.")
    if permissions is not None and (permissions != "all" or not acp):
        raise ValueError("--permissions takes the word all, and is for --acp.")
    if set(hidden_check or ()) & {*(check or ()), *(tests or ())}:
        raise ValueError("A --hidden-check cannot also be a --check or --tests, whose command the agent is told.")
    if criterion and not judge:
        raise ValueError("Only a judge can verify --criterion. Give --judge too, or put it in the goal.")
    limits = {"max_attempts": max_attempts, "stall_after": stall_after or None, "max_seconds": max_seconds}
    if keep_best:
        limits["keep_best"] = True
    if max_cost is not None:
        limits["max_cost"] = dollars("--max-cost", max_cost)
        if not acp:
            warn("--max-cost limits only the judge: what the command itself spends cannot be seen.")
    waiting = {"max_wait_seconds": duration("--max-wait", max_wait), "max_waits": 200, "rate_limit_seconds": 10}
    asking = {"ask_human": ask, "confirm_done": confirm_done, "answer_within": answer_within}
    job = Job(
        thread_id=f"run-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}",
        goal=goal_text(goal),
        criteria=criteria_list(criterion),
        command=words,
        plan=steps,
        acp=acp,
        permissions="all" if permissions else None,
        checks=check or [],
        protect=[nonblank("--protect", pattern, 4096) for pattern in protect or []],
        judge=judge,
        domain=nonblank("--domain", domain),
        policy=limits | asking | waiting | {"max_tokens": max_tokens, "backoff_seconds": 1},
        timeout=duration("--timeout", timeout),
        check_timeout=duration("--check-timeout", check_timeout),
        cwd=os.getcwd(),
        search_path=search_path,
        webhook=webhook or None,
        notify=notify or [],
        tests=tests or [],
        report=report,
        test_files=test_files or [],
        only_regressions=only_regressions,
        hidden_checks=hidden_check or [],
        repeat=repeat,
    )
    opened = find_or_new_workspace(workspace)
    progress = Progress()
    runner, store = Runner(job, opened, progress), store_of(opened)
    with _stoppable():
        runner.prepare(as_is=protect_as_is)
        is_new = not store.exists()
        known = [] if is_new else files_of(opened).domains()
        create(opened, [job.domain])
        if known and job.domain not in (*known, "default"):
            progress.say(f"The domain {job.domain!r} is new, so it has no lessons. The others are {some(known)}.")
        if is_new:
            progress.say(f"Created {store.location} for questions and lessons, with a SQLite checkpointer.")
        progress.say(f"Thread {job.thread_id}", "dim")
        outcome = _drive(runner, as_json, new=True)
    if as_json:
        say_json(outcome and _as_json(outcome))
    raise typer.Exit(_exit_code([outcome]))


def resume(
    thread: Annotated[str | None, typer.Argument(help="Only this run. A part of its id will do.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue the answered and interrupted runs that you started on this machine with `judgment run`.

    Exits with 3 if any still waits or is running, or else with 1 if any ended unverified or could not go on.
    """
    from judgment_graph.runner.job import LOOP, Jobs
    from judgment_graph.runner.progress import Progress
    from judgment_graph.runner.runner import Runner

    opened = find_workspace(workspace)
    jobs, outcomes, failed = Jobs(opened), [], False
    known, waiting = jobs.ids(), questions_of(opened).open(skip_damaged)
    foreign = sorted({request.thread_id for request in waiting if request.loop == LOOP} - set(known))
    for name in foreign:
        warn(f"{name} was not started by you, on this machine and with this path or URL, so it is not run.")
    with _stoppable():
        for thread_id in known if thread is None else [full_id(thread, known, "unfinished run of yours")]:
            try:
                if job := jobs.find(thread_id):
                    outcomes.append(_drive(Runner(job, opened, Progress()), as_json))
            except (JudgmentError, ValueError) as error:
                warn(f"{thread_id}: {error}")
                failed = True
    if as_json:
        say_json([_as_json(outcome) for outcome in outcomes if outcome])
    elif not known and not foreign:
        say("There is nothing to resume.")
    raise typer.Exit(_exit_code(outcomes) or (REFUSED if failed or (foreign and not known) else 0))
