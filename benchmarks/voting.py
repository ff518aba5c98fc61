"""Fitted panels on recorded and simulated votes, and the fast strategy's latency: `python -m benchmarks.voting`."""

import asyncio
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.recorded import rows
from benchmarks.table import print_table
from judgment_graph import Panel, Voter
from judgment_graph.judging.voting.false_pass import score_range
from judgment_graph.judging.voting.fitted import FittedPanel

FOLDS, SPLITS = 5, 10
TRIALS, UNSEEN = 50, 5000
Row = dict[str, Any]
Outcome = tuple[bool | None, bool, int]
"""The verdict, the label, and the number of judges asked."""
Method = Callable[[list[Row], list[Row]], list[Outcome]]


def folds(records: list[Row], seed: int) -> Iterator[tuple[list[Row], list[Row]]]:
    groups = sorted({row["group"] for row in records})
    random.Random(seed).shuffle(groups)
    for fold in range(FOLDS):
        held = set(groups[fold::FOLDS])
        yield [r for r in records if r["group"] not in held], [r for r in records if r["group"] in held]


def best_single(train: list[Row], test: list[Row]) -> list[Outcome]:
    best = max(train[0]["votes"], key=lambda name: sum(row["votes"][name] is row["gold"] for row in train))
    return [(row["votes"][best], row["gold"], 1) for row in test]


def majority(train: list[Row], test: list[Row]) -> list[Outcome]:
    cast = [list(row["votes"].values()) for row in test]
    return [(v.count(True) > v.count(False), row["gold"], len(v)) for v, row in zip(cast, test, strict=True)]


def fit(train: list[Row], max_error: float | None, max_false_pass: float | None) -> Panel:
    judges = {name: lambda case, name=name: case.state["votes"][name] for name in train[0]["votes"]}
    examples, groups = [(row["votes"], row["gold"]) for row in train], [row["group"] for row in train]
    return Panel.fit(judges, examples, max_error, groups, max_false_pass=max_false_pass)


def fitted(max_error: float | None, max_false_pass: float | None = None) -> Method:
    """Through the real panel: each judge plays back its recorded vote."""

    def method(train: list[Row], test: list[Row]) -> list[Outcome]:
        panel = fit(train, max_error, max_false_pass)
        verdicts = panel.batch([{"goal": row["id"], "votes": row["votes"]} for row in test])
        decided = {"met": True, "unmet": False}
        return [(decided.get(v.status), row["gold"], len(v.votes)) for v, row in zip(verdicts, test, strict=True)]

    return method


def score(method: Method, records: list[Row], seed: int) -> dict[str, float]:
    outcomes = [outcome for train, test in folds(records, seed) for outcome in method(train, test)]
    decided = [(verdict, gold) for verdict, gold, _ in outcomes if verdict is not None]
    return {
        "Decided %": 100 * len(decided) / len(outcomes),
        "Wrong among decided %": 100 * statistics.mean(verdict != gold for verdict, gold in decided),
        "Right among all %": 100 * statistics.mean(verdict is gold for verdict, gold, _ in outcomes),
        "False success %": 100 * statistics.mean(bool(verdict) for verdict, gold, _ in outcomes if not gold),
        "Good work passed %": 100 * statistics.mean(bool(verdict) for verdict, gold, _ in outcomes if gold),
        "Judges asked": statistics.mean(asked for _, _, asked in outcomes),
    }


