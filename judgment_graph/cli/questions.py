"""`judgment init`, `inbox`, `answer` and `cancel`."""

from datetime import UTC, datetime
from typing import Annotated, cast

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count, one_line
from judgment_graph._util.validation import json_value
from judgment_graph.cli.goals import PART_OF_AN_ID, goal_meant
from judgment_graph.cli.offers import after_answer, can_ask, how_to_keep
from judgment_graph.cli.output import (
    JsonOption,
    WorkspaceOption,
    find_workspace,
    login_name,
    say,
    say_json,
    warn,
)
from judgment_graph.cli.tables import full_id, report, say_with_diffs
from judgment_graph.errors import JudgmentError, NoSuchGoal, NoSuchQuestion, StorageError
from judgment_graph.inbox.answers import ACTIONS, ActionName
from judgment_graph.inbox.display import as_text
from judgment_graph.inbox.request import Request
from judgment_graph.journal.records import OPEN
from judgment_graph.storage.json_files import read_json_values
from judgment_graph.workspace import FOLDER_NAME, Workspace, journal_of, questions_of, store_of

_TITLES = {"reply": "Said", "tool_call": "Call"}


def _either(form: str) -> str:
    *others, last = ACTIONS[form]
    return f"{', '.join(others)} or {last}"


def _full_id(workspace: Workspace, start: str) -> str:
    matches = questions_of(workspace).open_ids(start) if start else []
    if len(matches) > 1:
        raise ValueError(f"{count(len(matches), 'question')} start with {start!r}: {', '.join(matches[:5])}.")
    goal = None if matches or "-" in start[6:7] else goal_meant(workspace, start)
    if goal and goal.status == "awaiting_human" and goal.questions:
        raise NoSuchQuestion(f"{start!r} is a goal, and not a question. It waits for {goal.questions[-1].id}.")
    return matches[0] if matches else start


