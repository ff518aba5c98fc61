"""What a person, or a program that acts for one, can read of the journal, and say of an attempt."""

from __future__ import annotations

from itertools import islice

from judgment_graph._util.moments import Moment, moment
from judgment_graph._util.validation import flag, nonblank, plain_bool, whole_number
from judgment_graph.errors import NoSuchGoal
from judgment_graph.journal import labelling
from judgment_graph.journal.journal import Journal, Query
from judgment_graph.journal.records import STATUSES, GoalHead, GoalRecord
from judgment_graph.journal.wording import OUTCOMES
from judgment_graph.judging.labels import Label

_Records = list[GoalRecord]
_Attempts = list[tuple[str, int]]


def checked_status(status: str | None) -> str | None:
    """The word that a list shows for a status will do too."""
    status = next((name for name, (word, _) in OUTCOMES.items() if word.lower() == str(status).lower()), status)
    if status is not None and status not in STATUSES:
        raise ValueError(f"A goal's status is one of {', '.join(STATUSES)}, got {status!r}.")
    return status


class Goals:
    """The record of a workspace's goals, as `workspace.goals`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def list(
        self,
        status: str | None = None,
        since: Moment | None = None,
        loop: str | None = None,
        domain: str | None = None,
        limit: int | None = 50,
    ) -> _Records:
        """List goals, running and finished.

        Args:
            status: Only those with this status.
            since: Only those begun since a `datetime`, a `date`, a `timedelta` ago, or `"12h"`, `"yesterday"` and such.
            loop: Only this loop's.
            domain: Only this domain's.
            limit: At most so many. `None` gives all.

        Returns:
            Their records, the latest to begin first.

        Raises:
            ValueError: The status is unknown, or `since` or `limit` is not valid.
            NotInitialized: The workspace is dormant.
        """
        start = None if since is None else moment("since", since, self._journal.clock())
        query = Query(checked_status(status), loop, domain, start)
        return self._journal.whole(self._journal.find(query, None if limit is None else whole_number("limit", limit)))

    def get(self, id: str) -> GoalRecord:
        """Read one goal's record.

        Args:
            id: The goal's id, or a thread, which stands for its latest goal.

        Returns:
            The record, with every attempt.

        Raises:
            NoSuchGoal: No goal or thread of that name is recorded.
            NotInitialized: The workspace is dormant.
        """
        return self._journal.whole([self._head(id)])[0]

    def _head(self, id: str) -> GoalHead:
        if (head := self._journal.head(str(id))) is None:
            raise NoSuchGoal(f"No goal or thread {id!r} is known.")
        return head

    def sample(self, size: int, loop: str | None = None, domain: str | None = None) -> _Attempts:
        """Draw unlabelled attempts at random, from the latest 1,000 goals. Those that failed a check are left out.

        Args:
            size: At most so many.
            loop: Only this loop's.
            domain: Only this domain's.

        Returns:
            Each one's goal's id and its number, for `label` with `sampled=True`.

        Raises:
            ValueError: `size` is not a whole number above 0.
            NotInitialized: The workspace is dormant.
        """
        offers = islice(labelling.drawn(self._journal, loop, domain), whole_number("size", size))
        return [(offer.goal.id, offer.attempt.number) for offer in offers]

    def label(
        self, id: str, met: bool, attempt: int | None = None, by: str | None = None, *, sampled: bool = False
    ) -> Label:
        """Say whether an attempt met its goal. It changes nothing about the goal, and replaces an earlier label.

        Args:
            id: The goal's id, or a thread, which stands for its latest goal.
            met: Whether it did.
            attempt: Its number. By default, the last.
            by: Who says so.
            sampled: The attempt was drawn at random, and not picked because of how it went.

        Returns:
            The label, which holds the case and so outlasts the thread and the goal's record.

        Raises:
            NoSuchGoal: No goal or thread of that name is recorded.
            ValueError: `met` is not a bool, or the goal has no such attempt.
            NotInitialized: The workspace is dormant.
        """
        gold, number = flag("met", plain_bool(met)), None if attempt is None else whole_number("attempt", attempt)
        cause, by = "sampled" if flag("sampled", sampled) else "chosen", None if by is None else nonblank("by", by)
        return labelling.label_attempt(self._journal, self._head(id), number, gold, by, cause)
