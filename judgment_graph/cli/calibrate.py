"""`judgment calibrate`: score the judges, and fit a panel."""

from pathlib import Path
from typing import Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count, one_line
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, read_json_items, say, say_json, warn

_BAR_CHARS = 40


def read_labelled(path: str) -> list[dict[str, Any]]:
    rows = read_json_items(path)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not isinstance(row.get("votes"), dict) or "gold" not in row:
            raise ValueError(f'{path}, record {number}: it needs "votes", an object by judge, and "gold".')
    return rows


def _rate(rate: dict[str, float] | None) -> str:
    return "-" if rate is None else f"{rate['rate']:6.1%} ({rate['low']:.0%} to {rate['high']:.0%})"


def _show_judges(scores: list[dict[str, Any]]) -> None:
    names = [one_line(score["name"], 40) for score in scores]
    width = max(map(len, ["Judge", *names]))
    say(f"{'Judge':<{width}}  Votes  {'Accuracy (95%)':<22}False success (95%)")
    for name, score in zip(names, scores, strict=True):
        say(f"{name:<{width}}  {score['votes']:>5}  {_rate(score['accuracy']):<22}{_rate(score['false_success'])}")


def _show_curve(points: list[dict[str, float]], max_error: float | None) -> None:
    widest = max(max_error or 0, *(point["error_bound"] for point in points))
    limit = ", | is the limit" if max_error else ""
    say(f"\nError against share decided, out of fold: # is the error, - reaches its bound{limit}")
    for point in points:
        error, bound = (round(_BAR_CHARS * point[key] / widest) for key in ("error", "error_bound"))
        bar = list(("#" * error).ljust(bound, "-").ljust(_BAR_CHARS + 1))
        if max_error:
            bar[round(_BAR_CHARS * max_error / widest)] = "|"
        say(f"  {point['decided']:4.0%} decided  {point['error']:5.1%} wrong  {''.join(bar).rstrip()}")


def _show_panel(panel: dict[str, Any], out: Path | None) -> None:
    decided, error = panel["calibration"]["decided"], panel["calibration"]["error"]
    say(f"\nThe panel decides {decided:.0%} of cases, with {error:.1%} of those wrong. Its weights:")
    for name, weight in panel["weights"].items():
        say(f"  {weight:+.2f}  {one_line(name, 100)}")
    say(f"\nSaved to {out}. Use it with Panel.load(path, judges)." if out else "\nPass --out FILE to save it.")


def calibrate(
    file: Annotated[
        str | None,
        typer.Argument(help="JSON Lines with votes, gold and optionally group. By default, the workspace's labels."),
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(help="Abstain so as to be wrong at most this often, such as 0.05.")
    ] = None,
    max_judges: Annotated[int | None, typer.Option(min=1, help="The most judges to keep. By default 12.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the fitted panel here.")] = None,
    loop: Annotated[str | None, typer.Option(help="Only this loop's labels.")] = None,
    domain: Annotated[str | None, typer.Option(help="Only this domain's labels.")] = None,
    audits_only: Annotated[bool, typer.Option("--audits-only", help="Only labels from random audits.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score each judge against people's answers, and fit a panel.

    Exits with 1 if there are too few labels, or no band meets --max-error.
    """
    from judgment_graph._util.validation import fraction
    from judgment_graph.judging.voting import fitting
    from judgment_graph.judging.voting.examples import read_examples
    from judgment_graph.judging.voting.panel import CONFIDENCE, MAX_JUDGES

    if max_error is not None:
        fraction("--max-error", max_error)
    rows = read_labelled(file) if file else [label.model_dump() for label in find_workspace(workspace).labels.all()]
    wanted = {"loop": loop, "domain": domain, "cause": "audit" if audits_only else None}
    rows = [row for row in rows if all(value in (None, row.get(key)) for key, value in wanted.items())]
    names = sorted({name for row in rows for name, vote in row["votes"].items() if vote is not None})
    groups = [number if row.get("group") is None else str(row["group"]) for number, row in enumerate(rows)]
    examples = read_examples(names, [(row["votes"], row["gold"]) for row in rows], groups)

    report: dict[str, Any] = {"examples": len(rows), "judges": fitting.judge_scores(examples)}
    report |= {"curve": [], "panel": None, "refusal": None}
    try:
        study = fitting.study(examples, max_judges or MAX_JUDGES, CONFIDENCE)
        report["curve"] = study.curve.points()
        fitted = study.fitted(max_error)
    except ValueError as error:
        report["refusal"] = str(error)
    else:
        report["panel"] = fitted.model_dump()
        if out:
            fitted.save(out)

    if as_json:
        say_json(report)
    elif report["judges"]:
        say(f"{count(len(rows), 'example')}, {sum(examples.gold):,} of them met\n")
        _show_judges(report["judges"])
        if report["curve"]:
            _show_curve(report["curve"], max_error)
        if report["panel"]:
            _show_panel(report["panel"], out)
    if escalated := sum(row.get("cause", "audit") != "audit" for row in rows):
        warn(f"{escalated} of {len(rows)} labels are from escalations, a biased sample. See Policy(audit_rate=).")
    if report["refusal"]:
        warn(report["refusal"])
        raise typer.Exit(REFUSED)
