"""Choosing what the judge sees: by worth and to a budget, with every gap marked."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from judgment_graph._util.text import fence, one_line
from judgment_graph.judging.case import AttemptCase, Case
from judgment_graph.judging.evidence_items import EvidenceItem, of_case, of_messages, of_work

RECENT_MESSAGES = 6
MIN_EVIDENCE_CHARS = 1_000
_GAP = '<gap items="{}"/>\n'
_DROPPED = -1
_BACKGROUND = "<background>\n{}</background>\n"
_MIN_BACKGROUND_CHARS = 100


class _Selection:
    """How many characters each item may show, and what is left of the budget.

    The markers between kept items are paid for too, so the result never exceeds the budget.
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
        """Show these items, in this order, while they fit in `share` of the whole budget."""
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
    """Share the budget out by worth. Returns how many characters each item may show, or `_DROPPED`."""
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
    # The work itself comes whole if it can. If it must be cut anyway, the transcript keeps a quarter.
    if sum(items[index].size(budget) for index in work) + len(_GAP.format(len(items))) <= selection.left:
        selection.admit(work, budget)
    else:
        selection.admit(work, 60, share=0.3)
        selection.widen(work, share=0.7)
    if not work:  # The final reply stands in for it.
        final_reply = [index for index in tagged("agent")[:1] if items[index].message == message_count - 1]
        selection.widen(final_reply, share=0.6)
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


def _fitted(items: Sequence[EvidenceItem], message_count: int, budget: int) -> str:
    if _size(items) <= budget:
        return "".join([f"{item.opening}{item.text}</{item.tag}>\n" for item in items])
    return _render(items, _choose(items, message_count, budget))


def _size(items: Sequence[EvidenceItem]) -> int:
    return sum([item.size(len(item.text)) for item in items])


def _split(case: Case) -> tuple[list[EvidenceItem], list[EvidenceItem]]:
    """The items from before this goal, and its own."""
    items = of_case(case, case.goal)
    return [item for item in items if item.background], [item for item in items if not item.background]


def budgeted_evidence(case: Case, budget: int, *, numbered: bool = False) -> str:
    """At most `budget` characters, in the transcript's order, with the check results last.

    Earlier goals get what this one leaves. If its transcript must be cut anyway, they keep a tenth, since a goal
    often refers to them. If `numbered`, each tag has its message's place in the transcript, from 1, as `turn`.
    """
    earlier, own = _split(case)
    for item in own if numbered else ():
        item.opening = f'{item.opening[:-1]} turn="{item.message + 1}">' if item.message >= 0 else item.opening
    kept_back = min(_size(earlier) + len(_BACKGROUND), budget // 10) if earlier and not case.evidence else 0
    shown = _fitted(own, len(case.messages), budget if _size(own) <= budget else budget - kept_back)
    left = budget - len(shown) - len(_BACKGROUND.format(""))
    if not earlier or left < min(_MIN_BACKGROUND_CHARS, _size(earlier)):
        return shown
    return _BACKGROUND.format(_fitted(earlier, case.background, left)) + shown


def window_evidence(case: Case, window: int, max_message_chars: int) -> str:
    """The check results, and the last `window` messages at `max_message_chars` each."""
    earlier, own = _split(case)
    parts = Counter(item.message for item in (*earlier, *own))

    def allowance(item: EvidenceItem) -> int:
        if item.tag in ("check", "work"):
            return max_message_chars
        in_window = item.message >= len(case.messages) - window
        return max_message_chars // parts[item.message] if in_window else _DROPPED

    background, shown = (_render(items, [allowance(item) for item in items]) for items in (earlier, own))
    return _BACKGROUND.format(background) + shown if background else shown


def shows_no_work(case: Case) -> bool:
    """Whether an agent's attempt has left nothing that a model could read. A failed check may still show a blocker."""
    if not isinstance(case, AttemptCase) or case.evidence or any(c.required and not c.passed for c in case.checks):
        return False
    newest_first = (item for message in case.messages[case.background :][::-1] for item in of_messages([message]))
    return all(item.tag in ("user", "system", "feedback") for item in newest_first)


def cut_to_fit(case: Case, request: str) -> list[str]:
    """A caveat if the request lacks any of the work. With no other work, that is the final reply."""
    work = {name: of_work(name, text) for name, text in case.evidence.items()}
    if not work:
        last = of_messages(case.messages[case.background :][-1:])
        work = {"the final reply": last[0]} if last and last[0].tag == "agent" else {}
    cut = [one_line(name, 60) for name, item in work.items() if item.render(len(item.text)) not in request]
    return [f"The judge saw only part of the work, which was cut to fit: {', '.join(cut)}."] if cut else []


def judge_request(case: Case, evidence: str) -> str:
    """Write what the judge is asked: the goal and the criteria, which are never cut, and then the evidence."""
    criteria = (fence("criterion", text, number=number) for number, text in enumerate(case.criteria, 1))
    return "\n".join([fence("goal", case.goal), *criteria, f"<evidence>\n{evidence or 'none'}</evidence>"])
