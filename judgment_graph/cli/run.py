"""`judgment run` and `judgment resume`."""

import os
import signal
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from judgment_graph._util.exit_codes import INTERRUPTED, REFUSED, UNSETTLED
from judgment_graph._util.text import count
from judgment_graph._util.validation import criteria_list, dollars, duration, goal_text, nonblank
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
from judgment_graph.inbox.display import as_dollars, caveat_as_text
from judgment_graph.workspace import create, questions_of, store_of

if TYPE_CHECKING:
    from judgment_graph.runner.runner import JobOutcome, Runner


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
    at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout)) and not as_json
    outcome = runner.advance(new=new)
    while outcome and outcome.question_id and at_terminal and answered_here(runner.workspace, outcome.question_id):
        outcome = runner.follow()
    if not as_json:
        say(_outcome_text(outcome) if outcome else f"{runner.job.thread_id} is in another process's hands.")
    return outcome


def _outcome_text(outcome: "JobOutcome") -> str:
    judgment = outcome.judgment
    attempts, asked = count(judgment["attempts"], "attempt"), outcome.question_id
    said = f"\n{outcome.thread_id}: {judgment['status']}, after {attempts}. {judgment['reason']}"
    said += "".join(f"\n{caveat_as_text(caveat)}" for caveat in judgment.get("caveats", []))
    if cost := judgment["usage"].get("cost"):
        said += f"\nThe judge cost {as_dollars(cost)} in all."
    if asked is None:
        return said
    return (
        f"{said}\nA person must answer. Read the question with `judgment inbox {asked}`, or in `judgment serve`."
        f'\nThen, for instance: judgment answer {asked} retry -m "a hint" && judgment resume {outcome.thread_id}'
    )


def _exit_code(outcomes: "Sequence[JobOutcome | None]") -> int:
    statuses = {outcome.judgment["status"] if outcome else "awaiting_human" for outcome in outcomes}
    return UNSETTLED if "awaiting_human" in statuses else REFUSED if statuses - {"satisfied"} else 0


def _as_json(outcome: "JobOutcome") -> dict[str, object]:
    return {"thread_id": outcome.thread_id, "question_id": outcome.question_id, "judgment": outcome.judgment}


def run(
    goal: Annotated[str, typer.Argument(help="What must be achieved.")],
    command: Annotated[list[str] | None, typer.Argument(help="After --: the agent's command.")] = None,
    check: Annotated[list[str] | None, typer.Option(help="A shell command that must exit with 0. Repeats.")] = None,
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
        float | None, typer.Option(metavar="DOLLARS", help="For the judge. The command's own spending cannot be seen.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for one attempt.")] = 3600,
    check_timeout: Annotated[float, typer.Option(help="Seconds for one check.")] = 600,
    ask: Annotated[bool, typer.Option(help="Ask a person, rather than end unverified.")] = True,
    confirm_done: Annotated[bool, typer.Option("--confirm-done", help="Have a person confirm success.")] = False,
    answer_within: Annotated[float | None, typer.Option(help="Seconds until an open question aborts.")] = None,
    webhook: Annotated[str | None, typer.Option(envvar="JUDGMENT_WEBHOOK", help="Post new questions here.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run any command as the agent until the goal is verified.

    `judgment run "Make the tests pass" --check "pytest -q" --protect "tests/**" -- my-agent --flag`

    The command gets its prompt on standard input, or in place of a `{prompt}` argument. Exit codes:
    0 satisfied, 1 ended unverified, 2 bad usage, 3 waiting for a person.
    """
    from judgment_graph.agents.command import check_command
    from judgment_graph.runner.job import Job
    from judgment_graph.runner.progress import Progress
    from judgment_graph.runner.runner import Runner

    search_path = os.environ.get("PATH", os.defpath)
    check_command(command or [], search_path)
    if not check and not judge:
        raise ValueError("Nothing could verify the goal. Give --check, --judge or both.")
    if criterion and not judge:
        raise ValueError("Only a judge can verify --criterion. Give --judge too, or put it in the goal.")
    limits = {"max_attempts": max_attempts, "stall_after": stall_after or None, "max_seconds": max_seconds}
    if max_cost is not None:
        limits["max_cost"] = dollars("--max-cost", max_cost)
        warn("--max-cost limits only the judge: what the command itself spends cannot be seen.")
    asking = {"ask_human": ask, "confirm_done": confirm_done, "answer_within": answer_within}
    job = Job(
        thread_id=f"run-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}",
        goal=goal_text(goal),
        criteria=criteria_list(criterion),
        command=command or [],
        checks=check or [],
        protect=[nonblank("--protect", pattern, 4096) for pattern in protect or []],
        judge=judge,
        domain=nonblank("--domain", domain),
        policy=limits | asking | {"max_tokens": max_tokens, "backoff_seconds": 1},
        timeout=duration("--timeout", timeout),
        check_timeout=duration("--check-timeout", check_timeout),
        cwd=os.getcwd(),
        search_path=search_path,
        webhook=webhook or None,
    )
    opened = find_or_new_workspace(workspace)
    runner, store = Runner(job, opened, progress := Progress()), store_of(opened)
    with _stoppable():
        runner.prepare(as_is=protect_as_is)
        is_new = not store.exists()
        create(opened, [job.domain])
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
    known, waiting = jobs.ids(), questions_of(opened).open(lambda *_: None)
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
