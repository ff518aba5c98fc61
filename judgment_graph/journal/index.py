"""The rows that follow from a goal's head: its places in the lists, and its share of each day's totals.

They are pure functions of the head, and a write stores the difference. So a head that is written twice counts once.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product

from judgment_graph.journal.records import OPEN, GoalHead, GoalLesson

MOST_ATTEMPTS = 8
"""Goals with more are counted with those that had this many."""
NANO = 10**9
"""Costs are summed in whole billionths of a dollar."""
RUNNING, TOTALS, BROKEN = "running/", "total/", "broken/"
_SEARCHED_CHARS = 400


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def moment_key(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds")


def order_at(moment: datetime, tick: int) -> str:
    return f"{moment_key(moment)}/{tick:016x}"


def order_of(goal: GoalHead) -> str:
    """Sorts as the goals began, and ends with the id."""
    return f"{order_at(goal.started, goal.tick)}/{goal.id}"


def list_of(status: str | None = None, loop: str | None = None, domain: str | None = None) -> str:
    """The prefix of the list for these filters. Each mix has its own, so a rare one costs no more than a common one."""
    return f"list/{_digest(status, loop, domain)}/"


def thread_list(thread_id: str, *, only_open: bool = False) -> str:
    return f"{'open' if only_open else 'thread'}/{_digest(thread_id)}/"


def question_key(id: str) -> str:
    """The row that names the goal which asked a question."""
    return f"question/{id}"


def lesson_list(id: str, *, broken: bool = False) -> str:
    return f"{BROKEN if broken else 'told/'}{_digest(id)}/"


def lesson_rows(goal: GoalHead, lessons: Sequence[GoalLesson]) -> dict[str, object]:
    """The goal's place among those that were told each lesson, and those that broke it."""
    order = order_of(goal)
    told: dict[str, object] = {lesson_list(each.id) + order: "" for each in lessons if each.told}
    about = {"loop": goal.loop, "domain": goal.domain}
    return told | {
        lesson_list(each.id, broken=True) + order: about | {"id": each.id} for each in lessons if each.broken
    }


def totals_of(loop: str | None, domain: str | None) -> str:
    return f"{TOTALS}{_digest(loop, domain)}/"


def name_rows(goal: GoalHead) -> dict[str, object]:
    """The rows that name its loop and domain, for the choices of a filter."""
    return {f"loop/{_digest(goal.loop)}": goal.loop, f"domain/{_digest(goal.domain)}": goal.domain}


def counted_usage(goal: GoalHead) -> tuple[int, float, bool]:
    """Its tokens, what it is known to have cost, and whether that is all.

    What a command spends cannot be seen, and an estimate from its output would be far too low.
    """
    is_unseen = goal.command is not None and bool(
        goal.usage.get("estimated_calls") or not goal.usage.get("total_tokens")
    )
    tokens = (goal.judge_usage if is_unseen else goal.usage).get("total_tokens", 0)
    if is_unseen or goal.cost is None:
        return tokens, goal.judge_usage.get("cost") or 0.0, False
    return tokens, goal.cost, True


def figures(goal: GoalHead) -> Counter[str]:
    """What it adds to the overview, by name."""
    tokens, cost, is_whole = counted_usage(goal)
    return +Counter(
        {
            "goals": 1,
            f"status-{goal.status}": 1,
            "tokens": tokens,
            "cost": round(cost * NANO),
            "unpriced": int(not is_whole),
            "estimated": int(bool(goal.usage.get("estimated_calls")) and goal.command is None),
            "commands": int(goal.command is not None and not is_whole),
            "caveats": int(goal.status == "satisfied" and bool(goal.caveats)),
            "agreed": goal.reviewed - goal.overruled,
            "overruled": goal.overruled,
        }
        | (
            {}
            if goal.status in OPEN
            else {"ended": 1, "attempts": goal.attempt_count, f"took-{min(goal.attempt_count, MOST_ATTEMPTS)}": 1}
        )
    )


def figure_mark(name: str) -> str:
    """What a search finds a figure by. It is in capitals, which no searched word has."""
    return f"[{name.upper()}]"


def _searched(goal: GoalHead) -> str:
    texts = (
        goal.goal,
        goal.reason,
        goal.finding,
        goal.thread_id or "",
        goal.id,
        goal.loop,
        goal.domain,
        *filter(None, [goal.message]),
    )
    words = " ".join(text[:_SEARCHED_CHARS] for text in texts).casefold()
    return words + "".join(figure_mark(name) for name in figures(goal) if not name.startswith("status-"))


def index_rows(goal: GoalHead | None) -> dict[str, object]:
    """The goal's rows in the lists. That of all goals also holds the words by which it is found."""
    if goal is None:
        return {}
    order = order_of(goal)
    lists = [list_of(*filters) for filters in product((None, goal.status), (None, goal.loop), (None, goal.domain))]
    if goal.thread_id is not None:
        lists.append(thread_list(goal.thread_id))
        if goal.status in OPEN:
            lists.append(thread_list(goal.thread_id, only_open=True))
    if goal.run and (goal.place or goal.run.process):
        lists.append(RUNNING)
    rows: dict[str, object] = {prefix + order: "" for prefix in lists}
    return rows | {list_of() + order: _searched(goal)} | {question_key(q.id): goal.id for q in goal.questions}


def total_rows(goal: GoalHead | None) -> Counter[str]:
    """The goal's share of the totals. It counts on the UTC day that it began, so open goals' spending counts too."""
    if goal is None:
        return Counter()
    day, own = moment_key(goal.started)[:10], figures(goal)
    prefixes = [totals_of(*filters) for filters in product((None, goal.loop), (None, goal.domain))]
    return Counter({f"{prefix}{day}/{name}": value for prefix in prefixes for name, value in own.items()})
