"""What a person, or a program that acts for one, can read of the journal."""

from __future__ import annotations

from judgment_graph._util.moments import Moment, moment
from judgment_graph._util.validation import whole_number
from judgment_graph.errors import NoSuchGoal
from judgment_graph.journal.journal import Journal, Query
from judgment_graph.journal.records import STATUSES, GoalRecord
from judgment_graph.journal.wording import OUTCOMES

_Records = list[GoalRecord]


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
        if (head := self._journal.head(str(id))) is None:
            raise NoSuchGoal(f"No goal or thread {id!r} is known.")
        return self._journal.whole([head])[0]
