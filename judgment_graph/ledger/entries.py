"""An entry's life: captured, codified, resolved, archived."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from judgment_graph._util.text import one_line
from judgment_graph._util.validation import MAX_GOAL_CHARS, nonblank
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.request import Request
from judgment_graph.ledger import marks
from judgment_graph.ledger.files import GUARD, Document, LedgerFiles, guard_for
from judgment_graph.ledger.records import Entry, read_entry, resolved_at
from judgment_graph.ledger.values import (
    DEPTHS,
    FIVE_FIELDS,
    FIX_TYPES,
    SOURCES,
    STATES,
    SUBTYPES,
    as_mapping,
    choice,
    days_since,
    first_line,
    slug,
    stamp,
)
from judgment_graph.storage.yaml_files import Damaged

_FIELD_CHARS = 4_000


def optional(name: str, value: object, limit: int = 200) -> str | None:
    """Check a text that may be left out. An empty one counts as left out."""
    return None if value is None or value == "" else nonblank(name, value, limit)


def add_entry(
    files: LedgerFiles, state: str, title: str, kind: str, fields: Document, change: str, *, enforce: bool = False
) -> Entry:
    """Write an entry under a new id, whose random part keeps ids apart across processes and git branches."""
    while True:
        id = f"{files.now[:10]}_{slug(first_line(title))}_{uuid.uuid4().hex[:8]}_{kind}"
        if entry := _create(files, state, id, fields, change, enforce):
            return entry


def add_correction(files: LedgerFiles, fields: Document, *, enforce: bool) -> Entry:
    """Write a raw entry with the fields that `correction` gave."""
    return add_entry(files, "raw", fields["raw_correction"], "correction", fields, "captured (raw)", enforce=enforce)


def _create(files: LedgerFiles, state: str, id: str, fields: Document, change: str, enforce: bool) -> Entry | None:
    # `created` has only seconds, and `serial` orders what came within one.
    data = files.logged({"id": id, "created": files.now, "state": state, **fields}, change) | {"serial": time.time_ns()}
    data[GUARD] = guard_for(id)
    entry = read_entry(data, id, state)
    if enforce:  # First, so that the lesson is never there without it.
        entry = marks.enforce(files, entry, True, entry.by)
    return entry if files.create(f"ledger/{state}", id, data) else None


def classification(files: LedgerFiles, kind: str, source: str | None, domain: str, **about: str | None) -> Document:
    named = {key: files.clean(optional(key, about.get(key))) for key in ("agent", "model", "scope")}
    return {"type": files.clean(nonblank("The type", kind)), "source": source, "domain": domain, **named}


def correction(
    files: LedgerFiles,
    text: str,
    domain: str,
    source: str,
    depth: str | None,
    tool: str | None,
    kind: str,
    **about: str | None,
) -> Document:
    """Check and redact a new correction, and return its fields. Nothing is written."""
    by = files.clean(optional("by", about.get("by")))
    return {
        "classification": classification(files, kind, choice("source", source, SOURCES), domain, **about),
        # Between lines that never change, so that git can merge one branch's detecting with another's resolving.
        "pattern_membership": None,
        "originated_from_tool": files.clean(optional("originated_from_tool", tool)),
        **({"captured_by": by} if by else {}),
        "domain_depth": None if depth is None else choice("depth", depth, DEPTHS),
        "raw_correction": files.clean(nonblank("The correction", text, MAX_GOAL_CHARS)),
        "codified": None,
        "resolution": None,
    }


def lesson_id(files: LedgerFiles, request: Request) -> str | None:
    """The id of the lesson that a question's answer makes, if it makes one."""
    answer = request.answer
    if not (answer and ACTIONS[request.form][answer.action].teaches and answer.message and answer.remember):
        return None
    title = slug(first_line(files.clean(answer.message)))
    return f"{stamp(request.answered_at or request.created)[:10]}_{title}_{request.id[-12:]}_correction"


