"""How often an agent is told a lesson that bears on its goal: `python -m benchmarks.lessons`."""

import tempfile
from collections import Counter
from typing import Any

from benchmarks.recorded import rows
from benchmarks.table import print_table
from judgment_graph import Workspace

KNOWN_WORDINGS = 20


def told(records: list[Any], known: int = KNOWN_WORDINGS) -> tuple[float, float, int, int]:
    """Each group's first wordings are captured raw, and the rest are goals, under the default budget.

    Returns the share of goals that were told a lesson of their group, the share for which it came first, and the
    numbers of lessons and of goals.
    """
    with tempfile.TemporaryDirectory() as folder:
        ledger, seen, group_of, asked = Workspace.init(folder).ledger, Counter(), {}, []
        for row in records:
            seen[row["group"]] += 1
            if seen[row["group"]] > known:
                asked.append(row)
            else:
                group_of[ledger.capture(row["text"]).id] = row["group"]
        blocks = [
            (row["group"], [group_of[id] for id in ledger.context("default", query=row["text"]).ids]) for row in asked
        ]
    among, first = (sum(group in groups[:most] for group, groups in blocks) / len(asked) for most in (None, 1))
    return among, first, len(group_of), len(asked)


def main() -> None:
    table = []
    for label, name, known in (("Banking77", "banking77", 20), ("SPLASH", "splash", 1), ("GitBugs", "gitbugs", 1)):
        among, first, lessons, goals = told(rows(f"data/dev/causes_{name}.jsonl"), known)
        table.append([label, str(lessons), str(goals), f"{among:.1%}", f"{first:.1%}"])
    print_table(["Data", "Lessons", "Goals", "Right group told", "Told first"], table)


if __name__ == "__main__":
    main()
