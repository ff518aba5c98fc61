"""Whether a goal has spent its tokens, time or money."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from judgment_graph._util.text import count
from judgment_graph.deciding.judgment import Judgment, spent


class Budgets(Protocol):
    """The part of a `Policy` that these rules read."""

    @property
    def max_tokens(self) -> int | None: ...
    @property
    def max_seconds(self) -> float | None: ...
    @property
    def max_cost(self) -> float | None: ...
    @property
    def hard_limits(self) -> bool: ...


def require_price(budgets: Budgets, judgment: Judgment, models: Iterable[str] = ()) -> None:
    """Raise `ValueError` if there is a `max_cost`, and the goal has called one of `models`, which have no price."""
    if budgets.max_cost is not None and judgment["usage"]["cost"] is None:
        which = ", ".join(sorted(models)) or "a model that this goal has used"
        raise ValueError(f"max_cost cannot be kept, since the price of {which} is not known. Use max_tokens instead.")


def _spent_money(budgets: Budgets, judgment: Judgment) -> str | None:
    cost, start = judgment["usage"]["cost"], judgment["run"]["start"]
    granted_at = start[3] if len(start) > 3 else 0
    if budgets.max_cost is not None and (cost is None or cost - granted_at >= budgets.max_cost):
        return f"The budget of ${budgets.max_cost:g} is spent."
    return None


def spent_budget(budgets: Budgets, judgment: Judgment, wait: float = 0.0) -> str | None:
    """Say which budget is spent, or would be after a pause of `wait` seconds."""
    _, tokens, seconds = spent(judgment)
    if budgets.max_tokens is not None and tokens >= budgets.max_tokens:
        return f"The budget of {count(budgets.max_tokens, 'token')} is spent."
    if budgets.max_seconds is not None and seconds + wait >= budgets.max_seconds:
        return f"The time budget of {budgets.max_seconds:g} s is spent."
    return _spent_money(budgets, judgment)


def spent_within_attempt(budgets: Budgets, judgment: Judgment) -> str | None:
    """Say which of the budgets that stop an attempt in progress is spent."""
    return spent_budget(budgets, judgment) if budgets.hard_limits else _spent_money(budgets, judgment)
