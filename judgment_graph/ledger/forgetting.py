"""Erasing an entry, and what was derived from it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection

from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger.catalog import lesson_key
from judgment_graph.ledger.detection import detect
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.merges import merges_in
from judgment_graph.ledger.recommendations import FOLDER, read_recommendation
from judgment_graph.ledger.records import MARKS
from judgment_graph.ledger.values import as_texts, cause_key

_log = logging.getLogger("judgment_graph")
Erase = Callable[[Collection[str], Collection[str], str | None], None]
"""Erases copies that are kept elsewhere, given the lessons' ids, their texts, and the question that they answered."""


def forget(files: LedgerFiles, questions: QuestionStore, erase: Erase, id: str) -> list[str]:
    """Erase an entry and what was derived from it, and return the paths.

    The entry goes last, so that a killed call can be made again.
    """
    entry, _ = files.find(id)
    if entry.enforced:
        questions.store.require_person()
    with files.view() as view:
        others = [other for other in view.entries(entry.domain) if (other.id, other.created) != (id, entry.created)]
        patterns = [pattern for pattern in view.patterns(entry.domain) if id in pattern.members]
    key = cause_key(entry.cause or "")
    last_of_its_cause = bool(key) and all(cause_key(other.cause or "") != key for other in others)
    threshold = files.settings().threshold
    # Any other pattern is worked out again from its remaining members.
    lost = [p for p in patterns if p.member_count <= threshold or (last_of_its_cause and p.cause_key == key)]

    doomed = [("patterns", pattern.id) for pattern in lost]
    for fix in map(read_recommendation, files.each(FOLDER)):
        if id in fix.members or (not fix.members and fix.source_pattern in {pattern.id for pattern in patterns}):
            questions.erase_about(fix.id)
            doomed += [(folder, fix.id) for folder in ("recipes", "follow_ups", FOLDER)]
    if last_of_its_cause:
        merges = merges_in(files, entry.domain)
        doomed += [("merges", m["id"]) for m in merges if key in map(cause_key, as_texts(m.get("causes")))]
    codified = [text for key, text in (entry.codified or {}).items() if key not in ("by", "capability_subtype")]
    shared = {text for other in others for text in (other.raw_correction, *(other.codified or {}).values())}
    texts = [text for text in (entry.raw_correction, *codified, *entry.hypotheses) if text and text not in shared]
    erase([id, *(pattern.id for pattern in lost)], texts, entry.question_id)
    if entry.question_id:
        questions.erase_message(entry.question_id)

    for other in others:
        if other.replaced_by == id:  # An id has the first words of its text.
            files.update(MARKS, other.id, replaced_by=None)
    own = [(folder, id) for folder in (MARKS, *reversed(files.folders_of(entry)))]
    doomed = [place for place in (*doomed, *own) if files.has(*place)]
    for place in doomed:
        files.delete(*place)
    if repeats := [
        other.id
        for other in others
        if entry.raw_correction and lesson_key(other.raw_correction or "") == lesson_key(entry.raw_correction)
    ]:
        _log.warning("The same words are in other entries, which stay until they are forgotten: %s", " ".join(repeats))
    detect(files, entry.domain)
    files.file_store.scrub()
    return [f"{folder}/{name}.yaml" for folder, name in doomed]
