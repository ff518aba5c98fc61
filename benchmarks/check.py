"""`judgment refine check` against a simulated flaky agent: `python -m benchmarks.check [TRIALS]`.

The agent is a coin for each case. The rule, and the replays that it asks for, are the command's own.
"""

import random
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from statistics import fmean

from benchmarks.table import print_table
from judgment_graph.refining import checking
from judgment_graph.refining.candidates import FileSet
from judgment_graph.refining.not_worse import NotWorse
from judgment_graph.refining.settings import Settings
from judgment_graph.storage.edits import TextFile

CASES, USUAL = 25, 0.85
_STEADY = [1.0] * 18 + [0.5] * 6 + [0.25]
CHANGES: dict[str, tuple[Sequence[float], Sequence[float], str]] = {
    "Harmless": ([USUAL] * CASES, [USUAL] * CASES, "not worse in at least 90%; worse in at most 5%"),
    "Every case falls to 65%": ([USUAL] * CASES, [0.65] * CASES, "worse in at least 95%; not worse in at most 1%"),
    "Every case falls by the margin, to 75%": ([USUAL] * CASES, [0.75] * CASES, "not worse in at most 5%"),
    "One case never passes": ([USUAL] * CASES, [0] + [USUAL] * (CASES - 1), ""),
    "Harmless, where 18 always pass and 7 are flaky": (_STEADY, _STEADY, ""),
    "Harmless, with 8 cases": ([USUAL] * 8, [USUAL] * 8, ""),
}


def checked(rule: NotWorse, before: Sequence[float], after: Sequence[float], coins: random.Random) -> tuple[str, int]:
    """The result, and how many replays it took."""

    def replay(files: dict[str, str], case: dict[str, int]) -> bool:
        return coins.random() < (before if files["p"] == "old" else after)[case["id"]]

    cases = [{"id": number} for number in range(len(before))]
    # One at a time, or the threads' timing would decide which replay gets which coin.
    settings = Settings(agent_id="simulated", cases=cases, replay=replay, max_concurrency=1, replay_timeout=None)
    old, new = (FileSet({"p": TextFile("p", Path("p"), text, "utf-8")}) for text in ("old", "new"))
    found = checking.check(settings, rule, old, new, str, lambda done, total: None)
    return found["result"], found["replays"]


def main(trials: int) -> None:
    rows = []
    with ProcessPoolExecutor() as pool:
        for name, (before, after, target) in CHANGES.items():
            coins = (random.Random(f"{name} {n}") for n in range(trials))
            results = list(pool.map(checked, repeat(NotWorse()), repeat(before), repeat(after), coins, chunksize=10))
            counts = Counter(result for result, _ in results)
            shares = [f"{counts[result] / trials:.1%}" for result in ("not worse", "worse", "undecided")]
            rows.append([name, *shares, f"{fmean(replays for _, replays in results) / 2 / len(before):.1f}", target])
    print_table([f"The change ({trials} trials)", "Not worse", "Worse", "Undecided", "Pairs a case", "Target"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
