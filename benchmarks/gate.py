"""The replay gate against a simulated flaky agent, and the run store at size: `python -m benchmarks.gate [TRIALS]`.

The agent is a coin for each case. Everything else is real: `refinement_graph`, its workspace and its files.
"""

import random
import sys
import tempfile
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import repeat
from pathlib import Path
from statistics import fmean

from benchmarks import recorded
from benchmarks.table import print_table
from judgment_graph import Workspace, refinement_graph
from judgment_graph.ledger.values import stamp
from judgment_graph.refining.run import RefinementRun
from judgment_graph.refining.run_store import add_to
from judgment_graph.testing import ScriptedModel
from judgment_graph.workspace import resolver_of

Rates = Sequence[float]
PROMPT = "Work carefully, and check the result.\n" * 10
EDITS: dict[str, tuple[Callable[[list[float]], list[float]], int, str]] = {
    "fixes the four worst cases": (lambda rates: [1] * 4 + rates[4:], 1, "at least 95%"),
    "changes nothing": (lambda rates: rates, 1, "at most 5%"),
    "fixes those four, breaks one that always passed": (lambda rates: [1] * 4 + rates[4:-1] + [0], 1, "at most 5%"),
    "the best of eight that change nothing": (lambda rates: rates, 8, "at most 5%"),
    "fixes the two worst": (lambda rates: [1] * 2 + rates[2:], 1, ""),
    "fixes the worst": (lambda rates: [1, *rates[1:]], 1, ""),
    "lifts the four worst by 0.5": (lambda rates: [rate + 0.5 for rate in rates[:4]] + rates[4:], 1, ""),
    "fixes those four, halves one that always passed": (lambda rates: [1] * 4 + rates[4:-1] + [0.5], 1, ""),
    "fixes those four, costs the rest a quarter": (lambda rates: [1] * 4 + [rate * 0.75 for rate in rates[4:]], 1, ""),
}


def terminal_rates() -> list[float]:
    """Lowest first."""
    trials = defaultdict(list)
    for row in recorded.rows("data/dev/trajectories_terminal.jsonl.gz"):
        trials[row["task"]].append(row["success"])
    return sorted(map(fmean, trials.values()))


def ours(before: Rates, after: Rates, seed: str, candidates: int = 1) -> tuple[bool, float]:
    """Whether an edit passed, and the replays for each case, the baseline's included."""
    replays: Counter[tuple[str, int]] = Counter()

    def replay(files: dict[str, str], case: dict[str, int]) -> bool:
        key = files["prompt.md"], case["id"]
        replays[key] += 1
        return random.Random(f"{seed} {key} {replays[key]}").random() < (before if key[0] == PROMPT else after)[key[1]]

    edits = (
        {"file": "prompt.md", "op": "append", "after": f"Rule {n}.", "addresses": ["f"]} for n in range(candidates)
    )
    with tempfile.TemporaryDirectory() as root:
        Path(root, "prompt.md").write_text(PROMPT)
        graph = refinement_graph(
            "simulated",
            workspace=Workspace.init(Path(root, ".judgment")),
            root=root,
            files=["prompt.md"],
            mode="propose",
            cases=[{"id": number} for number in range(len(before))],
            replay=replay,
            proposers=[ScriptedModel([{"edits": [edit]}]) for edit in edits],
            max_concurrency=1,  # Or the threads' timing would decide which replay gets which coin.
        )
        status = graph.invoke({"findings": [{"key": "f"}]})["refinement"]["status"]
    return status == "awaiting_approval", replays.total() / len(before)


def original(before: Rates, after: Rates, coins: random.Random) -> bool:
    """One replay on each side, and a pass if no case went from pass to fail."""
    return not any(coins.random() < old and coins.random() >= new for old, new in zip(before, after, strict=True))


def gate_table(trials: int) -> None:
    rates, rows = terminal_rates(), []
    with ProcessPoolExecutor() as pool:
        for name, (edit, candidates, target) in EDITS.items():
            after, seeds, coins = edit(rates), (f"{name} {n}" for n in range(trials)), random.Random(name)
            results = list(pool.map(ours, repeat(rates), repeat(after), seeds, repeat(candidates), chunksize=5))
            passes, cost = (fmean(column) for column in zip(*results, strict=True))
            theirs = fmean(any(original(rates, after, coins) for _ in range(candidates)) for _ in range(20_000))
            rows.append([name, f"{passes:.1%}", target, f"{cost:.1f}", f"{theirs:.1%}"])
    print_table(
        [
            f"An edit that ({trials} trials, {len(rates)} cases)",
            "Passes",
            "Target",
            "Replays a case",
            "One-replay rule",
        ],
        rows,
    )


def _store_of(folder: str, size: int) -> dict[str, Callable[[], object]]:
    workspace, start = Workspace.init(Path(folder, str(size))), datetime(2020, 1, 1, tzinfo=UTC)
    with resolver_of(workspace).run_store.store.rows("new run") as rows:
        for n in range(size):  # The oldest twenty still wait.
            fields = {
                "status": "awaiting_approval" if n < 20 else "rejected",
                "started_at": stamp(start + timedelta(minutes=n)),
            }
            add_to(rows, RefinementRun(id=f"run-{n}", agent_id=f"agent-{n % 10}", **fields))
    store = workspace.refinements
    assert len(store.awaiting_approval()) == 20
    return {
        "find": lambda: store.find("run-500"),
        "latest_for": lambda: store.latest_for("agent-3"),
        "awaiting_approval": store.awaiting_approval,
    }


def store_table() -> None:
    with tempfile.TemporaryDirectory() as folder:
        stores, rows = [_store_of(folder, size) for size in (1000, 100_000)], []
        for name in stores[0]:
            times = [[timeit.timeit(store[name], number=50) * 20 for store in stores] for _ in range(9)]
            small, large = map(min, zip(*times, strict=True))
            rows.append([f"`{name}`", f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}", "at most 2"])
    print_table(["Read", "ms at 1,000 runs", "ms at 100,000", "Ratio", "Target"], rows)


if __name__ == "__main__":
    store_table()
    gate_table(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
