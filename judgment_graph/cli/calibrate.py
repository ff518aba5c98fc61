"""`judgment calibrate`: score the judges, and fit a panel."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from judgment_graph._util.exit_codes import REFUSED
from judgment_graph._util.text import count, one_line
from judgment_graph.cli.output import JsonOption, WorkspaceOption, find_workspace, say, say_json, warn
from judgment_graph.judging.labels import RANDOM, Label
from judgment_graph.storage.json_files import read_json_items

if TYPE_CHECKING:
    from judgment_graph.judging.voting.examples import Examples
    from judgment_graph.judging.voting.fitted import FittedPanel

_BAR_CHARS = 40


def read_labelled(path: str) -> list[dict[str, Any]]:
    rows = read_json_items(path)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not isinstance(row.get("votes"), dict) or "gold" not in row:
            raise ValueError(f'{path}, record {number}: it needs "votes", an object by judge, and "gold".')
    return rows


def _with_votes(labels: list[Label]) -> list[dict[str, Any]]:
    if labels and not any(label.votes for label in labels):
        raise ValueError(
            "No label has a panel's votes. Get some with `judgment eval --votes FILE`, and pass that file."
        )
    return [dict(label) for label in labels if label.votes]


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


def _show_passes(points: list[dict[str, float]]) -> None:
    say("\nWhat this limit and others would pass, out of fold:\n  Good work  Failed work  Its bound")
    for point in points:
        say(f"  {point['passed']:9.0%}  {point['false_pass']:11.1%}  {point['false_pass_bound']:9.1%}")


def _show_panel(panel: dict[str, Any], out: Path | None) -> None:
    found = panel["calibration"]
    say("")
    if "false_pass" in found:
        say(
            f"The panel passes {found['passed']:.0%} of good work, and {found['false_pass']:.1%} of failed work "
            f"(at most {found['false_pass_bound']:.1%}, with {found['confidence']:.0%} confidence)."
        )
    say(f"The panel decides {found['decided']:.0%} of cases, with {found['error']:.1%} of those wrong. Its weights:")
    for name, weight in panel["weights"].items():
        say(f"  {weight:+.2f}  {one_line(name, 100)}")
    say(f"\nSaved to {out}. Use it with Panel.load(path, judges)." if out else "\nPass --out FILE to save it.")


def _fit(
    examples: "Examples", max_judges: int, max_error: float | None, max_false_pass: float | None, report: dict[str, Any]
) -> "FittedPanel":
    """Fit a panel.

    Each curve goes into `report` as soon as it is known, since it is of most use when the fit is refused.
    """
    from judgment_graph.judging.voting import false_pass, fitting
    from judgment_graph.judging.voting.panel import CONFIDENCE

    if max_false_pass is not None:
        false_pass.require_enough(examples, max_false_pass, CONFIDENCE)
    study = fitting.study(examples, max_judges, CONFIDENCE)
    report["curve"] = study.curve.points()
    if max_false_pass is None:
        return study.fitted(max_error)
    passes = false_pass.study_passes(study, max_judges)
    report["pass_curve"] = passes.points(max_false_pass)
    return passes.fitted(max_false_pass, max_error)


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
    audits_only: Annotated[bool, typer.Option("--audits-only", help="Only labels drawn at random.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    *,
    max_false_pass: Annotated[
        float | None, typer.Option(help="Call at most this share of failed work met, such as 0.05.")
    ] = None,
) -> None:
    """Score each judge against people's answers, and fit a panel.

    Exits with 1 if there are too few labels, or --max-error or --max-false-pass cannot be met.
    """
    from judgment_graph._util.validation import fraction
    from judgment_graph.judging.voting import fitting
    from judgment_graph.judging.voting.examples import read_examples
    from judgment_graph.judging.voting.panel import MAX_JUDGES

    if max_error is not None:
        fraction("--max-error", max_error)
    if max_false_pass is not None:
        fraction("--max-false-pass", max_false_pass)
    rows = read_labelled(file) if file else _with_votes(find_workspace(workspace).labels.all())
    wanted = {"loop": loop, "domain": domain}
    rows = [row for row in rows if all(value in (None, row.get(key)) for key, value in wanted.items())]
    if audits_only:
        rows = [row for row in rows if row.get("cause") in RANDOM]
    names = sorted({name for row in rows for name, vote in row["votes"].items() if vote is not None})
    groups = [number if row.get("group") is None else str(row["group"]) for number, row in enumerate(rows)]
    examples = read_examples(names, [(row["votes"], row["gold"]) for row in rows], groups)

    report: dict[str, Any] = {"examples": len(rows), "judges": fitting.judge_scores(examples)}
    report |= {"curve": [], "pass_curve": [], "panel": None, "refusal": None}
    try:
        fitted = _fit(examples, max_judges or MAX_JUDGES, max_error, max_false_pass, report)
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
        if report["pass_curve"]:
            _show_passes(report["pass_curve"])
        elif report["curve"] and max_false_pass is None:
            _show_curve(report["curve"], max_error)
        if report["panel"]:
            _show_panel(report["panel"], out)
    if biased := sum(row.get("cause", "audit") not in RANDOM for row in rows):
        warn(f"{biased} of {len(rows)} labels were escalated or chosen, a biased sample. See Policy(audit_rate=).")
    if report["refusal"]:
        warn(report["refusal"])
        raise typer.Exit(REFUSED)
