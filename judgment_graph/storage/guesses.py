"""PostgreSQL's rows, which a transaction may take to be as this process last saw them. See `Store.guessing`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from judgment_graph.storage.database import NO_WRONG_GUESS, Database
from judgment_graph.storage.rows import AFTER_ALL, Rows

_CHARS_REMEMBERED = 8_000_000


class GuessingRows(Rows):
    """Remembers what it reads and writes. The server checks every guess, so a wrong one costs only a round trip."""

    def __init__(self, database: Database) -> None:
        super().__init__(database.sql, "judgment_records", NO_WRONG_GUESS)
        self._database, self._chars = database, 0
        self._seen: dict[tuple[str, str], str | None] = {}

    def _remember(self, collection: str, bodies: Mapping[str, str | None]) -> None:
        if self._chars > _CHARS_REMEMBERED:
            self._seen, self._chars = {}, 0
        for key, body in bodies.items():
            self._seen[collection, key] = body
            self._chars += 200 + len(body or "")  # An entry's key and its place take room too.

    def _bodies(self, collection: str, keys: Sequence[str]) -> dict[str, str]:
        if not self._database.is_guessing:
            found = super()._bodies(collection, keys)
            self._remember(collection, dict.fromkeys(keys) | found)
            return found
        guessed = {key: self._seen.get((collection, key)) for key in keys}
        for key, body in guessed.items():
            self._database.assume(f"(SELECT body {self._one}) IS NOT DISTINCT FROM ?", (collection, key, body))
        return {key: body for key, body in guessed.items() if body is not None}

    def _put_bodies(self, collection: str, bodies: Mapping[str, str]) -> None:
        super()._put_bodies(collection, bodies)
        self._remember(collection, bodies)

    def keys(self, collection: str, prefix: str = "", below: str = AFTER_ALL) -> list[str]:
        """The guess is that there are none."""
        if not self._database.is_guessing:
            return super().keys(collection, prefix, below)
        self._database.assume(f"NOT EXISTS (SELECT {self._range})", (collection, prefix, prefix + AFTER_ALL))
        return []
