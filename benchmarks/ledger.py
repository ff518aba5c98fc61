"""The ledger's speed as it grows: `python -m benchmarks.ledger`. Times are CPU, but for `capture`, which waits."""

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.table import print_table
from judgment_graph import Workspace

GOAL = "Answer the customer who asks about order 512 and the refund rule"


def filled(folder: Path, count: int) -> Workspace:
    """Copies of one real codified entry in one domain, with a cause for every fifty of them."""
    workspace = Workspace.init(folder / ".judgment", domains=["support"])
    entry = workspace.ledger.capture("The reply about order NUMBER quoted an old rule.", "support")
    fields = {"expected_result": "Today's rule is quoted", "detected_via": "user_review", "proposed_fix": "Look it up"}
    workspace.ledger.codify(entry.id, diagnosed_cause="Rule CAUSE is stale", fix_action_type="prompt_patch", **fields)
    path = workspace.path / f"ledger/codified/{entry.id}.yaml"
    text = path.read_text()
    path.unlink()
    for number in range(count):
        copy = text.replace(entry.id, f"e{number}").replace("NUMBER", str(number)).replace("CAUSE", str(number // 50))
        path.with_name(f"e{number}.yaml").write_text(copy)
    return workspace


def seconds(action: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(rounds):
        began = clock()
        action()
        times.append(clock() - began)
    return statistics.median(times)


def peak_bytes(action: Callable[[], object]) -> int:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def operations(path: Path) -> dict[str, Callable[[], object]]:
    """Each opens the workspace anew."""
    return {
        "context": lambda: Workspace(path).ledger.context("support", "writer", GOAL),
        "entries": lambda: Workspace(path).ledger.entries(),
        "detect": lambda: Workspace(path).ledger.detect(),
        "similar": lambda: Workspace(path).ledger.similar(GOAL, "support"),
        "merge_candidates": lambda: Workspace(path).ledger.merge_candidates(),
        "validate": lambda: Workspace(path).ledger.validate(),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tiny, small, large, huge = (filled(Path(scratch, str(n)), n) for n in (100, 1_000, 10_000, 100_000))
        context = operations(large.path)["context"]
        cold = seconds(context, 1)
        for workspace in (small, large):
            workspace.ledger.detect()
            time.sleep(0.1)
            workspace.ledger.entries()
        files = list(large.path.glob("ledger/*/*.yaml"))
        rounds = [
            (seconds(lambda: [yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in files], 1), seconds(context))
            for _ in range(7)
        ]
        parsing, warm = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"At 10,000 entries libyaml parses the ledger in {parsing:.2f} s, and the index is built in {cold:.2f} s."
        )
        print(f"context then takes {warm * 1000:.0f} ms: 1/{parsing / warm:.0f} of the parse.")
        changed = [(large.ledger.capture("Be brief.", "support"), seconds(context, 1))[1] for _ in range(5)]
        print(f"The first call after a change takes 1/{parsing / statistics.median(changed):.1f}.\n")

        rows = [
            [name, f"{seconds(big, 3) / seconds(little, 3):.1f}", f"{peak_bytes(big) / peak_bytes(little):.1f}"]
            for (name, little), big in zip(operations(small.path).items(), operations(large.path).values(), strict=True)
        ]
        print_table(["From 1,000 to 10,000 entries", "Time", "Memory"], rows)

        for file in (huge.path / "ledger/codified").iterdir():  # Where captures go.
            file.rename(huge.path / "ledger/raw" / file.name)
        pairs = [
            [seconds(lambda w=w: w.ledger.capture("Be brief.", "support"), 1, time.perf_counter) for w in (tiny, huge)]
            for _ in range(99)
        ]
        few, many = map(statistics.median, zip(*pairs, strict=True))
        print(f"capture takes {few * 1000:.1f} ms at 100 entries, and {many / few:.2f} times that at 100,000.")


if __name__ == "__main__":
    main()
