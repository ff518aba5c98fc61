"""A fitted panel on recorded votes, and the fast strategy's latency: `python -m benchmarks.voting`."""

import asyncio
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.recorded import rows
from benchmarks.table import print_table
from judgment_graph import Panel, Voter

FOLDS, SPLITS = 5, 10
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


def fitted(max_error: float | None) -> Method:
    """Through the real panel: each judge plays back its recorded vote."""

    def method(train: list[Row], test: list[Row]) -> list[Outcome]:
        judges = {name: lambda case, name=name: case.state["votes"][name] for name in train[0]["votes"]}
        examples = [(row["votes"], row["gold"]) for row in train]
        panel = Panel.fit(judges, examples, max_error, groups=[row["group"] for row in train])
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
        "Judges asked": statistics.mean(asked for _, _, asked in outcomes),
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
    }
    table = []
    for name, method in methods.items():
        scores = [score(method, records, seed) for seed in range(SPLITS)]
        columns = [[each[key] for each in scores] for key in scores[0]]
        spread = [f" ({min(c):.1f} to {max(c):.1f})" if max(c) > min(c) else "" for c in columns]
        table.append([name, *(f"{statistics.mean(c):.1f}{s}" for c, s in zip(columns, spread, strict=True))])
    print_table(["Method", *scores[0]], table)
    print(f"lowest_latency, over the slowest voter needed: {latency(False):.2f} sync, {latency(True):.2f} async.")


if __name__ == "__main__":
    main()
