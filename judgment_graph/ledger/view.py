"""The ledger's entries and patterns as rows, and the queries on them. The SQL suits SQLite and PostgreSQL alike."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import PurePath
from typing import Any

from judgment_graph._util.text import encodable
from judgment_graph.errors import StorageError
from judgment_graph.ledger.records import (
    MARKS,
    Entry,
    Pattern,
    counted_once,
    from_vars,
    read_entry,
    read_marks,
    read_pattern,
    resolved_at,
)
from judgment_graph.ledger.values import STATES, as_text
from judgment_graph.storage.rows import Execute
from judgment_graph.storage.yaml_files import Damaged

FOLDERS = (*(f"ledger/{state}" for state in STATES), "patterns", MARKS)
COLUMNS = ("problem", "line", "role", "domain", "agent", "rank", "resolved_at", "note", "cause", "data")
NO_COLUMNS = (None,) * len(COLUMNS)
_log = logging.getLogger("judgment_graph")


def columns_of(path: PurePath, folder: str, read: Callable[[], dict[str, Any] | None]) -> tuple[Any, ...] | None:
    """The values of `COLUMNS` for one file in `FOLDERS`, or `None` if it is gone."""
    try:
        if (data := read()) is None:
            return None
        if encodable(path.name) != path.name:
            raise ValueError("its name is not UTF-8")
        if folder == "patterns":
            pattern = read_pattern(data, path.stem)
            about = "pattern" if pattern.status == "active" else "hidden", pattern.domain, pattern.agent_class
            return None, 0, *about, path.stem, "", False, None, json.dumps(vars(pattern))
        if folder == MARKS:
            domain, marks = as_text(data.get("domain")), read_marks(data)
            return None, 0, MARKS, domain, None, path.stem, "", False, None, json.dumps(marks)
        entry = read_entry(data, path.stem, path.parent.name)
    except (StorageError, ValueError) as error:
        line, problem = (error.line, error.problem) if isinstance(error, Damaged) else (1, str(error))
        _log.warning("Skipping %s, line %d: %s", path, line, problem)
        return encodable(problem), line, *NO_COLUMNS[2:]
    is_note = entry.state != "archived" and bool(entry.failed_fix or entry.injection_status not in (None, "plausible"))
    role, rank = "lesson" if entry.is_lesson else "entry", f"{entry.created} {as_text(data.get('serial'))} {entry.id}"
    cause = json.dumps(entry.cause) if entry.cause and entry.state != "raw" else None
    return None, 0, role, entry.domain, entry.agent, rank, resolved_at(entry), is_note, cause, json.dumps(vars(entry))


def _parsed(rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Each row's first column, parsed together since that is faster."""
    return list(json.loads(f"[{','.join([row[0] for row in rows])}]"))


class View:
    """Queries on the indexed files.

    `version` of a domain differs whenever its rows, or which files are damaged, have changed. `None` is unknown.
    """

    def __init__(self, execute: Execute, table: str, version: Callable[[str], Hashable]) -> None:
        self._sql, self._table, self.version = execute, table, version

    def _data(self, condition: str, domain: str | None) -> Sequence[Any]:
        only, values = ("", ()) if domain is None else (" AND domain = ?", (domain,))
        return self._sql(f"SELECT data, rank FROM {self._table} WHERE {condition}{only}", values)

    def marks(self, domain: str | None) -> dict[str, dict[str, Any]]:
        """What `read_marks` gives, by the entry's id. One written by hand may name no domain, or a wrong one."""
        own = f"coalesce(domain = ?, true) OR name IN (SELECT name FROM {self._table} WHERE domain = ?)"
        wanted = f"folder = '{MARKS}' AND data IS NOT NULL AND ({own})"
        rows = self._sql(f"SELECT data, rank FROM {self._table} WHERE {wanted}", (domain, domain))
        return dict(zip([row[1] for row in rows], _parsed(rows), strict=True))

    def by_age(self, domain: str | None = None) -> list[Entry]:
        """The entries, oldest first."""
        rows = sorted(self._data("role IN ('lesson', 'entry')", domain), key=lambda row: row[1])
        marks = self.marks(domain)
        return counted_once(from_vars(Entry, fields | marks.get(fields["id"], {})) for fields in _parsed(rows))

    def entries(self, domain: str | None = None) -> list[Entry]:
        """The entries in IVD's order: by state, and then by file name."""
        return sorted(self.by_age(domain), key=lambda entry: (STATES.index(entry.state), entry.id))

    def patterns(self, domain: str | None = None) -> list[Pattern]:
        found = _parsed(self._data("folder = 'patterns' AND role IN ('pattern', 'hidden')", domain))
        return sorted((from_vars(Pattern, fields) for fields in found), key=lambda pattern: pattern.id)

    def notes(self, domain: str | None) -> list[Entry]:
        """The entries that rule something out or in."""
        return [from_vars(Entry, fields) for fields in _parsed(self._data("note", domain))]

    def causes(self, domain: str) -> list[str]:
        """Each codified entry's cause, without the cost of restoring the entry."""
        wanted = "domain = ? AND cause IS NOT NULL"
        return _parsed(self._sql(f"SELECT DISTINCT cause, rank FROM {self._table} WHERE {wanted} ORDER BY 2", [domain]))

    def sizes(self) -> dict[str, int]:
        """How many entries each domain has."""
        wanted = "role IN ('lesson', 'entry') GROUP BY domain"
        return dict(self._sql(f"SELECT domain, count(DISTINCT rank) FROM {self._table} WHERE {wanted}", ()))

    def domains(self) -> list[str]:
        rows = self._sql(f"SELECT DISTINCT domain FROM {self._table} WHERE domain IS NOT NULL AND folder <> ?", [MARKS])
        return sorted(domain for (domain,) in rows)

    def damaged(self) -> list[tuple[str, int, str]]:
        columns = "folder || '/' || name, line, problem"
        return sorted(self._sql(f"SELECT {columns} FROM {self._table} WHERE problem IS NOT NULL", ()))
