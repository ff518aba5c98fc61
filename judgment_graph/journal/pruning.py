"""Removing old run-time data: finished goals with their snapshots, settled questions with their drafts, and locks."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from judgment_graph._util.text import count
from judgment_graph.errors import StorageError
from judgment_graph.inbox import sealed
from judgment_graph.inbox.request import thread_prefix
from judgment_graph.inbox.store import CLOSED, QuestionStore, skip_damaged
from judgment_graph.journal import index
from judgment_graph.journal.journal import Journal, Query
from judgment_graph.journal.records import OPEN, GoalHead
from judgment_graph.journal.tables import JOURNAL, LESSONS, head_key, turn_of, writing
from judgment_graph.repo.pruning import remove_snapshots

_AT_ONCE = 50


@dataclass(frozen=True)
class Pruned:
    """What `Workspace.prune` removed. As text, it is a sentence that says so.

    Attributes:
        goals: The ids of the goals whose records went.
        threads: Their threads, but for those that still have open work. Your checkpointer is not pruned.
        questions: The ids of the settled questions.
        snapshots: How many of those goals had snapshots on this machine.
        locks: How many unused locks.
        dry_run: Nothing was removed: this is what would be.
    """

    goals: list[str]
    threads: list[str]
    questions: list[str]
    snapshots: int
    locks: int
    dry_run: bool

    def __str__(self) -> str:
        goals, questions = count(len(self.goals), "finished goal"), count(len(self.questions), "settled question")
        rest = f"the snapshots of {count(self.snapshots, 'goal')}, and {count(self.locks, 'lock')}"
        return f"{'Would remove' if self.dry_run else 'Removed'} {goals}, {questions}, {rest}."


def _is_over(goal: GoalHead) -> bool:
    """Whether the goal has ended, or stopped with no checkpointer and so can never go on."""
    return goal.status not in OPEN or (goal.status in ("interrupted", "paused") and goal.place is None)


def _old_goals(journal: Journal, before: datetime) -> Iterator[list[GoalHead]]:
    query = Query(until=before)
    while page := journal.find(query, _AT_ONCE):
        yield [goal for goal in page if _is_over(goal) and (goal.ended or goal.updated) < before]
        query = replace(query, older_than=index.order_of(page[-1]))


def _remove_goals(journal: Journal, goals: list[GoalHead]) -> None:
    with writing(journal.store, *map(turn_of, goals)) as tables:
        tables.fetch(key for goal in goals for key in (head_key(goal.id), LESSONS + goal.id))
        for goal in goals:
            if (stored := tables.head(goal.id)) and stored.updated == goal.updated:
                tables.remove(goal.id)


def _open_threads(journal: Journal) -> set[str]:
    """The threads with open work. Their settled questions are kept, since they count when a step runs again."""
    asking = {request.thread_id for request in journal.questions.open(skip_damaged)}
    goals = (goal for status in OPEN for goal in journal.find(Query(status), None))
    return asking | {goal.thread_id for goal in goals if goal.thread_id and not _is_over(goal)}


def _old_questions(questions: QuestionStore, before: datetime, open_threads: Collection[str]) -> Iterator[str]:
    busy = set(map(thread_prefix, open_threads))
    for id in questions.store.keys(CLOSED):
        with suppress(StorageError):  # A damaged one is left for a person to look at.
            request = questions.find(id)
            is_spent = request and request.closed and (request.answered_at or request.created) < before
            if request and is_spent and thread_prefix(request.thread_id) not in busy:
                yield id


def prune(journal: Journal, before: datetime, *, dry_run: bool) -> Pruned:
    """Remove what ended before this time. Snapshots go before their records, so a killed call can be made again."""
    store, open_threads = journal.store, _open_threads(journal)
    pages = [page for page in _old_goals(journal, before) if page]
    goals = [goal for page in pages for goal in page]
    snapshots = remove_snapshots([goal.snapshots for goal in goals], dry_run=dry_run)
    questions = list(_old_questions(journal.questions, before, open_threads))
    if not dry_run:
        for page in pages:
            _remove_goals(journal, page)
        for id in questions:
            store.delete(CLOSED, id)
        for id in list(sealed.spent(store, before, open_threads)):
            store.delete(sealed.DRAFTS, id)
        with store.rows("pruning") as rows:
            rows.drop_zeros(JOURNAL, index.TOTALS)
    locks = store.drop_locks((journal.clock() - before).total_seconds(), dry_run=dry_run)
    threads = sorted({goal.thread_id for goal in goals if goal.thread_id} - open_threads)
    return Pruned([goal.id for goal in goals], threads, questions, snapshots, locks, dry_run)
