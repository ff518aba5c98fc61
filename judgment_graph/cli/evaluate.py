"""`judgment eval`: several judges over labelled cases, and a gate for CI."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED, UNSETTLED
from judgment_graph._util.text import count, one_line
from judgment_graph._util.validation import fraction
from judgment_graph.cli.graphs import imported
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, say, say_json, warn

if TYPE_CHECKING:
    from judgment_graph.judging.evaluating.scores import Score

_GOLD_KEYS, _GROUP_KEYS = ("gold", "met", "success", "label"), ("group", "task")


def _is_python(address: str) -> bool:
    """`judges.py:strict` and `my.package:strict` are. `openai:gpt-5-mini` is a model."""
    module = address.partition(":")[0]
    return "." in module or Path(f"{module}.py").is_file() or Path(module, "__init__.py").is_file()


def _judges(given: list[str], models: list[str]) -> dict[str, Any]:
    from judgment_graph.judging.evaluating.evaluate import checked_judge
    from judgment_graph.judging.llm_judge import LLMJudge

    judges: list[tuple[str, Any]] = []
    for spec in (*given, *models):
        name, _, address = spec.rpartition("=")
        found = imported(address) if spec in given and _is_python(address) else LLMJudge(address)
        short = address if isinstance(found, LLMJudge) and not _is_python(address) else address.rpartition(":")[2]
        judges += found.items() if isinstance(found, Mapping) else [(name or short, found)]
    if not judges:
        raise ValueError("Name a judge: --judge openai:gpt-5-mini, or --judge judges.py:strict.")
    if twice := [name for name, _ in judges if sum(name == other for other, _ in judges) > 1]:
        raise ValueError(f"Two judges are named {twice[0]!r}. Name each, as in --judge strict=judges.py:judge.")
    try:
        return {name: checked_judge(name, judge) for name, judge in judges}
    except TypeError as error:
        raise ValueError(str(error)) from error


def _from_file(path: str, goal: str | None) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """A file's cases, each with its label, and their groups.

    The label is kept from the judge, which is shown a record's other keys as the case's state.
    """
    from judgment_graph.llm.transcripts.files import read_transcripts

    try:
        records = read_transcripts(path)
    except ValueError as error:
        raise ValueError(f'{error} A case of your own needs "messages", even if that is [].') from error
    examples, groups = [], []
    for number, record in enumerate(records, 1):
        said = {key: record[key] for key in _GOLD_KEYS if isinstance(record.get(key), bool)}
        if len(set(said.values())) > 1:
            raise ValueError(
                f"{path}, record {number}: {' and '.join(said)} disagree. Keep only the one that is right."
            )
        gold = next((record[key] for key in _GOLD_KEYS if key in record), None)
        if gold is None and "part_of" in record:  # A subagent's conversation, which its session's label is not about.
            continue
        if gold not in (True, False):
            raise ValueError(f'{path}, record {number}: it needs "gold", as true or false.')
        case = {key: value for key, value in record.items() if key not in _GOLD_KEYS} | ({"goal": goal} if goal else {})
        if "goal" not in case:
            raise ValueError(f"{path}, record {number}: it has no goal. Pass --goal.")
        examples.append((case, bool(gold)))
        groups.append(next((str(record[key]) for key in _GROUP_KEYS if record.get(key) is not None), number))
    return examples, groups


def _gate(name: str, score: "Score", limit: float) -> tuple[int, str]:
    """The exit code for one judge, and why. A judge that is down passes nothing, and that must not pass here."""
    name, rate = one_line(name, 100), score.false_pass_rate
    if rate is None:
        return UNSETTLED, f"{name} cannot be held to a limit, since no case is of failed work."
    said = f"{name} passes {rate:.1%} of the failed work"
    if rate > limit:
        return REFUSED, f"{said}, which is over the limit of {limit:.1%}."
    errors = sum(miss.status == "error" and not miss.gold for miss in score.unsettled)
    if (rate.count + errors) / rate.of > limit:
        return UNSETTLED, f"{said}, but its {count(errors, 'error')} on the rest could hide more than {limit:.1%}."
    doubt = f" With so few cases, its true share may be up to {rate.high:.1%}." if rate.high > limit else ""
    return 0, f"{said}, which is within the limit of {limit:.1%}.{doubt}"


def eval_(
    file: Annotated[
        str | None,
        typer.Argument(help="Conversations, each with gold and perhaps group. By default, the workspace's labels."),
    ] = None,
    judge: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]JUDGE",
            help="A provider:model, or a file.py:attribute that is a judge or a dict of them. Repeats.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]PROVIDER:MODEL", help="A model as a judge. Repeats.")
    ] = None,
    max_false_pass: Annotated[
        float | None,
        typer.Option(help="Exit with 1 if a judge passes more of the failed work than this, such as 0.05."),
    ] = None,
    votes: Annotated[Path | None, typer.Option(help="Write the votes here, for `judgment calibrate FILE`.")] = None,
    goal: Annotated[str | None, typer.Option(help="With a file: the goal of every case.")] = None,
    loop: Annotated[str | None, typer.Option(help="Only this loop's labels.")] = None,
    domain: Annotated[str | None, typer.Option(help="Only this domain's labels.")] = None,
    random_only: Annotated[bool, typer.Option("--random-only", help="Only labels that were drawn at random.")] = False,
    max_concurrency: Annotated[int, typer.Option(min=1, help="How many verdicts to ask for at once.")] = 8,
    cache: Annotated[Path | None, typer.Option(help="A folder that keeps verdicts for later runs.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure judges against people's labels: accuracy, false passes, cost, and whether they differ.

    A run that is cut short, or in which a judge fails, does not pay again for the verdicts that it has. With
    --max-false-pass it exits with 1 if a judge is over the limit, and with 3 if that cannot be told.
    """
    from judgment_graph._util import effects
    from judgment_graph.judging.evaluating.evaluate import evaluating, read_examples
    from judgment_graph.storage.files import replace_file

    limit = None if max_false_pass is None else fraction("--max-false-pass", max_false_pass, ends=True)
    if (loop or domain or random_only) if file else goal:
        raise ValueError("--loop, --domain and --random-only choose among labels, and --goal is for a file.")
    if votes and (votes.is_dir() or not votes.parent.is_dir()):
        raise ValueError(f"--votes must name a file in a folder that exists, got {votes}.")
    if file:
        cases, items = read_examples(*_from_file(file, goal))
    else:
        labels = find_workspace(workspace).labels.examples(loop, domain, random_only=random_only)
        cases, items = read_examples(labels, None)
    judges = _judges(judge or [], model or [])
    result = effects.run(evaluating(judges, cases, items, max_concurrency, cache, None, errors_cut_short=True))
    gates = {} if limit is None else {name: _gate(name, score, limit) for name, score in result.scores.items()}
    if as_json:
        say_json(
            result.to_json()
            | {"limit": {name: {"exit_code": code, "reason": why} for name, (code, why) in gates.items()}}
        )
    else:
        say(str(result))
        if gates:
            say("\n" + "\n".join(why for _, why in gates.values()))
    if votes:
        rows = (
            {"id": item.id, "votes": said, "gold": gold, "group": str(item.group)}
            for item, (said, gold) in zip(items, result.votes, strict=True)
        )
        replace_file(votes, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
    if errors := sum(score.errors for score in result.scores.values()):
        warn(f"{count(errors, 'verdict')} failed. The same command asks again for only those.")
    codes = {code for code, _ in gates.values()}
    is_blank = all(score.errors == len(items) for score in result.scores.values())
    raise typer.Exit(REFUSED if REFUSED in codes else UNSETTLED if UNSETTLED in codes or is_blank else 0)
