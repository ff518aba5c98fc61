"""Choosing what the judge sees: by worth and to a budget, with every gap marked."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from judgment_graph._util.text import fence
from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence_items import EvidenceItem, of_case

RECENT_MESSAGES = 6
MIN_EVIDENCE_CHARS = 1_000
_GAP = '<gap items="{}"/>\n'
_DROPPED = -1


class _Selection:
    """How many characters each exhibit may show, and what is left of the budget.

    The markers between kept exhibits are paid for too, so the result never exceeds the budget.
    """

    def __init__(self, items: Sequence[EvidenceItem], budget: int) -> None:
        self.items, self.budget = items, budget
        self.allowances = [_DROPPED] * len(items)
        self._marker = len(_GAP.format(len(items)))
        self.left = budget - self._marker

    def _cost(self, index: int, allowance: int) -> int:
        item, current = self.items[index], self.allowances[index]
        if current != _DROPPED:
            return item.size(max(allowance, current)) - item.size(current)
        neighbours = (n for n in (index - 1, index + 1) if 0 <= n < len(self.allowances))
        new_gaps = sum(self.allowances[n] == _DROPPED for n in neighbours) - 1
        return item.size(allowance) + new_gaps * self._marker

    def admit(self, indexes: Sequence[int], allowance: int, share: float = 1.0) -> None:
        """Show these exhibits, in this order, while they fit in `share` of the whole budget."""
        reserve = max(self.left - int(share * self.budget), 0)
        for index in indexes:
            cost = self._cost(index, allowance)
            if self.left - cost >= reserve:
                self.left -= cost
                self.allowances[index] = max(allowance, self.allowances[index])

    def widen(self, indexes: Sequence[int], most: int | None = None, share: float = 1.0) -> None:
        """Raise the allowance of those shown to one level, so that short ones come whole before long ones."""
        shown = [index for index in indexes if self.allowances[index] != _DROPPED]
        room = min(self.left, int(share * self.budget))
        levels = range((most or self.budget) + 1)
        level = bisect_right(levels, room, key=lambda size: sum(self._cost(index, size) for index in shown)) - 1
        self.admit(shown, level)


def _rare_tools_first(items: Sequence[EvidenceItem], calls: Sequence[int]) -> list[int]:
    """Each tool's newest call, then each one's next: one early write outranks the hundredth read."""
    seen: Counter[str] = Counter()
    turn = {}
    for index in calls:
        seen[items[index].tool] += 1
        turn[index] = seen[items[index].tool]
    return sorted(calls, key=turn.__getitem__)


def _choose(items: Sequence[EvidenceItem], message_count: int, budget: int) -> list[int]:
    newest_first = range(len(items) - 1, -1, -1)

    def tagged(*tags: str) -> list[int]:
        return [index for index in newest_first if items[index].tag in tags]

    checks = sorted(tagged("check"), key=lambda index: not items[index].failed)
    recent = [index for index in newest_first if items[index].message >= max(message_count - RECENT_MESSAGES, 0)]
    users, results, work = tagged("user"), tagged("result"), tagged("work")[::-1]
    requests = users[-1:] + users[:-1]  # The first one usually sets the task.
    calls = _rare_tools_first(items, tagged("call"))
    failures = [index for index in results if items[index].failed]

    selection = _Selection(items, budget)
    # First the essentials, briefly. Each has a cap, so that no kind can crowd out the next.
    selection.admit(checks, 60, share=0.3)
    selection.widen(checks, 2000, share=0.15)
    selection.admit(recent[:1] + tagged("agent")[:1], min(600, budget // 8))
    selection.admit(work, 60, share=0.3)
    # The work itself comes whole if it can. If it must be cut anyway, the transcript keeps a quarter.
    fits = sum(len(items[index].text) for index in work) <= selection.left
    selection.widen(work, share=1.0 if fits else 0.7)
    selection.admit(recent, min(250, budget // 20), share=0.2)
    selection.admit(requests, min(300, budget // 10), share=0.2)
    selection.admit(failures, 200, share=0.08)
    selection.admit(calls, 120, share=0.45)
    # Then depth: what was done comes before what was said about it.
    selection.widen(calls, 1000, share=0.3)
    selection.widen(recent, 2000, share=0.2)
    selection.widen(requests, 2000, share=0.1)
    selection.admit(calls, 120)
    selection.admit(failures, 200)
    selection.admit(requests, 300)
    selection.widen(calls, 4000, share=0.3)
    selection.admit(results, 160)
    selection.admit(tagged("agent", "other", "system", "feedback"), 160)
    selection.widen(newest_first)
    return selection.allowances


def _render(items: Sequence[EvidenceItem], allowances: Sequence[int]) -> str:
    parts: list[str] = []
    for dropped, group in groupby(zip(items, allowances, strict=True), key=lambda pair: pair[1] == _DROPPED):
        if dropped:
            parts.append(_GAP.format(sum(1 for _ in group)))
        else:
            parts.extend(item.render(allowance) for item, allowance in group)
    return "".join(parts)


def budgeted_evidence(case: Case, budget: int) -> str:
    """At most `budget` characters, in the transcript's order, with the check results last."""
    items = of_case(case, case.goal)
    if sum([len(item.text) for item in items]) <= budget:
        whole = "".join([f"{item.opening}{item.text}</{item.tag}>\n" for item in items])
        if len(whole) <= budget:
            return whole
    return _render(items, _choose(items, len(case.messages), budget))


def window_evidence(case: Case, window: int, max_message_chars: int) -> str:
    """The check results, and the last `window` messages at `max_message_chars` each."""
    items = of_case(case, case.goal)
    parts = Counter(item.message for item in items)

    def allowance(item: EvidenceItem) -> int:
        if item.tag in ("check", "work"):
            return max_message_chars
        in_window = item.message >= len(case.messages) - window
        return max_message_chars // parts[item.message] if in_window else _DROPPED

    return _render(items, [allowance(item) for item in items])


def judge_request(case: Case, evidence: str) -> str:
    """The goal and the criteria always go whole."""
    criteria = (fence("criterion", text, number=number) for number, text in enumerate(case.criteria, 1))
    return "\n".join([fence("goal", case.goal), *criteria, f"<evidence>\n{evidence or 'none'}</evidence>"])