def _age(request: Request) -> str:
    minutes = max(int((datetime.now(UTC) - request.created).total_seconds() // 60), 0)
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60} h" if minutes < 2880 else f"{minutes // 1440} d"


def _list(requests: list[Request]) -> None:
    if not requests:
        say("No questions are waiting.")
        return
    for request in requests:
        origin = f"loop {one_line(request.loop, 30)}, thread {one_line(request.thread_id, 40)}"
        say(f"{request.id}  {request.urgency:<6}  {_age(request)} ago  {origin}")
        say(f"    {_TITLES.get(request.form, 'Goal')}: {one_line(request.title, 100)}")
        say(f"    Why:  {one_line(request.reason, 200)}")
    say(f"\n{count(len(requests), 'question')}. Read one with `judgment inbox ID`.")


def _show(request: Request) -> None:
    say(f"Question {request.id} ({request.status}), asked {_age(request)} ago")
    say(f"Loop {one_line(request.loop, 200)}, thread {one_line(request.thread_id, 200)}\n")
    say_with_diffs(as_text(request))
    if answer := request.answer:
        said = f": {one_line(answer.message, 500)}" if answer.message else ""
        say(f"\nAnswered {answer.action} by {answer.by or 'someone unnamed'}{said}")
    elif request.status == "pending":
        say(f"\nAnswer with: judgment answer {request.id} {'|'.join(request.actions)} [-m MESSAGE]")


def _when(request: Request) -> str:
    """When an answered question's thread goes on, as the end of a sentence."""
    from judgment_graph.runner.job import LOOP

    if request.loop == LOOP:
        return f"with `judgment resume {request.thread_id}`"
    if request.refinement and request.answer and request.answer.action == "approve":
        now = f"judgment refine approve {request.refinement['id'][:8]}"
        return f"at your program's next resume_answered(). Nothing is written until then, or until `{now}`"
    return "at your program's next resume_answered()"


def init(
    domain: Annotated[
        list[str] | None, typer.Option("--domain", "-d", help="A kind of work to make a baseline for. Repeats.")
    ] = None,
    workspace: Annotated[
        str, typer.Option(envvar="JUDGMENT_WORKSPACE", metavar="PATH|URL", help="Where to create it.")
    ] = FOLDER_NAME,
    as_json: JsonOption = False,
) -> None:
    """Create .judgment/ here. Nothing that exists is overwritten."""
    path = store_of(Workspace.init(workspace, domain or ())).location
    report({"path": path, "domains": domain or []}, f"The workspace is ready in {path}", as_json)


def inbox(
    id: Annotated[str | None, typer.Argument(help="A question's id, or the start of it.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the waiting questions, most urgent first, or show one.

    A damaged file is named, the rest are listed, and the exit code is 1.
    """
    opened = find_workspace(workspace)
    if id is not None:
        request = opened.inbox.get(_full_id(opened, id))
        return say_json(request.model_dump(mode="json")) if as_json else _show(request)
    damaged: dict[str, StorageError] = {}
    requests = opened.inbox.pending(on_damaged=damaged.__setitem__)
    if as_json:
        say_json([request.model_dump(mode="json") for request in requests])
    elif requests or not damaged:
        _list(requests)
    for error in damaged.values():
        warn(str(error))
    raise typer.Exit(REFUSED if damaged else 0)


def answer(
    id: Annotated[str, typer.Argument(help="The question's id, or the start of it.")],
    action: Annotated[
        str, typer.Argument(help=f"{_either('reply')}; for a fix or a tool call, {_either('approval')}.")
    ],
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="What to tell the agent. With reply: the reply.")
    ] = None,
    goal: Annotated[str | None, typer.Option(help="With edit: the new goal.")] = None,
    criterion: Annotated[list[str] | None, typer.Option(help="With edit: a new criterion. Repeats.")] = None,
    fix: Annotated[str | None, typer.Option(help="With edit, on an approval: the new fix.")] = None,
    file: Annotated[str | None, typer.Option(help="With edit, on an approval: the file to change.")] = None,
    edits: Annotated[
        str | None, typer.Option(metavar="FILE", help="With edit, on a refinement: a JSON file of the new edits.")
    ] = None,
    args: Annotated[
        str | None, typer.Option(metavar="JSON", help="With edit, on a tool call: all its arguments.")
    ] = None,
    remember: Annotated[
        bool | None,
        typer.Option(help="Keep a retry's message as a lesson. By default a terminal asks, or the loop says."),
    ] = None,
    enforce: Annotated[
        bool, typer.Option("--enforce", help="Keep it, and have the judge hold this goal and later ones to it.")
    ] = False,
    by: Annotated[str | None, typer.Option(help="Who is answering. By default, your login name.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a question. The first answer wins, and a later one exits with 1.

    **retry** grants a fresh budget, and **edit** does so with a new goal or criteria. **accept** takes the
    work as it is, **skip** moves on without it, and **abort** stops it. **allow** takes the tests and
    protected files as they are now, and verifies again. **reply** sends your own words in the agent's place.
    """
    opened = find_workspace(workspace)
    request = opened.inbox.get(_full_id(opened, id))
    teaches = any(each.name == action and each.teaches for each in ACTIONS[request.form].values())
    may_be_kept = request.status == "pending" and request.remember and teaches and (message or "").strip()
    if may_be_kept and remember is None and not enforce and can_ask(as_json):
        keeping = how_to_keep(input)
        remember, enforce = keeping["remember"], keeping["enforce"]
    request = opened.inbox.answer(
        request.id,
        cast(ActionName, action),
        message,
        goal=goal,
        criteria=criterion or None,
        by=by or login_name(),
        remember=remember,
        enforce=enforce,
        fix=fix,
        file=file,
        edits=read_json_values(edits)[0] if edits else None,
        args=None if args is None else json_value("--args", args),
    )
    said = f"Answered {action}. Thread {request.thread_id!r} goes on {_when(request)}."
    if request.drafts is not None and message and action in ("skip", "abort"):
        said += " The customer gets the fallback, and not your message."
    report(request.model_dump(mode="json"), said, as_json)
    if not as_json:
        after_answer(opened, request)


def _thread_meant(workspace: Workspace, given: str) -> str:
    """The thread that the id of a question, a run or a goal stands for.

    A short name such as `1` is taken as it stands.
    """
    from judgment_graph.runner.job import Jobs

    if asked := questions_of(workspace).find(given):
        return asked.thread_id
    if matches := [id for id in Jobs(workspace).ids() if given in id and len(given) >= PART_OF_AN_ID]:
        return full_id(given, matches, "run")
    if (goal := goal_meant(workspace, given)) is None:
        return given
    if goal.thread_id is None:
        raise JudgmentError(f"Goal {goal.id} has no thread, so it cannot be reached. Give its run a thread_id.")
    if goal.id.startswith(given) and goal.status not in OPEN:  # Its thread may have a later goal.
        raise JudgmentError(f"Goal {goal.id} has ended already, as {goal.status}.")
    return goal.thread_id


def cancel(
    thread: Annotated[
        str, typer.Argument(help="The thread's id, its goal's or its question's, or part of a `judgment run`'s.")
    ],
    message: Annotated[str | None, typer.Option("--message", "-m", help="Why.")] = None,
    by: Annotated[str | None, typer.Option(help="Who cancels. By default, your login name.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a thread's running or waiting goal as aborted, at its next step. Later goals are not affected."""
    from judgment_graph.runner.job import Jobs

    thread = _thread_meant(opened := find_workspace(workspace), thread)
    goal, asked = journal_of(opened).head(thread), questions_of(opened).on_thread(thread)
    answered = opened.cancel(thread, message, by=by or login_name())  # Even so: 0.1.0 records no running goal.
    if not (goal or asked or thread in Jobs(opened).ids()):
        raise NoSuchGoal(f"No such goal is known: thread {thread!r} has none in this workspace. See `judgment goals`.")
    if as_json:
        say_json({"thread_id": thread, "answered": [request.id for request in answered]})
    elif answered:
        say(f"Cancelled. Thread {thread!r} ends {_when(answered[0])}.")
    elif goal and goal.status not in OPEN:
        say(f"Nothing is running on thread {thread!r}. Its latest goal has ended, as {goal.status}.")
    elif goal and goal.status in ("interrupted", "paused"):
        say(f"Cancelled. If thread {thread!r} is resumed, its goal ends with no more work.")
    else:
        say(f"Cancelled. Every goal that is open on thread {thread!r} ends at its next step.")
