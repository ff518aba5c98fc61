"""Keeping a recommendation and its question in step, for a graph that asks about it. Two such graphs may overlap."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from judgment_graph.inbox.answers import Answer
from judgment_graph.inbox.request import new_request_id
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger import recommendations
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.ledger import Ledger
from judgment_graph.ledger.recommendations import FOLDER, Recommendation, members_of, read_recommendation
from judgment_graph.ledger.records import failed_fixes, read_pattern
from judgment_graph.ledger.values import cause_key
from judgment_graph.storage.yaml_files import Damaged

_ASKING = "asking about a fix"


def find(files: LedgerFiles, id: str) -> Recommendation | None:
    data = files.read(FOLDER, id)
    return None if data is None else read_recommendation(data | {"id": id})


def _is_being_asked(questions: QuestionStore, fix: Recommendation) -> bool:
    asked = questions.find(fix.question_id) if fix.question_id else None
    return asked is not None and not asked.closed


class Drafter:
    """Finds or drafts patterns' next fixes. Each reads only its own pattern's files, so a whole run is linear."""

    def __init__(self, files: LedgerFiles, questions: QuestionStore, where: Mapping[str, Any]) -> None:
        self._files, self._questions, self._where = files, questions, where
        self._patterns: dict[str, str] = {}
        """Each recommendation's pattern, as far as they have been read."""

    def _earlier(self, pattern_id: str) -> Iterator[Recommendation]:
        for id in self._files.ids(FOLDER):
            if self._patterns.get(id, pattern_id) == pattern_id:
                with suppress(Damaged):
                    if fix := find(self._files, id):
                        self._patterns[id] = fix.source_pattern
                        if fix.source_pattern == pattern_id:
                            yield fix

    def next_for(self, pattern_id: str, records: Mapping[str, int]) -> Recommendation | None:
        """One to ask about, or one that was approved elsewhere and is not applied. `records` counts each domain's.

        There is nothing while another thread is asking, or after a "no" to the same evidence.
        """
        with self._questions.store.holding("ledger"):
            files = self._files
            if (data := files.read("patterns", pattern_id)) is None:
                raise ValueError(f"There is no pattern with the id {pattern_id!r}.")
            pattern = read_pattern(data, pattern_id)
            pattern, members = files.settings(pattern.domain).as_of(pattern, files.clock()), set(pattern.members)
            earlier = list(self._earlier(pattern_id))
            for fix in earlier:
                is_replaced = fix.failed_the_gate and fix.fix in (pattern.ruled_out or ()) and pattern.recommended_fix
                is_refused = fix.state == "rejected" and set(fix.members) >= members and not is_replaced
                if is_refused or _is_being_asked(self._questions, fix):
                    return None
                if fix.state == "approved":
                    return fix
            if pattern.status != "active":  # Another run has dealt with it meanwhile.
                return None
            drafts = [fix for fix in earlier if fix.state == "draft" and set(fix.members) >= members]
            failed = failed_fixes(members_of(files, pattern), [pattern]) if drafts else set()
            editable = files.editable(self._where["root"], self._where["files"])
            if usable := [fix for fix in drafts if cause_key(fix.fix) not in failed]:
                data = recommendations.with_fix(files, recommendations.load(files, usable[-1].id), editable, None, None)
            else:
                data = recommendations.draft(files, pattern, records.get(pattern.domain, 0), editable, None, None)
            return recommendations.save(files, data)


class AskedElsewhere(Exception):
    """Another run's question stands for this fix, or it has been decided."""


def link(files: LedgerFiles, questions: QuestionStore, id: str, thread_id: str, *, gated: bool) -> str:
    """Note in a recommendation which question will ask about it, so that a direct decision answers that too.

    Returns that question's id. Another thread's open question keeps its place.
    """
    question_id = new_request_id(thread_id)
    with questions.store.holding(_ASKING), questions.store.holding("ledger"):
        fix = find(files, id)
        asked = questions.find((fix and fix.question_id) or "")
        if asked is None or asked.closed or asked.thread_id == thread_id:
            files.update(FOLDER, id, question_id=question_id, **({"gated": True} if gated else {}))
    return question_id


@contextmanager
def filing(files: LedgerFiles, questions: QuestionStore, id: str, question_id: str) -> Iterator[None]:
    """File a fix's question in here. Of two runs that have both linked one, only the later may.

    If the pattern grew between them, each has a draft of its own. Then only the first to come here may.
    """
    with questions.store.holding(_ASKING):
        fix = None if questions.find(question_id) else find(files, id)
        if fix and (fix.question_id != question_id or fix.state != "draft"):
            raise AskedElsewhere
        if fix and any(
            other.source_pattern == fix.source_pattern and _is_being_asked(questions, other)
            for other in map(read_recommendation, files.each(FOLDER))
        ):
            with questions.store.holding("ledger"):
                files.update(FOLDER, id, question_id=None)
            raise AskedElsewhere
        yield


def record(files: LedgerFiles, questions: QuestionStore, id: str, answer: Answer) -> Recommendation:
    """Write the answer into the recommendation, unless a decision is there already."""
    with questions.store.holding("ledger"):
        data = recommendations.load(files, id)
        if read_recommendation(data).state == "draft":
            return recommendations.decide(files, data, answer)
        return read_recommendation(data)


def refresh(ledger: Ledger, id: str, where: Mapping[str, Any]) -> bool:
    """Draft it anew for the file as it is now, and say whether that worked."""
    try:
        ledger.redraft(id, **where)
    except ValueError:
        return False
    return True
