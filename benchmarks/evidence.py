"""What the judge is shown of recorded transcripts: `python -m benchmarks.evidence`."""

import json
import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage

from benchmarks.measure import Row, compared, milliseconds
from benchmarks.recorded import rows
from benchmarks.table import print_table
from judgment_graph import Case
from judgment_graph.judging.evidence import budgeted_evidence, judge_request, window_evidence
from judgment_graph.judging.evidence_items import of_messages
from judgment_graph.judging.llm_judge import reply_schema
from judgment_graph.prompts import Prompts

WRITING_TOOLS = ("book", "cancel", "update", "send")
FIXED_CHARS = len(Prompts().render("judge")) + len(json.dumps(reply_schema()))
METHODS: dict[str, Callable[[Case], str]] = {
    "budget": lambda case: budgeted_evidence(case, 12_000),
    "window": lambda case: window_evidence(case, 6, 2000),
}


def kept(records: list[Any], choose: Callable[[Case], str]) -> dict[str, str]:
    shown: Counter[str] = Counter()
    present: Counter[str] = Counter()
    longest = 0
    for record in records:
        case = Case(record["goal"], messages=record["messages"])
        evidence = choose(case)
        longest = max(longest, FIXED_CHARS + len(judge_request(case, evidence)))
        for item in of_messages(case.messages, case.goal):
            whole = item.render(len(item.text)) in evidence
            facts = {}
            if item.tag == "call":
                facts = {"Calls shown": item.opening in evidence, "Calls shown whole": whole}
                if item.tool.startswith(WRITING_TOOLS):
                    facts["Calls that write, shown whole"] = whole
            elif item.tag == "result":
                facts = {"Failed results shown" if item.failed else "Other results shown": item.opening in evidence}
            present.update(facts.keys())
            shown.update(name for name, holds in facts.items() if holds)
    counts = {name: f"{shown[name]:,} of {present[name]:,}" for name in sorted(present)}
    return counts | {"Longest request, with prompt and schema": f"{longest:,}"}


def growth_rows(few: int = 1_000, rounds: int = 30) -> list[Row]:
    cases = [
        Case("Finish.", messages=[AIMessage(f"Step {n}. " + "text " * 200) for n in range(count)])
        for count in (10 * few, few)
    ]
    times = map(statistics.median, milliseconds([partial(METHODS["budget"], case) for case in cases], rounds))
    return [compared(f"**Evidence** from {10 * few:,} messages, CPU", *times, f"from {few:,}", "ms", 12)]


def main() -> None:
    columns = {
        f"{label}, {method}": kept(records, choose)
        for label, name in (("Airline", "tau_airline"), ("Terminal", "terminal"))
        for records in [rows(f"data/dev/trajectories_{name}.jsonl.gz")]
        for method, choose in METHODS.items()
    }
    names = next(iter(columns.values()))
    print_table(["", *columns], [[name, *(column.get(name, "") for column in columns.values())] for name in names])


if __name__ == "__main__":
    main()