def remember(files: LedgerFiles, request: Request) -> None:
    """Capture the message of a person's `retry`. Its id comes from the question, so a second call does nothing."""
    answer, id = request.answer, lesson_id(files, request)
    if not (answer and answer.message and id):
        return

    def is_known() -> bool:
        return any(files.has(f"ledger/{state}", id) for state in STATES)

    with files.file_store.reading_ahead(lambda: (is_known(), files.config(), files.has_baseline(request.domain))):
        if is_known():
            return
        whose = {"agent": request.loop, "by": answer.by}
        fields = correction(files, answer.message, request.domain, SOURCES[0], None, None, "regression", **whose)
        with suppress(Damaged):  # A config that cannot be read must not cost the lesson, which nobody would say again.
            files.add_baseline(request.domain)
    about = {"goal": one_line(files.clean(request.goal), 300), "question_id": request.id}
    _create(files, "raw", id, fields | about, "captured (raw)", bool(answer.enforce))


def checked_fields(given: Mapping[str, Any]) -> Document:
    """Check the five codified fields, and keep any others. Raises `ValueError` if one is missing or unusable."""
    if missing := [key for key in FIVE_FIELDS if given.get(key) is None or not str(given[key]).strip()]:
        raise ValueError(f"All five fields must be filled, and these are not: {', '.join(missing)}.")
    fields = {key: nonblank(key, given[key], _FIELD_CHARS) for key in FIVE_FIELDS}
    fields["fix_action_type"] = choice("fix_action_type", fields["fix_action_type"], FIX_TYPES)
    if fields["fix_action_type"] == "capability_addition":
        fields["capability_subtype"] = choice("capability_subtype", given.get("capability_subtype"), SUBTYPES)
    extra = {key: value for key, value in given.items() if key != "capability_subtype" and value is not None}
    return fields | {key: value for key, value in extra.items() if key not in fields}


def codify(files: LedgerFiles, id: str, given: Mapping[str, Any], depth: str | None) -> Entry:
    fields = files.clean(checked_fields(given))
    entry, data = files.find(id, ("raw", "paired"))
    if entry.state != "raw" and (entry.state != "paired" or entry.cause):
        raise ValueError(f"The entry {id} is codified already. To change its fields, edit its file.")
    data = data | {"codified": as_mapping(data.get("codified")) | fields}
    if depth is not None:
        data["domain_depth"] = choice("depth", depth, DEPTHS)
    return files.move(entry, data, "codified" if entry.state == "raw" else "paired", "codified")


def resolve(files: LedgerFiles, id: str, outcome: str, held: bool | None, **details: str | None) -> Entry:
    """Close an entry. A resolved one can be resolved again only to say whether its fix held, which shows later."""
    if held is not None and not isinstance(held, bool):
        raise ValueError(f"held must be True, False or None, got {held!r}.")
    given = {key: optional(key, value, _FIELD_CHARS) for key, value in details.items()} | {"held": held}
    resolution = {"outcome": files.clean(nonblank("outcome", outcome, _FIELD_CHARS)), "resolved_at": files.now}
    entry, data = files.find(id, ("codified", "paired"))
    if entry.state not in ("codified", "paired") and not (entry.state == "resolved" and held is not None):
        raise ValueError(f"Only a codified or paired entry can be resolved, and {id} is {entry.state}.")
    if given.get("fix_applied") and "source" in as_mapping(data.get("resolution")):
        resolution["source"] = SOURCES[0]  # It says who wrote `fix_applied`, and the next line may replace it.
    resolution |= files.clean({key: value for key, value in given.items() if value is not None})
    return files.move(
        entry, data | {"resolution": as_mapping(data.get("resolution")) | resolution}, "resolved", "resolved"
    )


def due_for_archive(files: LedgerFiles, entries: list[Entry]) -> list[Entry]:
    days, now = files.settings().archive_after_days, files.clock()
    return [entry for entry in entries if entry.state == "resolved" and days_since(resolved_at(entry), now) >= days]