def simulated_runs(count: int, seed: int, noise: float = 0.9) -> list[Row]:
    """Twenty simulated judges on agent runs, five to a task, of which half fail. The seed also draws the judges.

    Every judge sees how good a run looks, which its task shares in part, through the noise of its family and its
    own. So less `noise` makes the judges more alike. The strictest passes 12.6% of failed runs, and the others up to
    85%. Most abstain now and then.
    """
    rng, normal = random.Random(seed), statistics.NormalDist()
    kinds = [(0.126, rng.uniform(0.7, 1.4), 0.0)]
    for number in range(1, 20):
        passes, blur = ((0.5, 0.85), (1.5, 3)) if number <= 6 else ((0.14, 0.5), (0.7, 1.4))
        [silent] = rng.choices([0, 0.003, 0.01, 0.03, 0.12], [35, 30, 20, 10, 5])
        kinds.append((rng.uniform(*passes), rng.uniform(*blur), silent))
    panel = {
        f"judge_{number:02}": (math.hypot(1, noise * blur) * normal.inv_cdf(1 - passes), noise * blur, silent)
        for number, (passes, blur, silent) in enumerate(kinds)
    }
    runs = []
    for task in range(count // 5):
        ease, shine = rng.gauss(0, 1.2), rng.gauss(0, 0.6)
        for _ in range(5):
            gold = rng.gauss(ease, 1) > 0
            look, families = rng.gauss(1.65 * gold + shine, 0.8), [rng.gauss(0, 0.6) for _ in range(6)]
            votes = {
                name: None if rng.random() < silent else look + blur * rng.gauss(families[number % 6], 0.8) > bar
                for number, (name, (bar, blur, silent)) in enumerate(panel.items())
            }
            runs.append({"id": f"run {len(runs)}", "group": task, "gold": gold, "votes": votes})
    return runs


def shares_passed(panel: Panel, runs: list[Row]) -> tuple[float, float]:
    """Of the failed runs and of the good ones, by the saved panel's scores. That is faster than asking its judges."""
    with tempfile.TemporaryDirectory() as folder:
        panel.save(path := Path(folder, "panel.json"))
        saved = FittedPanel.load(path)
    signs = np.array([[{True: 1, False: -1, None: 0}[run["votes"][name]] for name in saved.weights] for run in runs])
    least, _ = score_range(signs, np.array(list(saved.weights.values())), 0)
    met = (least >= round(saved.band - saved.bias, 4)).tolist()
    failed, good = ([m for m, run in zip(met, runs, strict=True) if run["gold"] is gold] for gold in (False, True))
    return statistics.mean(failed), statistics.mean(good)


def simulated_fits(count: int, noise: float) -> dict[str, str]:
    """Fit to `max_false_pass=0.05` on `count` runs, and try each panel on runs of other tasks."""
    shares = []
    for seed in range(TRIALS):
        runs = simulated_runs(count + UNSEEN, seed, noise)
        try:
            panel = fit(runs[:count], None, 0.05)
        except ValueError:
            continue
        shares.append(shares_passed(panel, runs[count:]))
    return {
        "Refused": f"{TRIALS - len(shares)}",
        "False success %": f"{100 * statistics.mean(failed for failed, _ in shares):.1f}" if shares else "-",
        "Good work passed %": f"{100 * statistics.mean(good for _, good in shares):.1f}" if shares else "-",
        "Over 5%": f"{sum(failed > 0.05 for failed, _ in shares)}",
        "Over 6.5%": f"{sum(failed > 0.065 for failed, _ in shares)}",
        "Within 6.5%, and passes 30%": f"{sum(failed <= 0.065 and good >= 0.3 for failed, good in shares)}",
    }


def latency(use_async: bool) -> float:
    """Three of five voters settle it, the slowest of them in 0.3 s; the other two would take 2 s."""

    def sleeper(seconds: float) -> Voter:
        async def later(case: object) -> bool:
            return await asyncio.sleep(seconds, True)

        return Voter(later if use_async else lambda case: time.sleep(seconds) or True)

    panel = Panel([sleeper(seconds) for seconds in (2, 0.1, 2, 0.2, 0.3)], strategy="lowest_latency")
    began = time.perf_counter()
    if not (asyncio.run(panel.ainvoke("Done?")) if use_async else panel.invoke("Done?")):
        raise RuntimeError("The panel should have passed it.")
    return (time.perf_counter() - began) / 0.3


def main() -> None:
    records = rows("data/dev/votes_llmbar.jsonl")
    methods = {
        "Best single judge": best_single,
        "Majority": majority,
        "`Panel.fit`": fitted(None),
        "`Panel.fit`, `max_error=0.05`": fitted(0.05),
        "`Panel.fit`, `max_false_pass=0.05`": fitted(None, 0.05),
        "`Panel.fit`, both at 0.05": fitted(0.05, 0.05),
    }
    table = []
    for name, method in methods.items():
        scores = [score(method, records, seed) for seed in range(SPLITS)]
        columns = [[each[key] for each in scores] for key in scores[0]]
        spread = [f" ({min(c):.1f} to {max(c):.1f})" if max(c) > min(c) else "" for c in columns]
        table.append([name, *(f"{statistics.mean(c):.1f}{s}" for c, s in zip(columns, spread, strict=True))])
    print_table(["Method", *scores[0]], table)
    fits = {setting: simulated_fits(*setting) for setting in ((300, 0.9), (500, 0.9), (1000, 0.9), (1000, 0.6))}
    print(f"Simulated runs, {TRIALS} fits a row:")
    print_table(["Runs", "Noise", *fits[300, 0.9]], [[*setting, *row.values()] for setting, row in fits.items()])
    print(f"lowest_latency, over the slowest voter needed: {latency(False):.2f} sync, {latency(True):.2f} async.")


if __name__ == "__main__":
    main()
